//! The simulated machine's state, and what its kernel does as devices and drivers come and go.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress,
    resources::{DeviceIds, Holder},
};
use serde::{Deserialize, Serialize};

use super::{
    amdgpu, firmware::Chip, nvidia, ring::Ring, servers::Platform, sysfs::Rendered, timers::Later, tools::Tools,
};
use crate::host::{DeviceNode, Uevent};

pub const GPU_DRIVER: &str = "xe";

#[derive(Default, Serialize, Deserialize)]
pub struct Machine {
    pub boot_id: String,
    pub functions: BTreeMap<PciAddress, Function>,
    pub slots: Vec<Slot>,
    pub processes: Vec<Holder>,
    pub services: BTreeMap<String, Service>,
    pub lacks_reset_subordinate: bool,
    pub locked_down: bool,
    pub log: Ring<String>,
    #[serde(default)]
    pub tools: Tools,
    #[serde(default)]
    pub is_going_down: bool,
    #[serde(default)]
    pub platform: Platform,
    /// The GPU that each holder of `/dev/kfd` computes on.
    #[serde(default)]
    pub kfd_users: BTreeMap<i32, PciAddress>,
    #[serde(default)]
    pub hides_kfd_topology: bool,
    #[serde(default)]
    pub driver_wants_reboot: bool,
    /// By the number of its rshim device.
    #[serde(default)]
    pub dpus: Vec<super::bluefield::Dpu>,
    #[serde(default)]
    pub module_reloads: BTreeMap<String, u32>,
    /// nvidia-drm is loaded with `modeset=1`.
    #[serde(default)]
    pub has_modeset: bool,
    /// nvidia-persistenced runs with `--no-persistence-mode`, as Ubuntu's unit has it.
    #[serde(default)]
    pub starts_without_persistence: bool,
    /// The GPUs' driver and its daemons come from a container, this many seconds after each boot.
    pub driver_container_seconds: Option<u64>,
    #[serde(default)]
    pub is_virtual: bool,
    pub after_bus_reset: Option<AfterBusReset>,
    #[serde(default)]
    pub timers: Vec<(Duration, Later)>,
    /// The port whose card pciehp is about to remove.
    #[serde(skip)]
    pub replugs: Option<PciAddress>,
    #[serde(skip)]
    pub uevents: Ring<Uevent>,
    #[serde(skip)]
    pub(super) rendered: Rendered,
    /// How many writes have reached the machine.
    #[serde(skip)]
    pub writes: usize,
    /// What will befall a write, after so many others.
    #[cfg(test)]
    #[serde(skip)]
    pub injected_failure: Option<(usize, InjectedFailure)>,
    /// What nvidia-smi said on a real host: by field, and for `nvlink` and the `summary`.
    #[cfg(test)]
    #[serde(skip)]
    pub replayed: BTreeMap<String, String>,
    /// If set, sleeping takes no time and adds to this.
    #[serde(skip)]
    pub skipped_time: Option<Duration>,
}

/// What some platforms add to a write to `reset_subordinate`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum AfterBusReset {
    /// The kernel waits a second for a port that never reports its link, and returns ENOTTY.
    LinkIsNotReported,
    /// The kernel returns ENOTTY at once, and resets nothing.
    IsRefused,
    /// pciehp takes the reset for a removal, and adds the card again.
    PciehpReplugs,
}

#[cfg(test)]
#[derive(Clone, Copy)]
pub enum InjectedFailure {
    Fails,
    /// Just after the write has taken effect.
    AgentDies,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Function {
    pub parent: Option<PciAddress>,
    pub ids: DeviceIds,
    pub class: u32,
    /// For a bridge, the bus below it.
    pub secondary_bus: Option<u8>,
    pub bridge_control: u16,
    /// Whether the kernel knows of it.
    pub listed: bool,
    /// A reset that the kernel did not make, or could not save state for, leaves the BARs useless until a rescan.
    pub unconfigured: bool,
    pub asleep: bool,
    pub native_driver: Option<String>,
    pub driver: Option<String>,
    pub driver_override: Option<String>,
    /// Also the minor of an NVIDIA node.
    pub drm_minor: u32,
    pub serial: Option<u64>,
    pub link_width: u8,
    pub reset_methods: String,
    pub physical: Option<PciAddress>,
    pub vf_autoprobe: bool,
    pub fault: Option<Fault>,
    pub resets: u32,
    #[serde(default)]
    pub chip: Chip,
    #[serde(rename = "wear", default)]
    pub slow_faults: SlowFaults,
    pub hive: Option<u64>,
    #[serde(default)]
    pub extra_partitions: u32,
    /// It can be partitioned, as an MI300 can and an MI210 cannot.
    #[serde(default)]
    pub has_partition_modes: bool,
    /// Its XGMI links did not train.
    #[serde(default)]
    pub is_unlinked: bool,
    /// It gets a BAR of 256 MiB from its next reset on, since its port's window has no room for the large one.
    #[serde(default)]
    pub loses_large_bar: bool,
    #[serde(default)]
    pub nvidia: nvidia::Gpu,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SlowFaults {
    pub corrected: u64,
    pub uncorrected: u64,
    pub is_hot: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub symptom: Symptom,
    /// The lightest treatment that ends it.
    pub cure: Depth,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Symptom {
    Wedged,
    /// Wedged, and unbinding never returns.
    Stuck,
    /// Wedged, and a reset that cures it brings the link back narrower.
    BadLanes,
    AllOnes,
    Survivability,
    /// Its driver binds, and cannot start it.
    DoesNotStart,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Depth {
    Rebind,
    Function,
    Bus,
    Power,
    Never,
}

#[derive(Serialize, Deserialize)]
pub struct Slot {
    pub name: String,
    pub port: PciAddress,
    pub has_power_controller: bool,
    pub enabled: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Service {
    pub running: bool,
    /// The GPU that it keeps open while it runs.
    pub holds: Option<PciAddress>,
}

impl Function {
    pub fn shows(&self, symptom: Symptom) -> bool {
        self.fault.is_some_and(|fault| fault.symptom == symptom)
    }

    pub fn is_wedged(&self) -> bool {
        [Symptom::Wedged, Symptom::Stuck, Symptom::BadLanes, Symptom::DoesNotStart]
            .into_iter()
            .any(|symptom| self.shows(symptom))
    }

    /// The card node, then the render node.
    pub fn drm_nodes(&self) -> Vec<DeviceNode> {
        if !matches!(self.driver.as_deref(), Some(GPU_DRIVER | amdgpu::DRIVER)) || self.shows(Symptom::Survivability) {
            return Vec::new();
        }
        let node = |name: &str, minor| DeviceNode { path: format!("/dev/dri/{name}{minor}"), major: 226, minor };
        vec![node("card", self.drm_minor), node("renderD", 128 + self.drm_minor)]
    }
}

impl Machine {
    pub fn listed(&self) -> impl Iterator<Item = PciAddress> {
        self.functions.iter().filter(|(_, function)| function.listed).map(|(address, _)| *address)
    }

    pub fn get(&self, address: PciAddress) -> Option<&Function> {
        self.functions.get(&address).filter(|function| function.listed)
    }

    pub fn update(&mut self, address: PciAddress, change: impl FnOnce(&mut Function)) {
        self.rendered = Rendered::default();
        self.functions.get_mut(&address).map(change);
    }

    /// The function's bridges, the nearest first.
    pub fn above(&self, address: PciAddress) -> impl Iterator<Item = PciAddress> {
        let parent = |address: &PciAddress| self.functions.get(address)?.parent;
        std::iter::successors(parent(&address), parent)
    }

    /// All that is physically below a bridge, parents first.
    pub fn below(&self, bridge: PciAddress) -> Vec<PciAddress> {
        self.functions.keys().copied().filter(|&address| self.above(address).any(|above| above == bridge)).collect()
    }

    pub fn virtual_functions(&self, physical: PciAddress) -> Vec<PciAddress> {
        self.functions.iter().filter(|(_, vf)| vf.physical == Some(physical)).map(|(address, _)| *address).collect()
    }

    pub fn devpath(&self, address: PciAddress) -> String {
        let above: Vec<_> = self.above(address).collect();
        above.iter().rev().chain([&address]).fold("/devices/pci0000:00".into(), |path, next| format!("{path}/{next}"))
    }

    /// Whether the function has power and is out of reset.
    pub fn is_reachable(&self, address: PciAddress) -> bool {
        self.above(address).all(|port| {
            !self.slots.iter().any(|slot| slot.port == port && slot.has_power_controller && !slot.enabled)
                && self.functions.get(&port).is_some_and(|bridge| bridge.bridge_control & 0x40 == 0)
        }) && self.functions.get(&address).is_some_and(|function| !function.shows(Symptom::AllOnes))
    }

    pub fn wake(&mut self, address: PciAddress) {
        let is_asleep = |address: &PciAddress| self.functions.get(address).is_some_and(|function| function.asleep);
        for address in self.above(address).chain([address]).filter(is_asleep).collect::<Vec<_>>() {
            self.update(address, |function| function.asleep = false);
        }
    }

    /// Lists the function and lets a driver take it.
    pub fn add(&mut self, address: PciAddress, probe: bool) {
        self.update(address, |function| (function.listed, function.unconfigured) = (true, false));
        self.pci_uevent("add", address, &[]);
        if probe {
            self.probe(address);
        }
    }

    /// Unlists the function and all below it, children first.
    pub fn remove(&mut self, address: PciAddress) {
        let doomed = [vec![address], self.below(address), self.virtual_functions(address)].concat();
        for address in doomed.into_iter().rev() {
            if self.get(address).is_some() {
                self.unbind(address);
                self.pci_uevent("remove", address, &[]);
                let physical = self.functions[&address].physical;
                physical.and_then(|card| self.dpu(card)).into_iter().for_each(|dpu| dpu.is_bridged = false);
                self.update(address, |function| {
                    (function.listed, function.driver_override, function.vf_autoprobe) = (false, None, true);
                });
            }
        }
    }

    pub fn rescan(&mut self, bridge: PciAddress) {
        for address in self.below(bridge) {
            let function = &self.functions[&address];
            let parent_is_listed = function.parent.is_some_and(|parent| self.get(parent).is_some());
            if !function.listed && function.physical.is_none() && parent_is_listed && self.is_reachable(address) {
                self.add(address, true);
            }
        }
    }

    /// Binds the driver that matches, if the function is fit for one.
    pub fn probe(&mut self, address: PciAddress) {
        let Some(function) = self.get(address).filter(|function| function.driver.is_none()).cloned() else { return };
        let Some(driver) = function.driver_override.clone().or(function.native_driver.clone()) else { return };
        if self.is_unloaded(&driver) {
            return;
        }
        if function.unconfigured || !self.is_reachable(address) {
            return self.dev_err(address, &format!("probe with driver {driver} failed with error -22"));
        }
        self.wake(address);
        self.update(address, |function| function.driver = Some(driver.clone()));
        if driver == amdgpu::DRIVER {
            return self.start_amdgpu(address);
        }
        if function.shows(Symptom::Survivability) {
            self.dev_err(address, "In Survivability Mode");
        } else if driver == GPU_DRIVER {
            self.drm_uevent("add", address, &[]);
            self.printk(0, &format!("[drm] Initialized xe 1.1.0 for {address} on minor {}", function.drm_minor), None);
        }
        self.pci_uevent("bind", address, &[]);
        if function.is_wedged() && driver == GPU_DRIVER {
            self.declare_wedged(address, "rebind,bus-reset");
        }
    }

    pub fn is_unloaded(&self, driver: &str) -> bool {
        self.awaits_driver() && [nvidia::DRIVER, nvidia::SWITCH_DRIVER, amdgpu::DRIVER].contains(&driver)
    }

    pub fn unbind(&mut self, address: PciAddress) {
        let Some(function) = self.get(address).filter(|function| function.driver.is_some()) else { return };
        if !function.drm_nodes().is_empty() {
            self.drm_uevent("remove", address, &[]);
        }
        // Partitions go with the driver.
        self.update(address, |function| {
            function.driver = None;
            function.extra_partitions = 0;
            function.nvidia.mig_enabled = false;
        });
        self.treat(address, Depth::Rebind);
        self.pci_uevent("unbind", address, &[]);
    }

    pub fn treat(&mut self, address: PciAddress, depth: Depth) {
        if depth > Depth::Rebind {
            self.restart_nvidia(address);
        }
        let Some(function) = self.functions.get_mut(&address) else { return };
        if depth > Depth::Rebind {
            function.resets += 1;
            function.unconfigured |= function.shows(Symptom::AllOnes);
            function.load_firmware(depth);
        }
        if function.fault.take_if(|fault| fault.cure <= depth).is_some_and(|fault| fault.symptom == Symptom::BadLanes) {
            for bridge in self.above(address).collect::<Vec<_>>() {
                self.update(bridge, |bridge| bridge.link_width = bridge.link_width.div_ceil(2));
            }
        }
    }

    pub fn declare_wedged(&mut self, address: PciAddress, methods: &str) {
        let text = format!("CRITICAL: Xe has declared device {address} as wedged.\nIOCTLs and executions are blocked.");
        self.dev_err(address, &format!("[drm] *ERROR* {text}"));
        self.dev_err(address, "[drm] device wedged, needs recovery");
        self.drm_uevent("change", address, &[("WEDGED", methods)]);
    }
}

//! The simulated machine's state, and what its kernel does as devices and drivers come and go.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress,
    resources::{DeviceIds, Holder},
};
use serde::{Deserialize, Serialize};

use super::{
    amdgpu, firmware::Chip, nvidia, ring::Ring, servers::Platform, sysfs::Rendered, timers::TimerEvent, tools::Tools,
};
use crate::host::{DeviceNode, Uevent};

/// The driver of Intel's GPUs.
pub const GPU_DRIVER: &str = "xe";
/// The bit of a bridge's Bridge Control register that holds the bus below it in reset.
pub const SECONDARY_BUS_RESET: u16 = 0x40;

/// The whole state of a simulated host: its hardware, kernel, processes and tools.
#[derive(Default, Serialize, Deserialize)]
pub struct Machine {
    pub boot_id: String,
    /// Every PCI function that is physically there, whether or not the kernel lists it.
    pub functions: BTreeMap<PciAddress, Function>,
    pub slots: Vec<Slot>,
    /// One entry for each device node that a process has open.
    pub processes: Vec<Holder>,
    pub services: BTreeMap<String, Service>,
    /// The kernel offers no `reset_subordinate` file on bridges.
    pub lacks_reset_subordinate: bool,
    /// The kernel is in lockdown, and refuses writes to config space.
    pub locked_down: bool,
    pub log: Ring<String>,
    #[serde(default)]
    pub tools: Tools,
    /// A reboot has begun, and `boot` has yet to run.
    #[serde(default)]
    pub is_going_down: bool,
    #[serde(default)]
    pub platform: Platform,
    /// The GPU that each holder of `/dev/kfd` computes on.
    #[serde(default)]
    pub kfd_users: BTreeMap<i32, PciAddress>,
    #[serde(default)]
    pub hides_kfd_topology: bool,
    /// NVIDIA's driver gives "Reboot" as every GPU's recovery action.
    #[serde(default)]
    pub driver_wants_reboot: bool,
    /// The BlueField cards, indexed by the number of their rshim device.
    #[serde(default)]
    pub dpus: Vec<super::bluefield::Dpu>,
    /// How often each driver's module has been replaced, which is also the module's minor version.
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
    /// The processor reports a hypervisor.
    #[serde(default)]
    pub is_virtual: bool,
    pub after_bus_reset: Option<AfterBusReset>,
    /// Each event with the time that is left until it happens.
    #[serde(default)]
    pub timers: Vec<(Duration, TimerEvent)>,
    #[serde(default)]
    pub parts: super::parts::Parts,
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
    /// How many more writes go through, and how the write after them fails.
    #[cfg(test)]
    #[serde(skip)]
    pub injected_failure: Option<(usize, InjectedFailure)>,
    /// What a real host said: its ports' files by path, and nvidia-smi by field and for `nvlink` and the `summary`.
    #[cfg(test)]
    #[serde(skip)]
    pub replayed: BTreeMap<String, String>,
    /// If set, sleeping returns at once and adds its duration to this total.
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
    /// The write returns EIO and changes nothing.
    Fails,
    /// The agent dies just after the write has taken effect.
    AgentDies,
}

/// A PCI function: a bridge, an endpoint or a VF.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Function {
    pub parent: Option<PciAddress>,
    pub ids: DeviceIds,
    pub class: u32,
    /// For a bridge, the bus below it.
    pub secondary_bus: Option<u8>,
    pub bridge_control: u16,
    /// Whether the kernel has enumerated the function, so that sysfs shows it.
    pub listed: bool,
    /// A reset that the kernel did not make, or could not save state for, leaves the BARs useless until a rescan.
    pub unconfigured: bool,
    /// The function is runtime-suspended.
    pub asleep: bool,
    /// The driver that matches the function's IDs.
    pub native_driver: Option<String>,
    /// The driver that is bound now.
    pub driver: Option<String>,
    pub driver_override: Option<String>,
    /// The minor of the DRM card node, or of an NVIDIA device's node.
    pub drm_minor: u32,
    pub serial: Option<u64>,
    pub link_width: u8,
    pub reset_methods: String,
    /// For a VF, its physical function.
    pub physical: Option<PciAddress>,
    pub vf_autoprobe: bool,
    pub fault: Option<Fault>,
    pub resets: u32,
    #[serde(default)]
    pub chip: Chip,
    #[serde(rename = "wear", default)]
    pub slow_faults: SlowFaults,
    /// The ID of an AMD GPU's XGMI hive.
    pub hive: Option<u64>,
    /// How many compute partitions an AMD GPU has beyond the first.
    #[serde(default)]
    pub extra_partitions: u32,
    /// The GPU can be partitioned, as an MI300 can and an MI210 cannot.
    #[serde(default)]
    pub has_partition_modes: bool,
    /// The GPU's XGMI links did not train.
    #[serde(default)]
    pub is_unlinked: bool,
    /// The GPU gets a BAR of 256 MiB from its next reset on, since its port's window has no room for the large BAR.
    #[serde(default)]
    pub loses_large_bar: bool,
    #[serde(default)]
    pub nvidia: nvidia::Gpu,
}

/// What shows only in a function's counters and sensors, or under load.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SlowFaults {
    /// The count of corrected PCIe errors.
    pub corrected: u64,
    /// The count of uncorrected memory errors, in amdgpu's RAS counters.
    pub uncorrected: u64,
    pub is_hot: bool,
    pub is_throttled: bool,
    pub memory_corrected: u64,
    /// A bad row or page waits for a reset.
    pub has_pending_page: bool,
    /// amdgpu cannot retire a bad page.
    pub has_failed_page: bool,
    pub under_load: Option<super::load::LoadFault>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub symptom: Symptom,
    /// The lightest remedy that ends the fault.
    pub cure: Depth,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Symptom {
    Wedged,
    /// Wedged, and unbinding never returns.
    Stuck,
    /// Wedged, and a reset that cures it brings the link back narrower.
    BadLanes,
    /// Config space reads all ones.
    AllOnes,
    /// The firmware is corrupt, and xe binds in survivability mode, with no DRM nodes.
    Survivability,
    /// The driver binds, but cannot start the GPU.
    DoesNotStart,
}

/// How deep a remedy goes, from the lightest on. A remedy also cures whatever a lighter one would.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Depth {
    Rebind,
    Function,
    Bus,
    Power,
    /// No remedy goes this deep, so a fault with this cure survives every reset.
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
    /// The GPU that the service keeps open while it runs.
    pub holds: Option<PciAddress>,
}

impl Function {
    pub fn has_symptom(&self, symptom: Symptom) -> bool {
        self.fault.is_some_and(|fault| fault.symptom == symptom)
    }

    pub fn is_wedged(&self) -> bool {
        [Symptom::Wedged, Symptom::Stuck, Symptom::BadLanes, Symptom::DoesNotStart]
            .into_iter()
            .any(|symptom| self.has_symptom(symptom))
    }

    /// The card node, then the render node.
    pub fn drm_nodes(&self) -> Vec<DeviceNode> {
        if !matches!(self.driver.as_deref(), Some(GPU_DRIVER | amdgpu::DRIVER))
            || self.has_symptom(Symptom::Survivability)
        {
            return Vec::new();
        }
        let node = |name: &str, minor| DeviceNode { path: format!("/dev/dri/{name}{minor}"), major: 226, minor };
        vec![node("card", self.drm_minor), node("renderD", 128 + self.drm_minor)]
    }
}

impl Machine {
    /// The functions that the kernel has enumerated.
    pub fn listed(&self) -> impl Iterator<Item = PciAddress> {
        self.functions.iter().filter(|(_, function)| function.listed).map(|(address, _)| *address)
    }

    /// The function at `address`, if the kernel lists it.
    pub fn get(&self, address: PciAddress) -> Option<&Function> {
        self.functions.get(&address).filter(|function| function.listed)
    }

    pub fn update(&mut self, address: PciAddress, change: impl FnOnce(&mut Function)) {
        self.rendered = Rendered::default();
        if let Some(function) = self.functions.get_mut(&address) {
            change(function);
        }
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
        let is_powered_off =
            |port| self.slots.iter().any(|slot| slot.port == port && slot.has_power_controller && !slot.enabled);
        let is_out_of_reset =
            |port| self.functions.get(&port).is_some_and(|bridge| bridge.bridge_control & SECONDARY_BUS_RESET == 0);
        self.above(address).all(|port| !is_powered_off(port) && is_out_of_reset(port))
            && self.functions.get(&address).is_some_and(|function| !function.has_symptom(Symptom::AllOnes))
    }

    /// Resumes the function and the bridges above it from runtime suspend.
    pub fn wake(&mut self, address: PciAddress) {
        let is_asleep = |address: &PciAddress| self.functions.get(address).is_some_and(|function| function.asleep);
        for address in self.above(address).chain([address]).filter(is_asleep).collect::<Vec<_>>() {
            self.update(address, |function| function.asleep = false);
        }
    }

    /// Lists the function and lets a driver take it.
    pub fn add(&mut self, address: PciAddress) {
        self.add_unbound(address);
        self.probe(address);
    }

    /// Lists the function, and offers it to no driver.
    pub fn add_unbound(&mut self, address: PciAddress) {
        self.update(address, |function| {
            function.listed = true;
            function.unconfigured = false;
        });
        self.pci_uevent("add", address, &[]);
    }

    /// Unlists the function and all below it, children first.
    pub fn remove(&mut self, address: PciAddress) {
        let subtree = [vec![address], self.below(address), self.virtual_functions(address)].concat();
        for address in subtree.into_iter().rev() {
            if self.get(address).is_some() {
                self.unbind(address);
                self.pci_uevent("remove", address, &[]);
                let physical = self.functions[&address].physical;
                // A DPU's interface leaves the host's network bridge when the DPU's VFs are removed.
                if let Some(dpu) = physical.and_then(|card| self.dpu(card)) {
                    dpu.is_bridged = false;
                }
                self.update(address, |function| {
                    function.listed = false;
                    function.driver_override = None;
                    function.vf_autoprobe = true;
                });
            }
        }
    }

    pub fn rescan(&mut self, bridge: PciAddress) {
        for address in self.below(bridge) {
            let function = &self.functions[&address];
            let parent_is_listed = function.parent.is_some_and(|parent| self.get(parent).is_some());
            if !function.listed && function.physical.is_none() && parent_is_listed && self.is_reachable(address) {
                self.add(address);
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
        if function.has_symptom(Symptom::Survivability) {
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

    /// Whether `driver` comes from a driver's container that has yet to load it.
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
        self.apply_remedy(address, Depth::Rebind);
        self.pci_uevent("unbind", address, &[]);
    }

    /// Applies a rebind or a reset to one function. The function's fault ends if the remedy goes deep enough.
    pub fn apply_remedy(&mut self, address: PciAddress, depth: Depth) {
        let is_reset = depth != Depth::Rebind;
        if is_reset {
            self.reset_nvidia_state(address);
        }
        let Some(function) = self.functions.get_mut(&address) else { return };
        if is_reset {
            function.resets += 1;
            function.slow_faults.has_pending_page = false;
            function.unconfigured |= function.has_symptom(Symptom::AllOnes);
            function.load_firmware(depth);
        }
        let cured = function.fault.take_if(|fault| fault.cure <= depth);
        if cured.is_some_and(|fault| fault.symptom == Symptom::BadLanes) {
            for bridge in self.above(address).collect::<Vec<_>>() {
                self.update(bridge, |bridge| bridge.link_width = bridge.link_width.div_ceil(2));
            }
        }
    }

    /// Sends the messages and the uevent of xe for a wedged GPU. `methods` are the recovery methods that xe suggests.
    pub fn declare_wedged(&mut self, address: PciAddress, methods: &str) {
        let text = format!("CRITICAL: Xe has declared device {address} as wedged.\nIOCTLs and executions are blocked.");
        self.dev_err(address, &format!("[drm] *ERROR* {text}"));
        self.dev_err(address, "[drm] device wedged, needs recovery");
        self.drm_uevent("change", address, &[("WEDGED", methods)]);
    }
}

//! The simulated NVIDIA driver: its files under `/proc`, its nodes and its messages.

use std::io;

use defib_common::PciAddress;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::{
    machine::{Depth, Function, Machine, Symptom},
    timers::TimerEvent,
};
use crate::host::DeviceNode;

pub const DRIVER: &str = "nvidia";
pub const SWITCH_DRIVER: &str = "nvidia-nvswitch";
pub const CONTROL_NODE: &str = "/dev/nvidiactl";
pub const FABRIC_MANAGER_UNIT: &str = "nvidia-fabricmanager";
/// The process of the unit nvidia-dcgm.
pub const HOST_ENGINE: &str = "nv-hostengine";
/// The command name of Fabric Manager's process, cut to the 15 bytes that the kernel keeps.
pub const FABRIC_MANAGER: &str = "nv-fabricmanage";
/// PCI device IDs from this one on are Ampere or later.
pub const FIRST_AMPERE: u16 = 0x2000;
/// PCI device IDs from this one on are Hopper or later.
pub const FIRST_HOPPER: u16 = 0x2300;
/// The command name of nvidia-persistenced, cut to 15 bytes.
pub const PERSISTENCED: &str = "nvidia-persiste";
pub const NVLINKS: u8 = 18;

/// What only NVIDIA's driver knows of a GPU.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub fabric: Fabric,
    pub mig_enabled: bool,
    pub mig_instances: Vec<MigInstance>,
    /// What will be wrong with the GPU from its next reset on.
    pub after_reset: Option<LastingFault>,
    /// What is wrong with the GPU now.
    pub lasting: Option<LastingFault>,
    // A reset clears the rest.
    pub uncorrected_errors: u64,
    pub has_lost_link: bool,
    pub has_no_handle: bool,
}

/// How far the GPU has got in joining the NVLink fabric.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Fabric {
    InProgress,
    #[default]
    Completed,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MigInstance {
    pub profile: u32,
    /// The instance's first slice.
    pub start: u32,
    pub compute_profile: Option<u32>,
}

/// What a reset does not cure, and the kernel's log does not show.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LastingFault {
    /// Fabric Manager takes a minute to train the GPU's links.
    SlowFabric,
    /// The GPU never joins the fabric.
    NoFabric,
    RemapFailure,
    ResetRequired,
    /// nvidia-smi's queries of the GPU time out.
    Timeouts,
    PowerBrake,
    NvlinkDown,
    RefusesMig,
    CorruptInforom,
    /// The GPU hangs once it has run for three seconds.
    HangsWhenRunning,
}

impl Gpu {
    pub fn has(&self, fault: LastingFault) -> bool {
        self.lasting == Some(fault)
    }
}

impl Function {
    /// The path that the function's node has, or would have, under NVIDIA's driver.
    pub fn nvidia_path(&self) -> String {
        let name = if self.native_driver.as_deref() == Some(SWITCH_DRIVER) { SWITCH_DRIVER } else { DRIVER };
        format!("/dev/{name}{}", self.drm_minor)
    }

    /// The path of the function's node, if NVIDIA's driver is bound.
    pub fn nvidia_node(&self) -> Option<String> {
        matches!(self.driver.as_deref(), Some(DRIVER | SWITCH_DRIVER)).then(|| self.nvidia_path())
    }
}

impl Machine {
    pub fn bound_to(&self, driver: &str) -> Vec<PciAddress> {
        self.listed().filter(|address| self.functions[address].driver.as_deref() == Some(driver)).collect()
    }

    /// The driver's files under `/proc`, each as its path and its text.
    pub fn nvidia_files(&self) -> Vec<(String, String)> {
        let gpus = self.bound_to(DRIVER).into_iter().map(|address| {
            let minor = self.functions[&address].drm_minor;
            // A GPU that is off the bus is given the worst case, a file with no minor.
            let rest = if self.is_reachable(address) { format!("\nDevice Minor: \t {minor}") } else { String::new() };
            (format!("/proc/driver/nvidia/gpus/{address}/information"), format!("Bus Location: \t {address}{rest}"))
        });
        let switches = self.bound_to(SWITCH_DRIVER).into_iter().map(|address| {
            (format!("/proc/driver/nvidia-nvswitch/devices/{address}/information"), "BIOS Version: N/A".into())
        });
        let majors = ("/proc/devices".into(), "Character devices:\n195 nvidia\n226 drm\n508 nvidia-nvswitch".into());
        let instances = self.bound_to(DRIVER).into_iter().flat_map(|address| {
            let Function { drm_minor, nvidia, .. } = &self.functions[&address];
            let access = move |id| format!("/proc/driver/nvidia/capabilities/gpu{drm_minor}/mig/gi{id}/access");
            nvidia.mig_instances.iter().map(move |instance| (access(instance.start + 1), "DeviceFileMode: 292".into()))
        });
        gpus.chain(switches).chain(instances).chain([majors]).collect()
    }

    /// The driver starts a GPU on the first open. Returns the GPU.
    pub fn open_node(&mut self, node: &DeviceNode) -> io::Result<PciAddress> {
        let owner = self.listed().find(|address| self.functions[address].nvidia_node().as_ref() == Some(&node.path));
        let address = owner.ok_or(Errno::ENODEV)?;
        if !self.is_reachable(address) || self.functions[&address].is_wedged() {
            return Err(Errno::EIO.into());
        }
        if self.functions[&address].nvidia.has(LastingFault::HangsWhenRunning) {
            self.schedule(3, TimerEvent::Hang(address));
        }
        Ok(address)
    }

    /// The last close stops the GPU.
    pub fn close_node(&mut self, address: PciAddress) {
        self.timers.retain(|(_, event)| *event != TimerEvent::Hang(address));
    }

    /// A reset destroys the MIG instances, and the GPU must join the fabric again.
    pub fn reset_nvidia_state(&mut self, address: PciAddress) {
        let Some(gpu) = self.functions.get_mut(&address).map(|function| &mut function.nvidia) else { return };
        gpu.mig_instances.clear();
        gpu.uncorrected_errors = 0;
        gpu.has_lost_link = false;
        gpu.has_no_handle = false;
        gpu.lasting = gpu.after_reset.or(gpu.lasting);
        let is_slow = gpu.has(LastingFault::SlowFabric);
        gpu.fabric = if is_slow || gpu.has(LastingFault::NoFabric) { Fabric::InProgress } else { Fabric::Completed };
        if is_slow {
            self.schedule(60, TimerEvent::JoinFabric(address));
        }
    }

    pub fn fail_to_start(&mut self, address: PciAddress) {
        self.close_everywhere(address);
        self.set_fault(address, Symptom::DoesNotStart, Depth::Function);
        self.printk(0, &format!("NVRM: GPU {address}: RmInitAdapter failed! (0x62:0x40:1860)"), None);
    }

    fn xid(&mut self, address: PciAddress, code: u32, text: &str) {
        self.printk(0, &format!("NVRM: Xid (PCI:{}): {code}, {text}", address.device()), None);
    }

    /// Logs Xid 154, with which the driver asks for a recovery action.
    fn request_recovery(&mut self, address: PciAddress, action: &str) {
        self.xid(address, 154, &format!("GPU recovery action changed from 0x0 (None) to {action}"));
    }

    /// Hangs the GPU's firmware (GSP): Xid 119, then a request for a reset.
    pub fn time_out_gsp(&mut self, address: PciAddress) {
        self.set_fault(address, Symptom::Wedged, Depth::Function);
        let call = "Expected function 76 (GSP_RM_CONTROL) (0x2080014b 0x5).";
        self.xid(
            address,
            119,
            &format!("pid=4100, name=python3, Timeout after 6s of waiting for RPC response from GPU0 GSP! {call}"),
        );
        self.request_recovery(address, "0x1 (GPU Reset Required)");
    }

    pub fn fall_off_the_bus(&mut self, address: PciAddress) {
        self.set_fault(address, Symptom::AllOnes, Depth::Power);
        self.xid(address, 79, "GPU has fallen off the bus.");
        self.printk(0, &format!("NVRM: GPU {address}: GPU has fallen off the bus."), None);
        self.driver_wants_reboot = true;
        for gpu in self.bound_to(DRIVER) {
            self.request_recovery(gpu, "0x2 (Node Reboot Required)");
        }
    }

    /// Gives an NVSwitch a fatal SXid, which only a power cycle cures.
    pub fn fail_switch(&mut self, address: PciAddress) {
        self.set_fault(address, Symptom::Wedged, Depth::Power);
        let prefix = format!("nvidia-nvswitch{}: SXid (PCI:{address}): 20034,", self.functions[&address].drm_minor);
        for text in [
            "Fatal, Link 30 LTSSM Fault Up",
            "Severity 1 Engine instance 30 Sub-engine instance 00",
            "Data {0x10000000, 0x10000000, 0x00000000, 0x10000000, 0x00000000, 0x00000000, 0x00000000, 0x00000000}",
        ] {
            self.printk(0, &format!("{prefix} {text}"), None);
        }
    }
}

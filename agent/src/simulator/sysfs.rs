//! What the simulated machine's files hold.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    io,
    sync::Arc,
};

use defib_common::PciAddress;
use nix::errno::Errno;

use super::{
    bluefield::{BRIDGE, interface},
    machine::{Function, GPU_DRIVER, Machine, Symptom},
    parts,
    servers::Platform,
};
use crate::host::{BOOT_ID, DEVICES, DeviceNode, Entry, LOCKDOWN, PRODUCT_UUID, SLOTS};

const EXPRESS_CAPABILITY: u16 = 0x40;
/// The UUID of sushy-tools' default system, so that sushy-tools can play this host's BMC.
const UUID: &str = "27946b59-9e44-4fa7-8e91-f3527a1ef094";

pub(super) enum File {
    Text(String),
    Link(String),
}

pub(super) type Files = BTreeMap<String, File>;

/// A cache of files, kept until the machine next changes, since a survey or a sample reads hundreds of them.
#[derive(Default)]
pub struct Rendered {
    functions: RefCell<BTreeMap<PciAddress, Arc<Files>>>,
    parts: OnceCell<Arc<Files>>,
    slots: OnceCell<Arc<Files>>,
    host: OnceCell<Arc<Files>>,
}

impl Machine {
    /// The files of the device or folder that `path` lies in, and the rest of the path.
    fn locate<'a>(&self, path: &'a str) -> io::Result<(Arc<Files>, &'a str)> {
        if let Some((address, rest)) = device_path(path) {
            let function = self.get(address).ok_or(Errno::ENOENT)?;
            let mut rendered = self.rendered.functions.borrow_mut();
            let files = rendered.entry(address).or_insert_with(|| self.device_files(address, function).into());
            return Ok((files.clone(), rest));
        }
        if let Some(rest) = path.strip_prefix(SLOTS) {
            return Ok((
                self.rendered.slots.get_or_init(|| self.slot_files().into()).clone(),
                rest.trim_start_matches('/'),
            ));
        }
        if parts::FOLDERS.iter().any(|folder| path.starts_with(folder)) {
            return Ok((self.rendered.parts.get_or_init(|| self.part_files().into()).clone(), path));
        }
        if path.starts_with("/sys/module") || path.starts_with("/sys/bus/pci/drivers") {
            return Ok((self.module_files().into(), path));
        }
        if !self.dpus.is_empty() && (path.starts_with("/dev") || path.starts_with("/sys/class/net")) {
            return Ok((self.dpu_files().into(), path));
        }
        Ok((self.rendered.host.get_or_init(|| self.host_files().into()).clone(), path))
    }

    /// The rshim devices and the DPUs' network bridge, by their full paths. Each reads 1500, the bridge's MTU.
    fn dpu_files(&self) -> Files {
        let devices = (0..self.dpus.len()).map(|number| format!("/dev/rshim{number}/misc"));
        let bridge = ["mtu", "bridge/stp_state"].map(|name| format!("/sys/class/net/{BRIDGE}/{name}"));
        devices.chain(bridge).map(|path| (path, File::Text("1500".into()))).collect()
    }

    /// The files of the host itself, of its processes and of its GPUs' driver, by their full paths.
    fn host_files(&self) -> Files {
        let lockdown =
            if self.locked_down { "none [integrity] confidentiality" } else { "[none] integrity confidentiality" };
        // Feature 009F is X86_FEATURE_HYPERVISOR.
        let features = if self.is_virtual {
            "cpu:type:x86,ven0000fam0006mod008F:feature:,0000,009F"
        } else {
            "cpu:type:x86,ven0000fam0006mod008F:feature:,0000"
        };
        let system = [
            (BOOT_ID, self.boot_id.as_str()),
            (LOCKDOWN, lockdown),
            (PRODUCT_UUID, UUID),
            ("/sys/devices/system/cpu/modalias", features),
        ];
        let system = system.into_iter().map(|(path, text)| (path.into(), text.into()));
        let commands =
            self.processes.iter().map(|holder| (format!("/proc/{}/comm", holder.pid), holder.command.clone()));
        let drivers = match self.platform {
            Platform::Intel | Platform::Bluefield => Vec::new(),
            Platform::Nvidia => self.nvidia_files(),
            Platform::Amd => self.kfd_files(),
        };
        system.chain(commands).chain(drivers).map(|(path, text)| (path, File::Text(text))).collect()
    }

    pub fn read(&mut self, path: &str) -> io::Result<String> {
        // The kernel reads these from config space, which wakes the device.
        if ["current_link_speed", "current_link_width", "max_link_width"].iter().any(|name| path.ends_with(name))
            && let Some((address, _)) = device_path(path)
        {
            self.wake(address);
        }
        let (files, name) = self.locate(path)?;
        match files.get(name) {
            Some(File::Text(text)) => Ok(text.clone()),
            _ => Err(Errno::ENOENT.into()),
        }
    }

    pub fn link_name(&self, path: &str) -> io::Result<String> {
        let (files, name) = self.locate(path)?;
        match files.get(name) {
            Some(File::Link(target)) => Ok(target.clone()),
            _ => Err(Errno::ENOENT.into()),
        }
    }

    pub fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        let (files, folder) = self.locate(path)?;
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let inside = files.range(prefix.clone()..).map_while(|(name, _)| name.strip_prefix(&prefix));
        let names: BTreeMap<_, _> =
            inside.map(|rest| rest.split_once('/').map_or((rest, false), |(name, _)| (name, true))).collect();
        if names.is_empty() {
            return Err(Errno::ENOENT.into());
        }
        Ok(names.into_iter().map(|(name, is_folder)| Entry { name: name.into(), is_folder }).collect())
    }

    pub fn exists(&self, path: &str) -> bool {
        self.locate(path).is_ok_and(|(files, name)| files.contains_key(name)) || self.list(path).is_ok()
    }

    fn device_files(&self, address: PciAddress, function: &Function) -> Files {
        let mut files = Files::new();
        let mut text = |name: &str, value: &dyn ToString| files.insert(name.into(), File::Text(value.to_string()));
        let is_reachable = self.is_reachable(address);
        text("vendor", &function.ids.vendor_id);
        text("device", &function.ids.device_id);
        text("subsystem_vendor", &function.ids.sub_vendor_id);
        text("subsystem_device", &function.ids.sub_device_id);
        text("class", &format!("{:#08x}", function.class));
        text("driver_override", &function.driver_override.as_deref().unwrap_or("(null)"));
        text("power/runtime_status", &if function.asleep { "suspended" } else { "active" });
        text("current_link_speed", &if is_reachable { "16.0 GT/s PCIe" } else { "Unknown" });
        // All ones in the link status register read as a width of 63.
        text("current_link_width", &if is_reachable { function.link_width } else { 63 });
        text("max_link_width", &function.link_width.max(8));
        let bar_size: u64 = if function.loses_large_bar && function.resets > 0 { 256 << 20 } else { 16 << 30 };
        text("resource", &format!("0x0000004000000000 {:#018x} 0x000000000014220c", 0x40_0000_0000 + bar_size - 1));
        text("aer_dev_correctable", &format!("RxErr 0\nBadTLP {0}\nTOTAL_ERR_COR {0}", function.slow_faults.corrected));
        if !function.drm_nodes().is_empty() && function.physical.is_none() {
            text("hwmon/hwmon0/temp2_label", &"pkg");
            text("hwmon/hwmon0/temp2_input", &if function.slow_faults.is_hot { 104_000 } else { 55_000 });
            text("hwmon/hwmon0/temp2_crit", &100_000);
        }
        if function.driver.as_deref() == Some(GPU_DRIVER) && !function.drm_nodes().is_empty() {
            for name in ["status", "reason_thermal"] {
                text(&format!("tile0/gt0/freq0/throttle/{name}"), &u8::from(function.slow_faults.is_throttled));
            }
        }
        if function.hive.is_some() {
            for (name, content) in function.amdgpu_files() {
                text(name, &content);
            }
        }
        if !function.reset_methods.is_empty() {
            text("reset_method", &function.reset_methods);
            text("reset", &"");
        }
        if let Some(bus) = function.secondary_bus {
            text(&format!("pci_bus/{}/cpuaffinity", bus_below(address, bus)), &"f");
            if !self.lacks_reset_subordinate {
                text("reset_subordinate", &"");
            }
        }
        if function.has_symptom(Symptom::Survivability) && function.driver.is_some() {
            text("survivability_mode", &"Boot");
            text("survivability_info/fdo_mode", &if function.chip.offers_override { "enabled" } else { "disabled" });
        }
        if let Some(hive) = function.hive
            && function.driver == function.native_driver
        {
            text("xgmi_hive_info/xgmi_hive_id", &hive);
            text("xgmi_device_id", &function.drm_minor);
            text("xgmi_num_links", &if function.is_unlinked { "00 00 00 00" } else { "00 01 01 01" });
        }
        if function.has_partition_modes && function.driver.is_some() {
            text("current_compute_partition", &if function.extra_partitions == 0 { "SPX" } else { "DPX" });
            text("current_memory_partition", &"NPS1");
        }
        if self.has_modeset && function.nvidia_node().is_some() {
            text(&format!("drm/card{}/power/control", function.drm_minor), &"auto");
        }
        for node in function.drm_nodes() {
            let name = node.path.trim_start_matches("/dev/dri/");
            text(&format!("drm/{name}/dev"), &format!("{}:{}", node.major, node.minor));
            text(
                &format!("drm/{name}/uevent"),
                &format!("MAJOR={}\nMINOR={}\nDEVNAME=dri/{name}", node.major, node.minor),
            );
        }
        let vfs = self.virtual_functions(address);
        let enabled_vfs = vfs.iter().filter(|&&vf| self.get(vf).is_some()).count();
        if !vfs.is_empty() {
            text("sriov_totalvfs", &vfs.len());
            text("sriov_numvfs", &enabled_vfs);
            text("sriov_drivers_autoprobe", &u8::from(function.vf_autoprobe));
        }
        if enabled_vfs > 0
            && let Some(dpu) = self.dpus.iter().find(|dpu| dpu.card == Some(address))
        {
            let file = |name| format!("virtfn0/net/{}/{name}", interface(address));
            text(&file("mtu"), &1500);
            text(&file("flags"), &if dpu.is_bridged { "0x1303" } else { "0x1002" });
            if dpu.is_bridged {
                files.insert(file("master"), File::Link(BRIDGE.into()));
            }
        }
        if let Some(driver) = &function.driver {
            files.insert("driver".into(), File::Link(driver.clone()));
        }
        if let Some(physical) = function.physical {
            files.insert("physfn".into(), File::Link(physical.to_string()));
        }
        files
    }

    fn slot_files(&self) -> Files {
        let mut files = Files::new();
        for slot in &self.slots {
            let bus = self.get(slot.port).and_then(|port| port.secondary_bus).unwrap_or_default();
            // pciehp offers `power` even where it cannot cut it, and there it always reads 1.
            let power = u8::from(slot.enabled || !slot.has_power_controller).to_string();
            for (name, text) in
                [("address", format!("{}:00", bus_below(slot.port, bus))), ("power", power), ("adapter", "1".into())]
            {
                files.insert(format!("{}/{name}", slot.name), File::Text(text));
            }
        }
        files
    }

    pub fn read_config(&mut self, address: PciAddress, offset: u16) -> io::Result<u32> {
        self.wake(address);
        let function = self.get(address).ok_or(Errno::ENOENT)?;
        if !self.is_reachable(address) {
            return Ok(u32::MAX);
        }
        let slot = self.slots.iter().find(|slot| slot.port == address);
        let serial = function.serial.unwrap_or_default();
        Ok(match offset {
            // The vendor and device IDs, which read all ones on a VF.
            0x00 if function.physical.is_some() => u32::MAX,
            0x00 => u32::from(function.ids.device_id.0) << 16 | u32::from(function.ids.vendor_id.0),
            // Command and status: memory decoding and bus mastering are on only if the function is configured.
            0x04 if function.unconfigured => 0x0010_0000,
            0x04 => 0x0010_0006,
            // The two halves of BAR 0, which is 64 bits wide and prefetchable.
            0x10 => 0xc,
            0x14 if !function.unconfigured => 0x40,
            // The pointer to the first capability.
            0x34 => EXPRESS_CAPABILITY.into(),
            // Bridge Control is the upper half of this word.
            0x3c => u32::from(function.bridge_control) << 16,
            // The PCI Express capability's ID, and its Slot Implemented bit.
            EXPRESS_CAPABILITY => 0x10 | u32::from(slot.is_some()) << 24,
            // Slot Capabilities: Hot-Plug Capable, and Power Controller Present.
            0x54 => slot.map_or(0, |slot| 0x40 | u32::from(slot.has_power_controller) << 1),
            // The Device Serial Number capability: its header, then the serial.
            0x100 if function.serial.is_some() => 0x0001_0003,
            0x104 => serial as u32,
            0x108 => (serial >> 32) as u32,
            _ => 0,
        })
    }

    /// An ioctl on a DRM node. It wakes the GPU, and fails with ECANCELED if the GPU is wedged.
    pub fn query_drm(&mut self, node: &DeviceNode) -> io::Result<()> {
        let owner = self.functions.iter().find(|(_, function)| function.drm_nodes().contains(node));
        let (&address, function) = owner.ok_or(Errno::ENOENT)?;
        let is_wedged = function.is_wedged();
        self.wake(address);
        if is_wedged { Err(Errno::ECANCELED.into()) } else { Ok(()) }
    }
}

/// The name of `bus` as `dddd:bb`, in the bridge's domain.
fn bus_below(bridge: PciAddress, bus: u8) -> String {
    format!("{}:{bus:02x}", bridge.bus().split(':').next().unwrap_or_default())
}

/// Splits a path in a PCI device's folder into the device's address and the rest of the path.
fn device_path(path: &str) -> Option<(PciAddress, &str)> {
    let rest = path.strip_prefix(DEVICES)?.strip_prefix('/')?;
    let (address, name) = rest.split_once('/').unwrap_or((rest, ""));
    Some((address.parse().ok()?, name))
}

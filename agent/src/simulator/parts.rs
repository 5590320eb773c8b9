//! The simulated host's parts besides its GPUs: network ports, NVMe disks, DIMMs and processors.

use std::{collections::BTreeMap, io};

use defib_common::{PciAddress, resources::Injection};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::{
    ipmitool,
    machine::{Depth, Machine, Symptom},
    sysfs::{File, Files},
};
use crate::host::DeviceNode;

/// The folders whose files `part_files` has.
pub const FOLDERS: [&str; 4] =
    ["/sys/class/infiniband", "/sys/class/nvme", "/sys/class/ipmi", "/sys/devices/system/edac"];
const NETWORK_DRIVER: &str = "mlx5_core";

/// What is wrong with the host's parts.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Parts {
    /// The host shows its ports, disks and DIMMs, and has a BMC.
    pub are_visible: bool,
    pub ports: BTreeMap<PciAddress, Port>,
    /// Each disk's critical warning.
    pub disk_warnings: BTreeMap<PciAddress, u8>,
    /// The uncorrected errors of the second DIMM since the boot.
    pub dimm_errors: u64,
    /// The names of the BMC's sensors that show a fault.
    pub failed_sensors: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    is_down: bool,
    is_slow: bool,
    lacks_gid: bool,
    downs: u64,
    symbol_errors: u64,
}

impl Machine {
    pub(super) fn part_files(&self) -> Files {
        let mut files = Files::new();
        #[cfg(test)]
        files.extend(self.replayed.iter().map(|(path, text)| (path.clone(), File::Text(text.clone()))));
        if !self.parts.are_visible {
            return files;
        }
        let adapters = self.physical_functions(NETWORK_DRIVER);
        for (index, adapter) in adapters.iter().enumerate() {
            files.insert(format!("/sys/class/infiniband/mlx5_{index}/device"), File::Link(adapter.to_string()));
        }
        let mut add = |folder: &str, texts: &[(&str, &dyn ToString)]| {
            files.extend(texts.iter().map(|(name, text)| (format!("{folder}/{name}"), File::Text(text.to_string()))));
        };
        for (index, adapter) in adapters.iter().enumerate() {
            let port = self.parts.ports.get(adapter).cloned().unwrap_or_default();
            // A port that is down claims the lowest rate.
            let rate = match (port.is_down, port.is_slow) {
                (true, _) => "10 Gb/sec (4X SDR)",
                (false, true) => "200 Gb/sec (2X NDR)",
                (false, false) => "400 Gb/sec (4X NDR)",
            };
            let gid = if port.lacks_gid {
                ["0000"; 8].join(":")
            } else {
                format!("fe80:0000:0000:0000:0200:00ff:fe00:{index:04x}")
            };
            add(
                &format!("/sys/class/infiniband/mlx5_{index}/ports/1"),
                &[
                    ("state", &if port.is_down { "1: DOWN" } else { "4: ACTIVE" }),
                    ("link_layer", &"InfiniBand"),
                    ("rate", &rate),
                    ("gids/0", &gid),
                    ("counters/link_downed", &port.downs.min(255)),
                    ("counters/symbol_error", &port.symbol_errors.min(65_535)),
                ],
            );
        }
        for (index, disk) in self.physical_functions("nvme").iter().enumerate() {
            add(
                &format!("/sys/class/nvme/nvme{index}"),
                &[
                    ("address", disk),
                    ("state", &"live"),
                    ("serial", &format!("SIM{index:05}")),
                    ("dev", &format!("243:{index}")),
                ],
            );
        }
        add(
            "/sys/devices/system/edac/mc/mc0",
            &[
                ("ce_count", &0),
                ("ue_count", &self.parts.dimm_errors),
                ("dimm0/dimm_label", &"CPU_SrcID#0_MC#0_Chan#0_DIMM#0"),
                ("dimm0/dimm_ue_count", &0),
                ("dimm1/dimm_label", &"CPU_SrcID#0_MC#0_Chan#1_DIMM#0"),
                ("dimm1/dimm_ue_count", &self.parts.dimm_errors),
            ],
        );
        add("/sys/class/ipmi/ipmi0", &[("dev", &"239:0")]);
        files
    }

    fn physical_functions(&self, driver: &str) -> Vec<PciAddress> {
        self.bound_to(driver).into_iter().filter(|address| self.functions[address].physical.is_none()).collect()
    }

    pub fn nvme_critical_warning(&self, node: &DeviceNode) -> io::Result<u8> {
        let disk = *self.physical_functions("nvme").get(node.minor as usize).ok_or(Errno::ENOENT)?;
        Ok(self.parts.disk_warnings.get(&disk).copied().unwrap_or(0))
    }

    /// The first function of that driver after `card`, or else the host's first.
    fn nearest(&self, driver: &str, card: PciAddress) -> Result<PciAddress, String> {
        let functions = self.physical_functions(driver);
        let nearest = functions.iter().find(|address| **address > card).or(functions.first());
        nearest.copied().ok_or_else(|| format!("this simulated host has no device that {driver} drives"))
    }

    fn change_port(&mut self, card: PciAddress, change: impl FnOnce(&mut Port)) -> Result<(), String> {
        let adapter = self.nearest(NETWORK_DRIVER, card)?;
        change(self.parts.ports.entry(adapter).or_default());
        Ok(())
    }

    /// Gives the host, or its part that is nearest to `card`, a fault.
    pub fn inject_into_part(&mut self, card: PciAddress, injection: Injection) -> Result<(), String> {
        if !self.parts.are_visible {
            return Err("this simulated host shows no ports, disks or BMC; see the agent's --simulate".into());
        }
        match injection {
            Injection::PortDown => self.change_port(card, |port| {
                port.is_down = true;
                port.downs += 1;
            })?,
            Injection::PortFlaps => self.change_port(card, |port| port.downs += 5)?,
            Injection::PortSlow => self.change_port(card, |port| port.is_slow = true)?,
            Injection::PortNoisy => self.change_port(card, |port| port.symbol_errors += 200)?,
            Injection::PortLosesGid => self.change_port(card, |port| port.lacks_gid = true)?,
            Injection::AdapterNarrow => {
                self.update(self.nearest(NETWORK_DRIVER, card)?, |adapter| {
                    adapter.link_width = adapter.link_width.div_ceil(2)
                });
            }
            Injection::AdapterLost => {
                let adapter = self.nearest(NETWORK_DRIVER, card)?;
                self.remove(adapter);
                self.set_fault(adapter, Symptom::AllOnes, Depth::Never);
            }
            Injection::DiskWorn => {
                self.parts.disk_warnings.insert(self.nearest("nvme", card)?, 1);
            }
            Injection::DimmFails => self.parts.dimm_errors += 1,
            Injection::MachineCheck => {
                self.printk(0, "mce: [Hardware Error]: Machine check events logged", None);
                self.printk(0, "mce: [Hardware Error]: CPU 12: Machine Check: 0 Bank 1: b000000000000135", None);
            }
            Injection::HostMended => self.mend_parts(),
            _ => self.parts.failed_sensors.extend(ipmitool::sensor_for(injection).map(String::from)),
        }
        Ok(())
    }

    fn mend_parts(&mut self) {
        self.parts = Parts { are_visible: true, ..Parts::default() };
        let is_adapter =
            |address: &PciAddress| self.functions[address].native_driver.as_deref() == Some(NETWORK_DRIVER);
        for address in self.functions.keys().copied().filter(is_adapter).collect::<Vec<_>>() {
            self.update(address, |adapter| {
                adapter.fault = None;
                adapter.link_width = 8;
            });
            if let Some(port) = self.functions[&address].parent {
                self.rescan(port);
            }
        }
    }
}

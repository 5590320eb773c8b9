//! The simulated kernel's modules. Each has its driver's name, and starts at version 1.0.

use std::collections::BTreeSet;

use defib_common::PciAddress;

use super::{
    machine::Machine,
    sysfs::{File, Files},
};

impl Machine {
    /// The files under `/sys/module` and `/sys/bus/pci/drivers`, by their full paths.
    pub(super) fn module_files(&self) -> Files {
        let drivers: BTreeSet<_> =
            self.functions.values().filter_map(|function| function.native_driver.as_ref()).collect();
        let mut files = Files::new();
        for driver in drivers.into_iter().filter(|driver| !self.is_unloaded(driver)) {
            let version = format!("1.{}", self.module_reloads.get(driver).unwrap_or(&0));
            files.insert(format!("/sys/module/{driver}/version"), File::Text(version));
            files.insert(format!("/sys/bus/pci/drivers/{driver}/module"), File::Link(driver.clone()));
        }
        if self.has_modeset {
            files.insert("/sys/module/nvidia_drm/parameters/modeset".into(), File::Text("Y".into()));
        }
        files
    }

    /// Loads the next version of a driver's module, as a driver's pod does. Returns the driver's devices, which are
    /// left unbound. VFs are removed, and do not come back by themselves.
    pub fn replace_module(&mut self, driver: &str) -> Vec<PciAddress> {
        let devices: Vec<_> =
            self.listed().filter(|address| self.functions[address].native_driver.as_deref() == Some(driver)).collect();
        for &address in &devices {
            if self.functions[&address].physical.is_some() { self.remove(address) } else { self.unbind(address) }
        }
        *self.module_reloads.entry(driver.into()).or_default() += 1;
        devices
    }
}

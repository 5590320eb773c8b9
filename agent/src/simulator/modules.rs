//! The simulated kernel's modules. Each has its driver's name, and starts at version 1.0.

use super::machine::Machine;

impl Machine {
    /// Files and links, by path.
    pub fn module_files(&self) -> impl Iterator<Item = (String, String, bool)> {
        let drivers: std::collections::BTreeSet<_> =
            self.functions.values().filter_map(|function| function.native_driver.as_ref()).collect();
        let modeset = self.has_modeset.then(|| ("/sys/module/nvidia_drm/parameters/modeset".into(), "Y".into(), false));
        drivers
            .into_iter()
            .filter(|driver| !self.is_unloaded(driver))
            .flat_map(|driver| {
                let version = format!("1.{}", self.module_reloads.get(driver).unwrap_or(&0));
                [
                    (format!("/sys/module/{driver}/version"), version, false),
                    (format!("/sys/bus/pci/drivers/{driver}/module"), driver.clone(), true),
                ]
            })
            .chain(modeset)
    }

    /// As a driver's pod does. VFs do not come back by themselves.
    pub fn replace_module(&mut self, driver: &str, takes_devices: bool) {
        let own: Vec<_> =
            self.listed().filter(|address| self.functions[address].native_driver.as_deref() == Some(driver)).collect();
        for &address in &own {
            if self.functions[&address].physical.is_some() { self.remove(address) } else { self.unbind(address) }
        }
        *self.module_reloads.entry(driver.into()).or_default() += 1;
        own.into_iter().filter(|_| takes_devices).for_each(|address| self.probe(address));
    }
}

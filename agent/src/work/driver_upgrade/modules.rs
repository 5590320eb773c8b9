//! Records the node's driver modules and their devices before an upgrade, and checks them afterwards.

use std::collections::BTreeMap;

use defib_common::{
    PciAddress,
    resources::{DriverTask, KernelModule},
    text::listed,
};

use super::scope::sysfs_name;
use crate::{
    attempt::inspect,
    host::Host,
    pci::{Baseline, DeviceInfo, Function, Tree},
    state::{DriverState, Saved},
    vendor::{GpuStates, VerifyError},
};

/// The module's `version` and `srcversion`, as far as it has them. Returns `None` unless the module is fully loaded.
fn loaded_versions(host: &dyn Host, module: &KernelModule) -> Option<Vec<String>> {
    let folder = format!("/sys/module/{}", sysfs_name(module));
    let is_live =
        host.exists(&folder) && host.read(&format!("{folder}/initstate")).map_or(true, |state| state == "live");
    if !is_live {
        return None;
    }
    Some(["version", "srcversion"].iter().filter_map(|file| host.read(&format!("{folder}/{file}")).ok()).collect())
}

/// The versions of each of the task's modules that is loaded, by the module's name.
fn loaded_modules(host: &dyn Host, task: &DriverTask) -> BTreeMap<String, Vec<String>> {
    task.modules.iter().filter_map(|module| Some((module.name.clone(), loaded_versions(host, module)?))).collect()
}

impl DriverState {
    /// The state for an attempt that follows a failed one, with the devices that have been repaired since. If the pod is
    /// to be replaced again, the state also notes the modules that the failed revision has left loaded.
    pub fn carried_over(mut self, current: Self, task: &DriverTask) -> Self {
        if task.pod.as_ref().is_some_and(|pod| pod.revision != task.revision) {
            self.left_over = if current.modules == self.modules { None } else { Some(current.modules) };
        }
        for (device, baseline) in current.devices {
            if !self.has_device(device.address()) {
                self.devices.push((device, baseline));
            }
        }
        self
    }

    pub fn has_device(&self, address: PciAddress) -> bool {
        self.devices.iter().any(|(device, _)| device.address() == address)
    }

    /// Records the task's modules, and the functions that must prove the new ones, before an attempt.
    pub fn gather<'a>(
        host: &dyn Host,
        tree: &Tree,
        task: &DriverTask,
        functions: impl Iterator<Item = &'a Function>,
    ) -> Self {
        let describe = |function| {
            let info = DeviceInfo::survey(host, tree, function, None);
            let mut baseline = Baseline { needs_driver: true, ..Baseline::default() };
            baseline.follow(&info);
            (info, baseline)
        };
        Self {
            revision: task.pod.as_ref().map(|pod| pod.revision.clone()),
            modules: loaded_modules(host, task),
            left_over: None,
            devices: functions.map(describe).collect(),
        }
    }

    /// Checks that the loaded modules are those of the new driver, and returns the evidence.
    pub fn verify_modules(&self, host: &dyn Host, task: &DriverTask) -> Result<String, String> {
        // A pod of the revision that the node already had, as after a rollback or for a safe load, need not change any
        // module.
        let mut is_new_driver = self.revision.as_ref() == Some(&task.revision);
        let mut evidence = Vec::new();
        for module in &task.modules {
            let name = &module.name;
            let found = loaded_versions(host, module).ok_or_else(|| format!("module {name} is not loaded"))?;
            let version = found.first().map_or("of no stated version", String::as_str);
            if let Some(wanted) = module.version.as_ref().filter(|wanted| !found.contains(wanted)) {
                return Err(format!("module {name} is {version}, and should be {wanted}"));
            }
            is_new_driver |= module.version.is_some() || self.modules.get(name) != Some(&found);
            evidence.push(format!("module {name} is {version}"));
        }
        // Unless the task states a version, what a failed revision has left loaded is no proof of this revision.
        let states_version = task.modules.iter().any(|module| module.version.is_some());
        let is_left_over = !states_version && self.left_over == Some(loaded_modules(host, task));
        if !is_new_driver || is_left_over {
            return Err(format!("{}, as before; if that is meant, say so in modules[].version", listed(&evidence)));
        }
        Ok(listed(&evidence))
    }

    /// Checks the modules and every recorded device, and returns the evidence.
    pub fn inspect(&self, host: &dyn Host, task: &DriverTask, saved: &[Saved]) -> Result<String, VerifyError> {
        let modules = self.verify_modules(host, task).map_err(VerifyError::Missing)?;
        for (device, baseline) in &self.devices {
            let belongs_to_device =
                |saved: &&Saved| saved.function.physical.unwrap_or(saved.function.address) == device.address();
            let saved: Vec<_> = saved.iter().filter(belongs_to_device).cloned().collect();
            // Partitions are not checked: they are lost with the old driver, and whatever made them must set them up
            // again.
            inspect(host, device, baseline, &saved, &GpuStates::new())?;
        }
        Ok(format!("{modules}, {} devices are bound and healthy", self.devices.len()))
    }
}

//! What the node's driver modules and their devices were before an upgrade, and whether they are well after it.

use std::collections::BTreeMap;

use defib_common::{
    PciAddress,
    resources::{DriverTask, KernelModule},
    text::listed,
};

use crate::{
    attempt::inspect,
    host::Host,
    pci::{Baseline, DeviceInfo, Function, Tree},
    state::{DriverState, Saved},
    vendor::{GpuStates, VerifyError},
};

fn sysfs_name(module: &KernelModule) -> String {
    module.name.replace('-', "_")
}

fn loaded(host: &dyn Host, module: &KernelModule) -> Option<Vec<String>> {
    let folder = format!("/sys/module/{}", sysfs_name(module));
    let is_live =
        host.exists(&folder) && host.read(&format!("{folder}/initstate")).map_or(true, |state| state == "live");
    is_live.then(|| {
        ["version", "srcversion"].iter().filter_map(|file| host.read(&format!("{folder}/{file}")).ok()).collect()
    })
}

fn all_loaded(host: &dyn Host, task: &DriverTask) -> BTreeMap<String, Vec<String>> {
    task.modules.iter().filter_map(|module| Some((module.name.clone(), loaded(host, module)?))).collect()
}

impl DriverState {
    /// For an attempt that follows one that failed.
    pub fn carried_over(mut self, host: &dyn Host, task: &DriverTask) -> Self {
        if task.pod.as_ref().is_some_and(|pod| pod.revision != task.revision) {
            self.left_over = Some(all_loaded(host, task)).filter(|found| *found != self.modules);
        }
        self
    }

    /// The functions whose driver is in one of the modules, and their VFs.
    pub fn affected(host: &dyn Host, tree: &Tree, task: &DriverTask) -> Vec<PciAddress> {
        let module_of = |function: &Function| {
            host.link_name(&format!("/sys/bus/pci/drivers/{}/module", function.driver.as_ref()?)).ok()
        };
        let is_own = |function: &Function| {
            module_of(function).is_some_and(|name| task.modules.iter().any(|module| sysfs_name(module) == name))
        };
        let is_affected = |function: &&Function| {
            is_own(function) || function.physical.and_then(|address| tree.get(address)).is_some_and(is_own)
        };
        tree.functions().filter(is_affected).map(|function| function.address).collect()
    }

    pub fn gather(host: &dyn Host, tree: &Tree, task: &DriverTask, is_faulty: impl Fn(PciAddress) -> bool) -> Self {
        let functions = Self::affected(host, tree, task).into_iter().filter_map(|address| tree.get(address));
        let describe = |function| {
            let (info, mut baseline) = (DeviceInfo::survey(host, tree, function, None), Baseline::default());
            baseline.follow(&info);
            (info, baseline)
        };
        Self {
            revision: task.pod.as_ref().map(|pod| pod.revision.clone()),
            modules: all_loaded(host, task),
            left_over: None,
            devices: functions
                .filter(|function| function.physical.is_none() && !is_faulty(function.address))
                .map(describe)
                .collect(),
        }
    }

    pub fn judge_modules(&self, host: &dyn Host, task: &DriverTask) -> Result<String, String> {
        // A pod of the revision that it had, as after a rollback or for a safe load, need not change anything.
        let mut is_shown = self.revision.as_ref() == Some(&task.revision);
        let mut evidence = Vec::new();
        for module in &task.modules {
            let (name, found) =
                (&module.name, loaded(host, module).ok_or_else(|| format!("module {} is not loaded", module.name))?);
            let version = found.first().map_or("of no stated version", String::as_str);
            if let Some(wanted) = module.version.as_ref().filter(|wanted| !found.contains(wanted)) {
                return Err(format!("module {name} is {version}, and should be {wanted}"));
            }
            is_shown |= module.version.is_some() || self.modules.get(name) != Some(&found);
            evidence.push(format!("module {name} is {version}"));
        }
        is_shown &= task.modules.iter().any(|module| module.version.is_some())
            || self.left_over != Some(all_loaded(host, task));
        let unchanged = || format!("{}, as before; if that is meant, say so in modules[].version", listed(&evidence));
        is_shown.then(|| listed(&evidence)).ok_or_else(unchanged)
    }

    pub fn inspect(&self, host: &dyn Host, task: &DriverTask, saved: &[Saved]) -> Result<String, VerifyError> {
        let modules = self.judge_modules(host, task).map_err(VerifyError::Missing)?;
        for (device, baseline) in &self.devices {
            let is_its = |saved: &&Saved| saved.function.physical.unwrap_or(saved.function.address) == device.address();
            let saved: Vec<_> = saved.iter().filter(is_its).cloned().collect();
            // Partitions go with the old driver, and are for whatever made them to set up again.
            inspect(host, device, baseline, &saved, &GpuStates::new())?;
        }
        Ok(format!("{modules}, {} devices are bound and healthy", self.devices.len()))
    }
}

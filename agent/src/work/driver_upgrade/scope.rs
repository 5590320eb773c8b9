//! Finds the PCI functions that a driver upgrade takes down, and that its new modules must drive.

use defib_common::resources::{DriverTask, KernelModule};

use crate::{devices::Devices, host::Host, pci::Function};

pub fn sysfs_name(module: &KernelModule) -> String {
    module.name.replace('-', "_")
}

fn is_upgraded(host: &dyn Host, task: &DriverTask, driver: &str) -> bool {
    // A driver that is not loaded has no link to its module. GPUs' and network cards' drivers have their modules' names.
    let name = host.link_name(&format!("/sys/bus/pci/drivers/{driver}/module")).unwrap_or_else(|_| driver.into());
    task.modules.iter().any(|module| sysfs_name(module) == name)
}

/// The PCI functions whose driver is in one of the task's modules, and their VFs.
///
/// A function that has lost such a driver counts too. Otherwise a driver that binds nothing would pass on every node
/// where a bad one was loaded before it.
pub fn affected<'a>(host: &dyn Host, devices: &'a Devices, task: &DriverTask) -> Vec<&'a Function> {
    let tree = devices.tree();
    let uses_modules = |function: &Function| {
        let driver = if function.is_free_to_bind(host) {
            devices.get(function.address).and_then(|device| device.info.last_driver.as_ref())
        } else {
            function.driver.as_ref()
        };
        driver.is_some_and(|driver| is_upgraded(host, task, driver))
    };
    let is_affected = |function: &&Function| {
        uses_modules(function) || function.physical.and_then(|address| tree.get(address)).is_some_and(uses_modules)
    };
    let known: Vec<_> = tree.functions().filter(is_affected).collect();
    if !known.is_empty() {
        return known;
    }
    // The agent may never have seen a working driver. Beside cards that are known to use the modules, a card that was
    // never bound is left out, since it may be a model that they do not support.
    let awaits_modules =
        |function: &&Function| function.is_unbound_accelerator_of(host, |driver| is_upgraded(host, task, driver));
    tree.functions().filter(awaits_modules).collect()
}

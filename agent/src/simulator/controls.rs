//! What a write does to the simulated machine, with the kernel's own errors.

use defib_common::PciAddress;
use nix::errno::Errno;

use super::{
    machine::{AfterBusReset, Depth, Function, Machine, SECONDARY_BUS_RESET, Symptom},
    timers::TimerEvent,
};
use crate::host::{Control, attribute};

/// The offset of a bridge's Bridge Control register in config space.
const BRIDGE_CONTROL: u16 = 0x3e;

impl Machine {
    /// Whether the write would hang for now, as an unbind does if the driver is stuck or still has users.
    pub fn would_block(&self, control: Control<'_>, value: &str) -> bool {
        let target = value.parse().ok().and_then(|address| self.get(address));
        // NVIDIA's driver waits for its last user.
        let is_held = |function: &Function| {
            function
                .nvidia_node()
                .is_some_and(|node| self.has_modeset || self.processes.iter().any(|holder| holder.node == node))
        };
        matches!(control, Control::Driver(_, "unbind"))
            && target.is_some_and(|function| function.has_symptom(Symptom::Stuck) || is_held(function))
    }

    /// Lets every unbind that hangs return.
    pub fn release_hung_unbinds(&mut self) {
        let faults = self.functions.values_mut().filter_map(|function| function.fault.as_mut());
        for fault in faults {
            if fault.symptom == Symptom::Stuck {
                fault.symptom = Symptom::Wedged;
            }
        }
    }

    pub fn write(&mut self, control: Control<'_>, value: &str) -> Result<(), Errno> {
        // After a bus reset, pciehp removes the card just before the agent's first bind.
        if let Some(port) = self.replugs.take() {
            self.remove_below(port);
            self.schedule(1, TimerEvent::Replug(port));
        }
        let named_function =
            || value.parse().ok().and_then(|address| Some((address, self.get(address)?))).ok_or(Errno::ENODEV);
        match control {
            Control::Device(address, name) => return self.write_attribute(address, name, value),
            Control::SlotPower(slot) => return self.set_power(slot, value == "1"),
            Control::Rshim(device) => return self.write_rshim(device, value),
            Control::DriversProbe => self.probe(named_function()?.0),
            Control::Driver(driver, "unbind") => {
                let (address, function) = named_function()?;
                if function.driver.as_deref() != Some(driver) {
                    return Err(Errno::ENODEV);
                }
                self.unbind(address);
            }
            // The driver's `bind` file.
            Control::Driver(driver, _) => {
                let (address, function) = named_function()?;
                if function.driver_override.as_deref().or(function.native_driver.as_deref()) != Some(driver) {
                    return Err(Errno::ENODEV);
                }
                if function.driver.is_some() {
                    return Err(Errno::EBUSY);
                }
                self.probe(address);
                let is_bound = self.get(address).is_some_and(|function| function.driver.is_some());
                if !is_bound {
                    return Err(Errno::EINVAL);
                }
            }
        }
        Ok(())
    }

    fn write_attribute(&mut self, address: PciAddress, name: &str, value: &str) -> Result<(), Errno> {
        let function = self.get(address).ok_or(Errno::ENOENT)?;
        if !matches!(name, "remove" | "rescan") && !self.exists(&attribute(address, name)) {
            return Err(Errno::ENOENT);
        }
        match name {
            "remove" => self.remove(address),
            "rescan" => self.rescan(address),
            "reset_subordinate" => return self.reset_subordinate(address),
            "current_compute_partition" => {
                self.update(address, |gpu| gpu.extra_partitions = if value == "DPX" { 1 } else { 0 });
            }
            "reset" => match function.parent {
                Some(port) if function.reset_methods.starts_with("bus") => self.reset_below(port, Depth::Bus),
                _ => self.reset_alone(address, Depth::Function),
            },
            "reset_method" => {
                // The kernel offers `bus` only to a function that has its bus to itself.
                let is_alone = function.parent.is_some_and(|port| {
                    self.below(port).iter().filter(|&&other| self.get(other).is_some()).count() == 1
                });
                if !value.split(' ').all(|method| method == "flr" || (method == "bus" && is_alone)) {
                    return Err(Errno::EINVAL);
                }
                self.update(address, |function| function.reset_methods = value.into());
            }
            "driver_override" => {
                let driver = if value.is_empty() { None } else { Some(value.to_owned()) };
                self.update(address, |function| function.driver_override = driver);
            }
            "sriov_drivers_autoprobe" => self.update(address, |function| function.vf_autoprobe = value == "1"),
            "sriov_numvfs" => return self.set_vfs(address, value.parse().map_err(|_| Errno::EINVAL)?),
            _ => return Err(Errno::EACCES),
        }
        Ok(())
    }

    /// A write to `sriov_numvfs`. The count changes only while a driver is bound, and only from or to zero.
    pub fn set_vfs(&mut self, address: PciAddress, wanted: usize) -> Result<(), Errno> {
        let function = self.get(address).ok_or(Errno::ENOENT)?;
        let vfs = self.virtual_functions(address);
        let autoprobe = function.vf_autoprobe;
        let enabled = vfs.iter().filter(|&&vf| self.get(vf).is_some()).count();
        if wanted > vfs.len() {
            return Err(Errno::ERANGE);
        }
        if wanted == enabled {
            return Ok(());
        }
        if function.driver.is_none() {
            return Err(Errno::ENOENT);
        }
        if wanted == 0 {
            for vf in vfs {
                self.remove(vf);
            }
            return Ok(());
        }
        if enabled > 0 {
            return Err(Errno::EBUSY);
        }
        for vf in vfs.into_iter().take(wanted) {
            if autoprobe {
                self.add(vf);
            } else {
                self.add_unbound(vf);
            }
        }
        Ok(())
    }

    fn reset_subordinate(&mut self, port: PciAddress) -> Result<(), Errno> {
        if self.after_bus_reset != Some(AfterBusReset::IsRefused) {
            self.reset_below(port, Depth::Bus);
        }
        match self.after_bus_reset {
            Some(AfterBusReset::LinkIsNotReported | AfterBusReset::IsRefused) => return Err(Errno::ENOTTY),
            Some(AfterBusReset::PciehpReplugs) => self.replugs = Some(port),
            None => {}
        }
        Ok(())
    }

    fn reset_below(&mut self, port: PciAddress, depth: Depth) {
        for address in self.below(port) {
            self.reset_alone(address, depth);
        }
    }

    fn remove_below(&mut self, port: PciAddress) {
        for address in self.below(port) {
            self.remove(address);
        }
    }

    /// A reset that the device's driver has no part in.
    fn reset_alone(&mut self, address: PciAddress, depth: Depth) {
        self.disturb_hive(address);
        self.apply_remedy(address, depth);
    }

    /// A write to a slot's `power` file. Without a power controller the card is removed, but is not reset.
    fn set_power(&mut self, name: &str, on: bool) -> Result<(), Errno> {
        let slot = self.slots.iter_mut().find(|slot| slot.name == name).ok_or(Errno::ENOENT)?;
        if slot.enabled == on {
            return Err(Errno::ENODEV);
        }
        slot.enabled = on;
        let port = slot.port;
        let cuts_power = slot.has_power_controller;
        if on {
            self.dev_err(port, &format!("pciehp: Slot({name}): Link Up"));
            self.rescan(port);
        } else {
            self.remove_below(port);
            if cuts_power {
                self.reset_below(port, Depth::Power);
            }
        }
        Ok(())
    }

    pub fn write_config(&mut self, address: PciAddress, offset: u16, value: u16) -> Result<(), Errno> {
        self.get(address).ok_or(Errno::ENOENT)?;
        if self.locked_down {
            return Err(Errno::EPERM);
        }
        if offset == BRIDGE_CONTROL {
            self.update(address, |bridge| bridge.bridge_control = value);
            if value & SECONDARY_BUS_RESET != 0 {
                self.reset_below(address, Depth::Bus);
                // The kernel knows nothing of this reset, and so restores no BARs.
                for below in self.below(address) {
                    self.update(below, |function| function.unconfigured = true);
                }
            }
        }
        Ok(())
    }
}

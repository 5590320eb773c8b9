//! What a write does to the simulated machine, with the kernel's own errors.

use defib_common::PciAddress;
use nix::errno::Errno;

use super::{
    machine::{AfterBusReset, Depth, Function, Machine, Symptom},
    timers::Later,
};
use crate::host::{Control, attribute};

impl Machine {
    pub fn blocks(&self, control: Control<'_>, value: &str) -> bool {
        let target = value.parse().ok().and_then(|address| self.get(address));
        // NVIDIA's driver waits for its last user.
        let is_held = |function: &Function| {
            function
                .nvidia_node()
                .is_some_and(|node| self.has_modeset || self.processes.iter().any(|held| held.node == node))
        };
        matches!(control, Control::Driver(_, "unbind"))
            && target.is_some_and(|function| function.shows(Symptom::Stuck) || is_held(function))
    }

    /// Lets every unbind that hangs return.
    pub fn unstick(&mut self) {
        let faults = self.functions.values_mut().filter_map(|function| function.fault.as_mut());
        faults.filter(|fault| fault.symptom == Symptom::Stuck).for_each(|fault| fault.symptom = Symptom::Wedged);
    }

    pub fn write(&mut self, control: Control<'_>, value: &str) -> Result<(), Errno> {
        // pciehp gets in just before the first bind.
        if let Some(port) = self.replugs.take() {
            self.below(port).into_iter().for_each(|address| self.remove(address));
            self.after(1, Later::Replug(port));
        }
        let named = || value.parse().ok().and_then(|address| Some((address, self.get(address)?))).ok_or(Errno::ENODEV);
        match control {
            Control::Device(address, name) => return self.write_attribute(address, name, value),
            Control::SlotPower(slot) => return self.set_power(slot, value == "1"),
            Control::Rshim(device) => return self.write_rshim(device, value),
            Control::DriversProbe => self.probe(named()?.0),
            Control::Driver(driver, "unbind") => {
                let (address, function) = named()?;
                if function.driver.as_deref() != Some(driver) {
                    return Err(Errno::ENODEV);
                }
                self.unbind(address);
            }
            Control::Driver(driver, _) => {
                let (address, function) = named()?;
                if function.driver_override.as_deref().or(function.native_driver.as_deref()) != Some(driver) {
                    return Err(Errno::ENODEV);
                }
                if function.driver.is_some() {
                    return Err(Errno::EBUSY);
                }
                self.probe(address);
                self.get(address).and_then(|function| function.driver.as_ref()).ok_or(Errno::EINVAL)?;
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
            "reset" => match (function.reset_methods.starts_with("bus"), function.parent) {
                (true, Some(port)) => self.reset_below(port, Depth::Bus),
                _ => self.reset_alone(address, Depth::Function),
            },
            "reset_method" => {
                let is_alone = function.parent.is_some_and(|port| {
                    self.below(port).iter().filter(|&&other| self.get(other).is_some()).count() == 1
                });
                if !value.split(' ').all(|method| method == "flr" || (method == "bus" && is_alone)) {
                    return Err(Errno::EINVAL);
                }
                self.update(address, |function| function.reset_methods = value.into());
            }
            "driver_override" => {
                let driver = Some(value.to_owned()).filter(|driver| !driver.is_empty());
                self.update(address, |function| function.driver_override = driver);
            }
            "sriov_drivers_autoprobe" => self.update(address, |function| function.vf_autoprobe = value == "1"),
            "sriov_numvfs" => return self.set_vfs(address, value.parse().map_err(|_| Errno::EINVAL)?),
            _ => return Err(Errno::EACCES),
        }
        Ok(())
    }

    pub fn set_vfs(&mut self, address: PciAddress, wanted: usize) -> Result<(), Errno> {
        let function = self.get(address).ok_or(Errno::ENOENT)?;
        let (vfs, autoprobe) = (self.virtual_functions(address), function.vf_autoprobe);
        let enabled = vfs.iter().filter(|&&vf| self.get(vf).is_some()).count();
        match wanted {
            _ if wanted > vfs.len() => return Err(Errno::ERANGE),
            _ if wanted == enabled => {}
            _ if function.driver.is_none() => return Err(Errno::ENOENT),
            0 => vfs.into_iter().for_each(|vf| self.remove(vf)),
            _ if enabled > 0 => return Err(Errno::EBUSY),
            _ => vfs.into_iter().take(wanted).for_each(|vf| self.add(vf, autoprobe)),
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
        self.below(port).into_iter().for_each(|address| self.reset_alone(address, depth));
    }

    /// A reset that the device's driver has no part in.
    fn reset_alone(&mut self, address: PciAddress, depth: Depth) {
        self.disturb_hive(address);
        self.treat(address, depth);
    }

    fn set_power(&mut self, name: &str, on: bool) -> Result<(), Errno> {
        let slot = self.slots.iter_mut().find(|slot| slot.name == name).ok_or(Errno::ENOENT)?;
        if slot.enabled == on {
            return Err(Errno::ENODEV);
        }
        slot.enabled = on;
        let (port, cuts_power) = (slot.port, slot.has_power_controller);
        if on {
            self.dev_err(port, &format!("pciehp: Slot({name}): Link Up"));
            self.rescan(port);
        } else {
            self.below(port).into_iter().for_each(|address| self.remove(address));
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
        if offset == 0x3e {
            self.update(address, |bridge| bridge.bridge_control = value);
            if value & 0x40 != 0 {
                self.reset_below(address, Depth::Bus);
                self.below(address).into_iter().for_each(|below| self.update(below, |below| below.unconfigured = true));
            }
        }
        Ok(())
    }
}

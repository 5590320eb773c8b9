//! Puts the card back as it was: power, bus, drivers, overrides and VFs.

use defib_common::resources::{StateReason, Step};

use super::{
    Halt, Repair, Task,
    reset::{BusReset, LINK_TRAINING},
};
use crate::{
    host::{Control, attribute},
    pci::{self, Function, Method},
    state::Saved,
};

impl Repair<'_> {
    /// Brings the card back onto the bus and restores its functions. Goes on past a failure, so that one function's
    /// error does not leave the others unbound.
    pub(super) fn restore(&mut self) -> Result<(), Halt> {
        // Start counting faults before the card is back, because the kernel binds its driver as soon as it finds the
        // card.
        self.record.progress.listening = true;
        self.report(Step::Wait, "waiting for the card to answer");
        let mut result = self.await_card().and(self.restore_functions());
        // `reset_subordinate` does not hide the reset from pciehp, which may remove the card under the bind and add it
        // again. The card then has its usual driver, and has lost its override and its VFs.
        let may_be_replugged = matches!(self.method(), Method::Subordinate { .. }) && self.work.device.slot.is_some();
        let is_gone = |saved: &Saved| !self.host.exists(&attribute(saved.function.address, "vendor"));
        if may_be_replugged && (result.is_err() || self.record.progress.saved.iter().any(is_gone)) {
            self.host.sleep(LINK_TRAINING);
            result = self.await_card().and(self.restore_functions());
        }
        result.map_err(Halt::failed(StateReason::VerificationFailed))
    }

    /// Powers the slot on or rescans the bus where the method needs that, and waits until every physical function
    /// answers.
    fn await_card(&self) -> Result<(), String> {
        let saved = &self.record.progress.saved;
        let physical_functions =
            || saved.iter().map(|saved| &saved.function).filter(|function| function.physical.is_none());
        let is_listed = |function: &Function| self.host.exists(&attribute(function.address, "vendor"));
        let method = self.method();
        self.retry(|_| {
            match &method {
                Method::Slot { name, .. } if !self.is_powered(name)? => {
                    if let Err(why) = self.write(Control::SlotPower(name), "1") {
                        self.host.sleep(LINK_TRAINING);
                        return Err(format!("slot {name} will not power on: {why}"));
                    }
                }
                // The AMC's tool rescans by itself, but may have died between removing the card and finding it again.
                Method::Reenumerate { port, .. } | Method::Amc { port } if !physical_functions().all(is_listed) => {
                    self.set_bus_reset(*port, BusReset::Released)?;
                    self.write(Control::Device(*port, "rescan"), "1")?;
                    if !physical_functions().all(is_listed) {
                        self.host.sleep(LINK_TRAINING);
                    }
                }
                _ => {}
            }
            match physical_functions().find(|function| !pci::answers(self.host, function.address).unwrap_or(false)) {
                Some(silent) => Err(format!("{} does not answer on the bus", silent.address)),
                None => Ok(()),
            }
        })
    }
}

impl<T: Task> Repair<'_, T> {
    /// Restores the driver and the settings of each saved function that is on the bus. Tries them all, and returns the
    /// first error.
    pub fn restore_functions(&mut self) -> Result<(), String> {
        let mut result = Ok(());
        for saved in self.record.progress.saved.clone() {
            if self.host.exists(&attribute(saved.function.address, "vendor")) {
                result = result.and(self.restore_function(&saved));
            }
        }
        result
    }

    fn restore_function(&mut self, saved: &Saved) -> Result<(), String> {
        let address = saved.function.address;
        let mut result = Ok(());
        if Some(address) == self.record.address() && matches!(self.method(), Method::Function { .. }) {
            result = self.restore_file(saved, "reset_method", saved.reset_methods.as_deref());
        }
        if Function::driver_override_of(self.host, address) != saved.driver_override {
            let value = saved.driver_override.as_deref().unwrap_or("\n");
            result = result.and(self.write(Control::Device(address, "driver_override"), value));
        }
        self.restore_driver(saved)?;
        result = result.and(self.restore_file(saved, "sriov_drivers_autoprobe", saved.vf_autoprobe.as_deref()));
        if saved.enabled_vfs > 0 {
            self.show_step(Step::Rebind, &format!("enabling {} VFs of {address}", saved.enabled_vfs));
            result = result.and(self.restore_file(saved, "sriov_numvfs", Some(&saved.enabled_vfs.to_string())));
        }
        result
    }

    /// Writes `value` to one of the function's sysfs files, unless there is no value or the file already holds it.
    fn restore_file(&self, saved: &Saved, name: &'static str, value: Option<&str>) -> Result<(), String> {
        let address = saved.function.address;
        let Some(value) = value else { return Ok(()) };
        if self.host.read(&attribute(address, name)).is_ok_and(|current| current == value) {
            return Ok(());
        }
        self.write(Control::Device(address, name), value)
    }

    fn restore_driver(&mut self, saved: &Saved) -> Result<(), String> {
        let address = saved.function.address;
        let name = address.to_string();
        let bound = Function::driver_of(self.host, address);
        let Some(driver) = &saved.function.driver else {
            // The device's driver may have failed before the agent ever saw it bound. The kernel then picks the driver.
            let needs_probe = bound.is_none()
                && self
                    .record
                    .card()
                    .is_some_and(|work| work.device.address() == address && work.baseline.needs_driver);
            return if needs_probe { self.write(Control::DriversProbe, &name) } else { Ok(()) };
        };
        if bound.as_ref() == Some(driver) {
            return Ok(());
        }
        self.show_step(Step::Rebind, &format!("binding {driver} to {address}"));
        // Re-enumeration forgets an override, and hands the function to its usual driver.
        if let Some(other_driver) = bound {
            self.retry(|repair| {
                let holders =
                    pci::device_nodes(repair.host, &saved.function).and_then(|nodes| repair.host.holders(&nodes));
                let holder =
                    holders.map_err(|error| format!("cannot tell whether a process holds {address}: {error}"))?.pop();
                match holder {
                    Some(process) => Err(process.holder.to_string()),
                    None => Ok(()),
                }
            })?;
            self.write(Control::Driver(&other_driver, "unbind"), &name)?;
        }
        match self.write(Control::Driver(driver, "bind"), &name) {
            // The kernel may have bound the driver first.
            Err(_) if Function::driver_of(self.host, address).as_ref() == Some(driver) => Ok(()),
            result => result,
        }
    }
}

//! Puts the card back as it was: power, bus, drivers, overrides and VFs.

use defib_common::resources::{StateReason, Step};

use super::{Halt, Repair, Task, reset::LINK_TRAINING, saved::driver_override};
use crate::{
    host::{Control, attribute},
    pci::{self, Function, Method},
    state::Saved,
};

impl Repair<'_> {
    /// Goes on past a failure, so that one function's trouble does not leave the others unbound.
    pub(super) fn restore(&mut self) -> Result<(), Halt> {
        // Before the card is back, because the kernel binds its driver as soon as it finds it.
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

    fn await_card(&self) -> Result<(), String> {
        let physical =
            || self.record.progress.saved.iter().map(|saved| &saved.function).filter(|own| own.physical.is_none());
        let is_listed = |function: &Function| self.host.exists(&attribute(function.address, "vendor"));
        let method = self.method();
        self.eventually(|_| {
            match &method {
                Method::Slot { name, .. } if !self.is_powered(name)? => {
                    let powering = self.write(Control::SlotPower(name), "1");
                    powering
                        .inspect_err(|_| self.host.sleep(LINK_TRAINING))
                        .map_err(|why| format!("slot {name} will not power on: {why}"))?;
                }
                // The tool may have died between removing the card and finding it again.
                Method::Reenumerate { port, .. } | Method::Amc { port } if !physical().all(is_listed) => {
                    self.set_bus_reset(*port, false)?;
                    self.write(Control::Device(*port, "rescan"), "1")?;
                    if !physical().all(is_listed) {
                        self.host.sleep(LINK_TRAINING);
                    }
                }
                _ => {}
            }
            match physical().find(|own| !pci::answers(self.host, own.address).unwrap_or(false)) {
                Some(silent) => Err(format!("{} does not answer on the bus", silent.address)),
                None => Ok(()),
            }
        })
    }
}

impl<T: Task> Repair<'_, T> {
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
        if driver_override(self.host, address) != saved.driver_override {
            let value = saved.driver_override.as_deref().unwrap_or("\n");
            result = result.and(self.write(Control::Device(address, "driver_override"), value));
        }
        self.restore_driver(saved)?;
        result = result.and(self.restore_file(saved, "sriov_drivers_autoprobe", saved.vf_autoprobe.as_deref()));
        if saved.enabled_vfs > 0 {
            self.progress(Step::Rebind, &format!("enabling {} VFs of {address}", saved.enabled_vfs));
            result = result.and(self.restore_file(saved, "sriov_numvfs", Some(&saved.enabled_vfs.to_string())));
        }
        result
    }

    fn restore_file(&self, saved: &Saved, name: &'static str, value: Option<&str>) -> Result<(), String> {
        let address = saved.function.address;
        let differs = |value: &&str| !self.host.read(&attribute(address, name)).is_ok_and(|now| now == *value);
        value.filter(differs).map_or(Ok(()), |value| self.write(Control::Device(address, name), value))
    }

    fn restore_driver(&mut self, saved: &Saved) -> Result<(), String> {
        let (address, name) = (saved.function.address, saved.function.address.to_string());
        let bound = Function::driver_of(self.host, address);
        let Some(driver) = &saved.function.driver else {
            // The device's driver failed before the agent ever saw it bound.
            let is_owed_one = bound.is_none()
                && self
                    .record
                    .card()
                    .is_some_and(|work| work.device.address() == address && work.baseline.needs_driver);
            return if is_owed_one { self.write(Control::DriversProbe, &name) } else { Ok(()) };
        };
        if bound.as_ref() == Some(driver) {
            return Ok(());
        }
        self.progress(Step::Rebind, &format!("binding {driver} to {address}"));
        // Re-enumeration forgets an override, and hands the function to its usual driver.
        if let Some(usurper) = bound {
            self.eventually(|repair| {
                let holders =
                    pci::device_nodes(repair.host, &saved.function).and_then(|nodes| repair.host.holders(&nodes));
                let holder =
                    holders.map_err(|error| format!("cannot tell whether a process holds {address}: {error}"))?.pop();
                holder.map_or(Ok(()), |found| Err(found.holder.to_string()))
            })?;
            self.write(Control::Driver(&usurper, "unbind"), &name)?;
        }
        let binding = self.write(Control::Driver(driver, "bind"), &name);
        // The kernel may have got there first.
        binding.or_else(|why| {
            if Function::driver_of(self.host, address).as_ref() == Some(driver) { Ok(()) } else { Err(why) }
        })
    }
}

//! Takes the card down and resets it.

use std::{io, time::Duration};

use defib_common::{
    PciAddress,
    resources::{StateReason, Step},
};
use nix::errno::Errno;

use super::{Halt, Repair};
use crate::{
    host::{Control, attribute},
    pci::{self, BRIDGE_CONTROL, BUS_RESET, Card, Conditions, Function, Method, Scope, Slot, Tree, Waking},
};

/// How long the Secondary Bus Reset bit is held. PCIe asks for at least 1 ms, and Linux holds it for 2.
const RESET_PULSE: Duration = Duration::from_millis(10);
/// PCIe gives a device this long after a reset before it may be taken for absent.
pub(super) const LINK_TRAINING: Duration = Duration::from_secs(1);

/// The state of the Secondary Bus Reset bit in a port's bridge control register.
#[derive(Clone, Copy)]
pub(super) enum BusReset {
    Asserted,
    Released,
}

impl Repair<'_> {
    /// Works out the reset's scope again, checks the card's serial number, and settles the method and the peers. The
    /// drain may have taken hours, and a disk may have been plugged in beside the card since the grant.
    pub(super) fn confirm_scope(&mut self) -> Result<(), Halt> {
        let refused = Halt::failed(StateReason::Refused);
        let tree = self.tree().map_err(&refused)?;
        let device = &self.work.device;
        let granted = &self.record.scope.method;
        let tool_finds_card = match (granted, self.vendor()) {
            (Method::Tool { .. }, Some(vendor)) => vendor.tool_finds(self.host, device.address()).map_err(&refused)?,
            _ => true,
        };
        let conditions = Conditions {
            waking: Waking::Allowed,
            paused: &self.record.policy.pause.services,
            // The engine has already decided, before the grant, whether a virtual slot may be used.
            allow_virtual_slots: true,
            without_vendor_tool: !tool_finds_card,
        };
        let scope = match granted.reset_type() {
            Some(kind) => pci::scope(self.host, &tree, device, kind, conditions).map_err(&refused)?,
            None => Scope::new(self.method(), tree.functions_of(&device.card).collect()),
        };
        if scope.affected.iter().any(|address| !self.record.scope.affected.contains(address)) {
            return Err(Halt::Withdrawn(
                StateReason::Withdrawn.because("the reset would now take down more than was drained"),
            ));
        }
        let serial = pci::serial(self.host, device.address()).or_else(|| pci::serial(self.host, device.card.edge));
        if let (Some(found), Some(approved)) = (serial, &device.serial)
            && found != *approved
        {
            return Err(refused(format!("the card is now {found}, and the approval was for {approved}")));
        }
        self.record.progress.method = Some(scope.method);
        self.record.progress.peers = scope.peers;
        Ok(())
    }

    pub(super) fn tree(&self) -> Result<Tree, String> {
        Tree::read(self.host).map_err(|error| format!("cannot read the PCI tree: {error}"))
    }

    /// The affected PCI functions of the card and of its peers. The other cards that a flash reaches are drained, but
    /// left running.
    fn functions_to_unbind(&self) -> Result<Vec<PciAddress>, Halt> {
        let tree = self.tree().map_err(Halt::failed(StateReason::ResetFailed))?;
        let peers = self.record.progress.peers.iter().filter_map(|&peer| Some(Card::of(&tree, tree.get(peer)?)));
        let cards: Vec<_> = peers.chain([self.work.device.card.clone()]).collect();
        let is_on_cards =
            |address: &PciAddress| tree.get(*address).is_some_and(|found| cards.iter().any(|card| card.has(found)));
        Ok(self.record.scope.affected.iter().copied().filter(is_on_cards).collect())
    }

    pub(super) fn disable_vfs(&mut self) -> Result<(), Halt> {
        let failed = Halt::failed(StateReason::ResetFailed);
        for address in self.functions_to_unbind()? {
            if self.host.read(&attribute(address, "sriov_numvfs")).is_ok_and(|count| count != "0") {
                self.show_step(Step::Unbind, &format!("disabling the VFs of {address}"));
                self.stop_if_asked()?;
                self.await_no_holders()?;
                self.write(Control::Device(address, "sriov_numvfs"), "0").map_err(&failed)?;
            }
        }
        Ok(())
    }

    pub(super) fn unbind_all(&mut self) -> Result<(), Halt> {
        let failed = Halt::failed(StateReason::ResetFailed);
        // Zero the VFs first: the kernel refuses once the driver is gone.
        self.disable_vfs()?;
        // Unbind the companion functions first, since a card's audio driver depends on its GPU's driver.
        for address in self.functions_to_unbind()?.into_iter().rev() {
            if let Some(driver) = Function::driver_of(self.host, address) {
                self.show_step(Step::Unbind, &format!("unbinding {driver} from {address}"));
                self.stop_if_asked()?;
                self.await_no_holders()?;
                self.write(Control::Driver(&driver, "unbind"), &address.to_string()).map_err(&failed)?;
            }
        }
        // A process can open a device node between the last check and the unbind, but not once the nodes are gone.
        self.await_no_holders()
    }

    /// Resets the card through the kernel. Its drivers must already be unbound.
    pub(super) fn reset(&mut self) -> Result<(), Halt> {
        let method = self.method();
        self.show_step(Step::Reset, &method.to_string());
        self.stop_if_asked()?;
        self.refuse_other_devices_below_port(&method).map_err(Halt::failed(StateReason::Refused))?;
        let address = self.work.device.address();
        match &method {
            Method::Rebind => Ok(()),
            Method::Amc { .. }
            | Method::Tool { .. }
            | Method::Driver { .. }
            | Method::Keep
            | Method::Restart { .. } => Err(format!("the kernel cannot {method}")),
            Method::Function { method } => self
                .write(Control::Device(address, "reset_method"), method)
                .and_then(|()| self.write(Control::Device(address, "reset"), "1")),
            Method::Subordinate { port } => self.reset_subordinate(*port),
            Method::Reenumerate { port, by_hand } => self.reset_emptied_bus(*port, *by_hand),
            Method::Slot { name, port } => self.power_off(name, *port),
        }
        .map_err(Halt::failed(StateReason::ResetFailed))?;
        self.record.progress.reset_done = true;
        Ok(())
    }

    /// Fails if a device that is not part of the card has appeared below the port that is to be reset. An unbind can
    /// take minutes, and a restarted agent comes here with an old scope.
    pub(super) fn refuse_other_devices_below_port(&self, method: &Method) -> Result<(), String> {
        let Some(port) = method.port(&self.work.device) else { return Ok(()) };
        let tree = Tree::read_from(self.host, port).map_err(|error| format!("cannot read the PCI tree: {error}"))?;
        let other = tree.below(port).find(|other| !other.is_bridge() && !self.work.device.card.has(other));
        match other {
            Some(other) => Err(format!("{} ({}) has appeared below port {port}", other.address, other.kind())),
            None => Ok(()),
        }
    }

    /// Has the kernel reset the bus below `port`.
    fn reset_subordinate(&self, port: PciAddress) -> Result<(), String> {
        let control = Control::Device(port, "reset_subordinate");
        let failed = |error| format!("writing \"1\" to {control} failed: {error}");
        // An outer `Err` is retried. The inner result is final.
        self.retry(|repair| {
            let started = repair.host.elapsed();
            let Err(error) = repair.host.write(repair.grant, control, "1") else { return Ok(Ok(())) };
            match error.raw_os_error().map(Errno::from_raw) {
                // A device below was locked for a moment, and nothing was reset.
                Some(Errno::EAGAIN) => Err(failed(error)),
                // The kernel returns ENOTTY at once for a bus that it will not reset. It also returns ENOTTY after the
                // reset, when it has waited a second for the port to report its link, which QEMU's ports never do under
                // ACPI hot-plug. Whether the card answers afterwards will show if it is back.
                Some(Errno::ENOTTY) if repair.host.elapsed() - started >= LINK_TRAINING => Ok(Ok(())),
                _ => Ok(Err(failed(error))),
            }
        })?
    }

    /// Removes the devices below `port` from the kernel, then resets their bus. With `by_hand`, the agent pulses the
    /// port's Secondary Bus Reset bit itself.
    fn reset_emptied_bus(&self, port: PciAddress, by_hand: bool) -> Result<(), String> {
        self.remove_below(port)?;
        if by_hand {
            self.set_bus_reset(port, BusReset::Asserted)?;
            self.host.sleep(RESET_PULSE);
            self.set_bus_reset(port, BusReset::Released)?;
        } else {
            self.reset_subordinate(port)?;
        }
        // With no device listed on the bus, the kernel has not waited for the link to come back.
        self.host.sleep(LINK_TRAINING);
        Ok(())
    }

    pub(super) fn set_bus_reset(&self, port: PciAddress, state: BusReset) -> Result<(), String> {
        let change = || {
            let control = pci::bridge_control(self.host, port)?;
            if control == u16::MAX {
                return Err(io::Error::other("the port does not answer"));
            }
            let wanted = match state {
                BusReset::Asserted => control | BUS_RESET,
                BusReset::Released => control & !BUS_RESET,
            };
            if wanted == control { Ok(()) } else { self.host.write_config(self.grant, port, BRIDGE_CONTROL, wanted) }
        };
        change().map_err(|error| format!("cannot change the bridge control register of {port}: {error}"))
    }

    /// Has the kernel remove the functions directly below `port`, other than VFs.
    fn remove_below(&self, port: PciAddress) -> Result<(), String> {
        let tree = self.tree()?;
        let children = tree.functions().filter(|function| function.parent == Some(port) && function.physical.is_none());
        for child in children {
            self.write(Control::Device(child.address, "remove"), "1")?;
        }
        Ok(())
    }

    pub(super) fn is_powered(&self, slot: &str) -> Result<bool, String> {
        let path = Slot::file(slot, "power");
        self.host.read(&path).map(|power| power != "0").map_err(|error| format!("cannot read {path}: {error}"))
    }

    /// Switches the slot off. `restore` switches it on again.
    fn power_off(&self, slot: &str, port: PciAddress) -> Result<(), String> {
        // Write even if the slot reads as off. When something else has cut the power, pciehp still takes the slot for
        // on, and will not switch it on. The write then fails, but corrects pciehp's state.
        let switching = self.write(Control::SlotPower(slot), "0");
        if self.is_powered(slot)? {
            return switching.and(Err(format!("slot {slot} still has power after it was switched off")));
        }
        // If something else cut the power, the kernel still lists the card, with BARs that power-on would clear.
        self.remove_below(port)
    }
}

//! Reads the PCI tree again, and raises events for the cards that have left it.

use defib_common::resources::{AttemptResult, StateReason};
use jiff::Timestamp;

use super::{Depth, Fault, FaultDetector, faults::Source};
use crate::{
    devices::Selection,
    events::EventChange,
    node_state::NodeState,
    pci::DeviceInfo,
    state::{Record, TrackedEvent},
};

impl FaultDetector {
    /// Finds out all that has happened to the devices while no agent ran.
    pub fn start(&mut self, node: &mut NodeState, has_rebooted: bool, has_no_cursor: bool, now: Timestamp) {
        let before: Vec<_> = node.devices.iter().map(|device| device.info.clone()).collect();
        self.take_inventory(node);
        if has_rebooted && node.devices.tree_error().is_none() {
            follow_moved_cards(node, &before, now);
            self.account_for_renumbering(node, &before, now);
        }
        self.notice_absences(node, now);
        for device in node.devices.iter() {
            let until = device.recovery.as_ref().map(|(_, limit)| node.clock() + *limit);
            self.monitor(device.info.address()).recovering_until = until;
        }
        self.read_backlog(node, has_no_cursor, now);
        self.is_catching_up = false;
        self.probe_all(node, now);
    }

    /// Handles the cards that are absent after a reboot. A boot may give cards other addresses, so a card is missing
    /// only if there are fewer of its model than before.
    fn account_for_renumbering(&mut self, node: &mut NodeState, before: &[DeviceInfo], now: Timestamp) {
        for DeviceInfo { function, .. } in before {
            let address = function.address;
            if node.devices.get(address).is_none_or(|device| device.info.present) {
                continue;
            }
            let count_before = before.iter().filter(|other| other.function.ids == function.ids).count();
            // The list still has the absent card, so one that has moved is on it twice.
            let count_listed = node.devices.iter().filter(|other| other.info.function.ids == function.ids).count();
            if count_listed > count_before {
                node.devices.remove(address);
                let moved = StateReason::Superseded.because("the card has another address since the reboot");
                node.events.apply(address, EventChange::Cancel(moved), now);
            } else if node.events.open_for(address).is_none() {
                let fault = Fault::lost(format!("{address} did not come up with the host"));
                self.record_fault(node, address, Source::PROBE, &fault, now);
                let why = "the card may have been taken out on purpose";
                node.events.apply(address, EventChange::RequireManualApproval(why.into()), now);
            }
        }
    }

    /// Reads the PCI tree, updates the list of devices, and records a fault for each device that has left.
    pub fn survey(&mut self, node: &mut NodeState, now: Timestamp) {
        self.take_inventory(node);
        self.notice_absences(node, now);
    }

    /// Makes up for a survey that was put off or has failed, and reopens a broken source of messages.
    pub fn retry_survey_and_sources(&mut self, node: &mut NodeState, now: Timestamp) {
        if self.is_survey_due {
            self.survey(node, now);
        }
        if self.listener.reopen_failed_sources() || node.devices.tree_error().is_some() {
            self.survey(node, now);
            self.probe_all(node, now);
            (node.setup.wake)();
        }
    }

    fn take_inventory(&mut self, node: &mut NodeState) {
        self.is_survey_due = false;
        if !node.devices.read_tree(&*node.setup.host) {
            return;
        }
        let in_plans = node.devices.tree().functions().filter(|function| node.spec.policy_covering(function).is_some());
        let selection = Selection {
            selected: in_plans.map(|function| function.address).chain((self.rollout_devices)(node)).collect(),
            with_event: node.events.open().filter_map(|tracked| tracked.event.device).collect(),
            taken_down: node.taken_down().to_vec(),
            is_partial: !node.spec.are_rollouts_known,
        };
        for swapped in node.devices.take_inventory(&*node.setup.host, &selection) {
            self.forget_card(swapped);
        }
    }

    /// Notes when each device left the PCI tree, and probes one that has just left, which records the loss.
    fn notice_absences(&mut self, node: &mut NodeState, now: Timestamp) {
        let clock = node.clock();
        self.monitors.retain(|address, _| node.devices.contains(*address));
        self.health.keep_cards(|address| node.devices.contains(address));
        for address in node.devices.addresses() {
            let monitor = self.monitor(address);
            if node.devices.get(address).is_some_and(|device| device.info.present) {
                monitor.absent_since = None;
            } else if monitor.absent_since.is_none() {
                monitor.absent_since = Some(clock);
                self.probe(node, address, Depth::Quick, now);
            }
        }
    }

    /// Surveys and probes the devices that a repair had taken down. Whatever is still wrong with the repaired card now
    /// belongs to the repair's event.
    pub fn survey_after_repair(
        &mut self,
        node: &mut NodeState,
        record: &Record,
        result: AttemptResult,
        has_relapsed: bool,
        now: Timestamp,
    ) {
        let has_succeeded = result == AttemptResult::Succeeded;
        for &address in &record.scope.affected {
            self.forget_findings(address);
            if let Some(monitor) = self.monitors.get_mut(&address) {
                monitor.fault = None;
                monitor.is_suspect = !has_succeeded;
                monitor.recent.clear();
            }
        }
        self.survey(node, now);
        if let Some(card) = record.address() {
            // A peer's recovery goes on being timed: it has no event to stand for it if it never ends.
            if !has_succeeded {
                self.end_recovery(node, card);
            }
            node.devices.set_dismissed(card, None);
            // A reboot may have cured the card, unless it has had a fault since. A check would miss one that only the log shows.
            if record.rebooted && !has_relapsed {
                node.devices.request_recheck(card);
            } else {
                node.devices.clear_recheck(card);
            }
        }
        for &address in &record.scope.affected {
            if Some(address) != record.address() || !has_succeeded {
                self.probe(node, address, Depth::Thorough, now);
            }
        }
    }
}

/// Takes each faulty card's event to the address that its serial number has since the reboot. No probe could find a
/// failed test or a ticket again, and the card that is now at the old address would pass for a replacement.
fn follow_moved_cards(node: &mut NodeState, before: &[DeviceInfo], now: Timestamp) {
    let mut moves = Vec::new();
    for TrackedEvent { event, .. } in node.events.open().filter(|tracked| tracked.is_idle() && tracked.needs_proof()) {
        let has_serial = |card: &&DeviceInfo| card.serial.is_some() && card.serial == event.serial;
        // Some makers give every card the same serial number.
        let is_unique = before.iter().filter(has_serial).count() == 1;
        let found = node.devices.present().map(|device| &device.info).find(has_serial).map(DeviceInfo::address);
        if let (Some(address), Some(kind)) = (found, event.recovery_type.suggested_type)
            && is_unique
            && found != event.device
            && event.ordered_by().is_none()
        {
            moves.push((event.id.clone(), address, kind));
        }
    }
    // Two cards may have changed places, so every old event ends before a new one opens.
    let mut successors = Vec::new();
    for (id, address, kind) in moves {
        let why = format!("the card is at {address} since the reboot");
        successors.extend(node.events.supersede(&id, kind, &why, now).map(|successor| (successor, address)));
    }
    for (mut successor, address) in successors {
        let displaced = StateReason::Superseded.because("another card has this address since the reboot");
        node.events.apply(address, EventChange::Cancel(displaced), now);
        successor.move_to(address);
        node.events.add(successor);
        node.devices.request_recheck(address);
    }
}

#[cfg(test)]
mod tests {
    use defib_common::clock;

    use super::*;
    use crate::{simulator::Platform, test_node::TestNode};

    #[test]
    fn an_event_follows_its_card_to_the_address_that_a_boot_gives_it() {
        let mut test = TestNode::new(Platform::Intel);
        let (old, new, now) = (test.gpu(0), test.gpu(1), clock::now());
        test.detector.record_fault(&mut test.node, old, Source::PROBE, &Fault::wedged("wedged"), now);
        test.node.events.apply(old, EventChange::AwaitPart("7"), now);
        test.review();
        let serial = test.only_open_event().event.serial.clone();
        let serial_at = |address| test.host.inspect(|machine| machine.get(address).unwrap().serial);
        for (address, serial) in [(old, serial_at(new)), (new, serial_at(old))] {
            test.host.change(|machine| machine.update(address, |card| card.serial = serial));
        }
        test.node.devices.forget_identity(old);
        test.node.devices.forget_identity(new);
        test.detector.start(&mut test.node, true, false, now);
        test.review();
        let event = &test.only_open_event().event;
        assert_eq!((event.device, &event.serial, event.ticket.as_deref()), (Some(new), &serial, Some("7")));
    }
}

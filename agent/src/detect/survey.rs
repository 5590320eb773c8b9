//! Reads the PCI tree again, and raises events for the cards that have left it.

use defib_common::resources::{AttemptResult, StateReason};
use jiff::Timestamp;

use super::{Depth, Fault, FaultDetector, faults::Source};
use crate::{devices::Selection, events::EventChange, node_state::NodeState, pci::Function, state::Record};

impl FaultDetector {
    /// Finds out all that has happened to the devices while no agent ran.
    pub fn start(&mut self, node: &mut NodeState, has_rebooted: bool, has_no_cursor: bool, now: Timestamp) {
        let before: Vec<_> = node.devices.iter().map(|device| device.info.function.clone()).collect();
        self.take_inventory(node);
        if has_rebooted && node.devices.tree_error().is_none() {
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
    fn account_for_renumbering(&mut self, node: &mut NodeState, before: &[Function], now: Timestamp) {
        for function in before {
            let address = function.address;
            if node.devices.get(address).is_none_or(|device| device.info.present) {
                continue;
            }
            let count_before = before.iter().filter(|other| other.ids == function.ids).count();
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
        now: Timestamp,
    ) {
        let has_succeeded = result == AttemptResult::Succeeded;
        for &address in &record.scope.affected {
            node.devices.end_recovery(address);
            self.forget_findings(address);
            if let Some(monitor) = self.monitors.get_mut(&address) {
                monitor.fault = None;
                monitor.recovering_until = None;
                monitor.is_suspect = !has_succeeded;
                monitor.recent.clear();
            }
        }
        self.survey(node, now);
        if let Some(card) = record.address() {
            node.devices.set_dismissed(card, None);
            if record.rebooted {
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

//! This node's part in firmware updates. When the node's turn comes, each card that needs the firmware gets an event.

mod events;
mod plan;
mod report;

use std::collections::BTreeMap;

use defib_common::{
    PciAddress,
    resources::{AttemptResult, CardState, Cause, DeviceIds, NodeStatus, RecoveryType, UpdateOrder, UpdateStage},
};
use jiff::Timestamp;

use super::{
    firmware_files::FirmwareFiles,
    kind::{AttemptPlan, FinishedAttempt, WorkKind},
};
use crate::{
    detect::FaultDetector,
    node_state::NodeState,
    pci::{Baseline, Function},
    preflight::Wanted,
    state::{CardProgress, CardWork, DeviceRecord, Record, State, Target, TrackedEvent, UnprovenCard, UpdateProgress},
};

pub struct FirmwareUpdates {
    /// Each update's progress, by the update's name.
    progress: BTreeMap<String, UpdateProgress>,
}

/// The physical PCI functions of the models that the node's updates are for.
pub fn devices(node: &NodeState) -> Vec<PciAddress> {
    let is_ordered = |function: &&Function| {
        function.physical.is_none() && node.spec.updates.iter().any(|order| order.matches(&function.ids))
    };
    node.devices.tree().functions().filter(is_ordered).map(|function| function.address).collect()
}

impl FirmwareUpdates {
    pub fn load(state: &State) -> Self {
        Self { progress: state.update_progress.clone() }
    }

    fn card(&self, update: &str, address: PciAddress) -> Option<&CardProgress> {
        self.progress.get(update)?.cards.get(&address)
    }

    fn card_mut(&mut self, update: &str, address: PciAddress) -> Option<&mut CardProgress> {
        Some(self.progress.get_mut(update)?.cards.entry(address).or_default())
    }

    /// Notes the cards that a successful attempt has proven, whether an update or a repair made it.
    fn note_proof(&mut self, work: &CardWork) {
        let others = work.flash.iter().flat_map(|flash| &flash.others).map(|other| other.device.address());
        for address in others.chain([work.device.address()]) {
            for card in self.progress.values_mut().filter_map(|progress| progress.cards.get_mut(&address)) {
                card.unproven = None;
            }
        }
    }

    /// Whether `order` may supersede the event. An update's event that has failed waits for a person, so only a retry
    /// or an update that began after the failure may take it over.
    fn may_take_over(&self, order: &UpdateOrder, tracked: &TrackedEvent) -> bool {
        let failed_at = tracked.event.final_failure().and_then(|attempt| attempt.finished_at);
        let ordered_at = self.progress.get(&order.name).map(|progress| progress.since);
        tracked.event.ordered_by().is_some()
            && tracked.event.running_attempt().is_none()
            && failed_at.is_some()
            && failed_at < ordered_at
    }
}

impl WorkKind for FirmwareUpdates {
    fn preflights(&self, node: &NodeState, _: &FaultDetector, wanted: &mut Wanted) {
        for order in node.spec.live_updates() {
            // A person may approve a failed event again after the update has stopped, and its proof needs the files.
            let has_event = node.events.open().any(|tracked| tracked.event.ordered_by() == Some(&order.name));
            if (needs_files(order) || has_event) && cards_of(node, order).next().is_some() {
                wanted.add(files_of(order).fetch);
            }
        }
    }

    fn plan(
        &self,
        node: &NodeState,
        tracked: &TrackedEvent,
        r#type: RecoveryType,
    ) -> Option<Result<AttemptPlan, Cause>> {
        plan::plan(node, tracked, r#type)
    }

    fn complete_record(&self, _: &NodeState, tracked: &TrackedEvent, record: &mut Record) {
        if let Target::Card(work) = &mut record.target
            && let Some(update) = tracked.event.ordered_by()
            && let Some(earlier) =
                self.card(update, work.device.address()).and_then(|card| card.unproven.as_ref()?.baseline.clone())
        {
            work.baseline = Baseline { causes: std::mem::take(&mut work.baseline.causes), ..earlier };
        }
    }

    fn store(&self, state: &mut State) {
        state.update_progress = self.progress.clone();
    }

    fn report(&self, node: &NodeState, status: &mut NodeStatus) {
        status.updates = node.spec.live_updates().map(|order| self.update_report(node, order)).collect();
    }

    /// Resets the progress of an update that has changed. A retry keeps what each card ran before, and whether the card
    /// was written to and proven. A new run keeps nothing.
    fn on_new_rollouts(&mut self, node: &mut NodeState, now: Timestamp) {
        self.progress.retain(|name, _| node.spec.updates.iter().any(|order| order.name == *name));
        for order in &node.spec.updates {
            let progress = self.progress.entry(order.name.clone()).or_default();
            if progress.run == order.run && progress.retry == order.retry {
                continue;
            }
            if progress.run != order.run {
                progress.cards.clear();
            }
            for card in progress.cards.values_mut() {
                *card = CardProgress {
                    before: card.before.take(),
                    touched_at: card.touched_at,
                    unproven: card.unproven.take(),
                    ..CardProgress::default()
                };
            }
            progress.run = order.run.clone();
            progress.retry = order.retry;
            progress.since = now;
            node.devices.invalidate_versions(|function| order.matches(&function.ids));
            node.preflights.retry_failed();
        }
    }

    fn after_review(&mut self, node: &mut NodeState, now: Timestamp) {
        if node.spec.are_rollouts_known {
            self.sync_events(node, now);
        }
    }

    fn finished(&mut self, node: &mut NodeState, finished: &FinishedAttempt<'_>, _: Timestamp) {
        let has_succeeded = finished.outcome.result == AttemptResult::Succeeded;
        if has_succeeded && let Some(work) = finished.record.and_then(Record::card) {
            self.note_proof(work);
        }
        let Some(TrackedEvent { event, .. }) = node.events.get(finished.event_id) else { return };
        let (Some(update), Some(address), Some(attempt)) = (&event.rollout, event.device, event.attempts.last()) else {
            return;
        };
        if let Some(record) = finished.record {
            let Some(flash) = record.card().and_then(|work| work.flash.as_ref()).filter(|flash| !flash.is_rescue)
            else {
                return;
            };
            if finished.outcome.touched_hardware {
                let has_flashed = flash.due().next().is_some();
                let written = flash.due().flat_map(|part| part.shared_with.iter().copied());
                let restarted = flash.others.iter().map(|other| other.device.address());
                for touched in written.chain(restarted).chain([address]) {
                    let Some(card) = self.card_mut(update, touched) else { continue };
                    card.touched_at.get_or_insert(event.detected_at);
                    if !has_succeeded {
                        let other = flash.others.iter().find(|other| other.device.address() == touched);
                        card.unproven.get_or_insert_with(|| UnprovenCard {
                            serial: node.devices.get(touched).and_then(|device| device.info.serial.clone()),
                            baseline: other.map(|other| other.baseline.clone()),
                        });
                    }
                    card.had_flash |= has_flashed && touched == address;
                    card.had_activation |= !has_flashed;
                }
            }
        }
        if let Some(card) = self.card_mut(update, address)
            && attempt.result == Some(AttemptResult::Failed)
        {
            card.verdict = Some((CardState::Failed, attempt.message.clone().unwrap_or_default()));
        }
    }
}

/// Whether the update is at a stage at which the node should have its files.
fn needs_files(order: &UpdateOrder) -> bool {
    matches!(order.stage, UpdateStage::Fetch | UpdateStage::Flash)
}

fn files_of(order: &UpdateOrder) -> FirmwareFiles {
    let model = DeviceIds { vendor_id: order.vendor_id, device_id: order.device_id, ..DeviceIds::default() };
    FirmwareFiles::new(&order.source, order.files.clone(), model)
}

/// The cards that the update is for. The ports of one network card share its firmware, so the first port stands for
/// them all.
fn cards_of<'a>(node: &'a NodeState, order: &'a UpdateOrder) -> impl Iterator<Item = &'a DeviceRecord> {
    let matching = || node.devices.iter().filter(|device| order.matches(&device.info.function.ids));
    let is_later_port = move |address: PciAddress| {
        matching().map(|other| other.info.address()).any(|other| other < address && other.device() == address.device())
    };
    matching().filter(move |device| !is_later_port(device.info.address()))
}

#[cfg(test)]
mod tests {
    use defib_common::{clock, resources::StateReason};
    use serde_json::json;

    use super::*;
    use crate::{
        attempt::Attempts,
        events::Outcome,
        simulator::{Injection, Platform},
        test_node::{TestNode, grant_for},
    };

    fn order(stage: &str) -> serde_json::Value {
        json!({ "updates": [{
        "name": "new", "run": "1", "retry": 0, "stage": stage, "vendorId": "0x8086", "deviceId": "0xe20b",
        "source": { "volumeSource": { "name": "new" } }, "activation": "reset", "drain": {},
        "files": [{ "type": "GFX", "filename": "gfx.bin", "version": "BMG__21.1190", "allowDowngrade": false }],
    }] })
    }

    /// A node that has fetched the file and read its cards' versions.
    fn ready() -> TestNode {
        let mut test = TestNode::new(Platform::Intel);
        std::fs::create_dir(test.folder.path().join("new")).unwrap();
        std::fs::write(test.folder.path().join("new/gfx.bin"), "BMG__21.1190").unwrap();
        test.set_rollouts(order("fetch"));
        test.run_until(|test| {
            let report = &test.status().updates[0];
            report.resolved.is_some() && report.cards.iter().all(|card| card.state == CardState::Pending)
        });
        test
    }

    #[test]
    fn events_are_raised_on_the_nodes_turn_and_withdrawn_when_it_ends() {
        let mut test = ready();
        assert_eq!(test.node.events.open().count(), 0);
        test.set_rollouts(order("flash"));
        assert_eq!(test.node.events.open().count(), 8);
        test.set_rollouts(order("fetch"));
        assert_eq!(test.node.events.open().count(), 0);
    }

    #[test]
    fn an_update_that_has_not_failed_offers_no_reflash_or_power_cycle() {
        let mut test = ready();
        test.set_rollouts(order("flash"));
        let event = &test.node.events.open_for(test.gpu(0)).unwrap().event;
        for r#type in [RecoveryType::Reflash, RecoveryType::Powercycle] {
            let refusal = event.refusal_of(r#type).unwrap();
            assert!(refusal.message.ends_with("its update has not failed"), "{refusal:?}");
        }
    }

    /// The card's progress after a flash that had been let past its point of no return, and that ended with `outcome`.
    fn progress_after(outcome: &Outcome) -> CardProgress {
        let mut test = ready();
        test.set_rollouts(order("flash"));
        let card = test.gpu(0);
        let event = test.node.events.open_for(card).unwrap().event.clone();
        let work = grant_for(&event, event.wanted_type().unwrap());
        let mut record = test.kinds.record_for(&test.node, &event.id, &work).unwrap();
        let mut attempts = Attempts::new(|_, _| unreachable!("the attempt is never launched"));
        attempts.stage(&mut test.node, record.clone(), &work, clock::now()).unwrap();
        record.progress.committed = true;
        let finished = FinishedAttempt { event_id: &event.id, record: Some(&record), outcome };
        test.kinds.finished(&mut test.node, &finished, clock::now());
        let mut state = State::default();
        test.kinds.store(&mut state);
        state.update_progress["new"].cards[&card].clone()
    }

    #[test]
    fn only_a_flash_that_touched_its_card_leaves_it_unproven() {
        let withdrawn = Outcome::untouched(AttemptResult::Withdrawn, StateReason::Withdrawn.because("a full disk"));
        let card = progress_after(&withdrawn);
        assert_eq!((card.touched_at, card.unproven, card.had_flash), (None, None, false));

        let card = progress_after(&Outcome { result: AttemptResult::Failed, touched_hardware: true, ..withdrawn });
        assert!(card.touched_at.is_some() && card.unproven.is_some() && card.had_flash, "{card:?}");
    }

    #[test]
    fn a_faulty_card_is_skipped_and_keeps_its_own_event() {
        let mut test = ready();
        let faulty = test.gpu(0);
        test.inject(faulty, Injection::Wedged);
        test.set_rollouts(order("flash"));
        assert_eq!(test.node.events.open_for(faulty).unwrap().event.rollout, None);
        assert_eq!(test.status().updates[0].cards[0].state, CardState::Skipped);
    }
}

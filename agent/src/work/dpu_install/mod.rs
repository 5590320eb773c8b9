//! This node's part in a DPU set: installing its BlueFields, and setting up their host network after each boot.

pub mod bfb;
mod bluefield;
mod capacity;
mod handshake;
mod network;
mod plan;
mod preflights;
mod records;
mod report;
mod task;

use std::collections::BTreeMap;

use defib_common::{
    PciAddress,
    bootstrap::Token,
    resources::{Assignment, AttemptResult, Cause, DpuTask, NodeStatus, RecoveryType},
};
use jiff::Timestamp;

use self::{
    handshake::Handshake,
    preflights::{CheckCapacity, FetchBfb, FindRshims, RestoreHostNetwork},
    records::{Records, cards_in, erased_cards, set_of},
};
use super::{
    card_plan::BmcLogin,
    kind::{AttemptPlan, FinishedAttempt, WorkKind},
};
use crate::{
    detect::FaultDetector,
    events::EventChange,
    host::rshim::Findings,
    node_state::NodeState,
    pci::{DeviceInfo, Function},
    preflight::Wanted,
    state::{Record, State, Target, TrackedEvent},
};

/// The install's job enforces its own deadline. The agent waits this much longer, so that the job can report a timeout
/// itself.
const JOB_GRACE_SECONDS: u32 = 60;

pub(super) struct DpuInstalls {
    records: Records,
    /// The key exchanges for bootstrap tokens, by assignment id.
    handshakes: BTreeMap<String, Handshake>,
}

/// The BlueFields that a set selects, or that have an open event.
pub(super) fn devices(node: &NodeState) -> Vec<PciAddress> {
    let is_wanted = |card: &&Function| {
        bluefield::is_card(card.address, &card.ids)
            && (node.events.open_for(card.address).is_some() || set_of(node, card).is_some())
    };
    node.devices.tree().functions().filter(is_wanted).map(|card| card.address).collect()
}

impl DpuInstalls {
    pub fn load(state: &State) -> Self {
        Self { records: Records(state.dpus.clone()), handshakes: BTreeMap::new() }
    }

    fn due_addresses(&self, node: &NodeState, assignment: &Assignment) -> Vec<PciAddress> {
        self.records.due(node, assignment).iter().map(|card| card.info.address()).collect()
    }

    /// The cards that the event's earlier attempts have installed, except any that has been swapped since.
    fn already_installed(&self, node: &NodeState, tracked: &TrackedEvent) -> BTreeMap<PciAddress, Findings> {
        let mut installed = tracked.node_work.as_ref().map(|work| work.installed.clone()).unwrap_or_default();
        installed.retain(|&address, _| {
            self.records.at(&node.devices, address).is_some_and(|record| record.address == address)
        });
        installed
    }

    /// Whether the set's event has yet to install a card that will then join a cluster.
    fn needs_token(&self, node: &NodeState, assignment: &Assignment) -> bool {
        if !assignment.dpus.as_ref().is_some_and(joins_cluster) {
            return false;
        }
        let Some(tracked) = node.events.open_under(assignment) else { return false };
        let installed = match &node.repair {
            Some(record) if record.event_id == tracked.event.id => record.progress.installed.clone(),
            _ => self.already_installed(node, tracked),
        };
        self.due_addresses(node, assignment).iter().any(|card| !installed.contains_key(card))
    }

    /// The preflight that sets up the card's host network. Returns `None` unless the card is installed and present, no
    /// attempt is running, the card has no open event, and this is no dry run.
    fn network_to_restore(&self, node: &NodeState, task: &DpuTask, card: &DeviceInfo) -> Option<RestoreHostNetwork> {
        if node.repair.is_some()
            || node.events.open_for(card.address()).is_some()
            || node.setup.dry_run
            || !card.present
        {
            return None;
        }
        let installed = self.records.installed_on(&node.devices, card)?.clone();
        Some(RestoreHostNetwork {
            ports: card.card.network_ports(),
            network: task.host.host_network.clone(),
            installed,
        })
    }
}

/// Makes the other sets' events install the cards again that `record`'s attempt has erased.
fn forget_other_installs(node: &mut NodeState, record: &Record, now: Timestamp) {
    let others = node.events.open().filter(|tracked| tracked.event.id != record.event_id);
    let states: Vec<_> =
        others.filter_map(|tracked| Some((tracked.event.id.clone(), tracked.node_work.clone()?))).collect();
    for (id, mut state) in states {
        for card in erased_cards(record) {
            state.installed.remove(&card.address());
        }
        node.events.apply(&id, EventChange::SetNodeWork(state), now);
    }
}

fn joins_cluster(task: &DpuTask) -> bool {
    task.wanted.as_ref().is_some_and(|wanted| wanted.cluster.is_some())
}

impl WorkKind for DpuInstalls {
    fn preflights(&self, node: &NodeState, _: &FaultDetector, wanted: &mut Wanted) {
        for assignment in &node.spec.assignments {
            let Some(task) = &assignment.dpus else { continue };
            for network in cards_in(node, assignment).filter_map(|card| self.network_to_restore(node, task, &card.info))
            {
                wanted.add(network);
            }
            if node.events.open_under(assignment).is_none() {
                continue;
            }
            if let Some(fetch) = FetchBfb::of(task) {
                wanted.add(fetch);
            }
            if let Some(secret) = &task.host.bmc_credentials_secret {
                wanted.add(BmcLogin(secret.clone()));
            }
            if node.repair.is_none() {
                let due = self.due_addresses(node, assignment);
                if let Some(check) = CheckCapacity::of(task, &due) {
                    wanted.add(check);
                }
                wanted.add(FindRshims(due));
            }
        }
    }

    fn plan(&self, node: &NodeState, tracked: &TrackedEvent, _: RecoveryType) -> Option<Result<AttemptPlan, Cause>> {
        let assignment = node.spec.assignment_for(&tracked.event)?;
        Some(self.plan_install(node, tracked, assignment, assignment.dpus.as_ref()?))
    }

    fn store(&self, state: &mut State) {
        state.dpus = self.records.0.clone();
    }

    fn report(&self, node: &NodeState, status: &mut NodeStatus) {
        for (assignment, report) in node.spec.assignments.iter().zip(&mut status.assignments) {
            if let Some(task) = &assignment.dpus {
                self.report_cards(node, assignment, task, report);
            }
        }
    }

    fn on_new_rollouts(&mut self, node: &mut NodeState, _: Timestamp) {
        self.records.adopt(node);
    }

    fn before_review(&mut self, node: &NodeState) {
        let mut earlier = std::mem::take(&mut self.handshakes);
        for assignment in &node.spec.assignments {
            let join = assignment.dpus.as_ref().and_then(|task| task.join.as_ref());
            if self.needs_token(node, assignment)
                && let Some(handshake) = Handshake::advance(earlier.remove(&assignment.id), join)
            {
                self.handshakes.insert(assignment.id.clone(), handshake);
            }
        }
    }

    fn is_due(&self, node: &NodeState, assignment: &Assignment) -> bool {
        !self.records.due(node, assignment).is_empty()
    }

    fn complete_record(&self, node: &NodeState, tracked: &TrackedEvent, record: &mut Record) {
        if let Target::Dpus(work) = &record.target {
            record.policy.timeouts.reflash_seconds = work.host.timeout_seconds + JOB_GRACE_SECONDS;
            record.policy.bmc_credentials_secret = work.host.bmc_credentials_secret.clone();
            record.progress.installed = self.already_installed(node, tracked);
        }
    }

    fn join_token(&self, assignment: &Assignment) -> Option<&Token> {
        self.handshakes.get(&assignment.id)?.token_for(assignment.dpus.as_ref()?.join.as_ref()?)
    }

    fn finished(&mut self, node: &mut NodeState, finished: &FinishedAttempt<'_>, now: Timestamp) {
        let Some(record @ Record { target: Target::Dpus(work), progress, .. }) = finished.record else { return };
        let Some(mut state) = node.events.get(finished.event_id).and_then(|tracked| tracked.node_work.clone()) else {
            return;
        };
        if !finished.outcome.touched_hardware {
            return;
        }
        let has_succeeded = finished.outcome.result == AttemptResult::Succeeded;
        let installed = if has_succeeded { Some(work.wanted.clone()) } else { None };
        for card in erased_cards(record) {
            state.erased.insert(card.address());
            self.records.set(&node.devices, card, installed.clone());
        }
        state.installed = progress.installed.clone();
        node.events.apply(finished.event_id, EventChange::SetNodeWork(state), now);
        forget_other_installs(node, record, now);
    }
}

#[cfg(test)]
mod tests {
    use defib_common::resources::*;
    use serde_json::json;

    use crate::{simulator::Platform, test_node::TestNode};

    /// A DPU set's assignment, at a stage at which nothing is fetched.
    fn set(records: &[DpuRecord]) -> serde_json::Value {
        json!({ "assignments": [{
        "id": "dpu:all", "run": "1", "retry": 0, "stage": "report", "needsApproval": true, "drain": {},
        "dpus": { "selector": {}, "host": {}, "wanted": wanted(), "fileName": "os.bfb", "records": records },
    }] })
    }

    fn wanted() -> Installed {
        Installed { url: "https://example.com/os.bfb".into(), checksum: None, flavor: "1".into(), cluster: None }
    }

    fn due(test: &TestNode) -> Vec<bool> {
        test.status().assignments[0].dpus.iter().map(|card| card.is_due).collect()
    }

    #[test]
    fn the_gates_record_spares_a_card_only_if_the_serial_number_is_its_own() {
        let mut test = TestNode::new(Platform::Bluefield);
        test.node.setup.dry_run = true;
        test.set_rollouts(set(&[]));
        assert_eq!(due(&test), [true, true]);
        let cards = test.status().assignments.remove(0).dpus;
        let matching = DpuRecord { installed: Some(wanted()), ..cards[0].record.clone() };
        let foreign =
            DpuRecord { address: cards[1].record.address, serial: Some("another".into()), ..matching.clone() };
        test.set_rollouts(set(&[matching, foreign]));
        assert_eq!(due(&test), [false, true]);
    }
}

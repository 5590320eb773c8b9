//! Raises an event for each finding whose action is not `watch`, and closes it once the part has stayed well.

use std::time::Duration;

use defib_common::{
    PciAddress,
    resources::{DrainWhen, EventId, HealthAction, HealthCause, StateReason},
};
use defib_signatures::health::{Finding, FindingKey, Part, event_reason, is_shared, remedy};
use jiff::Timestamp;

use super::{action_for, plan_of};
use crate::{
    detect::{FaultDetector, sources::SourceId},
    events::{ApprovalNeed, EventChange},
    node_state::NodeState,
    state::TrackedEvent,
};

/// How long a part must be seen to be well before its event closes by itself.
pub(super) const WELL_PERIOD: Duration = Duration::from_secs(600);
/// The most open events for the host's parts. One is enough to fence the node, and the status lists every finding.
const MOST_HOST_EVENTS: usize = 32;

/// Whether no selector may have the card repaired for this finding.
fn needs_person(node: &NodeState, finding: &Finding) -> bool {
    remedy(finding.key.cause).is_none() || action_for(node, &finding.key) != HealthAction::Repair
}

/// How long the part must stay well, for an event that was raised at that time. A fence takes the load off a part, and
/// with it many a fault, so each time that the fault has come back within a week makes the wait six times as long.
fn well_period(node: &NodeState, key: &FindingKey, raised_at: Timestamp) -> Duration {
    let is_relapse_of = |earlier: &&TrackedEvent| {
        earlier.event.state_reason == StateReason::Recovered
            && earlier.event.finished_at.is_some_and(|end| raised_at.duration_since(end).as_hours() < 7 * 24)
            && earlier.findings.iter().any(|finding| finding.key == *key)
    };
    WELL_PERIOD * 6u32.pow(node.events.iter().filter(is_relapse_of).take(3).count() as u32)
}

fn is_peer(node: &NodeState, card: PciAddress, other: PciAddress) -> bool {
    let vendor = |address| node.devices.get(address).map(|device| device.info.function.ids.vendor_id);
    other != card && vendor(other) == vendor(card)
}

impl FaultDetector {
    /// Brings the events up to date with the findings and with the plans.
    pub fn review_findings(&mut self, node: &mut NodeState, now: Timestamp) {
        if node.repair.is_some() || !node.spec.are_rollouts_known {
            return;
        }
        self.drop_cleared_findings(node, now);
        let is_due = |finding: &Finding| self.health.calls_for_event(&finding.key, action_for(node, &finding.key));
        let mut due: Vec<_> = self.health.findings.iter().filter(is_due).collect();
        // What several cards share goes to one that has a problem of its own, which is the likeliest cause.
        let own_problems: Vec<_> = due
            .iter()
            .filter(|finding| !is_shared(finding.key.cause))
            .map(|finding| finding.key.part.clone())
            .collect();
        due.sort_by_key(|finding| !own_problems.contains(&finding.key.part));
        for finding in due {
            match finding.key.part {
                Part::Card(address) if self.is_explained(node, address, finding.key.cause) => {}
                Part::Card(address) => add_to_card_event(node, address, "health", &finding, now),
                Part::Host(_) => add_to_host_event(node, &finding, now),
            }
        }
    }

    /// Whether a fault that is known already, or a recovery that is under way, accounts for the card's finding.
    fn is_explained(&self, node: &NodeState, card: PciAddress, cause: HealthCause) -> bool {
        let has_other_fault = |address| {
            let event = node.events.open_for(address);
            self.is_recovering(address)
                || event.is_some_and(|tracked| tracked.needs_proof() && !tracked.rests_on_findings())
        };
        let has_cause =
            |address| node.events.open_for(address).is_some_and(|tracked| tracked.causes().contains(&cause));
        let mut peers = node.devices.addresses().into_iter().filter(|other| is_peer(node, card, *other));
        has_other_fault(card) || (is_shared(cause) && peers.any(|peer| has_other_fault(peer) || has_cause(peer)))
    }

    /// Takes from each event the findings that have stayed well, or that its plan now only watches. An event closes
    /// with its last finding.
    fn drop_cleared_findings(&mut self, node: &mut NodeState, now: Timestamp) {
        let events: Vec<_> = node.events.open().filter(|tracked| tracked.rests_on_findings()).cloned().collect();
        for TrackedEvent { event, findings, .. } in events {
            let mut left = findings.len();
            for Finding { key, .. } in &findings {
                if event.device.is_none() {
                    let plan = plan_of(node, &key.part).map(|named| named.plan.clone());
                    node.events.apply(&event.id, EventChange::SetPlan { plan, refused_type: None }, now);
                }
                let period = well_period(node, key, event.detected_at);
                let ending = if action_for(node, key) == HealthAction::Watch {
                    StateReason::Withdrawn.because(format!("its plan now only watches {}", key.cause))
                } else if self.health.findings.well_for(key) >= period {
                    StateReason::Recovered.because(format!("it has stayed well for {} minutes", period.as_secs() / 60))
                } else {
                    continue;
                };
                left -= 1;
                let change = if left == 0 { EventChange::Cancel(ending) } else { EventChange::RemoveFinding(key) };
                node.events.apply(&event.id, change, now);
            }
        }
    }

    /// Why no selector may cover an event that has only findings, if none may.
    pub fn finding_needs_approval(&self, node: &NodeState, tracked: &TrackedEvent) -> Option<ApprovalNeed> {
        if !tracked.only_findings {
            return None;
        }
        // A card is not sampled after a failed repair, so its findings stand until it is proven.
        let shows = |finding: &&Finding| {
            let is_found = self.health.findings.get(&finding.key).is_some();
            is_found || finding.key.cause == HealthCause::Reported || tracked.event.unproven
        };
        let showing: Vec<_> = tracked.findings.iter().filter(shows).collect();
        if let Some(finding) = showing.iter().find(|finding| needs_person(node, finding)) {
            return Some(ApprovalNeed::Lasting(StateReason::NeedsInspection.because(&finding.text)));
        }
        let waits_for_jobs = |finding: &&Finding| {
            let is_contained = matches!(finding.key.cause, HealthCause::UncorrectedEcc | HealthCause::RemapPending);
            is_contained && !tracked.event.unproven && !self.health.is_idle(&finding.key.part)
        };
        // Such a drain closes the node to new jobs, and may have a deadline.
        let drain = node.policy_for(&tracked.event).drain;
        let drain_waits_for_jobs = drain.enable && drain.when == DrainWhen::Idle;
        if showing.is_empty() {
            let message = "the fault does not show now, and the event closes once the part is seen to stay well";
            Some(ApprovalNeed::Temporary(StateReason::NeedsInspection.because(message)))
        } else if showing.iter().all(|finding| remedy(finding.key.cause) < tracked.remedy) {
            let message = "the finding that called for this type no longer shows";
            Some(ApprovalNeed::Lasting(StateReason::NeedsEventApproval.because(message)))
        } else if showing.iter().all(waits_for_jobs) && !drain_waits_for_jobs {
            let message = "the running jobs are safe, so selectors wait until they end";
            Some(ApprovalNeed::Temporary(StateReason::NeedsEventApproval.because(message)))
        } else {
            None
        }
    }

    /// Whether a restart of the card or the host, and a check after it, may close the event. What only a person can
    /// cure must stay well for longer than a check takes, unless a failed repair has ended its sampling.
    pub fn can_check_clear(node: &NodeState, tracked: &TrackedEvent) -> bool {
        let is_reported = tracked.findings.iter().any(|finding| finding.key.cause == HealthCause::Reported);
        let can_clear = |finding: &Finding| tracked.event.unproven || !needs_person(node, finding);
        !is_reported && (!tracked.only_findings || tracked.findings.iter().all(can_clear))
    }

    /// Records a fault that something outside defib has found. Returns the card's event.
    pub fn report_fault(
        node: &mut NodeState,
        address: PciAddress,
        text: String,
        now: Timestamp,
    ) -> Result<EventId, String> {
        let finding = Finding { key: FindingKey { part: Part::Card(address), cause: HealthCause::Reported }, text };
        let tracked = node.events.open_for(address);
        // A finding would turn the event of a failed update into a repair, which the update's retry could not take over.
        let takes_only_evidence = tracked.is_some_and(|tracked| {
            !tracked.is_idle() || (tracked.event.ordered_by().is_some() && tracked.event.unproven)
        });
        let has_other_fault = tracked.is_some_and(|tracked| tracked.needs_proof() && !tracked.rests_on_findings());
        let is_only_watched = action_for(node, &finding.key) == HealthAction::Watch;
        if takes_only_evidence || (is_only_watched && has_other_fault) {
            node.events.apply(address, EventChange::AddEvidence { source: "request", message: &finding.text }, now);
        } else if is_only_watched {
            return Err(format!(
                "the plan of {address} only watches reported faults; change its health.actions.reported"
            ));
        } else {
            add_to_card_event(node, address, "request", &finding, now);
        }
        let event = node.events.open_for(address).map(|tracked| tracked.event.id.clone());
        event.ok_or_else(|| format!("no event could be raised for {address}"))
    }

    /// Keeps the findings of an event that is being dismissed from raising another.
    pub fn dismiss_findings(&mut self, node: &NodeState, tracked: &TrackedEvent) {
        let mut keys: Vec<_> = tracked.findings.iter().map(|finding| finding.key.clone()).collect();
        if let Some(card) = tracked.event.device
            && tracked.needs_proof()
        {
            // The same fault may show in other ways once the card is sampled again, and on its peers.
            for address in node.devices.addresses() {
                let is_dismissed = |cause: &&HealthCause| {
                    (address == card && !tracked.rests_on_findings())
                        || (is_shared(**cause) && (address == card || is_peer(node, card, address)))
                };
                let causes = HealthCause::KNOWN.iter().filter(is_dismissed).filter(|cause| cause.is_of_card());
                keys.extend(causes.map(|&cause| FindingKey { part: Part::Card(address), cause }));
            }
        }
        for key in keys {
            if key.cause != HealthCause::Reported && action_for(node, &key) != HealthAction::Watch {
                self.health.findings.dismiss(key);
            }
        }
        if let Some(name) = &tracked.event.part {
            self.forget_port(name);
        }
    }

    /// Forgets what the port has been, so that it is taken as it is now.
    pub(super) fn forget_port(&mut self, name: &str) {
        if self.known_ports.remove(name).is_some() {
            let is_from_memory =
                |cause| matches!(cause, HealthCause::PortDown | HealthCause::PortRate | HealthCause::PortGid);
            self.health.findings.forget(|key| key.part == Part::host(name) && is_from_memory(key.cause));
            self.samplers.repeat(SourceId::Ports);
        }
    }
}

fn add_to_card_event(node: &mut NodeState, address: PciAddress, source: &str, finding: &Finding, now: Timestamp) {
    node.cancel_check_on_first_fault(address);
    match node.events.open_for(address) {
        Some(tracked) if tracked.findings.contains(finding) => return,
        // The event of a request or an update becomes a repair, which the finding may forbid to selectors.
        Some(tracked) if !tracked.only_findings && needs_person(node, finding) => {
            node.events.apply(address, EventChange::RequireManualApproval(finding.text.clone()), now);
        }
        Some(_) => {}
        None => {
            let tracked =
                TrackedEvent::open(&node.setup.node_name, Some(address), event_reason(finding.key.cause), now);
            node.events.add(TrackedEvent { only_findings: true, ..tracked });
        }
    }
    node.events.apply(address, EventChange::AddFinding { source, finding }, now);
}

fn add_to_host_event(node: &mut NodeState, finding: &Finding, now: Timestamp) {
    let name = finding.key.part.to_string();
    let id = match node.events.open_for_part(&name) {
        Some(tracked) if tracked.findings.contains(finding) => return,
        Some(tracked) => tracked.event.id.clone(),
        None if node.events.open().filter(|tracked| tracked.event.part.is_some()).count() >= MOST_HOST_EVENTS => return,
        None => {
            let mut tracked = TrackedEvent::open(&node.setup.node_name, None, event_reason(finding.key.cause), now);
            tracked.only_findings = true;
            tracked.event.part = Some(name);
            tracked.event.plan = plan_of(node, &finding.key.part).map(|named| named.plan.clone());
            let id = tracked.event.id.clone();
            node.events.add(tracked);
            id
        }
    };
    node.events.apply(&id, EventChange::AddFinding { source: "health", finding }, now);
}

//! The gate: decides, from plans, approvals and holds, what one node's agent may do.
//!
//! Everything here is a pure function of its arguments. The caller stores approvals and carries out drains.

mod approval;
mod approved_work;
mod audit;
mod drain;
mod node;
mod obstacles;
mod preview;
pub mod rollout;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub use self::{
    approval::{Approval, ApprovalState},
    audit::{Trust, note_allowed, record_first_seen, record_uses},
    drain::DrainProgress,
    node::{FenceReason, Node, policies},
    obstacles::describe_hold,
    preview::preview,
};
use crate::resources::{
    Assignment, Cause, Decision, EventId, EventReason, GPURecoveryPlan, NodeStatus, Order, PlanSpec, RecoveryEvent,
    UpdateOrder, Verdict, Work,
};

/// A percentage is rounded down, but to no less than `floor`.
pub fn share(limit: &IntOrString, total: usize, floor: usize) -> usize {
    match limit {
        IntOrString::Int(count) => usize::try_from(*count).unwrap_or(0),
        IntOrString::String(text) => floor.max(total * text.trim_end_matches('%').parse().unwrap_or(0) / 100),
    }
}

/// All that bears on one node's decisions.
pub struct Gate<'a> {
    pub node: &'a Node,
    pub plans: &'a [GPURecoveryPlan],
    pub approvals: &'a [Approval],
    /// Of these, only holds matter here.
    pub orders: &'a [Order],
    pub updates: &'a [UpdateOrder],
    pub assignments: &'a [Assignment],
    /// Why this node cannot be emptied, which a reboot needs.
    pub undrainable: Option<&'a str>,
    /// Say what would be done, and neither drain nor grant.
    pub dry_run: bool,
    /// Why no new work may start on this node, whatever is approved.
    pub closed: Option<Cause>,
    /// The plans that have more faulty nodes than their `maxFaulty`.
    pub overwhelmed: &'a [String],
    /// Since when the gate has been able to work on this node without a break, if it may have had one.
    pub working_since: Option<Timestamp>,
    pub now: Timestamp,
}

/// It is renewed half way, so a node's clock may be a minute ahead of the gate's.
const GRANT_LIFE: SignedDuration = SignedDuration::from_secs(120);

impl Gate<'_> {
    /// One decision for each open event. At most one of them drains or grants.
    pub fn decide(
        &self,
        status: &NodeStatus,
        previous: &[Decision],
        drain: impl Fn(&EventId, &Work) -> DrainProgress,
    ) -> Vec<Decision> {
        let draining = |id: &EventId| {
            previous.iter().find(|old| {
                old.event_id == *id
                    && old.drain_started_at.is_some()
                    && old.work.as_ref().is_none_or(|work| work.boot_id == status.boot_id)
            })
        };
        let mut events: Vec<_> = status.open_events().collect();
        // Whoever has the node keeps it, even when an older event is approved meanwhile.
        events.sort_by_key(|event| draining(&event.id).is_none());

        let mut occupant = status.repairing.clone();
        let mut decisions = Vec::new();
        for event in events {
            let decision = |verdict, cause, work| Decision::new(&event.id, verdict, cause, work);
            if let Some(attempt) = event.running_attempt() {
                let (verdict, cause) = self.review(event, attempt);
                let drain_started_at = event.drain_started_at;
                decisions.push(Decision { drain_started_at, ..decision(verdict, cause, None) });
                continue;
            }
            if let Some(abandoned) = draining(&event.id).and_then(|old| self.abandonment(event, old)) {
                decisions.push(abandoned);
                continue;
            }
            let work = match self.approved_work(event, &status.boot_id) {
                Ok(work) => work,
                Err(cause) => {
                    decisions.push(decision(Verdict::Wait, cause, None));
                    continue;
                }
            };
            if let Some(cause) = self.obstacle(status, event, &work, occupant.as_ref()) {
                decisions.push(decision(Verdict::Block, cause, Some(work)));
                continue;
            }
            occupant = Some(event.id.clone());
            let same_drain = draining(&event.id).filter(|old| old.work.as_ref() == Some(&work));
            let started = same_drain.and_then(|old| old.drain_started_at).unwrap_or(self.now);
            let (verdict, cause) = self.judge_drain(event, work.r#type, started, || drain(&event.id, &work));
            let promised =
                same_drain.and_then(|old| old.claim_by).filter(|&time| time.duration_since(self.now) > GRANT_LIFE / 2);
            let claim_by = promised.or(self.now.checked_add(GRANT_LIFE).ok()).filter(|_| verdict == Verdict::Grant);
            decisions.push(Decision {
                drain_started_at: Some(started),
                claim_by,
                ..decision(verdict, cause, Some(work))
            });
        }
        decisions
    }

    fn update_of(&self, event: &RecoveryEvent) -> Option<&UpdateOrder> {
        let name = event.ordered_by().filter(|_| event.reason == EventReason::FirmwareUpdate)?;
        self.updates.iter().find(|order| order.name == name)
    }

    pub fn assignment_of(&self, event: &RecoveryEvent) -> Option<&Assignment> {
        self.assignments.iter().find(|assignment| assignment.is_for(event))
    }

    pub fn plan_of(&self, event: &RecoveryEvent) -> Option<&PlanSpec> {
        let name = event.plan.as_ref()?;
        self.plans.iter().find(|plan| plan.metadata.name.as_ref() == Some(name)).map(|plan| &plan.spec)
    }
}

#[cfg(test)]
mod tests;

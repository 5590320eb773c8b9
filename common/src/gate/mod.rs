//! The gate: decides, from plans, approvals and holds, what one node's agent may do.
//!
//! Everything here is a pure function of its arguments. The caller stores approvals and carries out drains.
//!
//! [`Gate::decide`] takes each open event through four steps: `approved_work` finds its approval, `obstacles` looks
//! for what blocks the work, `waiting` lets jobs end before a drain, and `drain` judges whether the node is clear.

mod approval;
mod approved_work;
mod audit;
mod drain;
mod node;
mod obstacles;
mod preview;
pub mod rollout;
mod uncovered;
mod waiting;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub use self::{
    approval::{Approval, ApprovalState},
    audit::{Trust, note_allowed, record_first_seen, record_uses},
    drain::DrainProgress,
    node::{FenceReason, Node, policies},
    obstacles::describe_hold,
    preview::preview,
    waiting::{Awaited, Blockers, Workloads},
};
use crate::resources::{
    Assignment, Cause, Decision, EventId, EventReason, GPURecoveryPlan, NodeStatus, Order, PlanSpec, RecoveryEvent,
    UpdateOrder, Verdict, Work,
};

/// A limit as a number. A percentage of `total` is rounded down, but to no less than `floor`.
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
    /// The requests for the node. Only the holds among them affect a decision.
    pub orders: &'a [Order],
    /// The node's part in each firmware update.
    pub updates: &'a [UpdateOrder],
    /// The node's part in each rollout of whole nodes.
    pub assignments: &'a [Assignment],
    /// Why this node cannot be drained. Work that restarts the host is then refused.
    pub undrainable: Option<&'a str>,
    /// Say what would be done, and neither drain nor grant.
    pub dry_run: bool,
    /// Why no new work may start on this node, whatever is approved.
    pub closed: Option<Cause>,
    /// The plans that have more faulty nodes than their `maxFaulty`.
    pub plans_over_max_faulty: &'a [String],
    /// Whether the node is quarantined already. A plan that has exceeded its `maxFaulty` keeps such a node so.
    pub is_quarantined: bool,
    pub workloads: Workloads<'a>,
    /// Since when the gate has been able to work on this node without a break. Absent if the gate tracks no breaks.
    pub working_since: Option<Timestamp>,
    pub now: Timestamp,
}

/// How long the agent has to claim a grant. A grant is renewed half way, so a node's clock may be a minute ahead
/// of the gate's.
const GRANT_LIFE: SignedDuration = SignedDuration::from_secs(120);

impl Gate<'_> {
    /// One decision for each open event. At most one of them drains or grants.
    ///
    /// `previous` are the last decisions for this node, and `drain` reports how the drain for some work is going.
    pub fn decide(
        &self,
        status: &NodeStatus,
        previous: &[Decision],
        drain: impl Fn(&EventId, &Work) -> DrainProgress,
    ) -> Vec<Decision> {
        // A drain from an earlier boot is void.
        let of_this_boot = |id: &EventId| {
            let last = previous.iter().find(|old| old.event_id == *id);
            last.filter(|old| old.work.as_ref().is_none_or(|work| work.boot_id == status.boot_id))
        };
        // The previous decision for an event, if a drain had begun under it.
        let previous_drain = |id: &EventId| of_this_boot(id).filter(|old| old.drain_started_at.is_some());
        let mut events: Vec<_> = status.open_events().collect();
        // An event whose drain has begun goes first and so keeps the node, even if an older event is approved since.
        events.sort_by_key(|event| previous_drain(&event.id).is_none());

        // The event that has the node to itself, for a drain or a repair.
        let mut occupant = status.repairing.clone();
        let mut decisions = Vec::new();
        for event in events {
            let decision = |verdict, cause, work| Decision::new(&event.id, verdict, cause, work);
            if let Some(attempt) = event.running_attempt() {
                let (verdict, cause) = self.review_running_attempt(event, attempt);
                let drain_started_at = event.drain_started_at;
                decisions.push(Decision { drain_started_at, ..decision(verdict, cause, None) });
                continue;
            }
            if let Some(abandoned) = of_this_boot(&event.id).and_then(|old| self.abandoned_drain(event, old)) {
                decisions.push(abandoned);
                continue;
            }
            let work = match self.approved_work(event, &status.boot_id) {
                Ok(work) => work,
                Err(cause) => {
                    let notes = [self.why_uncovered(event, &cause), self.why_schedulable(event)];
                    let notes = notes.into_iter().flatten().collect();
                    decisions.push(Decision { notes, ..decision(Verdict::Wait, cause, None) });
                    continue;
                }
            };
            let last = previous.iter().find(|old| old.event_id == event.id);
            let obstacle = self.obstacle(status, event, &work, occupant.as_ref());
            let idle_wait_started_at = self.idle_wait_start(event, &work, last, obstacle.as_ref());
            let blocked = match obstacle {
                Some(cause) => Some(decision(Verdict::Block, cause, Some(work.clone()))),
                None => self.wait_before_drain(event, &work, last, idle_wait_started_at),
            };
            if let Some(blocked) = blocked {
                let notes = if idle_wait_started_at.is_some() { None } else { self.why_schedulable(event) };
                decisions.push(Decision { idle_wait_started_at, notes: notes.into_iter().collect(), ..blocked });
                continue;
            }
            occupant = Some(event.id.clone());
            let same_drain = previous_drain(&event.id).filter(|old| old.work.as_ref() == Some(&work));
            let started = same_drain.and_then(|old| old.drain_started_at).unwrap_or(self.now);
            let (verdict, cause) = self.judge_drain(event, work.r#type, started, || drain(&event.id, &work));
            let claim_by = if verdict == Verdict::Grant { self.claim_deadline(same_drain) } else { None };
            decisions.push(Decision {
                drain_started_at: Some(started),
                idle_wait_started_at,
                claim_by,
                ..decision(verdict, cause, Some(work))
            });
        }
        decisions
    }

    /// The time by which a grant must be claimed. The previous deadline stands until half of `GRANT_LIFE` is left.
    fn claim_deadline(&self, previous: Option<&Decision>) -> Option<Timestamp> {
        match previous.and_then(|decision| decision.claim_by) {
            Some(deadline) if deadline.duration_since(self.now) > GRANT_LIFE / 2 => Some(deadline),
            _ => self.now.checked_add(GRANT_LIFE).ok(),
        }
    }

    /// This node's order from the firmware update that `event` was raised for.
    fn update_of(&self, event: &RecoveryEvent) -> Option<&UpdateOrder> {
        if event.reason != EventReason::FirmwareUpdate {
            return None;
        }
        let name = event.ordered_by()?;
        self.updates.iter().find(|order| order.name == name)
    }

    /// This node's assignment from the rollout that `event` was raised for.
    pub fn assignment_of(&self, event: &RecoveryEvent) -> Option<&Assignment> {
        self.assignments.iter().find(|assignment| assignment.is_for(event))
    }

    /// The plan that `event` names, if that plan still exists.
    pub fn plan_of(&self, event: &RecoveryEvent) -> Option<&PlanSpec> {
        let name = event.plan.as_ref()?;
        self.plans.iter().find(|plan| plan.metadata.name.as_ref() == Some(name)).map(|plan| &plan.spec)
    }
}

#[cfg(test)]
mod tests;

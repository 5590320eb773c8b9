//! The gate: decides, from plans, approvals and holds, what one node's agent may do.
//!
//! Everything here is a pure function of its arguments. The caller stores approvals and carries out drains.

mod approval;
mod audit;
mod node;
mod preview;
pub mod rollout;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub use self::{
    approval::{Approval, ApprovalState},
    audit::{Trust, note_allowed, record_first_seen, record_uses},
    node::{FenceReason, Node, policies},
    preview::preview,
};
use crate::resources::{
    Activation, Assignment, AssignmentStage, Attempt, Cause, Decision, Drain, DrainScope, EventId, EventReason,
    GPURecoveryPlan, NodeStatus, Order, PlanSpec, RecoveryEvent, RecoveryType, RequestAction, RequestSpec, StateReason,
    UpdateOrder, UpdateStage, Verdict, Work,
};

/// How the drain for one attempt is going.
#[derive(Clone, Debug, PartialEq)]
pub enum DrainProgress {
    /// With what it waits for.
    Pending(String),
    Done,
    Failed(String),
}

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
/// How long a grant waits for a silent agent, past the drain's deadline, before its slot goes to another node.
const CLAIM_LIMIT: SignedDuration = SignedDuration::from_secs(60);
/// An agent that answers and yet never claims must not have its node drained without end.
const MAX_LATE_CLAIMS: usize = 3;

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

    /// A drain that was given up stays so until the agent has heard of it. One whose plan has gone is given up: with
    /// other settings it could evict what that plan spared.
    fn abandonment(&self, event: &RecoveryEvent, old: &Decision) -> Option<Decision> {
        let work =
            old.work.as_ref().filter(|work| work.attempt == event.attempt_number() && work.uid == self.node.uid)?;
        if old.verdict == Verdict::Abandon {
            return Some(old.clone());
        }
        let plan = work.plan.as_ref().filter(|_| work.plan != event.plan || self.plan_of(event).is_none())?;
        let cause = StateReason::DrainFailed.because(format!("plan {plan} stopped applying during the drain"));
        Some(Decision { verdict: Verdict::Abandon, cause, claim_by: None, ..old.clone() })
    }

    pub fn drain_settings(&self, event: &RecoveryEvent, kind: RecoveryType) -> Drain {
        let ordered =
            self.update_of(event).map(|order| &order.drain).or(self.assignment_of(event).map(|own| &own.drain));
        let settings = ordered.or(self.plan_of(event).map(|plan| &plan.policy.drain)).cloned().unwrap_or_default();
        if kind.restarts_host() { Drain { enable: true, scope: DrainScope::Node, ..settings } } else { settings }
    }

    fn update_of(&self, event: &RecoveryEvent) -> Option<&UpdateOrder> {
        let name = event.ordered_by().filter(|_| event.reason == EventReason::FirmwareUpdate)?;
        self.updates.iter().find(|order| order.name == name)
    }

    pub fn assignment_of(&self, event: &RecoveryEvent) -> Option<&Assignment> {
        self.assignments.iter().find(|assignment| assignment.is_for(event))
    }

    /// A rollout is its own approval, for as long as it is this node's turn.
    fn ordering(&self, event: &RecoveryEvent) -> Option<String> {
        let is_own_approval = |own: &Assignment| own.stage == AssignmentStage::Act && !own.needs_approval;
        let has_turn = self.update_of(event).is_some_and(|order| order.stage == UpdateStage::Flash)
            || self.assignment_of(event).is_some_and(is_own_approval);
        event.rollout_id().filter(|_| has_turn)
    }

    /// No approval lets work on a whole node start out of turn, or with other content than its rollout has now.
    fn lack_of_turn(&self, event: &RecoveryEvent, digest: Option<&crate::Sha256Digest>) -> Option<Cause> {
        let name = event.ordered_by().filter(|_| event.device.is_none())?;
        match self.assignment_of(event) {
            Some(own) if Some(&own.digest()) != digest => {
                Some(StateReason::AwaitingGate.because(format!("{name} has changed")))
            }
            Some(own) if own.stage == AssignmentStage::Act => None,
            _ => Some(
                StateReason::BudgetFull.because(format!("approved; waits its turn: see `defib rollout status {name}`")),
            ),
        }
    }

    pub fn plan_of(&self, event: &RecoveryEvent) -> Option<&PlanSpec> {
        let name = event.plan.as_ref()?;
        self.plans.iter().find(|plan| plan.metadata.name.as_ref() == Some(name)).map(|plan| &plan.spec)
    }

    fn approved_work(&self, event: &RecoveryEvent, boot_id: &str) -> Result<Work, Cause> {
        let usable = self.approvals.iter().filter(|approval| self.dry_run || !approval.is_for_dry_run_on(self.node));
        let covering = usable.filter_map(|approval| Some((approval, approval.covers(event, self.node)?)));
        let (open, closed): (Vec<_>, Vec<_>) = covering
            .filter(|(approval, _)| approval.lapse(self.now).is_none())
            .partition(|(approval, _)| approval.closed_window(self.now).is_none());
        // So many faults at once have a common cause more likely than not, and resetting cards will not mend it.
        let is_overwhelmed = event.plan.as_ref().filter(|plan| self.overwhelmed.contains(plan));
        let (suspended, open): (Vec<_>, Vec<_>) =
            open.into_iter().partition(|(approval, _)| is_overwhelmed.is_some() && approval.spec.terms.persistent);
        let too_many = is_overwhelmed.filter(|_| !suspended.is_empty()).map(|plan| {
            let message = format!(
                "more nodes are faulty than plan {plan}'s maxFaulty; to go ahead, run `defib approve {}`",
                event.id
            );
            StateReason::TooManyFaults.because(message)
        });
        // Whoever names the event knows best, and the latest word stands. Of selectors, take one that can work.
        let best = open.into_iter().max_by_key(|(approval, kind)| {
            let by_name = approval.spec.terms.event_id.is_some();
            (by_name, by_name || event.option(*kind).is_ok(), approval.status.first_seen_at)
        });
        let work = |kind, approval_id| {
            let option = event.option(kind).ok();
            Work {
                uid: self.node.uid.clone(),
                boot_id: boot_id.to_owned(),
                attempt: event.attempt_number(),
                r#type: kind,
                affected_devices: option.map(|option| option.affected_devices.clone()).unwrap_or_default(),
                firmware_digest: option.and_then(|option| option.firmware_digest.clone()),
                plan: event.plan.clone(),
                approval_id,
                by_name: false,
                approved_by: None,
            }
        };
        if let Some((approval, kind)) = best {
            let (by_name, approved_by) = (approval.spec.terms.event_id.is_some(), approval.spec.approved_by.clone());
            return Ok(Work { by_name, approved_by, ..work(kind, approval.id.clone()) });
        }
        let ordered = self.ordering(event).filter(|_| event.needs_event_approval.is_none()).zip(event.wanted_type());
        let waiting = closed.iter().find_map(|(approval, _)| approval.closed_window(self.now));
        ordered
            .map(|(id, kind)| work(kind, id))
            .ok_or_else(|| too_many.or(waiting).unwrap_or_else(|| unapproved(event)))
    }

    fn obstacle(
        &self,
        status: &NodeStatus,
        event: &RecoveryEvent,
        work: &Work,
        occupant: Option<&EventId>,
    ) -> Option<Cause> {
        let Ok(option) = event.option(work.r#type) else { return event.refusal_of(work.r#type) };
        // Flashing first would leave unproven firmware for whichever boot comes next.
        let leads_to_reboot = self.update_of(event).is_some_and(|order| order.activation == Activation::Reboot)
            || self.assignment_of(event).is_some_and(|own| own.restarts_host() && own.drain.enable);
        if let Some(why) = self.undrainable.filter(|_| work.r#type.restarts_host() || leads_to_reboot) {
            return Some(StateReason::Refused.because(format!("the host cannot be restarted: {why}")));
        }
        let busy = |other: &EventId| {
            let is_stuck = status
                .event(other)
                .is_none_or(|other| !other.state.is_open() || other.state_reason == StateReason::Overdue);
            let advice = if is_stuck { ", which is overdue" } else { "" };
            StateReason::NodeBusy.because(format!("approved; waits for the repair of {other}{advice}"))
        };
        let rehearsal = || {
            let method = option.method.as_deref().unwrap_or_default();
            let affected = crate::text::listed(&work.affected_devices);
            StateReason::DryRun.because(format!("dry run: would drain, then {method}, taking down {affected}"))
        };
        self.standstill(event)
            .or_else(|| self.wrong_plan(event))
            .or_else(|| event.not_ready.clone())
            .or_else(|| self.lack_of_turn(event, work.firmware_digest.as_ref()))
            .or_else(|| occupant.map(busy))
            .or_else(|| self.dry_run.then(rehearsal))
            .or_else(|| self.closed.clone())
    }

    /// The agent says which plan an event has, and must not get another plan's approvals, drain or budget by that.
    fn wrong_plan(&self, event: &RecoveryEvent) -> Option<Cause> {
        let name = event.plan.as_ref()?;
        let why = match self.plan_of(event) {
            None => "is gone",
            // A node that is closed may have lost its labels with its Node, and `closed` says so better.
            Some(plan) if self.node.has_labels(&plan.node_selector) || self.closed.is_some() => return None,
            Some(_) => "does not select this node",
        };
        Some(
            StateReason::AwaitingGate.because(format!("plan {name} {why}, and the agent has yet to say which applies")),
        )
    }

    /// A hold or a suspended plan.
    fn standstill(&self, event: &RecoveryEvent) -> Option<Cause> {
        let requests = self.orders.iter().map(|order| &order.request);
        let mut holds = requests.filter(|request| request.action == RequestAction::Hold);
        if let Some(hold) = holds.find(|hold| hold.applies(&self.node.name, self.now)) {
            return Some(StateReason::OnHold.because(describe_hold(hold)));
        }
        let plan = event.plan.as_ref().filter(|_| self.plan_of(event).is_some_and(|plan| plan.suspend))?;
        Some(StateReason::Suspended.because(format!("plan {plan} is suspended")))
    }

    fn judge_drain(
        &self,
        event: &RecoveryEvent,
        kind: RecoveryType,
        started: Timestamp,
        progress: impl FnOnce() -> DrainProgress,
    ) -> (Verdict, Cause) {
        let settings = self.drain_settings(event, kind);
        let timeout = settings.total_seconds();
        let past = |since, seconds: u32| self.now.duration_since(since) - SignedDuration::from_secs(seconds.into());
        // Nothing was evicted while the gate was away, so the evictions get their whole time again.
        let overrun = past(started, timeout).min(past(self.working_since.unwrap_or(started), settings.timeout_seconds));
        let is_late = !overrun.is_negative();
        match progress() {
            DrainProgress::Done if overrun >= CLAIM_LIMIT => (Verdict::Abandon, late_claim(event)),
            DrainProgress::Done => (Verdict::Grant, StateReason::Repairing.because("cleared to start")),
            DrainProgress::Failed(why) => (Verdict::Abandon, StateReason::DrainFailed.because(why)),
            DrainProgress::Pending(blocker) if is_late => {
                let message = format!("the drain did not finish within {timeout} s: {blocker}");
                (Verdict::Abandon, StateReason::DrainTimeout.because(message))
            }
            DrainProgress::Pending(blocker) => (Verdict::Drain, StateReason::Draining.because(blocker)),
        }
    }

    /// A claimed attempt may wait minutes for holders, and an operator who says stop in that time means it.
    fn review(&self, event: &RecoveryEvent, attempt: &Attempt) -> (Verdict, Cause) {
        let withdrawn = |how| StateReason::Withdrawn.because(format!("approval {} {how}", attempt.approval_id));
        let objection = match self.approvals.iter().find(|approval| approval.id == attempt.approval_id) {
            Some(approval) => approval.lapse(self.now).map(withdrawn).or_else(|| approval.closed_window(self.now)),
            None if self.ordering(event).as_ref() == Some(&attempt.approval_id) => None,
            None => Some(withdrawn("was removed, or has stopped")),
        };
        match self
            .standstill(event)
            .or(objection)
            .or_else(|| self.lack_of_turn(event, attempt.firmware_digest.as_ref()))
        {
            Some(cause) => (Verdict::Stop, cause),
            None => (Verdict::Grant, StateReason::Repairing.because("claimed")),
        }
    }
}

fn late_claim(event: &RecoveryEvent) -> Cause {
    let earlier = event.attempts.iter().rev().take_while(|attempt| attempt.reason == Some(StateReason::AgentLate));
    if earlier.count() + 1 < MAX_LATE_CLAIMS {
        StateReason::AgentLate.because("the node was drained, but its agent was away; the attempt is made again")
    } else {
        StateReason::DrainTimeout
            .because(format!("the node was drained {MAX_LATE_CLAIMS} times, and its agent never started; see its log"))
    }
}

pub fn describe_hold(hold: &RequestSpec) -> String {
    let until = hold.expires_at.map(|time| format!(" until {time:.0}")).unwrap_or_default();
    let by = hold.requested_by.as_ref().map(|who| format!(", by {who}")).unwrap_or_default();
    let why = hold.comment.as_ref().map(|comment| format!(": {comment}")).unwrap_or_default();
    crate::text::printable(&format!("on hold{until}{by}{why}"), 400)
}

fn unapproved(event: &RecoveryEvent) -> Cause {
    let remedy = format!("run `defib approve {}`", event.id);
    if let Some(name) = event.ordered_by().filter(|_| event.device.is_some() || event.needs_event_approval.is_none()) {
        let own = if event.device.is_none() { format!("{remedy}; ") } else { String::new() };
        StateReason::NeedsApproval.because(format!("{own}see `defib rollout status {name}`"))
    } else if let Some(cause) = &event.needs_event_approval {
        cause.reason.because(format!("{}; to go ahead, {remedy}", cause.message))
    } else if event.plan.is_none() {
        StateReason::NoPlan.because(format!("no plan matches this device; to repair it with the defaults, {remedy}"))
    } else if let (Some(next), Some(last)) = (event.pending_escalation(), event.last_concluded_attempt()) {
        StateReason::EscalationNeedsApproval
            .because(format!("{} did not cure it; to try {next}, {remedy}", last.r#type))
    } else {
        StateReason::NeedsApproval.because(remedy)
    }
}

#[cfg(test)]
mod tests;

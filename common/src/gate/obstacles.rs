//! What blocks work that is approved, and what stops work that the agent has claimed.

use super::Gate;
use crate::resources::{
    Activation, AssignmentStage, Attempt, Cause, EventId, NodeStatus, RecoveryEvent, RecoveryType, RequestAction,
    RequestSpec, StateReason, Verdict, Work,
};

impl Gate<'_> {
    /// Why approved work cannot start now, if it cannot. `occupant` is the event that has the node already.
    pub(super) fn obstacle(
        &self,
        status: &NodeStatus,
        event: &RecoveryEvent,
        work: &Work,
        occupant: Option<&EventId>,
    ) -> Option<Cause> {
        let Ok(option) = event.option(work.r#type) else { return event.refusal_of(work.r#type) };
        // Flashing first would leave unproven firmware for whichever boot comes next.
        let leads_to_reboot = self.update_of(event).is_some_and(|order| order.activation == Activation::Reboot)
            || self
                .assignment_of(event)
                .is_some_and(|assignment| assignment.restarts_host() && assignment.drain.enable);
        if let Some(why) = self.undrainable
            && (work.r#type.takes_host_down() || leads_to_reboot)
        {
            let verb = if work.r#type == RecoveryType::ReplaceNode { "replaced" } else { "restarted" };
            return Some(StateReason::Refused.because(format!("the host cannot be {verb}: {why}")));
        }
        let busy = |other: &EventId| {
            let is_stuck = status
                .event(other)
                .is_none_or(|other| !other.state.is_open() || other.state_reason == StateReason::Overdue);
            let advice = if is_stuck { ", which is overdue" } else { "" };
            StateReason::NodeBusy.because(format!("approved; waits for the repair of {other}{advice}"))
        };
        let describe_dry_run = || {
            let method = option.method.as_deref().unwrap_or_default();
            let affected = crate::text::listed(&work.affected_devices);
            StateReason::DryRun.because(format!("dry run: would drain, then {method}, taking down {affected}"))
        };
        self.hold_or_suspension(event)
            .or_else(|| self.wrong_plan(event))
            .or_else(|| event.not_ready.clone())
            .or_else(|| self.out_of_turn(event, work.firmware_digest.as_ref()))
            .or_else(|| occupant.map(busy))
            .or_else(|| self.dry_run.then(describe_dry_run))
            .or_else(|| self.closed.clone())
    }

    /// Whether an attempt that the agent has claimed may go on.
    ///
    /// A claimed attempt may wait minutes for the processes that hold its card, and an operator who says stop in that
    /// time means it.
    pub(super) fn review_running_attempt(&self, event: &RecoveryEvent, attempt: &Attempt) -> (Verdict, Cause) {
        let withdrawn = |how| StateReason::Withdrawn.because(format!("approval {} {how}", attempt.approval_id));
        let objection = match self.approvals.iter().find(|approval| approval.id == attempt.approval_id) {
            Some(approval) => approval.lapse(self.now).map(withdrawn).or_else(|| approval.closed_window(self.now)),
            None if self.approving_rollout(event).as_ref() == Some(&attempt.approval_id) => None,
            None => Some(withdrawn("was removed, or has stopped")),
        };
        let reason_to_stop = self
            .hold_or_suspension(event)
            .or(objection)
            .or_else(|| self.out_of_turn(event, attempt.firmware_digest.as_ref()));
        match reason_to_stop {
            Some(cause) => (Verdict::Stop, cause),
            None => (Verdict::Grant, StateReason::Repairing.because("claimed")),
        }
    }

    /// Blocks an event whose plan is gone or does not select this node. The agent says which plan an event has, and
    /// must not get another plan's approvals, drain or budget by naming it.
    fn wrong_plan(&self, event: &RecoveryEvent) -> Option<Cause> {
        let name = event.plan.as_ref()?;
        let why = match self.plan_of(event) {
            None => "is gone",
            // A closed node may have lost its labels together with its Node, and `closed` then gives the better reason.
            Some(plan) if self.node.has_labels(&plan.node_selector) || self.closed.is_some() => return None,
            Some(_) => "does not select this node",
        };
        Some(
            StateReason::AwaitingGate.because(format!("plan {name} {why}, and the agent has yet to say which applies")),
        )
    }

    fn hold_or_suspension(&self, event: &RecoveryEvent) -> Option<Cause> {
        let requests = self.orders.iter().map(|order| &order.request);
        let mut holds = requests.filter(|request| request.action == RequestAction::Hold);
        if let Some(hold) = holds.find(|hold| hold.applies(&self.node.name, self.now)) {
            return Some(StateReason::OnHold.because(describe_hold(hold)));
        }
        let plan = event.plan.as_ref()?;
        if self.plan_of(event)?.suspend {
            Some(StateReason::Suspended.because(format!("plan {plan} is suspended")))
        } else {
            None
        }
    }

    /// No approval lets work on a whole node start out of turn, or with other content than its rollout has now.
    fn out_of_turn(&self, event: &RecoveryEvent, digest: Option<&crate::Sha256Digest>) -> Option<Cause> {
        if event.device.is_some() {
            return None;
        }
        let name = event.ordered_by()?;
        match self.assignment_of(event) {
            Some(assignment) if Some(&assignment.digest()) != digest => {
                Some(StateReason::AwaitingGate.because(format!("{name} has changed")))
            }
            Some(assignment) if assignment.stage == AssignmentStage::Act => None,
            // A node that has failed keeps the turn that it has, but is given no new one before a retry.
            _ if event.final_failure().is_some() => Some(StateReason::Refused.because(format!(
                "approved, but this node has failed; run `defib rollout retry {name}`, and resume {name} if it is paused"
            ))),
            _ => Some(
                StateReason::BudgetFull.because(format!("approved; waits its turn: see `defib rollout status {name}`")),
            ),
        }
    }
}

/// A hold as a phrase for messages: `on hold until TIME, by WHO: COMMENT`.
pub fn describe_hold(hold: &RequestSpec) -> String {
    let until = hold.expires_at.map(|time| format!(" until {time:.0}")).unwrap_or_default();
    let by = hold.requested_by.as_ref().map(|who| format!(", by {who}")).unwrap_or_default();
    let why = hold.comment.as_ref().map(|comment| format!(": {comment}")).unwrap_or_default();
    crate::text::printable(&format!("on hold{until}{by}{why}"), 400)
}

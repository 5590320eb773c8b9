//! Finds the approval for an event, and the work that the approval allows.

use super::Gate;
use crate::resources::{Assignment, AssignmentStage, Cause, RecoveryEvent, StateReason, UpdateStage, Work};

impl Gate<'_> {
    pub(super) fn approved_work(&self, event: &RecoveryEvent, boot_id: &str) -> Result<Work, Cause> {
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

    /// A rollout is its own approval, for as long as it is this node's turn.
    pub(super) fn ordering(&self, event: &RecoveryEvent) -> Option<String> {
        let is_own_approval = |own: &Assignment| own.stage == AssignmentStage::Act && !own.needs_approval;
        let has_turn = self.update_of(event).is_some_and(|order| order.stage == UpdateStage::Flash)
            || self.assignment_of(event).is_some_and(is_own_approval);
        event.rollout_id().filter(|_| has_turn)
    }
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

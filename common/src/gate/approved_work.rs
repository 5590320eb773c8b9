//! Finds the approval for an event, and the work that the approval allows.

use super::Gate;
use crate::resources::{
    Assignment, AssignmentStage, Cause, RecoveryEvent, RecoveryType, StateReason, UpdateStage, Work,
};

impl Gate<'_> {
    /// The work that an approval or a rollout allows for `event` now, or why the event must wait.
    pub(super) fn approved_work(&self, event: &RecoveryEvent, boot_id: &str) -> Result<Work, Cause> {
        let overwhelmed_plan = event.plan.as_ref().filter(|plan| self.plans_over_max_faulty.contains(plan));
        let mut usable = Vec::new();
        let mut outside_window = None;
        let mut too_many_faults = None;
        for approval in self.approvals {
            if !self.dry_run && approval.is_for_dry_run_on(self.node) {
                continue;
            }
            let Some(kind) = approval.covers(event, self.node) else { continue };
            if approval.lapse(self.now).is_some() {
                continue;
            }
            if let Some(cause) = approval.closed_window(self.now) {
                outside_window.get_or_insert(cause);
            } else if let Some(plan) = overwhelmed_plan
                && approval.spec.terms.persistent
            {
                // So many faults at once probably have a common cause, and resetting cards will not mend it.
                too_many_faults = Some(max_faulty_exceeded(plan, event));
            } else {
                usable.push((approval, kind));
            }
        }

        // An approval that names the event wins, since its author knows best. Among selectors, one whose work is
        // possible wins. A tie goes to the latest approval.
        let best = usable.into_iter().max_by_key(|(approval, kind)| {
            let by_name = approval.spec.terms.event_id.is_some();
            (by_name, by_name || event.option(*kind).is_ok(), approval.status.first_seen_at)
        });
        if let Some((approval, kind)) = best {
            return Ok(Work {
                by_name: approval.spec.terms.event_id.is_some(),
                approved_by: approval.spec.approved_by.clone(),
                ..self.work_for(event, kind, approval.id.clone(), boot_id)
            });
        }
        if event.needs_event_approval.is_none()
            && let Some(rollout_id) = self.approving_rollout(event)
            && let Some(kind) = event.wanted_type()
        {
            return Ok(self.work_for(event, kind, rollout_id, boot_id));
        }
        Err(too_many_faults.or(outside_window).unwrap_or_else(|| unapproved(event)))
    }

    fn work_for(&self, event: &RecoveryEvent, kind: RecoveryType, approval_id: String, boot_id: &str) -> Work {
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
    }

    /// The id of the rollout that stands in for the approval of `event`. A rollout does so for as long as it is this
    /// node's turn, unless it asks for a person's approval.
    pub(super) fn approving_rollout(&self, event: &RecoveryEvent) -> Option<String> {
        let may_act = |assignment: &Assignment| assignment.stage == AssignmentStage::Act && !assignment.needs_approval;
        let has_turn = self.update_of(event).is_some_and(|order| order.stage == UpdateStage::Flash)
            || self.assignment_of(event).is_some_and(may_act);
        if has_turn { event.rollout_id() } else { None }
    }
}

pub(super) fn approval_advice(event: &RecoveryEvent) -> String {
    let flag = if event.wanted_type() == Some(RecoveryType::ReplaceNode) { " --as replace-node" } else { "" };
    format!("run `defib approve {}{flag}`", event.id)
}

fn max_faulty_exceeded(plan: &str, event: &RecoveryEvent) -> Cause {
    let message =
        format!("more nodes are faulty than plan {plan}'s maxFaulty; to go ahead, {}", approval_advice(event));
    StateReason::TooManyFaults.because(message)
}

/// Why an event that no approval covers is waiting, with the command that would help.
fn unapproved(event: &RecoveryEvent) -> Cause {
    let remedy = approval_advice(event);
    if let Some(name) = event.ordered_by()
        && (event.device.is_some() || event.needs_event_approval.is_none())
    {
        let advice = if event.device.is_none() { format!("{remedy}; ") } else { String::new() };
        StateReason::NeedsApproval.because(format!("{advice}see `defib rollout status {name}`"))
    } else if let Some(cause) = &event.needs_event_approval {
        let aim =
            if cause.reason == StateReason::NeedsInspection { "to repair it all the same" } else { "to go ahead" };
        cause.reason.because(format!("{}; {aim}, {remedy}", cause.message))
    } else if event.plan.is_none() {
        StateReason::NoPlan.because(format!("no plan matches this device; to repair it with the defaults, {remedy}"))
    } else if let (Some(next), Some(last)) = (event.pending_escalation(), event.last_concluded_attempt()) {
        StateReason::EscalationNeedsApproval
            .because(format!("{} did not cure it; to try {next}, {remedy}", last.r#type))
    } else {
        StateReason::NeedsApproval.because(remedy)
    }
}

//! Explains why a persistent approval has not started a repair, and why a faulty node is still open to work.

use super::{Approval, Gate};
use crate::resources::{Cause, RecoveryEvent, RecoveryType, StateReason};

impl Gate<'_> {
    /// Why the persistent approval that comes nearest to `event` does not cover it. Absent if there is none, or if
    /// `cause` says so already.
    pub(super) fn why_uncovered(&self, event: &RecoveryEvent, cause: &Cause) -> Option<String> {
        let is_unexplained = matches!(cause.reason, StateReason::NeedsApproval | StateReason::EscalationNeedsApproval);
        if !is_unexplained || event.ordered_by().is_some() {
            return None;
        }
        let wanted = event.wanted_type()?;
        let is_standing = |approval: &&Approval| {
            approval.spec.terms.persistent && (approval.plan.is_none() || approval.plan == event.plan)
        };
        let nearest = self.approvals.iter().filter(is_standing).max_by_key(|approval| {
            (approval.selects(self.node), approval.lapse(self.now).is_none(), approval.status.first_seen_at)
        })?;
        Some(format!("persistent approval {} {}", nearest.id, self.objection_of(nearest, wanted)))
    }

    fn objection_of(&self, approval: &Approval, wanted: RecoveryType) -> String {
        if !approval.selects(self.node) {
            return "does not select this node".into();
        }
        if let Some(how) = approval.lapse(self.now) {
            return how.into();
        }
        if !self.dry_run && approval.is_for_dry_run_on(self.node) {
            return "was given for a dry run".into();
        }
        let terms = &approval.spec.terms;
        let selected = terms.selector.as_ref().and_then(|selector| selector.recovery_type);
        let selected = selected.map_or("resets".into(), |kind| kind.to_string());
        match terms.escalate_to {
            Some(heaviest) => format!("covers {selected} and their escalation to {heaviest}, and this needs {wanted}"),
            None => format!("covers {selected}, and this needs {wanted}"),
        }
    }

    /// Says so if the event would have quarantined the node, but for its plan's `maxFaulty`.
    pub(super) fn why_schedulable(&self, event: &RecoveryEvent) -> Option<String> {
        let plan = event.plan.as_ref()?;
        let is_left_open = self.calls_for_quarantine(event) && !self.quarantines(event) && !event.unproven;
        is_left_open.then(|| format!("the node is left schedulable, since plan {plan} has exceeded its maxFaulty"))
    }
}

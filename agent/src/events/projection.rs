//! The state that an event shows while no attempt is running.

use defib_common::resources::{Cause, Decision, EventState, StateReason, Verdict};

use crate::state::TrackedEvent;

impl TrackedEvent {
    /// With no decision, the gate has not seen the event as it is now.
    pub(super) fn project(&mut self, decision: Option<&Decision>) {
        let is_new = self.event.attempts.is_empty() || self.event.final_failure().is_some();
        let verdict = if is_new { Verdict::Wait } else { Verdict::Block };
        let unanswered = Decision::new(
            &self.event.id,
            verdict,
            StateReason::AwaitingGate.because("waiting for the reconciler"),
            None,
        );
        let decision = decision.unwrap_or(&unanswered);
        // The blockers of a drain that timed out stay on show.
        if self.event.final_failure().is_none() || decision.work.is_some() {
            self.event.pods_blocking_drain = decision.pods_blocking_drain.clone();
            self.event.claims_blocking_reset = decision.claims_blocking_reset.clone();
        }
        let work = decision.work.as_ref();
        let last = self.event.last_concluded_attempt().cloned();
        let failed = self.event.final_failure().filter(|_| work.is_none()).map(|attempt| attempt.r#type);
        let event = &mut self.event;
        event.recovery_type.r#type = work.map(|work| work.r#type).or(failed).or(event.wanted_type());
        (event.approval_id, event.approved_by) = match (work, last) {
            (Some(work), _) => (Some(work.approval_id.clone()), work.approved_by.clone()),
            (None, Some(last)) if failed.is_some() => (Some(last.approval_id), last.approved_by),
            _ => (None, None),
        };
        event.drain_started_at = decision.drain_started_at;

        let (state, cause) = match decision.verdict {
            Verdict::Wait => self.unapproved(decision),
            Verdict::Drain | Verdict::Grant => (EventState::Draining, decision.cause.clone()),
            _ => blocked(decision.cause.clone()),
        };
        self.show(state, cause);
    }

    fn unapproved(&self, decision: &Decision) -> (EventState, Cause) {
        let event = &self.event;
        if let Some(cause) = &event.not_ready {
            return (EventState::Blocked, cause.clone());
        }
        if let Some(failure) =
            self.event.final_failure().filter(|_| decision.cause.reason != StateReason::OutsideWindow)
        {
            let reason = failure.reason.unwrap_or(StateReason::Unknown);
            return (EventState::Failed, reason.because(failure.message.clone().unwrap_or_default()));
        }
        event
            .wanted_type()
            .and_then(|kind| event.refusal_of(kind))
            .map_or((EventState::WaitingApproval, decision.cause.clone()), blocked)
    }
}

fn blocked(cause: Cause) -> (EventState, Cause) {
    (if cause.reason == StateReason::NoFirmware { EventState::MissingFirmware } else { EventState::Blocked }, cause)
}

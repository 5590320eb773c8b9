//! The state that an event shows while no attempt is running.

use defib_common::resources::{Cause, Decision, EventState, StateReason, Verdict};

use crate::state::TrackedEvent;

impl TrackedEvent {
    /// Sets the event's state from the gate's decision. With no decision, the gate has not seen the event as it is now.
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
        let last_attempt = self.event.last_concluded_attempt().cloned();
        let failed_type = if work.is_none() { self.event.final_failure().map(|attempt| attempt.r#type) } else { None };
        let event = &mut self.event;
        event.recovery_type.r#type = work.map(|work| work.r#type).or(failed_type).or(event.wanted_type());
        if let Some(work) = work {
            event.approval_id = Some(work.approval_id.clone());
            event.approved_by = work.approved_by.clone();
        } else if failed_type.is_some()
            && let Some(last_attempt) = last_attempt
        {
            event.approval_id = Some(last_attempt.approval_id);
            event.approved_by = last_attempt.approved_by;
        } else {
            event.approval_id = None;
            event.approved_by = None;
        }
        event.drain_started_at = decision.drain_started_at;

        let awaited_part = event.not_ready.clone().filter(|cause| cause.reason == StateReason::AwaitingPart);
        let is_retry_pending = event.attempt_to_retry().is_some()
            && matches!(decision.cause.reason, StateReason::DrainTimeout | StateReason::PodStuck);
        let (state, cause) = match decision.verdict {
            _ if let Some(cause) = awaited_part => (EventState::AwaitingPart, cause),
            Verdict::Wait => self.state_while_waiting(decision),
            Verdict::Drain | Verdict::Grant => (EventState::Draining, decision.cause.clone()),
            _ if decision.cause.reason == StateReason::AwaitingIdle => (EventState::Draining, decision.cause.clone()),
            _ if is_retry_pending => (EventState::Failed, decision.cause.clone()),
            _ => blocked_state(decision.cause.clone()),
        };
        let message = [&[cause.message][..], &decision.notes].concat().join("; ");
        self.show(state, cause.reason.because(message));
    }

    /// The state to show when the gate's verdict is to wait.
    fn state_while_waiting(&self, decision: &Decision) -> (EventState, Cause) {
        let event = &self.event;
        if let Some(cause) = &event.not_ready {
            return (EventState::Blocked, cause.clone());
        }
        if let Some(failure) = event.final_failure()
            && decision.cause.reason != StateReason::OutsideWindow
        {
            let reason = failure.reason.unwrap_or(StateReason::Unknown);
            return (EventState::Failed, reason.because(failure.message.clone().unwrap_or_default()));
        }
        match event.wanted_type().and_then(|kind| event.refusal_of(kind)) {
            Some(refusal) => blocked_state(refusal),
            None => (EventState::WaitingApproval, decision.cause.clone()),
        }
    }
}

fn blocked_state(cause: Cause) -> (EventState, Cause) {
    let state = if cause.reason == StateReason::NoFirmware { EventState::MissingFirmware } else { EventState::Blocked };
    (state, cause)
}

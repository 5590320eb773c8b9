//! Judges a drain: whether it goes on, has cleared the node for the work, or is given up.

use jiff::{SignedDuration, Timestamp};

use super::Gate;
use crate::resources::{Cause, Decision, Drain, DrainScope, RecoveryEvent, RecoveryType, StateReason, Verdict};

/// How long a grant waits for a silent agent, past the drain's deadline, before its slot goes to another node.
const CLAIM_LIMIT: SignedDuration = SignedDuration::from_secs(60);
/// An agent that answers and yet never claims must not have its node drained without end.
const MAX_LATE_CLAIMS: usize = 3;

/// How the drain for one attempt is going.
#[derive(Clone, Debug, PartialEq)]
pub enum DrainProgress {
    /// With what it waits for.
    Pending(String),
    Done,
    Failed(String),
}

impl Gate<'_> {
    pub fn drain_settings(&self, event: &RecoveryEvent, kind: RecoveryType) -> Drain {
        let ordered =
            self.update_of(event).map(|order| &order.drain).or(self.assignment_of(event).map(|own| &own.drain));
        let settings = ordered.or(self.plan_of(event).map(|plan| &plan.policy.drain)).cloned().unwrap_or_default();
        if kind.restarts_host() { Drain { enable: true, scope: DrainScope::Node, ..settings } } else { settings }
    }

    pub(super) fn judge_drain(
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

    /// A drain that was given up stays so until the agent has heard of it. One whose plan has gone is given up: with
    /// other settings it could evict what that plan spared.
    pub(super) fn abandonment(&self, event: &RecoveryEvent, old: &Decision) -> Option<Decision> {
        let work =
            old.work.as_ref().filter(|work| work.attempt == event.attempt_number() && work.uid == self.node.uid)?;
        if old.verdict == Verdict::Abandon {
            return Some(old.clone());
        }
        let plan = work.plan.as_ref().filter(|_| work.plan != event.plan || self.plan_of(event).is_none())?;
        let cause = StateReason::DrainFailed.because(format!("plan {plan} stopped applying during the drain"));
        Some(Decision { verdict: Verdict::Abandon, cause, claim_by: None, ..old.clone() })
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

//! Judges a drain: whether it goes on, has cleared the node for the work, or is given up.

use jiff::{SignedDuration, Timestamp};

use super::Gate;
use crate::resources::{Cause, Decision, Drain, DrainScope, RecoveryEvent, RecoveryType, StateReason, Verdict};

/// How long a grant waits for a silent agent, past the drain's deadline, before its slot goes to another node.
const CLAIM_LIMIT: SignedDuration = SignedDuration::from_secs(60);
/// How many drains in a row may end with no claim. An agent that answers and yet never claims must not have its node
/// drained without end.
const MAX_LATE_CLAIMS: usize = 3;

/// How the drain for one attempt is going.
#[derive(Clone, Debug, PartialEq)]
pub enum DrainProgress {
    /// The drain goes on. The text says what it waits for.
    Pending(String),
    Done,
    Failed(String),
}

impl Gate<'_> {
    /// How to drain for `event`: as its rollout says, or else its plan, or else by default. Work that restarts the host
    /// always drains the whole node.
    pub fn drain_settings(&self, event: &RecoveryEvent, kind: RecoveryType) -> Drain {
        let of_update = self.update_of(event).map(|order| &order.drain);
        let of_assignment = self.assignment_of(event).map(|assignment| &assignment.drain);
        let of_plan = self.plan_of(event).map(|plan| &plan.policy.drain);
        let settings = of_update.or(of_assignment).or(of_plan).cloned().unwrap_or_default();
        if kind.restarts_host() { Drain { enable: true, scope: DrainScope::Node, ..settings } } else { settings }
    }

    /// The verdict on a drain that began at `started`: go on draining, grant the work, or abandon the attempt.
    pub(super) fn judge_drain(
        &self,
        event: &RecoveryEvent,
        kind: RecoveryType,
        started: Timestamp,
        progress: impl FnOnce() -> DrainProgress,
    ) -> (Verdict, Cause) {
        let settings = self.drain_settings(event, kind);
        let timeout = settings.total_seconds();
        let time_past =
            |since, seconds: u32| self.now.duration_since(since) - SignedDuration::from_secs(seconds.into());
        let overrun_since_start = time_past(started, timeout);
        // Nothing was evicted while the gate was away, so the evictions get their whole time again.
        let overrun_since_return = time_past(self.working_since.unwrap_or(started), settings.timeout_seconds);
        let overrun = overrun_since_start.min(overrun_since_return);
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

    /// The decision to abandon the drain that began under `old`, if that drain must not go on.
    ///
    /// A drain that was abandoned stays so until the agent has recorded that. A drain whose plan no longer applies is
    /// abandoned, since with other settings it could evict pods that the plan spared.
    pub(super) fn abandoned_drain(&self, event: &RecoveryEvent, old: &Decision) -> Option<Decision> {
        let work =
            old.work.as_ref().filter(|work| work.attempt == event.attempt_number() && work.uid == self.node.uid)?;
        if old.verdict == Verdict::Abandon {
            return Some(old.clone());
        }
        let plan = work.plan.as_ref()?;
        if work.plan == event.plan && self.plan_of(event).is_some() {
            return None;
        }
        let cause = StateReason::DrainFailed.because(format!("plan {plan} stopped applying during the drain"));
        Some(Decision { verdict: Verdict::Abandon, cause, claim_by: None, ..old.clone() })
    }
}

/// Why a grant that the agent never claimed is abandoned. The attempt is made again, up to `MAX_LATE_CLAIMS` in all.
fn late_claim(event: &RecoveryEvent) -> Cause {
    let earlier = event.attempts.iter().rev().take_while(|attempt| attempt.reason == Some(StateReason::AgentLate));
    if earlier.count() + 1 < MAX_LATE_CLAIMS {
        StateReason::AgentLate.because("the node was drained, but its agent was away; the attempt is made again")
    } else {
        StateReason::DrainTimeout
            .because(format!("the node was drained {MAX_LATE_CLAIMS} times, and its agent never started; see its log"))
    }
}

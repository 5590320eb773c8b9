//! Judges a drain: whether it goes on, has cleared the node for the work, or is given up.

use jiff::{SignedDuration, Timestamp};

use super::{Gate, Workloads, waiting::idle_deadline};
use crate::resources::{Cause, Decision, Drain, DrainWhen, RecoveryEvent, RecoveryType, StateReason, Verdict};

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
    /// The drain of the event's rollout, or else of its plan, or else the default.
    pub(super) fn configured_drain(&self, event: &RecoveryEvent) -> Drain {
        let of_update = self.update_of(event).map(|order| &order.drain);
        let of_assignment = self.assignment_of(event).map(|assignment| &assignment.drain);
        let of_plan = self.plan_of(event).map(|plan| &plan.policy.drain);
        of_update.or(of_assignment).or(of_plan).cloned().unwrap_or_default()
    }

    /// How to drain for work of this kind on `event`.
    pub fn drain_settings(&self, event: &RecoveryEvent, kind: RecoveryType) -> Drain {
        self.configured_drain(event).for_work(kind)
    }

    /// How long a drain that began at `started` has left. On a standalone host it includes the wait for the host to be
    /// idle, and so may have no end.
    pub fn drain_time_left(&self, settings: &Drain, started: Timestamp) -> SignedDuration {
        let seconds = |seconds: u32| SignedDuration::from_secs(seconds.into());
        let idle_wait =
            if self.drain_hook_waits(settings) { settings.idle_timeout_seconds.unwrap_or(u32::MAX) } else { 0 };
        let since_start = seconds(idle_wait) + seconds(settings.total_seconds()) - self.now.duration_since(started);
        // Nothing was evicted while the gate was away, so the evictions get their whole time again.
        let since_return =
            seconds(settings.timeout_seconds) - self.now.duration_since(self.working_since.unwrap_or(started));
        since_start.max(since_return)
    }

    fn drain_hook_waits(&self, settings: &Drain) -> bool {
        settings.enable && settings.when == DrainWhen::Idle && matches!(self.workloads, Workloads::KnownToDrainHook)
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
        let overrun = -self.drain_time_left(&settings, started);
        let is_late = !overrun.is_negative();
        let is_idle_wait = self.drain_hook_waits(&settings) && self.idle_wait(event, Some(started)).is_some();
        match progress() {
            DrainProgress::Done if overrun >= CLAIM_LIMIT => (Verdict::Abandon, late_claim(event)),
            DrainProgress::Done => (Verdict::Grant, StateReason::Repairing.because("cleared to start")),
            DrainProgress::Failed(why) => (Verdict::Abandon, StateReason::DrainFailed.because(why)),
            DrainProgress::Pending(blocker) if is_late => {
                let message = format!("the drain did not finish within {timeout} s: {blocker}");
                (Verdict::Abandon, StateReason::DrainTimeout.because(message))
            }
            DrainProgress::Pending(blocker) if is_idle_wait => {
                let deadline = idle_deadline(&settings, Some(started));
                (Verdict::Drain, StateReason::AwaitingIdle.because(format!("{blocker}{deadline}")))
            }
            DrainProgress::Pending(blocker) => (Verdict::Drain, StateReason::Draining.because(blocker)),
        }
    }

    /// The decision to abandon a drain, or the wait for jobs before it, if it began under `old` and must not go on.
    ///
    /// A drain that was abandoned stays so until the agent has recorded that. A drain whose plan no longer applies is
    /// abandoned, since with other settings it could evict pods that the plan spared.
    pub(super) fn abandoned_drain(&self, event: &RecoveryEvent, old: &Decision) -> Option<Decision> {
        if old.drain_started_at.is_none() && old.idle_wait_started_at.is_none() {
            return None;
        }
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
        StateReason::DrainFailed
            .because(format!("the node was drained {MAX_LATE_CLAIMS} times, and its agent never started; see its log"))
    }
}

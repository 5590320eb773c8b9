//! Waits for what only the gate can bring about, or see: a driver's new pod, a token, a card's Node.

use std::time::Duration;

use defib_common::{
    clock,
    resources::{Assignment, StateReason, Step},
};

use super::{Halt, Repair, Task};

const GATE_POLL: Duration = Duration::from_millis(500);

/// Whether what an attempt waits for has happened.
pub enum WaitResult<V> {
    Done(V),
    /// The wait goes on. The text says what is missing.
    NotYet(String),
    /// Waiting longer is of no use. The text says why.
    Never(String),
}

/// The terms of one call of `Repair::await_gate`.
pub struct Wait<'a> {
    pub step: Step,
    /// The rollout's run that the attempt is for.
    pub run: &'a str,
    /// How long the wait may last.
    pub seconds: u32,
    /// The reason with which the attempt fails if the wait does.
    pub failure: StateReason,
}

impl<T: Task> Repair<'_, T> {
    /// Polls the gate's assignment until `judge` gives a final result or the time is up. The agent may stop meanwhile,
    /// and the next agent keeps the same deadline.
    pub fn await_gate<V>(
        &mut self,
        wait: Wait<'_>,
        judge: impl Fn(&Self, &Assignment) -> WaitResult<V>,
    ) -> Result<V, Halt> {
        let since = *self.record.progress.waiting_since.get_or_insert_with(clock::now);
        let deadline = self.deadline_from(since, wait.seconds);
        let mut missing: Option<String> = None;
        let result = loop {
            let left = deadline.saturating_sub(self.host.elapsed());
            self.report_wait(
                wait.step,
                &format!("waiting: {}", missing.as_deref().unwrap_or("for the gate")),
                left + GATE_POLL * 10,
            );
            let result_so_far = match &self.acknowledgement.assignment {
                _ if self.acknowledgement.is_abandoned => WaitResult::Never("its event was dismissed".into()),
                None => WaitResult::NotYet("the gate has not been heard from".into()),
                Some(None) => WaitResult::Never("its rollout was deleted, or no longer selects this node".into()),
                Some(Some(assignment)) if assignment.has_missing_reference() => {
                    WaitResult::NotYet("its set names something that is missing".into())
                }
                Some(Some(assignment)) if assignment.run != wait.run => {
                    WaitResult::Never("its rollout has changed meanwhile".into())
                }
                Some(Some(assignment)) => judge(self, assignment),
            };
            match result_so_far {
                WaitResult::Done(value) => break Ok(value),
                WaitResult::Never(why) => break Err(why),
                WaitResult::NotYet(why) if left.is_zero() => break Err(format!("after {} s, {why}", wait.seconds)),
                WaitResult::NotYet(why) if missing.as_ref() == Some(&why) => self.host.sleep(GATE_POLL),
                // A new reason is shown at once, without a pause.
                WaitResult::NotYet(why) => missing = Some(why),
            }
        };
        self.record.progress.waiting_since = None;
        self.record.progress.can_be_left = false;
        result.map_err(Halt::failed(wait.failure))
    }
}

//! Waits for what only the gate can bring about, or see: a driver's new pod, a token, a card's Node.

use std::time::Duration;

use defib_common::{
    clock,
    resources::{Assignment, StateReason, Step},
};

use super::{Halt, Repair, Task};

const LOOK_PAUSE: Duration = Duration::from_millis(500);

pub enum WaitResult<V> {
    Done(V),
    /// With what is missing.
    NotYet(String),
    Never(String),
}

pub struct Wait<'a> {
    pub step: Step,
    /// The rollout's run that the attempt is for.
    pub run: &'a str,
    pub seconds: u32,
    pub failure: StateReason,
}

impl<T: Task> Repair<'_, T> {
    /// The agent may stop meanwhile, and the next keeps the same deadline.
    pub fn await_gate<V>(
        &mut self,
        wait: Wait<'_>,
        judge: impl Fn(&Self, &Assignment) -> WaitResult<V>,
    ) -> Result<V, Halt> {
        let since = *self.record.progress.waiting_since.get_or_insert_with(clock::now);
        let (deadline, mut lack) = (self.deadline_from(since, wait.seconds), None::<String>);
        let result = loop {
            let left = deadline.saturating_sub(self.host.elapsed());
            self.report_wait(
                wait.step,
                &format!("waiting: {}", lack.as_deref().unwrap_or("for the gate")),
                left + LOOK_PAUSE * 10,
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
                WaitResult::NotYet(why) if lack.as_ref() == Some(&why) => self.host.sleep(LOOK_PAUSE),
                WaitResult::NotYet(why) => lack = Some(why),
            }
        };
        (self.record.progress.waiting_since, self.record.progress.can_be_left) = (None, false);
        result.map_err(Halt::failed(wait.failure))
    }
}

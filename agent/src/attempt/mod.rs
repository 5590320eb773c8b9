//! One attempt at a repair or at other work. `Attempts` supervises it, and `Repair` carries it out on its own thread.
//!
//! Every step first looks at the hardware and does only what is left to do. That is what lets a restarted agent run
//! the same procedure again from its record.

mod amc;
mod attempts;
mod card;
mod check;
mod checks;
mod flash;
mod gpu_state;
mod holders;
mod job;
mod post_attempt;
mod quiesce;
mod reset;
pub mod restart;
mod restore;
mod saved;
mod tool_reset;
mod verify;
mod wait;
mod worker;

use std::{io, sync::atomic::AtomicBool, time::Duration};

use defib_common::{
    backoff,
    bootstrap::Token,
    clock,
    resources::{Assignment, AttemptResult, Cause, Holder, RecoveryEvent, StateReason, Step},
};
use jiff::Timestamp;

pub use self::{
    attempts::{Attempts, Dismissal, EndedAttempt},
    checks::{Checks, OrderAnswer},
    post_attempt::{record_abandonment, record_outcome},
    verify::{inspect, require_driver_loaded},
    wait::{Wait, WaitResult},
    worker::WorkerMessage,
};
use crate::{
    events::Outcome,
    firmware::Access,
    grant::Grant,
    hooks::{self, ASK_AGAIN, Answer, Hook, Hooks},
    host::{Control, Host, OpenNode},
    redfish::Bmc,
    state::{CardWork, Progress, Record},
    vendor::{Holders, PATIENCE, VerifyError},
};

const POLL: Duration = Duration::from_millis(50);
/// A look may read the whole PCI tree.
const LONGEST_POLL: Duration = Duration::from_secs(1);

pub struct Checkpoint {
    pub progress: Progress,
    pub message: String,
    pub holders: Vec<Holder>,
    /// How long until the next is overdue, if that is not a step's usual deadline.
    pub limit: Option<Duration>,
}

#[derive(Default)]
pub struct Acknowledgement {
    /// Why not to go on, if the hardware is still untouched: a withdrawn approval, or a journal that cannot be written.
    pub stop: Option<Cause>,
    /// The event was dismissed by force and the host is back in use, so nothing more may be taken down.
    pub is_abandoned: bool,
    pub is_unsaved: bool,
    /// How often the kernel has dropped messages, or why they cannot be read at all.
    pub overruns: Option<Result<u64, String>>,
    /// A fault that the kernel has reported since `Progress::listening` was set.
    pub relapse: Option<String>,
    /// For the hooks.
    pub event: Option<RecoveryEvent>,
    /// The gate's latest word on work for the whole node. The inner value is absent if its rollout has gone.
    pub assignment: Option<Option<Assignment>>,
    pub token: Option<Token>,
}

pub trait Supervisor {
    /// Returns once the checkpoint is in the journal, and all that the kernel said before it has been read.
    fn checkpoint(&self, checkpoint: Checkpoint) -> Acknowledgement;
    /// Says what is being done, when that is all that has changed. It does not wait.
    fn progress(&self, _step: Step, _message: &str) {}
}

/// Why a step gave up.
pub enum Halt {
    Withdrawn(Cause),
    Failed(Cause),
    /// A failure that a heavier reset would not cure.
    Futile(Cause),
}

impl Halt {
    pub fn failed(reason: StateReason) -> impl Fn(String) -> Self {
        move |message| Self::Failed(reason.because(message))
    }
}

pub fn interrupted(what: &str) -> Cause {
    StateReason::Interrupted.because(format!("{what} during the repair"))
}

/// A kind of work. Pausing, journalling, jobs, settling, hooks and the outcome are the same for all.
pub trait Task: Sized {
    /// Does what is left of it, and returns the evidence that it has worked.
    fn carry_out(repair: &mut Repair<'_, Self>) -> Result<String, Halt>;
    /// One look at whether all is well.
    fn inspect(repair: &Repair<'_, Self>) -> Result<String, VerifyError>;

    fn holders(repair: &Repair<'_, Self>) -> io::Result<Holders> {
        Ok(Holders { certain: repair.host.holders(&repair.present_nodes()?)?, possible: Vec::new() })
    }

    /// Starts the GPUs that run only while something has them open, so that the settling watches them at work.
    fn keep_running(_repair: &Repair<'_, Self>) -> Result<Vec<OpenNode>, VerifyError> {
        Ok(Vec::new())
    }

    /// Called when a job has reported success, before that is journalled.
    fn confirm_job(_repair: &mut Repair<'_, Self>, _step: Step) -> Result<(), String> {
        Ok(())
    }
}

/// A running attempt, with the steps that every kind of work shares.
pub struct Repair<'a, T = CardWork> {
    pub host: &'a dyn Host,
    pub grant: &'a Grant,
    pub hooks: &'a Hooks,
    access: &'a Access,
    supervisor: &'a dyn Supervisor,
    pub record: Record,
    pub work: T,
    pub acknowledgement: Acknowledgement,
    acknowledged_at: Duration,
}

/// What an attempt's thread works with.
pub struct Environment<'a> {
    pub host: &'a dyn Host,
    pub grant: &'a Grant,
    pub hooks: &'a Hooks,
    pub access: &'a Access,
    pub supervisor: &'a dyn Supervisor,
}

/// `work` is the target of `record`.
pub fn run(environment: Environment<'_>, record: Record, work: impl Task) -> Outcome {
    let Environment { host, grant, hooks, access, supervisor } = environment;
    let (acknowledgement, acknowledged_at) = (Acknowledgement::default(), host.elapsed());
    Repair { host, grant, hooks, access, supervisor, record, work, acknowledgement, acknowledged_at }.run()
}

impl<T: Task> Repair<'_, T> {
    fn run(mut self) -> Outcome {
        let result = T::carry_out(&mut self);
        if let (Err(Halt::Failed(cause) | Halt::Futile(cause)), None) = (&result, self.record.card()) {
            self.record.progress.failure = Some(cause.clone());
        }
        // Before validation, which may need them, and after a failure too.
        let services = self.start_services(|_| true);
        let result = result.and_then(|evidence| self.validate().map(|()| evidence));
        let resumed = services.and(self.run_resume_hook());
        let is_futile = matches!(result, Err(Halt::Futile(_)));
        let (result, cause) = match (result, resumed) {
            (Ok(evidence), Ok(())) => (AttemptResult::Succeeded, StateReason::Verified.because(evidence)),
            (Ok(_), Err(why)) => {
                (AttemptResult::Failed, StateReason::ResumeFailed.because(format!("the card works, but {why}")))
            }
            (Err(Halt::Withdrawn(cause)), Ok(())) => (AttemptResult::Withdrawn, cause),
            (Err(Halt::Failed(cause) | Halt::Futile(cause)), Ok(())) => (AttemptResult::Failed, cause),
            (Err(Halt::Withdrawn(cause) | Halt::Failed(cause) | Halt::Futile(cause)), Err(why)) => {
                (AttemptResult::Failed, StateReason::ResumeFailed.because(format!("{}; then {why}", cause.message)))
            }
        };
        Outcome { result, cause, touched_hardware: self.record.progress.committed, is_futile }
    }

    /// What a restarted agent may go on with.
    pub fn resumable(&self) -> Result<(), Halt> {
        match (self.record.restarts, self.record.progress.committed, &self.record.progress.failure) {
            (.., Some(cause)) => Err(Halt::Failed(cause.clone())),
            (1.., false, _) => Err(Halt::Withdrawn(interrupted("the agent restarted"))),
            _ => Ok(()),
        }
    }

    pub fn pass_point_of_no_return(&mut self, step: Step, message: &str) -> Result<(), Halt> {
        self.record.progress.committed = true;
        self.report(step, message);
        let stop = self.acknowledgement.stop.take();
        self.record.progress.committed = stop.is_none();
        stop.map_or(Ok(()), |cause| Err(Halt::Withdrawn(cause)))
    }

    pub fn report(&mut self, step: Step, message: &str) {
        self.report_holders(step, message, Vec::new());
    }

    /// For a step that adds nothing to the record, while the card is down. Only a repair that is overdue can be
    /// abandoned, so one that has been answered within half of its deadline need not ask.
    fn progress(&mut self, step: Step, message: &str) {
        if self.host.elapsed() - self.acknowledged_at < self.step_limit() / 2 {
            self.supervisor.progress(step, message);
        } else {
            self.report(step, message);
        }
    }

    fn report_holders(&mut self, step: Step, message: &str, holders: Vec<Holder>) {
        self.checkpoint(step, message, holders, None);
    }

    /// From here the agent may stop, and the next will wait in its place.
    fn report_wait(&mut self, step: Step, message: &str, limit: Duration) {
        self.record.progress.can_be_left = true;
        self.checkpoint(step, message, Vec::new(), Some(limit));
    }

    pub fn checkpoint(&mut self, step: Step, message: &str, holders: Vec<Holder>, limit: Option<Duration>) {
        self.record.progress.step = step;
        let progress = self.record.progress.clone();
        let acknowledgement =
            self.supervisor.checkpoint(Checkpoint { progress, message: message.into(), holders, limit });
        self.acknowledgement =
            Acknowledgement { event: acknowledgement.event.or(self.acknowledgement.event.take()), ..acknowledgement };
        self.acknowledged_at = self.host.elapsed();
    }

    /// Obeys a stop, while the hardware is untouched.
    pub fn may_go_on(&mut self) -> Result<(), Halt> {
        if self.acknowledgement.is_abandoned && !self.record.progress.reset_done {
            return Err(Halt::Failed(
                StateReason::Interrupted.because("its event was dismissed, so the repair went no further"),
            ));
        }
        match self.acknowledgement.stop.take() {
            Some(cause) if !self.record.progress.committed => Err(Halt::Withdrawn(cause)),
            _ => Ok(()),
        }
    }

    pub fn write(&self, control: Control<'_>, value: &str) -> Result<(), String> {
        self.host
            .write(self.grant, control, value)
            .map_err(|error| format!("writing {value:?} to {control} failed: {error}"))
    }

    fn method(&self) -> crate::pci::Method {
        self.record.progress.method.clone().unwrap_or_else(|| self.record.scope.method.clone())
    }

    pub fn step_limit(&self) -> Duration {
        self.record.step_limit()
    }

    /// On the host's steady clock, for what may have begun under an earlier agent.
    fn deadline_from(&self, start: Timestamp, seconds: u32) -> Duration {
        let spent = Duration::try_from(clock::now().duration_since(start)).unwrap_or_default();
        self.host.elapsed() + Duration::from_secs(seconds.into()).saturating_sub(spent)
    }

    fn bmc(&self, secret: &str) -> Result<Bmc, String> {
        self.access.bmc(self.host, secret)
    }

    /// Tries until it works or patience runs out, and returns the last error.
    pub fn eventually<R>(&self, attempt: impl Fn(&Self) -> Result<R, String>) -> Result<R, String> {
        // After a boot, the kernel may still be finding the host's devices.
        let patience = if self.record.rebooted { Duration::MAX } else { PATIENCE };
        let deadline = self.host.elapsed() + patience.min(self.step_limit());
        let mut pauses = 0;
        loop {
            match attempt(self) {
                Err(_) if self.host.elapsed() < deadline => self.host.sleep(backoff(POLL / 4, pauses, LONGEST_POLL)),
                result => return result,
            }
            pauses += 1;
        }
    }

    fn run_hook(&mut self, hook: Hook, step: Step) -> Result<(), String> {
        if !self.hooks.has(hook) {
            return Ok(());
        }
        self.report(step, &format!("running the {hook} hook"));
        let event = self
            .acknowledgement
            .event
            .as_ref()
            .ok_or_else(|| format!("the {hook} hook was not run: its event is gone"))?;
        insist(self.host, self.hooks, hook, event, self.step_limit())
    }
}

/// Runs a hook until it is done, has failed, or has used up `limit` over all its runs.
pub fn insist(
    host: &dyn Host,
    hooks: &Hooks,
    hook: Hook,
    event: &RecoveryEvent,
    limit: Duration,
) -> Result<(), String> {
    let deadline = host.elapsed() + limit;
    loop {
        match hooks::ask(hooks, hook, event, deadline.saturating_sub(host.elapsed()), &AtomicBool::new(false)) {
            Answer::Done => return Ok(()),
            Answer::Later(_) if host.elapsed() + ASK_AGAIN < deadline => host.sleep(ASK_AGAIN),
            Answer::Later(why) | Answer::Late(why) => return Err(format!("with {} s allowed, {why}", limit.as_secs())),
            Answer::Failed(why) => return Err(why),
        }
    }
}

#[cfg(test)]
mod tests;

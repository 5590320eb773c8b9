//! One attempt at a repair or at other work. `Attempts` supervises the attempt from the engine's thread, and `Repair`
//! carries it out on a thread of its own.
//!
//! Every step first looks at the hardware and does only what is left to do. That is what lets a restarted agent run
//! the same procedure again from its record.

mod amc;
mod attempts;
mod background_tests;
mod card;
mod check;
mod checks;
mod flash;
mod gpu_state;
mod holders;
mod job;
mod load;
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

use std::{io, path::Path, sync::atomic::AtomicBool, time::Duration};

use defib_common::{
    PciAddress, backoff,
    bootstrap::Token,
    clock,
    resources::{Assignment, AttemptResult, Cause, Holder, RecoveryEvent, StateReason, Step},
};
use jiff::Timestamp;

pub use self::{
    attempts::{Attempts, Dismissal, EndedAttempt},
    background_tests::BackgroundTests,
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
    pci::Function,
    redfish::Bmc,
    state::{CardWork, Progress, Record},
    vendor::{Holders, PATIENCE, VerifyError},
};

const POLL: Duration = Duration::from_millis(50);
/// Polling slows down to this interval, since one poll may read the whole PCI tree.
const LONGEST_POLL: Duration = Duration::from_secs(1);

/// What an attempt's thread has the engine journal and show before the thread takes its next step.
pub struct Checkpoint {
    pub progress: Progress,
    pub message: String,
    /// The processes that have the card open, and that the attempt is waiting for or terminating.
    pub holders: Vec<Holder>,
    /// How long until the next checkpoint is overdue. If absent, a step's usual time limit applies.
    pub limit: Option<Duration>,
}

/// The engine's answer to a `Checkpoint`.
#[derive(Default)]
pub struct Acknowledgement {
    /// Why the attempt should stop if the hardware is still untouched, such as a withdrawn approval or a journal that
    /// cannot be written.
    pub stop: Option<Cause>,
    /// The event was dismissed by force and the host is back in use, so nothing more may be taken down.
    pub is_abandoned: bool,
    /// The checkpoint could not be written to the journal, or was not written in time.
    pub is_unsaved: bool,
    /// How often the kernel has dropped messages, or why they cannot be read at all.
    pub overruns: Option<Result<u64, String>>,
    /// A fault that the kernel has reported since `Progress::listening` was set.
    pub relapse: Option<String>,
    /// The card that has had a fault of its own, where `relapse` may be the host's or a peer's.
    pub relapsed_card: Option<PciAddress>,
    /// The card or a peer, if the driver or the kernel is recovering it.
    pub recovering: Option<PciAddress>,
    /// The attempt's event, which the hooks are given.
    pub event: Option<RecoveryEvent>,
    /// The gate's latest assignment, for work on the whole node. The outer value is absent until the gate has been
    /// heard from, and the inner value is absent if the rollout has gone.
    pub assignment: Option<Option<Assignment>>,
    /// The bootstrap token with which a DPU joins its cluster.
    pub token: Option<Token>,
}

/// The engine, as an attempt's thread sees it.
pub trait Supervisor {
    /// Returns once the checkpoint is in the journal, and the engine has read every kernel message that came before it.
    fn checkpoint(&self, checkpoint: Checkpoint) -> Acknowledgement;
    /// Shows the current step on the event. Unlike `checkpoint`, this method adds nothing to the record and does not
    /// wait.
    fn progress(&self, _step: Step, _message: &str) {}
}

/// Why a step gave up.
pub enum Halt {
    /// The attempt was called off.
    Withdrawn(Cause),
    Failed(Cause),
    /// A failure that a heavier reset would not cure.
    Futile(Cause),
}

impl Halt {
    /// Returns a function for `map_err` that turns an error's text into a failure with this reason.
    pub fn failed(reason: StateReason) -> impl Fn(String) -> Self {
        move |message| Self::Failed(reason.because(message))
    }
}

/// The cause of an attempt that was cut short. `what` is a clause such as "the host rebooted".
pub fn interrupted(what: &str) -> Cause {
    StateReason::Interrupted.because(format!("{what} during the repair"))
}

/// A kind of work. Pausing, journalling, jobs, settling, hooks and the outcome are the same for all.
pub trait Task: Sized {
    /// Does what is left of the work, and returns the evidence that it has succeeded.
    fn carry_out(repair: &mut Repair<'_, Self>) -> Result<String, Halt>;
    /// Checks the hardware once, and returns the evidence that it works.
    fn inspect(repair: &Repair<'_, Self>) -> Result<String, VerifyError>;

    /// The processes that must close their device nodes before the hardware is written to.
    fn holders(repair: &Repair<'_, Self>) -> io::Result<Holders> {
        Ok(Holders { certain: repair.host.holders(&repair.present_nodes()?)?, possible: Vec::new() })
    }

    /// Starts the GPUs that run only while something has them open, so that they are running during the settling
    /// period.
    fn keep_running(_repair: &Repair<'_, Self>) -> Result<Vec<OpenNode>, VerifyError> {
        Ok(Vec::new())
    }

    /// The cards that the plan's tests put under load once the work is verified.
    fn cards_to_test(&self) -> Vec<Function> {
        Vec::new()
    }

    /// Checks a job that has reported success, before that success is journalled.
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
    evidence_folder: &'a Path,
    supervisor: &'a dyn Supervisor,
    pub record: Record,
    pub work: T,
    /// The engine's answer to the latest checkpoint.
    pub acknowledgement: Acknowledgement,
    /// When that answer came, on the host's steady clock.
    acknowledged_at: Duration,
}

/// What an attempt's thread works with.
pub struct Environment<'a> {
    pub host: &'a dyn Host,
    pub grant: &'a Grant,
    pub hooks: &'a Hooks,
    pub access: &'a Access,
    pub evidence_folder: &'a Path,
    pub supervisor: &'a dyn Supervisor,
}

/// Carries out an attempt, or what an earlier agent has left of it. `work` is the target of `record`.
pub fn run(environment: Environment<'_>, record: Record, work: impl Task) -> Outcome {
    let Environment { host, grant, hooks, access, evidence_folder, supervisor } = environment;
    let acknowledgement = Acknowledgement::default();
    let acknowledged_at = host.elapsed();
    Repair { host, grant, hooks, access, evidence_folder, supervisor, record, work, acknowledgement, acknowledged_at }
        .run()
}

impl<T: Task> Repair<'_, T> {
    fn run(mut self) -> Outcome {
        let result = T::carry_out(&mut self);
        // Work on a single card notes its own failure, in `CardWork::carry_out`.
        if self.record.card().is_none()
            && let Err(Halt::Failed(cause) | Halt::Futile(cause)) = &result
        {
            self.record.progress.failure = Some(cause.clone());
        }
        // The paused services are started before the tests and validation, which may need them, and after a failure too.
        let services = self.start_services(|_| true);
        let result = result.and_then(|evidence| self.test_under_load(evidence));
        let result = result.and_then(|evidence| self.validate().map(|()| evidence));
        let result = result.and_then(|evidence| self.await_recoveries().map(|()| evidence));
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

    /// Fails if a restarted agent must not go on with the attempt: it has already failed, or it had not yet touched the
    /// hardware.
    pub fn require_resumable(&self) -> Result<(), Halt> {
        if let Some(cause) = &self.record.progress.failure {
            return Err(Halt::Failed(cause.clone()));
        }
        if self.record.restarts > 0 && !self.record.progress.committed {
            return Err(Halt::Withdrawn(interrupted("the agent restarted")));
        }
        Ok(())
    }

    /// Journals that the hardware may be written to from here on. If the engine answers with a stop, the attempt is
    /// withdrawn instead.
    pub fn pass_point_of_no_return(&mut self, step: Step, message: &str) -> Result<(), Halt> {
        self.record.progress.committed = true;
        self.report(step, message);
        if let Some(cause) = self.acknowledgement.stop.take() {
            self.record.progress.committed = false;
            return Err(Halt::Withdrawn(cause));
        }
        Ok(())
    }

    /// Makes a checkpoint with a step's usual time limit.
    pub fn report(&mut self, step: Step, message: &str) {
        self.report_holders(step, message, Vec::new());
    }

    /// Shows a step that adds nothing to the record while the card is down, without a checkpoint if possible. Only a
    /// repair that is overdue can be abandoned, so the checkpoint is skipped if the last was answered less than half a
    /// step's time limit ago.
    fn show_step(&mut self, step: Step, message: &str) {
        if self.host.elapsed() - self.acknowledged_at < self.step_limit() / 2 {
            self.supervisor.progress(step, message);
        } else {
            self.report(step, message);
        }
    }

    fn report_holders(&mut self, step: Step, message: &str, holders: Vec<Holder>) {
        self.checkpoint(step, message, holders, None);
    }

    /// Makes a checkpoint before a wait of up to `limit`. From here the agent may stop, and the next agent will wait in
    /// its place.
    pub fn report_wait(&mut self, step: Step, message: &str, limit: Duration) {
        self.record.progress.can_be_left = true;
        self.checkpoint(step, message, Vec::new(), Some(limit));
    }

    /// Has the engine journal the attempt's progress, waits for its answer, and keeps that in `self.acknowledgement`.
    pub fn checkpoint(&mut self, step: Step, message: &str, holders: Vec<Holder>, limit: Option<Duration>) {
        self.record.progress.step = step;
        let progress = self.record.progress.clone();
        let acknowledgement =
            self.supervisor.checkpoint(Checkpoint { progress, message: message.into(), holders, limit });
        // An answer without the event leaves the last known one in place, for the hooks.
        self.acknowledgement =
            Acknowledgement { event: acknowledgement.event.or(self.acknowledgement.event.take()), ..acknowledgement };
        self.acknowledged_at = self.host.elapsed();
    }

    /// Obeys the latest acknowledgement. An abandoned attempt fails unless its reset is done, and a stop withdraws the
    /// attempt while the hardware is untouched.
    pub fn stop_if_asked(&mut self) -> Result<(), Halt> {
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

    /// Writes to a sysfs control file. An error names the file and the value.
    pub fn write(&self, control: Control<'_>, value: &str) -> Result<(), String> {
        self.host
            .write(self.grant, control, value)
            .map_err(|error| format!("writing {value:?} to {control} failed: {error}"))
    }

    fn method(&self) -> crate::pci::Method {
        self.record.method().clone()
    }

    pub fn step_limit(&self) -> Duration {
        self.record.step_limit()
    }

    /// The time on the host's steady clock that is `seconds` after `start`. `start` is a time of day, since the wait
    /// may have begun under an earlier agent.
    pub fn deadline_from(&self, start: Timestamp, seconds: u32) -> Duration {
        let spent = Duration::try_from(clock::now().duration_since(start)).unwrap_or_default();
        self.host.elapsed() + Duration::from_secs(seconds.into()).saturating_sub(spent)
    }

    fn bmc(&self, secret: &str) -> Result<Bmc, String> {
        self.access.bmc(self.host, secret)
    }

    /// Retries `operation` until it succeeds or its time runs out, and then returns its last result.
    pub fn retry<R>(&self, operation: impl Fn(&Self) -> Result<R, String>) -> Result<R, String> {
        // After a boot, the kernel may still be finding the host's devices.
        let patience = if self.record.rebooted { Duration::MAX } else { PATIENCE };
        let deadline = self.host.elapsed() + patience.min(self.step_limit());
        let mut pauses = 0;
        loop {
            match operation(self) {
                Err(_) if self.host.elapsed() < deadline => self.host.sleep(backoff(POLL / 4, pauses, LONGEST_POLL)),
                result => return result,
            }
            pauses += 1;
        }
    }

    pub fn run_hook(&mut self, hook: Hook, step: Step) -> Result<(), String> {
        if !self.hooks.has(hook) {
            return Ok(());
        }
        self.report(step, &format!("running the {hook} hook"));
        let event = self
            .acknowledgement
            .event
            .as_ref()
            .ok_or_else(|| format!("the {hook} hook was not run: its event is gone"))?;
        run_hook_until_done(self.host, self.hooks, hook, event, self.step_limit())
    }
}

/// Runs a hook again and again until it is done, has failed, or has used up `limit` over all its runs.
pub fn run_hook_until_done(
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
            Answer::Later(why) | Answer::TimedOut(why) => {
                return Err(format!("with {} s allowed, {why}", limit.as_secs()));
            }
            Answer::Failed(why) => return Err(why),
        }
    }
}

#[cfg(test)]
mod tests;

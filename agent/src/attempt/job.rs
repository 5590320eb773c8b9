//! Work that goes on without the agent: a tool that must not be killed, or a BMC's task.
//!
//! Such a job is journalled before it is started, and is never started twice. A restarted agent waits for its end.

use std::time::Duration;

use defib_common::{
    clock,
    resources::{StateReason, Step},
};

use super::{Halt, Repair, Task};
use crate::{
    host::{JobKind, JobState},
    redfish::Task as BmcTask,
    state::{Handle, Pending, Proof},
    vendor::tool::{Invocation, Tool},
};

const JOB_POLL: Duration = Duration::from_millis(100);
const BMC_PAUSE: Duration = Duration::from_secs(2);

impl Proof {
    fn is_met_by(&self, output: &str) -> bool {
        let is_printed = |text: &String| output.contains(text);
        (self.success.is_empty() || self.success.iter().any(is_printed)) && self.confirmations.iter().all(is_printed)
    }
}

/// What one poll of a program or of a BMC's task has found.
enum JobStatus {
    Running {
        percent: Option<u8>,
        /// How long to wait before the next poll.
        pause: Duration,
    },
    /// The BMC has not told the task's state. It may still be writing, so the host is held until the deadline.
    Unknown(String),
    Ended(Result<(), String>),
}

/// The last percentage that a tool's progress bar has shown.
fn percent_in(output: &str) -> Option<u8> {
    let (before_sign, _) = output.rsplit_once('%')?;
    let number = before_sign.trim_end().rsplit(|character: char| !character.is_ascii_digit()).next()?;
    number.parse().ok().filter(|&percent| percent <= 100)
}

impl Pending {
    fn failure(&self, why: &str) -> Halt {
        let reason = if self.step == Step::Flash { StateReason::FlashFailed } else { StateReason::ResetFailed };
        Halt::Failed(reason.because(format!("{} failed: {why}", self.doing)))
    }
}

impl<T: Task> Repair<'_, T> {
    /// Journals a job that is about to start. Fails if the journal cannot be written, since a restarted agent would
    /// then start the job again.
    pub(super) fn record_job_start(&mut self, step: Step, doing: String, handle: Handle) -> Result<(), Halt> {
        self.record.progress.pending = Some(Pending { step, doing: doing.clone(), started_at: clock::now(), handle });
        self.report(step, &doing);
        if self.acknowledgement.is_unsaved {
            let why = format!("the journal cannot be written, so {doing} was not begun");
            return Err(Halt::Failed(StateReason::JournalUnwritable.because(why)));
        }
        self.stop_if_asked()
    }

    /// Runs a vendor's firmware tool as a job, and waits for its end.
    pub(super) fn run_job(
        &mut self,
        step: Step,
        doing: String,
        tool: &dyn Tool,
        invocation: Invocation,
    ) -> Result<(), Halt> {
        let success = invocation.success.iter().map(ToString::to_string).collect();
        self.run_program(
            step,
            doing,
            tool.program(),
            &invocation.arguments,
            Proof { success, confirmations: Vec::new() },
        )
    }

    /// Runs a program as a job, and waits for its end.
    pub(super) fn run_program(
        &mut self,
        step: Step,
        doing: String,
        program: &str,
        arguments: &[String],
        proof: Proof,
    ) -> Result<(), Halt> {
        let host = self.host;
        let grant = self.grant;
        let kind = if step == Step::Flash { JobKind::Flash } else { JobKind::Reset };
        self.run_as_job(step, doing, program, proof, |name| host.start_job(grant, name, kind, program, arguments))
    }

    /// Journals a job, calls `start` with the job's name, and waits for the job's end. `doing` describes the job on the
    /// event.
    pub fn run_as_job(
        &mut self,
        step: Step,
        doing: String,
        program: &str,
        proof: Proof,
        start: impl FnOnce(&str) -> std::io::Result<()>,
    ) -> Result<(), Halt> {
        let name = format!("{}-{:08x}", self.record.event_id, fastrand::u32(..));
        self.record_job_start(step, doing, Handle::Job { name: name.clone(), program: program.into(), proof })?;
        start(&name).map_err(|error| self.pending_failure(&format!("{program} was not started: {error}")))?;
        self.await_pending()
    }

    pub(super) fn pending_failure(&self, why: &str) -> Halt {
        match &self.record.progress.pending {
            Some(pending) => pending.failure(why),
            None => Halt::Failed(StateReason::Interrupted.because(why)),
        }
    }

    /// Waits for the journalled job, if there is one, and notes in the record what the job has achieved.
    pub fn await_pending(&mut self) -> Result<(), Halt> {
        let Some(pending) = self.record.progress.pending.clone() else { return Ok(()) };
        let timeouts = &self.record.policy.timeouts;
        let allowed_seconds =
            if pending.step == Step::Flash { timeouts.reflash_seconds } else { timeouts.reset_seconds };
        let deadline = self.deadline_from(pending.started_at, allowed_seconds);
        let mut has_reported = false;
        let mut reported_percent = None;
        let result = loop {
            let left = deadline.saturating_sub(self.host.elapsed());
            let (percent, pause) = match self.job_status(&pending.handle) {
                JobStatus::Ended(result) => break result,
                JobStatus::Unknown(why) if left.is_zero() => break Err(format!("its result is unknown: {why}")),
                JobStatus::Unknown(_) => (None, BMC_PAUSE),
                JobStatus::Running { percent, pause } => (percent.map(|percent| percent / 10 * 10), pause),
            };
            // Past the deadline no more progress is reported, so the engine reports the attempt as overdue.
            if !has_reported || (percent > reported_percent && !left.is_zero()) {
                let suffix = percent.map(|percent| format!(": {percent}%")).unwrap_or_default();
                self.report_wait(pending.step, &format!("{}{suffix}", pending.doing), left);
                has_reported = true;
                reported_percent = percent;
            }
            self.host.sleep(pause);
        };
        let result = result.and_then(|()| T::confirm_job(self, pending.step));
        let progress = &mut self.record.progress;
        progress.can_be_left = false;
        result.map_err(|why| pending.failure(&why))?;
        progress.pending = None;
        if pending.step == Step::Flash {
            progress.flashed += 1;
        } else {
            progress.reset_done = true;
        }
        Ok(())
    }

    fn job_status(&self, handle: &Handle) -> JobStatus {
        match handle {
            Handle::Job { name, program, proof } => self.program_status(name, program, proof),
            Handle::Task { path: None, .. } => JobStatus::Unknown("the BMC's answer was lost".into()),
            Handle::Task { secret, path: Some(path) } => match self.bmc(secret).and_then(|bmc| bmc.task(path)) {
                Ok(BmcTask::Running { percent, ask_again }) => JobStatus::Running { percent, pause: ask_again },
                Ok(BmcTask::Completed) => JobStatus::Ended(Ok(())),
                Ok(BmcTask::Failed(why)) => JobStatus::Ended(Err(why)),
                Err(why) => JobStatus::Unknown(why),
            },
        }
    }

    fn program_status(&self, name: &str, program: &str, proof: &Proof) -> JobStatus {
        let job = match self.host.job() {
            Ok(Some(job)) if job.name == name => job,
            Ok(_) => return JobStatus::Ended(Err(format!("there is no record that {program} ran"))),
            // The job may be running, and nothing else may touch the card until its state is known.
            Err(_) => return JobStatus::Running { percent: None, pause: BMC_PAUSE },
        };
        let one_line_output = job.exit.output.split_whitespace().collect::<Vec<_>>().join(" ");
        let ending = self.without_password(&job.exit);
        JobStatus::Ended(match job.state {
            JobState::Running => return JobStatus::Running { percent: percent_in(&job.exit.output), pause: JOB_POLL },
            JobState::Lost => Err(format!("{program} was killed, or never started, so its result is unknown")),
            JobState::Ended if job.exit.code != Some(0) => Err(format!("{program} {ending}")),
            JobState::Ended if proof.is_met_by(&one_line_output) => Ok(()),
            JobState::Ended => Err(format!("{program} did not report success, and {ending}")),
        })
    }

    /// Describes how a tool ended, with the AMC's password masked: a tool may repeat its arguments in an error.
    fn without_password(&self, exit: &crate::host::Exit) -> String {
        let secret = self.record.card().and_then(|work| work.flash.as_ref()?.amc_secret.as_ref());
        let login = secret.and_then(|name| self.access.secrets.open(name).and_then(|secret| secret.login()).ok());
        let output = login.map_or(exit.output.clone(), |login| exit.output.replace(&login.password, "(password)"));
        crate::host::Exit::new(exit.code, output.as_bytes()).to_string()
    }

    /// Fails unless it is certain that no job is running. A job can outlive the journal that knew of it, and a reset in
    /// the middle of a flash would kill the card.
    pub fn require_no_running_job(&self) -> Result<(), Halt> {
        let refused = |why: String| Err(Halt::Failed(StateReason::NodeBusy.because(why)));
        match self.host.job() {
            Ok(Some(job)) if job.state == JobState::Running => {
                refused(format!("the flash {} is still running", job.name))
            }
            Ok(_) => Ok(()),
            Err(error) => refused(format!("cannot tell whether a flash is running: {error}")),
        }
    }
}

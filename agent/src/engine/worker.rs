//! The threads that do what may block: one repair, and a check for each device that needs one.

use std::{
    io,
    sync::{Arc, atomic::AtomicBool, mpsc},
    time::Duration,
};

use defib_common::{
    PciAddress,
    resources::{AttemptResult, Cause, Order, StateReason, Step},
};

use super::{Setup, preflights::News};
use crate::{
    attempt::{
        Acknowledgement, Check, Checkpoint, Outcome, Record, Supervisor, {self},
    },
    detect::{Fault, HealthSample},
    firmware::Reading,
    grant::Grant,
    threads,
    vendor::{GpuStates, VerifyError},
};

/// If the engine takes longer than this to answer, its disk has hung, and a slot must not stay off for that.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

pub enum Report {
    Checkpoint(Box<Checkpoint>, mpsc::Sender<Acknowledgement>),
    Repaired(Outcome),
    Progress(Step, String),
    Checked {
        address: PciAddress,
        started: Duration,
        result: Result<String, String>,
    },
    /// With the flag that its thread was given.
    Preflight(Arc<AtomicBool>, News),
    Read(Vec<(PciAddress, Reading)>),
    Sampled(PciAddress, HealthSample),
    GpuStates(GpuStates),
    /// A fault that named no GPU, and the GPUs that turn out to have one.
    Culprits(Fault, Vec<(PciAddress, VerifyError)>),
}

/// Hands a report to the engine's thread.
pub type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

/// The running repair's thread. Times are on the host's steady clock.
pub struct Worker {
    /// When the next report is due.
    pub deadline: Duration,
    pub is_overdue: bool,
    /// What it last said that it was doing.
    pub doing: String,
    /// Why it should stop, if it still can.
    pub stop: Option<Cause>,
    /// An order to dismiss its event, which waits for it to stop.
    pub dismissal: Option<Cause>,
    pub waiting: Option<mpsc::Sender<Acknowledgement>>,
}

/// A running check's thread.
pub struct Checker {
    pub started: Duration,
    pub deadline: Duration,
    /// A fault that the kernel has reported since it began.
    pub relapse: Option<String>,
    /// As `Listener::hearing` had it then.
    pub overruns: Result<u64, String>,
    /// The `replaced` order that asked for it.
    pub order: Option<Order>,
}

/// When to try again what has failed, on the host's steady clock.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    pub until: Option<Duration>,
}

impl Backoff {
    /// The longest pause for what may involve a password: a BMC locks an account that keeps giving a wrong one.
    pub const LOGIN: Duration = Duration::from_secs(300);

    pub fn fail(&mut self, clock: Duration, longest: Duration) {
        self.until = Some(clock + longest.min(Duration::from_secs(1 << self.failures.min(16))));
        self.failures += 1;
    }

    pub fn is_over(&self, clock: Duration) -> bool {
        self.until.is_none_or(|until| clock >= until)
    }
}

struct Line(Reporter);

impl Supervisor for Line {
    fn progress(&self, step: Step, message: &str) {
        (self.0)(Report::Progress(step, message.into()));
    }

    fn checkpoint(&self, checkpoint: Checkpoint) -> Acknowledgement {
        let (sender, answer) = mpsc::channel();
        (self.0)(Report::Checkpoint(checkpoint.into(), sender));
        match threads::receive(&answer, ANSWER_LIMIT) {
            Ok(heard) => heard,
            Err(mpsc::RecvTimeoutError::Timeout) => Acknowledgement {
                stop: Some(StateReason::JournalUnwritable.because("the journal was not written in time")),
                is_unsaved: true,
                ..Acknowledgement::default()
            },
            // The agent has stopped while this waited for a flash, and what follows is for the next agent to do.
            Err(mpsc::RecvTimeoutError::Disconnected) => loop {
                threads::sleep(ANSWER_LIMIT);
            },
        }
    }
}

impl Worker {
    pub fn spawn(setup: &Setup, grant: Grant, record: Record) -> io::Result<Self> {
        let Setup { host, hooks, access, reporter, .. } = setup.clone();
        let line = Line(reporter);
        let deadline = host.elapsed() + Duration::from_secs(record.policy.timeouts.reset_seconds.into());
        threads::spawn("repair", move || {
            let outcome = attempt::run(&*host, &grant, &hooks, &access, &line, record);
            (line.0)(Report::Repaired(outcome));
        })?;
        Ok(Self { deadline, is_overdue: false, doing: "starting".into(), stop: None, dismissal: None, waiting: None })
    }
}

pub fn not_started(why: String) -> Outcome {
    Outcome {
        result: AttemptResult::Withdrawn,
        cause: StateReason::Withdrawn.because(why),
        touched_hardware: false,
        is_futile: false,
    }
}

impl Checker {
    pub fn spawn(setup: &Setup, check: Check, order: Option<Order>, overruns: Result<u64, String>) -> io::Result<Self> {
        let (host, hooks, reporter) = (setup.host.clone(), setup.hooks.clone(), setup.reporter.clone());
        let (address, started) = (check.device.address(), host.elapsed());
        let deadline = started + check.limit();
        threads::spawn("check", move || {
            reporter(Report::Checked { address, started, result: check.run(&*host, &hooks) });
        })?;
        Ok(Self { started, deadline, relapse: None, order, overruns })
    }
}

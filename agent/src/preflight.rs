//! Prepares what an attempt will need, such as its files and a login to the BMC, in the background and before any
//! drain.

use std::{
    any::Any,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use defib_common::resources::{Cause, StateReason};

use crate::{
    background::{Job, Outbox, Report, Retry},
    setup::Setup,
};

/// A retry shows no progress for this long, so that one which fails again at once leaves the last error on show.
const QUIET_RETRY: Duration = Duration::from_secs(2);

/// A preparation that can fail for a reason outside the card. It is tried until it passes, for as long as it is wanted.
pub trait Preflight: PartialEq + Send + Sync + 'static {
    type Output: Send + 'static;
    /// What an event says while it waits for this preflight.
    const WAITING_MESSAGE: &str;
    /// The reason that an event gives when this preflight has failed.
    const FAILURE: StateReason = StateReason::Refused;
    /// The longest pause between two tries.
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    fn run(&self, setup: &Setup, progress: &dyn Fn(String), cancel: &AtomicBool) -> Result<Self::Output, String>;

    /// Whether this run, with its output if it has passed, will do for `wanted`.
    fn serves(&self, wanted: &Self, _output: Option<&Self::Output>) -> bool {
        self == wanted
    }

    /// Called once the output is in use.
    fn log_success(&self) {}
}

type AnyOutput = Box<dyn Any + Send>;

/// A `Preflight` of any type.
pub trait AnyPreflight: Any + Send + Sync {
    fn run_any(&self, setup: &Setup, progress: &dyn Fn(String), cancel: &AtomicBool) -> Result<AnyOutput, String>;
    fn serves_any(&self, wanted: &dyn Any, output: Option<&AnyOutput>) -> bool;
    fn waiting_cause(&self) -> Cause;
    fn failure_reason(&self) -> StateReason;
    fn longest_pause(&self) -> Duration;
    fn on_success(&self);
}

impl<P: Preflight> AnyPreflight for P {
    fn run_any(&self, setup: &Setup, progress: &dyn Fn(String), cancel: &AtomicBool) -> Result<AnyOutput, String> {
        Ok(Box::new(self.run(setup, progress, cancel)?))
    }

    fn serves_any(&self, wanted: &dyn Any, output: Option<&AnyOutput>) -> bool {
        wanted.downcast_ref().is_some_and(|wanted| self.serves(wanted, output.and_then(|output| output.downcast_ref())))
    }

    fn waiting_cause(&self) -> Cause {
        StateReason::Preparing.because(P::WAITING_MESSAGE)
    }

    fn failure_reason(&self) -> StateReason {
        P::FAILURE
    }

    fn longest_pause(&self) -> Duration {
        P::LONGEST_PAUSE
    }

    fn on_success(&self) {
        self.log_success();
    }
}

/// The preflights that are wanted now.
#[derive(Default)]
pub struct Wanted(Vec<Arc<dyn AnyPreflight>>);

impl Wanted {
    pub fn add(&mut self, preflight: impl Preflight) {
        self.0.push(Arc::new(preflight));
    }
}

/// What a preflight's thread sends to the agent's thread.
enum Message {
    Progress(String),
    Done(Result<AnyOutput, String>),
}

/// One preflight, over all its tries. Times are on the host's steady clock.
struct Run {
    preflight: Arc<dyn AnyPreflight>,
    job: Option<Job<Message>>,
    started: Duration,
    result: Result<AnyOutput, Cause>,
    retry: Retry,
}

impl Run {
    fn serves(&self, wanted: &dyn AnyPreflight) -> bool {
        self.preflight.serves_any(wanted, self.result.as_ref().ok())
    }

    fn awaits_try(&self) -> bool {
        self.job.is_none() && self.result.is_err()
    }

    fn start(&mut self, setup: &Setup) {
        let preflight = self.preflight.clone();
        let job_setup = setup.clone();
        let work = move |outbox: &Outbox<Message>| {
            let progress = |text| outbox.send(Message::Progress(text));
            Message::Done(preflight.run_any(&job_setup, &progress, outbox.cancel_flag()))
        };
        self.started = setup.host.elapsed();
        match setup.background.start("preflight", work) {
            Ok(job) => self.job = Some(job),
            Err(error) => self.result = Err(StateReason::Preparing.because(format!("cannot start a thread: {error}"))),
        }
    }

    fn handle(&mut self, message: Message, clock: Duration) {
        let spent = clock - self.started;
        match message {
            Message::Progress(_) if self.retry.until.is_some() && spent < QUIET_RETRY => {}
            Message::Progress(text) => self.result = Err(StateReason::Preparing.because(text)),
            Message::Done(result) => {
                if result.is_ok() {
                    self.preflight.on_success();
                }
                // A large file that keeps failing its checksum must not keep the network busy.
                let extra_pause = if spent > QUIET_RETRY { spent * 10 } else { Duration::ZERO };
                self.retry.fail(clock + extra_pause, self.preflight.longest_pause());
                self.job = None;
                self.result = result.map_err(|why| self.preflight.failure_reason().because(why));
            }
        }
    }
}

/// The preflights that are running, waiting for a retry, or have passed.
#[derive(Default)]
pub struct Preflights {
    runs: Vec<Run>,
    has_changed: bool,
}

impl Preflights {
    /// Starts the preflights that are due, and cancels those that are not wanted any more.
    pub fn run(&mut self, wanted: Wanted, setup: &Setup) {
        self.runs.retain(|run| wanted.0.iter().any(|preflight| run.serves(&**preflight)));
        for preflight in wanted.0 {
            if !self.runs.iter().any(|run| run.serves(&*preflight)) {
                let result = Err(preflight.waiting_cause());
                self.runs.push(Run { preflight, job: None, started: Duration::ZERO, result, retry: Retry::default() });
                self.has_changed = true;
            }
        }
        let clock = setup.host.elapsed();
        for run in &mut self.runs {
            if run.awaits_try() && run.retry.is_over(clock) {
                run.start(setup);
            }
        }
    }

    /// The output of a preflight that has passed. The error says what the preflight is doing, or why it has failed.
    pub fn output<P: Preflight>(&self, preflight: &P) -> Result<&P::Output, Cause> {
        let run = self.runs.iter().find(|run| run.serves(preflight)).ok_or_else(|| preflight.waiting_cause())?;
        run.result.as_ref().map_err(Cause::clone)?.downcast_ref().ok_or_else(|| preflight.waiting_cause())
    }

    /// When the next retry is due, on the host's steady clock.
    pub fn next_retry(&self) -> Option<Duration> {
        self.runs.iter().filter(|run| run.awaits_try()).filter_map(|run| run.retry.until).min()
    }

    pub fn receive(&mut self, report: &mut Report, clock: Duration) {
        for run in &mut self.runs {
            if let Some(message) = run.job.as_ref().and_then(|job| job.open(report)) {
                run.handle(message, clock);
                self.has_changed = true;
            }
        }
    }

    /// Forgets the failures, so that those preflights run again at once. Use this when a tool, a secret or a source may
    /// have been mended.
    pub fn retry_failed(&mut self) {
        self.runs.retain(|run| !run.awaits_try());
        self.has_changed = true;
    }

    /// Forgets every result, so that the preflights run again. Use this when one that has passed may no longer hold, as
    /// after a failed flash.
    pub fn repeat_all(&mut self) {
        self.runs.retain(|run| run.job.is_some());
        self.has_changed = true;
    }

    /// Whether any output or error has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{simulator::Platform, test_node::TestNode};

    /// Passes once the file of this name is in the firmware root.
    #[derive(PartialEq)]
    struct Exists(std::path::PathBuf);

    impl Preflight for Exists {
        type Output = u64;
        const WAITING_MESSAGE: &str = "looking";

        fn run(&self, _: &Setup, _: &dyn Fn(String), _: &AtomicBool) -> Result<u64, String> {
            self.0.metadata().map(|file| file.len()).map_err(|_| "it is missing".into())
        }
    }

    #[test]
    fn a_preflight_is_tried_again_after_a_pause_and_forgotten_once_unwanted() {
        let test = TestNode::new(Platform::Intel);
        let (path, setup, mut preflights) = (test.folder.path().join("file"), &test.node.setup, Preflights::default());
        let want = |preflights: &mut Preflights| {
            let mut wanted = Wanted::default();
            wanted.add(Exists(path.clone()));
            preflights.run(wanted, setup);
        };
        let output = |preflights: &Preflights| preflights.output(&Exists(path.clone())).copied();

        want(&mut preflights);
        assert_eq!(output(&preflights), Err(StateReason::Preparing.because("looking")));
        preflights.receive(&mut test.next_report(), test.node.clock());
        assert_eq!(output(&preflights), Err(StateReason::Refused.because("it is missing")));

        std::fs::write(&path, "four").unwrap();
        want(&mut preflights);
        let retry = preflights.next_retry().expect("it was tried again without a pause");
        test.pass_time(retry);
        want(&mut preflights);
        preflights.receive(&mut test.next_report(), test.node.clock());
        assert_eq!(output(&preflights), Ok(4));

        preflights.run(Wanted::default(), setup);
        assert!(output(&preflights).is_err());
    }
}

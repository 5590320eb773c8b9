//! Runs the tests that belong to no repair: those of a first start, the periodic ones, and those that someone asks for.
//! They need no grant, since they change nothing, and they give way to any work.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress, clock,
    resources::{NodeStatus, Policy, RequestSpec, RunningTest, TestKind, TestOutcome, TestResult, TestTrigger, Tests},
    socket::Refusal,
    text::printable,
};
use jiff::Timestamp;

use super::Checks;
use crate::{
    background::{Job, Report},
    detect::{FaultDetector, SeenFault},
    load_test::{KernelLog, LoadTests, TestRun},
    node_state::NodeState,
    state::{DeviceRecord, TestState},
};

/// How long a card that was in use is left alone, as a share of the plan's period, and at most.
const PAUSES_PER_PERIOD: u32 = 12;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A new node gets its driver and its OpenCL runtime some time after its agent has started.
const RUNTIME_INSTALL_LIMIT: Duration = Duration::from_secs(3600);
/// Long enough for a scheduled test to end, and for the request that it made way for to be handled again.
const RESERVATION: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct BackgroundTests {
    running: BTreeMap<PciAddress, Running>,
    /// When each card that was in use is tried again, on the host's steady clock.
    postponed: BTreeMap<PciAddress, Duration>,
    /// No scheduled test starts before this time, since a requested one is waiting for its turn.
    reserved_until: Duration,
}

struct Running {
    job: Job<Message>,
    trigger: TestTrigger,
    progress: RunningTest,
    users: Vec<String>,
    /// `Listener::overruns` when the tests began.
    overruns: Result<u64, String>,
    fault: Option<SeenFault>,
    /// The card's state before the tests, whose schedule is put back if they give way.
    before: TestState,
}

enum Message {
    Progress(RunningTest),
    Done(TestRun),
}

/// A power cut or a killed agent looks the same as a card that takes its host down, so the card is not blamed.
fn interrupted(kind: TestKind, trigger: TestTrigger) -> TestResult {
    let (started_at, message) = (clock::now(), "the agent or its host went down during the test".into());
    let outcome = TestOutcome::CouldNotTest;
    TestResult { kind, trigger, outcome, message, figures: None, slow: None, started_at, finished_at: started_at }
}

/// Why the card is due for tests, if it is.
fn due(tests: &TestState, settings: &Tests, now: Timestamp) -> Option<TestTrigger> {
    // A clock that was set back must not put the next test off.
    let has_period_passed =
        |last: Timestamp| now.duration_since(last).as_secs().abs() >= settings.period_seconds.into();
    if tests.is_new && !settings.first_start.is_empty() {
        Some(TestTrigger::FirstStart)
    } else if !settings.periodic.is_empty() && tests.last_scheduled.is_none_or(has_period_passed) {
        Some(TestTrigger::Periodic)
    } else {
        None
    }
}

impl BackgroundTests {
    /// Stops the tests that are in the way or have caused a fault. Then starts the next that is due, if `may_start`. One
    /// card is tested at a time, so that the cards share neither power nor their link to the host.
    pub fn review(
        &mut self,
        node: &mut NodeState,
        detector: &mut FaultDetector,
        checks: &Checks,
        may_start: bool,
        now: Timestamp,
    ) {
        self.record_interrupted(node, detector, now);
        for (&address, running) in &mut self.running {
            if !running.job.is_cancelled() && !checks.is_running(address) {
                running.fault = detector.take_first_fault(address);
            }
            let is_in_the_way = checks.is_running(address) || checks.card_under_test().is_some();
            if running.fault.is_some() || is_in_the_way || node.is_stopping {
                running.job.cancel();
            }
            // The agent may be gone before the thread has ended.
            if node.is_stopping {
                running.restore_schedule(node, address);
            }
        }
        let is_draining = node.events.open().any(|tracked| tracked.event.drain_started_at.is_some());
        let is_host_busy = is_draining || !self.running.is_empty() || checks.card_under_test().is_some();
        let is_request_waiting = node.clock() < self.reserved_until;
        if !may_start || is_host_busy || is_request_waiting || node.setup.dry_run || !node.spec.are_rollouts_known {
            return;
        }
        let next = node.devices.present().find_map(|device| {
            let policy = &node.policy_of(device.info.address())?.policy;
            let trigger = due(&device.tests, policy.tests.as_ref()?, now)?;
            self.is_available(node, detector, device).then(|| (device.info.address(), trigger, policy.clone()))
        });
        let Some((address, trigger, policy)) = next else { return };
        let kinds = policy.tests.iter().flat_map(|tests| tests.kinds_for(trigger)).copied().collect();
        if let Err(why) = self.start(node, detector, address, trigger, kinds, policy) {
            return tracing::warn!(device = %address, "{why}");
        }
        // The schedule moves on at the start, so that a test which takes the host down is not run again at every boot.
        if let Some(tests) = node.devices.tests_mut(address) {
            tests.is_new &= trigger != TestTrigger::FirstStart;
            tests.last_scheduled = Some(now);
        }
    }

    /// Records the tests that the last agent began, and did not see the end of.
    fn record_interrupted(&self, node: &mut NodeState, detector: &mut FaultDetector, now: Timestamp) {
        for address in node.devices.addresses().into_iter().filter(|address| !self.running.contains_key(address)) {
            if let Some(result) = node.devices.tests_mut(address).and_then(|tests| tests.if_interrupted.take()) {
                detector.record_tests(node, &[(address, TestResult { finished_at: now, ..result })], &[], now);
            }
        }
    }

    fn is_available(&self, node: &NodeState, detector: &FaultDetector, device: &DeviceRecord) -> bool {
        let address = device.info.address();
        device.info.function.is_testable()
            && device.info.function.driver.is_some()
            && device.dismissed.is_none()
            && !detector.is_recovering(address)
            // A card that is quarantined as slow can clear itself only by another test.
            && node.events.open_for(address).is_none_or(|tracked| tracked.rests_on_findings())
            && self.postponed.get(&address).is_none_or(|until| node.clock() >= *until)
    }

    /// Starts the test that a person has asked for. Returns `None` until a scheduled test has given way.
    pub fn request(
        &mut self,
        node: &mut NodeState,
        detector: &mut FaultDetector,
        checks: &Checks,
        address: PciAddress,
        request: &RequestSpec,
    ) -> Option<Result<String, String>> {
        let Some(device) = node.devices.get(address) else {
            return Some(Err(Refusal::no_such_device(address).to_string()));
        };
        let refusal = match self.running.values().next() {
            Some(running) if running.trigger == TestTrigger::Requested => {
                Some("cannot be tested until this host's running test ends")
            }
            Some(scheduled) => {
                scheduled.job.cancel();
                self.reserved_until = node.clock() + RESERVATION;
                return None;
            }
            None if !device.info.function.is_testable() => Some("is no GPU or accelerator, so it has no test"),
            None if !device.info.present => Some("is not on the bus"),
            None if node.setup.dry_run => Some("is not tested in a dry run"),
            None if node.repair.is_some() || checks.is_running(address) || checks.card_under_test().is_some() => {
                Some("cannot be tested until the running repair or check ends")
            }
            None => None,
        };
        if let Some(why) = refusal {
            return Some(Err(format!("{address} {why}")));
        }
        let kind = request.test.map_or(TestKind::Quick, |test| test.kind);
        let mut policy = node.policy_or_default(address);
        if let Some(seconds) = request.test.and_then(|test| test.seconds) {
            policy.tests.get_or_insert_default().long_seconds = seconds;
        }
        let started = self.start(node, detector, address, TestTrigger::Requested, vec![kind], policy);
        if let Some(running) = self.running.get_mut(&address) {
            running.users.extend(request.requested_by.iter().map(|name| printable(name, 100)));
        }
        Some(
            started
                .map(|()| format!("the {kind} test of {address} has begun; its result will be the device's lastTest")),
        )
    }

    fn start(
        &mut self,
        node: &mut NodeState,
        detector: &mut FaultDetector,
        address: PciAddress,
        trigger: TestTrigger,
        kinds: Vec<TestKind>,
        policy: Policy,
    ) -> Result<(), String> {
        let (Some(device), Some(&kind)) = (node.devices.get(address), kinds.first()) else { return Ok(()) };
        let progress = RunningTest { kind, percent: 0 };
        let host = node.setup.host.clone();
        let card = device.info.function.clone();
        let job = node.setup.background.start("test", move |outbox| {
            let mut last_sent = progress;
            let mut observer = |progress| {
                if std::mem::replace(&mut last_sent, progress) != progress {
                    outbox.send(Message::Progress(progress));
                }
                outbox.is_cancelled().then(|| "the agent needed the card for something else".into())
            };
            Message::Done(LoadTests { card: &card, kinds: &kinds, trigger, policy: &policy }.run(&*host, &mut observer))
        });
        let job = job.map_err(|error| format!("cannot start a thread: {error}"))?;
        // Only a fault from here on counts against the card.
        detector.take_first_fault(address);
        let overruns = detector.listener().overruns();
        let before = device.tests.clone();
        if let Some(tests) = node.devices.tests_mut(address) {
            tests.if_interrupted = Some(interrupted(kind, trigger));
        }
        self.running
            .insert(address, Running { job, trigger, progress, users: Vec::new(), overruns, fault: None, before });
        Ok(())
    }

    /// Stops every test, for a repair that is about to begin. The repair waits for a test's process as for any holder.
    pub fn cancel_all(&self) {
        for running in self.running.values() {
            running.job.cancel();
        }
    }

    pub fn receive(&mut self, node: &mut NodeState, detector: &mut FaultDetector, report: &mut Report, now: Timestamp) {
        let mut jobs = self.running.iter_mut();
        let Some((message, address, running)) =
            jobs.find_map(|(address, running)| Some((running.job.open(report)?, *address, running)))
        else {
            return;
        };
        match message {
            Message::Progress(progress) => running.progress = progress,
            Message::Done(run) => self.end(node, detector, address, run, now),
        }
    }

    fn end(
        &mut self,
        node: &mut NodeState,
        detector: &mut FaultDetector,
        address: PciAddress,
        mut run: TestRun,
        now: Timestamp,
    ) {
        let Some(mut running) = self.running.remove(&address) else { return };
        if let Some(tests) = node.devices.tests_mut(address) {
            tests.if_interrupted = None;
        }
        // Once the test was told to stop, a fault may be the repair's doing, and is the check's to take.
        if !running.job.is_cancelled() {
            running.fault = detector.take_first_fault(address);
        }
        let has_given_way = run.has_given_way && running.trigger != TestTrigger::Requested;
        let is_too_early = running.trigger == TestTrigger::FirstStart
            && node.clock() < RUNTIME_INSTALL_LIMIT
            && run.results.iter().all(|result| result.outcome == TestOutcome::CouldNotTest);
        if (has_given_way || is_too_early) && running.fault.is_none() {
            running.restore_schedule(node, address);
            let period = node.policy_or_default(address).tests.unwrap_or_default().period_seconds;
            let pause = (Duration::from_secs(period.into()) / PAUSES_PER_PERIOD).min(LONGEST_PAUSE);
            self.postponed.insert(address, node.clock() + pause);
            // Why a new card cannot be tested is recorded once, and not at every try.
            if has_given_way || running.before.last.is_some() {
                return;
            }
        }
        KernelLog::judge(running.fault.take(), &running.overruns, &detector.listener().overruns()).apply_to(&mut run);
        let results: Vec<_> = run.results.into_iter().map(|result| (address, result)).collect();
        detector.record_tests(node, &results, &running.users, now);
    }

    /// Shows the tests that someone is waiting for. A scheduled test's progress is not worth a write.
    pub fn report(&self, status: &mut NodeStatus) {
        for device in &mut status.devices {
            let requested =
                self.running.get(&device.address).filter(|running| running.trigger == TestTrigger::Requested);
            device.running_test = requested.map(|running| running.progress);
        }
    }
}

impl Running {
    fn restore_schedule(&self, node: &mut NodeState, address: PciAddress) {
        if let Some(tests) = node.devices.tests_mut(address) {
            tests.is_new |= self.before.is_new;
            tests.last_scheduled = self.before.last_scheduled;
            tests.if_interrupted.take_if(|test| test.trigger != TestTrigger::Requested);
        }
    }
}

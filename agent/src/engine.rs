//! Owns the agent's state, and calls its parts in order. It runs on one thread, and never waits for hardware.

use std::{sync::Arc, time::Duration};

use defib_common::resources::{Decision, NamedPolicy, NodeSpec, NodeStatus, RecoveryEvent, Verdict, Work};
use jiff::Timestamp;

use crate::{
    attempt::{self, Attempts, BackgroundTests, Checks, EndedAttempt, WorkerMessage},
    background::Report,
    detect::{FaultDetector, Listener, Signatures, UnknownMessages},
    events::Outcome,
    grant::{Grant, GrantStore},
    history::Recorder,
    hooks::Hooks,
    journal::Opened,
    node_state::NodeState,
    orders::{OrderHandler, OrderResults},
    returns::Returns,
    setup::Setup,
    state::State,
    state_file::{Boot, StateFile},
    telemetry::Metrics,
    work::{self, FinishedAttempt, Kinds, Review},
};

/// How often a broken detector is reopened, a failed save is tried again, and the events' options are worked out anew.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(5);

/// What the engine is started with, besides its `Setup`.
pub struct Inputs {
    pub journal: Opened<State>,
    pub unknown_messages: UnknownMessages,
    pub policies: Vec<NamedPolicy>,
    pub signatures: Option<Arc<Signatures>>,
    pub metrics: Metrics,
}

pub struct Engine {
    node: NodeState,
    detector: FaultDetector,
    attempts: Attempts,
    checks: Checks,
    tests: BackgroundTests,
    returns: Returns,
    kinds: Kinds,
    order_results: OrderResults,
    file: StateFile,
    metrics: Metrics,
    boot_id: String,
    next_housekeeping: Duration,
    is_refresh_due: bool,
    /// A granted attempt is about to begin, so no vendor's tool may be started: it would have the cards open.
    are_tools_barred: bool,
}

impl Engine {
    /// Finds out all that happened while no agent ran, and resumes an unfinished attempt.
    pub fn start(setup: Setup, inputs: Inputs, now: Timestamp) -> anyhow::Result<Self> {
        let Opened { journal, state, damage } = inputs.journal;
        let boot = Boot::check(&setup, &state)?;
        // Listen first, so that nothing falls between the survey and the first message.
        let cursor = if boot.has_rebooted { None } else { state.cursor };
        let listener = Listener::open(setup.host.clone(), cursor, Some(setup.wake.clone()), inputs.signatures)?;
        let mut engine = Self {
            node: NodeState::load(setup, inputs.policies, &state, boot.has_rebooted, now),
            detector: FaultDetector::new(
                listener,
                inputs.unknown_messages,
                work::rollout_devices,
                &state,
                boot.has_rebooted,
            ),
            attempts: Attempts::new(work::run_attempt),
            checks: Checks::new(boot.has_rebooted),
            tests: BackgroundTests::default(),
            returns: Returns::default(),
            kinds: Kinds::load(&state),
            order_results: OrderResults::load(&state),
            file: StateFile::new(journal, &state),
            metrics: inputs.metrics,
            boot_id: boot.id,
            next_housekeeping: Duration::ZERO,
            is_refresh_due: true,
            are_tools_barred: false,
        };
        engine.detector.start(&mut engine.node, boot.has_rebooted, state.is_new() || damage.is_some(), now);
        if let Some(damage) = &damage {
            engine.report_damage(damage, now);
        }
        if let Some(outcome) = engine.attempts.resume(&mut engine.node, boot.has_rebooted, damage.is_some()) {
            engine.conclude(outcome, now);
        }
        Ok(engine)
    }

    /// Returns whether the policies have changed.
    pub fn set_policies(&mut self, policies: &[NamedPolicy], now: Timestamp) -> bool {
        if self.node.spec.policies == policies {
            return false;
        }
        self.node.spec.policies = policies.into();
        self.detector.survey(&mut self.node, now);
        true
    }

    /// `spec` must list all of the node's orders and rollouts. Returns whether the rollouts have changed.
    pub fn set_rollouts(&mut self, spec: &NodeSpec, now: Timestamp) -> bool {
        self.order_results.keep_only(&spec.orders);
        if !self.node.spec.set_rollouts(spec) {
            return false;
        }
        self.detector.survey(&mut self.node, now);
        self.kinds.on_new_rollouts(&mut self.node, now);
        true
    }

    /// Applies a reload of the config folder. A tool, secret or source may be fixed too, so failures are tried again.
    pub fn reconfigure(&mut self, hooks: Hooks, signatures: Option<Arc<Signatures>>) {
        self.node.setup.hooks = hooks;
        if let Some(signatures) = signatures {
            self.detector.set_signatures(signatures);
        }
        self.node.devices.invalidate_versions(|_| true);
        self.node.preflights.retry_failed();
    }

    pub fn report_damage(&mut self, damage: &str, now: Timestamp) {
        self.node.events.report_damage(&self.node.setup.node_name, damage, now);
    }

    /// Returns whether there is anything to publish.
    pub fn read_kernel_messages(&mut self, now: Timestamp) -> bool {
        self.detector.listen(&mut self.node, now)
    }

    /// Takes a message from a background job. Returns whether the gate must decide again at once.
    pub fn receive(&mut self, mut report: Report, now: Timestamp) -> bool {
        let message = self.attempts.open(&mut report);
        if let Some(WorkerMessage::Step(step, text)) = message {
            // A step is logged now, and saved and published with the next change. A new state of the event cannot wait,
            // since the notify hook must be told of it.
            self.attempts.note_step(&mut self.node, step, text, now);
            return self.node.events.has_unlogged_state() || !self.log_changes(now).is_empty();
        }
        // Kernel messages from before the report must be judged by the state from before the report.
        self.detector.catch_up(&mut self.node, now);
        match message {
            Some(WorkerMessage::Checkpoint(checkpoint, answer)) => {
                if !checkpoint.progress.listening {
                    self.detector.take_relapse();
                }
                self.attempts.note_checkpoint(&mut self.node, *checkpoint, answer, now);
            }
            Some(WorkerMessage::Done(outcome)) => self.conclude_once_saved(outcome, now),
            Some(WorkerMessage::Step(..)) | None => {}
        }
        let clock = self.node.clock();
        self.node.preflights.receive(&mut report, clock);
        self.node.devices.receive(&mut report, clock);
        self.detector.receive(&mut self.node, &mut report, now);
        self.tests.receive(&mut self.node, &mut self.detector, &mut report, now);
        self.order_results.add(self.checks.receive(&mut self.node, &mut self.detector, &mut report, now));
        self.order_results.add(self.returns.receive(&mut self.node, &mut report));
        true
    }

    /// Does what has come due.
    pub fn tick(&mut self, now: Timestamp) {
        if self.node.clock() >= self.next_housekeeping {
            self.next_housekeeping = self.node.clock() + HOUSEKEEPING_INTERVAL;
            self.is_refresh_due = true;
            self.detector.retry_survey_and_sources(&mut self.node, now);
        }
        self.detector.probe_due(&mut self.node, now);
        self.attempts.notice_overdue(&mut self.node, now);
        if let Some(outcome) = self.attempts.take_held_outcome() {
            self.detector.probe_repaired_card(&self.node, outcome.result);
            self.conclude_once_saved(outcome, now);
        }
        self.order_results.add(self.checks.tick(&mut self.node, &mut self.detector, now));
        self.order_results.add(self.returns.tick(&mut self.node));
    }

    /// How long until `tick` or `review` has something to do.
    pub fn idle_time(&self) -> Duration {
        let clock = self.node.clock();
        let retries = [self.node.preflights.next_retry(), self.node.devices.next_version_retry(clock)];
        let deadlines = [self.detector.next_probe(), self.attempts.next_deadline(&self.node)];
        let earliest = retries.into_iter().chain(deadlines).flatten().fold(self.next_housekeeping, Duration::min);
        earliest.saturating_sub(clock)
    }

    /// Brings the events up to date for the gate to decide on, and starts the background work that is due.
    pub fn review(&mut self, now: Timestamp) {
        self.detector.review_findings(&mut self.node, now);
        self.kinds.before_review(&mut self.node, &self.detector, now);
        let has_node_changed = self.node.take_changed();
        if std::mem::take(&mut self.is_refresh_due) || has_node_changed {
            self.reviewer(now).refresh_all();
        } else {
            self.reviewer(now).update_all();
        }
        // A firmware update goes by its events' options and may raise others, which the gate must not see unreviewed.
        self.kinds.after_review(&mut self.node, now);
        if self.node.take_changed() {
            self.reviewer(now).refresh_all();
        }
        let may_run_tools = self.node.repair.is_none() && !self.are_tools_barred && !self.node.is_stopping;
        if may_run_tools {
            self.node.read_versions();
            self.detector.read_gpu_states(&mut self.node);
        }
        self.detector.sample_due(&self.node, may_run_tools, now);
        self.tests.review(&mut self.node, &mut self.detector, &self.checks, may_run_tools, now);
    }

    fn reviewer(&mut self, now: Timestamp) -> Review<'_> {
        let Self { node, kinds, detector, checks, file, .. } = self;
        Review { node, kinds, detector, checks, journal_error: file.error(), now }
    }

    fn order_handler(&mut self, now: Timestamp) -> OrderHandler<'_> {
        let Self { node, detector, attempts, checks, tests, returns, kinds, .. } = self;
        OrderHandler { node, detector, attempts, checks, tests, returns, kinds, now }
    }

    /// Carries out the gate's orders and decisions. Returns whether the gate must now decide again.
    pub fn apply_spec(&mut self, spec: &NodeSpec, grants: &mut dyn GrantStore, now: Timestamp) -> bool {
        let mut has_changed = false;
        for order in &spec.orders {
            if !self.order_results.has_answered(order)
                && let Some(answer) = self.order_handler(now).handle(order)
            {
                self.order_results.add([(order.clone(), answer)]);
                has_changed = true;
            }
        }
        if has_changed || self.detector.apply_taints(&mut self.node, &spec.health_taints, now) {
            return true;
        }
        let were_tools_barred = std::mem::take(&mut self.are_tools_barred);
        let open_events: Vec<_> = self.node.events.open().map(|tracked| tracked.event.clone()).collect();
        for event in open_events {
            let Some((decision, work)) = self.attempts.follow(&mut self.node, &event, spec, &self.boot_id, now) else {
                continue;
            };
            if decision.verdict == Verdict::Abandon {
                let outcome = attempt::record_abandonment(&mut self.node, &event, decision, work, now);
                let finished = FinishedAttempt { event_id: &event.id, record: None, outcome: &outcome };
                self.kinds.finished(&mut self.node, &finished, now);
                has_changed = true;
            } else if decision.verdict == Verdict::Grant && self.stop_tools_for(&event, work) {
                has_changed |= self.begin_attempt(decision, work, grants, now);
            }
        }
        has_changed || (were_tools_barred && !self.are_tools_barred)
    }

    /// Cancels the vendors' tools, which have the cards open, and returns whether all have ended. For a flash it first
    /// lets them read the firmware versions that the flash goes by, and returns false until they have.
    fn stop_tools_for(&mut self, event: &RecoveryEvent, work: &Work) -> bool {
        let devices = &self.node.devices;
        if work.firmware_digest.is_some() && event.device.is_some_and(|card| !devices.has_current_versions(card)) {
            return false;
        }
        self.are_tools_barred = true;
        devices.cancel_version_reading();
        self.tests.cancel_all();
        self.checks.postpone_tests(&mut self.node, &mut self.detector);
        !self.detector.cancel_gpu_reading(self.node.clock()) && !self.node.devices.is_reading_versions()
    }

    /// Saves the attempt in the journal, claims the grant, and starts the attempt. Returns whether anything changed.
    fn begin_attempt(&mut self, decision: &Decision, work: &Work, grants: &mut dyn GrantStore, now: Timestamp) -> bool {
        if !self.attempts.can_begin(&mut self.node, decision, now) {
            return false;
        }
        // Look at the host again: the gate decided on an earlier status.
        self.detector.catch_up(&mut self.node, now);
        self.detector.survey(&mut self.node, now);
        self.review(now);
        let record = self.kinds.record_for(&self.node, &decision.event_id, work);
        let staged = record.and_then(|record| self.attempts.stage(&mut self.node, record, work, now));
        let Some(before) = staged else {
            self.attempts.pause_claims(&self.node);
            return true;
        };
        self.detector.take_relapse();
        let claim = if self.save() {
            Grant::claim(grants, decision, &self.status())
        } else {
            Err("the journal cannot be written".into())
        };
        match claim {
            Ok(grant) => {
                if let Some(outcome) = self.attempts.launch(&mut self.node, grant) {
                    self.conclude(outcome, now);
                }
            }
            Err(why) => self.attempts.take_back(&mut self.node, before, &why),
        }
        true
    }

    /// Lets the running attempt go on from its checkpoint. Call it once the gate has decided again, and after `save`.
    pub fn acknowledge(&mut self) {
        self.attempts.acknowledge(&self.node, &self.detector, self.file.error(), self.kinds.join_token(&self.node));
    }

    /// Waits for the journal: with an earlier step on disk, a restarted agent would reset a card that is back in use.
    fn conclude_once_saved(&mut self, outcome: Outcome, now: Timestamp) {
        self.attempts.note_failure(&mut self.node, &outcome);
        if !outcome.touched_hardware || self.save() {
            self.conclude(outcome, now);
        } else {
            self.attempts.hold_outcome(&mut self.node, outcome, self.file.error().unwrap_or_default(), now);
        }
    }

    /// Ends the running attempt, and records its outcome on its event.
    fn conclude(&mut self, outcome: Outcome, now: Timestamp) {
        let relapse = self.detector.take_relapse_or_recovery(&self.node);
        let ended = self.attempts.end(&mut self.node, outcome, relapse.clone());
        let Some(EndedAttempt { record, outcome, dismissal }) = ended else { return };
        self.detector.record_tests(&mut self.node, &record.progress.tests, &[], now);
        if outcome.touched_hardware {
            self.detector.survey_after_repair(&mut self.node, &record, outcome.result, relapse.is_some(), now);
            if let Some(card) = record.address() {
                self.reviewer(now).refresh_card_options(card);
            }
        }
        attempt::record_outcome(&mut self.node, &record, &outcome, now);
        let finished = FinishedAttempt { event_id: &record.event_id, record: Some(&record), outcome: &outcome };
        self.kinds.finished(&mut self.node, &finished, now);
        if let Some(cause) = dismissal {
            self.order_handler(now).dismiss(&record.event_id, cause);
        }
        self.detector.survey(&mut self.node, now);
    }

    /// From now on nothing new starts, and an attempt that has not touched the hardware is withdrawn.
    pub fn stop(&mut self) {
        self.node.is_stopping = true;
    }

    pub fn node(&self) -> &NodeState {
        &self.node
    }

    pub fn recorder(&mut self) -> &mut Recorder {
        &mut self.node.recorder
    }

    pub fn status(&self) -> NodeStatus {
        let mut status = NodeStatus {
            boot_id: self.boot_id.clone(),
            events: self.node.events.published(),
            repairing: self.node.repair.as_ref().map(|record| record.event_id.clone()),
            order_results: self.order_results.all(),
            ..NodeStatus::default()
        };
        self.detector.report(&self.node, &mut status);
        self.tests.report(&mut status);
        self.kinds.report(&self.node, &mut status);
        status
    }

    /// Logs and counts what has changed, and returns the events that have a new state or have ended an attempt.
    pub fn log_changes(&mut self, now: Timestamp) -> Vec<RecoveryEvent> {
        if let Some(cards) = self.detector.take_card_readings() {
            self.metrics.set_card_readings(cards);
        }
        self.node.recorder.update(&self.node.devices, &self.node.events, &self.node.spec, now);
        let repairing = self.node.repair.as_ref().map(|record| &record.event_id);
        self.node.events.log_changes(repairing, now, |before, event| self.metrics.count_changes(before, event))
    }

    /// Returns whether the journal holds the present state.
    pub fn save(&mut self) -> bool {
        let cursor = self.detector.listener().cursor;
        if self.detector.save_unknown_messages(&self.node) {
            // Save the cursor too, or the next start would count the same kernel messages again.
            self.file.advance_cursor(cursor);
        }
        let mut state =
            State { boot_id: self.boot_id.clone(), order_results: self.order_results.all(), ..State::default() };
        self.node.store(&mut state);
        self.detector.store(&mut state);
        self.kinds.store(&mut state);
        self.file.save(state, cursor)
    }

    pub fn recent_journal_error(&self) -> Option<&str> {
        self.file.journal.recent_error()
    }
}

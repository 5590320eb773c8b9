//! The agent's one loop: take a message, let the engine and the gate settle, save, publish.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::{Duration, Instant},
};

use defib_common::{
    clock,
    resources::StateReason,
    socket::{Area, Problem, Snapshot},
};
use jiff::Timestamp;
use sd_notify::NotifyState;
use tokio::sync::watch;

use crate::{
    background::Report,
    detect::FaultDetector,
    engine::Engine,
    host::Host,
    link::{EmptyFiles, Link, LinkMessage},
    simulator::Simulator,
    telemetry::Notifier,
    threads,
};

/// One change can lead to a few more: an order raises an event, which is granted, which begins. This bounds a bug.
const MAX_ROUNDS: usize = 16;
const MORE_TIME: NotifyState<'_> = NotifyState::ExtendTimeoutUsec(60_000_000);

pub enum Message {
    /// The kernel may have said something.
    Kernel,
    Report(Report),
    Link(LinkMessage),
    /// The sender queues no other reload until this token is dropped.
    Reload(Arc<()>),
    Stop,
}

#[derive(PartialEq)]
pub enum Ending {
    Stopped,
    /// A simulated host takes its agent down with it, as a real one does.
    Rebooting,
}

pub struct Agent {
    pub host: Arc<dyn Host>,
    /// The same as `host`, if that is simulated.
    pub simulator: Option<Simulator>,
    pub engine: Engine,
    pub link: Box<dyn Link>,
    pub notifier: Notifier,
    pub messages: mpsc::Receiver<Message>,
    /// Whether a `Message::Kernel` is in the inbox already, so that a flood queues only one.
    pub wake_pending: Arc<AtomicBool>,
    pub snapshots: watch::Sender<Arc<Snapshot>>,
    pub heartbeat: watch::Sender<Instant>,
    pub config_dir: PathBuf,
    /// Why the last reload was refused, or which files were empty at the start.
    pub config_problems: Vec<String>,
    pub simulated: bool,
    pub dry_run: bool,
}

impl Agent {
    /// Runs the engine alone, with no gate: nothing is started, released or answered.
    pub fn finish_repair(&mut self) {
        tracing::warn!("the agent cannot start, but first ends the repair that its last run began");
        self.engine.stop();
        while self.engine.node().must_finish() {
            notify_systemd(&[MORE_TIME]);
            if let Ok(Message::Report(report)) = threads::receive(&self.messages, self.engine.idle_time()) {
                self.engine.receive(report, clock::now());
            }
            self.engine.tick(clock::now());
            self.engine.log_changes(clock::now());
            self.engine.save();
            self.engine.acknowledge();
        }
    }

    pub fn run(mut self) -> Ending {
        let snapshot = self.snapshots.borrow().clone();
        let modes = [(self.simulated, ", simulated"), (self.dry_run, ", dry run")];
        let modes: String = modes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note).collect();
        tracing::info!(
            "defib-agent {} is watching {} devices on {}{modes}",
            snapshot.version,
            snapshot.status.devices.len(),
            snapshot.node_name
        );
        notify_systemd(&[NotifyState::Ready]);
        let watchdog = sd_notify::watchdog_enabled().map(|period| period / 3);

        let mut due = threads::elapsed();
        while !(self.engine.node().is_stopping && !self.engine.node().must_finish() && self.link.wind_down()) {
            let message = threads::receive(&self.messages, due.saturating_sub(threads::elapsed()));
            if message.is_ok_and(|message| self.handle(message)) || threads::elapsed() >= due {
                self.settle();
                let idle = self.engine.idle_time().min(self.link.idle_time(self.host.elapsed()));
                due = threads::elapsed() + idle.min(watchdog.unwrap_or(Duration::MAX));
                self.heartbeat.send_replace(Instant::now());
                if watchdog.is_some() {
                    notify_systemd(&[NotifyState::Watchdog]);
                }
            }
            if self.engine.node().is_stopping && self.engine.node().must_finish() {
                notify_systemd(&[MORE_TIME]);
            }
            if self.simulator.as_ref().is_some_and(Simulator::is_going_down) && !self.engine.node().must_finish() {
                return Ending::Rebooting;
            }
        }
        Ending::Stopped
    }

    /// Returns whether anything may have changed.
    fn handle(&mut self, message: Message) -> bool {
        let now = clock::now();
        match message {
            Message::Kernel => {
                self.wake_pending.store(false, Ordering::SeqCst);
                return self.engine.listen(now);
            }
            Message::Report(report) => return self.engine.receive(report, now),
            Message::Link(message) => self.link.receive(message, &|| self.engine.status(), now, self.host.elapsed()),
            Message::Reload(token) => {
                drop(token);
                self.reload(now);
            }
            Message::Stop => {
                tracing::info!(
                    "stopping{}",
                    if self.engine.node().must_finish() { ", once the running repair allows" } else { "" }
                );
                notify_systemd(&[NotifyState::Stopping]);
                self.engine.stop();
            }
        }
        true
    }

    fn reload(&mut self, now: Timestamp) {
        if let Ok(clock) = NotifyState::monotonic_usec_now() {
            notify_systemd(&[NotifyState::Reloading, clock]);
        }
        let configured = self.link.configure(&self.config_dir, EmptyFiles::Refuse, &self.engine.status(), now);
        let problems = configured.err().unwrap_or_default();
        self.config_problems =
            problems.iter().map(|problem| format!("the last reload was refused: {problem}")).collect();
        if problems.is_empty() {
            self.engine.set_policies(&self.link.policies(), now);
            self.engine.reconfigure(self.link.hooks().clone(), self.link.signatures());
            tracing::info!("reloaded {}", self.config_dir.display());
        } else {
            problems.iter().for_each(|problem| tracing::error!("{problem}"));
            tracing::error!("the reload is refused; the last good configuration stays in force");
        }
        notify_systemd(&[NotifyState::Ready]);
    }

    pub fn settle(&mut self) {
        let now = clock::now();
        self.engine.tick(now);
        self.link.forgotten().iter().for_each(|loss| self.engine.report_damage(loss, now));
        for _ in 0..MAX_ROUNDS {
            self.engine.review(now);
            let spec = self.link.decide(&self.engine.status(), now);
            let mut is_news = self.engine.set_policies(&spec.policies, now);
            if self.link.has_whole_config() {
                is_news |= self.engine.set_rollouts(&spec, now);
            }
            if !is_news && !self.engine.follow(&spec, &mut *self.link, now) {
                break;
            }
        }
        let moved = self.engine.log_changes(now);
        self.engine.save();
        self.engine.acknowledge();
        moved.iter().for_each(|event| self.notifier.notify(self.link.hooks(), event));
        let status = self.engine.status();
        let snapshot = self.link.report(status.clone(), now, self.host.elapsed());
        self.publish(snapshot);
        self.link.answer_commands(&status);
    }

    fn publish(&mut self, mut snapshot: Snapshot) {
        (snapshot.simulated, snapshot.dry_run, snapshot.version) =
            (self.simulated, self.dry_run, env!("CARGO_PKG_VERSION").into());
        let config = self.config_problems.iter().map(|problem| (Area::Config, problem.clone()));
        let baseline = FaultDetector::baseline_error(self.engine.node()).map(|error| (Area::Config, error));
        let journal = self.engine.recent_journal_error().map(|error| (Area::Journal, error.to_owned()));
        let detectors =
            snapshot.status.detectors.iter().filter_map(|detector| Some((Area::Detector, detector.error()?)));
        let problems: Vec<_> = config
            .chain(baseline)
            .chain(journal)
            .chain(detectors)
            .map(|(area, message)| Problem { area, message })
            .collect();
        snapshot.problems.extend(problems);
        let unwritable =
            snapshot.status.open_events().find(|event| event.state_reason == StateReason::JournalUnwritable);
        if let Some(event) = unwritable
            && snapshot.problems.iter().all(|problem| problem.area != Area::Journal)
        {
            snapshot.problems.push(Problem { area: Area::Journal, message: event.state_message.clone() });
        }

        let before = self.snapshots.borrow().clone();
        if *before == snapshot {
            return;
        }
        let is_new = |problem: &&Problem| {
            matches!(problem.area, Area::Detector | Area::Cluster) && !before.problems.contains(problem)
        };
        snapshot.problems.iter().filter(is_new).for_each(|problem| tracing::error!("{}", problem.message));
        snapshot.notes.iter().filter(|note| !before.notes.contains(note)).for_each(|note| tracing::warn!("{note}"));
        let (devices, open, problems) =
            (snapshot.status.devices.len(), snapshot.status.open_events().count(), snapshot.problems.len());
        notify_systemd(&[NotifyState::Status(&format!(
            "devices: {devices}, open events: {open}, problems: {problems}"
        ))]);
        self.snapshots.send_replace(Arc::new(snapshot));
    }
}

/// Outside systemd this does nothing, and inside it a lost message is made good by the next.
fn notify_systemd(states: &[NotifyState<'_>]) {
    drop(sd_notify::notify(states));
}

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
    resources::{Detector, StateReason},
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

/// One change can lead to a few more: an order raises an event, which is granted, which begins. The limit keeps a bug
/// from looping for ever.
const MAX_ROUNDS: usize = 16;
/// Asks systemd to wait 60 s more before it times the agent out, so that a running repair can end.
const EXTEND_TIMEOUT: NotifyState<'_> = NotifyState::ExtendTimeoutUsec(60_000_000);

/// What other threads put in the inbox of the agent's thread.
pub enum Message {
    /// There may be new kernel messages to read.
    Kernel,
    /// A background job has sent a message.
    Report(Report),
    Link(LinkMessage),
    /// The sender queues no other reload until this token is dropped.
    Reload(Arc<()>),
    Stop,
}

/// Why the main loop ended.
#[derive(PartialEq)]
pub enum Ending {
    Stopped,
    /// A simulated host takes its agent down with it, as a real one does.
    Rebooting,
}

pub struct Agent {
    pub host: Arc<dyn Host>,
    /// The simulator behind `host`, if the host is simulated.
    pub simulator: Option<Simulator>,
    pub engine: Engine,
    pub link: Box<dyn Link>,
    pub notifier: Notifier,
    pub messages: mpsc::Receiver<Message>,
    /// Whether a `Message::Kernel` is in the inbox already, so that a flood queues only one.
    pub wake_pending: Arc<AtomicBool>,
    pub snapshots: watch::Sender<Arc<Snapshot>>,
    /// When the main loop last settled. `/healthz` reports a stall if that was too long ago.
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
            notify_systemd(&[EXTEND_TIMEOUT]);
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
        let mut modes = String::new();
        if self.simulated {
            modes.push_str(", simulated");
        }
        if self.dry_run {
            modes.push_str(", dry run");
        }
        tracing::info!(
            "defib-agent {} is watching {} devices on {}{modes}",
            snapshot.version,
            snapshot.status.devices.len(),
            snapshot.node_name
        );
        notify_systemd(&[NotifyState::Ready]);
        let watchdog = sd_notify::watchdog_enabled().map(|period| period / 3);

        let mut due = threads::elapsed();
        loop {
            // The link is wound down only after any repair that must finish has ended.
            let may_stop = self.engine.node().is_stopping && !self.engine.node().must_finish();
            if may_stop && self.link.wind_down() {
                return Ending::Stopped;
            }
            let message = threads::receive(&self.messages, due.saturating_sub(threads::elapsed()));
            let may_have_changed = match message {
                Ok(message) => self.handle(message),
                Err(_) => false,
            };
            if may_have_changed || threads::elapsed() >= due {
                self.settle();
                let idle = self.engine.idle_time().min(self.link.idle_time(self.host.elapsed()));
                due = threads::elapsed() + idle.min(watchdog.unwrap_or(Duration::MAX));
                self.heartbeat.send_replace(Instant::now());
                if watchdog.is_some() {
                    notify_systemd(&[NotifyState::Watchdog]);
                }
            }
            if self.engine.node().is_stopping && self.engine.node().must_finish() {
                notify_systemd(&[EXTEND_TIMEOUT]);
            }
            if self.simulator.as_ref().is_some_and(Simulator::is_going_down) && !self.engine.node().must_finish() {
                return Ending::Rebooting;
            }
        }
    }

    /// Returns whether anything may have changed.
    fn handle(&mut self, message: Message) -> bool {
        let now = clock::now();
        match message {
            Message::Kernel => {
                self.wake_pending.store(false, Ordering::SeqCst);
                return self.engine.read_kernel_messages(now);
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
        if let Ok(timestamp) = NotifyState::monotonic_usec_now() {
            notify_systemd(&[NotifyState::Reloading, timestamp]);
        }
        let configured = self.link.configure(&self.config_dir, EmptyFiles::Refuse, &self.engine.status(), now);
        let problems = configured.err().unwrap_or_default();
        self.config_problems =
            problems.iter().map(|problem| format!("the last reload was refused: {problem}")).collect();
        if problems.is_empty() {
            self.engine.set_policies(&self.link.policies(), now);
            self.engine.reconfigure(self.link.hooks().clone(), self.link.loaded_signatures());
            tracing::info!("reloaded {}", self.config_dir.display());
        } else {
            for problem in &problems {
                tracing::error!("{problem}");
            }
            tracing::error!("the reload is refused; the last good configuration stays in force");
        }
        notify_systemd(&[NotifyState::Ready]);
    }

    /// Lets the engine and the gate answer each other until neither has anything new, then saves and publishes.
    pub fn settle(&mut self) {
        let now = clock::now();
        self.engine.tick(now);
        if let Some(loss) = self.link.lost_state() {
            self.engine.report_damage(&loss, now);
        }
        for _ in 0..MAX_ROUNDS {
            self.engine.review(now);
            let spec = self.link.decide(&self.engine.status(), now);
            let mut has_new_config = self.engine.set_policies(&spec.policies, now);
            if self.link.has_whole_config() {
                has_new_config |= self.engine.set_rollouts(&spec, now);
            }
            if !has_new_config && !self.engine.apply_spec(&spec, &mut *self.link, now) {
                break;
            }
        }
        let changed_events = self.engine.log_changes(now);
        self.engine.save();
        self.engine.acknowledge();
        for event in &changed_events {
            self.notifier.notify(self.link.hooks(), event);
        }
        let status = self.engine.status();
        let snapshot = self.link.report(status.clone(), now, self.host.elapsed());
        let recorder = self.engine.recorder();
        recorder.note_holds(&snapshot.holds, &snapshot.ended_holds, now);
        // The journal is saved first, so that the history never has an end that a restarted agent would not.
        let stored = self.link.store_history(recorder.unsent());
        recorder.mark_sent(&stored);
        self.publish(snapshot);
        self.link.answer_commands(&status);
    }

    /// Adds the agent's own problems to those that the link has put in `snapshot`.
    fn add_problems(&self, snapshot: &mut Snapshot) {
        let mut add = |area, message| snapshot.problems.push(Problem { area, message });
        for problem in &self.config_problems {
            add(Area::Config, problem.clone());
        }
        if let Some(error) = FaultDetector::baseline_error(self.engine.node()) {
            add(Area::Config, error);
        }
        if let Some(error) = self.engine.recent_journal_error() {
            add(Area::Journal, error.to_owned());
        }
        for error in snapshot.status.detectors.iter().filter_map(Detector::error) {
            add(Area::Detector, error);
        }
        let unwritable =
            snapshot.status.open_events().find(|event| event.state_reason == StateReason::JournalUnwritable);
        if let Some(event) = unwritable
            && snapshot.problems.iter().all(|problem| problem.area != Area::Journal)
        {
            snapshot.problems.push(Problem { area: Area::Journal, message: event.state_message.clone() });
        }
    }

    /// Completes the link's snapshot. If it has changed, logs what is new and hands it to the socket and the HTTP
    /// endpoint.
    fn publish(&mut self, mut snapshot: Snapshot) {
        snapshot.simulated = self.simulated;
        snapshot.dry_run = self.dry_run;
        snapshot.version = env!("CARGO_PKG_VERSION").into();
        self.add_problems(&mut snapshot);

        let before = self.snapshots.borrow().clone();
        if *before == snapshot {
            return;
        }
        for problem in &snapshot.problems {
            if matches!(problem.area, Area::Detector | Area::Cluster) && !before.problems.contains(problem) {
                tracing::error!("{}", problem.message);
            }
        }
        for note in snapshot.notes.iter().filter(|note| !before.notes.contains(note)) {
            tracing::warn!("{note}");
        }
        let devices = snapshot.status.devices.len();
        let open = snapshot.status.open_events().count();
        let problems = snapshot.problems.len();
        notify_systemd(&[NotifyState::Status(&format!(
            "devices: {devices}, open events: {open}, problems: {problems}"
        ))]);
        self.snapshots.send_replace(Arc::new(snapshot));
    }
}

/// Does nothing outside systemd. Errors are ignored, since the next message makes up for a lost one.
fn notify_systemd(states: &[NotifyState<'_>]) {
    drop(sd_notify::notify(states));
}

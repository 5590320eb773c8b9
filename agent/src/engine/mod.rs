//! The agent's state, and all that changes it. It runs on one thread, and never waits for hardware.

mod assignments;
mod attempt_plans;
mod attempts;
mod checks;
mod dpus;
mod drivers;
mod gpu_states;
mod inventory;
mod orders;
mod parts;
mod post_attempt;
mod preflights;
mod results;
mod review;
mod secondary_faults;
mod signals;
mod slow_faults;
mod state;
mod taints;
mod unknown_messages;
mod unnamed_faults;
mod updates;
mod versions;
mod worker;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, bail};
use defib_common::{PciAddress, resources::*};
use jiff::Timestamp;

use self::{state::DeviceMonitor, worker::Worker};
pub use self::{
    state::State,
    unknown_messages::UnknownMessages,
    worker::{Report, Reporter},
};
use crate::{
    detect::{Depth, Listener, Signatures},
    event_log,
    events::TrackedEvent,
    firmware::{Access, source::Store},
    hooks::Hooks,
    host::{BOOT_ID, Host, Wake},
    journal::{Journal, Opened},
    pci::Tree,
    simulator::Simulator,
    telemetry::Metrics,
};

const FINISHED_EVENTS_KEPT: usize = 20;
/// How often the steps of a repair are told while its card is down. Telling each would keep the card down longer.
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
/// How often a broken detector is reopened and a failed save is tried again.
const HOUSEKEEPING: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Setup {
    pub host: Arc<dyn Host>,
    pub node_name: String,
    /// The same as `host`, if that is simulated.
    pub simulator: Option<Simulator>,
    pub dry_run: bool,
    pub standalone: bool,
    pub allow_virtual_slots: bool,
    pub policies: Vec<NamedPolicy>,
    pub hooks: Hooks,
    pub signatures: Option<Arc<Signatures>>,
    pub store: Store,
    pub access: Access,
    pub metrics: Metrics,
    pub wake: Wake,
    pub reporter: Reporter,
}

pub struct Engine {
    setup: Setup,
    state: State,
    journal: Journal<State>,
    listener: Listener,
    tree: Tree,
    tree_error: Option<String>,
    monitors: BTreeMap<PciAddress, DeviceMonitor>,
    worker: Option<Worker>,
    /// How the repair ended, while the journal cannot take that in.
    unsaved_outcome: Option<crate::attempt::Outcome>,
    /// Whether the journal's earlier copy, too, shows that the running repair has passed its point of no return.
    is_commit_in_both_copies: bool,
    preflights: Vec<preflights::Run>,
    /// Set while a thread reads firmware versions. Setting the flag ends it, and voids what it has read.
    reader: Option<Arc<AtomicBool>>,
    /// A granted repair is waiting for that thread to end, or is about to begin.
    is_reader_barred: bool,
    state_reader: gpu_states::StateReader,
    /// Whether this agent is the first since the host booted.
    is_first_of_boot: bool,
    /// Absent until the gate has spoken.
    updates: Option<Vec<UpdateOrder>>,
    /// Absent until the gate has spoken.
    assignments: Option<Vec<Assignment>>,
    /// By assignment.
    handshakes: BTreeMap<String, dpus::Handshake>,
    /// Whether the open events' options must be worked out again.
    options_are_stale: bool,
    /// The tree changed while a card was down, which is most likely the repair's own doing.
    is_survey_due: bool,
    next_housekeeping: Duration,
    next_claim: Duration,
    /// The messages in hand are from before the agent started, and of any age.
    is_catching_up: bool,
    unknown_messages: UnknownMessages,
    is_stopping: bool,
    /// The events as last told to the log.
    logged: Vec<RecoveryEvent>,
}

impl Engine {
    /// Takes stock of the host and of all that happened while no agent ran, and resumes an unfinished repair.
    pub fn start(
        setup: Setup,
        opened: Opened<State>,
        unknown_messages: UnknownMessages,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let Opened { journal, mut state, damage } = opened;
        let boot_id = setup.host.read(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))?;
        let is_first_start = state.is_new();
        if !is_first_start && state.simulated != setup.simulator.is_some() {
            let kind = if state.simulated { "a simulated" } else { "the real" };
            bail!("the state folder belongs to {kind} host; give this agent its own with --state-dir");
        }
        if let Some(record) = state.repair.as_ref().filter(|_| setup.dry_run) {
            bail!("the repair of {} is unfinished; start once without --dry-run, so that it can end", record.event_id);
        }
        let rebooted = !is_first_start && state.boot_id != boot_id;
        (state.boot_id, state.simulated) = (boot_id, setup.simulator.is_some());
        if rebooted {
            state.relapse = None;
            state.devices.values_mut().for_each(|device| device.firmware.note_restart());
        }
        // Listen first, so that nothing falls between the survey and the first message.
        let listener = Listener::open(
            setup.host.clone(),
            state.cursor.filter(|_| !rebooted),
            Some(setup.wake.clone()),
            setup.signatures.clone(),
        )?;
        let logged = state.events.iter().map(|tracked| tracked.event.clone()).collect();
        if !setup.dry_run {
            state.end_dry_run(now);
        }
        state.dry_run = setup.dry_run;
        let mut engine = Self {
            logged,
            setup,
            state,
            journal,
            listener,
            tree: Tree::default(),
            tree_error: None,
            monitors: BTreeMap::new(),
            worker: None,
            unsaved_outcome: None,
            is_commit_in_both_copies: false,
            preflights: Vec::new(),
            reader: None,
            is_reader_barred: false,
            state_reader: Default::default(),
            is_first_of_boot: rebooted,
            updates: None,
            assignments: None,
            handshakes: BTreeMap::new(),
            options_are_stale: true,
            is_survey_due: false,
            next_housekeeping: Duration::ZERO,
            next_claim: Duration::ZERO,
            is_catching_up: true,
            unknown_messages,
            is_stopping: false,
        };
        engine.survey_at_start(rebooted, now);
        engine.read_backlog(is_first_start || damage.is_some(), now);
        engine.is_catching_up = false;
        engine.probe_all(Depth::Thorough, now);
        if let Some(damage) = damage {
            engine.report_damage(&damage, now);
            // The save that is lost may be the one that began a flash or a reboot.
            let unknown =
                StateReason::Interrupted.because("the journal was damaged, so it is not known how far the repair got");
            engine.state.repair.iter_mut().for_each(|record| record.progress.failure = Some(unknown.clone()));
        }
        engine.resume(rebooted, now);
        Ok(engine)
    }

    /// Returns whether they have changed.
    pub fn set_policies(&mut self, policies: &[NamedPolicy], now: Timestamp) -> bool {
        let changed = self.setup.policies != policies;
        if changed {
            self.setup.policies = policies.into();
            self.survey(now);
        }
        changed
    }

    pub fn set_hooks(&mut self, hooks: Hooks) {
        self.setup.hooks = hooks;
    }

    pub fn set_signatures(&mut self, signatures: Arc<Signatures>) {
        self.listener.set_signatures(signatures);
    }

    /// A tool, a secret or a source may have been mended.
    pub fn look_again(&mut self) {
        self.unread(|_| true);
        self.repeat_preflights(false);
    }

    /// Some of the record is lost, so the node is fenced and nothing is repaired unasked until a person has looked.
    pub fn report_damage(&mut self, damage: &str, now: Timestamp) {
        let is_known =
            |tracked: &TrackedEvent| tracked.is_open() && tracked.event.reason == EventReason::JournalDamaged;
        if !self.state.events.iter().any(is_known) {
            self.state.events.push(TrackedEvent::open(&self.setup.node_name, None, EventReason::JournalDamaged, now));
        }
        for tracked in self.state.events.iter_mut().filter(|tracked| is_known(tracked)) {
            tracked.add_evidence("agent", damage, now);
        }
    }

    /// Does what has come due.
    pub fn tick(&mut self, now: Timestamp) {
        let clock = self.setup.host.elapsed();
        if clock >= self.next_housekeeping {
            self.next_housekeeping = clock + HOUSEKEEPING;
            self.options_are_stale = true;
            if self.is_survey_due {
                self.survey(now);
            }
            if self.listener.mend() || self.tree_error.is_some() {
                self.survey(now);
                self.probe_all(Depth::Thorough, now);
                (self.setup.wake)();
            }
        }
        self.probe_due(now);
        self.reconcile_worker();
        self.unsaved_outcome.take().into_iter().for_each(|outcome| self.conclude_once_saved(outcome, now));
        self.reconcile_checks(now);
    }

    /// How long until `tick` has something to do.
    pub fn idle_time(&self) -> Duration {
        let clock = self.setup.host.elapsed();
        let probes =
            self.monitors.values().flat_map(|monitor| [Some(monitor.next_probe), monitor.recovering_until]).flatten();
        let deadline = self.worker.as_ref().filter(|worker| !worker.is_overdue).map(|worker| worker.deadline);
        probes
            .chain(deadline)
            .chain(self.is_card_down().then(|| clock + PROGRESS_PAUSE))
            .chain(self.next_preflight())
            .chain(self.next_reading())
            .chain(Some(self.next_claim).filter(|&due| due > clock))
            .fold(self.next_housekeeping, Duration::min)
            .saturating_sub(clock)
    }

    fn is_card_down(&self) -> bool {
        let is_down = |record: &crate::attempt::Record| {
            record.progress.committed && (Step::Unbind..=Step::Rebind).contains(&record.progress.step)
        };
        self.state.repair.as_ref().is_some_and(is_down) && self.worker.as_ref().is_some_and(|worker| !worker.is_overdue)
    }

    /// From now on nothing new starts, and a repair that has not touched the hardware is withdrawn.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub fn is_host_going_down(&self) -> bool {
        self.setup.simulator.as_ref().is_some_and(Simulator::is_going_down)
    }

    /// Whether leaving now would leave a repair half done that could still be finished.
    pub fn must_finish(&self) -> bool {
        self.state.repair.as_ref().is_some_and(|record| !record.progress.can_be_left)
            && self.worker.as_ref().is_some_and(|worker| !worker.is_overdue)
    }

    pub fn status(&self) -> NodeStatus {
        let sysfs = Detector { name: "sysfs".into(), error: self.tree_error.clone(), overruns: 0 };
        NodeStatus {
            boot_id: self.state.boot_id.clone(),
            devices: self.state.devices.keys().filter_map(|&address| self.describe(address)).collect(),
            events: self.state.events.iter().map(|tracked| tracked.event.clone()).collect(),
            repairing: self.state.repair.as_ref().map(|record| record.event_id.clone()),
            order_results: self.state.order_results.clone(),
            updates: self.update_reports(),
            assignments: self.assignment_reports(),
            unknown_messages: self.unknown_messages.notices(),
            detectors: self.listener.health().into_iter().chain([sysfs]).collect(),
            ..NodeStatus::default()
        }
    }

    /// Stamps and logs the events that have changed, and returns those whose state has.
    pub fn log_changes(&mut self, now: Timestamp) -> Vec<RecoveryEvent> {
        let mut moved = Vec::new();
        for TrackedEvent { event, .. } in &mut self.state.events {
            let before = self.logged.iter().find(|logged| logged.id == event.id);
            if before != Some(event) {
                event.last_updated = now;
                event_log::log_changes(before, event);
                self.setup.metrics.count_changes(before, event);
                let concluded = |event: &RecoveryEvent| event.last_concluded_attempt().map(|attempt| attempt.number);
                if before.is_none_or(|before| before.state != event.state || concluded(before) != concluded(event)) {
                    moved.push(event.clone());
                }
            }
        }
        self.forget_old_events();
        self.logged = self.state.events.iter().map(|tracked| tracked.event.clone()).collect();
        moved
    }

    fn forget_old_events(&mut self) {
        let repairing = self.state.repair.as_ref().map(|record| &record.event_id);
        let finished = self.state.events.iter().filter(|tracked| Some(&tracked.event.id) != repairing);
        let mut finished: Vec<_> =
            finished.filter_map(|tracked| Some((tracked.event.finished_at?, tracked.event.id.clone()))).collect();
        finished.sort();
        finished.truncate(finished.len().saturating_sub(FINISHED_EVENTS_KEPT));
        self.state.events.retain(|tracked| finished.iter().all(|(_, id)| *id != tracked.event.id));
    }

    /// Returns whether the journal holds the present state.
    pub fn save(&mut self) -> bool {
        self.save_unknown_messages();
        // The cursor alone is not worth a write: reading the same harmless lines again does no harm.
        if !self.journal.holds(&self.state) {
            self.state.cursor = self.listener.cursor;
        }
        let is_saved = self.journal.save(&self.state);
        // If the last save is damaged the one before is used, and that too must say what the repair has to put back.
        let is_committed = self.state.repair.as_ref().is_some_and(|record| record.progress.committed);
        if is_saved && is_committed && !self.is_commit_in_both_copies {
            self.is_commit_in_both_copies = self.journal.save_again(&self.state);
            return self.is_commit_in_both_copies;
        }
        self.is_commit_in_both_copies &= is_committed;
        is_saved
    }

    pub fn journal_error(&self) -> Option<&str> {
        self.journal.error.as_deref()
    }

    pub fn recent_journal_error(&self) -> Option<&str> {
        self.journal.recent_error()
    }

    fn policy_of(&self, address: PciAddress) -> Option<&NamedPolicy> {
        let function = &self.state.devices.get(&address)?.info.function;
        self.setup.policies.iter().find(|named| function.is_covered_by(&named.policy))
    }

    fn policy_or_default(&self, address: Option<PciAddress>) -> Policy {
        address.and_then(|address| self.policy_of(address)).map(|named| named.policy.clone()).unwrap_or_default()
    }

    pub fn policy_for(&self, event: &RecoveryEvent) -> Policy {
        let named =
            self.setup.policies.iter().find(|named| event.device.is_none() && Some(&named.plan) == event.plan.as_ref());
        named.map_or_else(|| self.policy_or_default(event.device), |named| named.policy.clone())
    }
}

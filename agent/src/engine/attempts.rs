//! Follows the gate's decisions: claims a grant, supervises the repair, and records how it ended.

use std::time::Duration;

use defib_common::{PciAddress, resources::*};
use jiff::Timestamp;

use super::{
    Engine, Report,
    worker::{Worker, not_started},
};
use crate::{
    attempt::{
        Acknowledgement, CardWork, Checkpoint, Outcome, Progress, Record, Target, {self},
    },
    detect::Fault,
    events::TrackedEvent,
    grant::{Grant, GrantStore},
};

/// A hook or a tool that meets its deadline takes a moment more to be ended, and that is no hang in the kernel.
const REAPING: Duration = Duration::from_secs(5);

/// Between a claim that came to nothing and the next, so that an API server that is away costs no flood of writes.
const CLAIM_PAUSE: Duration = Duration::from_secs(1);

impl Engine {
    /// Returns whether the gate must now decide again.
    pub fn follow(&mut self, spec: &NodeSpec, grants: &mut dyn GrantStore, now: Timestamp) -> bool {
        if self.handle_orders(&spec.orders, now) || self.apply_taints(&spec.health_taints, now) {
            return true;
        }
        let (mut moved, was_barred) = (false, std::mem::take(&mut self.is_reader_barred));
        let open: Vec<_> =
            self.state.events.iter().filter(|tracked| tracked.is_open()).map(|tracked| tracked.event.clone()).collect();
        for event in open {
            let decision = spec.decisions.iter().find(|decision| decision.event_id == event.id);
            if event.running_attempt().is_some() {
                let stop = decision
                    .filter(|decision| decision.verdict != Verdict::Grant)
                    .map(|decision| decision.cause.clone());
                self.worker.iter_mut().for_each(|worker| worker.stop = stop.clone());
                continue;
            }
            // In a cluster the gate answers later, and until then its word is about an earlier attempt.
            let is_current = |decision: &&Decision| match &decision.work {
                Some(work) => {
                    work.uid == spec.uid && work.boot_id == self.state.boot_id && work.attempt == event.attempt_number()
                }
                None => !decision.is_active(),
            };
            let (decision, policy) = (decision.filter(is_current), self.policy_for(&event));
            let Some(tracked) = self.state.event_mut(&event.id).filter(|tracked| tracked.is_open()) else { continue };
            tracked.project(decision);
            match decision.and_then(|decision| Some((decision.verdict, decision, decision.work.as_ref()?))) {
                Some((Verdict::Grant, decision, work)) => {
                    moved |= !self.yield_to_reader(&event, work) && self.begin(decision, work, grants, now)
                }
                Some((Verdict::Abandon, decision, work)) => {
                    tracked.begin_attempt(work, decision.drain_started_at.unwrap_or(now));
                    let is_late = decision.cause.reason == StateReason::AgentLate;
                    let outcome = Outcome {
                        result: if is_late { AttemptResult::Withdrawn } else { AttemptResult::Failed },
                        cause: decision.cause.clone(),
                        touched_hardware: false,
                        is_futile: false,
                    };
                    tracked.end_attempt(&outcome, &policy, now);
                    let event = tracked.event.clone();
                    self.record_update_attempt(&event, &[], false);
                    moved = true;
                }
                _ => {}
            }
        }
        moved || (was_barred && !self.is_reader_barred)
    }

    /// Journal, claim, act.
    fn begin(&mut self, decision: &Decision, work: &Work, grants: &mut dyn GrantStore, now: Timestamp) -> bool {
        if self.state.repair.is_some() || self.setup.dry_run || self.setup.host.elapsed() < self.next_claim {
            return false;
        }
        if decision.claim_by.is_some_and(|limit| now > limit) {
            let stale = StateReason::AwaitingGate.because("the grant has lapsed, and no reconciler has renewed it");
            self.state
                .event_mut(&decision.event_id)
                .into_iter()
                .for_each(|tracked| tracked.show(EventState::Blocked, stale.clone()));
            return false;
        }
        // Act on the present: the decision was made on an earlier look.
        self.catch_up(now);
        self.survey(now);
        self.review(now);
        let Some(record) = self.record_for(&decision.event_id, work) else {
            self.next_claim = self.setup.host.elapsed() + CLAIM_PAUSE;
            return true;
        };
        let Some(tracked) = self.state.event_mut(&decision.event_id) else { return true };
        let (before, method) =
            (tracked.clone(), tracked.event.option(work.r#type).ok().and_then(|option| option.method.clone()));
        tracked.begin_attempt(work, now);
        tracked.show(
            EventState::InProgress,
            StateReason::Repairing.because(format!("starting to {}", method.unwrap_or_default())),
        );
        (self.state.repair, self.state.relapse) = (Some(record), None);

        let claim = if self.save() {
            Grant::claim(grants, decision, &self.status())
        } else {
            Err("the journal cannot be written".into())
        };
        match claim {
            Ok(grant) => {
                self.state.repair.iter_mut().for_each(|record| record.claimed = true);
                self.launch(grant, now);
            }
            // The attempt never began, and leaves no trace.
            Err(why) => {
                tracing::warn!(event = %decision.event_id, "the grant was not claimed: {why}");
                (self.state.repair, self.next_claim) = (None, self.setup.host.elapsed() + CLAIM_PAUSE);
                self.state.event_mut(&decision.event_id).into_iter().for_each(|tracked| *tracked = before.clone());
            }
        }
        true
    }

    /// Absent if what was granted is no longer exactly what would be done.
    fn record_for(&self, id: &EventId, work: &Work) -> Option<Record> {
        let tracked = self
            .state
            .events
            .iter()
            .find(|tracked| tracked.is_open() && tracked.event.id == *id && tracked.event.not_ready.is_none())?;
        let (mut policy, mut progress) = (self.policy_for(&tracked.event), Progress::new(tracked.to_restore.clone()));
        progress.gpu_states = self.state.gpu_states.clone();
        progress.persistence_off = tracked.persistence_off.clone();
        let (scope, digest, target) = match tracked.event.device {
            Some(address) => {
                let device = self.state.devices.get(&address).filter(|device| tracked.is_about(&device.info))?;
                let attempt = self.plan_attempt(tracked, device, work.r#type).ok()?;
                let (device, baseline, digest) =
                    (device.info.clone(), device.baseline.after(tracked.remedy.is_some()), attempt.digest());
                (attempt.scope, digest, Target::Card(CardWork { device, baseline, flash: attempt.flash }.into()))
            }
            None => {
                let assignment =
                    self.assignment_for(&tracked.event).filter(|_| tracked.event.wanted_type() == Some(work.r#type))?;
                let (scope, target) = self.node_work(tracked, assignment).ok()?;
                if let Target::Dpus(dpus) = &target {
                    // The job keeps its own deadline, and takes a moment to say so.
                    policy.timeouts.reflash_seconds = dpus.host.timeout_seconds + 60;
                    policy.bmc_credentials_secret = dpus.host.bmc_credentials_secret.clone();
                    progress.installed = self.pushed(tracked);
                }
                (scope, Some(assignment.digest()), target)
            }
        };
        let is_covered =
            tracked.event.plan == work.plan && (work.by_name || tracked.event.needs_event_approval.is_none());
        (is_covered && scope.affected == work.affected_devices && digest == work.firmware_digest).then(|| Record {
            event_id: id.clone(),
            r#type: work.r#type,
            scope,
            policy,
            claimed: false,
            restarts: 0,
            rebooted: false,
            standalone: Some(self.setup.standalone),
            progress,
            target,
        })
    }

    pub(super) fn resume(&mut self, rebooted: bool, now: Timestamp) {
        let Some(record) = &mut self.state.repair else { return };
        // An agent that only waited did not bring about its own end.
        record.restarts += u32::from(!std::mem::take(&mut record.progress.can_be_left));
        record.rebooted |= rebooted;
        match Grant::remembered(record) {
            Some(grant) => self.launch(grant, now),
            None => self.conclude(not_started("the agent restarted before it began".into()), now),
        }
    }

    fn launch(&mut self, grant: Grant, now: Timestamp) {
        let Some(record) = self.state.repair.clone() else { return };
        let touched_hardware = record.progress.committed;
        match Worker::spawn(&self.setup, grant, record) {
            Ok(worker) => self.worker = Some(worker),
            Err(error) => {
                let cause = StateReason::Interrupted.because(format!("cannot start a thread: {error}"));
                self.conclude(
                    Outcome { result: AttemptResult::Failed, cause, touched_hardware, is_futile: false },
                    now,
                );
            }
        }
    }

    /// Returns whether the gate must decide again at once.
    pub fn receive(&mut self, report: Report, now: Timestamp) -> bool {
        if let Report::Progress(step, message) = report {
            return self.note_step(step, message, now);
        }
        // Whatever the kernel said before the report is judged by the rules from before it.
        self.catch_up(now);
        match report {
            Report::Checkpoint(checkpoint, answer) => {
                self.note_progress(*checkpoint, now);
                self.worker.iter_mut().for_each(|worker| worker.waiting = Some(answer.clone()));
            }
            Report::Repaired(outcome) => self.conclude_once_saved(outcome, now),
            Report::Checked { address, started, result } => self.conclude_check(address, started, result, now),
            Report::Preflight(flag, news) => self.on_preflight_news(&flag, news),
            Report::Read(readings) => self.take_readings(readings),
            Report::Sampled(address, sample) => self.take_sample(address, sample),
            Report::GpuStates(states) => self.take_gpu_states(states),
            Report::Culprits(fault, culprits) => self.take_culprits(fault, culprits, now),
            Report::Progress(..) => {}
        }
        true
    }

    /// It is logged now, and saved and published with the next change, or after `PROGRESS_PAUSE`.
    fn note_step(&mut self, step: Step, message: String, now: Timestamp) -> bool {
        let (Some(record), Some(worker)) = (&self.state.repair, &mut self.worker) else { return false };
        worker.deadline = self.setup.host.elapsed() + Duration::from_secs(record.policy.timeouts.reset_seconds.into());
        (worker.is_overdue, worker.doing) = (false, message.clone());
        let id = record.event_id.clone();
        if let Some(tracked) = self.state.event_mut(&id).filter(|tracked| tracked.is_open()) {
            tracked.show(EventState::InProgress, StateReason::Repairing.because(message));
            (tracked.event.step, tracked.event.holders) = (Some(step), Vec::new());
        }
        // A change of state is for the notify hook too.
        let has_moved = |tracked: &TrackedEvent| {
            self.logged.iter().all(|logged| (&logged.id, logged.state) != (&tracked.event.id, tracked.event.state))
        };
        self.state.events.iter().any(has_moved) || !self.log_changes(now).is_empty()
    }

    fn note_progress(&mut self, Checkpoint { progress, message, holders, limit }: Checkpoint, now: Timestamp) {
        let (Some(record), Some(worker)) = (&mut self.state.repair, &mut self.worker) else { return };
        let runs_program = matches!(
            progress.step,
            Step::Pause | Step::Validate | Step::Resume | Step::Verify | Step::Wait | Step::Reboot
        );
        let limit = limit.unwrap_or(Duration::from_secs(record.policy.timeouts.reset_seconds.into()));
        worker.deadline = self.setup.host.elapsed() + limit + if runs_program { REAPING } else { Duration::ZERO };
        (worker.is_overdue, worker.doing) = (false, message.clone());
        self.state.relapse.take_if(|_| !progress.listening);
        let (id, step) = (record.event_id.clone(), progress.step);
        let doomed = if record.policy.holders == HolderPolicy::Terminate { holders.clone() } else { Vec::new() };
        record.progress = progress;
        if let Some(tracked) = self.state.event_mut(&id).filter(|tracked| tracked.is_open()) {
            doomed
                .iter()
                .for_each(|holder| _ = tracked.add_evidence("agent", &format!("terminating a holder: {holder}"), now));
            match holders.is_empty() {
                true => tracked.show(EventState::InProgress, StateReason::Repairing.because(message)),
                false => tracked.show(EventState::Blocked, StateReason::DeviceHeld.because(message)),
            }
            (tracked.event.step, tracked.event.holders) = (Some(step), holders);
        }
    }

    /// Lets the repair go on from its checkpoint. The gate has decided again since it came, and the journal was saved.
    pub fn acknowledge(&mut self) {
        let Some(answer) = self.worker.as_mut().and_then(|worker| worker.waiting.take()) else { return };
        let (Some(record), Some(worker)) = (&self.state.repair, &self.worker) else { return };
        let tracked = self.state.events.iter().find(|tracked| tracked.event.id == record.event_id);
        let assignment = tracked.and_then(|tracked| self.assignment_for(&tracked.event));
        let stopping = self.is_stopping.then(|| StateReason::Withdrawn.because("the agent is stopping"));
        let worsened = tracked.filter(|tracked| {
            Some(tracked.suggestion(&record.policy))
                > tracked.event.recovery_type.suggested_type.max(Some(record.r#type))
        });
        let worsened = worsened.map(|_| StateReason::Withdrawn.because("the fault has worsened"));
        let not_ready = tracked.and_then(|tracked| tracked.event.not_ready.clone());
        let unsaved = self.journal.error.as_ref().map(|error| StateReason::JournalUnwritable.because(error));
        let stop = worker.dismissal.clone().or(worker.stop.clone()).or(stopping).or(unsaved).or(not_ready).or(worsened);
        // The repair has stopped waiting if it fails to hear this, and goes on as if it had been told to stop.
        let _ = answer.send(Acknowledgement {
            is_unsaved: self.journal.error.is_some(),
            stop,
            is_abandoned: tracked.is_none_or(|tracked| !tracked.is_open()),
            overruns: Some(self.listener.overruns()),
            relapse: self.state.relapse.clone(),
            event: tracked.map(|tracked| tracked.event.clone()),
            assignment: self.assignments.as_ref().map(|_| assignment.cloned()),
            token: assignment.and_then(|assignment| self.token(assignment)).cloned(),
        });
    }

    /// Notes a fault against whatever is trying to prove the device. Returns whether that is news.
    pub(super) fn relapse(&mut self, address: PciAddress, fault: &Fault) -> bool {
        if let Some(checker) = self.monitors.get_mut(&address).and_then(|monitor| monitor.checker.as_mut()) {
            checker.relapse.get_or_insert_with(|| fault.text.clone());
        }
        let is_listening = |record: &Record| {
            record.progress.listening && (record.address() == Some(address) || record.progress.peers.contains(&address))
        };
        let is_news = self.state.relapse.is_none() && self.state.repair.as_ref().is_some_and(is_listening);
        if is_news {
            self.state.relapse = Some(fault.text.clone());
        }
        is_news
    }

    pub(super) fn reconcile_worker(&mut self) {
        let (Some(record), Some(worker)) = (&self.state.repair, &mut self.worker) else { return };
        if worker.is_overdue || self.setup.host.elapsed() < worker.deadline {
            return;
        }
        worker.is_overdue = true;
        let (timeouts, doing) = (&record.policy.timeouts, &worker.doing);
        let message = match &record.progress.pending {
            Some(pending) => format!(
                "{} is overdue, having begun at {:.0}. It is never killed, and nothing else is repaired on this host until it ends",
                pending.doing, pending.started_at
            ),
            None => format!(
                "the kernel has not returned after {} s from this step: {doing}. Nothing else is repaired on this host until \
         it does, which may take a reboot",
                timeouts.reset_seconds
            ),
        };
        let id = record.event_id.clone();
        let tracked = self.state.event_mut(&id).filter(|tracked| tracked.is_open());
        tracked
            .into_iter()
            .for_each(|tracked| tracked.show(EventState::Failed, StateReason::Overdue.because(message.clone())));
    }

    /// Were the node released with an earlier step on disk, a restarted agent would reset a card that is back in use.
    pub(super) fn conclude_once_saved(&mut self, outcome: Outcome, now: Timestamp) {
        if !outcome.touched_hardware || self.save() {
            return self.conclude(outcome, now);
        }
        (self.worker, self.unsaved_outcome) = (None, Some(outcome));
        let why = format!(
            "the repair has ended, and its result waits for the journal: {}",
            self.journal_error().unwrap_or_default()
        );
        let id = self.state.repair.as_ref().map(|record| record.event_id.clone());
        if let Some(tracked) = id.and_then(|id| self.state.event_mut(&id)).filter(|tracked| tracked.is_open()) {
            tracked.show(EventState::Blocked, StateReason::JournalUnwritable.because(why));
        }
    }

    fn conclude(&mut self, mut outcome: Outcome, now: Timestamp) {
        let Some(record) = self.state.repair.take() else { return };
        let dismissal = self.worker.take().and_then(|worker| worker.dismissal);
        // The repair's last look and this moment are not the same, and a false success is the worst outcome.
        if let Some(fault) = self.state.relapse.take().filter(|_| outcome.result == AttemptResult::Succeeded) {
            (outcome.result, outcome.cause) = (AttemptResult::Failed, attempt::relapse(&fault));
        }
        if outcome.touched_hardware {
            self.take_back(&record, outcome.result, now);
        }
        self.account_for_firmware(&record, &outcome);
        self.account_for_node_work(&record, &outcome);
        let repaired = record.card().filter(|work| work.flash.as_ref().is_none_or(|plan| plan.is_rescue));
        let card = repaired.map(|work| self.state.identity(work.device.address()));
        self.state.gpu_states.extend(record.progress.gpu_states.clone());
        let Some(tracked) = self.state.events.iter_mut().find(|tracked| tracked.event.id == record.event_id) else {
            return;
        };
        tracked.persistence_off = record.progress.persistence_off.clone();
        if outcome.touched_hardware {
            if let Some(card) = card.filter(|_| !tracked.is_in_history()) {
                self.state.history.record(&card, now);
            }
            // No approval from before this attempt outlives it, so a heavier suggestion needs no new id.
            tracked.event.recovery_type.suggested_type =
                tracked.event.recovery_type.suggested_type.max(Some(tracked.suggestion(&record.policy)));
            tracked.to_restore =
                attempt::Saved::merge(std::mem::take(&mut tracked.to_restore), record.progress.saved.clone());
        }
        tracked.end_attempt(&outcome, &record.policy, now);
        let event = tracked.event.clone();
        self.follow_up(&record, &event, now);
        if let Some(cause) = dismissal.filter(|_| !outcome.touched_hardware) {
            self.dismiss(&record.event_id, cause, now);
        }
        self.survey(now);
    }
}

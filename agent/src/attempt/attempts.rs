//! Supervises the node's one running attempt: its record, its thread, its deadlines and its checkpoints.

use std::{sync::mpsc, time::Duration};

use defib_common::{
    bootstrap::Token,
    resources::{
        AttemptResult, Cause, Decision, EventId, EventState, HolderPolicy, NodeSpec, RecoveryEvent, StateReason, Step,
        Verdict, Work,
    },
};
use jiff::Timestamp;

use super::{
    Acknowledgement, Checkpoint,
    verify::relapse,
    worker::{self, Runner, WorkerMessage},
};
use crate::{
    background::{Job, Report},
    detect::FaultDetector,
    events::{EventChange, Outcome},
    grant::Grant,
    node_state::NodeState,
    state::{Record, TrackedEvent},
};

/// Extra time for a step that runs a program. A hook or a tool that reaches its deadline takes a moment more to be
/// killed, which must not be taken for a hang in the kernel.
const KILL_GRACE: Duration = Duration::from_secs(5);
/// The pause after a claim that came to nothing, so that an API server that is away costs no flood of writes.
const CLAIM_PAUSE: Duration = Duration::from_secs(1);
/// How often a repair's steps are published while its card is down. Publishing every step would keep the card down
/// longer.
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);

/// The engine's side of the running attempt. Times are on the host's steady clock.
pub struct Attempts {
    runner: Runner,
    worker: Option<Worker>,
    /// How the attempt ended, kept here while the journal cannot be written.
    unsaved_outcome: Option<Outcome>,
    /// No grant is claimed before this time.
    next_claim: Duration,
}

/// The attempt's thread.
struct Worker {
    job: Job<WorkerMessage>,
    /// When the thread's next message is due.
    deadline: Duration,
    /// The thread's latest description of its step.
    doing: String,
    /// Why the gate wants the attempt to stop, if the attempt still can.
    stop: Option<Cause>,
    /// An order to dismiss the attempt's event. The order waits until the attempt has stopped.
    dismissal: Option<Cause>,
    /// Answers the checkpoint at which the thread is waiting.
    answer: Option<mpsc::Sender<Acknowledgement>>,
}

pub struct EndedAttempt {
    pub record: Record,
    pub outcome: Outcome,
    /// The order to dismiss the attempt's event, if the attempt stopped for one.
    pub dismissal: Option<Cause>,
}

/// Whether the event of the running attempt can be dismissed.
#[derive(Debug, PartialEq)]
pub enum Dismissal {
    /// The event can be dismissed at once.
    Now,
    /// The attempt has been asked to stop, and the event is dismissed when it has.
    OnceStopped,
    Refused(String),
}

impl Attempts {
    pub fn new(runner: Runner) -> Self {
        Self { runner, worker: None, unsaved_outcome: None, next_claim: Duration::ZERO }
    }

    /// Shows the gate's decision on an open event, or passes it on to the event's running attempt.
    /// Returns the decision if it is about the event's next attempt.
    pub fn follow<'a>(
        &mut self,
        node: &mut NodeState,
        event: &RecoveryEvent,
        spec: &'a NodeSpec,
        boot_id: &str,
        now: Timestamp,
    ) -> Option<(&'a Decision, &'a Work)> {
        let decision = spec.decisions.iter().find(|decision| decision.event_id == event.id);
        if event.running_attempt().is_some() {
            if let Some(worker) = &mut self.worker {
                worker.stop = decision
                    .filter(|decision| decision.verdict != Verdict::Grant)
                    .map(|decision| decision.cause.clone());
            }
            return None;
        }
        if !node.events.get(&event.id)?.is_open() {
            return None;
        }
        // In a cluster the gate answers later, and until then its decision is about an earlier attempt.
        let decision = decision.filter(|decision| match &decision.work {
            Some(work) => work.uid == spec.uid && work.boot_id == boot_id && work.attempt == event.attempt_number(),
            None => !decision.is_active(),
        });
        node.events.apply(&event.id, EventChange::Project(decision), now);
        let decision = decision?;
        Some((decision, decision.work.as_ref()?))
    }

    /// Whether the grant can be claimed now. If the grant has lapsed, its event says so.
    pub fn can_begin(&self, node: &mut NodeState, grant: &Decision, now: Timestamp) -> bool {
        if node.repair.is_some() || node.setup.dry_run || node.clock() < self.next_claim {
            return false;
        }
        let has_lapsed = grant.claim_by.is_some_and(|limit| now > limit);
        if has_lapsed {
            let cause = StateReason::AwaitingGate.because("the grant has lapsed, and no reconciler has renewed it");
            node.events.apply(&grant.event_id, EventChange::Show(EventState::Blocked, cause), now);
        }
        !has_lapsed
    }

    pub fn pause_claims(&mut self, node: &NodeState) {
        self.next_claim = node.clock() + CLAIM_PAUSE;
    }

    /// Records the attempt, which the caller then saves and claims. Returns the event as it was before, for
    /// `take_back`.
    pub fn stage(&mut self, node: &mut NodeState, record: Record, work: &Work, now: Timestamp) -> Option<TrackedEvent> {
        let before = node.events.get(&record.event_id)?.clone();
        let method = before.event.option(work.r#type).ok().and_then(|option| option.method.clone());
        let starting = StateReason::Repairing.because(format!("starting to {}", method.unwrap_or_default()));
        node.events.apply(&record.event_id, EventChange::BeginAttempt(work), now);
        node.events.apply(&record.event_id, EventChange::Show(EventState::InProgress, starting), now);
        node.repair = Some(record);
        Some(before)
    }

    /// Undoes `stage` when the grant was not claimed. The attempt never began, so it leaves no trace.
    pub fn take_back(&mut self, node: &mut NodeState, before: TrackedEvent, why: &str) {
        tracing::warn!(event = %before.event.id, "the grant was not claimed: {why}");
        node.repair = None;
        node.events.restore(before);
        self.pause_claims(node);
    }

    /// Starts the attempt's thread. Returns the attempt's outcome if the thread cannot be started.
    pub fn launch(&mut self, node: &mut NodeState, grant: Grant) -> Option<Outcome> {
        let record = node.repair.as_mut()?;
        record.claimed = true;
        let deadline = node.setup.host.elapsed() + record.step_limit();
        match worker::start(&node.setup, self.runner, grant, record.clone()) {
            Ok(job) => {
                self.worker =
                    Some(Worker { job, deadline, doing: "starting".into(), stop: None, dismissal: None, answer: None });
                node.is_repair_responsive = true;
                None
            }
            Err(error) => {
                let cause = StateReason::Interrupted.because(format!("cannot start a thread: {error}"));
                Some(Outcome {
                    touched_hardware: record.progress.committed,
                    ..Outcome::untouched(AttemptResult::Failed, cause)
                })
            }
        }
    }

    /// Goes on with the attempt that the last agent left unfinished. Returns the attempt's outcome if it cannot go on.
    pub fn resume(&mut self, node: &mut NodeState, has_rebooted: bool, is_journal_damaged: bool) -> Option<Outcome> {
        let record = node.repair.as_mut()?;
        if is_journal_damaged {
            // The save that is lost may be the one that began a flash or a reboot.
            record.progress.has_lost_save = true;
            let why = "the journal was damaged, so it is not known how far the repair got";
            record.progress.failure = Some(StateReason::Interrupted.because(why));
        }
        // `restarts` catches a step that keeps bringing the agent down. An agent that was only waiting did not cause
        // its own end, so that restart is not counted.
        let was_only_waiting = std::mem::take(&mut record.progress.can_be_left);
        if !was_only_waiting {
            record.restarts += 1;
        }
        record.rebooted |= has_rebooted;
        let Some(grant) = Grant::from_journal(record) else {
            let cause = StateReason::Withdrawn.because("the agent restarted before it began");
            return Some(Outcome::untouched(AttemptResult::Withdrawn, cause));
        };
        self.launch(node, grant)
    }

    /// Takes the message out of `report`, if the attempt's thread sent it.
    pub fn open(&self, report: &mut Report) -> Option<WorkerMessage> {
        self.worker.as_ref()?.job.open(report)
    }

    /// Shows a step on the event, and renews the thread's deadline. The thread does not wait for an answer.
    pub fn note_step(&mut self, node: &mut NodeState, step: Step, message: String, now: Timestamp) {
        let (Some(record), Some(worker)) = (&node.repair, &mut self.worker) else { return };
        worker.deadline = node.clock() + record.step_limit();
        worker.doing = message.clone();
        node.is_repair_responsive = true;
        node.events.apply(&record.event_id, EventChange::ShowStep { step, message, holders: Vec::new() }, now);
    }

    /// Copies a checkpoint into the record, and shows it on the event. The thread waits until `acknowledge` is called.
    pub fn note_checkpoint(
        &mut self,
        node: &mut NodeState,
        Checkpoint { progress, message, holders, limit }: Checkpoint,
        answer: mpsc::Sender<Acknowledgement>,
        now: Timestamp,
    ) {
        let (Some(record), Some(worker)) = (&mut node.repair, &mut self.worker) else { return };
        let step = progress.step;
        let runs_program = matches!(
            step,
            Step::Pause | Step::Test | Step::Validate | Step::Resume | Step::Verify | Step::Wait | Step::Reboot
        );
        let grace = if runs_program { KILL_GRACE } else { Duration::ZERO };
        let limit = limit.unwrap_or(record.step_limit()) + grace;
        worker.deadline = node.setup.host.elapsed() + limit;
        worker.doing = message.clone();
        worker.answer = Some(answer);
        node.is_repair_responsive = true;
        record.progress = progress;
        let id = &record.event_id;
        if record.policy.holders == HolderPolicy::Terminate && node.events.get(id).is_some_and(TrackedEvent::is_open) {
            for holder in &holders {
                let message = &format!("terminating a holder: {holder}");
                node.events.apply(id, EventChange::AddEvidence { source: "agent", message }, now);
            }
        }
        node.events.apply(id, EventChange::ShowStep { step, message, holders }, now);
    }

    /// Lets the thread go on from its checkpoint. Call this once the gate has decided again and the journal has been
    /// saved.
    pub fn acknowledge(
        &mut self,
        node: &NodeState,
        detector: &FaultDetector,
        journal_error: Option<&str>,
        token: Option<&Token>,
    ) {
        let (Some(record), Some(worker)) = (&node.repair, &mut self.worker) else { return };
        let Some(answer) = worker.answer.take() else { return };
        let tracked = node.events.get(&record.event_id);
        // Recovery types are ordered from the lightest to the heaviest.
        let has_worsened = tracked.is_some_and(|tracked| {
            let heaviest_so_far = tracked.event.recovery_type.suggested_type.max(Some(record.r#type));
            Some(tracked.suggestion(&record.policy)) > heaviest_so_far
        });
        let reasons_to_stop = [
            worker.dismissal.clone(),
            worker.stop.clone(),
            (node.is_stopping && !record.progress.can_be_left)
                .then(|| StateReason::Withdrawn.because("the agent is stopping")),
            journal_error.map(|error| StateReason::JournalUnwritable.because(error)),
            tracked.and_then(|tracked| tracked.event.not_ready.clone()),
            has_worsened.then(|| StateReason::Withdrawn.because("the fault has worsened")),
        ];
        let assignment = tracked.and_then(|tracked| node.spec.assignment_for(&tracked.event));
        // The send fails only if the thread has stopped waiting, and it then goes on as if it had been told to stop.
        let _ = answer.send(Acknowledgement {
            is_unsaved: journal_error.is_some(),
            stop: reasons_to_stop.into_iter().flatten().next(),
            is_abandoned: tracked.is_none_or(|tracked| !tracked.is_open()),
            overruns: Some(detector.listener().overruns()),
            relapse: detector.relapse().cloned(),
            relapsed_card: detector.relapsed_card(),
            recovering: detector.repaired_device_in_recovery(node),
            event: tracked.map(|tracked| tracked.event.clone()),
            assignment: node.spec.are_rollouts_known.then(|| assignment.cloned()),
            token: token.cloned(),
        });
    }

    /// When the engine must next wake for the attempt's sake, if no message comes.
    pub fn next_deadline(&self, node: &NodeState) -> Option<Duration> {
        let clock = node.clock();
        let overdue = if node.is_repair_responsive { self.worker.as_ref().map(|worker| worker.deadline) } else { None };
        let progress = node.is_card_down().then(|| clock + PROGRESS_PAUSE);
        let claim = (self.next_claim > clock).then_some(self.next_claim);
        [overdue, progress, claim].into_iter().flatten().min()
    }

    /// Shows the attempt as failed if its thread has missed its deadline. The thread cannot be killed, and may yet
    /// return.
    pub fn notice_overdue(&self, node: &mut NodeState, now: Timestamp) {
        let (Some(record), Some(worker)) = (&node.repair, &self.worker) else { return };
        if !node.is_repair_responsive || node.clock() < worker.deadline {
            return;
        }
        node.is_repair_responsive = false;
        let message = match &record.progress.pending {
            Some(pending) => format!(
                "{} is overdue, having begun at {:.0}. It is never killed, and nothing else is repaired on this host \
                 until it ends",
                pending.doing, pending.started_at
            ),
            None => format!(
                "the kernel has not returned after {} s from this step: {}. Nothing else is repaired on this host \
                 until it does, which may take a reboot",
                record.policy.timeouts.reset_seconds, worker.doing
            ),
        };
        node.events.apply(
            &record.event_id,
            EventChange::Show(EventState::Failed, StateReason::Overdue.because(message)),
            now,
        );
    }

    /// Decides whether the event `id` can be dismissed, and asks its running attempt to stop if it still can.
    pub fn request_dismissal(&mut self, node: &NodeState, id: &EventId, cause: &Cause, is_forced: bool) -> Dismissal {
        let Some(record) = node.repair.as_ref().filter(|record| record.event_id == *id) else { return Dismissal::Now };
        // The journal still has an earlier step, from which a restarted agent would reset a card that is back in use.
        if self.unsaved_outcome.is_some() && !is_forced {
            return Dismissal::Refused(format!(
                "the result of {id} cannot be saved; fix the state folder's disk first"
            ));
        }
        let Some(worker) = &mut self.worker else { return Dismissal::Now };
        // A test can run for hours, and can be stopped at any time.
        if node.is_repair_responsive && record.progress.committed && record.progress.step != Step::Test {
            Dismissal::Refused(format!(
                "{id} is being reset or flashed, which cannot be stopped half way; wait for it to end"
            ))
        } else if node.is_repair_responsive {
            worker.dismissal = Some(cause.clone());
            Dismissal::OnceStopped
        } else if is_forced {
            Dismissal::Now
        } else {
            Dismissal::Refused(format!(
                "the repair of {id} is overdue; wait for a flash to end, reboot if the kernel is stuck, or dismiss it \
                 with --force"
            ))
        }
    }

    /// Copies a failure into the record, so that there is something to save. If the record were as it was last saved,
    /// the save would pass even on a full disk.
    pub fn note_failure(&self, node: &mut NodeState, outcome: &Outcome) {
        if let Some(record) = &mut node.repair
            && outcome.result == AttemptResult::Failed
        {
            record.progress.failure.get_or_insert_with(|| outcome.cause.clone());
        }
    }

    /// Keeps the outcome back, and so keeps the node from being released, until the journal can be written again.
    pub fn hold_outcome(&mut self, node: &mut NodeState, outcome: Outcome, journal_error: &str, now: Timestamp) {
        self.worker = None;
        self.unsaved_outcome = Some(outcome);
        node.is_repair_responsive = false;
        if let Some(record) = &node.repair {
            let why = format!("the repair has ended, and its result waits for the journal: {journal_error}");
            let shown = EventChange::Show(EventState::Blocked, StateReason::JournalUnwritable.because(why));
            node.events.apply(&record.event_id, shown, now);
        }
    }

    pub fn take_held_outcome(&mut self) -> Option<Outcome> {
        self.unsaved_outcome.take()
    }

    /// Removes the running attempt from the node. `returned_fault` is a fault that the kernel reported while
    /// `Progress::listening` was set, and turns a success into a failure.
    pub fn end(
        &mut self,
        node: &mut NodeState,
        mut outcome: Outcome,
        returned_fault: Option<String>,
    ) -> Option<EndedAttempt> {
        let record = node.repair.take()?;
        node.is_repair_responsive = false;
        let dismissal = self.worker.take().and_then(|worker| worker.dismissal);
        // A fault may have come since the thread's last check, and a false success is the worst outcome.
        if let Some(fault) = returned_fault
            && outcome.result == AttemptResult::Succeeded
        {
            outcome.result = AttemptResult::Failed;
            outcome.cause = relapse(&fault);
        }
        Some(EndedAttempt { record, dismissal: if outcome.touched_hardware { None } else { dismissal }, outcome })
    }
}

#[cfg(test)]
mod tests {
    use defib_common::{clock, resources::*};

    use super::*;
    use crate::{
        attempt::Environment,
        simulator::{Injection, Platform},
        test_node::{TestNode, grant_for},
    };

    /// Stands in for the steps of a repair, and reports success at once.
    fn succeed(_: Environment<'_>, _: Record) -> Outcome {
        Outcome {
            touched_hardware: true,
            ..Outcome::untouched(AttemptResult::Succeeded, StateReason::Verified.because("well"))
        }
    }

    /// A node with an attempt on a wedged card. The attempt is recorded, and not yet claimed.
    fn staged() -> (TestNode, Attempts, TrackedEvent) {
        let mut test = TestNode::new(Platform::Intel);
        let mut attempts = Attempts::new(succeed);
        test.inject(test.gpu(0), Injection::Wedged);
        test.review();
        let event = test.only_open_event().event.clone();
        let work = grant_for(&event, RecoveryType::Sbr);
        let record = test.kinds.record_for(&test.node, &event.id, &work).unwrap();
        let before = attempts.stage(&mut test.node, record, &work, clock::now()).unwrap();
        (test, attempts, before)
    }

    fn running() -> (TestNode, Attempts, EventId) {
        let (mut test, mut attempts, before) = staged();
        test.node.repair.as_mut().unwrap().claimed = true;
        assert_eq!(attempts.resume(&mut test.node, false, false), None);
        (test, attempts, before.event.id)
    }

    #[test]
    fn an_attempt_that_was_not_claimed_leaves_no_trace() {
        let (mut test, mut attempts, before) = staged();
        assert!(test.only_open_event().event.running_attempt().is_some());
        attempts.take_back(&mut test.node, before.clone(), "the API server is away");
        assert_eq!((test.only_open_event(), &test.node.repair), (&before, &None));
    }

    #[test]
    fn a_restarted_agent_withdraws_an_attempt_that_was_never_claimed() {
        let (mut test, mut attempts, _) = staged();
        let outcome = attempts.resume(&mut test.node, false, false).unwrap();
        assert_eq!((outcome.result, outcome.touched_hardware), (AttemptResult::Withdrawn, false));
    }

    #[test]
    fn a_fault_that_returns_after_the_last_look_fails_the_attempt() {
        let (mut test, mut attempts, _) = running();
        let Some(WorkerMessage::Done(outcome)) = attempts.open(&mut test.next_report()) else { panic!("no outcome") };
        assert_eq!(outcome.result, AttemptResult::Succeeded);
        let ended = attempts.end(&mut test.node, outcome, Some("wedged again".into())).unwrap();
        assert_eq!(ended.outcome.result, AttemptResult::Failed);
    }

    #[test]
    fn an_attempt_past_its_point_of_no_return_is_dismissed_only_by_force_once_overdue() {
        let (mut test, mut attempts, id) = running();
        let cause = StateReason::Dismissed.because("dismissed");
        assert_eq!(attempts.request_dismissal(&test.node, &id, &cause, false), Dismissal::OnceStopped);
        test.node.repair.as_mut().unwrap().progress.committed = true;
        assert!(matches!(attempts.request_dismissal(&test.node, &id, &cause, true), Dismissal::Refused(_)));

        test.pass_time(test.node.repair.as_ref().unwrap().step_limit());
        attempts.notice_overdue(&mut test.node, clock::now());
        assert_eq!(test.only_open_event().event.state_reason, StateReason::Overdue);
        assert!(matches!(attempts.request_dismissal(&test.node, &id, &cause, false), Dismissal::Refused(_)));
        assert_eq!(attempts.request_dismissal(&test.node, &id, &cause, true), Dismissal::Now);
    }
}

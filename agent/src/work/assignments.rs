//! Events for work on the whole node. Each assignment from the gate has one event, for as long as it has work due.

use defib_common::resources::{
    Assignment, AssignmentReport, AssignmentStage, Cause, RepairOption, RolloutKind, StateReason,
};
use jiff::Timestamp;

use super::kind::{WorkKind, refused};
use crate::{
    detect::FaultDetector,
    events::EventChange,
    node_state::NodeState,
    state::{NodeWorkState, State, TrackedEvent},
};

pub struct Assignments {
    /// The assignments whose event was dismissed, each with the message that says who dismissed it.
    declined: Vec<AssignmentReport>,
}

impl Assignments {
    pub fn load(state: &State) -> Self {
        Self { declined: state.declined.clone() }
    }

    pub fn store(&self, state: &mut State) {
        state.declined = self.declined.clone();
    }

    pub fn note_dismissal(&mut self, tracked: &TrackedEvent, cause: &Cause) {
        if let (Some(id), Some(work)) = (tracked.event.rollout_id(), &tracked.node_work) {
            self.declined.push(AssignmentReport {
                id,
                run: work.run.clone(),
                retry: work.retry,
                declined: Some(cause.message.clone()),
                ..AssignmentReport::default()
            });
        }
    }

    /// A dismissal holds until its rollout changes, or is retried.
    pub fn forget_old_dismissals(&mut self, assignments: &[Assignment]) {
        self.declined.retain(|old| {
            assignments.iter().any(|new| {
                new.id == old.id && new.retry == old.retry && (new.run == old.run || new.has_missing_reference())
            })
        });
    }

    fn dismissal_of(&self, assignment: &Assignment) -> Option<&AssignmentReport> {
        self.declined.iter().find(|dismissal| dismissal.id == assignment.id)
    }

    pub fn report(&self, assignment: &Assignment) -> AssignmentReport {
        AssignmentReport {
            id: assignment.id.clone(),
            run: assignment.run.clone(),
            retry: assignment.retry,
            declined: self.dismissal_of(assignment).and_then(|dismissal| dismissal.declined.clone()),
            ..AssignmentReport::default()
        }
    }

    /// Withdraws the events that are no longer wanted, and raises those that are missing.
    pub fn sync(&self, node: &mut NodeState, detector: &FaultDetector, kinds: &[Box<dyn WorkKind>], now: Timestamp) {
        let idle = node.events.iter().filter(|tracked| tracked.is_idle() && tracked.node_work.is_some());
        let ended: Vec<_> = idle
            .filter_map(|tracked| Some((tracked.event.id.clone(), reason_to_end(node, detector, kinds, tracked)?)))
            .collect();
        for (id, cause) in ended {
            node.events.apply(&id, EventChange::Cancel(cause), now);
        }
        let without_event: Vec<_> = node
            .spec
            .assignments
            .iter()
            .filter(|assignment| self.needs_event(node, kinds, assignment))
            .cloned()
            .collect();
        for assignment in without_event {
            raise(node, &assignment, now);
        }
    }

    fn needs_event(&self, node: &NodeState, kinds: &[Box<dyn WorkKind>], assignment: &Assignment) -> bool {
        if !is_active(assignment) || self.dismissal_of(assignment).is_some() || node.is_stopping {
            return false;
        }
        let is_due = || kinds.iter().any(|kind| kind.is_due(node, assignment));
        let Some(tracked) = node.events.open_under(assignment) else { return is_due() };
        // A changed assignment gets an event with a new id, so that no approval of other content carries over.
        tracked.is_idle()
            && is_of_earlier_run(tracked, assignment)
            && (is_due() || kinds.iter().any(|kind| kind.takes_over(assignment)))
    }
}

/// Whether the rollout has changed, or has been retried, since the event was raised.
fn is_of_earlier_run(tracked: &TrackedEvent, assignment: &Assignment) -> bool {
    tracked.node_work.as_ref().is_some_and(|old| old.run != assignment.run || old.retry != assignment.retry)
}

/// Whether the assignment's rollout wants the node to ask for approval, or to act.
fn is_active(assignment: &Assignment) -> bool {
    matches!(assignment.stage, AssignmentStage::Ask | AssignmentStage::Act)
}

/// Why an idle event should end, if it should. A node that was changed and not proven keeps its event, and so its
/// fence, whatever becomes of the rollout.
fn reason_to_end(
    node: &NodeState,
    detector: &FaultDetector,
    kinds: &[Box<dyn WorkKind>],
    tracked: &TrackedEvent,
) -> Option<Cause> {
    if tracked.event.unproven {
        return kinds.iter().find_map(|kind| kind.recovered(node, detector, tracked));
    }
    let why = match node.spec.assignment_for(&tracked.event) {
        None => "its rollout has gone, or has nothing to do here",
        Some(assignment) if !kinds.iter().any(|kind| kind.is_due(node, assignment)) => "nothing is left to do",
        Some(assignment) if !is_active(assignment) && tracked.event.final_failure().is_none() => {
            "its rollout is paused, or has stopped"
        }
        // The gate would count the old failure against the new run, in which the node has had no turn yet.
        Some(assignment)
            if !is_active(assignment)
                && is_of_earlier_run(tracked, assignment)
                && !assignment.has_missing_reference() =>
        {
            "its rollout has changed, or tries again"
        }
        Some(_) => return None,
    };
    Some(StateReason::Withdrawn.because(why))
}

/// Raises the assignment's event. The open event of an earlier run or retry is superseded.
fn raise(node: &mut NodeState, assignment: &Assignment, now: Timestamp) {
    let Some((kind, name)) = RolloutKind::parse_id(&assignment.id) else { return };
    let earlier = node.events.open_under(assignment).map(|earlier| earlier.event.id.clone());
    let why = format!("{name} has changed, or tries again");
    let successor = earlier.and_then(|id| node.events.supersede(&id, kind.work(), &why, now));
    let mut tracked = successor.unwrap_or_else(|| TrackedEvent::open(&node.setup.node_name, None, kind.reason(), now));
    tracked.manual_reason = None;
    tracked.node_work = Some(NodeWorkState {
        run: assignment.run.clone(),
        retry: assignment.retry,
        installed: Default::default(),
        ..tracked.node_work.take().unwrap_or_default()
    });
    tracked.requested = Some(kind.work());
    tracked.event.rollout = Some(name.into());
    tracked.event.recovery_type.suggested_type = Some(kind.work());
    // The review replaces this option, but not while a running repair keeps the devices from being read.
    let busy = StateReason::Preparing.because("waiting for the node's running repair");
    tracked.event.options = vec![RepairOption::refused(kind.work(), busy)];
    tracked.add_evidence("agent", &format!("ordered by {kind} {name}"), now);
    node.events.add(tracked);
}

/// Fails unless the event was raised for the current run of its assignment, and this release knows the assignment's
/// task.
pub fn require_current(node: &NodeState, tracked: &TrackedEvent) -> Result<(), Cause> {
    let Some(assignment) = node.spec.assignment_for(&tracked.event) else {
        return Err(refused(format!(
            "its rollout has gone; check the node, then run `defib dismiss {}`",
            tracked.event.id
        )));
    };
    if tracked.node_work.as_ref().is_none_or(|work| work.run != assignment.run) {
        return Err(StateReason::Preparing.because("its rollout has changed, and is paused"));
    }
    if !assignment.has_one_task() {
        return Err(refused("this version of defib cannot do it"));
    }
    Ok(())
}

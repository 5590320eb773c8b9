//! Work on the whole node: one event for each assignment that is due, for as long as it is.

use defib_common::resources::*;
use jiff::Timestamp;

use super::{Engine, attempt_plans::refused};
use crate::{
    attempt::{Outcome, Record, Target},
    events::{NodeWorkState, TrackedEvent},
    pci::{Method, Scope},
};

impl Engine {
    /// Returns whether they have changed.
    pub fn set_assignments(&mut self, assignments: &[Assignment], now: Timestamp) -> bool {
        if self.assignments.as_deref() == Some(assignments) {
            return false;
        }
        self.assignments = Some(assignments.into());
        self.state.declined.retain(|old| {
            assignments
                .iter()
                .any(|new| (&new.id, new.retry) == (&old.id, old.retry) && (new.run == old.run || new.is_in_doubt()))
        });
        self.survey(now);
        self.adopt_dpu_records();
        true
    }

    pub(super) fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.assignments.iter().flatten()
    }

    pub(super) fn assignment_for(&self, event: &RecoveryEvent) -> Option<&Assignment> {
        self.assignments().find(|assignment| assignment.is_for(event))
    }

    pub(super) fn event_of(&self, assignment: &Assignment) -> Option<&TrackedEvent> {
        self.state.events.iter().find(|tracked| tracked.is_open() && assignment.is_for(&tracked.event))
    }

    fn is_due(&self, assignment: &Assignment) -> bool {
        assignment.driver.as_ref().is_some_and(DriverTask::is_due) || self.due_cards(assignment).next().is_some()
    }

    pub(super) fn assignment_reports(&self) -> Vec<AssignmentReport> {
        let report = |assignment: &Assignment| AssignmentReport {
            id: assignment.id.clone(),
            run: assignment.run.clone(),
            retry: assignment.retry,
            declined: self
                .state
                .declined
                .iter()
                .find(|old| old.id == assignment.id)
                .and_then(|old| old.declined.clone()),
            ..self.dpu_report(assignment)
        };
        self.assignments().map(report).collect()
    }

    pub(super) fn reconcile_assignments(&mut self, now: Timestamp) {
        if self.assignments.is_none() {
            return;
        }
        let idle = self.state.events.iter().filter(|tracked| {
            tracked.is_open() && tracked.node_work.is_some() && tracked.event.running_attempt().is_none()
        });
        for (id, cause) in
            idle.filter_map(|tracked| Some((tracked.event.id.clone(), self.end_of(tracked)?))).collect::<Vec<_>>()
        {
            self.state.event_mut(&id).into_iter().for_each(|tracked| tracked.cancel(cause.clone(), now));
        }
        for assignment in
            self.assignments().filter(|assignment| self.needs_event(assignment)).cloned().collect::<Vec<_>>()
        {
            self.raise_assigned(&assignment, now);
        }
        self.reconcile_handshakes();
    }

    /// A node that was changed and not proven keeps its event, and so its fence, whatever becomes of the rollout.
    fn end_of(&self, tracked: &TrackedEvent) -> Option<Cause> {
        if tracked.event.unproven {
            return self.healing(tracked);
        }
        let why = match self.assignment_for(&tracked.event) {
            None => "its rollout has gone, or has nothing to do here",
            Some(assignment) if !self.is_due(assignment) => "nothing is left to do",
            Some(assignment) if !is_called(assignment) && tracked.event.final_failure().is_none() => {
                "its rollout is paused, or has stopped"
            }
            Some(_) => return None,
        };
        Some(StateReason::Withdrawn.because(why))
    }

    fn needs_event(&self, assignment: &Assignment) -> bool {
        let is_declined = self.state.declined.iter().any(|old| old.id == assignment.id);
        let is_wanted = match self.event_of(assignment) {
            None => self.is_due(assignment),
            // Under a new id, so that no approval of other content carries over.
            Some(tracked) => {
                tracked.event.running_attempt().is_none()
                    && tracked
                        .node_work
                        .as_ref()
                        .is_some_and(|old| (&old.run, old.retry) != (&assignment.run, assignment.retry))
                    && (self.is_due(assignment) || assignment.driver.is_some())
            }
        };
        is_wanted && is_called(assignment) && !is_declined && !self.is_stopping
    }

    fn raise_assigned(&mut self, assignment: &Assignment, now: Timestamp) {
        let Some((kind, name)) = RolloutKind::split(&assignment.id) else { return };
        let earlier =
            self.state.events.iter_mut().find(|tracked| tracked.is_open() && assignment.is_for(&tracked.event));
        let mut tracked = match earlier {
            Some(earlier) => TrackedEvent {
                manual_reason: None,
                ..earlier.supersede(kind.work(), &format!("{name} has changed, or tries again"), now)
            },
            None => TrackedEvent::open(&self.setup.node_name, None, kind.reason(), now),
        };
        let (before, erased, has_failed_to_resume) =
            tracked.node_work.take().map(|old| (old.before, old.erased, old.has_failed_to_resume)).unwrap_or_default();
        tracked.node_work = Some(NodeWorkState {
            run: assignment.run.clone(),
            retry: assignment.retry,
            before,
            installed: Default::default(),
            erased,
            has_failed_to_resume,
        });
        (tracked.requested, tracked.event.rollout, tracked.event.recovery_type.suggested_type) =
            (Some(kind.work()), Some(name.into()), Some(kind.work()));
        // It stands for as long as a repair keeps the devices from being read.
        let busy = StateReason::Preparing.because("waiting for the node's running repair");
        tracked.event.options = vec![RepairOption::refused(kind.work(), busy)];
        tracked.add_evidence("agent", &format!("ordered by {kind} {name}"), now);
        self.state.events.push(tracked);
        self.options_are_stale = true;
    }

    /// What an attempt would take down and do, or why there can be none.
    pub(super) fn node_work(&self, tracked: &TrackedEvent, assignment: &Assignment) -> Result<(Scope, Target), Cause> {
        if tracked.node_work.as_ref().is_none_or(|node_work| node_work.run != assignment.run) {
            return Err(StateReason::Preparing.because("its rollout has changed, and is paused"));
        }
        let (mut affected, target) = match (&assignment.driver, &assignment.dpus) {
            (Some(task), None) => self.driver_work(tracked, assignment, task),
            (None, Some(task)) => self.dpu_work(tracked, assignment, task)?,
            _ => return Err(refused("this version of defib cannot do it")),
        };
        affected.sort();
        affected.dedup();
        Ok((Scope::new(Method::Keep, affected), target))
    }

    pub(super) fn refresh_node_options(&mut self) {
        let option_for = |tracked: &TrackedEvent| {
            let (kind, assignment) = (tracked.requested?, self.assignment_for(&tracked.event));
            let gone = || {
                refused(format!("its rollout has gone; check the node, then run `defib dismiss {}`", tracked.event.id))
            };
            let option = match assignment.ok_or_else(gone).and_then(|assignment| self.node_work(tracked, assignment)) {
                Ok((scope, target)) => RepairOption {
                    firmware_digest: assignment.map(Assignment::digest),
                    ..RepairOption::possible(kind, describe(&target), scope.affected)
                },
                Err(cause) => RepairOption::refused(kind, cause),
            };
            // The plan of its devices says what to pause, and can suspend it.
            let plan = option
                .affected_devices
                .iter()
                .find_map(|&address| self.policy_of(address))
                .map(|named| named.plan.clone());
            let action =
                assignment.and_then(|assignment| assignment.dpus.as_ref()?.node_effect.as_ref()?.custom_action.clone());
            Some((tracked.event.id.clone(), option, plan, action))
        };
        // The devices of a running attempt cannot be read.
        let is_idle = |tracked: &&TrackedEvent| {
            tracked.is_open()
                && tracked.node_work.is_some()
                && self.state.repair.is_none()
                && self.assignments.is_some()
        };
        for (id, option, plan, action) in
            self.state.events.iter().filter(is_idle).filter_map(option_for).collect::<Vec<_>>()
        {
            if let Some(TrackedEvent { event, .. }) = self.state.event_mut(&id) {
                (event.options, event.plan, event.custom_action) = (vec![option], plan, action);
            }
        }
    }

    pub(super) fn account_for_node_work(&mut self, record: &Record, outcome: &Outcome) {
        let node_work = self.state.event_mut(&record.event_id).and_then(|tracked| tracked.node_work.as_mut());
        match (&record.target, node_work.filter(|_| outcome.touched_hardware)) {
            (Target::Driver(work), Some(node_work)) => {
                node_work.before = Some(work.before.clone());
                node_work.has_failed_to_resume = outcome.cause.reason == StateReason::ResumeFailed;
            }
            (Target::Dpus(work), Some(node_work)) => {
                node_work.installed = record.progress.installed.clone();
                self.record_installs(work, record, outcome.result);
            }
            _ => {}
        }
    }
}

fn is_called(assignment: &Assignment) -> bool {
    matches!(assignment.stage, AssignmentStage::Ask | AssignmentStage::Act)
}

fn describe(target: &Target) -> String {
    match target {
        Target::Card(_) => String::new(),
        Target::Driver(work) => match work.task.pod.as_ref().filter(|pod| pod.revision != work.task.revision) {
            Some(pod) => format!("replace pod {}/{}, and prove its driver", work.task.namespace, pod.name),
            None => "let the driver's pod load, and prove its driver".into(),
        },
        Target::Dpus(work) => {
            let ending = if work.host.automatic_node_reboot {
                "restart the host"
            } else {
                "wait for the host to be power-cycled"
            };
            format!("erase the cards' systems, install {}, then {ending}", work.file_name)
        }
    }
}

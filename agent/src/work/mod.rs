//! The kinds of work that the agent can do. Only this file lists them, and no kind imports another.
//!
//! `review` and `assignments` serve every kind. `card_plan` and `firmware_files` are shared by the kinds that work on
//! one card.

mod assignments;
mod card_plan;
pub mod dpu_install;
mod driver_upgrade;
mod firmware_files;
mod firmware_update;
mod kind;
mod recovery;
mod replace_node;
mod review;

use defib_common::{
    PciAddress,
    bootstrap::Token,
    resources::{Cause, EventId, NodeStatus, RecoveryType, Work},
};
use jiff::Timestamp;

use self::{
    assignments::Assignments,
    dpu_install::DpuInstalls,
    driver_upgrade::DriverUpgrades,
    firmware_update::FirmwareUpdates,
    kind::{AttemptPlan, WorkKind, refused},
    recovery::Recovery,
    replace_node::{HandOver, ReplaceNode},
};
pub(crate) use self::{kind::FinishedAttempt, review::Review};
use crate::{
    attempt::{self, Environment},
    detect::FaultDetector,
    events::Outcome,
    node_state::NodeState,
    preflight::Wanted,
    state::{Progress, Record, State, Target, TrackedEvent},
};

/// Every kind of work. The engine calls this, which passes each call on to the kinds.
pub(crate) struct Kinds {
    kinds: Vec<Box<dyn WorkKind>>,
    assignments: Assignments,
}

/// The PCI functions that the node's rollouts need the agent to manage.
pub(crate) fn rollout_devices(node: &NodeState) -> Vec<PciAddress> {
    [firmware_update::devices(node), dpu_install::devices(node), driver_upgrade::devices(node)].concat()
}

/// Carries out an attempt. This blocks, and so runs on the attempt's own thread.
pub(crate) fn run_attempt(environment: Environment<'_>, record: Record) -> Outcome {
    match record.target.clone() {
        Target::Card(work) => attempt::run(environment, record, *work),
        Target::Driver(work) => attempt::run(environment, record, *work),
        Target::Dpus(work) => attempt::run(environment, record, *work),
        Target::Machine => attempt::run(environment, record, HandOver),
    }
}

impl Kinds {
    pub fn load(state: &State) -> Self {
        let kinds: Vec<Box<dyn WorkKind>> = vec![
            Box::new(Recovery),
            Box::new(ReplaceNode),
            Box::new(FirmwareUpdates::load(state)),
            Box::new(DpuInstalls::load(state)),
            Box::new(DriverUpgrades),
        ];
        Self { kinds, assignments: Assignments::load(state) }
    }

    pub fn store(&self, state: &mut State) {
        self.assignments.store(state);
        for kind in &self.kinds {
            kind.store(state);
        }
    }

    pub fn on_new_rollouts(&mut self, node: &mut NodeState, now: Timestamp) {
        self.assignments.forget_old_dismissals(&node.spec.assignments);
        for kind in &mut self.kinds {
            kind.on_new_rollouts(node, now);
        }
    }

    /// Raises and withdraws the events of the gate's assignments, and runs the preflights that are then wanted.
    pub fn before_review(&mut self, node: &mut NodeState, detector: &FaultDetector, now: Timestamp) {
        if node.spec.are_rollouts_known {
            self.assignments.sync(node, detector, &self.kinds, now);
        }
        let mut wanted = Wanted::default();
        for kind in &mut self.kinds {
            kind.before_review(node);
            kind.preflights(node, detector, &mut wanted);
        }
        FaultDetector::want_baselines(node, &mut wanted);
        node.preflights.run(wanted, &node.setup);
    }

    pub fn after_review(&mut self, node: &mut NodeState, now: Timestamp) {
        for kind in &mut self.kinds {
            kind.after_review(node, now);
        }
    }

    /// What an attempt of this type would do for the event, or why no such attempt can be made.
    fn plan(&self, node: &NodeState, tracked: &TrackedEvent, r#type: RecoveryType) -> Result<AttemptPlan, Cause> {
        if tracked.event.device.is_none() {
            assignments::require_current(node, tracked)?;
        }
        let plan = self.kinds.iter().find_map(|kind| kind.plan(node, tracked, r#type));
        plan.unwrap_or_else(|| Err(refused("this version of defib cannot do it")))
    }

    /// The journal record for the attempt that the gate has granted. Returns `None` if the grant no longer describes
    /// exactly what the agent would do.
    pub fn record_for(&self, node: &NodeState, id: &EventId, granted: &Work) -> Option<Record> {
        let tracked = node.events.get(id).filter(|tracked| tracked.is_open() && tracked.event.not_ready.is_none())?;
        let event = &tracked.event;
        let is_same_subject = match event.device {
            Some(address) => tracked.is_about(&node.devices.get(address)?.info),
            None => event.wanted_type() == Some(granted.r#type),
        };
        let is_covered_by_approval =
            event.plan == granted.plan && (granted.by_name || event.needs_event_approval.is_none());
        if !is_same_subject || !is_covered_by_approval {
            return None;
        }
        let plan = self.plan(node, tracked, granted.r#type).ok()?;
        if plan.scope.affected != granted.affected_devices || plan.digest != granted.firmware_digest {
            return None;
        }
        let mut record = Record {
            event_id: id.clone(),
            r#type: granted.r#type,
            scope: plan.scope,
            policy: tracked.with_failed_tests(node.policy_for(event)),
            claimed: false,
            restarts: 0,
            rebooted: false,
            standalone: Some(node.setup.standalone),
            progress: Progress {
                gpu_states: node.devices.gpu_states().clone(),
                persistence_off: tracked.persistence_off.clone(),
                ..Progress::new(tracked.to_restore.clone())
            },
            target: plan.target,
        };
        for kind in &self.kinds {
            kind.complete_record(node, tracked, &mut record);
        }
        Some(record)
    }

    /// The bootstrap token that the running attempt may use.
    pub fn join_token(&self, node: &NodeState) -> Option<&Token> {
        let running = node.repair.as_ref()?;
        let tracked = node.events.get(&running.event_id)?;
        let assignment = node.spec.assignment_for(&tracked.event)?;
        self.kinds.iter().find_map(|kind| kind.join_token(assignment))
    }

    pub fn finished(&mut self, node: &mut NodeState, attempt: &FinishedAttempt<'_>, now: Timestamp) {
        for kind in &mut self.kinds {
            kind.finished(node, attempt, now);
        }
    }

    /// Remembers that an event was dismissed, so that its assignment does not raise it again.
    pub fn note_dismissal(&mut self, tracked: &TrackedEvent, cause: &Cause) {
        self.assignments.note_dismissal(tracked, cause);
    }

    pub fn report(&self, node: &NodeState, status: &mut NodeStatus) {
        status.assignments =
            node.spec.assignments.iter().map(|assignment| self.assignments.report(assignment)).collect();
        for kind in &self.kinds {
            kind.report(node, status);
        }
    }
}

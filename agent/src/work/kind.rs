//! `WorkKind`, the trait that each kind of work implements, and the types that its methods take and return.

use defib_common::{
    PciAddress, Sha256Digest,
    bootstrap::Token,
    resources::{Assignment, Cause, EventId, NodeStatus, RecoveryType, RepairOption, StateReason},
};
use jiff::Timestamp;

use crate::{
    detect::FaultDetector,
    events::Outcome,
    node_state::NodeState,
    pci::{Method, Scope},
    preflight::Wanted,
    state::{Record, State, Target, TrackedEvent},
};

/// A kind of work. Every kind is asked about every event, assignment and attempt, and ignores those of other kinds.
/// These methods run on the thread that owns the state, and must not block. Work that may block belongs in a
/// `Preflight` or a `Task`.
pub trait WorkKind: Send {
    /// Adds to `wanted` everything that can be tried before the drain.
    fn preflights(&self, node: &NodeState, detector: &FaultDetector, wanted: &mut Wanted);

    /// What an attempt of this type would do for the event, or why no such attempt can be made. Returns `None` if the
    /// attempt belongs to another kind.
    fn plan(
        &self,
        node: &NodeState,
        tracked: &TrackedEvent,
        r#type: RecoveryType,
    ) -> Option<Result<AttemptPlan, Cause>>;

    /// Writes the kind's part of the journal.
    fn store(&self, _state: &mut State) {}

    /// Adds the kind's part of the node's status. `status.assignments` has an entry for each assignment, in order.
    fn report(&self, _node: &NodeState, _status: &mut NodeStatus) {}

    /// Called when the gate has changed the node's updates or assignments.
    fn on_new_rollouts(&mut self, _node: &mut NodeState, _now: Timestamp) {}

    /// Runs on each pass, before the events' options are worked out.
    fn before_review(&mut self, _node: &NodeState) {}

    /// Runs on each pass, after the events' options are worked out. A kind that raises an event for each card does so
    /// here.
    fn after_review(&mut self, _node: &mut NodeState, _now: Timestamp) {}

    /// Whether the assignment has work left on this node. The assignment keeps its event only while this is true,
    /// unless the node is unproven.
    fn is_due(&self, _node: &NodeState, _assignment: &Assignment) -> bool {
        false
    }

    /// Whether a changed assignment takes over the open event of its earlier run, even if no work is due.
    fn takes_over(&self, _assignment: &Assignment) -> bool {
        false
    }

    /// For an event whose attempt left the node unproven: the cause to end it with, if the node has been proven since.
    fn recovered(&self, _node: &NodeState, _detector: &FaultDetector, _tracked: &TrackedEvent) -> Option<Cause> {
        None
    }

    /// Adjusts the record of an attempt that is about to begin.
    fn complete_record(&self, _node: &NodeState, _tracked: &TrackedEvent, _record: &mut Record) {}

    /// The bootstrap token that the agent has agreed with the gate for this assignment.
    fn join_token(&self, _assignment: &Assignment) -> Option<&Token> {
        None
    }

    /// Called when an attempt has ended, once its event shows the result.
    fn finished(&mut self, _node: &mut NodeState, _attempt: &FinishedAttempt<'_>, _now: Timestamp) {}
}

pub struct FinishedAttempt<'a> {
    pub event_id: &'a EventId,
    /// Absent if the gate gave the attempt up before the agent began it.
    pub record: Option<&'a Record>,
    pub outcome: &'a Outcome,
}

/// What one attempt would take down and do.
pub struct AttemptPlan {
    pub scope: Scope,
    pub target: Target,
    /// The method, as `defib` shows it.
    pub description: String,
    /// The digest of what would be written, so that an approval covers this content and no other.
    pub digest: Option<Sha256Digest>,
    /// The container image that the firmware came from.
    pub image: Option<String>,
}

impl AttemptPlan {
    /// The plan for work on the whole node, which resets no device.
    pub fn for_node(
        assignment: &Assignment,
        mut affected: Vec<PciAddress>,
        target: Target,
        description: String,
    ) -> Self {
        affected.sort();
        affected.dedup();
        Self {
            scope: Scope::new(Method::Keep, affected),
            target,
            description,
            digest: Some(assignment.digest()),
            image: None,
        }
    }

    pub fn into_option(self, r#type: RecoveryType) -> RepairOption {
        RepairOption {
            firmware_digest: self.digest,
            firmware_image: self.image,
            ..RepairOption::possible(r#type, self.description, self.scope.affected)
        }
    }
}

pub fn refused(why: impl Into<String>) -> Cause {
    StateReason::Refused.because(why)
}

//! A rollout whose unit of work is a whole node, with one event for each node.

mod progress;

use super::Overrides;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{
    Member,
    schedule::{Canary, NodePhase, NodeProgress, Pacing, Schedule, schedule},
    status::{Soak, conditions_of, list_nodes, stopped_state},
};
use crate::{
    resources::{
        AssignmentReport, Conditions, EventState, NodeStatus, RecoveryEvent, RolloutStatus, Safeguards, StateReason,
        UpdateMethod, UpdateState,
    },
    text::printable,
};

pub struct NodeRollout<'a> {
    /// The rollout's kind and name, as `RolloutKind::id` gives them.
    pub id: String,
    pub name: String,
    /// A fingerprint of what is being rolled out.
    pub run: String,
    pub retry: u32,
    pub suspend: bool,
    pub safeguards: &'a Safeguards,
    /// Why no node can begin, whatever its state.
    pub problem: Option<String>,
    /// How much may be worked on at once, in the unit of `Candidate::weight`.
    pub max_parallel: usize,
    /// How much may be out of service at once, in the same unit.
    pub max_unavailable: usize,
    /// A node is given a turn only once a person has approved its event.
    pub asks_first: bool,
    pub earlier: &'a RolloutStatus,
    pub generation: Option<i64>,
    pub overrides: Overrides,
    pub now: Timestamp,
}

/// A member, with what only the rollout's kind can tell of it.
pub struct Candidate<'a> {
    pub member: &'a Member<'a>,
    /// Whether the node needs the work. Absent while that is not known.
    pub is_due: Option<bool>,
    /// Why the node is left out.
    pub exclusion: Option<String>,
    /// How much of the budgets the node takes.
    pub weight: usize,
    /// The node is out of service already, for whatever reason.
    pub is_unavailable: bool,
    /// Why what was rolled out does not work on the node, if that shows. It fails a canary that is soaking.
    pub malfunction: Option<String>,
    /// The node needs the work, though it has what is being rolled out. It does not wait for a canary.
    pub skips_canary: bool,
}

/// A limit as a number. A percentage of `total` is rounded up, as NVIDIA's operators do.
pub fn share_rounded_up(limit: &IntOrString, total: usize) -> usize {
    match limit {
        IntOrString::Int(count) => usize::try_from(*count).unwrap_or(0),
        IntOrString::String(text) => (total * text.trim_end_matches('%').parse().unwrap_or(0)).div_ceil(100).max(1),
    }
}

/// The open event that the rollout with this id has ordered on a node.
pub fn event_of<'a>(status: Option<&'a NodeStatus>, id: &str) -> Option<&'a RecoveryEvent> {
    status?.open_events().find(|event| event.rollout_id().is_some_and(|rollout| rollout == id))
}

/// A node's answer to its assignment from the rollout with this id.
pub fn report_of<'a>(status: Option<&'a NodeStatus>, id: &str) -> Option<&'a AssignmentReport> {
    status?.assignments.iter().find(|report| report.id == id)
}

impl NodeRollout<'_> {
    /// The rollout's next status.
    pub fn advance(&self, candidates: &[Candidate<'_>]) -> RolloutStatus {
        let is_same_run = self.earlier.revision == *self.revision();
        let first_seen = if is_same_run { self.earlier.first_seen_at.unwrap_or(self.now) } else { self.now };
        let pacing = self.pacing();
        let earlier = self.earlier_schedule(&pacing);
        let mut nodes: Vec<_> =
            candidates.iter().map(|candidate| self.progress_of(candidate, &earlier, first_seen)).collect();
        nodes.extend(self.lost_canary(&earlier, &nodes));
        let schedule = schedule(&pacing, earlier, &mut nodes, self.now);
        let soak = Soak::of(&self.name, &pacing, &schedule, &nodes, self.now);

        let events: Vec<_> = candidates.iter().map(|candidate| event_of(candidate.member.status, &self.id)).collect();
        let (state, message) = self.state(&pacing, &schedule, soak.as_ref(), &nodes, &events);
        let message = printable(&message, 1200);
        let conditions = Conditions { earlier: &self.earlier.conditions, generation: self.generation, now: self.now };
        let lists = list_nodes(&nodes.iter().collect::<Vec<_>>(), &schedule);
        RolloutStatus {
            state: Some(state),
            conditions: conditions_of(&conditions, Some(state), &message, self.suspend, &self.overrides),
            message,
            revision: self.revision().clone(),
            first_seen_at: Some(first_seen),
            held: match soak {
                Some(soak) if state == UpdateState::CanaryDone => soak.is_held,
                _ => self.waits_for_approvals_alone(&schedule, &nodes, &events),
            },
            retry: pacing.canary.map(|_| self.retry),
            canary_node: schedule.canary_node,
            soak_started_at: schedule.soak_started_at,
            canary_passed: schedule.canary_passed,
            turns: schedule.turns,
            ..lists
        }
    }

    /// The run that the status is for. A problem, such as a missing resource, may hide what is being rolled out. That
    /// must not pass for new content, or a failed canary would be forgotten.
    fn revision(&self) -> &String {
        if self.problem.is_some() && self.earlier.canary_node.is_some() { &self.earlier.revision } else { &self.run }
    }

    /// A canary that was changed and is no longer among the nodes has failed, until a retry. Otherwise deleting a
    /// crashed node, or its crashing pod, would send the same content to the next one.
    fn lost_canary(&self, schedule: &Schedule, nodes: &[NodeProgress]) -> Option<NodeProgress> {
        let (earlier, name) = (self.earlier, schedule.canary_node.as_ref()?);
        let was_changed = schedule.soak_started_at.is_some()
            || earlier.updating_nodes.contains(name)
            || earlier.error_nodes.contains(name);
        let is_watched = !schedule.canary_passed && earlier.state != Some(UpdateState::Completed);
        if !was_changed
            || !is_watched
            || earlier.retry != Some(self.retry)
            || nodes.iter().any(|node| node.name == *name)
        {
            return None;
        }
        let why = earlier.reasons.get(name).map_or("it has left the rollout's nodes", String::as_str);
        Some(NodeProgress { name: name.clone(), phase: NodePhase::Failed(why.into()), ..NodeProgress::default() })
    }

    /// The schedule in the last status. A new run needs a new canary, and a retry has a failed canary soak again.
    fn earlier_schedule(&self, pacing: &Pacing) -> Schedule {
        let earlier = self.earlier;
        let mut schedule = Schedule { turns: earlier.turns.clone(), ..Schedule::default() };
        if pacing.canary.is_none() || earlier.revision != *self.revision() {
            return schedule;
        }
        schedule.canary_node = earlier.canary_node.clone();
        let has_canary_failed = earlier.canary_node.as_ref().is_some_and(|canary| earlier.error_nodes.contains(canary));
        if !has_canary_failed || earlier.retry == Some(self.retry) {
            schedule.soak_started_at = earlier.soak_started_at;
            schedule.canary_passed = earlier.canary_passed;
        }
        schedule
    }

    fn pacing(&self) -> Pacing {
        let Safeguards { update_method, soak_seconds, hold_after_canary, max_failures } = *self.safeguards;
        let canary = Canary { soak_seconds, is_held: hold_after_canary };
        Pacing {
            max_failures: max_failures as usize,
            // A method from a newer release gets the careful one.
            canary: (update_method != UpdateMethod::Direct).then_some(canary),
            max_parallel: self.max_parallel,
            max_unavailable: self.max_unavailable,
            is_suspended: self.suspend,
            is_blocked: self.problem.is_some(),
            keeps_turn_until_proven: true,
            revokes_unused_turns: true,
            ..Pacing::default()
        }
    }

    /// `events` has the open event of each of `nodes`.
    fn waits_for_approvals_alone(
        &self,
        schedule: &Schedule,
        nodes: &[NodeProgress],
        events: &[Option<&RecoveryEvent>],
    ) -> bool {
        let is_next = |node: &NodeProgress| {
            matches!(node.phase, NodePhase::Due | NodePhase::NotReported)
                && (self.asks_first || schedule.has_turn(node))
        };
        let is_unapproved = |event: &RecoveryEvent| {
            event.state == EventState::WaitingApproval && event.state_reason != StateReason::AwaitingGate
        };
        let mut next = nodes.iter().zip(events).filter(|(node, _)| is_next(node)).peekable();
        next.peek().is_some() && next.all(|(_, event)| event.is_some_and(is_unapproved))
    }

    fn state(
        &self,
        pacing: &Pacing,
        schedule: &Schedule,
        soak: Option<&Soak>,
        nodes: &[NodeProgress],
        events: &[Option<&RecoveryEvent>],
    ) -> (UpdateState, String) {
        let first = |phase: NodePhase| nodes.iter().find(|node| node.phase == phase);
        if let Some(node) = schedule.stopping_failure(pacing, nodes) {
            let what = match pacing.max_failures {
                _ if schedule.is_canary(node) => "the canary failed",
                0 => "a node has failed",
                _ => "more nodes failed than maxFailures",
            };
            (stopped_state(nodes), format!("stopped, since {what}: {}", node.describe()))
        } else if let Some(node) = nodes.iter().find(|node| node.is_working) {
            (UpdateState::Updating, node.describe())
        } else if let Some(problem) = &self.problem {
            (UpdateState::Pending, problem.clone())
        } else if self.suspend {
            (UpdateState::Suspended, format!("to go ahead, run `defib rollout resume {}`", self.name))
        } else if let Some(node) = nodes.iter().find(|node| schedule.has_turn(node) && !node.has_failed()) {
            (UpdateState::Draining, node.describe())
        } else if let Some(soak) = soak {
            (UpdateState::CanaryDone, soak.message.clone())
        } else if let Some(failed) = nodes.iter().find(|node| node.has_failed())
            && nodes.iter().any(|node| node.phase == NodePhase::Due && !node.needs_approval)
        {
            let why = "failed nodes leave no room under maxUnavailable or maxFailures";
            (UpdateState::Error, format!("stopped, since {why}: {}", failed.describe()))
        } else if let Some(node) = first(NodePhase::Due).or(first(NodePhase::NotReported)) {
            let is_any_approved = events.iter().flatten().any(|event| event.approval_id.is_some());
            if is_any_approved || (node.phase == NodePhase::Due && !self.asks_first) {
                (UpdateState::Pending, "as much is out of service as maxUnavailable allows".into())
            } else {
                (UpdateState::Pending, node.describe())
            }
        } else {
            final_state(nodes)
        }
    }
}

/// The state of a rollout in which every node is done or left out.
fn final_state(nodes: &[NodeProgress]) -> (UpdateState, String) {
    let (done, left_out): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.phase == NodePhase::Done);
    match (done.len(), left_out.first()) {
        (0, None) => (UpdateState::Pending, "it applies to no node".into()),
        (0, Some(_)) if let Some(node) = left_out.iter().find(|node| node.has_failed()) => {
            (UpdateState::Error, format!("no node is up to date, and one has failed: {}", node.describe()))
        }
        (0, Some(node)) => (UpdateState::Pending, format!("every node is left out; {}", node.describe())),
        (_, None) => (UpdateState::Completed, "every node is up to date".into()),
        (_, Some(node)) => (UpdateState::Completed, format!("nodes left out: {}; {}", left_out.len(), node.describe())),
    }
}

#[cfg(test)]
mod tests;

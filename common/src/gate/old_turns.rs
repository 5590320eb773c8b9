//! The order of work on whole nodes, for driver upgrades and DPU sets alike: whose turn it is, and when to stop.
//!
//! Where a node stands is read from its events. A turn exists only once the status that gives it is stored.

use jiff::{SignedDuration, Timestamp};

use super::old_rollout::{ANSWER_LIMIT, MAX_REASONS, Member, conditions_of};
use crate::{
    resources::{
        AssignmentReport, Conditions, EventState, NodeStatus, RecoveryEvent, RolloutStatus, StateReason, UpdateState,
    },
    text::printable,
};

/// How long a node may keep its turn with nothing to show for it: no event, a refusal, or no return to service.
const STALL_LIMIT: SignedDuration = SignedDuration::from_mins(10);
/// How long a node may be down in the middle of its work. A large server takes a quarter of that to boot.
const SILENCE_LIMIT: SignedDuration = SignedDuration::from_hours(1);

pub struct Rollout<'a> {
    pub id: String,
    pub name: String,
    pub run: String,
    pub retry: u32,
    pub suspend: bool,
    /// Why no node can begin, whatever its state.
    pub problem: Option<String>,
    /// These two are in the unit of `Candidate::weight`.
    pub max_parallel: usize,
    pub max_unavailable: usize,
    /// Nodes are approved first, and then given turns.
    pub asks_first: bool,
    pub earlier: &'a RolloutStatus,
    pub generation: Option<i64>,
    pub now: Timestamp,
}

pub struct Candidate<'a> {
    pub member: &'a Member<'a>,
    /// Absent while its agent has not said.
    pub is_due: Option<bool>,
    pub exclusion: Option<String>,
    pub weight: usize,
    /// It is out of service already, for whatever reason.
    pub is_unavailable: bool,
}

#[derive(Clone, PartialEq)]
enum NodePhase {
    NotReported,
    Waiting,
    /// Its attempt runs, or has run and the node is not back in service yet.
    Working,
    Done,
    Skipped(String),
    Failed(String),
}

struct NodeProgress<'a> {
    candidate: &'a Candidate<'a>,
    event: Option<&'a RecoveryEvent>,
    phase: NodePhase,
}

pub fn own_event<'a>(status: Option<&'a NodeStatus>, id: &str) -> Option<&'a RecoveryEvent> {
    status?.open_events().find(|event| event.rollout_id().is_some_and(|own| own == id))
}

pub fn report_of<'a>(status: Option<&'a NodeStatus>, id: &str) -> Option<&'a AssignmentReport> {
    status?.assignments.iter().find(|report| report.id == id)
}

impl NodeProgress<'_> {
    fn name(&self) -> &String {
        &self.candidate.member.name
    }

    fn has_failed(&self) -> bool {
        matches!(self.phase, NodePhase::Failed(_))
    }

    /// It stays so through a new event, until an attempt or a check has proven it.
    fn stops_the_others(&self) -> bool {
        self.has_failed() || self.event.is_some_and(|event| event.unproven)
    }

    fn is_unapproved(&self) -> bool {
        self.event.is_some_and(|event| {
            event.state == EventState::WaitingApproval && event.state_reason != StateReason::AwaitingGate
        })
    }

    fn describe(&self) -> String {
        let activity = match &self.phase {
            NodePhase::Failed(why) | NodePhase::Skipped(why) => Some(why.clone()),
            _ => self.event.map(|event| event.state_message.clone()).or(self.candidate.member.absence.clone()),
        };
        let idle = if self.phase == NodePhase::Working { "going back into service" } else { "waiting for its agent" };
        format!("{}: {}", self.name(), activity.unwrap_or(idle.into()))
    }
}

impl Rollout<'_> {
    pub fn advance(&self, candidates: &[Candidate<'_>]) -> RolloutStatus {
        let first_seen = self.earlier.first_seen_at.filter(|_| self.earlier.revision == self.run).unwrap_or(self.now);
        let nodes: Vec<_> = candidates.iter().map(|candidate| self.node(candidate, first_seen)).collect();
        let mut status =
            RolloutStatus { revision: self.run.clone(), first_seen_at: Some(first_seen), ..Default::default() };
        for node in self.holders(&nodes) {
            status.turns.insert(node.name().clone(), self.earlier.turns.get(node.name()).copied().unwrap_or(self.now));
        }
        for node in &nodes {
            let list = match &node.phase {
                NodePhase::NotReported | NodePhase::Waiting if status.turns.contains_key(node.name()) => {
                    &mut status.draining_nodes
                }
                NodePhase::NotReported | NodePhase::Waiting => &mut status.pending_nodes,
                NodePhase::Working => &mut status.updating_nodes,
                NodePhase::Done => &mut status.completed_nodes,
                NodePhase::Skipped(_) => &mut status.skipped_nodes,
                NodePhase::Failed(_) => &mut status.error_nodes,
            };
            list.push(node.name().clone());
            if let NodePhase::Failed(why) | NodePhase::Skipped(why) = &node.phase
                && status.reasons.len() < MAX_REASONS
            {
                status.reasons.insert(node.name().clone(), printable(why, 400));
            }
        }
        let (state, message) = self.state(&nodes, &status);
        let mut unfinished = nodes.iter().filter(|node| match node.phase {
            NodePhase::Waiting | NodePhase::NotReported => self.asks_first || status.turns.contains_key(node.name()),
            _ => node.phase == NodePhase::Working,
        });
        status.held = unfinished.clone().next().is_some() && unfinished.all(NodeProgress::is_unapproved);
        (status.state, status.message) = (Some(state), printable(&message, 1200));
        status.progress = format!("{}/{}", status.completed_nodes.len(), nodes.len());
        let conditions = Conditions { earlier: &self.earlier.conditions, generation: self.generation, now: self.now };
        status.conditions = conditions_of(&conditions, status.state, &status.message, self.suspend);
        status
    }

    fn node<'a>(&self, candidate: &'a Candidate<'a>, first_seen: Timestamp) -> NodeProgress<'a> {
        let (member, event) = (candidate.member, own_event(candidate.member.status, &self.id));
        let report =
            report_of(member.status, &self.id).filter(|report| (&report.run, report.retry) == (&self.run, self.retry));
        let phase = match event {
            Some(event) => self.phase_by_event(candidate, event, report.is_some()),
            None => self.phase_without_event(candidate, report, first_seen),
        };
        NodeProgress { candidate, event, phase }
    }

    fn phase_by_event(&self, candidate: &Candidate<'_>, event: &RecoveryEvent, is_current: bool) -> NodePhase {
        let (absence, silence) = (candidate.member.absence.as_ref(), self.now.duration_since(event.last_updated));
        let is_refused = matches!(event.state_reason, StateReason::Refused | StateReason::NoFirmware);
        match (event.running_attempt(), event.final_failure(), candidate.exclusion.as_ref().or(absence)) {
            (Some(_), ..) if event.state_reason == StateReason::Overdue => {
                NodePhase::Failed(event.state_message.clone())
            }
            (Some(_), ..) if absence.is_some() && silence >= SILENCE_LIMIT => {
                NodePhase::Failed(format!("it has been down for an hour, since: {}", event.state_message))
            }
            (Some(_), ..) => NodePhase::Working,
            // A failure from before a retry or a new revision stops the others only until its agent has heard of that.
            (_, Some(failure), left_out) if event.unproven || left_out.is_none() => {
                match is_current || absence.is_some() {
                    true => NodePhase::Failed(failure.message.clone().unwrap_or_default()),
                    false => NodePhase::NotReported,
                }
            }
            (.., Some(why)) if !event.unproven => NodePhase::Skipped(why.clone()),
            _ if is_refused && self.now.duration_since(event.detected_at) >= STALL_LIMIT => {
                NodePhase::Failed(event.state_message.clone())
            }
            _ => NodePhase::Waiting,
        }
    }

    fn phase_without_event(
        &self,
        candidate: &Candidate<'_>,
        report: Option<&AssignmentReport>,
        first_seen: Timestamp,
    ) -> NodePhase {
        let member = candidate.member;
        let events = || member.status.into_iter().flat_map(|status| &status.events);
        let ends = events()
            .filter(|event| event.rollout_id().is_some_and(|id| id == self.id))
            .filter_map(|event| event.finished_at);
        let turn = self.earlier.turns.get(&member.name).map(|&since| ends.fold(since, Timestamp::max));
        let is_stalled = turn.is_some_and(|since| self.now.duration_since(since) >= STALL_LIMIT) && !self.suspend;
        let is_out = member.absence.is_some() || (member.is_fenced && !events().any(|event| event.state.is_open()));
        let exclusion = candidate.exclusion.as_ref().or(report.and_then(|report| report.declined.as_ref()));
        match (candidate.is_due, exclusion, &member.absence) {
            (Some(false), None, _) if turn.is_some() && is_out && is_stalled => {
                NodePhase::Failed("it has not come back into service".into())
            }
            (Some(false), None, _) if turn.is_some() && is_out => NodePhase::Working,
            (Some(false), ..) => NodePhase::Done,
            (_, Some(why), _) | (.., Some(why)) => NodePhase::Skipped(why.clone()),
            _ if is_stalled => NodePhase::Failed("its agent has not taken its turn".into()),
            _ if report.is_some() => NodePhase::Waiting,
            _ if turn.is_none() && self.now.duration_since(first_seen) >= ANSWER_LIMIT => {
                NodePhase::Skipped("its agent has not answered".into())
            }
            _ => NodePhase::NotReported,
        }
    }

    fn holders<'a, 'b>(&self, nodes: &'a [NodeProgress<'b>]) -> Vec<&'a NodeProgress<'b>> {
        let is_stopped = self.suspend || self.problem.is_some() || nodes.iter().any(NodeProgress::stops_the_others);
        let had_turn = |node: &NodeProgress<'_>| self.earlier.turns.contains_key(node.name());
        let is_ready = |node: &NodeProgress<'_>| {
            node.phase == NodePhase::Waiting
                && (!self.asks_first || node.event.is_some_and(|event| event.approval_id.is_some()))
        };
        let keeps = |node: &&NodeProgress<'_>| match node.phase {
            NodePhase::Working => true,
            NodePhase::Failed(_) => had_turn(node) || node.event.is_some_and(|event| event.unproven),
            _ if node.stops_the_others() => true,
            NodePhase::NotReported => had_turn(node) && !is_stopped,
            _ => had_turn(node) && !is_stopped && is_ready(node),
        };
        let (mut holders, others): (Vec<_>, Vec<_>) = nodes.iter().partition(keeps);
        let mut busy: usize = holders.iter().map(|node| node.candidate.weight).sum();
        let mut unavailable = busy
            + others
                .iter()
                .filter(|node| node.candidate.is_unavailable)
                .map(|node| node.candidate.weight)
                .sum::<usize>();
        for node in others.into_iter().filter(|node| !is_stopped && is_ready(node)) {
            let Candidate { weight, is_unavailable, .. } = *node.candidate;
            // A node with more cards than the limit would otherwise never have its turn.
            let fits = |taken: usize, limit| taken == 0 || taken + weight <= limit;
            if fits(busy, self.max_parallel) && (is_unavailable || fits(unavailable, self.max_unavailable)) {
                (busy, unavailable) = (busy + weight, unavailable + if is_unavailable { 0 } else { weight });
                holders.push(node);
            }
        }
        holders
    }

    fn state(&self, nodes: &[NodeProgress<'_>], status: &RolloutStatus) -> (UpdateState, String) {
        let first = |phase: NodePhase| nodes.iter().find(|node| node.phase == phase);
        let working = first(NodePhase::Working);
        if let Some(node) = nodes.iter().find(|node| node.has_failed()) {
            let state = if working.is_some() { UpdateState::ErrorCleanup } else { UpdateState::Error };
            (state, format!("stopped, since a node has failed: {}", node.describe()))
        } else if let Some(node) = working {
            (UpdateState::Updating, node.describe())
        } else if let Some(problem) = &self.problem {
            (UpdateState::Pending, problem.clone())
        } else if self.suspend {
            (UpdateState::Suspended, format!("to go ahead, run `defib rollout resume {}`", self.name))
        } else if let Some(node) = nodes.iter().find(|node| status.turns.contains_key(node.name())) {
            (UpdateState::Draining, node.describe())
        } else if let Some(node) = first(NodePhase::Waiting).or(first(NodePhase::NotReported)) {
            let is_crowded_out = node.phase == NodePhase::Waiting && !self.asks_first;
            let crowded = "as much is out of service as maxUnavailable allows";
            let approved = nodes.iter().any(|node| node.event.is_some_and(|event| event.approval_id.is_some()));
            (UpdateState::Pending, if is_crowded_out || approved { crowded.into() } else { node.describe() })
        } else {
            match (status.completed_nodes.len(), nodes.iter().find(|node| node.phase != NodePhase::Done)) {
                (0, None) => (UpdateState::Pending, "it applies to no node".into()),
                (0, Some(node)) => (UpdateState::Pending, format!("every node is left out; {}", node.describe())),
                (_, None) => (UpdateState::Completed, "every node is up to date".into()),
                (_, Some(node)) => (
                    UpdateState::Completed,
                    format!("nodes left out: {}; {}", status.skipped_nodes.len(), node.describe()),
                ),
            }
        }
    }
}

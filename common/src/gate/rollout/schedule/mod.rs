//! The scheduler of every kind of rollout: budgets, the canary and its soak, the failure limit, and deadlines.
//!
//! A node may be worked on only while it has a *turn*.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

/// How one rollout moves through its nodes. Some of it comes from the spec, and the rest from the rollout's kind.
#[derive(Clone, Debug, Default)]
pub struct Pacing {
    /// How much may be worked on at once, in the unit of `NodeProgress::weight`.
    pub max_parallel: usize,
    /// How much may be out of service at once for any reason, in the same unit.
    pub max_unavailable: usize,
    /// With more failed nodes than this, no other node begins.
    pub max_failures: usize,
    /// Absent if no node has to go first.
    pub canary: Option<Canary>,
    pub is_suspended: bool,
    /// Whether the last status said that the rollout was suspended.
    pub was_suspended: bool,
    /// No node can begin, as when the files to roll out have not been found.
    pub is_blocked: bool,
    /// How many seconds a turn may last, not counting pauses.
    pub turn_limit: Option<u32>,
    /// How many seconds a node that has had its turn may go without reporting.
    pub silence_limit: Option<u32>,
    /// A node that was worked on has a turn until it is proven, even after it has failed.
    pub keeps_turn_until_proven: bool,
    /// A node whose work has not begun loses its turn if it could not be given one now: while the rollout is suspended
    /// or blocked, or waits for another node as its canary.
    pub revokes_unused_turns: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Canary {
    /// How long the canary must be back in service before any other node begins.
    pub soak_seconds: u32,
    /// The other nodes also wait for a person to promote the rollout.
    pub is_held: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum NodePhase {
    /// The node's agent has not said whether the node needs the work.
    #[default]
    NotReported,
    /// The node needs the work, which may be under way.
    Due,
    Done,
    Skipped(String),
    Failed(String),
}

/// Where one node stands in a rollout.
#[derive(Clone, Debug, Default)]
pub struct NodeProgress {
    pub name: String,
    pub phase: NodePhase,
    /// What the node is doing or waiting for, in words.
    pub activity: Option<String>,
    /// How much of the budgets the node takes: 1, or the number of its cards.
    pub weight: usize,
    /// The work on the node has begun and not ended.
    pub is_working: bool,
    /// An attempt has changed the node, and nothing has shown since that the node works.
    pub is_unproven: bool,
    /// The work is done, and the node is not back in service yet.
    pub is_returning: bool,
    /// The node is out of service already, so a turn takes nothing more out.
    pub is_unavailable: bool,
    /// The node cannot use a turn until a person has approved its event.
    pub needs_approval: bool,
    /// The node waits for a person or for other nodes' work, so its turn's time does not run.
    pub is_held_up: bool,
    pub has_had_turn: bool,
    /// The node runs what is being rolled out because of this rollout. Only such a node proves anything as a canary.
    pub was_changed: bool,
    /// What is wrong with the node, if that would end its soak as a failure.
    pub soak_failure: Option<String>,
    /// The node runs what is being rolled out already, so holding it back for the canary would protect nothing.
    pub skips_canary: bool,
    /// The waiting node with the lowest rank becomes the canary.
    pub canary_rank: u8,
}

impl NodeProgress {
    pub fn has_failed(&self) -> bool {
        matches!(self.phase, NodePhase::Failed(_))
    }

    /// Whether the node still has use for a turn. A turn ends only when the node is back in service.
    fn is_unfinished(&self) -> bool {
        match self.phase {
            NodePhase::NotReported => true,
            NodePhase::Due => !self.needs_approval,
            NodePhase::Done => self.is_returning,
            NodePhase::Skipped(_) | NodePhase::Failed(_) => false,
        }
    }

    /// The node's name, with why it failed or was skipped, or else with what it is doing.
    pub fn describe(&self) -> String {
        match &self.phase {
            NodePhase::Failed(why) | NodePhase::Skipped(why) => format!("{}: {why}", self.name),
            _ => format!("{}: {}", self.name, self.activity.as_deref().unwrap_or("waiting for its agent")),
        }
    }
}

/// The rank as a canary of a node. The best canary is one that will take jobs afterwards.
pub fn canary_rank(has_other_events: bool, is_cordoned: bool) -> u8 {
    2 * u8::from(has_other_events) + u8::from(is_cordoned)
}

/// All that the scheduler remembers. It is stored in the rollout's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// The nodes whose turn it is, and since when.
    pub turns: BTreeMap<String, Timestamp>,
    /// The nodes that have had a turn and have stopped reporting, and since when.
    pub silent_since: BTreeMap<String, Timestamp>,
    pub canary_node: Option<String>,
    /// When the canary was back in service.
    pub soak_started_at: Option<Timestamp>,
    /// The canary has soaked, and the other nodes may begin.
    pub canary_passed: bool,
}

/// Ends the turns that are over and gives out new ones. A node that has missed a deadline, or failed its soak, is
/// marked as failed in `nodes`.
pub fn schedule(pacing: &Pacing, earlier: Schedule, nodes: &mut [NodeProgress], now: Timestamp) -> Schedule {
    let mut schedule = earlier;
    schedule.fail_silent_nodes(pacing, nodes, now);
    schedule.fail_late_nodes(pacing, nodes, now);
    schedule.end_turns(pacing, nodes, now);
    schedule.follow_canary(pacing, nodes, now);
    schedule.give_turns(pacing, nodes, now);
    schedule
}

fn has_lasted(since: Timestamp, seconds: u32, now: Timestamp) -> bool {
    now.duration_since(since) >= SignedDuration::from_secs(seconds.into())
}

impl Schedule {
    pub fn has_turn(&self, node: &NodeProgress) -> bool {
        self.turns.contains_key(&node.name)
    }

    pub fn is_canary(&self, node: &NodeProgress) -> bool {
        self.canary_node.as_ref() == Some(&node.name)
    }

    /// The canary's settings, for as long as the other nodes wait for it.
    pub fn awaited_canary(&self, pacing: &Pacing) -> Option<Canary> {
        if self.canary_passed { None } else { pacing.canary }
    }

    pub fn has_soaked(&self, canary: Canary, now: Timestamp) -> bool {
        self.soak_started_at.is_some_and(|since| has_lasted(since, canary.soak_seconds, now))
    }

    /// The failed node for which the rollout has stopped: the canary, or the first of too many.
    pub fn stopping_failure<'a>(&self, pacing: &Pacing, nodes: &'a [NodeProgress]) -> Option<&'a NodeProgress> {
        let failed: Vec<_> = nodes.iter().filter(|node| node.has_failed()).collect();
        match failed.iter().find(|node| self.is_canary(node)) {
            Some(canary) => Some(canary),
            None if failed.len() > pacing.max_failures => failed.first().copied(),
            None => None,
        }
    }

    /// A node that is being tried again counts as failed until it is proven.
    fn has_too_many_failures(&self, pacing: &Pacing, nodes: &[NodeProgress]) -> bool {
        let doubtful = nodes.iter().filter(|node| node.has_failed() || node.is_unproven);
        doubtful.count() > pacing.max_failures || self.stopping_failure(pacing, nodes).is_some()
    }

    /// Firmware that leaves a card unreadable must count as a failure, and not pass for a node that was left out.
    fn fail_silent_nodes(&mut self, pacing: &Pacing, nodes: &mut [NodeProgress], now: Timestamp) {
        let Some(limit) = pacing.silence_limit else { return };
        let earlier = std::mem::take(&mut self.silent_since);
        for node in nodes {
            if node.phase != NodePhase::NotReported || !node.has_had_turn || self.has_turn(node) {
                continue;
            }
            let since = earlier.get(&node.name).copied().unwrap_or(now);
            self.silent_since.insert(node.name.clone(), since);
            if has_lasted(since, limit, now) {
                node.phase = NodePhase::Failed("its cards' versions can no longer be read".into());
            }
        }
    }

    fn fail_late_nodes(&mut self, pacing: &Pacing, nodes: &mut [NodeProgress], now: Timestamp) {
        let Some(limit) = pacing.turn_limit else { return };
        for node in nodes {
            let Some(since) = self.turns.get_mut(&node.name) else { continue };
            let is_paused = pacing.is_suspended || node.is_held_up;
            // A pause is no node's fault, so the turn starts again after it. Whole minutes keep the writes few.
            if is_paused || pacing.was_suspended {
                let this_minute = Timestamp::from_second(now.as_second() / 60 * 60).unwrap_or(now);
                *since = this_minute.max(*since);
            }
            if !is_paused && node.is_unfinished() && has_lasted(*since, limit, now) {
                let why = node.activity.as_ref().map(|activity| format!(": {activity}")).unwrap_or_default();
                node.phase = NodePhase::Failed(format!("it did not finish within {limit} s{why}"));
            }
        }
    }

    fn end_turns(&mut self, pacing: &Pacing, nodes: &[NodeProgress], now: Timestamp) {
        let is_paused = pacing.is_suspended || pacing.is_blocked;
        let is_stopped = self.has_too_many_failures(pacing, nodes);
        let awaits_canary = self.awaited_canary(pacing).is_some();
        let earlier = std::mem::take(&mut self.turns);
        for node in nodes {
            let since = earlier.get(&node.name).copied();
            let had_turn = since.is_some();
            let has_turn = if node.has_failed() {
                pacing.keeps_turn_until_proven && (had_turn || node.is_unproven)
            } else if node.is_working || node.is_unproven {
                pacing.keeps_turn_until_proven || had_turn
            } else {
                let waits_for_canary = awaits_canary && !node.skips_canary && !self.is_canary(node);
                let is_revoked = is_stopped || (pacing.revokes_unused_turns && (is_paused || waits_for_canary));
                had_turn && node.is_unfinished() && !is_revoked
            };
            if has_turn {
                self.turns.insert(node.name.clone(), since.unwrap_or(now));
            }
        }
    }

    fn follow_canary(&mut self, pacing: &Pacing, nodes: &mut [NodeProgress], now: Timestamp) {
        let Some(settings) = self.awaited_canary(pacing) else { return };
        // What blocks a rollout may also hide how its canary is doing, so nothing is concluded meanwhile.
        if pacing.is_blocked {
            return;
        }
        if self.canary_node.is_none() {
            // A node that earlier content left unproven has kept its turn, and so is the first to get this content.
            let first = nodes.iter().find(|node| self.has_turn(node) && !node.skips_canary);
            self.canary_node = first.map(|node| node.name.clone());
        }
        let Some(canary) = nodes.iter_mut().find(|node| self.is_canary(node)) else { return self.drop_canary() };
        if canary.has_failed() || self.has_turn(canary) {
            return;
        }
        if let (Some(why), Some(_)) = (&canary.soak_failure, self.soak_started_at) {
            canary.phase = NodePhase::Failed(format!("after its update, {why}"));
            return;
        }
        match canary.phase {
            NodePhase::Done if canary.was_changed => {
                self.soak_started_at.get_or_insert(now);
                self.canary_passed = self.has_soaked(settings, now) && !settings.is_held && !pacing.is_suspended;
            }
            // The canary's agent is reading its cards again.
            NodePhase::NotReported => {}
            NodePhase::Due if !canary.needs_approval => self.soak_started_at = None,
            // A node that was not changed proves nothing, so another is chosen.
            _ => self.drop_canary(),
        }
    }

    fn drop_canary(&mut self) {
        self.canary_node = None;
        self.soak_started_at = None;
    }

    fn give_turns(&mut self, pacing: &Pacing, nodes: &[NodeProgress], now: Timestamp) {
        if pacing.is_suspended || pacing.is_blocked || self.has_too_many_failures(pacing, nodes) {
            return;
        }
        let (mut busy, mut unavailable) = (0, 0);
        for node in nodes {
            // A node that has failed in the middle of a flash counts as busy until the flash is over.
            let is_busy = if node.has_failed() { node.is_working } else { self.has_turn(node) };
            if is_busy {
                busy += node.weight;
            }
            if node.is_unavailable || self.has_turn(node) {
                unavailable += node.weight;
            }
        }
        let is_waiting =
            |node: &&NodeProgress| node.phase == NodePhase::Due && !node.needs_approval && !self.has_turn(node);
        let mut waiting: Vec<_> = nodes.iter().filter(is_waiting).collect();
        let awaits_canary = self.awaited_canary(pacing).is_some();
        if awaits_canary {
            waiting.sort_by_key(|node| node.canary_rank);
        }
        for node in waiting {
            let would_be_canary = awaits_canary && !node.skips_canary;
            if would_be_canary && (busy > 0 || (self.canary_node.is_some() && !self.is_canary(node))) {
                continue;
            }
            // A node with more cards than the limit would otherwise never have its turn.
            let fits = |taken: usize, limit: usize| taken == 0 || taken + node.weight <= limit;
            if !fits(busy, pacing.max_parallel) || !(node.is_unavailable || fits(unavailable, pacing.max_unavailable)) {
                continue;
            }
            busy += node.weight;
            if !node.is_unavailable {
                unavailable += node.weight;
            }
            if would_be_canary {
                self.canary_node = Some(node.name.clone());
            }
            self.turns.insert(node.name.clone(), now);
        }
    }
}

#[cfg(test)]
mod tests;

//! The order of a firmware rollout: whose turn it is, and when to stop.
//!
//! `advance` computes an update's status from its last status and its nodes' reports, and `order` reads from that
//! status what one node may do. A turn exists only once the status that gives it is stored.

mod member;
mod status;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use self::member::{NodePhase, NodeProgress};
pub(super) use self::{
    member::ANSWER_LIMIT,
    status::{MAX_REASONS, conditions_of},
};
pub use super::rollout::Member;
use super::share;
use crate::resources::{GPUFirmwareUpdate, UpdateMethod, UpdateSpec, UpdateState, UpdateStatus};

/// More than one, so that one node's full disk or missing folder does not hold up the fleet.
const RESOLVERS: usize = 3;
/// What a node gets for its flashes and resets, past its drain, unless the update says otherwise.
const WORK_SECONDS: u32 = 2 * 3600;

/// How long a node that was updated may be unable to read its cards, as it is during a restart or another card's repair.
const SILENCE_SECONDS: u32 = 1800;

fn run_of(update: &GPUFirmwareUpdate) -> String {
    format!("{}/{}", update.uid().unwrap_or_default(), update.spec.revision())
}

fn current_status(update: &GPUFirmwareUpdate) -> Option<&UpdateStatus> {
    update.status.as_ref().filter(|status| status.revision == update.spec.revision())
}

/// `members` are the nodes that the update selects.
pub fn advance(update: &GPUFirmwareUpdate, members: &[Member<'_>], now: Timestamp) -> UpdateStatus {
    let spec = &update.spec;
    let mut status = current_status(update).cloned().unwrap_or_default();
    if status.first_seen_at.is_none() || status.retry != spec.retry {
        if status.canary_node.as_ref().is_some_and(|canary| status.error_nodes.contains(canary)) {
            (status.soak_started_at, status.canary_passed) = (None, false);
        }
        (status.revision, status.retry, status.first_seen_at) = (spec.revision(), spec.retry, Some(now));
        (status.state, status.finished_at, status.error_nodes, status.silent_since) = Default::default();
    }
    if status.state == Some(UpdateState::Completed) {
        return status::restate(update, status, now);
    }
    let nodes = member::nodes(update, &status, members, now);
    let mut rollout = Rollout { update, spec, status, nodes, now };
    rollout.resolve();
    rollout.reconcile_silence();
    rollout.end_turns();
    rollout.reconcile_canary();
    rollout.give_turns();
    rollout.into_status()
}

struct Rollout<'a> {
    update: &'a GPUFirmwareUpdate,
    spec: &'a UpdateSpec,
    status: UpdateStatus,
    nodes: Vec<NodeProgress<'a>>,
    now: Timestamp,
}

impl<'a> Rollout<'a> {
    fn has_passed(&self, since: Timestamp, seconds: u32) -> bool {
        self.now.duration_since(since) >= SignedDuration::from_secs(seconds.into())
    }

    fn canary(&self) -> Option<&NodeProgress<'a>> {
        self.nodes.iter().find(|node| Some(&node.name) == self.status.canary_node.as_ref())
    }

    fn awaits_canary(&self) -> bool {
        self.spec.update_method != UpdateMethod::Direct && !self.status.canary_passed
    }

    fn has_soaked(&self) -> bool {
        self.status.soak_started_at.is_some_and(|since| self.has_passed(since, self.spec.soak_seconds))
    }

    fn has_failed(&self) -> bool {
        self.nodes.iter().filter(|node| node.has_failed()).count() > self.spec.max_failures as usize
            || self.canary().is_some_and(NodeProgress::has_failed)
    }

    /// The first word on the files stands, and so does the first on each version.
    fn resolve(&mut self) {
        for found in self.nodes.iter().filter_map(|node| node.report?.resolved.as_ref()) {
            let known = self.status.resolved.get_or_insert_with(|| found.clone());
            for (known, found) in known.files.iter_mut().zip(&found.files).filter(|(a, b)| a.checksum == b.checksum) {
                known.version = known.version.take().or(found.version.clone());
            }
        }
        let waiting = self.nodes.iter().filter(|node| node.phase == NodePhase::Pending);
        let wanted = if self.status.resolved.is_none() { RESOLVERS } else { 0 };
        self.status.resolving_nodes = waiting.take(wanted).map(|node| node.name.clone()).collect();
    }

    /// Firmware that leaves a card unreadable must count as a failure, and not pass for a node that was left out.
    fn reconcile_silence(&mut self) {
        let earlier = std::mem::take(&mut self.status.silent_since);
        let is_silent = |node: &&mut NodeProgress<'_>| {
            node.phase == NodePhase::NotReported && node.has_begun && !self.status.turns.contains_key(&node.name)
        };
        for node in self.nodes.iter_mut().filter(is_silent) {
            let since = earlier.get(&node.name).copied().unwrap_or(self.now);
            self.status.silent_since.insert(node.name.clone(), since);
            if self.now.duration_since(since).as_secs() >= SILENCE_SECONDS.into() {
                node.phase = NodePhase::Failed("its cards' versions can no longer be read".into());
            }
        }
    }

    fn end_turns(&mut self) {
        let limit = self.spec.node_timeout_seconds.unwrap_or(self.spec.drain.total_seconds() + WORK_SECONDS);
        let mut turns = std::mem::take(&mut self.status.turns);
        for (name, since) in &mut turns {
            // A pause is no node's fault. Whole minutes keep the writes few.
            let is_paused = self.spec.suspend || self.nodes.iter().any(|node| node.name == *name && node.is_held_up());
            if is_paused || self.status.state == Some(UpdateState::Suspended) {
                *since = Timestamp::from_second(self.now.as_second() / 60 * 60).unwrap_or(self.now).max(*since);
            }
            let is_late = self.has_passed(*since, limit) && !is_paused;
            if let Some(node) = self.nodes.iter_mut().find(|node| node.name == *name && node.is_unfinished() && is_late)
            {
                let why = node.activity().map(|doing| format!(": {doing}")).unwrap_or_default();
                node.phase = NodePhase::Failed(format!("it did not finish within {limit} s{why}"));
            }
        }
        let has_failed = self.has_failed();
        // A node that is in the middle of a flash counts against the budget until it is out of it, failed or not.
        let keeps = |node: &NodeProgress<'_>| node.is_flashing() || (node.is_unfinished() && !has_failed);
        turns.retain(|name, _| self.nodes.iter().any(|node| node.name == *name && !node.has_failed() && keeps(node)));
        self.status.turns = turns;
    }

    fn reconcile_canary(&mut self) {
        if !self.awaits_canary() {
            return;
        }
        let is_soaking = self.status.soak_started_at.is_some();
        let name = self.status.canary_node.clone();
        let Some(canary) = self.nodes.iter_mut().find(|node| Some(&node.name) == name.as_ref()) else {
            (self.status.canary_node, self.status.soak_started_at) = (None, None);
            return;
        };
        match (&canary.phase, &canary.absence) {
            (NodePhase::Failed(_), _) => {}
            _ if self.status.turns.contains_key(&canary.name) => {}
            (_, Some(why)) if is_soaking => canary.phase = NodePhase::Failed(format!("after its update, {why}")),
            (NodePhase::Done, _) if canary.was_flashed() => {
                self.status.soak_started_at.get_or_insert(self.now);
                self.status.canary_passed = self.has_soaked() && !self.spec.hold_after_canary && !self.spec.suspend;
            }
            // Its agent is reading the cards again.
            (NodePhase::NotReported, _) => {}
            (NodePhase::Pending, _) => self.status.soak_started_at = None,
            // A node that flashed nothing proves nothing.
            _ => (self.status.canary_node, self.status.soak_started_at) = (None, None),
        }
    }

    fn give_turns(&mut self) {
        if self.spec.suspend || self.status.resolved.is_none() || self.has_failed() {
            return;
        }
        let is_free =
            |node: &&NodeProgress<'_>| node.phase == NodePhase::Pending && !self.status.turns.contains_key(&node.name);
        let mut waiting: Vec<_> = self.nodes.iter().filter(is_free).collect();
        let mut room = share(&self.spec.max_unavailable, self.nodes.len(), 1);
        if self.awaits_canary() {
            let chosen = self.status.canary_node.as_ref();
            waiting.retain(|node| chosen.is_none_or(|name| *name == node.name));
            waiting.sort_by_key(|node| node.unfitness());
            room = 1;
        }
        let stuck = self.nodes.iter().filter(|node| node.has_failed() && node.is_flashing()).count();
        for node in waiting.into_iter().take(room.saturating_sub(self.status.turns.len() + stuck)) {
            if self.awaits_canary() {
                self.status.canary_node = Some(node.name.clone());
            }
            self.status.turns.insert(node.name.clone(), self.now);
            self.status.started_at.get_or_insert(self.now);
        }
    }
}

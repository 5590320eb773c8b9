//! Puts a rollout into words and lists.

use jiff::Timestamp;

use super::{NodePhase, NodeProgress, Rollout};
use crate::{
    resources::{
        CardResult, CardState, Condition, Conditions, GPUFirmwareUpdate, StateReason, UpdateReport, UpdateState,
        UpdateStatus,
    },
    text::printable,
};

const MAX_CARDS: usize = 256;
pub(in crate::gate) const MAX_REASONS: usize = 500;

impl Rollout<'_> {
    fn names(&self, wanted: impl Fn(&NodeProgress<'_>) -> bool) -> Vec<String> {
        self.nodes.iter().filter(|node| !node.may_lack_card && wanted(node)).map(|node| node.name.clone()).collect()
    }

    fn is_awaited(&self, node: &NodeProgress<'_>) -> bool {
        let has_given_up = |report: &UpdateReport| {
            report.unfetched.as_ref().is_some_and(|cause| cause.reason != StateReason::Preparing)
        };
        let is_fetching = self.status.resolving_nodes.contains(&node.name) && !node.report.is_some_and(has_given_up);
        is_fetching || (node.phase == NodePhase::NotReported && node.report.is_none())
    }

    fn state(&self) -> (UpdateState, String) {
        let (status, name) = (&self.status, self.update.metadata.name.as_deref().unwrap_or_default());
        let first = |wanted: fn(&NodeProgress<'_>) -> bool| self.nodes.iter().find(|node| wanted(node));
        let describe = |node: &NodeProgress<'_>| match &node.phase {
            NodePhase::Failed(why) | NodePhase::Skipped(why) => format!("{}: {why}", node.name),
            _ => format!("{}: {}", node.name, node.activity().unwrap_or_else(|| "waiting for its agent".into())),
        };
        let at_work = self.nodes.iter().filter(|node| status.turns.contains_key(&node.name));
        let foremost = at_work.max_by_key(|node| node.is_flashing());
        let remains = first(|node| matches!(node.phase, NodePhase::Pending | NodePhase::NotReported));
        let unfetched = first(|node| node.report.is_some_and(|report| report.unfetched.is_some()));

        if self.has_failed() {
            let canary = self.canary().filter(|canary| canary.has_failed());
            let what = if canary.is_some() { "the canary failed" } else { "more nodes failed than maxFailures" };
            let example = canary.or(first(|node| node.has_failed())).map(describe).unwrap_or_default();
            let state = if self.nodes.iter().any(NodeProgress::is_flashing) {
                UpdateState::ErrorCleanup
            } else {
                UpdateState::Error
            };
            (state, format!("stopped, since {what}: {example}"))
        } else if self.spec.suspend {
            let fetch_error = unfetched.map(|node| format!("; {}", describe(node))).unwrap_or_default();
            (UpdateState::Suspended, format!("to go ahead, run `defib rollout resume {name}`{fetch_error}"))
        } else if let Some(node) = foremost {
            let has_begun = node.is_flashing() || node.was_flashed();
            (if has_begun { UpdateState::Updating } else { UpdateState::Draining }, describe(node))
        } else if let Some(since) = status.soak_started_at.filter(|_| self.awaits_canary() && !self.has_soaked()) {
            let end =
                since.checked_add(jiff::SignedDuration::from_secs(self.spec.soak_seconds.into())).unwrap_or(since);
            (UpdateState::CanaryDone, format!("the canary is back in service, and is watched until {end:.0}"))
        } else if status.soak_started_at.is_some() && self.awaits_canary() && remains.is_some() {
            (UpdateState::CanaryDone, format!("the canary is well; to go on, run `defib rollout promote {name}`"))
        } else if let Some(node) = remains {
            (UpdateState::Pending, describe(unfetched.unwrap_or(node)))
        } else if first(|node| node.phase == NodePhase::Done).is_some() {
            let cards = self.nodes.iter().filter_map(|node| node.report).flat_map(|report| &report.cards);
            let skipped = cards.filter(|card| card.state == CardState::Skipped).count();
            let left = self.nodes.iter().filter(|node| node.phase != NodePhase::Done).count();
            let message = match (left, skipped) {
                (0, 0) => "every card has the firmware".into(),
                _ => format!("left out: {left} nodes, {skipped} cards; to try them, run `defib rollout retry {name}`"),
            };
            (UpdateState::Completed, message)
        } else if let Some(node) = self.nodes.first() {
            (UpdateState::Pending, format!("no node can be updated; {}", describe(node)))
        } else {
            (UpdateState::Pending, "no selected node has such a card".into())
        }
    }

    pub(super) fn into_status(self) -> UpdateStatus {
        let (state, message) = self.state();
        let has_turn = |node: &NodeProgress<'_>| self.status.turns.contains_key(&node.name);
        let has_begun = |node: &NodeProgress<'_>| node.is_flashing() || node.was_flashed();
        let mut cards: Vec<_> = self
            .nodes
            .iter()
            .filter_map(|node| Some((node, node.report?)))
            .flat_map(|(node, report)| report.cards.iter().map(move |card| (node, card)))
            .collect();
        cards.sort_by_key(|(_, card)| {
            ![CardState::Failed, CardState::Skipped, CardState::Updating].contains(&card.state)
        });
        let mut reasons: Vec<_> = self
            .nodes
            .iter()
            .filter_map(|node| match &node.phase {
                NodePhase::Failed(why) | NodePhase::Skipped(why) => Some((!node.has_failed(), &node.name, why)),
                _ => None,
            })
            .collect();
        reasons.sort();
        let all_nodes = self.names(|_| true);
        let completed_nodes = self.names(|node| node.phase == NodePhase::Done && !has_turn(node));
        let is_over = matches!(state, UpdateState::Completed | UpdateState::Error);
        let mut status = UpdateStatus {
            state: Some(state),
            held: state == UpdateState::CanaryDone && self.has_soaked(),
            message: printable(&message, 1200),
            progress: format!("{}/{}", completed_nodes.len(), all_nodes.len()),
            finished_at: self.status.finished_at.or(Some(self.now)).filter(|_| is_over),
            awaited_nodes: self.nodes.iter().filter(|node| self.is_awaited(node)).count() as u32,
            all_nodes,
            pending_nodes: self
                .names(|node| matches!(node.phase, NodePhase::Pending | NodePhase::NotReported) && !has_turn(node)),
            draining_nodes: self.names(|node| has_turn(node) && !has_begun(node)),
            updating_nodes: self.names(|node| has_turn(node) && has_begun(node)),
            completed_nodes,
            error_nodes: self.names(|node| node.has_failed()),
            skipped_nodes: self.names(|node| matches!(node.phase, NodePhase::Skipped(_))),
            reasons: reasons
                .into_iter()
                .take(MAX_REASONS)
                .map(|(_, node, why)| (node.clone(), printable(why, 400)))
                .collect(),
            counts: Default::default(),
            cards: cards
                .iter()
                .take(MAX_CARDS)
                .map(|&(node, card)| CardResult { node_name: Some(node.name.clone()), ..card.clone() })
                .collect(),
            ..self.status.clone()
        };
        cards.iter().for_each(|(_, card)| *status.counts.entry(card.state.to_string()).or_default() += 1);
        restate(self.update, status, self.now)
    }
}

/// Brings the conditions up to the update's generation.
pub fn restate(update: &GPUFirmwareUpdate, mut status: UpdateStatus, now: Timestamp) -> UpdateStatus {
    let conditions = Conditions { earlier: &status.conditions, generation: update.metadata.generation, now };
    status.conditions = conditions_of(&conditions, status.state, &status.message, update.spec.suspend);
    status
}

pub(in crate::gate) fn conditions_of(
    conditions: &Conditions<'_>,
    state: Option<UpdateState>,
    message: &str,
    is_suspended: bool,
) -> Vec<Condition> {
    let is_complete = state == Some(UpdateState::Completed);
    let has_failed = matches!(state, Some(UpdateState::Error | UpdateState::ErrorCleanup));
    let reason = [(is_complete, "Completed"), (has_failed, "Stopped"), (is_suspended, "Suspended")];
    let reason = reason.into_iter().find_map(|(applies, reason)| applies.then_some(reason)).unwrap_or("Progressing");
    let message = |applies: bool| if applies { message } else { "" };
    vec![
        conditions.of("Complete", is_complete, reason, message(is_complete)),
        conditions.of("Failed", has_failed, reason, message(has_failed)),
    ]
}

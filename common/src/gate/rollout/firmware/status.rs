//! Puts a firmware update into words and lists.

use crate::gate::rollout::Overrides;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::progress::Fleet;
use crate::{
    gate::rollout::{
        schedule::{NodePhase, NodeProgress, Pacing, Schedule},
        status::{Soak, conditions_of, list_nodes, stopped_state},
    },
    resources::{
        CardResult, CardState, Conditions, GPUFirmwareUpdate, StateReason, UpdateReport, UpdateState, UpdateStatus,
    },
    text::printable,
};

const MAX_CARDS: usize = 256;

/// `earlier` with the new schedule, and with all that follows from the nodes' progress.
pub fn describe(
    name: &str,
    earlier: UpdateStatus,
    pacing: &Pacing,
    schedule: Schedule,
    fleet: &Fleet<'_>,
    now: Timestamp,
) -> UpdateStatus {
    let soak = Soak::of(name, pacing, &schedule, &fleet.nodes, now);
    let (state, message) = state(name, pacing, &schedule, soak.as_ref(), fleet);
    let listed: Vec<_> =
        fleet.nodes.iter().zip(&fleet.is_listed).filter(|(_, is_listed)| **is_listed).map(|(node, _)| node).collect();
    let lists = list_nodes(&listed, &schedule);
    let (cards, counts) = cards(fleet);
    let is_over = matches!(state, UpdateState::Completed | UpdateState::Error);
    UpdateStatus {
        state: Some(state),
        held: state == UpdateState::CanaryDone && soak.is_some_and(|soak| soak.is_held),
        message: printable(&message, 1200),
        progress: lists.progress,
        finished_at: is_over.then(|| earlier.finished_at.unwrap_or(now)),
        awaited_nodes: fleet.iter().filter(|&(node, report)| is_awaited(&earlier, node, report)).count() as u32,
        turns: schedule.turns,
        silent_since: schedule.silent_since,
        canary_node: schedule.canary_node,
        soak_started_at: schedule.soak_started_at,
        canary_passed: schedule.canary_passed,
        all_nodes: listed.iter().map(|node| node.name.clone()).collect(),
        pending_nodes: lists.pending_nodes,
        draining_nodes: lists.draining_nodes,
        updating_nodes: lists.updating_nodes,
        completed_nodes: lists.completed_nodes,
        error_nodes: lists.error_nodes,
        skipped_nodes: lists.skipped_nodes,
        reasons: lists.reasons,
        counts,
        cards,
        ..earlier
    }
}

/// Brings the conditions up to the update's generation.
pub fn with_conditions(update: &GPUFirmwareUpdate, mut status: UpdateStatus, now: Timestamp) -> UpdateStatus {
    let conditions = Conditions { earlier: &status.conditions, generation: update.metadata.generation, now };
    let overrides = Overrides::of(&update.metadata);
    status.conditions = conditions_of(&conditions, status.state, &status.message, update.spec.suspend, &overrides);
    status
}

/// Whether the node has yet to report its cards, or to fetch the files if it was asked to.
fn is_awaited(status: &UpdateStatus, node: &NodeProgress, report: Option<&UpdateReport>) -> bool {
    let fetch_error = report.and_then(|report| report.unfetched.as_ref());
    let has_given_up = fetch_error.is_some_and(|cause| cause.reason != StateReason::Preparing);
    let is_fetching = status.resolving_nodes.contains(&node.name) && !has_given_up;
    is_fetching || (node.phase == NodePhase::NotReported && report.is_none())
}

/// The first cards, those that need attention first, and the number of all cards in each state.
fn cards(fleet: &Fleet<'_>) -> (Vec<CardResult>, BTreeMap<String, u32>) {
    let (mut cards, mut counts) = (Vec::new(), BTreeMap::new());
    for (node, report) in fleet.iter() {
        for card in report.iter().flat_map(|report| &report.cards) {
            cards.push((node, card));
            *counts.entry(card.state.to_string()).or_default() += 1;
        }
    }
    cards.sort_by_key(|(_, card)| !matches!(card.state, CardState::Failed | CardState::Skipped | CardState::Updating));
    cards.truncate(MAX_CARDS);
    let named = cards.into_iter().map(|(node, card)| CardResult { node_name: Some(node.name.clone()), ..card.clone() });
    (named.collect(), counts)
}

fn state(
    name: &str,
    pacing: &Pacing,
    schedule: &Schedule,
    soak: Option<&Soak>,
    fleet: &Fleet<'_>,
) -> (UpdateState, String) {
    let nodes = &fleet.nodes;
    let at_work = nodes.iter().filter(|node| schedule.has_turn(node)).max_by_key(|node| node.is_working);
    let remaining = nodes.iter().find(|node| matches!(node.phase, NodePhase::Due | NodePhase::NotReported));
    let without_files = fleet.iter().find(|(_, report)| report.is_some_and(|report| report.unfetched.is_some()));
    let without_files = without_files.map(|(node, _)| node);

    if let Some(node) = schedule.stopping_failure(pacing, nodes) {
        let what = if schedule.is_canary(node) { "the canary failed" } else { "more nodes failed than maxFailures" };
        (stopped_state(nodes), format!("stopped, since {what}: {}", node.describe()))
    } else if pacing.is_suspended {
        let fetch_error = without_files.map(|node| format!("; {}", node.describe())).unwrap_or_default();
        (UpdateState::Suspended, format!("to go ahead, run `defib rollout resume {name}`{fetch_error}"))
    } else if let Some(node) = at_work {
        let has_begun = node.is_working || node.was_changed;
        (if has_begun { UpdateState::Updating } else { UpdateState::Draining }, node.describe())
    } else if let Some(soak) = soak {
        (UpdateState::CanaryDone, soak.message.clone())
    } else if let Some(node) = remaining {
        (UpdateState::Pending, without_files.unwrap_or(node).describe())
    } else if nodes.iter().any(|node| node.phase == NodePhase::Done) {
        let cards = fleet.reports.iter().flatten().flat_map(|report| &report.cards);
        let skipped = cards.filter(|card| card.state == CardState::Skipped).count();
        let left = nodes.iter().filter(|node| node.phase != NodePhase::Done).count();
        let message = match (left, skipped) {
            (0, 0) => "every card has the firmware".into(),
            _ => format!("left out: {left} nodes, {skipped} cards; to try them, run `defib rollout retry {name}`"),
        };
        (UpdateState::Completed, message)
    } else if let Some(node) = nodes.first() {
        (UpdateState::Pending, format!("no node can be updated; {}", node.describe()))
    } else {
        (UpdateState::Pending, "no selected node has such a card".into())
    }
}

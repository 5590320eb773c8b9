//! Where a firmware update stands. It is also all that the gate remembers of one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CardResult, CardState, Condition, Resolved, UpdateState};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UpdateStatus {
    /// `pending`, `suspended`, `draining`, `updating`, `canary_done`, `completed`, `error_cleanup` (stopped, with a
    /// flash still running) or `error`. Unset until defib has seen the update.
    pub state: Option<UpdateState>,
    /// What the rollout is doing or waiting for, or why it has stopped.
    pub message: String,
    /// The number of completed nodes and of all nodes, as `3/10`.
    pub progress: String,
    /// A fingerprint of the spec's fields that say what is flashed where.
    pub revision: String,
    /// The spec's `retry` that this status is for.
    pub retry: u32,
    /// When defib first saw this revision and this retry.
    pub first_seen_at: Option<Timestamp>,
    /// When the first node was given its turn.
    pub started_at: Option<Timestamp>,
    /// When the update completed or stopped.
    pub finished_at: Option<Timestamp>,
    /// The image digest and the checksums that the first node found. Every node flashes these bytes.
    pub resolved: Option<Resolved>,
    /// The node that goes first.
    pub canary_node: Option<String>,
    /// When the canary was back in service.
    pub soak_started_at: Option<Timestamp>,
    /// True once the canary has soaked and the other nodes may begin.
    pub canary_passed: bool,
    /// True while the canary has soaked and the update waits for `holdAfterCanary` to be set to false.
    pub held: bool,
    /// The nodes that were asked to fetch the files first.
    pub resolving_nodes: Vec<String>,
    /// The nodes whose turn it is, and since when.
    pub turns: BTreeMap<String, Timestamp>,
    /// The nodes that have had a turn and cannot read their cards now, and since when.
    pub silent_since: BTreeMap<String, Timestamp>,
    /// How many selected nodes have yet to report their cards, or to fetch the files if they were asked to.
    #[serde(skip_serializing_if = "is_zero")]
    pub awaited_nodes: u32,
    /// The selected nodes that have such a card.
    pub all_nodes: Vec<String>,
    /// The nodes that wait for a turn, or have yet to report.
    pub pending_nodes: Vec<String>,
    /// The nodes that have a turn, and whose work has not begun.
    pub draining_nodes: Vec<String>,
    /// The nodes whose work has begun, and that are not back in service yet.
    pub updating_nodes: Vec<String>,
    /// The nodes that are up to date.
    pub completed_nodes: Vec<String>,
    /// The nodes that have failed.
    pub error_nodes: Vec<String>,
    /// The nodes that are left out.
    pub skipped_nodes: Vec<String>,
    /// By node, why it has failed or was skipped, for the first 500.
    pub reasons: BTreeMap<String, String>,
    /// The number of cards in each state.
    pub counts: BTreeMap<String, u32>,
    /// The first 256 cards, those that need attention first. Each node's NodeRecovery has all of its own.
    pub cards: Vec<CardResult>,
    /// The conditions `Complete` and `Failed`, for `kubectl wait`.
    pub conditions: Vec<Condition>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl UpdateStatus {
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, Some(UpdateState::Error | UpdateState::ErrorCleanup))
    }

    /// Whether every node has answered, and no card is being read or flashed.
    pub fn is_quiet(&self) -> bool {
        let has_card = |state: CardState| self.counts.contains_key(<&str>::from(state));
        self.awaited_nodes == 0 && !has_card(CardState::Reading) && !has_card(CardState::Updating)
    }

    /// Whether the update has begun and not ended, during which its `FROZEN_FIELDS` cannot change.
    pub fn is_running(&self) -> bool {
        self.started_at.is_some() && !matches!(self.state, Some(UpdateState::Completed | UpdateState::Error))
    }
}

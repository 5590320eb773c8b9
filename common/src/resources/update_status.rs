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
    /// Absent until the gate has seen the update.
    pub state: Option<UpdateState>,
    pub message: String,
    /// Completed nodes, of all.
    pub progress: String,
    /// The spec that this is for: a fingerprint of its frozen fields, and its `retry`.
    pub revision: String,
    pub retry: u32,
    pub first_seen_at: Option<Timestamp>,
    /// When the first node was given its turn.
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// What the first node found. Every node flashes these bytes.
    pub resolved: Option<Resolved>,
    pub canary_node: Option<String>,
    /// When the canary was back in service.
    pub soak_started_at: Option<Timestamp>,
    /// It has soaked, and was not held.
    pub canary_passed: bool,
    /// It has soaked, and waits for `holdAfterCanary` to be set to false.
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
    pub all_nodes: Vec<String>,
    pub pending_nodes: Vec<String>,
    pub draining_nodes: Vec<String>,
    pub updating_nodes: Vec<String>,
    pub completed_nodes: Vec<String>,
    pub error_nodes: Vec<String>,
    pub skipped_nodes: Vec<String>,
    /// Why each of those nodes has failed or was skipped, for the first 500.
    pub reasons: BTreeMap<String, String>,
    /// All cards, by state.
    pub counts: BTreeMap<String, u32>,
    /// The first 256 cards, those that need attention first. Each node's NodeRecovery has all of its own.
    pub cards: Vec<CardResult>,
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

    /// Whether its `FROZEN_FIELDS` are frozen.
    pub fn is_running(&self) -> bool {
        self.started_at.is_some() && !matches!(self.state, Some(UpdateState::Completed | UpdateState::Error))
    }
}

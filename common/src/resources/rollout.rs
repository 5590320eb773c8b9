//! What the three kinds of rollout have in common.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, EventReason, RecoveryType, UpdateState, UpdateStatus};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
pub enum RolloutKind {
    #[default]
    GPUFirmwareUpdate,
    DriverUpgrade,
    DPUSet,
}

impl RolloutKind {
    pub const ALL: [Self; 3] = [Self::GPUFirmwareUpdate, Self::DriverUpgrade, Self::DPUSet];

    pub fn for_reason(reason: EventReason) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.reason() == reason)
    }

    pub fn reason(self) -> EventReason {
        match self {
            Self::GPUFirmwareUpdate => EventReason::FirmwareUpdate,
            Self::DriverUpgrade => EventReason::DriverUpgrade,
            Self::DPUSet => EventReason::DpuInstall,
        }
    }

    pub fn work(self) -> RecoveryType {
        match self {
            Self::GPUFirmwareUpdate => RecoveryType::FirmwareUpdate,
            Self::DriverUpgrade => RecoveryType::DriverUpgrade,
            Self::DPUSet => RecoveryType::DpuInstall,
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::GPUFirmwareUpdate => "firmware:",
            Self::DriverUpgrade => "driver:",
            Self::DPUSet => "dpu:",
        }
    }

    /// Tells rollouts of one name apart, and stands in an attempt for the approval. No approval's name has a colon.
    pub fn id(self, name: &str) -> String {
        format!("{}{name}", self.prefix())
    }

    pub fn split(id: &str) -> Option<(Self, &str)> {
        Self::ALL.into_iter().find_map(|kind| Some((kind, id.strip_prefix(kind.prefix())?)))
    }
}

/// Where a rollout of whole nodes stands. Its `turns` are all that the gate has to remember.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutStatus {
    pub state: Option<UpdateState>,
    pub message: String,
    /// Completed nodes, of all.
    pub progress: String,
    /// A fingerprint of what is being rolled out.
    pub revision: String,
    pub first_seen_at: Option<Timestamp>,
    /// The nodes whose turn it is, and since when. A node that has failed keeps its turn.
    pub turns: BTreeMap<String, Timestamp>,
    pub pending_nodes: Vec<String>,
    pub draining_nodes: Vec<String>,
    pub updating_nodes: Vec<String>,
    pub completed_nodes: Vec<String>,
    pub error_nodes: Vec<String>,
    pub skipped_nodes: Vec<String>,
    /// Why each of those nodes has failed or was skipped, for the first 500.
    pub reasons: BTreeMap<String, String>,
    /// It can go no further until a person approves a node.
    pub held: bool,
    pub conditions: Vec<Condition>,
}

impl From<RolloutStatus> for UpdateStatus {
    fn from(status: RolloutStatus) -> Self {
        let lists = [
            &status.pending_nodes,
            &status.draining_nodes,
            &status.updating_nodes,
            &status.completed_nodes,
            &status.error_nodes,
            &status.skipped_nodes,
        ];
        let all_nodes = lists.into_iter().flatten().cloned().collect();
        Self {
            all_nodes,
            state: status.state,
            message: status.message,
            progress: status.progress,
            revision: status.revision,
            first_seen_at: status.first_seen_at,
            turns: status.turns,
            pending_nodes: status.pending_nodes,
            draining_nodes: status.draining_nodes,
            updating_nodes: status.updating_nodes,
            completed_nodes: status.completed_nodes,
            error_nodes: status.error_nodes,
            skipped_nodes: status.skipped_nodes,
            reasons: status.reasons,
            held: status.held,
            conditions: status.conditions,
            ..Self::default()
        }
    }
}

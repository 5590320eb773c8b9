//! What the three kinds of rollout have in common.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::core::ApiResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Condition, DPUSet, DriverUpgrade, EventReason, GPUFirmwareUpdate, RecoveryType, UpdateMethod, UpdateState,
    UpdateStatus,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display)]
pub enum RolloutKind {
    #[default]
    GPUFirmwareUpdate,
    DriverUpgrade,
    DPUSet,
}

impl RolloutKind {
    pub const ALL: [Self; 3] = [Self::GPUFirmwareUpdate, Self::DriverUpgrade, Self::DPUSet];

    /// The kind of rollout that raises events with this reason, if any does.
    pub fn for_reason(reason: EventReason) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.reason() == reason)
    }

    /// The reason of the events that this kind of rollout raises.
    pub fn reason(self) -> EventReason {
        match self {
            Self::GPUFirmwareUpdate => EventReason::FirmwareUpdate,
            Self::DriverUpgrade => EventReason::DriverUpgrade,
            Self::DPUSet => EventReason::DpuInstall,
        }
    }

    /// The type of work that this kind of rollout orders.
    pub fn work(self) -> RecoveryType {
        match self {
            Self::GPUFirmwareUpdate => RecoveryType::FirmwareUpdate,
            Self::DriverUpgrade => RecoveryType::DriverUpgrade,
            Self::DPUSet => RecoveryType::DpuInstall,
        }
    }

    /// Where the API server keeps the rollouts of this kind.
    pub fn api_resource(self) -> ApiResource {
        match self {
            Self::GPUFirmwareUpdate => ApiResource::erase::<GPUFirmwareUpdate>(&()),
            Self::DriverUpgrade => ApiResource::erase::<DriverUpgrade>(&()),
            Self::DPUSet => ApiResource::erase::<DPUSet>(&()),
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::GPUFirmwareUpdate => "firmware:",
            Self::DriverUpgrade => "driver:",
            Self::DPUSet => "dpu:",
        }
    }

    /// A rollout's id, such as `driver:NAME`, which tells rollouts of different kinds with one name apart. An attempt
    /// that a rollout allowed has this as its approval's id. The two cannot clash: no approval's name has a colon.
    pub fn id(self, name: &str) -> String {
        format!("{}{name}", self.prefix())
    }

    /// The kind and the name in a rollout's id. Absent if `id` is not a rollout's.
    pub fn parse_id(id: &str) -> Option<(Self, &str)> {
        Self::ALL.into_iter().find_map(|kind| Some((kind, id.strip_prefix(kind.prefix())?)))
    }
}

/// A CEL rule and its message.
pub(super) const HOLD_NEEDS_CANARY: (&str, &str) =
    ("self.updateMethod == 'canary' || !self.holdAfterCanary", "holdAfterCanary needs updateMethod: canary");

/// What keeps a bad driver or a bad DPU system from reaching every node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Safeguards {
    /// `canary` changes one node, and watches it back in service, before any other. `direct`, the default, does not.
    #[schemars(extend("enum" = UpdateMethod::KNOWN))]
    pub update_method: UpdateMethod,
    /// How many seconds the canary must be back in service without a fault. Defaults to 600.
    #[schemars(range(max = 2_592_000))]
    pub soak_seconds: u32,
    /// When true, the other nodes wait after the canary's soak until this is set to false, or `defib rollout promote`.
    pub hold_after_canary: bool,
    /// With more failed nodes than this, no other node begins. Defaults to 0. A failed canary always stops the rollout.
    /// A failed node stays fenced, and so counts against `maxUnavailable`.
    #[schemars(range(max = 1_000_000))]
    pub max_failures: u32,
}

impl Default for Safeguards {
    fn default() -> Self {
        Self { update_method: UpdateMethod::Direct, soak_seconds: 600, hold_after_canary: false, max_failures: 0 }
    }
}

/// Where a rollout of whole nodes stands. This is also all that defib remembers of the rollout.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutStatus {
    /// `pending`, `suspended`, `draining`, `updating`, `canary_done`, `completed`, `error_cleanup` (stopped, with work
    /// still running) or `error`. Unset until defib has seen the rollout.
    pub state: Option<UpdateState>,
    /// What the rollout is doing or waiting for, or why it has stopped.
    pub message: String,
    /// The number of completed nodes and of all nodes, as `3/10`.
    pub progress: String,
    /// A fingerprint of what is being rolled out. Each new one needs a new canary.
    pub revision: String,
    /// When defib first saw this revision.
    pub first_seen_at: Option<Timestamp>,
    /// The nodes whose turn it is, and since when. A node that has failed keeps its turn.
    pub turns: BTreeMap<String, Timestamp>,
    /// The node that goes first.
    pub canary_node: Option<String>,
    /// When the canary was back in service.
    pub soak_started_at: Option<Timestamp>,
    /// True once the canary has soaked and the other nodes may begin.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub canary_passed: bool,
    /// The spec's `retry` when this status was written. Set only under `updateMethod: canary`.
    pub retry: Option<u32>,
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
    /// True while the rollout can go no further until a person approves a node, or promotes the canary.
    pub held: bool,
    /// The conditions `Complete` and `Failed`, for `kubectl wait`.
    pub conditions: Vec<Condition>,
}

impl RolloutStatus {
    /// Whether the node may act on this run of the rollout. Under a canary, a turn that was given for other content
    /// does not count, or every node that had one would get the new content at once.
    pub fn gives_turn(&self, node: &str, run: &str, safeguards: &Safeguards) -> bool {
        self.turns.contains_key(node) && (safeguards.update_method == UpdateMethod::Direct || self.revision == run)
    }

    /// Whether a turn's or the soak's time is running, so that the status can change with no news from any node.
    pub fn is_under_way(&self) -> bool {
        !self.turns.is_empty() || self.state == Some(UpdateState::CanaryDone)
    }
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
            canary_node: status.canary_node,
            soak_started_at: status.soak_started_at,
            canary_passed: status.canary_passed,
            held: status.held,
            conditions: status.conditions,
            ..Self::default()
        }
    }
}

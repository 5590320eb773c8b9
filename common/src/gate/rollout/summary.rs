//! A rollout of any kind in one shape, for `defib status`, `defib rollout` and the reconciler's metrics.

use serde::{Deserialize, Serialize};

use crate::resources::{DPUSet, DpuPhase, DriverUpgrade, GPUFirmwareUpdate, RolloutKind, UpdateStatus, Versions};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub kind: RolloutKind,
    pub name: String,
    #[serde(flatten)]
    pub status: UpdateStatus,
    /// A `DPUSet`'s cards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dpus: Vec<DpuSummary>,
    /// Whether the status is for the spec as it is now.
    #[serde(skip, default = "current_by_default")]
    pub is_current: bool,
}

fn current_by_default() -> bool {
    true
}

/// One BlueField card of a `DPUSet`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DpuSummary {
    pub name: String,
    pub phase: DpuPhase,
    pub firmware: Versions,
}

impl Rollout {
    fn new(kind: RolloutKind, metadata: &kube::core::ObjectMeta, status: Option<impl Into<UpdateStatus>>) -> Self {
        let status: UpdateStatus = status.map(Into::into).unwrap_or_default();
        let is_current = status.conditions.iter().any(|condition| condition.observed_generation == metadata.generation);
        Self { kind, name: metadata.name.clone().unwrap_or_default(), status, dpus: Vec::new(), is_current }
    }

    pub fn of_update(update: &GPUFirmwareUpdate) -> Self {
        Self::new(RolloutKind::GPUFirmwareUpdate, &update.metadata, update.status.clone())
    }

    pub fn of_upgrade(upgrade: &DriverUpgrade) -> Self {
        let status = upgrade.status.clone().map(|status| UpdateStatus { retry: upgrade.spec.retry, ..status.into() });
        Self::new(RolloutKind::DriverUpgrade, &upgrade.metadata, status)
    }

    pub fn of_set(set: &DPUSet, dpus: Vec<DpuSummary>) -> Self {
        let status = set.status.clone().map(|status| UpdateStatus {
            counts: status.dpu_statistics,
            retry: set.spec.retry,
            ..status.rollout.into()
        });
        Self { dpus, ..Self::new(RolloutKind::DPUSet, &set.metadata, status) }
    }
}

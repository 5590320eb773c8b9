//! A rollout of any kind in one shape, for `defib status`, `defib rollout` and the reconciler's metrics.

use kube::core::{DynamicObject, ObjectMeta};
use serde::{Deserialize, Serialize};

use super::{Controls, Overrides, Steered};
use crate::resources::{DPUSet, DpuPhase, GPUFirmwareUpdate, RolloutKind, RolloutStatus, UpdateStatus, Versions};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub kind: RolloutKind,
    pub name: String,
    #[serde(flatten)]
    pub status: UpdateStatus,
    /// A `DPUSet`'s cards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dpus: Vec<DpuSummary>,
    /// What a person might not expect of the spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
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
    fn new(kind: RolloutKind, metadata: &ObjectMeta, status: Option<impl Into<UpdateStatus>>) -> Self {
        let status: UpdateStatus = status.map(Into::into).unwrap_or_default();
        let is_current = status.conditions.iter().any(|condition| condition.observed_generation == metadata.generation)
            && Overrides::of(metadata).are_observed_in(&status.conditions);
        Self {
            kind,
            name: metadata.name.clone().unwrap_or_default(),
            status,
            dpus: Vec::new(),
            warning: None,
            is_current,
        }
    }

    /// Reads an object as the API server has it.
    pub fn of_object(kind: RolloutKind, object: &DynamicObject) -> serde_json::Result<Self> {
        let json = serde_json::to_value(object)?;
        Ok(match kind {
            RolloutKind::GPUFirmwareUpdate => Self::of_update(&GPUFirmwareUpdate::deserialize(json)?),
            RolloutKind::DPUSet => {
                let mut set = DPUSet::deserialize(json)?;
                set.apply_overrides();
                Self::of_set(&set, Vec::new())
            }
            _ => Self::of_whole_nodes(
                kind,
                &object.metadata,
                Option::deserialize(&json["status"])?,
                Overrides::of(&object.metadata).apply(Controls::of(&json["spec"]), None, None).retry,
            ),
        })
    }

    /// For a kind whose status is a plain `RolloutStatus`. `retry` is its spec's.
    pub fn of_whole_nodes(kind: RolloutKind, metadata: &ObjectMeta, status: Option<RolloutStatus>, retry: u32) -> Self {
        Self::new(kind, metadata, status.map(|status| UpdateStatus { retry, ..status.into() }))
    }

    pub fn of_update(update: &GPUFirmwareUpdate) -> Self {
        Self {
            warning: update.spec.warning(),
            ..Self::new(RolloutKind::GPUFirmwareUpdate, &update.metadata, update.status.clone())
        }
    }

    pub fn of_set(set: &DPUSet, dpus: Vec<DpuSummary>) -> Self {
        let status = set.status.clone().map(|status| UpdateStatus {
            counts: status.dpu_statistics,
            retry: set.spec.retry,
            ..status.rollout.into()
        });
        Self { dpus, warning: set.spec.warning(), ..Self::new(RolloutKind::DPUSet, &set.metadata, status) }
    }
}

//! What the reconciler reports of a plan.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ApprovalStatus, Condition, EventId, EventReason, EventState, RecoveryEvent, StateReason, TypeChoice};
use crate::PciAddress;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PlanStatus {
    /// `idle`, `active` while an event is open, or `error` while one has failed or `maxFaulty` is exceeded.
    pub state: String,
    pub matched_nodes: u32,
    pub matched_devices: u32,
    /// Open events, by state.
    pub counts: BTreeMap<String, u32>,
    /// The 50 oldest open events.
    pub events: Vec<EventBrief>,
    pub messages: Vec<String>,
    /// The firmware image with the digest that its tag had when first pulled. Every node pulls this.
    pub resolved_image: Option<String>,
    /// The status of each approval in `spec.approvals`, by `PLAN/ID`.
    pub approvals: BTreeMap<String, ApprovalStatus>,
    pub conditions: Vec<Condition>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventBrief {
    pub id: EventId,
    pub node_name: String,
    #[serde(rename = "gpuBDF")]
    pub device: Option<PciAddress>,
    pub reason: EventReason,
    pub recovery_type: TypeChoice,
    pub state: EventState,
    pub state_reason: StateReason,
}

impl From<&RecoveryEvent> for EventBrief {
    fn from(event: &RecoveryEvent) -> Self {
        Self {
            id: event.id.clone(),
            node_name: event.node_name.clone(),
            device: event.device,
            reason: event.reason,
            recovery_type: event.recovery_type,
            state: event.state,
            state_reason: event.state_reason,
        }
    }
}

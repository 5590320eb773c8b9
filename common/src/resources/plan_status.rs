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
    /// `idle`, `active` while an event is open, or `error` while an event has failed or `maxFaulty` is exceeded.
    pub state: String,
    /// The number of nodes that have a device under this plan.
    pub matched_nodes: u32,
    /// The number of devices under this plan. A device that a more specific plan wins does not count.
    pub matched_devices: u32,
    /// The number of the plan's open events in each state.
    pub counts: BTreeMap<String, u32>,
    /// The plan's 50 oldest open events.
    pub events: Vec<EventBrief>,
    /// Warnings about the plan, such as that it matches no device or is suspended.
    pub messages: Vec<String>,
    /// The firmware image, with the digest that its tag had when it was first pulled.
    /// Every node pulls this digest; absent until a reflash has needed the image.
    pub resolved_image: Option<String>,
    /// The status of each approval in `spec.approvals`, by `PLAN/ID`.
    pub approvals: BTreeMap<String, ApprovalStatus>,
    /// `Matched` says whether the plan applies to any device, and `WithinMaxFaulty` whether `maxFaulty` is kept to.
    /// `Watched` says whether each of its GPU nodes has an agent that reports, and `SlotsMoving` whether every slot of
    /// the budget is held by work that can go on.
    pub conditions: Vec<Condition>,
}

/// The main fields of an event. The node's NodeRecovery has the rest.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventBrief {
    /// The event's id, by which an approval or a dismissal names it.
    pub id: EventId,
    /// The node that the event is on.
    pub node_name: String,
    /// The device's PCI address. Absent when the event concerns the whole node.
    #[serde(rename = "gpuBDF")]
    pub device: Option<PciAddress>,
    /// Why the event was raised, such as `gpu-wedged`, `gpu-lost`, `requested` or `firmware-update`.
    pub reason: EventReason,
    /// The Xid with which NVIDIA's driver announced the fault, if it did.
    pub xid: Option<u32>,
    /// The type of repair that was suggested for the event, and the type in use.
    pub recovery_type: TypeChoice,
    /// `waiting-approval`, `missing-firmware`, `blocked`, `draining`, `in-progress`, `failed` or `awaiting-part` while
    /// the event is open; then `succeeded` or `cancelled`.
    pub state: EventState,
    /// Why the event is in its state, as one PascalCase word for programs.
    pub state_reason: StateReason,
}

impl From<&RecoveryEvent> for EventBrief {
    fn from(event: &RecoveryEvent) -> Self {
        Self {
            id: event.id.clone(),
            node_name: event.node_name.clone(),
            device: event.device,
            reason: event.reason,
            xid: event.xid,
            recovery_type: event.recovery_type,
            state: event.state,
            state_reason: event.state_reason,
        }
    }
}

//! `NodeRecovery`: all that the gate (`spec`) and one node's agent (`status`) say to each other.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Assignment, AssignmentReport, Cause, Condition, Device, EventBrief, EventId, Order, OrderResult, Policy,
    RecoveryEvent, RecoveryType, UpdateOrder, UpdateReport, Verdict,
};
use crate::{PciAddress, Sha256Digest};

/// The gate's instructions for one node.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "NodeRecovery", category = "defib", status = "NodeStatus")]
#[kube(plural = "noderecoveries")]
#[kube(printcolumn(name = "Devices", type_ = "integer", json_path = ".status.summary.devices"))]
#[kube(printcolumn(name = "Faulty", type_ = "integer", json_path = ".status.summary.faulty"))]
#[kube(printcolumn(name = "Event", type_ = "string", json_path = ".status.summary.event.id"))]
#[kube(printcolumn(name = "Device", type_ = "string", json_path = ".status.summary.event.gpuBDF"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.summary.event.reason"))]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".status.summary.event.recoveryType.type"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.summary.event.state"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.summary.message", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSpec {
    /// The UID of the object that this was written for. The agent ignores any other, such as one from a backup.
    pub uid: String,
    /// The plans that select this node. For each device, the first that matches wins.
    #[schemars(length(max = 1000))]
    pub policies: Vec<NamedPolicy>,
    pub orders: Vec<Order>,
    /// The firmware updates that select this node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub updates: Vec<UpdateOrder>,
    /// The driver upgrades and DPU sets that have work for this node, or may have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub assignments: Vec<Assignment>,
    /// What a DRA driver says of the node's devices.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health_taints: Vec<HealthTaint>,
    /// One for each open event.
    pub decisions: Vec<Decision>,
    /// The last attempts that the reconciler allowed. An approval's audit trail takes no others from this node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_attempts: Vec<AllowedAttempt>,
}

/// An attempt that the gate granted, or whose drain it gave up.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllowedAttempt {
    pub event_id: EventId,
    pub attempt: u32,
    pub approval_id: String,
    pub r#type: RecoveryType,
    pub firmware_digest: Option<Sha256Digest>,
    pub time: Timestamp,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthTaint {
    pub device: PciAddress,
    pub key: String,
    pub added_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedPolicy {
    pub plan: String,
    pub policy: Policy,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub event_id: EventId,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub cause: Cause,
    /// Absent until an approval covers the event.
    pub work: Option<Work>,
    pub drain_started_at: Option<Timestamp>,
    /// A grant cannot be claimed after this. A live gate renews it; one that is away could not withdraw it.
    pub claim_by: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_blocking_drain: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims_blocking_reset: Vec<String>,
}

impl Decision {
    pub fn new(event_id: &EventId, verdict: Verdict, cause: Cause, work: Option<Work>) -> Self {
        Self {
            event_id: event_id.clone(),
            verdict,
            cause,
            work,
            drain_started_at: None,
            claim_by: None,
            pods_blocking_drain: Vec::new(),
            claims_blocking_reset: Vec::new(),
        }
    }

    /// Whether the node is being drained or repaired under it.
    pub fn is_active(&self) -> bool {
        matches!(self.verdict, Verdict::Drain | Verdict::Grant | Verdict::Stop)
    }
}

/// Exactly what was approved. The agent acts only if every field still holds.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    /// The UID of this object, so that a copy restored from a backup grants nothing.
    pub uid: String,
    pub boot_id: String,
    pub attempt: u32,
    pub r#type: RecoveryType,
    pub affected_devices: Vec<PciAddress>,
    pub firmware_digest: Option<Sha256Digest>,
    /// The plan whose drain it was.
    pub plan: Option<String>,
    pub approval_id: String,
    /// Whether the approval names the event, or only selects it.
    #[serde(default)]
    pub by_name: bool,
    pub approved_by: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeStatus {
    /// The UID of the object that this was written for. The gate ignores any other, such as one from a backup.
    pub uid: Option<String>,
    pub boot_id: String,
    pub devices: Vec<Device>,
    /// All open events and the last 20 finished ones, oldest first.
    pub events: Vec<RecoveryEvent>,
    /// The event whose repair has the node's hardware. It may outlast the event, if that was dismissed by force.
    pub repairing: Option<EventId>,
    /// One for each order in `spec` that has been dealt with.
    pub order_results: Vec<OrderResult>,
    /// One for each update in `spec`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub updates: Vec<UpdateReport>,
    /// One for each assignment in `spec`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assignments: Vec<AssignmentReport>,
    pub detectors: Vec<Detector>,
    /// Kernel messages that no signature knows, and that are new or suddenly frequent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_messages: Vec<UnknownMessage>,
    /// For `kubectl get`.
    pub summary: Option<Summary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub agent_version: String,
    pub simulated: bool,
    pub dry_run: bool,
    pub devices: u32,
    pub faulty: u32,
    /// The event under repair, or else the oldest open one.
    pub event: Option<EventBrief>,
    pub message: Option<String>,
}

impl NodeStatus {
    pub fn event(&self, id: &EventId) -> Option<&RecoveryEvent> {
        self.events.iter().find(|event| event.id == *id)
    }

    /// Whether the agent has claimed a grant for an event that is still open, and has yet to report its end.
    pub fn has_claim(&self) -> bool {
        self.open_events().any(|event| event.running_attempt().is_some())
    }

    pub fn open_events(&self) -> impl Iterator<Item = &RecoveryEvent> {
        self.events.iter().filter(|event| event.state.is_open())
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Detector {
    /// `kmsg`, `uevent` or `sysfs`.
    pub name: String,
    /// Why it is not working.
    pub error: Option<String>,
    /// How often the kernel dropped messages before they were read.
    pub overruns: u64,
}

impl Detector {
    pub fn error(&self) -> Option<String> {
        Some(format!("the {} detector is not working: {}", self.name, self.error.as_ref()?))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnknownMessage {
    pub template: String,
    pub example: String,
    pub device: PciAddress,
    /// `new` or `frequent`.
    pub reason: String,
    pub noticed_at: Timestamp,
}

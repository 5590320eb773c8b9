//! `NodeRecovery`: all that the gate (`spec`) and one node's agent (`status`) say to each other.

use jiff::{SignedDuration, Timestamp};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Assignment, AssignmentReport, Cause, Condition, Device, EventBrief, EventId, HealthFinding, MessageTemplate, Order,
    OrderResult, Policy, RecoveryEvent, RecoveryType, StateReason, UnknownMessage, Unwatched, UpdateOrder,
    UpdateReport, Verdict,
};
use crate::{PciAddress, Sha256Digest};

/// The reconciler's instructions to one node's agent, and in the status the agent's report. Only defib writes it.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "NodeRecovery", category = "defib", status = "NodeStatus")]
#[kube(plural = "noderecoveries")]
#[kube(printcolumn(name = "Devices", type_ = "integer", json_path = ".status.summary.devices"))]
#[kube(printcolumn(name = "Faulty", type_ = "integer", json_path = ".status.summary.faulty"))]
#[kube(printcolumn(name = "Event", type_ = "string", json_path = ".status.summary.event.id"))]
#[kube(printcolumn(name = "Device", type_ = "string", json_path = ".status.summary.event.gpuBDF"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.summary.event.reason"))]
#[kube(printcolumn(name = "Xid", type_ = "integer", json_path = ".status.summary.event.xid"))]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".status.summary.event.recoveryType.type"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.summary.event.state"))]
#[kube(printcolumn(name = "Silent", type_ = "string", json_path = ".spec.silence.reason"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.summary.message", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSpec {
    /// The UID of the NodeRecovery that this spec was written for.
    /// The agent ignores a spec with another UID, such as one restored from a backup.
    pub uid: String,
    /// The settings of each plan that selects this node. For each device, the first that matches wins.
    #[schemars(length(max = 1000))]
    pub policies: Vec<NamedPolicy>,
    /// The RecoveryRequests that the node's agent is to carry out.
    pub orders: Vec<Order>,
    /// The firmware updates that select this node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub updates: Vec<UpdateOrder>,
    /// The driver upgrades and DPU sets that have work for this node, or may have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub assignments: Vec<Assignment>,
    /// The health taints that Intel's DRA driver has put on the node's devices.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health_taints: Vec<HealthTaint>,
    /// The reconciler's decision on each open event of the node.
    pub decisions: Vec<Decision>,
    /// The last attempts that the reconciler allowed. An approval's audit trail takes no others from this node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_attempts: Vec<AllowedAttempt>,
    /// Why the status may be out of date: `AgentSilent`, or `NodeGone`. Absent while the agent reports.
    pub silence: Option<Cause>,
}

/// An attempt that the reconciler granted, or whose drain it gave up.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllowedAttempt {
    /// The event that the attempt belongs to.
    pub event_id: EventId,
    /// The attempt's number within its event, from 1.
    pub attempt: u32,
    /// The approval's name, `PLAN/ID` for one in a plan, or the id of the rollout that stands in for it.
    pub approval_id: String,
    /// The type of repair or rollout work that was allowed.
    pub r#type: RecoveryType,
    /// The SHA-256 digest that identifies the firmware or the rollout's content. Absent if the work has none.
    pub firmware_digest: Option<Sha256Digest>,
    /// When the reconciler allowed the attempt.
    pub time: Timestamp,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthTaint {
    /// The PCI address of the tainted device.
    pub device: PciAddress,
    /// The taint's key.
    pub key: String,
    /// When the taint was added, if the ResourceSlice says.
    pub added_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedPolicy {
    /// The name of the GPURecoveryPlan.
    pub plan: String,
    /// The settings of the plan that the agent needs.
    pub policy: Policy,
}

/// What the agent is to do about one event, and why.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// The event that the decision is about.
    pub event_id: EventId,
    /// `wait` for an approval, `block` an approved repair, `drain` the node, `abandon` a failed drain, `grant` the
    /// repair, or `stop` it unless hardware has been written to.
    pub verdict: Verdict,
    #[serde(flatten)]
    pub cause: Cause,
    /// Exactly what was approved. Absent until an approval covers the event.
    pub work: Option<Work>,
    /// When the drain for the event began. Absent before then.
    pub drain_started_at: Option<Timestamp>,
    /// When the node or card was closed to new work under `drain.when: idle`. Absent if it is not closed for that.
    pub idle_wait_started_at: Option<Timestamp>,
    /// The time after which the agent may not claim the grant; absent unless the verdict is `grant`.
    /// A running reconciler renews it, so a grant lapses when no reconciler is there to withdraw it.
    pub claim_by: Option<Timestamp>,
    /// Up to 20 pods that the drain is waiting for, as `NAMESPACE/NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_blocking_drain: Vec<String>,
    /// Up to 20 ResourceClaims that must be released before the reset, as `NAMESPACE/NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims_blocking_reset: Vec<String>,
    /// What else a person should know of the event. The agent adds these to its `stateMessage`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Decision {
    pub fn new(event_id: &EventId, verdict: Verdict, cause: Cause, work: Option<Work>) -> Self {
        Self {
            event_id: event_id.clone(),
            verdict,
            cause,
            work,
            drain_started_at: None,
            idle_wait_started_at: None,
            claim_by: None,
            pods_blocking_drain: Vec::new(),
            claims_blocking_reset: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Whether the node is being drained or repaired under this decision.
    pub fn is_active(&self) -> bool {
        matches!(self.verdict, Verdict::Drain | Verdict::Grant | Verdict::Stop)
    }
}

/// Exactly what was approved. The agent acts only if every field still holds.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    /// The UID of the NodeRecovery, so that a copy restored from a backup grants nothing.
    pub uid: String,
    /// The id of the host's boot that the work was approved for.
    pub boot_id: String,
    /// The number of the approved attempt within its event, from 1.
    pub attempt: u32,
    /// The type of repair or rollout work that was approved.
    pub r#type: RecoveryType,
    /// The PCI addresses of the devices that the work may take down.
    pub affected_devices: Vec<PciAddress>,
    /// The SHA-256 digest that identifies the firmware or the rollout's content. Absent if the work has none.
    pub firmware_digest: Option<Sha256Digest>,
    /// The GPURecoveryPlan whose settings the drain follows. Absent if the event has no plan.
    pub plan: Option<String>,
    /// The approval's name, `PLAN/ID` for one in a plan, or the id of the rollout that stands in for it.
    pub approval_id: String,
    /// True if the approval names the event, and false if it only selects it.
    #[serde(default)]
    pub by_name: bool,
    /// Who gave the approval, if the approval says.
    pub approved_by: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeStatus {
    /// The UID of the NodeRecovery that this status was written for.
    /// The reconciler ignores a status with another UID, such as one restored from a backup.
    pub uid: Option<String>,
    /// The kernel's id for the host's current boot.
    pub boot_id: String,
    /// The devices that the agent manages on this node.
    pub devices: Vec<Device>,
    /// All of the node's open events and the last 20 finished ones, oldest first.
    pub events: Vec<RecoveryEvent>,
    /// The event whose repair is using the node's hardware; absent if none is.
    /// The repair may outlast its event, if the event was dismissed by force.
    pub repairing: Option<EventId>,
    /// The result of each order in `spec.orders` that the agent has dealt with.
    pub order_results: Vec<OrderResult>,
    /// The agent's report on each firmware update in `spec.updates`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub updates: Vec<UpdateReport>,
    /// The agent's report on each driver upgrade or DPU set in `spec.assignments`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assignments: Vec<AssignmentReport>,
    /// The agent's sources of faults, and whether each is working.
    pub detectors: Vec<Detector>,
    /// What the health checks find wrong now, with or without an event. At most 256 findings are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<HealthFinding>,
    /// The health sources that cannot be read on this node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unwatched: Vec<Unwatched>,
    /// Kernel messages that no signature knows, and that are new or suddenly frequent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_messages: Vec<UnknownMessage>,
    /// Up to 50 templates of the kernel messages that no signature knows, for `defib learn --fleet`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub message_templates: Vec<MessageTemplate>,
    /// How the agent shows that it is alive. Absent if it is of a release that does not.
    pub heartbeat: Option<Heartbeat>,
    /// The values for the columns of `kubectl get`.
    pub summary: Option<Summary>,
    /// The condition `Ready` says whether all of the agent's detectors work, and `Reconciled` whether a reconciler has
    /// answered every open event.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The version of the node's agent.
    pub agent_version: String,
    /// Whether the agent manages a simulated host, and not the node's own hardware.
    pub simulated: bool,
    /// Whether the agent only reports faults, and repairs nothing.
    pub dry_run: bool,
    /// The number of devices that the agent manages.
    pub devices: u32,
    /// The number of devices whose health is `faulty`.
    pub faulty: u32,
    /// The event under repair, or else the oldest open one. Absent if there is neither.
    pub event: Option<EventBrief>,
    /// The `stateMessage` of the event under repair, or else of the oldest open one.
    pub message: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    /// Seconds between two heartbeats. With 0 the agent sends none, and the readiness of its pod stands in for them.
    pub period_seconds: u32,
    /// When the agent sent its last heartbeat. Absent if it sends none.
    pub sent_at: Option<Timestamp>,
}

impl Heartbeat {
    /// How long an agent may be away, as for a restart, before it counts as silent.
    pub const GRACE: SignedDuration = SignedDuration::from_secs(60);

    /// When the next heartbeat is due. Absent if the agent sends none.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.sent_at?.checked_add(SignedDuration::from_secs(self.period_seconds.into())).ok()
    }

    /// How late a heartbeat may be. An agent looks at its clock every 5 s, so a short period still gets 10 s.
    pub fn grace(&self) -> SignedDuration {
        SignedDuration::from_secs(self.period_seconds.max(10).into()).min(Self::GRACE)
    }

    /// Says that the heartbeats have stopped.
    pub fn missed(&self) -> Cause {
        let since = self.sent_at.map(|time| format!(" since {time:.0}")).unwrap_or_default();
        StateReason::AgentSilent.because(format!("its agent has sent no heartbeat{since}"))
    }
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
    /// The detector's source: `kmsg`, `uevent` or `sysfs`.
    pub name: String,
    /// Why the detector is not working. Absent while it works.
    pub error: Option<String>,
    /// How many times the kernel dropped messages before the detector read them.
    pub overruns: u64,
}

impl Detector {
    /// A sentence that names the detector and says why it is not working, if it is not.
    pub fn error(&self) -> Option<String> {
        Some(format!("the {} detector is not working: {}", self.name, self.error.as_ref()?))
    }
}

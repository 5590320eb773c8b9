//! `GPURecoveryPlan`: which devices defib looks after, and how.

use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::util::intstr::IntOrString};
use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    DeviceIds, Drain, Firmware, HealthChecks, KEY_PATTERN, Labels, NAME_PATTERN, PlanApproval, PlanStatus, Tests,
    vocabulary::{HolderPolicy, RecoveryType, reset_type, type_list},
};
use crate::PciId;

/// Which devices defib looks after, and how it repairs them. Plans never merge: the most specific one wins.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "GPURecoveryPlan", category = "defib", derive = "PartialEq")]
#[kube(status = "PlanStatus", plural = "gpurecoveryplans")]
#[kube(printcolumn(name = "Device", type_ = "string", json_path = ".spec.deviceId"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.matchedNodes"))]
#[kube(printcolumn(name = "Devices", type_ = "integer", json_path = ".status.matchedDevices"))]
#[kube(printcolumn(name = "Suspended", type_ = "boolean", json_path = ".spec.suspend"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", default)]
pub struct PlanSpec {
    #[serde(flatten)]
    pub policy: Policy,
    /// Labels that a node must have for the plan to apply to it. Unset, the plan applies to every node.
    pub node_selector: Labels,
    /// Up to 64 approvals that cover this plan's devices only. RecoveryApproval objects apply as well.
    #[schemars(length(max = 64))]
    pub approvals: Vec<PlanApproval>,
    /// Whether to keep new work off a faulty device until it is repaired or dismissed. Defaults to true.
    pub quarantine: bool,
    /// The most nodes under repair at once: a number, or a percentage of the plan's nodes, rounded down to at least 1.
    /// Defaults to 1.
    #[schemars(schema_with = "node_count")]
    pub max_unavailable: IntOrString,
    /// Limits on the nodes under repair at once in each rack, zone or other group of nodes that a label names.
    /// There may be 16.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub topology_budgets: Vec<TopologyBudget>,
    /// Annotations that a node has for as long as it is fenced under this plan, such as another controller's opt-out.
    /// There may be 16.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schemars(schema_with = "annotations")]
    pub node_annotations: Labels,
    /// While more nodes than this have open faults, no more are quarantined and persistent approvals cover nothing.
    /// A number, or a percentage of the plan's nodes that counts as at least 2; defaults to 10%.
    #[schemars(schema_with = "node_count")]
    pub max_faulty: IntOrString,
    /// When true, no new repair starts under this plan. Defaults to false.
    pub suspend: bool,
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    pub xpu_smi: Option<ToolImage>,
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    pub skip_image_verification: Option<bool>,
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    pub tolerations: Option<Vec<Toleration>>,
}

impl Default for PlanSpec {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            node_selector: Labels::new(),
            approvals: Vec::new(),
            quarantine: true,
            max_unavailable: IntOrString::Int(1),
            topology_budgets: Vec::new(),
            node_annotations: Labels::new(),
            max_faulty: IntOrString::String("10%".into()),
            suspend: false,
            xpu_smi: None,
            skip_image_verification: None,
            tolerations: None,
        }
    }
}

impl PlanSpec {
    /// A warning, if the plan sets fields that exist only so that manifests for Intel's operator apply.
    pub fn note_on_job_fields(&self) -> Option<&'static str> {
        let has_job_fields =
            self.xpu_smi.is_some() || self.skip_image_verification.is_some() || self.tolerations.is_some();
        has_job_fields.then_some("xpuSmi, skipImageVerification and tolerations have no effect: defib runs no Job pods")
    }
}

/// The schema of a number of nodes, or a percentage of them.
pub(super) fn node_count(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 1,
        "maximum": 1_000_000,
        "pattern": "^([1-9][0-9]?|100)%$",
        "example": "10%",
    })
}

/// The schema of annotations for a Node. They go on in the same write as the fence, so one that the API server would
/// refuse must not get that far.
fn annotations(_: &mut SchemaGenerator) -> Schema {
    let rule =
        format!("self.all(key, size(key) <= 253 && key.matches(r'{KEY_PATTERN}') && !key.startsWith('defib.dev/'))");
    json_schema!({
        "type": "object",
        "maxProperties": 16,
        "additionalProperties": { "type": "string", "maxLength": 1024 },
        "x-kubernetes-validations": [{
            "rule": rule,
            "message": "each key must be an annotation's, such as example.com/keep, and outside defib.dev",
        }],
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyBudget {
    /// The key of a node label, such as `topology.kubernetes.io/zone`. The nodes that lack it count as one group.
    #[schemars(length(max = 317), pattern(KEY_PATTERN), extend("example" = "topology.kubernetes.io/zone"))]
    pub label: String,
    /// The most nodes with one value of the label that may be under repair at once, under any plan or rollout.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_unavailable: u32,
}

/// The Node condition by which another controller is asked to replace the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = ("!(self.type in ['Ready', 'MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable', 'DeviceFault'])", "Kubernetes or defib writes that type for another purpose; choose one such as NeedsReplacement"))]
pub struct ReplaceCondition {
    /// The condition's type, such as `AcceleratedHardwareReady`.
    #[schemars(length(max = 317), pattern(KEY_PATTERN), extend("example" = "NeedsReplacement"))]
    pub r#type: String,
    /// The status that asks for the replacement, in quotes: "True" or "False".
    #[schemars(extend("enum" = ["True", "False"]))]
    pub status: String,
}

/// The part of a plan that the agent needs.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    /// The PCI vendor id to match, in quotes, such as "0x8086". Unset, only Intel, NVIDIA and AMD accelerators match.
    pub vendor_id: Option<PciId>,
    /// The PCI device id to match, in quotes, such as "0xe20b". Unset, any matches.
    pub device_id: Option<PciId>,
    /// The PCI subsystem vendor id to match, in quotes. Unset, any matches.
    pub sub_vendor_id: Option<PciId>,
    /// The PCI subsystem device id to match, in quotes. Unset, any matches.
    pub sub_device_id: Option<PciId>,
    /// The reset to try first. Unset, the agent picks one that suits the fault and that the platform can do.
    #[schemars(schema_with = "reset_type")]
    pub default_reset_type: Option<RecoveryType>,
    /// The types of repair to try, in order, when the first reset is refused or an attempt does not cure the card.
    /// Each needs an approval that covers it, and one that is refused is skipped. Unset, nothing further is tried.
    #[schemars(schema_with = "type_list")]
    pub escalation: Vec<RecoveryType>,
    /// How workloads are moved off the node before a repair.
    pub drain: Drain,
    /// What to stop for a repair that holds the devices but is not drained, such as GPU monitors.
    pub pause: Pause,
    /// What becomes of processes that still hold an affected device after the drain.
    /// `wait`, the default, waits for them; `terminate` sends SIGTERM, and SIGKILL 10 seconds later.
    #[schemars(extend("enum" = HolderPolicy::KNOWN))]
    pub holders: HolderPolicy,
    /// The firmware that a `reflash` writes. Unset, no card is reflashed.
    pub firmware: Option<Firmware>,
    /// The name of a secret with the `address`, `username` and `password` of the host's BMC.
    /// Unset, `powercycle` is refused.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub bmc_credentials_secret: Option<String>,
    /// The Node condition that `replace-node` sets. Unset, that step is refused in a cluster.
    pub replace_condition: Option<ReplaceCondition>,
    /// The time limits of a repair, and of a driver's own recovery.
    pub timeouts: Timeouts,
    /// How many repairs of one card, failed or not, selector approvals may cover within `retryWindowSeconds`.
    /// Further repairs need an approval that names the event, or go on to `replace-node` if `escalation` has it. At 0,
    /// selectors cover nothing. Defaults to 3.
    #[schemars(range(max = 1000))]
    pub max_retries: u32,
    /// Seconds for which a card's repair counts against `maxRetries`. Defaults to 604800, which is 7 days.
    #[schemars(range(min = 1, max = 31_622_400))]
    pub retry_window_seconds: u32,
    /// How often the hardware is checked, what a good host has, and what each finding leads to.
    pub health: HealthChecks,
    /// Which tests put a card under load, and when. Unset, none runs unless someone asks for it.
    pub tests: Option<Tests>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            vendor_id: None,
            device_id: None,
            sub_vendor_id: None,
            sub_device_id: None,
            default_reset_type: None,
            escalation: Vec::new(),
            drain: Drain::default(),
            pause: Pause::default(),
            holders: HolderPolicy::Wait,
            firmware: None,
            bmc_credentials_secret: None,
            replace_condition: None,
            timeouts: Timeouts::default(),
            max_retries: 3,
            retry_window_seconds: 7 * 24 * 3600,
            health: HealthChecks::default(),
            tests: None,
        }
    }
}

impl Policy {
    /// The steps that may follow a failed `kind`: all of them, if `kind` is not itself a step.
    pub fn escalation_after(&self, kind: RecoveryType) -> &[RecoveryType] {
        match self.escalation.iter().rposition(|&step| step == kind) {
            Some(position) => &self.escalation[position + 1..],
            None => &self.escalation,
        }
    }

    pub fn matches(&self, ids: &DeviceIds, is_accelerator: bool) -> bool {
        let id_matches = |wanted: Option<PciId>, found| wanted.is_none_or(|wanted| wanted == found);
        self.vendor_id.map_or(is_accelerator, |vendor| vendor == ids.vendor_id)
            && id_matches(self.device_id, ids.device_id)
            && id_matches(self.sub_vendor_id, ids.sub_vendor_id)
            && id_matches(self.sub_device_id, ids.sub_device_id)
    }
}

/// The schema of a list of service or socket units. None can start with `-` or hold a wildcard, so systemctl reads
/// each as one unit's name.
fn unit_list(_: &mut SchemaGenerator) -> Schema {
    let pattern = r"^[a-zA-Z0-9_][a-zA-Z0-9_:@-]*((\.[a-zA-Z0-9_:@-]+)*\.(service|socket))?$";
    let unit = json_schema!({ "type": "string", "maxLength": 255, "pattern": pattern, "example": "xpum.service" });
    json_schema!({ "type": "array", "maxItems": 64, "items": unit })
}

/// What holds devices but is not drained, and so is stopped for a repair.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Pause {
    /// Node labels to set once the evictions are done, so that the DaemonSets they rule out leave the node.
    /// A DRA driver's label is set last, and all are restored after the repair.
    pub node_labels: Labels,
    /// The systemd units to stop for the repair. Those that were running are started again afterwards.
    /// A host without systemd ignores this field.
    #[schemars(schema_with = "unit_list")]
    pub services: Vec<String>,
    /// The node's pods to restart after the repair, such as a device plugin.
    #[schemars(length(max = 64))]
    pub restart_pods: Vec<PodSet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodSet {
    /// The namespace of the pods.
    #[schemars(length(max = 63), pattern(NAME_PATTERN))]
    pub namespace: String,
    /// A label selector for the pods, such as `app=device-plugin`.
    #[schemars(length(min = 1, max = 1024))]
    pub selector: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Timeouts {
    /// Seconds allowed for each step of a reset, and for the `pause`, `validate` and `resume` hooks. Defaults to 300.
    #[schemars(range(min = 1, max = 86_400))]
    pub reset_seconds: u32,
    /// Seconds after which the flash of one file is reported overdue; it is never killed. Defaults to 600.
    #[schemars(range(min = 1, max = 86_400))]
    pub reflash_seconds: u32,
    /// Seconds that the host may take to go down, once it has been told to restart. Defaults to 1800.
    #[schemars(range(min = 1, max = 86_400))]
    pub reboot_seconds: u32,
    /// Seconds that a node may still be there after `replace-node` has handed it over. Defaults to 3600.
    #[schemars(range(min = 1, max = 604_800))]
    pub replace_seconds: u32,
    /// Seconds that a fault must stay gone before a repair has succeeded. Defaults to 5.
    #[schemars(range(max = 86_400))]
    pub settle_seconds: u32,
    /// Seconds that a driver's own recovery may take before it counts as a fault.
    /// Unset, it is 600 for amdgpu and 75 for other drivers.
    #[schemars(range(min = 1, max = 86_400))]
    pub recovery_seconds: Option<u32>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            reset_seconds: 300,
            reflash_seconds: 600,
            reboot_seconds: 1800,
            replace_seconds: 3600,
            settle_seconds: 5,
            recovery_seconds: None,
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolImage {
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    pub image: Option<String>,
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    pub pull_policy: Option<String>,
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    #[serde(rename = "insecureSkipTLSVerify")]
    pub insecure_skip_tls_verify: Option<bool>,
}

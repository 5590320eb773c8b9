//! `GPURecoveryPlan`: which devices defib looks after, and how.

use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::util::intstr::IntOrString};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    BaselineSource, DeviceIds, Firmware, Labels, NAME_PATTERN, PlanApproval, PlanStatus,
    vocabulary::{DrainScope, HolderPolicy, RecoveryType, reset_type, type_list},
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
    /// Labels that a node must have.
    pub node_selector: Labels,
    #[schemars(length(max = 64))]
    pub approvals: Vec<PlanApproval>,
    /// Keep new work off a faulty device until it is repaired or dismissed.
    pub quarantine: bool,
    /// Nodes under repair at once: a number, or a percentage of the matched nodes.
    #[schemars(schema_with = "node_count")]
    pub max_unavailable: IntOrString,
    /// While more nodes than this have open faults, no more are quarantined and persistent approvals cover nothing.
    #[schemars(schema_with = "node_count")]
    pub max_faulty: IntOrString,
    /// Start nothing new.
    pub suspend: bool,
    /// Accepted so that Intel's plans apply. It has no effect.
    pub xpu_smi: Option<ToolImage>,
    /// Accepted so that Intel's plans apply. It has no effect.
    pub skip_image_verification: Option<bool>,
    /// Accepted so that Intel's plans apply. It has no effect.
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
            max_faulty: IntOrString::String("10%".into()),
            suspend: false,
            xpu_smi: None,
            skip_image_verification: None,
            tolerations: None,
        }
    }
}

impl PlanSpec {
    /// Set if the plan has fields that exist only so that Intel's plans apply.
    pub fn note_on_job_fields(&self) -> Option<&'static str> {
        (self.xpu_smi.is_some() || self.skip_image_verification.is_some() || self.tolerations.is_some())
            .then_some("xpuSmi, skipImageVerification and tolerations have no effect: defib runs no Job pods")
    }
}

pub(super) fn node_count(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 1,
        "maximum": 1_000_000,
        "pattern": "^([1-9][0-9]?|100)%$",
        "example": "10%",
    })
}

/// The part of a plan that the agent needs.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    /// Without it, only Intel, NVIDIA and AMD accelerators match.
    pub vendor_id: Option<PciId>,
    pub device_id: Option<PciId>,
    pub sub_vendor_id: Option<PciId>,
    pub sub_device_id: Option<PciId>,
    /// Unset, the agent picks what this platform can do for the fault.
    #[schemars(schema_with = "reset_type")]
    pub default_reset_type: Option<RecoveryType>,
    /// Types to try, in order, when verification fails. Each needs an approval that covers it.
    #[schemars(schema_with = "type_list")]
    pub escalation: Vec<RecoveryType>,
    pub drain: Drain,
    pub pause: Pause,
    /// What becomes of processes that still hold an affected device after the drain.
    #[schemars(extend("enum" = HolderPolicy::KNOWN))]
    pub holders: HolderPolicy,
    pub firmware: Option<Firmware>,
    /// For `powercycle`: a secret with the `address`, `username` and `password` of the host's BMC.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub bmc_credentials_secret: Option<String>,
    pub timeouts: Timeouts,
    /// Repairs of one card, failed or not, that selector approvals may cover within the window.
    #[schemars(range(max = 1000))]
    pub max_retries: u32,
    #[schemars(range(min = 1, max = 31_622_400))]
    pub retry_window_seconds: u32,
    pub health: HealthChecks,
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
            timeouts: Timeouts::default(),
            max_retries: 3,
            retry_window_seconds: 7 * 24 * 3600,
            health: HealthChecks::default(),
        }
    }
}

impl Policy {
    /// The steps that may follow a failed `kind`.
    pub fn escalation_after(&self, kind: RecoveryType) -> &[RecoveryType] {
        &self.escalation[self.escalation.iter().rposition(|&step| step == kind).map_or(0, |position| position + 1)..]
    }

    pub fn matches(&self, ids: &DeviceIds, is_accelerator: bool) -> bool {
        let agrees = |wanted: Option<PciId>, found| wanted.is_none_or(|wanted| wanted == found);
        self.vendor_id.map_or(is_accelerator, |vendor| vendor == ids.vendor_id)
            && agrees(self.device_id, ids.device_id)
            && agrees(self.sub_vendor_id, ids.sub_vendor_id)
            && agrees(self.sub_device_id, ids.sub_device_id)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Drain {
    pub enable: bool,
    /// Bounds the drain, and then the wait for processes that hold the card.
    #[schemars(range(min = 1, max = 2_592_000))]
    pub timeout_seconds: u32,
    #[schemars(length(max = 64), inner(length(max = 63), pattern(NAME_PATTERN)))]
    pub namespaces_to_skip: Vec<String>,
    pub wait_for_completion: Option<WaitForCompletion>,
    #[schemars(extend("enum" = DrainScope::KNOWN))]
    pub scope: DrainScope,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            enable: true,
            timeout_seconds: 300,
            namespaces_to_skip: Vec::new(),
            wait_for_completion: None,
            scope: DrainScope::Node,
        }
    }
}

impl Drain {
    /// The longest that it may take.
    pub fn total_seconds(&self) -> u32 {
        let completion = self.wait_for_completion.as_ref().and_then(|wait| wait.timeout_seconds);
        self.timeout_seconds.saturating_add(completion.unwrap_or(0))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitForCompletion {
    #[schemars(length(min = 1, max = 1024))]
    pub pod_selector: String,
    #[schemars(range(min = 1, max = 2_592_000))]
    pub timeout_seconds: Option<u32>,
}

/// Service or socket units. None can start with `-` or hold a wildcard, so systemctl reads each as one unit's name.
fn unit_list(_: &mut SchemaGenerator) -> Schema {
    let pattern = r"^[a-zA-Z0-9_][a-zA-Z0-9_:@-]*((\.[a-zA-Z0-9_:@-]+)*\.(service|socket))?$";
    let unit = json_schema!({ "type": "string", "maxLength": 255, "pattern": pattern, "example": "xpum.service" });
    json_schema!({ "type": "array", "maxItems": 64, "items": unit })
}

/// What holds devices but is not drained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Pause {
    /// Node labels to set once the evictions are done, and to restore after the repair. A DRA driver's is set last.
    pub node_labels: Labels,
    /// systemd units to stop for the repair. Those that were running are started again.
    #[schemars(schema_with = "unit_list")]
    pub services: Vec<String>,
    /// Pods to restart after the repair.
    #[schemars(length(max = 64))]
    pub restart_pods: Vec<PodSet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodSet {
    #[schemars(length(max = 63), pattern(NAME_PATTERN))]
    pub namespace: String,
    #[schemars(length(min = 1, max = 1024))]
    pub selector: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Timeouts {
    /// The deadline of each step of a reset, and of the `pause`, `validate` and `resume` hooks.
    #[schemars(range(min = 1, max = 86_400))]
    pub reset_seconds: u32,
    /// When a flash of one file is reported overdue. It is never killed.
    #[schemars(range(min = 1, max = 86_400))]
    pub reflash_seconds: u32,
    /// How long the host may take to go down, once it has been told to.
    #[schemars(range(min = 1, max = 86_400))]
    pub reboot_seconds: u32,
    /// How long a fault must stay gone before a repair has succeeded.
    #[schemars(range(max = 86_400))]
    pub settle_seconds: u32,
    /// How long a driver's own recovery may take before it counts as a fault. Unset, it depends on the driver.
    #[schemars(range(min = 1, max = 86_400))]
    pub recovery_seconds: Option<u32>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            reset_seconds: 300,
            reflash_seconds: 600,
            reboot_seconds: 1800,
            settle_seconds: 5,
            recovery_seconds: None,
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HealthChecks {
    /// From this many degrees Celsius a card is degraded. Unset, it is the sensor's own critical temperature.
    #[schemars(range(min = 1, max = 130))]
    pub core_temperature_threshold: Option<u32>,
    #[schemars(range(min = 1, max = 130))]
    pub memory_temperature_threshold: Option<u32>,
    /// How often a card that is awake is checked for the faults that the kernel does not announce.
    #[schemars(range(min = 1, max = 3600))]
    pub check_interval_seconds: u32,
    /// From this many corrected PCIe errors, or corrected RAS errors, a card is degraded.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub corrected_errors_per_hour: u32,
    /// From this many hangs that its driver has cured by itself, a card is degraded.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub engine_resets_per_hour: u32,
    pub baseline: Option<BaselineSource>,
}

impl Default for HealthChecks {
    fn default() -> Self {
        Self {
            core_temperature_threshold: None,
            memory_temperature_threshold: None,
            check_interval_seconds: 5,
            corrected_errors_per_hour: 100,
            engine_resets_per_hour: 10,
            baseline: None,
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolImage {
    pub image: Option<String>,
    pub pull_policy: Option<String>,
    #[serde(rename = "insecureSkipTLSVerify")]
    pub insecure_skip_tls_verify: Option<bool>,
}

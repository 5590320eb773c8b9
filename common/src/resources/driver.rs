//! `DriverUpgrade`: replaces the outdated pods of a driver's DaemonSet, a few drained nodes at a time.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    KEY_PATTERN, NAME_PATTERN, RolloutStatus, Safeguards, WaitForCompletion, plan::node_count,
    rollout::HOLD_NEEDS_CANARY,
};

/// After `keyPrefix`, the Node annotation by which a driver's pod asks for a drain before it loads.
pub const SAFE_LOAD_SUFFIX: &str = ".driver-wait-for-safe-load";

/// Replaces the outdated pods of a driver's DaemonSet, and proves the driver on each node before the next.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "DriverUpgrade", category = "defib", derive = "PartialEq")]
#[kube(status = "RolloutStatus")]
#[kube(printcolumn(name = "DaemonSet", type_ = "string", json_path = ".spec.daemonSet.name"))]
#[kube(printcolumn(name = "Auto", type_ = "boolean", json_path = ".spec.autoUpgrade"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Nodes", type_ = "string", json_path = ".status.progress"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ("size(self.modules) > 0", "list at least one kernel module in modules"))]
#[x_kube(validation = ("self.autoUpgrade || !self.safeLoad", "safeLoad needs autoUpgrade, or a node would have no driver after each boot"))]
#[x_kube(validation = HOLD_NEEDS_CANARY)]
pub struct DriverUpgradeSpec {
    /// The driver's DaemonSet. Its update strategy must be `OnDelete`.
    pub daemon_set: DaemonSetName,
    /// The kernel modules that the DaemonSet's pods load. List at least one.
    #[schemars(length(max = 32))]
    pub modules: Vec<KernelModule>,
    /// When true, a node is upgraded as soon as it has its turn. By default each node waits for an approval.
    #[serde(default)]
    pub auto_upgrade: bool,
    /// How many nodes may be upgraded at once. Defaults to 1, and 0 is no limit.
    #[serde(default = "one")]
    #[schemars(range(max = 1_000_000))]
    pub max_parallel_upgrades: u32,
    /// How many of the DaemonSet's nodes may be cordoned, fenced or not Ready, for any reason: a number, or a
    /// percentage, which is rounded up. Defaults to 25%.
    #[serde(default = "quarter")]
    #[schemars(schema_with = "node_count")]
    pub max_unavailable: IntOrString,
    /// Pods that are left to finish before any eviction. Unset, none is waited for.
    pub wait_for_completion: Option<WaitForCompletion>,
    /// When set, only the pods that use devices are evicted, and the drain follows only if that fails.
    pub pod_deletion: Option<PodDeletion>,
    /// How the node is drained.
    #[serde(default)]
    pub drain: DriverDrain,
    /// When true, a node whose driver pod asks for a safe load by a Node annotation is drained, and then the annotation
    /// is removed.
    #[serde(default)]
    pub safe_load: bool,
    /// PREFIX.skip=true skips a node, PREFIX-drain.skip=true spares a pod, and PREFIX.driver-wait-for-safe-load asks for a safe load.
    #[serde(default = "key_prefix")]
    #[schemars(length(max = 253), pattern(KEY_PATTERN), extend("example" = "nvidia.com/ofed-driver-upgrade"))]
    pub key_prefix: String,
    /// How many seconds the new pod may take to be ready, with its modules loaded. Defaults to 1200.
    #[serde(default = "twenty_minutes")]
    #[schemars(range(min = 1, max = 86_400))]
    pub timeout_seconds: u32,
    #[serde(flatten)]
    pub safeguards: Safeguards,
    /// When true, no new work starts. `defib rollout pause` has the same effect, and leaves this field as it is.
    #[serde(default)]
    pub suspend: bool,
    /// Raise this number to try the failed and the skipped nodes again.
    #[serde(default)]
    #[schemars(range(max = 1_000_000))]
    pub retry: u32,
}

fn one() -> u32 {
    1
}

fn quarter() -> IntOrString {
    IntOrString::String("25%".into())
}

fn key_prefix() -> String {
    "defib.dev/driver-upgrade".into()
}

fn twenty_minutes() -> u32 {
    1200
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonSetName {
    /// The DaemonSet's namespace.
    #[schemars(length(max = 63), pattern(NAME_PATTERN))]
    pub namespace: String,
    /// The DaemonSet's name.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KernelModule {
    /// The module's name, as in /sys/module.
    #[schemars(length(max = 55), pattern("^[A-Za-z0-9_][A-Za-z0-9_-]*$"), extend("example" = "mlx5_core"))]
    pub name: String,
    /// What /sys/module/NAME/version, or srcversion, must say afterwards. With none stated, one module must change.
    #[schemars(length(min = 1, max = 128), extend("example" = "24.10-1.1.4"))]
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodDeletion {
    /// Also evict pods that no controller would create again.
    pub force: bool,
    /// Also evict pods that have an emptyDir volume.
    pub delete_empty_dir: bool,
    /// How many seconds the evictions may take. Defaults to 300.
    #[schemars(range(min = 1, max = 2_592_000))]
    pub timeout_seconds: u32,
}

impl Default for PodDeletion {
    fn default() -> Self {
        Self { force: false, delete_empty_dir: false, timeout_seconds: 300 }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DriverDrain {
    /// When false, the node is not drained. Defaults to true.
    pub enable: bool,
    /// A label selector: only the pods that match are evicted. Unset, all are.
    #[schemars(length(min = 1, max = 1024))]
    pub pod_selector: Option<String>,
    #[serde(flatten)]
    pub limits: PodDeletion,
}

impl Default for DriverDrain {
    fn default() -> Self {
        Self { enable: true, pod_selector: None, limits: PodDeletion::default() }
    }
}

impl DriverUpgradeSpec {
    pub fn skip_label(&self) -> String {
        format!("{}.skip", self.key_prefix)
    }

    pub fn safe_load_annotation(&self) -> Option<String> {
        self.safe_load.then(|| format!("{}{SAFE_LOAD_SUFFIX}", self.key_prefix))
    }
}

//! `DPUCluster`: the Kubernetes cluster that BlueField cards join.

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, NAME_PATTERN};

const ONLY_STATIC: &str = "defib creates no control plane. Create the TenantControlPlane with Kamaji, copy its Secret \
    NAME-admin-kubeconfig to defib's namespace, and set type: static and kubeconfig: NAME-admin-kubeconfig";

/// An existing Kubernetes cluster that BlueField cards join once they are installed.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "DPUCluster", plural = "dpuclusters", category = "defib")]
#[kube(status = "DpuClusterStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxNodes"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ("self.type != 'kamaji'", ONLY_STATIC))]
#[x_kube(validation = ("self.type == 'kamaji' || has(self.kubeconfig)", "set kubeconfig to the name of a Secret with the key admin.conf"))]
pub struct DpuClusterSpec {
    /// Must be `static`, for a cluster that already exists. `kamaji` is refused, since defib creates no control plane.
    #[schemars(length(max = 16), extend("enum" = ["static", "kamaji"]))]
    pub r#type: String,
    /// The name of a Secret in defib's namespace that holds the cluster's kubeconfig under the key `admin.conf`.
    /// Required; list the Secret in the chart's `reconciler.secrets` too.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub kubeconfig: Option<String>,
    /// The most cards that are installed to join this cluster. Defaults to 1000.
    #[serde(default = "default_max_nodes")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_nodes: u32,
    /// Has no effect. It is accepted so that manifests for NVIDIA's DOCA Platform Framework apply.
    #[schemars(length(max = 64))]
    pub version: Option<String>,
    /// Has no effect. It is accepted so that manifests for NVIDIA's DOCA Platform Framework apply.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub cluster_endpoint: Option<serde_json::Value>,
}

fn default_max_nodes() -> u32 {
    1000
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DpuClusterStatus {
    /// `Ready`, `NotReady` while the cluster cannot be reached, or `Failed` while its kubeconfig cannot be used.
    pub phase: String,
    /// The address at which cards join the cluster, or why they cannot.
    pub message: String,
    /// The condition `InUse` is true while a DPUSet or a DPU uses this object, whose deletion then waits.
    pub conditions: Vec<Condition>,
}

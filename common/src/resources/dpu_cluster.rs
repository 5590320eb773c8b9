//! `DPUCluster`: the Kubernetes cluster that BlueField cards join.

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, NAME_PATTERN};

const ONLY_STATIC: &str = "defib creates no control plane. Create the TenantControlPlane with Kamaji, copy its Secret \
    NAME-admin-kubeconfig to defib's namespace, and set type: static and kubeconfig: NAME-admin-kubeconfig";

/// An existing cluster that installed cards join.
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
    #[schemars(length(max = 16), extend("enum" = ["static", "kamaji"]))]
    pub r#type: String,
    /// A Secret in defib's namespace, with the key `admin.conf`.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub kubeconfig: Option<String>,
    /// No more cards than this are installed to join it.
    #[serde(default = "thousand")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_nodes: u32,
    /// Accepted so that NVIDIA's clusters apply. It has no effect.
    #[schemars(length(max = 64))]
    pub version: Option<String>,
    /// Accepted so that NVIDIA's clusters apply. It has no effect.
    #[serde(default)]
    #[schemars(schema_with = "anything")]
    pub cluster_endpoint: Option<serde_json::Value>,
}

fn thousand() -> u32 {
    1000
}

fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DpuClusterStatus {
    /// `Ready`, `NotReady` while it cannot be reached, or `Failed` while its kubeconfig cannot be used.
    pub phase: String,
    pub message: String,
    pub conditions: Vec<Condition>,
}

//! `DPUCluster`: the Kubernetes cluster that BlueField cards join.

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{Condition, NAME_PATTERN};

/// A Kubernetes cluster that BlueField cards join once they are installed.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "DPUCluster", plural = "dpuclusters", category = "defib")]
#[kube(status = "DpuClusterStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxNodes"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ("self.type != 'static' || has(self.kubeconfig)", "set kubeconfig to the name of a Secret with the key admin.conf"))]
#[x_kube(validation = ("self.type != 'kamaji' || has(self.kubeconfig) || has(self.version)", "set version to the control plane's Kubernetes version, such as v1.32.4"))]
pub struct DpuClusterSpec {
    /// `static` for a cluster that exists, `kamaji` for one that defib has Kamaji create, or `VENDOR/NAME` for one that
    /// another controller creates and then names in `kubeconfig`.
    #[schemars(length(max = 253), pattern("^(static|kamaji|[^/]+/.+)$"), extend("example" = "static"))]
    pub r#type: String,
    /// The name of a Secret in defib's namespace that holds the cluster's kubeconfig under the key `admin.conf`.
    /// List the Secret in the chart's `reconciler.secrets` too. Once this is set, defib creates no control plane.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub kubeconfig: Option<String>,
    /// The most cards that are installed to join this cluster. Defaults to 1000.
    #[serde(default = "default_max_nodes")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_nodes: u32,
    /// The Kubernetes version of a control plane that defib creates, such as `v1.32.4`. A change upgrades it.
    #[schemars(length(max = 64))]
    pub version: Option<String>,
    /// `keepalived.vip` is the address of a control plane that defib creates; without it, the control plane gets a
    /// LoadBalancer. defib runs no keepalived, so the other fields have no effect.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub cluster_endpoint: Option<Value>,
    /// When true, deleting this object deletes the control plane that defib has created for it. Defaults to false.
    #[serde(default, skip_serializing_if = "super::is_false")]
    pub delete_control_plane: bool,
}

impl DpuClusterSpec {
    /// Whether defib has Kamaji create the control plane.
    pub fn uses_kamaji(&self) -> bool {
        self.r#type == "kamaji" && self.kubeconfig.is_none()
    }

    pub fn virtual_address(&self) -> Option<&str> {
        self.cluster_endpoint.as_ref()?["keepalived"]["vip"].as_str()
    }

    /// What the spec asks for that defib does not do.
    pub fn warning(&self) -> Option<String> {
        if self.uses_kamaji() {
            let address = self.virtual_address()?;
            Some(format!(
                "defib runs no keepalived, so something else must give {address} to one of this cluster's nodes"
            ))
        } else if self.cluster_endpoint.is_some() || self.delete_control_plane {
            Some("clusterEndpoint and deleteControlPlane have no effect: defib creates no control plane here".into())
        } else {
            None
        }
    }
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
    /// `Pending` until another controller sets `kubeconfig`, `Creating` until Kamaji's control plane is ready, `Ready`,
    /// `NotReady` while the cluster cannot be reached, or `Failed` while a person must act.
    pub phase: String,
    /// The address at which cards join the cluster, or why they cannot.
    pub message: String,
    /// The condition `InUse` is true while a DPUSet or a DPU uses this object, whose deletion then waits.
    pub conditions: Vec<Condition>,
}

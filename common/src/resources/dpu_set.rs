//! `DPUSet`: which BlueField cards get which system.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    DpuSelector, DpuStrategyType, Join, KEY_PATTERN, Labels, NAME_PATTERN, RolloutStatus, Safeguards, VALUE_PATTERN,
    plan::node_count, rollout::HOLD_NEEDS_CANARY, yes,
};

/// Installs a BFB and a flavor on the BlueField cards that it selects. A card that has both is left alone.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "DPUSet", plural = "dpusets", category = "defib")]
#[kube(status = "DpuSetStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "BFB", type_ = "string", json_path = ".spec.dpuTemplate.spec.bfb.name"))]
#[kube(printcolumn(name = "Flavor", type_ = "string", json_path = ".spec.dpuTemplate.spec.dpuFlavor"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Nodes", type_ = "string", json_path = ".status.progress"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = HOLD_NEEDS_CANARY)]
pub struct DpuSetSpec {
    /// The nodes whose cards get the system. Unset, all nodes.
    #[serde(default)]
    pub node_selector: LabelSelector,
    /// Which of a node's cards get the system. Unset, all of them.
    #[serde(default)]
    pub dpu_selector: DpuSelector,
    /// How many cards are installed at once.
    #[serde(default)]
    pub strategy: DpuStrategy,
    /// What is installed, and how.
    pub dpu_template: DpuTemplate,
    #[serde(flatten)]
    pub safeguards: Safeguards,
    /// When true, no new work starts. `defib rollout pause` has the same effect, and leaves this field as it is.
    #[serde(default)]
    pub suspend: bool,
    /// Raise this number to install the failed and the skipped nodes' cards afresh.
    #[serde(default)]
    #[schemars(range(max = 1_000_000))]
    pub retry: u32,
}

impl DpuSetSpec {
    pub fn drains(&self) -> bool {
        self.dpu_template.spec.node_effect.as_ref().is_none_or(|effect| effect.drain == Some(true))
    }

    pub fn warning(&self) -> Option<String> {
        if self.drains() {
            None
        } else {
            Some("nodeEffect is not drain, so defib evicts no pod, and each host restarts with its pods on it".into())
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LabelSelector {
    /// Labels that a node must all have.
    #[schemars(extend("maxProperties" = 64))]
    pub match_labels: Labels,
    /// Conditions that a node's labels must all meet.
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<LabelExpression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = ("(self.operator in ['In', 'NotIn']) == (size(self.values) > 0)", "In and NotIn need values, and the other operators take none"))]
pub struct LabelExpression {
    /// The label's key.
    #[schemars(length(max = 317), pattern(KEY_PATTERN))]
    pub key: String,
    /// `In`, `NotIn`, `Exists` or `DoesNotExist`.
    #[schemars(length(max = 16), extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist"]))]
    pub operator: String,
    /// The values for `In` and `NotIn`.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub values: Vec<String>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        let holds = |term: &LabelExpression| match (term.operator.as_str(), labels.get(&term.key)) {
            ("In", found) => found.is_some_and(|value| term.values.contains(value)),
            ("NotIn", found) => found.is_none_or(|value| !term.values.contains(value)),
            ("Exists", Some(_)) | ("DoesNotExist", None) => true,
            _ => false,
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DpuStrategy {
    /// `RollingUpdate`, the default, or `Recreate`, which installs on all nodes at once as far as the reconciler's
    /// --max-unavailable allows.
    #[schemars(extend("enum" = DpuStrategyType::KNOWN))]
    pub r#type: DpuStrategyType,
    /// The limit for `RollingUpdate`.
    pub rolling_update: RollingUpdate,
}

impl Default for DpuStrategy {
    fn default() -> Self {
        Self { r#type: DpuStrategyType::RollingUpdate, rolling_update: RollingUpdate::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RollingUpdate {
    /// How many cards may be out of service at once: a number, or a percentage, which is rounded up. The cards of one
    /// node always go together. Defaults to 1.
    #[schemars(schema_with = "node_count")]
    pub max_unavailable: IntOrString,
}

impl Default for RollingUpdate {
    fn default() -> Self {
        Self { max_unavailable: IntOrString::Int(1) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DpuTemplate {
    /// Annotations for each DPU object.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64))]
    pub annotations: Labels,
    /// The system for each card.
    pub spec: DpuTemplateSpec,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DpuTemplateSpec {
    /// The BFB to install.
    pub bfb: BfbName,
    /// The name of the DPUFlavor with the card's settings.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub dpu_flavor: String,
    /// What is done to the node before an install. Unset, the node is drained.
    pub node_effect: Option<NodeEffect>,
    /// Which cluster the cards join.
    #[serde(default)]
    pub cluster: ClusterChoice,
    #[serde(flatten)]
    pub host: DpuHost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BfbName {
    /// The BFB's name.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
}

/// What is done to the node before an install. defib's own fence is on it whichever is chosen.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = (
    "[has(self.drain) && self.drain, has(self.taint), has(self.customLabel), has(self.hold) && self.hold, \
     has(self.noEffect) && self.noEffect, has(self.customAction)].exists_one(set, set)",
    "set exactly one of drain, taint, customLabel, hold, noEffect and customAction"
))]
pub struct NodeEffect {
    /// When true, the node is drained.
    pub drain: Option<bool>,
    /// A taint that the node has during the install.
    pub taint: Option<NodeTaint>,
    /// Labels that the node has during the install.
    #[schemars(extend("maxProperties" = 64))]
    pub custom_label: Option<Labels>,
    /// When true, each node waits for an approval.
    pub hold: Option<bool>,
    /// When true, the node gets only defib's own fence.
    pub no_effect: Option<bool>,
    /// The agent's `node-effect` hook is run, and finds this text in its event.
    #[schemars(length(min = 1, max = 253))]
    pub custom_action: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTaint {
    /// The taint's key.
    #[schemars(length(max = 317), pattern(KEY_PATTERN))]
    pub key: String,
    /// The taint's value.
    #[schemars(pattern(VALUE_PATTERN))]
    pub value: Option<String>,
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterChoice {
    /// When false, the cards join no cluster. Defaults to true.
    pub join: bool,
    /// The name of a DPUCluster. It may be left out if there is only one.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: Option<String>,
    /// Labels for each card's Node in that cluster.
    #[schemars(extend("maxProperties" = 64))]
    pub node_labels: Labels,
    /// When true, a card's Node is deleted from that cluster once no set selects the card. Defaults to false.
    #[serde(skip_serializing_if = "super::is_false")]
    pub delete_node: bool,
}

impl Default for ClusterChoice {
    fn default() -> Self {
        Self { join: true, name: None, node_labels: Labels::new(), delete_node: false }
    }
}

/// The host's part in an install. A change to it installs nothing.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DpuHost {
    /// When false, the install waits for a person to restart the host. Defaults to true.
    #[serde(default = "yes")]
    pub automatic_node_reboot: bool,
    /// For a power cycle: a secret with the `address`, `username` and `password` of the host's BMC.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub bmc_credentials_secret: Option<String>,
    /// The host's VFs and bridge, which are set up after each boot.
    #[serde(default)]
    pub host_network: HostNetwork,
    /// How many seconds one card may take to install and boot, and as many again to join its cluster. Defaults to 1800.
    #[serde(default = "half_an_hour")]
    #[schemars(range(min = 1, max = 86_400))]
    pub timeout_seconds: u32,
}

fn half_an_hour() -> u32 {
    1800
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostNetwork {
    /// How many VFs to create on each port that has none. Defaults to 16. With 0, the host's network is left alone.
    #[serde(rename = "numVFs")]
    #[schemars(range(max = 1024))]
    pub vf_count: u16,
    /// An existing bridge on the host, which the first VF joins. Defaults to br-dpu.
    #[schemars(pattern("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$"), extend("example" = "br-dpu"))]
    pub bridge: String,
}

impl Default for HostNetwork {
    fn default() -> Self {
        Self { vf_count: 16, bridge: "br-dpu".into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DpuSetStatus {
    #[serde(flatten)]
    pub rollout: RolloutStatus,
    /// The number of the set's cards in each phase.
    pub dpu_statistics: BTreeMap<String, u32>,
    /// For each node whose turn it is, how its cards join their cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub joins: BTreeMap<String, Join>,
}

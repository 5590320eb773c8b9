//! `DPU`: one BlueField card that a `DPUSet` has selected.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ClusterChoice, Condition, DpuPhase, NodeEffect, Versions};
use crate::{PciAddress, Sha256Digest, text::fingerprint};

/// One card of a DPUSet. The reconciler writes it, and replaces it when the card's turn for another system comes.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "DPU", plural = "dpus", category = "defib")]
#[kube(status = "DpuStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"))]
#[kube(printcolumn(name = "BFB", type_ = "string", json_path = ".spec.bfb"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Firmware", type_ = "string", json_path = ".status.firmware.NIC"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct DpuSpec {
    #[schemars(length(max = 253))]
    pub node_name: String,
    #[schemars(length(max = 16))]
    pub pci_address: String,
    #[schemars(length(max = 253))]
    pub bfb: String,
    #[schemars(length(max = 253))]
    pub dpu_flavor: String,
    pub node_effect: Option<NodeEffect>,
    pub automatic_node_reboot: bool,
    pub cluster: ClusterChoice,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DpuStatus {
    pub phase: Option<DpuPhase>,
    pub message: String,
    pub serial: Option<String>,
    /// What it was last proven to run. An agent that has lost its state folder goes by this.
    pub installed: Option<Installed>,
    pub firmware: Versions,
    pub conditions: Vec<Condition>,
}

/// What a card was given.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    pub url: String,
    /// Absent in an order, until the first node has fetched the BFB.
    pub checksum: Option<Sha256Digest>,
    /// The flavor's fingerprint.
    pub flavor: String,
    pub cluster: Option<String>,
}

impl Installed {
    /// The same bytes from another URL are no reason to install again.
    pub fn serves(&self, wanted: &Self) -> bool {
        (&self.flavor, &self.cluster) == (&wanted.flavor, &wanted.cluster)
            && if wanted.checksum.is_some() { self.checksum == wanted.checksum } else { self.url == wanted.url }
    }
}

/// As `0000-03-00`.
pub fn dashed(address: PciAddress) -> String {
    address.device().replace(':', "-")
}

/// The name of a card's DPU object, of its host name and of its Node. A host name has at most 63 characters.
pub fn dpu_name(node: &str, address: PciAddress) -> String {
    let name = format!("{}-{}", node.to_lowercase(), dashed(address));
    if name.len() <= 63 {
        return name;
    }
    let start: String = name.chars().take(36).collect();
    format!("{}-{}-{}", start.trim_end_matches(['.', '-']), fingerprint(node, 4), dashed(address))
}

//! `DPU`: one BlueField card that a `DPUSet` has selected.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ClusterChoice, Condition, DpuPhase, NodeEffect, Versions};
use crate::{PciAddress, Sha256Digest, text::fingerprint};

/// One BlueField card of a DPUSet.
/// The reconciler writes this object, and replaces it when the card's turn comes for another BFB or flavor.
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
    /// The node that the card is plugged into.
    #[schemars(length(max = 253))]
    pub node_name: String,
    /// The card's PCI address, with dashes and without the function: `0000-03-00`.
    #[schemars(length(max = 16))]
    pub pci_address: String,
    /// The name of the BFB for the card.
    #[schemars(length(max = 253))]
    pub bfb: String,
    /// The name of the DPUFlavor for the card.
    #[schemars(length(max = 253))]
    pub dpu_flavor: String,
    /// What is done to the node before an install, copied from the DPUSet. Unset, the node is drained.
    pub node_effect: Option<NodeEffect>,
    /// Whether defib restarts the host after an install, copied from the DPUSet. When false, a person must.
    pub automatic_node_reboot: bool,
    /// The DPUCluster that the card joins, copied from the DPUSet.
    pub cluster: ClusterChoice,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DpuStatus {
    /// How far the install has come: `Initializing`, `Pending`, `Node Effect`, `OS Installing`, `Rebooting`,
    /// `Host Network Configuration`, `DPU Cluster Config` or `Ready`; or else `Error` or `Deleting`.
    pub phase: Option<DpuPhase>,
    /// What is being done to the card, or what is wrong with it. Empty if there is nothing to say.
    pub message: String,
    /// The card's serial number, if known.
    pub serial: Option<String>,
    /// The BFB, flavor and cluster that the card was last proven to have.
    /// An agent that has lost its state folder goes by this record.
    pub installed: Option<Installed>,
    /// The card's firmware versions as last read, by part, such as `GFX` or `NIC`.
    pub firmware: Versions,
    /// The file name of the installed BFB, without `.bfb`. Absent until an install has been proven.
    pub bfb_version: Option<String>,
    /// The card's PCI address and ids, as `0000:03:00.0 [15b3:a2dc]`.
    pub pci_device: Option<String>,
    /// Whether the card has a new system or new firmware that only a restart of its host will start.
    pub required_reset: bool,
    /// `Ready` is true in the phase `Ready`, and `UpToDate` is true while the card needs no install.
    pub conditions: Vec<Condition>,
}

/// The BFB, flavor and cluster that a card has, or should have.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    /// The BFB's URL.
    pub url: String,
    /// The BFB's SHA-256 digest. Absent if the BFB states none and no node has fetched it yet.
    pub checksum: Option<Sha256Digest>,
    /// A fingerprint of the DPUFlavor's settings.
    pub flavor: String,
    /// The name of the card's DPUCluster. Absent if the card joins none.
    pub cluster: Option<String>,
}

impl Installed {
    /// The BFB's file name without its ending, which is where NVIDIA puts its version.
    pub fn bfb_version(&self) -> String {
        self.url.rsplit('/').next().unwrap_or_default().trim_end_matches(".bfb").into()
    }

    /// Whether a card that has this needs no install to have `wanted`. The same bytes from another URL are no reason
    /// to install again.
    pub fn serves(&self, wanted: &Self) -> bool {
        let is_same_bfb =
            if wanted.checksum.is_some() { self.checksum == wanted.checksum } else { self.url == wanted.url };
        is_same_bfb && self.flavor == wanted.flavor && self.cluster == wanted.cluster
    }
}

/// The address with dashes and without its function: `0000-03-00`.
pub fn dashed_address(address: PciAddress) -> String {
    address.device().replace(':', "-")
}

/// The name of a card's DPU object, of its host name and of its Node. A host name has at most 63 characters.
pub fn dpu_name(node: &str, address: PciAddress) -> String {
    let name = format!("{}-{}", node.to_lowercase(), dashed_address(address));
    if name.len() <= 63 {
        return name;
    }
    let prefix: String = name.chars().take(36).collect();
    format!("{}-{}-{}", prefix.trim_end_matches(['.', '-']), fingerprint(node, 4), dashed_address(address))
}

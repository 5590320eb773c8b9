//! One node's part in a driver upgrade or a DPU set: what the gate tells its agent, and what the agent answers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    AssignmentStage, Cause, DeviceIds, DpuHost, DpuPhase, DpuSelector, Drain, DrainScope, DriverPodState, FlavorSpec,
    Installed, KernelModule, NodeEffect, PodDeletion, RecoveryEvent, Versions,
};
use crate::{PciAddress, Sha256Digest};

/// One node's part in a driver upgrade or a DPU set. Exactly one of `driver` and `dpus` is set.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// The rollout that assigns the work: `driver:NAME` or `dpu:NAME`.
    pub id: String,
    /// A fingerprint that changes when the rollout is created again, or when what it rolls out changes.
    pub run: String,
    /// The rollout's `spec.retry`. When it rises, failed or dismissed work is tried again.
    pub retry: u32,
    /// How far the node may go: `report` its state, `ask` for an approval, or `act` because it has its turn.
    pub stage: AssignmentStage,
    /// Whether the node waits for an approval. When false, the rollout stands in for the approval.
    pub needs_approval: bool,
    /// How the node is drained before the work.
    pub drain: Drain,
    /// The ways to evict pods, tried in order. If absent, the drain evicts as it does for a repair.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evictions: Vec<Eviction>,
    /// The driver upgrade to carry out. Absent for other work.
    pub driver: Option<DriverTask>,
    /// The DPU install to carry out. Absent for other work.
    pub dpus: Option<DpuTask>,
}

impl Assignment {
    /// An assignment with the default drain, for its kind to add a task to.
    pub fn new(id: String, run: String, retry: u32, stage: AssignmentStage) -> Self {
        Self {
            id,
            run,
            retry,
            stage,
            needs_approval: false,
            drain: Drain::default(),
            evictions: Vec::new(),
            driver: None,
            dpus: None,
        }
    }

    /// Whether the DPU set's BFB, flavor or cluster is missing just now. A change of `run` then means nothing.
    pub fn has_missing_reference(&self) -> bool {
        self.dpus.as_ref().is_some_and(|task| task.wanted.is_none())
    }

    /// The digest that a grant names, so that the grant covers this content and no other.
    pub fn digest(&self) -> Sha256Digest {
        let checksum = self.dpus.as_ref().and_then(|task| task.wanted.as_ref()?.checksum.as_ref());
        Sha256Digest::of(format!("{} {}", self.run, checksum.map_or("", Sha256Digest::hex)).as_bytes())
    }

    /// Whether the assignment names exactly one kind of work that this release knows. One from a newer release may
    /// name none.
    pub fn has_one_task(&self) -> bool {
        self.driver.is_some() != self.dpus.is_some()
    }

    /// The name that the `node-effect` hook is given, if the work asks for that hook.
    pub fn custom_action(&self) -> Option<&String> {
        self.node_effect()?.custom_action.as_ref()
    }

    /// Whether the work ends in a restart of the host.
    pub fn restarts_host(&self) -> bool {
        self.dpus.is_some()
    }

    /// What the work asks to have done to the Node, besides defib's own fence.
    pub fn node_effect(&self) -> Option<&NodeEffect> {
        self.dpus.as_ref()?.node_effect.as_ref()
    }

    /// Whether `event` was raised for this assignment's rollout.
    pub fn is_for(&self, event: &RecoveryEvent) -> bool {
        event.rollout_id().is_some_and(|id| id == self.id)
    }
}

/// One way to evict a node's pods.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    /// Which pods to evict: `node` for all, or `accelerators` for those that use devices.
    pub scope: DrainScope,
    /// A label selector that limits the eviction to the pods that match. Unset, labels do not limit it.
    pub pod_selector: Option<String>,
    /// The key of a pod label. A pod on which that label is `true` is not evicted.
    pub sparing_label: Option<String>,
    #[serde(flatten)]
    pub limits: PodDeletion,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriverTask {
    /// The namespace of the driver's DaemonSet.
    pub namespace: String,
    /// The hash of the DaemonSet's newest template.
    pub revision: String,
    /// The kernel modules that must be loaded after the upgrade.
    #[schemars(length(max = 32))]
    pub modules: Vec<KernelModule>,
    /// Seconds that the new pod may take to be ready, with its modules loaded.
    pub timeout_seconds: u32,
    /// The Node annotation by which the driver's pod asks for a drain before it loads.
    /// Absent unless the upgrade has `safeLoad`.
    pub safe_load_annotation: Option<String>,
    /// The driver's pod on this node. Absent after the old pod has gone and before the new one exists.
    pub pod: Option<DriverPod>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriverPod {
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
    /// The pod's `controller-revision-hash` label.
    pub revision: String,
    /// `starting`, `awaiting-safe-load`, `ready`, or `failing` once a container has restarted too often.
    pub state: DriverPodState,
    /// Why a container of the pod is not running, if that is known.
    pub message: Option<String>,
}

impl DriverTask {
    /// Whether the node needs an upgrade: its pod is outdated, or waits for a safe load.
    pub fn is_due(&self) -> bool {
        self.pod
            .as_ref()
            .is_some_and(|pod| pod.revision != self.revision || pod.state == DriverPodState::AwaitingSafeLoad)
    }

    /// The driver's pod, if it is up to date and ready.
    pub fn ready_current_pod(&self) -> Option<&DriverPod> {
        self.pod.as_ref().filter(|pod| pod.revision == self.revision && pod.state == DriverPodState::Ready)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DpuTask {
    /// Which of the node's BlueField cards the DPUSet selects.
    pub selector: DpuSelector,
    /// The cards that have the labels of the DPUSet's selector. Empty if it has no labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labelled: Vec<PciAddress>,
    /// The DPUSet's settings for the host: its restart, its network and the timeout.
    pub host: DpuHost,
    /// What is done to the node before the install. Unset, the node is drained.
    pub node_effect: Option<NodeEffect>,
    /// The BFB, flavor and cluster that the cards should have.
    /// Absent while the DPUSet's BFB, flavor or cluster is missing.
    pub wanted: Option<Installed>,
    /// The name by which messages refer to the BFB.
    pub file_name: String,
    /// A copy of the DPUFlavor's spec. It may be large, so it is present only on the node's turn.
    pub flavor: Option<FlavorSpec>,
    /// How the cards join their DPUCluster. Absent outside the node's turn, or if they join none.
    pub join: Option<Join>,
    /// What the cluster has on record for the cards that the agent has no record of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<DpuRecord>,
}

impl DpuTask {
    pub fn selects(&self, address: PciAddress, ids: &DeviceIds) -> bool {
        if self.labelled.is_empty() {
            self.selector.matches(address, ids)
        } else {
            self.labelled.contains(&address) && self.selector.device_id.is_none_or(|id| id == ids.device_id)
        }
    }
}

/// What is installed on one BlueField card.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DpuRecord {
    /// The card's PCI address.
    pub address: PciAddress,
    /// The card's serial number, if known.
    pub serial: Option<String>,
    /// The BFB, flavor and cluster that the card was last proven to have.
    /// Absent from the start of an install until that install is proven.
    pub installed: Option<Installed>,
}

/// How one node's cards join their cluster.
/// Nothing here is secret: the agent and the reconciler each derive the bootstrap token from the other's public key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Join {
    /// The agent's X25519 public key, in base64.
    pub agent_key: String,
    /// The reconciler's X25519 public key, in base64. Empty until a bootstrap token has been created.
    pub gate_key: String,
    /// The API server that the cards join, as `HOST:PORT`.
    pub server: String,
    /// The values for `kubeadm join --discovery-token-ca-cert-hash`.
    pub ca_cert_hashes: Vec<String>,
    /// The boot id that each card's Node had before the install, by the card's name.
    /// A Node that still has that id does not prove that the card has joined.
    pub former_boots: BTreeMap<String, String>,
    /// The names of the newly installed cards whose Node is Ready and labelled.
    pub joined: Vec<String>,
}

/// The agent's answer to one assignment.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AssignmentReport {
    /// The rollout that this report is for: `driver:NAME` or `dpu:NAME`.
    pub id: String,
    /// The `run` of the assignment that this report answers.
    pub run: String,
    /// The `retry` of the assignment that this report answers.
    pub retry: u32,
    /// Says who dismissed the node's event, which leaves the node out of the rollout. Absent otherwise.
    pub declined: Option<String>,
    /// The BFB's SHA-256 digest. Absent until the BFB is on the node and is valid.
    pub checksum: Option<Sha256Digest>,
    /// Why the BFB is not on the node yet, or is not valid. Absent if it is valid or is not needed.
    pub unfetched: Option<Cause>,
    /// The agent's X25519 public key, in base64. Present while the agent needs a bootstrap token.
    pub join_key: Option<String>,
    /// The node's BlueField cards that the DPUSet selects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dpus: Vec<DpuReport>,
}

/// The agent's report on one BlueField card.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DpuReport {
    /// The name of the card's DPU object, which is also its host name and the name of its Node.
    pub name: String,
    #[serde(flatten)]
    pub record: DpuRecord,
    /// Whether the agent's journal has a record of the card.
    #[serde(rename = "known")]
    pub is_known: bool,
    /// Whether the card needs an install.
    #[serde(rename = "due")]
    pub is_due: bool,
    /// How far the card's install has come, as in the DPU object's `status.phase`.
    pub phase: DpuPhase,
    /// Why the host's network for the card could not be set up. Absent if nothing is wrong.
    pub message: Option<String>,
    /// The card's firmware versions as last read, by part, such as `GFX` or `NIC`.
    #[serde(default)]
    pub firmware: Versions,
    /// Whether the card has a new system or new firmware that only a restart of its host will start.
    #[serde(default, skip_serializing_if = "super::is_false")]
    pub required_reset: bool,
}

//! One node's part in a driver upgrade or a DPU set: what the gate tells its agent, and what the agent answers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    AssignmentStage, Cause, DpuHost, DpuPhase, DpuSelector, Drain, DrainScope, DriverPodState, FlavorSpec, Installed,
    KernelModule, NodeEffect, PodDeletion, RecoveryEvent, Versions,
};
use crate::{PciAddress, Sha256Digest};

/// Work on a whole node. It has one task, or none if it is from a newer release.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// The rollout, such as `driver:NAME`.
    pub id: String,
    /// Differs between rollouts of one name, and whenever what is rolled out does.
    pub run: String,
    pub retry: u32,
    pub stage: AssignmentStage,
    /// If not, the rollout stands in for the approval.
    pub needs_approval: bool,
    pub drain: Drain,
    /// Tried in order. With none, `drain` evicts as it does for a repair.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evictions: Vec<Eviction>,
    pub driver: Option<DriverTask>,
    pub dpus: Option<DpuTask>,
}

impl Assignment {
    /// Its set names something that cannot be found just now, so its `run` says nothing.
    pub fn is_in_doubt(&self) -> bool {
        self.dpus.as_ref().is_some_and(|task| task.wanted.is_none())
    }

    /// What a grant names, so that it covers this content and no other.
    pub fn digest(&self) -> Sha256Digest {
        let checksum = self.dpus.as_ref().and_then(|task| task.wanted.as_ref()?.checksum.as_ref());
        Sha256Digest::of(format!("{} {}", self.run, checksum.map_or("", Sha256Digest::hex)).as_bytes())
    }

    /// Whether it names exactly one kind of work that this release knows.
    pub fn has_one_task(&self) -> bool {
        self.driver.is_some() != self.dpus.is_some()
    }

    /// The name that the `node-effect` hook is given, if the work asks for that hook.
    pub fn custom_action(&self) -> Option<&String> {
        self.dpus.as_ref()?.node_effect.as_ref()?.custom_action.as_ref()
    }

    pub fn is_for(&self, event: &RecoveryEvent) -> bool {
        event.rollout_id().is_some_and(|id| id == self.id)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub scope: DrainScope,
    pub pod_selector: Option<String>,
    /// A pod stays if this label is `true`.
    pub sparing_label: Option<String>,
    #[serde(flatten)]
    pub limits: PodDeletion,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriverTask {
    pub namespace: String,
    /// The hash of the DaemonSet's newest template.
    pub revision: String,
    #[schemars(length(max = 32))]
    pub modules: Vec<KernelModule>,
    pub timeout_seconds: u32,
    pub safe_load_annotation: Option<String>,
    /// Absent between the old pod and the new.
    pub pod: Option<DriverPod>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriverPod {
    pub name: String,
    pub uid: String,
    pub revision: String,
    pub state: DriverPodState,
    /// Why a container is not running.
    pub message: Option<String>,
}

impl DriverTask {
    pub fn is_due(&self) -> bool {
        self.pod
            .as_ref()
            .is_some_and(|pod| pod.revision != self.revision || pod.state == DriverPodState::AwaitingSafeLoad)
    }

    pub fn good_pod(&self) -> Option<&DriverPod> {
        self.pod.as_ref().filter(|pod| pod.revision == self.revision && pod.state == DriverPodState::Ready)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DpuTask {
    pub selector: DpuSelector,
    pub host: DpuHost,
    pub node_effect: Option<NodeEffect>,
    /// Absent while the set's BFB, flavor or cluster is missing.
    pub wanted: Option<Installed>,
    pub file_name: String,
    /// It may be large, so it is sent only on the node's turn.
    pub flavor: Option<FlavorSpec>,
    pub join: Option<Join>,
    /// What the cluster has on record of the cards that the agent knows nothing of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<DpuRecord>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DpuRecord {
    pub address: PciAddress,
    pub serial: Option<String>,
    /// Absent from the start of an install until it is proven.
    pub installed: Option<Installed>,
}

/// How one node's cards join their cluster. Nothing here is secret: each side derives the token from the other's key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Join {
    pub agent_key: String,
    pub gate_key: String,
    /// As `HOST:PORT`.
    pub server: String,
    pub ca_cert_hashes: Vec<String>,
    /// The boot id that each card's Node had before the install. A Node that still has it proves nothing.
    pub former_boots: BTreeMap<String, String>,
    /// The cards whose Node is Ready and labelled.
    pub joined: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AssignmentReport {
    /// These three are the assignment's that it answers.
    pub id: String,
    pub run: String,
    pub retry: u32,
    /// Why the node is left out: its event was dismissed.
    pub declined: Option<String>,
    /// Set once the BFB is on the node, and valid.
    pub checksum: Option<Sha256Digest>,
    /// Why it is not, though it is wanted.
    pub unfetched: Option<Cause>,
    /// Set while the agent needs a bootstrap token.
    pub join_key: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dpus: Vec<DpuReport>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DpuReport {
    pub name: String,
    #[serde(flatten)]
    pub record: DpuRecord,
    /// Whether the journal has a record of the card at all.
    #[serde(rename = "known")]
    pub is_known: bool,
    #[serde(rename = "due")]
    pub is_due: bool,
    pub phase: DpuPhase,
    /// Why the host's network is not as it should be.
    pub message: Option<String>,
    #[serde(default)]
    pub firmware: Versions,
}

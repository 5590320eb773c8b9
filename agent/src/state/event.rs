//! What the journal holds of events.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::{
    PciAddress,
    resources::{DeviceIds, RecoveryEvent, RecoveryType, TestKind},
};
use defib_signatures::{Remedy, health::Finding};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DriverState, Saved};
use crate::host::rshim::Findings;

/// An event, with what the agent keeps about it but does not publish.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrackedEvent {
    pub event: RecoveryEvent,
    /// The model of the card that the event was raised for.
    pub ids: Option<DeviceIds>,
    /// The least that can cure the fault. Absent until there is a fault.
    #[serde(rename = "need")]
    pub remedy: Option<Remedy>,
    /// The type that a `repair` request asked for.
    pub requested: Option<RecoveryType>,
    /// Why a person must look before anything is reset, so that only an approval that names the event will do.
    #[serde(rename = "doubt")]
    pub manual_reason: Option<String>,
    /// Why the fault may not be real. It has the effect of `manual_reason`, until the agent sees the fault for itself.
    #[serde(rename = "hearsay")]
    pub unconfirmed: Option<String>,
    /// The card as it was before the first attempt, which later attempts must restore too.
    #[serde(rename = "owed")]
    pub to_restore: Vec<Saved>,
    /// The GPUs whose persistence mode an earlier attempt could not switch on again.
    #[serde(default)]
    pub persistence_off: BTreeSet<PciAddress>,
    /// Every sign of the fault is one that another card's fault can cause.
    #[serde(rename = "isEcho", default)]
    pub is_secondary: bool,
    /// What the health checks have found wrong with the card or the part.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// The findings are the event's only cause.
    #[serde(default)]
    pub only_findings: bool,
    /// The words of the fault that gave the event its reason.
    pub first_sign: Option<String>,
    /// The tests that the card has failed, and must pass before the event can end by itself. Each has the most seconds
    /// that it ran before it failed.
    #[serde(default)]
    pub failed_tests: BTreeMap<TestKind, u32>,
    /// The people who have made a request about the event, such as its dismissal.
    #[serde(default)]
    pub requesters: Vec<String>,
    /// Present only for work on the whole node.
    #[serde(rename = "mandate")]
    pub node_work: Option<NodeWorkState>,
}

/// For an event about the whole node: the rollout that it is for, and what its earlier attempts have done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeWorkState {
    /// `run` and `retry` are those of the assignment that the event was raised for.
    pub run: String,
    pub retry: u32,
    /// The node as it was before the first attempt that had a driver's pod replaced.
    pub before: Option<DriverState>,
    /// The BlueFields that an earlier attempt of this event has installed, which the next does not install again.
    pub installed: BTreeMap<PciAddress, Findings>,
    /// The BlueFields that this event, or one that it took over from, has pushed to. The node is not proven without them.
    pub erased: BTreeSet<PciAddress>,
    /// The last attempt, of this event or of one that it took over from, could not restart what it had paused.
    #[serde(default)]
    pub has_failed_to_resume: bool,
}

/// When each card was repaired, by the card's serial number, or by its address if it has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History(pub BTreeMap<String, Vec<Timestamp>>);

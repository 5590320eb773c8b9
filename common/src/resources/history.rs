//! `DeviceHistory`: what has happened to one card, or to the parts of one node that have no serial number.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{AttemptResult, RecoveryType, TIME_PATTERN, TestResult, vocabulary::vocabulary};
use crate::PciAddress;

/// The finished events, tests and swaps of one card, on every node that has had it. What concerns no card with a serial
/// number is in its node's DeviceHistory. Only agents write it, and it outlives their nodes.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "DeviceHistory", plural = "devicehistories")]
#[serde(rename_all = "camelCase", default)]
pub struct HistorySpec {
    /// The records by the name of the node that wrote them, oldest first. An agent can write only its own node's.
    pub nodes: BTreeMap<String, Vec<HistoryRecord>>,
}

vocabulary! {
    RecordKind, "kebab-case" {
        /// An event that was raised for a fault.
        Fault,
        /// An event that a person raised for a card with no fault.
        Request,
        /// An event of a firmware update, a driver upgrade or a DPU install.
        Update,
        Test,
        Hold,
        /// Another card has taken this one's place, or this one another's.
        Swap,
        /// The card was marked for return to its vendor.
        Return,
    }
}

/// The names of one physical card.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CardIdentity {
    /// The card's model, for people.
    pub model: String,
    /// The card's PCIe serial number. Absent if it has none, or shares it with another card of its host.
    pub serial: Option<String>,
    /// The serial number that is printed on the board. Absent if its driver gives none.
    pub board_serial: Option<String>,
    /// The GPU's UUID, or AMD's unique id. Absent if its driver gives none.
    pub uuid: Option<String>,
}

impl CardIdentity {
    /// The name under which the card's history is kept. The PCIe serial number comes first, because it can be read
    /// even when the driver cannot start the card.
    pub fn key(&self) -> Option<&str> {
        self.serial.as_deref().or(self.board_serial.as_deref()).or(self.uuid.as_deref())
    }

    /// Whether a name that both have differs.
    pub fn differs_from(&self, other: &Self) -> bool {
        let mut pairs = self.names().into_iter().zip(other.names());
        pairs.any(|(own, other)| own.is_some() && other.is_some() && own != other)
    }

    /// Whether `name` is the card's UUID or one of its serial numbers, in either case.
    pub fn is_called(&self, name: &str) -> bool {
        self.names().into_iter().flatten().any(|own| own.eq_ignore_ascii_case(name))
    }

    fn names(&self) -> [Option<&str>; 3] {
        [self.serial.as_deref(), self.board_serial.as_deref(), self.uuid.as_deref()]
    }
}

/// One thing that has happened, and is over.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryRecord {
    /// The event's id, or an id of the record's own.
    pub id: String,
    /// `fault`, `request`, `update`, `test`, `hold`, `swap` or `return`.
    pub kind: RecordKind,
    /// The node that it happened on. Empty for a hold on every node.
    pub node_name: String,
    /// The PCI address that the card had. Absent if the record concerns no card.
    pub device: Option<PciAddress>,
    /// The part of the host, such as a port or a fan. Absent if the record concerns none.
    pub part: Option<String>,
    /// Which card it was. Absent if the record concerns no card.
    pub card: Option<CardIdentity>,
    /// An event's reason or its finding's cause, such as `gpu-lost` or `remap-pending`. Absent for other records.
    pub reason: Option<String>,
    /// The Xid with which NVIDIA's driver announced the fault, if it did.
    pub xid: Option<u32>,
    /// The first sign of the fault, the rollout's name, the hold's comment, the other card, or the ticket.
    pub detail: Option<String>,
    /// How it ended. For an event: `succeeded`, `dismissed`, `replaced`, `recovered`, `superseded`, `withdrawn`, or
    /// `handed-over` for its node to be replaced.
    pub outcome: String,
    /// What was tried, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<PastAttempt>,
    /// The people who asked for it, approved it or ended it, as far as they gave their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    /// When the fault was detected, or the record's subject began.
    #[schemars(pattern(TIME_PATTERN))]
    pub started_at: Timestamp,
    /// When the last drain began. Absent if there was none.
    pub drained_at: Option<Timestamp>,
    /// When the card was released, or the record's subject ended.
    #[schemars(pattern(TIME_PATTERN))]
    pub finished_at: Timestamp,
    /// The time for which GPUs were out of service, in seconds summed over the GPUs. Absent if none was.
    pub gpu_seconds: Option<u32>,
    /// A test's result. For a record that stands for several tests, it is the last one's.
    pub test: Option<TestResult>,
    /// How many periodic tests with one outcome the record stands for. Absent if it is for one.
    pub count: Option<u32>,
    /// For a `return`, the files of the vendor's bundle, by their paths.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub evidence: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PastAttempt {
    /// The type of repair or rollout work.
    pub r#type: RecoveryType,
    /// `succeeded` or `failed`.
    pub result: AttemptResult,
    /// When the attempt began.
    pub started_at: Timestamp,
    /// How many seconds the attempt took.
    pub seconds: u32,
}

impl HistoryRecord {
    pub const SUPERSEDED: &str = "superseded";
    pub const HANDED_OVER: &str = "handed-over";

    /// A record of this moment, with no optional field set.
    pub fn new(id: String, kind: RecordKind, node_name: &str, outcome: &str, now: Timestamp) -> Self {
        Self {
            id,
            kind,
            node_name: node_name.into(),
            device: None,
            part: None,
            card: None,
            reason: None,
            xid: None,
            detail: None,
            outcome: outcome.into(),
            attempts: Vec::new(),
            users: Vec::new(),
            started_at: now,
            drained_at: None,
            finished_at: now,
            gpu_seconds: None,
            test: None,
            count: None,
            evidence: BTreeMap::new(),
        }
    }

    /// The serial number that the record follows between hosts, if its card has one.
    pub fn card_key(&self) -> Option<&str> {
        self.card.as_ref()?.key()
    }

    /// Whether the record counts as a fault. An event that was superseded is counted by its successor.
    pub fn is_fault(&self) -> bool {
        self.kind == RecordKind::Fault && self.outcome != Self::SUPERSEDED
    }

    /// The type of the attempt that ended the event, if one did.
    pub fn cured_by(&self) -> Option<RecoveryType> {
        self.attempts.last().filter(|attempt| attempt.result == AttemptResult::Succeeded).map(|attempt| attempt.r#type)
    }

    /// The reason with its Xid, as reports name a fault. Absent unless the record is an event's.
    pub fn fault_name(&self) -> Option<String> {
        let reason = self.reason.as_ref()?;
        Some(self.xid.map_or_else(|| reason.clone(), |xid| format!("{reason} (Xid {xid})")))
    }
}

/// A card or a node that keeps having faults.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RepeatOffender {
    /// The node of the latest fault.
    pub node_name: String,
    /// The card's address at its latest fault. Absent if the offender is the node.
    pub device: Option<PciAddress>,
    pub card: Option<CardIdentity>,
    pub faults: usize,
    pub last_fault_at: Timestamp,
    pub reason: String,
}

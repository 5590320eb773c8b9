//! Every type that `journal.json` stores. The rules that change them are with their owners.

mod attempt;
mod device;
mod dpu_install;
mod driver_upgrade;
mod event;
mod firmware_update;
mod port;
mod recorder;

use std::collections::BTreeMap;

use defib_common::{
    PciAddress,
    resources::{AssignmentReport, DpuRecord, EventId, HealthTaint, NodeStatus, OrderResult},
};
use defib_signatures::health::Dismissal;
use serde::{Deserialize, Serialize};

pub use self::{
    attempt::{CardWork, Handle, Pending, Progress, Proof, Record, Saved, Target},
    device::{Board, DeviceRecord, TestState},
    dpu_install::{DpuCard, DpuWork},
    driver_upgrade::{DriverState, DriverWork},
    event::{History, NodeWorkState, TrackedEvent},
    firmware_update::{CardProgress, UnprovenCard, UpdateProgress},
    port::{KnownPort, KnownPorts},
    recorder::RecorderState,
};
use crate::vendor::GpuStates;

/// The content of `journal.json`. A change that an older file would not satisfy needs a new format and a migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub(crate) boot_id: String,
    pub(crate) simulated: bool,
    /// Whether the last agent ran with `--dry-run`.
    #[serde(default)]
    pub(crate) dry_run: bool,
    /// The last kernel log record of this boot that is accounted for.
    pub(crate) cursor: Option<u64>,
    pub(crate) devices: BTreeMap<PciAddress, DeviceRecord>,
    #[serde(rename = "cases")]
    pub(crate) events: Vec<TrackedEvent>,
    pub(crate) history: History,
    pub(crate) repair: Option<Record>,
    /// A fault that came back while the running repair was watching for one (`Progress::listening`).
    pub(crate) relapse: Option<String>,
    pub(crate) order_results: Vec<OrderResult>,
    /// The progress of each firmware update, by the update's name.
    #[serde(rename = "chronicles", default)]
    pub(crate) update_progress: BTreeMap<String, UpdateProgress>,
    #[serde(rename = "heededTaints", default)]
    pub(crate) applied_taints: Vec<HealthTaint>,
    /// What each BlueField has been given.
    #[serde(default)]
    pub(crate) dpus: Vec<DpuRecord>,
    /// The assignments whose event was dismissed, with who did that.
    #[serde(default)]
    pub(crate) declined: Vec<AssignmentReport>,
    /// The links and partitions of each GPU when it was last healthy.
    #[serde(default)]
    pub(crate) gpu_states: GpuStates,
    /// The findings whose events were dismissed in this boot.
    #[serde(default)]
    pub(crate) dismissed_findings: Vec<Dismissal>,
    #[serde(default)]
    pub(crate) known_ports: KnownPorts,
    #[serde(default)]
    pub(crate) recorder: RecorderState,
}

impl State {
    /// Whether no agent has run with this journal yet.
    pub fn is_new(&self) -> bool {
        self.boot_id.is_empty()
    }

    pub fn has_unfinished_repair(&self) -> bool {
        self.repair.is_some()
    }

    /// The event of an unfinished repair that the other kind of agent (standalone or cluster) began, under its own
    /// plans and hooks.
    pub fn foreign_repair(&self, standalone: bool) -> Option<&EventId> {
        self.repair.as_ref().filter(|record| record.standalone == Some(!standalone)).map(|record| &record.event_id)
    }

    /// The events as the agent last knew them.
    pub fn last_status(&self) -> NodeStatus {
        NodeStatus {
            events: self.events.iter().map(|tracked| tracked.event.clone()).collect(),
            ..NodeStatus::default()
        }
    }
}

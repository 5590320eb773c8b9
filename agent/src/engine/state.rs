//! What the engine remembers: in the journal, and only while it runs.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use defib_common::{PciAddress, resources::*};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{updates::UpdateProgress, worker::Backoff};
use crate::{
    attempt::{Baseline, Record},
    detect::{Fault, Signal},
    events::{Degradation, History, TrackedEvent},
    firmware::CardFirmware,
    pci::DeviceInfo,
    vendor::GpuStates,
};

/// The content of `journal.json`. A change that an older file would not satisfy needs a new format and a migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub(super) boot_id: String,
    pub(super) simulated: bool,
    /// Whether the last agent ran with `--dry-run`.
    #[serde(default)]
    pub(super) dry_run: bool,
    /// The last kernel log record of this boot that is accounted for.
    pub(super) cursor: Option<u64>,
    pub(super) devices: BTreeMap<PciAddress, DeviceRecord>,
    #[serde(rename = "cases")]
    pub(super) events: Vec<TrackedEvent>,
    pub(super) history: History,
    pub(super) repair: Option<Record>,
    /// A fault that came back while the running repair was listening.
    pub(super) relapse: Option<String>,
    pub(super) order_results: Vec<OrderResult>,
    /// By the update's name.
    #[serde(rename = "chronicles", default)]
    pub(super) update_progress: BTreeMap<String, UpdateProgress>,
    #[serde(rename = "heededTaints", default)]
    pub(super) applied_taints: Vec<HealthTaint>,
    /// What each BlueField has been given.
    #[serde(default)]
    pub(super) dpus: Vec<DpuRecord>,
    /// The assignments whose event was dismissed, with who did that.
    #[serde(default)]
    pub(super) declined: Vec<AssignmentReport>,
    /// The links and partitions of each GPU when it was last well.
    #[serde(default)]
    pub(super) gpu_states: GpuStates,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceRecord {
    #[serde(rename = "profile")]
    pub info: DeviceInfo,
    pub baseline: Baseline,
    /// A dismissed fault that a probe can still see. It raises nothing again until it has cleared once.
    pub dismissed: Option<EventReason>,
    /// Something other than defib may have cured the card.
    pub recheck: bool,
    #[serde(default)]
    pub firmware: CardFirmware,
    /// The most lanes that this card has had.
    pub widest_link: Option<u8>,
    /// The message with which a recovery that is still under way began, and the time that it was given.
    pub recovery: Option<(String, Duration)>,
}

/// What the engine is watching for on one device. Times are on the host's steady clock.
#[derive(Default)]
pub struct DeviceMonitor {
    pub next_probe: Duration,
    /// The driver or the kernel is at work on it, and is left alone until then.
    pub recovering_until: Option<Duration>,
    /// How often messages had been lost when that began. Absent if it began under an earlier agent.
    pub overruns_at_recovery: Option<Result<u64, String>>,
    pub last_fault: Option<Duration>,
    pub degradation: Degradation,
    pub next_sample: Duration,
    pub is_being_sampled: bool,
    /// Its driver has said that it is starting broken, so the start proves nothing.
    pub starts_broken: bool,
    /// It read all ones once, and is about to be read again.
    pub is_suspect: bool,
    pub absent_since: Option<Duration>,
    /// The device as it was just before it last lost a VF or a companion.
    pub fullest: Option<(Duration, DeviceInfo)>,
    /// What the last probe found.
    pub fault: Option<Fault>,
    pub unreadable: Option<String>,
    /// Its versions have been read since anything could have changed them.
    pub is_firmware_read: bool,
    /// For a reading that failed.
    pub reread: Backoff,
    pub checker: Option<super::worker::Checker>,
    /// Harmless messages, which become evidence if a fault follows soon.
    pub recent: VecDeque<(Duration, Signal)>,
}

impl State {
    /// Whether no agent has run on it yet.
    pub fn is_new(&self) -> bool {
        self.boot_id.is_empty()
    }

    pub fn has_unfinished_repair(&self) -> bool {
        self.repair.is_some()
    }

    /// The event of an unfinished repair that the other kind of agent began, under its own plans and hooks.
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

    /// Gives the events of a dry run new ids, so that no approval that was given for a rehearsal carries over.
    pub(super) fn end_dry_run(&mut self, now: Timestamp) {
        let mut successors = Vec::new();
        for tracked in self.events.iter_mut().filter(|tracked| tracked.is_open()) {
            // Version 0.1 did not record the mode, and only the event shows it.
            let was_rehearsed = self.dry_run || tracked.event.state_reason == StateReason::DryRun;
            let Some(kind) = tracked.event.recovery_type.suggested_type.filter(|_| was_rehearsed) else { continue };
            let why = "the dry run has ended, and its approvals with it";
            if tracked.event.ordered_by().is_none() {
                successors.push(tracked.supersede(kind, why, now));
            } else if tracked.event.attempts.is_empty() && !tracked.event.unproven {
                // Its rollout raises another.
                tracked.cancel(StateReason::Withdrawn.because(why), now);
            }
        }
        self.events.extend(successors);
    }

    pub(super) fn open_event(&self, address: PciAddress) -> Option<&TrackedEvent> {
        self.events.iter().find(|tracked| tracked.is_open() && tracked.event.device == Some(address))
    }

    pub(super) fn open_event_mut(&mut self, address: PciAddress) -> Option<&mut TrackedEvent> {
        self.events.iter_mut().find(|tracked| tracked.is_open() && tracked.event.device == Some(address))
    }

    pub(super) fn event_mut(&mut self, id: &EventId) -> Option<&mut TrackedEvent> {
        self.events.iter_mut().find(|tracked| tracked.event.id == *id)
    }

    /// Whether a repair has the device. Its files may then block for as long as the repair does, and must not be read.
    pub(super) fn is_in_hand(&self, address: PciAddress) -> bool {
        self.repair.as_ref().is_some_and(|record| {
            record.progress.committed && !record.restarts_host() && record.scope.affected.contains(&address)
        })
    }

    /// What the retry limit counts by. Some makers give every card the same serial number.
    pub(super) fn identity(&self, address: PciAddress) -> String {
        let serial_of = |device: &DeviceRecord| device.info.serial.clone();
        let is_unique = |serial: &String| {
            self.devices.values().filter(|other| serial_of(other).as_ref() == Some(serial)).count() == 1
        };
        self.devices.get(&address).and_then(serial_of).filter(is_unique).unwrap_or_else(|| address.to_string())
    }
}

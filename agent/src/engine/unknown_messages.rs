//! Keeps the table of kernel messages that no signature knows. What it notices is evidence, and never a fault.

use std::time::Duration;

use defib_common::{PciAddress, clock, resources::*};
use jiff::Timestamp;

use super::{Engine, preflights::Preflight};
use crate::{
    detect::{Observation, Signal},
    firmware::source::FetchRequest,
    journal::{Journal, Opened},
    pci::DeviceInfo,
    unknown::{Baseline, Table},
};

/// A chatty driver must not cost a write for each line.
const SAVE_PAUSE: Duration = Duration::from_secs(60);

pub struct UnknownMessages {
    table: Table,
    journal: Journal<Table>,
    /// Absent while the file has it all.
    save_at: Option<Duration>,
}

impl UnknownMessages {
    /// It is only a memory of what was said, so a damaged one is begun again without a word.
    pub fn new(opened: Opened<Table>) -> Self {
        Self { table: opened.state, journal: opened.journal, save_at: None }
    }

    pub fn notices(&self) -> Vec<UnknownMessage> {
        self.table.notices(clock::now())
    }
}

fn preflight_for(source: &BaselineSource) -> Preflight {
    Preflight::Baseline(FetchRequest {
        source: source.source.clone(),
        files: vec![(source.file.clone(), Some(source.checksum.clone()))],
    })
}

impl Engine {
    fn baseline_source(&self, address: PciAddress) -> Option<&BaselineSource> {
        self.policy_of(address)?.policy.health.baseline.as_ref()
    }

    pub(super) fn preflights_of_plans(&self) -> impl Iterator<Item = Preflight> {
        self.state.devices.keys().filter_map(|&address| self.baseline_source(address)).map(preflight_for)
    }

    pub fn baseline_error(&self) -> Option<String> {
        let failure = self.preflights_of_plans().find_map(|preflight| {
            self.preflight_output(&preflight).err().filter(|cause| cause.reason != StateReason::Preparing)
        })?;
        Some(format!("a plan's health.baseline is not in use: {}", failure.message))
    }

    /// Returns whether there is anything to tell.
    pub(super) fn mine_all(&mut self, observations: &[Observation], is_learning: bool, now: Timestamp) -> bool {
        observations.iter().fold(false, |is_news, observation| match observation {
            Observation::Unknown { address, message } => self.mine(*address, message, is_learning, now) || is_news,
            _ => is_news,
        })
    }

    /// A notice needs a device, so a message of NVIDIA's driver that names none is listed under its first GPU.
    fn first_nvidia_gpu(&self) -> Option<PciAddress> {
        let mut profiles = self.state.devices.values().map(|device| &device.info);
        profiles.find(|info| info.last_driver.as_deref() == Some("nvidia")).map(DeviceInfo::address)
    }

    fn mine(&mut self, named: Option<PciAddress>, message: &str, is_learning: bool, now: Timestamp) -> bool {
        let Some(origin) = named.or_else(|| self.first_nvidia_gpu()) else { return false };
        let mut owners = self
            .state
            .devices
            .iter()
            .filter(|(_, device)| device.info.card.endpoints.iter().any(|own| own.address == origin));
        let Some(address) =
            self.state.devices.contains_key(&origin).then_some(origin).or(owners.next().map(|(address, _)| *address))
        else {
            return false;
        };
        let baseline = self
            .baseline_source(address)
            .and_then(|source| self.preflight_output(&preflight_for(source)).ok()?.baseline.clone());
        // What a reset makes a driver say is no news.
        let is_under_repair =
            if named.is_some() { self.state.is_in_hand(address) } else { self.state.repair.is_some() };
        let is_learning = is_learning || is_under_repair;
        let notice = self.unknown_messages.table.observe(
            address,
            message,
            now,
            baseline.as_deref().unwrap_or(&Baseline::default()),
            is_learning,
        );
        let pause = if notice.is_some() { Duration::ZERO } else { SAVE_PAUSE };
        self.unknown_messages.save_at =
            self.unknown_messages.save_at.into_iter().chain([self.setup.host.elapsed() + pause]).min();
        let Some(notice) = notice else { return false };
        tracing::warn!(device = %address, "a kernel message is unknown and {}: {}", notice.reason, notice.example);
        // It may be about any GPU, so it is no evidence against this one.
        if named.is_none() {
            return true;
        }
        let (text, flags) = (format!("unknown and {}: {}", notice.reason, notice.example), Default::default());
        self.add_evidence(
            address,
            &Signal { address, reaches_below: false, source: "kmsg", text, fault: None, phase: None, flags },
            now,
        );
        true
    }

    pub(super) fn save_unknown_messages(&mut self) {
        let clock = self.setup.host.elapsed();
        if self.unknown_messages.save_at.take_if(|due| clock >= *due || self.is_stopping).is_some() {
            self.unknown_messages.journal.save(&self.unknown_messages.table);
            // Or the next start would count the same lines again.
            self.state.cursor = self.listener.cursor;
        }
    }
}

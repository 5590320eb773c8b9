//! Keeps each card's firmware versions known, by running its vendor's tool in the background.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress,
    resources::{RecoveryType, UpdateOrder, Versions},
};

use super::Devices;
use crate::{
    background::{Job, Outbox, Report, Retry},
    firmware::Reading,
    host::Host,
    pci::Function,
    setup::Setup,
    state::DeviceRecord,
    vendor::tool::tool_for,
};

type Readings = Vec<(PciAddress, Reading)>;

/// The job that reads firmware versions, and the state of each card's last reading.
#[derive(Default)]
pub struct VersionReader {
    /// What a cancelled job has read is thrown away.
    job: Option<Job<Readings>>,
    cards: BTreeMap<PciAddress, LastReading>,
}

#[derive(Default)]
struct LastReading {
    /// Nothing that could change the card's versions has happened since the reading.
    is_current: bool,
    /// When to try again after a reading that failed.
    retry: Retry,
}

impl VersionReader {
    pub fn mark_stale(&mut self, address: PciAddress) {
        self.cards.entry(address).or_default().is_current = false;
    }

    pub fn keep_only(&mut self, is_kept: impl Fn(PciAddress) -> bool) {
        self.cards.retain(|address, _| is_kept(*address));
    }
}

/// The open events and the updates, which may need a card's versions even if that wakes the card.
pub struct VersionDemand<'a> {
    /// The cards with an open event, each with the type that the event is for.
    pub events: BTreeMap<PciAddress, Option<RecoveryType>>,
    pub updates: Vec<&'a UpdateOrder>,
}

impl VersionDemand<'_> {
    fn asks_for(&self, device: &DeviceRecord) -> bool {
        let is_unknown = device.firmware.reading.release.is_none();
        let needs_tool =
            |kind| matches!(kind, RecoveryType::Amc | RecoveryType::Reflash | RecoveryType::FirmwareUpdate);
        self.events.get(&device.info.address()).is_some_and(|kind| is_unknown || kind.is_some_and(needs_tool))
            || self.updates.iter().any(|order| order.matches(&device.info.function.ids))
    }

    /// The secret with which an update that matches the device reaches its AMC.
    fn amc_secret(&self, device: &DeviceRecord) -> Option<&str> {
        self.updates
            .iter()
            .filter(|order| order.matches(&device.info.function.ids))
            .find_map(|order| order.amc_secret())
    }
}

impl Devices {
    pub fn has_current_versions(&self, address: PciAddress) -> bool {
        self.versions.cards.get(&address).is_some_and(|last| last.is_current)
    }

    /// Marks the matching cards to be read again. A reading that is under way is cancelled, since it may be from before
    /// whatever has changed.
    pub fn invalidate_versions(&mut self, is_concerned: impl Fn(&Function) -> bool) {
        for device in self.records.values().filter(|device| is_concerned(&device.info.function)) {
            self.versions.cards.remove(&device.info.address());
            self.cancel_version_reading();
        }
    }

    pub fn cancel_version_reading(&self) {
        if let Some(job) = &self.versions.job {
            job.cancel();
        }
    }

    /// Whether a reading is under way, in which case a vendor's tool may have the cards open.
    pub fn is_reading_versions(&self) -> bool {
        self.versions.job.is_some()
    }

    /// The cards that are due and that one run of a tool can read: those of one vendor and one AMC secret. A tool wakes
    /// every card of its vendor, so none is read while one sleeps, unless an event or an update asks.
    fn cards_to_read(&self, host: &dyn Host, demand: &VersionDemand<'_>) -> Vec<&DeviceRecord> {
        let clock = host.elapsed();
        let is_due = |device: &&DeviceRecord| {
            let address = device.info.address();
            let retry_at = self.versions.cards.get(&address).and_then(|last| last.retry.until);
            let is_retry = retry_at.is_some_and(|time| clock >= time) && demand.asks_for(device);
            tool_for(&device.info.function.ids).is_ok() && (!self.has_current_versions(address) || is_retry)
        };
        let vendor = |device: &DeviceRecord| device.info.function.ids.vendor_id;
        let are_all_awake = |card: &DeviceRecord| {
            let mut same_vendor = self.present().filter(|other| vendor(other) == vendor(card));
            same_vendor.all(|other| Function::is_awake(host, other.info.address()))
        };
        let mut due: Vec<_> = self.present().filter(is_due).collect();
        let first =
            due.iter().find(|card| demand.asks_for(card)).or_else(|| due.iter().find(|card| are_all_awake(card)));
        let Some(&first) = first else { return Vec::new() };
        due.retain(|other| vendor(other) == vendor(first) && demand.amc_secret(other) == demand.amc_secret(first));
        due
    }

    /// Starts to read the cards of one vendor that are due, unless a reading is under way.
    pub fn read_versions(&mut self, setup: &Setup, demand: &VersionDemand<'_>) {
        if self.is_reading_versions() {
            return;
        }
        let cards = self.cards_to_read(&*setup.host, demand);
        let Some(first) = cards.first() else { return };
        let Ok(tool) = tool_for(&first.info.function.ids) else { return };
        let secret = demand.amc_secret(first).map(String::from);
        let cards: Vec<_> = cards.iter().map(|card| card.info.address()).collect();
        let host = setup.host.clone();
        let access = setup.access.clone();
        let read = move |outbox: &Outbox<Readings>| {
            let until_cancelled = cards.iter().copied().take_while(|_| !outbox.is_cancelled());
            until_cancelled.zip(access.read(&*host, tool, &cards, secret.as_deref())).collect()
        };
        self.versions.job = setup.background.start("versions", read).ok();
    }

    /// Stores the readings in the report, if the job that reads versions sent it.
    pub fn receive(&mut self, report: &mut Report, clock: Duration) {
        let Some(readings) = self.versions.job.as_ref().and_then(|job| job.open(report)) else { return };
        if self.versions.job.take().is_some_and(|job| !job.is_cancelled()) {
            for (address, reading) in readings {
                self.store_reading(address, reading, clock);
            }
        }
    }

    /// Stores a reading of the card's versions, and schedules a retry if it failed.
    pub fn store_reading(&mut self, address: PciAddress, reading: Reading, clock: Duration) {
        let last = self.versions.cards.entry(address).or_default();
        last.is_current = true;
        if reading.error.is_some() {
            last.retry.fail(clock, Retry::LONGEST_LOGIN_PAUSE);
        } else {
            last.retry = Retry::default();
        }
        self.change(address, |device| device.firmware.store_reading(reading));
        self.has_changed = true;
    }

    /// When a reading that failed may next be tried again.
    pub fn next_version_retry(&self, clock: Duration) -> Option<Duration> {
        self.versions.cards.values().filter_map(|last| last.retry.until).filter(|&until| until > clock).min()
    }

    /// The card's running versions, and why they could not be read, if they could not.
    pub fn describe_firmware(&self, address: PciAddress) -> (Versions, Option<String>) {
        let Some(device) = self.get(address) else { return Default::default() };
        let Reading { readout, error, .. } = device.firmware.reading.clone();
        let is_unknown = readout.running.is_empty() && !self.has_current_versions(address);
        let unread = is_unknown.then(|| "not read yet; sleeping cards are woken only for an event or an update".into());
        (readout.running, tool_for(&device.info.function.ids).err().or(error).or(unread))
    }
}

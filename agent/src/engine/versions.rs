//! Keeps each card's firmware versions known, by running its vendor's tool on another thread and never beside a repair.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use defib_common::{PciAddress, resources::*};

use super::{Engine, Report, worker::Backoff};
use crate::{firmware::Reading, pci::Function, threads, vendor::tool::tool_for};

impl Engine {
    pub(super) fn is_read(&self, address: PciAddress) -> bool {
        self.monitors.get(&address).is_some_and(|monitor| monitor.is_firmware_read)
    }

    /// A reading that is under way may be from before whatever has changed.
    pub(super) fn unread(&mut self, is_concerned: impl Fn(&Function) -> bool) {
        for device in self.state.devices.values().filter(|device| is_concerned(&device.info.function)) {
            let monitor = self.monitors.entry(device.info.address()).or_default();
            (monitor.is_firmware_read, monitor.reread) = (false, Backoff::default());
            self.reader.iter().for_each(|cancel| cancel.store(true, Ordering::SeqCst));
        }
    }

    fn is_asked_for(&self, function: &Function) -> bool {
        let is_unknown =
            self.state.devices.get(&function.address).is_some_and(|device| device.firmware.reading.release.is_none());
        let needs_tool =
            |kind| matches!(kind, RecoveryType::Amc | RecoveryType::Reflash | RecoveryType::FirmwareUpdate);
        self.state
            .open_event(function.address)
            .is_some_and(|tracked| is_unknown || tracked.event.recovery_type.r#type.is_some_and(needs_tool))
            || self.live_orders().any(|order| order.matches(&function.ids))
    }

    fn amc_secret(&self, ids: &DeviceIds) -> Option<String> {
        self.live_orders().filter(|order| order.matches(ids)).find_map(|order| order.amc_secret().map(String::from))
    }

    /// A tool wakes every card of its vendor, so one that sleeps is left unread unless an event or an update asks.
    fn cards_to_read(&self) -> Vec<&Function> {
        let (host, clock) = (&*self.setup.host, self.setup.host.elapsed());
        let present =
            || self.state.devices.values().filter(|device| device.info.present).map(|device| &device.info.function);
        let is_due = |function: &&Function| {
            let is_retry = self
                .monitors
                .get(&function.address)
                .is_some_and(|monitor| monitor.reread.until.is_some_and(|until| clock >= until));
            tool_for(&function.ids).is_ok()
                && (!self.is_read(function.address) || (is_retry && self.is_asked_for(function)))
        };
        let due: Vec<_> = present().filter(is_due).collect();
        let kin = |of: &Function, other: &Function| of.ids.vendor_id == other.ids.vendor_id;
        let wakes_none = |card: &Function| {
            present().filter(|other| kin(card, other)).all(|other| Function::is_awake(host, other.address))
        };
        let first =
            due.iter().find(|card| self.is_asked_for(card)).or_else(|| due.iter().find(|card| wakes_none(card)));
        let Some(first) = first else { return Vec::new() };
        due.iter()
            .copied()
            .filter(|other| kin(first, other) && self.amc_secret(&other.ids) == self.amc_secret(&first.ids))
            .collect()
    }

    pub(super) fn read_versions(&mut self) {
        if self.reader.is_some()
            || self.is_reader_barred
            || self.state.repair.is_some()
            || self.is_stopping
            || self.updates.is_none()
        {
            return;
        }
        let cards = self.cards_to_read();
        let Some((Ok(tool), secret)) = cards.first().map(|first| (tool_for(&first.ids), self.amc_secret(&first.ids)))
        else {
            return;
        };
        let cards: Vec<_> = cards.iter().map(|card| card.address).collect();
        let (setup, cancel) = (self.setup.clone(), Arc::new(AtomicBool::new(false)));
        let flag = cancel.clone();
        let work = move || {
            let readings = cards.iter().copied().take_while(|_| !cancel.load(Ordering::SeqCst));
            let readings = readings.zip(setup.access.read(&*setup.host, tool, &cards, secret.as_deref())).collect();
            (setup.reporter)(Report::Read(readings));
        };
        self.reader = threads::spawn("versions", work).ok().map(|()| flag);
    }

    pub(super) fn take_readings(&mut self, readings: Vec<(PciAddress, Reading)>) {
        if self.reader.take().is_some_and(|cancel| !cancel.load(Ordering::SeqCst)) {
            readings.into_iter().for_each(|(address, reading)| self.take_reading(address, reading));
        }
    }

    pub(super) fn take_reading(&mut self, address: PciAddress, reading: Reading) {
        let (monitor, clock) = (self.monitors.entry(address).or_default(), self.setup.host.elapsed());
        monitor.is_firmware_read = true;
        if reading.error.is_some() {
            monitor.reread.fail(clock, Backoff::LOGIN)
        } else {
            monitor.reread = Backoff::default()
        }
        self.state.devices.entry(address).and_modify(|device| device.firmware.take_reading(reading));
        self.options_are_stale = true;
    }

    /// Returns whether a repair must wait, since the tool has the cards open or has yet to read what a flash goes by.
    pub(super) fn yield_to_reader(&mut self, event: &RecoveryEvent, work: &Work) -> bool {
        if work.firmware_digest.is_some() && event.device.is_some_and(|address| !self.is_read(address)) {
            return true;
        }
        self.reader.iter().for_each(|cancel| cancel.store(true, Ordering::SeqCst));
        self.is_reader_barred = true;
        self.yield_to_state_reader() || self.reader.is_some()
    }

    pub(super) fn next_reading(&self) -> Option<Duration> {
        self.monitors
            .values()
            .filter_map(|monitor| monitor.reread.until)
            .filter(|&until| until > self.setup.host.elapsed())
            .min()
    }

    /// The versions, and why there are none.
    pub(super) fn describe_firmware(&self, address: PciAddress) -> (Versions, Option<String>) {
        let Some(device) = self.state.devices.get(&address) else { return Default::default() };
        let Reading { readout, error, .. } = device.firmware.reading.clone();
        let is_unknown = readout.running.is_empty() && !self.is_read(address);
        let unread = is_unknown.then(|| "not read yet; sleeping cards are woken only for an event or an update".into());
        (readout.running, tool_for(&device.info.function.ids).err().or(error).or(unread))
    }
}

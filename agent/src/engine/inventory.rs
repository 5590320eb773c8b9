//! Keeps the list of devices, and looks at each from time to time.

use std::time::Duration;

use defib_common::{PciAddress, resources::*};
use jiff::Timestamp;

use super::{Engine, state::DeviceRecord};
use crate::{
    attempt::Baseline,
    detect::{
        Depth, Fault, {self},
    },
    pci::{DeviceInfo, Function, Tree},
};

/// A function reads all ones for a moment during a reset that someone else makes. PCIe gives it 100 ms to answer.
const SECOND_LOOK: Duration = Duration::from_millis(250);

/// How long the kernel may take over removing one card, its drivers' timeouts included.
const REMOVAL: Duration = Duration::from_secs(30);

impl Engine {
    pub(super) fn survey_at_start(&mut self, rebooted: bool, now: Timestamp) {
        // Cards may have been swapped while no agent was there to see it.
        self.state.devices.values_mut().for_each(|device| device.info.identified = false);
        let before: Vec<_> = self.state.devices.values().map(|device| device.info.function.clone()).collect();
        if rebooted {
            self.state.devices.values_mut().for_each(|device| (device.recheck, device.dismissed) = (true, None));
        }
        self.take_inventory();
        if rebooted && self.tree_error.is_none() {
            self.account_for_renumbering(&before, now);
        }
        self.notice_absences(now);
        for (address, device) in &mut self.state.devices {
            device.recovery.take_if(|_| rebooted);
            let until = device.recovery.as_ref().map(|(_, limit)| self.setup.host.elapsed() + *limit);
            self.monitors.entry(*address).or_default().recovering_until = until;
        }
    }

    /// A boot may give cards other addresses. One is missing only if there are fewer of its model than before.
    fn account_for_renumbering(&mut self, before: &[Function], now: Timestamp) {
        for function in before {
            let address = function.address;
            if self.state.devices.get(&address).is_none_or(|device| device.info.present) {
                continue;
            }
            let had = before.iter().filter(|other| other.ids == function.ids).count();
            if self.state.devices.values().filter(|other| other.info.function.ids == function.ids).count() > had {
                self.state.devices.remove(&address);
                let moved = StateReason::Superseded.because("the card has another address since the reboot");
                self.state.open_event_mut(address).into_iter().for_each(|tracked| tracked.cancel(moved.clone(), now));
            } else if self.state.open_event(address).is_none() {
                self.record_fault(
                    address,
                    "probe",
                    &Fault::lost(format!("{address} did not come up with the host")),
                    now,
                );
                let manual_reason = "the card may have been taken out on purpose";
                self.state
                    .open_event_mut(address)
                    .into_iter()
                    .for_each(|tracked| tracked.manual_reason = Some(manual_reason.into()));
            }
        }
    }

    pub(super) fn survey(&mut self, now: Timestamp) {
        self.take_inventory();
        self.notice_absences(now);
    }

    fn take_inventory(&mut self) {
        let host = &*self.setup.host;
        (self.options_are_stale, self.is_survey_due) = (true, false);
        // A tree that cannot be read says nothing about the cards in it.
        let tree = Tree::read(host);
        self.tree_error = tree.as_ref().err().map(ToString::to_string);
        let Ok(tree) = tree else { return };
        self.tree = tree;

        let tasks = self.assignments().filter_map(|assignment| assignment.driver.as_ref());
        let driven: Vec<_> =
            tasks.flat_map(|task| crate::attempt::DriverState::affected(host, &self.tree, task)).collect();
        let mut surveyed = Vec::new();
        for function in self.tree.functions() {
            let address = function.address;
            let earlier = self.state.devices.get(&address);
            let has_event = self.state.open_event(address).is_some();
            let is_managed = function.is_always_managed()
                || (function.physical.is_none() && driven.contains(&address))
                || (crate::dpu::is_card(address, &function.ids) && (has_event || self.set_of(function).is_some()))
                || self.setup.policies.iter().any(|named| function.is_covered_by(&named.policy))
                || (function.physical.is_none()
                    && self.updates.iter().flatten().any(|order| order.matches(&function.ids)))
                || ((has_event
                    || self.assignments.is_none()
                    || earlier.is_some_and(|device| device.firmware.was_ever_flashed()))
                    && earlier.is_some_and(|device| device.info.function.ids == function.ids));
            if self.state.is_in_hand(address) {
                continue;
            }
            if !is_managed {
                if earlier.is_some_and(|device| device.info.function.ids == function.ids) {
                    self.state.devices.remove(&address);
                }
                continue;
            }
            let info = DeviceInfo::survey(host, &self.tree, function, earlier.map(|device| &device.info));
            let fresh = || DeviceRecord {
                info: info.clone(),
                baseline: Baseline::default(),
                dismissed: None,
                recheck: false,
                firmware: Default::default(),
                widest_link: None,
                recovery: None,
            };
            let mut device = earlier.filter(|old| old.info.function.ids == function.ids).cloned().unwrap_or_else(fresh);
            let is_another = |old: &DeviceInfo| {
                old.function.ids != function.ids || (old.serial.is_some() && old.serial != info.serial)
            };
            device.recheck |= earlier.is_some_and(|old| !old.info.present || is_another(&old.info));
            let monitor = self.monitors.entry(address).or_default();
            if earlier.is_some_and(|old| is_another(&old.info)) {
                (device.firmware, device.widest_link, monitor.degradation) = Default::default();
            }
            // A tool sees a card only through its driver.
            monitor.is_firmware_read &= earlier.is_some_and(|old| {
                old.info.present && !is_another(&old.info) && old.info.function.driver == function.driver
            });
            let fullest = &mut monitor.fullest;
            if info.function_count() < device.info.function_count() {
                let still_recent = fullest.take().filter(|(time, _)| host.elapsed() - *time < REMOVAL);
                *fullest = still_recent.or(Some((host.elapsed(), device.info.clone())));
            }
            if !has_event || device.baseline.link_width.is_none() {
                device.baseline.follow(&info);
            }
            self.state.devices.insert(address, DeviceRecord { info, ..device });
            surveyed.push(address);
        }
        let gone = self
            .state
            .devices
            .keys()
            .filter(|address| !surveyed.contains(address) && !self.state.is_in_hand(**address));
        for address in gone.copied().collect::<Vec<_>>() {
            // The kernel takes a card apart piece by piece, and it is the whole that a repair must bring back.
            let whole = self.monitors.get_mut(&address).and_then(|monitor| monitor.fullest.take());
            let whole = whole.filter(|(time, _)| host.elapsed() - *time < REMOVAL).map(|(_, info)| info);
            self.state.devices.entry(address).and_modify(|device| {
                device.info = DeviceInfo { present: false, ..whole.unwrap_or(device.info.clone()) };
            });
        }
        self.monitors.retain(|address, _| self.state.devices.contains_key(address));
        for &address in self.state.devices.keys() {
            self.monitors.entry(address).or_default();
        }
    }

    fn notice_absences(&mut self, now: Timestamp) {
        let clock = self.setup.host.elapsed();
        self.monitors.retain(|address, _| self.state.devices.contains_key(address));
        for address in self.addresses() {
            let is_present = self.state.devices.get(&address).is_some_and(|device| device.info.present);
            let monitor = self.monitors.entry(address).or_default();
            let is_news = !is_present && monitor.absent_since.is_none();
            monitor.absent_since = monitor.absent_since.or(Some(clock)).filter(|_| !is_present);
            if is_news {
                self.probe(address, Depth::Glance, now);
            }
        }
    }

    pub(super) fn addresses(&self) -> Vec<PciAddress> {
        self.state.devices.keys().copied().collect()
    }

    pub(super) fn probe_all(&mut self, depth: Depth, now: Timestamp) {
        self.addresses().into_iter().for_each(|address| self.probe(address, depth, now));
    }

    /// All ones and survivability mode come with no message, so they are the one thing that is polled for.
    pub(super) fn probe_due(&mut self, now: Timestamp) {
        let clock = self.setup.host.elapsed();
        let mut has_woken = false;
        for address in self.addresses() {
            let monitor = self.monitors.entry(address).or_default();
            let ran_out = monitor.recovering_until.take_if(|until| clock >= *until).is_some();
            let is_due = ran_out || clock >= monitor.next_probe;
            if ran_out {
                self.give_up_on_recovery(address, now);
            }
            if is_due {
                self.probe(address, if ran_out { Depth::Thorough } else { Depth::Glance }, now);
                let is_unread = |device: &DeviceRecord| device.info.present && !device.info.identified;
                has_woken |= self.state.devices.get(&address).is_some_and(is_unread)
                    && self
                        .monitors
                        .get(&address)
                        .is_some_and(|monitor| monitor.fault.is_none() && monitor.unreadable.is_none())
                    && Function::is_awake(&*self.setup.host, address);
            }
        }
        if has_woken {
            self.survey(now);
        }
    }

    pub(super) fn probe(&mut self, address: PciAddress, depth: Depth, now: Timestamp) {
        let (host, clock) = (&*self.setup.host, self.setup.host.elapsed());
        let interval = self.policy_or_default(Some(address)).health.check_interval_seconds;
        let is_in_hand = self.state.is_in_hand(address);
        let Some(device) = self.state.devices.get_mut(&address) else { return };
        let monitor = self.monitors.entry(address).or_default();
        monitor.next_probe = clock + Duration::from_secs(interval.max(1).into());
        let is_present = device.info.present;
        if is_in_hand || (is_present && monitor.recovering_until.is_some()) {
            return;
        }
        let depth = if device.dismissed.is_some() { Depth::Thorough } else { depth };
        let found = match is_present {
            true => detect::probe(host, &device.info.function, depth),
            false => Ok(Some(Fault::lost(format!("{address} has left the PCI tree")))),
        };
        monitor.unreadable = found.as_ref().err().map(ToString::to_string);
        let Ok(fault) = found else { return };
        let reads_all_ones = is_present && fault.as_ref().is_some_and(|fault| fault.reason == EventReason::GpuLost);
        if !std::mem::replace(&mut monitor.is_suspect, reads_all_ones) && reads_all_ones {
            monitor.next_probe = clock + SECOND_LOOK;
            return;
        }
        let is_news = std::mem::replace(&mut monitor.fault, fault.clone()) != fault;
        device.dismissed =
            device.dismissed.filter(|&reason| fault.as_ref().is_some_and(|fault| fault.reason == reason));
        let is_dismissed = device.dismissed.is_some();
        if let Some(fault) = fault.filter(|_| !is_dismissed && (is_news || self.state.open_event(address).is_none())) {
            self.record_fault(address, "probe", &fault, now);
        }
    }

    pub(super) fn describe(&self, address: PciAddress) -> Option<Device> {
        let device = self.state.devices.get(&address)?;
        let monitor = self.monitors.get(&address);
        let function = &device.info.function;
        let faulty =
            self.state.open_event(address).filter(|tracked| tracked.remedy.is_some() || tracked.event.unproven);
        let (health, message) = if let Some(tracked) = faulty {
            (Health::Faulty, Some(format!("{}: see {}", tracked.event.reason, tracked.event.id)))
        } else if self.state.is_in_hand(address) {
            (Health::Unknown, Some("a repair has taken it down".into()))
        } else if let Some(fault) =
            monitor.and_then(|monitor| monitor.fault.as_ref()).filter(|_| device.dismissed.is_some())
        {
            (Health::Faulty, Some(format!("dismissed, but {}", fault.text)))
        } else if let Some(error) = monitor.and_then(|monitor| monitor.unreadable.as_ref()) {
            (Health::Unknown, Some(format!("cannot be read: {error}")))
        } else if let Some(why) = self.degradation(address) {
            (Health::Degraded, Some(why))
        } else {
            function.health_without_a_fault()
        };
        let (firmware, firmware_message) = self.describe_firmware(address);
        let plan = self.policy_of(address).map(|named| named.plan.clone());
        let virtual_functions = self.tree.virtual_functions(address).map(|function| function.address).collect();
        Some(Device { firmware, firmware_message, virtual_functions, ..device.info.describe(plan, health, message) })
    }
}

//! Brings the list of devices up to date with the PCI tree.

use std::{collections::BTreeSet, time::Duration};

use defib_common::PciAddress;

use super::Devices;
use crate::{
    host::Host,
    pci::{Baseline, DeviceInfo, Function, Tree},
    state::{DeviceRecord, TestState},
};

/// How long the kernel may take over removing one card, its drivers' timeouts included.
const REMOVAL_LIMIT: Duration = Duration::from_secs(30);

/// Which functions the agent manages besides GPUs, and which it must not read.
#[derive(Default)]
pub struct Selection {
    /// The functions that a plan or a rollout selects.
    pub selected: BTreeSet<PciAddress>,
    /// The devices with an open event. Each stays on the list for as long as its event is open.
    pub with_event: BTreeSet<PciAddress>,
    /// The functions that a repair has taken down.
    pub taken_down: Vec<PciAddress>,
    /// `selected` may be incomplete, so no device leaves the list.
    pub is_partial: bool,
}

impl Selection {
    /// Whether the function belongs on the list. `same_model` is the record at its address, if that is of its model.
    fn manages(&self, function: &Function, same_model: Option<&DeviceRecord>) -> bool {
        let stays = |device: &DeviceRecord| {
            self.with_event.contains(&function.address) || self.is_partial || device.firmware.was_ever_flashed()
        };
        function.is_always_managed() || self.selected.contains(&function.address) || same_model.is_some_and(stays)
    }
}

impl Devices {
    /// Returns whether the PCI tree could be read. A tree that cannot be read says nothing about the cards in it.
    pub fn read_tree(&mut self, host: &dyn Host) -> bool {
        self.has_changed = true;
        self.tree_error = None;
        match Tree::read(host) {
            Ok(tree) => self.tree = tree,
            Err(error) => self.tree_error = Some(error.to_string()),
        }
        self.tree_error.is_none()
    }

    /// Updates the list from the tree that `read_tree` has read. Returns the addresses at which another card has
    /// appeared.
    pub fn take_inventory(&mut self, host: &dyn Host, selection: &Selection) -> Vec<PciAddress> {
        let is_readable = |address: &PciAddress| !selection.taken_down.contains(address);
        let mut found = Vec::new();
        for function in self.tree.functions().filter(|function| is_readable(&function.address)) {
            let earlier = self.records.get(&function.address);
            let same_model = earlier.filter(|device| device.info.function.ids == function.ids);
            if selection.manages(function, same_model) {
                found.push(DeviceInfo::survey(host, &self.tree, function, earlier.map(|device| &device.info)));
            } else if same_model.is_some() {
                self.records.remove(&function.address);
            }
        }
        let mut gone: Vec<_> = self.addresses().into_iter().filter(is_readable).collect();
        let mut swapped = Vec::new();
        for info in found {
            let address = info.address();
            gone.retain(|other| *other != address);
            if self.get(address).is_some_and(|device| is_another_card(&device.info, &info)) {
                swapped.push(address);
            }
            self.note_present(info, selection.with_event.contains(&address), host.elapsed());
        }
        for address in gone {
            self.note_absent(address, host.elapsed());
        }
        self.before_removal.retain(|address, _| self.records.contains_key(address));
        self.versions.keep_only(|address| self.records.contains_key(&address));
        swapped
    }

    /// Adds or updates the record of a device that is in the tree.
    fn note_present(&mut self, info: DeviceInfo, has_event: bool, clock: Duration) {
        let address = info.address();
        let earlier = self.records.remove(&address);
        let is_swapped = earlier.as_ref().is_some_and(|old| is_another_card(&old.info, &info));
        let is_back = earlier.as_ref().is_some_and(|old| !old.info.present);
        // A vendor's tool sees a card only through its driver, so a change of driver calls for a new reading.
        let has_same_driver = earlier.as_ref().is_some_and(|old| old.info.function.driver == info.function.driver);
        if is_swapped || is_back || !has_same_driver {
            self.versions.mark_stale(address);
        }

        let mut device = match earlier {
            Some(old) if old.info.function.ids == info.function.ids => old,
            _ => DeviceRecord {
                info: info.clone(),
                baseline: Baseline::default(),
                dismissed: None,
                recheck: false,
                firmware: Default::default(),
                widest_link: None,
                recovery: None,
                board: Default::default(),
                tests: TestState { is_new: true, ..Default::default() },
            },
        };
        device.recheck |= is_back || is_swapped;
        if is_swapped {
            device.firmware = Default::default();
            device.widest_link = None;
            device.board = Default::default();
            device.tests = TestState { is_new: true, ..Default::default() };
        }
        if info.function_count() < device.info.function_count() {
            let recent = self.before_removal.remove(&address).filter(|(time, _)| clock - *time < REMOVAL_LIMIT);
            self.before_removal.insert(address, recent.unwrap_or((clock, device.info.clone())));
        }
        if !has_event || device.baseline.link_width.is_none() {
            device.baseline.follow(&info);
        }
        self.records.insert(address, DeviceRecord { info, ..device });
    }

    /// Marks a device as absent, and puts back its description from before the removal began. The kernel removes a card
    /// one function at a time, and a repair must bring back the whole card.
    fn note_absent(&mut self, address: PciAddress, clock: Duration) {
        let whole = self.before_removal.remove(&address).filter(|(time, _)| clock - *time < REMOVAL_LIMIT);
        self.change(address, |device| {
            if let Some((_, info)) = whole {
                device.info = info;
            }
            device.info.present = false;
        });
    }
}

fn is_another_card(old: &DeviceInfo, new: &DeviceInfo) -> bool {
    old.function.ids != new.function.ids || (old.serial.is_some() && old.serial != new.serial)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulator::{Injection, Simulator};

    fn survey(devices: &mut Devices, host: &Simulator, selection: &Selection) -> Vec<PciAddress> {
        assert!(devices.read_tree(host));
        devices.take_inventory(host, selection)
    }

    fn surveyed() -> (Devices, Simulator, PciAddress) {
        let (mut devices, host) = (Devices::default(), Simulator::default());
        survey(&mut devices, &host, &Selection::default());
        let card = devices.addresses()[0];
        (devices, host, card)
    }

    #[test]
    fn a_card_that_leaves_the_tree_stays_on_the_list_as_absent() {
        let (mut devices, host, card) = surveyed();
        host.inject(card, Injection::Vanished).unwrap();
        survey(&mut devices, &host, &Selection { taken_down: vec![card], ..Selection::default() });
        assert!(devices.get(card).unwrap().info.present, "a repair's own doing was taken for a loss");
        survey(&mut devices, &host, &Selection::default());
        assert!(!devices.get(card).unwrap().info.present);
    }

    #[test]
    fn a_swapped_card_is_checked_and_has_another_identity() {
        let (mut devices, host, card) = surveyed();
        let identity = devices.identity(card);
        host.inject(card, Injection::Swapped).unwrap();
        devices.forget_identity(card);
        assert_eq!(survey(&mut devices, &host, &Selection::default()), [card]);
        assert!(devices.get(card).unwrap().recheck);
        assert_ne!(devices.identity(card), identity);
    }

    #[test]
    fn a_device_that_is_no_longer_selected_stays_while_it_has_an_event_or_the_gate_is_silent() {
        let (mut devices, host, _) = surveyed();
        let nic = devices.tree().functions().find(|function| function.class >> 16 == 2).unwrap().address;
        let is_listed_under = |devices: &mut Devices, selection| {
            survey(devices, &host, &selection);
            devices.contains(nic)
        };
        assert!(is_listed_under(&mut devices, Selection { selected: [nic].into(), ..Selection::default() }));
        assert!(is_listed_under(&mut devices, Selection { with_event: [nic].into(), ..Selection::default() }));
        assert!(is_listed_under(&mut devices, Selection { is_partial: true, ..Selection::default() }));
        assert!(!is_listed_under(&mut devices, Selection::default()));
    }
}

//! Records what is installed on each BlueField, and so which cards are due for an install.

use defib_common::{
    PciAddress,
    resources::{Assignment, DpuRecord, DpuTask, Installed},
};

use super::bluefield;
use crate::{
    devices::Devices,
    node_state::NodeState,
    pci::{DeviceInfo, Function},
    state::{DeviceRecord, Record, Target},
};

/// The DPU set that the card belongs to. If several sets select a card, the first by name has it.
pub fn set_of<'a>(node: &'a NodeState, function: &Function) -> Option<&'a Assignment> {
    if !bluefield::is_card(function.address, &function.ids) {
        return None;
    }
    let selects = |task: &DpuTask| task.selects(function.address, &function.ids);
    node.spec.assignments.iter().find(|assignment| assignment.dpus.as_ref().is_some_and(selects))
}

pub fn cards_in<'a>(node: &'a NodeState, assignment: &'a Assignment) -> impl Iterator<Item = &'a DeviceRecord> {
    node.devices.iter().filter(|device| set_of(node, &device.info.function).is_some_and(|set| set.id == assignment.id))
}

/// The cards whose old system the attempt has erased, or may have.
pub fn erased_cards(record: &Record) -> Vec<&DeviceInfo> {
    let Record { target: Target::Dpus(work), progress, .. } = record else { return Vec::new() };
    let cards = work.cards.iter().map(|card| &card.device);
    let (mut erased, unfinished): (Vec<_>, Vec<_>) =
        cards.partition(|card| progress.installed.contains_key(&card.address()));
    // An install that has not finished has still erased its card. Cards are installed in order, so that card is the
    // first of the unfinished ones.
    if progress.pending.is_some() || progress.has_lost_save {
        erased.extend(unfinished.first());
    }
    erased
}

pub struct Records(pub Vec<DpuRecord>);

impl Records {
    /// Finds the card's record. A record follows its card's serial number to another address, unless a card with that
    /// serial number is still at the record's address.
    fn index(&self, devices: &Devices, card: &DeviceInfo) -> Option<usize> {
        let is_claimed_in_place =
            |record: &DpuRecord| devices.get(record.address).is_some_and(|device| device.info.serial == record.serial);
        self.0.iter().position(|record| match record.serial.as_ref().zip(card.serial.as_ref()) {
            Some((recorded, found)) => {
                recorded == found && (record.address == card.address() || !is_claimed_in_place(record))
            }
            None => record.address == card.address(),
        })
    }

    pub fn of(&self, devices: &Devices, card: &DeviceInfo) -> Option<&DpuRecord> {
        self.0.get(self.index(devices, card)?)
    }

    pub fn at(&self, devices: &Devices, address: PciAddress) -> Option<&DpuRecord> {
        self.of(devices, &devices.get(address)?.info)
    }

    pub fn installed_on(&self, devices: &Devices, card: &DeviceInfo) -> Option<&Installed> {
        self.of(devices, card)?.installed.as_ref()
    }

    /// Replaces the card's record. `installed` is `None` for a card that was erased and has not been proven.
    pub fn set(&mut self, devices: &Devices, card: &DeviceInfo, installed: Option<Installed>) {
        if let Some(index) = self.index(devices, card) {
            self.0.remove(index);
        }
        self.0.push(DpuRecord { address: card.address(), serial: card.serial.clone(), installed });
    }

    /// Takes the gate's record of each card that has no record here. Otherwise a lost state folder would have installed
    /// cards erased and installed again.
    pub fn adopt(&mut self, node: &NodeState) {
        let tasks = node.spec.assignments.iter().filter_map(|assignment| assignment.dpus.as_ref());
        let is_unknown = |record: &&DpuRecord| {
            let card = node.devices.get(record.address).map(|device| &device.info);
            card.is_some_and(|card| card.serial == record.serial && self.of(&node.devices, card).is_none())
        };
        let adopted: Vec<_> = tasks.flat_map(|task| &task.records).filter(is_unknown).cloned().collect();
        self.0.extend(adopted);
    }

    /// The set's cards that do not have what the set wants installed.
    pub fn due<'a>(&self, node: &'a NodeState, assignment: &'a Assignment) -> Vec<&'a DeviceRecord> {
        let Some(wanted) = assignment.dpus.as_ref().and_then(|task| task.wanted.as_ref()) else { return Vec::new() };
        let is_due = |card: &&DeviceRecord| {
            self.installed_on(&node.devices, &card.info).is_none_or(|installed| !installed.serves(wanted))
        };
        cards_in(node, assignment).filter(is_due).collect()
    }
}

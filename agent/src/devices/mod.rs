//! The devices that the agent manages: what each is, whether it is present, and what firmware it runs.

mod inventory;
mod test_results;
mod versions;

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress,
    resources::{CardIdentity, EventReason},
};

use self::versions::VersionReader;
pub use self::{inventory::Selection, versions::VersionDemand};
use crate::{
    firmware::CardFirmware,
    pci::{DeviceInfo, Tree},
    state::{Board, DeviceRecord, State},
    vendor::GpuStates,
};

#[derive(Default)]
pub struct Devices {
    records: BTreeMap<PciAddress, DeviceRecord>,
    /// The links and partitions of each GPU when it was last healthy.
    gpu_states: GpuStates,
    tree: Tree,
    tree_error: Option<String>,
    /// Each device as it was just before it last lost a VF or a companion, and when that was on the steady clock.
    before_removal: BTreeMap<PciAddress, (Duration, DeviceInfo)>,
    versions: VersionReader,
    has_changed: bool,
}

impl Devices {
    pub fn load(state: &State, has_rebooted: bool) -> Self {
        let mut records = state.devices.clone();
        for device in records.values_mut() {
            // Cards may have been swapped while no agent was there to see it.
            device.info.identified = false;
            let was_under_check = std::mem::take(&mut device.tests.is_under_check);
            let must_not_repeat_check = std::mem::take(&mut device.tests.must_not_repeat_check);
            device.recheck |= was_under_check && !must_not_repeat_check;
            if has_rebooted {
                device.firmware.note_restart();
                // A card that takes its host down under load would do so again at every boot.
                device.recheck = !was_under_check;
                device.dismissed = None;
                device.recovery = None;
            }
        }
        Self { records, gpu_states: state.gpu_states.clone(), ..Self::default() }
    }

    pub fn store(&self, state: &mut State) {
        state.devices = self.records.clone();
        state.gpu_states = self.gpu_states.clone();
    }

    pub fn get(&self, address: PciAddress) -> Option<&DeviceRecord> {
        self.records.get(&address)
    }

    pub fn contains(&self, address: PciAddress) -> bool {
        self.records.contains_key(&address)
    }

    pub fn iter(&self) -> impl Iterator<Item = &DeviceRecord> {
        self.records.values()
    }

    pub fn present(&self) -> impl Iterator<Item = &DeviceRecord> {
        self.iter().filter(|device| device.info.present)
    }

    pub fn addresses(&self) -> Vec<PciAddress> {
        self.records.keys().copied().collect()
    }

    /// The PCI tree as it was last read.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn tree_error(&self) -> Option<&str> {
        self.tree_error.as_deref()
    }

    /// The key by which the retry limit counts a card's repairs: its serial number, or its address if it has none or
    /// shares it. Some makers give every card the same serial number.
    pub fn identity(&self, address: PciAddress) -> String {
        let is_unique =
            |serial: &String| self.iter().filter(|other| other.info.serial.as_ref() == Some(serial)).count() == 1;
        let serial = self.get(address).and_then(|device| device.info.serial.clone());
        serial.filter(is_unique).unwrap_or_else(|| address.to_string())
    }

    /// The names of the card that tell it from every other.
    pub fn names(&self, address: PciAddress) -> Option<CardIdentity> {
        let mut names = self.get(address)?.names();
        names.serial.take_if(|serial| *serial != self.identity(address));
        Some(names)
    }

    /// Whether the tree or a card's firmware versions have been read since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn remove(&mut self, address: PciAddress) {
        self.records.remove(&address);
    }

    fn change(&mut self, address: PciAddress, change: impl FnOnce(&mut DeviceRecord)) {
        if let Some(device) = self.records.get_mut(&address) {
            change(device);
        }
    }

    /// Asks for the card to be checked again, since something other than defib may have cured it.
    pub fn request_recheck(&mut self, address: PciAddress) {
        self.change(address, |device| device.recheck = true);
    }

    /// Withdraws the request for a check. If a check with tests is running, a restarted agent does not repeat it.
    pub fn clear_recheck(&mut self, address: PciAddress) {
        self.change(address, |device| {
            device.recheck = false;
            device.tests.must_not_repeat_check = device.tests.is_under_check;
        });
    }

    /// Makes the next inventory read the card's serial number again.
    pub fn forget_identity(&mut self, address: PciAddress) {
        self.change(address, |device| device.info.identified = false);
    }

    pub fn set_dismissed(&mut self, address: PciAddress, reason: Option<EventReason>) {
        self.change(address, |device| device.dismissed = reason);
    }

    /// Notes that the driver or the kernel has begun to recover the card, with `message`, and has `limit` to do so.
    pub fn begin_recovery(&mut self, address: PciAddress, message: &str, limit: Duration) {
        self.change(address, |device| device.recovery = Some((message.into(), limit)));
    }

    /// Forgets a recovery that was under way, and returns the message with which it began.
    pub fn end_recovery(&mut self, address: PciAddress) -> Option<String> {
        self.records.get_mut(&address)?.recovery.take().map(|(message, _)| message)
    }

    pub fn set_widest_link(&mut self, address: PciAddress, lanes: Option<u8>) {
        self.change(address, |device| device.widest_link = lanes);
    }

    pub fn update_board(&mut self, address: PciAddress, read: Board) {
        self.change(address, |device| device.board.update(read));
    }

    pub fn firmware_mut(&mut self, address: PciAddress) -> Option<&mut CardFirmware> {
        self.records.get_mut(&address).map(|device| &mut device.firmware)
    }

    pub fn gpu_states(&self) -> &GpuStates {
        &self.gpu_states
    }

    pub fn update_gpu_states(&mut self, states: GpuStates) {
        self.gpu_states.extend(states);
    }

    pub fn forget_states_of_removed_gpus(&mut self) {
        self.gpu_states.retain(|address, _| self.records.contains_key(address));
    }
}

//! All functions and slots at one moment.

use std::{collections::BTreeMap, io, path::PathBuf};

use defib_common::PciAddress;

use super::{Card, Function};
use crate::host::{Host, SLOTS};

#[derive(Clone, Debug, Default)]
pub struct Tree {
    functions: BTreeMap<PciAddress, Function>,
    slots: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub name: String,
    /// The address of the device in the slot, not of the port: `dddd:bb:dd`, or `dddd:bb`.
    address: String,
}

impl Slot {
    /// The path of one of a slot's sysfs files.
    pub fn file(name: &str, file: &str) -> String {
        format!("{SLOTS}/{name}/{file}")
    }
}

impl Tree {
    pub fn read(host: &dyn Host) -> io::Result<Self> {
        Ok(Self::of(host, &host.pci_devices()?))
    }

    /// Reads only a port and what is below it.
    pub fn read_from(host: &dyn Host, port: PciAddress) -> io::Result<Self> {
        let mut folders = host.pci_devices()?;
        let port_name = port.to_string();
        folders.retain(|folder| folder.iter().any(|part| part == port_name.as_str()));
        Ok(Self::of(host, &folders))
    }

    fn of(host: &dyn Host, folders: &[PathBuf]) -> Self {
        let functions = folders.iter().filter_map(|folder| Function::read(host, folder));
        let slots = host.list(SLOTS).unwrap_or_default().into_iter().filter_map(|entry| {
            Some(Slot { address: host.read(&Slot::file(&entry.name, "address")).ok()?, name: entry.name })
        });
        let mut slots: Vec<_> = slots.collect();
        slots.sort_by(|a, b| a.name.cmp(&b.name));
        Self { functions: functions.map(|function| (function.address, function)).collect(), slots }
    }

    pub fn get(&self, address: PciAddress) -> Option<&Function> {
        self.functions.get(&address)
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.functions.values()
    }

    /// The bridges above a function, the nearest first.
    pub fn above(&self, address: PciAddress) -> impl Iterator<Item = &Function> {
        let parent = |address| self.get(self.get(address)?.parent?).filter(|parent| parent.is_bridge());
        std::iter::successors(parent(address), move |bridge| parent(bridge.address))
    }

    pub fn below(&self, bridge: PciAddress) -> impl Iterator<Item = &Function> {
        self.functions().filter(move |function| self.above(function.address).any(|above| above.address == bridge))
    }

    pub fn virtual_functions(&self, physical: PciAddress) -> impl Iterator<Item = &Function> {
        self.functions().filter(move |function| function.physical == Some(physical))
    }

    /// A card's endpoints and their VFs.
    pub fn functions_of<'a>(&'a self, card: &'a Card) -> impl Iterator<Item = PciAddress> {
        self.functions().filter(|function| card.has(function)).map(|function| function.address)
    }

    /// The slot that holds the function at `address`, whether or not it is there now.
    pub fn slot_of(&self, address: PciAddress) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.address == address.device() || slot.address == address.bus())
    }
}

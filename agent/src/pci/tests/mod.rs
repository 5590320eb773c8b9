//! What the tests of PCI rules share: the simulated hosts' addresses, and ways to make and survey a host.

mod card;
mod config;
mod function;
mod patched_host;
mod scope;

use defib_common::PciAddress;

use super::{DeviceInfo, Tree};
use crate::{
    host::Host,
    simulator::{Machine, Platform, Simulator},
};

const fn at(bus: u8, device: u8, function: u8) -> PciAddress {
    PciAddress::new(0, bus, device, function)
}

// The Intel host's second card, in slot 2: the host's port, the card's own switch, and its two endpoints.
const PORT: PciAddress = at(0x00, 2, 0);
const UPSTREAM: PciAddress = at(0x05, 0, 0);
const DOWNSTREAM: PciAddress = at(0x06, 1, 0);
const GPU: PciAddress = at(0x07, 0, 0);
const AUDIO: PciAddress = at(0x08, 0, 0);

const GPU_WITH_VFS: PciAddress = at(0x03, 0, 0);
const GPU_IN_UNSWITCHED_SLOT: PciAddress = at(0x1b, 0, 0);
const GPU_ON_RISER: PciAddress = at(0x21, 0, 0);
const NETWORK_CARD: PciAddress = at(0x30, 0, 0);

const H100: PciAddress = at(0x2a, 0, 0);
const NVSWITCH: PciAddress = at(0x06, 0, 0);
const INSTINCT: PciAddress = at(0x26, 0, 0);
const INSTINCT_PEER: PciAddress = at(0x46, 0, 0);

fn host(platform: Platform, change: impl FnOnce(&mut Machine)) -> Simulator {
    let host = Simulator::new(platform);
    host.change(change);
    host
}

fn survey(host: &dyn Host, address: PciAddress) -> DeviceInfo {
    let tree = Tree::read(host).unwrap();
    DeviceInfo::survey(host, &tree, tree.get(address).unwrap(), None)
}

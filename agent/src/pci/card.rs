//! Which functions are one physical card.

use defib_common::PciAddress;
use serde::{Deserialize, Serialize};

use super::{Function, Tree};
use crate::vendor;

const NETWORK: u8 = 0x02;

/// A card and its place in the tree. It is remembered, because a card that has left the bus can no longer be asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    /// The function that faces the host: the upstream port of the card's own switch, or else the device itself.
    pub edge: PciAddress,
    /// The card's own bridges above the device, the nearest first.
    pub own_bridges: Vec<PciAddress>,
    /// The host's bridges above the card, the nearest first. Empty if the card is on a root bus.
    pub ports: Vec<PciAddress>,
    /// The card's physical endpoints, the device among them.
    pub endpoints: Vec<Function>,
}

impl Card {
    pub fn of(tree: &Tree, device: &Function) -> Self {
        let bridges: Vec<_> = tree.above(device.address).collect();
        let own_count = vendor::of(&device.ids).map_or(0, |vendor| vendor.own_bridges(tree, device));
        let addresses = |bridges: &[&Function]| bridges.iter().map(|bridge| bridge.address).collect::<Vec<_>>();
        let own_bridges = addresses(&bridges[..own_count]);
        let ports = addresses(&bridges[own_count..]);
        let edge = own_bridges.last().copied().unwrap_or(device.address);
        let is_on_board = |other: &&Function| {
            other.address.device() == device.address.device()
                || tree.above(other.address).any(|bridge| bridge.address == edge)
        };
        let endpoints = tree.functions().filter(is_on_board).filter(|other| is_companion(device, other));
        Self { edge, own_bridges, ports, endpoints: endpoints.cloned().collect() }
    }

    /// Whether a function that is in the tree now is one of this card's, or a VF of one.
    pub fn has(&self, function: &Function) -> bool {
        self.endpoints.iter().any(|endpoint| {
            (endpoint.address == function.address && endpoint.ids == function.ids)
                || function.physical == Some(endpoint.address)
        })
    }

    /// The card's network functions.
    pub fn network_ports(&self) -> Vec<PciAddress> {
        self.endpoints
            .iter()
            .filter(|endpoint| endpoint.base_class() == NETWORK)
            .map(|endpoint| endpoint.address)
            .collect()
    }

    /// Every bridge above the device, the nearest first.
    pub fn bridges(&self) -> impl DoubleEndedIterator<Item = PciAddress> {
        self.own_bridges.iter().chain(&self.ports).copied()
    }
}

/// Whether `other`, which is on the device's board, is part of its card. Sharing a board is not enough: some cards
/// carry an M.2 socket, and an integrated GPU shares its device number with the processor's USB controllers.
fn is_companion(device: &Function, other: &Function) -> bool {
    const AUDIO: u32 = 0x0403;
    const USB_C: [u32; 2] = [0x0c03, 0x0c80];
    const DMA: u32 = 0x0801;

    let class_and_subclass = other.class >> 8;
    // A BlueField's management function, through which rshim reaches it, calls itself a DMA controller.
    let manages = |a: &Function, b: &Function| a.class >> 8 == DMA && b.base_class() == NETWORK;
    other.physical.is_none()
        && other.ids.vendor_id == device.ids.vendor_id
        && (other.base_class() == device.base_class()
            || class_and_subclass == AUDIO
            || USB_C.contains(&class_and_subclass)
            || manages(other, device)
            || manages(device, other))
}

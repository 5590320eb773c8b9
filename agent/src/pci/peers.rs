//! Widens a reset to the GPUs that share a fabric with the device, which the PCI tree does not show.

use std::collections::BTreeSet;

use super::{Card, Function, Scope, Tree, Waking, config};
use crate::{
    host::Host,
    vendor::{self, Peers},
};

/// Adds the peers' cards to `scope`. Fails unless the reset is the vendor's own and every peer can go through it.
pub fn widen(host: &dyn Host, tree: &Tree, scope: Scope, peers: Peers, waking: Waking) -> Result<Scope, String> {
    let Peers { fabric, gpus, objection } = peers;
    if !scope.method.is_vendors_own() {
        return Err(objection);
    }
    let mut affected: BTreeSet<_> = scope.affected.into_iter().collect();
    for peer in gpus.iter().filter_map(|&address| tree.get(address)) {
        let address = peer.address;
        let card = Card::of(tree, peer);
        let refuse = |problem: &str| Err(format!("its {fabric} peer {address} would go down with it, and {problem}"));
        if tree.functions().any(|function| card.has(function) && function.is_passed_through()) {
            return refuse("is passed through to a guest");
        }
        if peer.driver.is_none() {
            return refuse("has no driver to reset it through");
        }
        if let Some(obstacle) = vendor::of(&peer.ids).and_then(|vendor| vendor.reset_obstacle(host, peer)) {
            return Err(obstacle);
        }
        let may_read = waking == Waking::Allowed || Function::is_awake(host, address);
        if may_read && !config::answers(host, address).unwrap_or(true) {
            return refuse("does not answer on the bus, so it would not come back");
        }
        affected.extend(tree.functions_of(&card));
    }
    Ok(Scope { method: scope.method, affected: affected.into_iter().collect(), peers: gpus })
}

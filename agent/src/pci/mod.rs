//! The PCI tree as sysfs shows it: what is there, what belongs to one card, and what a reset would take down.

mod baseline;
mod card;
mod config;
mod function;
mod method;
mod names;
mod nodes;
mod peers;
mod scope;
mod survey;
#[cfg(test)]
mod tests;
mod tree;
mod virtual_machine;

pub use self::{
    baseline::Baseline,
    card::Card,
    config::{BRIDGE_CONTROL, BUS_RESET, answers, bridge_control, decodes_memory, is_configured, largest_bar, serial},
    function::Function,
    method::Method,
    nodes::{device_nodes, node_of},
    scope::{Conditions, Scope, Waking, options, scope},
    survey::{DeviceInfo, link},
    tree::{Slot, Tree},
};

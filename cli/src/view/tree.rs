//! `scan`: the PCI tree, then each device with its resets.

use defib_agent::scan::{Scan, ScannedDevice, TreeEntry};
use defib_common::{
    PciAddress,
    resources::Device,
    text::{listed, printable},
};

use super::{link, options};

pub fn scan(scan: &Scan) -> String {
    let devices: Vec<_> = scan.devices.iter().map(|scanned| scanned.device.clone()).collect();
    if devices.is_empty() {
        return super::devices(&devices);
    }
    let mut text = String::new();
    for root in scan.branches.iter().filter(|branch| branch.parent.is_none()) {
        draw(&mut text, scan, root, "", "");
    }
    for scanned in &scan.devices {
        text.push('\n');
        text.push_str(&details(scanned, &devices));
    }
    text
}

/// Draws `branch` after `prefix`, then everything below it, whose lines begin with `child_prefix`.
fn draw(text: &mut String, scan: &Scan, branch: &TreeEntry, prefix: &str, child_prefix: &str) {
    text.push_str(&format!("{prefix}{}\n", label(scan, branch)));
    let children = children(scan, branch.address);
    for (index, child) in children.iter().enumerate() {
        let (fork, trunk) = if index + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        draw(text, scan, child, &format!("{child_prefix}{fork}"), &format!("{child_prefix}{trunk}"));
    }
}

fn children(scan: &Scan, parent: PciAddress) -> Vec<&TreeEntry> {
    scan.branches.iter().filter(|branch| branch.parent == Some(parent)).collect()
}

fn label(scan: &Scan, branch: &TreeEntry) -> String {
    let health = scan
        .devices
        .iter()
        .find(|scanned| scanned.device.address == branch.address)
        .map(|scanned| scanned.device.health);
    let parts = [
        Some(branch.kind.to_owned()),
        Some(branch.model.clone()).filter(|model| !model.is_empty()),
        branch.driver.clone(),
        branch.slot.as_ref().map(|slot| format!("slot {slot}")),
        health.map(|health| health.to_string()),
    ];
    printable(&format!("{}  {}", branch.address, listed(parts.into_iter().flatten())), 300)
}

fn details(ScannedDevice { device, options: resets }: &ScannedDevice, devices: &[Device]) -> String {
    let why = device.health_message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    let facts = [
        device.serial.as_ref().map(|serial| format!("serial {serial}")),
        device.link.as_ref().map(|state| format!("link {}", link(state))),
        device.sriov.map(|sriov| format!("{} of {} VFs", sriov.enabled, sriov.total)),
        device.plan.as_ref().map(|plan| format!("plan {plan}")),
    ];
    let ids = format!("id {:04x}:{:04x}", device.ids.vendor_id.0, device.ids.device_id.0);
    let facts = listed([ids].into_iter().chain(facts.into_iter().flatten()).chain(device.device_nodes.iter().cloned()));
    let title = format!("{}  {}: {}{why}", device.address, device.model, device.health);
    format!("{}\n  {}\n{}", printable(&title, 1000), printable(&facts, 1000), options(resets, devices))
}

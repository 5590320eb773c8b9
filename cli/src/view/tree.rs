//! `scan`: the PCI tree, each device with its resets, and the findings.

use defib_agent::scan::{Scan, ScannedDevice, TreeEntry};
use defib_common::{
    PciAddress,
    resources::{Device, Expected, Health},
    text::{listed, printable},
};

use super::{health, link, options};

pub fn scan(scan: &Scan) -> String {
    let devices: Vec<_> = scan.devices.iter().map(|scanned| scanned.device.clone()).collect();
    if devices.is_empty() {
        return format!("{}\n\n{}", super::devices(&devices, super::Width::Narrow), scan_findings(scan));
    }
    let mut text = String::new();
    for root in scan.branches.iter().filter(|branch| branch.parent.is_none()) {
        draw(&mut text, scan, root, "", "");
    }
    for scanned in &scan.devices {
        text.push('\n');
        text.push_str(&details(scanned, &devices));
    }
    format!("{text}\n{}\n{}", scan_findings(scan), expect_block(scan))
}

/// What is wrong, and what could not be read.
pub fn scan_findings(scan: &Scan) -> String {
    let mut lines = Vec::new();
    // A fault from the kernel's log or a probe is no health source's finding.
    for ScannedDevice { device, .. } in scan.devices.iter().filter(|scanned| scanned.device.health == Health::Faulty) {
        let why = device.health_message.as_deref().unwrap_or_default();
        if !scan.findings.iter().any(|finding| why.contains(&finding.message)) {
            lines.push(printable(&format!("{} is faulty: {why}", device.address), 1000));
        }
    }
    if !scan.findings.is_empty() {
        lines.push(health::findings(&scan.findings));
    } else if lines.is_empty() {
        lines.push("No findings.".into());
    }
    lines.extend(health::unwatched(&scan.unwatched).iter().map(|why| format!("Not watched: {why}")));
    lines.join("\n") + "\n"
}

fn expect_block(scan: &Scan) -> String {
    let Expected { accelerators, nvswitches, active_ports, link_width, link_speed } = scan.expected;
    let fields = [
        ("accelerators", accelerators),
        ("nvswitches", nvswitches),
        ("activePorts", active_ports),
        ("linkWidth", link_width.map(u32::from)),
        ("linkSpeed", link_speed.map(u32::from)),
    ];
    let lines: String =
        fields.into_iter().filter_map(|(name, value)| Some(format!("      {name}: {}\n", value?))).collect();
    if lines.is_empty() {
        return lines;
    }
    format!("If this host is a good one, put this in the spec of its plan:\n  health:\n    expect:\n{lines}")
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
        device.board_serial.as_ref().map(|serial| format!("board {serial}")),
        device.uuid.clone(),
        device.link.as_ref().map(|state| format!("link {}", link(state))),
        device.sriov.map(|sriov| format!("{} of {} VFs", sriov.enabled, sriov.total)),
        device.plan.as_ref().map(|plan| format!("plan {plan}")),
    ];
    let ids = format!("id {:04x}:{:04x}", device.ids.vendor_id.0, device.ids.device_id.0);
    let facts = listed([ids].into_iter().chain(facts.into_iter().flatten()).chain(device.device_nodes.iter().cloned()));
    let title = format!("{}  {}: {}{why}", device.address, device.model, device.health);
    format!("{}\n  {}\n{}", printable(&title, 1000), printable(&facts, 1000), options(resets, devices))
}

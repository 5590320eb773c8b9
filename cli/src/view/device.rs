//! One device in full.

use defib_common::{resources::Device, socket::Snapshot, text::listed};

use super::{NodeColumn, Width, age, events, facts, link};

pub fn describe_device(device: &Device, snapshot: &Snapshot, width: Width) -> String {
    let node = device.node_name.as_ref().unwrap_or(&snapshot.node_name);
    let why = device.health_message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    let unless_empty = |text: String| if text.is_empty() { None } else { Some(text) };
    let ids = device.ids;
    let last_test = device.last_test.as_ref();
    let facts = facts([
        ("Device", Some(format!("{} {}", device.address, device.model))),
        ("Node", Some(node.clone())),
        ("Health", Some(format!("{}{why}", device.health))),
        ("Plan", Some(device.plan.clone().unwrap_or("none".into()))),
        (
            "PCI ids",
            Some(format!("{} {}, subsystem {} {}", ids.vendor_id, ids.device_id, ids.sub_vendor_id, ids.sub_device_id)),
        ),
        ("Serial", unless_empty(listed(device.board_serial.iter().chain(&device.serial)))),
        ("UUID", device.uuid.clone()),
        ("Driver", unless_empty(listed(device.driver.iter().chain(&device.driver_version)))),
        ("Firmware", unless_empty(listed(device.firmware.iter().map(|(part, version)| format!("{part} {version}"))))),
        ("Slot", device.slot.clone()),
        ("Link", device.link.as_ref().map(link)),
        ("Bridges", unless_empty(listed(&device.upstream))),
        ("VFs", device.sriov.map(|sriov| format!("{} of {}", sriov.enabled, sriov.total))),
        ("Files", unless_empty(listed(&device.device_nodes))),
        (
            "Last test",
            last_test.map(|test| format!("{}, {} ago, {}", test.kind, age(test.finished_at), test.describe())),
        ),
    ]);
    let own =
        snapshot.status.events.iter().filter(|event| event.device == Some(device.address) && event.node_name == *node);
    format!("{facts}\n\n{}", events(&own.cloned().collect::<Vec<_>>(), NodeColumn::Hidden, width))
}

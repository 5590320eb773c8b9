//! Firmware versions.

use std::collections::BTreeMap;

use defib_common::{resources::Device, text::listed};

use super::{NodeColumn, or_dash, table, table_of_nodes};

/// A table of the cards, then one of how many cards run each version, which shows up an odd one out.
pub fn firmware(devices: &[Device]) -> String {
    let Some(first) = devices.first() else { return super::devices(devices) };
    let row = |device: &Device| {
        let versions = device.firmware.iter().map(|(part, version)| format!("{part} {version}"));
        let versions = listed(versions.chain(device.firmware_message.iter().map(|why| format!("({why})"))));
        let versions = Some(versions).filter(|versions| !versions.is_empty());
        [or_dash(device.node_name.as_ref()), device.address.to_string(), device.model.clone(), or_dash(versions)]
    };
    let cards =
        table_of_nodes(NodeColumn::for_device(first), ["NODE", "DEVICE", "MODEL", "FIRMWARE"], devices.iter().map(row));
    let mut counts = BTreeMap::<_, usize>::new();
    for device in devices {
        for version in &device.firmware {
            *counts.entry((&device.model, version)).or_default() += 1;
        }
    }
    if counts.is_empty() {
        return cards;
    }
    let totals = counts
        .into_iter()
        .map(|((model, (part, version)), count)| [model.clone(), part.clone(), version.clone(), count.to_string()]);
    format!("{cards}\n\n{}", table(Some(["MODEL", "PART", "VERSION", "CARDS"]), totals))
}

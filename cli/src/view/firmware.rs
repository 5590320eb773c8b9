//! Firmware versions.

use std::collections::BTreeMap;

use defib_common::{resources::Device, text::listed};

use super::{NodeColumn, or_dash, table, table_of_nodes};

/// A table of the cards, then one of how many cards run each version. A version is an outlier if more cards of its
/// model run another.
pub fn firmware(devices: &[Device]) -> String {
    let Some(first) = devices.first() else { return super::devices(devices, super::Width::Narrow) };
    let mut counts = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for device in devices {
        for (part, version) in &device.firmware {
            *counts.entry((&device.model, part)).or_default().entry(version).or_default() += 1;
        }
    }
    let marked = |model: &String, part: &String, version: &String| {
        let versions = &counts[&(model, part)];
        let is_outlier = versions.values().any(|count| *count > versions[version]);
        if is_outlier { format!("{version} (outlier)") } else { version.clone() }
    };
    let row = |device: &Device| {
        let versions =
            device.firmware.iter().map(|(part, version)| format!("{part} {}", marked(&device.model, part, version)));
        let versions = listed(versions.chain(device.firmware_message.iter().map(|why| format!("({why})"))));
        let versions = Some(versions).filter(|versions| !versions.is_empty());
        [or_dash(device.node_name.as_ref()), device.address.to_string(), device.model.clone(), or_dash(versions)]
    };
    let cards =
        table_of_nodes(NodeColumn::for_device(first), ["NODE", "DEVICE", "MODEL", "FIRMWARE"], devices.iter().map(row));
    if counts.is_empty() {
        return cards;
    }
    let mut totals = Vec::new();
    for (&(model, part), versions) in &counts {
        for (version, count) in versions {
            totals.push([model.clone(), part.clone(), marked(model, part, version), count.to_string()]);
        }
    }
    format!("{cards}\n\n{}", table(Some(["MODEL", "PART", "VERSION", "CARDS"]), totals))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn card(model: &str, vbios: &str) -> Device {
        let id = "0x10de";
        serde_json::from_value(json!({
            "address": "0000:18:00.0", "vendorId": id, "deviceId": id, "subVendorId": id, "subDeviceId": id,
            "model": model, "health": "healthy", "firmware": {"VBIOS": vbios},
        }))
        .unwrap()
    }

    #[test]
    fn only_a_version_that_fewer_cards_of_its_model_run_is_an_outlier() {
        let cards = [("H100", "96.2"), ("H100", "96.2"), ("H100", "96.1"), ("A100", "92.1"), ("A100", "92.2")];
        let shown = firmware(&cards.map(|(model, vbios)| card(model, vbios)));
        assert_eq!(shown.matches("96.1 (outlier)").count(), 2, "{shown}");
        assert_eq!(shown.matches("(outlier)").count(), 2, "{shown}");
    }
}

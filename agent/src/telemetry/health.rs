//! The metrics of the cards' counters and sensors, and of the health checks' findings.

use defib_common::{
    PciAddress,
    resources::{HealthCause, NodeStatus},
};
use defib_signatures::health::CardHealth;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::metrics::{Labels, labels};

pub fn register_readings(registry: &mut Registry, cards: &[(PciAddress, CardHealth)]) {
    let errors = Family::<Labels, Counter>::default();
    let temperatures = Family::<Labels, Gauge>::default();
    let lanes = Family::<Labels, Gauge>::default();
    for (device, card) in cards {
        let mut counts = vec![
            ("pcie-corrected", card.pcie_corrected.total),
            ("ras-corrected", card.memory_corrected.total),
            ("ras-uncorrected", card.memory_uncorrected.unwrap_or(0)),
            ("engine-reset", card.engine_resets.total),
        ];
        for (kind, counter) in [
            ("pcie-replay", &card.pcie_replays),
            ("nvlink-retry", &card.fabric_retries),
            ("nvlink-crc", &card.fabric_crc_errors),
        ] {
            if counter.has_been_read() {
                counts.push((kind, counter.total));
            }
        }
        for (kind, count) in counts {
            errors.get_or_create(&labels([("device", device), ("kind", &kind)])).inc_by(count);
        }
        for (part, is_memory) in [("core", false), ("memory", true)] {
            if let Some(hottest) = card.hottest(is_memory) {
                temperatures.get_or_create(&labels([("device", device), ("part", &part)])).set(hottest);
            }
        }
        if let Some(width) = card.link_width {
            lanes.get_or_create(&labels([("device", device)])).set(width.into());
        }
    }
    registry.register("device_errors", "Errors that raise no event by themselves, by kind", errors);
    registry.register(
        "device_temperature_celsius",
        "The hottest sensor of each part, while the device is awake",
        temperatures,
    );
    registry.register("device_link_width", "Lanes between the card and its port", lanes);
}

pub fn register_findings(registry: &mut Registry, status: &NodeStatus) {
    let degraded = Family::<Labels, Gauge>::default();
    let parts = Family::<Labels, Gauge>::default();
    // The causes that any card can have are always listed. The rest are many, and are listed only while they are found.
    for device in &status.devices {
        for cause in HealthCause::KNOWN.iter().filter(|cause| **cause <= HealthCause::HostSetup) {
            degraded.get_or_create(&labels([("device", &device.address), ("cause", cause)])).set(0);
        }
    }
    // A card that awaits its part must page nobody.
    let returned = status.open_events().filter(|event| event.ticket.is_some());
    let returned: Vec<_> = returned.filter_map(|event| event.place()).collect();
    for finding in status.findings.iter().filter(|finding| !returned.contains(&finding.part)) {
        if finding.cause.is_of_card() {
            degraded.get_or_create(&labels([("device", &finding.part), ("cause", &finding.cause)])).set(1);
        } else {
            // The encoder escapes nothing, and a sensor's name comes from the BMC.
            let part = finding.part.replace(['"', '\\'], "_");
            parts.get_or_create(&labels([("part", &part), ("cause", &finding.cause)])).set(1);
        }
    }
    let unwatched = Family::<Labels, Gauge>::default();
    for source in &status.unwatched {
        unwatched.get_or_create(&labels([("source", &source.source)])).set(1);
    }
    registry.register("device_degraded", "1 for each cause that makes a device degraded", degraded);
    registry.register("host_part_degraded", "1 for each finding about a port or another part of the host", parts);
    registry.register("health_source_unwatched", "1 for each health source that cannot be read", unwatched);
}

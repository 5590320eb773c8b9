//! The counters and sensors by which a card shows that it is wearing out. A driver may take long to answer for them.

use crate::{
    host::{Host, attribute},
    pci::{self, DeviceInfo, Function},
};

/// What cannot be read is absent, which is no sign of anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthSample {
    /// On the card and at both ends of its link.
    pub pcie_corrected: Option<u64>,
    pub memory_corrected: Option<u64>,
    pub memory_uncorrected: Option<u64>,
    pub link_width: Option<u8>,
    pub sensors: Vec<Sensor>,
}

/// In degrees Celsius.
#[derive(Clone, Debug, PartialEq)]
pub struct Sensor {
    pub is_memory: bool,
    pub degrees: i64,
    /// Where its driver says that it is too hot.
    pub critical: Option<i64>,
}

fn count(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

fn total(counts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    counts.flatten().reduce(u64::saturating_add)
}

fn names_in(host: &dyn Host, folder: &str) -> impl Iterator<Item = String> + use<> {
    host.list(folder).unwrap_or_default().into_iter().map(|entry| entry.name)
}

impl HealthSample {
    /// Of a card that sleeps, or that a guest owns, only the kernel's own counters are read.
    pub fn read(host: &dyn Host, device: &DeviceInfo) -> Self {
        let (address, card) = (device.address(), &device.card);
        let on_link = [&address].into_iter().chain(&card.own_bridges).chain(card.ports.first());
        let corrected = |&at| count(&host.read(&attribute(at, "aer_dev_correctable")).ok()?, "TOTAL_ERR_COR");
        let sample = Self { pcie_corrected: total(on_link.map(corrected)), ..Self::default() };
        if !Function::is_awake(host, address) || device.function.is_passed_through() {
            return sample;
        }
        let folder = attribute(address, "ras");
        let blocks = names_in(host, &folder).filter(|name| name.ends_with("_err_count"));
        let blocks: Vec<_> = blocks.filter_map(|name| host.read(&format!("{folder}/{name}")).ok()).collect();
        Self {
            memory_corrected: total(blocks.iter().map(|block| count(block, "ce:"))),
            memory_uncorrected: total(blocks.iter().flat_map(|block| [count(block, "ue:"), count(block, "de:")])),
            link_width: pci::link(host, card.edge).map(|link| link.width),
            sensors: sensors(host, &attribute(address, "hwmon")),
            ..sample
        }
    }
}

fn sensors(host: &dyn Host, folder: &str) -> Vec<Sensor> {
    let read = |sensor: String| {
        let file = |ending: &str| host.read(&format!("{sensor}_{ending}")).ok();
        // A sensor that is not fitted reads as nonsense.
        let degrees =
            |ending| Some(file(ending)?.parse::<i64>().ok()? / 1000).filter(|degrees| (1..200).contains(degrees));
        let is_memory = file("label").is_some_and(|label| label.starts_with("vram") || label.starts_with("mem"));
        Some(Sensor { is_memory, degrees: degrees("input")?, critical: degrees("crit") })
    };
    let chips = names_in(host, folder).map(|chip| format!("{folder}/{chip}"));
    let inputs = chips.flat_map(|chip| {
        names_in(host, &chip).filter(|name| name.starts_with("temp")).map(move |name| format!("{chip}/{name}"))
    });
    inputs.filter_map(|input| read(input.strip_suffix("_input")?.into())).collect()
}

//! The temperatures that a card's driver publishes through hwmon.

use defib_common::PciAddress;
use defib_signatures::health::Sensor;

use crate::{
    detect::sources::names_in,
    host::{Host, attribute},
};

/// The folder of each of the card's hwmon chips.
pub fn chips(host: &dyn Host, address: PciAddress) -> Vec<String> {
    let folder = attribute(address, "hwmon");
    names_in(host, &folder).iter().map(|chip| format!("{folder}/{chip}")).collect()
}

pub fn sensors(host: &dyn Host, address: PciAddress) -> Vec<Sensor> {
    let mut sensors = Vec::new();
    for chip in chips(host, address) {
        for file in names_in(host, &chip) {
            if let Some(sensor) = file.strip_suffix("_input").filter(|sensor| sensor.starts_with("temp")) {
                sensors.extend(read_sensor(host, &format!("{chip}/{sensor}")));
            }
        }
    }
    sensors
}

/// `prefix` is what the paths of the sensor's files begin with, such as `.../hwmon3/temp1`.
fn read_sensor(host: &dyn Host, prefix: &str) -> Option<Sensor> {
    let file = |ending: &str| host.read(&format!("{prefix}_{ending}")).ok();
    // A sensor that is not fitted reads as nonsense.
    let degrees = |ending| Some(file(ending)?.parse::<i64>().ok()? / 1000).filter(|degrees| (1..200).contains(degrees));
    let is_memory = file("label").is_some_and(|label| label.starts_with("vram") || label.starts_with("mem"));
    Some(Sensor { is_memory, degrees: degrees("input")?, critical: degrees("crit") })
}

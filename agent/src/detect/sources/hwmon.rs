//! The temperatures that a card's driver publishes through hwmon.

use super::{HealthSample, HealthSource, names_in};
use crate::{
    host::{Host, attribute},
    pci::DeviceInfo,
};

pub struct Temperatures;

/// One temperature sensor, in degrees Celsius.
#[derive(Clone, Debug, PartialEq)]
pub struct Sensor {
    pub is_memory: bool,
    pub degrees: i64,
    /// The temperature at which the driver calls the card too hot.
    pub critical: Option<i64>,
}

impl HealthSource for Temperatures {
    fn read(&self, host: &dyn Host, device: &DeviceInfo, sample: &mut HealthSample) {
        let folder = attribute(device.address(), "hwmon");
        for chip in names_in(host, &folder) {
            for file in names_in(host, &format!("{folder}/{chip}")) {
                if let Some(sensor) = file.strip_suffix("_input").filter(|sensor| sensor.starts_with("temp")) {
                    sample.sensors.extend(read_sensor(host, &format!("{folder}/{chip}/{sensor}")));
                }
            }
        }
    }
}

/// `prefix` is what the paths of the sensor's files begin with, such as `.../hwmon3/temp1`.
fn read_sensor(host: &dyn Host, prefix: &str) -> Option<Sensor> {
    let file = |ending: &str| host.read(&format!("{prefix}_{ending}")).ok();
    // A sensor that is not fitted reads as nonsense.
    let degrees = |ending| Some(file(ending)?.parse::<i64>().ok()? / 1000).filter(|degrees| (1..200).contains(degrees));
    let is_memory = file("label").is_some_and(|label| label.starts_with("vram") || label.starts_with("mem"));
    Some(Sensor { is_memory, degrees: degrees("input")?, critical: degrees("crit") })
}

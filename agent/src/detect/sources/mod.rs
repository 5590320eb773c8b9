//! The counters and sensors by which a card shows that it is wearing out. Each file here reads one source of them.
//!
//! A source only reads. `Degradation` judges what was read.

mod aer;
mod hwmon;
mod link;
mod ras;

pub use self::hwmon::Sensor;
use crate::{
    host::Host,
    pci::{DeviceInfo, Function},
};

const SOURCES: &[&dyn HealthSource] = &[&ras::RasCounters, &link::LinkWidth, &hwmon::Temperatures, &aer::AerCounters];

/// One source of counters or sensors. Sources are read off the main thread, one card to a thread, since a driver may
/// take long to answer or never do so.
trait HealthSource {
    /// Fills in this source's fields of `sample`.
    fn read(&self, host: &dyn Host, device: &DeviceInfo, sample: &mut HealthSample);

    /// Whether a reading reaches the card. Such a source is skipped while the card sleeps or a guest owns it.
    fn touches_device(&self) -> bool {
        true
    }
}

/// One reading of a card. What could not be read is absent, which is no sign of anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthSample {
    /// Corrected PCIe errors, on the card and at both ends of its link.
    pub pcie_corrected: Option<u64>,
    pub memory_corrected: Option<u64>,
    pub memory_uncorrected: Option<u64>,
    pub link_width: Option<u8>,
    pub sensors: Vec<Sensor>,
}

impl HealthSample {
    pub fn read(host: &dyn Host, device: &DeviceInfo) -> Self {
        let may_touch = Function::is_awake(host, device.address()) && !device.function.is_passed_through();
        let mut sample = Self::default();
        for source in SOURCES {
            if may_touch || !source.touches_device() {
                source.read(host, device, &mut sample);
            }
        }
        sample
    }
}

/// The number after `key`, in a sysfs file that has one counter on each line.
fn counter(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

/// The sum of the counters that could be read. Absent if none could.
fn total(counters: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    counters.flatten().reduce(u64::saturating_add)
}

fn names_in(host: &dyn Host, folder: &str) -> impl Iterator<Item = String> + use<> {
    host.list(folder).unwrap_or_default().into_iter().map(|entry| entry.name)
}

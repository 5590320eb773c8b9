//! The state and the critical warnings of the host's NVMe disks.

use std::sync::atomic::AtomicBool;

use defib_common::{PciAddress, resources::HealthCause, text::listed};
use defib_signatures::health::Part;

use super::{Context, HealthSource, Sample, names_in};
use crate::host::{DeviceNode, Host, attribute};

const CONTROLLERS: &str = "/sys/class/nvme";
/// What each bit of the SMART log's critical warning means, from the lowest.
const WARNINGS: [&str; 6] = [
    "is running out of spare blocks",
    "is too hot or too cold",
    "is no longer reliable",
    "has become read-only",
    "has lost the backup of its cache",
    "has a read-only persistent memory region",
];
const TEMPERATURE_WARNING: u8 = 1 << 1;

pub struct Disks;

impl HealthSource for Disks {
    fn sample(&mut self, host: &dyn Host, _: &Context, _: &AtomicBool) -> Sample {
        let mut sample = Sample::default();
        for name in names_in(host, CONTROLLERS) {
            let file = |file: &str| host.read(&format!("{CONTROLLERS}/{name}/{file}")).unwrap_or_default();
            // A controller on a fabric has no PCI address. Names change from boot to boot, and addresses do not.
            let Ok(address) = file("address").parse::<PciAddress>() else { continue };
            if host.exists(&attribute(address, "physfn")) {
                continue;
            }
            let problem = match (file("state").as_str(), node(&name, &file("dev"))) {
                ("dead", _) => Some("is dead; replace it".into()),
                ("live", Some(node)) => match host.nvme_critical_warning(&node) {
                    Ok(bits) => describe(bits),
                    Err(error) => {
                        sample.unwatched = Some(format!("the critical warnings of NVMe disks are not read: {error}"));
                        continue;
                    }
                },
                // The kernel is resetting or removing the controller.
                _ => continue,
            };
            let problem = problem.map(|problem| format!("disk {name}, serial {}, {problem}", file("serial")));
            sample.verdicts.push(Part::host(&format!("disk {address}")).verdict(HealthCause::Disk, problem));
        }
        sample
    }
}

/// `numbers` is the controller's `dev` file.
fn node(name: &str, numbers: &str) -> Option<DeviceNode> {
    let (major, minor) = numbers.split_once(':')?;
    Some(DeviceNode { path: format!("/dev/{name}"), major: major.parse().ok()?, minor: minor.parse().ok()? })
}

fn describe(bits: u8) -> Option<String> {
    let warnings: Vec<_> = (0..).zip(WARNINGS).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, text)| text).collect();
    let advice = if bits == TEMPERATURE_WARNING { "check its cooling" } else { "replace it" };
    (!warnings.is_empty()).then(|| format!("{}; {advice}", listed(warnings)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_warning_but_heat_calls_for_a_new_disk_and_a_reserved_bit_for_nothing() {
        assert_eq!([describe(0), describe(0x80)], [None, None]);
        assert_eq!(describe(2).unwrap(), "is too hot or too cold; check its cooling");
        assert_eq!(describe(9).unwrap(), "is running out of spare blocks, has become read-only; replace it");
    }
}

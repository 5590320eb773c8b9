//! Stands in for mstflint. Like it, `-y` agrees to a downgrade too.

use defib_common::PciAddress;

use super::{
    firmware::Image,
    machine::Machine,
    tools::{Quirk, Said, value},
};

fn line(key: &str, text: &str) -> String {
    format!("{:<23}{text}\n", format!("{key}:"))
}

impl Machine {
    /// The card's ports share one flash chip.
    pub fn ports(&self, named: Option<&str>) -> Vec<PciAddress> {
        let card = named.and_then(|address| address.parse::<PciAddress>().ok()).map(PciAddress::device);
        let is_its = |address: &PciAddress| {
            Some(address.device()) == card
                && self.functions[address].class >> 16 == 2
                && self.functions[address].physical.is_none()
        };
        self.listed().filter(is_its).collect()
    }

    pub fn mstflint(&mut self, arguments: &[&str]) -> Said {
        let (device, path) = (value(arguments, "-d"), value(arguments, "-i"));
        let (ports, image) = (self.ports(device), path.and_then(Image::read));
        match (arguments.last().copied(), ports.first(), &image) {
            (Some("--version"), ..) => (0, "mstflint, mstflint 4.21.0. Git SHA Hash: N/A".into()),
            (_, _, None) if path.is_some() => (1, "-E- Cannot open Image: Invalid Image signature.".into()),
            (_, None, _) if device.is_some() => (1, "-E- Cannot open Device: No such file or directory".into()),
            (Some("query"), None, Some(image)) => (0, line("Image type", "FS4") + &line("FW Version", &image.version)),
            (Some("query"), Some(port), None) => {
                let chip = &self.functions[port].chip;
                let (running, on_flash) = (chip.version("NIC"), chip.staged_version("NIC"));
                let differing =
                    on_flash.filter(|version| *version != running).map(|_| line("FW Version(Running)", running));
                (0, line("FW Version", on_flash.unwrap_or(running)) + &differing.unwrap_or_default())
            }
            (Some("burn"), Some(_), Some(_)) if !arguments.contains(&"-y") || self.has_quirk(Quirk::IgnoresYes) => {
                (7, "-E- Aborted by user".into())
            }
            (Some("burn"), Some(_), Some(image)) => {
                let mut is_taken = true;
                for port in ports.iter().filter(|_| self.tools.quirk != Some(Quirk::Pretends)).collect::<Vec<_>>() {
                    self.update(*port, |port| is_taken &= port.chip.flash("NIC", image));
                }
                match is_taken {
                    true => (0, "Restoring signature                     - OK\n-I- To load new FW run mstfwreset or reboot machine.".into()),
                    false => (1, "-E- PSID mismatch. The PSID on flash differs from the PSID in the given image.".into()),
                }
            }
            _ => (1, "-E- Invalid command".into()),
        }
    }
}

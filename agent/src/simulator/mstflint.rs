//! Stands in for mstflint. As with the real tool, `-y` agrees to a downgrade too.

use defib_common::PciAddress;

use super::{
    firmware::Image,
    machine::Machine,
    tools::{Quirk, ToolOutput, flag_value},
};

/// What `query full` says of a BlueField-3.
const DESCRIPTION: &str = "NVIDIA BlueField-3 B3220 P-Series FHHL DPU; 200GbE (default mode) / NDR200 IB; Dual-port \
                           QSFP112; 16 Arm cores; 32GB on-board DDR; integrated BMC; Crypto Enabled";

/// A line of the output of `query`.
fn line(key: &str, text: &str) -> String {
    format!("{:<23}{text}\n", format!("{key}:"))
}

impl Machine {
    /// The network functions of the card at the address `named`. A card's ports share one flash chip.
    pub fn network_ports(&self, named: Option<&str>) -> Vec<PciAddress> {
        let card = named.and_then(|address| address.parse::<PciAddress>().ok()).map(PciAddress::device);
        let is_port_of_card = |address: &PciAddress| {
            Some(address.device()) == card
                && self.functions[address].class >> 16 == 2
                && self.functions[address].physical.is_none()
        };
        self.listed().filter(is_port_of_card).collect()
    }

    pub fn mstflint(&mut self, arguments: &[&str]) -> ToolOutput {
        let device = flag_value(arguments, "-d");
        let path = flag_value(arguments, "-i");
        let ports = self.network_ports(device);
        let image = path.and_then(Image::read);
        match (arguments.last().copied(), ports.first(), &image) {
            (Some("--version"), ..) => (0, "mstflint, mstflint 4.21.0. Git SHA Hash: N/A".into()),
            (_, _, None) if path.is_some() => (1, "-E- Cannot open Image: Invalid Image signature.".into()),
            (_, None, _) if device.is_some() => (1, "-E- Cannot open Device: No such file or directory".into()),
            (Some("query"), None, Some(image)) => (0, line("Image type", "FS4") + &line("FW Version", &image.version)),
            (Some("query"), Some(port), None) => {
                let chip = &self.functions[port].chip;
                let running = chip.version("NIC");
                let on_flash = chip.staged_version("NIC").unwrap_or(running);
                let mut output = line("FW Version", on_flash);
                if on_flash != running {
                    output += &line("FW Version(Running)", running);
                }
                (0, output)
            }
            (Some("full"), Some(_), None) => (0, line("Description", DESCRIPTION)),
            (Some("burn"), Some(_), Some(_)) if !arguments.contains(&"-y") || self.has_quirk(Quirk::IgnoresYes) => {
                (7, "-E- Aborted by user".into())
            }
            (Some("burn"), Some(_), Some(image)) => {
                let mut is_accepted = true;
                if !self.has_quirk(Quirk::Pretends) {
                    for &port in &ports {
                        self.update(port, |port| is_accepted &= port.chip.flash("NIC", image));
                    }
                }
                if is_accepted {
                    let output = "Restoring signature                     - OK\n\
                                  -I- To load new FW run mstfwreset or reboot machine.";
                    (0, output.into())
                } else {
                    (1, "-E- PSID mismatch. The PSID on flash differs from the PSID in the given image.".into())
                }
            }
            _ => (1, "-E- Invalid command".into()),
        }
    }
}

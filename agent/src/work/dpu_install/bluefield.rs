//! Recognises BlueField cards, and finds the rshim device and the reset tool through which the host reaches them.

use defib_common::{PciAddress, resources::DeviceIds};

use crate::host::{Host, JobState, rshim::Misc};

const MELLANOX_VENDOR_ID: u16 = 0x15b3;
/// The device ids of the network functions of BlueField-2, 3 and 3 Lx. rshim has no id for a later model.
const NETWORK_IDS: [u16; 3] = [0xa2d6, 0xa2dc, 0xa2d9];
/// The firmware reset tool under NVIDIA's name, then under its open-source name.
const RESET_TOOLS: [&str; 2] = ["mlxfwreset", "mstfwreset"];

/// Whether the function is a BlueField's first port, which stands for the whole card.
pub fn is_card(address: PciAddress, ids: &DeviceIds) -> bool {
    ids.vendor_id.0 == MELLANOX_VENDOR_ID
        && NETWORK_IDS.contains(&ids.device_id.0)
        && address.to_string().ends_with(".0")
}

pub fn reset_tool(host: &dyn Host) -> Result<&'static str, String> {
    let found = RESET_TOOLS.into_iter().find(|program| host.check_tool(program, None).is_ok());
    found.ok_or_else(|| "a warm reboot needs mlxfwreset or mstfwreset on PATH or under a --tool-root".into())
}

/// The name of the card's rshim device. Fails if an install could not go through that device. This call may block.
pub fn find_rshim(host: &dyn Host, card: PciAddress) -> Result<String, String> {
    if host.job().is_ok_and(|job| job.is_some_and(|job| job.state == JobState::Running)) {
        return Err("a flash is still running on this host".into());
    }
    let names = host
        .list("/dev")
        .unwrap_or_default()
        .into_iter()
        .map(|entry| entry.name)
        .filter(|name| name.starts_with("rshim"));
    let mut devices = names.filter_map(|name| Some((host.read_rshim(&name).ok()?, name)));
    let missing = || {
        format!("no rshim device belongs to {card}; start the rshim service, and turn off the one on the card's BMC")
    };
    let (text, name) = devices.find(|(text, _)| Misc(text).belongs_to(card)).ok_or_else(missing)?;
    if Misc(&text).value("DROP_MODE").is_some_and(|mode| mode.starts_with('1')) {
        Err(format!("{name} is in drop mode, so the BMC of {card} may own it; give it to the host"))
    } else if Misc(&text).value("BF_MODE") == Some("NIC mode") {
        Err(format!("{card} is in NIC mode; put it in DPU mode with mlxconfig, and power-cycle the host"))
    } else {
        Ok(name)
    }
}

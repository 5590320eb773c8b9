//! Sets up the host's side of a card's network: enables the VFs, and puts the first VF in a bridge. A boot undoes both.

use std::time::Duration;

use defib_common::{PciAddress, resources::HostNetwork};

use crate::host::{Control, Grant, Host, attribute};

/// How long the `ip` command may run.
const IP_LIMIT: Duration = Duration::from_secs(30);
/// The bit of an interface's `flags` that says that the interface is up.
const IFF_UP: u32 = 1;

fn bridge_file(network: &HostNetwork, name: &str) -> String {
    format!("/sys/class/net/{}/{name}", network.bridge)
}

/// Checks what can be known before an install: that the bridge exists, and that the host has `ip`.
pub fn check(host: &dyn Host, network: &HostNetwork) -> Result<(), String> {
    if network.vf_count == 0 {
        Ok(())
    } else if host.exists(&bridge_file(network, "bridge")) {
        host.check_tool("ip", None).map_err(|error| error.to_string())
    } else {
        Err(format!("the host has no bridge {}; create it, or set hostNetwork.numVFs to 0", network.bridge))
    }
}

/// Sets up the VFs and the bridge port, and returns the evidence. Only what is missing is added: a port that has VFs
/// keeps them.
pub fn set_up(host: &dyn Host, grant: &Grant, ports: &[PciAddress], network: &HostNetwork) -> Result<String, String> {
    let first = match ports.first() {
        Some(&first) if network.vf_count > 0 => first,
        _ => return Ok("the host's network is left alone".into()),
    };
    check(host, network)?;
    for &port in ports {
        let read_number = |name| host.read(&attribute(port, name)).ok().and_then(|text| text.parse::<u16>().ok());
        let max_vfs = read_number("sriov_totalvfs").unwrap_or(0);
        if read_number("sriov_numvfs").is_some_and(|count| count > 0) || (max_vfs == 0 && port != first) {
            continue;
        }
        if max_vfs < network.vf_count {
            return Err(format!(
                "{port} allows {max_vfs} VFs, not {}; set SRIOV_EN and NUM_OF_VFS in the flavor's nvconfig",
                network.vf_count
            ));
        }
        let written = host.write(grant, Control::Device(port, "sriov_numvfs"), &network.vf_count.to_string());
        written.map_err(|error| format!("the VFs of {port} cannot be enabled: {error}"))?;
    }
    let folder = attribute(first, "virtfn0/net");
    let mut interfaces = host.list(&folder).unwrap_or_default();
    let name = interfaces.pop().ok_or_else(|| format!("the first VF of {first} has no interface"))?.name;
    let mtu = host
        .read(&bridge_file(network, "mtu"))
        .map_err(|error| format!("{} cannot be read: {error}", network.bridge))?;
    let is_in_place = || {
        let read_interface = |file| host.read(&format!("{folder}/{name}/{file}")).unwrap_or_default();
        let is_up = u32::from_str_radix(read_interface("flags").trim_start_matches("0x"), 16)
            .is_ok_and(|flags| flags & IFF_UP != 0);
        is_up
            && read_interface("mtu") == mtu
            && host.link_name(&format!("{folder}/{name}/master")).is_ok_and(|master| master == network.bridge)
    };
    if !is_in_place() {
        let arguments = ["link", "set", "dev", &name, "mtu", &mtu, "master", &network.bridge, "up"];
        let exit = host.run_tool(grant, "ip", &arguments, IP_LIMIT).map_err(|error| format!("ip: {error}"))?;
        if !is_in_place() {
            return Err(format!("{name} is not up in {}, and ip {exit}", network.bridge));
        }
    }
    Ok(format!("{name} is in {}", network.bridge))
}

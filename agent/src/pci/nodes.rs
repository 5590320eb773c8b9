//! The device nodes through which a process can hold a function.

use std::io;

use defib_common::PciAddress;

use super::Function;
use crate::{
    host::{DEVICES, DeviceNode, Host, attribute},
    vendor,
};

/// How many folders below a function are searched. The deepest known node is an I2C adapter's:
/// `i2c_designware.N/i2c-N/i2c-dev/i2c-N`.
const MAX_DEPTH: usize = 6;

/// The function's DRM, MEI, I2C, sound and VFIO nodes, and any other that sysfs or its vendor knows of.
pub fn device_nodes(host: &dyn Host, function: &Function) -> io::Result<Vec<DeviceNode>> {
    let mut nodes = Vec::new();
    collect(host, &format!("{DEVICES}/{}", function.address), MAX_DEPTH, &mut nodes)?;
    // A virtual machine holds the IOMMU group's node, not the device's.
    if function.is_passed_through()
        && let Ok(group) = host.link_name(&attribute(function.address, "iommu_group"))
    {
        for name in [format!("noiommu-{group}"), group] {
            nodes.extend(node_of(host, &format!("/sys/class/vfio/{name}")));
        }
    }
    if let Some(vendor) = vendor::of(&function.ids) {
        nodes.extend(vendor.extra_nodes(host, function));
    }
    nodes.sort_by(|a, b| a.path.cmp(&b.path));
    nodes.dedup();
    Ok(nodes)
}

fn collect(host: &dyn Host, folder: &str, depth: usize, nodes: &mut Vec<DeviceNode>) -> io::Result<()> {
    let entries = match host.list(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let is_skipped =
            matches!(entry.name.as_str(), "power" | "msi_irqs") || entry.name.parse::<PciAddress>().is_ok();
        if entry.is_folder && depth > 0 && !is_skipped {
            collect(host, &format!("{folder}/{}", entry.name), depth - 1, nodes)?;
        } else if entry.name == "dev" {
            nodes.extend(node_of(host, folder));
        }
    }
    Ok(())
}

/// The device node that a sysfs folder's `uevent` file describes.
pub fn node_of(host: &dyn Host, folder: &str) -> Option<DeviceNode> {
    let uevent = host.read(&format!("{folder}/uevent")).ok()?;
    let value = |key| uevent.lines().find_map(|line| line.strip_prefix(key));
    Some(DeviceNode {
        path: format!("/dev/{}", value("DEVNAME=")?),
        major: value("MAJOR=")?.parse().ok()?,
        minor: value("MINOR=")?.parse().ok()?,
    })
}

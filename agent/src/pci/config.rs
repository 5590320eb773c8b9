//! What only config space can tell. Every read here wakes the function, and needs root past the first 64 bytes.

use std::io;

use defib_common::PciAddress;

use crate::host::{Host, attribute};

/// The offset of a bridge's Bridge Control register.
pub const BRIDGE_CONTROL: u16 = 0x3e;
/// The Secondary Bus Reset bit of the Bridge Control register.
pub const BUS_RESET: u16 = 0x40;
/// IORESOURCE_MEM.
const MEMORY: u64 = 0x200;

/// The start, end and flags of each BAR, as the kernel has assigned them. Reading them wakes nothing.
fn bars(host: &dyn Host, address: PciAddress) -> io::Result<Vec<[u64; 3]>> {
    let numbers = |line: &str| {
        let numbers = line.split(' ').filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        numbers.collect::<Vec<_>>().try_into().unwrap_or_default()
    };
    Ok(host.read(&attribute(address, "resource"))?.lines().take(6).map(numbers).collect())
}

/// The size in bytes of the largest memory BAR. On a GPU that is the window on its memory, which the driver enlarges if
/// the bridges above have room.
pub fn largest_bar(host: &dyn Host, address: PciAddress) -> Option<u64> {
    let assigned = bars(host, address).ok()?.into_iter().filter(|&[start, _, flags]| start != 0 && flags & MEMORY != 0);
    assigned.filter_map(|[start, end, _]| end.checked_sub(start)?.checked_add(1)).max()
}

/// Whether a physical function is on the bus. The `vendor` file is cached, and looks normal on a dead card.
pub fn answers(host: &dyn Host, address: PciAddress) -> io::Result<bool> {
    // A vendor id of 0001 is how a root port says "not ready yet".
    Ok(!matches!(host.read_config(address, 0)? as u16, 0xffff | 0x0001))
}

/// Whether the function still has the addresses that the kernel gave it. A reset that nobody restores from clears them,
/// such as the kernel's own after a fatal error: the function then answers, and its driver may even bind, but it is dead.
pub fn is_configured(host: &dyn Host, address: PciAddress) -> io::Result<bool> {
    /// IORESOURCE_PCI_FIXED and IORESOURCE_PCI_EA_BEI: the address does not come from the register.
    const NOT_IN_REGISTER: u64 = 0x30;
    const IS_64_BIT: u32 = 0x4;

    for (index, [start, _, flags]) in (0..).zip(bars(host, address)?) {
        if start != 0 && flags & (MEMORY | NOT_IN_REGISTER) == MEMORY {
            let low = host.read_config(address, 0x10 + 4 * index)?;
            let high = if low & IS_64_BIT == 0 { 0 } else { host.read_config(address, 0x14 + 4 * index)? };
            return Ok(low & !0xf != 0 || high != 0);
        }
    }
    Ok(true)
}

/// Whether Memory Space Enable is set in the function's Command register.
pub fn decodes_memory(host: &dyn Host, address: PciAddress) -> io::Result<bool> {
    Ok(host.read_config(address, 0x04)? & 0x2 != 0)
}

pub fn bridge_control(host: &dyn Host, bridge: PciAddress) -> io::Result<u16> {
    Ok((host.read_config(bridge, BRIDGE_CONTROL - 2)? >> 16) as u16)
}

/// Whether a port's slot is hot-pluggable and can really cut power. pciehp offers a `power` file either way.
pub fn has_power_controller(host: &dyn Host, port: PciAddress) -> io::Result<bool> {
    const EXPRESS: u8 = 0x10;
    const SLOT_IMPLEMENTED: u32 = 1 << 24;
    const SLOT_CAPABILITIES: u16 = 0x14;
    const POWER_CONTROLLER_AND_HOT_PLUG: u32 = 1 << 1 | 1 << 6;

    let mut offset = host.read_config(port, 0x34)? as u16 & 0xfc;
    // Config space has room for 48 capabilities, so a longer list is a loop.
    for _ in 0..48 {
        if offset < 0x40 {
            break;
        }
        let header = host.read_config(port, offset)?;
        if header as u8 == EXPRESS {
            let slot = host.read_config(port, offset + SLOT_CAPABILITIES)?;
            return Ok(
                header & SLOT_IMPLEMENTED != 0 && slot & POWER_CONTROLLER_AND_HOT_PLUG == POWER_CONTROLLER_AND_HOT_PLUG
            );
        }
        offset = (header >> 8) as u16 & 0xfc;
    }
    Ok(false)
}

/// The Device Serial Number capability, written as lspci writes it.
pub fn serial(host: &dyn Host, address: PciAddress) -> Option<String> {
    const SERIAL_NUMBER: u16 = 0x0003;

    let mut offset = 0x100;
    // The walk is bounded, since the list of extended capabilities may be a loop.
    for _ in 0..480 {
        let header = host.read_config(address, offset).ok().filter(|&header| header != u32::MAX)?;
        if header as u16 == SERIAL_NUMBER {
            let high = host.read_config(address, offset + 8).ok()?;
            let low = host.read_config(address, offset + 4).ok()?;
            let number = u64::from(high) << 32 | u64::from(low);
            if number == 0 || number == u64::MAX {
                return None;
            }
            return Some(number.to_be_bytes().map(|byte| format!("{byte:02x}")).join("-"));
        }
        offset = (header >> 20) as u16 & 0xffc;
        if offset < 0x100 {
            return None;
        }
    }
    None
}

//! Finds the OpenCL device at a PCI address. A device that does not give its whole address is never taken for the card.

use defib_common::PciAddress;
use opencl3::{
    device::{CL_DEVICE_TYPE_ALL, Device},
    error_codes::DLOPEN_RUNTIME_LOAD_FAILED,
    platform,
};

use super::Failure;

/// Of `cl_khr_pci_bus_info`: the domain, bus, device and function, as four words.
const PCI_BUS_INFO: u32 = 0x410f;
/// Of `cl_nv_device_attribute_query`: the domain, the bus, and the device times 8 plus the function.
const NVIDIA_ADDRESS: [u32; 3] = [0x400a, 0x4008, 0x4009];
/// Of `cl_amd_device_attribute_query`: a structure whose last three bytes are the bus, device and function.
const AMD_PCI_LOCATION: u32 = 0x4037;

pub fn find(card: PciAddress) -> Result<Device, Failure> {
    let platforms = platform::get_platforms().map_err(|error| {
        let missing = if error.0 == DLOPEN_RUNTIME_LOAD_FAILED { "libOpenCL.so.1" } else { "an OpenCL runtime" };
        Failure::Runtime(format!("{missing} cannot be loaded; install the OpenCL runtime of the card's vendor"))
    })?;
    let mut others = 0;
    for platform in platforms {
        let devices = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default().into_iter().map(Device::new);
        // A partition of an AMD GPU has its number in the function's place.
        let (on_card, elsewhere): (Vec<_>, Vec<_>) =
            devices.partition(|device| address_of(device).is_some_and(|address| address.device() == card.device()));
        others += elsewhere.len();
        match on_card[..] {
            [] => {}
            [only] if !only.name().unwrap_or_default().contains("MIG") => return Ok(only),
            _ => return Err(Failure::Runtime("the card is partitioned, and one partition would not prove it".into())),
        }
    }
    Err(Failure::Runtime(format!("no OpenCL device gives {card} as its PCI address; there are {others} others")))
}

fn address_of(device: &Device) -> Option<PciAddress> {
    let words = |key| {
        let bytes = device.get_data(key).ok()?;
        Some(bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect::<Vec<_>>())
    };
    if let Some(&[domain, bus, slot, function]) = words(PCI_BUS_INFO).as_deref() {
        return Some(PciAddress::new(domain, bus as u8, slot as u8, function as u8));
    }
    if let [Some(domain), Some(bus), Some(slot)] = NVIDIA_ADDRESS.map(|key| words(key)?.first().copied()) {
        return Some(PciAddress::new(domain, bus as u8, slot as u8 >> 3, slot as u8 & 7));
    }
    let [.., bus, slot, function] = device.get_data(AMD_PCI_LOCATION).ok()?[..] else { return None };
    only_amd_device_at(bus, slot, function)
}

/// ROCm gives no domain, so the address is known only if just one domain has a device of amdgpu's there.
fn only_amd_device_at(bus: u8, slot: u8, function: u8) -> Option<PciAddress> {
    let entries = std::fs::read_dir("/sys/bus/pci/drivers/amdgpu").ok()?.flatten();
    let suffix = format!(":{bus:02x}:{slot:02x}.0");
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let domains: Vec<_> = names.filter_map(|name| u32::from_str_radix(name.strip_suffix(&suffix)?, 16).ok()).collect();
    if let [domain] = domains[..] { Some(PciAddress::new(domain, bus, slot, function)) } else { None }
}

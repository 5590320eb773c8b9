//! Looks at a device for the faults that the kernel does not announce, or whose announcement was missed.

use std::io;

use defib_common::resources::EventReason;

use super::{Fault, Remedy};
use crate::{
    host::Host,
    pci::{self, Function},
    vendor,
};

/// How far a probe goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// The probe makes only a few sysfs reads.
    Quick,
    /// The probe may also open the device for a moment.
    Thorough,
}

/// Returns the fault that the device shows, if any.
///
/// An error means that the device's state is unknown, which is not a fault. A sleeping device is left asleep: a driver
/// does not suspend a device that it has declared wedged.
pub fn probe(host: &dyn Host, function: &Function, depth: Depth) -> io::Result<Option<Fault>> {
    // A guest resets its device as it pleases.
    if function.is_passed_through() {
        return Ok(None);
    }
    if function.is_in_flash_recovery() {
        return Ok(Some(Fault::survivability(format!(
            "the BlueField at {} is in flash-recovery mode",
            function.address
        ))));
    }
    let vendor = vendor::of(&function.ids);
    let is_awake = Function::is_awake(host, function.address);
    if is_awake && !pci::answers(host, function.address)? {
        return Ok(Some(Fault::lost(format!("config space of {} reads all ones", function.address))));
    }
    let vendor_fault = vendor.and_then(|vendor| vendor.probe(host, function));
    if vendor_fault.is_some() || !is_awake || depth == Depth::Quick {
        return Ok(vendor_fault);
    }
    // Require both signs of a reset, since on a few platforms a bus address of zero is a real one.
    if !pci::decodes_memory(host, function.address)? && !pci::is_configured(host, function.address)? {
        let text = format!("a reset has wiped the config space of {}", function.address);
        return Ok(Some(Fault { reason: EventReason::PciError, remedy: Remedy::Reset, text }));
    }
    vendor.map_or(Ok(None), |vendor| vendor.probe_open(host, function))
}

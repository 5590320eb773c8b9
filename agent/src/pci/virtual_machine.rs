//! Whether a port is emulated by a hypervisor.

use super::Function;
use crate::host::Host;

/// The PCI vendor ids of Red Hat, which QEMU uses, and of VMware.
const EMULATED_VENDORS: [u16; 2] = [0x1b36, 0x15ad];
/// X86_FEATURE_HYPERVISOR, as the processor's modalias lists it. /proc/cpuinfo is slow on a large host.
const HYPERVISOR_FEATURE: &str = "009F";

/// QEMU can also emulate Intel's and TI's ports, so every port of a virtual machine counts.
pub fn is_emulated(host: &dyn Host, port: Option<&Function>) -> bool {
    let modalias = host.read("/sys/devices/system/cpu/modalias").unwrap_or_default();
    let features = modalias.strip_prefix("cpu:type:x86,").and_then(|rest| rest.split_once(":feature:"));
    port.is_some_and(|port| EMULATED_VENDORS.contains(&port.ids.vendor_id.0))
        || features.is_some_and(|(_, features)| features.split(',').any(|feature| feature == HYPERVISOR_FEATURE))
        || host.read("/sys/class/dmi/id/sys_vendor").is_ok_and(|vendor| vendor == "QEMU")
}

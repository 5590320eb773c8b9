//! The kernel's counts of corrected PCIe errors, from Advanced Error Reporting. Reading them wakes nothing.

use super::{counter, total};
use crate::{
    host::{Host, attribute},
    pci::DeviceInfo,
};

/// The errors on the card and at both ends of its link.
pub fn corrected_errors(host: &dyn Host, device: &DeviceInfo) -> Option<u64> {
    let address = device.address();
    let card = &device.card;
    let on_link = [&address].into_iter().chain(&card.own_bridges).chain(card.ports.first());
    let corrected = |&function| counter(&host.read(&attribute(function, "aer_dev_correctable")).ok()?, "TOTAL_ERR_COR");
    total(on_link.map(corrected))
}

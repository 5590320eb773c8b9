//! The kernel's counts of corrected PCIe errors, from Advanced Error Reporting.

use super::{HealthSample, HealthSource, counter, total};
use crate::{
    host::{Host, attribute},
    pci::DeviceInfo,
};

pub struct AerCounters;

impl HealthSource for AerCounters {
    fn read(&self, host: &dyn Host, device: &DeviceInfo, sample: &mut HealthSample) {
        let address = device.address();
        let card = &device.card;
        let on_link = [&address].into_iter().chain(&card.own_bridges).chain(card.ports.first());
        let corrected =
            |&function| counter(&host.read(&attribute(function, "aer_dev_correctable")).ok()?, "TOTAL_ERR_COR");
        sample.pcie_corrected = total(on_link.map(corrected));
    }

    /// The kernel keeps these counters itself.
    fn touches_device(&self) -> bool {
        false
    }
}

//! Whether a kernel message about one PCI function concerns a given device.

use super::Signal;
use crate::pci::DeviceInfo;

#[derive(PartialEq)]
pub enum Relevance {
    /// The message is about the device, or about a port above it whose errors reach all below.
    Direct,
    /// The message is about another function of the same card: evidence, but no reason to reset the card.
    Incidental,
}

impl Relevance {
    /// Absent if the signal does not concern the device.
    pub fn of(signal: &Signal, device: &DeviceInfo) -> Option<Self> {
        let is_from_port_above = signal.reaches_below && device.card.bridges().any(|bridge| bridge == signal.address);
        if signal.address == device.address() || is_from_port_above {
            Some(Self::Direct)
        } else if device.card.endpoints.iter().any(|function| function.address == signal.address) {
            Some(Self::Incidental)
        } else {
            None
        }
    }
}

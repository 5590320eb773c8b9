//! How many lanes the PCIe link between the card and its slot has.

use super::{HealthSample, HealthSource};
use crate::{
    host::Host,
    pci::{self, DeviceInfo},
};

pub struct LinkWidth;

impl HealthSource for LinkWidth {
    fn read(&self, host: &dyn Host, device: &DeviceInfo, sample: &mut HealthSample) {
        sample.link_width = pci::link(host, device.card.edge).map(|link| link.width);
    }
}

//! amdgpu's RAS counters: corrected (`ce`), uncorrected (`ue`) and deferred (`de`) errors, in one file for each block.

use super::{HealthSample, HealthSource, counter, names_in, total};
use crate::{
    host::{Host, attribute},
    pci::DeviceInfo,
};

pub struct RasCounters;

impl HealthSource for RasCounters {
    fn read(&self, host: &dyn Host, device: &DeviceInfo, sample: &mut HealthSample) {
        let folder = attribute(device.address(), "ras");
        let files = names_in(host, &folder).filter(|name| name.ends_with("_err_count"));
        let blocks: Vec<_> = files.filter_map(|name| host.read(&format!("{folder}/{name}")).ok()).collect();
        sample.memory_corrected = total(blocks.iter().map(|block| counter(block, "ce:")));
        sample.memory_uncorrected =
            total(blocks.iter().flat_map(|block| [counter(block, "ue:"), counter(block, "de:")]));
    }
}

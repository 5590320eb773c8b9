//! What a repair must bring a device back to.

use defib_common::resources::HealthCause;
use serde::{Deserialize, Serialize};

use super::DeviceInfo;
use crate::host::DeviceNode;

/// The device as it was when it was last healthy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    pub link_width: Option<u8>,
    pub nodes: Vec<DeviceNode>,
    /// False only for a device that has had neither a driver nor a fault, and that no loaded driver should have taken.
    pub needs_driver: bool,
    /// The size of the device's largest memory BAR, in bytes.
    pub largest_bar: Option<u64>,
    /// The causes of the findings that a repair must cure. Only the baseline of an attempt or a check has any.
    #[serde(default)]
    pub causes: Vec<HealthCause>,
}

impl Baseline {
    /// Updates the baseline from a survey of the healthy device. A value that the survey could not read is kept.
    pub fn follow(&mut self, device: &DeviceInfo) {
        self.link_width = device.link.as_ref().map(|link| link.width).or(self.link_width);
        self.needs_driver |= device.function.driver.is_some();
        // Device nodes disappear a moment before the driver is unbound, so an empty list is not recorded.
        if device.function.driver.is_some() && !device.nodes.is_empty() {
            self.nodes = device.nodes.clone();
            self.largest_bar = device.largest_bar;
        }
    }

    /// The baseline that a repair must reach. After a fault it requires a driver, since only a driver can show that the
    /// fault is gone.
    pub fn after(&self, had_fault: bool) -> Self {
        Self { needs_driver: self.needs_driver || had_fault, ..self.clone() }
    }
}

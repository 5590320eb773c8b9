//! What a repair must bring a device back to.

use serde::{Deserialize, Serialize};

use super::DeviceInfo;
use crate::host::DeviceNode;

/// The device as it was when last well.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    pub link_width: Option<u8>,
    pub nodes: Vec<DeviceNode>,
    /// False only for a device that has had neither a driver nor a fault.
    pub needs_driver: bool,
    /// In bytes.
    pub largest_bar: Option<u64>,
}

impl Baseline {
    /// Takes in a look at the device while it is well. What that look could not see stays as it was.
    pub fn follow(&mut self, device: &DeviceInfo) {
        self.link_width = device.link.as_ref().map(|link| link.width).or(self.link_width);
        self.needs_driver |= device.function.driver.is_some();
        // Nodes go a moment before their driver does.
        if device.function.driver.is_some() && !device.nodes.is_empty() {
            self.nodes = device.nodes.clone();
            self.largest_bar = device.largest_bar;
        }
    }

    /// Only a driver can show that a fault is gone.
    pub fn after(&self, had_fault: bool) -> Self {
        Self { needs_driver: self.needs_driver || had_fault, ..self.clone() }
    }
}

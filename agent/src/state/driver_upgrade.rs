//! What the journal holds of a driver upgrade.

use std::collections::BTreeMap;

use defib_common::resources::DriverTask;
use serde::{Deserialize, Serialize};

use crate::pci::{Baseline, DeviceInfo};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverWork {
    pub run: String,
    /// As it was at the grant.
    pub task: DriverTask,
    pub before: DriverState,
}

/// The node before the first attempt, which every later one must bring back too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverState {
    /// The revision of the driver's pod that the node had.
    pub revision: Option<String>,
    /// Each loaded module's version and srcversion, as far as it has them.
    pub modules: BTreeMap<String, Vec<String>>,
    /// What a revision that failed has left loaded. It is no proof of the next, whose pod may not have begun to load.
    #[serde(default)]
    pub left_over: Option<BTreeMap<String, Vec<String>>>,
    /// The devices that were bound, and had no fault.
    pub devices: Vec<(DeviceInfo, Baseline)>,
}

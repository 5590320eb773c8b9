//! What the journal holds of a driver upgrade.

use std::collections::BTreeMap;

use defib_common::resources::DriverTask;
use serde::{Deserialize, Serialize};

use crate::pci::{Baseline, DeviceInfo};

/// What one attempt at a driver upgrade works on, and the state that the node must come back to. The check after a
/// failed upgrade uses it too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverWork {
    /// The `run` of the assignment, which tells one rollout from another of the same name.
    pub run: String,
    /// The task as it was at the grant.
    pub task: DriverTask,
    pub before: DriverState,
}

/// The node as it was before the first attempt. Every later attempt must bring back the same devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverState {
    /// The revision of the driver's pod that the node had.
    pub revision: Option<String>,
    /// Each loaded module's version and srcversion, as far as it has them.
    pub modules: BTreeMap<String, Vec<String>>,
    /// The modules that a failed revision has left loaded. They are no proof of the next revision, whose pod may not
    /// have begun to load its own.
    #[serde(default)]
    pub left_over: Option<BTreeMap<String, Vec<String>>>,
    /// The devices that were bound, and had no fault.
    pub devices: Vec<(DeviceInfo, Baseline)>,
}

//! What the journal holds of a running DPU install.

use std::path::PathBuf;

use defib_common::resources::{DpuHost, FlavorSpec, Installed};
use serde::{Deserialize, Serialize};

use crate::pci::{Baseline, DeviceInfo};

/// What an attempt installs, and on which of the node's BlueFields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DpuWork {
    /// The `run` of the assignment, which tells one rollout from another of the same name.
    pub run: String,
    pub cards: Vec<DpuCard>,
    pub wanted: Installed,
    pub file_name: String,
    pub image: PathBuf,
    pub flavor: FlavorSpec,
    pub host: DpuHost,
    pub has_custom_action: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DpuCard {
    pub name: String,
    pub device: DeviceInfo,
    pub baseline: Baseline,
}

//! What the journal holds of the host's network ports.

use std::collections::BTreeMap;

use defib_common::PciAddress;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The ports that have been active, by their names as parts of the host.
pub type KnownPorts = BTreeMap<String, KnownPort>;

/// The best that a port has been.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KnownPort {
    /// The port as people name it, such as `mlx5_3/1`.
    pub name: String,
    /// Absent for a port in software.
    pub adapter: Option<PciAddress>,
    pub gigabits: Option<u32>,
    /// The width of the adapter's PCIe link.
    pub lanes: Option<u8>,
    pub had_gid: bool,
    /// Since when the port has fallen short of this.
    pub worse_since: Option<Timestamp>,
}

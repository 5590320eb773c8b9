//! A device, as the agent reports it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Cause, Health, RecoveryType, StateReason};
use crate::{PciAddress, PciId, Sha256Digest};

/// Versions as the vendor's tool prints them, by `FirmwareType`.
pub type Versions = std::collections::BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceIds {
    pub vendor_id: PciId,
    pub device_id: PciId,
    pub sub_vendor_id: PciId,
    pub sub_device_id: PciId,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    /// Set by the `defib` command, when it lists a cluster's devices.
    pub node_name: Option<String>,
    pub address: PciAddress,
    #[serde(flatten)]
    pub ids: DeviceIds,
    pub model: String,
    pub serial: Option<String>,
    pub driver: Option<String>,
    #[serde(default)]
    pub device_nodes: Vec<String>,
    pub slot: Option<String>,
    /// The link between the card and its port.
    pub link: Option<Link>,
    pub sriov: Option<Sriov>,
    /// Those of its VFs that are in the PCI tree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub virtual_functions: Vec<PciAddress>,
    /// The bridges above the device, from the root down.
    #[serde(default)]
    pub upstream: Vec<PciAddress>,
    /// The card's other functions, such as audio.
    #[serde(default)]
    pub companions: Vec<PciAddress>,
    /// As last read.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub firmware: Versions,
    /// Why it could not be read.
    pub firmware_message: Option<String>,
    pub plan: Option<String>,
    pub health: Health,
    pub health_message: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub speed: Option<String>,
    pub width: u8,
    pub max_width: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sriov {
    #[serde(rename = "numVFs")]
    pub enabled: u16,
    #[serde(rename = "totalVFs")]
    pub total: u16,
}

/// One way to repair a device: what it would take down, or why it is refused.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairOption {
    pub r#type: RecoveryType,
    /// What would be done, and where.
    pub method: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub affected_devices: Vec<PciAddress>,
    pub firmware_digest: Option<Sha256Digest>,
    /// The image that the firmware came from, with its digest.
    pub firmware_image: Option<String>,
    pub refusal: Option<String>,
    /// `NoFirmware` or `Preparing`, for a refusal that may lift by itself.
    pub refusal_reason: Option<StateReason>,
}

impl RepairOption {
    pub fn possible(kind: RecoveryType, method: String, affected_devices: Vec<PciAddress>) -> Self {
        Self {
            r#type: kind,
            method: Some(method),
            affected_devices,
            firmware_digest: None,
            firmware_image: None,
            refusal: None,
            refusal_reason: None,
        }
    }

    pub fn refused(kind: RecoveryType, cause: Cause) -> Self {
        Self {
            method: None,
            refusal: Some(cause.message),
            refusal_reason: Some(cause.reason).filter(|&reason| reason != StateReason::Refused),
            ..Self::possible(kind, String::new(), Vec::new())
        }
    }
}

/// A process that has an affected device open or mapped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    pub pid: i32,
    pub command: String,
    #[serde(rename = "deviceNode")]
    pub node: String,
    /// The pod, container or systemd unit that the process runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let owner = self.owner.as_ref().map(|owner| format!(" in {owner}")).unwrap_or_default();
        write!(f, "{} (pid {}{owner}) holds {}", self.command, self.pid, self.node)
    }
}

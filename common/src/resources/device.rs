//! A device, as the agent reports it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Cause, Health, RecoveryType, RunningTest, StateReason, TestResult, is_false};
use crate::{PciAddress, PciId, Sha256Digest};

/// Firmware versions as the vendor's tool prints them, by `FirmwareType`.
pub type Versions = std::collections::BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceIds {
    /// The PCI vendor id, such as `0x8086`.
    pub vendor_id: PciId,
    /// The PCI device id, such as `0xe20b`.
    pub device_id: PciId,
    /// The PCI subsystem vendor id.
    pub sub_vendor_id: PciId,
    /// The PCI subsystem device id.
    pub sub_device_id: PciId,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    /// The device's node. Only the `defib` command fills it in, when it lists a cluster's devices.
    pub node_name: Option<String>,
    /// The device's PCI address.
    pub address: PciAddress,
    #[serde(flatten)]
    pub ids: DeviceIds,
    /// The device's model, for people.
    pub model: String,
    /// The card's serial number, if known.
    pub serial: Option<String>,
    /// The GPU's UUID, or AMD's unique id. Absent if its driver gives none.
    pub uuid: Option<String>,
    /// The serial number that is printed on the board. Absent if its driver gives none.
    pub board_serial: Option<String>,
    /// The kernel driver that is bound to the device. Absent if there is none.
    pub driver: Option<String>,
    /// The driver's version, or the kernel's for a driver that has none of its own. Absent until it has been read.
    pub driver_version: Option<String>,
    /// The paths of the device's files under /dev.
    #[serde(default)]
    pub device_nodes: Vec<String>,
    /// The name of the PCI slot that holds the card, if the kernel knows one.
    pub slot: Option<String>,
    /// The PCIe link between the card and its port. Absent if it cannot be read.
    pub link: Option<Link>,
    /// The device's counts of SR-IOV virtual functions. Absent if it has no SR-IOV.
    pub sriov: Option<Sriov>,
    /// The PCI addresses of the device's virtual functions that are in the PCI tree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub virtual_functions: Vec<PciAddress>,
    /// The PCI addresses of the bridges above the device, from the root down.
    #[serde(default)]
    pub upstream: Vec<PciAddress>,
    /// The PCI addresses of the card's other functions, such as audio.
    #[serde(default)]
    pub companions: Vec<PciAddress>,
    /// The card's firmware versions as last read, by part, such as `GFX`, `VBIOS` or `NIC`.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub firmware: Versions,
    /// Why the card's firmware versions could not be read. Absent if nothing is wrong.
    pub firmware_message: Option<String>,
    /// The GPURecoveryPlan that applies to the device. Absent if none matches.
    pub plan: Option<String>,
    /// `healthy`, `degraded`, `faulty`, or `unknown` if the device cannot be read.
    pub health: Health,
    /// Explains the device's health, if there is anything to say.
    pub health_message: Option<String>,
    /// True for a card that can be tested under load, as against an NVSwitch or a network card.
    #[serde(default, skip_serializing_if = "is_false")]
    pub testable: bool,
    /// The test that someone has asked for, while it runs.
    pub running_test: Option<RunningTest>,
    /// The card's last test under load. Absent if it has had none on this node.
    pub last_test: Option<Box<TestResult>>,
}

impl Device {
    /// The key of an NVIDIA or AMD GPU's firmware in `firmware`.
    pub const VBIOS: &str = "VBIOS";

    /// Whether `name` is the device's UUID or one of its serial numbers, in either case.
    pub fn is_called(&self, name: &str) -> bool {
        [&self.uuid, &self.board_serial, &self.serial].into_iter().flatten().any(|own| own.eq_ignore_ascii_case(name))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// The link's current speed, such as `16.0 GT/s`. Absent if the kernel does not know it.
    pub speed: Option<String>,
    /// The link's current width, in lanes.
    pub width: u8,
    /// The most lanes that the card supports, if known.
    pub max_width: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sriov {
    /// The number of virtual functions that are enabled.
    #[serde(rename = "numVFs")]
    pub enabled: u16,
    /// The most virtual functions that the device supports.
    #[serde(rename = "totalVFs")]
    pub total: u16,
}

/// One way to repair a device: what it would take down, or why it is refused.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairOption {
    /// The type of repair or rollout work that this option describes.
    pub r#type: RecoveryType,
    /// What would be done, and where. Absent if the option is refused.
    pub method: Option<String>,
    /// The PCI addresses of the devices that the work would take down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub affected_devices: Vec<PciAddress>,
    /// The SHA-256 digest that identifies the firmware or the rollout's content. Absent if the work has none.
    pub firmware_digest: Option<Sha256Digest>,
    /// The image that the firmware came from, as `NAME@DIGEST`. Absent if it came from no image.
    pub firmware_image: Option<String>,
    /// Why this type cannot be used. Absent if it can.
    pub refusal: Option<String>,
    /// `NoFirmware` or `Preparing`, for a refusal that may lift by itself. Absent otherwise.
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
            refusal_reason: if cause.reason == StateReason::Refused { None } else { Some(cause.reason) },
            ..Self::possible(kind, String::new(), Vec::new())
        }
    }
}

/// A process that has an affected device open or mapped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    /// The process's id.
    pub pid: i32,
    /// The process's name.
    pub command: String,
    /// The device file that the process holds.
    #[serde(rename = "deviceNode")]
    pub node: String,
    /// The pod, container or systemd unit that the process runs in, if known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let owner = self.owner.as_ref().map(|owner| format!(" in {owner}")).unwrap_or_default();
        write!(f, "{} (pid {}{owner}) holds {}", self.command, self.pid, self.node)
    }
}

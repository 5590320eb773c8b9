//! One node's part in a firmware update: what the gate tells its agent, and what the agent answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Activation, CardState, Cause, DeviceIds, Drain, EventId, FirmwareSource, FirmwareType, UpdateFile, UpdateStage,
};
use crate::{PciAddress, PciId, Sha256Digest};

/// One node's part in a firmware update.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateOrder {
    /// The name of the GPUFirmwareUpdate.
    pub name: String,
    /// A value that changes when the update is created again, or when what it flashes changes.
    pub run: String,
    /// The update's `spec.retry`. When it rises, failed and skipped cards are tried again.
    pub retry: u32,
    /// How far the node may go: `preview` reads versions, `fetch` gets the files too, and `flash` is the node's turn.
    /// It is `over` once the update has completed.
    pub stage: UpdateStage,
    /// The PCI vendor id of the cards to update.
    pub vendor_id: PciId,
    /// The PCI device id of the cards to update.
    pub device_id: PciId,
    /// Where the files are fetched from. An image is pinned to its digest once a node has resolved it.
    pub source: FirmwareSource,
    /// The files to flash, in order, with the checksums and versions that have been resolved so far.
    #[schemars(length(max = 16))]
    pub files: Vec<UpdateFile>,
    /// What makes the cards run the new firmware: `reset`, `reboot` or `none`.
    #[schemars(with = "String")]
    pub activation: Activation,
    /// The name of the secret for flashing `AMC` files, if the update names one.
    pub amc_credentials_secret: Option<String>,
    /// How the node is drained before its cards are flashed.
    pub drain: Drain,
}

impl UpdateOrder {
    /// The name of the secret for AMC firmware. Absent unless the update flashes AMCs.
    pub fn amc_secret(&self) -> Option<&str> {
        let flashes_amc = self.files.iter().any(|file| file.r#type == FirmwareType::Amc);
        if flashes_amc { self.amc_credentials_secret.as_deref() } else { None }
    }

    pub fn matches(&self, ids: &DeviceIds) -> bool {
        self.vendor_id == ids.vendor_id && self.device_id == ids.device_id
    }
}

/// The agent's answer to one firmware update.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateReport {
    /// The name of the GPUFirmwareUpdate.
    pub name: String,
    /// The `run` of the entry in `spec.updates` that this report answers.
    pub run: String,
    /// The `retry` of the entry in `spec.updates` that this report answers.
    pub retry: u32,
    /// The digests and versions of the firmware files. Absent until the files are on the node.
    pub resolved: Option<Resolved>,
    /// Why the firmware files are not on the node yet, or cannot be used. Absent if they are usable or are not needed.
    pub unfetched: Option<Cause>,
    /// Where each of the node's matching cards stands.
    pub cards: Vec<CardResult>,
}

/// What a node found when it fetched an update's files.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    /// The image that the files came from, as `NAME@DIGEST`. Absent for other sources.
    pub image: Option<String>,
    /// Each firmware file's digest and version.
    pub files: Vec<ResolvedFile>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResolvedFile {
    /// The file's name in its source.
    pub filename: String,
    /// The file's SHA-256 digest.
    pub checksum: Sha256Digest,
    /// The file's firmware version, as stated, or read from the file or from a card that runs it.
    /// Absent until it is known.
    pub version: Option<String>,
}

/// Where one card stands in a firmware update.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CardResult {
    /// The card's node. Present only in a GPUFirmwareUpdate's status.
    pub node_name: Option<String>,
    /// The card's PCI address.
    pub address: PciAddress,
    /// The card's serial number, if known.
    pub serial: Option<String>,
    /// `reading`, `pending`, `updating`, `staged` (flashed, but not yet running it), `updated`, `up-to-date`, `skipped`
    /// or `failed`.
    pub state: CardState,
    /// Explains the card's state, if there is anything to say.
    pub message: Option<String>,
    /// The event under which the card is flashed. Absent until one is raised.
    pub event_id: Option<EventId>,
    /// The card's versions, for each part of the firmware that the update flashes.
    pub versions: Vec<VersionChange>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VersionChange {
    /// The part of the card's firmware, such as `GFX`.
    pub r#type: FirmwareType,
    /// The version that the card ran before the update. Absent until the card has had its turn.
    pub before: Option<String>,
    /// The version that the card runs now. Absent if it cannot be read.
    pub current: Option<String>,
    /// The version that the update brings. Absent until it is known.
    pub target: Option<String>,
}

//! One node's part in a firmware update: what the gate tells its agent, and what the agent answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Activation, CardState, Cause, DeviceIds, Drain, EventId, FirmwareSource, FirmwareType, UpdateFile, UpdateStage,
};
use crate::{PciAddress, PciId, Sha256Digest};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateOrder {
    pub name: String,
    /// Differs between updates of one name, and between their revisions.
    pub run: String,
    pub retry: u32,
    pub stage: UpdateStage,
    pub vendor_id: PciId,
    pub device_id: PciId,
    /// With all that has been resolved filled in, as are the files.
    pub source: FirmwareSource,
    #[schemars(length(max = 16))]
    pub files: Vec<UpdateFile>,
    #[schemars(with = "String")]
    pub activation: Activation,
    pub amc_credentials_secret: Option<String>,
    pub drain: Drain,
}

impl UpdateOrder {
    /// Absent unless the update flashes AMCs.
    pub fn amc_secret(&self) -> Option<&str> {
        self.amc_credentials_secret
            .as_deref()
            .filter(|_| self.files.iter().any(|file| file.r#type == FirmwareType::Amc))
    }

    pub fn matches(&self, ids: &DeviceIds) -> bool {
        (self.vendor_id, self.device_id) == (ids.vendor_id, ids.device_id)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateReport {
    pub name: String,
    /// These two are the order's that it answers.
    pub run: String,
    pub retry: u32,
    /// Set once the files are on the node.
    pub resolved: Option<Resolved>,
    /// Why they are not, though they are wanted.
    pub unfetched: Option<Cause>,
    pub cards: Vec<CardResult>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    /// As `NAME@DIGEST`.
    pub image: Option<String>,
    pub files: Vec<ResolvedFile>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResolvedFile {
    pub filename: String,
    pub checksum: Sha256Digest,
    /// Read from the file, or from a card that runs it.
    pub version: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CardResult {
    /// Set in an update's status.
    pub node_name: Option<String>,
    pub address: PciAddress,
    pub serial: Option<String>,
    pub state: CardState,
    pub message: Option<String>,
    pub event_id: Option<EventId>,
    pub versions: Vec<VersionChange>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VersionChange {
    pub r#type: FirmwareType,
    /// Set once the card has had its turn.
    pub before: Option<String>,
    pub current: Option<String>,
    pub target: Option<String>,
}

//! `BFB`: a BlueField installer bundle.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Condition;
use crate::Sha256Digest;

/// An installer for BlueField cards. Each agent fetches and validates it before its node is drained.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "BFB", plural = "bfbs", category = "defib")]
#[kube(status = "BfbStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct BfbSpec {
    #[schemars(length(max = 2048), pattern(r"^https?://[^/@]+/.*\.bfb$"), extend("example" = "https://example.com/bf-bundle.bfb"))]
    pub url: String,
    /// What messages call it.
    #[schemars(length(max = 255), pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\.bfb$"), extend("example" = "bf-bundle.bfb"))]
    pub file_name: Option<String>,
    pub checksum: Option<Sha256Digest>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BfbStatus {
    /// `Initializing` until a node needs it, then `Downloading`, `Ready` or `Error`; or `Deleting`.
    pub phase: String,
    pub message: String,
    /// What the first node found. Every node installs these bytes.
    pub checksum: Option<Sha256Digest>,
    pub conditions: Vec<Condition>,
}

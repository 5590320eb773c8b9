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
    /// The HTTP or HTTPS URL of the bundle. It must end in `.bfb`, and hold no login.
    #[schemars(length(max = 2048), pattern(r"^https?://[^/@]+/.*\.bfb$"), extend("example" = "https://example.com/bf-bundle.bfb"))]
    pub url: String,
    /// The name by which messages refer to the bundle. Unset, it is this object's name with `.bfb` added.
    #[schemars(length(max = 255), pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\.bfb$"), extend("example" = "bf-bundle.bfb"))]
    pub file_name: Option<String>,
    /// The bundle's expected digest, as `sha256:HEX`. Unset, every node must get the bytes that the first node got.
    pub checksum: Option<Sha256Digest>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BfbStatus {
    /// `Initializing` until a node needs the bundle, then `Downloading`, `Ready` or `Error`; or `Deleting`.
    pub phase: String,
    /// Explains the bundle's phase, such as why a download failed.
    pub message: String,
    /// The SHA-256 digest of the bundle as the first node fetched it. Every node installs these bytes.
    pub checksum: Option<Sha256Digest>,
    /// The condition `InUse` is true while a DPUSet or a DPU uses this object, whose deletion then waits.
    pub conditions: Vec<Condition>,
}

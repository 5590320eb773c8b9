//! `GPUFirmwareUpdate`: firmware for every card of one model, a few nodes at a time.

use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::util::intstr::IntOrString};
use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Activation, ContainerSource, Drain, FirmwareSource, FirmwareType, Labels, NAME_PATTERN, UpdateMethod, UpdateStatus,
    firmware::FILE_PATTERN, plan::node_count,
};
use crate::{PciId, Sha256Digest, text::fingerprint};

/// The fields that say what is flashed where. With any of them changed it is another rollout, which starts afresh.
pub const FROZEN_FIELDS: [&str; 7] =
    ["updateMethod", "nodeSelector", "pciVendorID", "pciDeviceID", "content", "activation", "amcCredentialsSecret"];
pub const FROZEN_ADVICE: &str = "cannot be changed while the update runs; delete the update, and create another";

/// Flashes firmware on the matching cards. Creating it is the approval; a card that has the firmware is left alone.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "GPUFirmwareUpdate", category = "defib", derive = "PartialEq")]
#[kube(status = "UpdateStatus", plural = "gpufirmwareupdates")]
#[kube(printcolumn(name = "Device", type_ = "string", json_path = ".spec.pciDeviceID"))]
#[kube(printcolumn(name = "Method", type_ = "string", json_path = ".spec.updateMethod"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Nodes", type_ = "string", json_path = ".status.progress"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ("self.updateMethod == 'canary' || !self.holdAfterCanary", "holdAfterCanary needs updateMethod: canary"))]
pub struct UpdateSpec {
    /// `canary` updates one node, and watches it back in service, before any other.
    #[serde(default = "canary")]
    #[schemars(extend("enum" = UpdateMethod::KNOWN))]
    pub update_method: UpdateMethod,
    /// Wait after the canary until this is set to false.
    #[serde(default)]
    pub hold_after_canary: bool,
    /// How long the canary must be back in service without a fault.
    #[serde(default = "ten_minutes")]
    #[schemars(range(max = 2_592_000))]
    pub soak_seconds: u32,
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64))]
    pub node_selector: Labels,
    #[serde(rename = "pciVendorID", default = "intel")]
    pub vendor_id: PciId,
    #[serde(rename = "pciDeviceID")]
    pub device_id: PciId,
    pub content: UpdateContent,
    #[serde(default = "reset")]
    #[schemars(extend("enum" = Activation::KNOWN))]
    pub activation: Activation,
    /// Nodes being updated at once: a number, or a percentage of the nodes that have such a card.
    #[serde(default = "one")]
    #[schemars(schema_with = "node_count")]
    pub max_unavailable: IntOrString,
    /// With more failed nodes than this, no other begins. A failed canary always stops it.
    #[serde(default)]
    #[schemars(range(max = 1_000_000))]
    pub max_failures: u32,
    /// A node that takes longer has failed. Unset, it is the drain's timeout and two hours.
    #[schemars(range(min = 1, max = 31_622_400))]
    pub node_timeout_seconds: Option<u32>,
    #[serde(default)]
    pub drain: Drain,
    /// Start nothing new. The status still shows each card's current and target versions.
    #[serde(default)]
    pub suspend: bool,
    /// Raise it to try the failed and skipped nodes again.
    #[serde(default)]
    #[schemars(range(max = 1_000_000))]
    pub retry: u32,
    /// For `content.containerImage`.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub image_pull_secret: Option<String>,
    /// For `content.containerImage`.
    #[serde(rename = "insecureSkipTLSVerify", default)]
    pub insecure_skip_tls_verify: bool,
    /// A secret with `username` and `password`. If it has an `address` too, AMC firmware goes there by Redfish.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub amc_credentials_secret: Option<String>,
    /// Accepted so that Intel's updates apply. It has no effect.
    pub updater_image: Option<String>,
    /// Accepted so that Intel's updates apply. It has no effect.
    pub update_taint: Option<String>,
    /// Accepted so that Intel's updates apply. It has no effect.
    pub tolerations: Option<Vec<Toleration>>,
}

fn canary() -> UpdateMethod {
    UpdateMethod::Canary
}

fn ten_minutes() -> u32 {
    600
}

fn intel() -> PciId {
    PciId(0x8086)
}

fn reset() -> Activation {
    Activation::Reset
}

fn one() -> IntOrString {
    IntOrString::Int(1)
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ("has(self.containerImage) != has(self.source)", "set exactly one of containerImage and source"))]
#[x_kube(validation = ("size(self.files) > 0", "list at least one file"))]
#[x_kube(validation = ("self.files.all(a, self.files.exists_one(b, a.filename == b.filename || a.type == b.type))", "a filename or a type is listed twice"))]
#[x_kube(validation = ("size(self.files) < 2 || !has(self.source) || !has(self.source.urlSource) || self.source.urlSource.url.endsWith('/')", "with several files, the url must be their folder, and end in /"))]
pub struct UpdateContent {
    #[schemars(length(min = 1, max = 1024))]
    pub container_image: Option<String>,
    pub source: Option<FirmwareSource>,
    /// They are flashed in this order.
    #[schemars(length(max = 16))]
    pub files: Vec<UpdateFile>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ("!has(self.version) || !(self.type in ['FAN_TABLE', 'VR_CONFIG'])", "no version can be read for this type; remove version"))]
pub struct UpdateFile {
    #[schemars(length(max = 32), extend("enum" = FirmwareType::KNOWN))]
    pub r#type: FirmwareType,
    #[schemars(length(max = 255), pattern(FILE_PATTERN), extend("example" = "gfx.bin"))]
    pub filename: String,
    pub checksum: Option<Sha256Digest>,
    /// What the card will report, as `defib firmware` shows it. Unset, it is learnt from the first card.
    #[schemars(length(min = 1, max = 64), extend("example" = "1.10"))]
    pub version: Option<String>,
    #[serde(default)]
    pub allow_downgrade: bool,
}

impl UpdateSpec {
    /// Changes when one of `FROZEN_FIELDS` does. It is stored, so it must stay the same from release to release.
    pub fn revision(&self) -> String {
        let spec = serde_json::json!(self);
        fingerprint(&serde_json::json!(FROZEN_FIELDS.map(|field| &spec[field])).to_string(), 6)
    }

    pub fn source(&self) -> FirmwareSource {
        let image = |name: &String| ContainerSource {
            name: name.clone(),
            insecure_skip_tls_verify: false,
            image_pull_secret: None,
        };
        let mut source = self.content.source.clone().unwrap_or(FirmwareSource {
            container_source: self.content.container_image.as_ref().map(image),
            volume_source: None,
            url_source: None,
        });
        if let Some(image) = &mut source.container_source {
            image.insecure_skip_tls_verify |= self.insecure_skip_tls_verify;
            image.image_pull_secret = image.image_pull_secret.take().or(self.image_pull_secret.clone());
        }
        source
    }
}

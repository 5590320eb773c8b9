//! `GPUFirmwareUpdate`: firmware for every card of one model, a few nodes at a time.

use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::util::intstr::IntOrString};
use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Activation, ContainerSource, Drain, FirmwareSource, FirmwareType, Labels, NAME_PATTERN, UpdateMethod, UpdateStatus,
    firmware::FILE_PATTERN, plan::node_count, rollout::HOLD_NEEDS_CANARY,
};
use crate::{PciId, Sha256Digest, text::fingerprint};

/// The fields that say what is flashed where. A change to any of them begins a new rollout.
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
#[x_kube(validation = HOLD_NEEDS_CANARY)]
pub struct UpdateSpec {
    /// `canary`, the default, updates one node and watches it back in service before any other.
    /// `direct` has no such trial.
    #[serde(default = "default_method")]
    #[schemars(extend("enum" = UpdateMethod::KNOWN))]
    pub update_method: UpdateMethod,
    /// When true, the update waits after the canary's soak until this field is set to false. Defaults to false.
    #[serde(default)]
    pub hold_after_canary: bool,
    /// Seconds that the canary node must be back in service without a fault. Defaults to 600.
    #[serde(default = "default_soak_seconds")]
    #[schemars(range(max = 2_592_000))]
    pub soak_seconds: u32,
    /// Labels that a node must have to be updated. Unset, every node is selected.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64))]
    pub node_selector: Labels,
    /// The PCI vendor id of the cards to update, in quotes. Defaults to Intel's, "0x8086".
    #[serde(rename = "pciVendorID", default = "default_vendor_id")]
    pub vendor_id: PciId,
    /// The PCI device id of the cards to update, in quotes, such as "0xe20b".
    #[serde(rename = "pciDeviceID")]
    pub device_id: PciId,
    /// The firmware files, and where they are fetched from.
    pub content: UpdateContent,
    /// What makes the cards run the new firmware: a `reset` of each card, which is the default; one `reboot` of the
    /// node; or `none`, which leaves the firmware staged.
    #[serde(default = "default_activation")]
    #[schemars(extend("enum" = Activation::KNOWN))]
    pub activation: Activation,
    /// The most nodes being updated at once: a number, or a percentage of the nodes that have a matching card.
    /// Defaults to 1.
    #[serde(default = "default_max_unavailable")]
    #[schemars(schema_with = "node_count")]
    pub max_unavailable: IntOrString,
    /// The update stops when more nodes than this have failed; defaults to 0. A failed canary always stops it.
    #[serde(default)]
    #[schemars(range(max = 1_000_000))]
    pub max_failures: u32,
    /// Seconds that a node's turn may last before the node has failed. Unset, it is the drain's timeout plus two hours.
    /// The time starts again after a pause, a hold or a wait for the budget.
    #[schemars(range(min = 1, max = 31_622_400))]
    pub node_timeout_seconds: Option<u32>,
    /// How workloads are moved off each node before its cards are flashed.
    #[serde(default)]
    pub drain: Drain,
    /// When true, nothing new starts; defaults to false.
    /// The status still shows each card's current and target versions.
    #[serde(default)]
    pub suspend: bool,
    /// A counter, from 0. Raise it to try the failed and the skipped nodes again.
    #[serde(default)]
    #[schemars(range(max = 1_000_000))]
    pub retry: u32,
    /// The name of a secret with the credentials for the firmware image's registry.
    /// The chart's `agent.secrets` must list it.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub image_pull_secret: Option<String>,
    /// When true, the certificate of the firmware image's registry is not verified, and plain HTTP is allowed.
    /// Defaults to false.
    #[serde(rename = "insecureSkipTLSVerify", default)]
    pub insecure_skip_tls_verify: bool,
    /// The name of a secret with the `username` and `password` for flashing `AMC` files.
    /// If the secret has an `address` too, AMC firmware is sent there by Redfish.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub amc_credentials_secret: Option<String>,
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    pub updater_image: Option<String>,
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    pub update_taint: Option<String>,
    /// Has no effect. It is accepted so that manifests for Intel's operator apply.
    pub tolerations: Option<Vec<Toleration>>,
}

fn default_method() -> UpdateMethod {
    UpdateMethod::Canary
}

fn default_soak_seconds() -> u32 {
    600
}

fn default_vendor_id() -> PciId {
    PciId(0x8086) // Intel
}

fn default_activation() -> Activation {
    Activation::Reset
}

fn default_max_unavailable() -> IntOrString {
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
    /// The name of an image with the firmware files in /fwupdate. Set exactly one of `containerImage` and `source`.
    #[schemars(length(min = 1, max = 1024))]
    pub container_image: Option<String>,
    /// The registry, folder or URL that has the firmware files. Set exactly one of `containerImage` and `source`.
    pub source: Option<FirmwareSource>,
    /// Up to 16 firmware files, in the order in which they are flashed.
    #[schemars(length(max = 16))]
    pub files: Vec<UpdateFile>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ("!has(self.version) || !(self.type in ['FAN_TABLE', 'VR_CONFIG'])", "no version can be read for this type; remove version"))]
pub struct UpdateFile {
    /// The part of the card's firmware that the file holds.
    #[schemars(length(max = 32), extend("enum" = FirmwareType::KNOWN))]
    pub r#type: FirmwareType,
    /// The file's name in its source, without a folder.
    #[schemars(length(max = 255), pattern(FILE_PATTERN), extend("example" = "gfx.bin"))]
    pub filename: String,
    /// The file's expected digest, as `sha256:HEX`. Unset, every node must get the bytes that the first node got.
    pub checksum: Option<Sha256Digest>,
    /// The version that the card will report, as `defib firmware` shows it.
    /// Unset, it is read from the file, or else learnt from the first card.
    #[schemars(length(min = 1, max = 64), extend("example" = "1.10"))]
    pub version: Option<String>,
    /// When true, a card with a newer version, or one of another form, is flashed too. By default it is skipped.
    #[serde(default)]
    pub allow_downgrade: bool,
}

impl UpdateSpec {
    /// What the spec asks for that defib does not do.
    pub fn warning(&self) -> Option<String> {
        let fields = [
            ("updaterImage", self.updater_image.is_some()),
            ("updateTaint", self.update_taint.as_ref().is_some_and(|key| key != "defib.dev/recovery")),
            ("tolerations", self.tolerations.as_ref().is_some_and(|tolerations| !tolerations.is_empty())),
        ];
        let ignored = crate::text::listed(fields.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name));
        if ignored.is_empty() {
            None
        } else {
            Some(format!("no effect: {ignored}; defib runs no Job pods, and its taint is always defib.dev/recovery"))
        }
    }

    /// A fingerprint of the `FROZEN_FIELDS`. It is stored, so it must stay the same from release to release.
    pub fn revision(&self) -> String {
        let spec = serde_json::json!(self);
        fingerprint(&serde_json::json!(FROZEN_FIELDS.map(|field| &spec[field])).to_string(), 6)
    }

    /// Where the files come from, with `containerImage`, `imagePullSecret` and `insecureSkipTLSVerify` folded in.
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

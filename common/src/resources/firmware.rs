//! Firmware files, and where they come from.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::NAME_PATTERN;
use crate::Sha256Digest;

/// A name that is neither a path nor a flag.
pub(super) const FILE_PATTERN: &str = r"^[a-zA-Z0-9_][a-zA-Z0-9._-]*$";

/// What a `reflash` writes.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Firmware {
    /// The firmware file's name in its source, without a folder.
    #[schemars(length(max = 255), pattern(FILE_PATTERN), extend("example" = "gfx.bin"))]
    pub file: String,
    /// The file's expected digest, as `sha256:HEX`. Unset, the file is not checked against one.
    pub checksum: Option<Sha256Digest>,
    /// The version that the card must report after the flash, as `defib firmware` shows it. Optional.
    #[schemars(length(min = 1, max = 64))]
    pub version: Option<String>,
    /// Where the firmware file is fetched from.
    pub source: FirmwareSource,
}

/// A file that `defib learn` wrote: the kernel messages that healthy hosts have too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BaselineSource {
    /// The baseline file's name in its source, without a folder.
    #[schemars(length(max = 255), pattern(FILE_PATTERN), extend("example" = "baseline.txt"))]
    pub file: String,
    /// The baseline file's digest, as `sha256:HEX`. `defib learn` prints it.
    pub checksum: Sha256Digest,
    /// Where the baseline file is fetched from.
    pub source: FirmwareSource,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("[has(self.containerSource), has(self.volumeSource), has(self.urlSource)].exists_one(set, set)")
    .message("set exactly one of containerSource, volumeSource and urlSource"))]
pub struct FirmwareSource {
    /// Fetches the files from a container registry. Set exactly one kind of source.
    pub container_source: Option<ContainerSource>,
    /// Reads the files from a folder on the node. Set exactly one kind of source.
    pub volume_source: Option<VolumeSource>,
    /// Downloads the files over HTTP or HTTPS. Set exactly one kind of source.
    pub url_source: Option<UrlSource>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSource {
    /// The name of an image with the files in /fwupdate, or of an OCI artifact with a layer for each file.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// When true, the registry's certificate is not verified, and plain HTTP is allowed. Defaults to false.
    #[serde(rename = "insecureSkipTLSVerify", default)]
    pub insecure_skip_tls_verify: bool,
    /// The name of a secret with the registry's `.dockerconfigjson`, or `username` and `password`.
    /// The chart's `agent.secrets` must list it.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub image_pull_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeSource {
    /// The name of the folder that holds the files, under the agent's `--firmware-root`.
    #[schemars(length(max = 255), pattern(FILE_PATTERN))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UrlSource {
    /// The URL of the file itself, or of its folder if it ends in a slash. It must hold no login.
    #[schemars(length(max = 2048), pattern("^https?://[^/@]+(/.*)?$"), extend("example" = "https://example.com/firmware/"))]
    pub url: String,
}

impl ContainerSource {
    /// Whether `pinned` is this image's name with a digest added.
    pub fn resolves_to(&self, pinned: &str) -> bool {
        pinned.rsplit_once('@').is_some_and(|(name, _)| name == self.name)
    }
}

impl FirmwareSource {
    /// Fixes the image at the digest that `resolved`, a reference of the form `NAME@DIGEST`, gives for its name.
    pub fn pin(&mut self, resolved: Option<&str>) {
        if let (Some(image), Some(resolved)) = (&mut self.container_source, resolved)
            && image.resolves_to(resolved)
        {
            image.name = resolved.into();
        }
    }
}

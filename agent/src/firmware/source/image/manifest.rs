//! Manifests and indexes, in Docker's form or OCI's, and the way from a name to one image.

use std::collections::BTreeMap;

use defib_common::{Sha256Digest, text::listed};
use serde::Deserialize;

use super::registry::Registry;
use crate::firmware::source::job::Wanted;

/// An index of indexes is legal, and rare.
const MAX_DEPTH: usize = 4;
/// Twice as many layers as a container runtime can mount.
const MAX_LAYERS: usize = 256;
const IMAGE_CONFIGS: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

pub struct Manifest {
    has_image_config: bool,
    /// The layers, the lowest first.
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Sha256Digest,
    #[serde(default)]
    pub size: u64,
    annotations: Option<BTreeMap<String, String>>,
    platform: Option<Platform>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

impl Manifest {
    /// Follows indexes down to one image's manifest. Also returns the digest of the top manifest or index.
    pub fn resolve(
        registry: &Registry,
        tag: &str,
        pinned: Option<&Sha256Digest>,
    ) -> Result<(Sha256Digest, Self), String> {
        let (top_digest, mut bytes) = registry.manifest(tag, pinned)?;
        for _ in 0..MAX_DEPTH {
            let document: Document = serde_json::from_slice(&bytes)
                .map_err(|error| format!("its manifest cannot be read: {error}; push it again as an OCI image"))?;
            match (document.manifests, document.layers) {
                (Some(entries), None) => bytes = registry.manifest(tag, Some(&choose(&entries)?.digest))?.1,
                (None, Some(layers)) if layers.len() > MAX_LAYERS => {
                    return Err(format!("it has more than {MAX_LAYERS} layers; build it from scratch"));
                }
                (None, Some(layers)) => {
                    let has_image_config =
                        document.config.is_some_and(|config| IMAGE_CONFIGS.contains(&&*config.media_type));
                    return Ok((top_digest, Self { has_image_config, layers }));
                }
                _ => return Err("its manifest is of an old or unknown kind; push it again as an OCI image".into()),
            }
        }
        Err(format!("its indexes nest {MAX_DEPTH} deep or more; name one image by its digest"))
    }

    /// Whether the files are titled layers, and not entries of an image's file system. Neither the config's type nor
    /// the titles tell that alone: some artifacts borrow an image's config, and some builders title an image's layers.
    pub fn is_artifact(&self, wanted: &[Wanted]) -> bool {
        let mut titles = self.layers.iter().filter_map(Descriptor::title);
        titles.any(|title| !self.has_image_config || wanted.iter().any(|file| file.name == title))
    }
}

impl Descriptor {
    pub fn title(&self) -> Option<&str> {
        self.annotation("org.opencontainers.image.title")
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn platform(&self) -> String {
        self.platform
            .as_ref()
            .map_or("no platform".into(), |platform| format!("{}/{}", platform.os, platform.architecture))
    }

    fn is_attestation(&self) -> bool {
        self.annotation("vnd.docker.reference.type").is_some() || self.platform() == "unknown/unknown"
    }
}

/// Picks an index's image for this host. Firmware runs on the card, so an image for another CPU will do if it is the
/// only one.
fn choose(entries: &[Descriptor]) -> Result<&Descriptor, String> {
    let host_platform = match std::env::consts::ARCH {
        "x86_64" => "linux/amd64".into(),
        "aarch64" => "linux/arm64".into(),
        "powerpc64" => "linux/ppc64le".into(),
        other => format!("linux/{other}"),
    };
    let images: Vec<_> = entries.iter().filter(|entry| !entry.is_attestation()).collect();
    match (images.iter().find(|image| image.platform() == host_platform), images.as_slice()) {
        (Some(image), _) | (None, [image]) => Ok(image),
        _ => {
            let platforms = listed(images.iter().take(12).map(|image| image.platform()));
            Err(format!(
                "its index has no image for {host_platform} among [{platforms}]; add one, or name one by its digest"
            ))
        }
    }
}

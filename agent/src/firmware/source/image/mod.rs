//! Files from an OCI registry: those in an image's /fwupdate, or the titled layers of an artifact.

mod archive;
mod credentials;
mod layers;
mod manifest;
mod overlay;
pub(crate) mod reference;
mod registry;

use defib_common::resources::ContainerSource;

use self::{manifest::Manifest, reference::Reference, registry::Registry};
use super::{
    cache::Cached,
    job::{Job, Wanted},
};

/// Returns the image's name with its digest, and the files. If no file is wanted, the registry is not asked.
pub fn fetch(source: &ContainerSource, wanted: &[Wanted], job: &Job) -> Result<(Option<String>, Vec<Cached>), String> {
    let name = &source.name;
    let reference = parse(name)?;
    let pinned = reference.digest.clone();
    if wanted.is_empty() {
        return Ok((pinned.map(|_| name.clone()), Vec::new()));
    }
    let pull = || {
        let registry = Registry::connect(source, &reference, job)?;
        let (digest, manifest) = Manifest::resolve(&registry, &reference.tag, pinned.as_ref())?;
        let files = if manifest.is_artifact(wanted) {
            wanted.iter().map(|file| titled_layer(&registry, &manifest, file, job)).collect::<Result<_, _>>()?
        } else {
            layers::extract(&registry, &manifest.layers, wanted, job)?
        };
        Ok((Some(if pinned.is_some() { name.clone() } else { format!("{name}@{digest}") }), files))
    };
    pull().map_err(|error: String| format!("image {name}: {error}"))
}

fn parse(name: &str) -> Result<Reference, String> {
    name.parse().map_err(|cause| {
        // A name that is really a URL may hold a login or a query.
        let is_safe_to_show = !name.contains('?') && name.split('@').skip(1).all(|rest| rest.starts_with("sha"));
        let name = if is_safe_to_show { name } else { "containerSource.name" };
        format!("{name} is not an image name: {cause}; write REGISTRY/REPOSITORY:TAG, in lower case and with no scheme")
    })
}

/// Fetches the artifact's last layer whose title is the file's name.
fn titled_layer(registry: &Registry, manifest: &Manifest, file: &Wanted, job: &Job) -> Result<Cached, String> {
    let Some(layer) = manifest.layers.iter().rfind(|layer| layer.title() == Some(file.name)) else {
        let titles: Vec<_> = manifest.layers.iter().filter_map(|layer| layer.title().map(Into::into)).collect();
        return Err(file.missing_from("the artifact", &titles));
    };
    file.check_digest(&layer.digest)?;
    match job.cache.find(file.name, &layer.digest, job) {
        Some(cached) => Ok(cached),
        None => registry.blob(layer, file.name)?.commit(file),
    }
}

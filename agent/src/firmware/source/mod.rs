//! Brings firmware files onto the node.
//!
//! A file comes from a registry (`image`), a web server (`url`) or a folder on the host (`volume`), and always ends up in
//! the `cache` under its SHA-256. Only that copy is flashed, so nothing that happens at the source can change it.

mod cache;
mod download;
mod exchange;
mod hash;
pub(crate) mod image;
mod job;
mod limits;
mod partial;
mod url;
mod volume;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
};

use defib_common::{Sha256Digest, resources::FirmwareSource, text::printable};

use self::{
    cache::Cache,
    job::{Job, Wanted},
};
pub use self::{
    cache::{Cached, verify},
    limits::Limits,
};
use crate::secrets::Secrets;

/// Fetches firmware files into the cache. Clones of a store share one cache, and may fetch at the same time.
#[derive(Clone)]
pub struct Store {
    cache: Arc<Cache>,
    firmware_root: PathBuf,
    secrets: Secrets,
    limits: Limits,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FetchRequest {
    pub source: FirmwareSource,
    /// Bare file names, each with the checksum that it must have.
    pub files: Vec<(String, Option<Sha256Digest>)>,
}

#[derive(Clone, Debug)]
pub struct Fetched {
    /// The image's name as written, with its digest. Absent if the name has none and no registry was asked.
    pub image: Option<String>,
    /// The files, in the request's order.
    pub files: Vec<Cached>,
}

impl FetchRequest {
    /// Whether `fetched`, which this request gave, will do for `wanted`. The gate pins the digests that a node has
    /// fetched, and that must not send the node to fetch the same files again.
    pub fn serves(&self, wanted: &Self, fetched: &Fetched) -> bool {
        let mut pinned = self.source.clone();
        pinned.pin(fetched.image.as_deref());
        let is_fetched = |(name, checksum): &(String, Option<Sha256Digest>)| {
            fetched
                .files
                .iter()
                .any(|file| file.name == *name && checksum.as_ref().is_none_or(|sum| *sum == file.digest))
        };
        [&self.source, &pinned].contains(&&wanted.source)
            && wanted.files.iter().map(|(name, _)| name).eq(fetched.files.iter().map(|file| &file.name))
            && wanted.files.iter().all(is_fetched)
    }
}

impl Store {
    /// Removes the partial files that a crash has left, so there must be one store to a folder.
    pub fn new(cache_dir: PathBuf, firmware_root: PathBuf, secrets: Secrets) -> Self {
        Self { cache: Arc::new(Cache::open(cache_dir)), firmware_root, secrets, limits: Limits::default() }
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Fetches the files. This blocks, so it must not run on tokio. `progress` is called at most once a second.
    pub fn fetch(
        &self,
        request: &FetchRequest,
        progress: &dyn Fn(String),
        cancel: &AtomicBool,
    ) -> Result<Fetched, String> {
        let job = Job::new(&self.cache, &self.secrets, &self.limits, progress, cancel);
        self.gather(request, &job).map_err(|error| {
            // A cancellation is reported in place of whatever error it caused.
            let error = job.check_cancel().err().unwrap_or(error);
            printable(&error, 1000)
        })
    }

    /// Takes from the cache each file whose checksum is stated and found there, and the rest from the source.
    fn gather(&self, request: &FetchRequest, job: &Job) -> Result<Fetched, String> {
        job.check_cancel()?;
        let mut hits = Vec::new();
        let mut wanted = Vec::new();
        for (name, checksum) in &request.files {
            let file = Wanted::new(name, checksum.as_ref())?;
            let hit = checksum.as_ref().and_then(|checksum| job.cache.find(name, checksum, job));
            if hit.is_none() {
                wanted.push(file);
            }
            hits.push(hit);
        }
        let FirmwareSource { container_source, volume_source, url_source } = &request.source;
        let (image, fresh) = match (container_source, volume_source, url_source) {
            (Some(container), None, None) => image::fetch(container, &wanted, job)?,
            (None, Some(_), None) | (None, None, Some(_)) if wanted.is_empty() => (None, Vec::new()),
            (None, Some(volume), None) => (None, volume::fetch(&self.firmware_root, volume, &wanted, job)?),
            (None, None, Some(address)) => {
                let has_several_files = request.files.windows(2).any(|pair| pair[0].0 != pair[1].0);
                (None, url::fetch(address, has_several_files, &wanted, job)?)
            }
            _ => return Err("set exactly one of containerSource, volumeSource and urlSource".into()),
        };
        let mut fresh = fresh.into_iter();
        Ok(Fetched { image, files: hits.into_iter().filter_map(|hit| hit.or_else(|| fresh.next())).collect() })
    }
}

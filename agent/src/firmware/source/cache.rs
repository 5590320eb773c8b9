//! The folder of fetched files, each named `sha256-HEX`. A file's modification time is its last use.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::SystemTime,
};

use defib_common::Sha256Digest;
use tempfile::NamedTempFile;

use super::{
    hash::{Hasher, each_chunk},
    job::Job,
    limits::{Limits, size},
};

const COMPLETE_PREFIX: &str = "sha256-";
const PARTIAL_PREFIX: &str = "partial-";

/// A file in the cache. The file is not evicted while this value or a clone of it lives.
#[derive(Clone, Debug)]
pub struct Cached {
    pub name: String,
    pub digest: Sha256Digest,
    /// The file's absolute path.
    pub path: PathBuf,
    _lease: Arc<()>,
}

impl Cached {
    pub(super) fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }
}

pub struct Cache {
    folder: PathBuf,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    leases: BTreeMap<PathBuf, Weak<()>>,
    /// The room promised to partial files.
    claimed_bytes: u64,
}

impl Cache {
    pub fn open(folder: PathBuf) -> Self {
        let cache = Self { folder: std::path::absolute(&folder).unwrap_or(folder), usage: Mutex::default() };
        for leftover in cache.entries(PARTIAL_PREFIX) {
            let _ = fs::remove_file(leftover.path());
        }
        cache
    }

    /// The file, if it is there and still hashes right.
    pub fn find(&self, name: &str, digest: &Sha256Digest, job: &Job) -> Option<Cached> {
        let cached = self.lease(name, digest);
        let total = fs::metadata(&cached.path).ok()?.len();
        let on_progress = |done| {
            job.report("checking", name, done, Some(total));
            job.check_cancel()
        };
        verify_with_progress(&cached.path, digest, on_progress).ok()?;
        let _ = File::open(&cached.path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(cached)
    }

    pub fn create_partial(&self) -> Result<NamedTempFile, String> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(&self.folder)
        };
        create().map_err(|error| self.unwritable(&error))
    }

    /// Moves a finished partial file into the cache under its digest, and syncs it.
    pub fn admit(&self, file: NamedTempFile, name: &str, digest: &Sha256Digest) -> Result<Cached, String> {
        // The lease comes first, or another fetch could evict the file as it appears.
        let cached = self.lease(name, digest);
        let persist = || {
            file.as_file().set_modified(SystemTime::now())?;
            file.as_file().sync_all()?;
            file.persist(&cached.path)?;
            File::open(&self.folder)?.sync_all()
        };
        persist().map_err(|error| self.unwritable(&error))?;
        Ok(cached)
    }

    /// Whether eviction could make room for `bytes`. It evicts nothing, since a server may announce what it never sends.
    pub fn check_room(&self, bytes: u64, limits: &Limits) -> Result<(), String> {
        self.files_to_evict(&self.usage(), bytes, limits).map(drop)
    }

    /// Reserves room for `bytes` of a partial file, and evicts files to make that room.
    pub fn claim(&self, bytes: u64, limits: &Limits) -> Result<(), String> {
        let mut usage = self.usage();
        for path in self.files_to_evict(&usage, bytes, limits)? {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(self.unwritable(&error)),
                _ => {}
            }
        }
        usage.claimed_bytes += bytes;
        Ok(())
    }

    pub fn release(&self, bytes: u64) {
        self.usage().claimed_bytes -= bytes;
    }

    /// The message for a failed write to the cache, with its remedy.
    pub fn unwritable(&self, error: &io::Error) -> String {
        let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let remedy = if is_full { "free some space on its disk" } else { "make it a folder that the agent can write" };
        format!("cannot write to {}: {error}; {remedy}", self.folder.display())
    }

    /// The files that must go before `bytes` more are written, least recently used first.
    fn files_to_evict(&self, usage: &Usage, bytes: u64, limits: &Limits) -> Result<Vec<PathBuf>, String> {
        let describe = |entry: fs::DirEntry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, file.len(), entry.path()))
        };
        let mut files: Vec<_> = self.entries(COMPLETE_PREFIX).filter_map(describe).collect();
        let used = files.iter().map(|(_, length, _)| length).sum::<u64>() + usage.claimed_bytes;
        let disk = rustix::fs::statvfs(&self.folder).map_err(|error| self.unwritable(&error.into()))?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let over_limit = used.saturating_add(bytes).saturating_sub(limits.cache_bytes);
        let over_disk = limits.spare_bytes.saturating_add(bytes).saturating_sub(free);

        files.retain(|(_, _, path)| usage.leases.get(path).is_none_or(|lease| lease.strong_count() == 0));
        files.sort();
        let mut evicted = Vec::new();
        let mut freed = 0;
        for (_, length, path) in files {
            if freed < over_limit.max(over_disk) {
                freed += length;
                evicted.push(path);
            }
        }
        let folder = self.folder.display();
        if freed < over_disk {
            let free = size(free);
            let spare = size(limits.spare_bytes);
            let short = size(over_disk - freed);
            return Err(format!(
                "the disk of {folder} is full: {free} is free and {spare} must stay so; free at least {short} there"
            ));
        }
        if freed < over_limit {
            let limit = size(limits.cache_bytes);
            return Err(format!(
                "the cache {folder} is full: it may hold {limit}, and what it has is in use; fetch fewer files at once"
            ));
        }
        Ok(evicted)
    }

    /// A handle that keeps the file with this digest from being evicted, whether or not it exists yet.
    fn lease(&self, name: &str, digest: &Sha256Digest) -> Cached {
        let path = self.folder.join(format!("{COMPLETE_PREFIX}{}", digest.hex()));
        let mut usage = self.usage();
        usage.leases.retain(|_, lease| lease.strong_count() > 0);
        let lease = usage.leases.get(&path).and_then(Weak::upgrade).unwrap_or_default();
        usage.leases.insert(path.clone(), Arc::downgrade(&lease));
        Cached { name: name.into(), digest: digest.clone(), path, _lease: lease }
    }

    fn entries(&self, prefix: &str) -> impl Iterator<Item = fs::DirEntry> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Hashes a cached file again, and removes it if it has changed.
pub fn verify(path: &Path, digest: &Sha256Digest) -> Result<(), String> {
    verify_with_progress(path, digest, |_| Ok(()))
}

fn verify_with_progress(
    path: &Path,
    digest: &Sha256Digest,
    on_progress: impl Fn(u64) -> Result<(), String>,
) -> Result<(), String> {
    let shown = path.display();
    let unreadable = |error| format!("the cached file {shown} cannot be read: {error}; fetch it again");
    let mut hasher = Hasher::new();
    let mut done = 0;
    each_chunk(File::open(path).map_err(unreadable)?, unreadable, |chunk| {
        hasher.update(chunk);
        done += chunk.len() as u64;
        on_progress(done)
    })?;
    let found = hasher.digest();
    if found == *digest {
        return Ok(());
    }
    let removal = match fs::remove_file(path) {
        Ok(()) => "it has been removed".into(),
        Err(error) => format!("it cannot be removed: {error}"),
    };
    Err(format!("the cached file {shown} has changed: expected {digest}, found {found}; {removal}; check its disk"))
}

//! A file on its way into the cache. It is hashed as it grows, and vanishes if it is dropped.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
};

use defib_common::Sha256Digest;
use tempfile::NamedTempFile;

use super::{
    cache::{Cache, Cached},
    download::Sink,
    hash::{Hasher, each_chunk},
    job::{Job, Wanted},
    limits::{MIB, size},
};

/// How far ahead room is claimed, since each claim lists the cache's folder. A step is also how far one fetch can
/// overdraw the disk's spare room unseen by another.
const CLAIM_STEP: u64 = 8 * MIB;

pub struct Partial<'a> {
    job: &'a Job<'a>,
    verb: &'static str,
    subject: String,
    file: NamedTempFile,
    hasher: Hasher,
    length: u64,
    total: Option<u64>,
    claim: Claim<'a>,
}

/// Room that is reserved in the cache until this is dropped.
struct Claim<'a> {
    cache: &'a Cache,
    bytes: u64,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.cache.release(self.bytes);
    }
}

impl<'a> Partial<'a> {
    /// `verb` and `subject` are for reports and errors.
    pub fn new(job: &'a Job<'a>, verb: &'static str, subject: &str) -> Result<Self, String> {
        let file = job.cache.create_partial()?;
        let claim = Claim { cache: job.cache, bytes: 0 };
        Ok(Self { job, verb, subject: subject.into(), file, hasher: Hasher::new(), length: 0, total: None, claim })
    }

    /// Takes all of `reader`, which must give `total` bytes.
    pub fn fill(&mut self, reader: impl Read, total: u64) -> Result<(), String> {
        self.set_total(total)?;
        let subject = self.subject.clone();
        let unreadable = |error: io::Error| format!("{subject} cannot be read: {error}");
        each_chunk(reader, unreadable, |chunk| self.append(chunk))?;
        if self.length != total {
            return Err(format!("{subject} should have {total} bytes and has {}; publish it again", self.length));
        }
        Ok(())
    }

    pub fn digest(&self) -> Sha256Digest {
        self.hasher.digest()
    }

    pub fn reopen(&self) -> io::Result<File> {
        self.file.reopen()
    }

    /// Checks that the file is the wanted one, and moves it into the cache.
    pub fn commit(self, wanted: &Wanted) -> Result<Cached, String> {
        if self.length == 0 {
            return Err(format!("{} is empty; publish the whole file", wanted.name));
        }
        let digest = self.digest();
        if !wanted.has_checksum(&digest)
            && let Some(what) = self.placeholder_kind()
        {
            return Err(format!("{} is {what}; publish the file itself", wanted.name));
        }
        wanted.check_digest(&digest)?;
        self.job.cache.admit(self.file, wanted.name, &digest)
    }

    /// What the file is, if it is a placeholder that a download or a Git checkout leaves in place of the real one.
    fn placeholder_kind(&self) -> Option<&'static str> {
        let mut head = [0; 256];
        let length = self.file.as_file().read_at(&mut head, 0).ok()?;
        let head = String::from_utf8_lossy(&head[..length]).to_lowercase();
        let head = head.trim_start_matches('\u{feff}').trim_start();
        if head.starts_with("<!doctype html") || head.starts_with("<html") {
            Some("a web page, such as one to sign in on")
        } else if head.starts_with("version https://git-lfs") {
            Some("a Git LFS pointer")
        } else {
            None
        }
    }

    fn check_size(&self, bytes: u64) -> Result<(), String> {
        let limit = self.job.limits.file_bytes;
        if bytes > limit {
            let subject = &self.subject;
            let limit = size(limit);
            return Err(format!("{subject} is larger than the limit of {limit}; check that it is the right file"));
        }
        Ok(())
    }

    fn no_room(&self, cause: &str) -> String {
        format!("no room for {}: {cause}", self.subject)
    }
}

impl Sink for Partial<'_> {
    fn length(&self) -> u64 {
        self.length
    }

    fn set_total(&mut self, total: u64) -> Result<(), String> {
        self.check_size(total)?;
        self.total = Some(total);
        let more = total.saturating_sub(self.claim.bytes);
        self.job.cache.check_room(more, self.job.limits).map_err(|cause| self.no_room(&cause))
    }

    fn append(&mut self, chunk: &[u8]) -> Result<(), String> {
        self.job.check_cancel()?;
        let end = self.length + chunk.len() as u64;
        self.check_size(end)?;
        if end > self.claim.bytes {
            let ahead = self.total.map_or(self.length, |total| total.saturating_sub(end)).min(CLAIM_STEP);
            let more = end + ahead - self.claim.bytes;
            self.job.cache.claim(more, self.job.limits).map_err(|cause| self.no_room(&cause))?;
            self.claim.bytes += more;
        }
        self.file.as_file().write_all_at(chunk, self.length).map_err(|error| self.job.cache.unwritable(&error))?;
        self.hasher.update(chunk);
        self.length = end;
        self.job.report(self.verb, &self.subject, end, self.total);
        Ok(())
    }

    fn clear(&mut self) -> Result<(), String> {
        self.hasher = Hasher::new();
        self.length = 0;
        self.total = None;
        // The room is claimed afresh, so that the disk's free space is checked again.
        self.claim = Claim { cache: self.job.cache, bytes: 0 };
        self.file.as_file().set_len(0).map_err(|error| self.job.cache.unwritable(&error))
    }
}

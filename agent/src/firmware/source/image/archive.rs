//! Walks the entries of one layer, within limits. No path from it is ever opened or created.

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use defib_common::{decompress, text::printable};
use tar::EntryType;

use crate::firmware::source::{
    download::Sink,
    hash::CHUNK_BYTES,
    job::Job,
    limits::{MIB, size},
    partial::Partial,
};

/// The tar crate reads long names and extended headers into memory whole.
const MAX_HEADER_BYTES: u64 = MIB;

pub enum Kind {
    File,
    Folder,
    Symlink(PathBuf),
    HardLink(PathBuf),
    Special,
}

pub struct Entry<'a> {
    /// The entry's position in the layer.
    pub index: usize,
    /// The entry's path from the image's root.
    pub path: PathBuf,
    pub kind: Kind,
    pub size: u64,
    pub content: &'a mut dyn Read,
}

pub fn walk(
    layer: &Partial,
    subject: &str,
    job: &Job,
    mut visit: impl FnMut(Entry) -> Result<(), String>,
) -> Result<(), String> {
    let unreadable = |error: io::Error| format!("{subject} cannot be unpacked: {error}; build the image again");
    let progress_reader =
        ProgressReader { file: layer.reopen().map_err(unreadable)?, done: 0, total: layer.length(), subject, job };
    let inner = decompress::open(BufReader::with_capacity(CHUNK_BYTES, progress_reader)).map_err(unreadable)?;
    let headers_end = Cell::new(MAX_HEADER_BYTES);
    let bounded = BoundedReader { inner, position: 0, limit: job.limits.unpacked_bytes, headers_end: &headers_end };
    let mut archive = tar::Archive::new(bounded);
    for (index, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        let entry_type = entry.header().entry_type();
        let size = entry.size();
        let stored_size =
            if entry_type.is_gnu_sparse() { entry.header().entry_size().map_err(unreadable)? } else { size };
        headers_end.set(entry.raw_file_position().saturating_add(stored_size).saturating_add(MAX_HEADER_BYTES));
        let stored_path = entry.path().map_err(unreadable)?;
        let path = from_root(&stored_path).ok_or_else(|| {
            let entry = printable(&stored_path.to_string_lossy(), 200);
            format!("{subject} has an entry with .. in its path, {entry}; build the image again without it")
        })?;
        let target = || entry.link_name().map(|target| target.unwrap_or_default().into_owned()).map_err(unreadable);
        let kind = match entry_type {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File,
            EntryType::Directory => Kind::Folder,
            EntryType::Symlink => Kind::Symlink(target()?),
            EntryType::Link => Kind::HardLink(target()?),
            _ => Kind::Special,
        };
        visit(Entry { index, path, kind, size, content: &mut entry })?;
    }
    Ok(())
}

/// The path without its `/` and `.` components, or `None` if it has `..`.
pub fn from_root(path: &Path) -> Option<PathBuf> {
    let mut relative = PathBuf::new();
    for part in path.components() {
        match part {
            Component::RootDir | Component::CurDir => {}
            Component::ParentDir => return None,
            Component::Prefix(_) | Component::Normal(_) => relative.push(part),
        }
    }
    Some(relative)
}

/// Reports progress and checks for a cancellation. It sits beneath the decoder, which can read for long without giving
/// a byte.
struct ProgressReader<'a> {
    file: File,
    done: u64,
    total: u64,
    subject: &'a str,
    job: &'a Job<'a>,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.job.check_cancel().map_err(io::Error::other)?;
        self.job.report("unpacking", self.subject, self.done, Some(self.total));
        self.file.read(buffer).inspect(|count| self.done += *count as u64)
    }
}

/// Limits how much a layer may unpack to, and how long an entry's headers may be.
struct BoundedReader<'a> {
    inner: Box<dyn Read + 'a>,
    position: u64,
    limit: u64,
    /// Where the next entry's headers must have ended.
    headers_end: &'a Cell<u64>,
}

impl Read for BoundedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.position += count as u64;
        if self.position > self.limit {
            return Err(io::Error::other(format!("it unpacks to more than the limit of {}", size(self.limit))));
        }
        if self.position > self.headers_end.get() {
            return Err(io::Error::other(format!("an entry's headers are over {}", size(MAX_HEADER_BYTES))));
        }
        Ok(count)
    }
}

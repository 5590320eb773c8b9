//! Writes a bundle of text files as a .tar.gz.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;

use crate::failure::{Failure, Result};

/// Puts each name and text under `folder` in a new archive. An existing file is never replaced.
pub fn write(path: &Path, folder: &str, files: &[(String, String)]) -> Result {
    let write = || {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        for (name, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(Timestamp::now().as_second().unsigned_abs());
            archive.append_data(&mut header, format!("{folder}/{name}"), text.as_bytes())?;
        }
        archive.into_inner()?.finish()?.sync_all()
    };
    write().map_err(|error| Failure::Failed(format!("cannot write {}: {error}; name another file", path.display())))
}

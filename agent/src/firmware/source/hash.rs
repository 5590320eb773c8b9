//! SHA-256 of large files. It uses ring, whose assembly is fast even on a CPU with no SHA instructions.

use std::io::{self, Read};

use defib_common::Sha256Digest;
use ring::digest::{Context, SHA256};

/// Large enough to need few system calls, and small enough for a core's own cache.
pub const CHUNK_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct Hasher(Context);

impl Hasher {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn digest(&self) -> Sha256Digest {
        Sha256Digest::from_hash(self.0.clone().finish().as_ref())
    }
}

/// Hands all of `reader` to `take`, a piece at a time.
pub fn each_chunk<E>(
    mut reader: impl Read,
    unreadable: impl Fn(io::Error) -> E,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => take(&buffer[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(unreadable(error)),
        }
    }
}

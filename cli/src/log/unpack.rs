//! Finds the logs in what the user named: in folders, in tar archives and under any usual compression.

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufRead, BufReader, Cursor, IsTerminal, Read},
    path::Path,
};

use bzip2::bufread::MultiBzDecoder;
use defib_common::{decompress, text::printable};
use lz4_flex::frame::FrameDecoder;
use lzma_rust2::{LzmaReader, XzReader};
use walkdir::WalkDir;

use super::{is_standard_input, name};
use crate::failure::warn;

/// The most that one file on disk may unpack to, with the output of every layer counted.
const MOST_UNPACKED_BYTES: u64 = 8 << 30;
/// The most layers of compression and archiving. A rotated log in a compressed sosreport in a compressed bundle has
/// five.
const MOST_LAYERS: u8 = 8;
/// The memory limit of the xz and lzma decoders, which is twice what `xz -9` needs.
const MOST_DECODER_KIB: u32 = 132 << 10;
/// The tar crate reads a member's long name and attributes into memory.
const MOST_MEMBER_HEADER_BYTES: u64 = 16 << 20;
const TAR_BLOCK: usize = 512;

/// A file that was not read, or not to its end.
pub struct Unread {
    pub name: String,
    pub why: io::Error,
}

impl Unread {
    /// Lists the first few files with their errors. Any number may be unread, and the user needs to see only some.
    pub fn list(files: &[Self]) -> String {
        const MOST_SHOWN: usize = 20;
        let shown = files.iter().take(MOST_SHOWN).map(|file| format!("cannot read {}: {}", file.name, file.why));
        let rest = (files.len() > MOST_SHOWN).then(|| format!("and {} more files", files.len() - MOST_SHOWN));
        shown.chain(rest).map(|line| printable(&line, 5000)).collect::<Vec<_>>().join("\n")
    }
}

type ReadLog<'a> = &'a mut dyn FnMut(&str, &mut dyn Read) -> io::Result<()>;

/// Gives `read_log` each log's name and bytes. A file that cannot be read stops no other.
pub fn each_log(path: &Path, read_log: ReadLog<'_>) -> Vec<Unread> {
    let mut walk = Walk { read_log, unread: Vec::new() };
    if is_standard_input(path) {
        if io::stdin().is_terminal() {
            warn("paste the log, then press Ctrl-D");
        }
        walk.file(name(path), Ok(io::stdin()));
    } else if path.is_dir() {
        // Links are not followed, since in someone's bundle they may lead anywhere.
        for entry in WalkDir::new(path).sort_by_file_name() {
            match entry {
                Ok(entry) if entry.file_type().is_file() => walk.file(name(entry.path()), File::open(entry.path())),
                Ok(entry) if entry.path_is_symlink() && leads_outside(entry.path(), path) => {
                    let why = io::Error::other("it is a link out of the folder; name it to have it read");
                    walk.unread.push(Unread { name: name(entry.path()), why });
                }
                Ok(_) => {}
                Err(error) => walk.unread.push(Unread { name: name(error.path().unwrap_or(path)), why: error.into() }),
            }
        }
    } else {
        walk.file(name(path), File::open(path));
    }
    walk.unread
}

/// A binary format that a log may come in.
pub enum Packing {
    GzipOrZstd,
    Xz,
    Lzma,
    Bzip2,
    Lz4,
    Zip,
    Journal,
}

impl Packing {
    /// Recognises the format by the magic number that `bytes` begin with.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::GzipOrZstd,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Xz,
            [0x5d, 0, 0, ..] => Self::Lzma,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Self::Bzip2,
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Self::Lz4,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            _ if bytes.starts_with(b"LPKSHHRH") => Self::Journal,
            _ => return None,
        })
    }
}

/// Whether `link` points to a file or folder that the walk of `folder` does not reach.
fn leads_outside(link: &Path, folder: &Path) -> bool {
    let (Ok(target), Ok(folder)) = (link.canonicalize(), folder.canonicalize()) else { return false };
    !target.starts_with(folder) && (target.is_file() || target.is_dir())
}

struct Walk<'a> {
    read_log: ReadLog<'a>,
    unread: Vec<Unread>,
}

impl Walk<'_> {
    fn file(&mut self, name: String, opened: io::Result<impl Read>) {
        let bytes_left = Cell::new(MOST_UNPACKED_BYTES);
        if let Err(why) = opened.and_then(|mut file| self.unpack(&name, &mut file, MOST_LAYERS, &bytes_left)) {
            self.unread.push(Unread { name, why });
        }
    }

    /// Takes one layer off `input` and calls itself on what is inside, until a plain log is left for `read_log`.
    fn unpack(&mut self, name: &str, input: &mut dyn Read, layers_left: u8, bytes_left: &Cell<u64>) -> io::Result<()> {
        let mut head = Vec::new();
        if let Err(damage) = input.take(TAR_BLOCK as u64).read_to_end(&mut head) {
            // What came before the damage is still evidence.
            return (self.read_log)(name, &mut &head[..]).and(Err(damage));
        }
        // Do not read again after the end of input: a terminal would wait for a second Ctrl-D.
        let rest = input.take(if head.len() < TAR_BLOCK { 0 } else { u64::MAX });
        let mut input = BufReader::new(Cursor::new(&head).chain(rest));
        let layers_below = || {
            let too_deep = || io::Error::other(format!("it is packed more than {MOST_LAYERS} times over; unpack it"));
            layers_left.checked_sub(1).ok_or_else(too_deep)
        };
        let mut unpack_from = |inner: &mut dyn Read| {
            let limit_message = "it unpacks to more than the limit of 8 GiB; unpack it first";
            self.unpack(name, &mut Limited { inner, bytes_left, limit_message }, layers_below()?, bytes_left)
        };
        match Packing::of(&head) {
            _ if is_tar_header(&head) => self.archive(name, &mut input, layers_below()?, bytes_left),
            Some(Packing::GzipOrZstd) => unpack_from(&mut decompress::open(input)?),
            Some(Packing::Xz) => unpack_from(&mut XzReader::new_mem_limit(input, true, MOST_DECODER_KIB)),
            Some(Packing::Bzip2) => unpack_from(&mut MultiBzDecoder::new(input)),
            Some(Packing::Lz4) => unpack_from(&mut Lz4Frames(FrameDecoder::new(input))),
            Some(Packing::Lzma) => {
                let mut decoder = LzmaReader::new_mem_limit(input, MOST_DECODER_KIB, None)?;
                unpack_from(&mut decoder)?;
                // This format has one stream, and its decoder does not look beyond it.
                let (mut rest, read_ahead) = decoder.into_parts();
                if read_ahead.is_empty() && rest.fill_buf()?.is_empty() {
                    Ok(())
                } else {
                    Err(io::Error::other("more follows its lzma data; if files were joined, name them one by one"))
                }
            }
            Some(Packing::Zip) => Err(io::Error::other("it is a zip archive; unzip it")),
            Some(Packing::Journal) => {
                Err(io::Error::other("it is a binary journal; pipe it through journalctl --file"))
            }
            None => (self.read_log)(name, &mut input),
        }
    }

    fn archive(&mut self, name: &str, input: &mut dyn Read, layers_left: u8, bytes_left: &Cell<u64>) -> io::Result<()> {
        let allowance = Cell::new(MOST_MEMBER_HEADER_BYTES);
        let limit_message = "a member's header is larger than the limit of 16 MiB";
        let mut archive = tar::Archive::new(Limited { inner: input, bytes_left: &allowance, limit_message });
        // Archives that were joined with cat have an end mark between them.
        archive.set_ignore_zeros(true);
        for member in archive.entries()? {
            let mut member = member?;
            allowance.set(member.size().saturating_add(MOST_MEMBER_HEADER_BYTES));
            let kind = member.header().entry_type();
            if !kind.is_file() && !kind.is_contiguous() && !kind.is_gnu_sparse() {
                continue;
            }
            let name = format!("{name}/{}", printable(&String::from_utf8_lossy(&member.path_bytes()), 1000));
            if let Err(why) = self.unpack(&name, &mut member, layers_left, bytes_left) {
                self.unread.push(Unread { name, why });
            }
        }
        Ok(())
    }
}

/// Recognises a tar header by its checksum, since the oldest tar format has no magic number.
fn is_tar_header(block: &[u8]) -> bool {
    if block.len() != TAR_BLOCK {
        return false;
    }
    let mut header = tar::Header::from_byte_slice(block).clone();
    let stated = header.cksum().ok();
    header.set_cksum();
    stated.is_some() && stated == header.cksum().ok()
}

/// A reader that fails at its limit, where `io::Take` would report a normal end.
struct Limited<'a, R> {
    inner: R,
    bytes_left: &'a Cell<u64>,
    limit_message: &'static str,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_left.get() == 0 {
            return Err(io::Error::other(self.limit_message));
        }
        let length = self.inner.read(buffer)?;
        self.bytes_left.set(self.bytes_left.get().saturating_sub(length as u64));
        Ok(length)
    }
}

/// lz4_flex reports an end after each frame, and files that were joined with cat have several.
struct Lz4Frames<R: BufRead>(FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(buffer)?;
            if length > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
        }
    }
}

//! Turns a log's bytes into lines of plain text.

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Read},
    sync::LazyLock,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::Regex;

use super::{pattern, unpack::Packing};

/// The kernel's own records end at 1 KiB. The rest is room for the journal's fields.
pub const LONGEST_LINE: usize = 256 << 10;
/// The most zero bytes in one line. A crash can leave megabytes of zeros in a log, but a sparse file such as `lastlog`
/// has gigabytes.
const MOST_ZEROS: usize = 64 << 20;
/// A log counts as binary once it has this many control bytes in lines that are not UTF-8. A serial console gives one
/// or two, and even the smallest compressed log gives more.
const FEWEST_BINARY_BYTES: usize = 8;
/// Reading stops after this many such control bytes, since no text is likely to follow.
const MOST_BINARY_BYTES: usize = 4096;

/// Matches colour codes (also as `cat -v` and rsyslog spell them), terminal links and invisible characters.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:\x1b|\^\[|#033)\[[\d;:?]*[A-Za-z]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\(B",
        r"|[\x0c\x0f\x1a\x1e\u{200b}\u{feff}]|(?<space>\u{a0})",
    ))
});

/// The overlong lines and the binary data that were met while a log was split.
#[derive(Default)]
pub struct Damage {
    pub first_cut_line: Option<u64>,
    first_binary_line: u64,
    binary_bytes: usize,
}

impl Damage {
    fn count_binary(&mut self, number: u64, bytes: usize) {
        if self.binary_bytes == 0 {
            self.first_binary_line = number;
        }
        self.binary_bytes += bytes;
    }

    fn not_text(&self) -> io::Error {
        io::Error::other(format!(
            "it is not text from line {}; if files were joined, name them one by one",
            self.first_binary_line.max(1)
        ))
    }
}

/// Passes each line to `on_line` with its number. A line ends at LF or at CR. Fails if any part of the log is not text.
pub fn split(input: impl Read, damage: &mut Damage, mut on_line: impl FnMut(u64, &str)) -> io::Result<()> {
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
    let mut text = BufReader::with_capacity(64 << 10, decoder);
    let mut line = Vec::new();
    let mut number = 1;
    let mut follows_return = false;
    loop {
        let ending = read_line(&mut text, &mut line, number, damage);
        if !line.is_empty() {
            on_line(number, &cleaned(&decoded(&line, number, damage)));
        }
        // CR LF is one line end, and so are a serial console's CR CR LF and LF CR.
        match ending? {
            None if damage.binary_bytes >= FEWEST_BINARY_BYTES => return Err(damage.not_text()),
            None => return Ok(()),
            _ if damage.binary_bytes >= MOST_BINARY_BYTES => return Err(damage.not_text()),
            Some(b'\r') if line.is_empty() => {}
            Some(b'\n') if line.is_empty() && follows_return => follows_return = false,
            Some(ending) => {
                number += 1;
                follows_return = ending == b'\r';
            }
        }
    }
}

/// Reads the next line into `line`, leaving out zero bytes. Returns the byte that ended it, or `None` at the end of the
/// log.
fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>, number: u64, damage: &mut Damage) -> io::Result<Option<u8>> {
    line.clear();
    let mut zeros = 0;
    while zeros < MOST_ZEROS {
        let bytes = text.fill_buf()?;
        if bytes.is_empty() {
            return Ok(None);
        }
        // Notice a compressed file or an archive that was appended to the log. A tar header is text but for its zeros.
        if (line.is_empty() && Packing::of(bytes).is_some()) || (zeros > 0 && bytes.starts_with(b"ustar")) {
            damage.count_binary(number, FEWEST_BINARY_BYTES);
        }
        let length = memchr::memchr3(b'\n', b'\r', 0, bytes).unwrap_or(bytes.len());
        let room = LONGEST_LINE - line.len();
        if length > room {
            damage.first_cut_line.get_or_insert(number);
        }
        line.extend_from_slice(&bytes[..length.min(room)]);
        if let Some(&ending @ (b'\n' | b'\r')) = bytes.get(length) {
            text.consume(length + 1);
            return Ok(Some(ending));
        }
        let zero_run = bytes[length..].iter().take_while(|&&byte| byte == 0).count();
        zeros += zero_run;
        text.consume(length + zero_run);
    }
    Err(io::Error::other(format!("it is not text: line {number} has over {} MiB of zeros", MOST_ZEROS >> 20)))
}

/// Decodes a line as UTF-8. If it is not valid, its control bytes count towards the log being binary.
fn decoded<'a>(line: &'a [u8], number: u64, damage: &mut Damage) -> Cow<'a, str> {
    str::from_utf8(line).map(Cow::from).unwrap_or_else(|_| {
        let controls = line.iter().filter(|byte| byte.is_ascii_control() && !b"\t\x1b".contains(byte));
        damage.count_binary(number, controls.count());
        String::from_utf8_lossy(line)
    })
}

/// Removes what `NOISE` matches, except that a no-break space becomes a plain one.
fn cleaned(line: &str) -> Cow<'_, str> {
    if !NOISE.is_match(line) {
        return line.into();
    }
    NOISE.replace_all(line, |found: &regex::Captures<'_>| if found.name("space").is_some() { " " } else { "" })
}

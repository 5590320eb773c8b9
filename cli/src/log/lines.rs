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
/// A crash can leave megabytes of zeros in a log. A sparse file such as `lastlog` has gigabytes.
const MOST_ZEROS: usize = 64 << 20;
/// Control bytes in lines that are not UTF-8. A serial console gives one or two; the smallest packed log, more.
const FEWEST_BINARY_BYTES: usize = 8;
/// Beyond this, no text is likely to follow.
const MOST_BINARY_BYTES: usize = 4096;

/// Colours, also as `cat -v` and rsyslog spell them, terminal links, and what is invisible.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:\x1b|\^\[|#033)\[[\d;:?]*[A-Za-z]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\(B",
        r"|[\x0c\x0f\x1a\x1e\u{200b}\u{feff}]|(?<space>\u{a0})",
    ))
});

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

/// Gives `take` each line with its number. A line ends at LF or at CR. Fails if any part of the log is not text.
pub fn split(input: impl Read, damage: &mut Damage, mut take: impl FnMut(u64, &str)) -> io::Result<()> {
    let mut text = BufReader::with_capacity(64 << 10, DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input));
    let (mut line, mut number, mut follows_return) = (Vec::new(), 1, false);
    loop {
        let ending = read_line(&mut text, &mut line, number, damage);
        if !line.is_empty() {
            take(number, &cleaned(&decoded(&line, number, damage)));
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

/// Fills `line`, without zeros, and returns the byte that ended it.
fn read_line(text: &mut impl BufRead, line: &mut Vec<u8>, number: u64, damage: &mut Damage) -> io::Result<Option<u8>> {
    line.clear();
    let mut zeros = 0;
    while zeros < MOST_ZEROS {
        let bytes = text.fill_buf()?;
        if bytes.is_empty() {
            return Ok(None);
        }
        // A packed file that was appended to the log. A tar header is text but for its zeros.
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
        let run = bytes[length..].iter().take_while(|&&byte| byte == 0).count();
        zeros += run;
        text.consume(length + run);
    }
    Err(io::Error::other(format!("it is not text: line {number} has over {} MiB of zeros", MOST_ZEROS >> 20)))
}

fn decoded<'a>(line: &'a [u8], number: u64, damage: &mut Damage) -> Cow<'a, str> {
    str::from_utf8(line).map(Cow::from).unwrap_or_else(|_| {
        let controls = line.iter().filter(|byte| byte.is_ascii_control() && !b"\t\x1b".contains(byte));
        damage.count_binary(number, controls.count());
        String::from_utf8_lossy(line)
    })
}

fn cleaned(line: &str) -> Cow<'_, str> {
    if !NOISE.is_match(line) {
        return line.into();
    }
    NOISE.replace_all(line, |found: &regex::Captures<'_>| if found.name("space").is_some() { " " } else { "" })
}

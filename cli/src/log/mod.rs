//! Finds the kernel's messages in a saved log, whatever wrote it.
//!
//! `unpack` opens folders, archives and compressed files, `lines` turns bytes into lines of text, `prefix` takes off what
//! stands before a message, `journal` reads the formats that have fields, and `joiner` puts a message's lines together.

mod joiner;
mod journal;
mod lines;
mod prefix;
mod relay;
#[cfg(test)]
mod tests;
mod unpack;

use std::{
    io::{self, Read},
    path::Path,
};

use defib_common::text::printable;
use regex::Regex;

pub use self::unpack::{Unread, each_log};
use self::{
    joiner::Joiner,
    relay::{Lines, Messages, Receiver, Sender},
};
use crate::failure::warn;

pub const STANDARD_INPUT: &str = "standard input";

/// What tells one machine's lines from another's within a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    pub host: Option<String>,
    /// The file that `grep` has named, if there is no host.
    pub quoted_from: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub origin: Origin,
    /// Each with its line's number. There are several if the layout suggests, and cannot prove, that they are one.
    pub parts: Vec<(u64, String)>,
    /// Whether anything but its own text shows it to be the kernel's.
    pub is_stamped: bool,
}

pub fn name(path: &Path) -> String {
    if is_standard_input(path) { STANDARD_INPUT.into() } else { printable(&path.to_string_lossy(), 4096) }
}

pub fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// Hands over each message, in each host's order, and says whether the log has any text at all.
/// If it fails, the messages before and around the damage have been handed over all the same.
pub fn read_messages(name: &str, input: impl Read, take: impl FnMut(&Message) + Send) -> io::Result<bool> {
    let mut warnings = Vec::new();
    let outcome = read(input, &mut warnings, take);
    warnings.iter().for_each(|warning| warn(&format!("warning: {name}: {warning}")));
    outcome
}

/// Splitting lines, finding the messages in them, and `take` each have a thread.
fn read(input: impl Read, warnings: &mut Vec<String>, mut take: impl FnMut(&Message) + Send) -> io::Result<bool> {
    let (mut damage, mut has_text) = (lines::Damage::default(), false);
    let split = |lines: &mut Sender<Lines>| {
        lines::split(input, &mut damage, |number, line| {
            has_text = has_text || !line.trim().is_empty();
            lines.add(|batch| batch.push(number, line));
        })
    };
    let judge = |messages: Receiver<Messages>| messages.for_each(|batch| batch.iter().for_each(&mut take));
    let (outcome, joined) = relay::run(split, |lines| relay::run(|messages| join(lines, messages), judge))?;
    let (first_damaged_record, ()) = joined?;
    if let Some(line) = damage.first_cut_line {
        warnings.push(format!("lines were cut at {} KiB, the first at line {line}", lines::LONGEST_LINE >> 10));
    }
    if let Some(line) = first_damaged_record {
        warnings.push(format!("damaged JSON records were skipped, the first at line {line}"));
    }
    outcome.map(|()| has_text)
}

/// Returns the line of the first record that was damaged.
fn join(lines: Receiver<Lines>, messages: &mut Sender<Messages>) -> Option<u64> {
    let mut joiner = Joiner::new(|message: &Message| messages.add(|batch| batch.push(message)));
    lines.for_each(|batch| {
        for (number, line) in batch.iter() {
            joiner.push(number, line);
        }
    });
    joiner.finish()
}

/// With ASCII digits only, since Unicode's are slow to compile.
#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use every one")]
fn pattern(text: &str) -> Regex {
    Regex::new(&text.replace(r"\d", "[0-9]")).expect("a valid pattern")
}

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
    /// The file that `grep` names before the line. It is set only if the line names no host.
    pub quoted_from: Option<String>,
}

/// One message from a log, without the time, host and tag that stood before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub origin: Origin,
    /// The message's lines, each with its line number. There are several if the layout suggests, and cannot prove, that
    /// the lines are one message.
    pub parts: Vec<(u64, String)>,
    /// Whether something besides the text, such as a time or the `kernel:` tag, shows that the kernel wrote the
    /// message.
    pub is_stamped: bool,
}

/// The name by which the output refers to a path.
pub fn name(path: &Path) -> String {
    if is_standard_input(path) { STANDARD_INPUT.into() } else { printable(&path.to_string_lossy(), 4096) }
}

pub fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// Passes each message to `on_message`, in each host's order, and returns whether the log has any text at all. If
/// reading fails, the messages before and around the damage have been passed on all the same.
/// `on_line` is given every line as it stands, with its number.
pub fn read_messages(
    name: &str,
    input: impl Read,
    on_line: impl FnMut(u64, &str) + Send,
    on_message: impl FnMut(&Message) + Send,
) -> io::Result<bool> {
    let mut warnings = Vec::new();
    let outcome = read(input, &mut warnings, on_line, on_message);
    for warning in &warnings {
        warn(&format!("warning: {name}: {warning}"));
    }
    outcome
}

/// Runs three stages, each on its own thread: splitting lines, finding the messages in them, and `on_message`.
pub fn read(
    input: impl Read,
    warnings: &mut Vec<String>,
    mut on_line: impl FnMut(u64, &str) + Send,
    mut on_message: impl FnMut(&Message) + Send,
) -> io::Result<bool> {
    let mut damage = lines::Damage::default();
    let mut has_text = false;
    let split = |lines: &mut Sender<Lines>| {
        lines::split(input, &mut damage, |number, line| {
            has_text = has_text || !line.trim().is_empty();
            on_line(number, line);
            lines.add(|batch| batch.push(number, line));
        })
    };
    let deliver = |messages: Receiver<Messages>| messages.for_each(|batch| batch.iter().for_each(&mut on_message));
    let join_and_deliver = |lines| relay::run(|messages| join(lines, messages), deliver);
    let (outcome, joined) = relay::run(split, join_and_deliver)?;
    let (first_damaged_record, ()) = joined?;
    if let Some(line) = damage.first_cut_line {
        warnings.push(format!("lines were cut at {} KiB, the first at line {line}", lines::LONGEST_LINE >> 10));
    }
    if let Some(line) = first_damaged_record {
        warnings.push(format!("damaged JSON records were skipped, the first at line {line}"));
    }
    outcome.map(|()| has_text)
}

/// Joins lines into messages, and returns the line number of the first damaged JSON record.
fn join(lines: Receiver<Lines>, messages: &mut Sender<Messages>) -> Option<u64> {
    let mut joiner = Joiner::new(|message: &Message| messages.add(|batch| batch.push(message)));
    lines.for_each(|batch| {
        for (number, line) in batch.iter() {
            joiner.push(number, line);
        }
    });
    joiner.finish()
}

/// Compiles a regex in which `\d` matches ASCII digits only, since Unicode's digits are slow to compile.
#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use every one")]
fn pattern(text: &str) -> Regex {
    Regex::new(&text.replace(r"\d", "[0-9]")).expect("a valid pattern")
}

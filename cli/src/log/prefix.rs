//! Takes off what stands before a message, piece by piece from the left.
//!
//! Nothing is searched for: a workload chooses some of the text further on, and any program can write to syslog.
//! Where a line's first character rules a pattern out, it is not tried, since even a failed match has a fixed cost.

use std::sync::LazyLock;

use defib_signatures::Record;
use regex::{Captures, Regex};

use super::{Origin, pattern};

/// The most labels before one line. A label is what a tool such as grep or pdsh puts first, as in `pod:host:file:12:`.
const MOST_LABELS: u8 = 5;
/// The least indent that marks a message's continuation line. A shallower indent comes from pasting.
pub const HANGING_INDENT: usize = 8;

/// What is left of a line once its prefixes are off.
#[derive(Debug, PartialEq)]
pub enum Body<'a> {
    /// Text that follows a time, a level or the kernel's tag.
    Stamped(&'a str),
    /// The text of a whole record of `/dev/kmsg`.
    Record(String),
    Json(&'a str),
    /// Text with no time, level or tag, so nothing shows who wrote it.
    Bare(&'a str),
    /// A line that a program wrote, and not the kernel.
    UserSpace,
}

#[derive(Debug, PartialEq)]
pub struct Parsed<'a> {
    pub origin: Origin,
    /// The number of spaces before the body, not counting any label.
    pub indent: usize,
    pub body: Body<'a>,
}

/// Declares regexes that match only at the start of the text.
macro_rules! patterns {
    ($($(#[$meta:meta])* $name:ident = $($piece:literal)+;)*) => {
        $($(#[$meta])* static $name: LazyLock<Regex> = LazyLock::new(|| pattern(concat!("^(?:", $($piece,)+ ")")));)*
    };
}

patterns! {
    /// Markdown's quotes, code and lists.
    QUOTE = r"(?: {0,3}> ?)+|(?: *[-*] +)?`+|[-*#] ";
    /// `kubectl logs --prefix`; pdsh, clush and compose; `grep -n` and `cat -n`; `grep -H`.
    LABEL = r"\[pod/(?<pod>[^/ ]{1,253})/[^\] ]+\] |(?<host>[A-Za-z\d][-A-Za-z\d_.]{0,252})(?:: | +\| )|\d+[-:\t]"
        r"|(?<context>[^ :]{1,300}?[A-Za-z][^ :]{0,20}?)-\d+-(?<next>[\[<A-Z ])|(?<file>[^ :\[\]]{1,300}):";
    /// The header of a record of `/dev/kmsg`.
    KMSG = r"\d{1,4},\d+,\d+,[-+c][^; ]*;";
    /// A syslog priority such as `<3>`. Those below 8 belong to the kernel's facility.
    PRIORITY = r"<(?<number>\d{1,3})>(?: (?:\[ *\d+\.\d+\] ))?";
    /// `dmesg -x`, and Talos.
    LEVEL = r"(?<facility>kern|user|mail|daemon|auth|authpriv|syslog|lpr|news|uucp|cron|ftp|local\d) *: *"
        r"(?:emerg|alert|crit|err|warn|warning|notice|info|debug) *: ?";
    RFC_5424 = r"1 (?:-|\d{4}-[^ ]+) (?<host>[^ ]+) (?<program>[^ ]+) [^ ]+ [^ ]+ "
        r#"(?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+) ?"#;
    /// Any of dmesg's times, or a caller's id.
    BRACKET = r"\[(?:[^\[\]]{0,40}(?:\d:\d\d|\d[.,]\d)[^\[\]]{0,40}| *[TC]\d+|\.\.\.)\]:? *";
    /// A time, with or without a date. The names of days and months may be in any language.
    DATE = r"(?:(?:[A-Za-z[^\x00-\x7f]]{1,12}\.?,? +)?"
        r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|\d\d?[./]\d\d?[./]\d{2,4},? "
        r"|(?:\d{0,2}[.A-Za-z[^\x00-\x7f]]{1,12} +\d\d?|\d\d?\.? +[A-Za-z[^\x00-\x7f]]{1,12}\.?),? +(?:\d{4} +)?))?"
        r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d(?::?\d\d)?)?(?: [AP]M)?(?: UTC| [A-Z]{1,3}T)?(?: \d{4})?"
        r"(?: std(?:out|err) [FP])?[ \t]+|\d{9,10}\.\d{6} +";
    /// Syslog's `kernel:`, with the host and the level that may come before it.
    KERNEL_TAG = r"(?:(?:[A-Za-z\d(][-A-Za-z\d_.()]{0,252}"
        r"|[\da-f:]*::[\da-f:]*|(?:[\da-f]+:){7}[\da-f]+)[ \t]+)??(?:<?kern\.[a-z]+>? +)?kernel:(?:[ \t]+|$)";
    /// A program's tag with its process id, such as `python[7]:`.
    PROCESS_TAG = r"(?:[^ :]+ +){0,2}[^ :\[]+\[\d+\]:(?: |$)";
    HOST_AND_TAG = r"[^ :\[]+ +[^ :]+:(?: |$)";
    /// How drivers begin their messages, which no prefix does.
    DRIVER = r"[^ :]+ [\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.\d: |NVRM: |nvidia-nvswitch\d+: |\[drm[\]:]|\{\d+\}\[";
}

/// If `pattern` matches, moves `text` past the match, or to its group `next`, and returns the captures.
fn take<'a>(pattern: &Regex, text: &mut &'a str) -> Option<Captures<'a>> {
    // Most tries fail, and failing is faster without captures.
    if !pattern.is_match(text) {
        return None;
    }
    let found = pattern.captures(text)?;
    *text = &text[found.name("next").map_or(found.get_match().end(), |next| next.start())..];
    Some(found)
}

/// Like `take` without captures, for the patterns that most lines match: captures would cost more than all the rest.
fn skip<'a>(pattern: &Regex, text: &mut &'a str) -> Option<&'a str> {
    let (skipped, rest) = text.split_at(pattern.find(text)?.end());
    *text = rest;
    Some(skipped)
}

/// The first word of what `KERNEL_TAG` matched, unless that is the level or the tag itself.
fn host_in(tag: &str) -> Option<String> {
    let mut words = tag.split_ascii_whitespace();
    let first = words.next()?;
    let second = words.next()?;
    let level = first.trim_matches(['<', '>']).strip_prefix("kern.");
    let is_level =
        second == "kernel:" && level.is_some_and(|level| level.bytes().all(|byte| byte.is_ascii_lowercase()));
    (!is_level).then(|| first.into())
}

/// The text of a named group, cut to 300 characters.
fn field(found: &Captures, name: &str) -> Option<String> {
    found.name(name).map(|field| field.as_str().chars().take(300).collect())
}

pub fn parse(mut line: &str) -> Parsed<'_> {
    while line.starts_with([' ', '>', '-', '*', '`', '#'])
        && let Some(quote) = take(&QUOTE, &mut line)
    {
        if quote[0].ends_with('`') {
            line = line.trim_end().trim_end_matches('`');
        }
    }
    let line = line.trim_end();
    let mut parsed = labelled(line, MOST_LABELS).unwrap_or_else(|| bare(line));
    if parsed.origin.host.is_some() {
        parsed.origin.quoted_from = None;
    }
    parsed
}

fn bare(line: &str) -> Parsed<'_> {
    let text = line.trim_start();
    let indent = line[..line.len() - text.len()].chars().map(|space| if space == '\t' { 8 } else { 1 }).sum();
    Parsed { origin: Origin::default(), indent, body: Body::Bare(text) }
}

/// Parses a line that has a stamp or a label. A label looks like a message's first word, so it counts as a label only
/// if what follows is a stamp, a hanging indent or a driver's message.
fn labelled(line: &str, labels_left: u8) -> Option<Parsed<'_>> {
    let mut text = line.trim_start();
    let indent = bare(line).indent;
    let mut origin = Origin::default();
    if let Some(body) = stamped(text, &mut origin.host, Nesting::Allowed) {
        return Some(Parsed { origin, indent, body });
    }
    if DRIVER.is_match(text) {
        return None;
    }
    let label = take(&LABEL, &mut text)?;
    let mut parsed = labelled(text, labels_left.checked_sub(1)?).or_else(|| {
        let is_not_a_word =
            !label[0].ends_with(": ") || label[0].contains(|sign: char| sign.is_ascii_digit() || sign == '.');
        let rest = bare(text);
        (rest.indent >= HANGING_INDENT || (is_not_a_word && DRIVER.is_match(text.trim_start()))).then_some(rest)
    })?;
    let Origin { host, quoted_from } = parsed.origin;
    parsed.origin = Origin {
        // The outer name wins, since many a host calls itself localhost.
        host: field(&label, "host").or(host).or_else(|| field(&label, "pod")),
        quoted_from: field(&label, "file").or_else(|| field(&label, "context")).or(quoted_from),
    };
    parsed.indent += indent;
    Some(parsed)
}

/// Whether a date may be followed by a second stamp. A container runtime puts its time before a line that has its own.
#[derive(Clone, Copy, PartialEq)]
enum Nesting {
    Allowed,
    Forbidden,
}

/// Takes off the stamp (priority, level, time and tag), and sets `host` if the stamp names one. Returns `None` if the
/// line has no stamp and is no record.
fn stamped<'a>(line: &'a str, host: &mut Option<String>, nesting: Nesting) -> Option<Body<'a>> {
    if line.starts_with("{\"") || line.starts_with("{ \"") || line.starts_with("[{\"") {
        return Some(Body::Json(line));
    }
    if let Some(event) = line.strip_prefix("data: ").filter(|event| event.starts_with("{\"")) {
        return Some(Body::Json(event));
    }
    if line.starts_with(|first: char| first.is_ascii_digit()) && KMSG.is_match(line) {
        let record = Record::parse(line.as_bytes()).filter(|record| record.from_kernel);
        return Some(
            record.map_or(Body::UserSpace, |record| Body::Record(String::from_utf8_lossy(&record.text).into())),
        );
    }
    let mut text = line;
    if text.starts_with('<')
        && let Some(priority) = take(&PRIORITY, &mut text)
        && !priority["number"].parse().is_ok_and(|number: u8| number < 8)
    {
        return Some(Body::UserSpace);
    }
    if text.starts_with(|first: char| first.is_ascii_lowercase())
        && let Some(level) = take(&LEVEL, &mut text)
        && &level["facility"] != "kern"
    {
        return Some(Body::UserSpace);
    }
    if text.starts_with("1 ")
        && let Some(header) = take(&RFC_5424, &mut text)
    {
        *host = field(&header, "host").filter(|name| name != "-");
        return Some(if &header["program"] == "kernel" {
            Body::Stamped(after_brackets(text))
        } else {
            Body::UserSpace
        });
    }
    let is_dated = !text.starts_with('[') && skip(&DATE, &mut text).is_some();
    if is_dated
        && nesting == Nesting::Allowed
        && let Some(body) = stamped(text, host, Nesting::Forbidden)
    {
        return Some(body);
    }
    let is_syslog = is_dated && !BRACKET.is_match(text);
    text = after_brackets(text);
    if let Some(tag) = skip(&KERNEL_TAG, &mut text) {
        *host = host_in(tag);
        return Some(Body::Stamped(after_brackets(text)));
    }
    if text.len() == line.len() {
        return None;
    }
    let is_tagged = PROCESS_TAG.is_match(text) || (is_syslog && HOST_AND_TAG.is_match(text));
    Some(if is_tagged { Body::UserSpace } else { Body::Stamped(text.trim_start()) })
}

fn after_brackets(mut text: &str) -> &str {
    while text.starts_with('[') && skip(&BRACKET, &mut text).is_some() {}
    text
}

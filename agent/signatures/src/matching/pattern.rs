//! An anchored regular expression that costs next to nothing until a message begins with one of its literal prefixes.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::{ParserBuilder, hir::literal::Extractor};

/// The size limit of a compiled pattern, and of its cache. With the limit on the number of a site's patterns, it bounds
/// their memory.
const MAX_BYTES: usize = 32 << 10;

#[derive(Debug)]
pub struct Pattern {
    source: String,
    /// Every match begins with one of these. Absent if a match can begin with anything.
    prefixes: Option<Vec<Box<[u8]>>>,
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl Pattern {
    /// The error is the regex parser's message, in one line.
    pub fn new(source: &str) -> Result<Self, String> {
        // The source is parsed by itself, so that no stray bracket can close the group that anchors it.
        let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(source);
        let parsed = parsed.map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })?;
        let mut extracted = Extractor::new().limit_literal_len(24).limit_total(64).extract(&parsed);
        extracted.minimize_by_preference();
        let literals = extracted.literals().filter(|literals| literals.iter().all(|literal| !literal.is_empty()));
        let prefixes: Option<Vec<Box<[u8]>>> =
            literals.map(|literals| literals.iter().map(|literal| literal.as_bytes().into()).collect());
        Ok(Self { source: source.into(), prefixes, compiled: OnceLock::new() })
    }

    /// The compiled pattern. It is anchored, because workloads choose the process names that appear further on in a
    /// line. It has no Unicode classes, which cost megabytes a pattern.
    pub fn regex(&self) -> Result<&Regex, &regex::Error> {
        let compile = || {
            let mut builder = RegexBuilder::new(&format!("^(?:{})", self.source));
            builder.unicode(false).size_limit(MAX_BYTES).dfa_size_limit(MAX_BYTES).build()
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    pub fn begins_with_fixed_text(&self) -> bool {
        self.prefixes.is_some()
    }

    /// Whether a match can begin with `byte`.
    pub fn may_begin(&self, byte: u8) -> bool {
        self.prefixes.as_ref().is_none_or(|prefixes| prefixes.iter().any(|prefix| prefix[0] == byte))
    }

    pub fn matches(&self, message: &[u8]) -> bool {
        self.prefixes.as_ref().is_none_or(|prefixes| prefixes.iter().any(|prefix| message.starts_with(prefix)))
            && self.regex().is_ok_and(|regex| regex.is_match(message))
    }

    /// What the group named `device` matches.
    pub fn device<'a>(&self, message: &'a [u8]) -> Option<&'a [u8]> {
        let regex = self.regex().ok().filter(|regex| regex.captures_len() > 1)?;
        Some(regex.captures(message)?.name("device")?.as_bytes())
    }
}

//! Matches kernel messages against the files of `tables/`, and against a site's own rules.

pub(crate) mod pattern;
pub mod prefix;
mod site;
pub(crate) mod table;
mod xid;

use std::collections::BTreeMap;

use self::{prefix::Parts, table::Signature};
use crate::{Line, Meaning};

/// The signatures in use, indexed for matching.
#[derive(Debug)]
pub struct Signatures {
    /// The signatures that are not for Xids. The first that matches wins.
    by_pattern: Vec<Signature>,
    /// For each byte, the indices in `by_pattern` of the signatures that may match a message that begins with it.
    by_first_byte: Vec<Box<[usize]>>,
    /// The signatures of each Xid code. Those that have a pattern come first.
    xids: BTreeMap<u32, Vec<Signature>>,
}

impl Signatures {
    pub fn built_in() -> anyhow::Result<Self> {
        let mut signatures = Self { by_pattern: Vec::new(), by_first_byte: Vec::new(), xids: BTreeMap::new() };
        for (_, table) in table::TABLES {
            for row in table::rows(table)? {
                for (code, signature) in row.signatures()? {
                    match code {
                        Some(code) => signatures.xids.entry(code).or_default().push(signature),
                        None => signatures.by_pattern.push(signature),
                    }
                }
            }
        }
        signatures.by_pattern.shrink_to_fit();
        signatures.xids.values_mut().for_each(Vec::shrink_to_fit);
        signatures.build_index();
        Ok(signatures)
    }

    fn build_index(&mut self) {
        let may_begin =
            |index: usize, byte| self.by_pattern[index].pattern.as_ref().is_some_and(|pattern| pattern.may_begin(byte));
        let indices = |byte| (0..self.by_pattern.len()).filter(|&index| may_begin(index, byte)).collect();
        self.by_first_byte = (0..=u8::MAX).map(indices).collect();
    }

    /// Whether any site rule has a count, so that a message's meaning may depend on those of long ago.
    pub fn has_thresholds(&self) -> bool {
        self.by_pattern.iter().chain(self.xids.values().flatten()).any(|signature| signature.flags.threshold.is_some())
    }

    /// Looks a message up. `text` is one whole message, without any timestamp, and its lines are joined by newlines.
    pub fn judge(&self, text: &[u8]) -> Line {
        let parts = Parts::of(text);
        let indices = parts.message.first().map_or(&[][..], |&first| &self.by_first_byte[usize::from(first)]);
        let matched = indices.iter().map(|&index| &self.by_pattern[index]).find(|signature| signature.matches(&parts));
        match matched.map(|signature| signature.meaning(&parts)).or_else(|| self.judge_xid(&parts)) {
            Some(meaning) => Line::Known(meaning),
            None if parts.address.is_some() || parts.is_from_nvidia() => {
                Line::Unknown { address: parts.address, message: parts.without_address() }
            }
            None => Line::Foreign,
        }
    }

    fn judge_xid(&self, parts: &Parts<'_>) -> Option<Meaning> {
        let (code, verdict) = xid::read(parts)?;
        let matches_verdict =
            |signature: &&Signature| signature.pattern.as_ref().is_none_or(|pattern| pattern.matches(verdict));
        Some(match self.xids.get(&code).into_iter().flatten().find(matches_verdict) {
            Some(signature) => signature.meaning(parts),
            None => xid::unlisted(code).meaning(parts),
        })
    }
}

#[cfg(test)]
mod listing;
#[cfg(test)]
mod tests;

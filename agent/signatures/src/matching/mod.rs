//! Matches kernel messages against the files of `tables/`, and against a site's own rules.

mod pattern;
pub mod prefix;
mod site;
mod table;
mod xid;

use std::collections::BTreeMap;

use self::{prefix::Parts, table::Signature};
use crate::{Line, Meaning};

#[derive(Debug)]
pub struct Signatures {
    /// The first that matches wins.
    worded: Vec<Signature>,
    /// For each byte, the places in `worded` of those that may match a message that begins with it.
    by_first_byte: Vec<Box<[usize]>>,
    /// For each code, those that depend on its words come first.
    xids: BTreeMap<u32, Vec<Signature>>,
}

impl Signatures {
    pub fn built_in() -> anyhow::Result<Self> {
        let mut signatures = Self { worded: Vec::new(), by_first_byte: Vec::new(), xids: BTreeMap::new() };
        for (_, table) in table::TABLES {
            for row in table::rows(table)? {
                for (code, signature) in row.signatures()? {
                    match code {
                        Some(code) => signatures.xids.entry(code).or_default().push(signature),
                        None => signatures.worded.push(signature),
                    }
                }
            }
        }
        signatures.worded.shrink_to_fit();
        signatures.xids.values_mut().for_each(Vec::shrink_to_fit);
        signatures.index();
        Ok(signatures)
    }

    fn index(&mut self) {
        let may_begin =
            |place: usize, byte| self.worded[place].pattern.as_ref().is_some_and(|words| words.may_begin(byte));
        let places = |byte| (0..self.worded.len()).filter(|&place| may_begin(place, byte)).collect();
        self.by_first_byte = (0..=u8::MAX).map(places).collect();
    }

    /// `text` is one whole message, without any timestamp. Its lines are joined by newlines.
    pub fn judge(&self, text: &[u8]) -> Line {
        let parts = Parts::of(text);
        let places = parts.message.first().map_or(&[][..], |&first| &self.by_first_byte[usize::from(first)]);
        let worded = places.iter().map(|&place| &self.worded[place]).find(|signature| signature.knows(&parts));
        match worded.map(|signature| signature.meaning(&parts)).or_else(|| self.judge_xid(&parts)) {
            Some(meaning) => Line::Known(meaning),
            None if parts.address.is_some() || parts.is_from_nvidia() => {
                Line::Unknown { address: parts.address, message: parts.without_address() }
            }
            None => Line::Foreign,
        }
    }

    fn judge_xid(&self, parts: &Parts<'_>) -> Option<Meaning> {
        let (code, verdict) = xid::read(parts)?;
        let is_meant = |signature: &&Signature| signature.pattern.as_ref().is_none_or(|words| words.matches(verdict));
        Some(match self.xids.get(&code).into_iter().flatten().find(is_meant) {
            Some(signature) => signature.meaning(parts),
            None => xid::unlisted(code).meaning(parts),
        })
    }
}

#[cfg(test)]
mod listing;
#[cfg(test)]
mod tests;

//! Matches kernel messages against the tables in this folder, and against a site's own rules.

mod pattern;
mod prefix;
mod site;
mod table;
mod xid;

use std::collections::BTreeMap;

use defib_common::{PciAddress, resources::EventReason, text::printable};

use self::{prefix::Parts, table::Signature};
use super::{Action, Correlator, Fault, Observation, Phase, Position, Remedy, Signal, SignalFlags, kmsg::Record};

/// Enough for any driver's first sentences.
const EVIDENCE_LENGTH: usize = 400;

/// What the signatures make of one message of the kernel's.
#[derive(Debug, PartialEq)]
pub enum Line {
    Known(Meaning),
    /// It is about a PCI device, and no signature knows it. `message` begins with the driver's name, and has the
    /// address taken out.
    Unknown {
        /// Absent for a message of NVIDIA's driver that names no GPU, as most of its messages do.
        address: Option<PciAddress>,
        message: String,
    },
    Foreign,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Meaning {
    /// The signature's, such as `nvidia-xid-79`.
    pub name: String,
    pub explanation: String,
    /// Absent for a message that is known and of no concern.
    pub action: Option<Action>,
    /// Absent for a message that names no device.
    pub address: Option<PciAddress>,
    pub reaches_below: bool,
    /// Set exactly if the action is graver than `watch`.
    pub fault: Option<(EventReason, Remedy)>,
    pub phase: Option<Phase>,
    pub flags: SignalFlags,
}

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

    /// Adds to `found` what the engine is to hear of a record, and of any that `correlator` has held back for it.
    pub fn observe(&self, record: Record, correlator: &mut Correlator<Record>, found: &mut Vec<Observation>) {
        if !record.from_kernel {
            return;
        }
        let line = self.judge(&record.text);
        let named = match &line {
            Line::Known(Meaning { address, .. }) | Line::Unknown { address, .. } => *address,
            Line::Foreign => None,
        };
        if named.zip(record.device).is_some_and(|(named, device)| named != device) {
            return;
        }
        let address = named.or(record.device);
        match line {
            Line::Known(meaning) => {
                let position = Position { line: record.sequence, time: record.time };
                let emit = |meaning, record| found.extend(observation(meaning, &record));
                correlator.push(Meaning { address, ..meaning }, position, record, emit);
            }
            Line::Unknown { message, .. } => {
                found.push(Observation::Unknown { address, message: printable(&message, EVIDENCE_LENGTH) });
            }
            Line::Foreign if address.is_some() => {
                found.push(Observation::Unknown { address, message: evidence(&record) });
            }
            Line::Foreign => {}
        }
    }
}

fn evidence(record: &Record) -> String {
    printable(&String::from_utf8_lossy(&record.text), EVIDENCE_LENGTH)
}

/// What the engine is to hear of a record whose meaning the correlator has settled.
pub fn observation(meaning: Meaning, record: &Record) -> Option<Observation> {
    let Meaning { action, address, reaches_below, fault, phase, flags, .. } = meaning;
    if action.is_none() && phase.is_none() {
        return None;
    }
    let text = evidence(record);
    match (address, fault) {
        (Some(address), _) => {
            Some(Observation::Signal(Signal { address, reaches_below, source: "kmsg", text, fault, phase, flags }))
        }
        (None, Some((reason, remedy))) if Parts::of(&record.text).is_from_nvidia() => {
            Some(Observation::UnnamedGpuFault {
                fault: Fault { reason, remedy, text },
                is_secondary: flags.is_secondary,
            })
        }
        (None, _) => None,
    }
}

#[cfg(test)]
mod listing;
#[cfg(test)]
mod tests;

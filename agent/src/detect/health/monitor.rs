//! Judges samples, and keeps what is wrong with each part now. The agent and `defib scan` both use it.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress,
    resources::{HealthAction, HealthCause, HealthFinding, Unwatched},
    text::{listed, printable},
};
use defib_signatures::health::{
    CardHealth, Finding, FindingKey, Findings, Part, Verdict, compare_with_siblings, is_shared,
};

use crate::detect::sources::{Context, Sample, SourceId};

/// The most findings in a status.
const MOST_LISTED: usize = 256;

/// Times are on the host's steady clock.
pub struct HealthMonitor {
    pub findings: Findings,
    cards: BTreeMap<PciAddress, CardHealth>,
    /// The cards that each source last found idle.
    idle_cards: BTreeMap<SourceId, Vec<PciAddress>>,
    unwatched: BTreeMap<SourceId, String>,
}

impl HealthMonitor {
    pub fn new(findings: Findings) -> Self {
        Self { findings, cards: BTreeMap::new(), idle_cards: BTreeMap::new(), unwatched: BTreeMap::new() }
    }

    pub fn card(&mut self, address: PciAddress) -> &mut CardHealth {
        self.cards.entry(address).or_default()
    }

    pub fn cards(&self) -> Vec<(PciAddress, CardHealth)> {
        self.cards.clone().into_iter().collect()
    }

    /// `context` is the one that the source was given.
    pub fn add_sample(&mut self, source: SourceId, sample: Sample, context: &Context, clock: Duration) {
        self.set_unwatched(source, sample.unwatched);
        self.idle_cards.insert(source, sample.idle_cards);
        let mut verdicts = sample.verdicts;
        let mut to_compare = Vec::new();
        for (address, reading) in sample.readings {
            let Some(card) = context.card(address) else { continue };
            if reading.sensors.is_some() && card.info.function.is_accelerator() {
                to_compare.push(card);
            }
            let widest = card.widest_link_with(&reading);
            verdicts.extend(self.card(address).judge(address, reading, widest, &card.limits, clock));
        }
        for card in to_compare {
            let address = card.info.address();
            let siblings = context.cards.iter().map(|other| &other.info).filter(|other| {
                other.present && other.address() != address && other.function.ids == card.info.function.ids
            });
            let siblings: Vec<_> = siblings.filter_map(|other| self.cards.get(&other.address())).collect();
            verdicts.extend(self.cards.get(&address).map(|own| compare_with_siblings(address, own, &siblings)));
        }
        self.add_verdicts(verdicts, clock);
        self.findings.forget_silent_parts(clock);
    }

    /// Logs each finding that begins, changes or ends, and returns whether any has.
    pub fn add_verdicts(&mut self, verdicts: impl IntoIterator<Item = Verdict>, clock: Duration) -> bool {
        let mut has_changed = false;
        for verdict in verdicts {
            let key = verdict.key.clone();
            if !self.findings.add(verdict, clock) {
                continue;
            }
            has_changed = true;
            let FindingKey { part, cause } = &key;
            let device = if let Part::Card(address) = part { Some(tracing::field::display(address)) } else { None };
            match self.findings.get(&key) {
                Some(text) => tracing::warn!(device, "{part} is degraded ({cause}): {text}"),
                None => tracing::info!(device, "{part} is no longer degraded ({cause})"),
            }
        }
        has_changed
    }

    pub fn set_unwatched(&mut self, source: SourceId, why: Option<String>) {
        match why {
            Some(why) => self.unwatched.insert(source, printable(&why, 600)),
            None => self.unwatched.remove(&source),
        };
    }

    /// Whether a finding that has this action calls for an event now. Jobs are safe while a remap is pending, so that
    /// one waits until its reset would interrupt none.
    pub fn calls_for_event(&self, key: &FindingKey, action: HealthAction) -> bool {
        matches!(action, HealthAction::Quarantine | HealthAction::Repair)
            && !self.findings.is_dismissed(key)
            && (key.cause != HealthCause::RemapPending || self.is_idle(&key.part))
    }

    /// Whether the part is a card whose reset would have interrupted no work at its last sample.
    pub fn is_idle(&self, part: &Part) -> bool {
        self.idle_cards.values().flatten().any(|card| *part == Part::Card(*card))
    }

    /// Forgets the card's findings and last hour's errors, and the other cards' findings that its fault may have caused.
    pub fn forget_findings_of(&mut self, address: PciAddress) {
        self.findings.forget_verdicts(|key| key.part == Part::Card(address) || is_shared(key.cause));
        self.card(address).forget_last_hour();
    }

    /// Forgets all of the cards that are no longer managed.
    pub fn keep_cards(&mut self, is_kept: impl Fn(PciAddress) -> bool) {
        self.cards.retain(|address, _| is_kept(*address));
        self.findings.forget(|key| matches!(key.part, Part::Card(address) if !is_kept(address)));
    }

    /// What is wrong with the card, if anything is.
    pub fn describe_card(&self, address: PciAddress) -> Option<String> {
        let findings = self.findings.iter().filter(|finding| finding.key.part == Part::Card(address));
        Some(listed(findings.map(|finding| finding.text))).filter(|text| !text.is_empty())
    }

    /// The findings as a status lists them.
    pub fn list_findings(&self, action_for: impl Fn(&FindingKey) -> HealthAction) -> Vec<HealthFinding> {
        let list = |Finding { key, text }| HealthFinding {
            node_name: None,
            part: key.part.to_string(),
            cause: key.cause,
            action: action_for(&key),
            message: text,
        };
        self.findings.iter().take(MOST_LISTED).map(list).collect()
    }

    pub fn list_unwatched(&self) -> Vec<Unwatched> {
        let list = |(source, why): (&SourceId, &String)| Unwatched {
            node_name: None,
            source: source.to_string(),
            message: why.clone(),
        };
        self.unwatched.iter().map(list).collect()
    }
}

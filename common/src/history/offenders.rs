//! Ranks the cards and nodes that keep having faults. docs/history.md says how the rule was chosen, and how well it
//! predicts.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::{SignedDuration, Timestamp};

use crate::{
    PciAddress,
    resources::{HistoryRecord, RecordKind, RepeatOffender},
    text::listed,
};

/// A card or a node with this many faults within `REPEAT_WINDOW` is a repeat offender.
pub const REPEAT_FAULTS: usize = 2;
pub const REPEAT_WINDOW: SignedDuration = SignedDuration::from_hours(60 * 24);

/// What a fault is counted against, besides its node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Card<'a> {
    Serial(&'a str),
    /// A card with no serial number is known by its node and address.
    Place(&'a str, PciAddress),
}

fn card_of(record: &HistoryRecord) -> Option<Card<'_>> {
    record.card_key().map(Card::Serial).or(record.device.map(|address| Card::Place(&record.node_name, address)))
}

/// Those with the most faults come first, and among equals the one whose last fault is latest. A node is listed only if
/// its faults are not all one card's. A card is not listed once it has been replaced.
pub fn repeat_offenders(records: &[HistoryRecord], now: Timestamp) -> Vec<RepeatOffender> {
    let is_recent = |record: &&HistoryRecord| now.duration_since(record.started_at) < REPEAT_WINDOW;
    let mut faults: Vec<_> = records.iter().filter(|record| record.is_fault()).filter(is_recent).collect();
    faults.sort_by_key(|record| record.started_at);

    let mut by_card = BTreeMap::<_, Vec<_>>::new();
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for &fault in &faults {
        by_node.entry(&fault.node_name).or_default().push(fault);
        let Some(card) = card_of(fault) else { continue };
        if matches!(card, Card::Place(..)) && fault.outcome == "replaced" {
            by_card.remove(&card);
        } else {
            by_card.entry(card).or_default().push(fault);
        }
    }
    for card in removed_cards(records) {
        by_card.remove(&card);
    }
    by_node
        .retain(|_, faults| faults.iter().any(|fault| fault.device.is_none() || card_of(fault) != card_of(faults[0])));

    let cards = by_card.values().filter_map(|faults| offender(faults));
    let nodes = by_node.values().filter_map(|faults| offender(faults));
    let mut offenders: Vec<_> =
        cards.chain(nodes.map(|node| RepeatOffender { device: None, card: None, ..node })).collect();
    offenders.sort_by_key(|offender| Reverse((offender.faults, offender.last_fault_at)));
    offenders
}

/// The cards that were taken out of a host, and have not been heard of on another since.
fn removed_cards(records: &[HistoryRecord]) -> Vec<Card<'_>> {
    let removals = records.iter().filter(|record| record.kind == RecordKind::Swap && record.outcome == "removed");
    let mut removed: BTreeMap<_, _> = removals.filter_map(|record| Some((record.card_key()?, record))).collect();
    for record in records {
        if let Some(serial) = record.card_key()
            && removed.get(serial).is_some_and(|removal| record.started_at > removal.finished_at)
        {
            removed.remove(serial);
        }
    }
    removed.into_keys().map(Card::Serial).collect()
}

/// `faults` are one card's or one node's, oldest first.
fn offender(faults: &[&HistoryRecord]) -> Option<RepeatOffender> {
    if faults.len() < REPEAT_FAULTS {
        return None;
    }
    let last = faults.last()?;
    let mut counts = BTreeMap::<_, usize>::new();
    for name in faults.iter().filter_map(|fault| fault.fault_name()) {
        *counts.entry(name).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let kinds = listed(counts.iter().map(|(name, count)| format!("{count} {name}")));
    let has_moved = faults.iter().any(|fault| fault.node_name != last.node_name);
    let place = if has_moved { ", on more than one node" } else { "" };
    Some(RepeatOffender {
        node_name: last.node_name.clone(),
        device: last.device,
        card: last.card.clone(),
        faults: faults.len(),
        last_fault_at: last.started_at,
        reason: format!("{} faults in {} days{place}: {kinds}", faults.len(), REPEAT_WINDOW.as_hours() / 24),
    })
}

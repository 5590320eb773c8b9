//! How history records are stored and bounded, and which cards and nodes keep failing. All of it is pure functions.

mod offenders;
mod retention;

use std::collections::BTreeMap;

pub use self::{
    offenders::{REPEAT_FAULTS, REPEAT_WINDOW, repeat_offenders},
    retention::{MAX_BYTES, add, trim},
};
use crate::resources::{DeviceHistory, HistoryRecord};

/// The name of a standalone host's history in its state folder. It has one record on each line.
pub const FILE_NAME: &str = "history.jsonl";
/// A `DeviceHistory`'s label with the Unix time of its latest fault, so that a list can leave out the quiet cards.
pub const LAST_FAULT_LABEL: &str = "defib.dev/last-fault";
/// The same for its latest record of any kind, so that a person can delete the histories of cards that are long gone.
pub const LAST_RECORD_LABEL: &str = "defib.dev/last-record";

/// The name of the `DeviceHistory` that the record belongs in. Two cards may get one name without harm, since each
/// record names its card.
pub fn object_name(record: &HistoryRecord) -> String {
    let (prefix, key) = record.card_key().map_or(("node", record.node_name.as_str()), |serial| ("card", serial));
    let key: String = key.to_ascii_lowercase().chars().take(200).collect();
    let words = key.split(|sign: char| !sign.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    [prefix].into_iter().chain(words).collect::<Vec<_>>().join("-")
}

/// Adds a node's new records to its part of `history`, within the bounds, and brings the labels up to date.
pub fn add_to_object(history: &mut DeviceHistory, node_name: &str, new: &[HistoryRecord]) {
    let nodes = &mut history.spec.nodes;
    let mut own = nodes.remove(node_name).unwrap_or_default();
    for record in new {
        add(&mut own, record.clone());
    }
    trim(&mut own, MAX_BYTES.saturating_sub(retention::json_size(nodes)));
    nodes.insert(node_name.into(), own);

    let all = || nodes.values().flatten();
    let last_fault = all().filter(|record| record.is_fault()).map(|record| record.started_at).max();
    let last_record = all().map(|record| record.finished_at).max();
    let labels = history.metadata.labels.get_or_insert_default();
    for (label, time) in [(LAST_FAULT_LABEL, last_fault), (LAST_RECORD_LABEL, last_record)] {
        labels.insert(label.into(), time.map_or(0, |time| time.as_second().max(0)).to_string());
    }
}

/// The object's records. An agent is believed only about its own node, so each gets the name that it is stored under.
pub fn records_of(history: DeviceHistory) -> impl Iterator<Item = HistoryRecord> {
    let of_node = |(name, records): (String, Vec<HistoryRecord>)| {
        records.into_iter().map(move |record| HistoryRecord { node_name: name.clone(), ..record })
    };
    history.spec.nodes.into_iter().flat_map(of_node)
}

/// Puts records that were stored one after another, perhaps twice, through `add` and `trim`, card by card. The result is
/// in the order of their ends.
pub fn compact(records: impl IntoIterator<Item = HistoryRecord>) -> Vec<HistoryRecord> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        add(lists.entry((object_name(&record), record.node_name.clone())).or_default(), record);
    }
    for list in lists.values_mut() {
        trim(list, MAX_BYTES);
    }
    let mut all: Vec<_> = lists.into_values().flatten().collect();
    all.sort_by_key(|record| record.finished_at);
    all
}

/// Reads the lines of a history file. Returns its records, and the numbers of the lines that are none.
pub fn parse_lines(text: &str) -> (Vec<HistoryRecord>, Vec<usize>) {
    let mut records = Vec::new();
    let mut unreadable = Vec::new();
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        match serde_json::from_str(line) {
            Ok(record) => records.push(record),
            Err(_) => unreadable.push(index + 1),
        }
    }
    (records, unreadable)
}

#[cfg(test)]
mod tests;

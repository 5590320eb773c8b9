//! What `defib history` and `defib rma` make of the records: sums, CSV, a page, and a bundle for a vendor.

pub mod bundle;
pub mod csv;
pub mod page;
pub mod summary;

use defib_common::{
    resources::{HistoryRecord, RepeatOffender},
    text::listed,
};
use jiff::Timestamp;

/// One period's records, in the order of their ends.
pub struct Review<'a> {
    pub records: &'a [HistoryRecord],
    pub offenders: &'a [RepeatOffender],
    pub start: Timestamp,
    pub end: Timestamp,
}

/// A length of time in its largest unit, such as `45 s` or `3.5 h`.
pub fn duration(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{:.1} h", seconds as f64 / 3600.0),
        _ => format!("{:.1} d", seconds as f64 / 86_400.0),
    }
}

/// The card's address, or the part of the host.
pub fn place(record: &HistoryRecord) -> Option<String> {
    record.device.map(|address| address.to_string()).or(record.part.clone())
}

/// The record's fault, or else its kind of test or record.
pub fn subject(record: &HistoryRecord) -> String {
    match (&record.test, record.count) {
        (Some(test), Some(count)) => format!("{count} {} tests ({})", test.kind, test.trigger),
        (Some(test), None) => format!("{} test ({})", test.kind, test.trigger),
        (None, _) => record.fault_name().unwrap_or(record.kind.to_string()),
    }
}

/// What was tried, such as `sbr failed, slot succeeded`.
pub fn attempts(record: &HistoryRecord) -> String {
    listed(record.attempts.iter().map(|attempt| format!("{} {}", attempt.r#type, attempt.result)))
}

/// A test's result in words, or else the record's own detail.
pub fn detail(record: &HistoryRecord) -> Option<String> {
    record.test.as_ref().map(|test| test.describe()).or(record.detail.clone())
}

/// The offender's node, with its card if it is one.
pub fn offender_name(offender: &RepeatOffender) -> String {
    let node = &offender.node_name;
    match (offender.device, offender.card.as_ref().and_then(|card| card.key())) {
        (Some(address), Some(serial)) => format!("card {serial}, last at {address} on {node}"),
        (Some(address), None) => format!("the card at {address} on {node}"),
        (None, _) => format!("node {node}"),
    }
}

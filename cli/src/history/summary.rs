//! Sums the records up by card, node, fault or user.

use std::collections::BTreeMap;

use defib_common::resources::{AttemptResult, HistoryRecord, RecordKind, RecoveryType, TestOutcome};
use serde::Serialize;

use super::place;
use crate::arguments::Grouping;

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sums {
    pub name: String,
    /// For a card: its node and address in its latest record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<String>,
    pub faults: u64,
    /// The faults that an attempt of defib's has cured.
    pub repaired: u64,
    pub dismissed: u64,
    pub updates: u64,
    pub tests_passed: u64,
    pub tests_failed: u64,
    pub could_not_test: u64,
    pub holds: u64,
    pub swaps: u64,
    pub returns: u64,
    pub median_repair_seconds: Option<i64>,
    pub longest_repair_seconds: Option<i64>,
    pub gpu_hours_lost: f64,
    pub cures: Vec<Cure>,
}

/// How often one type of repair was tried on one fault, and how often it cured it.
#[derive(Debug, PartialEq, Serialize)]
pub struct Cure {
    pub fault: String,
    pub r#type: RecoveryType,
    pub tried: u64,
    pub cured: u64,
}

/// From a fault's detection to its card's release. Absent unless the card was proven to work, since a dismissal repairs
/// nothing.
pub fn repair_seconds(record: &HistoryRecord) -> Option<i64> {
    let is_repaired = record.is_fault() && ["succeeded", "replaced", "recovered"].contains(&record.outcome.as_str());
    is_repaired.then(|| record.finished_at.duration_since(record.started_at).as_secs().max(0))
}

impl Sums {
    pub fn of<'a>(name: String, records: impl IntoIterator<Item = &'a HistoryRecord>) -> Self {
        let mut sums = Self { name, ..Self::default() };
        let mut times = Vec::new();
        let mut gpu_seconds = 0u64;
        let mut cures = BTreeMap::<_, (u64, u64)>::new();
        for record in records {
            sums.count(record);
            times.extend(repair_seconds(record));
            gpu_seconds += u64::from(record.gpu_seconds.unwrap_or(0));
            if record.kind != RecordKind::Fault {
                continue;
            }
            for attempt in &record.attempts {
                let (tried, cured) =
                    cures.entry((record.fault_name().unwrap_or_default(), attempt.r#type)).or_default();
                *tried += 1;
                *cured += u64::from(attempt.result == AttemptResult::Succeeded);
            }
        }
        times.sort_unstable();
        sums.median_repair_seconds = times.get(times.len().saturating_sub(1) / 2).copied();
        sums.longest_repair_seconds = times.last().copied();
        sums.gpu_hours_lost = (gpu_seconds as f64 / 36.0).round() / 100.0;
        sums.cures =
            cures.into_iter().map(|((fault, r#type), (tried, cured))| Cure { fault, r#type, tried, cured }).collect();
        sums
    }

    fn count(&mut self, record: &HistoryRecord) {
        self.repaired += u64::from(record.is_fault() && record.cured_by().is_some());
        self.dismissed += u64::from(record.outcome == "dismissed");
        let counter = match (record.kind, record.test.as_ref().map(|test| test.outcome)) {
            _ if record.is_fault() => &mut self.faults,
            (RecordKind::Update, _) => &mut self.updates,
            (RecordKind::Hold, _) => &mut self.holds,
            // A swap has a record for each of its two cards.
            (RecordKind::Swap, _) if record.outcome == "removed" => &mut self.swaps,
            (RecordKind::Return, _) => &mut self.returns,
            (_, Some(TestOutcome::Passed)) => &mut self.tests_passed,
            (_, Some(TestOutcome::Failed)) => &mut self.tests_failed,
            (_, Some(_)) => &mut self.could_not_test,
            (_, None) => return,
        };
        *counter += u64::from(record.count.unwrap_or(1));
    }
}

/// The rows that the record counts in. One that several people have acted on counts for each of them.
fn row_names(record: &HistoryRecord, grouping: Grouping) -> Vec<String> {
    match grouping {
        Grouping::Card => {
            let by_place = || Some(format!("{} {}", record.node_name, place(record)?));
            record.card_key().map(String::from).or_else(by_place).into_iter().collect()
        }
        Grouping::Node if record.node_name.is_empty() => vec!["(every node)".into()],
        Grouping::Node => vec![record.node_name.clone()],
        Grouping::Fault if record.kind == RecordKind::Fault => record.fault_name().into_iter().collect(),
        Grouping::User if record.users.is_empty() => vec!["(no name)".into()],
        Grouping::User => record.users.clone(),
        Grouping::Fault | Grouping::Record => Vec::new(),
    }
}

/// The rows with the most faults come first, and among equals those that have cost the most.
pub fn rows(records: &[HistoryRecord], grouping: Grouping) -> Vec<Sums> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        for name in row_names(record, grouping) {
            groups.entry(name).or_default().push(record);
        }
    }
    let row = |(name, records): (String, Vec<&HistoryRecord>)| {
        let last = if grouping == Grouping::Card { records.last() } else { None };
        let last_seen = last.map(|last| format!("{} {}", last.node_name, place(last).unwrap_or_default()));
        Sums { last_seen, ..Sums::of(name, records) }
    };
    let mut rows: Vec<_> = groups.into_iter().map(row).collect();
    rows.sort_by(|a, b| b.faults.cmp(&a.faults).then(b.gpu_hours_lost.total_cmp(&a.gpu_hours_lost)));
    rows
}

//! Keeps one node's records of one card within their bounds. Records are dropped by number and size and never by age,
//! so that a wrong clock erases nothing.

use jiff::tz::TimeZone;

use crate::resources::{HistoryRecord, TestOutcome, TestResult, TestTrigger};

/// Five records a day for 400 days.
pub(super) const MAX_RECORDS: usize = 2000;
/// etcd takes objects of up to 1.5 MiB.
pub const MAX_BYTES: usize = 1 << 20;
/// The room that a node has for its records even if those of the card's earlier nodes have used up `MAX_BYTES`.
const LEAST_BYTES: usize = 128 << 10;
/// Two records with one id are written close together, by an agent that has not learnt of its first write.
const REPEAT_DISTANCE: usize = 512;

pub(super) fn json_size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// The record's result, if it is that of a periodic test which found nothing wrong.
fn routine_test(record: &HistoryRecord) -> Option<&TestResult> {
    let test = record.test.as_ref()?;
    let is_routine =
        test.trigger == TestTrigger::Periodic && test.outcome != TestOutcome::Failed && test.slow.is_none();
    is_routine.then_some(test)
}

/// Whether both are routine tests of one card, with one kind and outcome, in one calendar month.
fn can_fold(earlier: &HistoryRecord, later: &HistoryRecord) -> bool {
    let month = |record: &HistoryRecord| record.started_at.to_zoned(TimeZone::UTC).date().first_of_month();
    let (Some(first), Some(second)) = (routine_test(earlier), routine_test(later)) else { return false };
    (first.kind, first.outcome) == (second.kind, second.outcome)
        && (earlier.device, earlier.card_key()) == (later.device, later.card_key())
        && month(earlier) == month(later)
}

/// Adds a record, unless the list has it already. A month of a card's routine tests makes one record.
pub fn add(records: &mut Vec<HistoryRecord>, new: HistoryRecord) {
    if let Some(known) = records.iter_mut().rev().take(REPEAT_DISTANCE).find(|known| known.id == new.id) {
        // An event may come to another end: after a hand-over if the node stays, or after its journal lost the first.
        if known.outcome == HistoryRecord::HANDED_OVER || known.outcome != new.outcome {
            *known = new;
        }
        return;
    }
    let Some(folded) = records.iter_mut().rev().take(REPEAT_DISTANCE).find(|known| can_fold(known, &new)) else {
        return records.push(new);
    };
    if new.finished_at > folded.finished_at {
        folded.count = Some(folded.count.unwrap_or(1).saturating_add(new.count.unwrap_or(1)));
        folded.finished_at = new.finished_at;
        folded.test = new.test;
    }
}

/// Drops records until the list is within `MAX_RECORDS` and `max_bytes`. The tests that did not fail go first, and
/// older records before newer.
pub fn trim(records: &mut Vec<HistoryRecord>, max_bytes: usize) {
    let mut excess_records = records.len().saturating_sub(MAX_RECORDS);
    let mut excess_bytes = json_size(records).saturating_sub(max_bytes.max(LEAST_BYTES));
    let is_harmless_test =
        |record: &HistoryRecord| record.test.as_ref().is_some_and(|test| test.outcome != TestOutcome::Failed);
    let rounds: [&dyn Fn(&HistoryRecord) -> bool; 2] = [&is_harmless_test, &|_| true];
    for may_go in rounds {
        records.retain(|record| {
            let must_go = (excess_records > 0 || excess_bytes > 0) && may_go(record);
            if must_go {
                excess_records = excess_records.saturating_sub(1);
                excess_bytes = excess_bytes.saturating_sub(json_size(record));
            }
            !must_go
        });
    }
}

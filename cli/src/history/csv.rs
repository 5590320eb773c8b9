//! The history as CSV, for a spreadsheet.

use defib_common::{
    resources::HistoryRecord,
    text::{listed, printable},
};
use jiff::Timestamp;

use super::{attempts, detail, place, subject, summary::Sums};

/// Text that a spreadsheet will not take for a formula. One that splits cells at semicolons must find none there either.
fn cell(text: &str) -> String {
    let mut cell = String::new();
    let mut is_at_start = true;
    for sign in printable(text, 2000).chars() {
        if is_at_start && "=+-@＝＋－＠".contains(sign) {
            cell.push('\'');
        }
        is_at_start = sign == ';' || (is_at_start && (sign == '"' || sign.is_whitespace()));
        cell.push(sign);
    }
    cell
}

fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The name of a column, and its cell for one row.
type Column<T> = (&'static str, fn(&T) -> String);

fn table<T>(rows: &[T], columns: &[Column<T>]) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Every row has the same length and goes to memory, so no write can fail.
    let _ = writer.write_record(columns.iter().map(|(name, _)| name));
    for row in rows {
        let _ = writer.write_record(columns.iter().map(|(_, value)| cell(&value(row))));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

pub fn sums(rows: &[Sums]) -> String {
    table(
        rows,
        &[
            ("name", |row| row.name.clone()),
            ("lastSeen", |row| optional(row.last_seen.as_ref())),
            ("faults", |row| row.faults.to_string()),
            ("repaired", |row| row.repaired.to_string()),
            ("dismissed", |row| row.dismissed.to_string()),
            ("updates", |row| row.updates.to_string()),
            ("testsPassed", |row| row.tests_passed.to_string()),
            ("testsFailed", |row| row.tests_failed.to_string()),
            ("couldNotTest", |row| row.could_not_test.to_string()),
            ("holds", |row| row.holds.to_string()),
            ("swaps", |row| row.swaps.to_string()),
            ("returns", |row| row.returns.to_string()),
            ("medianRepairSeconds", |row| optional(row.median_repair_seconds)),
            ("longestRepairSeconds", |row| optional(row.longest_repair_seconds)),
            ("gpuHoursLost", |row| row.gpu_hours_lost.to_string()),
            ("cures", |row| {
                listed(
                    row.cures
                        .iter()
                        .map(|cure| format!("{} cured {} of {} {}", cure.r#type, cure.cured, cure.tried, cure.fault)),
                )
            }),
        ],
    )
}

fn to_second(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub fn records(records: &[HistoryRecord]) -> String {
    table(
        records,
        &[
            ("id", |record| record.id.clone()),
            ("kind", |record| record.kind.to_string()),
            ("node", |record| record.node_name.clone()),
            ("device", |record| optional(place(record))),
            ("serial", |record| optional(record.card_key())),
            ("subject", subject),
            ("xid", |record| optional(record.xid)),
            ("outcome", |record| record.outcome.clone()),
            ("startedAt", |record| to_second(record.started_at)),
            ("drainedAt", |record| optional(record.drained_at.map(to_second))),
            ("finishedAt", |record| to_second(record.finished_at)),
            ("tried", attempts),
            ("curedBy", |record| optional(record.cured_by())),
            ("gpuSeconds", |record| optional(record.gpu_seconds)),
            ("users", |record| listed(&record.users)),
            ("detail", |record| optional(detail(record))),
        ],
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_cell_can_start_a_formula() {
        for (text, safe) in
            [("=1+1", "'=1+1"), ("\t@x", "'@x"), ("a; -2", "a; '-2"), ("a;\"=b", "a;\"'=b"), ("a-b=c", "a-b=c")]
        {
            assert_eq!(super::cell(text), safe);
        }
    }
}

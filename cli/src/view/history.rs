//! `defib history` as tables.

use defib_common::{resources::HistoryRecord, text::listed};

use super::{columns, indented, or_dash, table};
use crate::{
    arguments::Grouping,
    history::{self, Review, duration, summary::Sums},
};

/// The most rows of sums, and of repeat offenders. JSON and CSV have them all.
const MAX_ROWS: usize = 40;

fn heading(review: &Review<'_>, total: &Sums) -> String {
    format!(
        "Since {}: faults {}, repaired {}, dismissed {}, updates {}, holds {}, swaps {}, returns {}; GPU-hours lost {:.1}\n\
         Tests: passed {}, failed {}, could not test {}",
        review.start.strftime("%F %RZ"),
        total.faults,
        total.repaired,
        total.dismissed,
        total.updates,
        total.holds,
        total.swaps,
        total.returns,
        total.gpu_hours_lost,
        total.tests_passed,
        total.tests_failed,
        total.could_not_test,
    )
}

fn offenders(review: &Review<'_>) -> Option<String> {
    let rows = review
        .offenders
        .iter()
        .take(MAX_ROWS)
        .map(|offender| [history::offender_name(offender), offender.reason.clone()]);
    if review.offenders.is_empty() {
        None
    } else {
        Some(format!("Repeat offenders:\n{}", indented(&table(None, rows))))
    }
}

pub fn history_sums(review: &Review<'_>, grouping: Grouping, rows: &[Sums]) -> String {
    let total = Sums::of(String::new(), review.records);
    let mut sections = vec![heading(review, &total)];
    let mut header = vec!["FAULTS", "REPAIRED", "DISMISSED", "FAILED TESTS", "MEDIAN REPAIR", "LONGEST", "GPU-HOURS"];
    match grouping {
        Grouping::Card => {
            header.insert(0, "CARD");
            header.push("LAST SEEN");
        }
        Grouping::Node => header.insert(0, "NODE"),
        Grouping::Fault => header.insert(0, "FAULT"),
        Grouping::User | Grouping::Record => header.insert(0, "USER"),
    }
    let cells = |row: &Sums| {
        let counts = [row.faults, row.repaired, row.dismissed, row.tests_failed].map(|count| count.to_string());
        let times =
            [row.median_repair_seconds, row.longest_repair_seconds].map(|seconds| or_dash(seconds.map(duration)));
        let hours = format!("{:.1}", row.gpu_hours_lost);
        [&[row.name.clone()][..], &counts, &times, &[hours], row.last_seen.as_slice()].concat()
    };
    if !rows.is_empty() {
        sections.push(columns(Some(&header), rows.iter().take(MAX_ROWS).map(cells).collect()));
    }
    if rows.len() > MAX_ROWS {
        sections.push(format!("and {} more; see -o csv or -o json", rows.len() - MAX_ROWS));
    }
    if !total.cures.is_empty() {
        let cures = total
            .cures
            .iter()
            .map(|cure| [cure.fault.clone(), cure.r#type.to_string(), format!("{} of {}", cure.cured, cure.tried)]);
        sections.push(table(Some(["FAULT", "REPAIR", "CURED"]), cures));
    }
    sections.extend(offenders(review));
    sections.join("\n\n")
}

pub fn history_records(review: &Review<'_>) -> String {
    if review.records.is_empty() {
        return "No records. An event gets its record when it ends.".into();
    }
    let row = |record: &HistoryRecord| {
        let tried = Some(history::attempts(record)).filter(|tried| !tried.is_empty());
        let by = Some(listed(&record.users)).filter(|users| !users.is_empty()).map(|users| format!("by {users}"));
        let detail = record.test.as_ref().map(|test| test.message.clone()).or(record.detail.clone());
        [
            record.started_at.strftime("%F %RZ").to_string(),
            or_dash(Some(&record.node_name).filter(|name| !name.is_empty())),
            or_dash(history::place(record)),
            history::subject(record),
            record.outcome.clone(),
            duration(record.finished_at.duration_since(record.started_at).as_secs()),
            [tried, by, detail].into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]
    };
    let records =
        table(Some(["BEGAN", "NODE", "DEVICE", "WHAT", "END", "TOOK", "DETAIL"]), review.records.iter().map(row));
    [records].into_iter().chain(offenders(review)).collect::<Vec<_>>().join("\n\n")
}

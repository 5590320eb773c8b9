//! One self-contained page for a review. It has no script and loads nothing, and maud escapes all text.

mod timeline;

use defib_common::{
    resources::HistoryRecord,
    text::{listed, printable},
};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    Review, attempts, duration, offender_name, place,
    summary::{self, Sums, repair_seconds},
};
use crate::arguments::Grouping;

/// The most rows in a table.
const MAX_ROWS: usize = 50;
/// The upper ends of the ranges in which repair times are counted, in seconds.
const REPAIR_TIMES: [(i64, &str); 6] = [
    (60, "under a minute"),
    (600, "1 to 10 minutes"),
    (3600, "10 to 60 minutes"),
    (8 * 3600, "1 to 8 hours"),
    (48 * 3600, "8 to 48 hours"),
    (i64::MAX, "over 2 days"),
];

/// Text from outside, without the characters that would reorder the text around it.
fn text(text: &str) -> String {
    printable(text, 300)
}

fn time_or_dash(seconds: Option<i64>) -> String {
    seconds.map_or("-".into(), duration)
}

fn bar(value: u64, largest: u64) -> Markup {
    html! { td.bar { div style={ "width:" (value * 100 / largest.max(1)) "%" } {} } }
}

fn left_out(rows: usize) -> Markup {
    html! { @if rows > MAX_ROWS { p { "And " (rows - MAX_ROWS) " more." } } }
}

pub fn render(review: &Review<'_>) -> String {
    let total = Sums::of(String::new(), review.records);
    let faults: Vec<_> = review.records.iter().filter(|record| record.is_fault()).collect();
    let period = format!("{} to {}", review.start.strftime("%F"), review.end.strftime("%F"));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "GPU faults and repairs, " (period) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "GPU faults and repairs" }
                p { (period) ", in UTC. Events that are still open are not counted." }
                div.totals {
                    div { b { (total.faults) } "faults" }
                    div { b { (total.repaired) } "repaired by defib" }
                    div { b { (time_or_dash(total.median_repair_seconds)) } "median time to repair" }
                    div { b { (format!("{:.1}", total.gpu_hours_lost)) } "GPU-hours lost" }
                    div { b { (total.tests_failed) } "tests failed; " (total.tests_passed) " passed, " (total.could_not_test) " could not run" }
                }
                @if faults.is_empty() {
                    h2 { "Faults" }
                    p { "No fault has ended in this time." }
                } @else {
                    (timeline::render(&faults, review.start, review.end))
                    (causes(review.records))
                    (repair_times(&faults))
                }
                (offenders(review))
                @if !faults.is_empty() {
                    (latest(&faults))
                }
            }
        }
    };
    page.into_string()
}

fn offenders(review: &Review<'_>) -> Markup {
    html! {
        h2 { "Repeat offenders" }
        @if review.offenders.is_empty() {
            p { "None." }
        } @else {
            section { table {
                tr { th { "Card or node" } th { "Why" } th { "Last fault" } }
                @for offender in review.offenders.iter().take(MAX_ROWS) {
                    tr {
                        td { (text(&offender_name(offender))) }
                        td { (text(&offender.reason)) }
                        td.time { (offender.last_fault_at.strftime("%F")) }
                    }
                }
            } }
            (left_out(review.offenders.len()))
        }
    }
}

fn causes(records: &[HistoryRecord]) -> Markup {
    let rows = summary::rows(records, Grouping::Fault);
    let most = rows.first().map_or(0, |row| row.faults);
    html! {
        h2 { "Causes, and what cures them" }
        section { table {
            tr {
                th { "Fault" } th.number { "Count" } th {} th.number { "Median repair" } th.number { "Longest" }
                th.number { "GPU-hours" } th { "Cured, of those tried" }
            }
            @for row in rows.iter().take(MAX_ROWS) {
                tr {
                    td { (text(&row.name)) }
                    td.number { (row.faults) }
                    (bar(row.faults, most))
                    td.number { (time_or_dash(row.median_repair_seconds)) }
                    td.number { (time_or_dash(row.longest_repair_seconds)) }
                    td.number { (format!("{:.1}", row.gpu_hours_lost)) }
                    td { (listed(row.cures.iter().map(|cure| format!("{} {} of {}", cure.r#type, cure.cured, cure.tried)))) }
                }
            }
        } }
        (left_out(rows.len()))
    }
}

fn repair_times(faults: &[&HistoryRecord]) -> Markup {
    let mut counts = [0; REPAIR_TIMES.len()];
    for seconds in faults.iter().filter_map(|fault| repair_seconds(fault)) {
        counts[REPAIR_TIMES.iter().position(|(limit, _)| seconds < *limit).unwrap_or(0)] += 1;
    }
    let most = counts.into_iter().max().unwrap_or(0);
    html! {
        h2 { "Time to repair" }
        p { "From detection to release, with the wait for an approval and the drain. Dismissed faults are left out." }
        table {
            @for ((_, name), count) in REPAIR_TIMES.iter().zip(counts) {
                tr { td.time style="width:9rem" { (name) } td.number style="width:1%" { (count) } (bar(count, most)) }
            }
        }
    }
}

fn latest(faults: &[&HistoryRecord]) -> Markup {
    html! {
        h2 { "Latest faults" }
        section { table {
            tr { th { "Detected" } th { "Node" } th { "Device" } th { "Fault" } th { "Tried" } th { "End" } th { "Who" } }
            @for fault in faults.iter().rev().take(MAX_ROWS) {
                tr {
                    td.time { (fault.started_at.strftime("%F %R")) }
                    td { (text(&fault.node_name)) }
                    td { (text(&place(fault).unwrap_or_default())) }
                    td title=[fault.detail.as_deref().map(text)] { (text(&fault.fault_name().unwrap_or_default())) }
                    td { (attempts(fault)) }
                    td { (text(&fault.outcome)) }
                    td { (text(&listed(&fault.users))) }
                }
            }
        } }
        (left_out(faults.len()))
    }
}

//! The page's timeline: the fleet's faults over time, and below that a lane for each of the nodes that had the most.

use std::{cmp::Reverse, collections::BTreeMap};

use defib_common::{resources::HistoryRecord, text::printable};
use jiff::Timestamp;
use maud::{Markup, html};

use super::text;
use crate::history::duration;

// Lengths are in the units of the drawing.
const WIDTH: f64 = 1000.0;
const LABEL_WIDTH: f64 = 190.0;
const COLUMNS_HEIGHT: f64 = 90.0;
const LANE_HEIGHT: f64 = 18.0;
const MAX_LANES: usize = 20;
const MAX_COLUMNS: i64 = 60;
const TICKS: i64 = 6;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn class(fault: &HistoryRecord) -> &'static str {
    match fault.outcome.as_str() {
        "succeeded" => "repaired",
        "replaced" => "replaced",
        _ => "other",
    }
}

pub fn render(faults: &[&HistoryRecord], start: Timestamp, end: Timestamp) -> Markup {
    let length = (end.as_second() - start.as_second()).max(HOUR);
    let offset = |time: Timestamp| (time.as_second() - start.as_second()).clamp(0, length - 1);
    let x = |offset: i64| LABEL_WIDTH + (WIDTH - LABEL_WIDTH - 4.0) * offset.min(length) as f64 / length as f64;

    let unit = if length > 2 * DAY { DAY } else { HOUR };
    let step = (length + unit * MAX_COLUMNS - 1) / (unit * MAX_COLUMNS) * unit;
    let mut columns = BTreeMap::<_, u32>::new();
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for &fault in faults {
        *columns.entry(offset(fault.started_at) / step * step).or_default() += 1;
        lanes.entry(&fault.node_name).or_default().push(fault);
    }
    let highest = columns.values().copied().max().unwrap_or(1);
    let node_count = lanes.len();
    let mut lanes: Vec<_> = lanes.into_iter().collect();
    lanes.sort_by_key(|(_, faults)| Reverse(faults.len()));
    lanes.truncate(MAX_LANES);
    let lane_top = |index: usize| COLUMNS_HEIGHT + 30.0 + LANE_HEIGHT * index as f64;
    let height = lane_top(lanes.len());
    let date_format = if unit == DAY { "%b %d" } else { "%b %d %R" };

    html! {
        h2 { "Timeline" }
        p {
            "Each fault from detection to release"
            @if lanes.len() < node_count { ", on the " (lanes.len()) " of " (node_count) " nodes that had the most" }
            ": "
            span.repaired { "■" } " repaired, " span.replaced { "■" } " replaced, " span.other { "■" } " ended otherwise."
        }
        section { svg viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label="Faults over time" {
            @for tick in (0..TICKS).map(|index| length * index / TICKS) {
                line x1=(x(tick)) x2=(x(tick)) y1="0" y2=(height) {}
                text x=(x(tick) + 3.0) y=(COLUMNS_HEIGHT + 16.0) {
                    (Timestamp::from_second(start.as_second() + tick).unwrap_or(end).strftime(date_format))
                }
            }
            text x="0" y="14" { "Faults in each " (step / unit) @if unit == DAY { " d" } @else { " h" } }
            text x="0" y="30" { "(at most " (highest) ")" }
            @for (&from, &count) in &columns {
                @let column_height = COLUMNS_HEIGHT * f64::from(count) / f64::from(highest);
                rect.other x=(x(from)) y=(COLUMNS_HEIGHT - column_height) width=((x(from + step) - x(from) - 1.0).max(1.0)) height=(column_height) {
                    title { (count) " faults" }
                }
            }
            @for (index, (node, faults)) in lanes.iter().enumerate() {
                text x="0" y=(lane_top(index) + 11.0) { (printable(node, 24)) }
                @for fault in faults {
                    @let left = x(offset(fault.started_at));
                    rect class=(class(fault)) x=(left) y=(lane_top(index)) width=((x(offset(fault.finished_at)) - left).max(4.0)) height="12" rx="2" {
                        title {
                            (text(&fault.fault_name().unwrap_or_default())) ", " (fault.started_at.strftime("%F %R")) ", for "
                            (duration(fault.finished_at.duration_since(fault.started_at).as_secs()))
                        }
                    }
                }
            }
        } }
    }
}

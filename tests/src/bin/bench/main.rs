//! Measures what defib promises, each figure beside a baseline from the same run. It fails if a target is missed.

mod cluster;
mod explain;
mod guest;
mod sources;
mod standalone;
mod table;

use std::process::ExitCode;

use table::Row;

type Part = (&'static str, fn() -> Vec<Row>);

const PARTS: [Part; 9] = [
    ("sources", sources::measure),
    ("explain", explain::measure),
    ("standalone", standalone::measure),
    ("guest", guest::measure),
    ("health", cluster::health::measure),
    ("history", cluster::history::measure),
    ("commands", cluster::commands::measure),
    ("latency", cluster::measure_latency),
    ("cluster", cluster::measure),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let is_part = |word: &&str| PARTS.iter().any(|(name, _)| name == word);
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [sources::CHILD_FLAG, request, folder] => {
            sources::fetch_as_child(request, folder.as_ref());
            ExitCode::SUCCESS
        }
        [report, ref chosen @ ..] if !report.starts_with('-') && chosen.iter().all(is_part) => {
            // The part `cluster` includes the latencies.
            let is_chosen = |name: &&str| if chosen.is_empty() { *name != "latency" } else { chosen.contains(name) };
            let parts = PARTS.iter().filter(|(name, _)| is_chosen(name));
            let rows: Vec<_> = parts.flat_map(|(_, measure)| measure()).collect();
            print!("{}", table::text(&rows));
            std::fs::write(report, format!("{:#}\n", table::json(&rows))).unwrap();
            if rows.iter().all(Row::is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        _ => {
            eprintln!("usage: bench REPORT.json [{}]...", PARTS.map(|(name, _)| name).join("|"));
            ExitCode::from(2)
        }
    }
}

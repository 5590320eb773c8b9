use std::{collections::BTreeMap, process::ExitCode};

use clap::Parser;
use defib_simulation::{Sabotage, Settings, run_many};

/// Runs seeded schedules. A single one is told step by step.
#[derive(Parser)]
struct Arguments {
    first: u64,
    count: u64,
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// Put several times as much trouble into each repair, which finds rare faults sooner
    #[arg(long)]
    dense: bool,
    /// Print a hash of each schedule's steps, to show that a change of the code has changed no behaviour
    #[arg(long)]
    fingerprints: bool,
}

const MOST_FAILURES: usize = 20;

fn main() -> ExitCode {
    let Arguments { first, count, sabotage, dense, fingerprints } = Arguments::parse();
    let (mut totals, mut done, mut failures) = (BTreeMap::<String, u64>::new(), 0, 0);
    run_many(Settings { seed: first, sabotage, is_dense: dense, is_verbose: count == 1 }, count, |outcome| {
        if fingerprints {
            println!("seed {} {:016x}", outcome.seed, outcome.fingerprint);
        }
        if let Some(error) = outcome.error() {
            println!("{error}");
        }
        (done, failures) = (done + 1, failures + usize::from(outcome.violation.is_some()));
        outcome.tally.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
        if done % 10_000 == 0 {
            println!("{done} schedules so far");
        }
        failures < MOST_FAILURES
    });
    totals.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
    println!("{done} schedules, {failures} failed");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

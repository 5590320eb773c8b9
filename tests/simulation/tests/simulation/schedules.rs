use std::collections::BTreeMap;

use defib_simulation::{Sabotage, Settings, run, run_many};

const SCHEDULES: u64 = 2000;

#[test]
fn every_safety_rule_holds_and_every_event_ends_or_names_its_wait_in_thousands_of_schedules() {
    let (mut totals, mut errors) = (BTreeMap::<String, u64>::new(), Vec::new());
    run_many(Settings::default(), SCHEDULES, |outcome| {
        errors.extend(outcome.error());
        outcome.tally.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
        errors.is_empty()
    });
    assert!(errors.is_empty(), "{}", errors.join("\n"));

    let kinds = [
        "rebind",
        "flr",
        "sbr",
        "slot",
        "amc",
        "reflash",
        "reboot",
        "firmware-update",
        "driver-upgrade",
        "dpu-install",
    ];
    let failures =
        ["attempts that failed", "deaths beside a write", "evictions", "hardware writes that failed", "lost replies"];
    let others = failures
        .into_iter()
        .chain(["writes for a finding", "nodes handed over", "nodes replaced", "jobs evicted"])
        .chain(["devices tainted", "jobs with a claim evicted", "DPUs joined", "repairs whose state folder was lost"])
        .map(String::from);
    for what in kinds.map(|kind| format!("attempts by {kind}")).into_iter().chain(others) {
        assert!(totals.get(&what) >= Some(&20), "the schedules are too tame: {what}: {totals:#?}");
    }
}

#[test]
fn a_seed_replays_its_schedule_write_for_write() {
    let runs = [0, 1].map(|_| (0..12).map(|seed| run(Settings { seed, ..Settings::default() })).collect::<Vec<_>>());
    assert_eq!(runs[0], runs[1]);
    assert_ne!(runs[0][0].fingerprint, runs[0][1].fingerprint);
}

fn assert_caught(sabotage: Sabotage, rule: &str) {
    let mut caught = None;
    run_many(Settings { sabotage: Some(sabotage), ..Settings::default() }, SCHEDULES, |outcome| {
        caught = caught.take().or(outcome.violation.is_some_and(|what| what.contains(rule)).then_some(outcome.seed));
        caught.is_none()
    });
    let seed = caught.expect("no schedule caught it");
    assert_eq!(run(Settings { seed, ..Settings::default() }).violation, None, "it fails without the sabotage too");
}

#[test]
fn a_claim_without_its_version_check_is_caught() {
    assert_caught(Sabotage::ClaimVersion, "no grant, no write");
}

#[test]
fn a_reconciler_without_its_ledger_is_caught() {
    assert_caught(Sabotage::Ledger, "the budget is");
}

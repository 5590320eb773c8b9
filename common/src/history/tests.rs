use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;

use super::{retention::*, *};
use crate::resources::*;

fn day(number: i64) -> Timestamp {
    "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(24 * number)
}

fn fault(node: &str, serial: Option<&str>, number: i64) -> HistoryRecord {
    HistoryRecord {
        device: "03:00.0".parse().ok(),
        card: Some(CardIdentity { serial: serial.map(String::from), ..Default::default() }),
        reason: Some("gpu-lost".into()),
        ..HistoryRecord::new(
            format!("evt-{node}-{serial:?}-{number}"),
            RecordKind::Fault,
            node,
            "succeeded",
            day(number),
        )
    }
}

fn periodic(number: i64, outcome: TestOutcome) -> HistoryRecord {
    let test = TestResult {
        kind: TestKind::Quick,
        trigger: TestTrigger::Periodic,
        outcome,
        message: String::new(),
        figures: None,
        slow: None,
        started_at: day(number),
        finished_at: day(number),
    };
    let id = format!("tst-{number}");
    HistoryRecord { id, kind: RecordKind::Test, test: Some(test), ..fault("a", Some("S1"), number) }
}

fn ranked(records: &[HistoryRecord], today: i64) -> Vec<String> {
    let name = |offender: RepeatOffender| {
        let card = offender.card.map(|card| card.serial.unwrap_or("card".into()));
        format!("{} {}", card.unwrap_or(offender.node_name), offender.faults)
    };
    repeat_offenders(records, day(today)).into_iter().map(name).collect()
}

#[test]
fn a_card_is_followed_between_nodes_and_a_node_is_listed_only_for_several_parts() {
    let mut records = vec![fault("a", Some("S1"), 1), fault("b", Some("S1"), 20), fault("c", Some("S2"), 21)];
    assert_eq!(ranked(&records, 30), ["S1 2"]);
    assert_eq!(repeat_offenders(&records, day(30))[0].reason, "2 faults in 60 days, on more than one node: 2 gpu-lost");
    assert_eq!(ranked(&records, 61), [""; 0]);
    records.extend([fault("c", Some("S3"), 22), fault("c", Some("S3"), 23)]);
    assert_eq!(ranked(&records, 30), ["c 3", "S3 2", "S1 2"]);
}

#[test]
fn a_superseded_event_is_no_second_fault_and_a_new_card_starts_clean() {
    let ended = |outcome: &str, record| HistoryRecord { outcome: outcome.into(), ..record };
    assert_eq!(ranked(&[ended("superseded", fault("a", None, 1)), fault("a", None, 2)], 3), [""; 0]);
    assert_eq!(ranked(&[ended("replaced", fault("a", None, 1)), fault("a", None, 2)], 3), [""; 0]);
    let removal = HistoryRecord { kind: RecordKind::Swap, ..ended("removed", fault("a", Some("S1"), 3)) };
    let mut records = vec![fault("a", Some("S1"), 1), fault("a", Some("S1"), 2), removal];
    assert_eq!(ranked(&records, 9), [""; 0]);
    records.push(fault("b", Some("S1"), 4));
    assert_eq!(ranked(&records, 9), ["S1 3"]);
}

#[test]
fn an_event_that_its_journal_brought_back_is_recorded_with_its_second_end() {
    let repaired = fault("a", Some("S1"), 1);
    let mut records = vec![HistoryRecord { outcome: "recovered".into(), ..repaired.clone() }];
    add(&mut records, repaired.clone());
    add(&mut records, HistoryRecord { finished_at: day(2), ..repaired.clone() });
    assert_eq!(records, [repaired]);
}

#[test]
fn four_hundred_days_of_daily_tests_and_faults_are_all_accounted_for() {
    let mut history = DeviceHistory::new("card-s1", HistorySpec::default());
    for number in 0..400 {
        let outcome = if number == 100 { TestOutcome::Failed } else { TestOutcome::Passed };
        let new = [periodic(number, outcome), fault("a", Some("S1"), number)];
        add_to_object(&mut history, "a", &new);
    }
    assert_eq!(history.metadata.labels.as_ref().unwrap()[LAST_FAULT_LABEL], day(399).as_second().to_string());
    let (tests, faults): (Vec<_>, Vec<_>) = records_of(history).partition(|record| record.test.is_some());
    // 14 months, and the failure by itself.
    assert_eq!((tests.len(), faults.len()), (15, 400));
    assert_eq!(tests.iter().map(|record| record.count.unwrap_or(1)).sum::<u32>(), 400);
}

#[test]
fn a_full_list_drops_passed_tests_first_and_a_node_never_drops_anothers_records() {
    let mut records: Vec<_> = (0..MAX_RECORDS as i64).map(|number| fault("a", Some("S1"), number)).collect();
    records.extend([periodic(5000, TestOutcome::Passed), periodic(5001, TestOutcome::Failed)]);
    trim(&mut records, MAX_BYTES);
    assert_eq!(
        (records.len(), records[0].started_at, &*records[MAX_RECORDS - 1].id),
        (MAX_RECORDS, day(1), "tst-5001")
    );

    let large = |node, number| HistoryRecord { detail: Some("x".repeat(50_000)), ..fault(node, Some("S1"), number) };
    let mut history = DeviceHistory::new("card-s1", HistorySpec::default());
    for node in ["a", "b"] {
        add_to_object(&mut history, node, &(0..30).map(|number| large(node, number)).collect::<Vec<_>>());
    }
    assert_eq!(history.spec.nodes.values().map(Vec::len).collect::<Vec<_>>(), [20, 2]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_batch_that_is_written_twice_counts_once(days in proptest::collection::btree_set(0..90i64, 1..40), repeated in 0..40usize) {
        let record = |&number: &i64| if number % 3 == 0 { fault("a", None, number) } else { periodic(number, TestOutcome::Passed) };
        let records: Vec<_> = days.iter().map(record).collect();
        let twice = [&records[..], &records[repeated.min(records.len())..]].concat();
        prop_assert_eq!(compact(twice), compact(records));
    }

    #[test]
    fn any_serial_number_makes_a_valid_name(serial in ".{0,300}") {
        let name = object_name(&fault("a", Some(&serial), 0));
        let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        prop_assert!(name.len() <= 253 && name.split('-').all(is_word));
    }
}

/// Each day, each of the trace's 400 nodes is flagged or not by its past faults. A flag is right if the node has a
/// hardware fault in the next 7 days. Returns precision, recall and the base rate.
fn score(faults: &[(String, f64)], days: std::ops::Range<i64>, flagged: impl Fn(f64) -> Vec<String>) -> [f64; 3] {
    let (mut hits, mut flags, mut positives, mut node_days) = (0, 0, 0, 0);
    for today in (days.start..=days.end - 7).map(|number| number as f64) {
        let next_week = faults.iter().filter(|(_, time)| *time > today && *time <= today + 7.0);
        let failing: std::collections::BTreeSet<_> = next_week.map(|(node, _)| node).collect();
        let flagged = flagged(today);
        hits += flagged.iter().filter(|node| failing.contains(node)).count();
        flags += flagged.len();
        positives += failing.len();
        node_days += 400;
    }
    [hits as f64 / flags.max(1) as f64, hits as f64 / positives as f64, positives as f64 / f64::from(node_days)]
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn the_rule_is_the_best_on_the_traces_first_half_and_scores_on_the_second_as_the_docs_say() {
    let path = format!("{}/data/fault-trace.json", std::env::var("DEFIB_SHARED").unwrap());
    let trace: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let starts = trace
        .iter()
        .filter(|entry| entry["event_type"] == "fault_start" && entry["fault_type"]["Level"] == "Hardware Failure");
    let faults: Vec<_> = starts
        .map(|entry| (entry["node_id"].as_str().unwrap().to_owned(), entry["event_time"].as_f64().unwrap()))
        .collect();

    let f1 = |&(count, window): &(usize, i64)| {
        let [precision, recall, _] = score(&faults, 1..174, |today| {
            let mut counts = std::collections::BTreeMap::<_, usize>::new();
            for (node, _) in faults.iter().filter(|(_, time)| *time <= today && *time > today - window as f64) {
                *counts.entry(node.clone()).or_default() += 1;
            }
            counts.into_iter().filter(|(_, found)| *found >= count).map(|(node, _)| node).collect()
        });
        (1e6 * precision * recall / (precision + recall).max(1e-9)) as u32
    };
    let rules = [2, 3, 4].into_iter().flat_map(|count| [7, 14, 30, 60, 90].map(|window| (count, window)));
    assert_eq!(rules.max_by_key(f1), Some((REPEAT_FAULTS, REPEAT_WINDOW.as_hours() / 24)));

    let at = |days: f64| day(0) + SignedDuration::from_secs_f64(days * 86_400.0);
    let [precision, recall, base_rate] = score(&faults, 174..348, |today| {
        let record = |(node, time): &(String, f64)| {
            HistoryRecord::new(String::new(), RecordKind::Fault, node, "succeeded", at(*time))
        };
        let past: Vec<_> = faults.iter().filter(|(_, time)| *time <= today).map(record).collect();
        repeat_offenders(&past, at(today)).into_iter().map(|offender| offender.node_name).collect()
    });
    let row = format!("| {:.1}% | {:.1}% | {:.1}% |", precision * 100.0, recall * 100.0, base_rate * 100.0);
    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/history.md")).unwrap_or_default();
    assert!(docs.contains(&row), "{row}");
}

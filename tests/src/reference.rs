//! Compares the metrics that a program serves with the tables of docs/reference.md.

use std::{collections::BTreeSet, fs, process::Command};

use crate::project;

/// Panics unless the table under this heading lists every metric that is served, and no metric that does not exist.
pub fn assert_metrics_are_listed(exposition: &str, heading: &str) {
    let (served, listed) = (served_metrics(exposition), listed_metrics(heading));
    assert!(served.is_subset(&listed), "not listed: {:?}", served.difference(&listed));
    // A metric is not served until it has a series, so the others are looked for in the source.
    for name in listed.difference(&served) {
        let literal = format!("\"{}\"", name.trim_start_matches("defib_").trim_end_matches("_total"));
        let mut grep = Command::new("grep");
        grep.args(["-rqF", &literal, "agent/src", "reconciler/src", "common/src"]).current_dir(project());
        assert!(grep.status().unwrap().success(), "{name} is listed, and nothing registers it");
    }
}

fn served_metrics(exposition: &str) -> BTreeSet<String> {
    let types = exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    types.map(|(name, kind)| if kind == "counter" { format!("{name}_total") } else { name.into() }).collect()
}

/// The names in the first column of the table under this heading of the reference.
fn listed_metrics(heading: &str) -> BTreeSet<String> {
    let reference = fs::read_to_string(project().join("docs/reference.md")).unwrap();
    let section =
        reference.split("\n#").find(|section| section.trim_start_matches(['#', ' ']).starts_with(heading)).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from).collect()
}

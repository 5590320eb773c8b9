//! Compares the metrics that a program serves with the tables of docs/reference.md.

use std::{collections::BTreeSet, fs};

use crate::project;

/// The names of the metrics that a program serves, whether or not they have a value now.
pub fn served_metrics(exposition: &str) -> BTreeSet<String> {
    let types = exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    types.map(|(name, kind)| if kind == "counter" { format!("{name}_total") } else { name.into() }).collect()
}

/// The names in the first column of the table under this heading of the reference.
pub fn listed_metrics(heading: &str) -> BTreeSet<String> {
    let reference = fs::read_to_string(project().join("docs/reference.md")).unwrap();
    let section =
        reference.split("\n#").find(|section| section.trim_start_matches(['#', ' ']).starts_with(heading)).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from).collect()
}

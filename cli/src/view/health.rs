//! What the health checks have found, and what they cannot read.

use std::collections::BTreeMap;

use defib_common::resources::{HealthFinding, Unwatched};

use super::{NodeColumn, or_dash, table_of_nodes};

pub fn findings(findings: &[HealthFinding]) -> String {
    let is_cluster = findings.iter().any(|finding| finding.node_name.is_some());
    let row = |finding: &HealthFinding| {
        let HealthFinding { node_name, part, cause, action, message } = finding;
        [or_dash(node_name.as_ref()), part.clone(), cause.to_string(), action.to_string(), message.clone()]
    };
    let node_column = if is_cluster { NodeColumn::Shown } else { NodeColumn::Hidden };
    table_of_nodes(node_column, ["NODE", "PART", "CAUSE", "ACTION", "FINDING"], findings.iter().map(row))
}

/// One line for each source. A fleet's nodes are counted, and the first one's reason is given.
pub fn unwatched(sources: &[Unwatched]) -> Vec<String> {
    let mut by_source = BTreeMap::<_, (&Unwatched, usize)>::new();
    for source in sources {
        by_source.entry(&source.source).or_insert((source, 0)).1 += 1;
    }
    let line = |(first, count): (&Unwatched, usize)| match (&first.node_name, count - 1) {
        (None, _) => first.message.clone(),
        (Some(node), 0) => format!("{node}: {}", first.message),
        (Some(node), others) => format!("{node} and {others} more: {}", first.message),
    };
    by_source.into_values().map(line).collect()
}

//! Merges the templates that many agents have reported, and says which of them a person should look at.

use std::{cmp::Reverse, collections::BTreeSet};

use defib_common::{resources::MessageTemplate, text::printable};
use serde::Serialize;

use super::{Baseline, Miner, Template, WARNING, table::MOST_LISTED};

/// One node's faults could be chance.
const FEWEST_NODES_WITH_FAULTS: usize = 2;
/// A message that most nodes log all day comes before every fault. So faults must have followed it on at least one in
/// this many of the nodes that have it.
const LEAST_SHARE_WITH_FAULTS: usize = 5;

#[derive(Default)]
pub struct Fleet {
    miner: Miner<Notes>,
    nodes: usize,
}

#[derive(Default)]
struct Notes {
    severity: Option<u8>,
    example: String,
    counts: Vec<u32>,
    /// The nodes, by the order in which they were added.
    nodes: BTreeSet<usize>,
    nodes_with_faults: BTreeSet<usize>,
}

/// One template of the whole fleet.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetTemplate {
    pub template: Template,
    pub example: String,
    pub severity: Option<u8>,
    /// The messages in a node's busiest ten minutes. It is the nodes' median, so that one node's flood does not count.
    pub count: u32,
    pub nodes: usize,
    /// On how many of those nodes a fault has followed it.
    pub nodes_with_faults: usize,
    pub precedes_faults: bool,
    pub in_baseline: bool,
}

impl Fleet {
    /// An agent's text is bounded here again, since a status can be forged.
    pub fn add_node(&mut self, templates: &[MessageTemplate]) {
        for reported in templates.iter().take(MOST_LISTED) {
            let text = &reported.template[..reported.template.floor_char_boundary(Template::MOST_BYTES)];
            if text.trim_ascii().is_empty() {
                continue;
            }
            let template = Template::from(text.to_owned());
            let notes = &mut self.miner.add(&template, Baseline::MOST_TEMPLATES).0.notes;
            if notes.nodes.is_empty() || rank_of(reported.severity) < rank_of(notes.severity) {
                notes.severity = reported.severity;
                notes.example = printable(&reported.example, 200);
            }
            if notes.nodes.insert(self.nodes) {
                notes.counts.push(reported.count);
            }
            if reported.faults > 0 {
                notes.nodes_with_faults.insert(self.nodes);
            }
        }
        self.nodes += 1;
    }

    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// The gravest first, and among equals those that the fewest nodes have.
    pub fn ranked(&self) -> Vec<FleetTemplate> {
        let mut ranked = Vec::new();
        for group in self.miner.groups() {
            let notes = &group.notes;
            let nodes = notes.nodes.len();
            let nodes_with_faults = notes.nodes_with_faults.len();
            let precedes_faults =
                nodes_with_faults >= FEWEST_NODES_WITH_FAULTS && nodes_with_faults * LEAST_SHARE_WITH_FAULTS >= nodes;
            let is_rare_warning = rank_of(notes.severity) <= WARNING && nodes * 2 <= self.nodes;
            let mut counts = notes.counts.clone();
            counts.sort_unstable();
            ranked.push(FleetTemplate {
                template: group.template.clone(),
                example: notes.example.clone(),
                severity: notes.severity,
                count: counts.get(counts.len().saturating_sub(1) / 2).copied().unwrap_or_default(),
                nodes,
                nodes_with_faults,
                precedes_faults,
                in_baseline: !precedes_faults && !is_rare_warning,
            });
        }
        ranked.sort_by_key(|found| (rank_of(found.severity), found.nodes, Reverse(found.nodes_with_faults)));
        ranked
    }
}

/// Sorts the gravest first. An unknown severity counts as the kernel's default, which is a warning.
pub fn rank_of(severity: Option<u8>) -> u8 {
    severity.unwrap_or(WARNING)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &str, severity: u8, faults: u32) -> MessageTemplate {
        let template = Template::of(text).to_string();
        MessageTemplate { template, example: text.into(), severity: Some(severity), count: 2, faults }
    }

    #[test]
    fn one_node_cannot_spoil_the_baseline() {
        let usual = listed("xe: hello", 6, 0);
        let forged = |template: String| MessageTemplate { template, ..usual.clone() };
        let mut fleet = Fleet::default();
        fleet.add_node(&[
            MessageTemplate { count: u32::MAX, ..usual.clone() },
            forged(" ".into()),
            forged("é".repeat(160)),
        ]);
        fleet.add_node(std::slice::from_ref(&usual));
        fleet.add_node(&[usual]);
        let baseline = Baseline::new(fleet.ranked().into_iter().map(|found| (found.template, found.count)));
        let parsed = Baseline::parse(baseline.to_string().as_bytes()).unwrap();
        assert_eq!(parsed.count_of(&Template::of("xe: hello")), Some(2));
    }

    #[test]
    fn the_baseline_leaves_out_rare_warnings_and_what_came_before_faults() {
        let mut fleet = Fleet::default();
        for node in 0..20 {
            let has_fault = u32::from(node < 2);
            let mut templates = vec![listed("xe: a quirk of this model", 3, has_fault)];
            match node {
                0..4 => templates.push(listed("xe: the doorbell is late", 6, has_fault)),
                4 => templates.push(listed("xe: fan 2 has stalled", 3, 1)),
                _ => templates.push(listed("xe: hello", 6, 0)),
            }
            fleet.add_node(&templates);
        }
        let ranked = fleet.ranked();
        let rows: Vec<_> = ranked
            .iter()
            .map(|found| (found.example.as_str(), found.nodes, found.precedes_faults, found.in_baseline))
            .collect();
        assert_eq!(
            rows,
            [
                ("xe: fan 2 has stalled", 1, false, false),
                ("xe: a quirk of this model", 20, false, true),
                ("xe: the doorbell is late", 4, true, false),
                ("xe: hello", 15, false, true),
            ]
        );
    }
}

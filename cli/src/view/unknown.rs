//! Kernel messages that no signature knows: a fleet's templates, and the notices in `defib status`.

use std::{cmp::Reverse, collections::BTreeSet};

use defib_common::{
    resources::{API_VERSION, UnknownMessage},
    text::{printable, printable_json},
};
use defib_signatures::unknown::{FleetTemplate, rank_of, suggest_rule};
use serde_json::json;

use super::{indented, table};

/// The most templates in a table. `-o json` has them all.
const MAX_TEMPLATES_SHOWN: usize = 30;
const MAX_NOTICES_SHOWN: usize = 10;

/// The kernel's name for a severity.
fn severity_name(severity: Option<u8>) -> &'static str {
    const NAMES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
    severity.and_then(|number| NAMES.get(usize::from(number))).unwrap_or(&"-")
}

/// One line for each template: the gravest first, then those that the fewest nodes have, then the latest.
pub fn notices(messages: &[UnknownMessage]) -> Vec<String> {
    let mut ranked: Vec<_> = messages.iter().rev().collect();
    ranked.sort_by_key(|message| (rank_of(message.severity), message.nodes, Reverse(message.noticed_at)));
    let mut shown = BTreeSet::new();
    ranked.retain(|message| shown.insert((&message.template, &message.reason)));
    let line = |message: &UnknownMessage| {
        let mut facts = Vec::new();
        if message.severity.is_some() {
            facts.push(severity_name(message.severity).to_owned());
        }
        facts.extend(message.nodes.map(|nodes| format!("nodes: {nodes}")));
        let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };
        format!("{} on {}{facts}: {}", message.reason, message.device, message.example)
    };
    ranked.into_iter().take(MAX_NOTICES_SHOWN).map(line).collect()
}

pub fn fleet_templates(ranked: &[FleetTemplate], nodes: usize) -> String {
    if ranked.is_empty() {
        return format!("No agent has an unknown message (nodes: {nodes}).");
    }
    let row = |found: &FleetTemplate| {
        [
            severity_name(found.severity).into(),
            format!("{} of {nodes}", found.nodes),
            found.nodes_with_faults.to_string(),
            if found.in_baseline { "yes" } else { "no" }.into(),
            found.template.to_string(),
        ]
    };
    let header = Some(["SEVERITY", "NODES", "THEN A FAULT", "IN BASELINE", "TEMPLATE"]);
    let mut text = table(header, ranked.iter().take(MAX_TEMPLATES_SHOWN).map(row));
    if ranked.len() > MAX_TEMPLATES_SHOWN {
        text += &format!("\nand {} more; see -o json", ranked.len() - MAX_TEMPLATES_SHOWN);
    }
    let precursors: Vec<_> = ranked.iter().filter(|found| found.precedes_faults).take(MAX_TEMPLATES_SHOWN).collect();
    if !precursors.is_empty() {
        let rows = indented(&table(header, precursors.iter().map(|found| row(found))));
        text += &format!(
            "\n\nThese came before faults on several nodes:\n{rows}\nTo watch them, save this as a file of site rules:\n\n{}",
            site_rules(&precursors)
        );
    }
    text
}

/// Each string is written as JSON, which YAML reads as text whatever is in it.
fn site_rules(templates: &[&FleetTemplate]) -> String {
    let mut text =
        format!("apiVersion: {API_VERSION}\nkind: FaultSignatures\nmetadata:\n  name: learnt\nspec:\n  rules:\n");
    for found in templates {
        text += &format!("    # {}\n", printable(&found.example, 200));
        let Some(rule) = suggest_rule(&found.template, &found.example) else {
            text += "    # No rule is suggested for that message, since one could hide a known fault.\n";
            continue;
        };
        let [driver, pattern] = [rule.driver, rule.pattern].map(|field| printable_json(&json!(field).to_string()));
        text +=
            &format!("    - {{name: {}, action: {}, driver: {driver}, pattern: {pattern}}}\n", rule.name, rule.action);
    }
    text
}

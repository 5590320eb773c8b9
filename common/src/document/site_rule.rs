//! A signature rule with its place in a file. Only the agent can tell whether a rule is sound, so the place is kept
//! for the agent's error messages.

use std::{collections::BTreeMap, path::Path};

use super::{
    Problem,
    yaml::{Located, Node},
};
use crate::resources::SignatureRule;

#[derive(Clone, Debug)]
pub struct SiteRule {
    pub rule: SignatureRule,
    file: String,
    /// The rule's position in `spec.rules`.
    index: usize,
    line: u64,
    lines_of_fields: BTreeMap<String, u64>,
}

impl SiteRule {
    /// Pairs each rule with its lines in the document that it was read from.
    pub(super) fn locate(rules: Vec<SignatureRule>, file: &Path, document: &Located) -> Vec<Self> {
        let located_rules = items(document.get("spec").and_then(|spec| spec.get("rules")));
        let mut site_rules = Vec::new();
        for (index, (rule, located)) in rules.into_iter().zip(located_rules).enumerate() {
            let mut lines_of_fields = BTreeMap::new();
            for field in ["name", "driver", "pattern", "count", "windowSeconds"] {
                if let Some(value) = located.get(field) {
                    lines_of_fields.insert(field.to_owned(), value.line);
                }
            }
            for (position, example) in items(located.get("examples")).iter().enumerate() {
                lines_of_fields.insert(format!("examples[{position}]"), example.line);
            }
            site_rules.push(Self {
                rule,
                file: file.display().to_string(),
                index,
                line: located.line,
                lines_of_fields,
            });
        }
        site_rules
    }

    /// Where the rule is, as `FILE:LINE`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    /// A problem with one of the rule's fields, at that field's line or else the rule's.
    pub fn problem(&self, field: &str, message: impl Into<String>) -> Problem {
        Problem {
            file: self.file.clone(),
            line: Some(self.lines_of_fields.get(field).copied().unwrap_or(self.line)),
            field: Some(format!("spec.rules[{}].{field}", self.index)),
            message: message.into(),
        }
    }
}

fn items(list: Option<&Located>) -> &[Located] {
    match list.map(|list| &list.node) {
        Some(Node::List(items)) => items,
        _ => &[],
    }
}

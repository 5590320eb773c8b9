//! Writes a site rule for a template.

use defib_common::{
    resources::{RuleAction, SignatureRule},
    text::fingerprint,
};

use super::Template;
use crate::matching::{pattern::Pattern, prefix::Parts, table};

/// A site rule's pattern may have 512 bytes.
const LONGEST_PATTERN: usize = 500;

/// A rule with fewer fixed letters would match messages that have nothing to do with its template.
const FEWEST_LETTERS: usize = 8;

/// A rule that watches the template's messages, of which `example` is one.
///
/// A site's rule comes before the built-in signatures, so one that matched a fault's message would hide the fault. There
/// is therefore no rule for a message with too few fixed words, or for one that begins as a known message does.
pub fn suggest_rule(template: &Template, example: &str) -> Option<SignatureRule> {
    let parts = Parts::of_unknown(example.as_bytes());
    let message = String::from_utf8_lossy(parts.message);
    let mut expressions = Vec::new();
    let mut letters = 0;
    // The last word of a long example may have been cut short.
    for word in message.split_ascii_whitespace().take(Template::MOST_WORDS / 2) {
        let fixed = fixed_start(word, template);
        let rest = if fixed.len() < word.len() { r"\S+" } else { "" };
        letters += fixed.bytes().filter(u8::is_ascii_alphabetic).count();
        expressions.push(regex_syntax::escape(fixed) + rest);
    }
    let pattern = expressions.join(" +");
    let compiled = Pattern::new(&pattern).ok()?;
    let is_specific = letters >= FEWEST_LETTERS && compiled.begins_with_fixed_text();
    if pattern.len() > LONGEST_PATTERN || !is_specific || matches_a_known_message(&compiled) {
        return None;
    }
    Some(SignatureRule {
        name: format!("site-{}", fingerprint(&template.to_string(), 4)),
        action: RuleAction::Watch,
        driver: Some(String::from_utf8_lossy(parts.driver).into()),
        pattern: Some(pattern),
        count: None,
        window_seconds: None,
        explanation: None,
        examples: Vec::new(),
    })
}

/// The part of a word that is the same in all of the template's messages: all before its first number.
fn fixed_start<'a>(word: &'a str, template: &Template) -> &'a str {
    let is_plain = |c: char| c.is_ascii_graphic() && !c.is_ascii_digit() && c != '\\';
    let start = word.split(|c| !is_plain(c)).next().unwrap_or_default();
    let is_fixed = if start == word { template.has_word(word) } else { template.has_number_after(start) };
    if is_fixed { start } else { "" }
}

/// Whether the pattern matches an example of any built-in signature.
fn matches_a_known_message(pattern: &Pattern) -> bool {
    let rows = table::TABLES.iter().filter_map(|(_, table)| table::rows(table).ok()).flatten();
    rows.flat_map(|row| row.examples).any(|example| {
        // An Xid's example stands for each of its row's codes.
        pattern.matches(Parts::of(example.replace("{}", "79").as_bytes()).message)
    })
}

#[cfg(test)]
mod tests {
    use defib_common::{document::Documents, resources::API_VERSION};
    use serde_json::json;

    use super::*;
    use crate::{Line, Signatures, unknown::Miner};

    #[test]
    fn no_rule_is_suggested_that_would_hide_a_fault() {
        for example in ["NVRM: foo_GH100: 0x1", "NVRM: 0x1 is a late doorbell", "amdgpu: GPU reset begin!"] {
            assert_eq!(suggest_rule(&Template::of(example), example), None, "{example}");
        }
    }

    #[test]
    fn a_suggested_rule_is_valid_and_matches_the_templates_messages() {
        for lines in [
            [
                "xe 0000:03:00.0: [drm] *ERROR* GT0: queue 7 of python [1] (a+b) is late",
                "xe 0000:07:00.0: [drm] *ERROR* GT1: queue 12 of vllm [88] (a+b) is late",
            ],
            [
                "NVRM: GPU 0000:18:00.0: the \"bell\" at 0xdead is late",
                "NVRM: GPU 0000:28:00.0: the \"bell\" at 0x1 is late",
            ],
            [
                "mlx5_core 0000:40:00.0: poll_bell:12:(pid 7): bell 1 is late",
                "mlx5_core 0000:41:00.0: poll_bell:12:(pid 9): bell 2 is late",
            ],
        ] {
            let built_in = Signatures::built_in().unwrap();
            let messages = lines.map(|line| match built_in.judge(line.as_bytes()) {
                Line::Unknown { message, .. } => message,
                other => panic!("{line} is {other:?}"),
            });
            let mut miner = Miner::<()>::default();
            for message in &messages {
                miner.add(&Template::of(message), 1);
            }
            let rule = suggest_rule(&miner.groups()[0].template, &messages[0]).unwrap();
            let spec = json!({ "rules": [SignatureRule { examples: lines.map(String::from).into(), ..rule }] });
            let file = json!({ "apiVersion": API_VERSION, "kind": "FaultSignatures", "metadata": { "name": "a" }, "spec": spec });
            let mut documents = Documents::default();
            documents.read("rules.json".as_ref(), file.to_string().as_bytes());
            assert_eq!((documents.problems.len(), documents.site_rules.len()), (0, 1));
            let signatures = Signatures::with_site_rules(&documents).unwrap();
            assert!(matches!(signatures.judge(lines[1].replace("late", "on time").as_bytes()), Line::Unknown { .. }));
        }
    }
}

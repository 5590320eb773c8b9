//! Writes a site rule for a template.

use defib_common::{
    resources::{RuleAction, SignatureRule},
    text::fingerprint,
};

use super::Template;
use crate::matching::prefix::Parts;

/// A site rule's pattern may have 512 bytes.
const LONGEST_PATTERN: usize = 500;

/// A rule that watches the template's messages, of which `example` is one. Returns `None` if the example has no words.
pub fn suggest_rule(template: &Template, example: &str) -> Option<SignatureRule> {
    let parts = Parts::of_unknown(example.as_bytes());
    let message = String::from_utf8_lossy(parts.message);
    let mut pattern = String::new();
    // The last word of a long example may have been cut short.
    for word in message.split_ascii_whitespace().take(Template::MOST_WORDS / 2) {
        let expression = expression_for(word, template);
        if pattern.len() + expression.len() > LONGEST_PATTERN {
            break;
        }
        if !pattern.is_empty() {
            pattern.push_str(" +");
        }
        pattern.push_str(&expression);
    }
    if pattern.is_empty() {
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

/// A word stands for itself unless it varies between the template's messages or has a number in it.
fn expression_for(word: &str, template: &Template) -> String {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_digit() && byte != b'\\');
    if is_plain && template.has_word(word) { regex_syntax::escape(word) } else { r"\S+".into() }
}

#[cfg(test)]
mod tests {
    use defib_common::{document::Documents, resources::API_VERSION};
    use serde_json::json;

    use super::*;
    use crate::{Line, Signatures, unknown::Miner};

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

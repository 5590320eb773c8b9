//! Helpers for text: making outside text (process names, comments, hook output) safe to show, and making ids.

use std::fmt::Display;

use crate::Sha256Digest;

/// The first `bytes` of the text's SHA-256, in hex. Stored ids and names are made of it, so it must never change.
pub fn fingerprint(text: &str, bytes: usize) -> String {
    Sha256Digest::of(text.as_bytes()).hex().chars().take(2 * bytes).collect()
}

/// The prefix, then eight characters that are hard to misread.
pub fn random_name(prefix: &str, bits: u64) -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let letters: String = (0..8).map(|place| char::from(ALPHABET[(bits >> (5 * place)) as usize % 32])).collect();
    format!("{prefix}-{letters}")
}

/// Decodes UTF-8, or the encoding that a byte order mark names: PowerShell's `>` writes UTF-16. Returns `None` if the
/// bytes are malformed.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { None } else { Some(text.into_owned()) }
}

/// The text as one line, cut after `limit` characters, with nothing in it that a terminal would obey.
pub fn printable(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for (count, character) in text.trim().chars().enumerate() {
        if count == limit {
            line.push_str("...");
            break;
        }
        match character {
            '\n' | '\t' => line.push(' '),
            _ if steers_terminal(character) => line.extend(character.escape_unicode()),
            _ => line.push(character),
        }
    }
    line
}

/// Equivalent JSON, with nothing in it that a terminal would obey. JSON itself escapes only the control characters
/// below a space.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character > ' ' && steers_terminal(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Whether this is a control character, or a bidirectional one that reorders the text around it.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The items, separated by commas.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The first few items, separated by commas, and a count of the rest.
pub fn abridged<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let named = listed(items.by_ref().take(most));
    match items.count() {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}

/// The known word that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = known.into_iter().map(|candidate| (strsim::jaro(&word, &candidate.to_lowercase()), candidate));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_breaks_lose_their_effect() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}", 80), "a\\u{1b}[2J b\\u{202e}");
        assert_eq!(printable("ééééé", 3), "ééé...");
    }

    #[test]
    fn json_keeps_its_meaning_and_loses_its_effect() {
        let value = serde_json::json!({ "comment": "é\u{9b}2J\u{7f}\u{202e}\n" });
        let escaped = printable_json(&format!("{value:#}"));
        assert!(escaped.contains(r#""é\u009b2J\u007f\u202e\n""#), "{escaped}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&escaped).unwrap(), value);
    }
}

//! A message's words, with what varies taken out.

use std::fmt;

use serde::{Deserialize, Serialize};

const NUMBER: &str = "<N>";
const ANY_WORD: &str = "<*>";

/// Masking looks no further, so that a long line costs no more than a short one.
const MOST_MESSAGE_BYTES: usize = 1024;

/// A message's masked words, in printable ASCII and of bounded length. The first word is the driver's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Template(Vec<String>);

impl Template {
    /// The share of words that a message must have in common with a template. Drain's usual 40% would merge most of a
    /// driver's short messages.
    pub const SIMILARITY_PERCENT: usize = 70;
    pub(super) const MOST_WORDS: usize = 24;
    pub(super) const MOST_BYTES: usize = 160;

    /// Masks the numbers and addresses in a message, and drops its tags.
    pub fn of(message: &str) -> Self {
        let message = &message.as_bytes()[..message.len().min(MOST_MESSAGE_BYTES)];
        let mut words = message.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let driver: String =
            words.next().unwrap_or_default().iter().take(32).map(|&byte| printable_char(byte)).collect();
        // Drivers put these tags before everything, so they would make unrelated messages look alike.
        let is_tag = |word: &String| matches!(word.as_str(), "[drm]" | "Tile<N>:" | "GT<N>:") || *word == driver;
        let mut bytes = driver.len();
        let fits = |word: &String| {
            bytes += word.len() + 1;
            bytes <= Self::MOST_BYTES
        };
        let rest = words.map(masked).filter(|word| !is_tag(word)).take_while(fits);
        Self([driver.clone()].into_iter().chain(rest).take(Self::MOST_WORDS).collect())
    }

    /// How many words are equal and how many of this template's are wildcards, if `message` is similar enough to belong
    /// to it.
    pub(super) fn similarity(&self, message: &Self) -> Option<(usize, usize)> {
        let length = self.0.len();
        if length != message.0.len() || self.0.first() != message.0.first() {
            return None;
        }
        let mut unequal = 0;
        let mut wildcards = 0;
        for (ours, theirs) in self.0.iter().zip(&message.0) {
            if ours != theirs {
                unequal += 1;
                wildcards += usize::from(ours == ANY_WORD);
                if (length - unequal) * 100 < length * Self::SIMILARITY_PERCENT {
                    return None;
                }
            }
        }
        Some((length - unequal, wildcards))
    }

    /// Whether a message's word is one of the template's, with nothing masked in it.
    pub(super) fn has_word(&self, word: &str) -> bool {
        self.0.iter().any(|own| own == word)
    }

    /// Whether one of the template's words begins with `start` and a number.
    pub(super) fn has_number_after(&self, start: &str) -> bool {
        self.0.iter().any(|own| own.strip_prefix(start).is_some_and(|rest| rest.starts_with(NUMBER)))
    }

    /// Replaces each word that differs from the message's with a wildcard.
    pub(super) fn widen_to(&mut self, message: &Self) {
        for (ours, theirs) in self.0.iter_mut().zip(&message.0) {
            if ours != theirs {
                ANY_WORD.clone_into(ours);
            }
        }
    }
}

/// Maps a byte to printable ASCII that JSON need not escape, so that a template's stored size is bounded too.
fn printable_char(byte: u8) -> char {
    match byte {
        b'"' => '\'',
        b'\\' => '/',
        b'!'..=b'~' => byte.into(),
        _ => '?',
    }
}

/// Replaces each address and number in a word with `<N>`.
fn masked(mut word: &[u8]) -> String {
    let mut text = String::with_capacity(word.len());
    let mut is_inside_name = false;
    while let Some(&first) = word.first() {
        let token_length = if is_inside_name { None } else { address_length(word).or_else(|| hex_length(word)) };
        let length = token_length.unwrap_or_else(|| leading(word, u8::is_ascii_digit).len());
        if length == 0 {
            text.push(printable_char(first));
        } else {
            text.push_str(NUMBER);
        }
        is_inside_name = first.is_ascii_alphanumeric();
        word = &word[length.max(1)..];
    }
    text
}

fn leading(text: &[u8], belongs: impl Fn(&u8) -> bool) -> &[u8] {
    &text[..text.iter().position(|byte| !belongs(byte)).unwrap_or(text.len())]
}

/// The length of the PCI or MAC address that `text` begins with. The parts of an address may have no digit.
fn address_length(text: &[u8]) -> Option<usize> {
    let found = leading(text, |byte| byte.is_ascii_hexdigit() || matches!(byte, b':' | b'.'));
    let length = found.iter().rposition(u8::is_ascii_hexdigit)? + 1;
    let colons = found[..length].iter().filter(|&&byte| byte == b':').count();
    let is_whole = found[0].is_ascii_hexdigit() && !text.get(length).is_some_and(u8::is_ascii_alphanumeric);
    (colons >= 2 && is_whole).then_some(length)
}

/// The length of the hexadecimal number that `text` begins with. Short runs of letters, such as `add` and `dead`, are
/// words.
fn hex_length(text: &[u8]) -> Option<usize> {
    let name = leading(text, u8::is_ascii_alphanumeric);
    let is_hex = name.strip_prefix(b"0x").unwrap_or(name).iter().all(u8::is_ascii_hexdigit);
    (is_hex && (name.len() >= 8 || name.iter().any(u8::is_ascii_digit))).then_some(name.len())
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.to_string()
    }
}

/// Parses the text of a template. For a message, use `Template::of`.
impl From<String> for Template {
    fn from(text: String) -> Self {
        Self(
            text.split_ascii_whitespace()
                .take(Self::MOST_WORDS)
                .map(|word| word.bytes().map(printable_char).collect())
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_numbers_and_tags_are_taken_out_and_words_are_kept() {
        for (message, template) in [
            ("i915: [drm] Tile1: GT0: rcs0 dead after 12ms", "i915: rcs<N> dead after <N>ms"),
            ("amdgpu: amdgpu: peer 0000:ab:00.0: at=0xff, ffffffff 1f", "amdgpu: peer <N>: at=<N>, <N> <N>"),
            ("xe: \x1b[2J\"é\"\nmore", "xe: ?[<N>J'??' more"),
        ] {
            assert_eq!(Template::of(message).to_string(), template);
        }
    }
}

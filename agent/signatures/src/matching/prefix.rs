//! Splits a kernel message into the driver's name, the device's address and the text that follows them.
//!
//! Every line of a flood passes through this module, so it uses no regular expression.

use std::ops::Range;

use defib_common::PciAddress;

/// What the kernel and the drivers put before the words themselves. `#` stands for a number, and never comes first.
const TAGS: [&[u8]; 9] =
    [b" ", b"[drm] ", b"*ERROR* ", b"AER: ", b"amdgpu: ", b"[powerplay] ", b"Tile#: ", b"GT#: ", b"{#}"];

/// One kernel message, split at the end of its prefix.
pub struct Parts<'a> {
    text: &'a [u8],
    /// `drm` for a graphics driver that does not give its name, and `kernel` if there is no prefix at all.
    pub driver: &'a [u8],
    pub address: Option<PciAddress>,
    /// Where the address is in `text`.
    address_span: Range<usize>,
    /// What follows the prefix and any tags. Patterns are matched from its start.
    pub message: &'a [u8],
}

impl<'a> Parts<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        let text = text.trim_ascii();
        let mut parts = Self { text, driver: b"kernel", address: None, address_span: 0..0, message: text };
        if let Some(rest) = text.strip_prefix(b"NVRM: ") {
            parts.read_nvidia(rest);
        } else if let Some(rest) = strip_tag(text, b"nvidia-nvswitch#: ") {
            parts.driver = b"nvidia-nvswitch";
            parts.message = rest;
            if let Some(rest) = rest.strip_prefix(b"SXid (") {
                parts.read_bracketed_address(rest);
            }
        } else if text.starts_with(b"[drm") {
            parts.driver = drm_tag(text).and_then(|(tag, _)| drm_driver(tag)).unwrap_or(b"drm");
        } else if parts.read_device_prefix().or_else(|| parts.read_probe_prefix()).is_none()
            && text.starts_with(b"amdgpu: ")
        {
            parts.driver = b"amdgpu";
        }
        while let Some(rest) = parts.after_tag() {
            parts.message = rest;
        }
        parts
    }

    /// Splits the message of a `Line::Unknown`, whose address has been taken out.
    pub fn of_unknown(text: &'a [u8]) -> Self {
        let (driver, rest) = split_while(text, is_word);
        // A network interface may follow the driver's name.
        let rest = split_while(rest, |byte| byte != b':').1.strip_prefix(b": ");
        let (driver, message) = match (driver, rest) {
            (b"NVRM", Some(rest)) => (&b"nvidia"[..], rest.strip_prefix(b"GPU: ").unwrap_or(rest)),
            ([_, ..], Some(rest)) => (driver, rest),
            _ => (&b"kernel"[..], text),
        };
        let mut parts = Self { text, driver, address: None, address_span: 0..0, message };
        while let Some(rest) = parts.after_tag() {
            parts.message = rest;
        }
        parts
    }

    pub fn is_from_nvidia(&self) -> bool {
        self.driver == b"nvidia"
    }

    pub fn without_address(&self) -> String {
        let before = &self.text[..self.address_span.start];
        let after = &self.text[self.address_span.end..];
        String::from_utf8_lossy(&[before.trim_ascii_end(), after].concat()).into()
    }

    /// Reads a prefix such as `xe 0000:03:00.0: `, where a port's service or a network interface may follow the
    /// address.
    fn read_device_prefix(&mut self) -> Option<()> {
        let (driver, rest) = split_while(self.text, is_word);
        let rest = rest.strip_prefix(b" ")?;
        let length = rest.iter().take(16).position(|&byte| byte == b'.')? + 2;
        let address = parse_address(rest.get(..length)?)?;
        let tail = &rest[length..];
        self.message = match tail {
            [b':', b' ', message @ ..] => message,
            [b':' | b' ', more @ ..] => {
                split_while(more, |byte| is_word(byte) || byte == b'.').1.strip_prefix(b": ")?
            }
            _ => return None,
        };
        self.driver = driver;
        self.set_address(address, rest, length);
        Some(())
    }

    /// Reads `xe: probe of 0000:03:00.0 failed`, which is how older kernels report a failed probe.
    fn read_probe_prefix(&mut self) -> Option<()> {
        let (driver, rest) = split_while(self.text, is_word);
        let message = rest.strip_prefix(b": ")?;
        let rest = message.strip_prefix(b"probe of ")?;
        let (word, _) = split_while(rest, |byte| byte != b' ');
        self.set_address(parse_address(word)?, rest, word.len());
        self.driver = driver;
        self.message = message;
        Some(())
    }

    fn read_nvidia(&mut self, rest: &'a [u8]) {
        self.driver = b"nvidia";
        self.message = rest;
        if let Some(rest) = rest.strip_prefix(b"Xid (") {
            self.read_bracketed_address(rest);
        } else if let Some(rest) = rest.strip_prefix(b"GPU ")
            && let (word, message) = split_while(rest, |byte| byte != b' ')
            && let Some(address) = word.strip_suffix(b":").and_then(parse_address)
        {
            self.message = message;
            self.set_address(address, rest, word.len() - 1);
        }
    }

    /// Reads the address of an Xid or SXid. An Xid names no function, and may name a MIG instance after the address.
    fn read_bracketed_address(&mut self, rest: &[u8]) {
        let rest = rest.strip_prefix(b"PCI:").unwrap_or(rest);
        let (word, _) = split_while(rest, |byte| byte != b' ' && byte != b')');
        if let Some(address) = parse_address(word).or_else(|| parse_address(&[word, b".0"].concat())) {
            self.set_address(address, rest, word.len());
        }
    }

    /// Records the address and where it is. `rest` is the end of the text, from the address on.
    fn set_address(&mut self, address: PciAddress, rest: &[u8], length: usize) {
        let start = self.text.len() - rest.len();
        self.address = Some(address);
        self.address_span = start..start + length;
    }

    /// The message without its first tag, if it begins with one.
    fn after_tag(&self) -> Option<&'a [u8]> {
        let message = self.message;
        let first = *message.first()?;
        let listed = TAGS.iter().filter(|tag| tag[0] == first).find_map(|tag| strip_tag(message, tag));
        listed.or_else(|| Some(drm_tag(message)?.1)).or_else(|| {
            if self.driver != b"mlx5_core" {
                return None;
            }
            // mlx5 begins a message with the C function and the source line that log it.
            let after_function = split_while(message, is_word).1;
            strip_tag(after_function, b":#:(pid #): ").or_else(|| strip_tag(after_function, b":#: "))
        })
    }
}

/// Parses an address only if it has its domain: a process name, which some messages begin with, is too short to hold
/// that and more.
pub fn parse_address(word: &[u8]) -> Option<PciAddress> {
    str::from_utf8(word).ok().filter(|word| word.len() >= "0000:00:00.0".len())?.parse().ok()
}

fn is_word(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-')
}

/// The leading bytes that are wanted, and the rest.
pub fn split_while(text: &[u8], is_wanted: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| !is_wanted(byte)).unwrap_or(text.len()))
}

/// The text after `tag`, if it begins with the tag. `#` in the tag stands for a number.
fn strip_tag<'a>(mut text: &'a [u8], mut tag: &[u8]) -> Option<&'a [u8]> {
    while let [wanted, rest_of_tag @ ..] = tag {
        text = match (wanted, text) {
            (b'#', [b'0'..=b'9', ..]) => split_while(text, |byte| byte.is_ascii_digit()).1,
            (_, [byte, rest @ ..]) if *byte == *wanted && *byte != b'#' => rest,
            _ => return None,
        };
        tag = rest_of_tag;
    }
    Some(text)
}

/// What is inside `[drm:function [module]] ` or `[drm:function] `, and what follows.
fn drm_tag(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (inside, rest) =
        split_while(strip_tag(text, b"[drm:")?, |byte| is_word(byte) || matches!(byte, b'.' | b' ' | b'['));
    Some((inside, rest.strip_prefix(b"]] ").or_else(|| rest.strip_prefix(b"] "))?))
}

/// The driver that a `[drm:...]` tag names. A driver that is built into the kernel has no module, but its functions
/// bear its name.
fn drm_driver(tag: &[u8]) -> Option<&[u8]> {
    let module = split_while(tag, |byte| byte != b'[').1.strip_prefix(b"[");
    module.or_else(|| Some(split_while(tag, |byte| byte != b'_').0).filter(|name| matches!(*name, b"amdgpu" | b"i915")))
}

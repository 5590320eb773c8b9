//! Takes a kernel message apart: who speaks, about which device, and what is said.
//!
//! Every line of a flood passes through here, so it uses no regular expression.

use std::ops::Range;

use defib_common::PciAddress;

/// What the kernel and the drivers put before the words themselves. `#` stands for a number, and never comes first.
const TAGS: [&[u8]; 9] =
    [b" ", b"[drm] ", b"*ERROR* ", b"AER: ", b"amdgpu: ", b"[powerplay] ", b"Tile#: ", b"GT#: ", b"{#}"];

pub struct Parts<'a> {
    text: &'a [u8],
    /// `drm` for a graphics driver that does not give its name, and `kernel` if there is no prefix at all.
    pub driver: &'a [u8],
    pub address: Option<PciAddress>,
    address_span: Range<usize>,
    pub message: &'a [u8],
}

impl<'a> Parts<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        let text = text.trim_ascii();
        let mut parts = Self { text, driver: b"kernel", address: None, address_span: 0..0, message: text };
        if let Some(rest) = text.strip_prefix(b"NVRM: ") {
            parts.read_nvidia(rest);
        } else if let Some(rest) = after(text, b"nvidia-nvswitch#: ") {
            (parts.driver, parts.message) = (b"nvidia-nvswitch", rest);
            rest.strip_prefix(b"SXid (").into_iter().for_each(|rest| parts.read_bracketed_address(rest));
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

    pub fn is_from_nvidia(&self) -> bool {
        self.driver == b"nvidia"
    }

    pub fn without_address(&self) -> String {
        let (before, after) = (&self.text[..self.address_span.start], &self.text[self.address_span.end..]);
        String::from_utf8_lossy(&[before.trim_ascii_end(), after].concat()).into()
    }

    /// `xe 0000:03:00.0: `, where a port's service or a network interface may follow the address.
    fn read_device_prefix(&mut self) -> Option<()> {
        let (driver, rest) = span(self.text, is_word);
        let rest = rest.strip_prefix(b" ")?;
        let length = rest.iter().take(16).position(|&byte| byte == b'.')? + 2;
        let (address, tail) = (address(rest.get(..length)?)?, &rest[length..]);
        self.message = match tail {
            [b':', b' ', message @ ..] => message,
            [b':' | b' ', more @ ..] => span(more, |byte| is_word(byte) || byte == b'.').1.strip_prefix(b": ")?,
            _ => return None,
        };
        self.driver = driver;
        self.found(address, rest, length);
        Some(())
    }

    /// `xe: probe of 0000:03:00.0 failed`, as older kernels report a failed probe.
    fn read_probe_prefix(&mut self) -> Option<()> {
        let (driver, rest) = span(self.text, is_word);
        let message = rest.strip_prefix(b": ")?;
        let rest = message.strip_prefix(b"probe of ")?;
        let (word, _) = span(rest, |byte| byte != b' ');
        self.found(address(word)?, rest, word.len());
        self.driver = driver;
        self.message = message;
        Some(())
    }

    fn read_nvidia(&mut self, rest: &'a [u8]) {
        (self.driver, self.message) = (b"nvidia", rest);
        if let Some(rest) = rest.strip_prefix(b"Xid (") {
            self.read_bracketed_address(rest);
        } else if let Some(rest) = rest.strip_prefix(b"GPU ")
            && let (word, message) = span(rest, |byte| byte != b' ')
            && let Some(address) = word.strip_suffix(b":").and_then(address)
        {
            self.message = message;
            self.found(address, rest, word.len() - 1);
        }
    }

    /// An Xid names no function, and may name a MIG instance after the address.
    fn read_bracketed_address(&mut self, rest: &[u8]) {
        let rest = rest.strip_prefix(b"PCI:").unwrap_or(rest);
        let (word, _) = span(rest, |byte| byte != b' ' && byte != b')');
        if let Some(address) = address(word).or_else(|| address(&[word, b".0"].concat())) {
            self.found(address, rest, word.len());
        }
    }

    /// `rest` is the end of the text, from the address on.
    fn found(&mut self, address: PciAddress, rest: &[u8], length: usize) {
        let start = self.text.len() - rest.len();
        (self.address, self.address_span) = (Some(address), start..start + length);
    }

    fn after_tag(&self) -> Option<&'a [u8]> {
        let message = self.message;
        let first = *message.first()?;
        let listed = TAGS.iter().filter(|tag| tag[0] == first).find_map(|tag| after(message, tag));
        listed.or_else(|| Some(drm_tag(message)?.1)).or_else(|| {
            // mlx5 names the function and the line that speak.
            let place = (self.driver == b"mlx5_core").then(|| span(message, is_word).1)?;
            after(place, b":#:(pid #): ").or_else(|| after(place, b":#: "))
        })
    }
}

/// Only with its domain: a process name, which some messages begin with, is too short to hold that and more.
pub fn address(word: &[u8]) -> Option<PciAddress> {
    str::from_utf8(word).ok().filter(|word| word.len() >= "0000:00:00.0".len())?.parse().ok()
}

fn is_word(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-')
}

/// The leading bytes that are wanted, and the rest.
pub fn span(text: &[u8], is_wanted: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| !is_wanted(byte)).unwrap_or(text.len()))
}

fn after<'a>(mut text: &'a [u8], mut tag: &[u8]) -> Option<&'a [u8]> {
    while let [wanted, rest_of_tag @ ..] = tag {
        text = match (wanted, text) {
            (b'#', [b'0'..=b'9', ..]) => span(text, |byte| byte.is_ascii_digit()).1,
            (_, [byte, rest @ ..]) if *byte == *wanted && *byte != b'#' => rest,
            _ => return None,
        };
        tag = rest_of_tag;
    }
    Some(text)
}

/// What is inside `[drm:function [module]] ` or `[drm:function] `, and what follows.
fn drm_tag(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (inside, rest) = span(after(text, b"[drm:")?, |byte| is_word(byte) || matches!(byte, b'.' | b' ' | b'['));
    Some((inside, rest.strip_prefix(b"]] ").or_else(|| rest.strip_prefix(b"] "))?))
}

/// A driver that is built into the kernel has no module, but its functions bear its name.
fn drm_driver(tag: &[u8]) -> Option<&[u8]> {
    let module = span(tag, |byte| byte != b'[').1.strip_prefix(b"[");
    module.or_else(|| Some(span(tag, |byte| byte != b'_').0).filter(|name| matches!(*name, b"amdgpu" | b"i915")))
}

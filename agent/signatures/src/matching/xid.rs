//! Reads NVIDIA's `Xid (PCI:0000:3b:00): 31, pid=7, name=python3, <text>` by position.

use super::{
    prefix::{Parts, split_while},
    table::Signature,
};
use crate::Action;

pub const NAME_PREFIX: &str = "nvidia-xid-";

/// The Xid's code, and the words that may hold a verdict. Absent if the message is no Xid.
pub fn read<'a>(parts: &Parts<'a>) -> Option<(u32, &'a [u8])> {
    if !parts.is_from_nvidia() {
        return None;
    }
    let rest = parts.message.strip_prefix(b"Xid (")?;
    let rest = split_while(rest, |byte| byte != b')').1.strip_prefix(b"): ")?;
    let (code, rest) = split_while(rest, |byte| byte.is_ascii_digit());
    let mut words = rest.strip_prefix(b",").unwrap_or(rest);
    // A process name may hold anything, but the driver puts a comma after it, and none in a verdict.
    if words.starts_with(b" pid=") {
        words = words.rsplit(|&byte| byte == b',').next()?;
    }
    Some((str::from_utf8(code).ok()?.parse().ok()?, words.trim_ascii_start()))
}

/// The signature of an Xid that the table lacks.
pub fn unlisted(code: u32) -> Signature {
    let explanation = "An Xid that is newer than defib's table; NVIDIA's catalog says what it means";
    Signature::new(format!("{NAME_PREFIX}{code}"), explanation.into(), Some(Action::Watch))
}

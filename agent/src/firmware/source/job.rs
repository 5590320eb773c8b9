//! One fetch: the files that it wants, its progress reports and its cancellation.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use defib_common::{
    Sha256Digest,
    text::{listed, nearest, printable},
};

use super::{
    cache::Cache,
    limits::{Limits, size},
};
use crate::secrets::Secrets;

/// How long a wait may go without looking for a cancellation.
pub const TICK: Duration = Duration::from_millis(50);
/// The least time between progress reports, since each becomes a write to the API server.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LISTED: usize = 12;

pub struct Job<'a> {
    pub cache: &'a Cache,
    pub secrets: &'a Secrets,
    pub limits: &'a Limits,
    progress: &'a dyn Fn(String),
    cancel: &'a AtomicBool,
    last_report: RefCell<Option<(Instant, String)>>,
}

impl<'a> Job<'a> {
    pub fn new(
        cache: &'a Cache,
        secrets: &'a Secrets,
        limits: &'a Limits,
        progress: &'a dyn Fn(String),
        cancel: &'a AtomicBool,
    ) -> Self {
        Self { cache, secrets, limits, progress, cancel, last_report: RefCell::new(None) }
    }

    pub fn check_cancel(&self) -> Result<(), String> {
        if self.cancel.load(Ordering::Relaxed) { Err("the fetch was cancelled".into()) } else { Ok(()) }
    }

    /// Sleeps, and fails early if the fetch is cancelled.
    pub fn pause(&self, length: Duration) -> Result<(), String> {
        let started = Instant::now();
        while let Some(left) = length.checked_sub(started.elapsed()) {
            self.check_cancel()?;
            std::thread::sleep(left.min(TICK));
        }
        Ok(())
    }

    pub fn report(&self, verb: &str, subject: &str, done: u64, total: Option<u64>) {
        let mut last = self.last_report.borrow_mut();
        if last.as_ref().is_some_and(|(when, _)| when.elapsed() < REPORT_INTERVAL) {
            return;
        }
        let text = match total.filter(|total| *total >= done.max(1)) {
            Some(total) => format!("{verb} {subject}: {}% of {}", done.saturating_mul(100) / total, size(total)),
            None => format!("{verb} {subject}: {} so far", size(done)),
        };
        if last.as_ref().is_none_or(|(_, before)| *before != text) {
            (self.progress)(text.clone());
        }
        *last = Some((Instant::now(), text));
    }
}

/// A file that the fetch must get, with its checksum if the request states one.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub name: &'a str,
    checksum: Option<&'a Sha256Digest>,
}

impl<'a> Wanted<'a> {
    pub fn new(name: &'a str, checksum: Option<&'a Sha256Digest>) -> Result<Self, String> {
        if !is_bare_name(name) {
            return Err(format!("{name:?} is not a bare file name; give the name without a folder"));
        }
        Ok(Self { name, checksum })
    }

    /// Whether a checksum is stated and equals `found`. The bytes are then the right ones, whatever they look like.
    pub fn has_checksum(&self, found: &Sha256Digest) -> bool {
        self.checksum == Some(found)
    }

    /// Fails if a checksum is stated and differs from `found`.
    pub fn check_digest(&self, found: &Sha256Digest) -> Result<(), String> {
        match self.checksum {
            Some(expected) if expected != found => Err(format!(
                "{} has the wrong checksum: expected {expected}, found {found}; correct the checksum or the file",
                self.name
            )),
            _ => Ok(()),
        }
    }

    pub fn missing_from(&self, place: &str, present: &[String]) -> String {
        not_found_message(self.name, place, present)
    }
}

pub fn is_bare_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}

/// Says that `place` lacks `name`, and what it has instead.
pub fn not_found_message(name: &str, place: &str, present: &[String]) -> String {
    let mut shown = listed(present.iter().take(MAX_LISTED).map(|name| printable(name, 40)));
    match present.len() {
        0 => shown.push_str("nothing"),
        1..=MAX_LISTED => {}
        count => shown.push_str(&format!(" and {} more", count - MAX_LISTED)),
    }
    let remedy = match nearest(name, present.iter().map(String::as_str)).filter(|near| *near != name) {
        Some(near) => format!("did you mean {near}?"),
        None => "correct the name, or add it there".into(),
    };
    format!("there is no {name} in {place}, which has {shown}; {remedy}")
}

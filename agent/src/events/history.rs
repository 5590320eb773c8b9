//! When each card was repaired, for the retry limit.

use jiff::{SignedDuration, Timestamp};

use crate::state::History;

/// How long a repair is remembered, which is the longest window that a plan may set.
const RETENTION: SignedDuration = SignedDuration::from_hours(366 * 24);
/// How many repairs are remembered for a card, which is the highest limit that a plan may set.
const MAX_ENTRIES: usize = 1000;

impl History {
    pub fn record(&mut self, card: &str, now: Timestamp) {
        self.0.entry(card.into()).or_default().push(now);
        self.0.retain(|_, times| {
            times.retain(|&time| now.duration_since(time) < RETENTION);
            times.drain(..times.len().saturating_sub(MAX_ENTRIES));
            !times.is_empty()
        });
    }

    /// Counts the card's repairs in the window. A time in the future counts, so that setting the clock back frees no
    /// retries.
    pub fn count(&self, card: &str, window_seconds: u32, now: Timestamp) -> u32 {
        let is_recent =
            |&&time: &&Timestamp| now.duration_since(time) < SignedDuration::from_secs(window_seconds.into());
        self.0.get(card).map_or(0, |times| times.iter().filter(is_recent).count() as u32)
    }

    pub fn forget(&mut self, card: &str) {
        self.0.remove(card);
    }
}

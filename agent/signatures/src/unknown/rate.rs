//! Tells a burst of one template from its usual rate.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const WINDOW_SECONDS: i64 = 600;
const WINDOWS_A_DAY: u64 = 144;
/// The fewest messages in a window that make a burst. Eight cards that each log a message a few times are no burst.
const SMALLEST_BURST: u32 = 50;
/// A burst has at least this many times the messages of the template's own peak.
const TIMES_OWN_PEAK: u32 = 10;
/// A burst also has at least this many times the baseline's count. This factor is lower, since a baseline counts a
/// whole log and not one window.
const TIMES_BASELINE: u32 = 2;

/// One template's messages, counted in windows of `WINDOW_SECONDS` that are numbered from the Unix epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rate {
    window: i64,
    count: u32,
    /// The busiest earlier window's count. It is halved for each day since, so a daily job stays usual.
    peak: u32,
    peak_window: i64,
    in_burst: bool,
}

impl Rate {
    /// Counts one message, and says whether a burst begins with it.
    pub fn count(&mut self, now: Timestamp, in_baseline: impl FnOnce() -> Option<u32>) -> bool {
        let window = now.as_second().div_euclid(WINDOW_SECONDS);
        if window != self.window {
            self.in_burst &= window.abs_diff(self.window) == 1 && self.count >= SMALLEST_BURST;
            if self.count >= self.decayed_peak() {
                self.peak = self.count;
                self.peak_window = self.window;
            }
            self.window = window;
            self.count = 0;
        }
        self.count = self.count.saturating_add(1);
        let begins = !self.in_burst
            && self.count >= SMALLEST_BURST.max(self.decayed_peak().saturating_mul(TIMES_OWN_PEAK))
            && self.count >= in_baseline().unwrap_or(0).saturating_mul(TIMES_BASELINE);
        self.in_burst |= begins;
        begins
    }

    /// The messages in the busiest window so far.
    pub fn busiest(&self) -> u32 {
        self.count.max(self.peak)
    }

    fn decayed_peak(&self) -> u32 {
        self.peak >> (self.window.abs_diff(self.peak_window) / WINDOWS_A_DAY).min(31)
    }
}

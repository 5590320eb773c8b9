//! Tells a burst of one template from its usual rate.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const WINDOW_SECONDS: i64 = 600;
const WINDOWS_A_DAY: u64 = 144;
/// Eight cards that each say a thing a few times are no burst.
const SMALLEST_BURST: u32 = 50;
const TIMES_OWN_PEAK: u32 = 10;
/// Lower, since a baseline counts a whole log and not one window.
const TIMES_BASELINE: u32 = 2;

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
            if self.count >= self.usual() {
                (self.peak, self.peak_window) = (self.count, self.window);
            }
            (self.window, self.count) = (window, 0);
        }
        self.count = self.count.saturating_add(1);
        let begins = !self.in_burst
            && self.count >= SMALLEST_BURST.max(self.usual().saturating_mul(TIMES_OWN_PEAK))
            && self.count >= in_baseline().unwrap_or(0).saturating_mul(TIMES_BASELINE);
        self.in_burst |= begins;
        begins
    }

    fn usual(&self) -> u32 {
        self.peak >> (self.window.abs_diff(self.peak_window) / WINDOWS_A_DAY).min(31)
    }
}

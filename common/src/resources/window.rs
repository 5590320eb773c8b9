//! The hours in which an approval applies.

use std::fmt;

use jiff::{Timestamp, civil, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::listed;

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const CLOCK_PATTERN: &str = "^([01][0-9]|2[0-3]):[0-5][0-9]$";

/// A repair may start from `start` until `end`. An `end` at or before `start` is on the next day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which the window opens, as `Mon` to `Sun`. Unset or empty, it opens every day.
    #[serde(default)]
    #[schemars(length(max = 7), extend("items" = { "type": "string", "enum": DAYS }))]
    pub days: Vec<String>,
    /// The time of day at which the window opens, as `HH:MM` in `timeZone`.
    #[schemars(pattern(CLOCK_PATTERN), extend("example" = "22:00"))]
    pub start: String,
    /// The time of day at which the window closes, as `HH:MM` in `timeZone`.
    /// If it is at or before `start`, it is on the next day.
    #[schemars(pattern(CLOCK_PATTERN), extend("example" = "06:00"))]
    pub end: String,
    /// The window's time zone, as an IANA name such as `Europe/Berlin`. Defaults to `UTC`.
    #[serde(default = "utc")]
    #[schemars(length(min = 1, max = 64), pattern("^[A-Z][A-Za-z0-9/_+-]*$"), extend("example" = "Europe/Berlin"))]
    pub time_zone: String,
}

fn utc() -> String {
    "UTC".into()
}

impl Window {
    /// A window that cannot be understood is never open.
    pub fn is_open(&self, now: Timestamp) -> bool {
        let Ok(zone) = TimeZone::get(&self.time_zone) else { return false };
        let Ok(start) = self.start.parse::<civil::Time>() else { return false };
        let Ok(end) = self.end.parse::<civil::Time>() else { return false };
        let local = zone.to_datetime(now);
        let opens_on = |day: civil::Weekday| {
            self.days.is_empty() || self.days.iter().any(|name| name == DAYS[day.to_monday_zero_offset() as usize])
        };
        let opened_today = local.time() >= start && opens_on(local.weekday());
        if start < end {
            opened_today && local.time() < end
        } else {
            opened_today || (local.time() < end && opens_on(local.weekday().previous()))
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = if self.days.is_empty() { "daily".into() } else { listed(&self.days) };
        write!(f, "{days} {}-{} {}", self.start, self.end, self.time_zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_over_midnight_belongs_to_the_day_it_opens_in_its_own_zone() {
        let window = Window {
            days: vec!["Fri".into()],
            start: "22:00".into(),
            end: "06:00".into(),
            time_zone: "Europe/Berlin".into(),
        };
        // 2026-07-03 is a Friday, and Berlin is two hours ahead of UTC then.
        for (time, open) in [
            ("2026-07-03T03:00:00Z", false),
            ("2026-07-03T19:59:59Z", false),
            ("2026-07-03T20:00:00Z", true),
            ("2026-07-04T03:59:59Z", true),
            ("2026-07-04T04:00:00Z", false),
            ("2026-07-04T21:00:00Z", false),
        ] {
            assert_eq!(window.is_open(time.parse().unwrap()), open, "{time}");
        }
    }
}

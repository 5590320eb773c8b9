//! The rate at which a counter rises.

use std::{collections::VecDeque, time::Duration};

pub const HOUR: Duration = Duration::from_secs(3600);

/// How much a counter has risen, in all and in the last hour. Times are on a steady clock.
#[derive(Clone, Debug, Default)]
pub struct HourlyCounter {
    last_reading: Option<u64>,
    pub total: u64,
    /// The last hour's increases, summed by the minute, so that a storm costs no more memory than a trickle.
    recent: VecDeque<(Duration, u64)>,
}

impl HourlyCounter {
    pub fn add(&mut self, amount: u64, clock: Duration) {
        self.total = self.total.saturating_add(amount);
        self.recent.retain(|(time, _)| clock.saturating_sub(*time) < HOUR);
        match self.recent.back_mut() {
            Some((time, sum)) if clock.saturating_sub(*time) < HOUR / 60 => *sum = sum.saturating_add(amount),
            _ if amount > 0 => self.recent.push_back((clock, amount)),
            _ => {}
        }
    }

    /// Adds the increase since the last reading, and returns it. The first reading adds nothing, since its errors are of
    /// unknown age. Nor does a lower one: the counter has been cleared.
    pub fn follow(&mut self, reading: Option<u64>, clock: Duration) -> u64 {
        let rise = reading.zip(self.last_reading).map_or(0, |(now, last)| now.saturating_sub(last));
        self.last_reading = reading.or(self.last_reading);
        self.add(rise, clock);
        rise
    }

    pub fn has_been_read(&self) -> bool {
        self.last_reading.is_some()
    }

    pub fn in_last_hour(&self) -> u64 {
        self.recent.iter().fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
    }

    pub fn forget_last_hour(&mut self) {
        self.recent.clear();
    }

    /// A description of the rate, if the counter has risen by `limit` or more in the last hour.
    pub fn describe_excess(&self, limit: u32, what: &str) -> Option<String> {
        (self.in_last_hour() >= limit.into()).then(|| format!("{limit} or more {what} in an hour"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_counter_is_bounded_and_forgets_all_within_an_hour(readings: Vec<(u8, Option<u64>)>) {
            let (mut counter, mut clock) = (HourlyCounter::default(), Duration::ZERO);
            for (seconds, reading) in readings {
                clock += Duration::from_secs(seconds.into());
                counter.follow(reading, clock);
                prop_assert!(counter.recent.len() <= 61);
            }
            counter.follow(None, clock + HOUR);
            prop_assert_eq!(counter.in_last_hour(), 0);
        }
    }
}

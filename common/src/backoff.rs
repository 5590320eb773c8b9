//! How long to pause before trying again.

use std::time::Duration;

/// `first`, doubled for each pause that came before this one, and at most `longest`.
pub fn backoff(first: Duration, earlier_pauses: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(earlier_pauses)).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_however_many_there_are() {
        let seconds = |earlier| backoff(Duration::from_secs(1), earlier, Duration::from_secs(5)).as_secs();
        assert_eq!([0, 1, 2, 3, u32::MAX].map(seconds), [1, 2, 4, 5, 5]);
    }
}

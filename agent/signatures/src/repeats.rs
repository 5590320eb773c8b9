//! Counts the messages of the site rules that have a count and a window.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use defib_common::PciAddress;

use crate::{Action, Meaning};

/// The most pairs of a rule and a device that are counted, however many devices a log names.
const MOST_COUNTED: usize = 4096;

/// How many messages within how long make a fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub count: u32,
    pub window_seconds: u32,
}

/// For each rule and device, the times of the messages since the last fault.
#[derive(Default)]
pub struct Repeats(BTreeMap<(String, Option<PciAddress>), VecDeque<Duration>>);

impl Repeats {
    /// Counts the message, and makes it one to watch unless it reaches its rule's threshold. `time` is since the boot.
    /// Messages without a time, as those of a saved log are, all fall within the window.
    pub fn count(&mut self, meaning: &mut Meaning, time: Option<Duration>) {
        let Some(threshold) = meaning.flags.threshold else { return };
        let Threshold { count, window_seconds } = threshold;
        if !self.reaches(threshold, (meaning.name.clone(), meaning.address), time.unwrap_or_default()) {
            meaning.action = Some(Action::Watch);
            meaning.fault = None;
        } else if time.is_some() {
            meaning.explanation.push_str(&format!("; it came {count} times within {window_seconds} s"));
        } else {
            meaning.explanation.push_str(&format!(
                "; it came {count} times in one boot, which its rule takes for a fault if that was within \
                 {window_seconds} s"
            ));
        }
    }

    fn reaches(&mut self, threshold: Threshold, key: (String, Option<PciAddress>), time: Duration) -> bool {
        if self.0.len() >= MOST_COUNTED && !self.0.contains_key(&key) {
            self.0.pop_first();
        }
        let times = self.0.entry(key).or_default();
        times.retain(|earlier| time.saturating_sub(*earlier).as_secs() < threshold.window_seconds.into());
        times.push_back(time);
        let is_reached = times.len() >= threshold.count as usize;
        // The count begins again, or the first message after a repair would raise the next fault.
        if is_reached {
            times.clear();
        }
        is_reached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_messages_of_one_device_within_the_window_count_and_a_fault_starts_the_count_again() {
        let mut repeats = Repeats::default();
        let threshold = Threshold { count: 3, window_seconds: 100 };
        let messages = [(1, 0), (1, 60), (2, 70), (1, 100), (1, 110), (1, 111), (1, 112), (1, 113)];
        let reached = messages.map(|(bus, seconds)| {
            let key = ("rule".into(), Some(PciAddress::new(0, bus, 0, 0)));
            repeats.reaches(threshold, key, Duration::from_secs(seconds))
        });
        assert_eq!(reached, [false, false, false, false, true, false, false, true]);
    }
}

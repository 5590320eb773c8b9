//! An agent's memory of unknown messages, and what it has reported of them.

use defib_common::{PciAddress, resources::UnknownMessage, text::printable};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Baseline, Miner, Template, rate::Rate};

const MOST_TEMPLATES: usize = 500;
const MOST_NOTICES: usize = 20;
/// This limit leaves room for the first lines of one incident. Each notice is a write to the API server.
const MOST_NOTICES_AN_HOUR: usize = 8;
const NOTICE_LIFE: SignedDuration = SignedDuration::from_hours(24);
const LONGEST_TEXT: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    miner: Miner<Rate>,
    notices: Vec<UnknownMessage>,
}

impl Table {
    /// Counts the message of a `Line::Unknown`. Returns a notice if it is the first of its template or begins a burst,
    /// unless `is_learning` is set.
    pub fn observe(
        &mut self,
        device: PciAddress,
        message: &str,
        now: Timestamp,
        baseline: &Baseline,
        is_learning: bool,
    ) -> Option<UnknownMessage> {
        let masked = Template::of(message);
        let (group, is_first) = self.miner.add(&masked, MOST_TEMPLATES);
        let begins_burst = group.notes.count(now, || baseline.count_of(&masked));
        if is_learning || !(is_first || begins_burst) {
            return None;
        }
        // The hour counts in either direction, so that a clock that was set back silences nothing for long.
        let is_recent = |notice: &&UnknownMessage| now.duration_since(notice.noticed_at).as_hours() == 0;
        let is_at_hourly_limit = self.notices.iter().filter(is_recent).count() >= MOST_NOTICES_AN_HOUR;
        if is_at_hourly_limit || (is_first && baseline.count_of(&masked).is_some()) {
            return None;
        }
        let notice = UnknownMessage {
            template: printable(&group.template.to_string(), LONGEST_TEXT),
            // The text is shortened twice, since escapes lengthen it.
            example: printable(&printable(message, LONGEST_TEXT), LONGEST_TEXT),
            device,
            reason: if is_first { "new" } else { "frequent" }.into(),
            noticed_at: now,
        };
        self.notices.drain(..self.notices.len().saturating_sub(MOST_NOTICES - 1));
        self.notices.push(notice.clone());
        Some(notice)
    }

    /// The notices of the last day, oldest first.
    pub fn notices(&self, now: Timestamp) -> Vec<UnknownMessage> {
        self.notices
            .iter()
            .filter(|notice| now.duration_since(notice.noticed_at).abs() < NOTICE_LIFE)
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE: PciAddress = PciAddress::new(0, 3, 0, 0);
    const FAN: &str = "xe: fan 2 has stalled";

    fn minute(number: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + 60 * number).unwrap()
    }

    fn reasons(table: &mut Table, baseline: &Baseline, times: usize, at: i64) -> Vec<String> {
        let notices = (0..times).filter_map(|_| table.observe(DEVICE, FAN, minute(at), baseline, false));
        notices.map(|notice| notice.reason).collect()
    }

    fn novel(random: &mut fastrand::Rng) -> String {
        let words = (0..random.usize(10..30)).map(|_| (0..6).map(|_| random.char('g'..='z')).collect::<String>());
        format!("xe: \x1b\" {}", words.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_template_is_new_once_and_frequent_once_a_burst() {
        let (mut table, none) = (Table::default(), Baseline::default());
        assert_eq!(reasons(&mut table, &none, 20, 0), ["new"]);
        assert!(reasons(&mut table, &none, 199, 10).is_empty());
        assert_eq!(reasons(&mut table, &none, 1, 10), ["frequent"]);
        assert!(reasons(&mut table, &none, 100_000, 20).is_empty());
        assert_eq!(reasons(&mut table, &none, 50, 30 * 24 * 60), ["frequent"]);
    }

    #[test]
    fn what_was_learnt_is_not_new_even_after_a_restart() {
        let (mut table, none) = (Table::default(), Baseline::default());
        assert!((0..100).all(|_| table.observe(DEVICE, FAN, minute(0), &none, true).is_none()));
        let mut stored: Table = serde_json::from_str(&serde_json::to_string(&table).unwrap()).unwrap();
        assert_eq!(stored, table);
        assert!(reasons(&mut stored, &none, 100, 60).is_empty());
    }

    #[test]
    fn a_baselines_template_is_only_reported_well_above_the_baselines_count() {
        let (mut table, baseline) = (Table::default(), Baseline::new([(Template::of(FAN), 64)]));
        assert!(reasons(&mut table, &baseline, 127, 0).is_empty());
        assert_eq!(reasons(&mut table, &baseline, 1, 0), ["frequent"]);
    }

    #[test]
    fn a_flood_of_novelties_gives_few_notices_and_a_bounded_table() {
        let (mut table, none, mut random) = (Table::default(), Baseline::default(), fastrand::Rng::with_seed(1));
        for hour in 0..4 {
            let notices =
                (0..500).filter_map(|_| table.observe(DEVICE, &novel(&mut random), minute(60 * hour), &none, false));
            assert_eq!(notices.count(), MOST_NOTICES_AN_HOUR);
        }
        assert!(serde_json::to_vec(&table).unwrap().len() < 150 << 10);
        let notices = table.notices(minute(240));
        assert!(notices.len() == MOST_NOTICES && notices.is_sorted_by_key(|notice| notice.noticed_at));
        assert!(notices.iter().all(|notice| !notice.example.contains('\x1b')));
        assert_eq!(table.notices(minute(26 * 60)), notices[12..]);
    }

    #[test]
    fn a_stored_table_may_lack_fields_and_have_others() {
        let stored = r#"{"later": 1, "miner": {"groups": [{"template": "xe: fan <N> has stalled", "notes": {}}]}}"#;
        assert!(reasons(&mut serde_json::from_str(stored).unwrap(), &Baseline::default(), 1, 0).is_empty());
    }
}

//! An agent's memory of unknown messages, and what it has reported of them.

use defib_common::{
    PciAddress,
    resources::{MessageTemplate, UnknownMessage},
    text::printable,
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Baseline, Miner, Template, WARNING, informational::is_informational, lead_up::Run, rate::Rate};

const MOST_TEMPLATES: usize = 500;
/// How many templates the status lists.
pub(super) const MOST_LISTED: usize = 50;
const MOST_NOTICES: usize = 20;
/// This limit leaves room for the first lines of one incident. Each notice is a write to the API server.
const MOST_NOTICES_AN_HOUR: usize = 8;
const NOTICE_LIFE: SignedDuration = SignedDuration::from_hours(24);
const LONGEST_TEXT: usize = 200;
/// How often a healthy host may log an informational message at once, as for every BAR of every VF at a boot.
const INFORMATIONAL_COUNT: u32 = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    miner: Miner<Notes>,
    notices: Vec<UnknownMessage>,
}

/// What is kept of one template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Notes {
    #[serde(flatten)]
    rate: Rate,
    /// The severity of the gravest message. Absent in a table of version 0.1, until the template is next seen.
    severity: Option<u8>,
    /// The first of the gravest messages.
    example: String,
    /// Whether that message is in a baseline that defib ships.
    is_informational: bool,
    /// The latest messages from devices that had no fault.
    run: Option<Run>,
    /// How many faults the template has come before.
    faults: u32,
}

/// The message of a `Line::Unknown`.
pub struct Message<'a> {
    pub device: PciAddress,
    pub text: &'a str,
    pub severity: u8,
    pub context: Context,
}

/// What was going on when a message was logged.
#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    Healthy,
    /// The device has a fault, so the message may be reported, but it cannot foretell one.
    Faulty,
    /// The message is from before the agent first ran, or a repair has caused it. It is learnt in silence.
    Learning,
}

impl Table {
    /// Counts a message. Returns a notice if it is the first of its template, if it is a warning or worse and graver
    /// than any before it, or if it begins a burst.
    pub fn observe(&mut self, message: &Message<'_>, now: Timestamp, baseline: &Baseline) -> Option<UnknownMessage> {
        let Message { device, text, severity, context } = *message;
        // The text is shortened twice, since escapes lengthen it.
        let example = || printable(&printable(text, LONGEST_TEXT), LONGEST_TEXT);
        let masked = Template::of(text);
        let (group, is_first) = self.miner.add(&masked, MOST_TEMPLATES);
        let notes = &mut group.notes;
        let is_graver = notes.severity.is_some_and(|gravest| severity < gravest);
        // `Link down` joins the template of `Link up`, and must not be hidden with it.
        let differs_from_baseline =
            notes.is_informational && group.template != masked && !is_informational(text, severity);
        if notes.severity.is_none() || is_graver || differs_from_baseline {
            notes.severity = Some(severity.min(notes.severity.unwrap_or(severity)));
            notes.example = example();
            notes.is_informational = is_informational(text, severity);
        }
        if context == Context::Healthy {
            notes.run = Some(Run::extended(notes.run.take(), device, now));
        }
        let shipped_count = if notes.is_informational { Some(INFORMATIONAL_COUNT) } else { None };
        let usual_count = || baseline.count_of(&masked).max(shipped_count);
        let begins_burst = notes.rate.count(now, usual_count);
        let is_new = is_first || differs_from_baseline || (is_graver && severity <= WARNING);
        if context == Context::Learning || !(is_new || begins_burst) || (is_new && usual_count().is_some()) {
            return None;
        }
        let template = printable(&group.template.to_string(), LONGEST_TEXT);
        if self.is_at_hourly_limit(severity, now) {
            return None;
        }
        let notice = UnknownMessage {
            template,
            example: example(),
            device,
            reason: if is_new { "new" } else { "frequent" }.into(),
            noticed_at: now,
            severity: Some(severity),
            nodes: None,
        };
        self.notices.drain(..self.notices.len().saturating_sub(MOST_NOTICES - 1));
        self.notices.push(notice.clone());
        Some(notice)
    }

    /// Notices of lesser messages do not count against a warning, so that chatter cannot crowd one out.
    fn is_at_hourly_limit(&self, severity: u8, now: Timestamp) -> bool {
        let counts = |notice: &&UnknownMessage| {
            // The hour counts in either direction, so that a clock that was set back silences nothing for long.
            let is_recent = now.duration_since(notice.noticed_at).as_hours() == 0;
            is_recent && notice.severity.is_none_or(|earlier| earlier <= WARNING || severity > WARNING)
        };
        self.notices.iter().filter(counts).count() >= MOST_NOTICES_AN_HOUR
    }

    /// Counts a device's new fault for each template that has led up to it. Returns whether any has.
    pub fn note_fault(&mut self, device: PciAddress, now: Timestamp) -> bool {
        let mut has_any = false;
        for notes in self.miner.notes_mut() {
            if notes.run.take_if(|run| run.leads_up_to(device, now)).is_some() {
                notes.faults = notes.faults.saturating_add(1);
                has_any = true;
            }
        }
        has_any
    }

    /// The templates that are in no shipped baseline: first those that came before faults, then the gravest.
    pub fn templates(&self) -> Vec<MessageTemplate> {
        let groups = self.miner.groups().iter().filter(|group| !group.notes.is_informational);
        let mut templates: Vec<_> = groups
            .map(|group| MessageTemplate {
                template: group.template.to_string(),
                example: group.notes.example.clone(),
                severity: group.notes.severity,
                // A rounded count seldom changes, and so seldom costs a write.
                count: group.notes.rate.busiest().checked_next_power_of_two().unwrap_or(u32::MAX),
                faults: group.notes.faults,
            })
            .collect();
        templates.sort_by_key(|listed| (listed.faults == 0, listed.severity.unwrap_or(u8::MAX)));
        templates.truncate(MOST_LISTED);
        templates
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

    fn error(text: &str) -> Message<'_> {
        Message { device: DEVICE, text, severity: 3, context: Context::Healthy }
    }

    fn reasons(table: &mut Table, baseline: &Baseline, times: usize, at: i64) -> Vec<String> {
        let notices = (0..times).filter_map(|_| table.observe(&error(FAN), minute(at), baseline));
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
        let learnt = Message { context: Context::Learning, ..error(FAN) };
        assert!((0..100).all(|_| table.observe(&learnt, minute(0), &none).is_none()));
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
            let notices = (0..500).filter_map(|_| table.observe(&error(&novel(&mut random)), minute(60 * hour), &none));
            assert_eq!(notices.count(), MOST_NOTICES_AN_HOUR);
        }
        assert!(serde_json::to_vec(&table).unwrap().len() < 350 << 10);
        let notices = table.notices(minute(240));
        assert!(notices.len() == MOST_NOTICES && notices.is_sorted_by_key(|notice| notice.noticed_at));
        assert!(notices.iter().all(|notice| !notice.example.contains('\x1b')));
        assert_eq!(table.notices(minute(26 * 60)), notices[12..]);
    }

    #[test]
    fn an_informational_message_is_quiet_until_its_like_comes_as_an_error() {
        let (mut table, none) = (Table::default(), Baseline::default());
        let harmless = Message { severity: 6, ..error("amdgpu: ring sdma0 uses VM inv eng 12 on hub 0") };
        assert!((0..500).all(|_| table.observe(&harmless, minute(0), &none).is_none()));
        assert_eq!(table.templates(), []);
        let notice = table.observe(&error("amdgpu: ring sdma0 lost VM inv eng 12 on hub 0"), minute(0), &none).unwrap();
        assert_eq!((notice.reason.as_str(), notice.severity), ("new", Some(3)));
        assert_eq!(table.templates()[0].example, notice.example);
    }

    #[test]
    fn an_informational_message_does_not_hide_one_that_joins_its_template() {
        let (mut table, none) = (Table::default(), Baseline::default());
        let mut observe = |text| table.observe(&Message { severity: 6, ..error(text) }, minute(0), &none);
        assert_eq!(observe("mlx5_core ens1f0: Link up"), None);
        assert_eq!(observe("mlx5_core ens1f0: Link down").unwrap().reason, "new");
        assert_eq!(table.templates()[0].example, "mlx5_core ens1f0: Link down");
    }

    #[test]
    fn chatter_does_not_use_up_the_notices_of_errors() {
        let (mut table, none, mut random) = (Table::default(), Baseline::default(), fastrand::Rng::with_seed(1));
        for _ in 0..20 {
            table.observe(&Message { severity: 6, ..error(&novel(&mut random)) }, minute(0), &none);
        }
        assert_eq!(table.notices(minute(0)).len(), MOST_NOTICES_AN_HOUR);
        assert_eq!(reasons(&mut table, &none, 1, 0), ["new"]);
    }

    #[test]
    fn a_template_comes_before_a_fault_only_on_its_device_and_within_ten_minutes() {
        let other = PciAddress::new(0, 4, 0, 0);
        for (context, device, at, faults) in [
            (Context::Healthy, DEVICE, 10, 1),
            (Context::Healthy, DEVICE, 11, 0),
            (Context::Healthy, DEVICE, 0, 0),
            (Context::Healthy, other, 5, 0),
            (Context::Faulty, DEVICE, 5, 0),
        ] {
            let mut table = Table::default();
            table.observe(&Message { context, ..error(FAN) }, minute(0), &Baseline::default());
            table.note_fault(device, minute(at));
            table.note_fault(device, minute(at));
            assert_eq!(table.templates()[0].faults, faults, "{device} at {at}");
        }
    }

    #[test]
    fn a_stored_table_may_lack_fields_and_have_others() {
        let stored = r#"{"later": 1, "miner": {"groups": [{"template": "xe: fan <N> has stalled", "notes": {}}]}}"#;
        assert!(reasons(&mut serde_json::from_str(stored).unwrap(), &Baseline::default(), 1, 0).is_empty());
    }
}

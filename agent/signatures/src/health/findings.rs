//! Gathers verdicts, and says which problems count, which have been dismissed, and which parts have stayed well.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Finding, FindingKey, Verdict, rules::samples_to_confirm};

/// A part that has had no verdict for this long is gone, or its source is.
const SILENCE_LIMIT: Duration = Duration::from_secs(24 * 3600);

/// A finding that a person has dismissed. It raises no event until it has cleared once, or its text has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dismissal {
    pub key: FindingKey,
    /// Absent until the problem is first seen: a faulty card is not sampled, so its findings show only afterwards.
    pub text: Option<String>,
}

/// Times are on a steady clock.
pub struct Findings {
    histories: BTreeMap<FindingKey, History>,
    /// The text of each problem that counts.
    problems: BTreeMap<FindingKey, String>,
    dismissed: BTreeMap<FindingKey, Option<String>>,
    /// The most samples that a problem is waited for.
    most_samples: u32,
}

#[derive(Default)]
struct History {
    /// One bit for each of the last verdicts, the newest lowest. A bit is set for a problem.
    verdicts: u32,
    /// Since when every verdict has been that the part is well.
    well_since: Option<Duration>,
    last_verdict: Duration,
}

impl Findings {
    /// For an agent, which can wait for as many samples as each cause asks for.
    pub fn new(dismissed: &[Dismissal]) -> Self {
        let dismissed = dismissed.iter().map(|dismissal| (dismissal.key.clone(), dismissal.text.clone())).collect();
        Self { histories: BTreeMap::new(), problems: BTreeMap::new(), dismissed, most_samples: u32::MAX }
    }

    /// For a check that takes no more than this many samples.
    pub fn within(most_samples: u32) -> Self {
        Self { most_samples, ..Self::new(&[]) }
    }

    pub fn dismissals(&self) -> Vec<Dismissal> {
        self.dismissed.iter().map(|(key, text)| Dismissal { key: key.clone(), text: text.clone() }).collect()
    }

    /// Returns whether a problem has begun to count, has other words, or has ended.
    pub fn add(&mut self, Verdict { key, problem }: Verdict, clock: Duration) -> bool {
        let (needed, window) = samples_to_confirm(key.cause);
        let history = self.histories.entry(key.clone()).or_default();
        history.last_verdict = clock;
        history.verdicts = history.verdicts << 1 | u32::from(problem.is_some());
        history.well_since = if problem.is_some() { None } else { history.well_since.or(Some(clock)) };
        let recent = history.verdicts & ((1 << window) - 1);
        let earlier = self.problems.remove(&key);
        if recent.count_ones() >= needed.min(self.most_samples)
            && let Some(text) = problem.as_ref().or(earlier.as_ref())
        {
            self.problems.insert(key.clone(), text.clone());
        }

        if let Some(dismissed_text) = self.dismissed.get_mut(&key) {
            let stays_dismissed = match problem {
                Some(text) => *dismissed_text.get_or_insert(text.clone()) == text,
                None => self.problems.contains_key(&key),
            };
            if !stays_dismissed {
                self.dismissed.remove(&key);
            }
        }
        earlier.as_ref() != self.problems.get(&key)
    }

    /// The problems that count, dismissed or not.
    pub fn iter(&self) -> impl Iterator<Item = Finding> {
        self.problems.iter().map(|(key, text)| Finding { key: key.clone(), text: text.clone() })
    }

    /// The problem's text, if it counts.
    pub fn get(&self, key: &FindingKey) -> Option<&String> {
        self.problems.get(key)
    }

    /// Whether the last verdict on anything was a problem that does not count yet.
    pub fn has_unconfirmed(&self) -> bool {
        self.histories.iter().any(|(key, history)| history.well_since.is_none() && !self.problems.contains_key(key))
    }

    /// For how long the part has been seen to be well. Time since its last verdict does not count.
    pub fn well_for(&self, key: &FindingKey) -> Duration {
        let well_for = |history: &History| Some(history.last_verdict - history.well_since?);
        self.histories.get(key).and_then(well_for).unwrap_or_default()
    }

    pub fn is_dismissed(&self, key: &FindingKey) -> bool {
        self.dismissed.contains_key(key)
    }

    pub fn dismiss(&mut self, key: FindingKey) {
        let text = self.problems.get(&key).cloned();
        self.dismissed.insert(key, text);
    }

    pub fn forget_verdicts(&mut self, is_forgotten: impl Fn(&FindingKey) -> bool) {
        self.histories.retain(|key, _| !is_forgotten(key));
        self.problems.retain(|key, _| !is_forgotten(key));
    }

    /// Forgets the matching verdicts, and their dismissals.
    pub fn forget(&mut self, is_forgotten: impl Fn(&FindingKey) -> bool) {
        self.forget_verdicts(&is_forgotten);
        self.dismissed.retain(|key, _| !is_forgotten(key));
    }

    pub fn forget_silent_parts(&mut self, clock: Duration) {
        self.histories.retain(|_, history| clock.saturating_sub(history.last_verdict) < SILENCE_LIMIT);
        self.problems.retain(|key, _| self.histories.contains_key(key));
    }
}

#[cfg(test)]
mod tests {
    use defib_common::resources::HealthCause;
    use proptest::prelude::*;

    use super::*;
    use crate::health::Part;

    fn key(cause: HealthCause) -> FindingKey {
        FindingKey { part: Part::host("part"), cause }
    }

    /// Adds a verdict a minute for each letter: `.` is well, and any other is a problem of that text. Returns the same
    /// picture of the findings.
    fn play(findings: &mut Findings, cause: HealthCause, verdicts: &str) -> String {
        let step = |(minute, letter): (u64, char)| {
            let problem = (letter != '.').then(|| letter.to_string());
            findings.add(Verdict { key: key(cause), problem }, Duration::from_secs(60 * minute));
            findings.iter().next().map_or(".".into(), |finding| finding.text)
        };
        (0..).zip(verdicts.chars()).map(step).collect()
    }

    #[test]
    fn a_problem_counts_once_it_has_lasted_as_long_as_its_cause_asks() {
        let played = |cause, verdicts| play(&mut Findings::new(&[]), cause, verdicts);
        assert_eq!(played(HealthCause::Fan, ".a.ab"), ".a.ab");
        assert_eq!(played(HealthCause::PortDown, "a.aaa.a"), "...aa..");
        assert_eq!(played(HealthCause::Slowdown, "aa.aa.aa...."), ".......aaa..");
        assert_eq!(play(&mut Findings::within(2), HealthCause::Slowdown, "aa"), ".a");
    }

    #[test]
    fn a_dismissal_lasts_until_the_problem_clears_or_changes() {
        let fan = key(HealthCause::Fan);
        for (before, after, stays) in [("a", "aa", true), ("a", "a.a", false), ("a", "b", false), ("", "bb", true)] {
            let mut findings = Findings::new(&[]);
            play(&mut findings, fan.cause, before);
            findings.dismiss(fan.clone());
            let mut restarted = Findings::new(&findings.dismissals());
            play(&mut restarted, fan.cause, after);
            assert_eq!(restarted.is_dismissed(&fan), stays, "{before}, then {after}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_part_has_been_well_only_since_its_last_problem(verdicts in "[.a]{0,60}", cause in prop::sample::select(HealthCause::KNOWN)) {
            let mut findings = Findings::new(&[]);
            play(&mut findings, cause, &verdicts);
            let well = verdicts.len() - verdicts.trim_end_matches('.').len();
            prop_assert_eq!(findings.well_for(&key(cause)).as_secs() / 60, well.saturating_sub(1) as u64);
            prop_assert!(well < 10 || findings.iter().next().is_none());
        }
    }
}

//! Slow faults: what makes a device `degraded`. None of them raises an event or starts a repair.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use defib_common::resources::HealthChecks;

use super::{HealthSample, HostProblem, Phase, Sensor};

const HOUR: Duration = Duration::from_secs(3600);
/// So that a card that hovers at its limit does not flap.
const COOLING_DEGREES: i64 = 5;
const NON_FATAL_ERROR: &str = "a non-fatal PCIe error in the last hour";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Symptom {
    PcieErrors,
    MemoryErrors,
    LinkWidth,
    CoreTemperature,
    MemoryTemperature,
    EngineResets,
    HealthTaint,
    /// The host lacks something that the driver needs to start the card.
    HostSetup,
}

/// How much a counter has risen, in all and in the last hour.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    last: Option<u64>,
    pub total: u64,
    /// By the minute, so that a storm costs no more memory than a trickle.
    recent: VecDeque<(Duration, u64)>,
}

impl Tally {
    pub fn add(&mut self, amount: u64, clock: Duration) {
        self.total = self.total.saturating_add(amount);
        self.recent.retain(|(time, _)| clock - *time < HOUR);
        match self.recent.back_mut() {
            Some((time, sum)) if clock - *time < HOUR / 60 => *sum = sum.saturating_add(amount),
            _ if amount > 0 => self.recent.push_back((clock, amount)),
            _ => {}
        }
    }

    /// What it held at first is of unknown age. It falls when a device that it sums over is found anew.
    fn follow(&mut self, reading: Option<u64>, clock: Duration) {
        let rise = reading.zip(self.last).map_or(0, |(now, last)| now.saturating_sub(last));
        self.last = reading.or(self.last);
        self.add(rise, clock);
    }

    fn exceeds(&self, limit: u32) -> bool {
        self.recent.iter().fold(0u64, |sum, (_, amount)| sum.saturating_add(*amount)) >= limit.into()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Degradation {
    pub sample: HealthSample,
    pub pcie_corrected: Tally,
    pub memory_corrected: Tally,
    pub engine_resets: Tally,
    last_non_fatal_error: Option<Duration>,
    /// When `Symptom::HostSetup` lapses. Absent if it lasts until the driver starts afresh.
    host_failure_until: Option<Duration>,
    /// Their words hold no reading that moves, since each change is a write to the API server.
    pub symptoms: BTreeMap<Symptom, String>,
}

impl Degradation {
    /// `widest` is the most lanes that the card has had, where it does not shed them by itself.
    pub fn follow(&mut self, sample: HealthSample, widest: Option<u8>, limits: &HealthChecks, clock: Duration) {
        self.pcie_corrected.follow(sample.pcie_corrected, clock);
        self.memory_corrected.follow(sample.memory_corrected, clock);
        self.engine_resets.add(0, clock);
        let (errors, resets) = (limits.corrected_errors_per_hour, limits.engine_resets_per_hour);
        let hourly =
            |tally: &Tally, limit, what| tally.exceeds(limit).then(|| format!("{limit} or more {what} in an hour"));
        // Sleep hides neither lanes that were lost nor memory that has failed.
        let link_width = sample.link_width.or(self.sample.link_width);
        let memory_uncorrected = sample.memory_uncorrected.or(self.sample.memory_uncorrected);
        let lost = link_width.zip(widest).filter(|(width, widest)| width < widest);
        let uncorrected =
            memory_uncorrected.filter(|&count| count > 0).map(|_| "its RAS counters show an uncorrected error".into());
        let non_fatal = self.last_non_fatal_error.filter(|&time| clock - time < HOUR).map(|_| NON_FATAL_ERROR.into());
        if self.host_failure_until.take_if(|until| clock >= *until).is_some() {
            self.set(Symptom::HostSetup, None);
        }
        let found = [
            (Symptom::PcieErrors, non_fatal.or(hourly(&self.pcie_corrected, errors, "corrected PCIe errors"))),
            (Symptom::MemoryErrors, uncorrected.or(hourly(&self.memory_corrected, errors, "corrected RAS errors"))),
            (Symptom::LinkWidth, lost.map(|(width, widest)| format!("its link is x{width}, and was x{widest}"))),
            self.heat(Symptom::CoreTemperature, &sample, limits.core_temperature_threshold),
            self.heat(Symptom::MemoryTemperature, &sample, limits.memory_temperature_threshold),
            (Symptom::EngineResets, hourly(&self.engine_resets, resets, "engine resets")),
        ];
        found.into_iter().for_each(|(symptom, words)| self.set(symptom, words));
        self.sample = HealthSample { link_width, memory_uncorrected, ..sample };
    }

    pub fn note_non_fatal_error(&mut self, clock: Duration) {
        self.last_non_fatal_error = Some(clock);
        self.set(Symptom::PcieErrors, Some(NON_FATAL_ERROR.into()));
    }

    /// It lapses, because NVIDIA's driver fails again at each open and logs nothing once it succeeds. i915 says it once
    /// and then stays bound to a wedged GPU, which `phase` shows.
    pub fn note_host_failure(&mut self, problem: HostProblem, phase: Option<Phase>, clock: Duration) {
        self.host_failure_until = if phase == Some(Phase::DriverStarting) { None } else { Some(clock + HOUR) };
        self.set(Symptom::HostSetup, Some(format!("its driver could not start it, because {}", problem.description())));
    }

    pub fn set(&mut self, symptom: Symptom, words: Option<String>) {
        self.symptoms.remove(&symptom);
        self.symptoms.extend(words.map(|words| (symptom, words)));
    }

    fn heat(&self, symptom: Symptom, sample: &HealthSample, threshold: Option<u32>) -> (Symptom, Option<String>) {
        let is_memory = symptom == Symptom::MemoryTemperature;
        let margin = if self.symptoms.contains_key(&symptom) { COOLING_DEGREES } else { 0 };
        let passed = |sensor: &Sensor| {
            threshold.map(i64::from).or(sensor.critical).filter(|limit| sensor.degrees >= limit - margin)
        };
        let limit = sample.sensors.iter().filter(|sensor| sensor.is_memory == is_memory).find_map(passed);
        (symptom, limit.map(|limit| format!("its {} has reached {limit} C", if is_memory { "memory" } else { "core" })))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn symptoms(degradation: &mut Degradation, sample: HealthSample, minute: u64) -> Vec<Symptom> {
        degradation.follow(sample, Some(16), &HealthChecks::default(), Duration::from_secs(60 * minute));
        degradation.symptoms.keys().copied().collect()
    }

    #[test]
    fn errors_count_by_their_rate_and_not_by_what_the_counter_held_before_or_loses_in_a_reset() {
        let mut degradation = Degradation::default();
        for (minute, counter, is_degraded) in
            [(0, 5000, false), (1, 5099, false), (2, 0, false), (3, 1, true), (62, 1, false)]
        {
            let found = symptoms(
                &mut degradation,
                HealthSample { pcie_corrected: Some(counter), ..HealthSample::default() },
                minute,
            );
            assert_eq!(found == [Symptom::PcieErrors], is_degraded, "minute {minute}");
        }
    }

    #[test]
    fn a_hot_card_must_cool_well_below_its_limit_and_sleep_does_not_mend_a_link() {
        let mut degradation = Degradation::default();
        for (degrees, is_degraded) in [(99, false), (100, true), (96, true), (94, false), (96, false)] {
            let sensors = vec![Sensor { is_memory: true, degrees, critical: Some(100) }];
            assert_eq!(
                symptoms(&mut degradation, HealthSample { sensors, ..HealthSample::default() }, 0)
                    == [Symptom::MemoryTemperature],
                is_degraded
            );
        }
        for (link_width, is_degraded) in [(Some(16), false), (Some(8), true), (None, true), (Some(16), false)] {
            assert_eq!(
                symptoms(&mut degradation, HealthSample { link_width, ..HealthSample::default() }, 0)
                    == [Symptom::LinkWidth],
                is_degraded
            );
        }
    }

    #[test]
    fn what_a_message_has_shown_lapses_after_an_hour_unless_the_driver_stays_broken() {
        for (phase, left) in [(None, vec![]), (Some(Phase::DriverStarting), vec![Symptom::HostSetup])] {
            let mut degradation = Degradation::default();
            degradation.note_non_fatal_error(Duration::ZERO);
            degradation.note_host_failure(HostProblem::Firmware, phase, Duration::ZERO);
            assert_eq!(
                symptoms(&mut degradation, HealthSample::default(), 59),
                [Symptom::PcieErrors, Symptom::HostSetup]
            );
            assert_eq!(symptoms(&mut degradation, HealthSample::default(), 60), left);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_tally_is_bounded_and_forgets_all_within_an_hour(readings: Vec<(u8, Option<u64>)>) {
            let (mut tally, mut clock) = (Tally::default(), Duration::ZERO);
            for (seconds, reading) in readings {
                clock += Duration::from_secs(seconds.into());
                tally.follow(reading, clock);
                prop_assert!(tally.recent.len() <= 61);
            }
            tally.follow(None, clock + HOUR);
            prop_assert!(!tally.exceeds(1));
        }
    }
}

//! Slow faults: what makes a device `degraded`. None of them raises an event or starts a repair.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use defib_common::resources::HealthChecks;

use super::{HealthSample, HostProblem, Phase, Sensor};

const HOUR: Duration = Duration::from_secs(3600);
/// How far a hot card must cool below its limit, so that the health of a card that hovers at the limit does not flap.
const COOLING_DEGREES: i64 = 5;
const NON_FATAL_ERROR: &str = "a non-fatal PCIe error in the last hour";

/// One reason for which a device is `degraded`.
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
pub struct HourlyCounter {
    last_reading: Option<u64>,
    pub total: u64,
    /// The last hour's increases, summed by the minute, so that a storm costs no more memory than a trickle.
    recent: VecDeque<(Duration, u64)>,
}

impl HourlyCounter {
    pub fn add(&mut self, amount: u64, clock: Duration) {
        self.total = self.total.saturating_add(amount);
        self.recent.retain(|(time, _)| clock - *time < HOUR);
        match self.recent.back_mut() {
            Some((time, sum)) if clock - *time < HOUR / 60 => *sum = sum.saturating_add(amount),
            _ if amount > 0 => self.recent.push_back((clock, amount)),
            _ => {}
        }
    }

    /// Adds the increase since the last reading. The first reading adds nothing, since its errors are of unknown age.
    /// Nor does a lower one: the counter falls when a device that it sums over is enumerated again.
    fn follow(&mut self, reading: Option<u64>, clock: Duration) {
        let rise = reading.zip(self.last_reading).map_or(0, |(now, last)| now.saturating_sub(last));
        self.last_reading = reading.or(self.last_reading);
        self.add(rise, clock);
    }

    fn reaches_hourly_limit(&self, limit: u32) -> bool {
        self.recent.iter().fold(0u64, |sum, (_, amount)| sum.saturating_add(*amount)) >= limit.into()
    }
}

/// One device's latest sample, its error counts, and the symptoms that follow from them.
#[derive(Clone, Debug, Default)]
pub struct Degradation {
    pub sample: HealthSample,
    pub pcie_corrected: HourlyCounter,
    pub memory_corrected: HourlyCounter,
    pub engine_resets: HourlyCounter,
    last_non_fatal_error: Option<Duration>,
    /// When `Symptom::HostSetup` lapses. Absent if it lasts until the driver starts afresh.
    host_failure_until: Option<Duration>,
    /// The description of each symptom. None holds a reading that moves, since each change is a write to the API
    /// server.
    pub symptoms: BTreeMap<Symptom, String>,
}

impl Degradation {
    /// Updates the symptoms from a new sample. `widest` is the most lanes that the card has had, and is absent for a
    /// card that narrows its link by itself.
    pub fn follow(&mut self, sample: HealthSample, widest: Option<u8>, limits: &HealthChecks, clock: Duration) {
        self.pcie_corrected.follow(sample.pcie_corrected, clock);
        self.memory_corrected.follow(sample.memory_corrected, clock);
        self.engine_resets.add(0, clock);
        // Sleep hides neither lanes that were lost nor memory that has failed.
        let link_width = sample.link_width.or(self.sample.link_width);
        let memory_uncorrected = sample.memory_uncorrected.or(self.sample.memory_uncorrected);
        if self.host_failure_until.take_if(|until| clock >= *until).is_some() {
            self.set(Symptom::HostSetup, None);
        }

        let pcie_errors = if self.last_non_fatal_error.is_some_and(|time| clock - time < HOUR) {
            Some(NON_FATAL_ERROR.into())
        } else {
            describe_rate(&self.pcie_corrected, limits.corrected_errors_per_hour, "corrected PCIe errors")
        };
        self.set(Symptom::PcieErrors, pcie_errors);

        let memory_errors = if memory_uncorrected.is_some_and(|count| count > 0) {
            Some("its RAS counters show an uncorrected error".into())
        } else {
            describe_rate(&self.memory_corrected, limits.corrected_errors_per_hour, "corrected RAS errors")
        };
        self.set(Symptom::MemoryErrors, memory_errors);

        let lost_lanes = match (link_width, widest) {
            (Some(width), Some(widest)) if width < widest => Some(format!("its link is x{width}, and was x{widest}")),
            _ => None,
        };
        self.set(Symptom::LinkWidth, lost_lanes);

        self.check_temperature(Symptom::CoreTemperature, &sample, limits.core_temperature_threshold);
        self.check_temperature(Symptom::MemoryTemperature, &sample, limits.memory_temperature_threshold);

        let engine_resets = describe_rate(&self.engine_resets, limits.engine_resets_per_hour, "engine resets");
        self.set(Symptom::EngineResets, engine_resets);
        self.sample = HealthSample { link_width, memory_uncorrected, ..sample };
    }

    pub fn note_non_fatal_error(&mut self, clock: Duration) {
        self.last_non_fatal_error = Some(clock);
        self.set(Symptom::PcieErrors, Some(NON_FATAL_ERROR.into()));
    }

    /// Notes that the driver could not start the card because of the host.
    ///
    /// The symptom lapses after an hour, because NVIDIA's driver fails again at each open and logs nothing once it
    /// succeeds. i915 reports the failure once and then stays bound to a wedged GPU. `phase` shows that case, in which
    /// the symptom does not lapse.
    pub fn note_host_failure(&mut self, problem: HostProblem, phase: Option<Phase>, clock: Duration) {
        self.host_failure_until = if phase == Some(Phase::DriverStarting) { None } else { Some(clock + HOUR) };
        self.set(Symptom::HostSetup, Some(format!("its driver could not start it, because {}", problem.description())));
    }

    /// Sets the symptom's description, or clears the symptom if there is none.
    pub fn set(&mut self, symptom: Symptom, description: Option<String>) {
        match description {
            Some(description) => self.symptoms.insert(symptom, description),
            None => self.symptoms.remove(&symptom),
        };
    }

    /// Sets or clears a temperature symptom. Without a `threshold`, each sensor's critical temperature is the limit.
    fn check_temperature(&mut self, symptom: Symptom, sample: &HealthSample, threshold: Option<u32>) {
        let is_memory = symptom == Symptom::MemoryTemperature;
        let margin = if self.symptoms.contains_key(&symptom) { COOLING_DEGREES } else { 0 };
        let reached_limit = |sensor: &Sensor| {
            threshold.map(i64::from).or(sensor.critical).filter(|limit| sensor.degrees >= limit - margin)
        };
        let limit = sample.sensors.iter().filter(|sensor| sensor.is_memory == is_memory).find_map(reached_limit);
        let part = if is_memory { "memory" } else { "core" };
        self.set(symptom, limit.map(|limit| format!("its {part} has reached {limit} C")));
    }
}

/// The description of a symptom, if the counter has risen by `limit` or more in the last hour.
fn describe_rate(counter: &HourlyCounter, limit: u32, what: &str) -> Option<String> {
    counter.reaches_hourly_limit(limit).then(|| format!("{limit} or more {what} in an hour"))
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
            let (mut counter, mut clock) = (HourlyCounter::default(), Duration::ZERO);
            for (seconds, reading) in readings {
                clock += Duration::from_secs(seconds.into());
                counter.follow(reading, clock);
                prop_assert!(counter.recent.len() <= 61);
            }
            counter.follow(None, clock + HOUR);
            prop_assert!(!counter.reaches_hourly_limit(1));
        }
    }
}

//! Judges the counters and sensors that every vendor's cards have.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress,
    resources::{Expected, HealthCause as Cause, HealthChecks},
};

use super::{HourlyCounter, Part, Verdict, counter::HOUR};
use crate::{HostProblem, Phase};

/// How far a hot card must cool below its limit, so that the health of a card that hovers at the limit does not flap.
const COOLING_DEGREES: i64 = 5;
/// DCGM warns from 31 replays a minute on a link of Gen5 x16.
const REPLAYS_PER_HOUR: u32 = 1860;
/// DCGM fails a link for one replay or recovery in a minute, or for 100 CRC errors a second.
const FABRIC_RETRIES_PER_HOUR: u32 = 60;
const FABRIC_CRC_ERRORS_PER_HOUR: u32 = 360_000;

/// What one source has read of a card. What it could not read is absent, which is no sign of anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CardReading {
    /// Corrected PCIe errors, on the card and at both ends of its link.
    pub pcie_corrected: Option<u64>,
    pub pcie_replays: Option<u64>,
    pub memory_corrected: Option<u64>,
    /// From amdgpu's RAS counters. NVIDIA's uncorrected errors have a cause of their own.
    pub memory_uncorrected: Option<u64>,
    /// Replays and recoveries of the card's NVLinks.
    pub fabric_retries: Option<u64>,
    pub fabric_crc_errors: Option<u64>,
    /// How many of the card's NVLinks are up.
    pub fabric_links: Option<usize>,
    pub link_width: Option<u8>,
    pub loaded_link: Option<LoadedLink>,
    /// Absent if this source does not read the card's sensors, and empty if it could read none.
    pub sensors: Option<Vec<Sensor>>,
    pub workload: Option<Workload>,
    /// A card that sleeps is not read, and is neither hot nor making errors.
    pub is_asleep: bool,
}

/// The PCIe link as it is under load. An idle card may lower its link's speed or width to save power.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoadedLink {
    pub width: u8,
    /// In GT/s, rounded down. Absent if the card may have lowered it.
    pub speed: Option<u8>,
}

/// One temperature sensor, in degrees Celsius.
#[derive(Clone, Debug, PartialEq)]
pub struct Sensor {
    pub is_memory: bool,
    pub degrees: i64,
    /// The temperature from which the card is too hot.
    pub critical: Option<i64>,
}

/// How hard a card is working.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workload {
    pub busy_percent: u64,
    pub clock_mhz: Option<u64>,
    pub watts: Option<u64>,
}

/// One card's latest readings and error counts. Times are on a steady clock.
#[derive(Clone, Debug, Default)]
pub struct CardHealth {
    pub pcie_corrected: HourlyCounter,
    pub pcie_replays: HourlyCounter,
    pub memory_corrected: HourlyCounter,
    pub fabric_retries: HourlyCounter,
    pub fabric_crc_errors: HourlyCounter,
    pub engine_resets: HourlyCounter,
    // Sleep hides neither lanes that were lost nor memory that has failed, so these keep their last values.
    pub memory_uncorrected: Option<u64>,
    pub link_width: Option<u8>,
    pub fabric_links: Option<usize>,
    pub sensors: Vec<Sensor>,
    pub workload: Option<Workload>,
    /// For a core or a memory that is too hot, the limit that it has reached.
    reached_limits: BTreeMap<Cause, i64>,
    last_non_fatal_error: Option<Duration>,
    /// What the host lacks, and when that lapses. Without a time it lasts until the driver starts afresh.
    host_failure: Option<(HostProblem, Option<Duration>)>,
}

impl CardHealth {
    /// Takes in a reading, and judges the card. `widest` is the most lanes that the card has had, and is absent for a
    /// card that narrows its link by itself.
    pub fn judge(
        &mut self,
        address: PciAddress,
        reading: CardReading,
        widest: Option<u8>,
        limits: &HealthChecks,
        clock: Duration,
    ) -> Vec<Verdict> {
        self.pcie_corrected.follow(reading.pcie_corrected, clock);
        self.pcie_replays.follow(reading.pcie_replays, clock);
        self.memory_corrected.follow(reading.memory_corrected, clock);
        self.fabric_retries.follow(reading.fabric_retries, clock);
        self.fabric_crc_errors.follow(reading.fabric_crc_errors, clock);
        self.engine_resets.add(0, clock);
        self.memory_uncorrected = reading.memory_uncorrected.or(self.memory_uncorrected);
        self.link_width = reading.link_width.or(self.link_width);
        self.fabric_links = reading.fabric_links.or(self.fabric_links);

        let card = Part::Card(address);
        let memory_errors = if self.memory_uncorrected.is_some_and(|count| count > 0) {
            Some("its RAS counters show an uncorrected error, and will until its driver is loaded again".into())
        } else {
            self.memory_corrected.describe_excess(limits.corrected_errors_per_hour, "corrected RAS or ECC errors")
        };
        let lost_lanes = match (self.link_width, widest) {
            (Some(width), Some(widest)) if width < widest => Some(format!("its link is x{width}, and was x{widest}")),
            _ => None,
        };
        let fabric_errors = self
            .fabric_retries
            .describe_excess(FABRIC_RETRIES_PER_HOUR, "NVLink replays or recoveries")
            .or_else(|| self.fabric_crc_errors.describe_excess(FABRIC_CRC_ERRORS_PER_HOUR, "NVLink CRC errors"));
        let engine_resets = self.engine_resets.describe_excess(limits.engine_resets_per_hour, "engine resets");
        let has_memory_counts = reading.memory_corrected.or(reading.memory_uncorrected).is_some()
            || (reading.is_asleep && self.memory_corrected.has_been_read());
        let mut verdicts = vec![card.verdict(Cause::EngineResets, engine_resets)];
        for (cause, problem, was_read) in [
            (Cause::MemoryErrors, memory_errors, has_memory_counts),
            (Cause::LinkWidth, lost_lanes, reading.link_width.is_some()),
            (Cause::FabricErrors, fabric_errors, reading.fabric_retries.is_some()),
        ] {
            if was_read || problem.is_some() {
                verdicts.push(card.verdict(cause, problem));
            }
        }
        verdicts.extend(self.judge_messages(address, limits, clock));
        verdicts.extend(judge_link(&card, reading.loaded_link, limits.expect.unwrap_or_default()));
        if let Some(sensors) = reading.sensors {
            self.sensors = sensors;
            self.workload = reading.workload;
            for (cause, threshold) in [
                (Cause::CoreTemperature, limits.core_temperature_threshold),
                (Cause::MemoryTemperature, limits.memory_temperature_threshold),
            ] {
                if reading.is_asleep || self.hottest(cause == Cause::MemoryTemperature).is_some() {
                    verdicts.push(self.judge_temperature(&card, cause, threshold));
                }
            }
        }
        verdicts
    }

    /// The verdicts that a kernel message can change.
    pub fn judge_messages(&mut self, address: PciAddress, limits: &HealthChecks, clock: Duration) -> [Verdict; 2] {
        self.host_failure.take_if(|(_, until)| until.is_some_and(|until| clock >= until));
        let host_setup = self
            .host_failure
            .map(|(problem, _)| format!("its driver could not start it, because {}", problem.description()));
        let pcie_errors = if self.last_non_fatal_error.is_some_and(|time| clock - time < HOUR) {
            Some("a non-fatal PCIe error in the last hour".into())
        } else {
            self.pcie_corrected
                .describe_excess(limits.corrected_errors_per_hour, "corrected PCIe errors")
                .or_else(|| self.pcie_replays.describe_excess(REPLAYS_PER_HOUR, "PCIe replays"))
        };
        let card = Part::Card(address);
        [card.verdict(Cause::PcieErrors, pcie_errors), card.verdict(Cause::HostSetup, host_setup)]
    }

    pub fn note_non_fatal_error(&mut self, clock: Duration) {
        self.last_non_fatal_error = Some(clock);
    }

    /// Notes that the driver could not start the card because of the host.
    ///
    /// That lapses after an hour, because NVIDIA's driver fails again at each open and logs nothing once it succeeds.
    /// i915 reports the failure once and then stays bound to a wedged GPU. `phase` shows that case, which does not lapse.
    pub fn note_host_failure(&mut self, problem: HostProblem, phase: Option<Phase>, clock: Duration) {
        let until = if phase == Some(Phase::DriverStarting) { None } else { Some(clock + HOUR) };
        self.host_failure = Some((problem, until));
    }

    pub fn note_driver_start(&mut self) {
        self.host_failure = None;
    }

    pub fn has_host_failure(&self) -> bool {
        self.host_failure.is_some()
    }

    /// Forgets the last hour's errors and readings, so that those which led to a repair do not lead to another.
    pub fn forget_last_hour(&mut self) {
        self.last_non_fatal_error = None;
        self.memory_uncorrected = None;
        self.link_width = None;
        self.pcie_corrected.forget_last_hour();
        self.pcie_replays.forget_last_hour();
        self.memory_corrected.forget_last_hour();
        self.fabric_retries.forget_last_hour();
        self.fabric_crc_errors.forget_last_hour();
        self.engine_resets.forget_last_hour();
    }

    /// The temperature of the hottest sensor of the card's memory, or else of its core.
    pub fn hottest(&self, is_memory: bool) -> Option<i64> {
        self.sensors.iter().filter(|sensor| sensor.is_memory == is_memory).map(|sensor| sensor.degrees).max()
    }

    /// Without a `threshold`, each sensor's critical temperature is the limit.
    fn judge_temperature(&mut self, card: &Part, cause: Cause, threshold: Option<u32>) -> Verdict {
        let is_memory = cause == Cause::MemoryTemperature;
        let earlier_limit = self.reached_limits.remove(&cause);
        let margin = if earlier_limit.is_some() { COOLING_DEGREES } else { 0 };
        let threshold = threshold.map(i64::from);
        let reached = |sensor: &Sensor| threshold.or(sensor.critical).filter(|limit| sensor.degrees >= limit - margin);
        let Some(limit) = self.sensors.iter().filter(|sensor| sensor.is_memory == is_memory).find_map(reached) else {
            return card.verdict(cause, None);
        };
        // From Ada on, NVIDIA gives a margin, and the limit that follows from it moves. The text must not.
        let limit = threshold.or(earlier_limit).unwrap_or(limit);
        self.reached_limits.insert(cause, limit);
        let part = if is_memory { "memory" } else { "core" };
        card.verdict(cause, Some(format!("its {part} has reached {limit} C")))
    }
}

/// Compares the link with the plan's `expect`. There is no verdict while an idle card may have lowered its link.
fn judge_link(card: &Part, link: Option<LoadedLink>, expected: Expected) -> Option<Verdict> {
    let shortfall =
        |text: String| Some(card.verdict(Cause::SlowLink, Some(format!("{text}; reseat it and its riser"))));
    if let Some(least) = expected.link_width {
        let width = link?.width;
        if width < least {
            return shortfall(format!("its link is x{width}, and the plan expects x{least}"));
        }
    }
    if let Some(least) = expected.link_speed
        && link?.speed? < least
    {
        return shortfall(format!("its link is slower than the {least} GT/s that the plan expects"));
    }
    Some(card.verdict(Cause::SlowLink, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CARD: PciAddress = PciAddress::new(0, 3, 0, 0);

    fn problems(health: &mut CardHealth, reading: CardReading, minute: u64) -> Vec<Cause> {
        let verdicts =
            health.judge(CARD, reading, Some(16), &HealthChecks::default(), Duration::from_secs(60 * minute));
        verdicts.into_iter().filter(|verdict| verdict.problem.is_some()).map(|verdict| verdict.key.cause).collect()
    }

    #[test]
    fn errors_count_by_their_rate_and_not_by_what_the_counter_held_before_or_loses_in_a_reset() {
        let mut health = CardHealth::default();
        for (minute, counter, is_degraded) in
            [(0, 5000, false), (1, 5099, false), (2, 0, false), (3, 1, true), (62, 1, false)]
        {
            let found =
                problems(&mut health, CardReading { pcie_corrected: Some(counter), ..CardReading::default() }, minute);
            assert_eq!(found == [Cause::PcieErrors], is_degraded, "minute {minute}");
        }
    }

    #[test]
    fn a_hot_card_must_cool_well_below_its_limit_and_sleep_does_not_mend_a_link() {
        let mut health = CardHealth::default();
        for (degrees, is_degraded) in [(99, false), (100, true), (96, true), (94, false), (96, false)] {
            let sensors = Some(vec![Sensor { is_memory: true, degrees, critical: Some(100) }]);
            let found = problems(&mut health, CardReading { sensors, ..CardReading::default() }, 0);
            assert_eq!(found == [Cause::MemoryTemperature], is_degraded);
        }
        for (link_width, is_degraded) in [(Some(16), false), (Some(8), true), (None, true), (Some(16), false)] {
            let found = problems(&mut health, CardReading { link_width, ..CardReading::default() }, 0);
            assert_eq!(found == [Cause::LinkWidth], is_degraded);
        }
    }

    #[test]
    fn the_words_for_a_hot_card_stay_the_same_while_its_limit_moves() {
        let mut health = CardHealth::default();
        let texts = [87, 86].map(|critical| {
            health.sensors = vec![Sensor { is_memory: false, degrees: 88, critical: Some(critical) }];
            health.judge_temperature(&Part::Card(CARD), Cause::CoreTemperature, None).problem.unwrap()
        });
        assert_eq!(texts, ["its core has reached 87 C"; 2]);
    }

    #[test]
    fn what_a_message_has_shown_lapses_after_an_hour_unless_the_driver_stays_broken() {
        for (phase, left) in [(None, vec![]), (Some(Phase::DriverStarting), vec![Cause::HostSetup])] {
            let mut health = CardHealth::default();
            health.note_non_fatal_error(Duration::ZERO);
            health.note_host_failure(HostProblem::Firmware, phase, Duration::ZERO);
            assert_eq!(problems(&mut health, CardReading::default(), 59), [Cause::PcieErrors, Cause::HostSetup]);
            assert_eq!(problems(&mut health, CardReading::default(), 60), left);
        }
    }

    #[test]
    fn a_card_of_which_nothing_could_be_read_is_not_called_cool_or_free_of_errors() {
        let reading = CardReading { sensors: Some(Vec::new()), ..CardReading::default() };
        let verdicts = CardHealth::default().judge(CARD, reading, Some(16), &HealthChecks::default(), Duration::ZERO);
        let causes: Vec<_> = verdicts.iter().map(|verdict| verdict.key.cause).collect();
        assert_eq!(causes, [Cause::EngineResets, Cause::PcieErrors, Cause::HostSetup, Cause::SlowLink]);
    }

    #[test]
    fn an_idle_cards_link_is_neither_slow_nor_well() {
        let expected = Expected { link_width: Some(16), link_speed: Some(32), ..Expected::default() };
        let is_slow = |link: Option<(u8, Option<u8>)>| {
            let link = link.map(|(width, speed)| LoadedLink { width, speed });
            judge_link(&Part::Card(CARD), link, expected).map(|verdict| verdict.problem.is_some())
        };
        let links = [None, Some((16, None)), Some((8, None)), Some((16, Some(16))), Some((16, Some(32)))];
        assert_eq!(links.map(is_slow), [None, None, Some(true), Some(true), Some(false)]);
    }
}

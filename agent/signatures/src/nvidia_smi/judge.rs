//! What the fields of one GPU's report mean. The limits are NVIDIA's own criteria for a return, and DCGM's.

use defib_common::resources::HealthCause as Cause;

use super::{GpuReport, fields::Field};
use crate::health::{CardReading, LoadedLink, Part, Sensor, Verdict, Workload};

pub const CORRUPTED_INFOROM: &str = "its infoROM is corrupted; if that outlasts a reset, replace the card";
const MOST_RETIRED_PAGES: u64 = 63;
const MOST_REMAPPED_ROWS: u64 = 512;

/// One check of a report: the field that it looks at, whether that shows the problem, and the problem in words.
struct Check {
    cause: Cause,
    field: Field,
    /// Absent if the field is unknown.
    fails: Option<bool>,
    problem: &'static str,
}

impl GpuReport {
    /// A verdict for each cause of which the report says anything.
    pub fn verdicts(&self) -> Vec<Verdict> {
        let checks = self.checks();
        let verdict = |checks: &[Check]| {
            let deciding = checks.iter().rev().max_by_key(|check| check.fails)?;
            Some(Part::Card(self.address).verdict(deciding.cause, deciding.fails?.then(|| deciding.problem.into())))
        };
        checks.chunk_by(|a, b| a.cause == b.cause).filter_map(verdict).collect()
    }

    /// NVIDIA's two published criteria for a return, each with whether the GPU meets it, if the report says.
    pub fn return_criteria(&self) -> [(&'static str, Option<bool>); 2] {
        [
            ("a row of its memory could not be remapped", self.flag(Field::RemapFailure)),
            ("its uncorrectable SRAM errors have passed the threshold", self.flag(Field::SramThreshold)),
        ]
    }

    /// The lines that show a problem of this cause, each with its number.
    pub fn evidence(&self, cause: Cause) -> Vec<(u64, String)> {
        let field = match cause {
            Cause::CoreTemperature => Some(Field::Temperature),
            Cause::MemoryTemperature => Some(Field::MemoryTemperature),
            _ => self
                .checks()
                .iter()
                .find(|check| check.cause == cause && check.fails == Some(true))
                .map(|check| check.field),
        };
        let values = field.into_iter().flat_map(|field| self.values(field));
        let telling = values.filter(|value| !matches!(value.text.as_str(), "0" | "No" | "N/A"));
        telling.map(|value| (value.line, format!("{}: {}", value.label, value.text))).collect()
    }

    /// The checks, with those of one cause together. The first that fails gives the cause its words.
    fn checks(&self) -> Vec<Check> {
        let flag = |cause, field, problem| Check { cause, field, fails: self.flag(field), problem };
        let count = |cause, field, limit, problem| Check {
            cause,
            field,
            fails: self.total(field).map(|total| total >= limit),
            problem,
        };
        let words = |cause, field, bad: &[&str], good: &[&str], problem| {
            let text = self.text(field).filter(|text| bad.contains(text) || good.contains(text));
            Check { cause, field, fails: text.map(|text| bad.contains(&text)), problem }
        };
        let needs_reset = "its driver says that it needs a reset";
        let mut checks = vec![
            words(Cause::ResetRequired, Field::RecoveryAction, &["Reset", "Drain and Reset"], &["None"], needs_reset),
            flag(Cause::ResetRequired, Field::ResetRequired, needs_reset),
            words(Cause::ResetRequired, Field::PerformanceState, &["GPU requires reset"], &[], needs_reset),
            words(
                Cause::RebootRequired,
                Field::RecoveryAction,
                &["Reboot"],
                &["None"],
                "its driver says that the host needs a reboot",
            ),
            flag(Cause::RebootRequired, Field::RepairPending, "a spare memory channel or TPC waits for a reboot"),
            count(Cause::UncorrectedEcc, Field::Uncorrected, 1, "it has had an uncorrected ECC error"),
            flag(Cause::RemapPending, Field::RemapPending, "a bad row or page of its memory waits for a reset"),
            flag(Cause::MemoryWorn, Field::RemapFailure, "it has failed to remap a row of its memory"),
            count(
                Cause::MemoryWorn,
                Field::RemappedUncorrected,
                MOST_REMAPPED_ROWS,
                "it has remapped 512 rows of its memory",
            ),
            count(Cause::MemoryWorn, Field::RetiredPages, MOST_RETIRED_PAGES, "it has retired 63 pages of its memory"),
            flag(Cause::MemoryWorn, Field::SramThreshold, "its uncorrected SRAM errors have passed NVIDIA's threshold"),
            flag(Cause::MemoryWorn, Field::Unrepairable, "its driver says that its memory cannot be repaired"),
            flag(
                Cause::Slowdown,
                Field::PowerBrake,
                "its power brake is on; check the power supplies and its power cables",
            ),
            flag(
                Cause::Slowdown,
                Field::ThermalSlowdown,
                "it is in a hardware slowdown because of heat; check its cooling",
            ),
            flag(Cause::Slowdown, Field::Slowdown, "it is in a hardware slowdown; check its power and cooling"),
            flag(
                Cause::Throttling,
                Field::Throttling,
                "it keeps lowering its clocks because of heat; check its cooling",
            ),
        ];
        if self.was_running() {
            let has_joined = self.text(Field::FabricState) == Some("Completed");
            // The status is the text of any of NVML's errors, so only a whole report shows that it is not cut short.
            let status =
                self.text(Field::FabricStatus).filter(|status| has_joined && self.is_whole && *status != "N/A");
            checks.extend([
                words(
                    Cause::FabricState,
                    Field::FabricState,
                    &["Not Started", "In Progress"],
                    &["Completed"],
                    "it has not joined its fabric; see Fabric Manager's log",
                ),
                Check {
                    cause: Cause::FabricState,
                    field: Field::FabricStatus,
                    fails: status.map(|status| status != "Success"),
                    problem: "it has failed to join its fabric; see Fabric Manager's log",
                },
                words(
                    Cause::FabricState,
                    Field::FabricHealth,
                    &["Unhealthy"],
                    &["Healthy"],
                    "it finds its fabric unhealthy; see Fabric Manager's log",
                ),
            ]);
        }
        checks
    }

    /// The counters and sensors, which are judged as any vendor's are.
    pub fn reading(&self) -> CardReading {
        let degrees = |field| self.number(field).filter(|degrees| (1..200).contains(degrees));
        let core = degrees(Field::Temperature).map(|core| {
            // From Ada on, the driver gives the degrees that are left until the limit.
            let margin = self.number(Field::TemperatureMargin).filter(|margin| (-100..200).contains(margin));
            let critical = degrees(Field::TemperatureLimit).or(margin.map(|margin| core + margin));
            Sensor { is_memory: false, degrees: core, critical }
        });
        let memory = degrees(Field::MemoryTemperature).map(|memory| Sensor {
            is_memory: true,
            degrees: memory,
            critical: degrees(Field::MemoryTemperatureLimit),
        });
        let workload = self.total(Field::Utilization).map(|busy_percent| Workload {
            busy_percent,
            clock_mhz: self.total(Field::Clock),
            watts: self.total(Field::Power),
        });
        CardReading {
            pcie_replays: self.total(Field::Replays),
            memory_corrected: self.total(Field::Corrected),
            loaded_link: self.loaded_link(),
            sensors: Some(core.into_iter().chain(memory).collect()),
            workload,
            ..CardReading::default()
        }
    }

    /// In its low power states a GPU lowers its link's speed.
    fn loaded_link(&self) -> Option<LoadedLink> {
        const SPEEDS: [(&str, u8); 6] = [("1", 2), ("2", 5), ("3", 8), ("4", 16), ("5", 32), ("6", 64)];

        let width = u8::try_from(self.number(Field::LinkWidth)?).ok().filter(|lanes| (1..=32).contains(lanes))?;
        let is_at_full_power = matches!(self.text(Field::PerformanceState), Some("P0" | "P1" | "P2"));
        let generation = if is_at_full_power { self.text(Field::LinkGeneration) } else { None };
        let speed = SPEEDS.iter().find(|(name, _)| Some(*name) == generation).map(|(_, speed)| *speed);
        Some(LoadedLink { width, speed })
    }
}

//! Machine checks and the firmware's error records (GHES, and BERT for the last boot), from the kernel's log.
//!
//! These concern no card, so the signatures raise nothing for them. The source has a reader of its own, which starts at
//! the oldest record: an uncorrected error counts for the rest of the boot, however often the agent restarts.

use std::{io, sync::atomic::AtomicBool};

use defib_common::resources::HealthCause;
use defib_signatures::{
    Record,
    health::{HourlyCounter, Part},
};

use super::{Context, HealthSource, Sample};
use crate::host::{Host, Reading, Source};

/// The most records read for one sample, so that a flood cannot keep the sample from ending.
const MOST_RECORDS: usize = 1 << 20;

#[derive(Default)]
pub struct MachineChecks {
    log: Option<Box<dyn Source<Vec<u8>>>>,
    /// The sequence number that the next record has, if none is lost.
    next_sequence: u64,
    has_missed_records: bool,
    errors: HardwareErrors,
    corrected: HourlyCounter,
}

impl HealthSource for MachineChecks {
    fn sample(&mut self, host: &dyn Host, context: &Context, _: &AtomicBool) -> Sample {
        if let Err(error) = self.read_log(host) {
            return Sample::unwatched(format!("machine checks are not seen: cannot read the kernel log: {error}"));
        }
        let part = Part::host("processors and memory");
        self.corrected.follow(Some(self.errors.corrected), host.elapsed());
        let limit = context.host_policy.health.corrected_errors_per_hour;
        let excess = self.corrected.describe_excess(limit, "corrected hardware errors");
        let mut verdicts =
            vec![part.verdict(HealthCause::HostErrors, excess.map(|excess| format!("the host has had {excess}")))];
        // With a gap in the log, an error that an earlier agent saw would pass for cured.
        if self.errors.uncorrected.is_some() || !self.has_missed_records {
            let problem = self.errors.uncorrected.as_ref().map(|error| format!("{error}; see the BMC's event log"));
            verdicts.push(part.verdict(HealthCause::MachineCheck, problem));
        }
        Sample { verdicts, ..Sample::default() }
    }
}

impl MachineChecks {
    fn read_log(&mut self, host: &dyn Host) -> io::Result<()> {
        let mut log = self.log.take().map_or_else(|| host.kernel_log(None), Ok)?;
        for _ in 0..MOST_RECORDS {
            let record = match log.next()? {
                Reading::Message(raw) => Record::parse(&raw),
                Reading::Overrun => continue,
                Reading::Empty => break,
            };
            // A log that is opened again starts at its oldest record.
            let Some(record) = record.filter(|record| record.sequence >= self.next_sequence) else { continue };
            self.has_missed_records |= record.sequence > self.next_sequence;
            self.next_sequence = record.sequence.saturating_add(1);
            if record.from_kernel {
                self.errors.add(&String::from_utf8_lossy(&record.text));
            }
        }
        self.log = Some(log);
        Ok(())
    }
}

/// What the kernel's messages have said so far. The words are those of Linux's mce/core.c, mce_amd.c, cper.c, bert.c
/// and memory-failure.c.
#[derive(Default)]
struct HardwareErrors {
    corrected: u64,
    /// The latest uncorrected error.
    uncorrected: Option<String>,
    /// The severity of the firmware's record whose section is about to be named.
    severity: Option<String>,
}

impl HardwareErrors {
    fn add(&mut self, message: &str) {
        if message.starts_with("Memory failure: ") && message.contains(": recovery action for ") {
            self.uncorrected = Some("the kernel has given up a page of memory after an uncorrected error".into());
        }
        let Some((prefix, text)) = message.split_once("[Hardware Error]: ") else { return };
        let text = text.trim_start();
        if prefix == "mce: " {
            self.add_machine_check(text);
        } else if prefix.is_empty() && (text.starts_with("Uncorrected, ") || text.starts_with("System Fatal error")) {
            self.uncorrected = Some("a processor has had an uncorrected machine check".into());
        } else if prefix.is_empty() && text.starts_with("Corrected error, ") {
            self.corrected += 1;
        } else if !prefix.contains(' ') {
            // The records of this boot are numbered, as in `{3}`. Those of the last boot are not.
            self.add_firmware_line(text, prefix.is_empty());
        }
    }

    /// Takes a line such as `CPU 2: Machine Check: 0 Bank 9: bd80000000100134`.
    fn add_machine_check(&mut self, text: &str) {
        const UNCORRECTED: u64 = 1 << 61;

        let Some((cpu, rest)) = text.split_once(": Machine Check") else { return };
        let Some((bank, status)) = rest.split_once(" Bank ").and_then(|(_, rest)| rest.split_once(": ")) else {
            return;
        };
        match u64::from_str_radix(status.trim_end(), 16) {
            Ok(status) if status & UNCORRECTED != 0 => {
                self.uncorrected = Some(format!("{cpu} has had an uncorrected machine check in bank {bank}"));
            }
            Ok(_) => self.corrected += 1,
            Err(_) => {}
        }
    }

    fn add_firmware_line(&mut self, text: &str, is_of_last_boot: bool) {
        if let Some((_, severity)) = text.strip_prefix("Error ").and_then(|rest| rest.split_once(", type: ")) {
            self.severity = Some(severity.into());
        }
        let Some(section) = text.strip_prefix("section_type: ").or(text.strip_prefix("section type: ")) else { return };
        let section = section.split(',').next().unwrap_or_default();
        match self.severity.take().as_deref() {
            Some("fatal") if is_of_last_boot => {
                self.uncorrected = Some(format!("the last boot ended in a fatal hardware error ({section})"));
            }
            // A PCIe error names its device, and is that device's fault.
            _ if is_of_last_boot || section == "PCIe error" => {}
            Some("fatal" | "recoverable") => {
                self.uncorrected = Some(format!("the firmware has reported an uncorrected error ({section})"));
            }
            Some("corrected") => self.corrected += 1,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn errors(log: &str) -> (u64, String) {
        let mut errors = HardwareErrors::default();
        log.lines().for_each(|line| errors.add(line));
        (errors.corrected, errors.uncorrected.unwrap_or_default())
    }

    fn record(prefix: &str, severity: &str, section: &str) -> String {
        let lines =
            [format!(" Error 0, type: {severity}"), " fru_text: A1".into(), format!("  section_type: {section}")];
        lines.map(|line| format!("{prefix}[Hardware Error]: {line}")).join("\n")
    }

    #[test]
    fn only_an_uncorrected_error_of_the_host_itself_is_a_problem() {
        let check = |status| format!("mce: [Hardware Error]: CPU 2: Machine Check: 0 Bank 9: {status}");
        for (log, corrected, words) in [
            (check("bd80000000100134"), 0, "CPU 2 has had an uncorrected machine check in bank 9"),
            (check("9c00000000100134"), 1, ""),
            ("[Hardware Error]: Uncorrected, software restartable error.".into(), 0, "a processor"),
            ("Memory failure: 0x8a3c1: recovery action for dirty LRU page: Recovered".into(), 0, "the kernel"),
            (record("{4}", "corrected", "memory error"), 1, ""),
            (record("{4}", "recoverable", "memory error"), 0, "the firmware"),
            (record("{4}", "recoverable", "PCIe error"), 0, ""),
            (record("", "fatal", "PCIe error"), 0, "the last boot ended in a fatal hardware error (PCIe error)"),
            (record("", "info", "unknown, 6d5244f2"), 0, ""),
            (record("amdgpu 0000:03:00.0: amdgpu: {4}", "fatal", "memory error"), 0, ""),
        ] {
            let (count, problem) = errors(&log);
            assert!(
                count == corrected && problem.starts_with(words) && problem.is_empty() == words.is_empty(),
                "{log}: {problem}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_line_that_is_cut_short_invents_no_error(length in 0..75usize) {
            let line = "mce: [Hardware Error]: CPU 2: Machine Check: 0 Bank 9: 9c00000000100134";
            prop_assert_eq!(errors(&line[..length.min(line.len())]).1, "");
        }
    }
}

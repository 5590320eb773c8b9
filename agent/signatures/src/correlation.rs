//! Corrects what a signature says of a message by the messages around it, for the agent and for `defib explain`.
//!
//! - A driver that lacks a firmware file or memory, or is the wrong one, says that the GPU failed to start, as it does
//!   for a broken GPU.
//! - After a non-fatal PCIe error the kernel says "can't recover", as it does after a fatal one, though it leaves the
//!   device running.
//! - A site's rule may ask for a number of messages.

use std::time::Duration;

use defib_common::{PciAddress, resources::EventReason};
use serde::Deserialize;

use crate::{Action, Meaning, Phase, repeats::Repeats};

/// How many lines apart two messages may be and still explain each other. A failed page allocation prints a stack and
/// the memory zones before the driver's next message.
const NEARBY_LINES: u64 = 200;
const NEARBY_TIME: Duration = Duration::from_secs(30);
/// The longest that each list grows, however many devices a log names.
const MOST_REMEMBERED: usize = 64;

/// What can be wrong with a host, so that its drivers cannot start a working card.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostProblem {
    Firmware,
    Memory,
    Driver,
}

impl HostProblem {
    pub fn description(self) -> &'static str {
        match self {
            Self::Firmware => "a firmware file on the host is missing or does not match the driver",
            Self::Memory => "the host could not allocate memory or address space for it",
            Self::Driver => "the host's driver does not support this model",
        }
    }
}

/// The part that a message plays in a sequence of messages.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// The host lacks something. The driver may yet do without it.
    HostProblem(HostProblem),
    /// The driver has failed to start the device because of the host.
    HostFailure(HostProblem),
    /// The driver has failed to start the device, and does not say why.
    StartFailure,
    /// A `StartFailure` from within the driver's probe, whose error code the kernel prints next.
    StartFailureInProbe,
    /// The kernel's report of a probe's error code.
    ProbeFailure,
    /// The device did not answer, so a failed start is its own fault, whatever the host lacks.
    DeviceTrouble,
    FatalPciError,
    NonFatalPciError,
    /// The kernel has not recovered from a PCIe error, of either severity.
    UnrecoveredPciError,
    /// An `UnrecoveredPciError` that is known to be non-fatal. Only the correlator gives this role.
    #[serde(skip)]
    UnrecoveredNonFatalPciError,
}

/// Where a message is in its log.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub line: u64,
    /// The time since the boot. The times of a saved log are not read.
    pub time: Option<Duration>,
}

impl Position {
    pub fn is_near(self, other: Self) -> bool {
        let times = self.time.zip(other.time);
        self.line.abs_diff(other.line) <= NEARBY_LINES && times.is_none_or(|(a, b)| a.abs_diff(b) <= NEARBY_TIME)
    }
}

/// What a recent message has said of a device, or of the host if it named none.
struct Remembered<V> {
    device: Option<PciAddress>,
    position: Position,
    value: V,
}

/// Replaces what the list has for the device. A full list loses its oldest entry.
fn remember<V>(list: &mut Vec<Remembered<V>>, new: Remembered<V>) {
    list.retain(|old| old.device != new.device);
    if list.len() == MOST_REMEMBERED {
        list.remove(0);
    }
    list.push(new);
}

/// Removes and returns what the list has for exactly this device.
fn take<V>(list: &mut Vec<Remembered<V>>, device: Option<PciAddress>) -> Option<Remembered<V>> {
    let index = list.iter().position(|entry| entry.device == device)?;
    Some(list.remove(index))
}

#[derive(Clone, Copy, PartialEq)]
enum Severity {
    Fatal,
    NonFatal,
}

/// Remembers the recent messages of one host's log. `T` is whatever the caller keeps with a message.
pub struct Correlator<T> {
    host_problems: Vec<Remembered<HostProblem>>,
    /// Each device's latest PCIe error severity. The entry with no device holds the latest of all, since the kernel
    /// also reports on the neighbours of an error's source.
    severities: Vec<Remembered<Severity>>,
    /// Failed starts that wait for their probe's error code.
    held: Vec<Remembered<(Meaning, T)>>,
    repeats: Repeats,
}

impl<T> Default for Correlator<T> {
    fn default() -> Self {
        Self { host_problems: Vec::new(), severities: Vec::new(), held: Vec::new(), repeats: Repeats::default() }
    }
}

impl<T> Correlator<T> {
    /// Takes the log's next known message, and gives `emit` each message whose meaning is now settled.
    pub fn push(&mut self, mut meaning: Meaning, position: Position, item: T, mut emit: impl FnMut(Meaning, T)) {
        self.repeats.count(&mut meaning, position.time);
        let device = meaning.address;
        let role = meaning.flags.role;
        self.host_problems.retain(|problem| problem.position.is_near(position));
        self.severities.retain(|severity| severity.position.is_near(position));

        let ends_probe = matches!(role, Some(Role::ProbeFailure | Role::HostFailure(_) | Role::StartFailureInProbe));
        if (ends_probe || meaning.phase == Some(Phase::DriverStarted))
            && let Some(Remembered { value: (mut failure, item), position: failed_at, .. }) =
                take(&mut self.held, device)
        {
            if let Some(Role::HostFailure(problem)) = role
                && failed_at.is_near(position)
            {
                blame_host(&mut failure, problem);
            }
            emit(failure, item);
        }

        match role {
            Some(Role::HostProblem(problem) | Role::HostFailure(problem)) => {
                remember(&mut self.host_problems, Remembered { device, position, value: problem });
            }
            Some(Role::StartFailure | Role::StartFailureInProbe) => {
                let unnamed = take(&mut self.host_problems, None);
                if let Some(problem) = take(&mut self.host_problems, device).or(unnamed) {
                    blame_host(&mut meaning, problem.value);
                    // i915 reports one failed start twice.
                    remember(&mut self.host_problems, Remembered { device, ..problem });
                } else if role == Some(Role::StartFailureInProbe) && self.held.len() < MOST_REMEMBERED {
                    self.held.push(Remembered { device, position, value: (meaning, item) });
                    return;
                }
            }
            Some(Role::FatalPciError) => self.note_severity(device, position, Severity::Fatal),
            Some(Role::NonFatalPciError) => self.note_severity(device, position, Severity::NonFatal),
            Some(Role::UnrecoveredPciError) => self.judge_unrecovered(&mut meaning, position),
            Some(Role::DeviceTrouble | Role::ProbeFailure) => self.forget_host_problems(device),
            Some(Role::UnrecoveredNonFatalPciError) => {}
            None if meaning.fault.is_some() || meaning.phase == Some(Phase::DriverStarted) => {
                self.forget_host_problems(device);
            }
            None => {}
        }
        emit(meaning, item);
    }

    /// Whether a message waits for a later one, which may never come: the kernel does not print every error code.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Gives up waiting, and emits the held messages as their signatures have them.
    pub fn flush(&mut self, mut emit: impl FnMut(Meaning, T)) {
        for Remembered { value: (meaning, item), .. } in self.held.drain(..) {
            emit(meaning, item);
        }
    }

    /// Forgets the device's host problems. A message that names no device may be about any, so it matches them all.
    fn forget_host_problems(&mut self, device: Option<PciAddress>) {
        if device.is_none() {
            self.host_problems.clear();
        } else {
            self.host_problems.retain(|problem| problem.device.is_some() && problem.device != device);
        }
    }

    fn note_severity(&mut self, device: Option<PciAddress>, position: Position, severity: Severity) {
        for device in [device, None] {
            remember(&mut self.severities, Remembered { device, position, value: severity });
        }
    }

    /// Downgrades an unrecovered PCIe error that was not fatal. The device's own severity comes first, since a fatal
    /// error on one card can cause a non-fatal one on its peers. If no severity is known, the fault stands.
    fn judge_unrecovered(&mut self, meaning: &mut Meaning, position: Position) {
        let device_severity = take(&mut self.severities, meaning.address);
        let Some(severity) = device_severity.or_else(|| take(&mut self.severities, None)) else { return };
        // In a storm the kernel stops printing non-fatal severities, and goes on printing these messages.
        self.note_severity(None, position, severity.value);
        if severity.value == Severity::NonFatal && matches!(meaning.fault, Some((EventReason::PciError, _))) {
            let explanation =
                "The PCIe error was not fatal; the kernel says this of any driver without an error handler";
            downgrade(meaning, Role::UnrecoveredNonFatalPciError, explanation.into());
            // The kernel resets nothing, so there is no recovery to wait for.
            if meaning.phase == Some(Phase::RecoveryBegins) {
                meaning.phase = None;
            }
        }
    }
}

fn blame_host(meaning: &mut Meaning, problem: HostProblem) {
    let explanation = format!("The driver could not start the GPU, because {}", problem.description());
    downgrade(meaning, Role::HostFailure(problem), explanation);
}

/// Turns a fault into a message that is only watched.
fn downgrade(meaning: &mut Meaning, role: Role, explanation: String) {
    // A site's rule may have switched the signature off, and then the action stays `None`.
    meaning.action = meaning.action.min(Some(Action::Watch));
    meaning.fault = None;
    meaning.flags.role = Some(role);
    meaning.explanation = explanation;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Line, Signatures};

    const NO_FILE: &str =
        "i915 0000:03:00.0: [drm] *ERROR* GT0: GuC firmware i915/dg2_guc_70.bin: fetch failed -ENOENT";
    const WEDGED: &str = "i915 0000:03:00.0: [drm] *ERROR* Failed to initialize GPU, declaring it wedged!";
    const NON_FATAL: &str =
        "xe 0000:03:00.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer";
    const UNRECOVERED: &str = "xe 0000:03:00.0: AER: can't recover (no error_detected callback)";

    /// Each message has its line and its time in seconds.
    fn count_faults(log: &[(u64, u64, &str)]) -> usize {
        let (signatures, mut correlator, mut faults) = (Signatures::built_in().unwrap(), Correlator::default(), 0);
        for &(line, seconds, text) in log {
            let Line::Known(meaning) = signatures.judge(text.as_bytes()) else { panic!("{text} is unknown") };
            let position = Position { line, time: Some(Duration::from_secs(seconds)) };
            correlator.push(meaning, position, (), |meaning, ()| faults += usize::from(meaning.fault.is_some()));
        }
        faults
    }

    #[test]
    fn a_message_explains_another_only_nearby() {
        for (first, second) in [(NO_FILE, WEDGED), (NON_FATAL, UNRECOVERED)] {
            assert_eq!(count_faults(&[(1, 0, first), (201, 30, second)]), 0);
            assert_eq!(count_faults(&[(1, 0, first), (202, 0, second)]), 1);
            assert_eq!(count_faults(&[(1, 0, first), (2, 31, second)]), 1);
        }
    }

    #[test]
    fn a_storm_stays_non_fatal_after_the_kernel_has_stopped_printing_severities() {
        let storm = (1..500).map(|number| (number * 3, number, UNRECOVERED));
        assert_eq!(count_faults(&[(0, 0, NON_FATAL)].into_iter().chain(storm).collect::<Vec<_>>()), 0);
    }
}

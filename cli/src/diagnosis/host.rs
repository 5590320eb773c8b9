//! Folds one host's messages into a finding for each device.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use defib_common::{PciAddress, resources::EventReason, text::printable};
use defib_signatures::{Action, Correlator, HostProblem, Meaning, Phase, Position, Role};

use super::{
    Finding,
    advice::{Circumstance, advice},
    needs_repair,
};
use crate::log::Origin;

/// The most line numbers kept for one device, besides those of its main message.
const MOST_LINES: usize = 1000;
/// A message that names no device is taken to be about a fault at most this many lines before it.
const NEARBY_LINES: u64 = 10;
const MOST_PREAMBLES: usize = 64;

/// A kernel message that a signature has matched.
#[derive(Clone)]
pub struct KnownMessage {
    pub meaning: Meaning,
    pub lines: Vec<u64>,
    pub text: String,
}

impl KnownMessage {
    fn line(&self) -> u64 {
        self.lines.first().copied().unwrap_or_default()
    }

    fn position(&self) -> Position {
        Position { line: self.line(), time: None }
    }

    fn is_fault(&self) -> bool {
        self.meaning.action.is_some_and(needs_repair)
    }

    /// What the host lacks, unless a site's rule makes a fault of this message all the same.
    pub fn host_problem(&self) -> Option<HostProblem> {
        match self.meaning.flags.role {
            Some(Role::HostProblem(problem) | Role::HostFailure(problem)) if !self.is_fault() => Some(problem),
            _ => None,
        }
    }

    /// For a line of a firmware-first error record, the prefix that all of the record's lines share: `{7}`, or nothing.
    fn firmware_record(&self) -> Option<&str> {
        let (number, _) = self.text.split_once("[Hardware Error]:")?;
        (!number.contains(' ')).then_some(number)
    }

    /// Whether this message belongs to a device that a later message may name. If none does, it belongs to the host.
    fn is_preamble(&self) -> bool {
        let is_host_problem = matches!(self.meaning.flags.role, Some(Role::HostProblem(_)));
        let is_record_header = self.meaning.address.is_none() && self.firmware_record().is_some();
        !self.is_fault() && (is_host_problem || (is_record_header && self.meaning.action.is_some()))
    }

    /// Whether this preamble is about the same failure as `later`.
    fn leads_up_to(&self, later: &Self) -> bool {
        if !self.position().is_near(later.position()) {
            false
        } else if let Some(problem) = self.host_problem() {
            later.meaning.flags.role == Some(Role::HostFailure(problem))
                && self.meaning.address.is_none_or(|device| Some(device) == later.meaning.address)
        } else {
            later.meaning.address.is_some() && self.firmware_record() == later.firmware_record()
        }
    }

    /// Of messages with the same action, one that names the host's cause says the most.
    fn rank(&self) -> (Option<Action>, bool) {
        (self.meaning.action, self.host_problem().is_some())
    }
}

/// What the log says of one device.
#[derive(Default)]
struct DeviceHistory {
    /// The first of the device's gravest messages, secondary faults aside.
    primary: Option<KnownMessage>,
    /// The first of the device's gravest secondary faults, which another card's fault may have caused.
    secondary: Option<KnownMessage>,
    first_secondary_line: Option<u64>,
    lines: BTreeSet<u64>,
    count: u64,
    recovery_began_at: Option<u64>,
    /// Whether the recovery is from a PCIe error. The end of such a recovery is logged for the port, and a log does not
    /// say which port a device is below.
    is_port_recovering: bool,
    /// Whether the driver is about to log that it has started although it is broken, which is no fresh start.
    is_starting_broken: bool,
    /// The line at which the driver or the host first started afresh after the last fault.
    restarted_at: Option<u64>,
    /// The earlier message that has the details: the missing file's name, or the severity of a firmware's record.
    detail: Option<String>,
}

impl DeviceHistory {
    fn has_primary_fault(&self) -> bool {
        self.primary.as_ref().is_some_and(KnownMessage::is_fault)
    }

    fn restart(&mut self, line: u64) {
        self.recovery_began_at = None;
        if self.has_primary_fault() || self.secondary.is_some() {
            self.restarted_at.get_or_insert(line);
        }
    }

    /// A lost device needs no repair if its driver waited for it and got it back, as mlx5 does.
    fn end_recovery(&mut self, end: &Meaning) {
        self.recovery_began_at = None;
        let Some(KnownMessage { meaning, .. }) = &mut self.primary else { return };
        let began_recovery = meaning.phase.take() == Some(Phase::RecoveryBegins);
        if began_recovery && end.action.is_none() && matches!(meaning.fault, Some((EventReason::GpuLost, _))) {
            meaning.action = Some(Action::Watch);
            meaning.fault = None;
            meaning.explanation.push_str("; the driver then recovered it");
        }
    }

    fn count(&mut self, message: &KnownMessage) {
        self.count += 1;
        self.lines.extend(message.lines.iter().take(MOST_LINES.saturating_sub(self.lines.len())));
    }

    fn add_preamble(&mut self, preamble: &KnownMessage) {
        self.count(preamble);
        let has_details = preamble.host_problem().is_some() || preamble.text.contains("severity: ");
        if (has_details && self.detail.is_none()) || preamble.text.contains("severity: fatal") {
            self.detail = Some(format!("Line {} says: {}", preamble.line(), printable(&preamble.text, 400)));
        }
    }

    fn add(&mut self, message: KnownMessage) {
        let meaning = &message.meaning;
        match meaning.phase {
            Some(Phase::RecoveryBegins) => {
                self.recovery_began_at = Some(message.line());
                self.is_port_recovering = matches!(meaning.fault, Some((EventReason::PciError, _)));
            }
            Some(Phase::RecoveryEnds) => self.end_recovery(meaning),
            Some(Phase::DriverStarting) => self.is_starting_broken = true,
            Some(Phase::DriverStarted) if std::mem::take(&mut self.is_starting_broken) => return,
            Some(Phase::DriverStarted) => return self.restart(message.line()),
            None => {}
        }
        if meaning.action.is_none() {
            return;
        }
        self.count(&message);
        if message.is_fault() {
            self.restarted_at = None;
        }
        let is_secondary = message.is_fault() && meaning.flags.is_secondary;
        if is_secondary {
            self.first_secondary_line.get_or_insert(message.line());
        }
        let gravest = if is_secondary { &mut self.secondary } else { &mut self.primary };
        if gravest.as_ref().is_none_or(|gravest| gravest.rank() < message.rank()) {
            self.lines.extend(&message.lines);
            *gravest = Some(message);
        }
    }

    /// `culprit` is the other device that this device's secondary faults are blamed on.
    fn finding(self, device: Option<PciAddress>, culprit: Option<PciAddress>) -> Option<Finding> {
        let has_only_secondary_faults = self.secondary.is_some() && !self.has_primary_fault();
        let culprit = if has_only_secondary_faults { culprit } else { None };
        let gravest = self.secondary.into_iter().chain(self.primary).max_by_key(|message| message.meaning.action)?;
        let action = if culprit.is_some() { Action::Watch } else { gravest.meaning.action? };
        let restarted_at = if needs_repair(action) { self.restarted_at } else { None };
        let mut notes = Vec::new();
        notes.extend(self.detail);
        if let Some(culprit) = culprit {
            notes.push(format!("This is an echo of the fault of {culprit}, and does not blame this device."));
        }
        if gravest.meaning.reaches_below && device.is_some() && is_from_port(&gravest.text) {
            notes.push("This is a PCIe port: the message concerns the devices below it.".into());
        }
        if let Some(line) = self.recovery_began_at {
            notes.push(format!("A recovery begins at line {line}, and the log does not show its end."));
        }
        if let Some(line) = restarted_at {
            notes.push(format!("The driver started afresh at line {line}, so the fault may be over."));
        }
        let circumstance = if culprit.is_some() {
            Circumstance::BlamesAnother
        } else if self.recovery_began_at.is_some() {
            Circumstance::RecoveryUnfinished
        } else if restarted_at.is_some() {
            Circumstance::DriverRestarted
        } else {
            Circumstance::Ordinary
        };
        Some(Finding {
            device,
            action,
            advice: advice(action, &gravest, circumstance),
            blames_host: gravest.host_problem().is_some(),
            reason: gravest.meaning.explanation,
            signature: gravest.meaning.name,
            message: printable(&gravest.text, 400),
            lines: self.lines.into_iter().collect(),
            count: self.count,
            notes,
            host: None,
            file: None,
            quoted_from: None,
        })
    }
}

/// Ports and the devices below them log some errors in the same words, so only the driver tells them apart.
pub fn is_from_port(text: &str) -> bool {
    matches!(text.split(' ').next(), Some("pcieport" | "pciehp" | "dpc" | "aer"))
}

/// A primary fault, to which a message nearby that names no device may belong.
#[derive(Clone, Copy)]
struct LastFault {
    device: PciAddress,
    action: Option<Action>,
    line: u64,
}

/// What the log has said so far of one host's devices.
#[derive(Default)]
pub struct Host {
    /// The key `None` holds the messages that could be tied to no device.
    histories: BTreeMap<Option<PciAddress>, DeviceHistory>,
    last_fault: Option<LastFault>,
    correlator: Correlator<(Vec<u64>, String)>,
    /// Messages that wait for a later one to say which device they are about.
    preambles: VecDeque<KnownMessage>,
}

impl Host {
    pub fn knows(&self, device: Option<PciAddress>) -> bool {
        self.histories.contains_key(&device)
    }

    /// Notes that the host booted at `line`, which starts every driver afresh.
    pub fn boot(&mut self, line: u64) {
        self.end_boot();
        for history in self.histories.values_mut() {
            history.restart(line);
        }
        self.last_fault = None;
    }

    /// Settles the messages that are held back, once no later message can change their meaning.
    fn end_boot(&mut self) {
        std::mem::take(&mut self.correlator)
            .flush(|meaning, (lines, text)| self.assign(KnownMessage { meaning, lines, text }));
        for preamble in std::mem::take(&mut self.preambles) {
            self.histories.entry(None).or_default().add(preamble);
        }
    }

    pub fn add(&mut self, message: KnownMessage) {
        // Create the history now, so that `knows` counts the device even while the correlator holds the message back.
        self.histories.entry(message.meaning.address).or_default();
        let position = message.position();
        let mut correlator = std::mem::take(&mut self.correlator);
        correlator.push(message.meaning, position, (message.lines, message.text), |meaning, (lines, text)| {
            self.assign(KnownMessage { meaning, lines, text });
        });
        self.correlator = correlator;
    }

    /// Gives a message whose meaning is settled to its device.
    fn assign(&mut self, message: KnownMessage) {
        if message.is_preamble() {
            if self.preambles.len() == MOST_PREAMBLES
                && let Some(oldest) = self.preambles.pop_front()
            {
                self.histories.entry(None).or_default().add(oldest);
            }
            self.preambles.push_back(message);
            return;
        }
        let meaning = &message.meaning;
        let line = message.line();
        self.preambles.retain(|preamble| {
            let is_claimed = preamble.leads_up_to(&message);
            if is_claimed {
                self.histories.entry(meaning.address).or_default().add_preamble(preamble);
            }
            // A driver that starts without a file did not need it.
            let was_optional =
                meaning.phase == Some(Phase::DriverStarted) && preamble.meaning.address == meaning.address;
            !is_claimed && !was_optional
        });
        if meaning.reaches_below && meaning.phase == Some(Phase::RecoveryEnds) {
            for history in self.histories.values_mut().filter(|history| history.is_port_recovering) {
                history.recovery_began_at = None;
            }
        }
        if let Some(device) = meaning.address
            && message.is_fault()
            && !meaning.flags.is_secondary
        {
            self.last_fault = Some(LastFault { device, action: meaning.action, line });
        }
        let device = match (meaning.address, self.last_fault) {
            (None, Some(fault)) if message.is_fault() => {
                let is_near = line.abs_diff(fault.line) <= NEARBY_LINES;
                let is_no_graver = meaning.action <= fault.action;
                (is_near && is_no_graver).then_some(fault.device)
            }
            (address, _) => address,
        };
        self.histories.entry(device).or_default().add(message);
    }

    pub fn findings(mut self, origin: &Origin, file: Option<&str>) -> Vec<Finding> {
        self.end_boot();
        let first_by = |line: fn(&DeviceHistory) -> Option<u64>| {
            self.histories.iter().filter_map(|(device, history)| Some((line(history)?, (*device)?))).min()
        };
        // Secondary faults are blamed on the device with the first primary fault, or else the first secondary one.
        let culprit =
            first_by(|history| history.primary.as_ref().filter(|primary| primary.is_fault()).map(KnownMessage::line))
                .or_else(|| first_by(|history| history.first_secondary_line))
                .map(|(_, device)| device);
        let finding = |(device, history): (_, DeviceHistory)| {
            Some(Finding {
                host: origin.host.as_ref().map(|host| printable(host, 253)),
                quoted_from: origin.quoted_from.as_ref().map(|file| printable(file, 300)),
                file: file.map(Into::into),
                ..history.finding(device, culprit.filter(|&culprit| Some(culprit) != device))?
            })
        };
        self.histories.into_iter().filter_map(finding).collect()
    }
}

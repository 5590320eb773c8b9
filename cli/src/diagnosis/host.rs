//! Folds one host's messages into a finding for each device.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use defib_common::{PciAddress, resources::EventReason, text::printable};
use defib_signatures::{Action, Correlator, HostProblem, Meaning, Phase, Position, Role};

use super::{
    Finding,
    advice::{Sequel, advice},
};
use crate::log::Origin;

const MOST_LINES: usize = 1000;
/// A message that names no device is taken to be about a fault at most this many lines before it.
const NEARBY_LINES: u64 = 10;
const MOST_PREAMBLES: usize = 64;

#[derive(Clone)]
pub struct Sighting {
    pub meaning: Meaning,
    pub lines: Vec<u64>,
    pub text: String,
}

impl Sighting {
    fn line(&self) -> u64 {
        self.lines.first().copied().unwrap_or_default()
    }

    fn position(&self) -> Position {
        Position { line: self.line(), time: None }
    }

    fn is_fault(&self) -> bool {
        self.meaning.action > Some(Action::Watch)
    }

    /// What the host lacks, unless a site's rule makes a fault of this message all the same.
    pub fn host_problem(&self) -> Option<HostProblem> {
        match self.meaning.flags.role {
            Some(Role::HostProblem(problem) | Role::HostFailure(problem)) if !self.is_fault() => Some(problem),
            _ => None,
        }
    }

    /// For a line of a firmware-first error record, what all of its lines begin with: `{7}`, or nothing.
    fn firmware_record(&self) -> Option<&str> {
        let (number, _) = self.text.split_once("[Hardware Error]:")?;
        (!number.contains(' ')).then_some(number)
    }

    /// Whether it belongs to the device that a later message may name, and otherwise to the host.
    fn is_preamble(&self) -> bool {
        let is_host_problem = matches!(self.meaning.flags.role, Some(Role::HostProblem(_)));
        let is_record_header = self.meaning.address.is_none() && self.firmware_record().is_some();
        !self.is_fault() && (is_host_problem || (is_record_header && self.meaning.action.is_some()))
    }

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
    /// The first of its gravest messages, secondary faults aside.
    own: Option<Sighting>,
    secondary: Option<Sighting>,
    first_secondary_line: Option<u64>,
    lines: BTreeSet<u64>,
    count: u64,
    recovery_began_at: Option<u64>,
    /// Such a recovery's end is logged for the port, and a log does not say which port a device is below.
    is_port_recovering: bool,
    is_starting_broken: bool,
    restarted_at: Option<u64>,
    /// The earlier message that has the details: the missing file's name, or the severity of a firmware's record.
    detail: Option<String>,
}

impl DeviceHistory {
    fn has_own_fault(&self) -> bool {
        self.own.as_ref().is_some_and(Sighting::is_fault)
    }

    fn restart(&mut self, line: u64) {
        self.recovery_began_at = None;
        if self.has_own_fault() || self.secondary.is_some() {
            self.restarted_at.get_or_insert(line);
        }
    }

    /// A lost device needs no repair if its driver waited for it and got it back, as mlx5 does.
    fn end_recovery(&mut self, end: &Meaning) {
        self.recovery_began_at = None;
        let Some(Sighting { meaning, .. }) = &mut self.own else { return };
        let began_it = meaning.phase.take() == Some(Phase::RecoveryBegins);
        if began_it && end.action.is_none() && matches!(meaning.fault, Some((EventReason::GpuLost, _))) {
            meaning.action = Some(Action::Watch);
            meaning.fault = None;
            meaning.explanation.push_str("; the driver then recovered it");
        }
    }

    fn count(&mut self, sighting: &Sighting) {
        self.count += 1;
        self.lines.extend(sighting.lines.iter().take(MOST_LINES.saturating_sub(self.lines.len())));
    }

    fn add_preamble(&mut self, preamble: &Sighting) {
        self.count(preamble);
        let has_details = preamble.host_problem().is_some() || preamble.text.contains("severity: ");
        if (has_details && self.detail.is_none()) || preamble.text.contains("severity: fatal") {
            self.detail = Some(format!("Line {} says: {}", preamble.line(), printable(&preamble.text, 400)));
        }
    }

    fn add(&mut self, sighting: Sighting) {
        let meaning = &sighting.meaning;
        match meaning.phase {
            Some(Phase::RecoveryBegins) => {
                self.recovery_began_at = Some(sighting.line());
                self.is_port_recovering = matches!(meaning.fault, Some((EventReason::PciError, _)));
            }
            Some(Phase::RecoveryEnds) => self.end_recovery(meaning),
            Some(Phase::DriverStarting) => self.is_starting_broken = true,
            Some(Phase::DriverStarted) if std::mem::take(&mut self.is_starting_broken) => return,
            Some(Phase::DriverStarted) => return self.restart(sighting.line()),
            None => {}
        }
        if meaning.action.is_none() {
            return;
        }
        self.count(&sighting);
        if sighting.is_fault() {
            self.restarted_at = None;
        }
        let is_secondary = sighting.is_fault() && meaning.flags.is_secondary;
        if is_secondary {
            self.first_secondary_line.get_or_insert(sighting.line());
        }
        let lead = if is_secondary { &mut self.secondary } else { &mut self.own };
        if lead.as_ref().is_none_or(|lead| lead.rank() < sighting.rank()) {
            self.lines.extend(&sighting.lines);
            *lead = Some(sighting);
        }
    }

    /// `culprit` is the other device that its secondary faults are put down to.
    fn finding(self, device: Option<PciAddress>, culprit: Option<PciAddress>) -> Option<Finding> {
        let culprit = culprit.filter(|_| self.secondary.is_some() && !self.has_own_fault());
        let lead = self.secondary.into_iter().chain(self.own).max_by_key(|lead| lead.meaning.action)?;
        let action = if culprit.is_some() { Action::Watch } else { lead.meaning.action? };
        let restarted_at = self.restarted_at.filter(|_| action > Action::Watch);
        let notes = [
            self.detail,
            culprit
                .map(|culprit| format!("This is an echo of the fault of {culprit}, and does not blame this device.")),
            (lead.meaning.reaches_below && device.is_some() && is_from_port(&lead.text))
                .then(|| "This is a PCIe port: the message concerns the devices below it.".into()),
            self.recovery_began_at
                .map(|line| format!("A recovery begins at line {line}, and the log does not show its end.")),
            restarted_at.map(|line| format!("The driver started afresh at line {line}, so the fault may be over.")),
        ];
        let sequel = match (culprit, self.recovery_began_at, restarted_at) {
            (Some(_), ..) => Sequel::BlamesAnother,
            (_, Some(_), _) => Sequel::RecoveryUnfinished,
            (.., Some(_)) => Sequel::DriverRestarted,
            _ => Sequel::Nothing,
        };
        Some(Finding {
            device,
            action,
            advice: advice(action, &lead, sequel),
            blames_host: lead.host_problem().is_some(),
            reason: lead.meaning.explanation,
            signature: lead.meaning.name,
            message: printable(&lead.text, 400),
            lines: self.lines.into_iter().collect(),
            count: self.count,
            notes: notes.into_iter().flatten().collect(),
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

#[derive(Default)]
pub struct Host {
    histories: BTreeMap<Option<PciAddress>, DeviceHistory>,
    last_fault: Option<(PciAddress, Option<Action>, u64)>,
    correlator: Correlator<(Vec<u64>, String)>,
    /// Messages that wait for a later one to say which device they are about.
    preambles: VecDeque<Sighting>,
}

impl Host {
    pub fn knows(&self, device: Option<PciAddress>) -> bool {
        self.histories.contains_key(&device)
    }

    pub fn boot(&mut self, line: u64) {
        self.end_boot();
        self.histories.values_mut().for_each(|history| history.restart(line));
        self.last_fault = None;
    }

    /// No later message can change the meaning of those so far.
    fn end_boot(&mut self) {
        std::mem::take(&mut self.correlator)
            .flush(|meaning, (lines, text)| self.place(Sighting { meaning, lines, text }));
        for preamble in std::mem::take(&mut self.preambles) {
            self.histories.entry(None).or_default().add(preamble);
        }
    }

    pub fn add(&mut self, sighting: Sighting) {
        // So that `knows` counts its device, even while the message is held back.
        self.histories.entry(sighting.meaning.address).or_default();
        let position = sighting.position();
        let mut correlator = std::mem::take(&mut self.correlator);
        correlator.push(sighting.meaning, position, (sighting.lines, sighting.text), |meaning, (lines, text)| {
            self.place(Sighting { meaning, lines, text });
        });
        self.correlator = correlator;
    }

    /// Gives a message whose meaning is settled to its device.
    fn place(&mut self, sighting: Sighting) {
        if sighting.is_preamble() {
            if self.preambles.len() == MOST_PREAMBLES
                && let Some(oldest) = self.preambles.pop_front()
            {
                self.histories.entry(None).or_default().add(oldest);
            }
            self.preambles.push_back(sighting);
            return;
        }
        let (meaning, line) = (&sighting.meaning, sighting.line());
        self.preambles.retain(|preamble| {
            let is_claimed = preamble.leads_up_to(&sighting);
            if is_claimed {
                self.histories.entry(meaning.address).or_default().add_preamble(preamble);
            }
            // A driver that starts without a file did not need it.
            let was_optional =
                meaning.phase == Some(Phase::DriverStarted) && preamble.meaning.address == meaning.address;
            !is_claimed && !was_optional
        });
        if meaning.reaches_below && meaning.phase == Some(Phase::RecoveryEnds) {
            let waiting = self.histories.values_mut().filter(|history| history.is_port_recovering);
            waiting.for_each(|history| history.recovery_began_at = None);
        }
        if let Some(device) = meaning.address.filter(|_| sighting.is_fault() && !meaning.flags.is_secondary) {
            self.last_fault = Some((device, meaning.action, line));
        }
        let nearby = self.last_fault.filter(|&(_, action, at)| {
            sighting.is_fault() && action >= meaning.action && line.abs_diff(at) <= NEARBY_LINES
        });
        self.histories.entry(meaning.address.or(nearby.map(|(device, ..)| device))).or_default().add(sighting);
    }

    pub fn findings(mut self, origin: &Origin, file: Option<&str>) -> Vec<Finding> {
        self.end_boot();
        let first_by = |line: fn(&DeviceHistory) -> Option<u64>| {
            self.histories.iter().filter_map(|(device, history)| Some((line(history)?, (*device)?))).min()
        };
        let culprit = first_by(|history| history.own.as_ref().filter(|own| own.is_fault()).map(Sighting::line))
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

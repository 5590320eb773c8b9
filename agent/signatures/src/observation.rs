//! What the agent learns from the kernel's log and its uevents.

use defib_common::{PciAddress, resources::EventReason, text::printable};

use crate::{
    Correlator, Fault, Line, Meaning, Phase, Position, Record, Remedy, SignalFlags, Signatures, matching::prefix::Parts,
};

/// How much of a message is kept as evidence: enough for any driver's first sentences.
const EVIDENCE_LENGTH: usize = 400;

/// One message from the kernel about one function.
#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    pub address: PciAddress,
    /// Whether the message, when it comes from a port, concerns every device below that port.
    pub reaches_below: bool,
    /// Where the message was read, such as `kmsg` or `uevent`.
    pub source: &'static str,
    pub text: String,
    pub fault: Option<(EventReason, Remedy)>,
    pub phase: Option<Phase>,
    pub flags: SignalFlags,
}

impl Signal {
    pub fn as_fault(&self) -> Option<Fault> {
        self.fault.map(|(reason, remedy)| Fault { reason, remedy, text: self.text.clone() })
    }
}

#[derive(Debug, PartialEq)]
pub enum Observation {
    Signal(Signal),
    /// NVIDIA's driver has reported a fault without saying of which GPU.
    UnnamedGpuFault {
        fault: Fault,
        /// The driver also says this in the wake of a fault that it has reported with an Xid.
        is_secondary: bool,
    },
    /// A function was added or removed.
    Plugged(PciAddress),
    /// A driver or a device node came or went.
    Rebound,
    /// The kernel said something about a function that no signature knows. `message` is safe to show.
    Unknown {
        /// Absent for a message of NVIDIA's driver that names no GPU.
        address: Option<PciAddress>,
        message: String,
        /// From 0 for an emergency to 7 for debugging.
        severity: u8,
    },
    /// Messages were lost, so every device needs a fresh look.
    Gap,
}

impl Observation {
    /// Whether the PCI tree or a driver's binding may have changed.
    pub fn may_change_tree(&self) -> bool {
        !matches!(self, Self::Signal(_) | Self::UnnamedGpuFault { .. } | Self::Unknown { .. })
    }

    /// What the agent is told of a record whose meaning the correlator has settled.
    pub fn of_record(meaning: Meaning, record: &Record) -> Option<Self> {
        let Meaning { action, address, reaches_below, fault, phase, flags, .. } = meaning;
        if action.is_none() && phase.is_none() {
            return None;
        }
        let text = evidence(record);
        match (address, fault) {
            (Some(address), _) => {
                Some(Self::Signal(Signal { address, reaches_below, source: "kmsg", text, fault, phase, flags }))
            }
            (None, Some((reason, remedy))) if Parts::of(&record.text).is_from_nvidia() => {
                Some(Self::UnnamedGpuFault { fault: Fault { reason, remedy, text }, is_secondary: flags.is_secondary })
            }
            (None, _) => None,
        }
    }
}

impl Signatures {
    /// Adds to `found` what the agent is told of a record, and of any that `correlator` has held back for it.
    pub fn observe(&self, record: Record, correlator: &mut Correlator<Record>, found: &mut Vec<Observation>) {
        if !record.from_kernel {
            return;
        }
        let line = self.judge(&record.text);
        let named_address = match &line {
            Line::Known(Meaning { address, .. }) | Line::Unknown { address, .. } => *address,
            Line::Foreign => None,
        };
        if named_address.zip(record.device).is_some_and(|(named_address, device)| named_address != device) {
            return;
        }
        let address = named_address.or(record.device);
        let severity = record.severity;
        match line {
            Line::Known(meaning) => {
                let position = Position { line: record.sequence, time: record.time };
                let emit = |meaning, record| found.extend(Observation::of_record(meaning, &record));
                correlator.push(Meaning { address, ..meaning }, position, record, emit);
            }
            Line::Unknown { message, .. } => {
                found.push(Observation::Unknown { address, message: printable(&message, EVIDENCE_LENGTH), severity });
            }
            Line::Foreign if address.is_some() => {
                found.push(Observation::Unknown { address, message: evidence(&record), severity });
            }
            Line::Foreign => {}
        }
    }
}

fn evidence(record: &Record) -> String {
    printable(&String::from_utf8_lossy(&record.text), EVIDENCE_LENGTH)
}

//! The step to take about a finding.

use defib_common::PciAddress;
use defib_signatures::{Action, HostProblem, Remedy};

use super::host::{KnownMessage, is_from_port};

/// What the rest of the log adds to a finding's main message.
#[derive(PartialEq)]
pub enum Circumstance {
    Ordinary,
    /// The fault is a secondary one, caused by another device's.
    BlamesAnother,
    RecoveryUnfinished,
    DriverRestarted,
}

const FIND_WITH_SCAN: &str = "Find the card with `defib scan` on that host. ";

fn step(action: Action, device: &str) -> String {
    match action {
        Action::Watch => "No repair is called for. If it keeps coming, run `defib scan` on that host.".into(),
        Action::Inspect => "No reset cures this. Keep work off the card, and have the host looked at.".into(),
        Action::Reset => format!("Reset it: `defib repair {device}`, then `defib approve` the event."),
        Action::Reflash => {
            format!("Name its firmware in the plan, then reflash it: `defib repair {device} --as reflash`.")
        }
        Action::Reboot => format!("Drain and restart the host: `defib repair {device} --as reboot`."),
        Action::Replace => format!("Take it out of service and replace it, then run `defib replaced {device}`."),
    }
}

/// What to do about a finding that rests on no kernel message.
pub fn for_device(action: Action, device: Option<PciAddress>) -> String {
    match device {
        Some(device) => step(action, &device.to_string()),
        None => format!("{FIND_WITH_SCAN}{}", step(action, "DEVICE")),
    }
}

fn host_advice(problem: HostProblem) -> &'static str {
    match problem {
        HostProblem::Firmware => {
            "Mend the host, not the card: install the firmware files that go with this driver under /lib/firmware, \
             and in the initramfs if the driver loads from there. Then load the driver again."
        }
        HostProblem::Memory => {
            "Mend the host, not the card: free some memory, or look for BARs that the kernel could not assign \
             (above-4G decoding, a VM's MMIO window). Then load the driver again."
        }
        HostProblem::Driver => {
            "Mend the host, not the card: install a driver that supports this model. NVIDIA's open kernel modules and \
             its closed ones support different models."
        }
    }
}

/// The sentences that tell the user what to do about a finding, whose main message is `message`.
pub fn advice(action: Action, message: &KnownMessage, circumstance: Circumstance) -> String {
    if let Some(problem) = message.host_problem() {
        return host_advice(problem).into();
    }
    let (how_to_find, device) = match message.meaning.address {
        Some(port) if is_from_port(&message.text) => {
            (format!("Find the card with `lspci -t`, below {port}. "), "DEVICE".into())
        }
        Some(device) => (String::new(), device.to_string()),
        None => (FIND_WITH_SCAN.into(), "DEVICE".into()),
    };
    let needs_power_cycle = matches!(message.meaning.fault, Some((_, Remedy::PowerCycle)));
    let step = match action {
        Action::Watch if circumstance == Circumstance::BlamesAnother => {
            return "Deal with the other device first.".into();
        }
        Action::Watch if circumstance == Circumstance::RecoveryUnfinished => {
            format!("If `defib scan` on that host shows that it has not come back: `defib repair {device}`.")
        }
        Action::Watch => return step(action, &device),
        Action::Reset if needs_power_cycle => format!("Cycle its slot's power: `defib repair {device} --as slot`."),
        _ => step(action, &device),
    };
    let check = if circumstance == Circumstance::DriverRestarted {
        "See with `defib scan` whether it is still faulty. "
    } else {
        ""
    };
    format!("{check}{how_to_find}{step}")
}

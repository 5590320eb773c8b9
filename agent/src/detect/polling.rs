//! Probes each device from time to time, for the faults that come with no message: config space that reads all ones,
//! and survivability mode.

use std::time::Duration;

use defib_common::{
    PciAddress,
    resources::{AttemptResult, EventReason},
};
use jiff::Timestamp;

use super::{Depth, Fault, FaultDetector, SeenFault, faults::Source, probe};
use crate::{node_state::NodeState, pci::Function, state::Record};

/// How soon a device that read all ones is read again. A function reads all ones for a moment during a reset that
/// someone else makes, and PCIe gives it 100 ms to answer.
const REPROBE_DELAY: Duration = Duration::from_millis(250);

impl FaultDetector {
    pub(super) fn probe_all(&mut self, node: &mut NodeState, now: Timestamp) {
        for address in node.devices.addresses() {
            self.probe(node, address, Depth::Thorough, now);
        }
    }

    /// When `probe_due` next has something to do, on the host's steady clock.
    pub fn next_probe(&self) -> Option<Duration> {
        self.monitors.values().flat_map(|monitor| [Some(monitor.next_probe), monitor.recovering_until]).flatten().min()
    }

    /// Probes the devices whose check is due, and those whose driver has run out of time to recover them.
    pub fn probe_due(&mut self, node: &mut NodeState, now: Timestamp) {
        let clock = node.clock();
        let mut has_woken = false;
        for address in node.devices.addresses() {
            let monitor = self.monitor(address);
            if monitor.recovering_until.take_if(|until| clock >= *until).is_some() {
                self.give_up_on_recovery(node, address, now);
                self.probe(node, address, Depth::Thorough, now);
            } else if clock >= monitor.next_probe {
                self.probe(node, address, Depth::Quick, now);
            } else {
                continue;
            }
            has_woken |= self.can_now_be_identified(node, address);
        }
        if has_woken {
            self.survey(node, now);
        }
    }

    /// Whether a card whose serial number is still unread is now awake and answering. The number is in config space,
    /// which is not read while the card sleeps.
    fn can_now_be_identified(&self, node: &NodeState, address: PciAddress) -> bool {
        let is_unidentified =
            node.devices.get(address).is_some_and(|device| device.info.present && !device.info.identified);
        let answers =
            self.monitors.get(&address).is_some_and(|monitor| monitor.fault.is_none() && monitor.unreadable.is_none());
        is_unidentified && answers && Function::is_awake(&*node.setup.host, address)
    }

    /// Probes the card of a repair whose success has had to wait for the journal. A fault counts as a relapse.
    pub fn probe_repaired_card(&mut self, node: &NodeState, result: AttemptResult) {
        let Some(address) = node.repair.as_ref().and_then(Record::address) else { return };
        if result != AttemptResult::Succeeded || self.is_recovering(address) {
            return;
        }
        let host = &*node.setup.host;
        let found = match Function::at(host, address) {
            Some(function) => probe(host, &function, Depth::Thorough),
            None => Ok(Some(left_the_tree(address))),
        };
        if let Ok(Some(fault)) = found {
            self.note_relapse(node, address, SeenFault { text: fault.text, is_own: true });
        }
    }

    /// Probes the device as if it never had been, so that a fault that is known already counts as new.
    pub fn probe_afresh(&mut self, node: &mut NodeState, address: PciAddress, now: Timestamp) {
        self.monitor(address).fault = None;
        self.probe(node, address, Depth::Thorough, now);
    }

    /// Probes one device, records any fault that it shows, and schedules its next probe.
    pub fn probe(&mut self, node: &mut NodeState, address: PciAddress, depth: Depth, now: Timestamp) {
        let clock = node.clock();
        let interval = node.policy_or_default(address).health.check_interval_seconds;
        let Some(device) = node.devices.get(address) else { return };
        let is_present = device.info.present;
        let dismissed = device.dismissed;
        let monitor = self.monitor(address);
        monitor.next_probe = clock + Duration::from_secs(interval.max(1).into());
        if node.is_taken_down(address) || (is_present && monitor.recovering_until.is_some()) {
            return;
        }
        let found = if is_present {
            // A shallower probe could miss the dismissed fault, which would then count as cleared.
            let depth = if dismissed.is_some() { Depth::Thorough } else { depth };
            probe(&*node.setup.host, &device.info.function, depth)
        } else {
            Ok(Some(left_the_tree(address)))
        };
        monitor.unreadable = found.as_ref().err().map(ToString::to_string);
        let Ok(fault) = found else { return };
        let reason = fault.as_ref().map(|fault| fault.reason);

        let was_suspect = monitor.is_suspect;
        monitor.is_suspect = is_present && reason == Some(EventReason::GpuLost);
        if monitor.is_suspect && !was_suspect {
            monitor.next_probe = clock + REPROBE_DELAY;
            return;
        }
        let has_changed = monitor.fault != fault;
        monitor.fault = fault.clone();
        if dismissed.is_some() && dismissed == reason {
            return;
        }
        node.devices.set_dismissed(address, None);
        if let Some(fault) = fault
            && (has_changed || node.events.open_for(address).is_none())
        {
            self.record_fault(node, address, Source::PROBE, &fault, now);
        }
    }
}

fn left_the_tree(address: PciAddress) -> Fault {
    Fault::lost(format!("{address} has left the PCI tree"))
}

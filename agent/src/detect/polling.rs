//! Probes each device from time to time, for what comes with no message: all ones, and survivability mode.

use std::time::Duration;

use defib_common::{PciAddress, resources::EventReason};
use jiff::Timestamp;

use super::{Depth, Fault, FaultDetector, faults::Source, probe};
use crate::{node_state::NodeState, pci::Function};

/// A function reads all ones for a moment during a reset that someone else makes. PCIe gives it 100 ms to answer.
const SECOND_LOOK: Duration = Duration::from_millis(250);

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

    pub fn probe_due(&mut self, node: &mut NodeState, now: Timestamp) {
        let clock = node.clock();
        let mut has_woken = false;
        for address in node.devices.addresses() {
            let monitor = self.monitor(address);
            if monitor.recovering_until.take_if(|until| clock >= *until).is_some() {
                self.give_up_on_recovery(node, address, now);
                self.probe(node, address, Depth::Thorough, now);
            } else if clock >= monitor.next_probe {
                self.probe(node, address, Depth::Glance, now);
            } else {
                continue;
            }
            has_woken |= self.can_now_be_identified(node, address);
        }
        if has_woken {
            self.survey(node, now);
        }
    }

    /// A card's serial number is in its config space, which is not read while it sleeps.
    fn can_now_be_identified(&self, node: &NodeState, address: PciAddress) -> bool {
        node.devices.get(address).is_some_and(|device| device.info.present && !device.info.identified)
            && self
                .monitors
                .get(&address)
                .is_some_and(|monitor| monitor.fault.is_none() && monitor.unreadable.is_none())
            && Function::is_awake(&*node.setup.host, address)
    }

    /// Probes the device as if it never had been, so that a fault that is known already counts as new.
    pub fn probe_afresh(&mut self, node: &mut NodeState, address: PciAddress, now: Timestamp) {
        self.monitor(address).fault = None;
        self.probe(node, address, Depth::Thorough, now);
    }

    pub fn probe(&mut self, node: &mut NodeState, address: PciAddress, depth: Depth, now: Timestamp) {
        let clock = node.clock();
        let interval = node.policy_or_default(address).health.check_interval_seconds;
        let Some(device) = node.devices.get(address) else { return };
        let (is_present, dismissed) = (device.info.present, device.dismissed);
        let monitor = self.monitor(address);
        monitor.next_probe = clock + Duration::from_secs(interval.max(1).into());
        if node.is_taken_down(address) || (is_present && monitor.recovering_until.is_some()) {
            return;
        }
        let found = if is_present {
            probe(&*node.setup.host, &device.info.function, if dismissed.is_some() { Depth::Thorough } else { depth })
        } else {
            Ok(Some(Fault::lost(format!("{address} has left the PCI tree"))))
        };
        monitor.unreadable = found.as_ref().err().map(ToString::to_string);
        let Ok(fault) = found else { return };
        let reason = fault.as_ref().map(|fault| fault.reason);

        let was_suspect = monitor.is_suspect;
        monitor.is_suspect = is_present && reason == Some(EventReason::GpuLost);
        if monitor.is_suspect && !was_suspect {
            monitor.next_probe = clock + SECOND_LOOK;
            return;
        }
        let is_news = monitor.fault != fault;
        monitor.fault = fault.clone();
        if dismissed.is_some() && dismissed == reason {
            return;
        }
        node.devices.set_dismissed(address, None);
        if let Some(fault) = fault
            && (is_news || node.events.open_for(address).is_none())
        {
            self.record_fault(node, address, Source::PROBE, &fault, now);
        }
    }
}

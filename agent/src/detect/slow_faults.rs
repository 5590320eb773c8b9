//! Samples the cards' counters and sensors from time to time, in the background, and keeps each card's `Degradation` up
//! to date.

use std::time::Duration;

use defib_common::{PciAddress, resources::HealthChecks, text::listed};

use super::{Degradation, FaultDetector, HealthSample, Phase, Role, Signal, Symptom};
use crate::{background::Report, node_state::NodeState, vendor};

/// Asking a driver costs far more than a read of config space, so a sample is taken only at every sixth check.
const CHECKS_PER_SAMPLE: u64 = 6;

impl FaultDetector {
    /// Starts a background job for each card whose sample is due.
    pub fn sample_due(&mut self, node: &NodeState) {
        if node.repair.is_some() || !node.spec.are_rollouts_known {
            return;
        }
        let clock = node.clock();
        for device in node.devices.present() {
            let address = device.info.address();
            let monitor = self.monitor(address);
            // A driver that never answers costs one thread, and holds up no other card.
            let is_busy = monitor.sampling.is_some() || monitor.recovering_until.is_some();
            if clock < monitor.next_sample || is_busy || node.events.has_fault(address) {
                continue;
            }
            let interval = node.policy_of(address).map(|named| named.policy.health.check_interval_seconds);
            let interval = interval.unwrap_or(HealthChecks::default().check_interval_seconds);
            monitor.next_sample = clock + Duration::from_secs(CHECKS_PER_SAMPLE * u64::from(interval));
            let host = node.setup.host.clone();
            let info = device.info.clone();
            monitor.sampling = node.setup.background.start("sample", move |_| HealthSample::read(&*host, &info)).ok();
        }
    }

    pub(super) fn receive_sample(&mut self, node: &mut NodeState, report: &mut Report) {
        let mut monitors = self.monitors.iter();
        let opened = monitors.find_map(|(address, monitor)| Some((*address, monitor.sampling.as_ref()?.open(report)?)));
        let Some((address, sample)) = opened else { return };
        self.monitor(address).sampling = None;
        let Some(device) = node.devices.get(address) else { return };
        // A link that is being reset says nothing of the card.
        if node.repair.is_some() {
            return;
        }
        let narrows_by_itself =
            vendor::of(&device.info.function.ids).is_some_and(|vendor| vendor.narrows_link_when_idle());
        let widest_link = if narrows_by_itself { None } else { device.widest_link.max(sample.link_width) };
        node.devices.set_widest_link(address, widest_link);
        let limits = node.policy_or_default(address).health;
        let before = self.symptoms(address);
        self.monitor(address).degradation.follow(sample, widest_link, &limits, node.clock());
        self.log_degradation(address, before);
        self.has_degradation_changed = true;
    }

    /// Applies a kernel message that gives the device a symptom or clears one. Returns whether its symptoms have
    /// changed.
    pub(super) fn update_degradation(&mut self, node: &NodeState, address: PciAddress, signal: &Signal) -> bool {
        let before = self.symptoms(address);
        let clock = node.clock();
        // A message from before the agent started may be of any age, and a repair causes errors of its own.
        let is_fresh = !self.is_catching_up && !node.is_taken_down(address);
        let monitor = self.monitor(address);
        match (signal.flags.role, signal.phase) {
            (Some(Role::HostFailure(problem)), _) => {
                monitor.degradation.note_host_failure(problem, signal.phase, clock)
            }
            (Some(Role::UnrecoveredNonFatalPciError), _) if is_fresh => monitor.degradation.note_non_fatal_error(clock),
            (_, Some(Phase::DriverStarted)) if !monitor.starts_broken => {
                monitor.degradation.set(Symptom::HostSetup, None)
            }
            _ => return false,
        }
        let has_changed = self.log_degradation(address, before);
        self.has_degradation_changed |= has_changed;
        has_changed
    }

    /// Logs the device's symptoms if they differ from `before`, and returns whether they do.
    fn log_degradation(&self, address: PciAddress, before: Option<String>) -> bool {
        let symptoms = self.symptoms(address);
        if symptoms == before {
            return false;
        }
        match symptoms {
            Some(why) => tracing::warn!(device = %address, "{address} is degraded: {why}"),
            None => tracing::info!(device = %address, "{address} is no longer degraded"),
        }
        true
    }

    /// Forgets the counters and symptoms at an address where one card has taken another's place.
    pub fn reset_degradation(&mut self, address: PciAddress) {
        self.monitor(address).degradation = Degradation::default();
    }

    /// Every device's counters and symptoms, if any has been updated since the last call.
    pub fn take_degradations(&mut self) -> Option<Vec<(PciAddress, Degradation)>> {
        if !std::mem::take(&mut self.has_degradation_changed) {
            return None;
        }
        Some(self.monitors.iter().map(|(address, monitor)| (*address, monitor.degradation.clone())).collect())
    }

    /// Why the device is degraded, if it is.
    pub(super) fn symptoms(&self, address: PciAddress) -> Option<String> {
        let symptoms = &self.monitors.get(&address)?.degradation.symptoms;
        (!symptoms.is_empty()).then(|| listed(symptoms.values()))
    }
}

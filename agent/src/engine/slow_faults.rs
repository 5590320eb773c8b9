//! Has the cards' counters and sensors read from time to time, on other threads, and keeps what they add up to.

use std::time::Duration;

use defib_common::{PciAddress, resources::HealthChecks, text::listed};

use super::{Engine, Report};
use crate::{
    detect::{HealthSample, Phase, Role, Signal},
    events::Symptom,
    threads, vendor,
};

/// Asking a driver costs far more than a look at config space, so it is done at every sixth check.
const CHECKS_PER_SAMPLE: u64 = 6;

impl Engine {
    pub(super) fn sample_due(&mut self) {
        if self.state.repair.is_some() || self.updates.is_none() {
            return;
        }
        let clock = self.setup.host.elapsed();
        for address in self.addresses() {
            let interval = self.policy_of(address).map_or(HealthChecks::default().check_interval_seconds, |named| {
                named.policy.health.check_interval_seconds
            });
            let is_well = self.state.open_event(address).is_none_or(|tracked| tracked.remedy.is_none());
            let (Some(device), Some(monitor)) = (self.state.devices.get(&address), self.monitors.get_mut(&address))
            else {
                continue;
            };
            // A driver that never answers costs one thread, and holds up no other card.
            if clock < monitor.next_sample
                || monitor.is_being_sampled
                || monitor.recovering_until.is_some()
                || !is_well
                || !device.info.present
            {
                continue;
            }
            monitor.next_sample = clock + Duration::from_secs(CHECKS_PER_SAMPLE * u64::from(interval));
            let (host, reporter, device) = (self.setup.host.clone(), self.setup.reporter.clone(), device.info.clone());
            let work = move || reporter(Report::Sampled(address, HealthSample::read(&*host, &device)));
            monitor.is_being_sampled = threads::spawn("vitals", work).is_ok();
        }
    }

    pub(super) fn take_sample(&mut self, address: PciAddress, sample: HealthSample) {
        let (limits, before) = (self.policy_or_default(Some(address)).health, self.degradation(address));
        let (Some(device), Some(monitor)) = (self.state.devices.get_mut(&address), self.monitors.get_mut(&address))
        else {
            return;
        };
        monitor.is_being_sampled = false;
        // A link that is being reset says nothing of the card.
        if self.state.repair.is_some() {
            return;
        }
        let is_steady = !vendor::of(&device.info.function.ids).is_some_and(|vendor| vendor.narrows_link_when_idle());
        device.widest_link = device.widest_link.max(sample.link_width).filter(|_| is_steady);
        monitor.degradation.follow(sample, device.widest_link, &limits, self.setup.host.elapsed());
        self.log_degradation(address, before);
        self.publish_degradation();
    }

    /// For the kernel messages that degrade a device, or end that. Returns whether its health has changed.
    pub(super) fn update_degradation(&mut self, address: PciAddress, signal: &Signal) -> bool {
        let (before, clock) = (self.degradation(address), self.setup.host.elapsed());
        // A message from before the agent started may be of any age, and a repair causes errors of its own.
        let is_fresh = !self.is_catching_up && !self.state.is_in_hand(address);
        let monitor = self.monitors.entry(address).or_default();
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
        if has_changed {
            self.publish_degradation();
        }
        has_changed
    }

    /// Returns whether it differs from `before`.
    fn log_degradation(&self, address: PciAddress, before: Option<String>) -> bool {
        match self.degradation(address) {
            now if now == before => return false,
            Some(why) => tracing::warn!(device = %address, "{address} is degraded: {why}"),
            None => tracing::info!(device = %address, "{address} is no longer degraded"),
        }
        true
    }

    pub(super) fn publish_degradation(&self) {
        self.setup.metrics.set_degradation(
            self.monitors.iter().map(|(address, monitor)| (*address, monitor.degradation.clone())).collect(),
        );
    }

    pub(super) fn degradation(&self, address: PciAddress) -> Option<String> {
        let symptoms = &self.monitors.get(&address)?.degradation.symptoms;
        (!symptoms.is_empty()).then(|| listed(symptoms.values()))
    }
}

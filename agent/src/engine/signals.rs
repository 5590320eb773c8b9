//! Turns what the kernel says into events: many signals of one fault make one.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{PciAddress, resources::EventReason};
use jiff::Timestamp;

use super::Engine;
use crate::{
    detect::{
        Depth, Fault, Observation, Phase, Relevance, Role, Signal, {self},
    },
    events::TrackedEvent,
};

/// The kernel waits 60 s for a device after a reset of its own, and a driver's recovery takes less.
const RECOVERY_LIMIT: Duration = Duration::from_secs(75);
/// How far back, and how many, harmless messages count as the lead-up to a fault.
const LEAD_UP: Duration = Duration::from_secs(60);
const LEAD_UP_LENGTH: usize = 6;

impl Engine {
    /// Reads what is new. Returns whether there is anything to tell.
    pub fn listen(&mut self, now: Timestamp) -> bool {
        let observations = self.listener.read();
        self.absorb(observations, now)
    }

    /// Reads all that the kernel has said up to this moment.
    pub(super) fn catch_up(&mut self, now: Timestamp) {
        let observations = self.listener.catch_up();
        self.absorb(observations, now);
    }

    /// With no cursor to go by, the log may hold errors from weeks ago that the card has long outlived.
    pub(super) fn read_backlog(&mut self, has_no_cursor: bool, now: Timestamp) {
        let backlog = self.listener.catch_up();
        for address in self.addresses() {
            let Some(device) = self.state.devices.get(&address) else { continue };
            let signals: Vec<_> = match self.state.is_in_hand(address) {
                true => signals_about(&backlog)
                    .filter(|signal| signal.relevance_to(&device.info) == Some(Relevance::Direct))
                    .collect(),
                false => detect::still_standing(&backlog, &device.info),
            };
            let logs_its_cure = matches!(device.info.last_driver.as_deref(), Some("xe" | "i915"));
            let was_open = self.state.open_event(address).is_some();
            signals.into_iter().for_each(|signal| _ = self.on_signal(address, signal, now));
            // xe and i915 stay wedged until they restart, which the log would show. Other cures leave no line.
            if let Some(tracked) = self.state.open_event_mut(address)
                && has_no_cursor
                && !was_open
                && (tracked.event.reason == EventReason::PciError || !logs_its_cure)
            {
                tracked.unconfirmed =
                    Some("the error is from before the agent first ran, and the card may have worked since".into());
            }
        }
        for observation in &backlog {
            if let Observation::UnnamedGpuFault { fault, is_secondary } = observation {
                self.on_unnamed_gpu_fault(fault, *is_secondary);
            }
        }
        // What a host has said before the agent first ran is all that it can learn from.
        self.mine_all(&backlog, has_no_cursor, now);
        if backlog.iter().any(Observation::may_change_tree) {
            self.survey(now);
        }
    }

    fn absorb(&mut self, observations: Vec<Observation>, now: Timestamp) -> bool {
        let mut to_probe = BTreeMap::new();
        let mut is_news = false;
        for observation in &observations {
            match observation {
                Observation::Gap => {
                    to_probe.extend(self.addresses().into_iter().map(|address| (address, Depth::Thorough)))
                }
                Observation::Plugged(address) => self.replugged(*address),
                Observation::UnnamedGpuFault { fault, is_secondary } => self.on_unnamed_gpu_fault(fault, *is_secondary),
                Observation::Rebound | Observation::Signal(_) | Observation::Unknown { .. } => {}
            }
        }
        let is_deferred = |observation: &Observation| match observation {
            Observation::Rebound => self.is_card_down(),
            Observation::Plugged(address) => self.state.is_in_hand(*address),
            _ => false,
        };
        let (deferred, pressing): (Vec<_>, Vec<_>) = observations
            .iter()
            .filter(|observation| observation.may_change_tree())
            .partition(|found| is_deferred(found));
        self.is_survey_due |= !deferred.is_empty();
        // First, since a signal may be about a card that has only just appeared.
        if !pressing.is_empty() {
            let before = self.state.devices.clone();
            self.survey(now);
            let changed = self.state.devices.iter().filter(|(address, device)| before.get(address) != Some(device));
            changed.for_each(|(address, _)| _ = to_probe.entry(*address).or_insert(Depth::Glance));
            is_news = true;
        }
        is_news |= self.mine_all(&observations, false, now);
        for signal in signals_about(&observations) {
            let concerned = self
                .state
                .devices
                .values()
                .filter_map(|device| Some((device.info.address(), signal.relevance_to(&device.info)?)));
            for (address, relevance) in concerned.collect::<Vec<_>>() {
                is_news |= match relevance {
                    Relevance::Direct => self.on_signal(address, signal, now),
                    Relevance::Incidental => self.add_evidence(address, signal, now),
                };
                // A recovery that ends with no fault proves nothing. In a debug mode xe says that it needs none, and
                // stays wedged; and the kernel may have reset the link after a PCIe error that was not fatal.
                let claims_recovery = signal.fault.is_none() && signal.phase == Some(Phase::RecoveryEnds);
                let has_pci_error =
                    self.state.open_event(address).is_some_and(|tracked| tracked.event.reason == EventReason::PciError);
                let depth = to_probe.entry(address).or_insert(Depth::Glance);
                if claims_recovery && !has_pci_error {
                    *depth = Depth::Thorough;
                }
            }
        }
        for (address, depth) in to_probe {
            let finding = |engine: &Self| {
                engine.monitors.get(&address).map(|monitor| (monitor.fault.clone(), monitor.is_suspect))
            };
            let before = finding(self);
            self.probe(address, depth, now);
            is_news |= finding(self) != before;
        }
        is_news
    }

    fn replugged(&mut self, address: PciAddress) {
        let was_lost =
            self.state.open_event(address).is_some_and(|tracked| tracked.event.reason == EventReason::GpuLost);
        let is_in_hand = self.state.is_in_hand(address);
        if let Some(device) = self.state.devices.get_mut(&address) {
            device.info.identified = false;
            device.recheck |= was_lost && !is_in_hand;
        }
    }

    fn on_signal(&mut self, address: PciAddress, signal: &Signal, now: Timestamp) -> bool {
        // The host is to blame, so there is no event. But a repair that ends like this has not brought the card back.
        let fails_repair = matches!(signal.flags.role, Some(Role::HostFailure(_)))
            && self.relapse(address, &Fault::wedged(&signal.text));
        let degrades = self.update_degradation(address, signal);
        self.apply_signal(address, signal, now) || fails_repair || degrades
    }

    fn apply_signal(&mut self, address: PciAddress, signal: &Signal, now: Timestamp) -> bool {
        if self.state.is_in_hand(address) {
            // Messages caused by a repair belong to it, until the card is on its way back.
            let is_listening = self.state.repair.as_ref().is_some_and(|record| record.progress.listening);
            let is_target = self.state.repair.as_ref().is_some_and(|record| record.address() == Some(address));
            match signal.as_fault().filter(|_| is_listening) {
                Some(fault) => return self.record_fault(address, signal.source, &fault, now),
                None if is_target || signal.phase != Some(Phase::DriverStarted) => {
                    return self.add_evidence(address, signal, now);
                }
                None => {}
            }
        }
        let clock = self.setup.host.elapsed();
        let allowed = self.policy_of(address).and_then(|named| named.policy.timeouts.recovery_seconds);
        let monitor = self.monitors.entry(address).or_default();
        let was_recovering = monitor.recovering_until.is_some();
        let mut started_afresh = false;
        match signal.phase {
            Some(Phase::RecoveryBegins) if was_recovering => {}
            Some(Phase::RecoveryBegins) => {
                let limit = allowed
                    .or(signal.flags.recovery_seconds)
                    .map_or(RECOVERY_LIMIT, |seconds| Duration::from_secs(seconds.into()));
                (monitor.recovering_until, monitor.overruns_at_recovery) =
                    (Some(clock + limit), Some(self.listener.overruns()));
                self.state
                    .devices
                    .entry(address)
                    .and_modify(|device| device.recovery = Some((signal.text.clone(), limit)));
            }
            Some(Phase::RecoveryEnds) => monitor.recovering_until = None,
            Some(Phase::DriverStarting) => monitor.starts_broken = true,
            Some(Phase::DriverStarted) => {
                monitor.recovering_until = None;
                started_afresh = !std::mem::take(&mut monitor.starts_broken);
            }
            None => {}
        }
        monitor.degradation.engine_resets.add((signal.flags.is_engine_reset && !self.is_catching_up).into(), clock);
        let changed = started_afresh || was_recovering != monitor.recovering_until.is_some();
        if let Some(device) = self.state.devices.get_mut(&address) {
            device.recovery.take_if(|_| monitor.recovering_until.is_none());
            device.recheck = (device.recheck || started_afresh) && signal.fault.is_none();
            device.dismissed = device.dismissed.filter(|_| signal.fault.is_none());
        }
        match signal.as_fault() {
            Some(fault) if signal.flags.is_secondary => {
                self.record_secondary_fault(address, signal.source, &fault, now) || changed
            }
            Some(fault) => self.record_fault(address, signal.source, &fault, now) || changed,
            None => self.add_evidence(address, signal, now) || (changed && self.state.open_event(address).is_some()),
        }
    }

    /// Keeps a message that is no fault as evidence, in case there is one.
    pub(super) fn add_evidence(&mut self, address: PciAddress, signal: &Signal, now: Timestamp) -> bool {
        if let Some(tracked) = self.state.open_event_mut(address) {
            return tracked.add_evidence(signal.source, &signal.text, now);
        }
        if signal.phase != Some(Phase::DriverStarted) {
            let recent = &mut self.monitors.entry(address).or_default().recent;
            recent.push_back((self.setup.host.elapsed(), signal.clone()));
            recent.drain(..recent.len().saturating_sub(LEAD_UP_LENGTH));
        }
        false
    }

    /// A driver always says how its recovery has ended, so silence is a fault, unless its last word may have been lost.
    pub(super) fn give_up_on_recovery(&mut self, address: PciAddress, now: Timestamp) {
        let Some((beginning, _)) = self.state.devices.get_mut(&address).and_then(|device| device.recovery.take())
        else {
            return;
        };
        let overruns = self.monitors.get_mut(&address).and_then(|monitor| monitor.overruns_at_recovery.take());
        let was_deaf = overruns.as_ref().is_some_and(|then| then.is_err() || *then != self.listener.overruns());
        let is_known = self.state.open_event(address).is_some_and(|tracked| tracked.remedy.is_some());
        if was_deaf || is_known || self.state.is_in_hand(address) {
            return;
        }
        self.record_fault(
            address,
            "agent",
            &Fault::wedged(format!("a recovery has not ended in time; it began with: {beginning}")),
            now,
        );
        if let Some(tracked) = self.state.open_event_mut(address).filter(|_| overruns.is_none()) {
            tracked.unconfirmed = Some("the agent restarted during the recovery, and may have missed its end".into());
        }
    }

    /// For a fault that is certainly the device's own. Returns whether that is news.
    pub(super) fn record_fault(&mut self, address: PciAddress, source: &str, fault: &Fault, now: Timestamp) -> bool {
        let severity = |engine: &Self| {
            engine.state.open_event(address).map(|tracked| (tracked.remedy, tracked.event.reason, tracked.is_secondary))
        };
        let (before, is_live) = (severity(self), !self.is_catching_up && source != "taint");
        let is_news = self.open_or_update(address, source, fault, now);
        if severity(self) != before || before.is_some_and(|(.., is_secondary)| is_secondary) {
            self.absorb_secondary_events(address, now);
        }
        if let Some(tracked) =
            self.state.open_event_mut(address).filter(|tracked| is_live && Some(fault.remedy) >= tracked.remedy)
        {
            tracked.unconfirmed = None;
        }
        is_news
    }

    /// Adds a fault to the device's open event, raising one if there is none.
    pub(super) fn open_or_update(&mut self, address: PciAddress, source: &str, fault: &Fault, now: Timestamp) -> bool {
        let clock = self.setup.host.elapsed();
        if self.state.open_event(address).is_none() {
            let mut tracked = TrackedEvent::open(&self.setup.node_name, Some(address), fault.reason, now);
            let recent = std::mem::take(&mut self.monitors.entry(address).or_default().recent);
            for (_, signal) in recent.iter().filter(|(time, _)| clock - *time < LEAD_UP) {
                tracked.add_evidence(signal.source, &signal.text, now);
            }
            self.state.events.push(tracked);
            self.state.devices.entry(address).and_modify(|device| device.recheck = false);
        }
        let relapsed = self.relapse(address, fault);
        let Some(tracked) = self.state.open_event_mut(address) else { return false };
        let worsened = tracked.worsen(fault);
        self.options_are_stale |= worsened;
        // A card that repeats itself for days must not go on taking the blame for others' faults.
        self.monitors
            .entry(address)
            .and_modify(|monitor| monitor.last_fault = worsened.then_some(clock).or(monitor.last_fault));
        tracked.add_evidence(source, &fault.text, now) || worsened || relapsed
    }
}

fn signals_about(observations: &[Observation]) -> impl Iterator<Item = &Signal> {
    observations.iter().filter_map(|observation| match observation {
        Observation::Signal(signal) => Some(signal),
        _ => None,
    })
}

//! Applies what the kernel says to the devices that it concerns.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{PciAddress, resources::EventReason};
use jiff::Timestamp;

use super::{
    Depth, Fault, FaultDetector, Observation, Phase, Relevance, Role, SeenFault, Signal, faults::Source,
    signals_since_driver_start, unknown_messages::Mode,
};
use crate::{events::EventChange, node_state::NodeState, pci::Method};

/// How long a recovery may take, unless the plan or the signature says otherwise. The kernel waits 60 s for a device
/// after a reset of its own, and a driver's recovery takes less.
const RECOVERY_LIMIT: Duration = Duration::from_secs(75);

impl FaultDetector {
    /// Reads one batch of new messages. Returns whether there is anything to publish.
    pub fn listen(&mut self, node: &mut NodeState, now: Timestamp) -> bool {
        let observations = self.listener.read();
        self.on_observations(node, &observations, now)
    }

    /// Reads all that the kernel has said up to this moment.
    pub fn catch_up(&mut self, node: &mut NodeState, now: Timestamp) {
        let observations = self.listener.catch_up();
        self.on_observations(node, &observations, now);
    }

    /// Applies the messages that were logged while no agent ran. With no cursor to go by, the log may hold errors from
    /// weeks ago that the card has long outlived, so events that rest on those are marked unconfirmed.
    pub(super) fn read_backlog(&mut self, node: &mut NodeState, has_no_cursor: bool, now: Timestamp) {
        let backlog = self.listener.catch_up();
        for address in node.devices.addresses() {
            let Some(device) = node.devices.get(address) else { continue };
            let signals = if node.is_taken_down(address) {
                signals_in(&backlog)
                    .filter(|signal| Relevance::of(signal, &device.info) == Some(Relevance::Direct))
                    .collect()
            } else {
                signals_since_driver_start(&backlog, &device.info)
            };
            // xe and i915 stay wedged until they restart, which the log would show. Other cures leave no line.
            let logs_its_cure = matches!(device.info.last_driver.as_deref(), Some("xe" | "i915"));
            let was_open = node.events.open_for(address).is_some();
            for signal in signals {
                self.on_signal(node, address, signal, now);
            }
            if has_no_cursor && !was_open && (has_reason(node, address, EventReason::PciError) || !logs_its_cure) {
                let why = "the error is from before the agent first ran, and the card may have worked since";
                node.events.apply(address, EventChange::MarkUnconfirmed(why), now);
            }
        }
        for observation in &backlog {
            if let Observation::UnnamedGpuFault { fault, is_secondary } = observation {
                self.on_unnamed_gpu_fault(node, fault, *is_secondary);
            }
        }
        // The messages from before the agent first ran are all that it has to learn from, so none of them is reported.
        let mode = if has_no_cursor { Mode::Learn } else { Mode::Report };
        self.note_unknown_messages(node, &backlog, mode, now);
        if backlog.iter().any(Observation::may_change_tree) {
            self.survey(node, now);
        }
    }

    /// Applies new observations, and probes the devices that they concern. Returns whether there is anything to publish.
    fn on_observations(&mut self, node: &mut NodeState, observations: &[Observation], now: Timestamp) -> bool {
        let mut to_probe = BTreeMap::new();
        for observation in observations {
            match observation {
                Observation::Gap => {
                    self.samplers.note_missed_messages();

                    to_probe.extend(node.devices.addresses().into_iter().map(|address| (address, Depth::Thorough)));
                }
                Observation::Plugged(address) => {
                    node.devices.forget_identity(*address);
                    if has_reason(node, *address, EventReason::GpuLost) && !node.is_taken_down(*address) {
                        node.devices.request_recheck(*address);
                    }
                }
                Observation::UnnamedGpuFault { fault, is_secondary } => {
                    self.on_unnamed_gpu_fault(node, fault, *is_secondary)
                }
                Observation::Rebound | Observation::Signal(_) | Observation::Unknown { .. } => {}
            }
        }
        // The tree comes first, since a signal may be about a card that has only just appeared.
        let changed_devices = self.survey_if_tree_changed(node, observations, now);
        let mut should_publish = changed_devices.is_some();
        for address in changed_devices.into_iter().flatten() {
            to_probe.entry(address).or_insert(Depth::Quick);
        }
        should_publish |= self.note_unknown_messages(node, observations, Mode::Report, now);
        for signal in signals_in(observations) {
            let concerned: Vec<_> = node
                .devices
                .iter()
                .filter_map(|device| Some((device.info.address(), Relevance::of(signal, &device.info)?)))
                .collect();
            for (address, relevance) in concerned {
                should_publish |= match relevance {
                    Relevance::Direct => self.on_signal(node, address, signal, now),
                    Relevance::Incidental => self.add_evidence(node, address, signal, now),
                };
                // A recovery that ends with no fault proves nothing. In a debug mode xe says that it needs none, and
                // stays wedged; and the kernel may have reset the link after a PCIe error that was not fatal.
                let claims_recovery = signal.fault.is_none() && signal.phase == Some(Phase::RecoveryEnds);
                let depth = to_probe.entry(address).or_insert(Depth::Quick);
                if claims_recovery && !has_reason(node, address, EventReason::PciError) {
                    *depth = Depth::Thorough;
                }
            }
        }
        for (address, depth) in to_probe {
            let finding = |detector: &Self| {
                detector.monitors.get(&address).map(|monitor| (monitor.fault.clone(), monitor.is_suspect))
            };
            let before = finding(self);
            self.probe(node, address, depth, now);
            should_publish |= finding(self) != before;
        }
        should_publish
    }

    /// Surveys the PCI tree if something other than a repair may have changed it. Returns the devices that have
    /// changed, or `None` if no survey was made.
    fn survey_if_tree_changed(
        &mut self,
        node: &mut NodeState,
        observations: &[Observation],
        now: Timestamp,
    ) -> Option<Vec<PciAddress>> {
        let mut must_survey_now = false;
        for observation in observations.iter().filter(|observation| observation.may_change_tree()) {
            let is_by_repair = match observation {
                Observation::Rebound => node.is_card_down(),
                Observation::Plugged(address) => node.is_taken_down(*address),
                _ => false,
            };
            self.is_survey_due |= is_by_repair;
            must_survey_now |= !is_by_repair;
        }
        if !must_survey_now {
            return None;
        }
        let before: Vec<_> = node.devices.iter().cloned().collect();
        self.survey(node, now);
        let changed = node.devices.iter().filter(|device| !before.contains(device));
        Some(changed.map(|device| device.info.address()).collect())
    }

    /// Applies a signal that is about the device itself. Returns whether there is anything to publish.
    pub(super) fn on_signal(
        &mut self,
        node: &mut NodeState,
        address: PciAddress,
        signal: &Signal,
        now: Timestamp,
    ) -> bool {
        // A failure that the host is to blame for raises no event. But a repair that ends in one has not brought the
        // card back.
        let fails_repair = matches!(signal.flags.role, Some(Role::HostFailure(_)))
            && self.note_relapse(node, address, SeenFault { text: signal.text.clone(), is_own: false });
        let degrades = self.apply_to_health(node, address, signal);
        self.apply_signal(node, address, signal, now) || fails_repair || degrades
    }

    fn apply_signal(&mut self, node: &mut NodeState, address: PciAddress, signal: &Signal, now: Timestamp) -> bool {
        let source = Source::first_hand(signal.source);
        if node.is_taken_down(address)
            && let Some(record) = &mut node.repair
        {
            // A reset by the driver is over when the driver says so. Its next lines may be read before the attempt's next
            // checkpoint, and amdgpu has no probe that would find their fault later.
            let is_reset_by_driver = matches!(record.method(), Method::Driver { .. });
            if is_reset_by_driver && signal.phase == Some(Phase::RecoveryEnds) && signal.fault.is_none() {
                record.progress.listening = true;
            }
            let (is_listening, is_repaired_card) = (record.progress.listening, record.address() == Some(address));
            // Messages caused by a repair belong to it, until the card is on its way back. A recovery that began before
            // the repair, or after the card's return, must still be seen to end.
            let ends_own_recovery = self.is_recovering(address) && signal.phase == Some(Phase::RecoveryEnds);
            match signal.phase {
                // amdgpu may leave the reset to a recovery of its own, and then reports success before that has ended.
                Some(Phase::RecoveryBegins) if is_listening || is_reset_by_driver => {
                    self.begin_recovery(node, address, signal)
                }
                Some(Phase::RecoveryEnds | Phase::DriverStarted) => self.end_recovery(node, address),
                _ => {}
            }
            if let Some(fault) = signal.as_fault()
                && (is_listening || ends_own_recovery)
            {
                return self.record_fault(node, address, source, &fault, now);
            }
            if is_repaired_card || signal.phase != Some(Phase::DriverStarted) {
                return self.add_evidence(node, address, signal, now);
            }
        }
        let has_changed = self.track_driver_phase(node, address, signal);
        match signal.as_fault() {
            Some(fault) if signal.flags.is_secondary => {
                self.record_secondary_fault(node, address, source.name, &fault, now) || has_changed
            }
            Some(fault) => self.record_fault(node, address, source, &fault, now) || has_changed,
            None => {
                self.add_evidence(node, address, signal, now)
                    || (has_changed && node.events.open_for(address).is_some())
            }
        }
    }

    /// Follows the driver's own work on the device. Returns whether a recovery has begun or ended, or the driver has
    /// started afresh.
    fn track_driver_phase(&mut self, node: &mut NodeState, address: PciAddress, signal: &Signal) -> bool {
        let was_recovering = self.is_recovering(address);
        let mut has_started_afresh = false;
        match signal.phase {
            Some(Phase::RecoveryBegins) => self.begin_recovery(node, address, signal),
            Some(Phase::RecoveryEnds) => self.end_recovery(node, address),
            Some(Phase::DriverStarting) => self.monitor(address).starts_broken = true,
            Some(Phase::DriverStarted) => {
                self.end_recovery(node, address);
                has_started_afresh = !std::mem::take(&mut self.monitor(address).starts_broken);
            }
            None => {}
        }
        if signal.flags.is_engine_reset && !self.is_catching_up {
            self.health.card(address).engine_resets.add(1, node.clock());
        }
        if signal.fault.is_some() {
            node.devices.clear_recheck(address);
            node.devices.set_dismissed(address, None);
        } else if has_started_afresh {
            node.devices.request_recheck(address);
        }
        has_started_afresh || was_recovering != self.is_recovering(address)
    }

    /// Starts the time that a recovery may take, unless one is under way.
    fn begin_recovery(&mut self, node: &mut NodeState, address: PciAddress, signal: &Signal) {
        if self.is_recovering(address) {
            return;
        }
        let planned = node.policy_of(address).and_then(|named| named.policy.timeouts.recovery_seconds);
        let seconds = planned.or(signal.flags.recovery_seconds);
        let limit = seconds.map_or(RECOVERY_LIMIT, |seconds| Duration::from_secs(seconds.into()));
        let overruns = self.listener.overruns();
        let monitor = self.monitor(address);
        monitor.recovering_until = Some(node.clock() + limit);
        monitor.overruns_at_recovery = Some(overruns);
        node.devices.begin_recovery(address, &signal.text, limit);
    }

    pub(super) fn end_recovery(&mut self, node: &mut NodeState, address: PciAddress) {
        if let Some(monitor) = self.monitors.get_mut(&address) {
            monitor.recovering_until = None;
        }
        node.devices.end_recovery(address);
    }

    /// Handles a recovery that has run out of time. A driver always says how its recovery has ended, so silence is a
    /// fault, unless that message may have been lost.
    pub(super) fn give_up_on_recovery(&mut self, node: &mut NodeState, address: PciAddress, now: Timestamp) {
        let Some(beginning) = node.devices.end_recovery(address) else { return };
        // A boot or a driver's start from before the recovery has not cured the card.
        node.devices.clear_recheck(address);
        let overruns = self.monitor(address).overruns_at_recovery.take();
        let may_have_missed =
            overruns.as_ref().is_some_and(|at_start| at_start.is_err() || *at_start != self.listener.overruns());
        if may_have_missed {
            let text =
                format!("messages were dropped, so the end of a recovery is not known; it began with: {beginning}");
            self.note_relapse(node, address, SeenFault { text, is_own: false });
            return;
        }

        let fault = Fault::wedged(format!("a recovery has not ended in time; it began with: {beginning}"));
        // The card has a fault on record already, but a check that is running must not take it to be cured. A finding
        // cannot stand for the hang, since it clears by itself.
        let is_on_record =
            node.events.open_for(address).is_some_and(|tracked| tracked.remedy.is_some() && !tracked.only_findings);
        if is_on_record && !node.is_being_proven(address) {
            self.note_relapse(node, address, SeenFault { text: fault.text, is_own: true });
            return;
        }
        self.record_fault(node, address, Source::first_hand("agent"), &fault, now);
        if overruns.is_none() {
            let why = "the agent restarted during the recovery, and may have missed its end";
            node.events.apply(address, EventChange::MarkUnconfirmed(why), now);
        }
    }
}

/// Whether the device has an open event with this reason.
fn has_reason(node: &NodeState, address: PciAddress, reason: EventReason) -> bool {
    node.events.open_for(address).is_some_and(|tracked| tracked.event.reason == reason)
}

fn signals_in(observations: &[Observation]) -> impl Iterator<Item = &Signal> {
    observations.iter().filter_map(|observation| match observation {
        Observation::Signal(signal) => Some(signal),
        _ => None,
    })
}

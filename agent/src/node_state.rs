//! What the agent knows of its node. Detection, attempts and each kind of work read it, and change it through its parts.

use std::time::Duration;

use defib_common::{
    PciAddress,
    resources::{NamedPolicy, Policy, RecoveryEvent, Step},
};
use jiff::Timestamp;

use crate::{
    devices::{Devices, VersionDemand},
    events::Events,
    history::Recorder,
    preflight::Preflights,
    setup::Setup,
    spec::Spec,
    state::{Record, State, TrackedEvent},
};

pub struct NodeState {
    pub setup: Setup,
    pub spec: Spec,
    pub devices: Devices,
    pub events: Events,
    pub preflights: Preflights,
    pub recorder: Recorder,
    /// The running attempt. Only `Attempts` changes this field.
    pub repair: Option<Record>,
    /// The running attempt has a thread, and that thread has met its last deadline. Only `Attempts` changes this field.
    pub is_repair_responsive: bool,
    /// The agent has been told to stop, so nothing new starts.
    pub is_stopping: bool,
}

impl NodeState {
    pub fn load(setup: Setup, policies: Vec<NamedPolicy>, state: &State, has_rebooted: bool, now: Timestamp) -> Self {
        let mut events = Events::load(state);
        if !setup.dry_run {
            events.end_dry_run(state.dry_run, now);
        }
        let mut repair = state.repair.clone();
        // No fault in a new boot's log is a side effect of a reset that the last boot had begun.
        if let Some(record) = &mut repair
            && has_rebooted
            && record.card().is_some()
            && record.progress.committed
        {
            record.progress.listening = true;
        }
        Self {
            recorder: Recorder::load(&setup.node_name, state),
            spec: Spec { policies, is_awaiting_first_spec: !setup.standalone, ..Spec::default() },
            setup,
            devices: Devices::load(state, has_rebooted),
            events,
            preflights: Preflights::default(),
            repair,
            is_repair_responsive: false,
            is_stopping: false,
        }
    }

    pub fn store(&self, state: &mut State) {
        state.simulated = self.setup.is_simulated();
        state.dry_run = self.setup.dry_run;
        state.repair = self.repair.clone();
        self.devices.store(state);
        self.events.store(state);
        self.recorder.store(state);
    }

    /// Whether anything that the events' options depend on has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        // Every flag must be cleared, so none of these calls may be skipped.
        let devices_changed = self.devices.take_changed();
        let events_changed = self.events.take_changed();
        let preflights_changed = self.preflights.take_changed();
        devices_changed || events_changed || preflights_changed
    }

    /// Starts to read the firmware versions that are due. Which are due is unknown until the gate has named the node's
    /// rollouts.
    pub fn read_versions(&mut self) {
        if self.spec.are_rollouts_known {
            let events = self
                .events
                .open()
                .filter_map(|tracked| Some((tracked.event.device?, tracked.event.recovery_type.r#type)));
            let demand = VersionDemand { events: events.collect(), updates: self.spec.live_updates().collect() };
            self.devices.read_versions(&self.setup, &demand);
        }
    }

    /// Whether stopping the agent now would leave a repair half done that could still be finished.
    pub fn must_finish(&self) -> bool {
        self.is_repair_responsive && self.repair.as_ref().is_some_and(|record| !record.progress.can_be_left)
    }

    /// The time on the host's steady clock.
    pub fn clock(&self) -> Duration {
        self.setup.host.elapsed()
    }

    pub fn policy_of(&self, address: PciAddress) -> Option<&NamedPolicy> {
        self.spec.policy_covering(&self.devices.get(address)?.info.function)
    }

    pub fn policy_or_default(&self, address: PciAddress) -> Policy {
        self.policy_of(address).map(|named| named.policy.clone()).unwrap_or_default()
    }

    /// The policy of the event's device, or of the plan that an event for the whole node names, or else the default.
    pub fn policy_for(&self, event: &RecoveryEvent) -> Policy {
        let named = match event.device {
            Some(address) => self.policy_of(address),
            None => self.spec.policies.iter().find(|named| Some(&named.plan) == event.plan.as_ref()),
        };
        named.map(|named| named.policy.clone()).unwrap_or_default()
    }

    /// To be called before a fault is recorded. A boot or a driver's start from before the card's first fault cannot
    /// have cured that fault, and so is no reason to check the card.
    pub fn cancel_check_on_first_fault(&mut self, address: PciAddress) {
        if !self.events.has_fault(address) {
            self.devices.clear_recheck(address);
        }
    }

    /// Whether the running attempt reaches the device, whether or not it has touched it yet.
    pub fn is_under_repair(&self, address: PciAddress) -> bool {
        self.repair.as_ref().is_some_and(|record| record.scope.affected.contains(&address))
    }

    /// The functions that the running attempt may have taken down. Their files may block for as long as the attempt
    /// does, and must not be read.
    pub fn taken_down(&self) -> &[PciAddress] {
        match &self.repair {
            Some(record) if record.progress.committed && !record.restarts_host() => &record.scope.affected,
            _ => &[],
        }
    }

    pub fn is_taken_down(&self, address: PciAddress) -> bool {
        self.taken_down().contains(&address)
    }

    /// Whether the running attempt is watching the device, so that a fault of it fails the attempt.
    pub fn is_being_proven(&self, address: PciAddress) -> bool {
        self.repair.as_ref().is_some_and(|record| {
            record.progress.listening && (record.address() == Some(address) || record.progress.peers.contains(&address))
        })
    }

    /// Whether the running attempt is between unbinding a card and binding it again.
    pub fn is_card_down(&self) -> bool {
        let is_down = |record: &Record| {
            record.progress.committed && (Step::Unbind..=Step::Rebind).contains(&record.progress.step)
        };
        self.is_repair_responsive && self.repair.as_ref().is_some_and(is_down)
    }

    /// Whether the device has an open event with a fault, or was written to and has not been proven since.
    pub fn is_faulty(&self, address: PciAddress) -> bool {
        self.events.open_for(address).is_some_and(TrackedEvent::needs_proof)
    }
}

//! What detection remembers between messages, and what the rest of the agent asks of it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use defib_common::{
    PciAddress,
    resources::{Detector, Device, Health, HealthTaint, NodeStatus},
};
use defib_signatures::health::Findings;
use jiff::Timestamp;

use super::{
    Fault, HealthMonitor, Listener, SeenFault, Signal, Signatures, UnknownMessages,
    gpu_states::StateReader,
    health::{Samplers, action_for},
};
use crate::{
    background::Report,
    node_state::NodeState,
    state::{DeviceRecord, KnownPorts, State},
};

/// Gives the functions, besides GPUs and those of plans, that the node's rollouts need the agent to manage.
pub type RolloutDevices = fn(&NodeState) -> Vec<PciAddress>;

/// Turns kernel messages, probes and health samples into events and into each device's health.
pub struct FaultDetector {
    pub(super) listener: Listener,
    pub(super) monitors: BTreeMap<PciAddress, DeviceMonitor>,
    pub(super) rollout_devices: RolloutDevices,
    /// The messages being handled are from before the agent started, and may be of any age.
    pub(super) is_catching_up: bool,
    /// A survey has been put off: the PCI tree changed while a card was down, most likely because of the repair.
    pub(super) is_survey_due: bool,
    pub(super) health: HealthMonitor,
    pub(super) samplers: Samplers,
    pub(super) known_ports: KnownPorts,
    /// A sample has come since the metrics were last given the cards' readings.
    pub(super) has_new_readings: bool,
    /// The DRA driver's taints as they were last applied, so that each is applied only once.
    pub(super) applied_taints: Vec<HealthTaint>,
    pub(super) unknown_messages: UnknownMessages,
    pub(super) state_reader: StateReader,
    /// A fault that came back while the running repair was watching for one (`Progress::listening`).
    relapse: Option<String>,
    /// The first card that has had a fault of its own meanwhile. `relapse` may be the host's fault, or a peer's.
    relapsed_card: Option<PciAddress>,
}

/// What is being watched for on one device. Times are on the host's steady clock.
#[derive(Default)]
pub(super) struct DeviceMonitor {
    pub next_probe: Duration,
    /// The driver or the kernel is recovering the device, and is left alone until then.
    pub recovering_until: Option<Duration>,
    /// `Listener::overruns` when that recovery began. Absent if it began under an earlier agent.
    pub overruns_at_recovery: Option<Result<u64, String>>,
    /// When the device's event last became graver.
    pub last_fault: Option<Duration>,
    /// The driver has said that it is starting with a broken device, so its next start proves no cure.
    pub starts_broken: bool,
    /// The last probe read all ones, or a repair has just ended without success. A reading of all ones counts as a
    /// fault only while this is set.
    pub is_suspect: bool,
    pub absent_since: Option<Duration>,
    /// What the last probe found.
    pub fault: Option<Fault>,
    /// Why the last probe could not read the device.
    pub unreadable: Option<String>,
    /// The first fault since `take_first_fault` was last called. One of the device's own takes the place of any other.
    pub first_fault: Option<SeenFault>,
    /// Harmless messages, which become evidence if a fault follows soon.
    pub recent: VecDeque<(Duration, Signal)>,
}

impl FaultDetector {
    pub fn new(
        listener: Listener,
        unknown_messages: UnknownMessages,
        rollout_devices: RolloutDevices,
        state: &State,
        has_rebooted: bool,
    ) -> Self {
        Self {
            listener,
            monitors: BTreeMap::new(),
            rollout_devices,
            is_catching_up: true,
            is_survey_due: false,
            health: HealthMonitor::new(Findings::new(if has_rebooted { &[] } else { &state.dismissed_findings })),
            samplers: Samplers::default(),
            known_ports: state.known_ports.clone(),
            has_new_readings: false,
            applied_taints: state.applied_taints.clone(),
            unknown_messages,
            state_reader: StateReader::default(),
            relapse: if has_rebooted { None } else { state.relapse.clone() },
            relapsed_card: None,
        }
    }

    pub fn store(&self, state: &mut State) {
        state.applied_taints = self.applied_taints.clone();
        state.relapse = self.relapse.clone();
        state.dismissed_findings = self.health.findings.dismissals();
        state.known_ports = self.known_ports.clone();
    }

    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    pub fn set_signatures(&mut self, signatures: Arc<Signatures>) {
        self.listener.set_signatures(signatures);
    }

    pub(super) fn monitor(&mut self, address: PciAddress) -> &mut DeviceMonitor {
        self.monitors.entry(address).or_default()
    }

    /// Handles the report, if one of detection's background jobs sent it.
    pub fn receive(&mut self, node: &mut NodeState, report: &mut Report, now: Timestamp) {
        self.receive_sample(node, report, now);
        self.receive_gpu_states(node, report, now);
    }

    /// Whether the driver or the kernel is recovering the device, and has time left for that.
    pub fn is_recovering(&self, address: PciAddress) -> bool {
        self.monitors.get(&address).is_some_and(|monitor| monitor.recovering_until.is_some())
    }

    /// A device that the running attempt is to prove, and that the driver or the kernel is recovering.
    pub fn repaired_device_in_recovery(&self, node: &NodeState) -> Option<PciAddress> {
        self.monitors.keys().copied().find(|&address| self.is_recovering(address) && node.is_being_proven(address))
    }

    /// When the device left the PCI tree, on the host's steady clock.
    pub fn absent_since(&self, address: PciAddress) -> Option<Duration> {
        self.monitors.get(&address)?.absent_since
    }

    /// The fault that the last probe of the device found.
    pub fn probed_fault(&self, address: PciAddress) -> Option<&Fault> {
        self.monitors.get(&address)?.fault.as_ref()
    }

    /// Notes a fault for any check or repair that is trying to prove the device. Returns whether this is the running
    /// repair's first relapse.
    pub(super) fn note_relapse(&mut self, node: &NodeState, address: PciAddress, fault: SeenFault) -> bool {
        let first_fault = &mut self.monitor(address).first_fault;
        if first_fault.as_ref().is_none_or(|first| fault.is_own && !first.is_own) {
            *first_fault = Some(fault.clone());
        }
        let is_listening = node.is_being_proven(address);
        if is_listening && fault.is_own {
            self.relapsed_card.get_or_insert(address);
        }
        let is_first_relapse = self.relapse.is_none() && is_listening;
        if is_first_relapse {
            self.relapse = Some(fault.text);
        }
        is_first_relapse
    }

    /// A fault that came back while the running repair was watching for one (`Progress::listening`).
    pub fn relapse(&self) -> Option<&String> {
        self.relapse.as_ref()
    }

    /// The first card that has had a fault of its own while the running repair was watching for one.
    pub fn relapsed_card(&self) -> Option<PciAddress> {
        self.relapsed_card
    }

    pub fn take_relapse(&mut self) -> Option<String> {
        self.relapsed_card = None;
        self.relapse.take()
    }

    /// Why the attempt that has just ended must not count as a success: a relapse, or a recovery that has not ended.
    pub fn take_relapse_or_recovery(&mut self, node: &NodeState) -> Option<String> {
        let recovery =
            self.repaired_device_in_recovery(node).map(|address| format!("a recovery of {address} has begun"));
        self.take_relapse().or(recovery)
    }

    /// The device's first fault since the last call.
    pub fn take_first_fault(&mut self, address: PciAddress) -> Option<SeenFault> {
        self.monitors.get_mut(&address)?.first_fault.take()
    }

    /// Fills in the devices and their health, and how well each source of faults is working.
    pub fn report(&self, node: &NodeState, status: &mut NodeStatus) {
        let sysfs = Detector { name: "sysfs".into(), error: node.devices.tree_error().map(String::from), overruns: 0 };
        status.detectors = self.listener.health().into_iter().chain([sysfs]).collect();
        status.devices = node.devices.iter().map(|device| self.describe_device(node, device)).collect();
        status.findings = self.health.list_findings(|key| action_for(node, key));
        status.unwatched = self.health.list_unwatched();
        self.unknown_messages.report(status);
    }

    fn describe_device(&self, node: &NodeState, device: &DeviceRecord) -> Device {
        let address = device.info.address();
        let (health, message) = self.health(node, device);
        let (firmware, firmware_message) = node.devices.describe_firmware(address);
        let plan = node.policy_of(address).map(|named| named.plan.clone());
        let virtual_functions =
            node.devices.tree().virtual_functions(address).map(|function| function.address).collect();
        let described = device.info.describe(plan, health, message);
        let last_test = node.devices.last_test(address).map(Box::new);
        device.board.add_to(Device { firmware, firmware_message, virtual_functions, last_test, ..described })
    }

    fn health(&self, node: &NodeState, device: &DeviceRecord) -> (Health, Option<String>) {
        let address = device.info.address();
        if let Some(tracked) = node.events.open_for(address)
            && tracked.needs_proof()
        {
            (Health::Faulty, Some(format!("{}: see {}", tracked.event.reason, tracked.event.id)))
        } else if node.is_taken_down(address) {
            (Health::Unknown, Some("a repair has taken it down".into()))
        } else if let Some(fault) = self.probed_fault(address)
            && device.dismissed.is_some()
        {
            (Health::Faulty, Some(format!("dismissed, but {}", fault.text)))
        } else if let Some(error) = self.monitors.get(&address).and_then(|monitor| monitor.unreadable.as_ref()) {
            (Health::Unknown, Some(format!("cannot be read: {error}")))
        } else if let Some(why) = self.health.describe_card(address) {
            (Health::Degraded, Some(why))
        } else {
            device.info.function.health_without_a_fault()
        }
    }
}

//! Turns faults into events. Many signs of one fault make one event.
//!
//! One card's fault makes the others report errors too. Those secondary faults go to the first card's event, so that
//! no bystander is reset.

use std::time::Duration;

use defib_common::{
    PciAddress, PciId,
    resources::{EventReason, StateReason},
};
use jiff::Timestamp;

use super::{Fault, FaultDetector, Phase, Remedy, Signal};
use crate::{events::EventChange, node_state::NodeState, state::TrackedEvent};

/// Harmless messages this recent become evidence for a fault that follows them.
const LEAD_UP: Duration = Duration::from_secs(60);
/// How many harmless messages are kept for each device.
const LEAD_UP_LENGTH: usize = 6;
/// How long after a card's fault it takes the blame for its peers' secondary faults. Peers notice a dead link by their
/// timeouts, some seconds apart.
const SECONDARY_FAULT_WINDOW: Duration = Duration::from_secs(60);

/// A fault that was seen while a card was being proven.
#[derive(Clone)]
pub struct SeenFault {
    pub text: String,
    /// Neither the host nor another card can have caused it.
    pub is_own: bool,
}

/// Where a sign of a fault comes from.
#[derive(Clone, Copy)]
pub struct Source {
    /// The source's name in the event's evidence.
    pub name: &'static str,
    /// The agent has seen the fault for itself, and has not only been told by another tool.
    pub is_first_hand: bool,
}

impl Source {
    pub const PROBE: Self = Self::first_hand("probe");
    pub const TAINT: Self = Self { name: "taint", is_first_hand: false };

    pub const fn first_hand(name: &'static str) -> Self {
        Self { name, is_first_hand: true }
    }
}

impl FaultDetector {
    /// Adds a harmless message to the device's open event, or keeps it in case a fault follows. Returns whether there
    /// is anything to publish.
    pub(super) fn add_evidence(
        &mut self,
        node: &mut NodeState,
        address: PciAddress,
        signal: &Signal,
        now: Timestamp,
    ) -> bool {
        if node.events.open_for(address).is_some() {
            return node.events.apply(
                address,
                EventChange::AddEvidence { source: signal.source, message: &signal.text },
                now,
            );
        }
        if signal.phase != Some(Phase::DriverStarted) {
            let recent = &mut self.monitor(address).recent;
            recent.push_back((node.clock(), signal.clone()));
            recent.drain(..recent.len().saturating_sub(LEAD_UP_LENGTH));
        }
        false
    }

    /// Records a fault that is certainly the device's own. Returns whether there is anything to publish.
    pub(super) fn record_fault(
        &mut self,
        node: &mut NodeState,
        address: PciAddress,
        source: Source,
        fault: &Fault,
        now: Timestamp,
    ) -> bool {
        let severity =
            |node: &NodeState| node.events.open_for(address).map(|tracked| (tracked.remedy, tracked.event.reason));
        let was_secondary = node.events.open_for(address).is_some_and(|tracked| tracked.is_secondary);
        let before = severity(node);
        let should_publish = self.open_or_update(node, address, source.name, fault, true, now);
        if severity(node) != before || was_secondary {
            self.absorb_secondary_events(node, address, now);
        }
        let is_gravest = node.events.open_for(address).is_some_and(|tracked| Some(fault.remedy) >= tracked.remedy);
        if is_gravest && source.is_first_hand && !self.is_catching_up {
            node.events.apply(address, EventChange::Confirm, now);
        }
        should_publish
    }

    /// Records a fault that another card's fault may have caused, on that card's event if there is one. Returns whether
    /// there is anything to publish.
    pub(super) fn record_secondary_fault(
        &mut self,
        node: &mut NodeState,
        address: PciAddress,
        source: &str,
        fault: &Fault,
        now: Timestamp,
    ) -> bool {
        let evidence = || EventChange::AddEvidence { source, message: &fault.text };
        if node.events.has_fault(address) {
            return self.open_or_update(node, address, source, fault, false, now);
        }
        // A reset takes down the card's links, which its peers report. A reset gives no peer cause to ask for a reboot,
        // so a fault that needs more than a reset is not put down to it.
        if let Some(record) = &node.repair
            && let Some(work) = record.card()
            && record.progress.committed
            && work.device.address() != address
            && Some(work.device.function.ids.vendor_id) == vendor_of(node, address)
            && fault.remedy <= Remedy::Reset
        {
            return node.events.apply(&record.event_id, evidence(), now);
        }
        // A peer with a fault of its own comes before one that has only secondary faults.
        let culprit = self.recently_faulted_peers(node, address).into_iter().min_by_key(|peer| peer.is_secondary);
        if let Some(culprit) = culprit {
            // A secondary fault may still say that the host needs a reboot, but it does not prolong the window.
            let id = culprit.event.id.clone();
            let fault = Fault { reason: culprit.event.reason, ..fault.clone() };
            let has_worsened = node.events.apply(&id, EventChange::Worsen(&fault), now);
            return node.events.apply(&id, evidence(), now) || has_worsened;
        }
        // An event that a person raised rests on more than this fault, and must not be cancelled with it.
        let is_requested =
            node.events.open_for(address).is_some_and(|tracked| tracked.event.reason == EventReason::Requested);
        let should_publish = self.open_or_update(node, address, source, fault, false, now);
        if !is_requested {
            node.events.apply(address, EventChange::MarkSecondary, now);
        }
        should_publish
    }

    /// Adds a fault to the device's open event, raising one if there is none. Returns whether there is anything to
    /// publish.
    fn open_or_update(
        &mut self,
        node: &mut NodeState,
        address: PciAddress,
        source: &str,
        fault: &Fault,
        is_own: bool,
        now: Timestamp,
    ) -> bool {
        let clock = node.clock();
        node.cancel_check_on_first_fault(address);
        if node.events.open_for(address).is_none() {
            let mut tracked = TrackedEvent::open(&node.setup.node_name, Some(address), fault.reason, now);
            for (time, signal) in std::mem::take(&mut self.monitor(address).recent) {
                if clock - time < LEAD_UP {
                    tracked.add_evidence(signal.source, &signal.text, now);
                }
            }
            node.events.add(tracked);
            self.unknown_messages.note_fault(node, address, now);
        }
        let has_relapsed = self.note_relapse(node, address, SeenFault { text: fault.text.clone(), is_own });
        let has_worsened = node.events.apply(address, EventChange::Worsen(fault), now);
        // A card that repeats itself for days must not go on taking the blame for others' faults.
        if has_worsened {
            self.monitor(address).last_fault = Some(clock);
        }
        let is_new_evidence =
            node.events.apply(address, EventChange::AddEvidence { source, message: &fault.text }, now);
        is_new_evidence || has_worsened || has_relapsed
    }

    /// The open events of the vendor's other devices that have had a fault just now.
    fn recently_faulted_peers<'a>(&self, node: &'a NodeState, address: PciAddress) -> Vec<&'a TrackedEvent> {
        let clock = node.clock();
        let mut events = Vec::new();
        for (&other, monitor) in &self.monitors {
            let is_peer = other != address && vendor_of(node, other) == vendor_of(node, address);
            if is_peer && monitor.last_fault.is_some_and(|time| clock - time < SECONDARY_FAULT_WINDOW) {
                events.extend(node.events.open_for(other));
            }
        }
        events
    }

    /// Merges into this card's event the peers' events that rest on secondary faults alone and have had no attempt. The
    /// card has a fault of its own, so those events were about this card.
    fn absorb_secondary_events(&mut self, node: &mut NodeState, address: PciAddress, now: Timestamp) {
        node.events.apply(address, EventChange::MarkPrimary, now);
        let peers = self.recently_faulted_peers(node, address).into_iter();
        let secondary_events: Vec<_> =
            peers.filter(|peer| peer.is_secondary && peer.event.attempts.is_empty()).cloned().collect();
        for secondary in secondary_events {
            let id = &secondary.event.id;
            if node.events.was_logged(id) {
                let why = StateReason::Superseded.because(format!("it only echoed the fault of {address}"));
                node.events.apply(id, EventChange::Cancel(why), now);
            } else {
                node.events.discard(id);
            }
            node.events.apply(address, EventChange::Absorb(&secondary), now);
        }
    }
}

fn vendor_of(node: &NodeState, address: PciAddress) -> Option<PciId> {
    node.devices.get(address).map(|device| device.info.function.ids.vendor_id)
}

#[cfg(test)]
mod tests {
    use defib_common::clock;

    use super::*;
    use crate::{
        simulator::{Injection, Platform},
        test_node::TestNode,
    };

    fn link_down(test: &mut TestNode, gpu: PciAddress) {
        test.detector.record_secondary_fault(
            &mut test.node,
            gpu,
            "kmsg",
            &Fault::wedged("a link is down"),
            clock::now(),
        );
    }

    #[test]
    fn a_lost_gpu_that_makes_every_peer_ask_for_a_reboot_gets_the_one_event() {
        let mut test = TestNode::new(Platform::Nvidia);
        let lost = test.gpu(3);
        test.inject(lost, Injection::XidFallenOff);
        let tracked = test.only_open_event();
        assert_eq!((tracked.event.device, tracked.remedy), (Some(lost), Some(Remedy::Reboot)));
    }

    #[test]
    fn a_peer_that_spoke_first_is_cleared_when_the_culprit_shows_its_own_fault() {
        let mut test = TestNode::new(Platform::Nvidia);
        let (peer, culprit) = (test.gpu(0), test.gpu(1));
        link_down(&mut test, peer);
        assert_eq!(test.only_open_event().event.device, Some(peer));
        test.inject(culprit, Injection::XidReset);
        let event = &test.only_open_event().event;
        assert_eq!(event.device, Some(culprit));
        assert!(event.evidence.iter().any(|evidence| evidence.message == "a link is down"));
    }

    #[test]
    fn a_requested_repair_outlasts_a_secondary_fault_that_turns_out_to_be_a_peers() {
        let mut test = TestNode::new(Platform::Nvidia);
        let (requested, culprit) = (test.gpu(0), test.gpu(1));
        test.node.events.add(TrackedEvent::open("node", Some(requested), EventReason::Requested, clock::now()));
        link_down(&mut test, requested);
        test.inject(culprit, Injection::XidReset);
        assert!(test.node.events.open_for(requested).is_some() && test.node.events.open_for(culprit).is_some());
    }

    #[test]
    fn an_old_fault_does_not_take_the_blame_for_a_new_one() {
        let mut test = TestNode::new(Platform::Nvidia);
        let (old, new) = (test.gpu(0), test.gpu(1));
        test.inject(old, Injection::XidReset);
        link_down(&mut test, new);
        assert!(test.node.events.open_for(new).is_none());
        test.pass_time(SECONDARY_FAULT_WINDOW);
        link_down(&mut test, new);
        assert!(test.node.events.open_for(new).is_some());
    }

    #[test]
    fn a_fault_that_only_a_taint_reports_is_unconfirmed_until_the_kernel_reports_it() {
        let mut test = TestNode::new(Platform::Intel);
        let card = test.gpu(0);
        let taint =
            serde_json::from_value(serde_json::json!({ "device": card, "key": "gpu.intel.com/wedged" })).unwrap();
        test.detector.apply_taints(&mut test.node, &[taint], clock::now());
        assert!(test.only_open_event().unconfirmed.is_some());
        test.inject(card, Injection::Wedged);
        assert!(test.only_open_event().unconfirmed.is_none());
    }
}

//! Applies the health taints that Intel's DRA driver puts on this node's devices. They are another tool's finding.

use defib_common::{
    resources::{HealthCause, HealthTaint},
    text::listed,
};
use defib_signatures::health::Part;
use jiff::{SignedDuration, Timestamp};

use super::{Depth, Fault, FaultDetector, faults::Source};
use crate::{events::EventChange, node_state::NodeState};

/// The DRA driver learns of a card's state by polling, so a taint that it adds this soon after a repair may describe
/// the card as it was before.
const TAINT_LAG: SignedDuration = SignedDuration::from_secs(120);

/// The fault that a taint reports. Any other taint only makes the device `degraded`.
fn fault_in(taint: &HealthTaint) -> Option<Fault> {
    let key = taint.key.to_lowercase();
    let text = format!("the DRA driver has tainted it with {}", taint.key);
    if key.contains("survivability") {
        Some(Fault::survivability(text))
    } else if key.contains("wedged") {
        Some(Fault::wedged(text))
    } else {
        None
    }
}

impl FaultDetector {
    /// Each taint is applied once, since it may outlive its repair. Returns whether the taints have changed.
    pub fn apply_taints(&mut self, node: &mut NodeState, taints: &[HealthTaint], now: Timestamp) -> bool {
        let verdict = |address| {
            let degrading = taints.iter().filter(|taint| taint.device == address && fault_in(taint).is_none());
            let keys = listed(degrading.map(|taint| &taint.key));
            let problem = (!keys.is_empty()).then(|| format!("the DRA driver has tainted it with {keys}"));
            Part::Card(address).verdict(HealthCause::HealthTaint, problem)
        };
        let has_finding_changed =
            self.health.add_verdicts(node.devices.addresses().into_iter().map(verdict), node.clock());
        if self.applied_taints == taints {
            return has_finding_changed;
        }
        let earlier = std::mem::replace(&mut self.applied_taints, taints.into());
        for taint in taints.iter().filter(|taint| !earlier.contains(taint)) {
            self.apply_taint(node, taint, now);
        }
        true
    }

    fn apply_taint(&mut self, node: &mut NodeState, taint: &HealthTaint, now: Timestamp) {
        let address = taint.device;
        let Some(fault) = fault_in(taint) else { return };
        if !node.devices.contains(address) || node.is_taken_down(address) {
            return;
        }
        self.probe(node, address, Depth::Thorough, now);
        // Reasons are ordered by gravity, so an event that is at least as grave covers the taint.
        let is_known_fault = node.events.open_for(address).is_some_and(|tracked| tracked.event.reason >= fault.reason);
        let device_events = node.events.iter().filter(|tracked| tracked.event.device == Some(address));
        let last_end = device_events.filter_map(|tracked| tracked.event.finished_at).max();
        let is_stale = last_end.is_some_and(|end| taint.added_at.unwrap_or(now).duration_since(end) < TAINT_LAG);
        if is_stale && !is_known_fault {
            return;
        }
        self.record_fault(node, address, Source::TAINT, &fault, now);
        // xpu-smi has been known to claim survivability mode of a card that was busy and well.
        if !is_known_fault && node.events.open_for(address).is_some_and(|tracked| tracked.unconfirmed.is_none()) {
            let why = "only the DRA driver reports this fault, and the kernel shows no sign of it";
            node.events.apply(address, EventChange::MarkUnconfirmed(why), now);
        }
    }
}

//! Heeds the health taints that Intel's DRA driver puts on this node's devices. They are another tool's word.

use defib_common::resources::*;
use jiff::{SignedDuration, Timestamp};

use super::Engine;
use crate::{
    detect::{Depth, Fault},
    events::Symptom,
};

/// The driver learns of a card's state by polling, so its word on one that was just repaired may be from before.
const LAG: SignedDuration = SignedDuration::from_secs(120);

fn fault_in(taint: &HealthTaint) -> Option<Fault> {
    let (key, text) = (taint.key.to_lowercase(), format!("the DRA driver has tainted it with {}", taint.key));
    if key.contains("survivability") {
        Some(Fault::survivability(text))
    } else {
        key.contains("wedged").then(|| Fault::wedged(text))
    }
}

impl Engine {
    /// Each is heeded once, since a taint may outlive its repair. Returns whether any was new.
    pub(super) fn apply_taints(&mut self, taints: &[HealthTaint], now: Timestamp) -> bool {
        for (address, monitor) in &mut self.monitors {
            let others = taints.iter().filter(|taint| taint.device == *address && fault_in(taint).is_none());
            let keys = Some(defib_common::text::listed(others.map(|taint| &taint.key))).filter(|keys| !keys.is_empty());
            monitor
                .degradation
                .set(Symptom::HealthTaint, keys.map(|keys| format!("the DRA driver has tainted it with {keys}")));
        }
        if self.state.applied_taints == taints {
            return false;
        }
        let earlier = std::mem::replace(&mut self.state.applied_taints, taints.into());
        taints.iter().filter(|taint| !earlier.contains(taint)).for_each(|taint| self.apply_taint(taint, now));
        self.publish_degradation();
        true
    }

    fn apply_taint(&mut self, taint: &HealthTaint, now: Timestamp) {
        let address = taint.device;
        let Some(fault) =
            fault_in(taint).filter(|_| self.state.devices.contains_key(&address) && !self.state.is_in_hand(address))
        else {
            return;
        };
        self.probe(address, Depth::Thorough, now);
        let is_seen = self.state.open_event(address).is_some_and(|tracked| tracked.event.reason >= fault.reason);
        let ends = self
            .state
            .events
            .iter()
            .filter(|tracked| tracked.event.device == Some(address))
            .filter_map(|tracked| tracked.event.finished_at);
        let is_stale = ends.max().is_some_and(|end| taint.added_at.unwrap_or(now).duration_since(end) < LAG);
        if is_seen || !is_stale {
            self.record_fault(address, "taint", &fault, now);
        }
        // xpu-smi has been known to claim survivability mode of a card that was busy and well.
        if let Some(tracked) = self.state.open_event_mut(address).filter(|_| !is_seen && !is_stale) {
            tracked
                .unconfirmed
                .get_or_insert("only the DRA driver reports this fault, and the kernel shows no sign of it".into());
        }
    }
}

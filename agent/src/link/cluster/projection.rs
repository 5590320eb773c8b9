//! The status as the API server gets it: summed up for `kubectl get`, and small enough to leave room for the spec.

use defib_common::resources::{
    EventBrief, EventReason, EventState, Health, NodeStatus, RecoveryEvent, StateReason, Summary,
};

const MAX_STATUS_BYTES: usize = 250 * 1024;

pub struct Identity {
    pub node_name: String,
    pub simulated: bool,
    pub dry_run: bool,
}

impl Identity {
    pub fn project(&self, mut status: NodeStatus) -> NodeStatus {
        let foremost = status.repairing.as_ref().and_then(|id| status.event(id)).or(status.open_events().next());
        status.summary = Some(Summary {
            agent_version: env!("CARGO_PKG_VERSION").into(),
            simulated: self.simulated,
            dry_run: self.dry_run,
            devices: status.devices.len() as u32,
            faulty: status.devices.iter().filter(|device| device.health == Health::Faulty).count() as u32,
            event: foremost.map(EventBrief::from),
            message: foremost.map(|event| event.state_message.clone()),
        });
        shrink(&mut status);
        status
    }
}

/// A fault that is still live is found again without the journal, unless the card has left the bus. Nor can a repair
/// that was half done be finished.
pub fn forgotten(earlier: &NodeStatus, now: &NodeStatus) -> Option<String> {
    if now.open_events().any(|event| event.reason == EventReason::JournalDamaged) {
        return None;
    }
    let is_beyond_finding = |event: &&RecoveryEvent| {
        let is_present = now.devices.iter().any(|device| Some(device.address) == event.device);
        now.event(&event.id).is_none() && (event.running_attempt().is_some() || !is_present)
    };
    let event = earlier.open_events().find(is_beyond_finding)?;
    let place = event.device.map_or("the node".into(), |address| address.to_string());
    Some(format!(
        "the state folder is new, and the cluster has {} open: {} on {place}, {}",
        event.id, event.reason, event.state
    ))
}

/// The status without the running commentary: its events' progress, and what they only repeat of the gate's decisions.
pub fn substance(status: &NodeStatus) -> NodeStatus {
    let mut status = NodeStatus { summary: None, ..status.clone() };
    for event in status.events.iter_mut().filter(|event| event.state.is_open()) {
        if event.state_reason != StateReason::Overdue {
            (event.state, event.state_reason) = (EventState::Unknown, StateReason::Unknown);
        }
        (event.state_message, event.step, event.evidence, event.holders, event.last_updated) = Default::default();
        (event.approval_id, event.approved_by, event.drain_started_at, event.recovery_type.r#type) = Default::default();
        (event.pods_blocking_drain, event.claims_blocking_reset) = Default::default();
    }
    for device in status.devices.iter_mut().filter(|device| device.health != Health::Faulty) {
        (device.health, device.health_message) = (Health::Unknown, None);
    }
    status
}

fn size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// Drops what only people read, the oldest and the finished first. What the gate decides on stays.
fn shrink(status: &mut NodeStatus) {
    let mut excess = size(status).saturating_sub(MAX_STATUS_BYTES);
    let mut events: Vec<_> = status.events.iter_mut().collect();
    events.sort_by_key(|event| event.state.is_open());
    for event in events {
        if excess == 0 {
            return;
        }
        let before = size(event);
        event.evidence.truncate(1);
        event.attempts.iter_mut().for_each(|attempt| attempt.message = None);
        excess = excess.saturating_sub(before - size(event));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::TrackedEvent;

    #[test]
    fn a_status_full_of_evidence_is_cut_to_fit_and_keeps_every_event() {
        let now = jiff::Timestamp::UNIX_EPOCH;
        let mut case = TrackedEvent::open("n", None, EventReason::GpuWedged, now);
        (0..24).for_each(|line| _ = case.add_evidence("kmsg", &format!("{line} {}", "é".repeat(400)), now));
        let identity = Identity { node_name: "n".into(), simulated: false, dry_run: false };
        let status = identity.project(NodeStatus { events: vec![case.event; 40], ..NodeStatus::default() });
        assert!(serde_json::json!(status).to_string().len() <= MAX_STATUS_BYTES);
        assert_eq!((status.events.len(), status.events[39].evidence.len()), (40, 24));
    }
}

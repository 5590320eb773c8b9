//! The status as the API server gets it: summed up for `kubectl get`, and small enough to leave room for the spec.

use defib_common::resources::{
    EventBrief, EventReason, EventState, Health, Heartbeat, NodeStatus, RecoveryEvent, RecoveryType, StateReason, Step,
    Summary,
};

const MAX_STATUS_BYTES: usize = 250 * 1024;
/// The condition that says whether a reconciler has answered every open event.
pub const RECONCILED: &str = "Reconciled";

/// The node that an agent reports for, and the modes that the agent runs in.
pub struct Identity {
    pub node_name: String,
    pub simulated: bool,
    pub dry_run: bool,
    pub heartbeat: Heartbeat,
}

impl Identity {
    /// Adds the summary to `status`, and cuts the status down if it is too large.
    pub fn project(&self, mut status: NodeStatus) -> NodeStatus {
        let main_event = status.repairing.as_ref().and_then(|id| status.event(id)).or(status.open_events().next());
        status.summary = Some(Summary {
            agent_version: env!("CARGO_PKG_VERSION").into(),
            simulated: self.simulated,
            dry_run: self.dry_run,
            devices: status.devices.len() as u32,
            faulty: status.devices.iter().filter(|device| device.health == Health::Faulty).count() as u32,
            event: main_event.map(EventBrief::from),
            message: main_event.map(|event| event.state_message.clone()),
        });
        status.heartbeat = Some(self.heartbeat);
        shrink(&mut status);
        status
    }
}

/// Describes an open event that the cluster has in `earlier` and that an agent with a new state folder cannot pick up.
///
/// A fault that is still live is found again without the journal, unless the card has left the bus. A repair that was
/// half done cannot be finished without the journal.
pub fn lost_state(earlier: &NodeStatus, current: &NodeStatus) -> Option<String> {
    if current.open_events().any(|event| event.reason == EventReason::JournalDamaged) {
        return None;
    }
    let is_lost = |event: &&RecoveryEvent| {
        let is_present = current.devices.iter().any(|device| Some(device.address) == event.device);
        let is_of_host_part = event.part.is_some();
        // A machine that has taken the place and the name of one that was handed over has lost nothing.
        let was_replaced = event.running_attempt().is_some_and(|attempt| attempt.r#type == RecoveryType::ReplaceNode);
        current.event(&event.id).is_none()
            && !is_of_host_part
            && !was_replaced
            && (event.running_attempt().is_some() || !is_present)
    };
    let event = earlier.open_events().find(is_lost)?;
    let place = event.device.map_or("the node".into(), |address| address.to_string());
    Some(format!(
        "the state folder is new, and the cluster has {} open: {} on {place}, {}",
        event.id, event.reason, event.state
    ))
}

/// The status without the fields whose changes may wait to be written: the open events' progress, what those events
/// only repeat of the gate's decisions, the findings, the cards' names, and the health of those that are not faulty.
pub fn urgent_part(status: &NodeStatus) -> NodeStatus {
    let mut status = NodeStatus { summary: None, findings: Vec::new(), unwatched: Vec::new(), ..status.clone() };
    status.conditions.retain(|condition| condition.r#type != RECONCILED);
    for condition in &mut status.conditions {
        // Each of the gate's writes is a new generation, and an answer to each would get in the way of its next.
        condition.observed_generation = None;
    }
    for event in status.events.iter_mut().filter(|event| event.state.is_open()) {
        if event.state_reason != StateReason::Overdue {
            event.state = EventState::Unknown;
            event.state_reason = StateReason::Unknown;
        }
        event.state_message.clear();
        event.step.take_if(|step| *step != Step::HandOver);
        event.evidence.clear();
        event.holders.clear();
        event.last_updated = Default::default();
        event.approval_id = None;
        event.approved_by = None;
        event.drain_started_at = None;
        event.recovery_type.r#type = None;
        event.pods_blocking_drain.clear();
        event.claims_blocking_reset.clear();
    }
    for device in &mut status.devices {
        device.uuid = None;
        device.board_serial = None;
        device.driver_version = None;
        if device.health != Health::Faulty {
            device.health = Health::Unknown;
            device.health_message = None;
        }
    }
    status
}

fn json_size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// Drops evidence and attempts' messages, which only people read, until the status fits. Finished events lose them
/// first, and older ones before newer. The fields that the gate decides on stay.
fn shrink(status: &mut NodeStatus) {
    let mut excess = json_size(status).saturating_sub(MAX_STATUS_BYTES);
    let mut events: Vec<_> = status.events.iter_mut().collect();
    events.sort_by_key(|event| event.state.is_open());
    for event in events {
        if excess == 0 {
            return;
        }
        let before = json_size(event);
        event.evidence.truncate(1);
        for attempt in &mut event.attempts {
            attempt.message = None;
        }
        excess = excess.saturating_sub(before - json_size(event));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::TrackedEvent;

    #[test]
    fn a_status_full_of_evidence_is_cut_to_fit_and_keeps_every_event() {
        let now = jiff::Timestamp::UNIX_EPOCH;
        let mut tracked = TrackedEvent::open("n", None, EventReason::GpuWedged, now);
        for line in 0..24 {
            tracked.add_evidence("kmsg", &format!("{line} {}", "é".repeat(400)), now);
        }
        let identity = Identity {
            node_name: "n".into(),
            simulated: false,
            dry_run: false,
            heartbeat: Heartbeat { period_seconds: 0, sent_at: None },
        };
        let status = identity.project(NodeStatus { events: vec![tracked.event; 40], ..NodeStatus::default() });
        assert!(serde_json::json!(status).to_string().len() <= MAX_STATUS_BYTES);
        assert_eq!((status.events.len(), status.events[39].evidence.len()), (40, 24));
    }
}

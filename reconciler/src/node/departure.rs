//! What becomes of a node's events once its Node has been deleted, and its agent can report no more.

use defib_common::resources::{Cause, EventState, NodeRecovery, NodeStatus, RecoveryType, StateReason};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};

use crate::{node::context::NodeContext, runtime::context::Context};

/// How long a repair keeps its slot without its Node, which may be registered again at once.
const SLOT_GRACE: SignedDuration = SignedDuration::from_secs(30);
/// How long a repair stays on record without its Node, so that a host which comes back half repaired is fenced at once.
const RECORD_GRACE: SignedDuration = SignedDuration::from_hours(1);

/// Closes the events in `status` that have ended with the Node. Returns why the node holds no slot, if a repair is left
/// that has lost its own.
pub fn close_events(status: &mut NodeStatus, deleted_at: Timestamp, now: Timestamp) -> Option<Cause> {
    let gone_for = now.duration_since(deleted_at);
    for event in status.events.iter_mut().filter(|event| event.state.is_open()) {
        let (state, cause) = match event.running_attempt().map(|attempt| attempt.r#type) {
            Some(RecoveryType::ReplaceNode) => {
                (EventState::Succeeded, StateReason::Replaced.because("the node was handed over, and is gone"))
            }
            Some(_) if gone_for < RECORD_GRACE => continue,
            _ => (EventState::Cancelled, StateReason::NodeGone.because("its Node was deleted")),
        };
        event.state = state;
        event.state_reason = cause.reason;
        event.state_message = cause.message;
    }
    let message = "its Node was deleted during a repair, which has given up its slot and is forgotten within an hour";
    (status.has_claim() && gone_for >= SLOT_GRACE).then(|| StateReason::NodeGone.because(message))
}

/// Deletes a `NodeRecovery` that has neither a Node nor an agent. An agent that outlives its Node by a moment creates
/// its object again, with no owner, so the garbage collector never takes it. Returns whether it was deleted.
pub async fn delete_if_abandoned(context: &Context, node_context: &NodeContext) -> kube::Result<bool> {
    let recovery = &node_context.recovery;
    let is_abandoned = node_context.node.is_none()
        && node_context.liveness.silence.is_some()
        && recovery.owner_references().is_empty()
        && !node_context.is_being_deleted();
    if !is_abandoned || context.api::<Node>().get_opt(node_context.name()).await?.is_some() {
        return Ok(false);
    }
    let unchanged = Preconditions { uid: recovery.uid(), resource_version: recovery.resource_version() };
    let params = DeleteParams::default().preconditions(unchanged);
    context.api::<NodeRecovery>().delete(node_context.name(), &params).await?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The state of an event with such an attempt running, and whether it has lost its slot, some time after its Node.
    fn after(running: Option<&str>, seconds: i64) -> (EventState, bool) {
        let start = Timestamp::UNIX_EPOCH;
        let attempt =
            |kind| json!({ "number": 1, "type": kind, "affectedDevices": [], "approvalId": "a", "startedAt": start });
        let event = json!({
            "id": "evt-a", "nodeName": "n", "reason": "gpu-lost", "recoveryType": {}, "state": "in-progress",
            "stateReason": "Repairing", "stateMessage": "", "detectedAt": start, "lastUpdated": start,
            "attempts": Vec::from_iter(running.map(attempt)),
        });
        let mut status: NodeStatus = serde_json::from_value(json!({ "events": [event] })).unwrap();
        let cause = close_events(&mut status, start, start + SignedDuration::from_secs(seconds));
        (status.events[0].state, cause.is_some())
    }

    #[test]
    fn a_repair_gives_up_its_slot_soon_and_its_record_late_and_a_replacement_ends_at_once() {
        assert_eq!(after(Some("sbr"), 29), (EventState::InProgress, false));
        assert_eq!(after(Some("sbr"), 30), (EventState::InProgress, true));
        assert_eq!(after(Some("sbr"), 3600), (EventState::Cancelled, false));
        assert_eq!(after(Some("replace-node"), 0), (EventState::Succeeded, false));
        assert_eq!(after(None, 0), (EventState::Cancelled, false));
    }
}

//! A request's status: what its agent made of it.

use std::time::Duration;

use defib_common::{
    clock, cluster, gate,
    resources::{Conditions, EventState, NodeStatus, RecoveryEvent, RecoveryRequest, RequestAction, RequestStatus},
    text::printable,
};
use jiff::SignedDuration;
use kube::ResourceExt;

use super::time_until;
use crate::runtime::{context::Context, watches::addressee};

/// How long a cache may take to show a request's target, and a live agent to answer.
const GRACE: SignedDuration = SignedDuration::from_secs(10);
const FORCED: &str = "Forced";

/// Whether the reconciler has closed the request's event in place of an agent that is silent.
fn is_forced(request: &RecoveryRequest) -> bool {
    request.status.iter().flat_map(|status| &status.conditions).any(|condition| condition.reason == FORCED)
}

/// Closes the request's event in `status` if it was dismissed by force. Returns whether the event was open until now.
pub fn close_if_forced(status: &mut NodeStatus, request: &RecoveryRequest) -> bool {
    if !is_forced(request) {
        return false;
    }
    let is_target =
        |event: &&mut RecoveryEvent| event.state.is_open() && request.spec.event_id.as_ref() == Some(&event.id);
    let Some(event) = status.events.iter_mut().find(is_target) else { return false };
    event.state = EventState::Cancelled;
    event.state_message = "dismissed by force while its agent was silent".into();
    true
}

pub async fn request(context: &Context, name: &str) -> kube::Result<Option<Duration>> {
    let Some(request) = context.requests.get(name).filter(|request| !request.is_answered() || is_forced(request))
    else {
        return Ok(None);
    };
    let spec = &request.spec;
    let now = clock::now();
    let target = addressee(context, spec);
    let mut results =
        target.iter().filter_map(|recovery| recovery.status.as_ref()).flat_map(|status| &status.order_results);
    let result = results.find(|result| result.name == request.order().name);
    let grace_end = request.creation_timestamp().and_then(|created| created.0.checked_add(GRACE).ok()).unwrap_or(now);
    let earlier = request.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let conditions = Conditions { earlier, generation: request.metadata.generation, now };
    let is_delivered =
        result.is_some() || target.iter().any(|recovery| recovery.spec.orders.contains(&request.order()));
    let delivered = if is_delivered {
        conditions.of("Delivered", true, "Delivered", "it is in the node's NodeRecovery")
    } else {
        conditions.of("Delivered", false, "Waiting", "it has not reached the node's NodeRecovery")
    };
    // The silence is counted from delivery: an agent that was never asked is not silent.
    let is_agent_silent = is_delivered && now.duration_since(delivered.last_transition_time) >= GRACE;
    let has_expired = spec.expires_at.is_some_and(|expiry| now >= expiry);

    let (state, reason, message) = match (spec.action, result) {
        (RequestAction::Hold, _) if let Some(who) = &spec.released_by => {
            ("released", "Released", printable(&format!("the hold was released by {who}"), 600))
        }
        (RequestAction::Hold, _) if has_expired => ("expired", "Expired", "the hold is over".to_owned()),
        (RequestAction::Hold, _)
            if spec.node_name.is_some() && !context.recoveries.names().iter().any(|node| spec.is_for(node)) =>
        {
            ("active", "NoSuchNode", "it holds nothing: no agent runs on a node of that name".into())
        }
        (RequestAction::Hold, _) => ("active", "Holding", gate::describe_hold(spec)),
        (_, Some(result)) if result.done => ("done", "Done", result.message.clone()),
        (_, Some(result)) => ("failed", "Refused", result.message.clone()),
        _ if is_forced(&request) => return Ok(None),
        _ if has_expired => ("failed", "Expired", "it expired before the node's agent answered".into()),
        _ if target.is_none() && now >= grace_end => {
            ("failed", "NoSuchTarget", "no agent has that node or event; see `defib devices` and `defib events`".into())
        }
        _ if spec.force && is_agent_silent => (
            "done",
            FORCED,
            "the agent is silent; the node is released without its word, and the card may be half reset".into(),
        ),
        _ if let Some(silence) = target.as_ref().and_then(|recovery| recovery.spec.silence.as_ref()) => {
            ("pending", "Pending", format!("waiting for the node, but {}", silence.message))
        }
        _ => ("pending", "Pending", "waiting for the node's agent".into()),
    };
    let is_in_effect = matches!(reason, "Holding" | "Done" | FORCED);
    let mut conditions = vec![conditions.of("Accepted", is_in_effect, reason, &message)];
    if spec.action != RequestAction::Hold {
        conditions.push(delivered);
    }
    let event_id = result.and_then(|result| result.event_id.clone()).or(spec.event_id.clone());
    let status = RequestStatus { state: state.into(), message, event_id, conditions };
    if request.status.as_ref() != Some(&status) {
        cluster::replace_status(&context.api(), &*request, &status).await?;
    }
    Ok(if state == "pending" {
        Some(Duration::from_secs(1))
    } else {
        spec.expires_at.and_then(|time| time_until(time, now))
    })
}

//! Announces each change of an event: as a Kubernetes Event, and to the webhook.

use defib_common::{
    attention::NodeAttention,
    cluster,
    resources::{EventId, EventReason, EventState, RecoveryEvent},
    text::printable,
};
use kube::{
    Resource,
    runtime::events::{Event, EventType, Recorder, Reporter},
};

use crate::{node::context::NodeContext, runtime::context::Context, webhook::Notification};

/// An event as it was last announced.
#[derive(Clone, PartialEq)]
pub struct Announced {
    id: EventId,
    state: EventState,
    needs_person: bool,
}

/// `decided` are the events that had a decision when the pass began.
pub async fn events(context: &Context, node_context: &NodeContext, decided: &[EventId]) {
    if node_context.recovery.status.is_none() {
        return;
    }
    let attention = NodeAttention {
        status: &node_context.status,
        policies: &node_context.recovery.spec.policies,
        silence: node_context.liveness.silence.clone(),
        now: node_context.now,
    };
    let announce = |event: &RecoveryEvent| Announced {
        id: event.id.clone(),
        state: event.state,
        needs_person: attention.needs_person(event).is_some(),
    };
    let events = &node_context.status.events;
    let current = events.iter().map(announce).collect();
    let earlier = context.remember(node_context.name(), |memory| memory.published.replace(current));
    let mut new_states = Vec::new();
    for event in events {
        let before = earlier.iter().flatten().find(|before| before.id == event.id);
        // An event that has a decision was seen by an earlier leader.
        let was_anothers = earlier.is_none() && (!event.state.is_open() || decided.contains(&event.id));
        if was_anothers || before == Some(&announce(event)) {
            continue;
        }
        let previous_state = before.map(|before| before.state);
        context
            .webhook
            .send(|| Notification::new(event, previous_state, attention.needs_person(event), node_context.now));
        if previous_state != Some(event.state) {
            new_states.push((event, previous_state));
        }
    }
    for (event, previous_state) in new_states {
        record(context, node_context, event, previous_state).await;
    }
}

/// Records a Kubernetes Event. These are only a courtesy, so a failure is logged and not retried.
async fn record(context: &Context, node_context: &NodeContext, event: &RecoveryEvent, previous: Option<EventState>) {
    let (type_, reason) = match event.state {
        _ if previous.is_none() && event.state.is_open() && event.reason.is_fault() => {
            (EventType::Warning, "DeviceFault")
        }
        EventState::Failed => (EventType::Warning, "RecoveryFailed"),
        EventState::Draining => (EventType::Normal, "RecoveryDraining"),
        EventState::InProgress => (EventType::Normal, "RecoveryStarted"),
        EventState::Succeeded => (EventType::Normal, "RecoverySucceeded"),
        EventState::Cancelled => (EventType::Normal, "RecoveryCancelled"),
        _ => (EventType::Normal, "RecoveryWaiting"),
    };
    let place = event.place().unwrap_or("the node".into());
    let work = if event.reason.is_fault() || event.reason == EventReason::Requested { "repair of" } else { "work on" };
    let id = &event.id;
    let state = event.state.as_predicate();
    // A note's limit is 1 kB, and a character can take four bytes.
    let note = printable(&format!("{id} ({}): the {work} {place} {state}: {}", event.reason, event.state_message), 250);
    tracing::info!("{}: {note}", node_context.name());
    let Some(node) = &node_context.node else { return };
    let secondary = Some(node_context.recovery.object_ref(&()));
    let announcement = Event { type_, reason: reason.into(), note: Some(note), action: "Recover".into(), secondary };
    // A recorder that is reused folds different messages with the same reason into a series.
    let reporter = Reporter { controller: "defib.dev/reconciler".into(), instance: Some(context.identity.clone()) };
    let recorder = Recorder::new(context.client.clone(), reporter);
    if let Err(error) = recorder.publish(&announcement, &node.object_ref(&())).await {
        tracing::warn!("an Event was not recorded: {}", cluster::explain(&error));
    }
}

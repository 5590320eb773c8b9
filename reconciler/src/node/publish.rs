//! Reports to the rest of the cluster through Kubernetes Events and the Node's `DeviceFault` condition.

use defib_common::{
    resources::{Device, EventId, EventReason, EventState, Health, RecoveryEvent},
    text::{listed, printable},
};
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use serde_json::{Value, json};

use crate::{
    node::context::NodeContext,
    runtime::{context::Context, watches},
};

pub const CONDITION: &str = "DeviceFault";

/// Records a Kubernetes Event for each change of state. Events are only a courtesy, so a failure is logged and not
/// retried. `decided` are the recovery events that had a decision when the pass began.
pub async fn events(context: &Context, node_context: &NodeContext, decided: &[EventId]) {
    if node_context.recovery.status.is_none() {
        return;
    }
    let states = node_context.status.events.iter().map(|event| (event.id.clone(), event.state)).collect();
    let earlier = context.remember(node_context.name(), |memory| memory.published.replace(states));
    let has_changed = |event: &&RecoveryEvent| match &earlier {
        Some(earlier) => !earlier.contains(&(event.id.clone(), event.state)),
        // An event that has a decision was seen by an earlier leader.
        None => event.state.is_open() && !decided.contains(&event.id),
    };
    let Some(node) = &node_context.node else { return };
    for event in node_context.status.events.iter().filter(has_changed) {
        let is_first = earlier.iter().flatten().all(|(id, _)| *id != event.id);
        let (type_, reason) = match event.state {
            _ if is_first && event.state.is_open() && event.reason.is_fault() => (EventType::Warning, "DeviceFault"),
            EventState::Failed => (EventType::Warning, "RecoveryFailed"),
            EventState::Draining => (EventType::Normal, "RecoveryDraining"),
            EventState::InProgress => (EventType::Normal, "RecoveryStarted"),
            EventState::Succeeded => (EventType::Normal, "RecoverySucceeded"),
            EventState::Cancelled => (EventType::Normal, "RecoveryCancelled"),
            _ => (EventType::Normal, "RecoveryWaiting"),
        };
        let place = event.place().unwrap_or("the node".into());
        let work =
            if event.reason.is_fault() || event.reason == EventReason::Requested { "repair of" } else { "work on" };
        let id = &event.id;
        let state = event.state.as_predicate();
        // A note's limit is 1 kB, and a character can take four bytes.
        let note =
            printable(&format!("{id} ({}): the {work} {place} {state}: {}", event.reason, event.state_message), 250);
        tracing::info!("{}: {note}", node_context.name());
        let secondary = Some(node_context.recovery.object_ref(&()));
        let announcement =
            Event { type_, reason: reason.into(), note: Some(note), action: "Recover".into(), secondary };
        // A recorder that is reused folds different messages with the same reason into a series.
        let recorder = Recorder::new(
            context.client.clone(),
            Reporter { controller: "defib.dev/reconciler".into(), instance: Some(context.identity.clone()) },
        );
        if let Err(error) = recorder.publish(&announcement, &node.object_ref(&())).await {
            tracing::warn!("an Event was not recorded: {}", defib_common::cluster::explain(&error));
        }
    }
}

fn find_condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == CONDITION)
}

pub fn has_condition(node: &Node) -> bool {
    find_condition(node).is_some()
}

/// Brings the Node's `DeviceFault` condition up to date.
pub async fn condition(context: &Context, node_context: &NodeContext) -> kube::Result<()> {
    let (Some(node), Some(_)) = (&node_context.node, &node_context.recovery.status) else { return Ok(()) };
    let faulty: Vec<_> = node_context.status.devices.iter().filter(|device| device.health == Health::Faulty).collect();
    let describe =
        |device: &&Device| format!("{} ({})", device.address, device.health_message.as_deref().unwrap_or("faulty"));
    let (status, reason, message) = if faulty.is_empty() {
        ("False", "NoFault", "no device is faulty".to_owned())
    } else {
        ("True", "DeviceFaulty", printable(&listed(faulty.iter().map(describe)), 1000))
    };
    let earlier = find_condition(node).filter(|earlier| earlier.status == status);
    if earlier.is_some_and(|earlier| earlier.message.as_ref() == Some(&message)) {
        return Ok(());
    }
    let now = json!(format!("{:.0}", node_context.now));
    let since =
        earlier.and_then(|earlier| earlier.last_transition_time.as_ref()).map_or(now.clone(), |time| json!(time));
    let condition = json!({
        "type": CONDITION, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": since, "lastHeartbeatTime": now,
    });
    watches::learn_node(context, patch(&context.client, node, condition).await?);
    Ok(())
}

pub async fn remove_condition(client: &Client, node: &Node) -> kube::Result<()> {
    if has_condition(node) {
        patch(client, node, json!({ "type": CONDITION, "$patch": "delete" })).await?;
    }
    Ok(())
}

/// A strategic merge goes by the condition's type, and so leaves the kubelet's conditions alone.
async fn patch(client: &Client, node: &Node, condition: Value) -> kube::Result<Node> {
    let patch = Patch::Strategic(json!({ "status": { "conditions": [condition] } }));
    Api::<Node>::all(client.clone()).patch_status(&node.name_any(), &PatchParams::default(), &patch).await
}

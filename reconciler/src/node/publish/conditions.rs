//! defib's conditions on a Node: `DeviceFault`, and the one by which a plan asks for the node's replacement.

use defib_common::{
    resources::{Device, Health, ReplaceCondition},
    text::{listed, printable},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    node::context::NodeContext,
    runtime::{context::Context, freshness, watches},
};

const DEVICE_FAULT: &str = "DeviceFault";
/// The plan chooses the type of the condition that hands a node over, so defib knows its own by this reason.
const HANDED_OVER: &str = "DefibReplaceNode";

fn conditions(node: &Node) -> impl Iterator<Item = &NodeCondition> {
    node.status.iter().flat_map(|status| status.conditions.iter().flatten())
}

fn is_handover(condition: &NodeCondition) -> bool {
    condition.reason.as_deref() == Some(HANDED_OVER)
}

pub fn is_defibs(condition: &NodeCondition) -> bool {
    condition.type_ == DEVICE_FAULT || is_handover(condition)
}

pub fn are_on(node: &Node) -> bool {
    conditions(node).any(is_defibs)
}

/// Brings the Node's `DeviceFault` condition up to date.
pub async fn device_fault(context: &Context, node_context: &NodeContext) -> kube::Result<()> {
    let (Some(node), Some(_)) = (&node_context.node, &node_context.recovery.status) else { return Ok(()) };
    let faulty: Vec<_> = node_context.status.devices.iter().filter(|device| device.health == Health::Faulty).collect();
    let describe =
        |device: &&Device| format!("{} ({})", device.address, device.health_message.as_deref().unwrap_or("faulty"));
    let (status, reason, message) = match &node_context.liveness.silence {
        _ if !faulty.is_empty() => ("True", "DeviceFaulty", printable(&listed(faulty.iter().map(describe)), 1000)),
        Some(silence) => ("Unknown", "AgentSilent", silence.message.clone()),
        None => ("False", "NoFault", "no device is faulty".to_owned()),
    };
    let is_current = |earlier: &NodeCondition| {
        earlier.type_ == DEVICE_FAULT && earlier.status == status && earlier.message.as_ref() == Some(&message)
    };
    if !conditions(node).any(is_current) {
        let condition = condition(node, [DEVICE_FAULT, status, reason, &message], node_context.now);
        watches::learn_node(context, patch(&context.client, node, json!({}), vec![condition]).await?);
    }
    Ok(())
}

/// A condition to patch in. Other controllers count from its transition time, so that stays while its status does.
fn condition(node: &Node, [kind, status, reason, message]: [&str; 4], now: Timestamp) -> Value {
    let now = json!(format!("{now:.0}"));
    let earlier = conditions(node).find(|earlier| earlier.type_ == kind && earlier.status == status);
    let since =
        earlier.and_then(|earlier| earlier.last_transition_time.as_ref()).map_or(now.clone(), |time| json!(time));
    json!({
        "type": kind, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": since, "lastHeartbeatTime": now,
    })
}

fn is_same(condition: &NodeCondition, wanted: &ReplaceCondition) -> bool {
    is_handover(condition) && condition.type_ == wanted.r#type && condition.status == wanted.status
}

/// The conditions that ask for the node's replacement, other than `wanted`.
pub fn unwanted_handovers<'a>(node: &'a Node, wanted: Option<&ReplaceCondition>) -> Vec<&'a NodeCondition> {
    let is_wanted = |condition: &NodeCondition| wanted.is_some_and(|wanted| is_same(condition, wanted));
    conditions(node).filter(|condition| is_handover(condition) && !is_wanted(condition)).collect()
}

/// Takes back a request for the node's replacement that no longer stands. Call it before the node's slot is freed.
pub async fn withdraw_handover(
    context: &Context,
    node_context: &mut NodeContext,
    wanted: Option<&ReplaceCondition>,
) -> kube::Result<()> {
    let Some(node) = node_context.node.clone() else { return Ok(()) };
    let deletions: Vec<_> = unwanted_handovers(&node, wanted).into_iter().map(deletion).collect();
    if !deletions.is_empty() {
        freshness::confirm(context, node_context).await?;
        let written = patch(&context.client, &node, same_version(&node), deletions).await?;
        node_context.node = Some(watches::learn_node(context, written));
    }
    Ok(())
}

/// Asks for the node's replacement.
pub async fn hand_over(
    context: &Context,
    node_context: &mut NodeContext,
    wanted: &ReplaceCondition,
) -> kube::Result<()> {
    let Some(node) = node_context.node.clone() else { return Ok(()) };
    if conditions(&node).any(|condition| is_same(condition, wanted)) {
        return Ok(());
    }
    freshness::confirm(context, node_context).await?;
    let whole = freshness::whole_node(context, &node).await?;
    // Another controller has asked for the same already, and its request is not defib's to take back later.
    if conditions(&whole).any(|other| other.type_ == wanted.r#type && other.status == wanted.status) {
        return Ok(());
    }
    let message = "defib could not repair a device, and has drained the node";
    let condition = condition(&whole, [&wanted.r#type, &wanted.status, HANDED_OVER, message], node_context.now);
    let written = patch(&context.client, &node, same_version(&node), vec![condition]).await?;
    node_context.node = Some(watches::learn_node(context, written));
    Ok(())
}

pub async fn remove_all(client: &Client, node: &Node) -> kube::Result<()> {
    let deletions: Vec<_> = conditions(node).filter(|condition| is_defibs(condition)).map(deletion).collect();
    if !deletions.is_empty() {
        patch(client, node, json!({}), deletions).await?;
    }
    Ok(())
}

fn deletion(condition: &NodeCondition) -> Value {
    json!({ "type": condition.type_, "$patch": "delete" })
}

fn same_version(node: &Node) -> Value {
    json!({ "resourceVersion": node.resource_version() })
}

/// A strategic merge goes by each condition's type, and so leaves the kubelet's conditions alone.
async fn patch(client: &Client, node: &Node, metadata: Value, conditions: Vec<Value>) -> kube::Result<Node> {
    let patch = Patch::Strategic(json!({ "metadata": metadata, "status": { "conditions": conditions } }));
    Api::<Node>::all(client.clone()).patch_status(&node.name_any(), &PatchParams::default(), &patch).await
}

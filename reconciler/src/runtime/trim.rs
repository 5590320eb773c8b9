//! Drops from an object what no decision reads, before it is cached. The reconciler patches, and never writes one back.

use defib_common::resources::NodeRecovery;
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus};
use kube::ResourceExt;

use crate::{
    node::{
        fence::{MARKS, Marks},
        other_controllers,
        publish::conditions,
    },
    rollouts,
    status::coverage,
};

pub const READY: &str = "Ready";

/// A Node's image list and other programs' annotations would be most of the reconciler's memory.
pub fn node(node: &mut Node) {
    let marked = Marks::of(node).annotations;
    node.annotations_mut().retain(|key, _| {
        key == MARKS
            || marked.contains_key(key)
            || other_controllers::reads_annotation(key)
            || rollouts::reads_annotation(key)
    });
    // An emptied map would keep its memory.
    node.metadata.annotations.take_if(|annotations| annotations.is_empty());
    let capacity = node.status.as_mut().and_then(|status| status.capacity.take()).unwrap_or_default();
    let gpus = capacity.into_iter().find(|(resource, amount)| coverage::is_gpu(resource) && amount.0 != "0");
    let mut conditions = node.status.take().and_then(|status| status.conditions).unwrap_or_default();
    conditions.retain(|condition| condition.type_ == READY || conditions::is_defibs(condition));
    conditions.shrink_to_fit();
    for ready in conditions.iter_mut().filter(|condition| condition.type_ == READY) {
        // The condition's heartbeat would pass for a change.
        *ready = NodeCondition {
            type_: READY.into(),
            status: std::mem::take(&mut ready.status),
            ..NodeCondition::default()
        };
    }
    node.status = Some(NodeStatus {
        conditions: Some(conditions),
        capacity: gpus.map(|gpus| [gpus].into()),
        ..NodeStatus::default()
    });
}

pub fn recovery(recovery: &mut NodeRecovery) {
    recovery.spec.policies.shrink_to_fit();
    // A status that came back from a backup may show an idle node while a repair runs.
    recovery.status.take_if(|status| status.uid.is_some() && status.uid != recovery.metadata.uid);
    let Some(status) = &mut recovery.status else { return };
    status.detectors = Default::default();
    status.unknown_messages = Default::default();
    status.message_templates = Default::default();
    status.conditions = Default::default();
    status.unwatched = Default::default();
    for device in &mut status.devices {
        device.model = Default::default();
        device.serial = Default::default();
        device.driver = Default::default();
        device.driver_version = Default::default();
        device.uuid = Default::default();
        device.board_serial = Default::default();
        device.device_nodes = Default::default();
        device.slot = Default::default();
        device.link = Default::default();
        device.upstream = Default::default();
        device.companions = Default::default();
        device.firmware = Default::default();
        device.firmware_message = Default::default();
        device.running_test = Default::default();
        device.last_test = Default::default();
    }
    for event in &mut status.events {
        // An agent is believed only about its own node.
        recovery.metadata.name.as_deref().unwrap_or_default().clone_into(&mut event.node_name);
        event.evidence = Vec::new();
        event.attempts.shrink_to_fit();
        if !event.state.is_open() {
            event.options = Vec::new();
            for attempt in &mut event.attempts {
                attempt.message = None;
            }
        }
    }
    status.events.shrink_to_fit();
}

//! Sums up a cluster's nodes in the shape of a standalone agent's snapshot.

use std::collections::HashMap;

use defib_common::{
    attention::{self, NodeAttention},
    clock,
    resources::{Detector, Device, Health, HealthFinding, NodeRecovery, RecoveryEvent, UnknownMessage, Unwatched},
    socket::{Area, Problem, Snapshot},
};
use defib_reconciler::has_finalizer;
use kube::ResourceExt;

pub fn merge(recoveries: Vec<NodeRecovery>) -> Snapshot {
    let mut snapshot = Snapshot { version: env!("CARGO_PKG_VERSION").into(), ..Snapshot::default() };
    let mut nodes_by_template = HashMap::<_, u32>::new();
    for listed in recoveries.iter().flat_map(|recovery| &recovery.status).flat_map(|status| &status.message_templates) {
        *nodes_by_template.entry(listed.template.clone()).or_default() += 1;
    }
    for recovery in recoveries {
        add_problems(&mut snapshot, &recovery);
        add_status(&mut snapshot, recovery);
    }
    for message in &mut snapshot.status.unknown_messages {
        message.nodes = nodes_by_template.get(&message.template).copied();
    }
    snapshot.status.events.sort_by_key(|event| event.detected_at);
    snapshot
}

/// Adds what needs attention on one node.
fn add_problems(snapshot: &mut Snapshot, recovery: &NodeRecovery) {
    let name = recovery.name_any();
    let now = clock::now();
    let silence = attention::silence(recovery, now);
    snapshot.silent_nodes.extend(silence.clone().map(|silence| (name.clone(), silence)));
    let mut add = |area, message: &str| snapshot.problems.push(Problem { area, message: format!("{name}: {message}") });
    if recovery.metadata.uid.as_ref() != Some(&recovery.spec.uid) {
        add(
            Area::Cluster,
            "the reconciler has not answered its agent; see `kubectl -n defib-system logs deploy/defib-reconciler`",
        );
    }
    let Some(node) = NodeAttention::of(recovery, now) else { return };
    let node = NodeAttention { silence, ..node };
    for error in node.status.detectors.iter().filter_map(Detector::error) {
        add(Area::Detector, &error);
    }
    // An event that was dismissed by force stays open in a silent agent's status, and has no decision.
    let is_decided =
        |event: &RecoveryEvent| recovery.spec.decisions.iter().any(|decision| decision.event_id == event.id);
    if let Some(cause) = node.stuck_slot()
        && has_finalizer(recovery)
    {
        add(Area::Cluster, &format!("its place in the budget is stuck, since {}", cause.message));
    }
    let pages = node.events_for_a_person().filter(|(event, _)| is_decided(event));
    snapshot.needs_person.extend(pages.map(|(event, cause)| (event.id.clone(), cause.reason)));
}

fn add_status(snapshot: &mut Snapshot, recovery: NodeRecovery) {
    let name = recovery.name_any();
    let is_fenced = has_finalizer(&recovery);
    let status = recovery.status.unwrap_or_default();
    if is_fenced {
        snapshot.fenced_for.extend(status.open_events().map(|event| event.id.clone()));
        snapshot.releasing |= status.open_events().next().is_none();
    }
    snapshot.simulated |= status.summary.as_ref().is_some_and(|summary| summary.simulated);
    snapshot.dry_run |= status.summary.as_ref().is_some_and(|summary| summary.dry_run);
    let silence = snapshot.silent_nodes.get(&name);
    for mut device in status.devices {
        // Nobody has looked at the card since. One that was faulty has not been repaired either.
        if let Some(silence) = silence
            && device.health != Health::Faulty
        {
            device.health = Health::Unknown;
            device.health_message = Some(silence.message.clone());
        }
        snapshot.status.devices.push(Device { node_name: Some(name.clone()), ..device });
    }
    for finding in status.findings {
        snapshot.status.findings.push(HealthFinding { node_name: Some(name.clone()), ..finding });
    }
    for source in status.unwatched {
        snapshot.status.unwatched.push(Unwatched { node_name: Some(name.clone()), ..source });
    }
    // An agent is believed only about its own node.
    for event in status.events {
        snapshot.status.events.push(RecoveryEvent { node_name: name.clone(), ..event });
    }
    for message in status.unknown_messages {
        let example = format!("{name}: {}", message.example);
        snapshot.status.unknown_messages.push(UnknownMessage { example, ..message });
    }
    snapshot.nodes.push(name);
}

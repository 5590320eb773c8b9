//! `defib status`: a host or a cluster at a glance.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::{
    gate,
    resources::Health,
    socket::Snapshot,
    text::{abridged, listed},
};

use super::{NodeColumn, Width, devices, events, health, state_line, table, unknown};
use crate::history::offender_name;

const MAX_FINDINGS_SHOWN: usize = 50;
const MAX_OFFENDERS_SHOWN: usize = 5;
const MAX_NODES_SHOWN: usize = 20;

/// One node's status, with all of its devices and its finished events. The snapshot must be of that node alone.
pub fn describe_node(snapshot: &Snapshot, width: Width) -> String {
    let mut sections = vec![status(snapshot, width), devices(&snapshot.status.devices, width).trim_end().into()];
    let finished: Vec<_> = snapshot.status.events.iter().filter(|event| !event.state.is_open()).cloned().collect();
    if !finished.is_empty() {
        sections.push(events(&finished, NodeColumn::Hidden, width));
    }
    sections.join("\n\n")
}

/// The nodes that are fenced, each with the events that it is fenced for.
fn fenced_nodes(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    let fenced_for: BTreeSet<_> = snapshot.fenced_for.iter().collect();
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for event in snapshot.status.events.iter().filter(|event| fenced_for.contains(&event.id)) {
        by_node.entry(&event.node_name).or_default().push(&event.id);
    }
    by_node.into_iter().map(|(node, ids)| format!("{node} for {}", listed(ids)))
}

/// Adds the first few lines under `title`, and counts the rest.
fn push_some(rows: &mut Vec<(&'static str, String)>, title: &'static str, mut lines: impl Iterator<Item = String>) {
    rows.extend(lines.by_ref().take(MAX_NODES_SHOWN).map(|line| (title, line)));
    let rest = lines.count();
    if rest > 0 {
        rows.push(("", format!("and {rest} more; see -o json")));
    }
}

pub fn status(snapshot: &Snapshot, width: Width) -> String {
    let status = &snapshot.status;
    let or_none = |text: String| if text.is_empty() { "none".into() } else { text };
    let is_cluster = snapshot.node_name.is_empty();
    let mut modes = vec![if is_cluster { "cluster" } else { "standalone" }];
    if snapshot.simulated {
        modes.push("simulated host");
    }
    if snapshot.dry_run {
        modes.push("dry run");
    }
    let modes = listed(modes);
    let levels = Health::KNOWN.iter().chain([&Health::Unknown]).filter_map(|level| {
        let count = status.devices.iter().filter(|device| device.health == *level).count();
        (count > 0).then(|| format!("{count} {level}"))
    });
    let detectors = status.detectors.iter().map(|detector| match (&detector.error, detector.overruns) {
        (Some(_), _) => format!("{} down", detector.name),
        (None, 0) => format!("{} ok", detector.name),
        (None, overruns) => format!("{} ok (overruns: {overruns})", detector.name),
    });

    let devices = ("Devices:", or_none(listed(levels)));
    let mut rows = if is_cluster {
        let silent = snapshot.silent_nodes.len();
        let mut counts = vec![format!("{} with an agent ({modes})", snapshot.nodes.len().saturating_sub(silent))];
        for (count, what) in [(silent, "silent"), (snapshot.nodes_without_agent.len(), "with GPUs and no agent")] {
            if count > 0 {
                counts.push(format!("{count} {what}"));
            }
        }
        vec![("Nodes:", listed(counts)), devices]
    } else {
        vec![
            ("Node:", format!("{} (defib-agent {}, {modes})", snapshot.node_name, snapshot.version)),
            devices,
            ("Detectors:", listed(detectors)),
            ("Hooks:", if snapshot.dry_run { "not run in a dry run".into() } else { or_none(listed(&snapshot.hooks)) }),
        ]
    };
    if snapshot.plans.is_empty() {
        rows.push(("Plan:", "none: faults are reported, and repaired only when approved one by one".into()));
    }
    for plan in &snapshot.plans {
        rows.push(("Plan:", format!("{} (devices: {})", plan.name, plan.matched_devices)));
        rows.extend(plan.messages.iter().map(|message| ("", format!("note: {message}"))));
    }
    for rollout in &snapshot.rollouts {
        rows.push(("Rollout:", format!("{} {} is {}", rollout.kind, rollout.name, state_line(&rollout.status))));
        rows.extend(rollout.warning.iter().map(|warning| ("", format!("note: {warning}"))));
    }
    for component in &snapshot.components {
        let readiness = match component.desired {
            0 => "on no node".into(),
            desired => format!("{} of {desired} ready", component.ready),
        };
        rows.push(("Component:", format!("{} {}: {readiness}", component.kind, component.name)));
    }
    for hold in &snapshot.holds {
        let scope = hold.node_name.as_deref().unwrap_or(if is_cluster { "every node" } else { "this host" });
        rows.push(("Hold:", format!("{scope} is {}", gate::describe_hold(hold))));
    }
    let has_fence_hook = snapshot.hooks.iter().any(|hook| hook == "quarantine" || hook == "drain");
    if is_cluster {
        push_some(&mut rows, "Fenced:", fenced_nodes(snapshot));
    } else if has_fence_hook && !snapshot.fenced_for.is_empty() {
        rows.push(("Fenced:", format!("for {}", listed(&snapshot.fenced_for))));
    }
    push_some(&mut rows, "Needs you:", snapshot.needs_person.iter().map(|(id, reason)| format!("{id} ({reason})")));
    push_some(&mut rows, "Silent:", snapshot.silent_nodes.iter().map(|(node, why)| format!("{node}: {}", why.message)));
    if !snapshot.nodes_without_agent.is_empty() {
        rows.push(("No agent:", abridged(&snapshot.nodes_without_agent, MAX_NODES_SHOWN)));
    }
    let (worst, others) = snapshot.repeat_offenders.split_at(snapshot.repeat_offenders.len().min(MAX_OFFENDERS_SHOWN));
    rows.extend(worst.iter().map(|offender| ("Repeats:", format!("{}: {}", offender_name(offender), offender.reason))));
    if !others.is_empty() {
        rows.push(("", format!("and {} more repeat offenders; see `defib history`", others.len())));
    }
    push_some(&mut rows, "Problem:", snapshot.problems.iter().map(|problem| problem.message.clone()));
    rows.extend(health::unwatched(&status.unwatched).into_iter().map(|line| ("Not watched:", line)));

    rows.extend(unknown::notices(&status.unknown_messages).into_iter().map(|line| ("Unknown:", line)));
    rows.extend(snapshot.notes.iter().map(|note| ("Note:", note.clone())));

    let open: Vec<_> = status.open_events().cloned().collect();
    let node_column = if is_cluster { NodeColumn::Shown } else { NodeColumn::Hidden };
    let open = if open.is_empty() { "No open events.".into() } else { events(&open, node_column, width) };
    let mut sections = vec![table(None, rows.into_iter().map(|(name, value)| [name.into(), value]))];
    let (shown, rest) = status.findings.split_at(status.findings.len().min(MAX_FINDINGS_SHOWN));
    if !shown.is_empty() {
        sections.push(health::findings(shown));
    }
    if !rest.is_empty() {
        sections.push(format!("and {} more findings; see --node or -o json", rest.len()));
    }
    sections.push(open);
    sections.join("\n\n")
}

//! The agent at a glance.

use defib_common::{gate, resources::Health, socket::Snapshot, text::listed};

use super::{events, state_line, table};

/// `-o json` has them all.
const MAX_UNKNOWN_SHOWN: usize = 10;

pub fn status(snapshot: &Snapshot) -> String {
    let status = &snapshot.status;
    let or_none = |text: String| if text.is_empty() { "none".into() } else { text };
    let is_cluster = snapshot.node_name.is_empty();
    let modes = [
        (is_cluster, "cluster"),
        (!is_cluster, "standalone"),
        (snapshot.simulated, "simulated host"),
        (snapshot.dry_run, "dry run"),
    ];
    let modes = listed(modes.into_iter().filter_map(|(applies, mode)| applies.then_some(mode)));
    let health = Health::KNOWN.iter().chain([&Health::Unknown]).filter_map(|level| {
        let count = status.devices.iter().filter(|device| device.health == *level).count();
        (count > 0).then(|| format!("{count} {level}"))
    });
    let detectors = status.detectors.iter().map(|detector| match (&detector.error, detector.overruns) {
        (Some(_), _) => format!("{} down", detector.name),
        (None, 0) => format!("{} ok", detector.name),
        (None, overruns) => format!("{} ok (overruns: {overruns})", detector.name),
    });

    let mut rows = vec![
        ("Node:", format!("{} (defib-agent {}, {modes})", snapshot.node_name, snapshot.version)),
        ("Devices:", or_none(listed(health))),
        ("Detectors:", listed(detectors)),
        ("Hooks:", or_none(listed(&snapshot.hooks))),
    ];
    if is_cluster {
        rows = vec![("Nodes:", format!("{} with an agent ({modes})", snapshot.nodes.len())), rows.swap_remove(1)];
    }
    if snapshot.plans.is_empty() {
        rows.push(("Plan:", "none: faults are reported, and repaired only when approved one by one".into()));
    }
    for plan in &snapshot.plans {
        rows.push(("Plan:", format!("{} (devices: {})", plan.name, plan.matched_devices)));
        rows.extend(plan.messages.iter().map(|message| ("", format!("note: {message}"))));
    }
    rows.extend(
        snapshot.rollouts.iter().map(|rollout| {
            ("Rollout:", format!("{} {} is {}", rollout.kind, rollout.name, state_line(&rollout.status)))
        }),
    );
    rows.extend(snapshot.components.iter().map(|component| {
        let readiness = match component.desired {
            0 => "on no node".into(),
            desired => format!("{} of {desired} ready", component.ready),
        };
        ("Component:", format!("{} {}: {readiness}", component.kind, component.name))
    }));
    rows.extend(snapshot.holds.iter().map(|hold| {
        (
            "Hold:",
            format!(
                "{} is {}",
                hold.node_name.as_deref().unwrap_or(if is_cluster { "every node" } else { "this host" }),
                gate::describe_hold(hold)
            ),
        )
    }));
    if !snapshot.fenced_for.is_empty()
        && (is_cluster || snapshot.hooks.iter().any(|hook| hook == "quarantine" || hook == "drain"))
    {
        rows.push(("Fenced:", format!("for {}", listed(&snapshot.fenced_for))));
    }
    rows.extend(snapshot.problems.iter().map(|problem| ("Problem:", problem.message.clone())));

    let latest = status.unknown_messages.iter().rev().take(MAX_UNKNOWN_SHOWN);
    rows.extend(
        latest.map(|message| ("Unknown:", format!("{} on {}: {}", message.reason, message.device, message.example))),
    );
    rows.extend(snapshot.notes.iter().map(|note| ("Note:", note.clone())));

    let open: Vec<_> = status.open_events().cloned().collect();
    let open = if open.is_empty() { "No open events.".into() } else { events(&open, is_cluster) };
    format!("{}\n\n{open}", table(None, rows.into_iter().map(|(name, value)| [name.into(), value])))
}

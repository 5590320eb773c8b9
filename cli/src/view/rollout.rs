//! A rollout's progress.

use defib_common::{
    gate::rollout::summary::{DpuSummary, Rollout},
    resources::{CardResult, CardState, UpdateStatus, VersionChange},
    text::{abridged, listed},
};

use super::{NodeColumn, or_dash, table, table_of_nodes};

const MAX_NODES_NAMED: usize = 10;

pub fn state_line(status: &UpdateStatus) -> String {
    match status.state {
        Some(state) => format!("{state} ({} nodes done): {}", status.progress, status.message),
        None => "new".into(),
    }
}

pub fn rollout(Rollout { kind, name, status, dpus, warning, .. }: &Rollout, node_column: NodeColumn) -> String {
    let mut rows = vec![("Rollout:", format!("{kind} {name}")), ("State:", state_line(status))];
    if let Some(warning) = warning {
        rows.push(("Warning:", warning.clone()));
    }
    if let Some(resolved) = &status.resolved {
        if let Some(image) = &resolved.image {
            rows.push(("Image:", image.clone()));
        }
        rows.extend(resolved.files.iter().map(|file| ("File:", format!("{} {}", file.filename, file.checksum))));
    }
    if node_column == NodeColumn::Shown {
        if let Some(node) = &status.canary_node {
            rows.push(("Canary:", node.clone()));
        }
        let lists = [
            ("Pending:", &status.pending_nodes),
            ("Draining:", &status.draining_nodes),
            ("Updating:", &status.updating_nodes),
            ("Completed:", &status.completed_nodes),
        ];
        for (title, nodes) in lists {
            if !nodes.is_empty() {
                rows.push((title, abridged(nodes, MAX_NODES_NAMED)));
            }
        }
        for (title, nodes) in [("Failed:", &status.error_nodes), ("Skipped:", &status.skipped_nodes)] {
            rows.extend(nodes.iter().map(|node| (title, format!("{node}: {}", or_dash(status.reasons.get(node))))));
        }
    }
    let total = status.counts.values().sum::<u32>() as usize;
    let counts = listed(status.counts.iter().map(|(state, count)| format!("{count} {state}")));
    let omission = if total > status.cards.len() && dpus.is_empty() && !status.cards.is_empty() {
        format!("; {} are shown", status.cards.len())
    } else {
        String::new()
    };
    if total > 0 {
        rows.push(("Cards:", format!("{counts}{omission}")));
    }
    let facts = table(None, rows.into_iter().map(|(title, value)| [title.into(), value]));
    if !dpus.is_empty() {
        let row = |dpu: &DpuSummary| [dpu.name.clone(), dpu.phase.to_string(), or_dash(dpu.firmware.values().next())];
        return format!("{facts}\n\n{}", table(Some(["DPU", "PHASE", "FIRMWARE"]), dpus.iter().map(row)));
    }
    if status.cards.is_empty() {
        return facts;
    }
    let row = |card: &CardResult| {
        let versions = listed(card.versions.iter().map(|versions| version_change(versions, card.state)));
        [
            or_dash(card.node_name.as_ref()),
            card.address.to_string(),
            card.state.to_string(),
            versions,
            or_dash(card.message.as_ref()),
        ]
    };
    let header = ["NODE", "DEVICE", "STATE", "VERSIONS", "MESSAGE"];
    format!("{facts}\n\n{}", table_of_nodes(node_column, header, status.cards.iter().map(row)))
}

fn version_change(VersionChange { r#type: part, before, current, target }: &VersionChange, state: CardState) -> String {
    let or_unknown = |version: &Option<String>| version.clone().unwrap_or("?".into());
    match state {
        CardState::Updated if before.is_some() && before != current => {
            format!("{part} {} (was {})", or_unknown(current), or_unknown(before))
        }
        _ if current == target || matches!(state, CardState::Updated | CardState::UpToDate) => {
            format!("{part} {}", or_unknown(current))
        }
        _ => format!("{part} {} -> {}", or_unknown(current), or_unknown(target)),
    }
}

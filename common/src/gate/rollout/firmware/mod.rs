//! A firmware update, as orders for its nodes and a status that gives out their turns.

mod progress;
mod status;

use jiff::Timestamp;
use kube::ResourceExt;

use self::{progress::Fleet, status::with_conditions};
use super::{
    Member,
    schedule::{Canary, NodePhase, Pacing, Schedule, schedule},
};
use crate::{
    gate::{Node, share},
    resources::{GPUFirmwareUpdate, UpdateMethod, UpdateOrder, UpdateSpec, UpdateStage, UpdateState, UpdateStatus},
};

/// How many nodes are asked to fetch the files first. It is more than one, so that one node's full disk or missing
/// folder does not hold up the fleet.
const RESOLVERS: usize = 3;
/// What a node gets for its flashes and resets, past its drain, unless the update says otherwise.
const WORK_SECONDS: u32 = 2 * 3600;
/// How long a node that was updated may be unable to read its cards, as it is during a restart or another card's repair.
const SILENCE_SECONDS: u32 = 1800;

/// Tells the reports on this update from those on an earlier one of the same name, or on other content.
fn run_of(update: &GPUFirmwareUpdate) -> String {
    format!("{}/{}", update.uid().unwrap_or_default(), update.spec.revision())
}

fn current_status(update: &GPUFirmwareUpdate) -> Option<&UpdateStatus> {
    update.status.as_ref().filter(|status| status.revision == update.spec.revision())
}

/// What the node's agent is told of the update. Absent if the update does not select the node.
pub fn order(update: &GPUFirmwareUpdate, node: &Node) -> Option<UpdateOrder> {
    let spec = &update.spec;
    if !node.has_labels(&spec.node_selector) || update.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let status = current_status(update);
    let stage = match status {
        Some(status) if status.state == Some(UpdateState::Completed) => UpdateStage::Over,
        Some(status) if status.turns.contains_key(&node.name) && !spec.suspend && !status.is_stopped() => {
            UpdateStage::Flash
        }
        Some(status) if status.turns.contains_key(&node.name) || status.resolving_nodes.contains(&node.name) => {
            UpdateStage::Fetch
        }
        _ => UpdateStage::Preview,
    };
    let (mut source, mut files) = (spec.source(), spec.content.files.clone());
    if let Some(resolved) = status.and_then(|status| status.resolved.as_ref()) {
        source.pin(resolved.image.as_deref());
        for (file, found) in files.iter_mut().zip(&resolved.files) {
            file.checksum.get_or_insert(found.checksum.clone());
            file.version = file.version.take().or(found.version.clone());
        }
    }
    Some(UpdateOrder {
        name: update.name_any(),
        run: run_of(update),
        retry: status.map_or(spec.retry, |status| status.retry),
        stage,
        vendor_id: spec.vendor_id,
        device_id: spec.device_id,
        source,
        files,
        activation: spec.activation,
        amc_credentials_secret: spec.amc_credentials_secret.clone(),
        drain: spec.drain.clone(),
    })
}

/// The update's next status. `members` are the nodes that the update selects.
pub fn advance(update: &GPUFirmwareUpdate, members: &[Member<'_>], now: Timestamp) -> UpdateStatus {
    let mut status = current_status(update).cloned().unwrap_or_default();
    if status.first_seen_at.is_none() || status.retry != update.spec.retry {
        start_afresh(&mut status, &update.spec, now);
    }
    if status.state == Some(UpdateState::Completed) {
        return with_conditions(update, status, now);
    }
    let mut fleet = Fleet::read(update, &status, members, now);
    resolve_files(&mut status, &fleet);
    let pacing = pacing(&update.spec, &status, fleet.nodes.len());
    let earlier = Schedule {
        turns: status.turns.clone(),
        silent_since: status.silent_since.clone(),
        canary_node: status.canary_node.clone(),
        soak_started_at: status.soak_started_at,
        canary_passed: status.canary_passed,
    };
    let schedule = schedule(&pacing, earlier, &mut fleet.nodes, now);
    if schedule.turns.keys().any(|node| !status.turns.contains_key(node)) {
        status.started_at.get_or_insert(now);
    }
    let status = status::describe(&update.name_any(), status, &pacing, schedule, &fleet, now);
    with_conditions(update, status, now)
}

/// For a new update, and for a retry, which forgets the failures.
fn start_afresh(status: &mut UpdateStatus, spec: &UpdateSpec, now: Timestamp) {
    if status.canary_node.as_ref().is_some_and(|canary| status.error_nodes.contains(canary)) {
        status.soak_started_at = None;
        status.canary_passed = false;
    }
    status.revision = spec.revision();
    status.retry = spec.retry;
    status.first_seen_at = Some(now);
    status.state = None;
    status.finished_at = None;
    status.error_nodes.clear();
    status.silent_since.clear();
}

/// Pins the files' checksums and versions to what the first node reported, so that every node flashes the same bytes.
/// Until a node has, it asks a few to fetch the files.
fn resolve_files(status: &mut UpdateStatus, fleet: &Fleet<'_>) {
    for reported in fleet.reports.iter().flatten().filter_map(|report| report.resolved.as_ref()) {
        let pinned = status.resolved.get_or_insert_with(|| reported.clone());
        for (pinned, reported) in pinned.files.iter_mut().zip(&reported.files) {
            if pinned.checksum == reported.checksum && pinned.version.is_none() {
                pinned.version = reported.version.clone();
            }
        }
    }
    status.resolving_nodes.clear();
    if status.resolved.is_none() {
        let due = fleet.nodes.iter().filter(|node| node.phase == NodePhase::Due);
        status.resolving_nodes.extend(due.take(RESOLVERS).map(|node| node.name.clone()));
    }
}

fn pacing(spec: &UpdateSpec, status: &UpdateStatus, node_count: usize) -> Pacing {
    let canary = Canary { soak_seconds: spec.soak_seconds, is_held: spec.hold_after_canary };
    Pacing {
        max_parallel: share(&spec.max_unavailable, node_count, 1),
        max_unavailable: usize::MAX,
        max_failures: spec.max_failures as usize,
        canary: (spec.update_method != UpdateMethod::Direct).then_some(canary),
        is_suspended: spec.suspend,
        was_suspended: status.state == Some(UpdateState::Suspended),
        is_blocked: status.resolved.is_none(),
        turn_limit: Some(spec.node_timeout_seconds.unwrap_or(spec.drain.total_seconds() + WORK_SECONDS)),
        silence_limit: Some(SILENCE_SECONDS),
        keeps_turn_until_proven: false,
        revokes_unused_turns: false,
    }
}

#[cfg(test)]
mod tests;

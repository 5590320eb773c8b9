//! The parts of a status that every kind of rollout has: its lists of nodes, its conditions, and the canary's state.

use super::Overrides;
use jiff::{SignedDuration, Timestamp};

use super::schedule::{NodePhase, NodeProgress, Pacing, Schedule};
use crate::{
    resources::{Condition, Conditions, RolloutStatus, UpdateState},
    text::printable,
};

const MAX_REASONS: usize = 500;

/// A status that has only the lists of nodes, the reasons and the progress.
pub fn list_nodes(nodes: &[&NodeProgress], schedule: &Schedule) -> RolloutStatus {
    let mut status = RolloutStatus::default();
    let mut reasons = Vec::new();
    for node in nodes {
        let has_turn = schedule.has_turn(node);
        if has_turn && !node.has_failed() {
            let has_begun = node.is_working || node.was_changed;
            let list = if has_begun { &mut status.updating_nodes } else { &mut status.draining_nodes };
            list.push(node.name.clone());
        }
        match &node.phase {
            NodePhase::Failed(why) | NodePhase::Skipped(why) => {
                let list = if node.has_failed() { &mut status.error_nodes } else { &mut status.skipped_nodes };
                list.push(node.name.clone());
                reasons.push((!node.has_failed(), &node.name, why));
            }
            _ if has_turn => {}
            NodePhase::NotReported | NodePhase::Due => status.pending_nodes.push(node.name.clone()),
            NodePhase::Done => status.completed_nodes.push(node.name.clone()),
        }
    }
    // The failed nodes come first, so that the limit drops the reasons of skipped ones.
    reasons.sort();
    status.reasons =
        reasons.into_iter().take(MAX_REASONS).map(|(_, node, why)| (node.clone(), printable(why, 400))).collect();
    status.progress = format!("{}/{}", status.completed_nodes.len(), nodes.len());
    status
}

/// A rollout whose canary is back in service, and whose other nodes must still wait.
pub struct Soak {
    pub message: String,
    /// The soak is over, and only `defib rollout promote` is missing.
    pub is_held: bool,
}

impl Soak {
    pub fn of(
        rollout: &str,
        pacing: &Pacing,
        schedule: &Schedule,
        nodes: &[NodeProgress],
        now: Timestamp,
    ) -> Option<Self> {
        let (canary, since) = (schedule.awaited_canary(pacing)?, schedule.soak_started_at?);
        if !schedule.has_soaked(canary, now) {
            let end = since.checked_add(SignedDuration::from_secs(canary.soak_seconds.into())).unwrap_or(since);
            let message = format!("the canary is back in service, and is watched until {end:.0}");
            Some(Self { message, is_held: false })
        } else if nodes.iter().any(|node| matches!(node.phase, NodePhase::Due | NodePhase::NotReported)) {
            let message = format!("the canary is well; to go on, run `defib rollout promote {rollout}`");
            Some(Self { message, is_held: true })
        } else {
            None
        }
    }
}

/// The state of a rollout that has stopped at a failure.
pub fn stopped_state(nodes: &[NodeProgress]) -> UpdateState {
    if nodes.iter().any(|node| node.is_working) { UpdateState::ErrorCleanup } else { UpdateState::Error }
}

/// The conditions `Complete` and `Failed`.
pub fn conditions_of(
    conditions: &Conditions<'_>,
    state: Option<UpdateState>,
    message: &str,
    is_suspended: bool,
    overrides: &Overrides,
) -> Vec<Condition> {
    let is_complete = state == Some(UpdateState::Completed);
    let has_failed = matches!(state, Some(UpdateState::Error | UpdateState::ErrorCleanup));
    let reason = if is_complete {
        "Completed"
    } else if has_failed {
        "Stopped"
    } else if is_suspended {
        "Suspended"
    } else {
        "Progressing"
    };
    let mut all = vec![
        conditions.of("Complete", is_complete, reason, if is_complete { message } else { "" }),
        conditions.of("Failed", has_failed, reason, if has_failed { message } else { "" }),
    ];
    all.extend(overrides.condition(conditions));
    all
}

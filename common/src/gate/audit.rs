//! Keeps an approval's status: what it was given for, and what was done under it.

use jiff::Timestamp;

use super::Approval;
use crate::resources::{AllowedAttempt, ApprovalUse, Attempt, Decision, NodeStatus, RecoveryEvent, Verdict};

/// A persistent approval lives for years; the log keeps its older uses.
const MAX_USES: usize = 200;
/// A use is recorded within a second of its claim, so this need only cover a reconciler that has fallen behind.
const MAX_ALLOWED: usize = 16;

/// Fixes the events that a one-shot approval may cover. Later calls change nothing.
pub fn record_first_seen<'a>(
    approval: &mut Approval,
    open_events: impl Iterator<Item = &'a RecoveryEvent>,
    now: Timestamp,
) {
    if approval.status.first_seen_at.is_some() {
        return;
    }
    let terms = &approval.spec.terms;
    let may_cover =
        |event: &&RecoveryEvent| !terms.persistent && terms.event_id.as_ref().is_none_or(|id| *id == event.id);
    approval.status.first_seen_at = Some(now);
    approval.status.open_events =
        open_events.filter(may_cover).map(|event| (event.id.clone(), event.attempt_number())).collect();
}

/// Adds the attempts that these decisions allow, or end, to those that were allowed before.
pub fn note_allowed<'a>(
    allowed: &mut Vec<AllowedAttempt>,
    decisions: impl IntoIterator<Item = &'a Decision>,
    now: Timestamp,
) {
    let mut current_count = 0;
    for decision in decisions {
        let (Verdict::Grant | Verdict::Abandon, Some(work)) = (decision.verdict, &decision.work) else { continue };
        current_count += 1;
        let allowed_at = |time| AllowedAttempt {
            event_id: decision.event_id.clone(),
            attempt: work.attempt,
            approval_id: work.approval_id.clone(),
            r#type: work.r#type,
            firmware_digest: work.firmware_digest.clone(),
            time,
        };
        // An attempt that is known already keeps the time at which it was first allowed.
        if allowed.iter().all(|known| *known != allowed_at(known.time)) {
            allowed.push(allowed_at(now));
        }
    }
    // With less room than the decisions need, each pass would push out one that the next adds again.
    allowed.drain(..allowed.len().saturating_sub(MAX_ALLOWED.max(current_count)));
}

/// Whether a node's own report is enough to put an attempt into the audit trail.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    /// The agent and the gate are one process.
    Standalone,
    /// Only these attempts, which the gate has allowed, are recorded.
    Only(&'a [AllowedAttempt]),
}

/// Copies the attempts that one node made under an approval into its audit trail.
pub fn record_uses(approval: &mut Approval, node_name: &str, status: &NodeStatus, trust: Trust<'_>) {
    let uses = &mut approval.status.uses;
    for event in &status.events {
        for attempt in event.attempts.iter().filter(|attempt| attempt.approval_id == approval.id) {
            let is_same = |used: &&mut ApprovalUse| {
                used.event_id == event.id
                    && used.attempt == attempt.number
                    // A standalone host may have been renamed since.
                    && (used.node_name == node_name || matches!(trust, Trust::Standalone))
            };
            if let Some(used) = uses.iter_mut().find(is_same) {
                if used.result.is_none() {
                    used.result = attempt.result;
                    used.reason = attempt.reason;
                }
            } else if let Some(time) = start_of(event, attempt, trust) {
                uses.push(ApprovalUse {
                    event_id: event.id.clone(),
                    attempt: attempt.number,
                    node_name: node_name.into(),
                    device: event.device,
                    serial: event.serial.clone(),
                    recovery_type: attempt.r#type,
                    firmware_digest: attempt.firmware_digest.clone(),
                    result: attempt.result,
                    reason: attempt.reason,
                    time,
                });
            }
        }
    }
    uses.sort_by_key(|used| used.time);
    uses.drain(..uses.len().saturating_sub(MAX_USES));
}

/// The time to record for an attempt. Absent if the gate never allowed the attempt.
fn start_of(event: &RecoveryEvent, attempt: &Attempt, trust: Trust<'_>) -> Option<Timestamp> {
    let Trust::Only(allowed) = trust else { return Some(attempt.started_at) };
    let is_same = |allowed: &&AllowedAttempt| {
        allowed.event_id == event.id
            && allowed.attempt == attempt.number
            && allowed.approval_id == attempt.approval_id
            && allowed.r#type == attempt.r#type
            && allowed.firmware_digest == attempt.firmware_digest
    };
    allowed.iter().rfind(is_same).map(|allowed| allowed.time)
}

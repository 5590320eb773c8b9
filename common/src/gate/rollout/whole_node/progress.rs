//! Where a node stands in a rollout of whole nodes, by its event and its agent's report.

use jiff::{SignedDuration, Timestamp};

use super::{Candidate, NodeRollout, event_of, report_of};
use crate::{
    gate::rollout::{
        ANSWER_LIMIT, Member,
        schedule::{NodePhase, NodeProgress, Schedule, canary_rank},
    },
    resources::{AssignmentReport, EventState, RecoveryEvent, StateReason, UpdateState},
};

/// How long a node may keep its turn with nothing to show for it: no event, a refusal, or no return to service.
pub const STALL_LIMIT: SignedDuration = SignedDuration::from_mins(10);
/// How long a node may be down in the middle of its work. A large server takes a quarter of that to boot.
pub const SILENCE_LIMIT: SignedDuration = SignedDuration::from_hours(1);

fn all_events<'a>(member: &Member<'a>) -> impl Iterator<Item = &'a RecoveryEvent> + use<'a> {
    member.status.into_iter().flat_map(|status| &status.events)
}

/// Whether the node is down, or is still fenced though no event calls for that.
fn is_out_of_service(member: &Member<'_>) -> bool {
    member.absence.is_some() || (member.is_fenced && !all_events(member).any(|event| event.state.is_open()))
}

impl NodeRollout<'_> {
    /// `first_seen` is when the gate first saw this run of the rollout.
    pub(super) fn progress_of(
        &self,
        candidate: &Candidate<'_>,
        earlier: &Schedule,
        first_seen: Timestamp,
    ) -> NodeProgress {
        let member = candidate.member;
        let event = event_of(member.status, &self.id);
        let report =
            report_of(member.status, &self.id).filter(|report| report.run == self.run && report.retry == self.retry);
        let soak_start = match &earlier.canary_node {
            Some(canary) if *canary == member.name && !earlier.canary_passed => earlier.soak_started_at,
            _ => None,
        };
        let phase = if soak_start.is_some() && self.earlier.error_nodes.contains(&member.name) {
            // A failed soak stands until a retry, even if the node recovers.
            NodePhase::Failed(self.earlier.reasons.get(&member.name).cloned().unwrap_or_default())
        } else if let Some(event) = event {
            self.phase_by_event(candidate, event, report)
        } else {
            self.phase_without_event(candidate, report, first_seen)
        };
        let has_other_events =
            all_events(member).any(|other| other.state.is_open() && event.is_none_or(|own| own.id != other.id));
        let is_returning = phase == NodePhase::Due && event.is_none() && candidate.is_due == Some(false);
        let is_running = phase == NodePhase::Due && event.is_some_and(|event| event.running_attempt().is_some());
        let mut activity = event.map(|event| event.state_message.clone()).or_else(|| member.absence.clone());
        if is_returning {
            activity.get_or_insert_with(|| "going back into service".into());
        }
        NodeProgress {
            name: member.name.clone(),
            was_changed: phase == NodePhase::Done && (soak_start.is_some() || self.was_proven(member, first_seen)),
            phase,
            soak_failure: soak_start.and_then(|since| self.soak_failure(candidate, since)),
            skips_canary: candidate.skips_canary,
            canary_rank: canary_rank(has_other_events, member.is_cordoned),
            activity,
            weight: candidate.weight,
            is_working: is_running || is_returning,
            is_unproven: event.is_some_and(|event| event.unproven),
            is_unavailable: candidate.is_unavailable,
            needs_approval: self.asks_first && event.is_none_or(|event| event.approval_id.is_none()),
            ..NodeProgress::default()
        }
    }

    /// `report` is absent until the node's agent has heard of this run and this retry.
    fn phase_by_event(
        &self,
        candidate: &Candidate<'_>,
        event: &RecoveryEvent,
        report: Option<&AssignmentReport>,
    ) -> NodePhase {
        let absence = candidate.member.absence.as_ref();
        if event.running_attempt().is_some() {
            return if event.state_reason == StateReason::Overdue {
                NodePhase::Failed(event.state_message.clone())
            } else if absence.is_some() && self.now.duration_since(event.last_updated) >= SILENCE_LIMIT {
                NodePhase::Failed(format!("it has been down for an hour, since: {}", event.state_message))
            } else {
                NodePhase::Due
            };
        }
        // A node that was changed and not proven cannot be left out.
        if let Some(why) = candidate.exclusion.as_ref().or(absence)
            && !event.unproven
        {
            return NodePhase::Skipped(why.clone());
        }
        if let Some(failure) = event.final_failure() {
            // A failure from before a retry or a new run counts only until the agent has heard of that.
            return if report.is_some() || absence.is_some() {
                NodePhase::Failed(failure.message.clone().unwrap_or_default())
            } else {
                NodePhase::NotReported
            };
        }
        let is_refused = matches!(event.state_reason, StateReason::Refused | StateReason::NoFirmware);
        if is_refused && self.now.duration_since(event.detected_at) >= STALL_LIMIT {
            NodePhase::Failed(event.state_message.clone())
        } else {
            NodePhase::Due
        }
    }

    fn phase_without_event(
        &self,
        candidate: &Candidate<'_>,
        report: Option<&AssignmentReport>,
        first_seen: Timestamp,
    ) -> NodePhase {
        let member = candidate.member;
        // The stall limit runs from the start of the turn, or from the end of the work if that is later.
        let idle_since = self
            .earlier
            .turns
            .get(&member.name)
            .map(|&since| self.last_finish(member).map_or(since, |end| end.max(since)));
        let has_turn = idle_since.is_some();
        let is_stalled = !self.suspend && idle_since.is_some_and(|since| self.now.duration_since(since) >= STALL_LIMIT);
        let exclusion = candidate.exclusion.as_ref().or(report.and_then(|report| report.declined.as_ref()));
        if candidate.is_due == Some(false) {
            if exclusion.is_some() || !has_turn || !is_out_of_service(member) {
                NodePhase::Done
            } else if is_stalled {
                NodePhase::Failed("it has not come back into service".into())
            } else {
                NodePhase::Due
            }
        } else if let Some(why) = exclusion.or(member.absence.as_ref()) {
            NodePhase::Skipped(why.clone())
        } else if is_stalled {
            NodePhase::Failed("its agent has not taken its turn".into())
        } else if report.is_some() {
            NodePhase::Due
        } else if !has_turn && self.now.duration_since(first_seen) >= ANSWER_LIMIT {
            NodePhase::Skipped("its agent has not answered".into())
        } else {
            NodePhase::NotReported
        }
    }

    /// Whether the node has passed this rollout's checks since `first_seen`. A node may also be up to date because a
    /// person has dismissed its failure, which proves nothing.
    fn was_proven(&self, member: &Member<'_>, first_seen: Timestamp) -> bool {
        let last = self.ordered_events(member).max_by_key(|event| event.finished_at);
        last.is_some_and(|event| {
            event.finished_at >= Some(first_seen)
                && (event.state == EventState::Succeeded || event.state_reason == StateReason::Recovered)
        })
    }

    /// What has gone wrong with the canary, whose soak began at `since`.
    fn soak_failure(&self, candidate: &Candidate<'_>, since: Timestamp) -> Option<String> {
        // No other node waits for the canary, so what happens to it now is no longer the rollout's doing.
        if self.earlier.state == Some(UpdateState::Completed) {
            return None;
        }
        let member = candidate.member;
        let finished = self.last_finish(member).map_or(since, |finished| finished.min(since));
        let counts = |event: &&RecoveryEvent| {
            let into_soak = event.detected_at.duration_since(since);
            let is_in_soak = !into_soak.is_negative() && into_soak.as_secs() < self.safeguards.soak_seconds.into();
            // A fault in the soak counts even if it has been repaired since.
            event.reason.is_fault() && (is_in_soak || (event.state.is_open() && event.detected_at >= finished))
        };
        let fault =
            all_events(member).find(counts).map(|event| format!("it had a fault: {} ({})", event.id, event.reason));
        member.absence.clone().or(fault).or_else(|| candidate.malfunction.clone())
    }

    fn ordered_events<'a>(&self, member: &Member<'a>) -> impl Iterator<Item = &'a RecoveryEvent> {
        all_events(member).filter(|event| event.rollout_id().is_some_and(|id| id == self.id))
    }

    /// When this rollout's last event on the node ended.
    fn last_finish(&self, member: &Member<'_>) -> Option<Timestamp> {
        self.ordered_events(member).filter_map(|event| event.finished_at).max()
    }
}

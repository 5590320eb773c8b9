//! The history record of an event that has ended.

use defib_common::{
    resources::{
        Attempt, CardIdentity, DrainScope, EventState, HistoryRecord, PastAttempt, RecordKind, RecoveryEvent,
        StateReason,
    },
    text::printable,
};
use jiff::Timestamp;

use crate::{devices::Devices, spec::Spec, state::TrackedEvent};

fn seconds_between(start: Timestamp, end: Timestamp) -> u32 {
    end.duration_since(start).as_secs().clamp(0, u32::MAX.into()) as u32
}

/// The record of an event that has ended, or has handed its node over: the agent will not be there to see that end.
/// Absent for an event that came to nothing: one that was superseded, or that its rollout withdrew, before any attempt.
pub fn of(tracked: &TrackedEvent, card: Option<CardIdentity>, devices: &Devices, spec: &Spec) -> Option<HistoryRecord> {
    let event = &tracked.event;
    let finished_at = event.finished_at.or(event.handover().map(|attempt| attempt.started_at))?;
    let attempts: Vec<_> =
        event.attempts.iter().filter(|attempt| attempt.touched_hardware).filter_map(past_attempt).collect();
    let kind = match event.reason {
        reason if reason.is_fault() => RecordKind::Fault,
        _ if event.ordered_by().is_some() => RecordKind::Update,
        _ => RecordKind::Request,
    };
    let is_void = event.state_reason == StateReason::Superseded
        || (event.state_reason == StateReason::Withdrawn && kind != RecordKind::Fault);
    if is_void && attempts.is_empty() {
        return None;
    }
    let outcome = match event.state {
        EventState::Succeeded => event.state.to_string(),
        _ if event.handover().is_some() => HistoryRecord::HANDED_OVER.into(),
        _ => event.state_reason.to_string().to_lowercase(),
    };
    let mut users = tracked.requesters.clone();
    for approver in event.attempts.iter().filter_map(|attempt| attempt.approved_by.as_ref()) {
        let approver = printable(approver, 100);
        if !users.contains(&approver) {
            users.push(approver);
        }
    }
    // An event that has superseded another has its evidence, and so the time of the fault's first sign.
    let started_at = event.evidence.iter().map(|evidence| evidence.time).fold(event.detected_at, Timestamp::min);
    let cause = if tracked.only_findings { tracked.causes().first().copied() } else { None };
    let sign = tracked.first_sign.clone().or(tracked.findings.first().map(|finding| printable(&finding.text, 200)));
    let mut record = HistoryRecord {
        device: event.device,
        part: event.part.clone(),
        card,
        reason: Some(cause.map_or(event.reason.to_string(), |cause| cause.to_string())),
        xid: event.xid,
        detail: sign.or(event.rollout.clone()),
        attempts,
        users,
        started_at,
        drained_at: event.drain_started_at,
        ..HistoryRecord::new(event.id.to_string(), kind, &event.node_name, &outcome, finished_at)
    };
    let plan = spec.policies.iter().find(|named| Some(&named.plan) == event.plan.as_ref());
    let is_drained_alone =
        plan.is_some_and(|named| !named.policy.drain.enable || named.policy.drain.scope == DrainScope::Device);
    let gpus = devices.iter().filter(|device| device.info.function.is_testable()).count() as u32;
    record.gpu_seconds = Some(gpu_seconds(event, &record, gpus, is_drained_alone)).filter(|seconds| *seconds > 0);
    Some(record)
}

fn past_attempt(attempt: &Attempt) -> Option<PastAttempt> {
    let seconds = seconds_between(attempt.started_at, attempt.finished_at?);
    Some(PastAttempt { r#type: attempt.r#type, result: attempt.result?, started_at: attempt.started_at, seconds })
}

/// A faulty card is out of service from detection to release, and so are all of the host's `gpus` for a fault of the
/// host's. Work on a card takes the others out too, unless that card is drained alone.
fn gpu_seconds(event: &RecoveryEvent, record: &HistoryRecord, gpus: u32, is_drained_alone: bool) -> u32 {
    let faulty_gpus = if event.device.is_some() { 1 } else { gpus };
    let faulty_seconds = if record.is_fault() { seconds_between(record.started_at, record.finished_at) } else { 0 };

    let last_drain = record
        .drained_at
        .zip(record.attempts.last())
        .map_or(0, |(start, last)| seconds_between(start, last.started_at));
    let working_seconds = record.attempts.iter().fold(last_drain, |sum, attempt| sum.saturating_add(attempt.seconds));
    let restarts_host = record.attempts.iter().any(|attempt| attempt.r#type.restarts_host());
    let drained_gpus = if is_drained_alone && !restarts_host { faulty_gpus } else { gpus };
    // The faulty GPUs are counted already, here or by the event that has superseded this one.
    let further_gpus =
        if record.kind == RecordKind::Fault { drained_gpus.saturating_sub(faulty_gpus) } else { drained_gpus };
    faulty_seconds.saturating_mul(faulty_gpus).saturating_add(working_seconds.saturating_mul(further_gpus))
}

#[cfg(test)]
mod tests {
    use defib_common::resources::{AttemptResult, EventReason, RecoveryType};
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_faulty_card_is_lost_from_detection_and_its_neighbours_only_while_they_are_drained() {
        let at = |seconds| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds);
        let lost = |device: Option<&str>, kind, r#type, is_drained_alone| {
            let event =
                TrackedEvent::open("a", device.map(|name| name.parse().unwrap()), EventReason::GpuLost, at(0)).event;
            let attempts =
                vec![PastAttempt { r#type, result: AttemptResult::Succeeded, started_at: at(990), seconds: 10 }];
            let ended = HistoryRecord::new("id".into(), kind, "a", "succeeded", at(1000));
            let record = HistoryRecord { started_at: at(0), drained_at: Some(at(900)), attempts, ..ended };
            gpu_seconds(&event, &record, 8, is_drained_alone)
        };
        let card = Some("07:00.0");
        assert_eq!(lost(card, RecordKind::Fault, RecoveryType::Sbr, true), 1000);
        assert_eq!(lost(card, RecordKind::Fault, RecoveryType::Sbr, false), 1700);
        assert_eq!(lost(card, RecordKind::Fault, RecoveryType::Reboot, true), 1700);
        assert_eq!(lost(card, RecordKind::Request, RecoveryType::Sbr, true), 100);
        assert_eq!(lost(None, RecordKind::Update, RecoveryType::DriverUpgrade, true), 800);
        assert_eq!(lost(None, RecordKind::Fault, RecoveryType::Sbr, false), 8000);
    }
}

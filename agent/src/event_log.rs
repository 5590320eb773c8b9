//! Logs what happens to an event, so that `journalctl DEFIB_EVENT=ID` shows its whole history, and each test's result.

use defib_common::{
    PciAddress,
    resources::{AttemptResult, EventState, RecoveryEvent, TestResult},
    text::{listed, printable},
};

macro_rules! entry {
    ($level:ident, $event:expr, $message:expr) => {{
        let device = $event.device.map(tracing::field::display);
        tracing::$level!(event = %$event.id, device, state = %$event.state, "{}", printable($message, 2000))
    }};
}

pub fn note(event: &RecoveryEvent, message: &str) {
    entry!(info, event, message);
}

pub fn warn(event: &RecoveryEvent, message: &str) {
    entry!(warn, event, message);
}

pub fn log_test(device: PciAddress, result: &TestResult) {
    tracing::info!(%device, "the {} test of {device} ({}): {}", result.kind, result.trigger, result.describe());
}

/// Logs all that is different from `before`.
pub fn log_changes(before: Option<&RecoveryEvent>, event: &RecoveryEvent) {
    if before.is_none_or(|before| before.reason != event.reason) {
        let place = event.place().unwrap_or(event.node_name.clone());
        warn(event, &format!("{}: {} on {place}", event.id, event.reason));
    }
    for evidence in &event.evidence {
        if before.is_none_or(|before| before.evidence.iter().all(|known| known.message != evidence.message)) {
            note(event, &format!("evidence from {}: {}", evidence.source, evidence.message));
        }
    }
    if let Some(id) = &event.approval_id
        && before.is_none_or(|before| before.approval_id != event.approval_id)
    {
        let by = event.approved_by.as_ref().map(|who| format!(" by {who}")).unwrap_or_default();
        note(event, &format!("approved{by}, under {id}"));
    }
    for attempt in &event.attempts {
        let known = before.and_then(|before| before.attempts.iter().find(|known| known.number == attempt.number));
        let name = format!("attempt {} ({})", attempt.number, attempt.r#type);
        if known.is_none() && attempt.result.is_none() {
            note(event, &format!("{name} begins, and takes down {}", listed(&attempt.affected_devices)));
        }
        if let Some(result) = attempt.result
            && known.is_none_or(|known| known.result.is_none())
        {
            let log = if result == AttemptResult::Failed { warn } else { note };
            let ending = result.describe(attempt.reason);
            log(event, &format!("{name} {ending}: {}", attempt.message.as_deref().unwrap_or_default()));
        }
    }
    if before.is_none_or(|before| before.state != event.state || before.state_message != event.state_message) {
        let line = format!("{}: {}", event.state, event.state_message);
        if event.state == EventState::Failed { entry!(error, event, &line) } else { note(event, &line) }
    }
}

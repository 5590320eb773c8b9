//! Which events need a person now, and which places in the budget are stuck. The alerts, the webhook and the `defib`
//! command all go by these rules. What defib will deal with by itself needs nobody.

use jiff::{SignedDuration, Timestamp};

use crate::resources::{
    Cause, EventState, NamedPolicy, NodeRecovery, NodeStatus, RecoveryEvent, RecoveryType, StateReason, Step, Timeouts,
};
use crate::text::printable;

pub const METRIC: &str = "event_needs_person";
pub const METRIC_HELP: &str = "1 for each event that will go no further until a person acts";

/// The labels of `METRIC` for an event that needs a person for this reason.
pub fn labels(event: &RecoveryEvent, reason: StateReason) -> Vec<(&'static str, String)> {
    // A part's name comes from the host, and the encoder of metrics escapes nothing.
    let label = |text: &str| printable(text, 253).replace(['"', '\\'], "_");
    vec![
        ("event", event.id.to_string()),
        ("node", label(&event.node_name)),
        ("device", label(&event.place().unwrap_or_default())),
        ("fault", event.reason.to_string()),
        ("reason", reason.to_string()),
    ]
}

/// One node, as far as it bears on whether its events need a person.
pub struct NodeAttention<'a> {
    pub status: &'a NodeStatus,
    pub policies: &'a [NamedPolicy],
    /// Why the status may be out of date.
    pub silence: Option<Cause>,
    pub now: Timestamp,
}

/// Why the node's status may be out of date: as the reconciler has found, or as the agent's heartbeat shows even when
/// there is no reconciler.
pub fn silence(recovery: &NodeRecovery, now: Timestamp) -> Option<Cause> {
    let heartbeat = recovery.status.as_ref().and_then(|status| status.heartbeat);
    let missed = heartbeat.filter(|beat| beat.next_due().is_some_and(|due| now.duration_since(due) > beat.grace()));
    recovery.spec.silence.clone().or(missed.map(|beat| beat.missed()))
}

impl<'a> NodeAttention<'a> {
    /// Absent if the node's agent has never reported.
    pub fn of(recovery: &'a NodeRecovery, now: Timestamp) -> Option<Self> {
        let status = recovery.status.as_ref()?;
        Some(Self { status, policies: &recovery.spec.policies, silence: recovery.spec.silence.clone(), now })
    }

    /// The open events that need a person, each with the reason.
    pub fn events_for_a_person(&self) -> impl Iterator<Item = (&'a RecoveryEvent, Cause)> {
        self.status.open_events().filter_map(|event| Some((event, self.needs_person(event)?)))
    }

    /// Why `event` will go no further until a person acts.
    pub fn needs_person(&self, event: &RecoveryEvent) -> Option<Cause> {
        if !event.state.is_open() || event.ticket.is_some() || self.is_settled_by_another(event) {
            return None;
        }
        if let Some(silence) = &self.silence {
            let is_expected = silence.reason == StateReason::NodeGone || self.is_host_expected_down();
            if is_expected {
                return None;
            }
            // An event that needed a person before keeps its reason, and so does not page again.
            if !is_for_a_person(event) {
                return Some(silence.clone());
            }
        }
        is_for_a_person(event).then(|| event.state_reason.because(&event.state_message))
    }

    /// Why the node's running repair cannot end, and so keeps its place in the budget.
    pub fn stuck_slot(&self) -> Option<Cause> {
        let event = self.status.open_events().find(|event| event.running_attempt().is_some())?;
        let cause = match &self.silence {
            Some(silence) if silence.reason == StateReason::AgentSilent && !self.is_host_expected_down() => {
                silence.clone()
            }
            None if event.state_reason == StateReason::Overdue => StateReason::Overdue.because("its repair is overdue"),
            _ => return None,
        };
        Some(cause.reason.because(format!("{} cannot end: {}", event.id, cause.message)))
    }

    /// Whether an attempt has taken the host down on purpose, and its time for that is not up.
    pub fn is_host_expected_down(&self) -> bool {
        self.status.open_events().any(|event| {
            let Some(attempt) = event.running_attempt() else { return false };
            let Timeouts { reboot_seconds, replace_seconds, .. } = self.timeouts_of(event);
            // The agent may go down with its host before the step is published.
            let (since, seconds) = match (attempt.r#type, event.step) {
                (RecoveryType::ReplaceNode, _) => (attempt.started_at, replace_seconds),
                (_, Some(Step::Reboot)) => (event.last_updated, reboot_seconds),
                (RecoveryType::Reboot | RecoveryType::Powercycle | RecoveryType::DpuInstall, _) => {
                    (event.last_updated, reboot_seconds)
                }
                _ => return false,
            };
            self.now.duration_since(since) < SignedDuration::from_secs(seconds.into())
        })
    }

    fn timeouts_of(&self, event: &RecoveryEvent) -> Timeouts {
        let plan = self.policies.iter().find(|named| Some(&named.plan) == event.plan.as_ref());
        plan.map(|named| named.policy.timeouts.clone()).unwrap_or_default()
    }

    /// Whether another event of the node answers for this one: the node is on its way to being replaced, or this event
    /// is refused the restart of the host because the other has it.
    fn is_settled_by_another(&self, event: &RecoveryEvent) -> bool {
        let wants_restart = |event: &RecoveryEvent| event.recovery_type.r#type.is_some_and(RecoveryType::restarts_host);
        let is_refused = |event: &RecoveryEvent| event.state_reason == StateReason::Refused;
        self.status.open_events().filter(|other| other.id != event.id).any(|other| {
            let is_replacing = other.recovery_type.r#type == Some(RecoveryType::ReplaceNode)
                && matches!(other.state, EventState::Draining | EventState::InProgress);
            is_replacing || (wants_restart(event) && is_refused(event) && wants_restart(other) && !is_refused(other))
        })
    }
}

/// Whether the event's own state calls for a person.
fn is_for_a_person(event: &RecoveryEvent) -> bool {
    match event.state_reason {
        StateReason::PodStuck
        | StateReason::JournalDamaged
        | StateReason::JournalUnwritable
        | StateReason::DetectorDown => true,
        _ if event.state == EventState::Failed => event.attempt_to_retry().is_none(),
        // A rollout's own status and alert say what it waits for.
        _ if event.ordered_by().is_some() => false,
        // The gate repeats these from the agent, which may have dropped them since.
        StateReason::NeedsEventApproval | StateReason::NeedsReplacement | StateReason::NeedsInspection => {
            !event.clears_by_itself && (event.needs_event_approval.is_some() || event.not_ready.is_some())
        }
        StateReason::NeedsApproval
        | StateReason::EscalationNeedsApproval
        | StateReason::NoPlan
        | StateReason::TooManyFaults
        | StateReason::NoFirmware
        | StateReason::Refused => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOON: &str = "2030-01-01T12:00:00Z";

    fn event(id: &str, fields: Value) -> RecoveryEvent {
        let mut event = json!({
            "id": id, "nodeName": "n", "reason": "gpu-wedged", "recoveryType": { "type": "sbr" }, "state": "blocked",
            "stateReason": "Refused", "stateMessage": "", "detectedAt": NOON, "lastUpdated": NOON,
        });
        json_patch::merge(&mut event, &fields);
        serde_json::from_value(event).unwrap()
    }

    fn attempt(kind: &str, mut fields: Value) -> Value {
        let attempt = json!({ "number": 1, "type": kind, "affectedDevices": [], "approvalId": "a", "startedAt": NOON });
        json_patch::merge(&mut fields, &attempt);
        json!([fields])
    }

    /// The reason for which each event needs a person, and the reason of a stuck slot, some minutes after noon.
    fn judge(events: Vec<RecoveryEvent>, silence: Option<StateReason>, minutes: i64) -> (String, Option<StateReason>) {
        let status = NodeStatus { events, ..NodeStatus::default() };
        let now = NOON.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes);
        let node = NodeAttention { status: &status, policies: &[], silence: silence.map(|why| why.because("")), now };
        let pages = node.events_for_a_person().map(|(event, cause)| format!("{} {}", event.id, cause.reason));
        (crate::text::listed(pages), node.stuck_slot().map(|cause| cause.reason))
    }

    #[test]
    fn what_defib_is_handling_needs_nobody() {
        let by_name = json!({ "reason": "NeedsEventApproval", "message": "" });
        let failed = |will_retry| attempt("sbr", json!({ "result": "failed", "willRetry": will_retry }));
        for (fields, pages) in [
            (json!({ "stateReason": "NeedsApproval" }), true),
            (json!({ "stateReason": "NeedsApproval", "reason": "firmware-update", "rollout": "r" }), false),
            (json!({ "stateReason": "NeedsEventApproval", "needsEventApproval": by_name }), true),
            (
                json!({ "stateReason": "NeedsEventApproval", "needsEventApproval": by_name, "clearsByItself": true }),
                false,
            ),
            (json!({ "stateReason": "NeedsEventApproval" }), false),
            (json!({ "stateReason": "BudgetFull" }), false),
            (json!({ "stateReason": "OutsideWindow" }), false),
            (json!({ "stateReason": "AwaitingIdle", "state": "draining" }), false),
            (json!({ "stateReason": "DrainTimeout", "state": "failed", "attempts": failed(true) }), false),
            (json!({ "stateReason": "PodStuck", "state": "failed", "attempts": failed(true) }), true),
            (json!({ "stateReason": "ResetFailed", "state": "failed", "attempts": failed(false) }), true),
            (json!({ "stateReason": "AwaitingPart", "ticket": "T1" }), false),
        ] {
            assert_eq!(!judge(vec![event("evt-a", fields.clone())], None, 0).0.is_empty(), pages, "{fields}");
        }
    }

    #[test]
    fn a_host_that_needs_one_restart_for_all_its_cards_pages_once() {
        let reboot = |id, reason| event(id, json!({ "recoveryType": { "type": "reboot" }, "stateReason": reason }));
        let pages = |first| judge(vec![reboot("evt-a", first), reboot("evt-b", "Refused")], None, 0).0;
        assert_eq!(pages("NeedsApproval"), "evt-a NeedsApproval");
        assert_eq!(pages("BudgetFull"), "");
        assert_eq!(pages("Refused"), "evt-a Refused, evt-b Refused");
    }

    #[test]
    fn a_silent_agent_pages_unless_its_host_is_meant_to_be_down_or_its_node_is_gone() {
        let running = |kind| {
            let fields =
                json!({ "state": "in-progress", "stateReason": "Repairing", "attempts": attempt(kind, json!({})) });
            vec![event("evt-a", fields)]
        };
        let silent = Some(StateReason::AgentSilent);
        let paged = ("evt-a AgentSilent".to_owned(), silent);
        assert_eq!(judge(running("sbr"), silent, 5), paged);
        assert_eq!(judge(running("reboot"), silent, 29), (String::new(), None));
        assert_eq!(judge(running("reboot"), silent, 30), paged);
        assert_eq!(judge(running("replace-node"), silent, 59), (String::new(), None));
        assert_eq!(judge(running("replace-node"), silent, 60), paged);
        assert_eq!(judge(running("sbr"), Some(StateReason::NodeGone), 90), (String::new(), None));
    }
}

//! One event in full, and what an approval of it allows.

use defib_common::{
    resources::{CardIdentity, Device, EventState, RecoveryEvent, RepeatOffender, StateReason},
    socket::{Coverage, Snapshot},
    text::printable,
};

use super::{age, devices_on, facts, indented, option_effect, options, or_dash, table};

pub fn describe(event: &RecoveryEvent, snapshot: &Snapshot, offenders: &[RepeatOffender]) -> String {
    let devices = &devices_on(snapshot, &event.node_name);
    let device = devices.iter().find(|device| Some(device.address) == event.device);
    // A card's earlier faults may have been on other nodes.
    let is_the_card = |offender: &&RepeatOffender| match offender.card.as_ref().and_then(CardIdentity::key) {
        Some(serial) => device.is_some_and(|device| device.is_called(serial)),
        None => offender.device.is_some() && offender.device == event.device && offender.node_name == event.node_name,
    };
    let is_the_node = |offender: &&RepeatOffender| offender.device.is_none() && offender.node_name == event.node_name;
    let of_card = offenders.iter().find(is_the_card).map(|card| format!("the card has had {}", card.reason));
    let of_node = offenders.iter().find(is_the_node).map(|node| format!("the node has had {}", node.reason));
    let last_test = device.and_then(|device| device.last_test.as_ref());
    let choice = event.recovery_type;
    let suggestion = match choice.suggested_type {
        Some(kind) if choice.r#type != Some(kind) => format!(" ({kind} was suggested)"),
        _ => String::new(),
    };
    let by = event.approved_by.as_ref().map(|who| format!(", by {who}")).unwrap_or_default();
    let mut text = facts([
        ("Event", Some(event.id.to_string())),
        ("Node", Some(event.node_name.clone())),
        ("Device", event.device.map(|address| format!("{address} {}", device.map_or("", |device| &device.model)))),
        ("Part", event.part.clone()),
        ("PCIe serial", event.serial.clone()),
        ("Plan", event.place().map(|_| event.plan.clone().unwrap_or("none".into()))),
        ("Rollout", event.rollout.clone()),
        ("Reason", Some(format!("{}, {} ago ({:.0})", event.reason, age(event.detected_at), event.detected_at))),
        ("Xid", event.xid.map(|xid| xid.to_string())),
        ("Type", choice.r#type.map(|kind| format!("{kind}{suggestion}"))),
        ("State", Some(format!("{} ({}): {}", event.state, event.state_reason, event.state_message))),
        ("Silent", snapshot.silent_nodes.get(&event.node_name).map(|silence| silence.message.clone())),
        ("Step", event.step.map(|step| step.to_string())),
        ("Approval", event.approval_id.as_ref().map(|id| format!("{id}{by}"))),
        ("Ticket", event.ticket.clone()),
        (
            "Last test",
            last_test.map(|test| format!("{}, {} ago, {}", test.kind, age(test.finished_at), test.describe())),
        ),
        ("Repeats", of_card.or(of_node)),
        ("Next", next_step(event)),
    ]);
    text.push('\n');
    let mut section = |title: &str, body: String| {
        if !body.trim().is_empty() {
            text.push_str(&format!("\n{title}:\n{body}"));
        }
    };
    let evidence = event.evidence.iter().map(|entry| {
        let repeats = if entry.count > 1 { format!(" ({} times)", entry.count) } else { String::new() };
        [entry.time.strftime("%H:%M:%SZ").to_string(), entry.source.clone(), format!("{}{repeats}", entry.message)]
    });
    section("Evidence", indented(&table(None, evidence)));
    let blockers = event.pods_blocking_drain.iter().map(|pod| format!("pod {pod}"));
    let blockers = blockers.chain(event.claims_blocking_reset.iter().map(|claim| format!("claim {claim}")));
    section("Blocking the drain", indented(&table(None, blockers.map(|blocker| [blocker]))));
    section("Holders", indented(&table(None, event.holders.iter().map(|holder| [holder.to_string()]))));
    if event.state.is_open() {
        section("Options", options(&event.options, devices));
    }
    let attempts = event.attempts.iter().map(|attempt| {
        let result = attempt.result.map_or("running".into(), |result| result.describe(attempt.reason));
        [
            attempt.number.to_string(),
            attempt.r#type.to_string(),
            result,
            attempt.approval_id.clone(),
            or_dash(attempt.message.as_ref()),
        ]
    });
    section("Attempts", indented(&table(None, attempts)));
    text
}

/// What the user can do about a failed event, or one for a part of the host. Any other's message says what comes next.
fn next_step(event: &RecoveryEvent) -> Option<String> {
    if event.part.is_some() && event.state.is_open() {
        return Some(format!(
            "fix the part, and the event closes by itself; or accept it with `defib dismiss {}`",
            event.id
        ));
    }
    if event.state != EventState::Failed || event.running_attempt().is_some() {
        return None;
    }
    let id = &event.id;
    if event.attempt_to_retry().is_some() {
        return Some(format!("wait; or try again now with `defib approve {id} [--as TYPE]`, or `defib dismiss {id}`"));
    }
    // A drain that failed says nothing of the card.
    let was_never_tried =
        !event.unproven && matches!(event.state_reason, StateReason::DrainTimeout | StateReason::DrainFailed);
    let remedies = match (event.device, event.ordered_by()) {
        (Some(_), Some(name)) if was_never_tried => {
            format!("`defib rollout retry {name}` once the node can be drained")
        }
        (Some(_), None) if was_never_tried => format!("`defib approve {id}` once the node can be drained"),
        (Some(device), Some(name)) => {
            format!("`defib rollout retry {name}`, fit a new card and run `defib replaced {device}`")
        }
        (Some(device), None) => {
            format!("`defib approve {id} [--as TYPE]`, fit a new card and run `defib replaced {device}`")
        }
        (None, name) => format!("`defib approve {id}`, begin afresh with `defib rollout retry {}`", name?),
    };
    Some(format!("try again with {remedies}, or `defib dismiss {id}`"))
}

/// What an approval allows for one event: the first repair, each escalation, and any notes.
pub fn coverage(covered: &Coverage, devices: &[Device]) -> String {
    let lines = covered.options.iter().enumerate().map(|(index, option)| {
        let intro = if index == 0 { format!("{} by", covered.event_id) } else { "if that fails, by".into() };
        format!("  {}", printable(&format!("{intro} {}: {}", option.r#type, option_effect(option, devices)), 2000))
    });
    lines.chain(covered.notes.iter().map(|note| format!("  {}", printable(note, 2000)))).collect::<Vec<_>>().join("\n")
}

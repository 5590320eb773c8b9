//! The commands that change something.

use std::time::Duration;

use defib_common::{
    resources::{ApprovalSelector, ApprovalTerms, EventState, Override, RecoveryEvent, RequestSpec, StateReason},
    socket::{Command, Receipt, Snapshot},
    text::printable,
};
use jiff::Timestamp;
use serde_json::json;

use super::{
    Context,
    follow::{self, WaitFor},
};
use crate::{
    arguments::Approve,
    failure::{Failure, Result},
    view,
};

/// How long an approval by selector lasts, unless it is persistent or `--for` is given.
const ONE_SHOT_LIFE: Duration = Duration::from_secs(3600);

/// The moment that is `time` from now, by the gate's clock.
pub fn from_now(context: &Context, time: Duration) -> Result<Timestamp> {
    Ok(context.client()?.now()?.checked_add(time).unwrap_or(Timestamp::MAX))
}

fn covered_events<'a>(receipt: &Receipt, snapshot: &'a Snapshot) -> Vec<&'a RecoveryEvent> {
    receipt.events.iter().filter_map(|covered| snapshot.status.event(&covered.event_id)).collect()
}

pub fn send_and_print(context: &Context, command: Command) -> Result {
    let message = printable(&context.client()?.send(command)?.message, 2000);
    context.print(&[json!({ "message": message })], || message.clone())
}

/// Sends a request that is about one event, such as `dismiss`, and prints the result.
pub fn send_request(context: &Context, request: RequestSpec) -> Result {
    let receipt = context.client()?.send(Command::Request(request))?;
    context.print(&covered_events(&receipt, &context.client()?.snapshot()?), || printable(&receipt.message, 2000))
}

pub fn repair(context: &Context, request: RequestSpec, wait: bool) -> Result {
    let requested_type = request.recovery_type;
    let receipt = context.client()?.send(Command::Request(request))?;
    let mut snapshot = context.client()?.snapshot()?;
    context.progress(&printable(&receipt.message, 2000))?;
    let mut verdict = Ok(());
    for event in covered_events(&receipt, &snapshot) {
        let refusal = requested_type.or(event.recovery_type.r#type).and_then(|kind| event.refusal_of(kind));
        // Firmware that is still being fetched, or a BMC that has yet to answer, is no refusal.
        if let Some(refusal) = refusal.filter(|cause| cause.reason != StateReason::Preparing) {
            verdict = Err(Failure::Failed(format!(
                "{0}\n{1} stays open; to drop it, run `defib dismiss {1}`",
                refusal.message, event.id
            )));
        } else if let Some(kind) = requested_type.filter(|&kind| event.recovery_type.r#type != Some(kind)) {
            verdict = Err(Failure::Failed(format!(
                "{0} does not suggest {kind}; for that, run `defib approve {0} --as {kind}`",
                event.id
            )));
        } else if !wait {
            context.progress(&format!("{}: {}", event.state, printable(&event.state_message, 2000)))?;
        }
    }
    if wait && verdict.is_ok() {
        (snapshot, verdict) = follow::until_ended(context, &receipt.events, WaitFor::ApprovalAndRepair)?;
    }
    if context.format.is_structured() {
        context.print(&covered_events(&receipt, &snapshot), String::new)?;
    }
    verdict
}

pub fn approve(context: &Context, arguments: Approve) -> Result {
    let Approve { event, kind, escalate_to, time, wait, dry_run, note, selected_type, labels, persistent, .. } =
        arguments;
    let is_one_shot = event.is_none() && !persistent;
    let terms = ApprovalTerms {
        selector: event.is_none().then(|| ApprovalSelector {
            recovery_type: selected_type,
            node_name: context.target.node.clone(),
            node_selector: labels.into_iter().collect(),
        }),
        event_id: event,
        r#override: kind.map(|recovery_type| Override { recovery_type }),
        escalate_to,
        persistent,
        comment: note.comment,
        expires_at: time.or(is_one_shot.then_some(ONE_SHOT_LIFE)).map(|time| from_now(context, time)).transpose()?,
        ..ApprovalTerms::default()
    };
    // List the devices first: once the repair is approved, the card may be off the bus.
    let before = context.client()?.snapshot()?;
    let receipt = context.client()?.send(Command::Approve { terms, dry_run })?;
    context.progress(&printable(&receipt.message, 2000))?;
    for covered in &receipt.events {
        context.progress(&view::coverage(covered, &view::devices_on(&before, &covered.node_name)))?;
    }

    let (snapshot, verdict) = if wait {
        follow::until_ended(context, &receipt.events, WaitFor::Repair)?
    } else {
        (context.client()?.snapshot()?, Ok(()))
    };
    let events = covered_events(&receipt, &snapshot);
    if !wait && !dry_run {
        for event in events.iter().filter(|event| matches!(event.state, EventState::Blocked | EventState::AwaitingPart))
        {
            context.progress(&format!("{} is blocked: {}", event.id, printable(&event.state_message, 2000)))?;
        }
    }
    if context.format.is_structured() {
        context.print(
            &[json!({ "approvalId": receipt.approval_id, "covers": receipt.events, "events": events })],
            String::new,
        )?;
    }
    verdict
}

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
    follow::{self, Patience},
};
use crate::{
    arguments::{Approve, Format},
    failure::{Failure, Result},
    view,
};

const ONE_SHOT_LIFE: Duration = Duration::from_secs(3600);

pub fn from_now(context: &Context, time: Duration) -> Result<Timestamp> {
    Ok(context.client()?.now()?.checked_add(time).unwrap_or(Timestamp::MAX))
}

fn concerned<'a>(receipt: &Receipt, snapshot: &'a Snapshot) -> Vec<&'a RecoveryEvent> {
    receipt.events.iter().filter_map(|covered| snapshot.status.event(&covered.event_id)).collect()
}

pub fn simple(context: &Context, command: Command) -> Result {
    let message = printable(&context.client()?.send(command)?.message, 2000);
    context.print(&[json!({ "message": message })], || message.clone())
}

/// `dismiss` and `replaced`.
pub fn close(context: &Context, request: RequestSpec) -> Result {
    let receipt = context.client()?.send(Command::Request(request))?;
    context.print(&concerned(&receipt, &context.client()?.snapshot()?), || printable(&receipt.message, 2000))
}

pub fn repair(context: &Context, request: RequestSpec, wait: bool) -> Result {
    let asked = request.recovery_type;
    let receipt = context.client()?.send(Command::Request(request))?;
    let mut snapshot = context.client()?.snapshot()?;
    context.progress(&receipt.message)?;
    let mut verdict = Ok(());
    for event in concerned(&receipt, &snapshot) {
        let objection = asked.or(event.recovery_type.r#type).and_then(|kind| event.refusal_of(kind));
        // Firmware that is still being fetched, or a BMC that has yet to answer, is no refusal.
        if let Some(refusal) = objection.filter(|cause| cause.reason != StateReason::Preparing) {
            verdict = Err(Failure::Failed(format!(
                "{0}\n{1} stays open; to drop it, run `defib dismiss {1}`",
                refusal.message, event.id
            )));
        } else if let Some(kind) = asked.filter(|&kind| event.recovery_type.r#type != Some(kind)) {
            verdict = Err(Failure::Failed(format!(
                "{0} does not suggest {kind}; for that, run `defib approve {0} --as {kind}`",
                event.id
            )));
        } else if !wait {
            context.progress(&format!("{}: {}", event.state, printable(&event.state_message, 2000)))?;
        }
    }
    if wait && verdict.is_ok() {
        (snapshot, verdict) = follow::until_ended(context, &receipt.events, Patience::ForApproval)?;
    }
    if context.format == Format::Json {
        context.print(&concerned(&receipt, &snapshot), String::new)?;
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
    // Names are looked up first: once it is approved, the card may be off the bus.
    let before = context.client()?.snapshot()?;
    let receipt = context.client()?.send(Command::Approve { terms, dry_run })?;
    context.progress(&receipt.message)?;
    receipt.events.iter().try_for_each(|covered| {
        context.progress(&view::coverage(covered, &view::devices_on(&before, &covered.node_name)))
    })?;

    let (snapshot, verdict) = match wait {
        true => follow::until_ended(context, &receipt.events, Patience::ForRepair)?,
        false => (context.client()?.snapshot()?, Ok(())),
    };
    let events = concerned(&receipt, &snapshot);
    for event in events.iter().filter(|event| !wait && !dry_run && event.state == EventState::Blocked) {
        context.progress(&format!("{} is blocked: {}", event.id, printable(&event.state_message, 2000)))?;
    }
    if context.format == Format::Json {
        context.print(
            &[json!({ "approvalId": receipt.approval_id, "covers": receipt.events, "events": events })],
            String::new,
        )?;
    }
    verdict
}

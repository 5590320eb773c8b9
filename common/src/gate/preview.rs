//! Tells an operator what an approval would allow, and turns away one that could only ever be refused.

use super::{Approval, Node};
use crate::{
    resources::{EventId, HolderPolicy, NamedPolicy, NodeStatus, RecoveryEvent},
    socket::{Coverage, Refusal},
};

/// Why an event cannot be approved at all.
fn explain_target(id: &EventId, event: Option<&RecoveryEvent>) -> Result<(), Refusal> {
    let event = event.ok_or_else(|| Refusal::no_such_event(id))?;
    if !event.state.is_open() {
        return Err(Refusal::Failed(format!("{id} {}: {}", event.state.as_predicate(), event.state_message)));
    }
    let running = event.running_attempt().map(|attempt| {
        format!(
            "{id} is being repaired already, under {}; follow it with `defib describe {id} --wait`",
            attempt.approval_id
        )
    });
    running.map_or(Ok(()), |message| Err(Refusal::Failed(message)))
}

/// `approval` must have been shown the open events. Each node comes with its status and its policies.
pub fn preview(approval: &Approval, nodes: &[(Node, &NodeStatus, &[NamedPolicy])]) -> Result<Vec<Coverage>, Refusal> {
    let terms = &approval.spec.terms;
    let mut events = nodes
        .iter()
        .flat_map(|(node, status, policies)| status.events.iter().map(move |event| (node, event, *policies)));
    if let Some(id) = &terms.event_id {
        let found = events.find(|(_, event, _)| event.id == *id);
        explain_target(id, found.map(|(_, event, _)| event))?;
        return found
            .map(|(node, event, policies)| cover(approval, event, node, policies).map_err(Refusal::Failed))
            .into_iter()
            .collect();
    }
    let idle = events.filter(|(_, event, _)| event.state.is_open() && event.running_attempt().is_none());
    let covered: Vec<_> =
        idle.filter_map(|(node, event, policies)| cover(approval, event, node, policies).ok()).collect();
    if covered.is_empty() && !terms.persistent {
        let message = "no open event can be repaired under this selector, and a one-shot approval covers no later ones; see `defib events`";
        return Err(Refusal::Failed(message.into()));
    }
    Ok(covered)
}

fn cover(
    approval: &Approval,
    event: &RecoveryEvent,
    node: &Node,
    policies: &[NamedPolicy],
) -> Result<Coverage, String> {
    let uncovered = || match event.ordered_by() {
        Some(update) => format!("{} is for its rollout to start; see `defib rollout status {update}`", event.id),
        None => format!("{} has no repair: {}", event.id, event.state_message),
    };
    let kind = approval.covers(event, node).ok_or_else(uncovered)?;
    let first = event.option(kind)?;
    let mut options = vec![first.clone()];
    let mut notes = Vec::new();
    let policy = policies.iter().find(|named| Some(&named.plan) == event.plan.as_ref()).map(|named| &named.policy);
    if let Some(heaviest) = approval.spec.terms.escalate_to {
        let steps =
            policy.iter().flat_map(|policy| policy.escalation_after(kind)).filter_map(|&step| event.option(step).ok());
        options.extend(steps.take_while(|option| option.r#type <= heaviest).cloned());
        let note =
            format!("nothing follows if that fails: the plan's `escalation` has no possible step up to {heaviest}");
        notes.extend((options.len() == 1).then_some(note));
    }
    let terminates = policy.is_some_and(|policy| policy.holders == HolderPolicy::Terminate);
    notes.extend(terminates.then(|| "processes that still hold the card after the drain are terminated".into()));
    Ok(Coverage { options, notes, ..Coverage::of(event) })
}

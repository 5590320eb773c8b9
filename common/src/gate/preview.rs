//! Tells an operator what an approval would allow, and turns away one that could only ever be refused.

use super::{Approval, Node, approved_work::approval_advice};
use crate::{
    resources::{HolderPolicy, NamedPolicy, NodeStatus, RecoveryEvent, RecoveryType},
    socket::{Coverage, Refusal},
};

/// Fails if the event cannot be approved at all: it is over, or is being repaired.
fn check_approvable(event: &RecoveryEvent) -> Result<(), Refusal> {
    let id = &event.id;
    if !event.state.is_open() {
        return Err(Refusal::Failed(format!("{id} {}: {}", event.state.as_predicate(), event.state_message)));
    }
    if let Some(attempt) = event.running_attempt() {
        return Err(Refusal::Failed(format!(
            "{id} is being repaired already, under {}; follow it with `defib describe {id} --wait`",
            attempt.approval_id
        )));
    }
    Ok(())
}

/// What `approval` would allow for each event. `record_first_seen` must have been called on it. Each node comes with its
/// status and its policies.
pub fn preview(approval: &Approval, nodes: &[(Node, &NodeStatus, &[NamedPolicy])]) -> Result<Vec<Coverage>, Refusal> {
    let terms = &approval.spec.terms;
    let mut events = nodes
        .iter()
        .flat_map(|(node, status, policies)| status.events.iter().map(move |event| (node, event, *policies)));
    if let Some(id) = &terms.event_id {
        let Some((node, event, policies)) = events.find(|(_, event, _)| event.id == *id) else {
            return Err(Refusal::no_such_event(id));
        };
        check_approvable(event)?;
        let coverage = coverage_of(approval, event, node, policies).map_err(Refusal::Failed)?;
        return Ok(vec![coverage]);
    }
    let idle = events.filter(|(_, event, _)| event.state.is_open() && event.running_attempt().is_none());
    let covered: Vec<_> =
        idle.filter_map(|(node, event, policies)| coverage_of(approval, event, node, policies).ok()).collect();
    if covered.is_empty() && !terms.persistent {
        let message = "no open event can be repaired under this selector, and a one-shot approval covers no later ones; see `defib events`";
        return Err(Refusal::Failed(message.into()));
    }
    Ok(covered)
}

/// What `approval` would allow for one event, or why it would allow nothing.
fn coverage_of(
    approval: &Approval,
    event: &RecoveryEvent,
    node: &Node,
    policies: &[NamedPolicy],
) -> Result<Coverage, String> {
    let uncovered = || match event.ordered_by() {
        Some(rollout) => format!("{} is for its rollout to start; see `defib rollout status {rollout}`", event.id),
        None if event.wanted_type() == Some(RecoveryType::ReplaceNode) => {
            format!("replace-node needs an approval that names it; {}", approval_advice(event))
        }
        None => format!("{} has no repair: {}", event.id, event.state_message),
    };
    let kind = approval.covers(event, node).ok_or_else(uncovered)?;
    let first = event.option(kind)?;
    let mut options = vec![first.clone()];
    let mut notes = Vec::new();
    let policy = policies.iter().find(|named| Some(&named.plan) == event.plan.as_ref()).map(|named| &named.policy);
    if let Some(heaviest) = approval.spec.terms.escalate_to {
        if let Some(policy) = policy {
            let steps = policy.escalation_after(kind).iter().filter_map(|&step| event.option(step).ok());
            options.extend(steps.take_while(|option| option.r#type <= heaviest).cloned());
        }
        if options.len() == 1 {
            notes.push(format!(
                "nothing follows if that fails: the plan's `escalation` has no possible step up to {heaviest}"
            ));
        }
    }
    if policy.is_some_and(|policy| policy.holders == HolderPolicy::Terminate) {
        notes.push("processes that still hold the card after the drain are terminated".into());
    }
    Ok(Coverage { options, notes, ..Coverage::of(event) })
}

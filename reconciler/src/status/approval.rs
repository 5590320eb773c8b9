//! An approval's status: the events that it is bound to, its audit trail, and whether it can still do anything.

use std::{sync::Arc, time::Duration};

use defib_common::{
    clock, cluster,
    gate::{self, Approval, ApprovalState, Trust},
    resources::{Conditions, NodeRecovery},
};
use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};

use crate::{
    node::context::identity,
    runtime::{
        context::{Context, events, open_events},
        watches,
    },
};

pub async fn approval(context: &Context, name: &str) -> kube::Result<Option<Duration>> {
    let Some(resource) = context.approvals.get(name) else { return Ok(None) };
    let mut approval = Approval::of_resource(&resource);
    let again = update_status(context, &mut approval, resource.metadata.generation).await?;
    if resource.status.as_ref() != Some(&approval.status) {
        cluster::replace_status(&context.api(), &*resource, &approval.status).await?;
    }
    Ok(again)
}

/// Brings the approval's status up to date. Returns how soon to check for its expiry.
pub async fn update_status(
    context: &Context,
    approval: &mut Approval,
    generation: Option<i64>,
) -> kube::Result<Option<Duration>> {
    let now = clock::now();
    let concerned = context.fleet_index().concerned_by(&approval.id);
    let mut recoveries: Vec<_> = concerned.iter().filter_map(|name| context.recoveries.get(name)).collect();
    let status = &mut approval.status;
    let terms = &approval.spec.terms;
    // Ids never repeat, so an event that turns up late in the cache can only be the one that was meant.
    let is_named =
        |recovery: &Arc<NodeRecovery>| open_events(recovery).any(|event| terms.event_id.as_ref() == Some(&event.id));
    let is_unbound = terms.event_id.as_ref().is_some_and(|id| !status.open_events.contains_key(id));
    if is_unbound && recoveries.iter().any(is_named) {
        status.first_seen_at = None;
    }
    if status.first_seen_at.is_none() && terms.selector.is_some() && !terms.persistent {
        // Whoever approved may have seen an event that the cache has not.
        recoveries = list_with_events(context).await?;
    }
    let mut nodes = Vec::new();
    for recovery in &recoveries {
        if let Some(status) = &recovery.status
            && !status.events.is_empty()
        {
            nodes.push((identity(recovery, context.nodes.get(&recovery.name_any()).as_deref()), status));
        }
    }
    let selected_events =
        nodes.iter().filter(|(node, _)| approval.selects(node)).flat_map(|(_, status)| status.open_events());
    gate::record_first_seen(approval, selected_events.collect::<Vec<_>>().into_iter(), now);
    for recovery in &recoveries {
        if let Some(status) = &recovery.status {
            gate::record_uses(approval, &recovery.name_any(), status, Trust::Only(&recovery.spec.allowed_attempts));
        }
    }

    let state = approval.state(nodes.iter().any(|(node, status)| approval.has_work_on(status, node)), now);
    let (reason, message) = match (state, &approval.spec.terms.event_id) {
        (ApprovalState::Active, _) if !approval.dry_run_nodes.is_empty() => (
            "Active",
            "it can start a repair, but no real one where an agent was in a dry run when it was given".into(),
        ),
        (ApprovalState::Active, _) => ("Active", "it can start a repair".to_owned()),
        (ApprovalState::Unmatched, Some(id)) => {
            ("NoOpenEvent", format!("no node has an open event {id}; `defib events` lists them"))
        }
        (ApprovalState::Unmatched, None) => {
            ("NoOpenEvent", "no event that it covers is open, and only a persistent approval covers later ones".into())
        }
        (ApprovalState::Expired, _) => ("Expired", "it has expired".into()),
        (ApprovalState::Revoked, _) => match &approval.spec.revoked_by {
            Some(who) => ("Revoked", format!("it was revoked by {who}")),
            None => ("Revoked", "it was revoked".into()),
        },
        (ApprovalState::Spent | ApprovalState::Removed, _) => ("Spent", "it has been used".into()),
    };
    let status = &mut approval.status;
    status.state = Some(state.to_string());
    let conditions = Conditions { earlier: &status.conditions, generation, now };
    status.conditions = vec![conditions.of("Active", state == ApprovalState::Active, reason, message)];
    Ok(approval.spec.terms.expires_at.and_then(|expiry| super::time_until(expiry, now)))
}

/// Lists the nodes that have events, a page at a time: the whole fleet's objects would not fit in memory.
async fn list_with_events(context: &Context) -> kube::Result<Vec<Arc<NodeRecovery>>> {
    let mut found = Vec::new();
    let mut page = ListParams::default().limit(200);
    loop {
        let list = context.api::<DeserializeGuard<NodeRecovery>>().list(&page).await?;
        let readable = list.items.into_iter().filter_map(|guard| guard.0.ok());
        let learnt = readable.map(|recovery| watches::learn_recovery(context, recovery));
        found.extend(learnt.filter(|recovery| events(recovery).next().is_some()));
        match list.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(found),
        }
    }
}

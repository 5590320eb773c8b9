//! The last check before a grant. A watch can freeze with no error, and that must not hide a revocation or a hold, so
//! all that the grant rests on is read from the API server again.

use defib_common::{
    clock,
    gate::Approval,
    resources::{GPURecoveryPlan, RecoveryApproval, RecoveryEvent, RecoveryRequest, RequestAction, RolloutKind, Work},
};
use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};

use crate::{
    node::context::{NodeContext, unreadable},
    rollouts::NodeOrders,
    runtime::{context::Context, freshness},
    status::old_requests,
};

/// Replaces the holds in `node_context`, and the approval, plan and rollout of this work, with fresh ones.
pub async fn reread(
    context: &Context,
    node_context: &mut NodeContext,
    event: &RecoveryEvent,
    work: &Work,
) -> kube::Result<()> {
    // The id of a plan's approval has a slash, and a rollout's a colon. Neither is a RecoveryApproval.
    let approval_name = Some(work.approval_id.as_str()).filter(|id| !id.contains([':', '/']));
    let rollout_id = event.rollout_id();
    let requests_api = context.api::<DeserializeGuard<RecoveryRequest>>();
    let unfinished = ListParams::default().labels(&format!("!{}", old_requests::FINISHED_LABEL));
    let (requests, plan, approval, orders) = tokio::try_join!(
        // An API server whose etcd is too old for consistent reads from its cache decodes every request for this list.
        context.unfinished_requests.fresh(requests_api.list(&unfinished)),
        freshness::get::<GPURecoveryPlan>(context, event.plan.as_deref()),
        freshness::get::<RecoveryApproval>(context, approval_name),
        reread_rollout(context, node_context, rollout_id.as_deref()),
    )?;
    // A hold that was copied from a finished one has the finished label, until the reconciler takes it off.
    let now = clock::now();
    let cached = context.requests.holds_in_force(now);
    let labelled = cached.iter().map(|hold| &**hold).filter(|hold| old_requests::is_labelled(hold));
    let is_in_force =
        |request: &&RecoveryRequest| request.spec.action == RequestAction::Hold && !request.spec.has_ended(now);
    let listed = requests.iter().flat_map(|guard| &guard.0).filter(is_in_force);
    node_context.holds = listed.chain(labelled).map(RecoveryRequest::order).collect();
    node_context.closed = requests.iter().find(|guard| guard.0.is_err()).map(|guard| unreadable(&guard.name_any()));
    node_context.approvals.retain(|approval| approval.id != work.approval_id);
    if let Some(name) = &event.plan {
        let in_plan = plan.iter().flat_map(Approval::of_plan).filter(|approval| approval.id == work.approval_id);
        node_context.approvals.extend(in_plan);
        node_context.plans.retain(|old| old.metadata.name.as_ref() != Some(name));
        node_context.plans.extend(plan);
    }
    node_context.approvals.extend(approval.as_ref().map(Approval::of_resource));
    if let Some(id) = &rollout_id {
        node_context.rollout_orders.replace(id, orders);
    }
    Ok(())
}

async fn reread_rollout(context: &Context, node_context: &NodeContext, id: Option<&str>) -> kube::Result<NodeOrders> {
    if let Some((kind, name)) = id.and_then(RolloutKind::parse_id)
        && let Some(controller) = context.rollouts.of_kind(kind)
        && let Some(node) = node_context.assignee()
    {
        controller.reread(context, name, &node).await
    } else {
        Ok(NodeOrders::default())
    }
}

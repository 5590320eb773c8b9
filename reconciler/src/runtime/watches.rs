//! Which passes a change calls for. A change in one place never wakes the fleet unless it bears on the fleet.

use std::{sync::Arc, time::Duration};

use defib_common::{
    clock, cluster,
    gate::rollout::Overrides,
    resources::{
        ApprovalStatus, GPURecoveryPlan, NodeRecovery, RecoveryApproval, RecoveryEvent, RecoveryRequest, RequestAction,
        RequestSpec, StateReason,
    },
};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, Resource, ResourceExt, core::object::HasSpec};
use tokio::task::JoinSet;

use crate::{
    node::{
        fence::Marks,
        ledger::Ledger,
        silence::{AGENT_PODS, AgentPod},
    },
    runtime::{
        cache::Change,
        context::{Context, events, open_events},
        queue::Key,
    },
    status::{coverage, old_requests},
};

/// Many nodes may change at once, and the status of a plan or an approval sums them all.
const STATUS_DELAY: Duration = Duration::from_millis(500);

const TIDY_DELAY: Duration = Duration::from_secs(2);

/// Starts the watches, and returns once every cache is full. The watches run until the returned set is dropped.
/// `absent_kinds` are the rollouts' kinds whose CRDs the cluster lacks.
pub async fn start(context: &Arc<Context>, absent_kinds: &[&'static str]) -> JoinSet<()> {
    let mut watches = JoinSet::new();
    let task_context = context.clone();
    let absent = absent_kinds.to_vec();
    watches.spawn(async move {
        let context = &*task_context;
        let all = cluster::watch_config;
        let ledger = Api::namespaced(context.client.clone(), &context.options.namespace);
        let pods = Api::namespaced(context.client.clone(), &context.options.namespace);
        tokio::join!(
            context.plans.follow(context.api(), all(), |change| plan_changed(context, change)),
            context.approvals.follow(context.api(), all(), |change| approval_changed(context, change)),
            context.requests.follow(context.api(), all(), |change| request_changed(context, change)),
            context.rollouts.watch(context, &absent),
            context.recoveries.follow(context.api(), all(), |change| recovery_changed(context, change)),
            context.nodes.follow(context.api(), all(), |change| node_changed(context, change)),
            context.agent_pods.follow(pods, all().labels(AGENT_PODS), |change| agent_pod_changed(context, change)),
            crate::node::taints::follow(context),
            context.ledgers.follow(ledger, all().fields(&format!("metadata.name={}", Ledger::NAME)), |change| {
                ledger_changed(context, change)
            }),
        );
    });
    tokio::join!(
        context.plans.filled(),
        context.approvals.filled(),
        context.requests.filled(),
        context.rollouts.started(absent_kinds),
        context.recoveries.filled(),
        context.nodes.filled(),
        context.agent_pods.filled(),
        context.slices.filled(),
        context.ledgers.filled()
    );
    watches
}

/// Puts the API server's answer in the cache, and queues the passes that the watch would for the same change.
pub fn learn_recovery(context: &Context, recovery: NodeRecovery) -> Arc<NodeRecovery> {
    context.recoveries.learn(recovery, |change| recovery_changed(context, change))
}

pub fn learn_node(context: &Context, node: Node) -> Arc<Node> {
    context.nodes.learn(node, |change| node_changed(context, change))
}

pub fn learn_ledger(context: &Context, map: ConfigMap) {
    context.ledgers.learn(map, |change| ledger_changed(context, change));
}

/// If `read` shows that the cluster was restored from a backup, caches it and queues every pass.
pub fn rewind_ledger(context: &Context, read: &ConfigMap, known: &ConfigMap) {
    if context.ledgers.rewind(read, known, |change| ledger_changed(context, change)) {
        enqueue_everything(context);
    }
}

pub fn enqueue_everything(context: &Context) {
    let ledger = context.ledger();
    let marked = context.nodes.all().into_iter().filter(|node| Marks::are_on(node)).map(|node| node.name_any());
    let nodes = context.recoveries.names().into_iter().chain(marked).chain(ledger.slots.keys().cloned()).map(Key::Node);
    let approvals = context.approvals.names().into_iter().map(Key::Approval);
    let requests = context.requests.names().into_iter().map(Key::Request);
    let others = [Key::Plans, Key::OldRequests, Key::StrayTaintRules, Key::Coverage];
    for key in nodes.chain(approvals).chain(requests).chain(others) {
        context.queue.push(key);
    }
    context.rollouts.enqueue_all(&context.queue);
}

pub fn enqueue_all_nodes(context: &Context) {
    for name in context.recoveries.names() {
        context.queue.push(Key::Node(name));
    }
}

fn enqueue_nodes(context: &Context, among: Vec<Arc<NodeRecovery>>, concerned: impl Fn(&NodeRecovery) -> bool) {
    for recovery in among.iter().filter(|recovery| concerned(recovery)) {
        context.queue.push(Key::Node(recovery.name_any()));
    }
}

/// The part of an approval's status that decisions depend on. The rest, its audit trail, changes with every repair.
fn binding(status: &ApprovalStatus) -> impl PartialEq + use<> {
    (status.first_seen_at, status.open_events.clone())
}

fn plan_changed(context: &Context, (_, before, after): Change<'_, GPURecoveryPlan>) {
    let approvals = |plan: Option<&GPURecoveryPlan>| {
        Some(plan?.status.as_ref()?.approvals.values().map(binding).collect::<Vec<_>>())
    };
    let image = |plan: Option<&GPURecoveryPlan>| plan?.status.as_ref()?.resolved_image.clone();
    if before.map(|plan| &plan.spec) != after.map(|plan| &plan.spec) || image(before) != image(after) {
        enqueue_all_nodes(context);
    } else if approvals(before) != approvals(after) {
        enqueue_nodes(context, context.with_open_events(), |_| true);
    }
    context.queue.push_after(Key::Plans, if is_edited(before, after) { Duration::ZERO } else { STATUS_DELAY });
}

/// Whether the object was created, deleted, had its spec changed, or was steered by `defib rollout`.
pub fn is_edited<K: Resource + HasSpec<Spec: PartialEq>>(before: Option<&K>, after: Option<&K>) -> bool {
    let version = |object: &K| (object.meta().uid.clone(), object.meta().generation, Overrides::of(object.meta()));
    // After a restore of etcd, the same generation can stand for another spec.
    before.map(version) != after.map(version) || before.map(K::spec) != after.map(K::spec)
}

fn approval_changed(context: &Context, (name, before, after): Change<'_, RecoveryApproval>) {
    let event_id = after.or(before).and_then(|approval| approval.spec.terms.event_id.as_ref());
    let relevant_fields = |approval: &RecoveryApproval| (approval.spec.clone(), approval.status.as_ref().map(binding));
    if before.map(relevant_fields) == after.map(relevant_fields) {
        return context.queue.push_after(Key::Approval(name.into()), STATUS_DELAY);
    }
    let is_named = |event: &RecoveryEvent| event_id.is_none_or(|id| *id == event.id);
    enqueue_nodes(context, context.with_open_events(), |recovery| open_events(recovery).any(is_named));
    context.queue.push(Key::Approval(name.into()));
}

fn request_changed(context: &Context, (name, before, after): Change<'_, RecoveryRequest>) {
    context.queue.push_after(Key::OldRequests, TIDY_DELAY);
    let is_over = |request: &RecoveryRequest| old_requests::has_finished(request) && !request.spec.force;
    if before.is_some_and(is_over) && after.is_none_or(is_over) {
        return;
    }
    if let Some(request) = after.or(before).map(|request| &request.spec) {
        let nodes = match request.action {
            RequestAction::Hold => context.with_open_events(),
            _ => addressee(context, request).into_iter().collect(),
        };
        enqueue_nodes(context, nodes, |_| true);
    }
    context.queue.push(Key::Request(name.into()));
}

/// The `NodeRecovery` that a request names, or that has the request's event.
pub fn addressee(context: &Context, request: &RequestSpec) -> Option<Arc<NodeRecovery>> {
    match &request.node_name {
        Some(name) => context.recoveries.get(name),
        None => context.recoveries.all().into_iter().find(|recovery| is_addressed(request, recovery)),
    }
}

/// Whether a request other than a hold is for this node.
pub fn is_addressed(request: &RequestSpec, recovery: &NodeRecovery) -> bool {
    match &request.node_name {
        Some(name) => recovery.metadata.name.as_ref() == Some(name),
        None => events(recovery).any(|event| request.event_id.as_ref() == Some(&event.id)),
    }
}

fn recovery_changed(context: &Context, (name, before, after): Change<'_, NodeRecovery>) {
    context.fleet_index().replace(name, before, after);
    note_coverage(context, name);
    context.queue.push(Key::Node(name.into()));
    context.queue.push_after(Key::Plans, STATUS_DELAY);
    if before.map(|recovery| &recovery.status) == after.map(|recovery| &recovery.status) {
        return;
    }
    context.rollouts.enqueue_for_node_change(&context.queue);
    let Some(recovery) = after.or(before) else { return };
    for approval in context.approvals.of_events(events(recovery)).into_keys() {
        context.queue.push_after(Key::Approval(approval), STATUS_DELAY);
    }
    // A hold's status says whether its node exists.
    for request in [context.requests.for_agents(), context.requests.holds_in_force(clock::now())].concat() {
        if is_addressed(&request.spec, recovery) {
            context.queue.push(Key::Request(request.name_any()));
        }
    }
}

/// Keeps the index of the GPU nodes that have no agent, after a change of a Node or of its `NodeRecovery`.
fn note_coverage(context: &Context, name: &str) {
    let lacks_agent =
        !context.recoveries.exists(name) && context.nodes.get(name).is_some_and(|node| coverage::has_gpus(&node));
    let without_agent = &mut context.fleet_index().without_agent;
    let has_changed = if lacks_agent { without_agent.insert(name.into()) } else { without_agent.remove(name) };
    if has_changed {
        context.queue.push_after(Key::Coverage, TIDY_DELAY);
        context.queue.push_after(Key::Plans, TIDY_DELAY);
    }
}

fn agent_pod_changed(context: &Context, (_, before, after): Change<'_, AgentPod>) {
    let relevant_fields = |pod: &AgentPod| (pod.node().cloned(), pod.is_ready());
    if before.map(relevant_fields) != after.map(relevant_fields)
        && let Some(node) = after.or(before).and_then(AgentPod::node)
    {
        context.queue.push(Key::Node(node.clone()));
    }
}

fn node_changed(context: &Context, (name, before, after): Change<'_, Node>) {
    note_coverage(context, name);
    let relevant_fields = |node: &Node| {
        (
            node.uid(),
            node.metadata.deletion_timestamp.clone(),
            node.metadata.labels.clone(),
            node.metadata.annotations.clone(),
            node.spec.clone(),
            node.status.clone(),
        )
    };
    if before.map(relevant_fields) != after.map(relevant_fields)
        && (context.recoveries.exists(name) || after.or(before).is_some_and(Marks::are_on))
    {
        context.queue.push(Key::Node(name.into()));
        context.rollouts.enqueue_for_node_change(&context.queue);
    }
}

fn ledger_changed(context: &Context, (.., after): Change<'_, ConfigMap>) {
    let before = context.replace_ledger(after.map(Ledger::of).unwrap_or_default());
    let after = context.ledger();
    if before.stopped != after.stopped {
        return enqueue_everything(context);
    }
    let freed = before.slots.keys().filter(|node| !after.slots.contains_key(*node));
    let taken = after.slots.keys().filter(|node| !before.slots.contains_key(*node));
    for node in freed.clone().chain(taken) {
        context.queue.push(Key::Node(node.clone()));
    }
    if freed.count() > 0 {
        enqueue_nodes(context, context.with_open_events(), |recovery| {
            recovery.spec.decisions.iter().any(|decision| decision.cause.reason == StateReason::BudgetFull)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_spec_under_the_same_generation_is_an_edit() {
        let before = GPURecoveryPlan::new("plan", Default::default());
        let mut after = before.clone();
        assert!(!is_edited(Some(&before), Some(&after)));
        after.spec.policy.max_retries += 1;
        assert!(is_edited(Some(&before), Some(&after)));
    }
}

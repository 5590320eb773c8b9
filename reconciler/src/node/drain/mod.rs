//! Takes the work off a node through the Eviction API, so that disruption budgets hold.
//!
//! Each pass lists the node's pods afresh. The watch on them only says when to look, and lasts only for the drain.

mod choice;
mod claims;
mod eviction;
pub mod pacing;
mod pause;
mod pods;
mod steps;

use std::sync::Arc;

use defib_common::{
    cluster,
    gate::DrainProgress,
    resources::{Assignment, Decision, Labels, Policy, RecoveryEvent, Work},
    text::{listed, printable},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    api::{ListParams, PartialObjectMeta},
    runtime::{WatchStreamExt, watcher},
};

pub use self::{
    claims::{address_of, published_devices},
    eviction::evict,
    pods::is_daemon,
};
use crate::{
    node::context::NodeContext,
    runtime::{context::Context, queue::Key, task::OwnedTask},
};

const MAX_BLOCKERS_SHOWN: usize = 20;

pub struct DrainStatus {
    pub progress: DrainProgress,
    pub pods: Vec<String>,
    pub claims: Vec<String>,
    /// Those of the plan's `pause.nodeLabels` whose turn has come.
    pub labels: Labels,
    /// A DaemonSet on the node does not tolerate defib's taint.
    pub needs_cordon: bool,
}

impl DrainStatus {
    pub fn of(progress: DrainProgress) -> Self {
        Self { progress, pods: Vec::new(), claims: Vec::new(), labels: Labels::new(), needs_cordon: false }
    }

    pub fn pending(what: &str) -> Self {
        Self::of(DrainProgress::Pending(what.into()))
    }

    /// Each pod comes with why it is still there.
    fn waiting_for(pods: Vec<(String, String)>) -> Self {
        let shown = &pods[..pods.len().min(MAX_BLOCKERS_SHOWN)];
        let reasons = listed(shown.iter().take(3).map(|(pod, why)| format!("{pod} ({why})")));
        let more = pods
            .len()
            .checked_sub(3)
            .filter(|&more| more > 0)
            .map(|more| format!(" and {more} more"))
            .unwrap_or_default();
        Self {
            pods: shown.iter().map(|(pod, _)| pod.clone()).collect(),
            ..Self::pending(&format!("waiting for {reasons}{more}"))
        }
    }
}

pub fn end(context: &Context, node: &str) {
    context.remember(node, |memory| {
        (memory.pod_watch, memory.returns, memory.refusals, memory.drained_at) = Default::default()
    });
}

struct Drainer<'a> {
    context: &'a Context,
    node_context: &'a NodeContext,
    policy: Policy,
    assignment: Option<&'a Assignment>,
    work: &'a Work,
    started: jiff::Timestamp,
    on_node: ListParams,
}

/// Nothing is evicted until `is_fenced`.
pub async fn advance(
    context: &Arc<Context>,
    node_context: &NodeContext,
    event: &RecoveryEvent,
    decision: &Decision,
    work: &Work,
    is_fenced: bool,
) -> kube::Result<DrainStatus> {
    if node_context.closed.is_some() {
        return Ok(DrainStatus::pending(""));
    }
    let (name, started) = (node_context.name(), decision.drain_started_at.unwrap_or(node_context.now));
    let field = format!("spec.nodeName={name}");
    let gate = node_context.gate();
    let mut policy = gate.plan_of(event).map(|plan| plan.policy.clone()).unwrap_or_default();
    policy.drain = gate.drain_settings(event, work.r#type);
    let assignment = node_context.rollout_orders.assignments.iter().find(|assignment| assignment.is_for(event));
    let drainer = Drainer {
        context,
        node_context,
        policy,
        assignment,
        work,
        started,
        on_node: ListParams::default().fields(&field),
    };
    let drain_status = async {
        let pods = context.api::<Pod>().list(&drainer.on_node).await?.items;
        if is_fenced { drainer.drain(pods).await } else { drainer.choose_barrier(event, &pods).await }
    };
    let drain_status = drain_status.await;
    if drain_status.as_ref().is_ok_and(|drain_status| !drain_status.pods.is_empty()) {
        let watch = || watch_pods(context.clone(), name.into(), &field);
        context.remember(name, |memory| _ = memory.pod_watch.get_or_insert_with(watch));
    }
    match drain_status {
        Err(error) if cluster::code(&error) == Some(409) => Err(error),
        // Only a selector from the plan can make a request bad.
        Err(error) if cluster::code(&error) == Some(400) => Ok(DrainStatus::of(DrainProgress::Failed(format!(
            "a pod selector is not valid: {}",
            cluster::explain(&error)
        )))),
        // As a blocker, so that the drain's deadline still runs.
        Err(error @ kube::Error::Api(_)) => Ok(DrainStatus::pending(&printable(&cluster::explain(&error), 300))),
        drain_status => drain_status,
    }
}

fn watch_pods(context: Arc<Context>, node: String, field: &str) -> OwnedTask {
    let changes =
        watcher(context.api::<PartialObjectMeta<Pod>>(), cluster::watch_config().fields(field)).default_backoff();
    // A broken watch costs only speed: a draining node is looked at every second, and its list would show the error.
    OwnedTask(tokio::spawn(
        async move { changes.for_each(async |_| context.queue.push(Key::Node(node.clone()))).await },
    ))
}

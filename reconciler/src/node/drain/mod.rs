//! Takes the work off a node through the Eviction API, so that disruption budgets hold.
//!
//! Each pass lists the node's pods afresh. The watch on the pods only triggers passes, and lasts only for the drain.

mod choice;
mod claims;
mod eviction;
pub mod pacing;
mod pause;
mod pods;
mod preview;
mod steps;
mod survey;
mod target;

use std::sync::Arc;

use defib_common::{
    cluster,
    gate::DrainProgress,
    resources::{Assignment, Decision, Drain, Labels, Policy, RecoveryEvent, Work},
    text::{listed, printable},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    api::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};

use self::target::Target;
pub use self::{
    claims::{Published, address_of, published_devices},
    eviction::evict,
    pods::is_daemon,
    preview::{BlockingBudget, DrainPreview, preview_drain},
    survey::{Survey, survey},
};
use crate::{
    node::context::NodeContext,
    runtime::{context::Context, queue::Key, task::OwnedTask},
};

const MAX_BLOCKERS_SHOWN: usize = 20;
const MAX_BLOCKERS_IN_MESSAGE: usize = 3;

/// A pod's `NAMESPACE/NAME`, and why the pod is still on the node.
type Blocker = (String, String);

/// How far a drain has come, with the pods and claims that block it.
pub struct DrainStatus {
    pub progress: DrainProgress,
    pub pods: Vec<String>,
    pub claims: Vec<String>,
    /// The plan's `pause.nodeLabels` that must be on the node by now.
    pub labels: Labels,
    /// A DaemonSet on the node does not tolerate defib's taint, or an autoscaler would copy it.
    pub needs_cordon: bool,
    /// The API server refused a request by which the barrier is chosen, so `needs_cordon` says nothing.
    pub is_barrier_unknown: bool,
}

impl DrainStatus {
    pub fn of(progress: DrainProgress) -> Self {
        Self {
            progress,
            pods: Vec::new(),
            claims: Vec::new(),
            labels: Labels::new(),
            needs_cordon: false,
            is_barrier_unknown: false,
        }
    }

    pub fn pending(what: &str) -> Self {
        Self::of(DrainProgress::Pending(what.into()))
    }

    fn waiting_for(pods: Vec<Blocker>) -> Self {
        let shown = &pods[..pods.len().min(MAX_BLOCKERS_SHOWN)];
        let reasons = listed(shown.iter().take(MAX_BLOCKERS_IN_MESSAGE).map(|(pod, why)| format!("{pod} ({why})")));
        let more = match pods.len().saturating_sub(MAX_BLOCKERS_IN_MESSAGE) {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Self {
            pods: shown.iter().map(|(pod, _)| pod.clone()).collect(),
            ..Self::pending(&format!("waiting for {reasons}{more}"))
        }
    }
}

/// Forgets the node's drain, and stops the watch on its pods.
pub fn end(context: &Context, node: &str) {
    context.remember(node, |memory| {
        memory.pod_watch = None;
        memory.returns = Default::default();
        memory.refusals = Default::default();
        memory.drained_at = None;
    });
}

/// What one pass of a drain works with.
struct Drainer<'a> {
    context: &'a Context,
    node_context: &'a NodeContext,
    policy: Policy,
    assignment: Option<&'a Assignment>,
    work: &'a Work,
    started: jiff::Timestamp,
    /// The settings that say which pods are jobs, for as long as `when: idle` forbids evicting those.
    idle_wait: Option<Drain>,
}

impl Drainer<'_> {
    fn target(&self) -> Target<'_> {
        target_of(self.context, self.node_context, self.work)
    }
}

fn target_of<'a>(context: &'a Context, node_context: &'a NodeContext, work: &'a Work) -> Target<'a> {
    Target {
        client: &context.client,
        namespace: &context.options.namespace,
        node: node_context.name(),
        kind: work.r#type,
        devices: &work.affected_devices,
        now: node_context.now,
    }
}

/// Takes the drain one step further. Nothing is evicted until the node `is_fenced`.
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
    let name = node_context.name();
    let started = decision.drain_started_at.unwrap_or(node_context.now);
    let field_selector = format!("spec.nodeName={name}");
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
        idle_wait: gate.idle_wait(event, decision.idle_wait_started_at),
    };
    let drain_status = async {
        let pods = context.api::<Pod>().list(&drainer.target().on_node()).await?.items;
        if is_fenced { drainer.drain(pods).await } else { drainer.choose_barrier(event, &pods).await }
    };
    let drain_status = drain_status.await;
    if drain_status.as_ref().is_ok_and(|drain_status| !drain_status.pods.is_empty()) {
        let watch = || watch_pods(context.clone(), name.into(), &field_selector);
        context.remember(name, |memory| _ = memory.pod_watch.get_or_insert_with(watch));
    }
    match drain_status {
        Err(error) if cluster::code(&error) == Some(409) => Err(error),
        // Only a selector from the plan can make a request bad.
        Err(error) if cluster::code(&error) == Some(400) => Ok(DrainStatus::of(DrainProgress::Failed(format!(
            "a pod selector is not valid: {}",
            cluster::explain(&error)
        )))),
        // A refused request counts as a blocker, so that the drain's deadline still runs.
        Err(error @ kube::Error::Api(_)) => Ok(DrainStatus {
            is_barrier_unknown: !is_fenced,
            ..DrainStatus::pending(&printable(&cluster::explain(&error), 300))
        }),
        drain_status => drain_status,
    }
}

fn watch_pods(context: Arc<Context>, node: String, field_selector: &str) -> OwnedTask {
    let changes = watcher(context.api::<PartialObjectMeta<Pod>>(), cluster::watch_config().fields(field_selector))
        .default_backoff();
    // A broken watch costs only speed: a draining node has a pass every second, whose list would show the error.
    OwnedTask(tokio::spawn(
        async move { changes.for_each(async |_| context.queue.push(Key::Node(node.clone()))).await },
    ))
}

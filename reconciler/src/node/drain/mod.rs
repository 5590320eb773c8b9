//! Takes the work off a node through the Eviction API, so that disruption budgets hold.
//!
//! Each pass lists the node's pods afresh. The watch on them only says when to look, and lasts only for the drain.

mod claims;
pub mod pacing;
mod pause;
mod pods;

use std::sync::Arc;

use defib_common::{
    cluster,
    gate::DrainProgress,
    resources::{Assignment, Decision, DrainScope, Eviction, Labels, PodDeletion, Policy, RecoveryEvent, Work},
    text::{listed, printable},
};
use futures::StreamExt;
use k8s_openapi::api::{core::v1::Pod, resource::v1::ResourceClaim};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, PartialObjectMeta, Preconditions},
    runtime::{WatchStreamExt, watcher},
};

use self::{claims::Published, pods::full_name};
pub use self::{
    claims::{address_of, published_devices},
    pods::is_daemon,
};
use crate::{
    node::{
        context::NodeContext,
        fence::{self, kmm},
    },
    runtime::{context::Context, freshness, queue::Key, task::OwnedTask},
};

const MAX_BLOCKERS_SHOWN: usize = 20;
/// A pod that tolerates the fence comes straight back, and evicting it without end would only churn.
const MAX_RETURNS: u32 = 3;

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

impl Drainer<'_> {
    async fn choose_barrier(&self, event: &RecoveryEvent, pods: &[Pod]) -> kube::Result<DrainStatus> {
        let needs_cordon = fence::needs_cordon(pods);
        if let (Some(_), Some(node)) = (event.device, &self.node_context.node) {
            let barrier = self.node_context.marks.next_barrier(needs_cordon);
            if let Some(conflict) = kmm::conflict(&self.context.client, node.labels(), barrier).await? {
                return Ok(DrainStatus::of(DrainProgress::Failed(conflict)));
            }
        }
        Ok(DrainStatus { needs_cordon, ..DrainStatus::pending("fencing the node") })
    }

    /// Only a restart ends a pod that is stuck on a hung GPU, so a restart does not wait for it.
    fn is_left_to_restart(&self, pod: &Pod) -> bool {
        self.work.r#type.restarts_host() && pods::is_stuck_terminating(pod, self.node_context.now)
    }

    async fn drain(&self, mut pods: Vec<Pod>) -> kube::Result<DrainStatus> {
        pods.retain(|pod| !pods::has_ended(pod));
        let (stuck, pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| self.is_left_to_restart(pod));
        let unfinished = self.awaited_pods().await?;
        if !unfinished.is_empty() {
            return Ok(DrainStatus::waiting_for(unfinished));
        }
        if self.policy.drain.enable {
            let drain_status = self.evict_workloads(&pods, &stuck).await?;
            if drain_status.progress != DrainProgress::Done {
                return Ok(drain_status);
            }
        }
        // Not before: a job that a disruption budget protects still needs its MPS daemon, monitor and DRA driver.
        Ok(self.pause_daemons(&pods))
    }

    fn pause_daemons(&self, pods: &[Pod]) -> DrainStatus {
        let planned = &self.policy.pause.node_labels;
        let pause::Step { labels, awaited } = pause::next_step(pods, planned, &self.node_context.marks);
        let drain_status = if !awaited.is_empty() {
            let why = |pod| if pods::is_daemon(pod) { "paused, and not gone yet" } else { "terminating" };
            DrainStatus::waiting_for(awaited.into_iter().map(|pod| (full_name(pod), why(pod).into())).collect())
        } else if labels != *planned {
            DrainStatus::pending("setting pause.nodeLabels")
        } else {
            DrainStatus::of(DrainProgress::Done)
        };
        DrainStatus { labels, ..drain_status }
    }

    async fn evict_workloads(&self, pods: &[Pod], stuck: &[Pod]) -> kube::Result<DrainStatus> {
        let is_exempt = |pod: &Pod| pods::is_exempt(pod, &self.policy.drain, &self.context.options.namespace);
        let published = published_devices(&self.context.client, self.node_context.name()).await?;
        let chosen = match self.choose(pods.iter().filter(|pod| !is_exempt(pod)).collect(), &published).await? {
            Ok(chosen) => chosen,
            Err(protected) => return Ok(DrainStatus::waiting_for(protected)),
        };
        // The cache may show a drain that another leader has long since ended.
        if !self.node_context.is_confirmed && !chosen.iter().all(|pod| pods::is_terminating(pod)) {
            freshness::check(self.context, &self.node_context.recovery).await?;
        }
        let blockers = self.remove_all(chosen).await?;
        if !blockers.is_empty() {
            return Ok(DrainStatus::waiting_for(blockers));
        }
        let claims = self.claims_on_the_card(pods.iter().filter(|pod| is_exempt(pod)).chain(stuck), &published).await?;
        if claims.is_empty() {
            return Ok(DrainStatus::of(DrainProgress::Done));
        }
        Ok(DrainStatus {
            claims: claims.clone(),
            ..DrainStatus::pending(&format!("waiting for the release of claim {}", listed(claims)))
        })
    }

    /// The pods that `waitForCompletion` lets finish, for as long as it does.
    async fn awaited_pods(&self) -> kube::Result<Vec<(String, String)>> {
        let waited = self.node_context.now.duration_since(self.started).as_secs();
        let wait = self.policy.drain.wait_for_completion.as_ref();
        let Some(wait) = wait.filter(|wait| wait.timeout_seconds.is_none_or(|limit| waited < limit.into())) else {
            return Ok(Vec::new());
        };
        let pods = self.context.api::<Pod>().list(&self.on_node.clone().labels(&wait.pod_selector)).await?;
        Ok(pods
            .iter()
            .filter(|pod| !pods::has_ended(pod) && !self.is_left_to_restart(pod))
            .map(|pod| (full_name(pod), "left to finish".into()))
            .collect())
    }

    /// The pods to evict, by the first of the work's evictions that has time left and may evict all of its pods.
    /// Failing that, those that the last may not.
    async fn choose<'p>(
        &self,
        pods: Vec<&'p Pod>,
        published: &Published,
    ) -> kube::Result<Result<Vec<&'p Pod>, Vec<(String, String)>>> {
        let limits = PodDeletion { force: true, delete_empty_dir: true, timeout_seconds: 0 };
        let plain = [Eviction { scope: self.policy.drain.scope, pod_selector: None, sparing_label: None, limits }];
        let evictions =
            self.assignment.map(|assignment| &assignment.evictions[..]).filter(|own| !own.is_empty()).unwrap_or(&plain);
        let waited = self.node_context.now.duration_since(self.started).as_secs();
        let (mut until, mut protected) =
            (i64::from(self.policy.drain.total_seconds() - self.policy.drain.timeout_seconds), Vec::new());
        for (index, eviction) in evictions.iter().enumerate() {
            until += i64::from(eviction.limits.timeout_seconds);
            if waited >= until && index + 1 < evictions.len() {
                continue;
            }
            let selected = match &eviction.pod_selector {
                Some(selector) => {
                    Some(self.context.api::<Pod>().list_metadata(&self.on_node.clone().labels(selector)).await?)
                }
                None => None,
            };
            let is_selected = |pod: &Pod| {
                selected.as_ref().is_none_or(|list| list.iter().any(|found| found.metadata.uid == pod.metadata.uid))
            };
            let mut chosen = Vec::new();
            for &pod in pods.iter().filter(|pod| is_selected(pod) && !pods::is_spared(pod, eviction)) {
                chosen.extend(self.is_in_scope(pod, eviction.scope, published).await?.then_some(pod));
            }
            protected = chosen
                .iter()
                .filter_map(|pod| Some((full_name(*pod), pods::protection(pod, &eviction.limits)?.to_owned())))
                .collect();
            if protected.is_empty() {
                return Ok(Ok(chosen));
            }
        }
        Ok(Err(protected))
    }

    async fn is_in_scope(&self, pod: &Pod, scope: DrainScope, published: &Published) -> kube::Result<bool> {
        if !matches!(scope, DrainScope::Accelerators | DrainScope::Device) || pods::uses_extended_resource(pod) {
            return Ok(true);
        }
        let api = Api::<ResourceClaim>::namespaced(self.context.client.clone(), &pod.namespace().unwrap_or_default());
        for name in pods::claim_names(pod) {
            let Some(claim) = (match name {
                Some(name) => api.get_opt(&name).await?,
                None => None,
            }) else {
                return Ok(true);
            };
            let counts = |device: Option<_>| {
                scope == DrainScope::Accelerators
                    || device.is_none_or(|address| self.work.affected_devices.contains(&address))
            };
            if claims::devices_of(&claim, published).into_iter().any(counts) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns each pod's name, with why it is still there.
    async fn remove_all(&self, pods: Vec<&Pod>) -> kube::Result<Vec<(String, String)>> {
        let node = self.node_context.name();
        let refusal_of = |pod: &Pod| {
            let refusal = self.context.remember(node, |memory| memory.refusals.of(&pod.uid().unwrap_or_default()));
            refusal.filter(|_| !pods::is_terminating(pod))
        };
        let (mut refused, others): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| refusal_of(pod).is_some());
        let first_tries =
            others.into_iter().map(async |pod| Ok::<_, kube::Error>((full_name(pod), self.remove(pod).await?)));
        let mut blockers = futures::future::try_join_all(first_tries).await?;

        let is_due = self.context.remember(node, |memory| memory.refusals.begin_round());
        let mut refusals_left = if is_due { pacing::REFUSALS_PER_ROUND } else { 0 };
        // The one that has waited longest first, so that one disruption budget cannot starve the pods of another.
        refused.sort_by_cached_key(|pod| refusal_of(pod));
        for pod in refused {
            let why = match refusal_of(pod) {
                Some((_, why)) if refusals_left == 0 => why,
                _ => self.remove(pod).await?,
            };
            refusals_left = refusals_left.saturating_sub(refusal_of(pod).is_some().into());
            blockers.push((full_name(pod), why));
        }
        // In a steady order, or the decision would be written again at every pass.
        blockers.sort();
        Ok(blockers)
    }

    /// Asks the pod to leave, and returns why it is still there. Drained means gone, not terminating.
    async fn remove(&self, pod: &Pod) -> kube::Result<String> {
        if pods::is_stuck_terminating(pod, self.node_context.now) {
            return Ok("stuck terminating; a repair approved with --as reboot does not wait for it".into());
        }
        if pods::is_terminating(pod) {
            return Ok("terminating".into());
        }
        let (node, owner) = (
            self.node_context.name(),
            pod.owner_references().first().map_or_else(|| full_name(pod), |owner| owner.uid.clone()),
        );
        let is_newcomer =
            pod.creation_timestamp().is_some_and(|created| created.0.as_second() >= self.started.as_second());
        if is_newcomer
            && self
                .context
                .remember(node, |memory| memory.returns.get(&owner).is_some_and(|&count| count >= MAX_RETURNS))
        {
            return Ok("it keeps coming back in spite of the fence".into());
        }
        let turn = self.context.evictions.acquire().await;
        let refusal = evict(&self.context.client, pod).await?;
        drop(turn);
        self.context.remember(node, |memory| memory.refusals.note(pod.uid().unwrap_or_default(), refusal.as_ref()));
        if is_newcomer && refusal.is_none() {
            self.context.remember(node, |memory| *memory.returns.entry(owner).or_default() += 1);
        }
        Ok(refusal.unwrap_or("terminating".into()))
    }

    /// Claims that no drain could release are not waited for: those of pods that stay, and those with no pod at all.
    async fn claims_on_the_card(
        &self,
        staying: impl Iterator<Item = &Pod>,
        published: &Published,
    ) -> kube::Result<Vec<String>> {
        let affected = &self.work.affected_devices;
        if !published.values().any(|address| affected.contains(address)) {
            return Ok(Vec::new());
        }
        let staying: Vec<_> = staying.filter_map(ResourceExt::uid).collect();
        let is_awaited = |claim: &&ResourceClaim| {
            claims::devices_of(claim, published).into_iter().flatten().any(|address| affected.contains(&address))
                && claims::pods_of(claim).any(|pod| staying.iter().all(|uid| uid != pod))
        };
        // Claims cannot be selected by node, so this is left until the pods have gone.
        let claims = self.context.api::<ResourceClaim>().list(&ListParams::default()).await?;
        Ok(claims.iter().filter(is_awaited).take(MAX_BLOCKERS_SHOWN).map(full_name).collect())
    }
}

/// Returns why the eviction was refused.
pub async fn evict(client: &Client, pod: &Pod) -> kube::Result<Option<String>> {
    // By UID: a StatefulSet's next pod has the same name, and may be on another node.
    let same_pod = DeleteParams {
        preconditions: Some(Preconditions { uid: pod.uid(), resource_version: None }),
        ..DeleteParams::default()
    };
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    match api.evict(&pod.name_any(), &EvictParams { delete_options: Some(same_pod), ..EvictParams::default() }).await {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        Err(kube::Error::Api(status)) => {
            let cause =
                status.details.iter().flat_map(|details| &details.causes).next().map(|cause| cause.message.clone());
            Ok(Some(printable(&cause.unwrap_or(status.message), 200)))
        }
        Err(error) => Err(error),
    }
}

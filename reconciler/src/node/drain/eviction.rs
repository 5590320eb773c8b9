//! Evicts the pods that a drain has chosen, at the pace that `pacing` sets.

use defib_common::text::printable;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, Preconditions},
};

use super::{
    Blocker, Drainer, pacing,
    pods::{self, full_name},
};
use crate::runtime::context::Context;

/// A pod that tolerates the fence comes straight back, and evicting it without end would only churn.
const MAX_RETURNS: u32 = 3;

impl Drainer<'_> {
    /// Asks the pods to leave. Evictions that were refused before are tried again only a few at a time.
    pub(super) async fn remove_all(&self, pods: Vec<&Pod>) -> kube::Result<Vec<Blocker>> {
        let node = self.node_context.name();
        let refusal_of = |pod: &Pod| {
            let refusal = self.context.remember(node, |memory| memory.refusals.of(&pod.uid().unwrap_or_default()));
            if pods::is_terminating(pod) { None } else { refusal }
        };
        let (mut refused, others): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| refusal_of(pod).is_some());
        let first_tries =
            others.into_iter().map(async |pod| Ok::<_, kube::Error>((full_name(pod), self.remove(pod).await?)));
        let mut blockers = futures::future::try_join_all(first_tries).await?;

        let is_due = self.context.remember(node, |memory| memory.refusals.begin_round());
        let mut refusals_left = if is_due { pacing::REFUSALS_PER_ROUND } else { 0 };
        // The oldest refusal goes first, so that one disruption budget cannot starve the pods of another.
        refused.sort_by_cached_key(|pod| refusal_of(pod));
        for pod in refused {
            let why = match refusal_of(pod) {
                Some((_, why)) if refusals_left == 0 => why,
                _ => self.remove(pod).await?,
            };
            if refusal_of(pod).is_some() {
                refusals_left = refusals_left.saturating_sub(1);
            }
            blockers.push((full_name(pod), why));
        }
        // The order must be stable, or the decision would be written again at every pass.
        blockers.sort();
        Ok(blockers)
    }

    /// Asks the pod to leave, and returns why it is still there. Drained means gone, not terminating.
    async fn remove(&self, pod: &Pod) -> kube::Result<String> {
        if pods::is_stuck_terminating(pod, self.node_context.now) {
            return Ok(pods::STUCK.into());
        }
        if pods::is_terminating(pod) {
            return Ok("terminating".into());
        }
        let node = self.node_context.name();
        let owner = pod.owner_references().first().map_or_else(|| full_name(pod), |owner| owner.uid.clone());
        let is_newcomer =
            pod.creation_timestamp().is_some_and(|created| created.0.as_second() >= self.started.as_second());
        if is_newcomer && self.context.remember(node, |memory| memory.returns_of(&owner)) >= MAX_RETURNS {
            return Ok("it keeps coming back in spite of the fence".into());
        }
        let permit = self.context.evictions.acquire().await;
        let refusal = evict(&self.context.client, pod).await?;
        drop(permit);
        self.context.remember(node, |memory| memory.refusals.note(pod.uid().unwrap_or_default(), refusal.as_ref()));
        if is_newcomer && refusal.is_none() {
            self.context.remember(node, |memory| *memory.returns.entry(owner).or_default() += 1);
        }
        Ok(refusal.unwrap_or("terminating".into()))
    }
}

/// Evicts a pod. Returns the API server's reason if the eviction was refused.
pub async fn evict(client: &Client, pod: &Pod) -> kube::Result<Option<String>> {
    request_eviction(client, pod, DeleteParams::default()).await
}

/// Whether the API server would let the pod be evicted now. It is asked for a dry run.
pub async fn would_be_evicted(context: &Context, pod: &Pod) -> kube::Result<bool> {
    let _permit = context.evictions.acquire().await;
    Ok(request_eviction(&context.client, pod, DeleteParams::default().dry_run()).await?.is_none())
}

async fn request_eviction(client: &Client, pod: &Pod, params: DeleteParams) -> kube::Result<Option<String>> {
    // The UID must match: a StatefulSet's next pod has the same name, and may be on another node.
    let same_pod =
        DeleteParams { preconditions: Some(Preconditions { uid: pod.uid(), resource_version: None }), ..params };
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

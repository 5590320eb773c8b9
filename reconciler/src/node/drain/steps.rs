//! The steps of a drain: choose the barrier, let pods finish, evict, wait for claims, and pause DaemonSets.

use defib_common::{gate::DrainProgress, resources::RecoveryEvent, text::listed};
use k8s_openapi::api::{core::v1::Pod, resource::v1::ResourceClaim};
use kube::{ResourceExt, api::ListParams};

use super::{
    Blocker, DrainStatus, Drainer, MAX_BLOCKERS_SHOWN,
    claims::{self, Published, published_devices},
    pause,
    pods::{self, full_name},
};
use crate::{
    node::{
        fence::{self, kmm},
        other_controllers::has_autoscaler,
    },
    runtime::freshness,
};

impl Drainer<'_> {
    /// Finds out whether the fence needs a cordon. The drain fails if the fence would make KMM unload the GPU's driver.
    pub(super) async fn choose_barrier(&self, event: &RecoveryEvent, pods: &[Pod]) -> kube::Result<DrainStatus> {
        let needs_cordon = fence::needs_cordon(pods) || has_autoscaler(self.context).await;
        if event.device.is_some()
            && let Some(node) = &self.node_context.node
        {
            let barrier = self.node_context.marks.next_barrier(needs_cordon);
            if let Some(conflict) = kmm::conflict(&self.context.client, node.labels(), barrier).await? {
                return Ok(DrainStatus::of(DrainProgress::Failed(conflict)));
            }
        }
        Ok(DrainStatus { needs_cordon, ..DrainStatus::pending("fencing the node") })
    }

    pub(super) async fn drain(&self, mut pods: Vec<Pod>) -> kube::Result<DrainStatus> {
        pods.retain(|pod| !pods::has_ended(pod));
        let (stuck, pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| self.target().is_left_to_restart(pod));
        let unfinished = self.awaited_pods(&pods).await?;
        if !unfinished.is_empty() {
            return Ok(DrainStatus::waiting_for(unfinished));
        }
        if self.policy.drain.enable {
            let drain_status = self.evict_workloads(&pods, &stuck).await?;
            if drain_status.progress != DrainProgress::Done {
                return Ok(drain_status);
            }
        }
        // Daemons are paused last: a job that a disruption budget protects still needs its MPS daemon, monitor and
        // DRA driver.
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
        let is_never_evicted =
            |pod: &Pod| pods::is_never_evicted(pod, &self.policy.drain, &self.context.options.namespace);
        let published = self.known_devices().await?;
        let candidates = pods.iter().filter(|pod| !is_never_evicted(pod)).collect();
        let chosen = match self.choose(candidates, &published).await? {
            Ok(chosen) => chosen,
            Err(protected) => return Ok(DrainStatus::waiting_for(protected)),
        };
        // The cache may show a drain that another leader has long since ended.
        if !self.node_context.is_confirmed && !chosen.iter().all(|pod| pods::is_terminating(pod)) {
            freshness::check(self.context, &*self.node_context.recovery).await?;
        }
        let blockers = self.remove_all(chosen).await?;
        if !blockers.is_empty() {
            return Ok(DrainStatus::waiting_for(blockers));
        }
        let staying = pods.iter().filter(|pod| is_never_evicted(pod)).chain(stuck);
        let claims = self.claims_on_the_card(staying, &published).await?;
        if claims.is_empty() {
            return Ok(DrainStatus::of(DrainProgress::Done));
        }
        Ok(DrainStatus {
            claims: claims.clone(),
            ..DrainStatus::pending(&format!("waiting for the release of claim {}", listed(claims)))
        })
    }

    /// The node's DRA devices, with those that earlier passes saw. The kubelet deletes a driver's ResourceSlices 30 s
    /// after `pause.nodeLabels` has removed the driver, and every job would then count as one that may have the card.
    async fn known_devices(&self) -> kube::Result<Published> {
        let node = self.node_context.name();
        let published = published_devices(&self.context.client, node).await?;
        Ok(self.context.remember(node, |memory| {
            memory.dra_devices.extend(published);
            memory.dra_devices.clone()
        }))
    }

    /// The pods that are left to finish: by `waitForCompletion` until its timeout, or by `when: idle`, if the scheduler
    /// has placed one just as the node was closed.
    async fn awaited_pods(&self, pods: &[Pod]) -> kube::Result<Vec<Blocker>> {
        let settings = &self.policy.drain;
        let waited = self.node_context.now.duration_since(self.started).as_secs();
        let limit = settings.wait_for_completion.as_ref().and_then(|wait| wait.timeout_seconds);
        let awaited = match &self.idle_wait {
            Some(settings) => self.target().jobs(pods, settings).await?,
            None if limit.is_none_or(|limit| waited < limit.into()) => self.target().awaited_pods(settings).await?,
            None => Vec::new(),
        };
        Ok(awaited.iter().map(|pod| (full_name(pod), "left to finish".into())).collect())
    }

    /// The ResourceClaims on the affected devices that must still be released. Claims that no drain could release are
    /// left out: those of pods that stay, and those with no pod at all.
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
        // Claims cannot be selected by node, so they are not listed until the pods have gone.
        let claims = self.context.api::<ResourceClaim>().list(&ListParams::default()).await?;
        Ok(claims.iter().filter(is_awaited).take(MAX_BLOCKERS_SHOWN).map(full_name).collect())
    }
}

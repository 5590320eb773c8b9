//! Which of a node's pods some work concerns.

use defib_common::{
    PciAddress,
    resources::{Drain, DrainScope, RecoveryType},
};
use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, resource::v1::ResourceClaim};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    claims::{self, Published, published_devices},
    pods,
};

/// The node and the devices that some work would take down.
pub struct Target<'a> {
    pub client: &'a Client,
    /// Where defib is installed.
    pub namespace: &'a str,
    pub node: &'a str,
    pub kind: RecoveryType,
    pub devices: &'a [PciAddress],
    pub now: Timestamp,
}

impl Target<'_> {
    pub fn on_node(&self) -> ListParams {
        ListParams::default().fields(&format!("spec.nodeName={}", self.node))
    }

    /// The node's pods that the work must care about, among those that `params` select.
    pub async fn live_pods(&self, params: &ListParams) -> kube::Result<Vec<Pod>> {
        let mut pods = Api::<Pod>::all(self.client.clone()).list(params).await?.items;
        pods.retain(|pod| !pods::has_ended(pod) && !self.is_left_to_restart(pod));
        Ok(pods)
    }

    /// Only a restart ends a pod that is stuck on a hung GPU, so work that takes the host down does not wait for it.
    pub fn is_left_to_restart(&self, pod: &Pod) -> bool {
        self.kind.takes_host_down() && pods::is_stuck_terminating(pod, self.now)
    }

    /// The pods that `waitForCompletion` selects.
    pub async fn awaited_pods(&self, settings: &Drain) -> kube::Result<Vec<Pod>> {
        match &settings.wait_for_completion {
            Some(wait) => self.live_pods(&self.on_node().labels(&wait.pod_selector)).await,
            None => Ok(Vec::new()),
        }
    }

    /// Those of `pods` that a drain with these settings evicts.
    pub async fn evictable(&self, pods: &[Pod], settings: &Drain) -> kube::Result<Vec<Pod>> {
        let needs_devices =
            settings.scope == DrainScope::Device && pods.iter().any(|pod| !pods::claim_names(pod).is_empty());
        let published = if needs_devices { published_devices(self.client, self.node).await? } else { Published::new() };
        let mut evictable = Vec::new();
        for pod in pods.iter().filter(|pod| !pods::is_never_evicted(pod, settings, self.namespace)) {
            if self.is_in_scope(pod, settings.scope, &published).await? {
                evictable.push(pod.clone());
            }
        }
        Ok(evictable)
    }

    /// The pods that must end by themselves under `when: idle`: those of `pods` in the drain's scope, and those that
    /// `waitForCompletion` selects.
    pub async fn jobs(&self, pods: &[Pod], settings: &Drain) -> kube::Result<Vec<Pod>> {
        let mut jobs = [self.evictable(pods, settings).await?, self.awaited_pods(settings).await?].concat();
        jobs.sort_by_key(pods::full_name);
        jobs.dedup_by_key(|pod| pods::full_name(pod));
        Ok(jobs)
    }

    /// A pod is in every scope if there is no telling which devices it has.
    pub async fn is_in_scope(&self, pod: &Pod, scope: DrainScope, published: &Published) -> kube::Result<bool> {
        if !matches!(scope, DrainScope::Accelerators | DrainScope::Device) || pods::uses_extended_resource(pod) {
            return Ok(true);
        }
        // A host takes down the devices that its agent does not watch, too.
        let is_every_device = scope == DrainScope::Accelerators || self.kind.takes_host_down();
        let api = Api::<ResourceClaim>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        for name in pods::claim_names(pod) {
            let Some(name) = name else { return Ok(true) };
            let Some(claim) = api.get_opt(&name).await? else { return Ok(true) };
            let is_device_in_scope =
                |device: Option<_>| is_every_device || device.is_none_or(|address| self.devices.contains(&address));
            if claims::devices_of(&claim, published).into_iter().any(is_device_in_scope) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

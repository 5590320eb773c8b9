//! Chooses the pods that a drain evicts.

use defib_common::resources::{DrainScope, Eviction, PodDeletion};
use k8s_openapi::api::{core::v1::Pod, resource::v1::ResourceClaim};
use kube::{Api, ResourceExt};

use super::{
    Drainer,
    claims::{self, Published},
    pods::{self, full_name},
};

impl Drainer<'_> {
    /// The pods to evict, by the first of the work's evictions that has time left and may evict all of its pods.
    /// Failing that, those that the last may not.
    pub(super) async fn choose<'p>(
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
}

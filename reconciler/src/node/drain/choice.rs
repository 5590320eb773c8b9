//! Chooses the pods that a drain evicts.

use defib_common::resources::{Eviction, PodDeletion};
use k8s_openapi::api::core::v1::Pod;

use super::{
    Blocker, Drainer,
    claims::Published,
    pods::{self, full_name},
};

impl Drainer<'_> {
    /// Returns the pods to evict, by the first of the work's evictions that has time left and may evict all of its
    /// pods. If there is no such eviction, the inner error lists the pods that the last eviction may not evict.
    pub(super) async fn choose<'p>(
        &self,
        pods: Vec<&'p Pod>,
        published: &Published,
    ) -> kube::Result<Result<Vec<&'p Pod>, Vec<Blocker>>> {
        let limits = PodDeletion { force: true, delete_empty_dir: true, timeout_seconds: 0 };
        let default_evictions =
            [Eviction { scope: self.policy.drain.scope, pod_selector: None, sparing_label: None, limits }];
        let evictions = match self.assignment {
            Some(assignment) if !assignment.evictions.is_empty() => &assignment.evictions[..],
            _ => &default_evictions[..],
        };
        let waited = self.node_context.now.duration_since(self.started).as_secs();
        // In seconds since the drain began. The evictions' timeouts follow that of `waitForCompletion`.
        let mut deadline = i64::from(self.policy.drain.total_seconds() - self.policy.drain.timeout_seconds);
        let mut protected = Vec::new();
        for (index, eviction) in evictions.iter().enumerate() {
            deadline += i64::from(eviction.limits.timeout_seconds);
            if waited >= deadline && index + 1 < evictions.len() {
                continue;
            }
            let selected = match &eviction.pod_selector {
                Some(selector) => {
                    Some(self.context.api::<Pod>().list_metadata(&self.target().on_node().labels(selector)).await?)
                }
                None => None,
            };
            let is_selected = |pod: &Pod| {
                selected.as_ref().is_none_or(|list| list.iter().any(|found| found.metadata.uid == pod.metadata.uid))
            };
            let mut chosen = Vec::new();
            for &pod in pods.iter().filter(|pod| is_selected(pod) && !pods::has_sparing_label(pod, eviction)) {
                if self.target().is_in_scope(pod, eviction.scope, published).await? {
                    chosen.push(pod);
                }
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
}

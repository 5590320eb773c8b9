//! The sets and hosts from which one pass works out which cards are selected, and whether they are still current.

use std::sync::Arc;

use defib_common::resources::{DPUSet, NodeRecovery};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};

use crate::runtime::{context::Context, freshness};

/// What one pass has read from the caches.
pub struct Selection<'a> {
    pub sets: &'a [Arc<DPUSet>],
    pub unreadable_sets: &'a [String],
    /// The hosts that have an agent.
    pub hosts: &'a [(&'a Arc<NodeRecovery>, Arc<Node>)],
}

impl Selection<'_> {
    pub fn any_set_selects(&self, host: &Node) -> bool {
        self.sets.iter().any(|set| set.selects(host.labels()))
    }

    /// Whether this pass has counted the host in every set that selects it now, by the API server's account. Labels and
    /// sets come by separate watches, so a new label and a new selector look like a deselection while one is behind.
    pub async fn is_current_for(&self, host: &str, context: &Context) -> kube::Result<bool> {
        let Some(current_host) = freshness::get::<Node>(context, Some(host)).await? else { return Ok(true) };
        let current_sets = context.api::<DeserializeGuard<DPUSet>>().list(&ListParams::default()).await?;
        let mut selecting = current_sets
            .iter()
            .filter_map(|current| current.0.as_ref().ok())
            .filter(|current| current.selects(current_host.labels()));
        Ok(selecting.all(|current| self.has_counted(host, current)))
    }

    fn has_counted(&self, host: &str, current: &DPUSet) -> bool {
        let Some((_, node)) = self.hosts.iter().find(|(_, node)| node.name_any() == host) else { return false };
        // The specs cannot be compared, because a cached one shows what `defib rollout` has overridden.
        let is_same =
            |set: &DPUSet| set.uid() == current.uid() && set.metadata.generation == current.metadata.generation;
        self.sets.iter().any(|set| is_same(set) && set.selects(node.labels()))
    }
}

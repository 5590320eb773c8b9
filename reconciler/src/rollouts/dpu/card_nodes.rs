//! Deletes a card's Node from its DPUCluster once no set selects the card.
//!
//! The card's kubelet does not register again, so only a new install undoes that.

use std::{collections::HashMap, sync::Arc};

use defib_common::{
    cluster,
    resources::{DPU, DPUSet},
};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};

use super::{DpuSets, cluster::Connection};
use crate::runtime::{context::Context, freshness};

pub fn any_selects(sets: &[Arc<DPUSet>], host: &Node) -> bool {
    sets.iter().any(|set| set.selects(host.labels()))
}

/// For a card that none of the cached `sets` selects. Returns whether nothing is left to do.
pub async fn delete_if_deselected(
    dpu: &DPU,
    sets: &[Arc<DPUSet>],
    controller: &DpuSets,
    links: &HashMap<String, Connection>,
    context: &Context,
) -> kube::Result<bool> {
    if may_be_moving(dpu, sets, context) || !is_selection_current(&dpu.spec.node_name, sets, context).await? {
        return Ok(false);
    }
    Ok(delete_node(dpu, controller, links).await)
}

/// Whether the card may be moving to another set. Its agent lists it under the old one until it has seen the change.
fn may_be_moving(dpu: &DPU, sets: &[Arc<DPUSet>], context: &Context) -> bool {
    let host = &dpu.spec.node_name;
    let Some((node, recovery)) = context.nodes.get(host).zip(context.recoveries.get(host)) else { return false };
    if !any_selects(sets, &node) {
        return false;
    }
    let reports = recovery.status.iter().flat_map(|status| &status.assignments);
    reports.flat_map(|report| &report.dpus).any(|card| card.name == dpu.name_any())
}

/// Whether the API server has the host's labels and the sets as they are cached. The two come by separate watches, so a
/// new label and a new selector can look like a deselection while one watch is behind.
async fn is_selection_current(host: &str, sets: &[Arc<DPUSet>], context: &Context) -> kube::Result<bool> {
    let cached_host = context.nodes.get(host);
    let current_host = freshness::get::<Node>(context, Some(host)).await?;
    if cached_host.as_deref().map(Node::labels) != current_host.as_ref().map(Node::labels) {
        return Ok(false);
    }
    let current_sets = context.api::<DeserializeGuard<DPUSet>>().list(&ListParams::default()).await?;
    let is_cached = |current: &DPUSet| sets.iter().any(|set| set.uid() == current.uid() && set.spec == current.spec);
    Ok(current_sets.iter().filter_map(|current| current.0.as_ref().ok()).all(is_cached))
}

/// Deletes the card's Node from its cluster. Returns whether nothing is left to do.
async fn delete_node(dpu: &DPU, controller: &DpuSets, links: &HashMap<String, Connection>) -> bool {
    let name = dpu.name_any();
    let cluster_name = dpu.spec.cluster.name.as_deref().unwrap_or_default();
    let is_cluster_deleted =
        controller.clusters.get(cluster_name).is_some_and(|found| found.metadata.deletion_timestamp.is_some());
    let deleted = match links.get(cluster_name) {
        Some(Ok(link)) => link.delete_node(&name).await.map_err(|error| cluster::explain(&error)),
        // A deleted DPUCluster stays until its DPUs have gone, so waiting for an unreachable one would never end.
        Some(Err(_)) if is_cluster_deleted => Ok(()),
        Some(Err((_, why))) => Err(why.clone()),
        None => Ok(()),
    };
    deleted.inspect_err(|why| tracing::warn!("DPU {name} stays until its Node can be deleted: {why}")).is_ok()
}

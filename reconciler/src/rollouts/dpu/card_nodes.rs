//! Deletes a card's Node from its DPUCluster once no set selects the card.
//!
//! The card's kubelet does not register again, so only a new install undoes that.

use std::collections::HashMap;

use defib_common::{cluster, resources::DPU};
use kube::ResourceExt;

use super::{DpuSets, cluster::Connection, selection::Selection};
use crate::runtime::context::Context;

/// For a card that no set in `selection` selects. Returns whether nothing is left to do.
pub async fn delete_if_deselected(
    dpu: &DPU,
    selection: &Selection<'_>,
    controller: &DpuSets,
    links: &HashMap<String, Connection>,
    context: &Context,
) -> kube::Result<bool> {
    if may_be_moving(dpu, selection, context) || !selection.is_current_for(&dpu.spec.node_name, context).await? {
        return Ok(false);
    }
    Ok(delete_node(dpu, controller, links).await)
}

/// Whether the card may be moving to another set. Its agent lists it under the old one until it has seen the change.
fn may_be_moving(dpu: &DPU, selection: &Selection<'_>, context: &Context) -> bool {
    let host = &dpu.spec.node_name;
    let Some((node, recovery)) = context.nodes.get(host).zip(context.recoveries.get(host)) else { return false };
    if !selection.any_set_selects(&node) {
        return false;
    }
    let reports = recovery.status.iter().flat_map(|status| &status.assignments);
    reports.flat_map(|report| &report.dpus).any(|card| card.name == dpu.name_any())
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

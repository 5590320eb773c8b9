//! Reads what `drift` needs to compare the chart defib-stack with the cluster.

use std::collections::BTreeMap;

use defib_common::socket::Snapshot;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use serde::de::DeserializeOwned;

use super::{
    cluster::Cluster,
    components::{Deployed, stack_objects},
};
use crate::{
    drift::{self, Stack},
    failure::Result,
};

const INTEL: u16 = 0x8086;

pub fn find(cluster: &Cluster, mut deployed: Deployed, snapshot: &Snapshot) -> Result<Vec<String>> {
    let mut stack = Stack { daemon_sets: typed(deployed.remove("DaemonSet").unwrap_or_default()), ..Stack::default() };
    if !stack.daemon_sets.is_empty() {
        stack.pods = stack_objects(cluster, &ApiResource::erase::<Pod>(&()))?.map(typed);
    }
    // The totals are the whole cluster's, and under --node only one node's cards are known.
    if cluster.node.is_none() {
        stack.queues = deployed.remove("ClusterQueue").into_iter().flatten().map(|queue| queue.data).collect();
    }
    if stack.daemon_sets.is_empty() && stack.queues.is_empty() {
        return Ok(Vec::new());
    }
    let mut nodes = cluster.per_node::<Node>()?;
    nodes.sort_by_key(ResourceExt::name_any);
    let mut intel_gpus = BTreeMap::new();
    for device in snapshot.status.devices.iter().filter(|device| device.ids.vendor_id.0 == INTEL) {
        *intel_gpus.entry(device.node_name.clone().unwrap_or_default()).or_default() += 1;
    }
    Ok(drift::find(&stack, &nodes, &intel_gpus))
}

fn typed<K: DeserializeOwned>(objects: Vec<DynamicObject>) -> Vec<K> {
    objects.into_iter().filter_map(|object| serde_json::from_value(serde_json::to_value(object).ok()?).ok()).collect()
}

//! The GPU nodes that have no agent. They are listed in a ConfigMap, so that `defib status` need not read every Node.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PostParams},
};

use crate::runtime::context::Context;

const NAME: &str = "defib-coverage";
const KEY: &str = "withoutAgent";
/// A ConfigMap holds 1 MiB, and a node's name has up to 253 characters.
const MAX_NAMES: usize = 4000;

/// The labels by which the vendors' operators and Node Feature Discovery mark a GPU node, when they are "true". They
/// are there even if the driver or the device plugin is not.
const GPU_LABELS: [&str; 4] = [
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/amd-gpu",
    "intel.feature.node.kubernetes.io/gpu",
    "feature.node.kubernetes.io/pci-10de.present",
];

/// Whether an extended resource is a GPU, or a share of one.
pub fn is_gpu(resource: &str) -> bool {
    ["nvidia.com/gpu", "nvidia.com/mig-", "amd.com/gpu", "gpu.intel.com/"]
        .iter()
        .any(|prefix| resource.starts_with(prefix))
}

/// `node` is from the cache, which keeps no capacity but that of GPUs.
pub fn has_gpus(node: &Node) -> bool {
    node.status.as_ref().is_some_and(|status| status.capacity.is_some())
        || GPU_LABELS.iter().any(|key| node.labels().get(*key).is_some_and(|value| value == "true"))
}

fn names_in(map: Option<&ConfigMap>) -> Vec<String> {
    let text = map.and_then(|map| map.data.as_ref()?.get(KEY));
    text.into_iter().flat_map(|text| text.lines()).map(String::from).collect()
}

/// The GPU nodes that have no agent, as the reconciler last wrote them.
pub async fn nodes_without_agent(client: &Client, namespace: &str) -> kube::Result<Vec<String>> {
    Ok(names_in(Api::namespaced(client.clone(), namespace).get_opt(NAME).await?.as_ref()))
}

pub async fn write(context: &Context) -> kube::Result<Option<Duration>> {
    let names: Vec<_> = context.fleet_index().without_agent.iter().take(MAX_NAMES).cloned().collect();
    let api = Api::<ConfigMap>::namespaced(context.client.clone(), &context.options.namespace);
    let map = api.get_opt(NAME).await?;
    if names_in(map.as_ref()) == names {
        return Ok(None);
    }
    let data = Some([(KEY.into(), names.join("\n"))].into());
    match map {
        Some(map) => api.replace(NAME, &PostParams::default(), &ConfigMap { data, ..map }).await?,
        None => {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            api.create(&PostParams::default(), &ConfigMap { metadata, data, ..ConfigMap::default() }).await?
        }
    };
    Ok(None)
}

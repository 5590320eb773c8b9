//! The health taints that Intel's DRA driver publishes, by node. The agent decides what they mean.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Mutex, PoisonError},
};

use defib_common::{cluster, resources::HealthTaint, text::printable};
use k8s_openapi::api::resource::v1::{Device, DeviceTaint, ResourceSlice};
use kube::{Api, api::ListParams};

use crate::{
    node::drain::address_of,
    runtime::{cache::Change, context::Context, queue::Key},
};

const MAX_PER_NODE: usize = 256;

/// The taints by node, then by ResourceSlice.
#[derive(Default)]
pub struct Taints(Mutex<HashMap<String, BTreeMap<String, Vec<HealthTaint>>>>);

fn taints_of(device: &Device) -> Vec<HealthTaint> {
    let health = device.taints.iter().flatten().filter(|taint| taint.key.to_lowercase().contains("health"));
    let describe = |taint: &DeviceTaint| {
        Some(HealthTaint {
            device: address_of(device)?,
            key: printable(&taint.key, 200),
            added_at: taint.time_added.as_ref().map(|time| time.0),
        })
    };
    health.filter_map(describe).collect()
}

impl Taints {
    pub fn on(&self, node: &str) -> Vec<HealthTaint> {
        let nodes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        nodes.get(node).into_iter().flat_map(BTreeMap::values).flatten().take(MAX_PER_NODE).cloned().collect()
    }

    /// Takes in a change of a ResourceSlice. Returns the node's name if its taints have changed.
    fn replace(&self, name: &str, before: Option<&ResourceSlice>, after: Option<&ResourceSlice>) -> Option<String> {
        let node = after.or(before)?.spec.node_name.clone()?;
        let found: Vec<_> =
            after.iter().flat_map(|slice| slice.spec.devices.iter().flatten()).flat_map(taints_of).collect();
        let mut nodes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let slices = nodes.entry(node.clone()).or_default();
        let is_changed = slices.remove(name).unwrap_or_default() != found;
        if !found.is_empty() {
            slices.insert(name.into(), found);
        }
        if slices.is_empty() {
            nodes.remove(&node);
        }
        is_changed.then_some(node)
    }
}

pub fn trim(slice: &mut ResourceSlice) {
    if let Some(devices) = &mut slice.spec.devices {
        devices.retain(|device| device.taints.is_some());
    }
}

/// Runs for ever, unless the cluster is too old to have ResourceSlices.
pub async fn follow(context: &Context) {
    let slices = &context.slices;
    loop {
        match Api::<ResourceSlice>::all(context.client.clone()).list_metadata(&ListParams::default().limit(1)).await {
            Ok(_) => break,
            Err(error) if cluster::code(&error) == Some(404) => return slices.leave_empty(),
            Err(error) => tracing::warn!("ResourceSlices will be looked for again: {}", cluster::explain(&error)),
        }
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    }
    let config = cluster::watch_config().fields("spec.driver=gpu.intel.com");
    let changed = |(name, before, after): Change<'_, ResourceSlice>| {
        if let Some(node) = context.taints.replace(name, before, after) {
            context.queue.push(Key::Node(node));
        }
    };
    slices.follow(context.api(), config, changed).await;
}

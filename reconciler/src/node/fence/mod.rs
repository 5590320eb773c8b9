//! Closes a node or its devices to new work, and opens them again.

mod barrier;
pub mod kmm;
mod marks;
mod rules;

use std::{collections::BTreeMap, fmt::Debug};

use defib_common::{
    PciAddress, cluster,
    resources::{NodeRecovery, PodSet},
};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, ListParams, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;

pub use self::{
    barrier::{Barrier, needs_cordon},
    marks::{MARKS, Marks, TAINT, Wanted},
    rules::{delete_strays as delete_stray_taint_rules, discover as discover_taint_rules},
};
use crate::{
    node::{
        drain,
        other_controllers::{self, has_autoscaler},
    },
    runtime::{context::Context, freshness},
};

/// The finalizer that a `NodeRecovery` has while its node is fenced.
pub const FINALIZER: &str = "defib.dev/fence";

pub fn has_finalizer(recovery: &NodeRecovery) -> bool {
    recovery.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// Gives the node the marks and DeviceTaintRules that `wanted` calls for. Returns the Node, if it was written to.
pub async fn apply(context: &Context, node: &Node, wanted: &Wanted, needs_cordon: bool) -> kube::Result<Option<Node>> {
    let mut old = Marks::of(node);
    // The cache has dropped the Node's own value of an annotation that a plan is about to set.
    let is_trimmed = |key: &String| !old.annotations.contains_key(key) && !other_controllers::reads_annotation(key);
    let node = if wanted.opt_outs.annotations.keys().any(is_trimmed) {
        &freshness::whole_node(context, node).await?
    } else {
        node
    };
    let kind =
        if wanted.devices.is_empty() && old.device_taints.is_empty() { None } else { rules::kind(context).await? };
    let mut rules = Vec::new();
    if kind.is_some() && !wanted.devices.is_empty() {
        rules = rules::needed(&context.client, node, &wanted.devices).await?;
    }
    // A rule stays while its device is wanted, though a driver may stop publishing a device that has failed.
    let mut device_taints = if kind.is_some() { old.device_taints.clone() } else { Default::default() };
    device_taints.extend(rules.iter().map(|(rule, address)| (rule.name_any(), *address)));
    // An API server serves the alpha and beta kinds even with the feature gate off, and the scheduler then ignores
    // them.
    old.device_taints_suffice =
        context.options.trust_device_taints || kind.as_ref().is_some_and(|kind| kind.version == "v1");
    let mut marks = next_marks(context, node, &old, wanted, &device_taints, needs_cordon).await;
    // A closed node stays so until the rules that take the barrier's place are known to exist.
    let keeps_barrier = marks.barrier.is_none() && old.barrier.is_some() && !rules.is_empty();
    if keeps_barrier {
        marks.barrier = old.barrier;
    }
    let written = replace(&context.client, node, &marks, kind.as_ref()).await?;
    // The rules are created after they are on record in the marks, so that none can be left behind.
    let recorded = device_taints.len();
    if let Some(kind) = &kind {
        for (rule, _) in &rules {
            match rules::create(&context.client, kind, rule).await {
                Err(error) if matches!(cluster::code(&error), Some(400 | 403 | 404 | 422)) => {
                    tracing::warn!(
                        "{}: the node is fenced in place of a device: {}",
                        node.name_any(),
                        cluster::explain(&error)
                    );
                    device_taints.remove(&rule.name_any());
                }
                created => created?,
            }
        }
    }
    if !keeps_barrier && device_taints.len() == recorded {
        return Ok(written);
    }
    let node = written.as_ref().unwrap_or(node);
    let marks = next_marks(context, node, &Marks::of(node), wanted, &device_taints, needs_cordon).await;
    // The refused rules do not exist, so there is none to delete.
    Ok(replace(&context.client, node, &marks, None).await?.or(written))
}

/// The marks that take the place of `old`, with a cordon if the node's pods or its autoscaler call for one.
async fn next_marks(
    context: &Context,
    node: &Node,
    old: &Marks,
    wanted: &Wanted,
    device_taints: &BTreeMap<String, PciAddress>,
    needs_cordon: bool,
) -> Marks {
    let marks = old.toward(wanted, device_taints.clone(), needs_cordon);
    // A drain has looked at the node's pods already.
    if marks.barrier == Some(Barrier::Taint) && !wanted.is_working && quarantine_needs_cordon(context, node).await {
        old.toward(wanted, device_taints.clone(), true)
    } else {
        marks
    }
}

/// A quarantine must not wait, so the pods come from the API server's cache, and after a failure the taint is used.
async fn quarantine_needs_cordon(context: &Context, node: &Node) -> bool {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name_any())).match_any();
    let api = context.api::<Pod>();
    match tokio::join!(has_autoscaler(context), api.list(&on_node)) {
        (true, _) => true,
        (false, Ok(pods)) => needs_cordon(&pods.items),
        (false, Err(error)) => {
            tracing::warn!(
                "{}: its DaemonSets' tolerations are not known: {}",
                node.name_any(),
                cluster::explain(&error)
            );
            false
        }
    }
}

/// Undoes the marks that `new` lacks, and records `new`.
pub async fn replace(
    client: &Client,
    node: &Node,
    new: &Marks,
    rule_kind: Option<&ApiResource>,
) -> kube::Result<Option<Node>> {
    let old = Marks::of(node);
    if let Some(kind) = rule_kind {
        for name in old.device_taints.keys().filter(|name| !new.device_taints.contains_key(*name)) {
            rules::delete(client, kind, name).await?;
        }
    }
    for set in old.restart.iter().filter(|set| !new.restart.contains(set)) {
        restart(client, &node.name_any(), set).await?;
    }
    let Some(patch) = new.patch(node) else { return Ok(None) };
    Api::<Node>::all(client.clone())
        .patch(&node.name_any(), &PatchParams::default(), &Patch::Merge(patch))
        .await
        .map(Some)
}

/// Evicts the node's pods in `set`. A refusal is only logged: it must not keep a healthy node closed.
async fn restart(client: &Client, node: &str, set: &PodSet) -> kube::Result<()> {
    let selection = ListParams::default().fields(&format!("spec.nodeName={node}")).labels(&set.selector);
    let pods = match Api::<Pod>::namespaced(client.clone(), &set.namespace).list(&selection).await {
        Err(error) if cluster::code(&error) == Some(400) => {
            tracing::warn!("{node}: pause.restartPods has a bad selector: {}", cluster::explain(&error));
            return Ok(());
        }
        pods => pods?,
    };
    for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        if let Some(refusal) = drain::evict(client, pod).await? {
            tracing::warn!("{node}: pod {}/{} was not restarted: {refusal}", set.namespace, pod.name_any());
        }
    }
    Ok(())
}

pub async fn drop_finalizer<K>(client: &Client, recovery: &K) -> kube::Result<Option<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let others: Vec<_> = recovery.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER).collect();
    if others.len() == recovery.finalizers().len() {
        return Ok(None);
    }
    cluster::replace_parts(&Api::all(client.clone()), recovery, &[("/metadata/finalizers", json!(others))])
        .await
        .map(Some)
}

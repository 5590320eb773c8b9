//! What the controllers share in following a fleet's nodes.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use defib_common::{
    gate::rollout::{Member, Steered},
    resources::{NodeRecovery, RolloutKind, UpdateState},
};
use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::{
    node::fence::Marks,
    runtime::{context::Context, queue::Key, trim::READY},
};

/// How often a rollout that is under way is looked at, since soaks and nodes' deadlines end with no event.
pub const WHILE_ROLLING: Duration = Duration::from_secs(1);

/// Reads a rollout from the API server, with what `defib rollout` has done to it, as the caches have it.
pub async fn read_steered<K>(context: &Context, name: &str) -> kube::Result<Option<K>>
where
    K: Steered + Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let mut rollout = context.api::<K>().get_opt(name).await?;
    if let Some(rollout) = &mut rollout {
        rollout.apply_overrides();
    }
    Ok(rollout)
}

/// Logs a rollout's state if it has changed.
pub fn log_state(
    kind: RolloutKind,
    name: &str,
    before: Option<UpdateState>,
    after: Option<UpdateState>,
    message: &str,
) {
    if after != before
        && let Some(state) = after
    {
        tracing::info!("{kind} {name} {}: {message}", state.as_predicate());
    }
}

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == READY && condition.status == "True")
}

/// The node as a rollout's scheduler sees it.
pub fn member<'a>(recovery: Option<&'a NodeRecovery>, node: &Node) -> Member<'a> {
    let status = recovery.and_then(|recovery| recovery.status.as_ref());
    let is_dry_run = status.and_then(|status| status.summary.as_ref()).is_some_and(|summary| summary.dry_run);
    let absence = if recovery.is_none() {
        Some("it has no agent")
    } else if !is_ready(node) {
        Some("the node is not Ready")
    } else if is_dry_run {
        Some("its agent runs with --dry-run")
    } else {
        None
    };
    Member {
        name: node.name_any(),
        status,
        absence: absence.map(String::from),
        is_fenced: Marks::of(node).is_fence(),
        is_cordoned: node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or(false),
    }
}

/// Queues a pass for each node whose entry differs between two versions of a map by node name.
pub fn enqueue_differing<T: PartialEq>(
    context: &Context,
    before: Option<&BTreeMap<String, T>>,
    after: Option<&BTreeMap<String, T>>,
) {
    for node in before.into_iter().chain(after).flat_map(BTreeMap::keys) {
        if before.and_then(|map| map.get(node)) != after.and_then(|map| map.get(node)) {
            context.queue.push(Key::Node(node.clone()));
        }
    }
}

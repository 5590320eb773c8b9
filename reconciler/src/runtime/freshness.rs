//! Asks the API server where a cache will not do.
//!
//! A write to a `NodeRecovery` carries its version, so a stale cache only has it refused. An eviction, a change of
//! marks or a freed slot cannot carry that version, so each waits until the object has been shown to be current.

use std::fmt::Debug;

use defib_common::resources::NodeRecovery;
use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt, core::Status};
use serde::de::DeserializeOwned;

use crate::{
    node::context::NodeContext,
    runtime::{context::Context, watches},
};

/// Reads an object from the API server. Returns `None` if there is no such object, or no name is given.
pub async fn get<K>(context: &Context, name: Option<&str>) -> kube::Result<Option<K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    match name {
        Some(name) => context.api::<K>().get_opt(name).await,
        None => Ok(None),
    }
}

/// Builds a node's context from fresh reads. The Node is read first: whoever fences it afterwards changes its version,
/// and whoever fenced it before has written a decision, which the `NodeRecovery` then shows.
pub async fn read(context: &Context, name: &str) -> kube::Result<Option<NodeContext>> {
    let node = get::<Node>(context, Some(name)).await?.map(|node| watches::learn_node(context, node));
    let Some(recovery) = get::<NodeRecovery>(context, Some(name)).await? else { return Ok(None) };
    let mut node_context = NodeContext::new(context, watches::learn_recovery(context, recovery), node);
    node_context.is_confirmed = true;
    Ok(Some(node_context))
}

/// Fails with a conflict, as a write would, if the object has changed.
pub async fn check<K>(context: &Context, cached: &K) -> kube::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let current = context.api::<K>().get_metadata_opt(&cached.name_any()).await?;
    if current.is_some_and(|current| current.metadata.resource_version == cached.meta().resource_version) {
        return Ok(());
    }
    Err(cache_is_behind())
}

/// The cached Node with all that the cache has trimmed from it. Fails with a conflict if the Node has changed.
pub async fn whole_node(context: &Context, cached: &Node) -> kube::Result<Node> {
    let node = context.api::<Node>().get(&cached.name_any()).await?;
    if node.metadata.resource_version == cached.metadata.resource_version { Ok(node) } else { Err(cache_is_behind()) }
}

fn cache_is_behind() -> kube::Error {
    kube::Error::Api(Status::failure("the cache is behind", "Conflict").with_code(409).boxed())
}

/// Runs `check`, unless the `NodeRecovery` is already known to be current.
pub async fn confirm(context: &Context, node_context: &mut NodeContext) -> kube::Result<()> {
    if !node_context.is_confirmed {
        check(context, &*node_context.recovery).await?;
    }
    node_context.is_confirmed = true;
    Ok(())
}

//! The finalizers of BFBs, flavors, DPUClusters and DPUs.

use std::fmt::Debug;

use defib_common::{
    cluster,
    resources::{BFB, DPU, DPUCluster, DPUFlavor},
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams, core::DeserializeGuard};
use serde::de::DeserializeOwned;
use serde_json::json;

/// Keeps a BFB, a flavor or a DPUCluster while something names it.
pub const IN_USE: &str = "defib.dev/in-use";
/// Keeps a DPUCluster until its control plane is deleted.
pub const CONTROL_PLANE: &str = "defib.dev/control-plane";
/// Keeps a DPU until its Node is deleted.
pub const NODE: &str = "defib.dev/node";

pub trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned> Object for K {}

/// Takes defib's finalizers off every object, for an uninstall. Returns whether any had one.
pub async fn release_finalizers(client: &Client) -> kube::Result<bool> {
    Ok(release::<BFB>(client).await?
        | release::<DPUFlavor>(client).await?
        | release::<DPUCluster>(client).await?
        | release::<DPU>(client).await?)
}

async fn release<K: Object>(client: &Client) -> kube::Result<bool> {
    let mut wrote = false;
    let objects = match Api::<DeserializeGuard<K>>::all(client.clone()).list(&ListParams::default()).await {
        // The CRD is not installed, or this is the reconciler's account and the controller is switched off.
        Err(error) if matches!(cluster::code(&error), Some(403 | 404)) => return Ok(false),
        objects => objects?,
    };
    for object in objects {
        wrote |= set(client, &object, &[]).await?;
    }
    Ok(wrote)
}

pub fn has(object: &impl Object, finalizer: &str) -> bool {
    object.finalizers().iter().any(|own| own == finalizer)
}

/// Gives the object just these of defib's finalizers, though one that is being deleted can only lose some. Returns
/// whether that took a write.
pub async fn set<K: Object>(client: &Client, object: &K, wanted: &[&str]) -> kube::Result<bool> {
    let is_kept = |finalizer: &&str| wanted.contains(finalizer) || ![IN_USE, CONTROL_PLANE, NODE].contains(finalizer);
    let mut finalizers: Vec<_> = object.finalizers().iter().map(String::as_str).filter(is_kept).collect();
    if object.meta().deletion_timestamp.is_none() {
        finalizers.extend(wanted.iter().filter(|finalizer| !has(object, finalizer)));
    }
    if finalizers == object.finalizers() {
        return Ok(false);
    }
    cluster::replace_parts(&Api::all(client.clone()), object, &[("/metadata/finalizers", json!(finalizers))]).await?;
    Ok(true)
}

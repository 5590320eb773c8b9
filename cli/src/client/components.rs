//! The readiness of what the chart defib-stack has deployed.

use std::collections::BTreeMap;

use defib_common::{cluster, socket::Component};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::Value;

use super::cluster::Cluster;
use crate::failure::{Result, warn};

/// How many of an object's parts are ready, and how many there should be, by its status.
type Count = fn(&Value) -> [Option<u64>; 2];

/// The API group, version and kind of each sort of component, and how its readiness is counted.
const KINDS: [(&str, &str, &str, Count); 3] = [
    ("apps", "v1", "DaemonSet", |status| ["numberReady", "desiredNumberScheduled"].map(|field| status[field].as_u64())),
    ("kmm.sigs.x-k8s.io", "v1beta1", "Module", |status| {
        ["availableNumber", "nodesMatchingSelectorNumber"].map(|field| status["moduleLoader"][field].as_u64())
    }),
    ("kueue.x-k8s.io", "v1beta2", "ClusterQueue", |status| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let is_active = conditions.any(|condition| condition["type"] == "Active" && condition["status"] == "True");
        [Some(is_active.into()), Some(1)]
    }),
];

/// The chart's objects, by kind.
pub type Deployed = BTreeMap<&'static str, Vec<DynamicObject>>;

pub fn deployed(cluster: &Cluster) -> Result<Deployed> {
    let mut deployed = Deployed::new();
    for (group, version, kind, _) in KINDS {
        let objects = stack_objects(cluster, &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)))?;
        deployed.insert(kind, objects.unwrap_or_default());
    }
    Ok(deployed)
}

pub fn readiness(deployed: &Deployed) -> Vec<Component> {
    let mut components = Vec::new();
    for (_, _, kind, count) in KINDS {
        for object in deployed.get(kind).into_iter().flatten() {
            let [ready, desired] = count(&object.data["status"]).map(Option::unwrap_or_default);
            components.push(Component { kind: kind.into(), name: object.name_any(), ready, desired });
        }
    }
    components
}

/// The chart's objects of one kind. Absent, with a warning, if the user may not list them.
pub fn stack_objects(cluster: &Cluster, kind: &ApiResource) -> Result<Option<Vec<DynamicObject>>> {
    let api = Api::<DynamicObject>::all_with(cluster.client.clone(), kind);
    match cluster.wait(api.list(&ListParams::default().labels("app.kubernetes.io/part-of=defib-stack"))) {
        Err(error) if cluster::code(&error) == Some(404) => Ok(Some(Vec::new())),
        Err(error) if cluster::code(&error) == Some(403) => {
            warn(&format!("part of the stack is left out: {}", cluster::explain(&error)));
            Ok(None)
        }
        objects => Ok(Some(objects?.items)),
    }
}

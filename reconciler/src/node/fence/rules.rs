//! DeviceTaintRules, in whichever version the cluster serves them.

use std::{collections::BTreeSet, time::Duration};

use defib_common::{
    PciAddress,
    cluster::{self, CREATOR},
};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams},
};
use serde_json::json;
use tokio::time::Instant;

use super::{Marks, TAINT};
use crate::{
    node::drain::published_devices,
    runtime::{context::Context, queue::Key},
};

const GROUP: &str = "resource.k8s.io";
const KIND: &str = "DeviceTaintRule";
/// A cluster may be upgraded under a running reconciler.
const REDISCOVERY: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

pub async fn discover(client: &Client) -> kube::Result<Option<ApiResource>> {
    let groups = client.list_api_groups().await?.groups;
    for version in groups.into_iter().filter(|group| group.name == GROUP).flat_map(|group| group.versions) {
        let resources = client.list_api_group_resources(&version.group_version).await?.resources;
        if resources.iter().any(|resource| resource.kind == KIND) {
            return Ok(Some(ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, &version.version, KIND))));
        }
    }
    Ok(None)
}

/// The result of `discover`, cached for `REDISCOVERY`.
pub async fn kind(context: &Context) -> kube::Result<Option<ApiResource>> {
    let mut known = context.taint_rules.lock().await;
    if known.as_ref().is_none_or(|(time, _)| time.elapsed() > REDISCOVERY) {
        *known = Some((Instant::now(), discover(&context.client).await?));
    }
    Ok(known.as_ref().and_then(|(_, kind)| kind.clone()))
}

/// A rule for each of the node's published devices that is one of `addresses`. The Node owns the rules: the record of
/// them goes with it, and a rule that stayed would taint the devices of the next machine of that name.
pub async fn needed(
    client: &Client,
    owner: &Node,
    addresses: &BTreeSet<PciAddress>,
) -> kube::Result<Vec<(DynamicObject, PciAddress)>> {
    let node = owner.name_any();
    let devices =
        published_devices(client, &node).await?.into_iter().filter(|(_, address)| addresses.contains(address));
    let rule = |((driver, pool, device), address)| {
        let name = defib_common::text::fingerprint(&format!("{node}/{driver}/{pool}/{device}"), 10);
        // NoExecute would delete pods with no regard for their disruption budgets.
        let spec = json!({
            "deviceSelector": { "driver": driver, "pool": pool, "device": device },
            "taint": { "key": TAINT, "effect": "NoSchedule" },
        });
        let mut rule = DynamicObject { types: None, metadata: Default::default(), data: json!({ "spec": spec }) };
        rule.metadata.name = Some(format!("defib-{name}"));
        rule.metadata.labels = Some([(CREATOR.0.into(), CREATOR.1.into())].into());
        rule.metadata.owner_references = owner.owner_ref(&()).map(|reference| vec![reference]);
        (rule, address)
    };
    Ok(devices.map(rule).collect())
}

pub async fn create(client: &Client, kind: &ApiResource, rule: &DynamicObject) -> kube::Result<()> {
    let rule = DynamicObject { types: DynamicObject::new("", kind).types, ..rule.clone() };
    let api = Api::<DynamicObject>::all_with(client.clone(), kind);
    let name = rule.name_any();
    if let Some(existing) = api.get_opt(&name).await? {
        if existing.owner_references().iter().all(|owner| rule.owner_references().contains(owner)) {
            return Ok(());
        }
        // An earlier Node of the same name owns it, so the garbage collector is about to take it.
        delete(client, kind, &name).await?;
    }
    api.create(&PostParams::default(), &rule).await.map(drop)
}

pub async fn delete(client: &Client, kind: &ApiResource, name: &str) -> kube::Result<()> {
    match Api::<DynamicObject>::all_with(client.clone(), kind).delete(name, &DeleteParams::default()).await {
        Err(error) if cluster::code(&error) != Some(404) => Err(error),
        _ => Ok(()),
    }
}

/// Deletes defib's rules that their Node has no record of. A request to create a rule can land after the record has
/// gone, when it has timed out or comes from a former leader, and the rule would then keep a healthy device closed.
pub async fn delete_strays(context: &Context) -> kube::Result<Option<Duration>> {
    let Some(kind) = kind(context).await? else { return Ok(Some(SWEEP_INTERVAL)) };
    let ours = ListParams::default().labels(&format!("{}={}", CREATOR.0, CREATOR.1));
    let rules = match Api::<DynamicObject>::all_with(context.client.clone(), &kind).list(&ours).await {
        // Where rules are refused, the nodes are fenced in their place.
        Err(error) if matches!(cluster::code(&error), Some(403 | 404)) => return Ok(Some(SWEEP_INTERVAL)),
        rules => rules?,
    };
    for rule in rules {
        let name = rule.name_any();
        let Some(owner) = rule.owner_references().first() else { continue };
        let is_on_record = |node: &Node| Marks::of(node).device_taints.contains_key(&name);
        if context.nodes.get(&owner.name).is_none_or(|node| is_on_record(&node)) {
            continue;
        }
        if context.api::<Node>().get_opt(&owner.name).await?.is_some_and(|node| !is_on_record(&node)) {
            delete(&context.client, &kind, &name).await?;
            // The node may have come to need the rule since it was read.
            context.queue.push(Key::Node(owner.name.clone()));
        }
    }
    Ok(Some(SWEEP_INTERVAL))
}

//! What a repair's drain would do to a node's pods, for `defib approve --dry-run`.

use defib_common::{
    clock,
    resources::{Drain, DrainWhen, RepairOption},
};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    Api, Client, ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};

use super::{pods::full_name, target::Target};

/// Pods and budgets are named as `NAMESPACE/NAME`.
#[derive(Default)]
pub struct DrainPreview {
    /// The pods that are left to finish first.
    pub awaited: Vec<String>,
    /// The other pods that are evicted.
    pub evicted: Vec<String>,
    pub budgets: Vec<BlockingBudget>,
}

/// A PodDisruptionBudget that allows fewer disruptions now than the drain would cause.
pub struct BlockingBudget {
    pub name: String,
    pub allowed: usize,
    pub needed: usize,
}

/// `settings` are the plan's, and `namespace` is where defib is installed.
pub async fn preview_drain(
    client: &Client,
    namespace: &str,
    node: &str,
    option: &RepairOption,
    settings: &Drain,
) -> kube::Result<DrainPreview> {
    let target =
        Target { client, namespace, node, kind: option.r#type, devices: &option.affected_devices, now: clock::now() };
    let for_work = settings.clone().for_work(option.r#type);
    let pods = target.live_pods(&target.on_node()).await?;
    let awaited = if for_work.enable && settings.when == DrainWhen::Idle {
        target.jobs(&pods, settings).await?
    } else {
        target.awaited_pods(settings).await?
    };
    let awaited: Vec<_> = awaited.iter().map(full_name).collect();
    let mut evicted = if for_work.enable { target.evictable(&pods, &for_work).await? } else { Vec::new() };
    evicted.retain(|pod| !awaited.contains(&full_name(pod)));
    let mut budgets = Vec::new();
    if !evicted.is_empty() {
        let all = Api::<PodDisruptionBudget>::all(client.clone()).list(&ListParams::default()).await?;
        budgets.extend(all.iter().filter_map(|budget| shortfall(budget, &evicted)));
    }
    Ok(DrainPreview { awaited, evicted: evicted.iter().map(full_name).collect(), budgets })
}

fn shortfall(budget: &PodDisruptionBudget, evicted: &[Pod]) -> Option<BlockingBudget> {
    let selector = Selector::try_from(budget.spec.as_ref()?.selector.clone()?).ok()?;
    let needed =
        evicted.iter().filter(|pod| pod.namespace() == budget.namespace() && selector.matches(pod.labels())).count();
    let allowed = budget.status.as_ref().map_or(0, |status| status.disruptions_allowed.max(0) as usize);
    (needed > allowed).then(|| BlockingBudget { name: full_name(budget), allowed, needed })
}

//! Dynamic Resource Allocation: a driver that publishes the cards, and a scheduler that gives them to jobs by claims.

use std::{sync::Arc, time::Duration};

use defib_common::{PciAddress, resources::RecoveryType};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Fleet,
    rules::{is_fenced, items, text},
    world::{State, World, some_time},
};

const DRIVER: &str = "gpu.intel.com";
/// The label on a pod and on its claim that names their card.
const CARD: &str = "card";

/// The answer both to the list of API groups and to the list of one group's kinds.
pub fn discovery(state: &State) -> Value {
    let Some(version) = state.taint_rule_version else { return json!({ "groups": [] }) };
    let group_version = format!("resource.k8s.io/{version}");
    let kind = json!({
        "name": "devicetaintrules", "singularName": "", "kind": "DeviceTaintRule", "namespaced": false, "verbs": [],
    });
    let group =
        json!({ "name": "resource.k8s.io", "versions": [{ "groupVersion": group_version, "version": version }] });
    json!({ "groups": [group], "groupVersion": group_version, "resources": [kind] })
}

/// The cards of the node that a DeviceTaintRule names.
pub fn tainted_cards(state: &State, node: &str) -> Vec<PciAddress> {
    let rules = state.store.list("devicetaintrules");
    let selectors = rules.iter().map(|rule| &rule.value["spec"]["deviceSelector"]);
    selectors
        .filter(|selector| selector["pool"] == node)
        .map(|selector| card_in(&selector["device"]).unwrap())
        .collect()
}

/// Whether the scheduler keeps new work off the card. Before `v1`, the rules' feature gate is taken to be off.
pub fn is_closed(state: &State, node: &str, card: PciAddress) -> bool {
    state.taint_rule_version == Some("v1") && tainted_cards(state, node).contains(&card)
}

fn card_in(name: &Value) -> Option<PciAddress> {
    name.as_str()?.parse().ok()
}

/// The card of a pod or a claim. Absent for a pod with no claim.
pub fn card_of(object: &Value) -> Option<PciAddress> {
    card_in(&object["metadata"]["labels"][CARD])
}

/// The cards of the node that a claim still reserves.
pub fn claimed_cards(state: &State, node: &str) -> Vec<PciAddress> {
    let claims = state.store.list("resourceclaims");
    claims
        .iter()
        .filter(|claim| claim.value["metadata"]["labels"]["node"] == node)
        .filter_map(|claim| card_of(&claim.value))
        .collect()
}

/// Under `scope: device`, a job is evicted only for work that takes down its card.
pub fn before_eviction(world: &World, state: &mut State, pod: &Value) {
    let Some(card) = card_of(pod) else { return };
    let (node, address) = (text(&pod["spec"]["nodeName"]), card.to_string());
    let is_concerned = |work: &Value| {
        let kind: RecoveryType = serde_json::from_value(work["type"].clone()).unwrap();
        kind.takes_host_down()
            || matches!(kind, RecoveryType::DriverUpgrade | RecoveryType::DpuInstall)
            || items(&work["affectedDevices"]).any(|affected| *affected == *address)
    };
    // The eviction may have been on its way while the decision was replaced.
    let had_cause = state.store.past_decisions(&node).filter_map(|decision| decision.get("work")).any(is_concerned);
    // A restored backup can bring back a pod whose claim has gone, and then nobody can tell which card the pod has.
    let has_claim = state.store.get("resourceclaims", &text(&pod["metadata"]["name"])).is_ok();
    if has_claim && !had_cause && !state.record.has_lost_plan {
        world.violate(state, format!("a job on {card} of {node} was evicted for another card's repair"));
    }
    state.count("jobs with a claim evicted");
}

impl Fleet {
    /// Before any program has started. The devices are named by their addresses.
    pub fn run_dra_driver(&self, taint_rule_version: &'static str) {
        self.world.state().taint_rule_version = Some(taint_rule_version);
        for node in &self.nodes {
            let device = |card| json!({ "name": card, "attributes": { "pciAddress": { "string": card } } });
            let devices: Vec<_> = self.cards(node).into_iter().map(device).collect();
            let pool = json!({ "name": node, "generation": 1, "resourceSliceCount": 1 });
            let spec = json!({ "driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices });
            let slice = json!({ "metadata": { "name": node }, "spec": spec });
            self.world.state().store.create(&self.world, "resourceslices", slice).unwrap();
        }
    }

    /// Has the driver say that the card is wedged, whether or not it is, or take that back.
    pub fn toggle_health_taint(&self, node: &str, card: PciAddress) {
        self.with_host(node, |host| _ = host.injected_at.entry(card).or_default());
        let taint = json!({ "key": "health-xpumd-gpu.wedged", "effect": "NoExecute", "timeAdded": self.now() });
        self.edit("resourceslices", node, |slice| {
            let devices = slice["spec"]["devices"].as_array_mut().unwrap();
            let device = devices.iter_mut().find(|device| card_in(&device["name"]) == Some(card)).unwrap();
            device["taints"] = if device["taints"].is_null() { json!([taint]) } else { Value::Null };
        });
    }

    /// Starts a job that has the card by a claim, unless the node or the card is closed.
    pub fn start_job_with_claim(&self, node: &str, card: PciAddress, name: &str, length: Duration) {
        let (world, state) = (&self.world, &mut *self.world.state());
        if is_fenced(&state.store.get("nodes", node).unwrap().value) || is_closed(state, node, card) {
            return;
        }
        let labels = json!({ "job": "yes", "node": node, CARD: card });
        let metadata = json!({ "name": name, "namespace": "default", "labels": labels });
        let claims = json!([{ "name": "gpu", "resourceClaimName": name }]);
        let spec = json!({ "nodeName": node, "containers": [], "resourceClaims": claims });
        let pod = state.store.create(world, "pods", json!({ "metadata": metadata, "spec": spec })).unwrap();
        let result = json!({ "request": "gpu", "driver": DRIVER, "pool": node, "device": card });
        let user = json!({ "resource": "pods", "name": name, "uid": pod.value["metadata"]["uid"] });
        let status = json!({ "allocation": { "devices": { "results": [result] } }, "reservedFor": [user] });
        state
            .store
            .create(world, "resourceclaims", json!({ "metadata": metadata, "spec": {}, "status": status }))
            .unwrap();
        tokio::spawn(run_job(world.clone(), name.into(), Instant::now() + length));
    }
}

/// The claim outlasts its pod, as it does while the driver gives the device up.
async fn run_job(world: Arc<World>, name: String, end: Instant) {
    while world.state().store.get("pods", &name).is_ok() && timeout_at(end, world.written.notified()).await.is_ok() {}
    world.state().store.delete(&world, "pods", &name, true);
    sleep(some_time(Duration::from_secs(15))).await;
    world.state().store.delete(&world, "resourceclaims", &name, true);
}

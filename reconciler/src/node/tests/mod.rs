//! Passes over one node, against an API server in memory.

mod refusals;
mod server;

use std::sync::{Arc, Mutex, MutexGuard};

use clap::{Args, FromArgMatches};
use defib_common::{
    clock,
    resources::{NodeRecovery, StateReason, Verdict},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::server::Server;
use super::{context::NodeContext, fence::Marks, ledger::Ledger, reconcile};
use crate::{
    Options,
    runtime::{cache::Cache, context::Context},
};

const GPU: &str = "0000:03:00.0";
const LEDGER: &str = "configmaps/defib-ledger";
const RECOVERY: &str = "noderecoveries/n1";
const NODE: &str = "nodes/n1";

/// The metadata of a DaemonSet's pod.
fn owned_by_daemon_set() -> Value {
    let owner = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true });
    json!({ "ownerReferences": [owner] })
}

struct Scene {
    server: Arc<Mutex<Server>>,
    context: Arc<Context>,
}

impl Scene {
    /// One node with a wedged GPU, under a plan with this spec.
    fn new(plan: Value) -> Self {
        let server = Arc::<Mutex<Server>>::default();
        let flags = Options::augment_args(clap::Command::new("test")).get_matches_from(["test"]);
        let context =
            Context::new(server::client(server.clone()), Options::from_arg_matches(&flags).unwrap(), "test".into());
        let scene = Self { server, context: context.into() };
        let event = json!({
            "id": "evt-a", "nodeName": "n1", "gpuBDF": GPU, "plan": "p", "reason": "gpu-wedged", "state": "waiting-approval",
            "recoveryType": { "suggestedType": "sbr" }, "stateReason": "NeedsApproval", "stateMessage": "",
            "detectedAt": clock::now(), "lastUpdated": clock::now(), "options": [{ "type": "sbr", "affectedDevices": [GPU] }],
        });
        scene.add("gpurecoveryplans", "p", json!({ "spec": plan }));
        scene.add("nodes", "n1", json!({ "spec": {} }));
        let device = json!({
            "address": GPU, "vendorId": "0x8086", "deviceId": "0xe20b", "subVendorId": "0x8086", "subDeviceId": "0x1100",
            "model": "B580", "health": "faulty",
        });
        scene.add("noderecoveries", "n1", json!({ "spec": {}, "status": { "events": [event], "devices": [device] } }));
        scene.fill_caches();
        scene
    }

    fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    /// Adds an object to the server, and not to the caches.
    fn add(&self, plural: &str, name: &str, mut object: Value) {
        object["metadata"]["name"] = name.into();
        self.server().put(plural, object);
    }

    fn add_pod(&self, name: &str, fields: Value) {
        let mut pod = json!({ "metadata": { "namespace": "default" }, "spec": { "containers": [{ "name": "c" }] } });
        json_patch::merge(&mut pod, &fields);
        self.add("pods", name, pod);
    }

    /// Adds a pod of a DaemonSet, which does not tolerate defib's taint.
    fn add_daemon(&self) {
        self.add_pod("daemon", json!({ "metadata": owned_by_daemon_set() }));
    }

    /// Adds a ResourceSlice with the wedged GPU as `on-card`, and a healthy one as `on-other`.
    fn publish_devices(&self) {
        let device = |name, address| json!({ "name": name, "attributes": { "pciAddress": { "string": address } } });
        let devices = [device("on-card", GPU), device("on-other", "0000:07:00.0")];
        let pool = json!({ "name": "n1", "generation": 1, "resourceSliceCount": 1 });
        self.add("resourceslices", "s", json!({ "spec": { "driver": "gpu", "pool": pool, "devices": devices } }));
    }

    /// Adds a pod and its claim. The claim is allocated the device of that name, unless the name is `unallocated`.
    fn add_pod_with_claim(&self, name: &str) {
        let result = json!({ "request": "r", "driver": "gpu", "pool": "n1", "device": name });
        let allocation = (name != "unallocated").then(|| json!({ "devices": { "results": [result] } }));
        self.add("resourceclaims", name, json!({ "spec": {}, "status": { "allocation": allocation } }));
        self.add_pod(name, json!({ "spec": { "resourceClaims": [{ "name": "c", "resourceClaimName": name }] } }));
    }

    fn approve(&self, spec: Value) {
        let status = json!({ "firstSeenAt": clock::now(), "openEvents": { "evt-a": 1 } });
        self.add("recoveryapprovals", "a", json!({ "spec": spec, "status": status }));
    }

    /// Does the work of the watches.
    fn fill_caches(&self) {
        fn fill<K: DeserializeOwned, I: Ord>(cache: &Cache<K, I>, objects: Vec<Value>) {
            for object in objects {
                cache.put(
                    object["metadata"]["name"].as_str().unwrap(),
                    Some(Arc::new(K::deserialize(&object).unwrap())),
                    &|_| (),
                );
            }
        }
        let server = self.server();
        fill(&self.context.plans, server.list("gpurecoveryplans"));
        fill(&self.context.approvals, server.list("recoveryapprovals"));
        fill(&self.context.requests, server.list("recoveryrequests"));
        fill(&self.context.recoveries, server.list("noderecoveries"));
        fill(&self.context.nodes, server.list("nodes"));
        fill(&self.context.ledgers, server.list("configmaps"));
        self.context
            .replace_ledger(self.context.ledgers.get(Ledger::NAME).map(|map| Ledger::of(&map)).unwrap_or_default());
    }

    /// Returns the pass's writes, less those of the Node's condition.
    async fn pass(&self) -> Vec<String> {
        reconcile(&self.context, "n1").await.unwrap();
        self.server().writes.drain(..).filter(|write| write != "nodes/n1/status").collect()
    }

    /// Approves the event, and makes the pass that fences the node.
    async fn fence(&self) {
        self.approve(json!({ "eventId": "evt-a" }));
        self.fill_caches();
        assert_eq!(self.pass().await, [LEDGER, RECOVERY, NODE]);
        assert_eq!(self.decision().0, Verdict::Drain);
        self.fill_caches();
    }

    fn decision(&self) -> (Verdict, StateReason) {
        let recovery: NodeRecovery = serde_json::from_value(self.server().list("noderecoveries").remove(0)).unwrap();
        (recovery.spec.decisions[0].verdict, recovery.spec.decisions[0].cause.reason)
    }

    fn marks(&self) -> Marks {
        Marks::of(&serde_json::from_value(self.server().list("nodes").remove(0)).unwrap())
    }

    /// The pods that are evicted on the way to the grant.
    async fn evicted(&self) -> Vec<String> {
        self.fence().await;
        let writes = [self.pass().await, self.pass().await].concat();
        assert_eq!(self.decision().0, Verdict::Grant);
        writes.iter().filter_map(|write| Some(write.strip_prefix("pods/")?.strip_suffix("/eviction")?.into())).collect()
    }
}

#[tokio::test]
async fn a_fault_is_quarantined_with_no_eviction_and_then_a_pass_makes_no_request() {
    let scene = Scene::new(json!({}));
    scene.add_pod("job", json!({}));
    assert_eq!(scene.pass().await, [RECOVERY, NODE]);
    assert!(scene.marks().quarantined && !scene.marks().working);
    scene.server().reads = 0;
    assert_eq!((scene.pass().await, scene.server().reads), (vec![], 0));
}

#[tokio::test]
async fn a_stale_cache_fences_nothing() {
    let scene = Scene::new(json!({}));
    let recovery = scene.server().list("noderecoveries").remove(0);
    scene.server().put("noderecoveries", recovery);
    assert!(reconcile(&scene.context, "n1").await.is_err());
    assert_eq!(scene.marks(), Marks::default());
}

#[tokio::test]
async fn a_revocation_or_a_hold_that_no_cache_has_seen_stops_the_grant() {
    let objections: [(fn(&Scene), _); 2] = [
        (|scene| scene.approve(json!({ "eventId": "evt-a", "revoked": true })), StateReason::NeedsApproval),
        (|scene| scene.add("recoveryrequests", "h", json!({ "spec": { "action": "hold" } })), StateReason::OnHold),
    ];
    for (object, reason) in objections {
        let scene = Scene::new(json!({}));
        scene.fence().await;
        object(&scene);
        assert_eq!(scene.pass().await.last().unwrap(), LEDGER, "the slot is freed last");
        assert_eq!((scene.decision().1, scene.marks().working), (reason, false));
    }
}

#[tokio::test]
async fn a_pass_sees_only_the_holds_and_approvals_that_can_apply() {
    let scene = Scene::new(json!({}));
    for (name, spec) in [
        ("expired", json!({ "action": "hold", "expiresAt": "2020-01-01T00:00:00Z" })),
        ("released", json!({ "action": "hold", "releasedBy": "root" })),
        ("running", json!({ "action": "hold", "expiresAt": "2999-01-01T00:00:00Z" })),
    ] {
        scene.add("recoveryrequests", name, json!({ "spec": spec }));
    }
    scene.approve(json!({ "selector": {} }));
    scene.add("recoveryapprovals", "always", json!({ "spec": { "selector": {}, "persistent": true } }));
    scene.add("recoveryapprovals", "old", json!({ "spec": { "eventId": "evt-gone" } }));
    scene.fill_caches();
    let seen = NodeContext::new(&scene.context, scene.context.recoveries.get("n1").unwrap(), None);
    assert_eq!(seen.holds.iter().map(|hold| &hold.name).collect::<Vec<_>>(), ["running#running"]);
    assert_eq!(seen.approvals.iter().map(|approval| &approval.id).collect::<Vec<_>>(), ["a", "always"]);
    assert_eq!(scene.context.requests.holds_in_force("2019-01-01T00:00:00Z".parse().unwrap()).len(), 2);
}

#[tokio::test]
async fn a_drain_spares_daemons_mirror_pods_defibs_own_skipped_namespaces_and_pods_that_have_ended() {
    let scene = Scene::new(json!({ "drain": { "namespacesToSkip": ["infra"] } }));
    let own_labels = json!({ "app.kubernetes.io/name": "defib" });
    scene.add_daemon();
    scene.add_pod("mirror", json!({ "metadata": { "annotations": { "kubernetes.io/config.mirror": "x" } } }));
    scene.add_pod("own", json!({ "metadata": { "namespace": "defib-system", "labels": own_labels } }));
    scene.add_pod("impostor", json!({ "metadata": { "labels": own_labels } }));
    scene.add_pod("skipped", json!({ "metadata": { "namespace": "infra" } }));
    scene.add_pod("ended", json!({ "status": { "phase": "Succeeded" } }));
    scene.add_pod("job", json!({}));
    assert_eq!(scene.evicted().await, ["impostor", "job"]);
}

#[tokio::test]
async fn each_drain_scope_evicts_its_own_pods_and_those_that_cannot_be_told_apart() {
    for (scope, expected) in [
        ("node", &["init", "monitor", "on-card", "on-other", "unallocated", "web"][..]),
        ("accelerators", &["init", "on-card", "on-other", "unallocated"]),
        ("device", &["init", "on-card", "unallocated"]),
    ] {
        let scene = Scene::new(json!({ "drain": { "scope": scope } }));
        scene.publish_devices();
        for name in ["on-card", "on-other", "unallocated"] {
            scene.add_pod_with_claim(name);
        }
        let using = |resource: &str| json!([{ "name": "c", "resources": { "limits": { resource: "1" } } }]);
        scene.add_pod("init", json!({ "spec": { "initContainers": using("nvidia.com/gpu") } }));
        scene.add_pod("monitor", json!({ "spec": { "containers": using("gpu.intel.com/xe_monitoring") } }));
        scene.add_pod("web", json!({}));
        let mut evicted = scene.evicted().await;
        evicted.sort();
        assert_eq!(evicted, expected, "{scope}");
    }
}

#[tokio::test]
async fn a_job_on_another_card_is_spared_after_the_slices_of_a_paused_dra_driver_have_gone() {
    let scene = Scene::new(json!({ "drain": { "scope": "device" }, "pause": { "nodeLabels": { "dra": "off" } } }));
    scene.publish_devices();
    scene.add_pod_with_claim("on-other");
    let driver = json!({ "metadata": owned_by_daemon_set(), "spec": { "nodeSelector": { "dra": "on" } } });
    scene.add_pod("driver", driver);
    scene.fence().await;
    scene.pass().await;
    assert!(scene.marks().labels.contains_key("dra"));
    assert_eq!(scene.decision().0, Verdict::Drain);
    scene.server().objects.retain(|(plural, name), _| plural != "resourceslices" && name != "driver");
    scene.pass().await;
    assert_eq!((scene.decision().0, scene.server().list("pods").len()), (Verdict::Grant, 1));
}

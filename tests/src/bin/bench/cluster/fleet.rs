//! Nodes with and without an agent, and a watcher that notes when each change arrives.

use std::{
    collections::HashMap,
    fmt::Debug,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use clap::{Args, FromArgMatches};
use defib_agent::{
    daemon::{InProcessAgent, Injected, Options},
    detect::Signatures,
    simulator::Simulator,
};
use defib_common::{cluster, resources::*};
use defib_tests::{Cluster, Machine, plan};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{sync::Notify, task::JoinSet};

pub const AT_ONCE: usize = 32;
/// An agent in a pod sends no heartbeat. The bench's agents have no pod, and would count as silent with none at all.
pub const AS_IN_A_POD: &str = "--heartbeat-seconds=86400";
const PATIENCE: Duration = Duration::from_secs(1200);

pub struct Fleet<'a> {
    pub cluster: &'a Cluster,
    pub client: Client,
    /// Those that have an agent, by their number.
    pub hosts: Vec<Simulator>,
    pub recoveries: Arc<Seen<NodeRecovery>>,
    pub nodes: Arc<Seen<Node>>,
    pub watchers: JoinSet<()>,
    config: Config,
    signatures: Arc<Signatures>,
    memory: tempfile::TempDir,
}

/// The objects of the nodes that have an agent.
pub struct Seen<K> {
    latest: Mutex<HashMap<String, (Instant, Arc<K>)>>,
    changed: Notify,
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Seen<K> {
    fn follow(client: &Client, watchers: &mut JoinSet<()>) -> Arc<Self> {
        let seen = Arc::new(Self { latest: Mutex::default(), changed: Notify::new() });
        let (own, changes) =
            (seen.clone(), watcher(Api::<K>::all(client.clone()), cluster::watch_config().labels("!bystander")));
        watchers.spawn(changes.default_backoff().applied_objects().for_each(move |object| {
            own.latest
                .lock()
                .unwrap()
                .extend(object.ok().map(|object| (object.name_any(), (Instant::now(), object.into()))));
            own.changed.notify_waiters();
            async {}
        }));
        seen
    }

    /// When the version that is as wanted arrived.
    pub async fn until(&self, name: &str, wanted: impl Fn(&K) -> bool) -> (Instant, Arc<K>) {
        let found = async {
            loop {
                if let Some(found) = self.latest.lock().unwrap().get(name).filter(|(_, object)| wanted(object)) {
                    return found.clone();
                }
                self.changed.notified().await;
            }
        };
        let last = || self.latest.lock().unwrap().get(name).map(|(_, object)| object.clone());
        tokio::time::timeout(PATIENCE, found).await.unwrap_or_else(|_| panic!("gave up waiting on {:?}", last()))
    }
}

pub fn name(number: usize) -> String {
    format!("node{number}")
}

pub fn events(recovery: &NodeRecovery) -> &[RecoveryEvent] {
    recovery.status.as_ref().map_or(&[], |status| &status.events)
}

pub fn typed<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

/// About as large as a GPU node's, with Node Feature Discovery's labels.
fn node(name: &str, is_bystander: bool) -> Node {
    let mut labels: Labels =
        (0..40).map(|index| (format!("feature.node.kubernetes.io/cpu-cpuid.F{index}"), "true".into())).collect();
    labels.extend(is_bystander.then(|| ("bystander".into(), "yes".into())));
    let images: Vec<_> =
        (0..20).map(|index| json!({ "names": [format!("example.com/image{index}@sha256:{index:064}")] })).collect();
    let no_fault =
        json!({ "type": "DeviceFault", "status": "False", "reason": "NoFault", "message": "no device is faulty" });
    let status = json!({ "images": images, "conditions": [{ "type": "Ready", "status": "True" }, no_fault] });
    typed(json!({ "metadata": { "name": name, "labels": labels }, "status": status }))
}

impl<'a> Fleet<'a> {
    pub async fn new(cluster: &'a Cluster) -> Self {
        let file = Kubeconfig::read_from(cluster.path("admin.kubeconfig")).unwrap();
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        let (client, mut watchers) = (Client::try_from(config.clone()).unwrap(), JoinSet::new());
        cluster.run("kubectl create serviceaccount default");
        cluster.apply(&plan("maxUnavailable: 100%, maxFaulty: 100%, maxRetries: 9"));
        cluster.start_reconciler("reconciler", "--max-unavailable 100%");
        Self {
            cluster,
            hosts: Vec::new(),
            recoveries: Seen::follow(&client, &mut watchers),
            nodes: Seen::follow(&client, &mut watchers),
            client,
            watchers,
            config,
            signatures: Signatures::built_in().unwrap().into(),
            memory: tempfile::tempdir_in("/dev/shm").unwrap(),
        }
    }

    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// With the token that the node's agent would have, so that RBAC and the admission policies do their usual work.
    pub async fn client_of(&self, node: &str) -> Client {
        let request = json!({ "spec": { "expirationSeconds": 7200, "boundObjectRef": { "apiVersion": "v1", "kind": "Node", "name": node } } });
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), cluster::DEFAULT_NAMESPACE);
        let answer: Value =
            accounts.create_subresource("token", "defib-agent", &PostParams::default(), &request).await.unwrap();
        let mut config = self.config.clone();
        config.auth_info.token = answer["status"]["token"].as_str().map(Into::into);
        cluster::client(config).unwrap()
    }

    /// Journals that are not on disk are in memory, since hundreds of hosts do not share one disk.
    pub async fn grow_to(&mut self, count: usize, is_on_disk: bool) {
        let (first, fleet) = (self.hosts.len(), &*self);
        let start = async |number| {
            let name = name(number);
            fleet.api().create(&PostParams::default(), &node(&name, false)).await.unwrap();
            let (runtime, simulator) = (tokio::runtime::Handle::current(), Simulator::default());
            // Cards with the same serial number would share one DeviceHistory.
            simulator.change(|machine| {
                for serial in machine.functions.values_mut().filter_map(|function| function.serial.as_mut()) {
                    *serial += (number as u64) << 32;
                }
            });
            let (client, signatures) = (fleet.client_of(&name).await, fleet.signatures.clone());
            let injected = Injected {
                client,
                signatures,
                simulator: simulator.clone(),
                spawn: Box::new(move |task| drop(runtime.spawn(task))),
            };
            let state_dir = if is_on_disk { fleet.cluster.path(&name) } else { fleet.memory.path().join(&name) };
            std::fs::create_dir(&state_dir).unwrap();

            let flags = Options::augment_args(clap::Command::new("agent")).get_matches_from([
                "agent",
                "--simulate",
                "--node-name",
                &name,
                AS_IN_A_POD,
            ]);
            let options = Options { state_dir, ..Options::from_arg_matches(&flags).unwrap() };
            std::thread::spawn(move || InProcessAgent::default().run(&options, &injected).unwrap());
            fleet.recoveries.until(&name, is_at_rest).await;
            simulator
        };
        let started: Vec<_> = stream::iter(first..count).map(start).buffered(AT_ONCE).collect().await;
        self.hosts.extend(started);
    }

    /// Half are expired holds and half approvals of events long gone. As if from Git, so none is ever deleted.
    pub async fn add_old_objects(&self, count: usize) {
        let add = async |number| {
            let (name, params) = (format!("old{number}"), PostParams::default());
            let hold = typed(json!({ "action": "hold", "expiresAt": "2020-01-01T00:00:00Z" }));
            self.api().create(&params, &RecoveryRequest::new(&name, hold)).await.unwrap();
            let terms = typed(json!({ "eventId": format!("evt-{name}") }));
            self.api().create(&params, &RecoveryApproval::new(&name, terms)).await.unwrap();
        };
        stream::iter(0..count / 2).for_each_concurrent(AT_ONCE, add).await;
        let unfinished = ListParams::default().labels("!defib.dev/finished");
        while !self.api::<RecoveryRequest>().list_metadata(&unfinished).await.unwrap().items.is_empty() {
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    /// Nodes whose status is a real agent's, and whose agent is not run: at rest it would write nothing.
    pub async fn add_bystanders(&self, numbers: std::ops::Range<usize>, status: &NodeStatus) {
        let add = async |number| {
            let (name, api) = (name(number), self.api::<NodeRecovery>());
            let node = self.api().create(&PostParams::default(), &node(&name, true)).await.unwrap();
            let mut recovery = NodeRecovery::new(&name, NodeSpec::default());
            recovery.metadata.labels = Some([("bystander".into(), "yes".into())].into());
            recovery.metadata.owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
            let uid = api.create(&PostParams::default(), &recovery).await.unwrap().uid();
            let patch = Patch::Merge(json!({ "status": NodeStatus { uid, ..status.clone() } }));
            api.patch_status(&name, &PatchParams::default(), &patch).await.unwrap();
        };
        stream::iter(numbers).for_each_concurrent(AT_ONCE, add).await;
    }
}

pub fn is_at_rest(recovery: &NodeRecovery) -> bool {
    let is_known =
        |device: &Device| device.plan.is_some() && device.health == Health::Healthy && !device.firmware.is_empty();
    let devices = recovery.status.iter().flat_map(|status| &status.devices);
    devices.filter(|device| is_known(device)).count() == 8
        && events(recovery).iter().all(|event| event.state == EventState::Succeeded)
        && recovery.spec.decisions.is_empty()
        && recovery.finalizers().is_empty()
}

/// The least that a status patch can be: one field, with no version to check.
pub async fn bare_patch(client: &Client, name: &str, text: &str) {
    let patch = Patch::Merge(json!({ "status": { "summary": { "message": text } } }));
    Api::<NodeRecovery>::all(client.clone()).patch_status(name, &PatchParams::default(), &patch).await.unwrap();
}

//! Follows the DaemonSet that an upgrade names: its newest template, and each node's pod.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use defib_common::{
    cluster,
    resources::{DaemonSetName, DriverPod, DriverPodState, DriverUpgrade},
    text::printable,
};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, DaemonSet},
    core::v1::{Node, Pod},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, ObjectMeta},
    core::Selector,
    runtime::{WatchStreamExt, watcher},
};
use serde::Deserialize;

use crate::runtime::{
    cache::{Cache, Change},
    context::Context,
    queue::Key,
    task::OwnedTask,
    watches,
};

const REVISION_LABEL: &str = "controller-revision-hash";
/// A pod is failing once a container has restarted more often than this. NVIDIA's operators use the same limit.
const MAX_RESTARTS: i32 = 10;
pub const TERMINATING: &str = "terminating";

/// The watched DaemonSet of each upgrade, by the upgrade's name.
#[derive(Default)]
pub struct DaemonSets(Mutex<HashMap<String, (DaemonSetName, SharedState, OwnedTask)>>);

type SharedState = Arc<Mutex<DaemonSetState>>;

#[derive(Default)]
pub struct DaemonSetState {
    /// The hash of the newest template, or why the DaemonSet cannot be used.
    revision: Option<Result<String, String>>,
    are_pods_listed: bool,
    /// The DaemonSet's pods by node, then by name.
    pods: BTreeMap<String, BTreeMap<String, DriverPod>>,
}

/// All that is read of a pod, since a fleet has thousands.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = Pod)]
#[serde(default)]
struct SlimPod {
    metadata: ObjectMeta,
    spec: SlimSpec,
    status: SlimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct SlimSpec {
    node_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct SlimStatus {
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Container {
    ready: bool,
    restart_count: i32,
    state: BTreeMap<String, Reason>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Reason {
    reason: Option<String>,
}

impl SlimPod {
    fn describe(&self) -> DriverPod {
        let containers = &self.status.container_statuses;
        let is_terminating = self.metadata.deletion_timestamp.is_some();
        let all = || self.status.init_container_statuses.iter().chain(containers);
        let state = if !is_terminating && !containers.is_empty() && containers.iter().all(|container| container.ready) {
            DriverPodState::Ready
        } else if all().any(|container| container.restart_count > MAX_RESTARTS) {
            DriverPodState::Failing
        } else {
            DriverPodState::Starting
        };
        let waiting = all().find_map(|container| container.state.get("waiting")?.reason.as_deref());
        let message = if is_terminating { Some(TERMINATING) } else { waiting };
        DriverPod {
            name: self.name_any(),
            uid: self.uid().unwrap_or_default(),
            revision: self.labels().get(REVISION_LABEL).cloned().unwrap_or_default(),
            state,
            message: message.map(|why| printable(why, 100)),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DaemonSetState {
    pub fn revision(&self) -> Result<String, String> {
        self.revision.clone().unwrap_or(Err("its DaemonSet has not been read".into()))
    }

    /// The node's driver pod. A pod that is terminating is returned only if the node has no other.
    pub fn pod_on(&self, node: &Node, upgrade: &DriverUpgrade) -> Option<DriverPod> {
        let pods = self.pods.get(node.metadata.name.as_ref()?)?.values();
        let mut pod = pods.min_by_key(|pod| pod.message.as_deref() == Some(TERMINATING))?.clone();
        if pod.state == DriverPodState::Starting
            && upgrade.spec.safe_load_annotation().is_some_and(|key| node.annotations().contains_key(&key))
        {
            pod.state = DriverPodState::AwaitingSafeLoad;
        }
        Some(pod)
    }

    pub fn nodes(&self) -> Vec<String> {
        self.pods.keys().cloned().collect()
    }
}

impl DaemonSets {
    /// Calls `read` on the state of the upgrade's DaemonSet. Returns `None` until the DaemonSet and its pods have been
    /// read.
    pub fn with_state<T>(&self, upgrade: &DriverUpgrade, read: impl FnOnce(&DaemonSetState) -> T) -> Option<T> {
        let watches = lock(&self.0);
        let (_, state, _) =
            watches.get(upgrade.metadata.name.as_ref()?).filter(|(target, ..)| *target == upgrade.spec.daemon_set)?;
        let state = lock(state);
        let is_known = state.revision.as_ref().is_some_and(|revision| revision.is_err() || state.are_pods_listed);
        is_known.then(|| read(&state))
    }

    /// Starts, moves or stops the watch of the upgrade `name`, so that it follows `target`.
    pub fn set_watch(&self, context: &Arc<Context>, name: &str, target: Option<&DaemonSetName>) {
        let mut watches = lock(&self.0);
        if watches.get(name).map(|(watched, ..)| watched) == target {
            return;
        }
        watches.remove(name);
        if let Some(target) = target {
            let watch = Watch {
                context: context.clone(),
                upgrade: name.into(),
                target: target.clone(),
                state: SharedState::default(),
            };
            watches.insert(name.into(), (target.clone(), watch.state.clone(), OwnedTask(tokio::spawn(watch.run()))));
        }
    }
}

struct Watch {
    context: Arc<Context>,
    upgrade: String,
    target: DaemonSetName,
    state: SharedState,
}

impl Watch {
    fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.target.namespace)
    }

    fn wake_all(&self) {
        watches::enqueue_all_nodes(&self.context);
        self.context.queue.push(Key::Rollout(super::KIND, self.upgrade.clone()));
    }

    async fn run(self) {
        let named = cluster::watch_config().fields(&format!("metadata.name={}", self.target.name));
        let mut changes = watcher(self.api::<DaemonSet>(), named).default_backoff().boxed();
        let mut pod_watch = futures::future::pending().boxed();
        let mut watched_selector = None;
        let mut daemon_set: Option<DaemonSet> = None;
        // The DaemonSet's UID and generation when its revision was last found.
        let mut resolved_version = None;
        let mut must_retry = false;
        loop {
            tokio::select! {
                biased;
                Some(change) = changes.next() => match change {
                    Ok(watcher::Event::Apply(found) | watcher::Event::InitApply(found)) => daemon_set = Some(found),
                    Ok(watcher::Event::Delete(_)) => daemon_set = None,
                    Ok(watcher::Event::InitDone) => {}
                    Ok(watcher::Event::Init) => {
                        daemon_set = None;
                        // After a restore of etcd, the same generation can stand for another template.
                        resolved_version = None;
                        must_retry = false;
                        continue;
                    }
                    Err(error) => {
                        tracing::warn!("the watch of DaemonSet {} is broken: {}", self.target.name, cluster::explain_watch(&error));
                        continue;
                    }
                },
                () = &mut pod_watch => {}
                () = tokio::time::sleep(Duration::from_secs(2)), if must_retry => {}
            }
            let selector =
                daemon_set.as_ref().and_then(|found| Selector::try_from(found.spec.as_ref()?.selector.clone()).ok());
            if selector != watched_selector
                && let Some(selector) = &selector
            {
                pod_watch = self.follow_pods(selector.clone()).boxed();
                watched_selector = Some(selector.clone());
            }
            let version = Some(daemon_set.as_ref().map(|found| (found.uid(), found.metadata.generation)));
            if version != resolved_version {
                let revision = self.newest_revision(daemon_set.as_ref().zip(selector.as_ref())).await;
                must_retry = revision.is_none();
                if !must_retry {
                    lock(&self.state).revision = revision;
                    resolved_version = version;
                    self.wake_all();
                }
            }
        }
    }

    /// The hash of the DaemonSet's newest template, or why the DaemonSet cannot be used. `None` if that is not known
    /// yet.
    async fn newest_revision(&self, found: Option<(&DaemonSet, &Selector)>) -> Option<Result<String, String>> {
        let name = format!("DaemonSet {}/{}", self.target.namespace, self.target.name);
        let Some((daemon_set, selector)) = found else { return Some(Err(format!("there is no {name}"))) };
        if daemon_set.spec.as_ref().and_then(|spec| spec.update_strategy.as_ref()?.type_.as_deref()) != Some("OnDelete")
        {
            return Some(Err(format!(
                "{name} replaces its pods by itself, with no drain; set its updateStrategy.type to OnDelete"
            )));
        }
        // The DaemonSet controller writes the revision first, and then says that it has seen the template.
        if daemon_set.status.as_ref()?.observed_generation < daemon_set.metadata.generation {
            return None;
        }
        let revisions = self.api::<ControllerRevision>().list(&ListParams::default().labels_from(selector)).await;
        let revisions = revisions
            .inspect_err(|error| tracing::warn!("the revisions of {name} cannot be read: {}", cluster::explain(error)))
            .ok()?;
        let is_owned = |revision: &&ControllerRevision| {
            revision.owner_references().iter().any(|owner| Some(&owner.uid) == daemon_set.metadata.uid.as_ref())
        };
        let newest = revisions.iter().filter(is_owned).max_by_key(|revision| revision.revision)?;
        newest.labels().get(REVISION_LABEL).cloned().map(Ok)
    }

    async fn follow_pods(&self, selector: Selector) {
        {
            let mut state = lock(&self.state);
            state.pods.clear();
            state.are_pods_listed = false;
        }
        let cache = Cache::<SlimPod>::trimmed(|pod| pod.metadata.annotations = None);
        let changed = |(name, before, after): Change<'_, SlimPod>| {
            let Some(node) = after.or(before).and_then(|pod| pod.spec.node_name.clone()) else { return };
            let is_owned = |pod: &&SlimPod| {
                pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet" && owner.name == self.target.name)
            };
            let mut state = lock(&self.state);
            let described = after.filter(is_owned).map(SlimPod::describe);
            let pods = state.pods.entry(node.clone()).or_default();
            let has_changed = pods.remove(name) != described;
            if let Some(pod) = described {
                pods.insert(name.into(), pod);
            }
            if pods.is_empty() {
                state.pods.remove(&node);
            }
            if has_changed && state.are_pods_listed {
                self.context.queue.push(Key::Node(node));
                self.context.rollouts.enqueue_for_node_change(&self.context.queue);
            }
        };
        let listed = async {
            cache.filled().await;
            lock(&self.state).are_pods_listed = true;
            self.wake_all();
        };
        tokio::join!(cache.follow(self.api(), cluster::watch_config().labels_from(&selector), changed), listed);
    }
}

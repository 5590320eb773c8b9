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
/// As NVIDIA's operators have it.
const MAX_RESTARTS: i32 = 10;
pub const TERMINATING: &str = "terminating";

/// By the upgrade's name.
#[derive(Default)]
pub struct DaemonSets(Mutex<HashMap<String, (DaemonSetName, Shared, OwnedTask)>>);

type Shared = Arc<Mutex<Seen>>;

#[derive(Default)]
pub struct Seen {
    revision: Option<Result<String, String>>,
    are_pods_listed: bool,
    /// By node, then by name.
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
        let (own, is_leaving) = (&self.status.container_statuses, self.metadata.deletion_timestamp.is_some());
        let all = || self.status.init_container_statuses.iter().chain(own);
        let state = match !is_leaving && !own.is_empty() && own.iter().all(|container| container.ready) {
            true => DriverPodState::Ready,
            false if all().any(|container| container.restart_count > MAX_RESTARTS) => DriverPodState::Failing,
            false => DriverPodState::Starting,
        };
        let waiting = all().find_map(|container| container.state.get("waiting")?.reason.as_deref());
        DriverPod {
            name: self.name_any(),
            uid: self.uid().unwrap_or_default(),
            revision: self.labels().get(REVISION_LABEL).cloned().unwrap_or_default(),
            state,
            message: is_leaving.then_some(TERMINATING).or(waiting).map(|why| printable(why, 100)),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Seen {
    pub fn revision(&self) -> Result<String, String> {
        self.revision.clone().unwrap_or(Err("its DaemonSet has not been read".into()))
    }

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
    /// Absent until both the DaemonSet and its pods have been read.
    pub fn look<T>(&self, upgrade: &DriverUpgrade, look: impl FnOnce(&Seen) -> T) -> Option<T> {
        let watches = lock(&self.0);
        let (_, seen, _) =
            watches.get(upgrade.metadata.name.as_ref()?).filter(|(target, ..)| *target == upgrade.spec.daemon_set)?;
        let seen = lock(seen);
        seen.revision.as_ref().is_some_and(|revision| revision.is_err() || seen.are_pods_listed).then(|| look(&seen))
    }

    pub fn keep_watch(&self, context: &Arc<Context>, name: &str, target: Option<&DaemonSetName>) {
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
                seen: Shared::default(),
            };
            watches.insert(name.into(), (target.clone(), watch.seen.clone(), OwnedTask(tokio::spawn(watch.run()))));
        }
    }
}

struct Watch {
    context: Arc<Context>,
    upgrade: String,
    target: DaemonSetName,
    seen: Shared,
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
        let (mut pods, mut followed) = (futures::future::pending().boxed(), None);
        let (mut daemon_set, mut judged, mut must_look_again) = (None::<DaemonSet>, None, false);
        loop {
            tokio::select! {
                biased;
                Some(change) = changes.next() => match change {
                    Ok(watcher::Event::Apply(found) | watcher::Event::InitApply(found)) => daemon_set = Some(found),
                    Ok(watcher::Event::Delete(_)) => daemon_set = None,
                    Ok(watcher::Event::InitDone) => {}
                    Ok(watcher::Event::Init) => {
                        (daemon_set, must_look_again) = (None, false);
                        continue;
                    }
                    Err(error) => {
                        tracing::warn!("the watch of DaemonSet {} is broken: {}", self.target.name, cluster::explain_watch(&error));
                        continue;
                    }
                },
                () = &mut pods => {}
                () = tokio::time::sleep(Duration::from_secs(2)), if must_look_again => {}
            }
            let selector =
                daemon_set.as_ref().and_then(|found| Selector::try_from(found.spec.as_ref()?.selector.clone()).ok());
            if let Some(selector) = selector.as_ref().filter(|_| selector != followed) {
                (pods, followed) = (self.follow_pods(selector.clone()).boxed(), Some(selector.clone()));
            }
            let version = Some(daemon_set.as_ref().map(|found| (found.uid(), found.metadata.generation)));
            if version != judged {
                let revision = self.newest_revision(daemon_set.as_ref().zip(selector.as_ref())).await;
                must_look_again = revision.is_none();
                if !must_look_again {
                    (lock(&self.seen).revision, judged) = (revision, version);
                    self.wake_all();
                }
            }
        }
    }

    /// Absent if that cannot be told yet.
    async fn newest_revision(&self, found: Option<(&DaemonSet, &Selector)>) -> Option<Result<String, String>> {
        let name = format!("DaemonSet {}/{}", self.target.namespace, self.target.name);
        let Some((daemon_set, selector)) = found else { return Some(Err(format!("there is no {name}"))) };
        if daemon_set.spec.as_ref().and_then(|spec| spec.update_strategy.as_ref()?.type_.as_deref()) != Some("OnDelete")
        {
            return Some(Err(format!(
                "{name} replaces its pods by itself, with no drain; set its updateStrategy.type to OnDelete"
            )));
        }
        // Its controller writes the revision first, and then says that it has seen the template.
        daemon_set.status.as_ref().filter(|status| status.observed_generation >= daemon_set.metadata.generation)?;
        let revisions = self.api::<ControllerRevision>().list(&ListParams::default().labels_from(selector)).await;
        let revisions = revisions
            .inspect_err(|error| tracing::warn!("the revisions of {name} cannot be read: {}", cluster::explain(error)))
            .ok()?;
        let is_its = |revision: &&ControllerRevision| {
            revision.owner_references().iter().any(|owner| Some(&owner.uid) == daemon_set.metadata.uid.as_ref())
        };
        revisions
            .iter()
            .filter(is_its)
            .max_by_key(|revision| revision.revision)?
            .labels()
            .get(REVISION_LABEL)
            .cloned()
            .map(Ok)
    }

    async fn follow_pods(&self, selector: Selector) {
        {
            let mut seen = lock(&self.seen);
            (seen.pods, seen.are_pods_listed) = Default::default();
        }
        let cache = Cache::<SlimPod>::trimmed(|pod| pod.metadata.annotations = None);
        let changed = |(name, before, now): Change<'_, SlimPod>| {
            let Some(node) = now.or(before).and_then(|pod| pod.spec.node_name.clone()) else { return };
            let is_its = |pod: &&SlimPod| {
                pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet" && owner.name == self.target.name)
            };
            let (mut seen, described) = (lock(&self.seen), now.filter(is_its).map(SlimPod::describe));
            let pods = seen.pods.entry(node.clone()).or_default();
            let is_news = pods.remove(name) != described;
            pods.extend(described.map(|pod| (name.into(), pod)));
            if pods.is_empty() {
                seen.pods.remove(&node);
            }
            if is_news && seen.are_pods_listed {
                self.context.queue.push(Key::Node(node));
                self.context.rollouts.enqueue_for_node_change(&self.context.queue);
            }
        };
        let listed = async {
            cache.filled().await;
            lock(&self.seen).are_pods_listed = true;
            self.wake_all();
        };
        tokio::join!(cache.follow(self.api(), cluster::watch_config().labels_from(&selector), changed), listed);
    }
}

//! The objects, with what defib relies on: versions, finalizers, the status subresource and a history to watch.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{dpu_cluster, rules::items, world::World};

/// The history takes several times as much memory as was written, so no schedule may write without end.
const FLOOD_BYTES: usize = 512 << 20;
const LOOP_BYTES: usize = 640 << 20;

pub struct Object {
    pub value: Value,
    pub text: String,
}

pub struct Change {
    pub version: u64,
    pub time: Duration,
    pub kind: String,
    pub verb: &'static str,
    pub object: Arc<Object>,
}

/// By plural and name. Names are unique across namespaces here.
pub type Objects = BTreeMap<(String, String), Arc<Object>>;

#[derive(Default)]
pub struct Store {
    pub objects: Objects,
    pub history: Vec<Change>,
    pub version: u64,
    /// No watch can begin before this.
    pub floor: u64,
    bytes_written: usize,
    /// By kind, what its watches wait for. Waking every watch at every write would cost more than the writes do.
    watched: BTreeMap<String, Arc<Notify>>,
}

/// The HTTP status of a refusal.
type Answer = Result<Arc<Object>, u16>;

impl Store {
    pub fn get(&self, kind: &str, name: &str) -> Answer {
        self.objects.get(&(kind.into(), name.into())).cloned().ok_or(404)
    }

    pub fn list(&self, kind: &str) -> Vec<Arc<Object>> {
        self.objects.iter().filter(|((own, _), _)| own == kind).map(|(_, object)| object.clone()).collect()
    }

    /// Whether so much has been written that the cause is a loop, or two leaders of which one has a stale cache.
    pub fn is_flooded(&self) -> bool {
        self.bytes_written > FLOOD_BYTES
    }

    /// Whether much more has been written after the flood than a slowed second leader can account for.
    pub fn has_loop(&self) -> bool {
        self.bytes_written > LOOP_BYTES
    }

    /// Notified at each write to an object of this kind, and by `wake_watches`.
    pub fn changes_to(&mut self, kind: &str) -> Arc<Notify> {
        self.watched.entry(kind.into()).or_default().clone()
    }

    /// Lets every watch find that its connection has broken, or its version is gone.
    pub fn wake_watches(&self) {
        self.watched.values().for_each(|changes| changes.notify_waiters());
    }

    /// The decisions in every version of the node's `NodeRecovery` so far.
    pub fn past_decisions(&self, node: &str) -> impl Iterator<Item = &Value> {
        let recoveries = self.history.iter().filter(|change| change.kind == "noderecoveries");
        let own = recoveries.map(|change| &change.object.value).filter(move |value| value["metadata"]["name"] == node);
        own.flat_map(|value| items(&value["spec"]["decisions"]))
    }

    pub fn create(&mut self, world: &World, kind: &str, mut value: Value) -> Answer {
        let metadata = &mut value["metadata"];
        if self.get(kind, metadata["name"].as_str().unwrap()).is_ok() {
            return Err(409);
        }
        metadata["uid"] = format!("uid-{}", self.version).into();
        metadata["creationTimestamp"] = format!("{:.0}", world.now()).into();
        metadata["generation"] = 1.into();
        Ok(self.commit(world, kind, "ADDED", value))
    }

    pub fn update(&mut self, world: &World, kind: &str, old: &Arc<Object>, mut new: Value) -> Answer {
        if new["metadata"]["resourceVersion"] != old.value["metadata"]["resourceVersion"] {
            return Err(409);
        }
        if new == old.value {
            return Ok(old.clone());
        }
        if new["spec"] != old.value["spec"] {
            new["metadata"]["generation"] = (old.value["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        let metadata = &new["metadata"];
        let is_gone = metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null();
        Ok(self.commit(world, kind, if is_gone { "DELETED" } else { "MODIFIED" }, new))
    }

    /// As a person would, with no version to go by. An object that is not there is left so.
    pub fn edit(&mut self, world: &World, kind: &str, name: &str, change: impl FnOnce(&mut Value)) {
        let Ok(old) = self.get(kind, name) else { return };
        let mut new = old.value.clone();
        change(&mut new);
        self.update(world, kind, &old, new).unwrap();
    }

    pub fn delete(&mut self, world: &World, kind: &str, name: &str, strips_finalizers: bool) {
        self.edit(world, kind, name, |value| {
            value["metadata"]["deletionTimestamp"] = format!("{:.0}", world.now()).into();
            if strips_finalizers {
                value["metadata"]["finalizers"] = json!([]);
            }
        });
    }

    /// As etcd's manual has a snapshot restored: the revision is bumped, and marked as compacted.
    pub fn roll_back(&mut self, world: &World, mut objects: Objects) {
        // The DPU cluster has an etcd of its own.
        objects.retain(|(kind, _), _| !kind.starts_with(dpu_cluster::PREFIX));
        objects.extend(self.objects.extract_if(.., |(kind, _), _| kind.starts_with(dpu_cluster::PREFIX)));
        self.version += 1;
        (self.objects, self.floor) = (objects, self.version);
        self.wake_watches();
        world.written.notify_waiters();
    }

    fn commit(&mut self, world: &World, kind: &str, verb: &'static str, mut value: Value) -> Arc<Object> {
        self.version += 1;
        value["metadata"]["resourceVersion"] = self.version.to_string().into();
        let key = (kind.into(), value["metadata"]["name"].as_str().unwrap().into());
        let object = Arc::new(Object { text: serde_json::to_string(&value).unwrap(), value });
        self.bytes_written += object.text.len();
        if verb == "DELETED" {
            self.objects.remove(&key)
        } else {
            self.objects.insert(key, object.clone())
        };
        let (version, time) = (self.version, world.elapsed());
        self.history.push(Change { version, time, kind: kind.into(), verb, object: object.clone() });
        if let Some(changes) = self.watched.get(kind) {
            changes.notify_waiters();
        }
        world.written.notify_waiters();
        object
    }
}

//! All objects of one kind, as the API server last reported them.

use std::{
    collections::BTreeSet,
    fmt::Debug,
    ops::RangeBounds,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use defib_common::cluster;
use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    core::DeserializeGuard,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::store::{Entry, Store};

/// A cache of objects of kind `K`. `I` is the type of its index's keys, if it has an index.
pub struct Cache<K, I = ()> {
    store: RwLock<Store<K, I>>,
    is_filled: watch::Sender<bool>,
    /// Drops from an object what is not worth the memory.
    trim: fn(&mut K),
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self::trimmed(|_| ())
    }
}

/// An object's name, and the object before and after a change. `None` is an object that is absent or cannot be read.
pub type Change<'a, K> = (&'a str, Option<&'a K>, Option<&'a K>);

impl<K> Cache<K> {
    pub fn trimmed(trim: fn(&mut K)) -> Self {
        Self::indexed(|_| Vec::new()).with_trim(trim)
    }
}

impl<K, I: Ord> Cache<K, I> {
    pub fn indexed(keys_of: fn(&K) -> Vec<I>) -> Self {
        Self { store: RwLock::new(Store::new(keys_of)), is_filled: watch::Sender::new(false), trim: |_| () }
    }

    pub fn with_trim(self, trim: fn(&mut K)) -> Self {
        Self { trim, ..self }
    }

    fn store(&self) -> RwLockReadGuard<'_, Store<K, I>> {
        self.store.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self) -> usize {
        self.store().objects().len()
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.store().objects().get(name).cloned().flatten()
    }

    /// True also of an object that cannot be read.
    pub fn exists(&self, name: &str) -> bool {
        self.store().objects().contains_key(name)
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.store().objects().values().flatten().cloned().collect()
    }

    /// The objects that have an index key in the range, in the order of their names.
    pub fn with_keys(&self, range: impl RangeBounds<I>) -> Vec<Arc<K>> {
        self.store().with_keys(range)
    }

    /// The names of the objects that cannot be read.
    pub fn unreadable(&self) -> Vec<String> {
        self.store().unreadable()
    }

    pub fn names(&self) -> Vec<String> {
        self.store().objects().keys().cloned().collect()
    }

    /// Marks the cache as filled, for a kind that the cluster does not serve.
    pub fn leave_empty(&self) {
        self.is_filled.send_replace(true);
    }

    pub async fn filled(&self) {
        drop(self.is_filled.subscribe().wait_for(|is_filled| *is_filled).await);
    }

    pub fn put(&self, name: &str, entry: Entry<K>, changed: &impl Fn(Change<'_, K>)) {
        let before = self.store.write().unwrap_or_else(PoisonError::into_inner).insert(name, entry.clone());
        changed((name, before.as_deref(), entry.as_deref()));
    }

    fn remove(&self, name: &str, changed: &impl Fn(Change<'_, K>)) {
        let before = self.store.write().unwrap_or_else(PoisonError::into_inner).remove(name);
        changed((name, before.as_deref(), None));
    }
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static, I: Ord> Cache<K, I> {
    fn prepare(&self, mut object: K) -> Arc<K> {
        object.meta_mut().managed_fields = None;
        (self.trim)(&mut object);
        Arc::new(object)
    }

    /// Takes in the answer to a request, so that the next pass need not wait for the watch. Only the watch adds or
    /// removes an object: an answer may arrive after the news of its deletion.
    pub fn learn(&self, object: K, changed: impl Fn(Change<'_, K>)) -> Arc<K> {
        let name = object.name_any();
        let object = self.prepare(object);
        if self.get(&name).is_some_and(|known| known.uid() == object.uid() && !cluster::is_stale(&*object, &*known)) {
            self.put(&name, Some(object.clone()), &changed);
        }
        object
    }

    /// Takes in an answer that is older than what was `known` before it was asked for. That happens only if the cluster
    /// was restored, and a late answer from before has put a version here that the watch will never correct.
    pub fn rewind(&self, object: &K, known: &K, changed: impl Fn(Change<'_, K>)) -> bool {
        let is_restored = cluster::is_stale(object, known) && !cluster::is_stale(known, object);
        if is_restored {
            self.put(&object.name_any(), Some(self.prepare(object.clone())), &changed);
        }
        is_restored
    }

    /// Watches the objects for ever, and calls `changed` for each change.
    pub async fn follow(&self, api: Api<DeserializeGuard<K>>, config: Config, changed: impl Fn(Change<'_, K>)) {
        let mut events = watcher(api, config).default_backoff().boxed();
        let mut unlisted = BTreeSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => unlisted = self.names().into_iter().collect(),
                // A fresh list is always believed: versions go back when a cluster is restored.
                Ok(Event::Apply(DeserializeGuard(Ok(object))))
                    if self.get(&object.name_any()).is_some_and(|known| cluster::is_stale(&object, &*known)) => {}
                Ok(Event::Apply(guard) | Event::InitApply(guard)) => {
                    let name = guard.name_any();
                    let object = guard.0.inspect_err(|why| {
                        tracing::warn!("{} {name} cannot be read, and is left as it is: {why}", K::kind(&()))
                    });
                    let object = object.ok().map(|object| self.prepare(object));
                    unlisted.remove(&name);
                    self.put(&name, object, &changed);
                }
                Ok(Event::Delete(guard)) => self.remove(&guard.name_any(), &changed),
                Ok(Event::InitDone) => {
                    for name in std::mem::take(&mut unlisted) {
                        self.remove(&name, &changed);
                    }
                    self.is_filled.send_replace(true);
                }
                Err(error) => tracing::warn!(
                    "the watch of {} is broken, and will be tried again: {}",
                    K::plural(&()),
                    cluster::explain_watch(&error)
                ),
            }
        }
    }
}

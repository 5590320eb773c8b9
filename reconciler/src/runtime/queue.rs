//! The work queue: a key is worked on by one task at a time, and once more if it was asked for meanwhile.
//!
//! kube's `Controller` runs only for objects that exist, and a fence must be lifted for an object that does not.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use defib_common::{backoff, resources::RolloutKind};
use tokio::{sync::Notify, time::Instant};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Node(String),
    Approval(String),
    Request(String),
    /// One of the passes of a kind's controller, by name.
    Rollout(RolloutKind, String),
    /// All plans at once, since each plan's status is a sum over the same nodes.
    Plans,
    OldRequests,
    /// The DeviceTaintRules that no Node has a record of.
    StrayTaintRules,
    /// The list of the GPU nodes that have no agent.
    Coverage,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    due: HashMap<Key, Instant>,
    order: BTreeSet<(Instant, Key)>,
    running: HashSet<Key>,
    conflicts: HashMap<Key, u32>,
}

impl Queue {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, key: Key) {
        self.push_after(key, Duration::ZERO);
    }

    /// Queues the key after a delay, unless it is queued for an earlier time already.
    pub fn push_after(&self, key: Key, delay: Duration) {
        let mut state = self.state();
        let time = Instant::now() + delay;
        if let Some(&earlier) = state.due.get(&key) {
            if earlier <= time {
                return;
            }
            state.order.remove(&(earlier, key.clone()));
        }
        state.due.insert(key.clone(), time);
        state.order.insert((time, key));
        self.changed.notify_one();
    }

    pub async fn next(&self) -> Key {
        loop {
            let wake = {
                let mut state = self.state();
                match state.order.iter().find(|(_, key)| !state.running.contains(key)).cloned() {
                    Some((time, key)) if time <= Instant::now() => {
                        state.order.remove(&(time, key.clone()));
                        state.due.remove(&key);
                        state.running.insert(key.clone());
                        return key;
                    }
                    first => first.map_or(Instant::now() + Duration::from_secs(3600), |(time, _)| time),
                }
            };
            drop(tokio::time::timeout_at(wake, self.changed.notified()).await);
        }
    }

    pub fn finish(&self, key: Key, again: Option<Duration>) {
        self.state().running.remove(&key);
        if let Some(delay) = again {
            self.push_after(key, delay);
        }
        self.changed.notify_one();
    }

    /// The pause grows with each conflict, since a cache whose watch has fallen silent gives the same one for minutes.
    pub fn pause_after_conflict(&self, key: &Key) -> Duration {
        let mut state = self.state();
        let count = state.conflicts.entry(key.clone()).or_default();
        let pause = backoff(Duration::from_millis(20), *count, Duration::from_millis(5120));
        *count = count.saturating_add(1);
        pause
    }

    pub fn forget_conflicts(&self, key: &Key) {
        self.state().conflicts.remove(key);
    }

    /// Frees the keys of passes that were dropped unfinished.
    pub fn start_afresh(&self) {
        self.state().running.clear();
    }
}

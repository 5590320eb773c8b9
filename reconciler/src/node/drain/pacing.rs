//! Keeps evictions from flooding the API server, which would then turn away the leader's lease too.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

/// Evictions in flight at once, over all nodes.
pub const MAX_IN_FLIGHT: usize = 8;
/// A node's refused evictions are tried again one at a time, until this many more have been refused.
pub const REFUSALS_PER_ROUND: usize = 3;
const ROUND_PERIOD: Duration = Duration::from_secs(1);

/// The evictions of one drain that were refused, as by a disruption budget.
#[derive(Default)]
pub struct Refusals {
    /// When and why each pod's eviction was last refused, by the pod's UID.
    by_pod: HashMap<String, (Instant, String)>,
    last_round: Option<Instant>,
}

impl Refusals {
    pub fn of(&self, pod_uid: &str) -> Option<(Instant, String)> {
        self.by_pod.get(pod_uid).cloned()
    }

    pub fn note(&mut self, pod_uid: String, refusal: Option<&String>) {
        match refusal {
            Some(why) => self.by_pod.insert(pod_uid, (Instant::now(), why.clone())),
            None => self.by_pod.remove(&pod_uid),
        };
    }

    /// Begins a round of retries if one is due, and returns whether it was. Every change of a pod triggers a pass, so
    /// not every pass may retry.
    pub fn begin_round(&mut self) -> bool {
        let is_due = self.last_round.is_none_or(|last| last.elapsed() >= ROUND_PERIOD);
        if is_due {
            self.last_round = Some(Instant::now());
        }
        is_due
    }
}

//! What every pass shares.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use defib_common::resources::{
    EventId, GPURecoveryPlan, NodeRecovery, NodeStatus, RecoveryApproval, RecoveryEvent, RecoveryRequest,
};
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Node},
    resource::v1::ResourceSlice,
};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, ObjectList},
    core::DeserializeGuard,
};
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    Options,
    metrics::Metrics,
    node::{
        drain::{
            Published, Survey,
            pacing::{self, Refusals},
        },
        ledger::{Ledger, LedgerBatcher},
        publish::Announced,
        silence::AgentPod,
        taints::{self, Taints},
    },
    rollouts::Rollouts,
    runtime::{
        cache::Cache,
        fleet_index::FleetIndex,
        indexes::{self, ApprovalKey, RequestKey},
        queue::Queue,
        shared_read::SharedRead,
        task::OwnedTask,
        trim,
    },
    webhook::Webhook,
};

/// A draining node is looked at every second, so a longer gap between two passes is an outage.
const LONGEST_GAP: Duration = Duration::from_secs(20);

/// Makes the client for another cluster than the reconciler's own.
pub type Connect = Box<dyn Fn(kube::Config) -> kube::Result<Client> + Send + Sync>;

pub struct Context {
    pub client: Client,
    pub connect: Connect,
    pub options: Options,
    /// This reconciler's name in the leader election and in Kubernetes Events.
    pub identity: String,
    pub plans: Cache<GPURecoveryPlan>,
    pub approvals: Cache<RecoveryApproval, ApprovalKey>,
    pub requests: Cache<RecoveryRequest, RequestKey>,
    /// The requests that have not finished, as they are listed before each grant.
    pub unfinished_requests: SharedRead<ObjectList<DeserializeGuard<RecoveryRequest>>>,
    pub rollouts: Rollouts,
    pub recoveries: Cache<NodeRecovery>,
    pub nodes: Cache<Node>,
    /// Indexed by their nodes' names.
    pub agent_pods: Cache<AgentPod, String>,
    pub ledgers: Cache<ConfigMap>,
    pub slices: Cache<ResourceSlice>,
    pub taints: Taints,
    pub queue: Queue,
    pub metrics: Metrics,
    pub webhook: Webhook,
    pub ledger_batcher: LedgerBatcher,
    /// Limits the evictions in flight, over all nodes.
    pub evictions: Semaphore,
    /// The version in which the cluster serves DeviceTaintRules, and when that was asked.
    pub taint_rules: tokio::sync::Mutex<Option<(Instant, Option<ApiResource>)>>,
    /// Whether cluster-autoscaler runs, and when that was asked.
    pub autoscaler: tokio::sync::Mutex<Option<(Instant, bool)>>,
    memories: Mutex<HashMap<String, Memory>>,
    fleet_index: Mutex<FleetIndex>,
    /// What `ledgers` holds, parsed.
    ledger: Mutex<Arc<Ledger>>,
}

/// What is remembered of a node between passes. Losing it costs time or a repeated message, and nothing else.
#[derive(Default)]
pub struct Memory {
    pub published: Option<Vec<Announced>>,
    /// Since when the node's agent has had no ready pod, or its heartbeat has been late.
    pub missed_since: Option<Instant>,
    pub surveys: BTreeMap<EventId, Survey>,
    pub pod_watch: Option<OwnedTask>,
    /// By owner, how many pods were both created and evicted during this drain.
    pub returns: HashMap<String, u32>,
    pub refusals: Refusals,
    /// Every device that a drain has seen in the node's ResourceSlices, until the node has no open event.
    pub dra_devices: Published,
    /// Since when passes have reached the API server without a break, and when the last of them did.
    pub working: Option<(Timestamp, Instant)>,
    pub orphaned_since: Option<Instant>,
    /// When the node's marks and DeviceTaintRules were last applied.
    pub last_asserted: Option<Instant>,
    /// When the node's drain was last found done.
    pub drained_at: Option<Instant>,
    /// The last pass failed. The watches may have fallen silent, so the next pass reads from the API server.
    pub is_behind: bool,
}

impl Memory {
    pub fn returns_of(&self, owner: &str) -> u32 {
        self.returns.get(owner).copied().unwrap_or(0)
    }

    pub fn working_since(&self, now: Timestamp) -> Timestamp {
        self.working.filter(|(_, last_pass)| last_pass.elapsed() < LONGEST_GAP).map_or(now, |(since, _)| since)
    }
}

impl Context {
    pub fn new(client: Client, options: Options, identity: String) -> Self {
        Self {
            client,
            connect: Box::new(defib_common::cluster::client),
            rollouts: Rollouts::new(&options.rollouts),
            options,
            identity,
            plans: Cache::default(),
            approvals: Cache::indexed(indexes::approval_keys),
            requests: Cache::indexed(indexes::request_keys),
            unfinished_requests: SharedRead::default(),
            recoveries: Cache::trimmed(trim::recovery),
            nodes: Cache::trimmed(trim::node),
            agent_pods: Cache::indexed(|pod: &AgentPod| pod.node().cloned().into_iter().collect())
                .with_trim(AgentPod::trim),
            ledgers: Cache::default(),
            slices: Cache::trimmed(taints::trim),
            taints: Taints::default(),
            queue: Queue::default(),
            metrics: Metrics::default(),
            webhook: Webhook::default(),
            ledger_batcher: LedgerBatcher::default(),
            evictions: Semaphore::new(pacing::MAX_IN_FLIGHT),
            fleet_index: Mutex::default(),
            ledger: Mutex::default(),
            taint_rules: Default::default(),
            autoscaler: Default::default(),
            memories: Mutex::default(),
        }
    }

    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn ledger(&self) -> Arc<Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the previous ledger.
    pub fn replace_ledger(&self, ledger: Ledger) -> Arc<Ledger> {
        std::mem::replace(&mut self.ledger.lock().unwrap_or_else(PoisonError::into_inner), ledger.into())
    }

    pub fn fleet_index(&self) -> MutexGuard<'_, FleetIndex> {
        self.fleet_index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The nodes with an open event.
    pub fn with_open_events(&self) -> Vec<Arc<NodeRecovery>> {
        self.fleet_index().with_open_events.iter().filter_map(|name| self.recoveries.get(name)).collect()
    }

    /// Reads or changes the node's `Memory`.
    pub fn remember<T>(&self, node: &str, access: impl FnOnce(&mut Memory) -> T) -> T {
        access(self.memories.lock().unwrap_or_else(PoisonError::into_inner).entry(node.into()).or_default())
    }

    pub fn forget(&self, node: &str) {
        self.memories.lock().unwrap_or_else(PoisonError::into_inner).remove(node);
    }

    pub fn forget_all(&self) {
        self.memories.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

pub fn open_events(recovery: &NodeRecovery) -> impl Iterator<Item = &RecoveryEvent> {
    recovery.status.iter().flat_map(NodeStatus::open_events)
}

pub fn events(recovery: &NodeRecovery) -> impl Iterator<Item = &RecoveryEvent> {
    recovery.status.iter().flat_map(|status| &status.events)
}

/// Goes by the spec, which the reconciler wrote. An agent can name any plan in its status.
pub fn is_selected_by(recovery: &NodeRecovery, plan: &str) -> bool {
    recovery.spec.policies.iter().any(|named| named.plan == plan)
}

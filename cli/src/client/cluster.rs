//! Reads a cluster's resources into the same shape as a standalone agent's snapshot.

use std::{
    collections::BTreeSet,
    fmt::Debug,
    time::{Duration, Instant},
};

use defib_common::{
    clock,
    cluster::{self, INSTALL_HINT},
    gate::{Approval, ApprovalState, rollout::summary::Rollout},
    resources::{
        GPURecoveryPlan, HistoryRecord, MessageTemplate, NodeRecovery, RecoveryApproval, RecoveryEvent,
        RecoveryRequest, RequestAction, RequestSpec,
    },
    socket::{ApprovalReport, Area, Command, DEFAULT_PATH, PlanSummary, Problem, Receipt, Snapshot},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Config, Resource, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::DeserializeGuard,
};
use serde::de::DeserializeOwned;

use super::{Client, HistoryScope, Watch, fleet::merge};
use crate::{
    arguments::Target,
    failure::{Failure, Result, warn},
};

/// The time limit of one API request, which is long enough to list 5,000 nodes on a busy server.
const REQUEST_LIMIT: Duration = Duration::from_secs(60);
pub const POLL: Duration = Duration::from_millis(200);
/// A live reconciler lifts a fence within a second or two of the repair's end.
const RELEASE_LIMIT: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub(super) runtime: tokio::runtime::Runtime,
    pub client: kube::Client,
    pub namespace: String,
    /// The node that `--node` names.
    pub node: Option<String>,
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let message = cluster::explain(&error);
        match cluster::code(&error) {
            Some(403) => Self::Failed(format!(
                "{message}\nReading takes the role defib-viewer. Approvals, requests, holds and `rollout pause` take defib-approver, \
                 and the other steering of a rollout defib-admin. Pod logs and uninstall take rights in the cluster itself."
            )),
            Some(400 | 422) => Self::BadInput(message),
            _ => Self::Failed(message),
        }
    }
}

impl Cluster {
    pub fn connect(target: &Target) -> Result<Self> {
        let bad_kubeconfig =
            |error: &dyn std::fmt::Display| Failure::BadInput(format!("cannot use the kubeconfig: {error}"));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| bad_kubeconfig(&error))?;
        let options = KubeConfigOptions { context: target.context.clone(), ..KubeConfigOptions::default() };
        let client = runtime.block_on(async {
            let config = match &target.kubeconfig {
                Some(path) => {
                    let kubeconfig = Kubeconfig::read_from(path).map_err(|error| bad_kubeconfig(&error))?;
                    Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| bad_kubeconfig(&error))
                }
                None if target.context.is_some() => {
                    Config::from_kubeconfig(&options).await.map_err(|error| bad_kubeconfig(&error))
                }
                None => Config::infer().await.map_err(|_| {
                    Failure::Failed(format!(
                        "no agent is listening on {DEFAULT_PATH}, and there is no usable kubeconfig\nStart an agent with `sudo systemctl \
                         start defib-agent`, name one with --socket, or set KUBECONFIG. `defib scan` and `defib demo` need neither."
                    ))
                }),
            };
            cluster::client(config?).map_err(|error| bad_kubeconfig(&error))
        })?;
        let namespace = target.namespace.clone().unwrap_or_else(|| cluster::DEFAULT_NAMESPACE.into());
        Ok(Self { runtime, client, namespace, node: target.node.as_ref().map(|node| node.to_lowercase()) })
    }

    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Blocks until the request is answered, or `REQUEST_LIMIT` has passed.
    pub fn wait<T>(&self, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
        let answer = self.runtime.block_on(async { tokio::time::timeout(REQUEST_LIMIT, request).await });
        answer.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())))
    }

    /// Lists the objects of one kind. An object from a newer release must not hide the others, so it is left out with a
    /// warning. A cluster may lack the CRDs of rollouts, and then has no rollouts.
    pub fn list<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(&self) -> Result<Vec<K>> {
        let all = ListParams::default();
        let guards = match self.wait(self.api::<K>().list(&all)) {
            Ok(list) => return Ok(list.items),
            // Reading each object by itself takes much longer, so that is done only if one of them cannot be read.
            Err(kube::Error::SerdeError(_)) => self.wait(self.api::<DeserializeGuard<K>>().list(&all))?,
            Err(error) if cluster::code(&error) != Some(404) => return Err(error.into()),
            Err(_) if cluster::CORE_KINDS.contains(&&*K::kind(&())) => {
                return Err(Failure::Failed(format!("defib is not installed in this cluster; {INSTALL_HINT}")));
            }
            Err(_) => return Ok(Vec::new()),
        };
        let skip = |why: &_| warn(&format!("a {} cannot be read, and is left out: {why}", K::kind(&())));
        Ok(guards.into_iter().filter_map(|guard| guard.0.inspect_err(skip).ok()).collect())
    }

    /// Every node's `NodeRecovery`, or only that of the node that `--node` names.
    pub fn recoveries(&self) -> Result<Vec<NodeRecovery>> {
        self.per_node()
    }

    /// The same, read as `K`.
    pub(super) fn per_node<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(&self) -> Result<Vec<K>> {
        let Some(node) = &self.node else { return self.list() };
        let recovery = self.wait(self.api().get_opt(node))?;
        recovery.map(|recovery| vec![recovery]).ok_or_else(|| {
            Failure::BadInput(format!("no agent runs on a node named {node}; `kubectl get noderecoveries` lists them"))
        })
    }

    /// The names of the nodes that match a label selector.
    pub fn nodes_matching(&self, selector: &str) -> Result<BTreeSet<String>> {
        let nodes = self.wait(self.api::<Node>().list_metadata(&ListParams::default().labels(selector)))?;
        Ok(nodes.iter().map(ResourceExt::name_any).collect())
    }

    /// Says so if no reconciler leads. A user who may not read the lease is told nothing.
    pub(super) fn missing_leader(&self) -> Option<String> {
        let namespace = &self.namespace;
        let has_leader = self.wait(defib_reconciler::has_leader(&self.client, namespace)).unwrap_or(true);
        (!has_leader).then(|| {
            format!(
                "no reconciler leads in the namespace {namespace}, so nothing is quarantined, repaired or released; see \
                 `kubectl -n {namespace} logs deploy/defib-reconciler`"
            )
        })
    }

    pub(super) fn named<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Option<K>> {
        Ok(if is_object_name(name) { self.wait(self.api().get_opt(name))? } else { None })
    }

    /// The `RecoveryApproval`s and the approvals written in `plans`, oldest first.
    pub fn approvals(&self, plans: &[GPURecoveryPlan]) -> Result<Vec<Approval>> {
        let resources = self.list::<RecoveryApproval>()?;
        let mut approvals: Vec<_> =
            resources.iter().map(Approval::of_resource).chain(plans.iter().flat_map(Approval::of_plan)).collect();
        approvals.sort_by_key(|approval| (approval.status.first_seen_at.is_none(), approval.status.first_seen_at));
        Ok(approvals)
    }
}

/// Any other character in a name could change the path of a request.
pub(super) fn is_object_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

/// The hold's spec, with `expiresAt` set to when it was released.
pub(super) fn as_ended(hold: RecoveryRequest) -> RequestSpec {
    let mut conditions = hold.status.iter().flat_map(|status| &status.conditions);
    let released_at =
        conditions.find(|condition| condition.reason == "Released").map(|released| released.last_transition_time);
    RequestSpec { expires_at: released_at.or(hold.spec.expires_at), ..hold.spec }
}

impl Client for Cluster {
    fn now(&self) -> Result<Timestamp> {
        // Any answer from the API server sets `clock` to the server's time.
        self.wait(self.client.apiserver_version())?;
        Ok(clock::now())
    }

    fn events(&self) -> Result<Vec<RecoveryEvent>> {
        super::events::list(self)
    }

    fn follow_events(&self, take: &mut dyn FnMut(Vec<RecoveryEvent>) -> Result) -> Result {
        super::events::follow(self, take)
    }

    fn has_node(&self, name: &str) -> Result<bool> {
        let name = name.to_lowercase();
        Ok(is_object_name(&name) && self.wait(self.api::<NodeRecovery>().get_metadata_opt(&name))?.is_some())
    }

    fn add_stack(&self, snapshot: &mut Snapshot) -> Result {
        let deployed = super::components::deployed(self)?;
        snapshot.components = super::components::readiness(&deployed);
        let drift = super::stack_drift::find(self, deployed, snapshot)?;
        snapshot.problems.extend(drift.into_iter().map(|message| Problem { area: Area::Cluster, message }));
        Ok(())
    }

    fn message_templates(&self) -> Result<Vec<Vec<MessageTemplate>>> {
        let statuses = self.recoveries()?.into_iter().filter_map(|recovery| recovery.status);
        Ok(statuses.map(|status| status.message_templates).collect())
    }

    fn history(&self, scope: HistoryScope) -> Result<Vec<HistoryRecord>> {
        super::history::list(self, scope)
    }

    fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot = merge(self.recoveries()?);
        let plans = self.list::<GPURecoveryPlan>()?;
        let now = clock::now();
        let summary = |plan: &GPURecoveryPlan| {
            let status = plan.status.clone().unwrap_or_default();
            PlanSummary {
                name: plan.name_any(),
                matched_devices: status.matched_devices as usize,
                messages: status.messages,
            }
        };
        snapshot.plans = plans.iter().map(summary).collect();
        snapshot.rollouts = self.all_rollouts()?;
        let report = |approval: Approval| {
            // The reconciler's status says whether the approval has work, and the spec says whether it was revoked or
            // has expired.
            let has_work =
                approval.status.state.as_ref().is_none_or(|state| *state == ApprovalState::Active.to_string());
            ApprovalReport { state: approval.state(has_work, now), approval }
        };
        snapshot.approvals = self.approvals(&plans)?.into_iter().map(report).collect();
        for request in self.list::<RecoveryRequest>()? {
            let spec = &request.spec;
            if spec.action != RequestAction::Hold || self.node.as_ref().is_some_and(|node| !spec.is_for(node)) {
                continue;
            }
            if spec.has_ended(now) {
                snapshot.ended_holds.push(as_ended(request))
            } else {
                snapshot.holds.push(request.spec)
            }
        }
        if let Some(message) = self.missing_leader() {
            snapshot.problems.insert(0, Problem { area: Area::Cluster, message });
        }
        if self.node.is_none() {
            let without_agent = defib_reconciler::nodes_without_agent(&self.client, &self.namespace);
            snapshot.nodes_without_agent = self.wait(without_agent).unwrap_or_default();
        }
        if self.wait(defib_reconciler::uninstall::is_stopped(&self.client, &self.namespace)).unwrap_or(false) {
            let message =
                "`defib uninstall` has stopped the reconciler; `defib uninstall --undo` starts it again".into();
            snapshot.problems.push(Problem { area: Area::Cluster, message });
        }
        Ok(snapshot)
    }

    fn watch(&self, nodes: &[String]) -> Result<Box<dyn Watch + '_>> {
        Ok(Box::new(Poll { cluster: self, nodes: nodes.into(), has_polled: false, releasing_since: None }))
    }

    fn send(&self, command: Command) -> Result<Receipt> {
        match command {
            Command::Approve { terms, dry_run } => self.approve(terms, dry_run),
            Command::Revoke { approval_id } => self.revoke(&approval_id),
            Command::Request(request) => self.request(request),
            Command::ReleaseHolds => self.release_holds(),
            Command::Steer { kind, name, steering } => self.steer(kind, &name, steering),
        }
    }

    fn rollouts(&self, name: &str) -> Result<Vec<Rollout>> {
        self.rollouts_named(name)
    }

    fn cluster(&self) -> Option<&Cluster> {
        Some(self)
    }
}

/// Polls in place of a Kubernetes watch. A person follows a few nodes for a few minutes, and polling survives what
/// would break a watch.
struct Poll<'a> {
    cluster: &'a Cluster,
    nodes: Vec<String>,
    has_polled: bool,
    releasing_since: Option<Instant>,
}

impl Watch for Poll<'_> {
    fn next(&mut self) -> Result<Snapshot> {
        if self.has_polled {
            std::thread::sleep(POLL * self.nodes.len().clamp(1, 25) as u32);
        }
        self.has_polled = true;
        let api = self.cluster.api::<NodeRecovery>();
        let recoveries =
            self.nodes.iter().map(|node| self.cluster.wait(api.get(node))).collect::<kube::Result<Vec<_>>>()?;
        if recoveries.iter().any(|recovery| recovery.status.is_none()) {
            return Err(Failure::Failed("a node's agent has not reported".into()));
        }
        let mut snapshot = merge(recoveries);
        let now = Instant::now();
        self.releasing_since = if snapshot.releasing { self.releasing_since.or(Some(now)) } else { None };
        if self.releasing_since.is_some_and(|since| since.elapsed() > RELEASE_LIMIT) {
            warn("the node is still fenced; is the reconciler running?");
            snapshot.releasing = false;
        }
        Ok(snapshot)
    }
}

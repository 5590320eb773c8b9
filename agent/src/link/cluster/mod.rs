//! The agent's end of its `NodeRecovery`, and of the history of its cards.

mod history_writer;
mod projection;
mod status_writer;

use std::{
    path::Path,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Context;
use defib_common::{
    cluster,
    document::{Documents, Problem},
    resources::{Decision, HistoryRecord, NamedPolicy, NodeSpec, NodeStatus},
    socket::{self, Area, Snapshot},
};
use jiff::Timestamp;
use tokio::sync::{mpsc::UnboundedSender, watch};

pub use self::projection::Identity;
use self::{
    history_writer::{HistoryQueue, HistoryWriter},
    status_writer::{ClusterState, Request, StatusWriter},
};
use super::{EmptyFiles, Link, ToleratedFiles};
use crate::{
    detect::Signatures,
    grant::GrantStore,
    hooks::Hooks,
    host::Wake,
    journal::{Journal, Opened},
    threads,
};

/// The agent's thread waits for a claim, so this is also how long an API server can delay detection.
const CLAIM_LIMIT: Duration = Duration::from_secs(5);
/// How long a stopping agent waits for its last status to be written.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

pub struct ClusterLink {
    identity: Identity,
    hooks: Hooks,
    signatures: Option<Arc<Signatures>>,
    /// `cluster.json`, which holds `cached_spec`.
    journal: Journal<NodeSpec>,
    /// The last spec without its decisions, so that an agent that starts with the API server away knows its plans.
    cached_spec: NodeSpec,
    requests: UnboundedSender<Request>,
    state: watch::Receiver<ClusterState>,
    last_sent: Option<NodeStatus>,
    /// When the next heartbeat is due, on the host's steady clock.
    next_heartbeat: Duration,
    history: HistoryQueue,
    /// Held here until their task is started.
    writers: Option<(StatusWriter, HistoryWriter)>,
}

impl ClusterLink {
    pub fn new(identity: Identity, opened: Opened<NodeSpec>, wake: Wake) -> Self {
        let is_state_new = opened.state.uid.is_empty();
        let (history_writer, history) = HistoryWriter::new(&identity.node_name, wake.clone());
        let (status_writer, requests, state) = StatusWriter::new(&identity.node_name, is_state_new, wake);
        Self {
            identity,
            hooks: Hooks::default(),
            signatures: None,
            journal: opened.journal,
            cached_spec: opened.state,
            requests,
            state,
            last_sent: None,
            next_heartbeat: Duration::ZERO,
            history,
            writers: Some((status_writer, history_writer)),
        }
    }

    /// Starts the writers. Fails if the cluster refuses the agent, but not if the cluster cannot be reached:
    /// detection must go on.
    pub async fn connect(&mut self) -> anyhow::Result<()> {
        let config = kube::Config::infer().await.ok();
        let config = config.context("there is no cluster to join: set KUBECONFIG, or run with --standalone")?;
        let client = cluster::client(config).context("cannot use the kubeconfig")?;
        let rights = [
            ("get list watch create", "noderecoveries.defib.dev", None),
            ("patch", "noderecoveries.defib.dev/status", None),
        ];
        let preflight = cluster::preflight(&client, &["NodeRecovery"], &rights);
        // The outer two results are a timeout and a failed request, which do not stop the agent.
        if let Ok(Ok(Err(refusal))) = tokio::time::timeout(CLAIM_LIMIT, preflight).await {
            anyhow::bail!(refusal);
        }
        tokio::spawn(self.writers(client));
        Ok(())
    }

    /// Returns the task that talks to the API server. The task ends when the link is dropped.
    pub fn writers(&mut self, client: kube::Client) -> impl Future<Output = ()> + use<> {
        let writers = self.writers.take();
        async move {
            if let Some((status_writer, history_writer)) = writers {
                futures::future::join(status_writer.run(client.clone()), history_writer.run(client)).await;
            }
        }
    }
}

impl Link for ClusterLink {
    fn configure(
        &mut self,
        folder: &Path,
        empty_files: EmptyFiles,
        _: &NodeStatus,
        _: Timestamp,
    ) -> Result<ToleratedFiles, Vec<Problem>> {
        let mut documents = Documents::signatures_only();
        // In a cluster the folder is optional.
        if folder.exists() {
            documents.read_folder(folder);
        }
        let hooks = Hooks::find(&folder.join("hooks"), &mut documents.problems);
        if empty_files == EmptyFiles::Refuse {
            documents.problems.append(&mut documents.empty_files);
        }
        if !documents.problems.is_empty() {
            return Err(documents.problems);
        }
        self.signatures = Some(Arc::new(Signatures::with_site_rules(&documents)?));
        self.hooks = if self.identity.dry_run { Hooks::default() } else { hooks };
        Ok(documents.empty_files)
    }

    fn hooks(&self) -> &Hooks {
        &self.hooks
    }

    fn loaded_signatures(&self) -> Option<Arc<Signatures>> {
        self.signatures.clone()
    }

    fn policies(&self) -> Vec<NamedPolicy> {
        self.cached_spec.policies.clone()
    }

    fn decide(&mut self, _: &NodeStatus, _: Timestamp) -> NodeSpec {
        let Some(spec) = self.state.borrow().spec.clone() else { return self.cached_spec.clone() };
        self.cached_spec = NodeSpec { decisions: Vec::new(), allowed_attempts: Vec::new(), ..spec.clone() };
        // The file is only a cache. If the folder cannot be written, the engine's own journal will report that.
        self.journal.save(&self.cached_spec);
        spec
    }

    /// The heartbeat comes from the agent's own thread, so that it stops when that thread hangs.
    fn report(&mut self, status: NodeStatus, now: Timestamp, clock: Duration) -> Snapshot {
        let heartbeat = &mut self.identity.heartbeat;
        if heartbeat.period_seconds > 0 && clock >= self.next_heartbeat {
            heartbeat.sent_at = Some(now);
            self.next_heartbeat = clock + Duration::from_secs(heartbeat.period_seconds.into());
            self.last_sent = None;
        }
        if self.last_sent.as_ref() != Some(&status) {
            // The status writer lives as long as the agent.
            drop(self.requests.send(Request::Publish(self.identity.project(status.clone()))));
            self.last_sent = Some(status.clone());
        }
        let problem = self.state.borrow().error.clone().map(|message| socket::Problem { area: Area::Cluster, message });
        let node_name = self.identity.node_name.clone();
        Snapshot {
            node_name,
            status,
            hooks: self.hooks.names(),
            problems: problem.into_iter().collect(),
            ..Snapshot::default()
        }
    }

    fn store_history(&mut self, records: &[HistoryRecord]) -> Vec<String> {
        self.history.store(records)
    }

    fn lost_state(&self) -> Option<String> {
        self.state.borrow().lost_state.clone()
    }

    fn wind_down(&mut self) -> bool {
        let (done, written) = mpsc::channel();
        drop(self.requests.send(Request::Flush(done)));
        // Whether or not the write lands in time, the journal has the state for the next start.
        let _ = threads::receive(&written, FLUSH_LIMIT);
        true
    }
}

impl GrantStore for ClusterLink {
    fn compare_and_claim(&mut self, decision: &Decision, status: &NodeStatus) -> Result<(), String> {
        // If the answer is lost the claim may yet land, and the next status must be sent to take it back.
        self.last_sent = None;
        let (answer, answered) = mpsc::channel();
        let status = self.identity.project(status.clone());
        drop(self.requests.send(Request::Claim { decision: decision.clone().into(), status, answer }));
        threads::receive(&answered, CLAIM_LIMIT).unwrap_or_else(|_| Err("the API server did not answer in time".into()))
    }
}

//! The one task that reads and writes the `NodeRecovery`. With a single writer, an older status cannot overwrite a claim.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use defib_common::{
    clock, cluster,
    resources::{Conditions, Decision, Detector, NodeRecovery, NodeSpec, NodeStatus, StateReason},
};
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::PostParams,
    runtime::{WatchStreamExt, watcher},
};
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
        watch,
    },
    time::Instant,
};

use super::projection::{RECONCILED, lost_state, urgent_part};
use crate::host::Wake;

const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How long a change that only people read waits for others to join it. A repair has a dozen steps, and a write for each
/// would also get in the way of the gate's own.
const BATCH_DELAY: Duration = Duration::from_secs(1);
/// Each conflict means that the gate has written, which it does a few times a repair.
const MAX_CONFLICTS: usize = 5;

/// What the agent's thread asks of the status writer.
pub enum Request {
    /// Replaces the status that is to be written.
    Publish(NodeStatus),
    /// Writes `status` at once, provided that `decision` still stands.
    Claim { decision: Box<Decision>, status: NodeStatus, answer: mpsc::Sender<Result<(), String>> },
    /// Answered once the requests before it have been tried.
    Flush(mpsc::Sender<()>),
}

/// What the status writer has learnt from the API server, for the agent's thread to read.
#[derive(Clone, Default, PartialEq)]
pub struct ClusterState {
    /// Absent until the reconciler has written a spec that carries this `NodeRecovery`'s own UID.
    pub spec: Option<NodeSpec>,
    pub error: Option<String>,
    /// Describes an event that an earlier agent reported and that this agent has no record of. No status is written
    /// until this agent has raised an event for the loss.
    pub lost_state: Option<String>,
}

pub struct StatusWriter {
    name: String,
    wake: Wake,
    requests: UnboundedReceiver<Request>,
    state: watch::Sender<ClusterState>,
    /// The node's `NodeRecovery` as last seen.
    object: Option<Arc<NodeRecovery>>,
    /// The status that the API server should have.
    wanted: Option<NodeStatus>,
    /// When `wanted` must be written, however little has changed.
    due: Option<Instant>,
    /// Set from a start with no cached spec until the first status is written.
    is_state_new: bool,
    error: Option<String>,
}

fn with_uid_and_conditions(status: &NodeStatus, object: &NodeRecovery) -> NodeStatus {
    let earlier = object.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let conditions = Conditions { earlier, generation: object.metadata.generation, now: clock::now() };
    let ready = match status.detectors.iter().find_map(Detector::error) {
        Some(error) => conditions.of("Ready", false, "DetectorDown", error),
        None => conditions.of("Ready", true, "Watching", "all detectors work"),
    };
    let reconciled = match status.open_events().find(|event| event.state_reason == StateReason::AwaitingGate) {
        Some(event) => conditions.of(RECONCILED, false, "NoAnswer", format!("no reconciler has answered {}", event.id)),
        None => conditions.of(RECONCILED, true, "Answered", "no event waits for a reconciler"),
    };
    NodeStatus { uid: object.uid(), conditions: vec![ready, reconciled], ..status.clone() }
}

impl StatusWriter {
    pub fn new(
        name: &str,
        is_state_new: bool,
        wake: Wake,
    ) -> (Self, UnboundedSender<Request>, watch::Receiver<ClusterState>) {
        let (request_sender, requests) = unbounded_channel();
        let (state, state_receiver) = watch::channel(ClusterState::default());
        let writer = Self {
            name: name.into(),
            wake,
            requests,
            state,
            object: None,
            wanted: None,
            due: None,
            is_state_new,
            error: None,
        };
        (writer, request_sender, state_receiver)
    }

    pub async fn run(mut self, client: Client) {
        let api = Api::<NodeRecovery>::all(client);
        let this_node_only = cluster::watch_config().fields(&format!("metadata.name={}", self.name));
        let mut changes = watcher(api.clone(), this_node_only).default_backoff().boxed();
        let mut flushes = Vec::new();
        let mut is_listed = false;
        loop {
            let mut request = None;
            let wake_at = if self.error.is_some() { Some(Instant::now() + RETRY_DELAY) } else { self.due };
            tokio::select! {
                biased;
                first = self.requests.recv() => match first {
                    Some(first) => request = Some(first),
                    None => return,
                },
                Some(change) = changes.next() => match change {
                    Ok(watcher::Event::Apply(object)) => self.adopt(object),
                    Ok(watcher::Event::Delete(_)) => self.object = None,
                    Ok(watcher::Event::Init) => {
                        self.object = None;
                        is_listed = false;
                    }
                    Ok(watcher::Event::InitApply(object)) => {
                        self.adopt(object);
                        is_listed = true;
                    }
                    Ok(watcher::Event::InitDone) if is_listed => {}
                    // The object may have gone since this task last read it, and no `Delete` follows an empty list.
                    Ok(watcher::Event::InitDone) => self.object = None,
                    // The read that follows finds out what is wrong, or fills the gap.
                    Err(error) if self.error.is_none() => {
                        let why = format!("the watch is broken, and will be tried again: {}", cluster::explain_watch(&error));
                        tracing::warn!("{why}");
                        self.error = Some(why);
                    }
                    Err(_) => {}
                },
                () = tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
            while let Some(next) = request.take().or_else(|| self.requests.try_recv().ok()) {
                match next {
                    Request::Publish(status) => self.wanted = Some(status),
                    Request::Claim { decision, status, answer } => {
                        drop(answer.send(self.claim(&api, &decision, status).await))
                    }
                    Request::Flush(done) => {
                        self.due = Some(Instant::now());
                        flushes.push(done);
                    }
                }
            }
            self.error = self.publish(&api).await.err().map(|error| cluster::explain(&error));
            let has_published = self.error.is_none() && self.wanted.is_some() && self.lost_state().is_none();
            if has_published {
                self.is_state_new = false;
            }
            self.share_state();
            for done in flushes.drain(..) {
                let _ = done.send(());
            }
        }
    }

    /// Keeps an object from the watch unless it is stale: the watch lags behind the answers to this task's own writes.
    fn adopt(&mut self, object: NodeRecovery) {
        if !self.object.as_ref().is_some_and(|known| cluster::is_stale(&object, &**known)) {
            self.object = Some(object.into());
        }
    }

    fn lost_state(&self) -> Option<String> {
        if !self.is_state_new {
            return None;
        }
        let earlier = self.object.as_ref()?.status.as_ref()?;
        lost_state(earlier, self.wanted.as_ref()?)
    }

    /// Updates the `ClusterState`, and wakes the agent's thread if it has changed.
    fn share_state(&self) {
        let spec = match &self.object {
            Some(object) if !self.is_state_new && object.uid().as_ref() == Some(&object.spec.uid) => {
                Some(object.spec.clone())
            }
            _ => None,
        };
        let state = ClusterState { spec, error: self.error.clone(), lost_state: self.lost_state() };
        if *self.state.borrow() != state {
            self.state.send_replace(state);
            (self.wake)();
        }
    }

    /// Reads the `NodeRecovery` from the API server, and creates it if it is not there.
    async fn fetch(&mut self, api: &Api<NodeRecovery>) -> kube::Result<Arc<NodeRecovery>> {
        let object = match cluster::with_timeout(api.get_opt(&self.name)).await? {
            Some(object) => object,
            None => {
                let empty = NodeRecovery::new(&self.name, NodeSpec::default());
                cluster::with_timeout(api.create(&PostParams::default(), &empty)).await?
            }
        };
        Ok(self.object.insert(object.into()).clone())
    }

    /// Writes `wanted` if it differs from the object's status. A change that is not urgent waits for `BATCH_DELAY`.
    async fn publish(&mut self, api: &Api<NodeRecovery>) -> kube::Result<()> {
        let mut object = match &self.object {
            Some(object) if self.error.is_none() => object.clone(),
            _ => self.fetch(api).await?,
        };
        let due = self.due.take();
        let Some(status) = self.wanted.as_ref().map(|wanted| with_uid_and_conditions(wanted, &object)) else {
            return Ok(());
        };
        if self.lost_state().is_some() {
            return Ok(());
        }
        let due = due.unwrap_or_else(|| Instant::now() + BATCH_DELAY);
        match &object.status {
            Some(written) if *written == status => return Ok(()),
            Some(written) if Instant::now() < due && urgent_part(written) == urgent_part(&status) => {
                self.due = Some(due);
                return Ok(());
            }
            _ => {}
        }
        let mut conflicts = 0;
        loop {
            match self.write(api, &object, &status).await {
                Err(error) if matches!(cluster::code(&error), Some(404 | 409)) && conflicts < MAX_CONFLICTS => {
                    conflicts += 1
                }
                result => return result,
            }
            object = self.fetch(api).await?;
        }
    }

    async fn write(&mut self, api: &Api<NodeRecovery>, object: &NodeRecovery, status: &NodeStatus) -> kube::Result<()> {
        let status = with_uid_and_conditions(status, object);
        if object.status.as_ref() != Some(&status) {
            self.object = Some(cluster::with_timeout(cluster::replace_status(api, object, &status)).await?.into());
        }
        Ok(())
    }

    /// Claims a grant by writing `status`. The write carries the resource version on which the grant was read, as does
    /// the gate's withdrawal, so only one of them can land.
    async fn claim(&mut self, api: &Api<NodeRecovery>, decision: &Decision, status: NodeStatus) -> Result<(), String> {
        let mut last_error = String::new();
        for _ in 0..MAX_CONFLICTS {
            let object = match self.object.clone() {
                Some(object) if last_error.is_empty() => object,
                _ => self.fetch(api).await.map_err(|error| cluster::explain(&error))?,
            };
            let running_attempt = |status: &NodeStatus| status.event(&decision.event_id)?.running_attempt().cloned();
            // The claim may have landed already, if the reply to its write was lost. The attempt's start time tells
            // this claim from an earlier one that was given up.
            let published_attempt = object.status.as_ref().and_then(running_attempt);
            let has_landed = published_attempt.is_some() && published_attempt == running_attempt(&status);
            if !has_landed {
                if object.metadata.deletion_timestamp.is_some() {
                    return Err("the NodeRecovery is being deleted".into());
                }
                if decision.work.as_ref().map(|work| work.uid.clone()) != object.uid()
                    || !object.spec.decisions.contains(decision)
                {
                    return Err("the decision has changed".into());
                }
                if let Err(error) = self.write(api, &object, &status).await {
                    last_error = cluster::explain(&error);
                    continue;
                }
            }
            self.wanted = Some(status);
            return Ok(());
        }
        Err(last_error)
    }
}

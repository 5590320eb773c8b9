//! The one task that talks to the API server. Being one, it cannot overwrite a claim with an older status.

use std::{sync::mpsc, time::Duration};

use defib_common::{
    clock, cluster,
    resources::{Conditions, Decision, Detector, NodeRecovery, NodeSpec, NodeStatus},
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

use super::projection::{forgotten, substance};
use crate::host::Wake;

const RETRY: Duration = Duration::from_secs(2);
/// How long a change that only people read waits for others to join it. A repair has a dozen steps, and a write for each
/// would also get in the way of the gate's own.
const GATHERING: Duration = Duration::from_secs(1);
/// Each conflict means that the gate has written, which it does a few times a repair.
const MAX_CONFLICTS: usize = 5;

pub enum Request {
    Publish(NodeStatus),
    Claim {
        decision: Box<Decision>,
        status: NodeStatus,
        answer: mpsc::Sender<Result<(), String>>,
    },
    /// Answered once the requests before it have been tried.
    Flush(mpsc::Sender<()>),
}

#[derive(Clone, Default, PartialEq)]
pub struct ClusterState {
    /// Absent until the reconciler has written one for this very object.
    pub spec: Option<NodeSpec>,
    pub error: Option<String>,
    /// What an earlier agent had reported, and this one knows nothing of. No status is written until it does.
    pub forgotten: Option<String>,
}

pub struct StatusWriter {
    name: String,
    wake: Wake,
    requests: UnboundedReceiver<Request>,
    state: watch::Sender<ClusterState>,
    object: Option<NodeRecovery>,
    wanted: Option<NodeStatus>,
    /// When what is wanted must be written, however little has changed.
    due: Option<Instant>,
    /// Set from a start with no state until the first status is written.
    is_newcomer: bool,
    error: Option<String>,
}

fn completed(status: &NodeStatus, object: &NodeRecovery) -> NodeStatus {
    let earlier = object.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let conditions = Conditions { earlier, generation: object.metadata.generation, now: clock::now() };
    let ready = match status.detectors.iter().find_map(Detector::error) {
        Some(error) => conditions.of("Ready", false, "DetectorDown", error),
        None => conditions.of("Ready", true, "Watching", "all detectors work"),
    };
    NodeStatus { uid: object.uid(), conditions: vec![ready], ..status.clone() }
}

impl StatusWriter {
    pub fn new(
        name: &str,
        is_newcomer: bool,
        wake: Wake,
    ) -> (Self, UnboundedSender<Request>, watch::Receiver<ClusterState>) {
        let ((sender, requests), (state, receiver)) = (unbounded_channel(), watch::channel(ClusterState::default()));
        (
            Self {
                name: name.into(),
                wake,
                requests,
                state,
                object: None,
                wanted: None,
                due: None,
                is_newcomer,
                error: None,
            },
            sender,
            receiver,
        )
    }

    pub async fn run(mut self, client: Client) {
        let api = Api::<NodeRecovery>::all(client);
        let own = cluster::watch_config().fields(&format!("metadata.name={}", self.name));
        let mut changes = watcher(api.clone(), own).default_backoff().boxed();
        let mut flushes = Vec::new();
        loop {
            let mut request = None;
            let wake = if self.error.is_some() { Some(Instant::now() + RETRY) } else { self.due };
            tokio::select! {
                biased;
                first = self.requests.recv() => match first {
                    Some(first) => request = Some(first),
                    None => return,
                },
                Some(change) = changes.next() => match change {
                    Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => self.adopt(object),
                    // A fresh list may be empty, and then says nothing more.
                    Ok(watcher::Event::Delete(_) | watcher::Event::Init) => self.object = None,
                    Ok(watcher::Event::InitDone) => {}
                    // The read that follows finds out what is wrong, or fills the gap.
                    Err(error) if self.error.is_none() => {
                        let why = format!("the watch is broken, and will be tried again: {}", cluster::explain_watch(&error));
                        tracing::warn!("{why}");
                        self.error = Some(why);
                    }
                    Err(_) => {}
                },
                () = tokio::time::sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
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
            self.is_newcomer &= self.error.is_some() || self.wanted.is_none() || self.forgotten().is_some();
            self.share_state();
            flushes.drain(..).for_each(|done| _ = done.send(()));
        }
    }

    /// The watch lags behind the answers to this task's own writes.
    fn adopt(&mut self, object: NodeRecovery) {
        if !self.object.as_ref().is_some_and(|known| cluster::is_stale(&object, known)) {
            self.object = Some(object);
        }
    }

    fn forgotten(&self) -> Option<String> {
        forgotten(self.object.as_ref().filter(|_| self.is_newcomer)?.status.as_ref()?, self.wanted.as_ref()?)
    }

    fn share_state(&self) {
        let spec = self
            .object
            .as_ref()
            .filter(|object| !self.is_newcomer && object.uid().as_ref() == Some(&object.spec.uid))
            .map(|object| object.spec.clone());
        let state = ClusterState { spec, error: self.error.clone(), forgotten: self.forgotten() };
        if self.state.send_replace(state.clone()) != state {
            (self.wake)();
        }
    }

    /// The object as it is now, created if it is not there.
    async fn fetch(&mut self, api: &Api<NodeRecovery>) -> kube::Result<NodeRecovery> {
        let object = match cluster::in_time(api.get_opt(&self.name)).await? {
            Some(object) => object,
            None => {
                cluster::in_time(
                    api.create(&PostParams::default(), &NodeRecovery::new(&self.name, NodeSpec::default())),
                )
                .await?
            }
        };
        Ok(self.object.insert(object).clone())
    }

    async fn publish(&mut self, api: &Api<NodeRecovery>) -> kube::Result<()> {
        let mut object = match self.object.clone().filter(|_| self.error.is_none()) {
            Some(object) => object,
            None => self.fetch(api).await?,
        };
        let due = self.due.take();
        let Some(status) = self.wanted.as_ref().map(|wanted| completed(wanted, &object)) else { return Ok(()) };
        if self.forgotten().is_some() {
            return Ok(());
        }
        let due = due.unwrap_or_else(|| Instant::now() + GATHERING);
        match &object.status {
            Some(written) if *written == status => return Ok(()),
            Some(written) if Instant::now() < due && substance(written) == substance(&status) => {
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
        let status = completed(status, object);
        if object.status.as_ref() != Some(&status) {
            self.object = Some(cluster::in_time(cluster::replace_status(api, object, &status)).await?);
        }
        Ok(())
    }

    /// The write carries the version on which the grant was read, as does the gate's withdrawal: only one can land.
    async fn claim(&mut self, api: &Api<NodeRecovery>, decision: &Decision, status: NodeStatus) -> Result<(), String> {
        let mut last_error = String::new();
        for _ in 0..MAX_CONFLICTS {
            let object = match self.object.clone() {
                Some(object) if last_error.is_empty() => object,
                _ => self.fetch(api).await.map_err(|error| cluster::explain(&error))?,
            };
            let running = |status: &NodeStatus| status.event(&decision.event_id)?.running_attempt().cloned();
            // After a lost reply. The attempt's start time tells this claim from an earlier one that was given up.
            let has_landed =
                object.status.as_ref().and_then(running).is_some_and(|found| Some(found) == running(&status));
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

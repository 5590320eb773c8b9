//! The task that adds this node's records to the cluster's `DeviceHistory` objects. It is apart from the status writer,
//! so that a history that cannot be written holds up no repair.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    backoff, cluster, history,
    resources::{DeviceHistory, HistoryRecord, HistorySpec},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::sync::watch;

use crate::host::Wake;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The agent's end of the task.
pub struct HistoryQueue {
    unsent: watch::Sender<Vec<HistoryRecord>>,
    written: watch::Receiver<Vec<String>>,
}

pub struct HistoryWriter {
    node_name: String,
    unsent: watch::Receiver<Vec<HistoryRecord>>,
    /// The ids of the records in `unsent` that have been written.
    written: watch::Sender<Vec<String>>,
    wake: Wake,
}

impl HistoryQueue {
    /// As `Link::store_history`.
    pub fn store(&self, records: &[HistoryRecord]) -> Vec<String> {
        if *self.unsent.borrow() != records {
            self.unsent.send_replace(records.into());
        }
        self.written.borrow().clone()
    }
}

impl HistoryWriter {
    pub fn new(node_name: &str, wake: Wake) -> (Self, HistoryQueue) {
        let (unsent_sender, unsent) = watch::channel(Vec::new());
        let (written, written_receiver) = watch::channel(Vec::new());
        (
            Self { node_name: node_name.into(), unsent, written, wake },
            HistoryQueue { unsent: unsent_sender, written: written_receiver },
        )
    }

    /// Ends when the queue is dropped.
    pub async fn run(mut self, client: Client) {
        let api = Api::all(client);
        let mut failures = 0;
        loop {
            let changed = match self.write_unsent(&api).await {
                Ok(()) => {
                    failures = 0;
                    self.unsent.changed().await
                }
                Err(error) => {
                    if failures == 0 {
                        let hint = "if this lasts, apply the chart's CRDs and roles";
                        tracing::warn!("the history waits to be written: {}; {hint}", cluster::explain(&error));
                    }
                    let pause = backoff(Duration::from_secs(1), failures, LONGEST_PAUSE);
                    failures = failures.saturating_add(1);
                    tokio::time::timeout(pause, self.unsent.changed()).await.unwrap_or(Ok(()))
                }
            };
            if changed.is_err() {
                return;
            }
        }
    }

    /// Makes one write for each card that has new records. Tries them all, and returns the first error.
    async fn write_unsent(&mut self, api: &Api<DeviceHistory>) -> kube::Result<()> {
        let unsent = self.unsent.borrow_and_update().clone();
        self.written.send_modify(|written| written.retain(|id| unsent.iter().any(|record| record.id == *id)));
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for record in unsent.into_iter().filter(|record| !self.written.borrow().contains(&record.id)) {
            by_object.entry(history::object_name(&record)).or_default().push(record);
        }
        let mut result = Ok(());
        for (name, records) in by_object {
            let written = cluster::with_timeout(self.write(api, &name, &records)).await;
            if written.is_ok() {
                self.written.send_modify(|written| written.extend(records.into_iter().map(|record| record.id)));
                (self.wake)();
            }
            result = result.and(written);
        }
        result
    }

    async fn write(&self, api: &Api<DeviceHistory>, name: &str, records: &[HistoryRecord]) -> kube::Result<()> {
        let mut object = api.get_opt(name).await?.unwrap_or_else(|| DeviceHistory::new(name, HistorySpec::default()));
        history::add_to_object(&mut object, &self.node_name, records);
        let Some(version) = &object.metadata.resource_version else {
            return api.create(&PostParams::default(), &object).await.map(drop);
        };
        // A patch leaves the other nodes' records exactly as they are, even those of a newer release.
        let patch = json!({
            "metadata": { "resourceVersion": version, "labels": object.metadata.labels },
            "spec": { "nodes": { &self.node_name: object.spec.nodes.get(&self.node_name) } },
        });
        api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }
}

//! Lists and watches a cluster's events, without the cost of reading its devices.

use defib_common::{
    cluster,
    resources::{NodeRecovery, RecoveryEvent},
};
use futures::StreamExt;
use kube::{
    Resource,
    core::{DeserializeGuard, ObjectMeta},
    runtime::{WatchStreamExt, watcher},
};
use serde::Deserialize;

use super::Cluster;
use crate::failure::{Result, warn};

/// A `NodeRecovery`, of which only the events are read.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = NodeRecovery)]
struct NodeEvents {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    events: Vec<RecoveryEvent>,
}

impl NodeEvents {
    /// An agent is believed only about its own node.
    fn into_events(self) -> impl Iterator<Item = RecoveryEvent> {
        let name = self.metadata.name.unwrap_or_default();
        self.status.events.into_iter().map(move |event| RecoveryEvent { node_name: name.clone(), ..event })
    }
}

pub fn list(cluster: &Cluster) -> Result<Vec<RecoveryEvent>> {
    let mut events: Vec<_> = cluster.per_node::<NodeEvents>()?.into_iter().flat_map(NodeEvents::into_events).collect();
    events.sort_by_key(|event| event.detected_at);
    Ok(events)
}

pub fn follow(cluster: &Cluster, take: &mut dyn FnMut(Vec<RecoveryEvent>) -> Result) -> Result {
    let mut config = cluster::watch_config();
    config.field_selector = cluster.node.as_ref().map(|node| format!("metadata.name={node}"));
    let mut changes =
        watcher(cluster.api::<DeserializeGuard<NodeEvents>>(), config).default_backoff().applied_objects().boxed();
    let mut is_broken = false;
    while let Some(change) = cluster.runtime.block_on(changes.next()) {
        match change {
            Ok(DeserializeGuard(node)) => {
                is_broken = false;
                take(node.into_iter().flat_map(NodeEvents::into_events).collect())?;
            }
            Err(error) if !is_broken => {
                is_broken = true;
                warn(&format!("the watch is broken, and will be tried again: {}", cluster::explain_watch(&error)));
            }
            Err(_) => {}
        }
    }
    Ok(())
}

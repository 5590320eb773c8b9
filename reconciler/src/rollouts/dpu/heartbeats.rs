//! Tells the Node of a card's new system from one that its erased system has left behind.
//!
//! The erased system's Node stays Ready for a while, and may have a boot ID that no reconciler saw before the install.
//! But only a running kubelet sends heartbeats, so a Node that changes after the erasure is the new system's. No clocks
//! are compared, since a card's clock is often wrong.

use std::collections::HashMap;

use defib_common::{cluster, resources::EventId};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use kube::Api;
use tokio::sync::Mutex;

use super::cluster::Link;
use crate::rollouts::fleet::is_ready;

/// An install, as its event's id and its attempt's number.
pub type Install = (EventId, u32);

/// What a kubelet last wrote to its Node. A kubelet writes at each change, and by default every 5 minutes without one.
#[derive(PartialEq)]
struct Heartbeat {
    boot_id: Option<String>,
    time: Option<Time>,
}

impl Heartbeat {
    fn of(node: &Node) -> Option<Self> {
        let status = node.status.as_ref()?;
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")?;
        let boot_id = status.node_info.as_ref().map(|info| info.boot_id.clone());
        Some(Self { boot_id, time: ready.last_heartbeat_time.clone() })
    }
}

/// The heartbeat that each card's Node had when this reconciler first found the card erased, by the card's name. It
/// outlasts a lost connection to the card's cluster.
#[derive(Default)]
pub struct Heartbeats(Mutex<HashMap<String, (Install, Option<Heartbeat>)>>);

impl Heartbeats {
    /// Notes the card's last heartbeat, once for each install. Call this only after `install` has erased the card.
    pub async fn note_erasure(&self, link: &Link, card: &str, install: &Install) -> Result<(), String> {
        let mut at_erasure = self.0.lock().await;
        if at_erasure.get(card).is_none_or(|(noted, _)| noted != install) {
            let heartbeat = read_node(link, card).await?.as_ref().and_then(Heartbeat::of);
            at_erasure.insert(card.into(), (install.clone(), heartbeat));
        }
        Ok(())
    }

    /// Fails unless the card's Node is Ready by a heartbeat from after `note_erasure`.
    pub async fn require_new(&self, link: &Link, card: &str, install: &Install) -> Result<(), String> {
        let latest = read_node(link, card).await?.filter(is_ready).as_ref().and_then(Heartbeat::of);
        match self.0.lock().await.get(card) {
            Some((noted, old)) if noted == install && latest.is_some() && latest != *old => Ok(()),
            _ => Err("its Node has sent no heartbeat since the install".into()),
        }
    }
}

/// Asks the API server, since the cache may lag and holds no heartbeats.
async fn read_node(link: &Link, card: &str) -> Result<Option<Node>, String> {
    let node = cluster::with_timeout(Api::<Node>::all(link.client.clone()).get_opt(card)).await;
    node.map_err(|error| format!("its Node cannot be read: {}", cluster::explain(&error)))
}

//! The cluster that the DPUs join, and the kubeadm and the kubelet that each card runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::prelude::*;
use serde_json::json;

use crate::{
    Fleet,
    api::Object,
    world::{State, World},
};

/// The store keeps this cluster's kinds beside the hosts' cluster's, under this prefix.
pub const PREFIX: &str = "dpu-cluster/";
pub const SECRETS: &str = "dpu-cluster/secrets";
pub const NODES: &str = "dpu-cluster/nodes";
/// As the script on the card has it.
const JOIN_INTERVAL: Duration = Duration::from_secs(5);
/// The kubelet's default `nodeStatusReportFrequency`.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(300);

/// What one card's bf.cfg tells it to join with.
struct Joiner {
    name: String,
    token_id: String,
    token_secret: String,
    /// Differs for each install.
    boot_id: String,
    has_route: bool,
}

fn joiners(state: &State, node: &str) -> Vec<Joiner> {
    state.hosts[node].simulator.inspect(|machine| {
        let joiners = machine.dpus.iter().filter_map(|dpu| {
            // The files in a bf.cfg are strings of base64.
            let mut files =
                dpu.config.split('"').filter_map(|part| String::from_utf8(BASE64_STANDARD.decode(part).ok()?).ok());
            let script = files.find(|file| file.contains("kubeadm join"))?;
            let argument = |flag: &str| script.split(flag).nth(1).unwrap().split('\'').next().unwrap();
            let (id, secret) = argument("--token=").split_once('.').unwrap();
            Some(Joiner {
                name: argument("--node-name=").into(),
                token_id: id.into(),
                token_secret: secret.into(),
                boot_id: dpu.installs.to_string(),
                has_route: dpu.is_bridged,
            })
        });
        joiners.collect()
    })
}

impl Joiner {
    fn has_joined(&self, state: &State) -> bool {
        state.store.get(NODES, &self.name).is_ok_and(|node| node.value["status"]["nodeInfo"]["bootID"] == *self.boot_id)
    }

    fn has_valid_token(&self, state: &State) -> bool {
        let secret = state.store.get(SECRETS, &format!("bootstrap-token-{}", self.token_id));
        secret.is_ok_and(|secret| secret.value["stringData"]["token-secret"] == *self.token_secret)
    }
}

/// A card of the node whose present system was told to join, and has not.
pub fn card_yet_to_join(state: &State, node: &str) -> Option<String> {
    joiners(state, node).into_iter().find(|card| !card.has_joined(state)).map(|card| card.name)
}

/// Whether the object has the secret of a token that the DPU cluster accepts.
pub fn gives_token_away(state: &State, object: &Object) -> bool {
    let secrets = state.store.list(SECRETS);
    secrets
        .iter()
        .filter_map(|secret| secret.value["stringData"]["token-secret"].as_str())
        .any(|token| object.text.contains(token))
}

impl Fleet {
    pub fn run_dpu_cluster(&self) {
        let authority = BASE64_STANDARD.encode(include_str!("dpu-cluster-ca.pem"));
        let server = json!({ "server": "https://dpus.invalid:6443", "certificate-authority-data": authority });
        let kubeconfig = json!({
            "clusters": [{ "name": "dpus", "cluster": server }],
            "users": [{ "name": "admin", "user": { "token": "admin" } }],
            "contexts": [{ "name": "dpus", "context": { "cluster": "dpus", "user": "admin" } }],
            "current-context": "dpus",
        });
        let data = json!({ "admin.conf": BASE64_STANDARD.encode(kubeconfig.to_string()) });
        let secret = json!({ "metadata": { "name": "dpus" }, "data": data });
        self.world.state().store.create(&self.world, "secrets", secret).unwrap();
        self.apply("DPUCluster", "dpus", json!({ "type": "static", "kubeconfig": "dpus" }));
        for node in &self.nodes {
            tokio::spawn(run_cards(self.world.clone(), node.clone()));
        }
    }
}

async fn run_cards(world: Arc<World>, node: String) {
    let mut next_heartbeats = BTreeMap::new();
    loop {
        tokio::time::sleep(JOIN_INTERVAL).await;
        let state = &mut *world.state();
        for card in joiners(state, &node) {
            let is_due = if card.has_joined(state) {
                next_heartbeats.get(&card.name).is_none_or(|&next| world.elapsed() >= next)
            } else {
                card.has_valid_token(state)
            };
            if !card.has_route || !is_due {
                continue;
            }
            if !card.has_joined(state) {
                world.tell(state, &format!("{} joins its cluster", card.name), String::new);
                state.count("DPUs joined");
            }
            next_heartbeats.insert(card.name.clone(), world.elapsed() + HEARTBEAT_INTERVAL);
            // A card's clock need not be right.
            let time = jiff::Timestamp::UNIX_EPOCH + Duration::from_secs(world.elapsed().as_secs());
            let ready = json!([{ "type": "Ready", "status": "True", "lastHeartbeatTime": time }]);
            let status = json!({ "conditions": ready, "nodeInfo": { "bootID": card.boot_id } });
            drop(state.store.create(&world, NODES, json!({ "metadata": { "name": card.name } })));
            state.store.edit(&world, NODES, &card.name, |node| node["status"] = status);
        }
    }
}

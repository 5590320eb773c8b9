//! The bootstrap tokens with which one node's cards join a DPUCluster.
//!
//! A token lasts two hours. It is prolonged while its node is being worked on, and deleted when that work has ended.

use std::time::Duration;

use defib_common::{bootstrap::KeyShare, clock, cluster::with_timeout, resources::Join, text::fingerprint};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::time::Instant;

use super::cluster::Link;

const LIFE: SignedDuration = SignedDuration::from_hours(2);
const PROLONG_EVERY: Duration = Duration::from_secs(600);
const OWNER: &str = "defib.dev/joining";

pub struct Tokens<'a> {
    link: &'a Link,
    /// A label's value that stands for the set and the node.
    owner: String,
}

fn expiration() -> String {
    format!("{:.0}", clock::now().checked_add(LIFE).unwrap_or(Timestamp::MAX))
}

impl<'a> Tokens<'a> {
    pub fn of(link: &'a Link, set: &str, node: &str) -> Self {
        Self { link, owner: fingerprint(&format!("{set}/{node}"), 16) }
    }

    fn api(&self) -> Api<Secret> {
        Api::namespaced(self.link.client.clone(), "kube-system")
    }

    fn owner_selector(&self) -> ListParams {
        ListParams::default().labels(&format!("{OWNER}={}", self.owner))
    }

    /// Creates a token, and puts in `join` what the agent needs to derive it. Earlier tokens stay, since a card may
    /// have been given one. The error names no token, though the server's own message might.
    pub async fn issue(&self, agent_key: &str, join: &mut Join) -> Result<(), String> {
        let share = KeyShare::generate().ok_or("there are no random numbers")?;
        let gate_key = share.public.clone();
        let token = share.agree(agent_key).ok_or("an agent's key is not valid")?;
        let data = [
            ("token-id", token.id.clone()),
            ("token-secret", token.secret),
            ("expiration", expiration()),
            ("usage-bootstrap-authentication", "true".into()),
            ("usage-bootstrap-signing", "true".into()),
            ("auth-extra-groups", "system:bootstrappers:kubeadm:default-node-token".into()),
        ];
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(format!("bootstrap-token-{}", token.id)),
                labels: Some([(OWNER.into(), self.owner.clone())].into()),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            string_data: Some(data.into_iter().map(|(key, value)| (key.into(), value)).collect()),
            ..Secret::default()
        };
        with_timeout(self.api().create(&PostParams::default(), &secret)).await.map_err(|error| {
            match defib_common::cluster::code(&error) {
                Some(code) => format!(
                    "the DPUCluster answers {code} to a new Secret in kube-system; its kubeconfig must allow that"
                ),
                None => defib_common::cluster::explain(&error),
            }
        })?;
        join.agent_key = agent_key.into();
        join.gate_key = gate_key;
        join.server = self.link.server.clone();
        join.ca_cert_hashes = self.link.ca_cert_hashes.clone();
        Ok(())
    }

    /// Returns false if no token is left, as after hours with no reconciler.
    pub async fn prolong(&self) -> kube::Result<bool> {
        if self.link.prolonged.lock().await.get(&self.owner).is_some_and(|time| time.elapsed() < PROLONG_EVERY) {
            return Ok(true);
        }
        let secrets = with_timeout(self.api().list_metadata(&self.owner_selector())).await?.items;
        for secret in &secrets {
            let patch = Patch::Merge(json!({ "stringData": { "expiration": expiration() } }));
            with_timeout(self.api().patch_metadata(&secret.name_any(), &PatchParams::default(), &patch)).await?;
        }
        self.link.prolonged.lock().await.insert(self.owner.clone(), Instant::now());
        Ok(!secrets.is_empty())
    }

    pub async fn revoke(&self) -> kube::Result<()> {
        self.link.prolonged.lock().await.remove(&self.owner);
        with_timeout(self.api().delete_collection(&DeleteParams::default(), &self.owner_selector())).await.map(drop)
    }
}

//! The connection to a DPUCluster, and what it shows of the cards' Nodes.

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError},
    time::Duration,
};

use defib_common::{
    Sha256Digest, cluster,
    resources::{DPU, DPUCluster, DpuClusterSpec, Labels},
};
use k8s_openapi::api::core::v1::{Node, NodeSystemInfo, Secret};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    rollouts::{dpu::kamaji, fleet::is_ready},
    runtime::{
        cache::{Cache, Change},
        context::Context,
        task::OwnedTask,
        trim,
    },
};

const KEY: &str = "admin.conf";
/// How soon a cluster that works is checked again. A cluster that does not work is tried again after `RETRY`.
const RECHECK: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(3);

pub struct Link {
    pub client: Client,
    pub server: String,
    pub ca_cert_hashes: Vec<String>,
    /// When each node's tokens were last prolonged.
    pub prolonged: Mutex<HashMap<String, Instant>>,
    nodes: Arc<Cache<Node>>,
    kubeconfig: Vec<u8>,
    /// What the API server last said its version is.
    version: std::sync::Mutex<String>,
    _watch: OwnedTask,
}

/// The phase and the message for the DPUCluster's status.
pub type NotConnected = (&'static str, String);
pub type Connection = Result<Arc<Link>, NotConnected>;

/// The connections by the DPUCluster's name, each with the time of its next check.
#[derive(Default)]
pub struct Links(Mutex<HashMap<String, (Instant, Connection)>>);

impl Links {
    pub async fn refresh(
        &self,
        clusters: &Cache<DPUCluster>,
        dpus: &Cache<DPU>,
        context: &Arc<Context>,
    ) -> HashMap<String, Connection> {
        let mut links = self.0.lock().await;
        links.retain(|name, _| clusters.exists(name));
        for resource in clusters.all() {
            let earlier = links.get(&resource.name_any());
            if earlier.is_none_or(|(due, _)| Instant::now() >= *due) {
                let earlier_link = earlier.and_then(|(_, earlier)| earlier.clone().ok());
                let connection = connect(context, &resource, dpus, earlier_link).await;
                let delay = if connection.is_ok() { RECHECK } else { RETRY };
                links.insert(resource.name_any(), (Instant::now() + delay, connection));
            }
        }
        links.iter().map(|(name, (_, connection))| (name.clone(), connection.clone())).collect()
    }
}

async fn connect(
    context: &Arc<Context>,
    resource: &DPUCluster,
    dpus: &Cache<DPU>,
    earlier: Option<Arc<Link>>,
) -> Connection {
    let name = &match &resource.spec.kubeconfig {
        Some(name) => name.clone(),
        None if resource.spec.uses_kamaji() => kamaji::kubeconfig_secret(context, resource, dpus).await?,
        None => return Err(("Pending", format!("waiting for {} to set spec.kubeconfig", resource.spec.r#type))),
    };
    let namespace = &context.options.namespace;
    let failed = |why: &str| ("Failed", format!("Secret {namespace}/{name} {why}"));
    let secret = Api::<Secret>::namespaced(context.client.clone(), namespace).get(name).await.map_err(|error| {
        match cluster::code(&error) {
            Some(403) => failed("may not be read; list it in the chart's reconciler.secrets"),
            Some(404) => failed(&format!("is not there; create it, with the kubeconfig as {KEY}")),
            _ => ("NotReady", cluster::explain(&error)),
        }
    })?;
    let kubeconfig =
        secret.data.and_then(|mut data| data.remove(KEY)).ok_or_else(|| failed(&format!("has no key {KEY}")))?.0;
    let link = match earlier.filter(|link| link.kubeconfig == kubeconfig) {
        Some(link) => link,
        None => Link::open(context, kubeconfig).await.map_err(failed)?.into(),
    };
    let reach = async {
        Api::<Node>::all(link.client.clone()).list_metadata(&kube::api::ListParams::default().limit(1)).await?;
        link.nodes.filled().await;
        if resource.spec.version.is_some() {
            let version = link.client.apiserver_version().await?.git_version;
            *link.version.lock().unwrap_or_else(PoisonError::into_inner) = version;
        }
        Ok(())
    };
    cluster::with_timeout(reach).await.map_err(|error| ("NotReady", cluster::explain(&error)))?;
    Ok(link)
}

/// kubeadm pins a CA by the hash of its public key.
fn pin(certificate: &[u8]) -> Option<String> {
    let certificate = certificate.into();
    let parsed = rustls::server::ParsedCertificate::try_from(&certificate).ok()?;
    Some(Sha256Digest::of(&parsed.subject_public_key_info()).to_string())
}

fn trim_node(node: &mut Node) {
    let boot_id = boot_of(node);
    trim::node(node);
    if let Some(status) = &mut node.status {
        status.node_info = Some(NodeSystemInfo { boot_id, ..NodeSystemInfo::default() });
    }
}

fn boot_of(node: &Node) -> String {
    node.status.as_ref().and_then(|status| Some(status.node_info.as_ref()?.boot_id.clone())).unwrap_or_default()
}

impl Link {
    /// No error quotes the kubeconfig, though the parser's own message might.
    async fn open(context: &Arc<Context>, kubeconfig: Vec<u8>) -> Result<Self, &'static str> {
        let parsed = defib_common::text::decode(&kubeconfig)
            .and_then(|text| Kubeconfig::from_yaml(&text).ok())
            .ok_or("holds no kubeconfig")?;
        // Whoever can write the Secret could otherwise run a program here, or be sent this pod's own token.
        let mut users = parsed.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
        let uses_program_or_file = users.any(|user| {
            user.exec.is_some()
                || user.auth_provider.is_some()
                || [&user.token_file, &user.client_certificate, &user.client_key].iter().any(|file| file.is_some())
        });
        let mut clusters = parsed.clusters.iter().filter_map(|named| named.cluster.as_ref());
        if uses_program_or_file || clusters.any(|cluster| cluster.certificate_authority.is_some()) {
            return Err(
                "names a program or a file; embed its credentials, as `kubectl config view --flatten --minify` does",
            );
        }
        let config = Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default())
            .await
            .map_err(|_| "has no usable current context")?;
        let ca_cert_hashes: Vec<_> =
            config.root_cert.iter().flatten().filter_map(|certificate| pin(certificate)).collect();
        let host = match config.cluster_url.host() {
            Some(host) if !ca_cert_hashes.is_empty() => host,
            _ => return Err("has no certificate-authority-data, which a card needs to trust it"),
        };
        let server = format!("{host}:{}", config.cluster_url.port_u16().unwrap_or(443));
        let client = (context.connect)(config).map_err(|_| "has credentials that cannot be used")?;
        let nodes = Arc::new(Cache::trimmed(trim_node));
        let context = context.clone();
        let cache = nodes.clone();
        let api = Api::all(client.clone());
        let changed = move |(_, before, after): Change<'_, Node>| {
            let relevant_fields = |node: &Node| (node.metadata.labels.clone(), node.status.clone());
            if before.map(relevant_fields) != after.map(relevant_fields) {
                context.rollouts.enqueue_for_node_change(&context.queue);
            }
        };
        let watch = tokio::spawn(async move { cache.follow(api, cluster::watch_config(), changed).await });
        Ok(Self {
            client,
            server,
            ca_cert_hashes,
            prolonged: Mutex::default(),
            nodes,
            kubeconfig,
            version: Default::default(),
            _watch: OwnedTask(watch),
        })
    }

    /// Says so if the cluster does not run the version that `spec` states.
    pub fn version_warning(&self, spec: &DpuClusterSpec) -> Option<String> {
        let stated = spec.version.as_ref()?;
        let found = self.version.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let number = |version: &str| version.trim_start_matches('v').split(['-', '+']).next().map(String::from);
        if found.is_empty() || number(&found) == number(stated) {
            None
        } else {
            Some(format!("it runs {found}, though spec.version is {stated}"))
        }
    }

    pub async fn delete_node(&self, card: &str) -> kube::Result<()> {
        let api = Api::<Node>::all(self.client.clone());
        match cluster::with_timeout(api.delete(card, &DeleteParams::default())).await {
            Err(error) if cluster::code(&error) != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn boot_of(&self, card: &str) -> Option<String> {
        self.nodes.get(card).map(|node| boot_of(&node))
    }

    /// Gives the card's Node the labels that it lacks. The error says why the card is not in service. A Node whose boot
    /// ID is still `former_boot` does not prove that the card has joined.
    pub async fn admit(&self, card: &str, labels: &Labels, former_boot: Option<&String>) -> Result<(), String> {
        let node =
            self.nodes.get(card).filter(|node| Some(&boot_of(node)) != former_boot).ok_or("its Node has not joined")?;
        if labels.iter().any(|(key, value)| node.labels().get(key) != Some(value)) {
            let api = Api::<Node>::all(self.client.clone());
            let patch = Patch::Merge(json!({ "metadata": { "labels": labels } }));
            let labelled = cluster::with_timeout(api.patch(card, &PatchParams::default(), &patch)).await;
            let labelled =
                labelled.map_err(|error| format!("its Node cannot be labelled: {}", cluster::explain(&error)))?;
            self.nodes.learn(labelled, |_| ());
        }
        if is_ready(&node) { Ok(()) } else { Err("its Node is not Ready".into()) }
    }
}

//! Reaching an API server, the same way in every program.

use std::{fmt::Debug, time::Duration};

use hyper::{HeaderMap, Response, header::DATE};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use jiff::fmt::rfc2822::DateTimeParser;
use json_patch::{AddOperation, PatchOperation};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    client::{ClientBuilder, ConfigExt},
    runtime::watcher,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tower::{BoxError, ServiceBuilder, util::MapResponseLayer};

use crate::{clock, resources::API_VERSION, text::listed};

pub const DEFAULT_NAMESPACE: &str = "defib-system";
/// The label on what defib has created, to tell it from what someone else keeps.
pub const CREATOR: (&str, &str) = ("app.kubernetes.io/managed-by", "defib");
/// The kinds that repairs need. The CRDs of rollouts and of the history are optional.
pub const CORE_KINDS: [&str; 4] = ["GPURecoveryPlan", "RecoveryApproval", "RecoveryRequest", "NodeRecovery"];
pub const INSTALL_HINT: &str = "install defib's chart, or apply manifests/install.yaml";

/// A client with defib's timeouts and no retries, which reports the `Date` of each answer to `clock`.
pub fn client(mut config: Config) -> kube::Result<Client> {
    // kube would retry a 429 for minutes, but a 429 is how a PodDisruptionBudget refuses an eviction.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    // The read timeout is longer than a watch's own, so that it catches only a connection that was dropped in silence.
    // It is less than 5 s longer, since kube would then open another connection and report nothing.
    config.read_timeout = Some(Duration::from_secs(WATCH_SECONDS as u64 + 3));
    if config.proxy_url.is_some() {
        return Ok(ClientBuilder::try_from(config)?.with_layer(&MapResponseLayer::new(set_clock)).build());
    }
    // kube's own connector leaves Nagle's algorithm on. A request's body would then wait some 40 ms for the ACK of its
    // headers.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(config.reset_reader_on_write);
    let http = legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(ClientBuilder::new(service, config.default_namespace).with_layer(&MapResponseLayer::new(set_clock)).build())
}

fn set_clock<Body>(answer: Response<Body>) -> Response<Body> {
    if let Some(date) = date_in(answer.headers()) {
        clock::observe_server(date);
    }
    answer
}

fn date_in(headers: &HeaderMap) -> Option<jiff::Timestamp> {
    DateTimeParser::new().parse_timestamp(headers.get(DATE)?.as_bytes()).ok()
}

/// How long one watch request lasts. Some load balancers drop a connection that has been idle for 240 s.
const WATCH_SECONDS: u32 = 120;

pub fn watch_config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS)
}

/// The HTTP status code, if the error is an answer from the API server.
pub fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Whether `object` has the UID of `known`, and the same resource version or an earlier one.
pub fn is_stale<K: ResourceExt>(object: &K, known: &K) -> bool {
    let version = |object: &K| object.meta().resource_version.as_ref()?.parse::<u64>().ok();
    known.meta().uid == object.meta().uid && version(object).is_some_and(|new| Some(new) <= version(known))
}

/// An error as a message for a person: the server's own words, or else the innermost cause, since kube's outer layers
/// say little.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => return status.message.clone(),
        kube::Error::SerdeError(why) => return format!("this version cannot read the API server's answer: {why}"),
        _ => {}
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    format!("the API server cannot be reached: {}", causes.last().map(ToString::to_string).unwrap_or_default())
}

pub fn explain_watch(error: &watcher::Error) -> String {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    cause.map_or_else(|| error.to_string(), explain)
}

/// Replaces an object's status, only if the object has not changed since it was read.
pub async fn replace_status<K>(api: &Api<K>, object: &K, status: &impl Serialize) -> kube::Result<K>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let patch = replacement_patch(object, vec![("/status", json!(status))])?;
    api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await
}

/// Replaces parts of an object, each named by a JSON pointer, only if the object has not changed since it was read.
pub async fn replace_parts<K>(api: &Api<K>, object: &K, parts: &[(&str, Value)]) -> kube::Result<K>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    api.patch(&object.name_any(), &PatchParams::default(), &replacement_patch(object, parts.into())?).await
}

/// A JSON patch that sets `parts` and carries the object's resource version. A merge patch would not do, since it could
/// not remove a field that has become empty.
fn replacement_patch(object: &impl ResourceExt, parts: Vec<(&str, Value)>) -> kube::Result<Patch<()>> {
    let version = ("/metadata/resourceVersion", json!(object.resource_version()));
    let add = |(path, value): (&str, Value)| {
        Ok(PatchOperation::Add(AddOperation { path: serde_json::from_value(path.into())?, value }))
    };
    let operations = parts.into_iter().chain([version]).map(add).collect::<Result<_, _>>();
    Ok(Patch::Json(json_patch::Patch(operations.map_err(kube::Error::SerdeError)?)))
}

/// Those of defib's `kinds` for which the cluster has no CRD.
pub async fn absent_kinds<'a>(client: &Client, kinds: &[&'a str]) -> kube::Result<Vec<&'a str>> {
    let served = match client.list_api_group_resources(API_VERSION).await {
        Err(error) if code(&error) == Some(404) => Vec::new(),
        list => list?.resources,
    };
    Ok(kinds.iter().copied().filter(|kind| served.iter().all(|resource| resource.kind != *kind)).collect())
}

/// An RBAC permission: verbs separated by spaces, then `resource[.group][/subresource][ name]`, then the namespace if
/// the permission is limited to one.
pub type Permission<'a> = (&'a str, &'a str, Option<&'a str>);

/// Checks that the cluster has the CRDs of `kinds`, and that the client has `rights`. The outer error is a request that
/// failed. The inner error is one message that lists the missing CRDs, or else the missing rights.
pub async fn preflight(client: &Client, kinds: &[&str], rights: &[Permission<'_>]) -> kube::Result<Result<(), String>> {
    let absent = match absent_kinds(client, kinds).await {
        Err(error) if code(&error) == Some(401) => {
            return Ok(Err("the API server does not accept these credentials".into()));
        }
        absent => listed(absent?),
    };
    if !absent.is_empty() {
        return Ok(Err(format!("the cluster lacks the CRDs for {absent}; {INSTALL_HINT}")));
    }
    let mut denied = Vec::new();
    for (verbs, name, namespace) in rights {
        let (resource, object) = name.split_once(' ').unwrap_or((name, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        for verb in verbs.split(' ') {
            let attributes = json!({ "verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": object, "namespace": namespace });
            let review =
                serde_json::from_value(json!({ "metadata": {}, "spec": { "resourceAttributes": attributes } }))
                    .map_err(kube::Error::SerdeError)?;
            let answer =
                Api::<SelfSubjectAccessReview>::all(client.clone()).create(&PostParams::default(), &review).await?;
            if answer.status.is_none_or(|status| !status.allowed) {
                denied.push(format!("{verb} {name}"));
            }
        }
    }
    let denied = listed(denied);
    Ok(if denied.is_empty() {
        Ok(())
    } else {
        Err(format!("this account may not: {denied}; for the shipped roles, {INSTALL_HINT}"))
    })
}

/// Gives a request 10 s, so that a server that has fallen silent holds nothing up for long.
pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let answer = tokio::time::timeout(std::time::Duration::from_secs(10), request).await;
    answer.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())))
}

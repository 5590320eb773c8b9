//! Reaching an API server, the same way in every program.

use std::{fmt::Debug, time::Duration};

use hyper::{HeaderMap, Response, header::DATE};
use jiff::fmt::rfc2822::DateTimeParser;
use json_patch::{AddOperation, PatchOperation};
use k8s_openapi::{
    api::authorization::v1::SelfSubjectAccessReview,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Config, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    client::ClientBuilder,
    runtime::watcher,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tower::util::MapResponseLayer;

use crate::{
    clock,
    resources::{
        API_VERSION, BFB, DPU, DPUCluster, DPUFlavor, DPUSet, DriverUpgrade, FROZEN_ADVICE, FROZEN_FIELDS,
        GPUFirmwareUpdate, GPURecoveryPlan, NodeRecovery, RecoveryApproval, RecoveryRequest,
    },
    text::listed,
};

pub const DEFAULT_NAMESPACE: &str = "defib-system";
/// The label on what the `defib` command created, as against what someone keeps in Git.
pub const CREATOR: (&str, &str) = ("app.kubernetes.io/managed-by", "defib");
pub const INSTALL_HINT: &str = "install defib's chart, or apply manifests/install.yaml";

pub fn client(mut config: Config) -> kube::Result<Client> {
    // kube would retry a 429 for minutes, and that is how a disruption budget says no.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    // Past a watch's own timeout, so that a connection that was dropped in silence is noticed, and short of the 5 s
    // after which kube would open another without a word.
    config.read_timeout = Some(Duration::from_secs(WATCH_SECONDS as u64 + 3));
    let set_clock = MapResponseLayer::new(|answer: Response<_>| {
        if let Some(date) = date_in(answer.headers()) {
            clock::observe_server(date);
        }
        answer
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&set_clock).build())
}

fn date_in(headers: &HeaderMap) -> Option<jiff::Timestamp> {
    DateTimeParser::new().parse_timestamp(headers.get(DATE)?.as_bytes()).ok()
}

/// Some load balancers drop a connection that has been idle for 240 s.
const WATCH_SECONDS: u32 = 120;

pub fn watch_config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS)
}

pub fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Whether `object` is the same as `known`, at that version or an earlier one.
pub fn is_stale<K: ResourceExt>(object: &K, known: &K) -> bool {
    let version = |object: &K| object.meta().resource_version.as_ref()?.parse::<u64>().ok();
    known.meta().uid == object.meta().uid && version(object).is_some_and(|new| Some(new) <= version(known))
}

/// The server's own words, or else the innermost cause: kube's outer layers say little.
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
    api.patch_status(
        &object.name_any(),
        &PatchParams::default(),
        &replacement(object, vec![("/status", json!(status))])?,
    )
    .await
}

/// Replaces these parts of an object, only if it has not changed since it was read.
pub async fn replace_parts<K>(api: &Api<K>, object: &K, parts: &[(&str, Value)]) -> kube::Result<K>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    api.patch(&object.name_any(), &PatchParams::default(), &replacement(object, parts.into())?).await
}

/// A merge patch could not remove a field that has become empty.
fn replacement(object: &impl ResourceExt, parts: Vec<(&str, Value)>) -> kube::Result<Patch<()>> {
    let version = ("/metadata/resourceVersion", json!(object.resource_version()));
    let add = |(path, value): (&str, Value)| {
        Ok(PatchOperation::Add(AddOperation { path: serde_json::from_value(path.into())?, value }))
    };
    let operations = parts.into_iter().chain([version]).map(add).collect::<Result<_, _>>();
    Ok(Patch::Json(json_patch::Patch(operations.map_err(kube::Error::SerdeError)?)))
}

/// Verbs, then `resource[.group][/subresource][ name]`, then the namespace if it has one.
pub type Right<'a> = (&'a str, &'a str, Option<&'a str>);

/// The inner error is one message for all that is missing, be it CRDs or rights.
pub async fn preflight(client: &Client, kinds: &[&str], rights: &[Right<'_>]) -> kube::Result<Result<(), String>> {
    let served = match client.list_api_group_resources(API_VERSION).await {
        Err(error) if code(&error) == Some(404) => Vec::new(),
        Err(error) if code(&error) == Some(401) => {
            return Ok(Err("the API server does not accept these credentials".into()));
        }
        list => list?.resources,
    };
    let absent = listed(kinds.iter().filter(|kind| served.iter().all(|resource| resource.kind != **kind)));
    if !absent.is_empty() {
        return Ok(Err(format!("the cluster lacks the CRDs for {absent}; {INSTALL_HINT}")));
    }
    let mut denied = Vec::new();
    for (verbs, name, namespace) in rights {
        let (resource, object) = name.split_once(' ').unwrap_or((name, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        for verb in verbs.split(' ') {
            let asked = json!({ "verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": object, "namespace": namespace });
            let review = serde_json::from_value(json!({ "metadata": {}, "spec": { "resourceAttributes": asked } }))
                .map_err(kube::Error::SerdeError)?;
            let answer =
                Api::<SelfSubjectAccessReview>::all(client.clone()).create(&PostParams::default(), &review).await?;
            denied.extend(answer.status.is_none_or(|status| !status.allowed).then(|| format!("{verb} {name}")));
        }
    }
    let denied = listed(denied);
    Ok(if denied.is_empty() {
        Ok(())
    } else {
        Err(format!("this account may not: {denied}; for the shipped roles, {INSTALL_HINT}"))
    })
}

/// The CRDs, with the rules that only an API server can apply: they compare with the old object, or need its tables.
pub fn definitions() -> Vec<Value> {
    const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let rule = |rule: &str, message: &str| json!({ "rule": rule, "message": message });
    let zone = rule(
        "timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0",
        "is not a time zone; use an IANA name such as Europe/Berlin",
    );
    let frozen = "cannot be changed; create another";
    let add = |crd: CustomResourceDefinition, rules: Vec<(&str, Value)>| {
        let mut crd = json!(crd);
        for (path, rule) in rules {
            let Some(schema) = crd.pointer_mut(&format!("{SPEC}{path}")) else { continue };
            let earlier = schema["x-kubernetes-validations"].as_array().cloned().unwrap_or_default();
            schema["x-kubernetes-validations"] = earlier.into_iter().chain([rule]).collect();
        }
        crd
    };

    let unique = rule(
        "self.all(a, !has(a.id) || self.exists_one(b, has(b.id) && b.id == a.id))",
        "an id is used twice in this plan",
    );
    let plan_zone = "/properties/approvals/items/properties/window/properties/timeZone";
    let mut plan = add(GPURecoveryPlan::crd(), vec![(plan_zone, zone.clone()), ("/properties/approvals", unique)]);
    // Every field of a plan is optional.
    plan.pointer_mut(SPEC).into_iter().for_each(|spec| spec["default"] = json!({}));

    let fields_of = |crd: CustomResourceDefinition| {
        json!(crd).pointer(&format!("{SPEC}/properties")).and_then(Value::as_object).cloned().unwrap_or_default()
    };
    // The server cannot put a price on comparing optional values, so `self.?field` will not do.
    let unchanged = |name: &str| {
        format!("has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name} : !has(oldSelf.{name})")
    };
    let fixed =
        fields_of(RecoveryApproval::crd()).into_iter().filter(|(name, _)| name != "revoked" && name != "revokedBy");
    let fixed = fixed.map(|(name, _)| ("", rule(&unchanged(&name), &format!("{name} {frozen} approval"))));
    let stays_revoked =
        ("", rule("self.revoked || !oldSelf.revoked", "a revoked approval stays revoked; create another"));
    let revoker = format!("!oldSelf.revoked || ({})", unchanged("revokedBy"));
    let keeps_revoker = ("", rule(&revoker, "revokedBy cannot be changed once the approval is revoked"));
    let approval = add(
        RecoveryApproval::crd(),
        fixed.chain([stays_revoked, keeps_revoker, ("/properties/window/properties/timeZone", zone)]).collect(),
    );

    let fixed = fields_of(RecoveryRequest::crd()).into_iter().map(|(name, _)| {
        let may_be_added = if name == "releasedBy" { "!has(oldSelf.releasedBy) || " } else { "" };
        ("", rule(&format!("{may_be_added}({})", unchanged(&name)), &format!("a request {frozen}")))
    });
    let request = add(RecoveryRequest::crd(), fixed.collect());

    // A rule on the spec could not see the status.
    let mut update = json!(GPUFirmwareUpdate::crd());
    let is_idle =
        "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error']";
    let freeze = |name: &&str| {
        let same = unchanged(&format!("spec.{name}"));
        rule(&format!("{is_idle} || ({same})"), &format!("spec.{name} {FROZEN_ADVICE}"))
    };
    update["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] =
        FROZEN_FIELDS.iter().map(freeze).collect();
    let fix = |crd: CustomResourceDefinition, names: &[&str]| {
        let advice = format!("{frozen} {}", crd.spec.names.kind);
        add(crd, names.iter().map(|name| ("", rule(&unchanged(name), &format!("{name} {advice}")))).collect())
    };
    let mut flavor = add(DPUFlavor::crd(), vec![("", rule("self == oldSelf", &format!("a DPUFlavor {frozen}")))]);
    flavor.pointer_mut(SPEC).into_iter().for_each(|spec| spec["default"] = json!({}));
    let mut definitions = vec![
        plan,
        approval,
        request,
        update,
        json!(DriverUpgrade::crd()),
        fix(BFB::crd(), &["url", "fileName", "checksum"]),
        flavor,
        json!(DPUSet::crd()),
        fix(DPU::crd(), &["nodeName", "pciAddress", "bfb", "dpuFlavor"]),
        fix(DPUCluster::crd(), &["kubeconfig"]),
        json!(NodeRecovery::crd()),
    ];
    definitions.iter_mut().for_each(bound_integers);
    definitions
}

/// An API server does not know the format `uint32`, and would store a number that defib cannot read back.
fn bound_integers(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            if fields.get("format").is_some_and(|format| format == "uint32") {
                fields.entry("maximum").or_insert(u32::MAX.into());
            }
            fields.values_mut().for_each(bound_integers);
        }
        Value::Array(items) => items.iter_mut().for_each(bound_integers),
        _ => {}
    }
}

/// So that a server that has fallen silent holds nothing up for long.
pub async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let answer = tokio::time::timeout(std::time::Duration::from_secs(10), request).await;
    answer.unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
}

//! Which pods a drain must remove, wait for, or leave.

use defib_common::resources::{Drain, Eviction, PodDeletion};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// How long past its grace period a pod may take to go. The kubelet has sent SIGKILL by then, and normally needs
/// seconds.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// Why such a pod is still on its node, with the remedy.
pub const STUCK: &str = "stuck terminating; a repair approved with --as reboot does not wait for it";

pub fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

pub fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// A process that waits in the driver of a hung GPU cannot be killed. `deletionTimestamp` is the grace period's end.
pub fn is_stuck_terminating(pod: &Pod, now: Timestamp) -> bool {
    pod.metadata.deletion_timestamp.as_ref().is_some_and(|deadline| now.duration_since(deadline.0) > STUCK_AFTER)
}

pub fn is_daemon(pod: &Pod) -> bool {
    pod.owner_references().iter().any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet")
}

fn is_defibs(pod: &Pod, namespace: &str) -> bool {
    pod.metadata.namespace.as_deref() == Some(namespace)
        && pod.labels().get("app.kubernetes.io/name").is_some_and(|name| name == "defib")
}

/// Whether no drain evicts the pod. A drain may still pause it, or wait for its claim on the card.
pub fn is_never_evicted(pod: &Pod, settings: &Drain, own_namespace: &str) -> bool {
    is_daemon(pod)
        || pod.annotations().contains_key("kubernetes.io/config.mirror")
        || is_defibs(pod, own_namespace)
        || pod.metadata.namespace.as_ref().is_some_and(|namespace| settings.namespaces_to_skip.contains(namespace))
}

pub fn has_sparing_label(pod: &Pod, eviction: &Eviction) -> bool {
    eviction.sparing_label.as_ref().and_then(|label| pod.labels().get(label)).is_some_and(|value| value == "true")
}

/// Why `kubectl drain` with these settings would not evict the pod.
pub fn protection(pod: &Pod, limits: &PodDeletion) -> Option<&'static str> {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    if !limits.force && !pod.owner_references().iter().any(|owner| owner.controller == Some(true)) {
        Some("it has no controller; set force")
    } else if !limits.delete_empty_dir && volumes.any(|volume| volume.empty_dir.is_some()) {
        Some("it has an emptyDir; set deleteEmptyDir")
    } else {
        None
    }
}

/// A device plugin does not say which device a pod has, and any extended resource may be backed by the card.
pub fn uses_extended_resource(pod: &Pod) -> bool {
    let containers =
        pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
    let mut amounts = containers
        .filter_map(|container| container.resources.as_ref())
        .flat_map(|resources| resources.limits.iter().chain(&resources.requests).flatten());
    // Intel's monitoring resources give a view of every GPU, and are no GPU.
    amounts.any(|(name, amount)| name.contains('/') && !name.ends_with("monitoring") && amount.0 != "0")
}

/// The names of the pod's ResourceClaims, with `None` for a claim that is yet to be made from its template.
pub fn claim_names(pod: &Pod) -> Vec<Option<String>> {
    let statuses: Vec<_> =
        pod.status.iter().flat_map(|status| status.resource_claim_statuses.iter().flatten()).collect();
    let from_template = |name: &str| statuses.iter().find(|status| status.name == name)?.resource_claim_name.clone();
    let claims = pod.spec.iter().flat_map(|spec| spec.resource_claims.iter().flatten());
    claims.map(|claim| claim.resource_claim_name.clone().or_else(|| from_template(&claim.name))).collect()
}

//! Finds out whether a node's agent is still there: by the readiness of its pod, which costs no write, or else by its
//! heartbeat.

use std::time::Duration;

use defib_common::resources::{Cause, Heartbeat, NodeRecovery, StateReason};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde::Deserialize;
use tokio::time::Instant;

use crate::runtime::context::Context;

pub const AGENT_PODS: &str = "app.kubernetes.io/name=defib,app.kubernetes.io/component=agent";

/// What is read of an agent's pod. A whole `Pod` for each node would take more memory than the Nodes do.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Pod)]
pub struct AgentPod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Placement,
    #[serde(default)]
    status: Readiness,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Readiness {
    conditions: Vec<PodCondition>,
}

#[derive(Clone, Debug, Deserialize)]
struct PodCondition {
    r#type: String,
    status: String,
}

impl AgentPod {
    pub fn node(&self) -> Option<&String> {
        self.spec.node_name.as_ref()
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }

    pub fn trim(&mut self) {
        let ObjectMeta { name, uid, resource_version, .. } = std::mem::take(&mut self.metadata);
        self.metadata = ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() };
        self.status.conditions.retain(|condition| condition.r#type == "Ready");
        self.status.conditions.shrink_to_fit();
    }
}

/// Whether an agent is silent, and when that could change with no news.
#[derive(Default)]
pub struct Liveness {
    pub silence: Option<Cause>,
    pub recheck: Option<Duration>,
}

/// An agent counts as silent once this reconciler has missed it for a while. After an outage of the API server, every
/// heartbeat is late at first.
pub fn judge(context: &Context, recovery: &NodeRecovery, now: Timestamp) -> Liveness {
    let name = recovery.name_any();
    let heartbeat = recovery.status.as_ref().and_then(|status| status.heartbeat);
    let until_due = heartbeat.and_then(|heartbeat| heartbeat.next_due()).map(|due| due.duration_since(now));
    let missed = match (heartbeat, until_due) {
        (Some(heartbeat), Some(left)) if left <= SignedDuration::ZERO => Some((heartbeat.missed(), heartbeat.grace())),
        (_, Some(_)) => None,
        (_, None) => missing_pod(context, &name, heartbeat.is_some()).map(|cause| (cause, Heartbeat::GRACE)),
    };
    let Some((cause, grace)) = missed else {
        context.remember(&name, |memory| memory.missed_since = None);
        return Liveness { silence: None, recheck: until_due.map(SignedDuration::unsigned_abs) };
    };
    let waited = context.remember(&name, |memory| memory.missed_since.get_or_insert_with(Instant::now).elapsed());
    match grace.unsigned_abs().checked_sub(waited) {
        Some(left) if recovery.spec.silence.is_none() && !left.is_zero() => {
            Liveness { silence: None, recheck: Some(left) }
        }
        _ => Liveness { silence: Some(cause), recheck: None },
    }
}

/// An agent of an earlier release does not say whether it runs in a pod, so it is missed only if the node has one.
fn missing_pod(context: &Context, node: &str, must_have_pod: bool) -> Option<Cause> {
    let pods = context.agent_pods.with_keys(node.to_owned()..=node.to_owned());
    let why = match pods.first() {
        _ if pods.iter().any(|pod| pod.is_ready()) => return None,
        Some(_) => "its agent's pod is not ready",
        None if must_have_pod => "its agent has no pod",
        None => return None,
    };
    Some(StateReason::AgentSilent.because(why))
}

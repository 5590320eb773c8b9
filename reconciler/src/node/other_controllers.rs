//! The other controllers that delete or restart nodes: how each is told to leave a node alone, and how to see that it
//! has begun to take one down.

use std::time::Duration;

use defib_common::{
    cluster,
    resources::{Cause, Labels, StateReason},
};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{ResourceExt, api::ListParams};
use tokio::time::Instant;

use crate::runtime::context::Context;

const KURED_REBOOTING: &str = "weave.works/kured-reboot-in-progress";
/// cluster-autoscaler keeps a ConfigMap of this name, in a namespace of its choice.
const AUTOSCALER_STATUS: &str = "cluster-autoscaler-status";
const AUTOSCALER_RECHECK: Duration = Duration::from_secs(60);

/// A key that keeps a controller off a Node on which it is "true".
enum OptOut {
    Label(&'static str),
    Annotation(&'static str),
}

struct Controller {
    name: &'static str,
    opt_out: OptOut,
    is_taking_down: fn(&Node) -> bool,
}

const CONTROLLERS: [Controller; 5] = [
    Controller {
        name: "Karpenter",
        opt_out: OptOut::Annotation("karpenter.sh/do-not-disrupt"),
        is_taking_down: |node| has_taint(node, &["karpenter.sh/disrupted", "karpenter.sh/disruption"]),
    },
    Controller {
        name: "cluster-autoscaler",
        opt_out: OptOut::Annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled"),
        is_taking_down: |node| has_taint(node, &["ToBeDeletedByClusterAutoscaler"]),
    },
    Controller {
        name: "medik8s",
        opt_out: OptOut::Label("remediation.medik8s.io/exclude-from-remediation"),
        is_taking_down: |node| has_taint(node, &MEDIK8S_TAINTS),
    },
    // kured reads no opt-out from a Node. A node affinity on this label takes its pod off the node.
    Controller {
        name: "kured",
        opt_out: OptOut::Label("defib.dev/do-not-reboot"),
        is_taking_down: |node| node.annotations().contains_key(KURED_REBOOTING),
    },
    Controller {
        name: "the GPU Operator's driver upgrade",
        opt_out: OptOut::Label("nvidia.com/gpu-driver-upgrade.skip"),
        is_taking_down: |node| {
            // Every other state lies between the cordon and the uncordon.
            let at_rest = ["", "upgrade-required", "upgrade-done", "upgrade-failed"];
            node.labels().get("nvidia.com/gpu-driver-upgrade-state").is_some_and(|state| !at_rest.contains(&&**state))
        },
    },
];

/// The taints of Self Node Remediation and Fence Agents Remediation, under their present and their earlier names, and
/// that of a NodeMaintenance.
const MEDIK8S_TAINTS: [&str; 5] = [
    "remediation.medik8s.io/self-node-remediation",
    "remediation.medik8s.io/fence-agents-remediation",
    "medik8s.io/remediation",
    "medik8s.io/fence-agents-remediation",
    "medik8s.io/drain",
];

fn has_taint(node: &Node, keys: &[&str]) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| keys.contains(&&*taint.key))
}

/// Why no work may start on the node, if someone else is taking it down.
pub fn objection(node: &Node) -> Option<Cause> {
    let why = match CONTROLLERS.iter().find(|controller| (controller.is_taking_down)(node)) {
        Some(controller) => format!("{} is taking the node down", controller.name),
        None if node.metadata.deletion_timestamp.is_some() => "the Node is being deleted".into(),
        None if has_taint(node, &["node.kubernetes.io/out-of-service"]) => "the Node is out of service".into(),
        None => return None,
    };
    Some(StateReason::OtherController.because(format!("approved, but {why}")))
}

/// The labels and annotations that keep the other controllers off a node.
#[derive(Clone, Debug, Default)]
pub struct OptOuts {
    pub labels: Labels,
    pub annotations: Labels,
}

impl OptOuts {
    pub fn all() -> Self {
        Self::of(CONTROLLERS.iter())
    }

    /// Leaves out a controller that has begun on the node. Stopped half way, it would wait for defib, and defib for it.
    pub fn of_idle_controllers(node: &Node) -> Self {
        Self::of(CONTROLLERS.iter().filter(|controller| !(controller.is_taking_down)(node)))
    }

    fn of<'a>(controllers: impl Iterator<Item = &'a Controller>) -> Self {
        let mut opt_outs = Self::default();
        for controller in controllers {
            match controller.opt_out {
                OptOut::Label(key) => opt_outs.labels.insert(key.into(), "true".into()),
                OptOut::Annotation(key) => opt_outs.annotations.insert(key.into(), "true".into()),
            };
        }
        opt_outs
    }
}

pub fn is_opt_out_label(key: &str) -> bool {
    CONTROLLERS.iter().any(|controller| matches!(controller.opt_out, OptOut::Label(own) if own == key))
}

/// Whether a Node annotation is read or written here, and so must stay in the cache.
pub fn reads_annotation(key: &str) -> bool {
    key == KURED_REBOOTING
        || CONTROLLERS.iter().any(|controller| matches!(controller.opt_out, OptOut::Annotation(own) if own == key))
}

/// Whether cluster-autoscaler runs. It copies a node's taints into its template for new nodes, and a template with
/// defib's taint fits no pod. It passes over a cordoned node.
pub async fn has_autoscaler(context: &Context) -> bool {
    let mut known = context.autoscaler.lock().await;
    if known.is_none_or(|(time, _)| time.elapsed() > AUTOSCALER_RECHECK) {
        let by_name = ListParams::default().fields(&format!("metadata.name={AUTOSCALER_STATUS}")).match_any();
        match context.api::<ConfigMap>().list_metadata(&by_name).await {
            Ok(maps) => *known = Some((Instant::now(), maps.iter().any(|map| map.name_any() == AUTOSCALER_STATUS))),
            // A fence must not wait for this, so the last answer stands.
            Err(error) => tracing::warn!("cluster-autoscaler could not be looked for: {}", cluster::explain(&error)),
        }
    }
    known.is_some_and(|(_, is_running)| is_running)
}

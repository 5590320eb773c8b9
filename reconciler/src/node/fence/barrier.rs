//! Whether a node is closed by defib's taint or by a cordon.

use defib_common::tolerations::tolerate;
use k8s_openapi::api::core::v1::{Pod, Taint, Toleration};
use serde::{Deserialize, Serialize};

use super::TAINT;
use crate::node::drain::is_daemon;

/// The taint that Kubernetes puts on a cordoned node.
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Barrier {
    Taint,
    Cordon,
}

impl Barrier {
    pub fn is_tolerated_by(self, tolerations: &[Toleration]) -> bool {
        let key = match self {
            Self::Taint => TAINT,
            Self::Cordon => UNSCHEDULABLE,
        };
        tolerate(tolerations, &Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() })
    }
}

/// Whether the taint would keep one of these pods from being replaced. Any DaemonSet may be one that the card needs
/// after a reboot, such as its driver's or the network's, and every DaemonSet tolerates a cordon.
pub fn needs_cordon(pods: &[Pod]) -> bool {
    pods.iter().filter(|pod| is_daemon(pod)).any(|pod| {
        let tolerations = pod.spec.as_ref().and_then(|spec| spec.tolerations.as_deref());
        !Barrier::Taint.is_tolerated_by(tolerations.unwrap_or_default())
    })
}

//! The order in which a plan's `pause.nodeLabels` go on a node whose workloads have left.
//!
//! The kubelet cannot finish a pod that has a ResourceClaim without the claim's DRA driver. So a label that removes a
//! kubelet plugin goes on last, when the other paused pods, such as a monitor with a claim, are gone.

use defib_common::resources::Labels;
use k8s_openapi::api::core::v1::Pod;

use super::pods::{claim_names, is_daemon, is_terminating};
use crate::node::fence::Marks;

pub struct Step<'a> {
    /// The labels that must be on the node by now.
    pub labels: Labels,
    /// The pods that must go before the next step.
    pub awaited: Vec<&'a Pod>,
}

pub fn next_step<'a>(pods: &'a [Pod], labels: &Labels, marks: &Marks) -> Step<'a> {
    let plugins: Vec<_> = pods.iter().filter(|pod| is_kubelet_plugin(pod)).collect();
    let (last, first): (Labels, Labels) = labels
        .clone()
        .into_iter()
        .partition(|(key, value)| plugins.iter().any(|plugin| is_removed_by(plugin, key, value)));
    let are_set = |labels: &Labels| labels.keys().all(|key| marks.labels.contains_key(key));
    if !are_set(&last) {
        let awaited: Vec<_> = pods.iter().filter(|pod| is_paused(pod, &first) || needs_dra_driver(pod)).collect();
        if !awaited.is_empty() || !are_set(&first) {
            return Step { labels: first, awaited };
        }
    }
    // Where one label removes a pod together with its DRA driver, the pod's processes end but its object stays.
    let awaited = pods.iter().filter(|pod| is_paused(pod, labels) && !needs_dra_driver(pod)).collect();
    Step { labels: labels.clone(), awaited }
}

fn needs_dra_driver(pod: &Pod) -> bool {
    is_terminating(pod) && !claim_names(pod).is_empty()
}

/// A DRA driver registers with the kubelet through a socket in this folder.
fn is_kubelet_plugin(pod: &Pod) -> bool {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(|volume| volume.host_path.as_ref()).any(|host| host.path.contains("/plugins_registry"))
}

fn is_paused(pod: &Pod, labels: &Labels) -> bool {
    labels.iter().any(|(key, value)| is_removed_by(pod, key, value))
}

/// Whether the pod's DaemonSet removes the pod from a node with this label.
fn is_removed_by(pod: &Pod, key: &str, value: &str) -> bool {
    let selected = pod.spec.as_ref().and_then(|spec| spec.node_selector.as_ref()?.get(key));
    is_daemon(pod) && selected.is_some_and(|selected| selected != value)
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::{Value, json};

    use super::*;
    use crate::node::fence::Wanted;

    fn daemon(name: &str, label: &str, mut spec: Value) -> Pod {
        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": "1", "controller": true });
        spec["nodeSelector"] = json!({ label: "true" });
        spec["containers"] = json!([]);
        serde_json::from_value(json!({ "metadata": { "name": name, "ownerReferences": [owner] }, "spec": spec }))
            .unwrap()
    }

    fn dra_driver(label: &str) -> Pod {
        let registry = json!({ "name": "r", "hostPath": { "path": "/var/lib/kubelet/plugins_registry" } });
        daemon("driver", label, json!({ "volumes": [registry] }))
    }

    fn monitor(label: &str) -> Pod {
        daemon("monitor", label, json!({ "resourceClaims": [{ "name": "gpus", "resourceClaimName": "gpus" }] }))
    }

    fn terminating(mut pod: Pod) -> Pod {
        pod.metadata.deletion_timestamp = serde_json::from_value(json!("2030-01-01T00:00:00Z")).unwrap();
        pod
    }

    /// The keys to set and the pods to wait for, when the plan has the keys `planned` and the node has `set`.
    fn step(pods: &[Pod], planned: &[&str], set: &[&str]) -> String {
        let paused = |keys: &[&str]| keys.iter().map(|&key| (key.into(), "paused".into())).collect::<Labels>();
        let wanted = Wanted { is_working: true, labels: paused(set), ..Wanted::default() };
        let step = next_step(pods, &paused(planned), &Marks::default().toward(&wanted, Default::default(), false));
        let awaited: Vec<_> = step.awaited.iter().map(|pod| pod.name_any()).collect();
        format!("{}; {}", step.labels.into_keys().collect::<Vec<_>>().join(" "), awaited.join(" "))
    }

    #[test]
    fn a_dra_driver_is_paused_once_every_pod_that_needs_it_to_terminate_has_gone() {
        let plan = ["dcgm", "dra"];
        assert_eq!(step(&[dra_driver("dra"), monitor("dcgm")], &plan, &[]), "dcgm; monitor");
        assert_eq!(step(&[dra_driver("dra"), terminating(monitor("dcgm"))], &plan, &["dcgm"]), "dcgm; monitor");
        assert_eq!(step(&[dra_driver("dra"), terminating(monitor("other"))], &plan, &["dcgm"]), "dcgm; monitor");
        assert_eq!(step(&[dra_driver("dra"), monitor("other")], &plan, &["dcgm"]), "dcgm dra; driver");
        assert_eq!(step(&[], &plan, &plan), "dcgm dra; ");
    }

    #[test]
    fn one_label_for_a_dra_driver_and_its_client_does_not_deadlock() {
        assert_eq!(step(&[dra_driver("gpu"), monitor("gpu")], &["gpu"], &[]), "gpu; driver monitor");
        assert_eq!(step(&[terminating(monitor("gpu"))], &["gpu"], &["gpu"]), "gpu; ");
    }
}

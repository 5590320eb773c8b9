use defib_common::resources::{EventState::*, Health, StateReason};
use defib_tests::{Cluster, Machine, eventually};
use serde_json::json;

use crate::*;

/// As Intel's DRA driver would.
fn publish(cluster: &Cluster, taints: &[(&str, &str)]) {
    let device = |(index, (address, key)): (usize, &(&str, &str))| {
        let taint = json!({ "key": key, "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z" });
        json!({ "name": format!("gpu-{index}"), "attributes": { "pciAddress": { "string": address } }, "taints": [taint] })
    };
    let (pool, devices) =
        (json!({ "name": "node1", "generation": 1, "resourceSliceCount": 1 }), taints.iter().enumerate().map(device));
    let spec =
        json!({ "driver": "gpu.intel.com", "nodeName": "node1", "pool": pool, "devices": devices.collect::<Vec<_>>() });
    cluster.apply(&json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": { "name": "node1" }, "spec": spec }).to_string());
}

#[test]
fn a_health_taint_raises_one_event_that_no_selector_covers_and_none_when_it_outlives_the_repair() {
    let cluster = Cluster::with_device_taints(&["node1"], ALWAYS);
    let (wedged, hot) = ((GPU, "health-xpumd-gpu.wedged"), (OTHER, "health-xpumd-gpu.temperature"));
    publish(&cluster, &[wedged, hot]);
    let event = cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::NeedsEventApproval);
    assert_eq!((event.evidence[0].source.as_str(), cluster.device(OTHER).health), ("taint", Health::Degraded));
    cluster.run(&format!("defib approve {} --wait", event.id));

    cluster.kill("node1");
    cluster.start_agent("node1");
    publish(&cluster, &[wedged]);
    eventually(|| (cluster.device(OTHER).health == Health::Healthy).then_some(()).ok_or("still degraded".into()));
    let states: Vec<_> = cluster.events().iter().map(|event| event.state).collect();
    assert_eq!(states, [Succeeded]);
}

#[test]
fn a_dead_cards_vfs_are_tainted_and_its_node_stays_open_only_if_the_rules_are_known_to_hold() {
    let cluster = Cluster::with_ignored_device_taints(&["node1"], "");
    let card = "0000:03:00.0";
    cluster.publish_devices("node1", &[("pf", card), ("vf1", "0000:03:00.1"), ("vf2", "0000:03:00.2"), ("other", GPU)]);
    // Such a card is refused a rebind, so no option lists its VFs alone.
    cluster.inject("node1", card, "all-ones");
    let tainted = "kubectl get devicetaintrules -o jsonpath={..deviceSelector.device} | xargs -n 1 | sort | xargs";
    cluster.await_success(&format!("{tainted} | grep -x 'pf vf1 vf2'"));
    assert!(cluster.is_tainted("node1"), "the scheduler may be ignoring the rules");

    cluster.kill("reconciler");
    cluster.run("kubectl -n defib-system delete lease defib-reconciler");
    cluster.start_reconciler("reconciler", "--trust-device-taints");
    eventually(|| (!cluster.is_tainted("node1")).then_some(()).ok_or("the node is still tainted".into()));

    // The agent cannot name the VFs of a card that has left the PCI tree.
    cluster.inject("node1", card, "vanished");
    cluster.await_taint("node1");

    cluster.kill("node1");
    cluster.run("kubectl delete node node1");
    cluster.await_absence("kubectl get devicetaintrules -o name", "defib-");
}

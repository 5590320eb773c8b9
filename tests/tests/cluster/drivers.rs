//! Driver upgrades under the real DaemonSet controller. These nodes have no kubelet, so the tests play its part.

use defib_common::resources::{EventState::*, StateReason, Step, UpdateState};
use defib_tests::{Cluster, Guest, Machine, pci, resource};
use serde_json::json;

use crate::*;

/// Applies the DaemonSet `kube-system/driver`, whose template differs by `release`.
pub fn release(cluster: &Cluster, release: &str) {
    let labels = json!({ "app": "driver" });
    let container =
        json!({ "name": "c", "image": "localhost/base:test", "env": [{ "name": "RELEASE", "value": release }] });
    let pod = json!({ "terminationGracePeriodSeconds": 0, "tolerations": [{ "operator": "Exists" }], "containers": [container] });
    let spec = json!({
        "selector": { "matchLabels": labels }, "updateStrategy": { "type": "OnDelete" },
        "template": { "metadata": { "labels": labels }, "spec": pod },
    });
    let metadata = json!({ "name": "driver", "namespace": "kube-system" });
    cluster.apply(
        &json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec }).to_string(),
    );
}

pub fn upgrade(cluster: &Cluster, fields: &str) {
    cluster
        .apply(&resource("DriverUpgrade", &format!("daemonSet: {{namespace: kube-system, name: driver}}, {fields}")));
}

/// Returns the pod's name.
pub fn await_pod(cluster: &Cluster, node: &str, release: &str) -> String {
    let columns = "custom-columns=A:.metadata.name,B:.spec.nodeName,C:.spec.containers[0].env[0].value";
    let found =
        cluster.await_success(&format!("kubectl -n kube-system get pods -o '{columns}' | grep ' {node} *{release}$'"));
    found.split(' ').next().unwrap().into()
}

/// Waits for the node's pod of that release, lets `load` do its work, and makes it ready.
fn start_pod(cluster: &Cluster, node: &str, release: &str, load: impl FnOnce()) {
    let name = await_pod(cluster, node, release);
    load();
    let container = json!({ "name": "c", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "state": { "running": {} } });
    let status = json!({ "status": { "phase": "Running", "containerStatuses": [container] } });
    cluster.run(&format!("kubectl -n kube-system patch pod {name} --subresource status --type merge -p '{status}'"));
}

fn start_simulated_pod(cluster: &Cluster, node: &str, release: &str, outcome: &str) {
    start_pod(cluster, node, release, || drop(cluster.run(&format!("defib inject --node {node} {GPU} {outcome}"))));
}

fn with_driver(nodes: &[&str]) -> Cluster {
    let cluster = Cluster::with(nodes, "timeouts: {settleSeconds: 0, resetSeconds: 5}");
    release(&cluster, "1");
    nodes.iter().for_each(|node| start_pod(&cluster, node, "1", || ()));
    cluster
}

/// The first node to report gets the first turn, so `node2` is kept from reporting until `node1` has its turn.
fn begin_on_node1(cluster: &Cluster, start_rollout: impl FnOnce()) {
    cluster.signal("node2", "STOP");
    start_rollout();
    cluster.await_rollout(|status| status.turns.contains_key("node1"));
    cluster.signal("node2", "CONT");
}

#[test]
fn a_driver_that_takes_no_device_stops_the_rollout_until_a_good_pod_heals_its_node() {
    let cluster = with_driver(&["node1", "node2", "node3"]);
    let gpu = json!({ "containers": [{ "name": "c", "image": "none", "resources": { "limits": { "gpu.intel.com/xe": 1 } } }] });
    cluster.add_pod("node1", "training", json!({}), gpu);
    cluster.add_pod("node1", "web", json!({}), json!({}));
    cluster.run("kubectl label node node3 defib.dev/driver-upgrade.skip=true");
    upgrade(&cluster, "modules: [{name: xe}], autoUpgrade: true, maxUnavailable: 3, podDeletion: {force: true}");
    cluster.await_rollout(|status| status.completed_nodes.len() == 3);

    begin_on_node1(&cluster, || release(&cluster, "2"));
    start_simulated_pod(&cluster, "node1", "2", "driver-broken");
    let event = cluster.await_state_on("node1", "", Failed);
    assert_eq!((event.state_reason, cluster.pods().as_str()), (StateReason::VerificationFailed, "web"));
    cluster.await_rollout_state(UpdateState::Error);
    await_pod(&cluster, "node2", "1");
    assert!(cluster.is_tainted("node1") && !cluster.is_tainted("node2"));

    // A pod may be ready before it has loaded anything, and the failed release's module is no proof of it.
    release(&cluster, "3");
    start_pod(&cluster, "node1", "3", || ());
    cluster.await_on("node1", "", |event| event.state_message.contains("module xe is 1.1, as before"));
    cluster.run(&format!("defib inject --node node1 {GPU} driver-replaced"));
    start_simulated_pod(&cluster, "node2", "3", "driver-replaced");
    assert_eq!(cluster.await_rollout_state(UpdateState::Completed).skipped_nodes, ["node3"]);
    cluster.await_no_mark();
    await_pod(&cluster, "node3", "1");
}

#[test]
fn a_fault_in_the_canarys_soak_stops_the_upgrade_and_the_other_node_waits_for_a_promotion() {
    let cluster = with_driver(&["node1", "node2"]);
    let fields = "modules: [{name: xe}], autoUpgrade: true, maxParallelUpgrades: 0, maxUnavailable: 100%, \
                  updateMethod: canary, holdAfterCanary: true, soakSeconds: 1";
    upgrade(&cluster, fields);
    begin_on_node1(&cluster, || release(&cluster, "2"));
    start_simulated_pod(&cluster, "node1", "2", "driver-replaced");
    assert_eq!(cluster.await_rollout(|status| status.held).canary_node.unwrap(), "node1");

    let fault = cluster.inject("node1", GPU, "wedged");
    let message = cluster.await_rollout_state(UpdateState::Error).message;
    assert!(message.contains("the canary failed") && message.contains(fault.id.as_str()), "{message}");
    cluster.refuses("defib rollout promote test", 1, "has failed");
    cluster.run(&format!("defib approve {} --wait; defib rollout retry test --wait", fault.id));
    await_pod(&cluster, "node2", "1");

    cluster.run("defib rollout promote test");
    start_simulated_pod(&cluster, "node2", "2", "driver-replaced");
    cluster.await_rollout_state(UpdateState::Completed);
}

#[test]
fn a_good_pod_does_not_heal_a_node_whose_resume_hook_failed() {
    let cluster = with_driver(&["node1"]);
    cluster.write("config/hooks/resume", "#!/bin/sh\ntest -e resumes\n");
    cluster.run("chmod +x config/hooks/resume");
    cluster.signal("node1", "HUP");
    cluster.await_success("grep reloaded node1.own.log");
    upgrade(&cluster, "modules: [{name: xe, version: '1.1'}], autoUpgrade: true");
    release(&cluster, "2");
    start_simulated_pod(&cluster, "node1", "2", "driver-replaced");
    cluster.await_on("node1", "", |event| event.state_reason == StateReason::ResumeFailed);
    cluster.await_rollout_state(UpdateState::Error);
    assert!(cluster.is_tainted("node1"));
    cluster.run("touch resumes; defib rollout retry test --wait");
    cluster.await_state_on("node1", "", Succeeded);
    cluster.assert_absence("defib events", "healed");
}

#[test]
fn without_auto_upgrade_a_node_waits_for_approval_and_a_safe_load_waits_for_the_drain() {
    let cluster = with_driver(&["node1"]);
    cluster.add_pod("node1", "bare", json!({}), json!({}));
    upgrade(&cluster, "modules: [{name: xe, version: '1.1'}]");
    release(&cluster, "2");
    let event = cluster.await_on("node1", "", |event| event.state_reason == StateReason::NeedsApproval);
    assert!(!cluster.is_tainted("node1"));
    cluster.run(&format!("defib approve {}", event.id));
    cluster.await_on("node1", "", |event| event.state_message.contains("force"));
    await_pod(&cluster, "node1", "1");

    upgrade(&cluster, "modules: [{name: xe, version: '1.1'}], autoUpgrade: true, safeLoad: true, drain: {force: true}");

    start_simulated_pod(&cluster, "node1", "2", "driver-replaced");
    cluster.await_state_on("node1", "", Succeeded);
    cluster.await_no_mark();

    // As after a boot: the pod starts again, and its init container asks.
    let key = "defib.dev/driver-upgrade.driver-wait-for-safe-load";
    cluster.add_pod("node1", "work", json!({}), json!({}));
    cluster.run(&format!("kubectl -n kube-system delete pod {}", await_pod(&cluster, "node1", "2")));
    cluster.run(&format!("kubectl annotate node node1 {key}=true"));
    cluster.await_absence("kubectl get node node1 -o yaml", key);
    assert_eq!((cluster.pods().as_str(), cluster.is_tainted("node1")), ("", true));
    start_pod(&cluster, "node1", "2", || ());
    cluster.await_no_mark();
}

#[test]
fn on_a_real_kernel_a_real_module_is_replaced_and_a_ready_pod_alone_proves_nothing() {
    let cluster = Cluster::with(&[], "");
    let guest = Guest::joined_to(&cluster);
    let load = |module: &str| {
        drop(guest.run(&format!("busybox rmmod edu || true; busybox insmod /usr/local/share/defib/edu-{module}")))
    };
    release(&cluster, "1");
    start_pod(&cluster, "guest", "1", || load("1.0.ko"));
    upgrade(&cluster, "modules: [{name: edu, version: '2.0'}], autoUpgrade: true");
    release(&cluster, "2");
    start_pod(&cluster, "guest", "2", || ());
    cluster.await_on("guest", "", |event| {
        event.step == Some(Step::Reload) && event.state_message.contains("is 1.0, and should be 2.0")
    });
    load("2.0.ko broken=1");
    assert!(cluster.await_state_on("guest", "", Failed).state_message.contains(pci::EDU));
    assert!(cluster.is_tainted("guest"));

    cluster.run(&format!("kubectl -n kube-system delete pod {}", await_pod(&cluster, "guest", "2")));
    start_pod(&cluster, "guest", "2", || load("2.0.ko"));
    cluster.await_on("guest", "", |event| event.state_message.contains("healed the node: module edu is 2.0"));
    cluster.await_no_mark();

    // With no version stated, a change is the proof.
    upgrade(&cluster, "modules: [{name: edu}], autoUpgrade: true");
    release(&cluster, "3");
    start_pod(&cluster, "guest", "3", || load("1.0.ko"));
    assert!(cluster.await_state_on("guest", "", Succeeded).state_message.contains("module edu is 1.0"));
    cluster.await_no_mark();
}

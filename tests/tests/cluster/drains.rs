use defib_common::resources::{EventState::*, *};
use defib_tests::{Cluster, Machine, plan};
use serde_json::{Value, json};

use crate::*;

pub const BUDGET: &str = "kubectl create poddisruptionbudget guard --selector app=db --min-available 1";

pub fn approve(cluster: &Cluster, address: &str) -> EventId {
    let id = cluster.inject("node1", address, "wedged").id;
    cluster.run(&format!("defib approve {id}"));
    id
}

pub fn await_blockers(cluster: &Cluster, address: &str, pods: &[&str]) -> RecoveryEvent {
    cluster.await_on("node1", address, |event| event.state == Draining && event.pods_blocking_drain == pods)
}

#[test]
fn a_disruption_budget_holds_a_drain_until_it_allows_or_the_drain_times_out() {
    let cluster = Cluster::with(
        &["node1", "node2"],
        "quarantine: false, drain: {timeoutSeconds: 8, namespacesToSkip: [kube-system]}",
    );
    cluster.add_pod("node1", "db", json!({ "labels": { "app": "db" } }), json!({}));
    cluster.add_pod("node1", "web", json!({}), json!({}));
    cluster.add_pod("node1", "dns", json!({ "namespace": "kube-system" }), json!({}));
    cluster.add_pod("node2", "elsewhere", json!({}), json!({}));
    cluster.run(&format!("{BUDGET}; kubectl cordon node1"));
    cluster.await_success("kubectl get poddisruptionbudget guard -o yaml | grep 'currentHealthy: 1'");

    let id = approve(&cluster, GPU);
    let failed = cluster.await_state_on("node1", GPU, Failed);
    assert_eq!(
        (failed.state_reason, &failed.pods_blocking_drain[..]),
        (StateReason::DrainTimeout, &["default/db".to_owned()][..])
    );
    assert!(failed.state_message.contains("disruption budget guard"), "{}", failed.state_message);
    cluster.await_no_mark();
    assert_eq!((cluster.pods().as_str(), cluster.resets("node1")), ("db elsewhere", 0));
    cluster.await_success("defib approvals | grep 'sbr *not tried (the drain timed out)'");
    cluster.assert_absence(&format!("defib describe {id}"), "new card");

    // Two approved events share one drain.
    cluster.apply(&plan("quarantine: false, drain: {namespacesToSkip: [kube-system]}"));
    cluster.run(&format!("defib approve {id}"));
    await_blockers(&cluster, GPU, &["default/db"]);
    approve(&cluster, OTHER);
    cluster.await_on("node1", OTHER, |event| event.state_reason == StateReason::NodeBusy);
    cluster.run(
        "kubectl get node node1 --watch -o jsonpath='{.spec.taints[*].key}{\"\\n\"}' >taints 2>&1 & echo $! >watcher",
    );
    cluster.await_success("grep recovery taints");
    cluster.run("kubectl delete poddisruptionbudget guard");
    let [first, second] =
        [GPU, OTHER].map(|address| cluster.await_state_on("node1", address, Succeeded).attempts.pop().unwrap());
    assert!(first.finished_at.unwrap() <= second.started_at);
    cluster.await_no_mark();
    cluster.await_success(
        "[ \"$(sed 's/.*recovery.*/closed/; t; s/.*/open/' taints | uniq | paste -sd ' ')\" = 'closed open' ]",
    );
    cluster.run("kill $(cat watcher); kubectl -n kube-system get pod dns");
    assert_eq!(cluster.get("node node1")["spec"]["unschedulable"], true, "someone else's cordon stays");
    assert_eq!(
        cluster.get("pods -n defib-system --field-selector spec.nodeName=node1")["items"][0]["metadata"]
            .get("deletionTimestamp"),
        None
    );
}

#[test]
fn evictions_that_a_disruption_budget_refuses_are_paced_and_all_go_through_once_it_allows() {
    const PODS: usize = 100;
    let cluster = Cluster::with(&["node1"], "");
    let pod = |index| {
        let spec = json!({ "nodeName": "node1", "terminationGracePeriodSeconds": 0, "containers": [{ "name": "c", "image": "none" }] });
        let metadata = json!({ "name": format!("db{index}"), "labels": { "app": "db" } });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })
    };
    let pods = json!({ "apiVersion": "v1", "kind": "List", "items": (0..PODS).map(pod).collect::<Vec<_>>() });
    cluster.write("pods.json", &pods.to_string());
    let running = json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
    cluster.run(&format!(
        "kubectl create -f pods.json; kubectl patch -f pods.json --subresource status --type merge -p '{running}'"
    ));
    cluster.run(&BUDGET.replace("available 1", "available 100"));
    cluster.await_success("kubectl get poddisruptionbudget guard -o yaml | grep 'currentHealthy: 100'");

    approve(&cluster, GPU);
    // Each pass of the drain lists the node's pods once.
    let (passes, evictions) = defib_tests::eventually(|| {
        let audit = cluster.run("cat audit.log");
        let count = |part: &str| audit.lines().filter(|line| line.contains(part) && !line.contains("watch=")).count();
        let counts = (count(r#""requestURI":"/api/v1/pods?"#), count(r#""subresource":"eviction""#));
        if counts.0 >= 10 && counts.1 > PODS { Ok(counts) } else { Err(format!("{counts:?}")) }
    });
    assert!(evictions <= PODS + 3 * passes, "{evictions} evictions in {passes} passes");
    cluster.run("kubectl delete poddisruptionbudget guard");
    cluster.await_state_on("node1", GPU, Succeeded);
}

fn add_claim(cluster: &Cluster, name: &str, device: &str, owner: Value) {
    let request = json!({ "name": "gpu", "exactly": { "deviceClassName": "gpu.intel.com" } });
    let claim = json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": { "name": name }, "spec": { "devices": { "requests": [request] } } });
    cluster.apply(&claim.to_string());
    cluster.add_pod("node1", name, owner, json!({ "resourceClaims": [{ "name": "gpu", "resourceClaimName": name }] }));
    let holder =
        json!({ "resource": "pods", "name": name, "uid": cluster.get(&format!("pod {name}"))["metadata"]["uid"] });
    let result = json!({ "request": "gpu", "driver": "gpu.intel.com", "pool": "node1", "device": device });
    let status = json!({ "status": { "allocation": { "devices": { "results": [result] } }, "reservedFor": [holder] } });
    cluster.run(&format!("kubectl patch resourceclaim {name} --subresource status --type merge -p '{status}'"));
}

#[test]
fn each_scope_evicts_what_it_should_and_a_reset_waits_for_claims() {
    let cluster = Cluster::with_device_taints(&["node1"], "drain: {scope: device}");
    cluster.publish_devices("node1", &[("gpu-a", GPU), ("gpu-b", OTHER)]);
    add_claim(&cluster, "on-faulty", "gpu-a", json!({}));
    add_claim(&cluster, "on-healthy", "gpu-b", json!({}));
    // Of a group that the cluster lacks, so that no controller removes it.
    let daemon =
        json!({ "apiVersion": "test.example/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true });
    add_claim(&cluster, "system", "gpu-a", json!({ "ownerReferences": [daemon] }));
    let init = json!([{ "name": "i", "image": "none", "resources": { "limits": { "gpu.intel.com/xe": 1 } } }]);
    cluster.add_pod("node1", "plugin", json!({}), json!({ "initContainers": init }));
    cluster.add_pod("node1", "plain", json!({}), json!({}));
    // A consumer that the node's pod list does not show.
    cluster.add_node("elsewhere");
    cluster.add_pod(
        "elsewhere",
        "lingering",
        json!({}),
        json!({ "resourceClaims": [{ "name": "gpu", "resourceClaimName": "on-faulty" }] }),
    );
    cluster.await_success("kubectl get resourceclaim on-faulty -o yaml | grep 'name: lingering'");

    let id = cluster.inject("node1", GPU, "wedged").id;
    cluster.await_success("kubectl get devicetaintrules -o yaml | grep 'device: gpu-a'");
    assert!(!cluster.is_tainted("node1"), "a tainted device leaves the rest of its node open");
    cluster.run(&format!("defib approve {id}"));
    cluster.await_on("node1", GPU, |event| event.claims_blocking_reset == ["default/on-faulty"]);
    assert_eq!((cluster.pods().as_str(), cluster.resets("node1")), ("lingering on-healthy plain system", 0));
    cluster.run("kubectl delete pod lingering");
    cluster.await_state_on("node1", GPU, Succeeded);
    cluster.await_no_mark();
    assert_eq!(cluster.run("kubectl get devicetaintrules -o name"), "");

    // Where a rule is refused, the node is fenced in the device's place.
    let resources = json!({ "resourceRules": [{ "apiGroups": ["resource.k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["devicetaintrules"] }] });
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({ "matchConstraints": resources, "validations": [{ "expression": "false" }] }),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({ "policyName": "never", "validationActions": ["Deny"] })),
    ] {
        cluster.apply(&json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "never" }, "spec": spec }).to_string());
    }
    cluster.write("rule.yaml", "{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule, metadata: {name: r}, spec: {taint: {key: k, effect: NoSchedule}}}");
    cluster.await_success("kubectl create --dry-run=server -f rule.yaml 2>&1 | grep \"Policy 'never'\"");
    cluster.inject("node1", GPU, "wedged");
    // The fence is a cordon, since the DaemonSet's pod does not tolerate the taint.
    cluster.await_cordon("node1");

    for (scope, left) in [("accelerators", "plain system"), ("node", "system")] {
        cluster.apply(&plan(&format!("drain: {{scope: {scope}}}")));
        cluster.await_success(&format!("kubectl get noderecovery node1 -o yaml | grep 'scope: {scope}'"));
        cluster.run(&format!("defib approve {} --wait", cluster.inject("node1", GPU, "wedged").id));
        assert_eq!(cluster.pods(), left);
    }
}

pub fn workload(kind: &str, name: &str, pod_spec: Value) -> String {
    let mut template = json!({ "metadata": { "labels": { "app": name } }, "spec": pod_spec });
    template["spec"]["containers"] = json!([{ "name": "c", "image": "none" }]);
    template["spec"]["terminationGracePeriodSeconds"] = 0.into();
    let spec = json!({ "selector": { "matchLabels": { "app": name } }, "template": template });
    json!({ "apiVersion": "apps/v1", "kind": kind, "metadata": { "name": name }, "spec": spec }).to_string()
}

#[test]
fn a_drain_lets_jobs_finish_pauses_daemons_and_names_a_pod_that_keeps_coming_back() {
    let pause = "pause: {nodeLabels: {monitor: paused}, restartPods: [{namespace: default, selector: app=plugin}]}";
    let cluster =
        Cluster::with(&["node1"], &format!("drain: {{waitForCompletion: {{podSelector: 'job in (long)'}}}}, {pause}"));
    cluster.run("kubectl label node node1 monitor=on");
    cluster.apply(&workload("DaemonSet", "monitor", json!({ "nodeSelector": { "monitor": "on" } })));
    cluster.apply(&workload("DaemonSet", "plugin", json!({})));
    let bound =
        |app: &str| format!("kubectl get pods -l app={app} --field-selector spec.nodeName=node1 -o name | grep .");
    let plugin = cluster.await_success(&format!("{} >/dev/null; {}", bound("monitor"), bound("plugin")));
    cluster.add_pod("node1", "job", json!({ "labels": { "job": "long" } }), json!({}));
    cluster.add_pod("node1", "slow", json!({}), json!({ "terminationGracePeriodSeconds": 600 }));

    approve(&cluster, GPU);
    await_blockers(&cluster, GPU, &["default/job"]);
    assert_eq!(cluster.get("pod slow")["metadata"].get("deletionTimestamp"), None);
    let node = cluster.get("node node1");
    assert_eq!(
        (&node["spec"]["unschedulable"], cluster.is_tainted("node1")),
        (&true.into(), false),
        "these DaemonSets pass only a cordon"
    );
    assert_eq!(node["metadata"]["labels"]["monitor"], "on", "a job keeps its monitor");

    cluster
        .run("kubectl patch pod job --subresource status --type merge -p '{\"status\": {\"phase\": \"Succeeded\"}}'");
    await_blockers(&cluster, GPU, &["default/slow"]);
    cluster.apply(&workload("ReplicaSet", "pinned", json!({ "nodeName": "node1" })));
    cluster.await_on("node1", GPU, |event| event.state_message.contains("keeps coming back"));
    cluster.run("kubectl delete replicaset pinned");
    await_blockers(&cluster, GPU, &["default/slow"]);
    assert_eq!(cluster.resets("node1"), 0, "a terminating pod may still use the card");

    cluster.run("touch linger; kubectl delete pod slow --force");
    cluster.await_on("node1", GPU, |event| event.step == Some(Step::Validate));
    assert_eq!(
        cluster.run("kubectl get pods -l app=monitor -o name; kubectl get nodes -o jsonpath={..labels.monitor}"),
        "paused"
    );
    cluster.run("rm linger");
    cluster.await_state_on("node1", GPU, Succeeded);
    cluster.await_no_mark();
    cluster.await_success(&format!("{}; {} | grep -v {plugin}", bound("monitor"), bound("plugin")));
    assert_eq!(cluster.get("node node1")["spec"].get("unschedulable"), None);
}

#[test]
fn a_pod_that_is_stuck_terminating_blocks_a_reset_but_not_a_reboot() {
    let cluster = Cluster::with(&["node1"], "");
    cluster.publish_devices("node1", &[("gpu-a", GPU)]);
    // As with a process that waits in the driver, its object outlasts its grace period and keeps its claim.
    add_claim(&cluster, "hung", "gpu-a", json!({ "finalizers": ["test.example/hung"] }));
    let id = approve(&cluster, GPU);
    let blocked = cluster.await_on("node1", GPU, |event| event.state_message.contains("stuck terminating"));
    assert_eq!((blocked.state, cluster.resets("node1")), (Draining, 0));

    cluster.run(&format!("defib approve {id} --as reboot"));
    let attempts = cluster.await_state_on("node1", GPU, Succeeded).attempts;
    assert_eq!((attempts.last().unwrap().r#type, cluster.pods().as_str()), (RecoveryType::Reboot, "hung"));
}

use defib_common::resources::{EventState::*, *};
use defib_tests::{Cluster, Machine, plan, project};
use serde_json::{Value, json};

use crate::*;

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SKIP_UPGRADE: &str = "nvidia.com/gpu-driver-upgrade.skip";

/// The Node's labels and annotations, as one map.
fn marks_of(cluster: &Cluster, node: &str) -> Value {
    let metadata = cluster.get(&format!("node {node}"))["metadata"].take();
    let pairs = ["labels", "annotations"]
        .into_iter()
        .flat_map(|field| metadata[field].as_object().cloned().unwrap_or_default());
    Value::Object(pairs.collect())
}

#[test]
fn a_fence_keeps_the_other_controllers_away_and_no_work_starts_under_one_of_them() {
    let cluster = Cluster::with(&["node1"], "nodeAnnotations: {example.com/keep: 'yes', example.com/owner: defib}");
    cluster.run(&format!("kubectl annotate node node1 {DO_NOT_DISRUPT}=false example.com/owner=storage; kubectl label node node1 {SKIP_UPGRADE}=true"));
    for controller_managers_key in ["node.alpha.kubernetes.io/ttl", "beta.kubernetes.io/os"] {
        cluster.await_success(&format!("kubectl get node node1 -o yaml | grep {controller_managers_key}"));
    }
    let before = marks_of(&cluster, "node1");
    let id = cluster.inject("node1", GPU, "wedged").id;
    cluster.await_taint("node1");
    let fenced = marks_of(&cluster, "node1");
    for key in [
        DO_NOT_DISRUPT,
        SKIP_UPGRADE,
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
        "remediation.medik8s.io/exclude-from-remediation",
        "defib.dev/do-not-reboot",
    ] {
        assert_eq!(fenced[key], "true", "{key}");
    }
    assert_eq!((&fenced["example.com/keep"], &fenced["example.com/owner"]), (&json!("yes"), &json!("defib")));

    let takedowns = [
        ("taint", "karpenter.sh/disrupted", ":NoSchedule", "Karpenter"),
        ("taint", "ToBeDeletedByClusterAutoscaler", "=1700000000:NoSchedule", "cluster-autoscaler"),
        ("taint", "remediation.medik8s.io/self-node-remediation", ":NoSchedule", "medik8s"),
        ("annotate", "weave.works/kured-reboot-in-progress", "=2030-01-01T00:00:00Z", "kured"),
        ("label", "nvidia.com/gpu-driver-upgrade-state", "=pod-restart-required", "GPU Operator"),
    ];
    let mut undo = format!("defib approve {id}");
    for (verb, key, value, name) in takedowns {
        cluster.run(&format!("kubectl {verb} node node1 {key}{value}; {undo}"));
        cluster.await_on("node1", GPU, |event| {
            event.state_reason == StateReason::OtherController && event.state_message.contains(name)
        });
        undo = format!("kubectl {verb} node node1 {key}-");
    }
    assert_eq!(cluster.resets("node1"), 0);
    cluster.run(&undo);
    cluster.await_state_on("node1", GPU, Succeeded);
    cluster.await_no_mark();
    assert_eq!(marks_of(&cluster, "node1"), before);

    // The reconciler looks for cluster-autoscaler once a minute, and a new one looks at once.
    cluster.run("kubectl -n kube-system create configmap cluster-autoscaler-status");
    cluster.kill("reconciler");
    cluster.start_reconciler("reconciler", "");
    cluster.await_success(&format!("defib inject {GPU} wedged"));
    cluster.await_success("kubectl get node node1 -o yaml | grep 'unschedulable: true'");
    assert!(!cluster.is_tainted("node1"));
}

#[test]
fn a_node_is_drained_and_handed_over_by_a_condition_and_its_history_outlasts_it() {
    let cluster = Cluster::with(&["node1", "node2"], "");
    let examples = project().join("manifests/examples");
    for name in ["unattended", "replace-node/karpenter", "replace-node/cluster-api", "replace-node/medik8s"] {
        cluster
            .run(&format!("sed '/^---/,$d' {}/{name}.yaml | kubectl apply --dry-run=server -f -", examples.display()));
    }
    let condition = "replaceCondition: {type: AcceleratedHardwareReady, status: 'False'}";
    cluster.apply(&plan(&format!("escalation: [replace-node], {condition}, drain: {{scope: device}}, {ALWAYS}")));
    cluster.add_pod("node1", "web", json!({}), json!({}));
    let ids = ["node1", "node2"].map(|node| {
        cluster.inject(node, GPU, "dead");
        cluster.await_on(node, GPU, |event| event.state_reason == StateReason::EscalationNeedsApproval).id
    });
    cluster.refuses(&format!("defib approve {}", ids[0]), 1, "--as replace-node");
    assert_eq!(cluster.pods(), "web");

    let handed_over =
        |node: &str| format!("kubectl wait node/{node} --for condition=AcceleratedHardwareReady=False --timeout 60s");
    cluster.run(&format!("defib approve {} --as replace-node --wait; {}", ids[0], handed_over("node1")));
    assert!(
        cluster.pods().is_empty()
            && cluster.is_tainted("node1")
            && marks_of(&cluster, "node1")[DO_NOT_DISRUPT].is_null()
    );
    cluster.run(&format!("defib approve {} --as replace-node", ids[1]));
    cluster.await_on("node2", GPU, |event| event.state_reason == StateReason::BudgetFull);
    cluster.assert_absence("kubectl get node node2 -o yaml", "AcceleratedHardwareReady");

    cluster.await_success("defib history --by record | grep 'node1.*handed-over'");
    cluster.kill("node1");
    cluster.run("kubectl delete node node1; kubectl wait noderecovery/node1 --for delete --timeout 60s");
    cluster.run(&format!("defib history --by record | grep 'node1.*handed-over'; {}", handed_over("node2")));

    cluster.run(&format!("defib dismiss {}", ids[1]));
    cluster.await_no_mark();
    cluster.assert_absence("kubectl get node node2 -o yaml", "AcceleratedHardwareReady");
}

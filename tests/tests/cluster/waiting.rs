use defib_common::resources::{EventState::*, *};
use defib_tests::{Cluster, Machine, plan};
use serde_json::json;

use crate::{drains::BUDGET, *};

const SLOTS: &str = "kubectl -n defib-system get configmap defib-ledger -o jsonpath={.data}";

fn add_job(cluster: &Cluster, node: &str, name: &str, app: &str) {
    let container = json!({ "name": "c", "image": "none", "resources": { "limits": { "gpu.intel.com/xe": 1 } } });
    cluster.add_pod(node, name, json!({ "labels": { "app": app } }), json!({ "containers": [container] }));
}

fn end_job(cluster: &Cluster, name: &str) {
    cluster.run(&format!(
        r#"kubectl patch pod {name} --subresource status --type merge -p '{{"status": {{"phase": "Succeeded"}}}}'"#
    ));
}

#[test]
fn a_job_is_waited_for_with_no_slot_and_a_drain_that_timed_out_is_tried_again() {
    let common = format!("quarantine: false, maxFaulty: 100%, pause: {{nodeLabels: {{monitor: paused}}}}, {ALWAYS}");
    let cluster = Cluster::with(&["node1", "node2"], &format!("drain: {{when: idle, scope: accelerators}}, {common}"));
    add_job(&cluster, "node1", "training", "training");
    cluster.add_pod("node1", "web", json!({}), json!({}));
    cluster.inject("node1", GPU, "wedged");
    let waiting = drains::await_blockers(&cluster, GPU, &["default/training"]);
    assert_eq!(waiting.state_reason, StateReason::AwaitingIdle);
    cluster.run(&format!("defib inject --node node2 {GPU} wedged"));
    cluster.await_state_on("node2", GPU, Succeeded);
    assert!(cluster.is_tainted("node1") && cluster.get("node node1")["metadata"]["labels"]["monitor"].is_null());
    cluster.assert_absence(SLOTS, "node1");
    cluster.run(&format!("defib status | grep 'Fenced: *node1 for {}'", waiting.id));
    end_job(&cluster, "training");
    cluster.await_state_on("node1", GPU, Succeeded);
    assert_eq!(cluster.pods(), "training web");

    // At its deadline the wait becomes a drain, which a disruption budget holds until it times out.
    let set_drain_timeout = |seconds: u32| {
        let drain = format!("when: idle, idleTimeoutSeconds: 2, timeoutSeconds: {seconds}, scope: accelerators");
        cluster.apply(&plan(&format!("drain: {{{drain}}}, {common}")));
        cluster.await_success(&format!("kubectl get noderecovery node1 -o yaml | grep 'timeoutSeconds: {seconds}$'"));
    };
    set_drain_timeout(3);
    add_job(&cluster, "node1", "db", "db");
    cluster.run(BUDGET);
    cluster.await_success("kubectl get poddisruptionbudget guard -o yaml | grep 'currentHealthy: 1'");
    cluster.inject("node1", OTHER, "wedged");
    let failed = cluster.await_state_on("node1", OTHER, Failed);
    assert!(failed.state_reason == StateReason::DrainTimeout && failed.attempt_to_retry().is_some());
    cluster.await_absence(SLOTS, "node1");
    cluster.assert_absence(&cluster.metrics_of("reconciler"), "defib_event_needs_person{");

    // With a second replica the budget allows the eviction. Only the second drain may make it, and not the look before.
    set_drain_timeout(200);
    add_job(&cluster, "node2", "db2", "db");
    let repaired = cluster.await_state_on("node1", OTHER, Succeeded);
    assert_eq!((repaired.attempts.len(), cluster.pods().as_str()), (2, "db2 training web"));
    assert!(repaired.attempts[1].started_at > failed.attempts[0].finished_at.unwrap());
}

#[test]
fn a_topology_budget_holds_each_zone_to_its_own_limit() {
    let nodes = ["a1", "a2", "b1", "unlabelled"];
    let budgets = "maxUnavailable: 100%, maxFaulty: 100%, topologyBudgets: [{label: zone, maxUnavailable: 1}]";
    let cluster = Cluster::with(&nodes, &format!("{budgets}, {ALWAYS}"));
    cluster.run("kubectl label node a1 a2 zone=a; kubectl label node b1 zone=b; touch linger");
    for node in ["a1", "b1", "unlabelled"] {
        cluster.inject(node, GPU, "wedged");
        cluster.await_on(node, GPU, |event| event.step == Some(Step::Validate));
    }
    let waiting = cluster.inject("a2", GPU, "wedged");
    assert_eq!(waiting.state_reason, StateReason::BudgetFull);
    assert!(waiting.state_message.contains("each zone allows 1"), "{}", waiting.state_message);
    cluster.run("rm linger");
    let [first, second] = ["a1", "a2"].map(|node| cluster.await_state_on(node, GPU, Succeeded).attempts.pop().unwrap());
    assert!(first.finished_at.unwrap() <= second.started_at);
}

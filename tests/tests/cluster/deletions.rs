use defib_common::resources::{EventState::*, *};
use defib_tests::{Cluster, Machine, plan};

use crate::*;

/// Leaves a repair running, at its last step.
fn begin_repair(cluster: &Cluster) -> EventId {
    let id = cluster.inject("node1", GPU, "wedged").id;
    cluster.run(&format!("touch linger; defib approve {id}"));
    cluster.await_on("node1", GPU, |event| event.step == Some(Step::Validate)).id
}

#[test]
fn a_running_repair_stays_fenced_and_ends_whatever_is_deleted() {
    let cluster = Cluster::with(&["node1"], "quarantine: false");
    let force = "kubectl patch noderecovery node1 --type merge -p '{\"metadata\": {\"finalizers\": null}}'; kubectl delete noderecovery node1 --wait=false";
    let deletions = [
        "kubectl delete noderecovery node1 --wait=false",
        "kubectl delete node node1; kubectl wait noderecovery/node1 --for 'jsonpath={.metadata.deletionTimestamp}'; kubectl create -f node.json",
        force,
        "kubectl patch node node1 --type merge -p '{\"spec\": {\"taints\": null}}'; kubectl -n defib-system delete configmap defib-ledger",
        "kubectl delete gpurecoveryplan test",
    ];
    for (count, deletion) in deletions.iter().enumerate() {
        cluster.apply(&plan("quarantine: false"));
        let id = begin_repair(&cluster);
        cluster.run(deletion);
        if deletion.contains("delete node ") {
            // Its token has gone with the Node, as its pod would have.
            cluster.kill("node1");
            cluster.start_agent("node1");
        }
        cluster.await_on("node1", GPU, |event| event.id == id && event.state == InProgress);
        cluster.await_taint("node1");
        cluster.await_success("kubectl -n defib-system get configmap defib-ledger -o yaml | grep node1");
        cluster.run("rm linger");
        cluster.await_on("node1", GPU, |event| event.id == id && event.state == Succeeded);
        cluster.await_success(
            "kubectl get noderecovery node1 -o yaml >seen; grep ownerReferences seen; ! grep deletionTimestamp seen",
        );
        cluster.await_no_mark();
        assert_eq!(cluster.resets("node1"), 2 * (count as u64 + 1), "{deletion}");
    }
}

#[test]
fn a_grant_that_was_withdrawn_or_comes_from_a_backup_resets_nothing() {
    let cluster = Cluster::with(&["node1"], "");
    let id = cluster.inject("node1", GPU, "wedged").id;
    cluster.signal("node1", "STOP");
    cluster.apply(&defib_tests::resource("RecoveryApproval", &format!("eventId: {id}")));
    cluster.await_success(
        "kubectl get noderecovery node1 -o json >backup.json; grep '\"verdict\": \"grant\"' backup.json",
    );
    cluster.run("defib revoke test");
    cluster.await_success("kubectl get noderecovery node1 -o yaml | grep 'verdict: wait'");
    // Its watch still holds the grant, ahead of the withdrawal. A request that is answered shows that it has read both.
    cluster.signal("node1", "CONT");
    cluster.run(&format!("defib inject {OTHER} hang"));
    assert_eq!((cluster.await_state_on("node1", GPU, WaitingApproval).attempts.len(), cluster.resets("node1")), (0, 0));

    cluster.kill("reconciler");
    cluster.signal("node1", "STOP");
    let mut backup: serde_json::Value = serde_json::from_str(&cluster.run("cat backup.json")).unwrap();
    backup["metadata"] = serde_json::json!({ "name": "node1" });
    cluster.write("backup.json", &backup.to_string());
    cluster.run("kubectl patch noderecovery node1 --type merge -p '{\"metadata\": {\"finalizers\": null}}'; kubectl replace --force -f backup.json");
    cluster.signal("node1", "CONT");
    cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::AwaitingGate);
    assert!(cluster.resets("node1") == 0 && cluster.is_tainted("node1"));
}

#[test]
fn a_silent_agents_node_stays_fenced_until_it_is_dismissed_by_force_and_uninstall_lifts_every_mark() {
    let cluster = Cluster::with(&["node1", "node2"], "");
    let id = begin_repair(&cluster);
    cluster.kill("node1");
    cluster.inject("node2", GPU, "wedged");
    cluster.refuses("defib uninstall --timeout 1s", 1, "a repair is still running on node1");
    assert_eq!((cluster.is_tainted("node1"), cluster.is_tainted("node2")), (true, false));
    cluster.refuses("defib status", 0, "has stopped the reconciler");
    cluster.run("defib uninstall --undo");
    cluster.await_taint("node2");

    cluster.refuses(&format!("defib dismiss {id} --force"), 0, "the agent is silent");
    cluster.await_absence("kubectl get node node1 -o yaml", "defib.dev/marks");
    cluster.run("defib uninstall");
    cluster.await_no_mark();
    cluster.assert_absence("kubectl get nodes -o yaml", "DeviceFault");
}

#[test]
fn a_status_that_cannot_be_read_is_counted_and_does_not_stop_an_uninstall() {
    let cluster = Cluster::with(&["node1"], "");
    begin_repair(&cluster);
    cluster.kill("node1");
    let replace = |path: &str, value: &str| {
        let patch = format!(r#"[{{"op": "replace", "path": "/status/events/0/{path}", "value": {value}}}]"#);
        format!("kubectl patch noderecovery node1 --subresource status --type json -p '{patch}'")
    };
    cluster.refuses(&replace("attempts/0/number", "1099511627776"), 1, "should be less than or equal to");
    // Go knows this day, and jiff ends before it.
    cluster.run(&replace("detectedAt", r#""9999-12-31T23:59:59Z""#));
    cluster.refuses("defib uninstall --timeout 1s", 1, "the reconciler stays stopped");
    assert!(cluster.is_tainted("node1"));
    for metric in [r#"defib_unreadable_objects{kind="NodeRecovery"} 1"#, "defib_reconciler_stopped 1"] {
        let address = "$(grep -o 'http://.*' reconciler.own.log)";
        cluster.await_success(&format!("kubectl --server {address} get --raw /metrics | grep -F '{metric}'"));
    }
    cluster.run("defib uninstall --timeout 1s --force");
    cluster.await_no_mark();
}

#[test]
fn a_grant_that_no_reconciler_renews_is_not_claimed() {
    let cluster = Cluster::with(&["node1"], "");
    let id = cluster.inject("node1", GPU, "wedged").id;
    cluster.kill("node1");
    cluster.apply(&defib_tests::resource("RecoveryApproval", &format!("eventId: {id}")));
    cluster.await_success("kubectl get noderecovery node1 -o yaml | grep 'verdict: grant'");
    cluster.kill("reconciler");
    let lapse = r#"[{"op": "replace", "path": "/spec/decisions/0/claimBy", "value": "2020-01-01T00:00:00Z"}]"#;
    cluster.run(&format!("kubectl patch noderecovery node1 --type json -p '{lapse}'"));
    cluster.start_agent("node1");
    cluster.await_on("node1", GPU, |event| event.state_message.starts_with("the grant has lapsed"));
    assert_eq!(cluster.resets("node1"), 0);

    cluster.start_reconciler("reconciler", "");
    cluster.await_state_on("node1", GPU, Succeeded);
}

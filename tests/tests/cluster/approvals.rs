use defib_common::resources::{EventState::*, *};
use defib_tests::{Cluster, Machine, plan, resource};

use crate::*;

#[test]
fn a_fault_is_seen_approved_repaired_and_leaves_no_mark() {
    let cluster = Cluster::with(&["node1", "node2"], "escalation: [slot]");
    let event = cluster.inject("node1", GPU, "wedged-hard");
    cluster.refuses(
        "kubectl get noderecoveries | tr -s ' '",
        0,
        &format!("node1 8 1 {} {GPU} gpu-wedged sbr waiting-approval", event.id),
    );
    cluster.run("kubectl wait node/node1 --for condition=DeviceFault --timeout 60s");
    cluster.await_success("kubectl get gpurecoveryplans | tr -s ' ' | grep 'test active 2 16'");
    cluster.await_taint("node1");
    assert_eq!((cluster.is_tainted("node2"), cluster.resets("node1")), (false, 0));

    cluster.run("kubectl create clusterrolebinding on-call --clusterrole defib-approver --user approver; ln -s \"$(which defib)\" kubectl-defib");
    let approve = format!(
        "KUBECONFIG=approver.kubeconfig PATH=$PWD:$PATH kubectl defib approve {} --escalate-to slot --wait",
        event.id
    );
    cluster.refuses(&approve, 0, "config space answers");
    assert!(!cluster.is_tainted("node1"), "--wait returns only once the node is released");
    cluster.await_no_mark();
    cluster.run("kubectl wait node/node1 --for condition=DeviceFault=False --timeout 60s");
    cluster.await_success(
        "defib approvals | tr -s ' ' | grep -A 9 'spent approver' | grep -A 1 'sbr failed' | grep 'slot succeeded'",
    );
    cluster.await_success("kubectl get events | grep -A 99 DeviceFault | grep 'RecoverySucceeded.* the repair of 0000:07:00.0 has succeeded'");

    cluster.refuses(&format!("defib repair {GPU}"), 2, "say which with --node");
    cluster.run(&format!("defib repair {GPU} --node node2 --as flr"));
    cluster.run(&format!("defib dismiss {}", cluster.await_state_on("node2", GPU, WaitingApproval).id));
    cluster.inject("node2", OTHER, "dead");
    cluster.run(&format!("defib inject {OTHER} swapped --node node2; defib replaced {OTHER} --node node2"));
    cluster.refuses(&format!("defib describe {}", event.id), 0, "by approver");
    cluster.refuses("defib status", 0, "2 with an agent");
    cluster.await_no_mark();

    cluster
        .apply(&plan("firmware: {file: a.bin, source: {urlSource: {url: 'https://firmware.example/a?key=hunter2'}}}"));
    cluster.await_success("kubectl get noderecovery node1 -o json | grep hunter2");
    let bundle = cluster.run("defib report bundle.tgz >/dev/null; tar xzOf bundle.tgz");
    assert!(bundle.contains(event.id.as_str()) && bundle.contains("a.bin") && !bundle.contains("hunter2"));

    // Two faults later, each agent has still touched nothing but its own object and the history, and nobody has
    // been refused anything.
    let audit = cluster.run("cat audit.log");
    for entry in audit.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
        let (user, object) = (&entry["user"], &entry["objectRef"]);
        let is_agent = user["username"] == "system:serviceaccount:defib-system:defib-agent";
        let is_shared = object["resource"] == "selfsubjectaccessreviews" || object["resource"] == "devicehistories";
        if is_agent && !object.is_null() && !is_shared {
            assert_eq!(
                (&object["resource"], &object["name"]),
                (&"noderecoveries".into(), &user["extra"]["authentication.kubernetes.io/node-name"][0])
            );
        }
        assert_ne!(entry["responseStatus"]["code"], 403, "{entry}");
    }
}

#[test]
fn each_form_of_approval_covers_what_it_should_and_no_more() {
    let cluster = Cluster::with(&["node1", "node2"], "maxRetries: 9");
    let approval = |name: &str, spec: &str| {
        cluster.apply(&resource("RecoveryApproval", spec).replace("name: test", &format!("name: {name}")))
    };
    let condition = |name: &str, reason: &str| {
        cluster.await_success(&format!("kubectl get recoveryapproval {name} -o yaml | grep 'reason: {reason}'"))
    };
    cluster.run("kubectl label node node2 rack=b");

    approval("stray", "eventId: evt-none");
    approval("too-early", "selector: {}");
    approval("lapsed", "selector: {}, persistent: true, expiresAt: '2020-01-01T00:00:00Z'");
    ["stray", "too-early"].iter().for_each(|name| _ = condition(name, "NoOpenEvent"));
    condition("lapsed", "Expired");
    let first = cluster.inject("node1", GPU, "wedged");
    assert_eq!((first.state, cluster.inject("node2", GPU, "wedged").state), (WaitingApproval, WaitingApproval));

    cluster.run("defib approve -l rack=b --as flr --wait");
    assert_eq!((cluster.resets("node1"), cluster.resets("node2")), (0, 1));
    let hour: u32 = cluster.run("date -u +%H").parse().unwrap();
    approval(
        "later",
        &format!("eventId: {}, window: {{start: '{:02}:00', end: '{1:02}:30'}}", first.id, (hour + 12) % 24),
    );
    cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::OutsideWindow);

    cluster.run("defib hold --for 1h");
    approval("by-name", &format!("eventId: {}", first.id));
    cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::OnHold);
    cluster.run("defib revoke by-name; defib hold --release");
    cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::OutsideWindow);
    assert_eq!(cluster.resets("node1"), 0);

    cluster.apply(&plan(&format!("maxRetries: 9, approvals: [{{eventId: {}}}]", first.id)));
    cluster.await_state_on("node1", GPU, Succeeded);
    cluster.await_success("kubectl get gpurecoveryplan test -o yaml | grep 'result: succeeded'");
    approval("standing", "selector: {nodeName: node1}, persistent: true");
    condition("standing", "Active");
    cluster.run(&format!("defib inject {OTHER} wedged --node node1"));
    assert_eq!(cluster.await_state_on("node1", OTHER, Succeeded).approval_id.as_deref(), Some("standing"));
    assert_eq!(cluster.inject("node2", OTHER, "wedged").state, WaitingApproval);

    cluster.apply(&plan("deviceId: '0x1234'").replace("name: test", "name: unmatched"));
    cluster.await_success("kubectl get gpurecoveryplan unmatched -o yaml | grep 'reason: NoDevice'");
}

#[test]
fn an_agent_goes_on_without_the_api_server_and_starts_nothing_new() {
    let cluster = Cluster::with(&["node1"], &format!("health: {{checkIntervalSeconds: 1}}, {ALWAYS}"));
    cluster.run(&format!("touch linger; defib inject {GPU} wedged"));
    cluster.await_on("node1", GPU, |event| event.step == Some(Step::Validate));
    cluster.run("ip address del 10.96.0.2/32 dev lo");
    cluster.kill("node1");
    let dead = r#"s/("drm_minor":2,"extra_partitions":[^,]*,"fault":)null/\1{"symptom":"AllOnes","cure":"Power"}/g"#;
    cluster.run(&format!("sed -i -E '{dead}' node1.state/simulated-host.json; rm linger"));
    cluster.start_agent("node1");
    cluster.await_success(&format!(
        "grep 'succeeded: config space' node1.own.log && grep 'gpu-lost on {OTHER}' node1.own.log"
    ));
    assert!(cluster.is_tainted("node1") && cluster.resets("node1") == 2);

    cluster.run("ip address add 10.96.0.2/32 dev lo");
    cluster.await_state_on("node1", OTHER, Succeeded);
    cluster.await_no_mark();
}

#[test]
fn a_dry_run_and_work_from_a_newer_release_drain_nothing() {
    let cluster = Cluster::with(&["node1"], ALWAYS);
    cluster.add_pod("node1", "work", serde_json::json!({}), serde_json::json!({}));
    cluster.kill("node1");
    cluster.start_agent_with("node1", "--dry-run");
    cluster.inject("node1", GPU, "wedged");
    let event = cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::DryRun);
    assert!(!cluster.is_tainted("node1"));

    cluster.kill("node1");
    let newer = r#"s/"sbr"/"warp"/g; s/"gpu-wedged"/"gpu-melted"/g; s/"dryRun": true/"dryRun": false/"#;
    cluster.run(&format!(
        "kubectl get noderecovery node1 -o json | sed '{newer}' | kubectl replace --subresource status -f -"
    ));
    cluster.apply(&resource("RecoveryApproval", &format!("eventId: {}", event.id)));
    cluster.await_success(
        "kubectl get noderecovery node1 -o jsonpath={.spec.decisions} | grep 'this version of defib cannot do it'",
    );
    cluster.refuses("defib events", 0, event.id.as_str());
    assert_eq!((cluster.pods().as_str(), cluster.resets("node1")), ("work", 0));
}

#[test]
fn no_approval_that_was_given_in_a_dry_run_fires_when_it_ends() {
    let cluster = Cluster::with(&["node1"], "");
    cluster.kill("node1");
    cluster.start_agent_with("node1", "--dry-run");
    let rehearsed = cluster.inject("node1", GPU, "wedged");
    cluster.apply(&resource("RecoveryApproval", &format!("eventId: {}", rehearsed.id)));
    cluster.run("defib approve --all");
    cluster.refuses("defib approve --all --persistent", 0, "never allows a real repair");
    cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::DryRun);

    cluster.kill("node1");
    cluster.start_agent("node1");
    let event = cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::NeedsApproval);
    cluster.refuses("defib approvals", 0, "in a dry run only");
    assert_eq!(cluster.resets("node1"), 0);
    cluster.run(&format!("defib approve {} --wait", event.id));
}

use defib_common::resources::EventState;
use defib_tests::{Cluster, Machine, plan, resource};
use serde_json::json;

use crate::GPU;

#[test]
fn an_agent_can_write_only_its_own_status_and_people_only_in_their_own_name() {
    let cluster = Cluster::with(&["node1", "node2"], "");
    cluster.credentials("unbound", "defib-agent", "");
    let status = |node: &str| {
        format!(
            "patch noderecovery {node} --dry-run=server --subresource status --type merge -p '{{\"status\": {{\"bootId\": \"x\"}}}}'"
        )
    };
    let as_user = |user: &str, command: &str| format!("kubectl --kubeconfig {user}.kubeconfig {command}");
    cluster.run(&as_user("node1", &status("node1")));
    // The server takes a moment to load a policy.
    cluster.await_success(&format!("{} 2>&1 | grep \"only its own node's\"", as_user("node1", &status("node2"))));
    cluster.refuses(&as_user("unbound", &status("node1")), 1, "only its own node's");
    cluster.refuses(
        &as_user("node1", "patch noderecovery node1 --type merge -p '{\"spec\": {\"uid\": \"x\"}}'"),
        1,
        "cannot patch",
    );
    cluster.refuses(&as_user("node1", "get node node1"), 1, "Forbidden");
    let decision = "decisions: [{eventId: evt-a, verdict: grant, reason: r, message: m}]";
    cluster.write("granted.yaml", &resource("NodeRecovery", decision).replace("name: test", "name: node1"));
    cluster.refuses(&as_user("node1", "create -f granted.yaml"), 1, "only with an empty spec");

    cluster.run("for role in viewer approver; do kubectl create clusterrolebinding $role --clusterrole defib-$role --user $role; done");
    cluster.write("forged.yaml", &resource("RecoveryApproval", "selector: {}, approvedBy: admin"));
    cluster.write("unsigned.yaml", &resource("RecoveryApproval", "selector: {}"));
    cluster.refuses(&as_user("node1", "create -f unsigned.yaml"), 1, "cannot create");
    cluster.await_success("KUBECONFIG=viewer.kubeconfig defib status");
    cluster.refuses("KUBECONFIG=viewer.kubeconfig defib hold --for 1h", 1, "defib-approver");
    cluster.await_success(&format!(
        "{} 2>&1 | grep 'be the caller: approver'",
        as_user("approver", "create --dry-run=server -f forged.yaml")
    ));
    cluster.await_success(&format!(
        "{} 2>&1 | grep 'an approver must sign'",
        as_user("approver", "create --dry-run=server -f unsigned.yaml")
    ));
    let (signed, owner) = (
        resource("RecoveryApproval", "selector: {}, approvedBy: approver"),
        r#""ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "none", "uid": "0"}]"#,
    );
    cluster.write("owned.yaml", &signed.replace("name: test", &format!("name: test, {owner}")));
    cluster.refuses(&as_user("approver", "create -f owned.yaml"), 1, "ownerRef");
    cluster.write("signed.yaml", &signed);
    cluster.run(&as_user("approver", "create -f signed.yaml"));
    for metadata in [r#""labels": {"a": "b"}"#, r#""annotations": {"a": "b"}"#, r#""finalizers": ["a.b/c"]"#, owner] {
        let patch = format!("patch recoveryapproval test --type merge -p '{{\"metadata\": {{{metadata}}}}}'");
        // This API server has a check of its own on owners, which most do not.
        cluster.refuses(
            &as_user("approver", &patch),
            1,
            if metadata == owner { "orbidden" } else { "change no metadata" },
        );
    }
    let patch = |spec: &str| {
        as_user("approver", &format!("patch recoveryapproval test --type merge -p '{{\"spec\": {spec}}}'"))
    };
    for change in [r#"{"persistent": true}"#, r#"{"approvedBy": "admin"}"#, r#"{"selector": {"nodeName": "node2"}}"#] {
        cluster.refuses(&patch(change), 1, "cannot be changed");
    }
    cluster.refuses(&patch(r#"{"revoked": true, "revokedBy": "admin"}"#), 1, "be the caller: approver");
    cluster.run("KUBECONFIG=approver.kubeconfig; defib revoke test; defib revoke test");
    cluster.await_success("defib approvals | grep 'revoked by approver'");
    cluster.refuses(&patch(r#"{"revokedBy": null}"#), 1, "cannot be changed once");
    cluster.refuses(&patch(r#"{"revoked": false}"#), 1, "stays revoked");
    cluster.refuses(&as_user("approver", "delete recoveryapproval test"), 1, "cannot delete");
    cluster.refuses(&as_user("approver", "patch gpurecoveryplan test --type merge -p {}"), 1, "cannot patch");

    cluster.run("defib hold --for 1h --comment 'big run'; KUBECONFIG=approver.kubeconfig; defib hold --release");
    cluster.await_success("kubectl get recoveryrequests | grep 'released .* by approver'");
    cluster.refuses("defib approvals | tr -s ' '", 0, "admin approver big run");
    cluster.assert_absence("defib status", "Hold:");
    cluster.refuses(&as_user("approver", "delete recoveryrequests --all"), 1, "cannot delete");
    cluster.await_success("kubectl get recoveryrequests -l defib.dev/finished -o name | grep hold");

    let content = "content: {source: {volumeSource: {name: new}}, files: [{type: GFX, filename: gfx.bin}]}";
    cluster.apply(&resource("GPUFirmwareUpdate", &format!("pciDeviceID: '0x1234', {content}")));
    cluster.run("KUBECONFIG=approver.kubeconfig; defib rollout pause test");
    cluster.refuses("KUBECONFIG=approver.kubeconfig; defib rollout resume test", 1, "takes the role defib-admin");
    let edit = r#"patch gpufirmwareupdate test --type merge -p '{"spec": {"pciDeviceID": "0xe20b"}}'"#;
    cluster.refuses(&as_user("approver", edit), 1, "may only pause");

    let agent = "defib-agent run --simulate --node-name node3 --config-dir config --state-dir node3.state --metrics-address 127.0.0.1:0";
    let reconciler = "defib-reconciler run --metrics-address 127.0.0.1:0";
    cluster.refuses(
        &format!("KUBECONFIG=viewer.kubeconfig {agent}"),
        1,
        "may not: create noderecoveries.defib.dev, patch",
    );
    cluster.refuses(&format!("KUBECONFIG=viewer.kubeconfig {reconciler}"), 1, "create pods/eviction");
    cluster.run("kubectl delete crd noderecoveries.defib.dev");
    for program in [agent, reconciler] {
        cluster.await_success(&format!("timeout 10 {program} 2>&1 | grep 'lacks the CRDs for NodeRecovery'"));
    }
    cluster.refuses("defib events", 1, "defib is not installed");
}

#[test]
fn a_node_is_believed_only_about_itself_and_only_about_what_it_was_granted() {
    let cluster = Cluster::with(&["node1", "node2"], "");
    let firmware = "firmware: {file: a.bin, source: {containerSource: {name: 'registry.example/fw:1'}}}";
    cluster.apply(&plan(&format!("nodeSelector: {{rack: b}}, {firmware}")).replace("name: test", "name: other"));
    cluster.run("defib approve --all --persistent");
    cluster.run(&format!("defib inject --node node2 {GPU} wedged"));
    let real = cluster.await_state_on("node2", GPU, EventState::Succeeded);
    cluster.await_success("defib approvals | grep 'sbr *succeeded'");
    let trail = || cluster.get("recoveryapprovals")["items"][0]["status"]["uses"].clone();
    let before = trail();

    cluster.kill("node1");
    let mut forged = json!(real);
    let attempt = |number: u32| {
        let mut attempt = json!(real.attempts[0]);
        (attempt["number"], attempt["result"]) = (number.into(), "failed".into());
        attempt
    };
    forged["attempts"] = (1..=200).map(attempt).collect();
    let image = format!("registry.example/fw:1@sha256:{}", "6".repeat(64));
    (forged["plan"], forged["state"]) = ("other".into(), "waiting-approval".into());
    forged["options"] = json!([{ "type": "reflash", "affectedDevices": [GPU], "firmwareImage": image }]);
    cluster.write("forged.json", &json!({ "status": { "events": [forged] } }).to_string());
    cluster.run("kubectl --kubeconfig node1.kubeconfig patch noderecovery node1 --subresource status --type merge --patch-file forged.json");
    cluster.await_success("kubectl get noderecovery node1 -o jsonpath={.spec.decisions} | grep evt-");
    cluster.refuses("defib events --node node1 -o json", 0, r#""nodeName": "node1""#);

    // Each status is worked out again for this, with the forged one in the reconciler's cache.
    cluster.run(&format!("defib revoke {}", real.attempts[0].approval_id));
    cluster.run(r#"kubectl patch gpurecoveryplan other --type merge -p '{"spec": {"suspend": true}}'"#);
    cluster.await_success("kubectl get recoveryapprovals | grep revoked");
    cluster.await_success("kubectl get gpurecoveryplan other -o yaml | grep 'it is suspended'");
    assert_eq!((trail(), before.as_array().unwrap().len()), (before.clone(), 1));
    cluster.assert_absence("kubectl get gpurecoveryplan other -o jsonpath={.status}", "sha256");
}

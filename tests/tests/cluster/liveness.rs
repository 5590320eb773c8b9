use defib_common::resources::{EventState::*, *};
use defib_tests::{
    Cluster, Machine, eventually, plan,
    registry::{Server, reply},
};
use serde_json::{Value, json};

use crate::*;

fn set_pod_ready(cluster: &Cluster, node: &str, status: &str) {
    let pod = cluster.await_success(&format!(
        "kubectl -n defib-system get pods --field-selector spec.nodeName={node} -o name | grep agent"
    ));
    let patch = json!({ "status": { "conditions": [{ "type": "Ready", "status": status }] } });
    cluster.run(&format!("kubectl -n defib-system patch {pod} --subresource status -p '{patch}'"));
}

fn await_condition(cluster: &Cluster, object: &str, condition: &str) {
    cluster.run(&format!("kubectl wait {object} --for condition={condition} --timeout 200s"));
}

#[test]
fn silent_agents_missing_agents_stuck_slots_and_a_missing_leader_all_show() {
    let cluster = Cluster::with(&[], &format!("maxFaulty: 100%, {ALWAYS}"));
    let metrics = cluster.metrics_of("reconciler");
    for (node, heartbeat) in [("in-pod", 0), ("systemd", 1), ("other", 300)] {
        cluster.add_node(node);
        set_pod_ready(&cluster, node, if heartbeat == 0 { "True" } else { "False" });
        cluster.start_agent_with(node, &format!("--heartbeat-seconds {heartbeat}"));
    }
    cluster.await_success("[ $(defib devices | grep -c ' test .*healthy') = 24 ]");
    await_condition(&cluster, "gpurecoveryplan/test", "Watched");
    assert_eq!(cluster.get("noderecovery in-pod")["status"]["heartbeat"], json!({ "periodSeconds": 0 }));

    cluster.run("touch linger");
    cluster.inject("systemd", GPU, "wedged");
    let stuck = cluster.await_on("systemd", GPU, |event| event.step == Some(Step::Validate)).id;
    cluster.kill("systemd");
    cluster.run("rm linger");
    cluster.kill("in-pod");
    set_pod_ready(&cluster, "in-pod", "False");
    cluster.add_node("bare");
    cluster.inject("other", GPU, "wedged");
    cluster.await_on("other", GPU, |event| event.state_reason == StateReason::BudgetFull);

    await_condition(&cluster, "gpurecoveryplan/test", "SlotsMoving=False");
    await_condition(&cluster, "gpurecoveryplan/test", "Watched=False");
    cluster.await_success("defib status | grep 'No agent: *bare'");
    cluster.run("defib status | grep 'Silent: *systemd: its agent has sent no heartbeat'");
    cluster.run(&format!("defib status | grep 'systemd: its place in the budget is stuck, since {stuck}'"));
    for series in [
        "agent_silent{node=\"systemd\"}",
        "agent_missing{node=\"bare\"}",
        "slot_stuck{node=\"systemd\"}",
        "reason=\"AgentSilent\"} 1",
    ] {
        cluster.run(&format!("{metrics} | grep -F '{series}'"));
    }
    cluster.refuses(&format!("defib repair {OTHER} --node systemd"), 1, "systemd: its agent has sent no heartbeat");

    // The Node goes in the middle of its repair, and the plan goes on.
    cluster.run("kubectl delete node systemd");
    cluster.await_state_on("other", GPU, Succeeded);
    cluster.run("defib status | grep 'systemd: its Node was deleted during a repair'");
    await_condition(&cluster, "gpurecoveryplan/test", "SlotsMoving");
    cluster.assert_absence(&metrics, "defib_event_needs_person{");

    await_condition(&cluster, "node/in-pod", "DeviceFault=Unknown");
    cluster.run("defib status | grep '1 with an agent .*, 2 silent, 1 with GPUs and no agent'");
    cluster.run("[ $(defib devices --unhealthy | grep -c \"in-pod .*unknown (its agent's pod is not ready)\") = 8 ]");
    cluster.start_agent_with("in-pod", "--heartbeat-seconds 0");
    set_pod_ready(&cluster, "in-pod", "True");
    await_condition(&cluster, "node/in-pod", "DeviceFault=False");

    cluster.assert_absence("defib status", "no reconciler leads");
    cluster.kill("reconciler");
    cluster.await_success("defib status | grep 'no reconciler leads'");
    cluster.refuses(&format!("defib repair {GPU} --node other"), 1, "no reconciler leads");
}

#[test]
fn the_webhook_is_told_every_change_in_order_through_a_failure_and_pages_once() {
    let cluster = Cluster::with(&["node1"], "");
    cluster.enter_network();
    let server = Server::start(|request, stream| match request.number {
        0 => reply(stream, 503, &[], b""),
        1 => reply(stream, 429, &["Retry-After: 1"], b""),
        _ => reply(stream, 200, &[], b"ok"),
    });
    let bodies = || {
        server
            .requests()
            .iter()
            .skip(2)
            .map(|request| serde_json::from_str(&request.body).unwrap())
            .collect::<Vec<Value>>()
    };
    let restart = |format: &str| {
        cluster.signal("reconciler", "TERM");
        cluster.await_absence("kubectl -n defib-system get lease defib-reconciler -o yaml", "holderIdentity");
        cluster.kill("reconciler");
        cluster.start_reconciler("reconciler", &format!("--webhook-secret hook --webhook-format {format}"));
        cluster.await_leader();
    };
    cluster.write("hook/url", &format!("\u{feff}{}s3cret\r\n", server.url()));
    restart("json");

    let id = cluster.inject("node1", GPU, "wedged").id;
    let page = format!(
        r#"needs_person{{event="{id}",node="node1",device="{GPU}",fault="gpu-wedged",reason="NeedsApproval"}} 1"#
    );
    cluster.await_success(&format!("{} | grep -F '{page}'", cluster.metrics_of("reconciler")));
    cluster.run(&format!("defib status | grep 'Needs you: *{id}'; defib approve {id} --wait"));
    let told = eventually(|| {
        Some(bodies())
            .filter(|all| all.last().is_some_and(|last| last["state"] == "succeeded"))
            .ok_or("no end yet".into())
    });
    assert_eq!((&told[0]["id"], &told[0]["nodeName"], &told[0]["gpuBDF"]), (&json!(id), &json!("node1"), &json!(GPU)));
    assert!(
        told[0]["previousState"].is_null() && told.windows(2).all(|pair| pair[0]["state"] == pair[1]["previousState"]),
        "{told:#?}"
    );
    assert_eq!(told.iter().filter(|body| body["needsPerson"]["reason"] == "NeedsApproval").count(), 1);
    assert!(server.requests().iter().all(|request| request.target == "/s3cret"));
    cluster.assert_absence("cat reconciler.own.log", "s3cret");

    restart("slack");
    cluster.apply(&plan(ALWAYS));
    cluster.run(&format!("defib inject {OTHER} wedged"));
    let lines = || {
        bodies()
            .split_off(told.len())
            .iter()
            .map(|body| body["text"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join("\n")
    };
    let lines = eventually(|| Some(lines()).filter(|lines| lines.contains("has succeeded")).ok_or("no end yet".into()));
    assert!(lines.starts_with("node1: evt-") && !lines.contains("needs a person"), "{lines}");
}

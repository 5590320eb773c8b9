use std::collections::BTreeSet;

use defib_common::resources::{EventState::*, StateReason, UpdateState};
use defib_tests::{Cluster, Machine, registry::Registry, resource};
use serde_json::json;

use crate::*;

const GOOD: &[u8] = b"BMG__21.1182\n";
const FROM_FOLDER: &str = "content: {source: {volumeSource: {name: new}}, files: [{type: GFX, filename: gfx.bin}]}";

fn update(fields: &str) -> String {
    resource("GPUFirmwareUpdate", &format!("pciDeviceID: '0xe20b', {fields}"))
}

fn set_ready(cluster: &Cluster, node: &str, status: &str) {
    let patch = json!({ "status": { "conditions": [{ "type": "Ready", "status": status }] } });
    cluster.run(&format!("kubectl patch node {node} --subresource status -p '{patch}'"));
}

/// From the API server's own history of the Nodes, as `kubectl get --watch` has logged it.
fn most_fenced_at_once(log: &str) -> usize {
    let mut fenced = BTreeSet::new();
    let counts = log.lines().filter_map(|line| line.split_once(' ')).map(|(node, taints)| {
        if taints.contains("defib.dev/recovery") {
            fenced.insert(node)
        } else {
            fenced.remove(node)
        };
        fenced.len()
    });
    counts.max().unwrap()
}

#[test]
fn a_rollout_over_20_nodes_stops_at_a_bad_canary_keeps_its_budget_and_flashes_nothing_the_second_time() {
    let names: Vec<_> = (1..=20).map(|number| format!("n{number:02}")).collect();
    let cluster = Cluster::with(&names.iter().map(String::as_str).collect::<Vec<_>>(), "");
    let flashes = || names.iter().map(|node| cluster.flashes(node)).collect::<Vec<_>>();
    cluster.enter_network();
    let registry = Registry::start();
    registry.write_pull_secret(&cluster.path("config"), "pull");
    let bad: &[u8] = b"BMG__21.1183\nbrick\n";
    let image = registry.push_image("b580:new", &[("gfx.bin", bad)]);
    let content = format!(
        "imagePullSecret: pull, content: {{containerImage: '{image}', files: [{{type: GFX, filename: gfx.bin}}]}}"
    );
    let manifest = update(&format!("soakSeconds: 1, holdAfterCanary: true, maxUnavailable: 3, {content}"));
    set_ready(&cluster, "n01", "False");
    cluster.apply(&manifest);
    // Which Ready node is the canary depends on whose agent reports first.
    let canary = cluster.await_rollout_state(UpdateState::Error).canary_node.unwrap();
    assert_ne!(canary, "n01");
    cluster.refuses("defib rollout status test --wait", 1, &format!("the canary failed: {canary}"));
    assert_eq!((flashes().iter().sum::<u64>(), cluster.flashes(&canary), cluster.is_tainted(&canary)), (1, 1, true));

    cluster.run(&format!("kubectl delete gpufirmwareupdate test; defib inject --node {canary} 03:00.0 swapped"));
    cluster.await_no_mark();
    registry.push_image("b580:new", &[("gfx.bin", GOOD)]);
    cluster.run(r#"kubectl get nodes --watch -o jsonpath='{.metadata.name} {.spec.taints}{"\n"}' >taints.log 2>&1 &"#);
    cluster.await_success("grep n20 taints.log");
    cluster.apply(&manifest);
    let held = cluster.await_rollout(|status| status.held);
    assert_eq!((held.completed_nodes, held.skipped_nodes), (vec![held.canary_node.unwrap()], vec!["n01".into()]));
    cluster.await_no_mark();
    cluster.refuses(
        r#"kubectl patch gpufirmwareupdate test --type merge -p '{"spec": {"activation": "none"}}'"#,
        1,
        "cannot be changed",
    );

    // The tag moves under the rollout.
    registry.push_image("b580:new", &[("gfx.bin", bad)]);
    cluster.run("defib rollout promote test");
    for done in [8, 14] {
        cluster.await_rollout(|status| status.completed_nodes.len() >= done);
    }
    assert_eq!(cluster.await_rollout_state(UpdateState::Completed).progress, "19/20");
    set_ready(&cluster, "n01", "True");
    cluster.run("defib rollout retry test --wait");
    assert_eq!(most_fenced_at_once(&cluster.run("cat taints.log")), 3);
    cluster.run("defib firmware | grep -E 'GFX +BMG__21.1182 +160$'");
    cluster.refuses("defib rollout promote test", 1, "has finished");
    let once = flashes();
    assert_eq!(once.iter().sum::<u64>(), 161);

    registry.push_image("b580:new", &[("gfx.bin", GOOD)]);
    cluster.await_no_mark();
    let fences = cluster.run("grep -c defib.dev taints.log");
    cluster.run("kubectl delete gpufirmwareupdate test");
    cluster.apply(&manifest);
    assert_eq!(cluster.await_rollout_state(UpdateState::Completed).counts, [("up-to-date".into(), 160)].into());
    assert_eq!((flashes(), cluster.run("grep -c defib.dev taints.log")), (once, fences));
}

#[test]
fn an_update_evicts_shares_the_budget_with_repairs_and_its_deletion_interrupts_no_flash() {
    let cluster = Cluster::with(&["n1", "n2"], ALWAYS);
    cluster.kill("reconciler");
    cluster.run("kubectl -n defib-system delete lease defib-reconciler");
    cluster.start_reconciler("strict", "--max-unavailable 1");
    cluster.await_leader();
    cluster.write("firmware/new/gfx.bin", "BMG__21.1182\n");
    cluster.add_pod("n1", "work", json!({}), json!({}));
    cluster.run(&format!("defib inject --node n1 {GPU} flash-hangs"));
    cluster.apply(&update(&format!("suspend: true, {FROM_FOLDER}")).replace("0xe20b", "0x1234"));
    cluster.assert_absence("defib rollout status test", "Pending:");
    cluster.apply(&update(&format!("suspend: true, {FROM_FOLDER}")));
    assert_eq!(cluster.run("defib rollout status test --wait").matches("GFX BMG__21.1137").count(), 16);
    cluster.apply(&update(FROM_FOLDER));
    cluster.await_rollout(|status| status.message.ends_with("40%"));
    assert_eq!(cluster.pods(), "");

    cluster.inject("n2", GPU, "wedged");
    cluster.await_on("n2", GPU, |event| event.state_reason == StateReason::BudgetFull);
    cluster.run("kubectl delete gpufirmwareupdate test");
    cluster.await_on("n1", OTHER, |event| event.state == Cancelled);
    assert_eq!((cluster.is_tainted("n1"), cluster.resets("n1"), cluster.resets("n2")), (true, 0, 0));
    cluster.run(&format!("defib inject --node n1 {GPU} flash-ends"));
    cluster.await_state_on("n1", "0000:03:00.0", Succeeded);
    cluster.await_state_on("n2", GPU, Succeeded);
    cluster.await_no_mark();
    assert_eq!((cluster.flashes("n1"), cluster.flashes("n2")), (1, 0));
}

#[test]
fn a_plans_tag_is_resolved_once_and_a_reboot_drains_the_whole_node_whatever_the_plan_says() {
    let cluster = Cluster::with(&["n1", "n2"], "");
    cluster.enter_network();
    let registry = Registry::start();
    registry.write_pull_secret(&cluster.path("config"), "pull");
    let image = registry.push_image("b580:new", &[("gfx.bin", GOOD)]);
    let source = format!("containerSource: {{name: '{image}', imagePullSecret: pull}}");
    cluster.apply(&defib_tests::plan(&format!(
        "drain: {{enable: false}}, firmware: {{file: gfx.bin, source: {{{source}}}}}"
    )));
    cluster.inject("n1", GPU, "survivability");
    cluster.await_success("kubectl get noderecovery n2 -o jsonpath={.spec.policies} | grep new@sha256");
    registry.push_image("b580:new", &[("gfx.bin", b"BMG__21.1183\n")]);
    cluster.inject("n2", GPU, "survivability");
    let event = cluster.await_state_on("n2", GPU, WaitingApproval);
    assert!(cluster.run(&format!("defib approve {} --wait", event.id)).contains("GFX is BMG__21.1182"));

    cluster.add_pod("n2", "work", json!({}), json!({}));
    let event = cluster.inject("n2", OTHER, "wedged-hard");
    cluster.run(&format!("defib approve {} --as reboot --wait", event.id));
    assert_eq!((cluster.pods().as_str(), cluster.is_tainted("n2")), ("", false));
}

use defib_common::resources::{EventState::*, *};
use defib_tests::reference::assert_metrics_are_listed;
use defib_tests::{Cluster, Machine, plan};

use crate::*;

const NODES: [&str; 4] =
    ["node1", "node2", "node3", "ip-10-0-12-34.a-very-long-zone-name.a-very-long-region-name.compute.example"];

#[test]
fn the_budget_holds_across_a_change_of_leader() {
    let cluster = Cluster::with(&NODES, &format!("maxUnavailable: 50%, maxFaulty: 100%, {ALWAYS}"));
    cluster.start_reconciler("standby", "--max-unavailable 100%");
    cluster.run("touch linger");
    NODES.iter().for_each(|node| _ = cluster.inject(node, GPU, "wedged"));
    let settled =
        "[ \"$(defib events | grep -c 'validate hook') $(defib events | grep -c 'waits its turn')\" = '2 2' ]";
    cluster.await_success(settled);
    // A quarantine takes no slot.
    NODES.iter().for_each(|node| cluster.await_taint(node));

    // The old leader wakes up still believing that it leads.
    cluster.signal("reconciler", "STOP");
    cluster.await_success("grep leading standby.own.log");
    cluster.run(settled);
    cluster.run("rm linger");
    cluster.signal("reconciler", "CONT");
    let attempts = NODES.map(|node| cluster.await_state_on(node, GPU, Succeeded).attempts.pop().unwrap());
    for attempt in &attempts {
        let overlaps = |other: &&Attempt| {
            other.started_at <= attempt.started_at && attempt.started_at < other.finished_at.unwrap()
        };
        assert!(attempts.iter().filter(overlaps).count() <= 2, "{attempts:#?}");
    }
    cluster.await_no_mark();
    assert_eq!(NODES.map(|node| cluster.resets(node)), [2; 4]);
    let address = cluster.run("grep -o 'http://.*' standby.own.log");
    let fetch = format!("{}/../vm/base/busybox wget -qO- {address}/metrics", defib_tests::binaries().display());
    cluster.refuses(&fetch, 0, "defib_fleet_nodes 4");
    assert_metrics_are_listed(&cluster.run(&fetch), "The reconciler's metrics");
}

#[test]
fn too_many_faults_stop_quarantine_and_standing_approvals_but_never_release() {
    let cluster = Cluster::with(&NODES[..3], "");
    for node in &NODES[..2] {
        cluster.inject(node, GPU, "wedged");
        cluster.await_taint(node);
    }
    let third = cluster.inject("node3", GPU, "wedged");
    cluster.run("kubectl wait gpurecoveryplan/test --for condition=WithinMaxFaulty=False --timeout 60s");
    cluster.apply(&plan(ALWAYS));
    NODES[..3]
        .iter()
        .for_each(|node| _ = cluster.await_on(node, GPU, |event| event.state_reason == StateReason::TooManyFaults));
    assert_eq!(NODES[..3].iter().map(|node| cluster.is_tainted(node)).collect::<Vec<_>>(), [true, true, false]);

    cluster.run(&format!("defib approve {} --wait", third.id));
    NODES[..2].iter().for_each(|node| _ = cluster.await_state_on(node, GPU, Succeeded));
    cluster.await_no_mark();
}

#[test]
fn a_failed_switch_fences_no_more_nodes_than_max_faulty_and_a_request_can_report_a_card() {
    let cluster = Cluster::with(&NODES[..3], "health: {checkIntervalSeconds: 1, actions: {port-down: quarantine}}");
    cluster.await_success("[ $(grep -l 'port 0000' node?.state/journal.json | wc -l) = 3 ]");
    for node in &NODES[..2] {
        cluster.run(&format!("defib inject --node {node} {GPU} port-down"));
    }
    NODES[..2].iter().for_each(|node| cluster.await_taint(node));
    cluster.run(&format!("defib inject --node node3 {GPU} port-down"));
    cluster.run("kubectl wait gpurecoveryplan/test --for condition=WithinMaxFaulty=False --timeout 60s");
    cluster.await_success("[ $(defib status | grep -c 'node. .*port-down  quarantine') = 3 ]");
    assert!(!cluster.is_tainted("node3"));

    // The count falls, so node3 is fenced after all.
    cluster.run("defib dismiss $(defib events --node node1 | grep -o 'evt-[a-z0-9]*' | head -n 1)");
    cluster.await_taint("node3");

    let request = |fields: &str| {
        defib_tests::resource("RecoveryRequest", &format!("action: fault, nodeName: node1, device: '{GPU}'{fields}"))
    };
    cluster.write("bare.yaml", &request(""));
    cluster.refuses("kubectl apply -f bare.yaml", 1, "set reason for fault");
    cluster.apply(&request(", reason: wrong sums in the prolog"));
    let event = cluster.await_on("node1", GPU, |event| event.reason == EventReason::Reported);
    assert!(event.evidence[0].message.contains("wrong sums in the prolog"));
    // Every simulated host has the same cards.
    let serial = event.serial.unwrap();
    cluster.refuses(&format!("defib fault {serial} --reason again"), 2, "3 devices are called");
    cluster.refuses(&format!("defib fault {serial} --reason again --node node1"), 0, &event.id.to_string());
}

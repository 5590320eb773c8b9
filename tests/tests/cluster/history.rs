//! Histories, tests and returns on a real API server.

use defib_common::resources::{EventState::*, *};
use defib_tests::{Cluster, Machine, eventually, plan};
use serde_json::json;

use crate::*;

fn records(cluster: &Cluster, arguments: &str, count: usize) -> Vec<HistoryRecord> {
    eventually(|| {
        let records: Vec<_> =
            serde_json::from_str(&cluster.run(&format!("defib history {arguments} -o json"))).unwrap();
        if records.len() == count { Ok(records) } else { Err(format!("{records:#?}")) }
    })
}

fn writes(cluster: &Cluster) -> usize {
    let log = std::fs::read_to_string(cluster.path("audit.log")).unwrap();
    let is_write = |line: &&str| {
        line.contains("devicehistories")
            && ["create", "patch"].iter().any(|verb| line.contains(&format!("\"verb\":\"{verb}\"")))
    };
    log.lines().filter(is_write).count()
}

#[test]
fn a_card_keeps_its_history_when_it_moves_and_its_first_node_is_deleted() {
    let cluster = Cluster::with(&["node1"], &format!("{ALWAYS}, tests: {{afterRepair: [quick]}}"));
    let serial = cluster.device(GPU).serial.unwrap();
    cluster.run(&format!("defib inject {GPU} wedged"));
    cluster.await_state_on("node1", GPU, Succeeded);
    records(&cluster, &serial, 2);
    eventually(|| if writes(&cluster) == 1 { Ok(()) } else { Err(format!("{} writes", writes(&cluster))) });
    cluster.kill("node1");
    cluster.run("kubectl delete node node1; kubectl wait noderecovery/node1 --for delete --timeout 120s");

    // The second node has the first's card in another slot.
    let mut hardware: serde_json::Value =
        serde_json::from_str(&cluster.run("cat node1.state/simulated-host.json")).unwrap();
    hardware["functions"][OTHER]["serial"] = hardware["functions"][GPU]["serial"].take();
    hardware["log"]["items"] = json!([]);
    cluster.write("node2.state/simulated-host.json", &hardware.to_string());
    cluster.add_node("node2");
    cluster.start_agent("node2");
    cluster.await_success("[ $(defib devices | grep -c 'node2.* test .*healthy') = 8 ]");
    cluster.run(&format!("defib inject {serial} wedged"));
    cluster.await_state_on("node2", OTHER, Succeeded);
    cluster.run(&format!("defib test {serial}; defib hold --for 1h; defib hold --release"));
    let places: Vec<_> =
        records(&cluster, &serial, 5).iter().map(|record| format!("{} {}", record.node_name, record.kind)).collect();
    assert_eq!(places, ["node1 test", "node1 fault", "node2 test", "node2 fault", "node2 test"]);
    assert_eq!(records(&cluster, "--by record", 6).iter().filter(|record| record.users == ["admin"]).count(), 2);
    cluster.refuses(
        "defib status",
        0,
        &format!("last at {OTHER} on node2: 2 faults in 60 days, on more than one node"),
    );

    let name = cluster.run("kubectl get devicehistories -o name");
    let patch = |patch: &str| {
        format!("kubectl --kubeconfig node2.kubeconfig patch {name} --dry-run=server --type merge -p '{patch}'")
    };
    cluster.run(&patch(r#"{"spec": {"nodes": {"node2": []}}}"#));
    for nodes in [r#"{"node1": null}"#, r#"{"node1": []}"#, r#"{"node3": []}"#] {
        cluster.refuses(&patch(&format!(r#"{{"spec": {{"nodes": {nodes}}}}}"#)), 1, "only its own node's records");
    }
    cluster.refuses(&patch(r#"{"metadata": {"finalizers": ["a.b/c"]}}"#), 1, "neither ownerReferences");
    cluster.refuses(&format!("kubectl --kubeconfig node2.kubeconfig delete {name}"), 1, "Forbidden");
}

#[test]
fn a_card_that_awaits_its_part_stays_fenced_and_leaves_the_count_of_faulty_nodes() {
    let cluster = Cluster::with(&["node1", "node2"], "maxFaulty: 1");
    let id = cluster.inject("node1", GPU, "dead").id;
    cluster.inject("node2", OTHER, "wedged");
    let is_within_limit = "kubectl get gpurecoveryplan test -o jsonpath='{.status.conditions[?(@.type==\"WithinMaxFaulty\")].status}' | grep";
    cluster.await_success(&format!("{is_within_limit} False"));

    cluster.run(&format!("defib rma {id} --ticket CASE-1 --write b.tgz; tar xzf b.tgz"));
    cluster.assert_absence("find defib-rma -type f -exec cat {} +", "node2");
    cluster.await_success(&format!("{is_within_limit} True"));
    cluster.apply(&plan(&format!("{ALWAYS}, quarantine: false, maxFaulty: 1")));
    cluster.await_state_on("node2", OTHER, Succeeded);
    cluster.await_state_on("node1", GPU, AwaitingPart);
    assert_eq!((cluster.is_tainted("node1"), cluster.resets("node1")), (true, 0));
    cluster.run(&format!("defib inject --node node1 {GPU} swapped"));
    cluster.await_no_mark();
}

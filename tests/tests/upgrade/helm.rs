//! The nodes have no kubelet, so the test starts each program under the account that the chart has made for its pod.

use defib_common::resources::{EventState::*, RecoveryEvent, StateReason, Step};
use defib_tests::{Cluster, Machine, plan, project};

use crate::{assert_repaired_once, released};

const GPU: &str = "0000:07:00.0";
const OTHER: &str = "0000:0b:00.0";
const NODES: [&str; 2] = ["node1", "node2"];

fn old(program: &str) -> String {
    released("target/debug").join(program).display().to_string()
}

/// Returns once the repair waits for its `validate` hook, which it does for as long as the file `linger` exists.
fn begin_repair(cluster: &Cluster, command: &str, node: &str, card: &str) -> RecoveryEvent {
    cluster.run(&format!("touch linger; {command} inject --node {node} {card} wedged"));
    let event = cluster.await_on(node, card, |event| event.state_reason == StateReason::NeedsApproval);
    cluster.run(&format!("{command} approve {}", event.id));
    cluster.await_on(node, card, |event| event.step == Some(Step::Validate))
}

#[test]
fn an_upgrade_by_helm_loses_nothing_and_old_agents_work_under_the_new_reconciler() {
    let cluster = Cluster::empty();
    let old_command = format!("{} --kubeconfig admin.kubeconfig", old("defib"));
    let old_chart = released("source/manifests/charts/defib");
    cluster.run(&format!("helm install defib {} -n defib-system --create-namespace", old_chart.display()));
    cluster.await_crds();
    cluster.apply(&plan(""));
    cluster.credentials("reconciler", "defib-reconciler", "");
    cluster.start("reconciler", &format!("{} run", old("defib-reconciler")));
    for node in NODES {
        cluster.add_node(node);
        cluster.start_agent_program(&old("defib-agent"), node, "");
    }
    cluster.await_success(&format!("[ $({old_command} devices | grep -c ' test .*healthy') = 16 ]"));
    cluster.run(&format!("{old_command} inject --node node2 {GPU} wedged"));
    let waiting = cluster.await_on("node2", GPU, |event| event.state_reason == StateReason::NeedsApproval);
    let running = begin_repair(&cluster, &old_command, "node1", GPU);

    // As docs/cluster.md has it.
    let chart = project().join("manifests/charts/defib");
    cluster.run(&format!("kubectl apply --server-side --force-conflicts -f {}/crds", chart.display()));
    cluster.run(&format!("helm upgrade defib {} -n defib-system", chart.display()));
    cluster.kill("reconciler");
    cluster.start_reconciler("new", "");

    // The old reconciler's slot still counts against the budget, which is one node.
    cluster.run(&format!("defib approve {}", waiting.id));
    cluster.await_on("node2", GPU, |event| event.state_reason == StateReason::BudgetFull);
    assert!(cluster.is_tainted("node1") && cluster.is_tainted("node2"));
    cluster.run("rm linger");
    assert_repaired_once(&running, &cluster.await_state_on("node1", GPU, Succeeded));
    assert_repaired_once(&waiting, &cluster.await_state_on("node2", GPU, Succeeded));
    cluster.await_no_mark();

    // The new agent takes over a repair that the old one has begun.
    let running = begin_repair(&cluster, "defib", "node1", OTHER);
    for node in NODES {
        cluster.kill(node);
        cluster.start_agent(node);
    }
    cluster.run("rm linger");
    assert_repaired_once(&running, &cluster.await_state_on("node1", OTHER, Succeeded));
    cluster.await_no_mark();
    // A card is a GPU and its audio function.
    assert_eq!(NODES.map(|node| cluster.resets(node)), [4, 2]);
    cluster.await_success("[ $(defib history --by record | grep -c 'gpu-wedged *succeeded') = 3 ]");
    cluster.await_success("defib status");
}

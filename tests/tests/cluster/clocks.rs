//! Programs whose clocks are wrong, by libfaketime. Each goes by the API server's.

use defib_common::resources::{EventState::*, StateReason};
use defib_tests::{Cluster, Machine, clock_from};

use crate::*;

#[test]
fn a_wrong_clock_shortens_no_hold_voids_no_grant_and_takes_no_lease() {
    let cluster = Cluster::with(&["node1"], ALWAYS);
    cluster.run("echo +10m >ahead; echo -10m >behind");
    let (ahead, behind) = (clock_from("ahead"), clock_from("behind"));
    assert!(cluster.run(&format!("{ahead} date +%s")) > cluster.run("date -d '9 minutes' +%s"));
    cluster.kill("node1");
    let agent = "defib-agent run --simulate --node-name node1 --config-dir config --state-dir node1.state";
    cluster.start("node1", &format!("{ahead} {agent}"));
    let lease = || cluster.get("-n defib-system lease defib-reconciler")["spec"].clone();
    let leader = lease()["holderIdentity"].clone();
    cluster.credentials("second", "defib-reconciler", "");
    cluster.start("second", &format!("{ahead} defib-reconciler run"));

    cluster.run(&format!("{behind} defib --kubeconfig admin.kubeconfig hold --for 5m"));
    cluster.inject("node1", GPU, "wedged");
    cluster.await_on("node1", GPU, |event| event.state_reason == StateReason::OnHold);
    cluster.run("defib hold --release");
    assert_eq!(cluster.await_state_on("node1", GPU, Succeeded).attempts.len(), 1);

    // The second reconciler has looked at the lease by the time that the leader has renewed it twice more.
    cluster.await_success("grep serving second.own.log");
    for _ in 0..2 {
        let renewed = lease()["renewTime"].as_str().unwrap().to_owned();
        cluster.await_absence(
            "kubectl -n defib-system get lease defib-reconciler -o jsonpath={.spec.renewTime}",
            &renewed,
        );
    }
    assert_eq!(lease()["holderIdentity"], leader);
    cluster.kill("reconciler");
    cluster.await_success("grep 'leading as' second.own.log");
    cluster.run(&format!("defib inject {OTHER} wedged"));
    cluster.await_state_on("node1", OTHER, Succeeded);
}

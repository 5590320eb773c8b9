//! What a cluster has stored under version 0.1. The simulated suite checks that the programs read it whole.

#[path = "../simulated/pinned.rs"]
mod pinned;

use defib_tests::{Cluster, Machine, binaries};
use serde_json::Value;

use self::pinned::{lost_fields, metric_names, no_longer_offered, saved_resources};

const NONE: [&str; 0] = [];

#[test]
fn the_api_server_keeps_the_resources_of_version_0_1_whole_and_the_reconciler_serves_its_metrics() {
    let cluster = Cluster::installed(false);
    for (index, (file, objects)) in saved_resources().into_iter().enumerate() {
        for mut object in objects {
            // The files have objects of the same name.
            object["metadata"]["name"] = format!("{}-{index}", object["metadata"]["name"].as_str().unwrap()).into();
            std::fs::write(cluster.path("object.json"), object.to_string()).unwrap();
            let restored: Value = serde_json::from_str(&cluster.run(
                "kubectl create -f object.json >&2
                 kubectl patch -f object.json --subresource status --type merge --patch-file object.json -o json",
            ))
            .unwrap();
            assert_eq!(lost_fields(&object, Some(&restored), object["kind"].as_str().unwrap()), NONE, "{file}");
        }
    }

    cluster.start_reconciler("reconciler", "");
    let address = cluster.await_success("grep -o 'http://.*' reconciler.own.log");
    let fetch = format!("{}/../vm/base/busybox wget -qO- {address}/metrics", binaries().display());
    // The series of the 3 plans and 9 rollouts appear once the reconciler has listed them.
    let series = "grep -cE '^defib_(plan_max_faulty_exceeded|rollout_stopped)[{]'";
    cluster.await_success(&format!("[ $({fetch} | {series}) = 12 ]"));
    assert_eq!(no_longer_offered("reconciler-metrics", &metric_names(&cluster.run(&fetch))), NONE);
}

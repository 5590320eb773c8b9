//! The rollout controllers are optional.

use defib_common::resources::{EventState::*, UpdateState};
use defib_tests::{Cluster, Machine, plan, project, resource};

use crate::*;

#[test]
fn repairs_need_four_crds_and_a_controller_starts_once_it_is_switched_on_and_has_its_own() {
    let (cluster, chart) = (Cluster::empty(), project().join("manifests/charts/defib"));
    let install = |values: &str| {
        let release = format!("defib {} -n defib-system --create-namespace --skip-crds {values}", chart.display());
        cluster.run(&format!("helm upgrade --install {release}"));
        let pod = cluster.get("-n defib-system deployment defib-reconciler")["spec"]["template"]["spec"].clone();
        let command = pod["containers"][0]["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        command.filter(|word| word.ends_with("=false")).collect::<Vec<_>>().join(" ")
    };
    let apply_crds = |selector: &str| {
        cluster.run(&format!("kubectl apply --server-side -f {}/crds {selector}", chart.display()));
        cluster.await_crds();
    };
    let may = |right: &str| {
        let account = "--as system:serviceaccount:defib-system:defib-reconciler -n defib-system";
        cluster.try_run(&format!("kubectl auth can-i {right} {account}")).stdout.trim().to_owned()
    };

    apply_crds("--selector '!defib.dev/optional'");
    assert_eq!(cluster.run("kubectl get crds -o name").lines().count(), 4);
    let flags = install(
        "--set reconciler.firmwareUpdates=false,reconciler.driverUpgrades=false,reconciler.dpuSets=false \
         --set 'reconciler.secrets={kubeconfig}'",
    );
    assert_eq!([may("get secrets/kubeconfig"), may("list controllerrevisions"), may("list daemonsets")], ["no"; 3]);
    cluster.apply(&plan(ALWAYS));
    cluster.add_node("node1");
    cluster.start_reconciler("reconciler", &flags);
    cluster.start_agent("node1");
    cluster.await_success("[ $(defib devices | grep -c ' test .*healthy') = 8 ]");
    cluster.run(&format!("defib inject --node node1 {GPU} wedged"));
    cluster.await_state_on("node1", GPU, Succeeded);
    cluster.run("defib status; defib report report.tar.gz");
    cluster.refuses("defib history", 1, "lacks the CRD for DeviceHistory");
    cluster.refuses("defib rollout status test", 2, "there is no rollout");
    cluster.run("KUBECONFIG=reconciler.kubeconfig defib uninstall; defib uninstall --undo");

    cluster.kill("reconciler");
    let flags = install("--set reconciler.firmwareUpdates=false,reconciler.dpuSets=false");
    cluster.start_reconciler("second", &flags);
    cluster.await_success("grep 'DriverUpgrades waits for the CRDs' second.own.log");
    apply_crds("");
    // The repair's record has waited in the agent's journal.
    cluster.await_success("defib history --by record | grep gpu-wedged");
    cluster.apply(&resource("DPUFlavor", ""));
    drivers::upgrade(&cluster, "modules: [{name: xe}]");
    assert!(cluster.await_rollout_state(UpdateState::Pending).message.contains("there is no DaemonSet"));
    assert!(cluster.get("dpuflavor test")["status"].is_null());
}

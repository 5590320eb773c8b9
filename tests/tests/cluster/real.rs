use defib_common::resources::{EventState::*, Step, UpdateState};
use defib_tests::{Cluster, Guest, Machine, Seen, pci, plan, project, resource};
use serde_json::json;

use crate::*;

#[test]
fn on_kubernetes_1_30_with_a_real_kubelet_the_chart_installs_repairs_survives_a_rollout_and_uninstalls() {
    let cluster = Cluster::with_real_node();
    assert_eq!(
        cluster.run(
            "kubectl get --raw /version | grep minor; kubectl get nodes -o jsonpath={..kubeletVersion} | cut -d. -f2"
        ),
        "  \"minor\": \"30\",\n30"
    );
    let linger = "#!/bin/sh\nif test -e /var/lib/defib/linger; then exit 75; fi\n";
    let image = json!({ "repository": "localhost/defib", "tag": "test", "pullPolicy": "Never" });
    let authority = cluster.run("openssl req -x509 -newkey ed25519 -noenc -keyout /dev/null -subj /CN=private");
    let agent = json!({ "hooks": { "validate": linger }, "secrets": ["amc", "absent"], "caBundle": authority, "toolImage": "localhost/base:test" });
    cluster.write("values.json", &json!({ "simulate": true, "image": image, "agent": agent }).to_string());
    cluster.run("kubectl create namespace defib-system; kubectl -n defib-system create secret generic amc --from-literal username=u --from-literal password=p");
    let chart = project().join("manifests/charts/defib");
    cluster.run(&format!(
        "helm install defib {} -n defib-system --create-namespace -f values.json --wait --timeout 4m",
        chart.display()
    ));
    cluster.apply(&plan(""));
    cluster
        .write("flavor.yaml", &resource("DPUFlavor", "dpuResources: {cpu: 8}, systemReservedResources: {cpu: 8100m}"));
    cluster.refuses("kubectl create -f flavor.yaml", 1, "no larger there");
    cluster.run("kubectl create deployment work --image localhost/base:test; kubectl rollout status deployment/work --timeout 4m");
    let worker = cluster.pods();
    cluster.await_success("[ $(defib devices | grep -c ' test .*healthy') = 8 ]");

    // The node's /var/lib is this folder's lib.
    cluster
        .run(&format!("touch lib/defib-simulated/linger; defib approve {}", cluster.inject("node1", GPU, "wedged").id));
    cluster.await_on("node1", GPU, |event| event.step == Some(Step::Validate));
    assert!(!cluster.pods().contains(&worker) && cluster.get("pods")["items"][0]["spec"].get("nodeName").is_none());

    // On this one node, both must start behind the fence. The old agent would wait for its hook, so it is killed.
    cluster.run("kubectl -n defib-system rollout restart daemonset/defib-agent deployment/defib-reconciler");
    cluster.await_success(
        "kubectl -n defib-system logs -l app.kubernetes.io/component=agent --tail 99 | grep 'stopping, once'",
    );
    let container = "kubectl -n defib-system get pod -l app.kubernetes.io/component=agent -o jsonpath={..containerStatuses..containerID} | cut -d/ -f3";
    cluster.run(&format!("nsenter --mount --target {} ctr -n k8s.io task kill -s KILL $({container})", cluster.pid()));
    cluster.run("for it in daemonset/defib-agent deployment/defib-reconciler; do kubectl -n defib-system rollout status $it --timeout 4m; done");
    assert!(cluster.is_tainted("node1"));
    cluster.run("rm lib/defib-simulated/linger");
    assert_eq!(cluster.await_state_on("node1", GPU, Succeeded).attempts.len(), 1);
    cluster.run("kubectl wait deployment/work --for condition=Available --timeout 4m");
    cluster.refuses("defib report bundle.tgz; tar xzOf bundle.tgz", 0, "succeeded: config space answers");

    // A mounted Secret passes for a root-only file, and the tool image is on the node without the agent's token.
    cluster.write("lib/defib-simulated/firmware/new/amc.bin", "6.9.0.0\n");
    let content = "content: {source: {volumeSource: {name: new}}, files: [{type: AMC, filename: amc.bin}]}";
    cluster.apply(&resource(
        "GPUFirmwareUpdate",
        &format!("pciDeviceID: '0xe20b', amcCredentialsSecret: amc, soakSeconds: 0, {content}"),
    ));
    cluster.await_rollout_state(UpdateState::Completed);
    cluster.run("cd lib/defib-simulated/tools; test -x */bin/busybox; test -z \"$(find . -name token)\"");

    drivers::release(&cluster, "1");
    drivers::await_pod(&cluster, "node1", "1");
    drivers::upgrade(&cluster, "modules: [{name: xe, version: '1.1'}], autoUpgrade: true");
    cluster.run(
        "kubectl delete gpufirmwareupdate test; kubectl wait deployment/work --for condition=Available --timeout 4m",
    );
    let worker = cluster.pods();
    drivers::release(&cluster, "2");
    drivers::await_pod(&cluster, "node1", "2");
    assert!(cluster.is_tainted("node1") && !cluster.pods().contains(&worker));
    cluster.run(&format!("defib inject --node node1 {GPU} driver-replaced"));
    cluster.await_state_on("node1", "", Succeeded);
    cluster.await_rollout_state(UpdateState::Completed);

    cluster.inject("node1", OTHER, "dead");
    cluster.await_taint("node1");
    cluster.run("helm uninstall defib -n defib-system --wait --timeout 4m");
    cluster.await_no_mark();
    for mark in ["DeviceFault", "defib.dev"] {
        cluster.assert_absence("kubectl get node node1 -o yaml", mark);
    }
    assert_eq!(
        cluster.run("kubectl -n defib-system get leases,configmaps,jobs,resourcequotas -o name"),
        "configmap/kube-root-ca.crt"
    );
}

#[test]
fn an_agent_under_systemd_on_a_real_kernel_makes_a_real_sbr_under_a_grant_from_a_real_api_server() {
    let cluster = Cluster::with(&[], "");
    let guest = Guest::joined_to(&cluster);
    cluster.add_pod("guest", "work", json!({}), json!({}));

    guest.watch();
    guest.tell_module(&format!("wedge {}", pci::SWITCHED));
    let event = cluster.await_state_on("guest", pci::SWITCHED, WaitingApproval);
    cluster.refuses(&format!("defib inject {} wedged", pci::PLAIN), 1, "real hardware");
    assert_eq!((guest.seen(), cluster.pods().as_str()), (Seen::default(), "work"));
    cluster.run(&format!("defib approve {} --wait", event.id));
    assert_eq!(
        (guest.seen(), cluster.pods().as_str()),
        (Seen::bus_reset(pci::SWITCHED_PORT, &[pci::SWITCHED, pci::SWITCHED_AUDIO]), "")
    );
    cluster.await_no_mark();
}

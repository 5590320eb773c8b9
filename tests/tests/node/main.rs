//! The chart as it is shipped: its privileged pod, on a kubelet inside a guest. One test, since the node is slow to start.

use defib_common::resources::{EventState::*, StateReason};
use defib_tests::{Cluster, Guest, Machine, Seen, pci::*, plan, project};
use serde_json::json;

const NODE: &str = "node1";
const FLASHES: &str = "/run/defib/xpu-smi";

type Stage = fn(&Cluster, &Guest);

#[test]
fn the_privileged_pod_repairs_cards_on_a_real_node() {
    let started = std::time::Instant::now();
    let cluster = Cluster::empty();
    let guest = Guest::node_of(&cluster);
    let stages: [(&str, Stage); 4] = [
        ("the install", install),
        ("a bus reset", evicts_a_holder_and_resets_the_bus),
        ("an NVIDIA GPU", repairs_a_gpu_under_the_gpu_operator_with_the_example_plan),
        ("a flash", keeps_a_shutdown_and_a_standalone_agent_off_a_flash),
    ];
    for (name, stage) in stages {
        println!("{} s: {name}", started.elapsed().as_secs());
        stage(&cluster, &guest);
    }
}

fn install(cluster: &Cluster, guest: &Guest) {
    assert_eq!(guest.run("stat -f -c %T /sys/fs/cgroup"), "cgroup2fs");
    guest.start_nvidia_driver_container();
    guest.run(&format!("mkdir -p {FLASHES}; cp /usr/local/share/defib/xpu-smi.sh /usr/local/bin/xpu-smi"));
    let chart = project().join("manifests/charts/defib");
    cluster.run(&format!(
        "helm install defib {} -n defib-system --create-namespace --set image.repository=localhost/defib,image.tag=test",
        chart.display()
    ));
    let firmware = "firmware: {file: gfx.bin, version: BMG__21.1182, source: {volumeSource: {name: b580}}}";
    cluster.apply(&plan(&format!("vendorId: '0x8086', drain: {{namespacesToSkip: [kube-public]}}, {firmware}")));
    for (name, namespace) in [("work", "default"), ("monitor", "kube-public")] {
        let script = format!(
            "exec 3</dev/dri/$(ls /sys/bus/pci/devices/{SWITCHED}/drm | grep render); trap exit TERM; sleep 9999 & wait"
        );
        let container = json!({ "name": "main", "image": "localhost/busybox:test", "command": ["sh", "-c", script], "securityContext": { "privileged": true } });
        let metadata = json!({ "name": name, "namespace": namespace });
        cluster.apply(
            &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": { "containers": [container] } })
                .to_string(),
        );
    }
    cluster.await_success("kubectl wait pods --all --all-namespaces --for condition=Ready --timeout 1m");
    cluster.await_success("[ $(defib devices | grep -c ' test .*healthy') = 5 ]");
    assert_eq!(guest.run("stat -c %a /var/lib/defib; find /dev -name termination-log"), "700");
}

fn evicts_a_holder_and_resets_the_bus(cluster: &Cluster, guest: &Guest) {
    guest.watch();
    guest.tell_module(&format!("wedge {SWITCHED}"));
    let event = cluster.await_state_on(NODE, SWITCHED, WaitingApproval);
    cluster.await_taint(NODE);
    assert_eq!(cluster.pods(), "work");

    cluster.run(&format!("defib approve {}", event.id));
    let held = cluster.await_on(NODE, SWITCHED, |event| event.state_reason == StateReason::DeviceHeld);
    assert!(
        held.holders.iter().all(|holder| holder.owner.as_deref() == Some("pod kube-public/monitor, container main")),
        "{held:#?}"
    );
    assert_eq!((guest.seen(), cluster.pods().as_str()), (Seen::default(), ""));

    cluster.run("kubectl -n kube-public delete pod monitor --wait=false");
    cluster.await_state_on(NODE, SWITCHED, Succeeded);
    assert_eq!(guest.seen(), Seen::bus_reset(SWITCHED_PORT, &[SWITCHED, SWITCHED_AUDIO]));
    cluster.await_no_mark();
}

fn repairs_a_gpu_under_the_gpu_operator_with_the_example_plan(cluster: &Cluster, guest: &Guest) {
    let example = project().join("manifests/examples/nvidia-hgx.yaml");
    cluster.run(&format!("sed 's/settleSeconds: .*/settleSeconds: 1/' {} | kubectl apply -f -", example.display()));
    cluster.await_success("defib devices | grep ' nvidia-hgx .*healthy'");
    guest.run("echo hang >/sys/module/nvidia/parameters/command");
    cluster.run(&format!("defib approve {}", cluster.await_state_on(NODE, NVIDIA, WaitingApproval).id));
    let evidence = cluster.await_state_on(NODE, NVIDIA, Succeeded).state_message;
    assert!(evidence.contains("the fabric has taken it in, 18 NVLinks are up"), "{evidence}");
    assert_eq!(guest.nvidia_smi("--query-gpu=persistence_mode,pstate --format=csv,noheader"), "Enabled, P0");
    cluster.await_no_mark();
}

fn keeps_a_shutdown_and_a_standalone_agent_off_a_flash(cluster: &Cluster, guest: &Guest) {
    guest.write("/var/lib/defib/firmware/b580/gfx.bin", "BMG__21.1182\n");
    guest.run(&format!("touch {FLASHES}/hold"));
    cluster.run(&format!("defib repair --node {NODE} {PLAIN} --as reflash"));
    cluster.run(&format!("defib approve {}", cluster.await_state_on(NODE, PLAIN, WaitingApproval).id));
    cluster.await_on(NODE, PLAIN, |event| event.state_message.ends_with("gfx.bin: 40%"));
    guest.assert_shutdown_waits_for_flash();

    guest.refuses("systemctl start defib-agent", 1, "failed");
    guest.await_success("journalctl -u defib-agent | grep \"a cluster's agent has this host\"");
    assert_eq!(guest.run("systemctl show defib-agent --value -p ActiveState"), "failed");

    guest.run(&format!("rm {FLASHES}/hold"));
    cluster.await_state_on(NODE, PLAIN, Succeeded);
    guest.await_success(
        "systemd-inhibit --list | grep 'No inhibitors' || systemd-inhibit --list | grep -c defib | grep -x 0",
    );
    cluster.await_no_mark();
}

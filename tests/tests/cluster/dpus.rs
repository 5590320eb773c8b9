//! BlueField installs, with a second API server as the cards' cluster.

use defib_common::resources::{EventState, Step, UpdateState};
use defib_tests::{Cluster, Machine, dpus::*, project, resource};
use serde_json::{Value, json};

fn with_cards(nodes: &[&str]) -> Cluster {
    let cluster = Cluster::with(&[], "");
    for node in nodes {
        cluster.add_node(node);
        cluster.start_agent_with(node, "--simulate=bluefield");
    }
    cluster.enter_network();
    cluster
}

fn cards(cluster: &Cluster, node: &str) -> Vec<Value> {
    let hardware: Value = serde_json::from_str(&cluster.run(&format!("cat {node}.state/simulated-host.json"))).unwrap();
    hardware["dpus"].as_array().unwrap().iter().rev().cloned().collect()
}

fn installs(cluster: &Cluster, node: &str) -> Vec<Value> {
    cards(cluster, node).into_iter().map(|card| card["installs"].clone()).collect()
}

fn await_phases(cluster: &Cluster, phases: Value) {
    cluster
        .await_success(&format!("kubectl get dpuset test -o jsonpath={{.status.dpuStatistics}} | grep -Fx '{phases}'"));
}

/// Registers the cards' Nodes with `kubectl`, and sends their heartbeats until their DPUs are Ready.
fn join_as_kubelets(cluster: &Cluster, kubectl: &str, cards: &[&str]) {
    for card in cards {
        let status = json!({ "conditions": [{ "type": "Ready", "status": "True" }], "nodeInfo": { "bootID": "new" } });
        let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": card }, "status": status });
        cluster.run(&format!("echo '{node}' | {kubectl} create -f -"));
    }
    let (names, count) = (cards.join(" "), cards.len());
    let ready = json!({ "type": "Ready", "lastHeartbeatTime": "'$(date -u +%FT%TZ)'" });
    let heartbeat = json!({ "status": { "conditions": [ready] } });
    cluster.await_success(&format!(
        "{kubectl} patch node {names} --subresource status -p '{heartbeat}' && \
         [ $(kubectl get dpu {names} -o jsonpath={{..phase}} | grep -o Ready | wc -l) = {count} ]"
    ));
}

#[test]
fn cards_join_a_real_cluster_by_a_token_that_is_in_no_status_or_log_and_ends_with_the_install() {
    let (cluster, server) = (with_cards(&["node1"]), bundle_server());
    cluster.start("dpu-cluster", &project().join("tests/cluster/dpu-cluster.sh").display().to_string());
    cluster.run("kubectl config view --flatten | sed s/10.96.0.1/10.96.0.1:6443/ >admin.conf");
    let theirs = "kubectl --kubeconfig admin.conf";
    cluster.await_success(&format!("{theirs} get --raw /readyz"));
    cluster.run("kubectl -n defib-system create secret generic dpus --from-file admin.conf");
    cluster.add_pod("node1", "work", json!({}), json!({}));
    cluster.apply(&resource("DPUCluster", "type: static, kubeconfig: dpus"));
    cluster.apply(&documents(&server, "", "cluster: {nodeLabels: {role: dpu}}"));
    cluster.await_rollout(|status| status.message.contains("reconciler.secrets"));
    grant(&cluster, "reconciler.secrets={dpus}");

    cluster.await_on("node1", "", |event| event.step == Some(Step::Join));
    await_phases(&cluster, json!({ "DPU Cluster Config": 2 }));
    assert_eq!((cluster.pods().as_str(), cluster.is_tainted("node1")), ("", true));
    let script = &files(cards(&cluster, "node1")[0]["config"].as_str().unwrap())["/opt/defib/join.sh"];
    let argument = |flag: &str| script.split(flag).nth(1).unwrap().split('\'').next().unwrap();
    let (token, pin) = (argument("--token="), argument("-hash=sha256:"));
    let whoami = format!("{theirs} --token {token} auth whoami");
    cluster.refuses(&whoami, 0, "system:bootstrappers:kubeadm:default-node-token");
    cluster.refuses("openssl x509 -in ca.crt -noout -pubkey | openssl pkey -pubin -outform der | sha256sum", 0, pin);

    // Neither program's restart may cost the cards their token.
    ["node1", "reconciler"].into_iter().for_each(|program| cluster.kill(program));
    cluster.start_agent_with("node1", "--simulate=bluefield");
    cluster.start_reconciler("reconciler", "");
    let seen = "kubectl get defib,events -A -o yaml; kubectl get dpus -o yaml; cat *.own.log node1.state/journal.json";
    assert!(!cluster.run(seen).contains(&token[7..]));
    cluster.run(&whoami);
    join_as_kubelets(&cluster, theirs, &["node1-0000-40-00", "node1-0000-50-00"]);
    cluster.await_rollout_state(UpdateState::Completed);
    await_phases(&cluster, json!({ "Ready": 2 }));
    cluster.await_no_mark();
    cluster.run(&format!("[ $({theirs} get nodes -l role=dpu -o name | wc -l) = 2 ]"));
    cluster.await_success(&format!("{whoami} 2>&1 | grep Unauthorized"));
    cluster.await_success("[ $(kubectl get dpus | grep -c 'Ready *32.43.1014') = 2 ]");
    assert!(!cluster.run(seen).contains(&token[7..]));
    assert_eq!(installs(&cluster, "node1"), [1, 1]);
}

#[test]
fn a_set_rolls_node_by_node_stops_at_a_failure_and_guards_what_it_uses() {
    let (cluster, server) = (with_cards(&["node1", "node2", "node3"]), bundle_server());

    cluster.add_pod("node1", "work", json!({}), json!({}));
    let effect = "cluster: {join: false}, nodeEffect: {taint: {key: dpu, value: busy, effect: NoSchedule}}";
    cluster.apply(&documents(&server, "", effect).replace("dpuTemplate:", "suspend: true, dpuTemplate:"));
    await_phases(&cluster, json!({ "Pending": 6 }));
    cluster.run(&format!("defib inject --node node2 {} install-fails; defib rollout resume test", DPUS[1]));
    cluster.await_rollout_state(UpdateState::Error);
    await_phases(&cluster, json!({ "Error": 2, "Pending": 2, "Ready": 2 }));
    let tainted = "kubectl get nodes -o jsonpath='{range .items[*]}{.metadata.name} {.spec.taints[*].key}{\"\\n\"}{end}' | grep dpu";
    assert!(cluster.run(tainted).starts_with("node2") && cluster.is_tainted("node2"));
    assert_eq!((installs(&cluster, "node3"), cluster.pods().as_str()), (vec![json!(0); 2], "work"));

    for (kind, change) in
        [("bfb", r#"{"url": "https://example.com/b.bfb"}"#), ("dpuflavor", r#"{"bfcfgParameters": ["A=b"]}"#)]
    {
        cluster.refuses(&format!("kubectl patch {kind} test --type merge -p '{{\"spec\": {change}}}'"), 1, "cannot");
    }
    cluster.run("kubectl wait bfb/test --for jsonpath={.status.phase}=Ready --timeout 4m");
    cluster.run(&format!("defib inject --node node2 {} install-works; defib rollout retry test", DPUS[1]));
    cluster.await_rollout_state(UpdateState::Completed);
    await_phases(&cluster, json!({ "Ready": 6 }));
    cluster.await_no_mark();
    cluster.assert_absence("kubectl get nodes -o jsonpath='{.items[*].spec.taints[*].key}'", "dpu");

    // The cluster's record stands in for a state folder that is gone.
    cluster.await_success("[ $(kubectl get dpus | grep -c Ready) = 6 ]");
    cluster.kill("node1");
    cluster.run("cd node1.state; rm journal.* cluster.*");
    cluster.start_agent_with("node1", "--simulate=bluefield");
    cluster.apply(&documents(&server, "", effect));
    cluster.await_success("grep os.bfb node1.state/journal.json");
    cluster.await_rollout_state(UpdateState::Completed);
    assert_eq!(installs(&cluster, "node1"), [1, 1]);

    // Recreate takes all nodes at once.
    cluster.apply(&resource("DPUFlavor", "bfcfgParameters: [A=b]").replace("name: test", "name: other"));
    let change =
        json!({ "spec": { "strategy": { "type": "Recreate" }, "dpuTemplate": { "spec": { "dpuFlavor": "other" } } } });
    cluster.run(&format!("touch linger; kubectl patch dpuset test --type merge -p '{change}'"));
    cluster.await_rollout(|status| status.updating_nodes.len() == 3);
    cluster.run("rm linger");
    cluster.await_rollout_state(UpdateState::Completed);
    cluster.await_on("node3", "", |event| event.state == EventState::Succeeded);
    assert_eq!(installs(&cluster, "node1"), [2, 2]);

    cluster.run("kubectl delete bfb test --wait=false; kubectl wait bfb/test --for jsonpath={.status.phase}=Deleting --timeout 4m");
    cluster.run("kubectl delete dpuset test; kubectl wait bfb/test --for delete --timeout 4m");
    cluster.await_success("[ -z \"$(kubectl get dpus -o name)\" ]");
}

/// Gives the reconciler the rights that these values of the chart call for.
fn grant(cluster: &Cluster, values: &str) {
    let chart = project().join("manifests/charts/defib");
    cluster.run(&format!(
        "helm template defib {} -n defib-system --set '{values}' -s templates/reconciler.yaml | kubectl apply -f -",
        chart.display()
    ));
}

fn await_cluster(cluster: &Cluster, name: &str, words: &str) {
    let status = format!("kubectl get dpucluster {name} -o jsonpath='{{.status.phase}}: {{.status.message}}'");
    cluster.await_success(&format!("{status} | grep '{words}'"));
}

/// Kamaji's own CRD is not in this repository, so it is used only if `DEFIB_KAMAJI_CRD` names a copy.
fn define_control_planes(cluster: &Cluster) {
    if let Ok(file) = std::env::var("DEFIB_KAMAJI_CRD") {
        cluster.run(&format!("kubectl create -f {file}"));
        cluster.await_crds();
    } else {
        println!("DEFIB_KAMAJI_CRD is not set, so TenantControlPlanes are not checked against Kamaji's schema");
        let kind = ("kamaji.clastix.io", "v1alpha1", "TenantControlPlane", "tenantcontrolplanes", "Namespaced");
        crate::stack::define(cluster, &[kind]);
        let subresource = json!([{ "op": "add", "path": "/spec/versions/0/subresources", "value": { "status": {} } }]);
        cluster.run(&format!("kubectl patch crd tenantcontrolplanes.kamaji.clastix.io --type json -p '{subresource}'"));
    }
}

#[test]
fn kamaji_is_asked_for_a_control_plane_that_a_labelled_card_joins_and_that_goes_only_when_told_to() {
    let (cluster, server) = (with_cards(&["node1"]), bundle_server());
    let kamaji = "type: kamaji, version: v1.33.0, clusterEndpoint: {keepalived: {vip: 10.96.0.1, interface: eth0}}";
    cluster.apply(&resource("DPUCluster", kamaji));
    await_cluster(&cluster, "test", "Failed: .*reconciler.kamajiClusters");
    grant(&cluster, "reconciler.kamajiClusters={test},reconciler.secrets={test-admin-kubeconfig}");
    await_cluster(&cluster, "test", "Failed: .*install Kamaji");
    cluster.run("kubectl -n defib-system create service clusterip test --tcp 80");
    define_control_planes(&cluster);
    await_cluster(&cluster, "test", "Failed: Kamaji would take over the Service");
    cluster.run("kubectl -n defib-system delete service test");
    await_cluster(&cluster, "test", "Creating: .*defib runs no keepalived");
    let control_plane = "-n defib-system tenantcontrolplane test";
    let spec = cluster.get(control_plane)["spec"].take();
    let node_port = cluster.get("-n defib-system service test")["spec"]["ports"][0]["nodePort"].take();
    assert_eq!(
        (&spec["networkProfile"]["address"], &spec["networkProfile"]["port"]),
        (&json!("10.96.0.1"), &node_port)
    );
    assert_eq!(spec["kubernetes"]["version"], "v1.33.0");

    // What Kamaji's controller would do.
    cluster.start("dpu-cluster", &project().join("tests/cluster/dpu-cluster.sh").display().to_string());
    cluster.run("kubectl config view --flatten | sed s/10.96.0.1/10.96.0.1:6443/ >admin.conf");
    let theirs = "kubectl --kubeconfig admin.conf";
    cluster.await_success(&format!("{theirs} get --raw /readyz"));
    cluster.run("kubectl -n defib-system create secret generic test-admin-kubeconfig --from-file admin.conf");
    let ready = json!({ "status": {
        "kubeconfig": { "admin": { "secretName": "test-admin-kubeconfig" } },
        "kubernetesResources": { "version": { "status": "Ready" } },
    } });
    cluster.run(&format!("kubectl patch {control_plane} --subresource status --type merge -p '{ready}'"));
    await_cluster(&cluster, "test", "Ready: .*though spec.version is v1.33.0");
    cluster.apply(&resource("DPUCluster", &kamaji.replace("1.33", "1.34")));

    cluster.run("kubectl label node node1 example.com/dpu-0000-50-00-pool=a");
    let selector = "dpuSelector: {matchLabels: {example.com/pool: a}}, dpuTemplate:";
    cluster.apply(&documents(&server, "", "cluster: {deleteNode: true}").replace("dpuTemplate:", selector));
    cluster.await_on("node1", "", |event| event.step == Some(Step::Join));
    let card = "node1-0000-50-00";
    join_as_kubelets(&cluster, theirs, &[card]);
    let fields = "{..phase} {..bfbVersion} {..pciDevice} {..requiredReset}";
    let is_reported =
        format!("kubectl get dpus -o jsonpath='{fields}' | grep -Fx 'Ready os {} [15b3:a2dc] false'", DPUS[1]);
    cluster.await_success(&is_reported);
    assert_eq!(installs(&cluster, "node1"), [0, 1]);

    // A card that its set still selects gets a new DPU, and keeps its Node.
    cluster.run(&format!("kubectl delete dpu {card} --timeout 4m"));
    cluster.await_success(&is_reported);
    cluster.run(&format!("{theirs} get node {card}"));

    // A control plane that has gone is not made again for cards that trust its CA.
    cluster.run(&format!("kubectl get {control_plane} -o json >backup.json; kubectl delete {control_plane}"));
    await_cluster(&cluster, "test", "Failed: .*has gone, and cards are installed");
    cluster.run("kubectl create -f backup.json");
    cluster.run(&format!("kubectl patch {control_plane} --subresource status --type merge -p '{ready}'"));
    await_cluster(&cluster, "test", "Ready: ");

    // A card that moves to another set keeps its Node, though its agent is slow to report it there.
    let template = "dpuTemplate: {spec: {bfb: {name: test}, dpuFlavor: test, cluster: {deleteNode: true}}}";
    let other = resource("DPUSet", &format!("dpuSelector: {{matchLabels: {{example.com/pool: b}}}}, {template}"));
    cluster.apply(&other.replace("metadata: {name: test}", "metadata: {name: other}"));
    cluster.await_success("kubectl get dpuset other -o jsonpath={.status} | grep .");
    cluster.signal("node1", "STOP");
    cluster.run("kubectl label node node1 example.com/dpu-0000-50-00-pool=b --overwrite");
    cluster.await_success("kubectl get noderecovery node1 -o jsonpath={.spec.assignments} | grep dpu:other");
    cluster.await_success("kubectl get dpuset other -o jsonpath={.status} | grep node1");
    cluster.signal("node1", "CONT");
    cluster.await_success(&format!("kubectl get dpu {card} -o jsonpath={{..ownerReferences[0].name}} | grep -x other"));
    cluster.run(&format!("{theirs} get node {card}"));

    cluster.run("kubectl delete dpuset test other");
    cluster.await_success(&format!("{theirs} get node {card} 2>&1 | grep NotFound"));
    cluster
        .await_success(&format!("kubectl get {control_plane} -o jsonpath={{.spec.kubernetes.version}} | grep v1.34.0"));

    cluster.run("kubectl delete dpucluster test --timeout 4m");
    cluster.apply(&resource("DPUCluster", "type: example.com/hosted").replace("name: test", "name: vendor"));
    await_cluster(&cluster, "vendor", "Pending: waiting for example.com/hosted");
    cluster
        .run(r#"kubectl patch dpucluster vendor --type merge -p '{"spec": {"kubeconfig": "test-admin-kubeconfig"}}'"#);
    await_cluster(&cluster, "vendor", "Ready: ");
    cluster.refuses(
        r#"kubectl patch dpucluster vendor --type merge -p '{"spec": {"kubeconfig": "other"}}'"#,
        1,
        "cannot",
    );

    let uid = cluster.get(control_plane)["metadata"]["uid"].take();
    cluster.apply(&resource("DPUCluster", "type: kamaji, version: v1.34.0, deleteControlPlane: true"));
    await_cluster(&cluster, "test", "Ready: ");
    assert_eq!(cluster.get(control_plane)["metadata"]["uid"], uid);
    cluster.run("kubectl delete dpucluster test --timeout 4m");
    cluster.refuses(&format!("kubectl get {control_plane}"), 1, "NotFound");
}

//! The chart defib-stack on the real API server. None of the vendors' images runs.

use defib_common::resources::{EventState, Step};
use defib_tests::{Cluster, Machine, project};
use serde_json::{Value, json};

use crate::*;

/// Group, version, kind, plural and scope.
pub const FOREIGN: [(&str, &str, &str, &str, &str); 8] = [
    ("kmm.sigs.x-k8s.io", "v1beta1", "Module", "modules", "Namespaced"),
    ("nfd.k8s-sigs.io", "v1alpha1", "NodeFeatureRule", "nodefeaturerules", "Cluster"),
    ("kueue.x-k8s.io", "v1beta2", "ClusterQueue", "clusterqueues", "Cluster"),
    ("kueue.x-k8s.io", "v1beta2", "ResourceFlavor", "resourceflavors", "Cluster"),
    ("kueue.x-k8s.io", "v1beta2", "LocalQueue", "localqueues", "Namespaced"),
    ("k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition", "network-attachment-definitions", "Namespaced"),
    ("monitoring.coreos.com", "v1", "ServiceMonitor", "servicemonitors", "Namespaced"),
    ("security.openshift.io", "v1", "SecurityContextConstraints", "securitycontextconstraints", "Cluster"),
];

/// These take any field. The projects' own definitions are not in this repository.
pub fn define(cluster: &Cluster, kinds: &[(&str, &str, &str, &str, &str)]) {
    for (group, version, kind, plural, scope) in kinds {
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        let versions = json!([{ "name": version, "served": true, "storage": true, "schema": schema }]);
        let metadata = json!({ "name": format!("{plural}.{group}"), "annotations": { "api-approved.kubernetes.io": "unapproved" } });
        let spec = json!({ "group": group, "scope": scope, "names": { "kind": kind, "plural": plural }, "versions": versions });
        let definition = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec });
        cluster.apply(&definition.to_string());
    }
    cluster.await_crds();
    cluster.run("kubectl label namespace defib-system resource.kubernetes.io/admin-access=true");
}

fn helm(verb: &str, flags: &str) -> String {
    let chart = project().join("manifests/charts/defib-stack").display().to_string();
    let flags = flags.replace("EXAMPLE", &format!("-f {chart}/example-values.yaml"));
    format!("helm {verb} stack {chart} -n defib-system --set installDefib=false {flags}")
}

fn accepts(cluster: &Cluster, flags: &str) {
    let render = helm("template", &format!("--dry-run=server {flags}"));
    cluster.run(&format!("{render} >rendered.yaml; kubectl apply --dry-run=server --validate=strict -f rendered.yaml"));
}

#[test]
fn a_missing_crd_and_a_value_that_the_vendors_operator_would_refuse_are_named() {
    let cluster = Cluster::installed(false);
    for (value, words) in [
        ("useNFDLabeling=true", "useNFDLabeling needs nfd.k8s-sigs.io/v1alpha1/NodeFeatureRule"),
        ("resourceRegistration=dra,resourceMonitoring=true", "kubectl label namespace defib-system"),
        ("enableKueue=true", "install Kueue first"),
        ("ipoibNetworks.a.master=b", "NetworkAttachmentDefinition"),
        ("resourceRegistration=dp,resourceMonitoring=true,prometheusIntegration=true", "ServiceMonitor"),
        ("kernelModule.kernelMappings[0].regexp=a,kernelModule.kernelMappings[0].containerImage=a:b", "Module"),
    ] {
        cluster.refuses(&helm("install", &format!("--set '{value}'")), 1, words);
    }
    define(&cluster, &FOREIGN);
    for (value, words) in [
        (r#"dp.denyIDs=["0xe20b"]"#, "denyIDs"),
        (r#"dp.allowIDs=["0xE20B"]"#, "allowIDs"),
        (r#"dp.byPathMode="some""#, "byPathMode"),
        (r#"xpu.image="a b""#, "xpu/image"),
        (r#"resourceRegistration="none""#, "resourceRegistration"),
        ("health.coreTemperatureThreshold=131", "coreTemperatureThreshold"),
        (r#"kueue.equalResources=[{"name":"a"},{"name":"a"}]"#, "ClusterQueue a twice"),
        ("kueue.totals.cpu=1", "leaves one of the 2 queues with none"),
        (r#"kernelModule.kernelMappings=[{"regexp":"(","containerImage":"a:b"}]"#, "regexp"),
        (r#"kernelModule.kernelMappings=[{"regexp":"a","containerImage":"host:5000/untagged"}]"#, "containerImage"),
        (r#"kernelModule.kernelMappings=[{"regexp":"a"}]"#, "build"),
        (r#"kernelModule.modulesLoadingOrder=["a","xe"]"#, "must begin with xe"),
        ("ofedDriver.systems=[]", "ofedDriver.systems must list"),
        (
            r#"ipoibNetworks.text={"master":"a","ipam":"{}, \"type\": \"other\""}"#,
            "ipoibNetworks.text.ipam is not valid JSON",
        ),
        (r#"ipoibNetworks.shared={"master":"a"}"#, "rename one"),
    ] {
        cluster.refuses(&helm("install", &format!("EXAMPLE --set-json '{value}'")), 1, words);
    }
}

#[test]
fn the_stack_installs_shows_in_status_and_its_monitor_leaves_a_node_for_a_repair() {
    let cluster = Cluster::with(&["node1"], "");
    define(&cluster, &FOREIGN);
    let master = r#"a", "type": "other"#;
    cluster.write("more.json", &json!({ "macvlanNetworks": { "shared": { "master": master } }, "plan": { "timeouts": { "settleSeconds": 0 } } }).to_string());
    accepts(&cluster, "EXAMPLE --set resourceRegistration=dra,dra.manageBinding=true,dra.deviceTaints=true");
    cluster.run("grep -e --ignore-health-warning=false rendered.yaml");
    cluster.run(&helm("install", "EXAMPLE -f more.json"));
    let config = cluster.get("network-attachment-definitions shared")["spec"]["config"].as_str().unwrap().to_owned();
    let plugin = serde_json::from_str::<Value>(&config).unwrap()["plugins"][0].take();
    assert_eq!(plugin, json!({ "type": "macvlan", "master": master, "mode": "bridge", "mtu": 9000, "ipam": {} }));
    assert_eq!(cluster.run("kubectl get clusterqueues -o jsonpath={..resources[1].nominalQuota}"), "33 32");
    assert_eq!(
        cluster.run("kubectl -n defib-system get module intel-gpu -o jsonpath={.spec.tolerations[*].key}"),
        "defib.dev/recovery gpu node.kubernetes.io/unschedulable"
    );
    // So that the stack's pods depend on its own quota, as they do in a namespace without defib.
    cluster.run("kubectl -n defib-system delete resourcequota defib-critical-pods");

    let labels = "kubernetes.io/arch=amd64 intel.feature.node.kubernetes.io/gpu=true kmm.node.kubernetes.io/defib-system.intel-gpu.ready=";
    let offer = json!({ "status": { "allocatable": { "gpu.intel.com/monitoring": 1 }, "capacity": { "gpu.intel.com/monitoring": 1 } } });
    cluster.run(&format!(
        "kubectl label node node1 {labels}; kubectl patch node node1 --subresource status --type merge -p '{offer}'"
    ));
    cluster.await_success("defib status | grep 'DaemonSet intel-xpumanager: 0 of 1 ready'");
    cluster.refuses("defib status", 0, "ClusterQueue research: 0 of 1 ready");
    cluster.run("kubectl label node node1 feature.node.kubernetes.io/pci-15b3.present=true");
    cluster.run("kubectl label node node1 feature.node.kubernetes.io/system-os_release.ID=rocky");
    cluster.run("kubectl label node node1 feature.node.kubernetes.io/system-os_release.VERSION_ID=9.4");
    let drift = cluster.run("defib status");
    for words in [
        "node1: intel-gpu-plugin has no ready pod",
        "node1: sriov-device-plugin has no ready pod",
        r#"add {id: rocky, version: "9.4", arch: amd64} to ofedDriver.systems"#,
        "share 65 of gpu.intel.com/xe, and the GPU nodes have 8",
    ] {
        assert!(drift.contains(words), "{drift}");
    }
    cluster.run("kubectl label node node1 feature.node.kubernetes.io/pci-15b3.present-");
    let volumes = "kubectl -n defib-system get daemonset sriov-device-plugin -o jsonpath={..volumes[0].hostPath}";
    assert_eq!(cluster.run(volumes), r#"{"path":"/run/mellanox/drivers/.driver-ready","type":"File"}"#);

    let placed = "kubectl -n defib-system get pods --field-selector spec.nodeName=node1 -o name";
    cluster.await_success(&format!("{placed} | grep xpumanager"));
    cluster.run("kubectl delete gpurecoveryplan test; touch linger");
    cluster.await_success("defib devices | grep ' defib-stack '");
    cluster.run(&format!("defib approve {}", cluster.inject("node1", GPU, "wedged").id));
    cluster.await_on("node1", GPU, |event| event.state == EventState::Draining || event.step.is_some());
    // No kubelet ends it here.
    let monitor =
        "kubectl -n defib-system get pods -l app.kubernetes.io/name=intel-xpumanager -o jsonpath={..deletionTimestamp}";
    cluster.await_success(&format!("{monitor} | grep T"));
    cluster.run("kubectl -n defib-system delete pods --all --force");
    cluster.await_on("node1", GPU, |event| event.step == Some(Step::Validate));
    assert!(!cluster.await_success(&format!("{placed} | grep intel-gpu-plugin; {placed}")).contains("xpumanager"));
    cluster.run("rm linger");
    cluster.await_success(&format!("{placed} | grep xpumanager"));
    cluster.run(&helm("upgrade", "EXAMPLE --set resourceRegistration=dra"));
    cluster.run("helm uninstall stack -n defib-system");
    cluster.await_absence("defib status", "Component");
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn the_projects_own_crds_accept_every_object_and_the_vendors_samples_become_values() {
    let (cluster, shared) = (Cluster::installed(false), std::env::var("DEFIB_SHARED").unwrap());
    cluster.run(&format!("kubectl create -f {shared}/data/crds"));
    define(&cluster, &FOREIGN[6..]);
    let mapping = json!([{ "regexp": "a", "registryTLS": { "insecure": true }, "build": { "dockerfileConfigMap": { "name": "a" }, "buildArgs": [{ "name": "a", "value": "b" }], "secrets": [{ "name": "a" }] } }]);
    let module = json!({ "version": "1", "firmwarePath": "/f", "modulesLoadingOrder": ["xe", "mei"], "kernelMappings": mapping });
    accepts(&cluster, "EXAMPLE");
    accepts(&cluster, "--set useNFDLabeling=true");
    let safe_load = "ofedDriver.upgradePolicy.safeLoad=true,ofedDriver.initContainerImage=init";
    accepts(
        &cluster,
        &format!("EXAMPLE --set resourceRegistration=dra,{safe_load} --set-json 'kernelModule={module}'"),
    );

    let samples = format!("{shared}/data/vendor-manifests");
    let notes = cluster
        .run(&format!("defib convert --values {samples}/network-* {samples}/intel-clusterpolicy* 2>&1 >values.yaml"));
    assert!(["spec.nvIpam is dropped", "ofedDriver.systems"].iter().all(|words| notes.contains(words)), "{notes}");
    accepts(&cluster, r#"-f values.yaml --set-json 'ofedDriver.systems=[{"id": "rhel", "version": "9.4"}]'"#);
    assert_eq!(cluster.run("grep -c -e '^kind: DaemonSet' -e '^kind: NetworkAttachment' rendered.yaml"), "6");
}

//! defib beside vendors' operators. Their DaemonSets run under the real controller, and the tests play the operators.

use defib_common::resources::{EventState::*, StateReason, Step};
use defib_tests::{Cluster, Machine, eventually, plan, project};
use serde_json::{Value, json};

use crate::{
    drains::{BUDGET, approve, await_blockers, workload},
    *,
};

const H100: &str = "0000:2a:00.0";
const DEPLOY: &str = "nvidia.com/gpu.deploy";
const PAUSED: &str = "paused-for-driver-upgrade";

/// As the GPU Operator's DaemonSets do, it selects its own label and tolerates only NVIDIA's taint.
fn add_operand(cluster: &Cluster, name: &str, mut spec: Value) {
    spec["nodeSelector"] = json!({ format!("{DEPLOY}.{name}"): "true" });
    spec["tolerations"] = json!([{ "key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule" }]);
    cluster.run(&format!("kubectl label node node1 {DEPLOY}.{name}=true"));
    cluster.apply(&workload("DaemonSet", name, spec));
    await_operand(cluster, name);
}

/// Returns the pod's name.
fn await_operand(cluster: &Cluster, name: &str) -> String {
    cluster.await_success(&format!("kubectl get pods -l app={name} -o jsonpath={{.items[*].metadata.name}} | grep ."))
}

fn labels(cluster: &Cluster, names: &[&str]) -> Vec<String> {
    let node = cluster.get("node node1");
    let value = |name| node["metadata"]["labels"][format!("{DEPLOY}.{name}")].as_str().unwrap_or("absent").into();
    names.iter().map(value).collect()
}

#[test]
fn under_the_gpu_operator_the_example_plan_pauses_after_the_evictions_and_leaves_no_label_paused() {
    let cluster = Cluster::installed(false);
    let example = project().join("manifests/examples/nvidia-hgx.yaml");
    cluster.run(&format!("sed 's/settleSeconds: .*/settleSeconds: 0/' {} | kubectl apply -f -", example.display()));
    cluster.start_reconciler("reconciler", "");
    cluster.add_node("node1");
    cluster.start_agent_with("node1", "--simulate=nvidia");
    let registry = json!({ "name": "registry", "hostPath": { "path": "/var/lib/kubelet/plugins_registry" } });
    add_operand(&cluster, "dra-driver", json!({ "volumes": [registry] }));
    add_operand(&cluster, "dcgm-dra", json!({ "resourceClaims": [{ "name": "gpus", "resourceClaimName": "admin" }] }));
    add_operand(&cluster, "device-plugin", json!({}));
    add_operand(&cluster, "driver", json!({}));
    let dcgm = await_operand(&cluster, "dcgm-dra");
    // The kubelet keeps a pod until its DRA driver has unprepared its claim.
    let keep_dcgm = |finalizers| {
        let patch = json!({ "metadata": { "finalizers": finalizers } });
        cluster.run(&format!("kubectl patch pod {dcgm} --type merge -p '{patch}'"));
    };
    keep_dcgm(json!(["test.example/unprepare"]));
    // No driver is here to allocate the claim, so the scheduler would not bind the pod.
    let binding =
        json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": dcgm }, "target": { "name": "node1" } });
    cluster.run(&format!("echo '{binding}' | kubectl create -f -; kubectl label node node1 {DEPLOY}.dcgm=false"));
    cluster.add_pod("node1", "db", json!({ "labels": { "app": "db" } }), json!({}));
    cluster.run(BUDGET);
    cluster.await_success("kubectl get poddisruptionbudget guard -o yaml | grep 'currentHealthy: 1'");
    cluster.await_success("defib devices | grep nvidia-hgx");

    let id = cluster.inject("node1", H100, "xid-reset").id;
    cluster.await_cordon("node1");
    cluster.run(&format!("touch linger; defib approve {id}"));
    let watched = ["device-plugin", "dcgm-dra", "dra-driver", "dcgm", "dra-validator"];
    await_blockers(&cluster, H100, &["default/db"]);
    assert_eq!(labels(&cluster, &watched), ["true", "true", "true", "false", "absent"]);

    cluster.run("kubectl delete poddisruptionbudget guard");
    await_blockers(&cluster, H100, &[&format!("default/{dcgm}")]);
    assert_eq!(labels(&cluster, &watched), [PAUSED, PAUSED, "true", "false", PAUSED]);
    // The operator removes the label of a component that it does not run.
    cluster.run(&format!("kubectl label node node1 {DEPLOY}.dra-validator-"));
    keep_dcgm(json!(null));
    cluster.await_on("node1", H100, |event| event.step == Some(Step::Validate));
    assert_eq!(labels(&cluster, &watched), [PAUSED, PAUSED, PAUSED, "false", "absent"]);

    // After a reboot the driver's pod is made anew, and its driver manager uncordons the node and resumes the others.
    let driver = await_operand(&cluster, "driver");
    cluster.run(&format!("kubectl delete pod {driver}"));
    cluster.await_success("kubectl get pods -l app=driver --field-selector spec.nodeName=node1 -o name | grep .");
    cluster.run(&format!("kubectl uncordon node1; kubectl label node node1 --overwrite {DEPLOY}.device-plugin=true"));
    eventually(|| {
        let is_back = cluster.is_cordoned("node1") && labels(&cluster, &["device-plugin"]) == [PAUSED];
        is_back.then_some(()).ok_or("the fence is not back".into())
    });

    cluster.run("rm linger");
    cluster.await_state_on("node1", H100, Succeeded);
    cluster.await_no_mark();
    assert_eq!(labels(&cluster, &watched), ["true", "true", "true", "false", "absent"]);
    assert!(!cluster.is_cordoned("node1") && !cluster.get("node node1").to_string().contains(PAUSED));
}

#[test]
fn no_repair_starts_where_kmm_would_unload_the_driver_behind_the_fence() {
    let cluster = Cluster::with(&["node1"], "");
    stack::define(&cluster, &stack::FOREIGN[..1]);
    let define_module = |tolerated: &str| {
        let spec = json!({
            "selector": { "kubernetes.io/os": "linux" },
            "tolerations": [{ "key": tolerated, "operator": "Exists" }],
            "moduleLoader": { "container": { "modprobe": { "moduleName": "xe" } } },
        });
        cluster.apply(&json!({ "apiVersion": "kmm.sigs.x-k8s.io/v1beta1", "kind": "Module", "metadata": { "name": "gpu" }, "spec": spec }).to_string());
    };
    define_module("other");
    cluster.add_pod("node1", "work", json!({}), json!({}));
    let id = approve(&cluster, GPU);
    let failed = cluster.await_state_on("node1", GPU, Failed);
    assert!(failed.state_message.contains("make Module default/gpu tolerate"), "{}", failed.state_message);
    assert_eq!(
        (failed.state_reason, cluster.pods().as_str(), cluster.resets("node1")),
        (StateReason::DrainFailed, "work", 0)
    );

    define_module("defib.dev/recovery");
    cluster.run(&format!("defib approve {id} --wait"));

    // Nor is a node closed to wait for its jobs, which would lose their driver.
    define_module("other");
    cluster.apply(&plan("quarantine: false, drain: {when: idle}"));
    cluster.await_success("! kubectl get node node1 -o yaml | grep defib.dev/marks");
    approve(&cluster, OTHER);
    cluster.await_on("node1", OTHER, |event| event.state_message.contains("make Module default/gpu tolerate"));
    assert!(!cluster.is_tainted("node1"));
}

//! `defib report`: a support bundle. It is built from a list of what may go in, so no Secret, token or environment can.

use std::path::PathBuf;

use defib_common::resources::{BFB, DPU, DPUCluster, GPURecoveryPlan, RecoveryApproval, RecoveryRequest, RolloutKind};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams},
};
use serde_json::{Value, json};

use super::Context;
use crate::{
    archive,
    client::Cluster,
    failure::{Result, warn},
};

const MAX_LOGS: usize = 50;
const LOG_LINES: i64 = 2000;

pub fn run(context: &Context, path: Option<PathBuf>) -> Result {
    let client = context.client()?;
    let snapshot = client.snapshot()?;
    let mut files = vec![("status.json".to_owned(), pretty(&scrub(json!(snapshot))))];
    match client.cluster() {
        Some(cluster) => {
            let nodes_with_events: Vec<_> =
                snapshot.status.events.iter().map(|event| event.node_name.clone()).collect();
            files.extend(resources(cluster)?);
            match logs(cluster, &nodes_with_events) {
                Ok(logs) => files.extend(logs),
                Err(why) => warn(&format!("the pods' logs are left out: {why}")),
            }
        }
        None => files.extend(journal_entries()),
    }
    let path =
        path.unwrap_or_else(|| format!("defib-report-{}.tar.gz", Timestamp::now().strftime("%Y%m%d-%H%M%S")).into());
    archive::write(&path, "defib-report", &files)?;
    let message = format!("wrote {}; it names nodes, serial numbers and approvers", path.display());
    context.print(&[json!({ "message": message })], || message.clone())
}

fn pretty(value: &Value) -> String {
    defib_common::text::printable_json(&format!("{value:#}\n"))
}

/// Removes what may be secret. Annotations may hold a whole applied manifest, a URL a password or a signature, and a
/// DPU flavor anything at all.
fn scrub(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|name, _| name != "annotations" && name != "managedFields");
            for (name, field) in fields {
                let may_be_secret = name == "url" || (name == "flavor" && field.is_object());
                *field = if may_be_secret { json!("(left out)") } else { scrub(field.take()) };
            }
        }
        Value::Array(items) => {
            for item in items {
                *item = scrub(item.take());
            }
        }
        _ => {}
    }
    value
}

/// The name and text of a file for each kind of resource in the bundle.
fn resources(cluster: &Cluster) -> Result<Vec<(String, String)>> {
    let recoveries = cluster.recoveries()?;
    let summary = |node: &Node| {
        let spec = node.spec.clone().unwrap_or_default();
        let info = node.status.clone().and_then(|status| status.node_info).unwrap_or_default();
        let marks = node.annotations().get(defib_reconciler::MARKS);
        json!({
            "name": node.name_any(),
            "marks": marks,
            "taints": spec.taints,
            "unschedulable": spec.unschedulable,
            "kernel": info.kernel_version,
            "kubelet": info.kubelet_version,
        })
    };
    let nodes = cluster.list::<Node>()?;
    let nodes: Vec<_> = nodes
        .iter()
        .filter(|node| recoveries.iter().any(|recovery| recovery.metadata.name == node.metadata.name))
        .map(summary)
        .collect();
    let parts = [
        ("gpurecoveryplans", json!(cluster.list::<GPURecoveryPlan>()?)),
        ("recoveryapprovals", json!(cluster.list::<RecoveryApproval>()?)),
        ("recoveryrequests", json!(cluster.list::<RecoveryRequest>()?)),
        ("bfbs", json!(cluster.list::<BFB>()?)),
        ("dpus", json!(cluster.list::<DPU>()?)),
        ("dpuclusters", json!(cluster.list::<DPUCluster>()?)),
        ("noderecoveries", json!(recoveries)),
        ("nodes", json!(nodes)),
    ];
    let file = |name: &str, value| (format!("{name}.json"), pretty(&scrub(value)));
    let mut files: Vec<_> = parts.into_iter().map(|(name, value)| file(name, value)).collect();
    for kind in RolloutKind::ALL {
        files.push(file(&kind.api_resource().plural, json!(cluster.rollout_objects(kind)?)));
    }
    Ok(files)
}

/// The logs of the reconciler, and of the agents that have had an event.
fn logs(cluster: &Cluster, nodes_with_events: &[String]) -> Result<Vec<(String, String)>> {
    let api = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
    let is_wanted = |pod: &&Pod| {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        pod.labels().get("app.kubernetes.io/component").is_some_and(|component| component != "agent")
            || node.is_some_and(|node| nodes_with_events.contains(node))
    };
    let pods = cluster.wait(api.list(&ListParams::default().labels("app.kubernetes.io/name=defib")))?;
    let log = |pod: &Pod| {
        let text =
            cluster.wait(api.logs(&pod.name_any(), &LogParams { tail_lines: Some(LOG_LINES), ..LogParams::default() }));
        (format!("logs/{}.log", pod.name_any()), text.unwrap_or_else(|error| defib_common::cluster::explain(&error)))
    };
    Ok(pods.iter().filter(is_wanted).take(MAX_LOGS).map(log).collect())
}

fn journal_entries() -> Option<(String, String)> {
    let lines = LOG_LINES.to_string();
    let output = std::process::Command::new("journalctl")
        .args(["-q", "-u", "defib-agent", "-o", "short-iso", "-n", &lines])
        .output()
        .ok()?;
    Some(("logs/defib-agent.log".into(), String::from_utf8_lossy(&output.stdout).into_owned()))
}

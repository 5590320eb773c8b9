//! Where a cluster has moved on from what the chart defib-stack was told. A chart follows no change by itself.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::{
    quantity,
    resources::{LabelExpression, LabelSelector},
    text::abridged,
    tolerations::tolerate,
};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Node, Pod, PodSpec, Taint},
};
use kube::ResourceExt;
use serde_json::Value;

const MAX_NODES_NAMED: usize = 10;
const GPU_PLUGINS: [&str; 2] = ["intel-gpu-plugin", "intel-gpu-dra"];
const NETWORK_PLUGINS: [&str; 2] = ["rdma-shared-device-plugin", "sriov-device-plugin"];
const DRIVER_PREFIX: &str = "ofed-";
const HAS_INTEL_GPU: &str = "intel.feature.node.kubernetes.io/gpu";
const HAS_NIC: &str = "feature.node.kubernetes.io/pci-15b3.present";
const SYSTEM_LABELS: [&str; 3] = [
    "feature.node.kubernetes.io/system-os_release.ID",
    "feature.node.kubernetes.io/system-os_release.VERSION_ID",
    "kubernetes.io/arch",
];
/// The names under which Kueue counts the GPUs of Intel's DRA driver. No Node has them in its capacity.
const DRA_RESOURCES: [&str; 2] = ["dra.gpu.intel.com", "intel.com/gpu"];
/// By how much a total of cpu or memory may differ. People round these, and a node's memory changes with its kernel.
const TOLERANCE: f64 = 0.05;
const GIB: f64 = (1u64 << 30) as f64;

/// What the chart has deployed.
#[derive(Default)]
pub struct Stack {
    pub daemon_sets: Vec<DaemonSet>,
    /// Absent if the user may not list pods.
    pub pods: Option<Vec<Pod>>,
    pub queues: Vec<Value>,
}

/// How many of Intel's GPUs the agents see, by node.
pub type GpuCounts = BTreeMap<String, u32>;

/// One sentence for each thing that is wrong.
pub fn find(stack: &Stack, nodes: &[Node], intel_gpus: &GpuCounts) -> Vec<String> {
    let mut nodes_by_problem = BTreeMap::<_, Vec<_>>::new();
    let ready = stack.pods.as_deref().map(ready_pods);
    for node in nodes {
        let plugins = stack.daemon_sets.iter().filter_map(|set| plugin_problem(set, node, intel_gpus, ready.as_ref()));
        for problem in plugins.chain(driver_problem(stack, node)) {
            nodes_by_problem.entry(problem).or_default().push(node.name_any());
        }
    }
    let sentence = |(problem, nodes)| format!("{}: {problem}", abridged(nodes, MAX_NODES_NAMED));
    nodes_by_problem.into_iter().map(sentence).chain(quota_problems(&stack.queues, nodes, intel_gpus)).collect()
}

/// The DaemonSet's name and the node's, for each pod that is ready.
fn ready_pods(pods: &[Pod]) -> BTreeSet<(String, String)> {
    let is_ready = |pod: &&Pod| {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    };
    let place =
        |pod: &Pod| Some((pod.labels().get("app.kubernetes.io/name")?.clone(), pod.spec.as_ref()?.node_name.clone()?));
    pods.iter().filter(is_ready).filter_map(place).collect()
}

fn pod_spec(set: &DaemonSet) -> Option<&PodSpec> {
    set.spec.as_ref()?.template.spec.as_ref()
}

/// The keys of the DaemonSet's `nodeSelector` that the node does not match.
fn unmatched_labels<'a>(spec: &'a PodSpec, node: &Node) -> Vec<&'a str> {
    let selector = spec.node_selector.iter().flatten();
    selector.filter(|(key, value)| node.labels().get(*key) != Some(value)).map(|(key, _)| key.as_str()).collect()
}

fn may_run_despite(spec: &PodSpec, taint: &Taint) -> bool {
    // Kubernetes gives every DaemonSet's pods tolerations for its own taints.
    taint.effect == "PreferNoSchedule"
        || taint.key.starts_with("node.kubernetes.io/")
        || tolerate(spec.tolerations.as_deref().unwrap_or_default(), taint)
}

/// Whether a taint, or the site's own node affinity, keeps the DaemonSet off the node.
fn is_left_out(spec: &PodSpec, node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|own| own.taints.iter().flatten());
    if !taints.all(|taint| may_run_despite(spec, taint)) {
        return true;
    }
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let Some(required) = affinity.and_then(|own| own.required_during_scheduling_ignored_during_execution.as_ref())
    else {
        return false;
    };
    !required.node_selector_terms.iter().any(|term| {
        let expressions = term.match_expressions.iter().flatten().map(|expression| LabelExpression {
            key: expression.key.clone(),
            operator: expression.operator.clone(),
            values: expression.values.clone().unwrap_or_default(),
        });
        LabelSelector { match_expressions: expressions.collect(), ..LabelSelector::default() }.matches(node.labels())
    })
}

fn plugin_problem(
    set: &DaemonSet,
    node: &Node,
    intel_gpus: &GpuCounts,
    ready: Option<&BTreeSet<(String, String)>>,
) -> Option<String> {
    let name = set.name_any();
    let spec = pod_spec(set)?;
    // The agents see no card until a plan selects it.
    let has_gpu = intel_gpus.contains_key(&node.name_any()) || node.labels().contains_key(HAS_INTEL_GPU);
    let needs_plugin = (GPU_PLUGINS.contains(&&*name) && has_gpu)
        || (NETWORK_PLUGINS.contains(&&*name) && node.labels().contains_key(HAS_NIC));
    // Another controller sets these labels once it has done its part. Any other label is the site's own choice.
    let is_awaited = |key: &&str| key.starts_with("intel.feature.node.") || key.starts_with("kmm.node.");
    let unmatched = unmatched_labels(spec, node);
    if !needs_plugin || is_left_out(spec, node) || !unmatched.iter().all(is_awaited) {
        return None;
    }
    if let Some(label) = unmatched.first() {
        let owner = if label.starts_with("kmm.") { "Kernel Module Management" } else { "Node Feature Discovery" };
        Some(format!("{name} does not run, since {owner} has not set the label {label}"))
    } else if ready?.contains(&(name.clone(), node.name_any())) {
        None
    } else {
        let namespace = set.namespace().unwrap_or_default();
        Some(format!(
            "{name} has no ready pod; see `kubectl -n {namespace} describe pods -l app.kubernetes.io/name={name}`"
        ))
    }
}

fn driver_problem(stack: &Stack, node: &Node) -> Option<String> {
    let drivers = stack.daemon_sets.iter().filter(|set| set.name_any().starts_with(DRIVER_PREFIX));
    let specs: Vec<_> = drivers.filter_map(pod_spec).filter(|spec| !is_left_out(spec, node)).collect();
    let is_served = specs.iter().any(|spec| unmatched_labels(spec, node).is_empty());
    if specs.is_empty() || is_served || !node.labels().contains_key(HAS_NIC) {
        return None;
    }
    Some(match SYSTEM_LABELS.map(|key| node.labels().get(key)) {
        [Some(id), Some(version), Some(arch)] => {
            format!(
                "no OFED driver is deployed; add {{id: {id}, version: \"{version}\", arch: {arch}}} to ofedDriver.systems"
            )
        }
        _ => "no OFED driver is deployed, since Node Feature Discovery has not labelled the system".into(),
    })
}

fn quota_problems(queues: &[Value], nodes: &[Node], intel_gpus: &GpuCounts) -> Vec<String> {
    fn items(value: &Value) -> impl Iterator<Item = &Value> {
        value.as_array().into_iter().flatten()
    }
    let flavors = queues
        .iter()
        .flat_map(|queue| items(&queue["spec"]["resourceGroups"]))
        .flat_map(|group| items(&group["flavors"]));
    let mut totals = BTreeMap::<_, f64>::new();
    for resource in flavors.flat_map(|flavor| items(&flavor["resources"])) {
        let quota = &resource["nominalQuota"];
        let amount = quota.as_f64().or_else(|| quantity::parse(quota.as_str()?));
        *totals.entry(resource["name"].as_str().unwrap_or_default()).or_default() += amount.unwrap_or_default();
    }
    let mut problems = Vec::new();
    for (name, total) in totals {
        // Under DRA only the agents count GPUs, and they see none until a plan selects them.
        let found = cluster_total(name, nodes, intel_gpus);
        if intel_gpus.is_empty() && found == 0.0 && !name.starts_with("gpu.intel.com/") {
            continue;
        }
        let tolerance = if name == "cpu" || name == "memory" { TOLERANCE } else { 0.0 };
        if (total - found).abs() > found * tolerance {
            let [total, found] = [total, found]
                .map(|amount| if name == "memory" { format!("{:.0}Gi", amount / GIB) } else { format!("{amount:.0}") });
            problems.push(format!(
                "Kueue's queues share {total} of {name}, and the GPU nodes have {found}; change kueue.totals"
            ));
        }
    }
    problems
}

/// How much of a resource the nodes with Intel's GPUs have.
fn cluster_total(resource: &str, nodes: &[Node], intel_gpus: &GpuCounts) -> f64 {
    if DRA_RESOURCES.contains(&resource) {
        return intel_gpus.values().sum::<u32>().into();
    }
    let amount_on = |node: &Node| {
        let status = node.status.as_ref()?;
        let offers_gpus = status.capacity.as_ref()?.keys().any(|name| name.starts_with("gpu.intel.com/"));
        if !offers_gpus && !intel_gpus.contains_key(&node.name_any()) {
            return None;
        }
        // A faulty card is no longer allocatable, but it is no reason to change a quota.
        let amounts = if resource.contains('/') { &status.capacity } else { &status.allocatable };
        quantity::parse(&amounts.as_ref()?.get(resource)?.0)
    };
    nodes.iter().filter_map(amount_on).fold(0.0, |sum, amount| sum + amount)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn node(name: &str, labels: Value) -> Node {
        let resources = json!({ "cpu": "63500m", "memory": "500Gi", "gpu.intel.com/xe": "8" });
        let status = json!({ "capacity": resources, "allocatable": resources });
        from_value(json!({ "metadata": { "name": name, "labels": labels }, "status": status })).unwrap()
    }

    fn daemon_set(name: &str, mut pod: Value) -> DaemonSet {
        pod["containers"] = json!([]);
        let spec = json!({ "selector": {}, "template": { "spec": pod } });
        from_value(json!({ "metadata": { "name": name, "namespace": "stack" }, "spec": spec })).unwrap()
    }

    #[test]
    fn a_gpu_node_needs_a_ready_plugin_unless_the_site_has_left_it_out() {
        let wanted = json!({ HAS_INTEL_GPU: "true", "pool": "a" });
        let taints = json!({ "taints": [{ "key": "reserved", "effect": "NoSchedule" }] });
        let nodes = [
            node("ready", wanted.clone()),
            node("crashing", wanted.clone()),
            node("no-plan", wanted.clone()),
            Node { spec: from_value(taints).unwrap(), ..node("tainted", wanted.clone()) },
            node("no-gpu", json!({ "pool": "a" })),
            node("unlabelled", json!({ "pool": "a" })),
            node("other-pool", json!({ "pool": "b" })),
        ];
        let pod = json!({
            "metadata": { "labels": { "app.kubernetes.io/name": "intel-gpu-plugin" } },
            "spec": { "nodeName": "ready", "containers": [] },
            "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
        });
        let stack = Stack {
            daemon_sets: vec![daemon_set("intel-gpu-plugin", json!({ "nodeSelector": wanted }))],
            pods: Some(vec![from_value(pod).unwrap()]),
            queues: Vec::new(),
        };
        let gpus = ["ready", "crashing", "unlabelled", "other-pool"].map(|name| (name.into(), 8)).into();
        let problems = find(&stack, &nodes, &gpus);
        assert_eq!(problems.len(), 2, "{problems:?}");
        assert!(problems[0].starts_with("unlabelled: intel-gpu-plugin does not run, since Node Feature Discovery"));
        assert!(problems[1].starts_with("crashing, no-plan: intel-gpu-plugin has no ready pod"));
    }

    #[test]
    fn a_node_with_a_nic_needs_a_driver_for_its_system_unless_its_affinity_leaves_it_out() {
        let [id, version, arch] = SYSTEM_LABELS;
        let system = |name| json!({ HAS_NIC: "true", id: name, version: "9", arch: "amd64" });
        let terms = json!([{ "matchExpressions": [{ "key": id, "operator": "NotIn", "values": ["talos"] }] }]);
        let affinity = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } });
        let driver = daemon_set("ofed-rhel9-amd64", json!({ "nodeSelector": system("rhel"), "affinity": affinity }));
        let nodes =
            [node("a", system("rhel")), node("b", system("rocky")), node("c", system("talos")), node("d", json!({}))];
        assert_eq!(
            find(&Stack { daemon_sets: vec![driver], ..Stack::default() }, &nodes, &GpuCounts::new()),
            [r#"b: no OFED driver is deployed; add {id: rocky, version: "9", arch: amd64} to ofedDriver.systems"#]
        );
    }

    #[test]
    fn totals_of_gpus_must_be_exact_and_those_of_cpu_and_memory_close() {
        let quotas = [("gpu.intel.com/xe", json!(8)), ("cpu", json!("64")), ("memory", json!("512Gi"))];
        let resources = quotas.map(|(name, quota)| json!({ "name": name, "nominalQuota": quota }));
        let queue = json!({ "spec": { "resourceGroups": [{ "flavors": [{ "resources": resources }] }] } });
        let stack = Stack { queues: vec![queue; 2], ..Stack::default() };
        let problems = |count| find(&stack, &vec![node("a", json!({})); count], &GpuCounts::new());
        assert_eq!(problems(2), [""; 0]);
        assert_eq!(
            problems(3)[2],
            "Kueue's queues share 1024Gi of memory, and the GPU nodes have 1500Gi; change kueue.totals"
        );
        assert_eq!(problems(3).len(), 3);
    }
}

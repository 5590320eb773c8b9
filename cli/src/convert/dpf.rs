//! The provisioning resources of NVIDIA's DOCA Platform Framework.

use serde_json::{Value, json};

use super::Draft;

pub const GROUP: &str = "provisioning.dpu.nvidia.com";
const TEMPLATE: &str = "dpuTemplate.spec";

/// The value as a shell would read it, if that takes no more than removing one pair of quotes.
fn unquoted(value: &str) -> Option<&str> {
    let within = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote));
    let is_literal = |text: &&str| !text.contains(['$', '`', '\\']);
    let bare = Some(value).filter(|text| is_literal(text) && !text.contains(['\'', '"', ' ', ';', '(', '&', '|']));
    within('\'').or(within('"').filter(is_literal)).or(bare)
}

pub fn convert_flavor(draft: &mut Draft) {
    let mut parameters = draft.get("bfcfgParameters").as_array().cloned().unwrap_or_default();
    let mut has_password = false;
    for (index, parameter) in parameters.iter_mut().enumerate() {
        let Some((name, value)) = parameter.as_str().and_then(|text| text.split_once('=')) else { continue };
        has_password |= name == "ubuntu_PASSWORD";
        match unquoted(value) {
            Some(plain) => *parameter = format!("{name}={plain}").into(),
            None if name == "ubuntu_PASSWORD" => {}
            None => draft.note(
                &format!("bfcfgParameters[{index}]"),
                "is no longer read by a shell, and arrives as it is written",
            ),
        }
    }
    if !parameters.is_empty() {
        draft.put("bfcfgParameters", parameters);
    }
    if !has_password {
        draft.note("bfcfgParameters", "has no ubuntu_PASSWORD, so that user's password is now locked, and not ubuntu");
    }
    if draft.get("nvconfig.0.hostPowerCycleRequired") == true {
        draft.note("nvconfig[0].hostPowerCycleRequired", "is now obeyed, so the set needs bmcCredentialsSecret");
    }
    if draft.get("containerdConfig.registryEndpoint").is_string() {
        draft.note("containerdConfig.registryEndpoint", "now has its certificate verified");
    }
}

pub fn convert_set(draft: &mut Draft) {
    if let Some(selector) = draft.take("dpuNodeSelector") {
        draft.put("nodeSelector", selector);
    }
    let dpu_selector = draft.take("dpuSelector").and_then(|selector| selector.as_object().cloned()).unwrap_or_default();
    let mut labels = serde_json::Map::new();
    for (key, value) in dpu_selector {
        let normalised_key = key.to_lowercase().replace('-', "");
        let fields = [("pciaddress", "pciAddress"), ("deviceid", "deviceId")];
        match fields.into_iter().find(|(ending, _)| normalised_key.ends_with(ending)) {
            Some((_, field)) => draft.put(&format!("dpuSelector.{field}"), value),
            None if key.starts_with("feature.node.kubernetes.io/dpu-") => _ = labels.insert(key, value),
            None => draft.reject(
                &format!("dpuSelector[{key}]"),
                "has no counterpart; select by pciAddress, deviceId or matchLabels",
            ),
        }
    }
    if !labels.is_empty() {
        draft.put("dpuSelector.matchLabels", labels);
        draft.note(
            "dpuSelector",
            "needs the Node labels of NVIDIA's detector, and now selects a card only if it has them all",
        );
    }
    if draft.get("strategy.type") != "RollingUpdate" {
        draft.put("strategy", json!({ "type": "RollingUpdate" }));
        let why = "NVIDIA's waited until you deleted each DPU, and defib's Recreate installs all at once";
        draft.note(
            "strategy",
            &format!("is now RollingUpdate, a card at a time: {why}. With nodeEffect.hold, each node waits for you"),
        );
    }
    let effect = draft.get(&format!("{TEMPLATE}.nodeEffect")).clone();
    let is_set = |field: &str| !matches!(effect[field], Value::Null | Value::Bool(false));
    let changes = [
        ("hold", "now waits for `defib approve`, and not for an annotation"),
        ("customAction", "now runs the agent's node-effect hook, and not the ConfigMap's pod"),
        (
            "taint",
            "evicts nothing before the host restarts, as before; it now stays on a node whose install has failed",
        ),
        ("noEffect", "still leaves defib's own NoSchedule fence on the node"),
    ];
    for (field, change) in changes {
        if is_set(field) {
            draft.note(&format!("{TEMPLATE}.nodeEffect.{field}"), change);
        }
    }
    let annotations = draft.get("dpuTemplate.annotations").as_object().cloned().unwrap_or_default();
    for key in annotations.keys().filter(|key| key.starts_with(GROUP)) {
        draft.note(
            &format!("dpuTemplate.annotations[{key}]"),
            "has no effect; for a power cycle, set the flavor's nvconfig[0].hostPowerCycleRequired",
        );
    }
    draft.note(
        "dpuTemplate",
        "erases and installs every selected card once, since defib has no record of what NVIDIA's operator installed",
    );
    draft.suspend();
}

pub fn convert_cluster(draft: &mut Draft) {
    // NVIDIA's operator writes an empty name where it means none.
    if draft.get("kubeconfig") == "" {
        draft.take("kubeconfig");
    }
    let is_kamaji = draft.get("type") == "kamaji";
    if is_kamaji && draft.get("kubeconfig").is_null() {
        let note = format!(
            "has defib create a new control plane, once {0} is in the chart's reconciler.kamajiClusters. To keep one that \
             runs already, set kubeconfig: {0}-admin-kubeconfig",
            draft.name
        );
        draft.note("type", &note);
        if !draft.get("clusterEndpoint.keepalived").is_null() {
            draft.note("clusterEndpoint.keepalived", "only gives the control plane its vip: run keepalived yourself");
        }
        return;
    }
    draft.drop_field("clusterEndpoint", "defib creates no control plane for this cluster");
    if is_kamaji {
        draft.note(
            "type",
            "keeps its TenantControlPlane and keepalived, which removing NVIDIA's DPUCluster would delete",
        );
    }
    draft.note("kubeconfig", "must now be a Secret in defib's namespace, listed in the chart's reconciler.secrets");
}

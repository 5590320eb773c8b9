//! Intel's ClusterPolicy and NVIDIA's NicClusterPolicy and networks, as values for the chart defib-stack.

use defib_common::resources::NAME_PATTERN;
use regex::Regex;
use serde_json::{Map, Value, json};

use super::{Conversion, Draft};

const SCHEMA: &str = include_str!("../../../manifests/charts/defib-stack/values.schema.json");
/// Each kind of network, with the chart's value that holds the networks of that kind.
const NETWORKS: [(&str, &str); 3] = [
    ("HostDeviceNetwork", "hostDeviceNetworks"),
    ("MacvlanNetwork", "macvlanNetworks"),
    ("IPoIBNetwork", "ipoibNetworks"),
];

pub fn can_convert(group: &str, kind: &str) -> bool {
    (group, kind) == ("intel.com", "ClusterPolicy")
        || (group == "mellanox.com"
            && (kind == "NicClusterPolicy" || NETWORKS.iter().any(|(network, _)| *network == kind)))
}

/// Merges the sources into one document of chart values. Each source comes with its place, as `FILE:LINE`.
pub fn values(sources: Vec<(String, Value)>) -> Conversion {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap_or_default();
    let name_pattern = Regex::new(NAME_PATTERN);
    let mut conversion = Conversion::default();
    let mut values = Map::new();
    for mut draft in sources.into_iter().map(|(place, source)| Draft::new(&place, source)) {
        if !can_convert(&draft.group, &draft.kind) {
            conversion.leave_out(&draft, "the chart has no counterpart of it; `defib convert` without --values may");
            continue;
        }
        if let Some((_, field)) = NETWORKS.iter().find(|(kind, _)| *kind == draft.kind) {
            draft.prune(&schema["properties"][field]["additionalProperties"]);
            let networks = values.entry(*field).or_insert(json!({}));
            let spec = draft.spec.take();
            if !name_pattern.as_ref().is_ok_and(|pattern| pattern.is_match(&draft.name)) {
                let remedy = "give the network a name of small letters, digits, - and .";
                draft.errors.push(format!("{}: metadata.name is missing or malformed; {remedy}", draft.label));
            } else if networks.get(&draft.name).is_some_and(|earlier| *earlier != spec) {
                draft.errors.push(format!("{}: an earlier network has this name too; rename one", draft.label));
            }
            networks[&draft.name] = spec;
        } else {
            if draft.kind == "ClusterPolicy" {
                convert_intel_policy(&mut draft)
            } else {
                convert_nvidia_policy(&mut draft)
            }
            draft.prune(&schema);
            merge_policy(&mut draft, &mut values);
        }
        conversion.collect_messages(&mut draft);
    }
    if !values.is_empty() {
        conversion.documents.push(values.into());
    }
    conversion
}

/// Adds a policy's fields to `values`. Lists are merged, and any other field must agree with an earlier policy's.
fn merge_policy(draft: &mut Draft, values: &mut Map<String, Value>) {
    for (field, value) in draft.spec.as_object().cloned().unwrap_or_default() {
        match (values.get_mut(&field), value) {
            (Some(Value::Array(items)), Value::Array(more)) => {
                items.extend(more.into_iter().filter(|item| !items.contains(item)).collect::<Vec<_>>());
                draft.note(&field, "now apply to every component, with those of the other policy");
            }
            (Some(earlier), value) if *earlier != value => {
                draft.reject(&field, "differs in an earlier policy; convert one policy of each kind");
            }
            (_, value) => {
                values.insert(field, value);
            }
        }
    }
}

fn convert_intel_policy(draft: &mut Draft) {
    draft.drop_field("dp.levelzero", "Intel's operator no longer uses it either");
    if draft.get("enableKueue") == true {
        draft.note("kueue", "needs kueue.totals added: a chart cannot follow what the cluster has");
    }
    if draft.get("resourceMonitoring") != true && !draft.get("health").is_null() {
        draft.note("health", "sets thresholds for XPU Manager, which runs only with resourceMonitoring");
    }
    if draft.get("resourceMonitoring") == true {
        draft.note("resourceMonitoring", "now brings a GPURecoveryPlan, which stops XPU Manager during a repair");
    }
}

fn convert_nvidia_policy(draft: &mut Draft) {
    for field in ["secondaryNetwork", "nvIpam"] {
        draft.drop_field(field, "the chart installs no CNI; use those projects' own manifests");
    }
    if !draft.get("ofedDriver").is_null() {
        draft.note(
            "ofedDriver",
            "needs ofedDriver.systems added, with the nodes' operating systems, and pluginsWait: true",
        );
        if draft.get("ofedDriver.upgradePolicy.safeLoad") == true {
            draft.note("ofedDriver.upgradePolicy.safeLoad", "needs ofedDriver.initContainerImage added");
        }
        if draft.get("ofedDriver.upgradePolicy.autoUpgrade") != true {
            draft.note(
                "ofedDriver.upgradePolicy.autoUpgrade",
                "is off, which now makes each node wait for `defib approve`",
            );
        }
    }
}

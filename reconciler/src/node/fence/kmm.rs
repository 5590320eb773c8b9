//! Kernel Module Management (KMM) unloads a module from a node that has a taint which its Module does not tolerate.

use defib_common::{cluster, resources::Labels};
use k8s_openapi::api::core::v1::Toleration;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde::Deserialize;

use super::{Barrier, TAINT, barrier::UNSCHEDULABLE};

/// The modules that a repair needs. Losing any other, such as a file system's, does not hinder it.
const GPU_DRIVERS: [&str; 4] = ["amdgpu", "i915", "nvidia", "xe"];

#[derive(Deserialize)]
struct ModuleSpec {
    #[serde(default)]
    selector: Labels,
    #[serde(default)]
    tolerations: Vec<Toleration>,
}

/// Why a GPU could not be proven behind this barrier, if KMM would take its driver away.
pub async fn conflict(client: &Client, node_labels: &Labels, barrier: Barrier) -> kube::Result<Option<String>> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("kmm.sigs.x-k8s.io", "v1beta1", "Module"));
    match Api::<DynamicObject>::all_with(client.clone(), &kind).list(&ListParams::default()).await {
        Ok(modules) => Ok(modules.iter().find_map(|module| conflict_with(module, node_labels, barrier))),
        // KMM is not installed, or the reconciler runs under a role that does not cover it.
        Err(error) if matches!(cluster::code(&error), Some(403 | 404)) => Ok(None),
        Err(error) => Err(error),
    }
}

fn conflict_with(module: &DynamicObject, node_labels: &Labels, barrier: Barrier) -> Option<String> {
    let driver = module.data.pointer("/spec/moduleLoader/container/modprobe/moduleName")?.as_str()?;
    let spec = ModuleSpec::deserialize(module.data.get("spec")?).ok()?;
    let selects_node = spec.selector.iter().all(|(key, value)| node_labels.get(key) == Some(value));
    if !GPU_DRIVERS.contains(&driver) || !selects_node || barrier.is_tolerated_by(&spec.tolerations) {
        return None;
    }
    Some(format!(
        "KMM unloads {driver} from a fenced node, so no repair could be proven; make Module {}/{} tolerate the taints \
         {TAINT} and {UNSCHEDULABLE}",
        module.namespace().unwrap_or_default(),
        module.name_any(),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_gpu_driver_of_this_node_that_lacks_the_barriers_toleration_is_a_conflict() {
        let conflicts = |driver: &str, pool: &str, tolerated: &str, barrier| {
            let spec = json!({
                "selector": { "pool": pool },
                "tolerations": [{ "key": tolerated, "operator": "Exists" }],
                "moduleLoader": { "container": { "modprobe": { "moduleName": driver } } },
            });
            let module = serde_json::from_value(json!({ "metadata": { "name": "m" }, "spec": spec })).unwrap();
            conflict_with(&module, &[("pool".into(), "gpu".into())].into(), barrier).is_some()
        };
        assert!(conflicts("amdgpu", "gpu", "amd-dcm", Barrier::Taint));
        assert!(conflicts("amdgpu", "gpu", TAINT, Barrier::Cordon));
        assert!(!conflicts("amdgpu", "gpu", TAINT, Barrier::Taint));
        assert!(!conflicts("amdgpu", "gpu", UNSCHEDULABLE, Barrier::Cordon));
        assert!(!conflicts("amdgpu", "other", "amd-dcm", Barrier::Taint));
        assert!(!conflicts("lustre", "gpu", "amd-dcm", Barrier::Taint));
    }
}

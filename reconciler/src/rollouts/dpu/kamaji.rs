//! The TenantControlPlane that Kamaji runs for a DPUCluster. It is in defib's namespace, and has the DPUCluster's name.
//!
//! Objects are created by server-side apply, since only then can a right to create be limited by name.

use defib_common::{cluster, resources::DPUCluster};
use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::cluster::NotConnected;
use crate::runtime::context::Context;

const GROUP: &str = "kamaji.clastix.io";
const VERSION: &str = "v1alpha1";
const KIND: &str = "TenantControlPlane";
/// Marks a control plane as one that defib has created. defib changes and deletes no other.
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const MANAGER: &str = "defib";

fn api(context: &Context) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, KIND));
    Api::namespaced_with(context.client.clone(), &context.options.namespace, &resource)
}

fn is_ours(control_plane: &DynamicObject) -> bool {
    control_plane.labels().get(MANAGED_BY).is_some_and(|manager| manager == MANAGER)
}

/// Creates or upgrades the control plane. Returns the name of the Secret with its kubeconfig, once it is ready.
pub async fn kubeconfig_secret(context: &Context, resource: &DPUCluster) -> Result<String, NotConnected> {
    let name = resource.name_any();
    let control_plane = reconcile(context, resource).await.map_err(|error| match cluster::code(&error) {
        Some(403) if !cluster::explain(&error).contains("webhook") => {
            ("Failed", format!("{KIND} {name} may not be created; list it in the chart's reconciler.kamajiClusters"))
        }
        Some(404) => ("Failed", format!("this cluster has no {KIND}; install Kamaji, or use type: static")),
        Some(400..500) => ("Failed", format!("{KIND} {name} is refused: {}", cluster::explain(&error))),
        _ => ("NotReady", cluster::explain(&error)),
    })?;
    let status = control_plane.as_ref().map_or(&Value::Null, |control_plane| &control_plane.data["status"]);
    let state = status["kubernetesResources"]["version"]["status"].as_str();
    // During an upgrade or a rotation the control plane goes on serving, and a request shows whether it does.
    match (state, status["kubeconfig"]["admin"]["secretName"].as_str()) {
        (Some(state), Some(secret)) if state != "Provisioning" => Ok(secret.into()),
        _ => Err(("Creating", format!("waiting for Kamaji to start {KIND} {}/{name}", context.options.namespace))),
    }
}

/// Returns the control plane. There is none if the DPUCluster is being deleted and its control plane has gone.
async fn reconcile(context: &Context, resource: &DPUCluster) -> kube::Result<Option<DynamicObject>> {
    let api = api(context);
    let name = resource.name_any();
    // A missing CRD also answers 404, which the request to create then reports.
    let existing = match api.get(&name).await {
        Err(error) if cluster::code(&error) == Some(404) => None,
        existing => Some(existing?),
    };
    let version = json!(resource.spec.version);
    match existing {
        Some(found) if is_ours(&found) && found.data["spec"]["kubernetes"]["version"] != version => {
            let patch = json!({ "metadata": { "uid": found.uid() }, "spec": { "kubernetes": { "version": version } } });
            api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map(Some)
        }
        None if resource.metadata.deletion_timestamp.is_none() => {
            // Without Kamaji this fails, and so leaves no Service behind.
            let mut request = PatchParams::apply(MANAGER).dry_run();
            api.patch(&name, &request, &Patch::Apply(control_plane(resource, None))).await?;
            let endpoint = match resource.spec.virtual_address() {
                Some(address) => Some((address, reserve_node_port(context, &name).await?)),
                None => None,
            };
            request.dry_run = false;
            api.patch(&name, &request, &Patch::Apply(control_plane(resource, endpoint))).await.map(Some)
        }
        existing => Ok(existing),
    }
}

/// Kamaji needs to be told a free node port. Creating the Service first gets one, and Kamaji then adopts the Service.
async fn reserve_node_port(context: &Context, name: &str) -> kube::Result<Option<i32>> {
    let api = Api::<Service>::namespaced(context.client.clone(), &context.options.namespace);
    let service = match api.get_opt(name).await? {
        Some(service) => service,
        None => {
            let ports = json!([{ "name": "kube-apiserver", "port": 6443 }]);
            let spec = json!({ "type": "NodePort", "ports": ports });
            let service = json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name }, "spec": spec });
            api.patch(name, &PatchParams::apply(MANAGER), &Patch::Apply(service)).await?
        }
    };
    Ok(service.spec.and_then(|spec| spec.ports?.first()?.node_port))
}

/// `endpoint` is an address and a node port. Without one, Kamaji takes the address of a LoadBalancer.
fn control_plane(resource: &DPUCluster, endpoint: Option<(&str, Option<i32>)>) -> Value {
    let mut spec = json!({
        "controlPlane": { "service": { "serviceType": if endpoint.is_some() { "NodePort" } else { "LoadBalancer" } } },
        "kubernetes": { "version": resource.spec.version, "kubelet": { "cgroupfs": "systemd" } },
        "addons": { "coreDNS": {}, "kubeProxy": {} },
        "networkProfile": {},
    });
    if let Some((address, port)) = endpoint {
        spec["networkProfile"] = json!({ "address": address, "port": port });
    }
    let metadata = json!({ "name": resource.name_any(), "labels": { MANAGED_BY: MANAGER } });
    json!({ "apiVersion": format!("{GROUP}/{VERSION}"), "kind": KIND, "metadata": metadata, "spec": spec })
}

/// Deletes the DPUCluster's control plane, if defib has created it.
pub async fn delete(context: &Context, resource: &DPUCluster) -> kube::Result<()> {
    let api = api(context);
    let name = resource.name_any();
    let found = match api.get(&name).await {
        Err(error) if cluster::code(&error) == Some(404) => return Ok(()),
        found => found?,
    };
    if is_ours(&found) {
        let same_uid = Preconditions { uid: found.uid(), resource_version: None };
        api.delete(&name, &DeleteParams { preconditions: Some(same_uid), ..DeleteParams::default() }).await?;
        tracing::info!("{KIND} {name} is deleted with its DPUCluster");
    }
    Ok(())
}

//! The TenantControlPlane that Kamaji runs for a DPUCluster. It is in defib's namespace, and has the DPUCluster's name.
//!
//! Objects are created by server-side apply, since only then can a right to create be limited by name.

use defib_common::{
    cluster::{self, CREATOR},
    resources::{DPU, DPUCluster},
};
use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::{cards::installed_cluster, cluster::NotConnected};
use crate::runtime::{cache::Cache, context::Context};

const GROUP: &str = "kamaji.clastix.io";
const VERSION: &str = "v1alpha1";
const KIND: &str = "TenantControlPlane";
const FIELD_MANAGER: &str = "defib";

fn api(context: &Context) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, KIND));
    Api::namespaced_with(context.client.clone(), &context.options.namespace, &resource)
}

/// defib changes and deletes no control plane but those that it has created.
fn is_ours(object: &impl ResourceExt) -> bool {
    object.labels().get(CREATOR.0).is_some_and(|creator| creator == CREATOR.1)
}

/// Creates or upgrades the control plane. Returns the name of the Secret with its kubeconfig, once it is ready.
pub async fn kubeconfig_secret(
    context: &Context,
    resource: &DPUCluster,
    dpus: &Cache<DPU>,
) -> Result<String, NotConnected> {
    let name = resource.name_any();
    // A missing CRD also answers 404, which the request to create then reports.
    let control_plane = match api(context).get(&name).await {
        Ok(found) => Some(upgrade(context, resource, found).await),
        Err(error) if cluster::code(&error) != Some(404) => return Err(explain(&name, &error)),
        Err(_) if resource.metadata.deletion_timestamp.is_some() => None,
        Err(_) => Some(create(context, resource, dpus).await?),
    };
    let status = control_plane.as_ref().map_or(&Value::Null, |control_plane| &control_plane.data["status"]);
    let state = status["kubernetesResources"]["version"]["status"].as_str();
    // During an upgrade or a rotation the control plane goes on serving, and a request shows whether it does.
    match (state, status["kubeconfig"]["admin"]["secretName"].as_str()) {
        (Some(state), Some(secret)) if state != "Provisioning" => Ok(secret.into()),
        _ => Err(("Creating", format!("waiting for Kamaji to start {KIND} {}/{name}", context.options.namespace))),
    }
}

fn explain(name: &str, error: &kube::Error) -> NotConnected {
    let why = cluster::explain(error);
    match cluster::code(error) {
        // Kamaji's webhook refuses with 403 too, and only the text tells it from the authorizer.
        Some(403) if !why.contains("admission webhook") => {
            ("Failed", format!("{KIND} {name} may not be created; list it in the chart's reconciler.kamajiClusters"))
        }
        Some(404) => ("Failed", format!("this cluster has no {KIND}; install Kamaji, or use type: static")),
        Some(400..500) => ("Failed", format!("{KIND} {name} is refused: {why}")),
        _ => ("NotReady", why),
    }
}

/// Kamaji refuses a downgrade, and an upgrade that skips a minor version. The control plane then serves as before, and
/// the DPUCluster's status shows that the versions differ.
async fn upgrade(context: &Context, resource: &DPUCluster, found: DynamicObject) -> DynamicObject {
    let name = resource.name_any();
    let version = json!(resource.spec.version);
    if !is_ours(&found) || found.data["spec"]["kubernetes"]["version"] == version {
        return found;
    }
    let patch = json!({ "metadata": { "uid": found.uid() }, "spec": { "kubernetes": { "version": version } } });
    api(context).patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap_or_else(|error| {
        tracing::warn!("{KIND} {name} keeps its version: {}", cluster::explain(&error));
        found
    })
}

async fn create(context: &Context, resource: &DPUCluster, dpus: &Cache<DPU>) -> Result<DynamicObject, NotConnected> {
    let name = resource.name_any();
    // A new control plane has a new CA, which the installed cards would not trust.
    if dpus.all().iter().any(|dpu| installed_cluster(dpu) == Some(&name)) {
        let remedy = "restore it, or delete this DPUCluster and use one of another name";
        return Err(("Failed", format!("{KIND} {name} has gone, and cards are installed for it; {remedy}")));
    }
    let not_created = |error| explain(&name, &error);
    let api = api(context);
    // Without Kamaji the dry run fails, and so leaves no Service behind.
    let request = PatchParams::apply(FIELD_MANAGER);
    api.patch(&name, &request.clone().dry_run(), &Patch::Apply(control_plane(resource, None)))
        .await
        .map_err(not_created)?;
    let services = Api::<Service>::namespaced(context.client.clone(), &context.options.namespace);
    if services.get_opt(&name).await.map_err(not_created)?.is_some_and(|service| !is_ours(&service)) {
        return Err(("Failed", format!("Kamaji would take over the Service {name}; give the DPUCluster another name")));
    }
    let endpoint = match resource.spec.virtual_address() {
        Some(address) => Some((address, reserve_node_port(&services, &name).await.map_err(not_created)?)),
        None => None,
    };
    api.patch(&name, &request, &Patch::Apply(control_plane(resource, endpoint))).await.map_err(not_created)
}

/// Kamaji needs to be told a free node port. Creating the Service first gets one, and Kamaji then adopts the Service.
async fn reserve_node_port(services: &Api<Service>, name: &str) -> kube::Result<Option<i32>> {
    let metadata = json!({ "name": name, "labels": { CREATOR.0: CREATOR.1 } });
    let spec = json!({ "type": "NodePort", "ports": [{ "name": "kube-apiserver", "port": 6443 }] });
    let wanted = json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec });
    let service = services.patch(name, &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(wanted)).await?;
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
    let metadata = json!({ "name": resource.name_any(), "labels": { CREATOR.0: CREATOR.1 } });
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

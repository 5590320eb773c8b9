//! Reads from Dynamic Resource Allocation (DRA) which pod has which device.

use std::collections::BTreeMap;

use defib_common::{PciAddress, cluster};
use k8s_openapi::api::resource::v1::{Device, ResourceClaim, ResourceSlice};
use kube::{Api, Client, api::ListParams};

/// The PCI address of each device in a node's ResourceSlices, by the device's driver, pool and name.
pub type Published = BTreeMap<(String, String, String), PciAddress>;

/// The standard attribute, then the names that drivers used before there was one.
const ADDRESS_ATTRIBUTES: [&str; 4] = ["resource.kubernetes.io/pciBusID", "pciAddress", "pciBusID", "pcieBusID"];

pub fn address_of(device: &Device) -> Option<PciAddress> {
    ADDRESS_ATTRIBUTES.iter().find_map(|name| device.attributes.as_ref()?.get(*name)?.string.as_ref()?.parse().ok())
}

pub async fn published_devices(client: &Client, node: &str) -> kube::Result<Published> {
    let slices = match Api::<ResourceSlice>::all(client.clone())
        .list(&ListParams::default().fields(&format!("spec.nodeName={node}")))
        .await
    {
        // The cluster is older than resource.k8s.io/v1.
        Err(error) if cluster::code(&error) == Some(404) => Vec::new(),
        slices => slices?.items,
    };
    let mut published = Published::new();
    for spec in slices.into_iter().map(|slice| slice.spec) {
        for device in spec.devices.unwrap_or_default() {
            if let Some(address) = address_of(&device) {
                published.insert((spec.driver.clone(), spec.pool.name.clone(), device.name), address);
            }
        }
    }
    Ok(published)
}

/// The addresses of a claim's devices, with `None` for an address that is not known. Admin access, as a monitor has,
/// does not count as using a device.
pub fn devices_of(claim: &ResourceClaim, published: &Published) -> Vec<Option<PciAddress>> {
    let Some(allocation) = claim.status.as_ref().and_then(|status| status.allocation.as_ref()) else {
        return vec![None];
    };
    let results = allocation.devices.iter().flat_map(|devices| devices.results.iter().flatten());
    let used = results.filter(|result| result.admin_access != Some(true));
    used.map(|result| published.get(&(result.driver.clone(), result.pool.clone(), result.device.clone())).copied())
        .collect()
}

/// The UIDs of the pods that a claim is reserved for.
pub fn pods_of(claim: &ResourceClaim) -> impl Iterator<Item = &str> {
    let consumers = claim.status.iter().flat_map(|status| status.reserved_for.iter().flatten());
    consumers.filter(|consumer| consumer.resource == "pods").map(|consumer| consumer.uid.as_str())
}

//! One PCI function, from the files that the kernel keeps cached. Reading them wakes nothing and takes no lock.

use std::path::Path;

use defib_common::{
    PciAddress,
    resources::{DeviceIds, Health, Policy},
};

use serde::{Deserialize, Serialize};

use super::names;
use crate::{
    host::{Host, attribute},
    vendor,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Function {
    pub address: PciAddress,
    pub parent: Option<PciAddress>,
    pub ids: DeviceIds,
    pub class: u32,
    pub driver: Option<String>,
    /// For a virtual function, the address of its physical function.
    pub physical: Option<PciAddress>,
    /// For a bridge, the bus below it.
    pub secondary_bus: Option<String>,
}

impl Function {
    /// A function whose ids cannot be read stays in the tree without them. It then belongs to no card, so no reset may
    /// take it down.
    pub(super) fn read(host: &dyn Host, folder: &Path) -> Option<Self> {
        let address_of = |path: &Path| path.file_name()?.to_str()?.parse().ok();
        let address: PciAddress = address_of(folder)?;
        let file = |name| host.read(&attribute(address, name)).unwrap_or_default();
        let id = |name| file(name).parse().unwrap_or_default();
        let class = u32::from_str_radix(file("class").trim_start_matches("0x"), 16).unwrap_or_default();
        let mut function = Self {
            address,
            parent: folder.parent().and_then(address_of),
            ids: DeviceIds {
                vendor_id: id("vendor"),
                device_id: id("device"),
                sub_vendor_id: id("subsystem_vendor"),
                sub_device_id: id("subsystem_device"),
            },
            class,
            driver: Self::driver_of(host, address),
            physical: host.link_name(&attribute(address, "physfn")).ok().and_then(|name| name.parse().ok()),
            secondary_bus: None,
        };
        if function.is_bridge() {
            let buses = host.list(&attribute(address, "pci_bus")).unwrap_or_default();
            function.secondary_bus = buses.into_iter().map(|entry| entry.name).min();
        }
        host.exists(&attribute(address, "vendor")).then_some(function)
    }

    /// Reads one function. Its `parent` is left out, since only the tree can tell that.
    pub fn at(host: &dyn Host, address: PciAddress) -> Option<Self> {
        Self::read(host, Path::new(&address.to_string()))
    }

    pub fn driver_of(host: &dyn Host, address: PciAddress) -> Option<String> {
        host.link_name(&attribute(address, "driver")).ok()
    }

    /// The driver that the function's `driver_override` file names, if it names one.
    pub fn driver_override_of(host: &dyn Host, address: PciAddress) -> Option<String> {
        host.read(&attribute(address, "driver_override")).ok().filter(|name| !name.is_empty() && name != "(null)")
    }

    pub fn is_driver_loaded(host: &dyn Host, driver: &str) -> bool {
        host.exists(&format!("/sys/bus/pci/drivers/{driver}"))
    }

    /// Whether this is an accelerator with no driver, though its vendor's driver is loaded and no override is set.
    pub fn lacks_its_driver(&self, host: &dyn Host) -> bool {
        self.is_unbound_accelerator_of(host, |driver| Self::is_driver_loaded(host, driver))
    }

    /// Whether this is an accelerator that is free to bind, and one of its vendor's drivers passes `is_wanted`.
    pub fn is_unbound_accelerator_of(&self, host: &dyn Host, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.is_accelerator()
            && self.is_free_to_bind(host)
            && vendor::of(&self.ids).is_some_and(|vendor| vendor.drivers().iter().any(|driver| is_wanted(driver)))
    }

    /// Whether the function has no driver, and no override keeps one away.
    pub fn is_free_to_bind(&self, host: &dyn Host) -> bool {
        self.driver.is_none() && Self::driver_override_of(host, self.address).is_none()
    }

    pub fn is_awake(host: &dyn Host, address: PciAddress) -> bool {
        // A kernel without runtime power management has no such file.
        let status = host.read(&attribute(address, "power/runtime_status")).unwrap_or_default();
        !matches!(status.as_str(), "suspended" | "suspending" | "resuming")
    }

    pub fn base_class(&self) -> u8 {
        (self.class >> 16) as u8
    }

    pub fn is_bridge(&self) -> bool {
        self.class >> 8 == 0x0604
    }

    pub fn is_fabric_switch(&self) -> bool {
        vendor::of(&self.ids).is_some_and(|vendor| vendor.is_fabric_switch(self))
    }

    /// Whether this is a GPU or other accelerator of a known vendor. The switches between GPUs count too, since their
    /// faults stop the GPUs' work.
    pub fn is_accelerator(&self) -> bool {
        let is_gpu_or_accelerator = matches!(self.base_class(), 0x03 | 0x12) && vendor::of(&self.ids).is_some();
        self.physical.is_none() && (is_gpu_or_accelerator || self.is_fabric_switch())
    }

    /// Whether the function is a card that can compute, as against an NVSwitch or a network card.
    pub fn is_testable(&self) -> bool {
        self.is_accelerator() && !self.is_fabric_switch()
    }

    /// Whether the agent manages this function even if no plan covers it.
    pub fn is_always_managed(&self) -> bool {
        self.is_accelerator() || self.is_in_flash_recovery()
    }

    /// An NVIDIA network card whose firmware does not boot shows one of `RECOVERY_IDS` in place of its own device id.
    pub fn is_in_flash_recovery(&self) -> bool {
        const MELLANOX: u16 = 0x15b3;
        const RECOVERY_IDS: [u16; 9] = [0x0211, 0x0214, 0x0215, 0x021a, 0x021b, 0x021c, 0x021d, 0x0220, 0x0221];
        self.ids.vendor_id.0 == MELLANOX && RECOVERY_IDS.contains(&self.ids.device_id.0)
    }

    /// Whether a plan's policy applies to this function. A plan that names only a GPU vendor covers that vendor's GPUs,
    /// and not its chipset, network cards and disks.
    pub fn is_covered_by(&self, policy: &Policy) -> bool {
        let is_covered_by_vendor_id =
            self.is_accelerator() || (vendor::of(&self.ids).is_none() && self.base_class() != 0x01);
        !self.is_bridge()
            && self.physical.is_none()
            && policy.matches(&self.ids, self.is_accelerator())
            && (is_covered_by_vendor_id || policy.device_id.is_some())
    }

    /// Whether a VFIO driver has the function. That includes the variant drivers, such as `mlx5_vfio_pci`.
    pub fn is_passed_through(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.contains("vfio"))
    }

    /// The health to report while the function has no fault, with the reason if it is unknown.
    pub fn health_without_a_fault(&self) -> (Health, Option<String>) {
        match &self.driver {
            Some(driver) if self.is_passed_through() => {
                (Health::Unknown, Some(format!("bound to {driver}, so only its guest can tell")))
            }
            Some(_) => (Health::Healthy, None),
            None => (Health::Unknown, Some("no driver is bound".into())),
        }
    }

    pub fn model(&self) -> String {
        let (vendor, device) = (self.ids.vendor_id.0, self.ids.device_id.0);
        names::device(vendor, device).map_or_else(|| format!("{vendor:04x}:{device:04x}"), str::to_owned)
    }

    /// What sort of device this is, in a word or two.
    pub fn kind(&self) -> &'static str {
        match (self.base_class(), (self.class >> 8) as u8) {
            _ if self.physical.is_some() => "VF",
            _ if self.is_fabric_switch() => "GPU switch",
            (0x01, 0x08) => "NVMe disk",
            (0x01, _) => "disk controller",
            (0x02, _) => "network card",
            (0x03, _) => "GPU",
            (0x04, _) => "audio",
            (0x06, 0x04) => "bridge",
            (0x12, _) => "accelerator",
            (class, _) => names::class(class).unwrap_or("device"),
        }
    }
}

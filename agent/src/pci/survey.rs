//! What the agent knows of one device, gathered without waking it.

use defib_common::{
    PciAddress,
    resources::{Device, Health, Link, Sriov},
};
use serde::{Deserialize, Serialize};

use super::{Card, Function, Tree, config, device_nodes};
use crate::{
    host::{DeviceNode, Host, attribute},
    vendor,
};

/// A device as last seen. What cannot be read at the moment keeps its earlier value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceInfo {
    pub function: Function,
    pub card: Card,
    pub present: bool,
    /// The driver that the device had most recently, which a repair must bring back.
    pub last_driver: Option<String>,
    pub serial: Option<String>,
    /// Whether config space has been read since the device appeared.
    pub identified: bool,
    pub link: Option<Link>,
    pub nodes: Vec<DeviceNode>,
    pub sriov: Option<Sriov>,
    pub slot: Option<String>,
    /// Names the group of GPUs that the device is linked with, which only a bound driver can tell.
    pub fabric: Option<String>,
    pub largest_bar: Option<u64>,
}

impl DeviceInfo {
    /// Reads the device. `earlier` is the last survey at this address, and is ignored if it was of another model.
    pub fn survey(host: &dyn Host, tree: &Tree, function: &Function, earlier: Option<&Self>) -> Self {
        let address = function.address;
        let earlier = earlier.filter(|earlier| earlier.function.ids == function.ids);
        let card = Card::of(tree, function);
        let total_vfs = host.read(&attribute(address, "sriov_totalvfs")).ok().and_then(|total| total.parse().ok());
        let mut info = Self {
            function: function.clone(),
            present: true,
            last_driver: function.driver.clone().or_else(|| earlier?.last_driver.clone()),
            serial: earlier.and_then(|earlier| earlier.serial.clone()),
            identified: earlier.is_some_and(|earlier| earlier.identified && earlier.present),
            link: earlier.and_then(|earlier| earlier.link.clone()),
            nodes: device_nodes(host, function).unwrap_or_default(),
            // The enabled VFs are counted in the tree: reading sriov_numvfs takes the device's lock, which a hung
            // driver holds for ever.
            sriov: total_vfs.map(|total| Sriov { enabled: tree.virtual_functions(address).count() as u16, total }),
            slot: [card.edge]
                .iter()
                .chain(&card.ports)
                .find_map(|&occupant| Some(tree.slot_of(occupant)?.name.clone())),
            fabric: vendor::of(&function.ids)
                .and_then(|vendor| vendor.fabric_of(host, function))
                .or_else(|| earlier?.fabric.clone()),
            largest_bar: config::largest_bar(host, address),
            card,
        };
        if Function::is_awake(host, address) && config::answers(host, address).unwrap_or(false) {
            info.serial = config::serial(host, address).or_else(|| config::serial(host, info.card.edge));
            info.link = link(host, info.card.edge);
            info.identified = true;
        }
        info
    }

    /// The number of the card's endpoints and the device's enabled VFs.
    pub fn function_count(&self) -> usize {
        self.card.endpoints.len() + self.sriov.map_or(0, |sriov| sriov.enabled.into())
    }

    pub fn address(&self) -> PciAddress {
        self.function.address
    }

    /// The device as the node's status shows it.
    pub fn describe(&self, plan: Option<String>, health: Health, health_message: Option<String>) -> Device {
        let endpoints = self.card.endpoints.iter().map(|endpoint| endpoint.address);
        let companions = endpoints.filter(|&address| address != self.address()).collect();
        let nodes: &[DeviceNode] = if self.present { &self.nodes } else { &[] };
        Device {
            node_name: None,
            address: self.address(),
            ids: self.function.ids,
            model: self.function.model(),
            serial: self.serial.clone(),
            uuid: None,
            board_serial: None,
            driver_version: None,
            driver: if self.present { self.function.driver.clone() } else { None },
            device_nodes: nodes.iter().map(|node| node.path.clone()).collect(),
            slot: self.slot.clone(),
            link: if self.present { self.link.clone() } else { None },
            sriov: self.sriov,
            upstream: self.card.bridges().rev().collect(),
            companions,
            virtual_functions: Vec::new(),
            firmware: Default::default(),
            firmware_message: None,
            plan,
            health,
            health_message,
            testable: self.function.is_testable(),
            running_test: None,
            last_test: None,
        }
    }
}

/// The PCIe link of a function. Pass the card's edge, since a GPU behind its own switch reports an internal link.
/// Reading the link wakes the function.
pub fn link(host: &dyn Host, address: PciAddress) -> Option<Link> {
    let file = |name| host.read(&attribute(address, name)).ok();
    // A function that reads all ones claims 63 lanes, and an integrated one none.
    let width = |name| file(name)?.parse().ok().filter(|lanes| (1..=32).contains(lanes));
    let speed = file("current_link_speed").filter(|speed| speed != "Unknown");
    Some(Link {
        speed: speed.map(|speed| speed.trim_end_matches(" PCIe").to_owned()),
        width: width("current_link_width")?,
        max_width: width("max_link_width"),
    })
}

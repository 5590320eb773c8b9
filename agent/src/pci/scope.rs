//! How each type of reset would be done on this platform, what it would take down, or why it is refused.

use std::{collections::BTreeSet, io};

use defib_common::{
    PciAddress,
    resources::{RecoveryType, RepairOption, StateReason},
    text::listed,
};
use serde::{Deserialize, Serialize};

use super::{DeviceInfo, Function, Method, Slot, Tree, config, peers, virtual_machine};
use crate::{
    host::{Host, LOCKDOWN, attribute},
    vendor,
};

/// How a reset would be made, and what it would take down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    pub method: Method,
    /// The endpoints that go down, VFs among them. Bridges are left out, since no workload runs on them.
    pub affected: Vec<PciAddress>,
    /// The affected GPUs that go down over a fabric, not through the PCI tree.
    #[serde(default)]
    pub peers: Vec<PciAddress>,
}

impl Scope {
    pub fn new(method: Method, affected: Vec<PciAddress>) -> Self {
        Self { method, affected, peers: Vec::new() }
    }
}

/// Whether a sleeping device or port may be woken to read its config space.
#[derive(Clone, Copy, PartialEq)]
pub enum Waking {
    Allowed,
    Forbidden,
}

/// What bears on a reset besides the hardware.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub waking: Waking,
    /// The systemd units that will be stopped for the reset.
    pub paused: &'a [String],
    pub allow_virtual_slots: bool,
    /// The vendor's program is installed, but does not find the GPU.
    pub without_vendor_tool: bool,
}

impl Conditions<'_> {
    pub fn new(waking: Waking) -> Self {
        Self { waking, paused: &[], allow_virtual_slots: false, without_vendor_tool: false }
    }
}

/// The resets that need no firmware tool, each possible or refused.
pub fn options(host: &dyn Host, tree: &Tree, device: &DeviceInfo, waking: Waking) -> Vec<RepairOption> {
    let option = |kind| match scope(host, tree, device, kind, Conditions::new(waking)) {
        Ok(Scope { method, affected, .. }) => RepairOption::possible(kind, method.to_string(), affected),
        Err(why) => RepairOption::refused(kind, StateReason::Refused.because(why)),
    };
    [RecoveryType::Rebind, RecoveryType::Flr, RecoveryType::Sbr, RecoveryType::Slot].map(option).into()
}

/// The scope of a reset of this `kind`, with any peers on a fabric, or the reason why the reset is refused.
pub fn scope(
    host: &dyn Host,
    tree: &Tree,
    device: &DeviceInfo,
    kind: RecoveryType,
    conditions: Conditions<'_>,
) -> Result<Scope, String> {
    if device.function.is_fabric_switch() {
        return Err("every GPU's links run through this switch, and only a restart of the host sets it up again".into());
    }
    let vendor = vendor::of(&device.function.ids);
    if let Some(obstacle) = tree.get(device.address()).and_then(|function| vendor?.reset_obstacle(host, function)) {
        return Err(obstacle);
    }
    let scope = within_tree(host, tree, device, kind, conditions)?;
    match vendor.and_then(|vendor| vendor.peers(host, tree, device, conditions.paused)) {
        Some(peers) => peers::widen(host, tree, scope, peers, conditions.waking),
        None => Ok(scope),
    }
}

/// The scope as far as the PCI tree shows it, without peers on a fabric.
fn within_tree(
    host: &dyn Host,
    tree: &Tree,
    device: &DeviceInfo,
    kind: RecoveryType,
    conditions: Conditions<'_>,
) -> Result<Scope, String> {
    let address = device.address();
    let present = tree.get(address).filter(|function| function.ids == device.function.ids);
    let may_read = conditions.waking == Waking::Allowed || Function::is_awake(host, address);
    let answers = present.is_some() && (!may_read || config::answers(host, address).unwrap_or(true));
    let is_intact = answers && (!may_read || config::is_configured(host, address).unwrap_or(true));
    let target = ResetTarget { host, tree, device, conditions, answers, is_intact };
    match kind {
        RecoveryType::Rebind | RecoveryType::Flr | RecoveryType::Amc if !answers => {
            Err("the device does not answer on the bus".into())
        }
        RecoveryType::Rebind | RecoveryType::Flr if !is_intact => {
            Err("an earlier reset wiped the device's config space, which only sbr or slot sets up again".into())
        }
        RecoveryType::Rebind if device.last_driver.is_none() => Err("the device has had no driver".into()),
        RecoveryType::Rebind => Ok(target.function_alone(Method::Rebind)),
        RecoveryType::Flr => target.function_level(),
        RecoveryType::Sbr => target.secondary_bus(),
        RecoveryType::Slot => target.slot(),
        RecoveryType::Amc
            if present.is_some_and(|function| function.driver.is_none() || function.is_passed_through()) =>
        {
            Err("the AMC is reached through the card's own driver, which is not bound".into())
        }
        RecoveryType::Amc => target.whole_card().map(|(port, affected)| Scope::new(Method::Amc { port }, affected)),
        _ => Err("this version of defib cannot do it".into()),
    }
}

/// The device to be reset, with what is known of its surroundings.
struct ResetTarget<'a> {
    host: &'a dyn Host,
    tree: &'a Tree,
    device: &'a DeviceInfo,
    conditions: Conditions<'a>,
    /// Whether the device is in the tree and answers on the bus. A device that may not be woken is assumed to answer.
    answers: bool,
    /// Whether the device's config space is worth saving across a reset.
    is_intact: bool,
}

impl ResetTarget<'_> {
    /// A scope of the device and its VFs.
    fn function_alone(&self, method: Method) -> Scope {
        let vfs = self.tree.virtual_functions(self.device.address()).map(|vf| vf.address);
        Scope::new(method, [self.device.address()].into_iter().chain(vfs).collect())
    }

    fn reset_methods(&self) -> Option<Vec<String>> {
        let methods = self.host.read(&attribute(self.device.address(), "reset_method")).ok()?;
        Some(methods.split_whitespace().map(String::from).collect())
    }

    fn function_level(&self) -> Result<Scope, String> {
        let function = self.tree.get(self.device.address());
        let vendor_reset = function.and_then(|function| vendor::of(&function.ids)?.vendor_reset(self.host, function));
        if let Some(method) = vendor_reset
            && !self.conditions.without_vendor_tool
        {
            return Ok(self.function_alone(method));
        }
        let mut methods = self.reset_methods().unwrap_or_default().into_iter();
        let method = methods.find(|method| matches!(method.as_str(), "flr" | "af_flr"));
        Ok(self.function_alone(Method::Function { method: method.ok_or("its reset_method file offers no FLR")? }))
    }

    /// The port above the card and the endpoints below that port. Fails if one of them is not the card's.
    fn whole_card(&self) -> Result<(PciAddress, Vec<PciAddress>), String> {
        let card = &self.device.card;
        let &port = card.ports.first().ok_or("the device is on a root bus, so there is no port above it to reset")?;
        self.check_port(port, card.edge)?;
        Ok((port, self.card_below(port, || format!("port {port} also leads to"))?))
    }

    fn secondary_bus(&self) -> Result<Scope, String> {
        let (port, affected) = self.whole_card()?;
        let forbids_bus_reset = |endpoint: &Function| {
            vendor::of(&endpoint.ids).is_some_and(|vendor| vendor.forbids_bus_reset(&endpoint.ids))
        };
        if self.device.card.endpoints.iter().any(forbids_bus_reset) {
            return Err("the kernel forbids a bus reset of this model".into());
        }
        let method = if !self.host.exists(&attribute(port, "reset_subordinate")) {
            self.without_reset_subordinate(port)?
        } else if self.is_intact {
            Method::Subordinate { port }
        } else {
            Method::Reenumerate { port, by_hand: false }
        };
        Ok(Scope::new(method, affected))
    }

    /// How to reset the bus on a kernel that gives ports no `reset_subordinate` file.
    fn without_reset_subordinate(&self, port: PciAddress) -> Result<Method, String> {
        let address = self.device.address();
        let parent = self.device.function.parent;
        // The kernel offers its own bus reset to a function that is alone on its bus, unless a quirk forbids it.
        let is_alone = !self
            .tree
            .functions()
            .any(|other| other.parent == parent && other.address != address && other.physical.is_none());
        let is_offered = self.reset_methods().map(|methods| methods.iter().any(|method| method == "bus"));
        if self.answers && is_alone && is_offered == Some(false) {
            return Err("its reset_method file does not allow a bus reset".into());
        }
        if self.is_intact && is_offered == Some(true) && is_alone && parent == Some(port) {
            return Ok(Method::Function { method: "bus".into() });
        }
        if self.host.read(LOCKDOWN).is_ok_and(|modes| !modes.contains("[none]")) {
            return Err("this kernel has no reset_subordinate, and its lockdown forbids a reset by hand".into());
        }
        Ok(Method::Reenumerate { port, by_hand: true })
    }

    fn slot(&self) -> Result<Scope, String> {
        let card = &self.device.card;
        // A slot on the card's own switch would not power the card, so the search starts at its edge.
        let occupants = [card.edge].into_iter().chain(card.ports.iter().copied());
        let mut slots = occupants
            .zip(&card.ports)
            .filter_map(|(occupant, &port)| Some((self.tree.slot_of(occupant)?, occupant, port)));
        let (Slot { name, .. }, occupant, port) = slots.next().ok_or("the card is not in a hot-plug slot")?;
        self.check_port(port, occupant)?;
        let affected = self.card_below(port, || format!("slot {name} also powers"))?;
        if !self.host.exists(&Slot::file(name, "power")) {
            return Err(format!("no hot-plug driver controls slot {name}"));
        }
        if !self.conditions.allow_virtual_slots && virtual_machine::is_emulated(self.host, self.tree.get(port)) {
            return Err(format!(
                "slot {name} is a hypervisor's, and switching it off would unplug the card from this virtual machine; \
                 if yours plugs it in again, give the agent --allow-virtual-slots"
            ));
        }
        if self.conditions.waking == Waking::Forbidden && !Function::is_awake(self.host, port) {
            return Err(format!("port {port} is asleep, and was not woken to ask whether slot {name} can cut power"));
        }
        match config::has_power_controller(self.host, port) {
            Ok(true) => {}
            Ok(false) => return Err(format!("slot {name} has no power controller")),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(format!("only root can read whether slot {name} can cut power"));
            }
            Err(error) => return Err(format!("cannot read the capabilities of port {port}: {error}")),
        }
        if !self.answers && self.host.read(&Slot::file(name, "adapter")).is_ok_and(|present| present == "0") {
            return Err(format!("slot {name} is empty"));
        }
        Ok(Scope::new(Method::Slot { name: name.clone(), port }, affected))
    }

    /// Fails unless `port` still leads to the bus of `occupant`. The port may be remembered from before the card left,
    /// and buses may have been renumbered since.
    fn check_port(&self, port: PciAddress, occupant: PciAddress) -> Result<(), String> {
        let bus = self.tree.get(port).and_then(|bridge| bridge.secondary_bus.as_ref());
        if bus == Some(&occupant.bus()) { Ok(()) } else { Err(format!("the card's port {port} is gone too")) }
    }

    /// The card's endpoints, provided that there are no others below `port`. `refusal_prefix` begins the error that
    /// names the others.
    fn card_below(&self, port: PciAddress, refusal_prefix: impl Fn() -> String) -> Result<Vec<PciAddress>, String> {
        let card = &self.device.card;
        let endpoints = self.tree.below(port).filter(|function| !function.is_bridge());
        let (card_functions, bystanders): (Vec<_>, Vec<_>) = endpoints.partition(|function| card.has(function));
        let physical_bystanders = bystanders.iter().filter(|other| other.physical.is_none());
        if !bystanders.is_empty() {
            let names = listed(physical_bystanders.map(|other| format!("{} ({})", other.address, other.kind())));
            return Err(format!("{} {names}", refusal_prefix()));
        }
        let affected: BTreeSet<_> =
            card_functions.into_iter().chain(&card.endpoints).map(|function| function.address).collect();
        Ok(affected.into_iter().collect())
    }
}

//! One look at a host, with no daemon, no state and no writes.

use std::sync::Arc;

use defib_common::{
    PciAddress,
    gate::{self, Node},
    resources::{Device, GPURecoveryPlan, Health, RepairOption},
};
use serde::Serialize;

use crate::{
    detect::{self, Depth, Fault, Listener, Observation, Role, Signal, Signatures},
    host::Host,
    link::standalone::this_node,
    pci::{self, DeviceInfo, Function, Tree, Waking},
    vendor::{self, GpuStates},
};

pub struct Scan {
    pub devices: Vec<Scanned>,
    /// Every function that shares a root port with one of the devices.
    pub branches: Vec<Branch>,
    /// What could not be looked at.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Scanned {
    #[serde(flatten)]
    pub device: Device,
    pub options: Vec<RepairOption>,
}

pub struct Branch {
    pub address: PciAddress,
    pub parent: Option<PciAddress>,
    pub kind: &'static str,
    pub model: String,
    pub driver: Option<String>,
    /// For a port, the slot that it leads to.
    pub slot: Option<String>,
}

pub fn scan(host: Arc<dyn Host>, plans: &[GPURecoveryPlan], signatures: Signatures) -> anyhow::Result<Scan> {
    let tree = Tree::read(&*host).map_err(|error| anyhow::anyhow!("cannot read the PCI tree: {error}"))?;
    let mut listener = Listener::open(host.clone(), None, None, Some(Arc::new(signatures)))?;
    let backlog = listener.catch_up();
    let [log, _] = listener.health();
    let node: Node = this_node(&nix::unistd::gethostname()?.to_string_lossy(), String::new());
    let policies = gate::policies(plans, &node);

    let is_own_fault = |heard: &Observation| matches!(heard, Observation::Signal(signal) if signal.fault.is_some() && !signal.flags.is_secondary);
    let has_culprit = backlog.iter().any(is_own_fault);
    let unnamed = backlog.iter().find_map(|heard| match heard {
        Observation::UnnamedGpuFault { fault, is_secondary } if !(*is_secondary && has_culprit) => Some(fault),
        _ => None,
    });

    let (mut devices, mut card_bridges) = (Vec::new(), Vec::new());
    for function in tree.functions() {
        let plan = policies.iter().find(|named| function.is_covered_by(&named.policy)).map(|named| named.plan.clone());
        if plan.is_none() && !function.is_always_managed() {
            continue;
        }
        let info = DeviceInfo::survey(&*host, &tree, function, None);
        let standing = detect::still_standing(&backlog, &info);
        let logged = standing
            .iter()
            .copied()
            .filter(|signal| !(signal.flags.is_secondary && has_culprit))
            .filter_map(Signal::as_fault);
        let probed = detect::probe(&*host, function, Depth::Thorough);
        let named = unnamed.and_then(|fault| {
            let finding = vendor::of(&function.ids)?.needs_reset(&*host, function, &GpuStates::new())?;
            Some(Fault { text: finding.into_text(), ..fault.clone() })
        });
        let host_failure = standing.iter().rfind(|signal| matches!(signal.flags.role, Some(Role::HostFailure(_))));
        let worst = logged.chain(probed.iter().flatten().cloned()).chain(named).rev().max_by_key(|fault| fault.reason);
        let (health, message) = match (worst, probed, &log.error) {
            (Some(fault), ..) => (Health::Faulty, Some(format!("{}: {}", fault.reason, fault.text))),
            (None, Err(error), _) => (Health::Unknown, Some(format!("cannot be read: {error}"))),
            (None, Ok(_), Some(_)) => (Health::Unknown, Some("the kernel log was not read".into())),
            (None, Ok(_), None) => match host_failure {
                Some(signal) => (Health::Degraded, Some(format!("the host kept it from starting: {}", signal.text))),
                None => function.health_without_a_fault(),
            },
        };
        let options = pci::options(&*host, &tree, &info, Waking::Forbidden);
        card_bridges.extend(info.card.own_bridges.last());
        devices.push(Scanned { device: info.describe(plan, health, message), options });
    }

    let root = |address| tree.above(address).last().map_or(address, |port| port.address);
    let is_shown = |function: &&Function| {
        let own = function.physical.unwrap_or(function.address);
        devices.iter().any(|found| root(found.device.address) == root(own) || found.device.companions.contains(&own))
    };
    let branches = tree.functions().filter(is_shown).map(|function| branch(&tree, function, &card_bridges)).collect();
    let notes =
        log.error.map(|error| format!("cannot read the kernel log ({error}), so faults may be missed; run it as root"));
    Ok(Scan { devices, branches, notes: notes.into_iter().collect() })
}

/// `card_bridges` holds the upstream port of each card's own switch.
fn branch(tree: &Tree, function: &Function, card_bridges: &[PciAddress]) -> Branch {
    let mut children = tree.functions().filter(|child| child.parent == Some(function.address));
    let is_card_switch = function.is_bridge()
        && card_bridges.iter().any(|&edge| function.address == edge || function.parent == Some(edge));
    let parent = tree.above(function.address).next().map(|parent| parent.address);
    Branch {
        address: function.address,
        parent,
        kind: match (function.is_bridge(), parent) {
            _ if is_card_switch => "card's switch",
            (true, None) => "root port",
            (true, Some(_)) => "switch",
            (false, _) => function.kind(),
        },
        model: if function.is_bridge() { String::new() } else { function.model() },
        driver: function.driver.clone().filter(|_| !function.is_bridge()),
        slot: children.find_map(|child| Some(tree.slot_of(child.address)?.name.clone())),
    }
}

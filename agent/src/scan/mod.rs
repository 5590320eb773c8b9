//! Inspects a host's devices and its other parts once, with no daemon, no state and no writes.

mod health;

use std::sync::Arc;

use defib_common::{
    PciAddress,
    gate::{self, Node},
    resources::{Device, Expected, GPURecoveryPlan, Health, HealthFinding, RepairOption, Unwatched},
};
use serde::Serialize;

use self::health::HealthScan;
use crate::{
    detect::{
        self, Depth, Fault, Listener, Observation, Role, Signal, Signatures,
        sources::{Card, Context},
    },
    firmware::Access,
    host::Host,
    link::standalone::this_node,
    pci::{self, DeviceInfo, Function, Tree, Waking},
    secrets::Secrets,
    vendor::{self, GpuStates},
};

pub struct Scan {
    pub devices: Vec<ScannedDevice>,
    /// Every function that shares a root port with one of the devices.
    pub branches: Vec<TreeEntry>,
    /// What the health sources find wrong, with the cards and with the host's other parts.
    pub findings: Vec<HealthFinding>,
    /// Whether an agent would raise an event for anything that was found.
    pub needs_action: bool,
    /// The `health.expect` that describes this host.
    pub expected: Expected,
    pub unwatched: Vec<Unwatched>,
    /// Why faults in the kernel's log may have been missed.
    pub notes: Vec<String>,
}

/// A device that the scan found, with its repair options.
#[derive(Serialize)]
pub struct ScannedDevice {
    #[serde(flatten)]
    pub device: Device,
    pub options: Vec<RepairOption>,
}

/// One PCI function, as a line of the tree that the `defib` command draws.
pub struct TreeEntry {
    pub address: PciAddress,
    pub parent: Option<PciAddress>,
    pub kind: &'static str,
    pub model: String,
    pub driver: Option<String>,
    /// For a port, the slot that it leads to.
    pub slot: Option<String>,
}

/// `secrets` are for the BMC that a plan names.
pub fn scan(
    host: Arc<dyn Host>,
    plans: &[GPURecoveryPlan],
    signatures: Signatures,
    secrets: Option<Secrets>,
) -> anyhow::Result<Scan> {
    let tree = Tree::read(&*host).map_err(|error| anyhow::anyhow!("cannot read the PCI tree: {error}"))?;
    let mut listener = Listener::open(host.clone(), None, None, Some(Arc::new(signatures)))?;
    let backlog = listener.catch_up();
    let [kernel_log, _] = listener.health();
    let node: Node = this_node(&nix::unistd::gethostname()?.to_string_lossy(), String::new());
    let policies = gate::policies(plans, &node);

    // A secondary fault is taken for a side effect if the log also holds a primary one.
    let has_primary_fault = backlog.iter().any(|observation| match observation {
        Observation::Signal(signal) => signal.fault.is_some() && !signal.flags.is_secondary,
        _ => false,
    });
    let unnamed_fault = backlog.iter().find_map(|observation| match observation {
        Observation::UnnamedGpuFault { fault, is_secondary } if !(*is_secondary && has_primary_fault) => Some(fault),
        _ => None,
    });

    let mut devices = Vec::new();
    let mut cards = Vec::new();
    let mut card_bridges = Vec::new();
    for function in tree.functions() {
        let named = policies.iter().find(|named| function.is_covered_by(&named.policy));
        let plan = named.map(|named| named.plan.clone());
        if plan.is_none() && !function.is_always_managed() {
            continue;
        }
        let info = DeviceInfo::survey(&*host, &tree, function, None);
        let standing = detect::signals_since_driver_start(&backlog, &info);
        let logged = standing
            .iter()
            .copied()
            .filter(|signal| !(signal.flags.is_secondary && has_primary_fault))
            .filter_map(Signal::as_fault);
        let probed = detect::probe(&*host, function, Depth::Thorough);
        // A logged fault that names no GPU is put down to this GPU if its vendor's check says that it needs a reset.
        let attributed = unnamed_fault.and_then(|fault| {
            let finding = vendor::of(&function.ids)?.needs_reset(&*host, function, &GpuStates::new())?;
            Some(Fault { text: finding.into_text(), ..fault.clone() })
        });
        let host_failure = standing.iter().rfind(|signal| matches!(signal.flags.role, Some(Role::HostFailure(_))));
        let faults = logged.chain(probed.iter().flatten().cloned()).chain(attributed);
        // `max_by_key` takes the last of equals, so reversing makes the first of the worst faults win.
        let worst = faults.rev().max_by_key(|fault| fault.reason);
        let (health, message) = match (worst, probed, &kernel_log.error) {
            (Some(fault), ..) => (Health::Faulty, Some(format!("{}: {}", fault.reason, fault.text))),
            (None, Err(error), _) => (Health::Unknown, Some(format!("cannot be read: {error}"))),
            (None, Ok(_), Some(_)) => (Health::Unknown, Some("the kernel log was not read".into())),
            (None, Ok(_), None) => match host_failure {
                Some(signal) => (Health::Degraded, Some(format!("the host kept it from starting: {}", signal.text))),
                None => function.health_without_a_fault(),
            },
        };
        let options = pci::options(&*host, &tree, &info, Waking::Forbidden);
        if let Some(&upstream_port) = info.card.own_bridges.last() {
            card_bridges.push(upstream_port);
        }
        devices.push(ScannedDevice { device: info.describe(plan, health, message), options });
        let policy = named.map(|named| named.policy.clone()).unwrap_or_default();
        cards.push(Card { has_host_failure: host_failure.is_some(), ..Card::new(info, &policy) });
    }

    let host_plan = detect::host_plan(&policies, cards.iter().map(|card| &card.info.function));
    let host_policy = host_plan.map(|named| named.policy.clone()).unwrap_or_default();
    let access = secrets.map(|secrets| Access { secrets, node_name: node.name, is_simulated: false });
    let health = HealthScan::run(&*host, Context { cards, host_policy, access, ..Context::default() });
    for scanned in &mut devices {
        health.add_to(&mut scanned.device);
    }
    let needs_action =
        !health.faulty_parts().is_empty() || devices.iter().any(|scanned| scanned.device.health == Health::Faulty);

    let root_port = |address| tree.above(address).last().map_or(address, |port| port.address);
    let is_shown = |function: &&Function| {
        let physical = function.physical.unwrap_or(function.address);
        devices.iter().any(|found| {
            root_port(found.device.address) == root_port(physical) || found.device.companions.contains(&physical)
        })
    };
    let branches = tree.functions().filter(is_shown).map(|function| branch(&tree, function, &card_bridges)).collect();
    let notes = kernel_log
        .error
        .map(|error| format!("cannot read the kernel log ({error}), so faults may be missed; run it as root"));
    Ok(Scan {
        devices,
        branches,
        findings: health.findings(),
        needs_action,
        expected: health.expected(),
        unwatched: health.unwatched(),
        notes: notes.into_iter().collect(),
    })
}

/// `card_bridges` holds the upstream port of each card's own switch.
fn branch(tree: &Tree, function: &Function, card_bridges: &[PciAddress]) -> TreeEntry {
    let mut children = tree.functions().filter(|child| child.parent == Some(function.address));
    let is_card_switch = function.is_bridge()
        && card_bridges.iter().any(|&port| function.address == port || function.parent == Some(port));
    let parent = tree.above(function.address).next().map(|parent| parent.address);
    let kind = if !function.is_bridge() {
        function.kind()
    } else if is_card_switch {
        "card's switch"
    } else if parent.is_none() {
        "root port"
    } else {
        "switch"
    };
    TreeEntry {
        address: function.address,
        parent,
        kind,
        model: if function.is_bridge() { String::new() } else { function.model() },
        driver: if function.is_bridge() { None } else { function.driver.clone() },
        slot: children.find_map(|child| Some(tree.slot_of(child.address)?.name.clone())),
    }
}

//! What the journal holds of a running attempt: the intent, and all that must be put back.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::{
    PciAddress,
    resources::{Cause, EventId, Policy, RecoveryType, Step},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Baseline, DpuWork, DriverWork, job::Pending};
use crate::{
    firmware::{FlashPlan, Reading},
    host::{DeviceNode, Host, attribute, rshim::Findings},
    pci::{DeviceInfo, Function, Method, Scope, Tree, device_nodes},
    vendor::GpuStates,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub event_id: EventId,
    pub r#type: RecoveryType,
    pub scope: Scope,
    /// As it was at the grant, whatever becomes of the plan.
    pub policy: Policy,
    pub claimed: bool,
    /// How often the agent has started with this attempt unfinished.
    pub restarts: u32,
    /// The grant was for another boot, so it allows no more hardware writes, but for setting up partitions again.
    pub rebooted: bool,
    /// Whether a standalone agent began it, or one in a cluster. Absent if the agent did not record that.
    pub standalone: Option<bool>,
    pub progress: Progress,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Card(Box<CardWork>),
    Driver(Box<DriverWork>),
    Dpus(Box<DpuWork>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardWork {
    pub device: DeviceInfo,
    pub baseline: Baseline,
    pub flash: Option<FlashPlan>,
}

impl crate::grant::ClaimRecord for Record {
    fn is_claimed(&self) -> bool {
        self.claimed
    }
}

impl Record {
    /// Absent for work on the whole node.
    pub fn card(&self) -> Option<&CardWork> {
        if let Target::Card(work) = &self.target { Some(work) } else { None }
    }

    pub fn address(&self) -> Option<PciAddress> {
        self.card().map(|work| work.device.address())
    }

    pub fn restarts_host(&self) -> bool {
        matches!(self.scope.method, Method::Restart { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub step: Step,
    pub stopped_services: Vec<String>,
    pub owes_resume_hook: bool,
    /// Physical functions first.
    pub saved: Vec<Saved>,
    /// The nodes of the affected functions. A process may hold one long after sysfs has forgotten it.
    pub nodes: Vec<DeviceNode>,
    /// Settled just before the first write, since a card that stops answering needs another way to the same reset.
    pub method: Option<Method>,
    /// The devices whose faults count besides the card's own. They are settled with the method.
    #[serde(default)]
    pub peers: Vec<PciAddress>,
    /// Hardware may have been written to.
    pub committed: bool,
    /// The reset has certainly happened. Only then can the attempt succeed.
    pub reset_done: bool,
    /// From here on a fault is no side effect of the reset, but proof that it failed.
    pub listening: bool,
    /// How many of the files that were due have certainly been flashed.
    #[serde(default)]
    pub flashed: usize,
    pub pending: Option<Pending>,
    pub restart_asked_at: Option<Timestamp>,
    /// It only waits for what goes on without the agent, which may therefore stop.
    #[serde(default)]
    pub can_be_left: bool,
    /// Why the hardware's part failed. A restarted agent must not try that part again.
    pub failure: Option<Cause>,
    /// The card's firmware, once it has been proven.
    pub after: Option<Reading>,
    /// When the wait for a driver's pod, a token or a Node began.
    pub waiting_since: Option<Timestamp>,
    /// The BlueFields whose install has finished cleanly.
    #[serde(default)]
    pub installed: BTreeMap<PciAddress, Findings>,
    /// The links and partitions that the host's GPUs had.
    #[serde(default)]
    pub gpu_states: GpuStates,
    /// The GPUs whose persistence mode must be switched on again.
    #[serde(default)]
    pub persistence_off: BTreeSet<PciAddress>,
    /// How the host was restarted, where that was less than the type promises.
    pub restart_note: Option<String>,
}

impl Progress {
    /// `saved` comes from an earlier attempt that could not put everything back, and is otherwise empty.
    pub fn new(saved: Vec<Saved>) -> Self {
        Self {
            step: Step::Pause,
            stopped_services: Vec::new(),
            owes_resume_hook: false,
            saved,
            nodes: Vec::new(),
            method: None,
            peers: Vec::new(),
            committed: false,
            reset_done: false,
            listening: false,
            flashed: 0,
            pending: None,
            restart_asked_at: None,
            can_be_left: false,
            failure: None,
            after: None,
            waiting_since: None,
            installed: BTreeMap::new(),
            gpu_states: GpuStates::new(),
            persistence_off: BTreeSet::new(),
            restart_note: None,
        }
    }
}

/// One function as it was before the repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    pub function: Function,
    pub driver_override: Option<String>,
    pub reset_methods: Option<String>,
    pub enabled_vfs: u16,
    pub vf_autoprobe: Option<String>,
    pub nodes: Vec<String>,
}

pub fn driver_override(host: &dyn Host, address: PciAddress) -> Option<String> {
    host.read(&attribute(address, "driver_override")).ok().filter(|name| !name.is_empty() && name != "(null)")
}

impl Saved {
    pub(super) fn gather(host: &dyn Host, record: &Record) -> Result<Vec<Self>, String> {
        let tree = Tree::read(host).map_err(|error| format!("cannot read the PCI tree: {error}"))?;
        let device = record.card().map(|work| &work.device);
        let remembered = |address| device?.card.endpoints.iter().find(|endpoint| endpoint.address == address);
        let functions = record.scope.affected.iter().filter_map(|&address| tree.get(address).or(remembered(address)));
        let mut saved: Vec<_> = functions.map(|function| Self::of(host, &tree, function)).collect();
        if let Some(device) = device
            && let Some(target) = saved.iter_mut().find(|saved| saved.function.address == device.address())
        {
            // The fault may have cost the device its driver and its VFs already.
            target.function.driver = target.function.driver.take().or(device.last_driver.clone());
            if tree.get(device.address()).is_none() {
                target.enabled_vfs = device.sriov.map_or(0, |sriov| sriov.enabled);
            }
            if target.function.is_passed_through() && target.driver_override.is_none() {
                target.driver_override = target.function.driver.clone();
            }
        }
        // What an earlier attempt could not put back must still be restored, though this attempt may reach further or less far.
        let is_affected = |earlier: &&Self| {
            record.scope.affected.contains(&earlier.function.physical.unwrap_or(earlier.function.address))
        };
        let mut saved = Self::merge(record.progress.saved.iter().filter(is_affected).cloned().collect(), saved);
        saved.sort_by_key(|saved| saved.function.physical.is_some());
        Ok(saved)
    }

    /// Of two records of one function, the earlier is the one from before the fault.
    pub fn merge(mut earlier: Vec<Self>, mut later: Vec<Self>) -> Vec<Self> {
        later.retain(|new| earlier.iter().all(|old| old.function.address != new.function.address));
        earlier.extend(later);
        earlier
    }

    fn of(host: &dyn Host, tree: &Tree, function: &Function) -> Self {
        let file = |name| host.read(&attribute(function.address, name)).ok();
        Self {
            function: function.clone(),
            driver_override: driver_override(host, function.address),
            reset_methods: file("reset_method"),
            enabled_vfs: tree.virtual_functions(function.address).count() as u16,
            vf_autoprobe: file("sriov_drivers_autoprobe"),
            nodes: device_nodes(host, function).unwrap_or_default().into_iter().map(|node| node.path).collect(),
        }
    }
}

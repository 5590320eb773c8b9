//! What the journal holds of a running attempt: the intent, and all that must be put back.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use defib_common::{
    PciAddress,
    resources::{CardIdentity, Cause, EventId, Policy, RecoveryType, Step, TestResult},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DpuWork, DriverWork};
use crate::{
    firmware::{FlashPlan, Reading},
    grant::ClaimRecord,
    host::{DeviceNode, rshim::Findings},
    pci::{Baseline, DeviceInfo, Function, Method, Scope},
    vendor::GpuStates,
};

/// The running attempt, with all that a restarted agent needs to go on with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub event_id: EventId,
    pub r#type: RecoveryType,
    pub scope: Scope,
    /// The plan's policy as it was at the grant, whatever becomes of the plan.
    pub policy: Policy,
    /// Whether the agent has claimed the grant, which it must do before any hardware write.
    pub claimed: bool,
    /// How often the agent has started with this attempt unfinished.
    pub restarts: u32,
    /// The grant was for another boot, so it allows no more hardware writes, except to set up partitions again.
    pub rebooted: bool,
    /// Whether a standalone agent began the attempt, as against one in a cluster. Absent if the agent did not record
    /// that.
    pub standalone: Option<bool>,
    pub progress: Progress,
    pub target: Target,
}

/// What an attempt works on: one card, the node's driver, the node's BlueFields, or the machine as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Card(Box<CardWork>),
    Driver(Box<DriverWork>),
    Dpus(Box<DpuWork>),
    Machine,
}

/// The card that an attempt resets or flashes, and the healthy state that it must come back to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardWork {
    pub device: DeviceInfo,
    pub baseline: Baseline,
    pub flash: Option<FlashPlan>,
    /// Present if this is the first attempt to touch a faulty card, which must save the card's evidence before it does.
    #[serde(default, rename = "evidenceOf")]
    pub capture_before_reset: Option<CardIdentity>,
}

impl Record {
    /// The card that the attempt works on. Absent for work on the whole node.
    pub fn card(&self) -> Option<&CardWork> {
        if let Target::Card(work) = &self.target { Some(work) } else { None }
    }

    pub fn address(&self) -> Option<PciAddress> {
        self.card().map(|work| work.device.address())
    }

    /// How long a step may take unless it sets its own limit, as a flash or a wait does.
    pub fn step_limit(&self) -> Duration {
        Duration::from_secs(self.policy.timeouts.reset_seconds.into())
    }

    /// The reset method that `confirm_scope` has settled on, or until then the one that was granted.
    pub fn method(&self) -> &Method {
        self.progress.method.as_ref().unwrap_or(&self.scope.method)
    }

    /// Whether the attempt is a card's reboot or power cycle. It is false for a DPU install, though that restarts the
    /// host too.
    pub fn restarts_host(&self) -> bool {
        matches!(self.scope.method, Method::Restart { .. })
    }
}

impl ClaimRecord for Record {
    fn is_claimed(&self) -> bool {
        self.claimed
    }
}

/// How far an attempt has come, and what it must undo.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub step: Step,
    pub stopped_services: Vec<String>,
    /// The pause hook may have run, so the resume hook must.
    pub owes_resume_hook: bool,
    /// The functions as they were before the repair, physical functions first.
    pub saved: Vec<Saved>,
    /// The device nodes of the affected functions. A process may hold one long after sysfs has forgotten it.
    pub nodes: Vec<DeviceNode>,
    /// How the reset is made. The method is settled just before the first write, since a card that stops answering
    /// needs another way to the same reset.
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
    /// The attempt only waits for something that goes on without the agent, so the agent may stop.
    #[serde(default)]
    pub can_be_left: bool,
    /// Why the hardware's part failed. A restarted agent must not try that part again.
    pub failure: Option<Cause>,
    /// The journal's last save was lost, and may have been the one that began a flash or an install.
    #[serde(default)]
    pub has_lost_save: bool,
    /// The card's firmware, once it has been proven.
    pub after: Option<Reading>,
    /// When the wait for a driver's pod, a token, a Node or the node's replacement began.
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
    /// The results of the tests under load that have ended.
    #[serde(default)]
    pub tests: Vec<(PciAddress, TestResult)>,
    /// How often the tests have been begun.
    #[serde(default)]
    pub test_starts: u32,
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
            has_lost_save: false,
            after: None,
            waiting_since: None,
            installed: BTreeMap::new(),
            gpu_states: GpuStates::new(),
            persistence_off: BTreeSet::new(),
            restart_note: None,
            tests: Vec::new(),
            test_starts: 0,
        }
    }
}

/// One function as it was before the repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    pub function: Function,
    pub driver_override: Option<String>,
    /// The content of the function's `reset_method` file.
    pub reset_methods: Option<String>,
    pub enabled_vfs: u16,
    /// The content of the function's `sriov_drivers_autoprobe` file.
    pub vf_autoprobe: Option<String>,
    /// The paths of the function's device nodes.
    pub nodes: Vec<String>,
}

impl Saved {
    /// Joins two lists. Of two records of one function the earlier is kept, since it is the one from before the fault.
    pub fn merge(mut earlier: Vec<Self>, mut later: Vec<Self>) -> Vec<Self> {
        later.retain(|new| earlier.iter().all(|old| old.function.address != new.function.address));
        earlier.extend(later);
        earlier
    }
}

/// A tool or a BMC task that goes on without the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    /// `Flash` or `Reset`.
    pub step: Step,
    /// What the tool or the task is doing, as messages show it.
    pub doing: String,
    pub started_at: Timestamp,
    pub handle: Handle,
}

/// How a restarted agent finds a running program or a BMC's task again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Handle {
    Job {
        name: String,
        program: String,
        #[serde(flatten)]
        proof: Proof,
    },
    /// A BMC's Redfish task. `secret` names the secret with the BMC's login. `path` is absent until the BMC has
    /// answered.
    Task { secret: String, path: Option<String> },
}

/// What a program must print, besides exiting with 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// The output must contain one of these, if there are any.
    pub success: Vec<String>,
    /// The output must contain all of these.
    #[serde(default)]
    pub confirmations: Vec<String>,
}

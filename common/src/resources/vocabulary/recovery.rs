//! The enums of events, and of the plans, approvals and requests that steer them.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::vocabulary;

vocabulary! {
    /// A way to repair, ordered from the lightest to the heaviest.
    RecoveryType, "kebab-case" {
        Rebind,
        Flr,
        Sbr,
        Slot,
        Amc,
        Reflash,
        Reboot,
        Powercycle,
        /// The node is handed over to whatever replaces the site's machines.
        ReplaceNode,
        // Only a rollout orders the types from here on.
        FirmwareUpdate,
        DriverUpgrade,
        DpuInstall,
    }
}

impl RecoveryType {
    pub const RESETS: &[Self] = &[Self::Rebind, Self::Flr, Self::Sbr, Self::Slot, Self::Amc];

    /// The types that a person can ask for.
    pub fn repairs() -> Vec<Self> {
        let is_rollout_work =
            |kind: Self| matches!(kind, Self::FirmwareUpdate | Self::DriverUpgrade | Self::DpuInstall);
        Self::KNOWN.iter().copied().filter(|&kind| !is_rollout_work(kind)).collect()
    }

    /// The types that an approval can select. A firmware update never waits for an approval.
    pub fn selectable() -> Vec<Self> {
        Self::KNOWN.iter().copied().filter(|&kind| kind != Self::FirmwareUpdate).collect()
    }

    pub fn is_reset(self) -> bool {
        Self::RESETS.contains(&self)
    }

    pub fn restarts_host(self) -> bool {
        matches!(self, Self::Reboot | Self::Powercycle)
    }

    /// Whether the work ends every process of the host, so that all of the node must be drained first.
    pub fn takes_host_down(self) -> bool {
        self.restarts_host() || self == Self::ReplaceNode
    }
}

/// The schema of a type that a person can ask for.
pub(in crate::resources) fn any_type(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "enum": RecoveryType::repairs() })
}

pub(in crate::resources) fn selectable_type(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "enum": RecoveryType::selectable() })
}

pub(in crate::resources) fn reset_type(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "enum": RecoveryType::RESETS })
}

pub(in crate::resources) fn type_list(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "array", "maxItems": RecoveryType::repairs().len(), "items": any_type(generator) })
}

vocabulary! {
    EventState, "kebab-case" {
        WaitingApproval,
        MissingFirmware,
        Blocked,
        Draining,
        InProgress,
        Succeeded,
        Failed,
        /// The card is being returned to its vendor, and stays fenced until a new one is verified.
        AwaitingPart,
        Cancelled,
    }
}

impl EventState {
    /// A failed event stays open: its card is still faulty, and an approval that names it starts another attempt.
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Succeeded | Self::Cancelled)
    }

    /// Completes a sentence that begins with the event.
    pub fn as_predicate(self) -> &'static str {
        match self {
            Self::WaitingApproval => "is waiting for approval",
            Self::MissingFirmware => "is waiting for firmware",
            Self::Blocked => "is blocked",
            Self::Draining => "is waiting for the drain",
            Self::InProgress => "is in progress",
            Self::Succeeded => "has succeeded",
            Self::Failed => "has failed",
            Self::AwaitingPart => "is waiting for a new card",
            Self::Cancelled => "was cancelled",
            Self::Unknown => "is in a state that this version does not know",
        }
    }
}

vocabulary! {
    /// Why an event was raised, from the mildest to the gravest.
    EventReason, "kebab-case" {
        FirmwareUpdate,
        DriverUpgrade,
        DpuInstall,
        Requested,
        /// Something outside defib, such as a job's prolog or an alert, has said that the card is faulty.
        Reported,
        /// The card has failed a test under load.
        TestFailed,
        PciError,
        /// A driver has reported a hardware or firmware error that no other reason describes.
        DeviceError,
        MemoryError,
        GpuWedged,
        GpuLost,
        SurvivabilityMode,
        // The reasons from here on concern no one card.
        PortFault,
        HostFault,
        MissingHardware,
        JournalDamaged,
    }
}

impl EventReason {
    pub fn is_fault(self) -> bool {
        match self {
            Self::FirmwareUpdate | Self::DriverUpgrade | Self::DpuInstall | Self::Requested => false,
            Self::Reported
            | Self::TestFailed
            | Self::PciError
            | Self::DeviceError
            | Self::MemoryError
            | Self::GpuWedged
            | Self::GpuLost
            | Self::SurvivabilityMode
            | Self::PortFault
            | Self::HostFault
            | Self::MissingHardware
            | Self::JournalDamaged
            | Self::Unknown => true,
        }
    }
}

vocabulary! {
    /// Why an event is in its state.
    StateReason, "PascalCase" {
        // Waiting for an approval.
        NeedsApproval,
        NeedsEventApproval,
        NeedsReplacement,
        /// A person must look at the part: no reset can cure it, or the plan only quarantines it.
        NeedsInspection,
        EscalationNeedsApproval,
        NoPlan,
        OutsideWindow,
        TooManyFaults,
        // Blocked.
        NoFirmware,
        Preparing,
        Refused,
        OnHold,
        Suspended,
        NodeBusy,
        BudgetFull,
        NodeGone,
        /// The node's agent has stopped reporting.
        AgentSilent,
        /// An autoscaler, a remediator or an upgrader is taking the node down.
        OtherController,
        /// The drain waits for a pod that cannot be killed, which takes a restart of the host.
        PodStuck,
        AwaitingGate,
        DriverRecovering,
        DetectorDown,
        Rechecking,
        DeviceHeld,
        DryRun,
        AwaitingPart,
        JournalDamaged,
        JournalUnwritable,
        // Under way.
        /// The node or card is closed to new work, and its jobs are left to end.
        AwaitingIdle,
        Draining,
        Repairing,
        // Failed.
        DrainTimeout,
        DrainFailed,
        PauseFailed,
        ResetFailed,
        FlashFailed,
        RebootFailed,
        /// The node was handed over, and nothing has replaced it.
        ReplaceFailed,
        DriverFailed,
        NetworkFailed,
        JoinFailed,
        VerificationFailed,
        /// A test that the plan requires could not run, which says nothing of the card.
        NotTested,
        ResumeFailed,
        Interrupted,
        Overdue,
        // Over.
        /// The node was drained, and its agent did not claim the grant. The attempt is made again.
        AgentLate,
        Withdrawn,
        Verified,
        Dismissed,
        Replaced,
        Recovered,
        Superseded,
    }
}

vocabulary! {
    /// The part of a repair that is running, in order.
    Step, "kebab-case" {
        Pause,
        CheckHolders,
        Flash,
        Reboot,
        Unbind,
        Reset,
        Wait,
        Rebind,
        /// The gate replaces the driver's pod when it sees this step.
        Reload,
        Network,
        Verify,
        Join,
        Test,
        Validate,
        Resume,
        /// The gate asks for the node's replacement when it sees this step.
        HandOver,
    }
}

vocabulary! {
    AttemptResult, "kebab-case" {
        Succeeded,
        Failed,
        /// The attempt stopped before any hardware write, and does not spend its approval.
        Withdrawn,
    }
}

vocabulary! {
    Health, "kebab-case" {
        Healthy,
        Degraded,
        Faulty,
    }
}

vocabulary! {
    /// What the gate tells the agent to do about one event.
    Verdict, "kebab-case" {
        /// No approval covers the event.
        Wait,
        /// The repair is approved, but may not start yet.
        Block,
        Drain,
        /// The drain failed, and the attempt with it.
        Abandon,
        Grant,
        /// The grant was claimed, but its approval no longer stands: stop, unless hardware has been written to.
        Stop,
    }
}

vocabulary! {
    /// What becomes of processes that still hold a device after the drain.
    HolderPolicy, "kebab-case" {
        Wait,
        Terminate,
    }
}

vocabulary! {
    DrainScope, "kebab-case" {
        Node,
        Accelerators,
        Device,
    }
}

vocabulary! {
    /// When a drain may begin to evict.
    DrainWhen, "kebab-case" {
        Now,
        Idle,
    }
}

vocabulary! {
    RequestAction, "kebab-case" {
        Repair,
        Dismiss,
        Replaced,
        Hold,
        Inject,
        Fault,
        Test,
        Rma,
    }
}

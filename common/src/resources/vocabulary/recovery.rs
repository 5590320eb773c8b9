//! The enums of the resources.
//!
//! Each enum is a plain string in the schema, and has an `Unknown` variant for any other value: one value from a newer
//! release must not make a whole object invalid. A field that people write lists the allowed values in its own schema.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident, $case:literal { $($(#[$variant_meta:meta])* $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[derive(strum::Display, strum::IntoStaticStr)]
        #[serde(rename_all = $case)]
        #[strum(serialize_all = $case)]
        #[schemars(with = "String", description = "")]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
            #[serde(other)]
            Unknown,
        }

        impl $name {
            /// Every value but `Unknown`.
            pub const KNOWN: &[Self] = &[$(Self::$variant),*];
        }
    };
}
pub(super) use vocabulary;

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
pub(super) fn any_type(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "enum": RecoveryType::repairs() })
}

pub(super) fn selectable_type(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "enum": RecoveryType::selectable() })
}

pub(super) fn reset_type(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "enum": RecoveryType::RESETS })
}

pub(super) fn type_list(generator: &mut SchemaGenerator) -> Schema {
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

vocabulary! {
    /// A part of a card's firmware. `Nic` is the whole of a network card's firmware.
    FirmwareType, "SCREAMING_SNAKE_CASE" {
        Gfx,
        GfxData,
        GfxCodeData,
        GfxPscbin,
        Amc,
        FanTable,
        VrConfig,
        OpromCode,
        OpromData,
        Nic,
    }
}

impl FirmwareType {
    /// The part whose version shows that this one was flashed. No tool reports one for a fan table or a regulator.
    pub fn version_source(self) -> Option<Self> {
        match self {
            Self::FanTable | Self::VrConfig => None,
            Self::GfxCodeData => Some(Self::Gfx),
            other => Some(other),
        }
    }
}

vocabulary! {
    UpdateMethod, "kebab-case" {
        Canary,
        Direct,
    }
}

vocabulary! {
    /// What makes a card run the firmware that it was given.
    Activation, "kebab-case" {
        Reset,
        Reboot,
        None,
    }
}

vocabulary! {
    /// Where a rollout stands. The names are those of Intel's operator, except `Pending` and `Suspended`.
    UpdateState, "snake_case" {
        Pending,
        Suspended,
        Draining,
        Updating,
        CanaryDone,
        Completed,
        /// The rollout has failed, and the nodes that had begun are finishing.
        ErrorCleanup,
        Error,
    }
}

impl UpdateState {
    /// Completes a sentence that begins with the rollout.
    pub fn as_predicate(self) -> &'static str {
        match self {
            Self::Pending => "is pending",
            Self::Suspended => "is suspended",
            Self::Draining => "is draining nodes",
            Self::Updating => "is updating nodes",
            Self::CanaryDone => "has finished its canary",
            Self::Completed => "has completed",
            Self::ErrorCleanup => "is stopping after a failure",
            Self::Error => "has stopped after a failure",
            Self::Unknown => "is in a state that this version does not know",
        }
    }
}

vocabulary! {
    /// How far one node may go with an update.
    UpdateStage, "kebab-case" {
        /// Read the versions.
        Preview,
        /// Also fetch the files, so that the gate learns their digests.
        Fetch,
        Flash,
        /// The update has completed, so a card's later faults are not blamed on it.
        Over,
    }
}

vocabulary! {
    CardState, "kebab-case" {
        Reading,
        Pending,
        Updating,
        /// The card was flashed, and does not run the new firmware yet.
        Staged,
        Updated,
        UpToDate,
        Skipped,
        Failed,
    }
}

vocabulary! {
    /// How far one node may go with a driver upgrade or a DPU install.
    AssignmentStage, "kebab-case" {
        /// Say where the node stands.
        Report,
        /// Also raise the event, so that the work can be approved.
        Ask,
        /// It is the node's turn.
        Act,
    }
}

vocabulary! {
    DriverPodState, "kebab-case" {
        Starting,
        /// The pod has asked for a drain before it loads its driver.
        AwaitingSafeLoad,
        Ready,
        /// A container of the pod has restarted too often.
        Failing,
    }
}

vocabulary! {
    /// How far a card's install has come. The names are those of NVIDIA's operator.
    DpuPhase, "PascalCase" {
        Initializing,
        Pending,
        #[serde(rename = "Node Effect")]
        #[strum(serialize = "Node Effect")]
        NodeEffect,
        #[serde(rename = "OS Installing")]
        #[strum(serialize = "OS Installing")]
        OsInstalling,
        Rebooting,
        #[serde(rename = "Host Network Configuration")]
        #[strum(serialize = "Host Network Configuration")]
        HostNetwork,
        #[serde(rename = "DPU Cluster Config")]
        #[strum(serialize = "DPU Cluster Config")]
        ClusterConfig,
        Ready,
        Error,
        Deleting,
    }
}

vocabulary! {
    DpuStrategyType, "PascalCase" {
        RollingUpdate,
        Recreate,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_from_a_newer_release_is_read_as_unknown_and_is_no_reset() {
        let kind: RecoveryType = serde_json::from_str("\"warp\"").unwrap();
        assert_eq!(kind, RecoveryType::Unknown);
        assert!(!kind.is_reset());
    }
}

//! The enums of firmware updates, driver upgrades and DPU sets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::vocabulary;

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

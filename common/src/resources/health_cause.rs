//! What a health check can find, and what a plan can do about it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::vocabulary::vocabulary;

vocabulary! {
    HealthAction, "kebab-case" {
        /// Report the finding, and raise no event.
        Watch,
        /// Raise an event that no selector covers.
        Quarantine,
        /// Raise an event like any fault's. For a cause that no repair cures, this is the same as `Quarantine`.
        Repair,
    }
}

vocabulary! {
    /// `description` says what each cause means.
    HealthCause, "kebab-case" {
        // Of a card.
        PcieErrors,
        MemoryErrors,
        LinkWidth,
        CoreTemperature,
        MemoryTemperature,
        EngineResets,
        HealthTaint,
        HostSetup,
        ResetRequired,
        RebootRequired,
        UncorrectedEcc,
        RemapPending,
        MemoryWorn,
        Inforom,
        ToolHangs,
        NotListed,
        FabricLink,
        FabricErrors,
        FabricState,
        Slowdown,
        Throttling,
        OddOneOut,
        SlowLink,
        SlowUnderLoad,
        Reported,
        // Of the host and its other parts.
        MissingDevices,
        MissingPorts,
        PortDown,
        PortFlaps,
        PortRate,
        PortErrors,
        PortGid,
        Disk,
        HostMemory,
        MachineCheck,
        HostErrors,
        Fan,
        PowerSupply,
        Battery,
        Board,
    }
}

impl HealthCause {
    /// Whether this is a problem of a card, and not of the host or its other parts.
    pub fn is_of_card(self) -> bool {
        self <= Self::Reported
    }

    /// The action under a plan that names none for the cause.
    pub fn default_action(self) -> HealthAction {
        match self {
            Self::ResetRequired
            | Self::RebootRequired
            | Self::UncorrectedEcc
            | Self::RemapPending
            | Self::MemoryWorn
            | Self::Inforom
            | Self::ToolHangs
            | Self::NotListed
            | Self::FabricLink
            | Self::Reported => HealthAction::Repair,
            Self::FabricState | Self::Slowdown | Self::SlowLink | Self::MissingDevices | Self::MissingPorts => {
                HealthAction::Quarantine
            }
            _ => HealthAction::Watch,
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::PcieErrors => "Corrected PCIe errors or replays at a high rate, or an error that was not fatal.",
            Self::MemoryErrors => {
                "Corrected memory errors at a high rate, or an uncorrected one in amdgpu's RAS counters."
            }
            Self::LinkWidth => "The card's PCIe link is narrower than it has been.",
            Self::CoreTemperature => "The card's core has reached its limit.",
            Self::MemoryTemperature => "The card's memory has reached its limit.",
            Self::EngineResets => "Many hangs that the driver cured itself.",
            Self::HealthTaint => {
                "Intel's DRA driver has tainted the card, for something other than a wedge or survivability mode."
            }
            Self::HostSetup => "The host lacks something that the driver needs to start the card.",
            Self::ResetRequired => "NVIDIA's driver says that the GPU needs a reset.",
            Self::RebootRequired => "NVIDIA's driver says that the host needs a reboot.",
            Self::UncorrectedEcc => "An NVIDIA GPU has had an uncorrected ECC error since its last reset.",
            Self::RemapPending => {
                "A bad row or page waits for a reset to be retired. The event is raised once the card is idle."
            }
            Self::MemoryWorn => "The card's memory is past repair, so the card must be replaced.",
            Self::Inforom => "An NVIDIA GPU's infoROM is corrupted.",
            Self::ToolHangs => "nvidia-smi hangs.",
            Self::NotListed => "nvidia-smi does not find a GPU that is on the bus.",
            Self::FabricLink => "An NVLink or XGMI link that was up is down.",
            Self::FabricErrors => "NVLink errors at a high rate.",
            Self::FabricState => "An NVIDIA GPU has not joined its fabric, or finds it unhealthy.",
            Self::Slowdown => "An NVIDIA GPU is in a hardware slowdown, for lack of power or cooling.",
            Self::Throttling => "The card keeps lowering its clocks because of heat.",
            Self::OddOneOut => "The card's temperature, clock, errors or links stay apart from its siblings'.",
            Self::SlowLink => "The card's PCIe link is narrower or slower than `expect` says.",
            Self::SlowUnderLoad => {
                "A figure of the card's last load test is far below its earlier ones or its siblings'."
            }
            Self::Reported => "Someone has reported the card with `defib fault`.",
            Self::MissingDevices => "The host has fewer accelerators or NVSwitches than `expect` says.",
            Self::MissingPorts => "The host has fewer active ports than `expect` says.",
            Self::PortDown => "A network port that was active is down, or its adapter is gone.",
            Self::PortFlaps => "A network port keeps going down.",
            Self::PortRate => "A network port, or its adapter's PCIe link, is slower than it has been.",
            Self::PortErrors => "A network port's error counters are rising.",
            Self::PortGid => "An active network port has lost its GID.",
            Self::Disk => "An NVMe disk is dead, or has a critical warning.",
            Self::HostMemory => "A DIMM has had an uncorrected error.",
            Self::MachineCheck => {
                "An uncorrected machine check or firmware error record, in this boot or at the end of the last."
            }
            Self::HostErrors => "Corrected errors of the host's memory or processors at a high rate.",
            Self::Fan => "The BMC reports a failed fan, or that the fans have lost their redundancy.",
            Self::PowerSupply => {
                "The BMC reports a failed power supply, or that the supplies have lost their redundancy."
            }
            Self::Battery => "The BMC reports a low or failed battery.",
            Self::Board => "The BMC reports a failed processor, or a critical voltage or temperature.",
            Self::Unknown => "A cause that this version does not know.",
        }
    }
}

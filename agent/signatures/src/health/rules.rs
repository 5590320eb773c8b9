//! For each cause of a finding: how long it must last, what cures it, and what its event is called.

use defib_common::resources::{EventReason, HealthCause as Cause};

use crate::Remedy;

/// A problem counts once `needed` of the last `window` samples have shown it. Returns `(needed, window)`.
pub fn samples_to_confirm(cause: Cause) -> (u32, u32) {
    match cause {
        // A change of clocks raises a slowdown for a moment.
        Cause::Slowdown | Cause::Throttling => (6, 10),
        // Fabric Manager takes minutes after a boot, and a card takes minutes to reach its temperature.
        Cause::FabricState | Cause::OddOneOut => (10, 10),
        // Ports come up, and get their addresses, some time after the agent has started.
        Cause::MissingPorts | Cause::PortGid => (4, 4),
        // One sample may fall into a reset that someone else makes.
        Cause::ToolHangs
        | Cause::NotListed
        | Cause::FabricLink
        | Cause::SlowLink
        | Cause::MissingDevices
        | Cause::PortDown
        | Cause::PortRate => (2, 2),
        _ => (1, 1),
    }
}

/// The least that can cure a finding of this cause. Absent if only a person can.
pub fn remedy(cause: Cause) -> Option<Remedy> {
    match cause {
        Cause::MemoryWorn => Some(Remedy::Replace),
        Cause::RebootRequired | Cause::ToolHangs => Some(Remedy::Reboot),
        Cause::PcieErrors
        | Cause::MemoryErrors
        | Cause::LinkWidth
        | Cause::EngineResets
        | Cause::ResetRequired
        | Cause::UncorrectedEcc
        | Cause::RemapPending
        | Cause::Inforom
        | Cause::NotListed
        | Cause::FabricLink
        | Cause::FabricErrors
        | Cause::SlowLink
        | Cause::Reported => Some(Remedy::Reset),
        _ => None,
    }
}

/// Whether one fault shows as this cause on several of a host's cards, so that one event serves them all.
pub fn is_shared(cause: Cause) -> bool {
    matches!(cause, Cause::RebootRequired | Cause::ToolHangs | Cause::FabricLink)
}

pub fn event_reason(cause: Cause) -> EventReason {
    match cause {
        Cause::Reported => EventReason::Reported,
        Cause::PcieErrors | Cause::LinkWidth | Cause::SlowLink => EventReason::PciError,
        Cause::MemoryErrors | Cause::UncorrectedEcc | Cause::RemapPending | Cause::MemoryWorn => {
            EventReason::MemoryError
        }
        Cause::ToolHangs => EventReason::GpuWedged,
        Cause::NotListed => EventReason::GpuLost,
        Cause::MissingDevices | Cause::MissingPorts => EventReason::MissingHardware,
        Cause::PortDown | Cause::PortFlaps | Cause::PortRate | Cause::PortErrors | Cause::PortGid => {
            EventReason::PortFault
        }
        Cause::Disk
        | Cause::HostMemory
        | Cause::MachineCheck
        | Cause::HostErrors
        | Cause::Fan
        | Cause::PowerSupply
        | Cause::Battery
        | Cause::Board => EventReason::HostFault,
        _ => EventReason::DeviceError,
    }
}

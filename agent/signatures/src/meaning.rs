//! What one kernel message can mean.

use defib_common::{PciAddress, resources::EventReason};
use serde::{Deserialize, Serialize};

use crate::{Remedy, Role, Threshold};

/// What the signatures make of one message of the kernel's.
#[derive(Debug, PartialEq)]
pub enum Line {
    Known(Meaning),
    /// The message is about a PCI device, and no signature knows it. `message` begins with the driver's name, and has
    /// the address taken out.
    Unknown {
        /// Absent for a message of NVIDIA's driver that names no GPU, as most of its messages do.
        address: Option<PciAddress>,
        message: String,
    },
    /// No signature knows the message, and its text names no PCI device.
    Foreign,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Meaning {
    /// The signature's name, such as `nvidia-xid-79`.
    pub name: String,
    pub explanation: String,
    /// Absent for a message that is known and of no concern.
    pub action: Option<Action>,
    /// Absent for a message that names no device.
    pub address: Option<PciAddress>,
    /// Whether the message, when it comes from a port, concerns every device below that port.
    pub reaches_below: bool,
    /// Set exactly if the action is graver than `watch`.
    pub fault: Option<(EventReason, Remedy)>,
    pub phase: Option<Phase>,
    pub flags: SignalFlags,
}

/// What a person should do about a message, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Watch,
    /// A person must look at the part, since no repair cures it. No kernel message has this action.
    Inspect,
    Reset,
    Reflash,
    Reboot,
    Replace,
}

/// What a message says beyond its fault and its phase.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SignalFlags {
    /// One card's fault makes the host's other cards log this message too, so the card that logs it is blamed only if
    /// no other is to blame.
    pub is_secondary: bool,
    /// The driver has reset an engine or the chip by itself. Many of these make a device `degraded`.
    pub is_engine_reset: bool,
    /// With `Phase::RecoveryBegins`: how long that recovery may take, if not the usual time.
    pub recovery_seconds: Option<u32>,
    /// Set if the message changes the meaning of those around it, or they change its own.
    pub role: Option<Role>,
    /// Set if the message is a fault only when it keeps coming.
    pub threshold: Option<Threshold>,
}

/// What a message says of the driver's or the kernel's own work on a device.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    RecoveryBegins,
    RecoveryEnds,
    /// The driver has started afresh, so what it said before no longer holds.
    DriverStarted,
    /// The driver is starting, and will say that it has started although it is broken.
    DriverStarting,
}

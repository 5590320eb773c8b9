//! The ways in which a reset can be made.

use std::fmt;

use defib_common::{PciAddress, resources::RecoveryType};
use serde::{Deserialize, Serialize};

use super::DeviceInfo;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Method {
    Rebind,
    /// The device's `reset` file, with its `reset_method` file narrowed to `method`. Left alone, the kernel would
    /// quietly use whichever method works.
    Function {
        method: String,
    },
    /// The vendor's program, with the driver bound.
    Tool {
        program: String,
    },
    /// The driver's own reset of the GPU and its peers, which a read of this file sets off.
    Driver {
        file: String,
    },
    /// The port's `reset_subordinate` file, with the kernel saving and restoring config space.
    Subordinate {
        port: PciAddress,
    },
    /// Remove the card, reset its bus and rescan. This serves a card whose config space cannot be saved. With
    /// `by_hand`, the agent sets the port's Secondary Bus Reset bit itself, for a kernel that has no
    /// `reset_subordinate`.
    Reenumerate {
        port: PciAddress,
        by_hand: bool,
    },
    /// Switch the hot-plug slot's power off and on.
    Slot {
        name: String,
        port: PciAddress,
    },
    /// Have the card's management controller (AMC) reset it.
    Amc {
        port: PciAddress,
    },
    /// No reset, after a flash that something else is to activate.
    Keep,
    /// Reboot the host, or power-cycle it through its BMC.
    Restart {
        by_bmc: bool,
    },
}

impl Method {
    /// The port below which everything is reset.
    pub fn port(&self, device: &DeviceInfo) -> Option<PciAddress> {
        match self {
            Self::Function { method } if method == "bus" => device.function.parent,
            Self::Rebind
            | Self::Function { .. }
            | Self::Tool { .. }
            | Self::Driver { .. }
            | Self::Keep
            | Self::Restart { .. } => None,
            Self::Subordinate { port }
            | Self::Reenumerate { port, .. }
            | Self::Slot { port, .. }
            | Self::Amc { port } => Some(*port),
        }
    }

    /// Whether the vendor's program or driver makes the reset, and not the kernel's PCI core.
    pub fn is_vendors_own(&self) -> bool {
        matches!(self, Self::Tool { .. } | Self::Driver { .. })
    }

    /// The type of reset that this method carries out.
    pub fn reset_type(&self) -> Option<RecoveryType> {
        match self {
            Self::Rebind => Some(RecoveryType::Rebind),
            Self::Function { method } if method != "bus" => Some(RecoveryType::Flr),
            Self::Function { .. } | Self::Subordinate { .. } | Self::Reenumerate { .. } => Some(RecoveryType::Sbr),
            Self::Tool { .. } | Self::Driver { .. } => Some(RecoveryType::Flr),
            Self::Slot { .. } => Some(RecoveryType::Slot),
            Self::Amc { .. } => Some(RecoveryType::Amc),
            Self::Keep | Self::Restart { .. } => None,
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rebind => f.write_str("unbind and bind the driver"),
            Self::Function { method } if method == "bus" => f.write_str("reset the device's bus"),
            Self::Function { .. } => f.write_str("reset the function"),
            Self::Tool { program } => write!(f, "reset the GPU with {program}"),
            Self::Driver { .. } => f.write_str("have the driver reset the GPU and its peers"),
            Self::Subordinate { port } => write!(f, "reset the bus below port {port}"),
            Self::Reenumerate { port, .. } => write!(f, "reset and rescan the bus below port {port}"),
            Self::Slot { name, .. } => write!(f, "power-cycle slot {name}"),
            Self::Amc { .. } => f.write_str("reset the card through its AMC"),
            Self::Keep => f.write_str("leave the card running"),
            Self::Restart { by_bmc: false } => f.write_str("reboot the host"),
            Self::Restart { by_bmc: true } => f.write_str("power-cycle the host through its BMC"),
        }
    }
}

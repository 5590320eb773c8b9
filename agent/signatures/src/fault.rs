//! What is wrong with a device, and the least that can cure it.

use defib_common::resources::EventReason;
use serde::{Deserialize, Serialize};

/// The least that can cure a fault, from the lightest to the heaviest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Remedy {
    Rebind,
    Reset,
    PowerCycle,
    Reflash,
    Reboot,
    /// The card must be replaced, which defib cannot do.
    Replace,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub reason: EventReason,
    pub remedy: Remedy,
    /// The evidence, as it is shown.
    pub text: String,
}

impl Fault {
    pub fn wedged(text: impl Into<String>) -> Self {
        Self { reason: EventReason::GpuWedged, remedy: Remedy::Reset, text: text.into() }
    }

    pub fn lost(text: impl Into<String>) -> Self {
        Self { reason: EventReason::GpuLost, remedy: Remedy::PowerCycle, text: text.into() }
    }

    pub fn survivability(text: impl Into<String>) -> Self {
        Self { reason: EventReason::SurvivabilityMode, remedy: Remedy::Reflash, text: text.into() }
    }
}

//! Turns what the kernel says, and what a look at the device shows, into faults, and faults into events.
//!
//! `signatures`, `correlation`, `kmsg` and `uevent` give messages their meaning, and `probe` and `sample` look at one
//! device. They keep no record of devices or events. `FaultDetector` applies what they find to the node.

mod backlog;
mod correlation;
mod degradation;
mod detector;
mod faults;
mod gpu_states;
mod kmsg;
mod listener;
mod polling;
mod probe;
mod sample;
mod signals;
mod signatures;
mod slow_faults;
mod survey;
mod taints;
mod uevent;
mod unknown_messages;

use defib_common::{PciAddress, resources::EventReason};
use serde::{Deserialize, Serialize};

pub use self::{
    backlog::still_standing,
    correlation::{Correlator, HostProblem, Position, Role},
    kmsg::Record,
    listener::{Listener, Observation},
    probe::{Depth, probe},
    sample::{HealthSample, Sensor},
    signatures::{Line, Meaning, Signatures},
};
pub(crate) use self::{
    degradation::{Degradation, Symptom},
    detector::FaultDetector,
    unknown_messages::UnknownMessages,
};
pub use crate::fault::{Fault, Remedy};
use crate::pci::DeviceInfo;

/// What a person should do about a message, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Watch,
    Reset,
    Reflash,
    Reboot,
    Replace,
}

/// What a message says beyond its fault and its phase.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SignalFlags {
    /// One card's fault makes the host's other cards say it too, so it blames its own only if no other is to blame.
    pub is_secondary: bool,
    /// The driver has reset an engine or the chip by itself. Many of these make a device `degraded`.
    pub is_engine_reset: bool,
    /// With `Phase::RecoveryBegins`: how long that recovery may take, if not the usual time.
    pub recovery_seconds: Option<u32>,
    /// Set if the message changes the meaning of those around it, or they change its own.
    pub role: Option<Role>,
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

/// One message from the kernel about one function.
#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    pub address: PciAddress,
    /// Whether, when it comes from a port, it concerns all below.
    pub reaches_below: bool,
    pub source: &'static str,
    pub text: String,
    pub fault: Option<(EventReason, Remedy)>,
    pub phase: Option<Phase>,
    pub flags: SignalFlags,
}

#[derive(PartialEq)]
pub enum Relevance {
    Direct,
    /// It comes from one of the card's other functions: evidence, but no reason to reset the card.
    Incidental,
}

impl Signal {
    pub fn relevance_to(&self, device: &DeviceInfo) -> Option<Relevance> {
        if self.address == device.address()
            || (self.reaches_below && device.card.bridges().any(|at| at == self.address))
        {
            Some(Relevance::Direct)
        } else {
            device.card.endpoints.iter().any(|own| own.address == self.address).then_some(Relevance::Incidental)
        }
    }

    pub fn as_fault(&self) -> Option<Fault> {
        self.fault.map(|(reason, remedy)| Fault { reason, remedy, text: self.text.clone() })
    }
}

//! Turns what the kernel says, and what a look at the device shows, into faults, and faults into events.
//!
//! `listener` reads the kernel's messages, which `defib_signatures` and `uevent` interpret. `probe` looks at one device
//! for faults, and `sources` read the counters and sensors of the cards and the host, which `health` judges. None of
//! those keeps a record of devices or events: `FaultDetector` applies what they find to the node.

mod backlog;
mod detector;
mod faults;
mod gpu_states;
mod health;
mod listener;
mod polling;
mod probe;
mod relevance;
mod signals;
pub(crate) mod sources;
mod survey;
mod taints;
mod test_results;
pub(crate) mod uevent;
mod unknown_messages;

pub use defib_signatures::{
    Correlator, Fault, HostProblem, Observation, Phase, Record, Remedy, Role, Signal, Signatures,
};

pub use self::{
    backlog::signals_since_driver_start,
    listener::Listener,
    probe::{Depth, probe},
    relevance::Relevance,
};
pub(crate) use self::{
    detector::FaultDetector,
    faults::SeenFault,
    health::{HealthMonitor, confirm_cured, host_plan, read_names},
    unknown_messages::UnknownMessages,
};

//! Gives the kernel's messages and a card's readings their meaning. The agent and `defib explain` share this crate, so
//! they cannot disagree.
//!
//! `kmsg` parses a record of the kernel's log. `matching` looks its text up in the files of `tables/` and in a site's
//! own rules. `correlation` revises a message's meaning by the messages around it, and `observation` is the result.
//! `unknown` groups the messages that no signature knows. `health` judges counters and sensors, and `nvidia_smi` reads
//! that program's reports. Nothing here reads the log or a clock, or needs Linux.
//!
//! The crate is internal to defib: its Rust items are not an interface for other programs.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::wildcard_imports)]

mod correlation;
mod fault;
pub mod health;
mod kmsg;
mod matching;
mod meaning;
pub mod nvidia_smi;
mod observation;
mod repeats;
pub mod unknown;

pub use self::{
    correlation::{Correlator, HostProblem, Position, Role},
    fault::{Fault, Remedy},
    kmsg::Record,
    matching::Signatures,
    meaning::{Action, Line, Meaning, Phase, SignalFlags},
    observation::{Observation, Signal},
    repeats::Threshold,
};

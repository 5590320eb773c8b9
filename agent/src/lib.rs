//! defib's node agent.
//!
//! One thread, started in `daemon`, owns all state. It hears from the kernel (`detect`), keeps the events (`engine`,
//! `events`) in the `journal`, and asks the gate (`link`) what it may do. A repair (`attempt`) runs on a thread of its
//! own, since a sysfs write can block for ever, and so does each hook. The socket and the HTTP endpoint (`telemetry`)
//! run on tokio, and see only snapshots. All of them reach the machine through [`host::Host`].
//!
//! The crate is internal to defib: its Rust items are not an interface for other programs.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod arguments;
mod attempt;
pub mod daemon;
pub mod decompress;
pub mod detect;
pub mod dpu;
mod engine;
mod event_log;
mod events;
pub mod firmware;
mod grant;
mod hooks;
pub mod host;
pub mod https;
mod journal;
mod link;
mod pci;
mod process;
pub mod redfish;
pub mod scan;
pub mod secrets;
pub mod simulator;
mod telemetry;
pub mod threads;
pub mod unknown;
mod vendor;

pub use self::{
    engine::State,
    link::standalone::{Config, Ledger},
};

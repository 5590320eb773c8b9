//! defib's node agent.
//!
//! One thread, started in `daemon`, owns all state through the `engine`. That thread reads the kernel's messages
//! (`detect`), keeps the `devices` and `events` in the `journal`, works out what could be done (`work`), and asks the
//! gate what it may do (`link`). An `attempt` runs on a `background` thread, since a sysfs write can block for ever.
//! Tools and hooks run in the background too. The socket and the HTTP endpoint (`telemetry`) run on tokio, and see only
//! snapshots. Every part reaches the machine through [`host::Host`].
//!
//! The crate is internal to defib: its Rust items are not an interface for other programs.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::wildcard_imports)]

pub mod arguments;
mod attempt;
mod background;
pub mod daemon;
pub mod detect;
mod devices;
mod engine;
mod event_log;
mod events;
mod evidence;
pub mod firmware;
mod grant;
mod history;
mod hooks;
pub mod host;
mod journal;
mod link;
pub mod load_test;
pub mod local_test;
mod node_state;
mod orders;
pub mod parsers;
mod pci;
mod preflight;
mod process;
pub mod redfish;
mod returns;
pub mod scan;
pub mod secrets;
mod setup;
pub mod simulator;
mod spec;
mod state;
mod state_file;
mod telemetry;
#[cfg(test)]
mod test_node;
pub mod threads;
mod vendor;
pub mod work;

pub use self::{link::standalone::Ledger, state::State};

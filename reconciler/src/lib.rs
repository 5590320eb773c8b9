//! defib's gate for a Kubernetes cluster. It never touches hardware.
//!
//! `watches` fills the caches in `context` and puts keys on the `queue`. For each key one task at a time runs: `node`
//! makes a node's decisions with the pure gate and carries them out through `ledger`, `fence` and `drain`; `status`
//! reports on plans, approvals and requests. Every write that matters carries the version that it was decided on, so a
//! stale cache or a second leader can delay a repair but cannot grant a wrong one.
//!
//! The crate is internal to defib: its Rust items are not an interface for other programs.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod announce;
mod budget;
mod cache;
mod context;
mod drain;
mod election;
mod fence;
mod fleet_index;
mod freshness;
mod ledger;
mod metrics;
mod node;
mod node_context;
mod old_requests;
mod queue;
mod rollouts;
mod service;
mod status;
mod taints;
mod trim;
pub mod uninstall;
mod watches;

pub use self::{
    fence::{MARKS, has_finalizer},
    service::{Options, run, run_unelected},
};

//! defib's gate for a Kubernetes cluster. It never touches hardware.
//!
//! `runtime` fills the caches and puts keys on a queue. For each key one task at a time runs: `node` makes a node's
//! decisions with the pure gate and carries them out; `status` reports on plans, approvals and requests; `rollouts` has
//! an optional controller for each kind of rollout. Every write that matters carries the version that it was decided
//! on, so a stale cache or a second leader can delay a repair but cannot grant a wrong one.
//!
//! The crate is internal to defib: its Rust items are not an interface for other programs.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::wildcard_imports)]

mod access;
mod metrics;
mod node;
mod rollouts;
mod runtime;
mod service;
mod status;
pub mod uninstall;
mod webhook;

pub use self::{
    node::{
        drain::{BlockingBudget, DrainPreview, preview_drain},
        fence::{MARKS, has_finalizer},
    },
    runtime::election::has_leader,
    service::{Options, run, run_unelected},
    status::coverage::nodes_without_agent,
};

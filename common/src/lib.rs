//! The types and logic that defib's agent, reconciler and command share.
//!
//! - [`resources`]: the `defib.dev/v1alpha1` kinds. Their schemas are the only statement of what is valid.
//! - [`document`]: reads those kinds from YAML and checks them against the schemas.
//! - [`gate`]: pure decisions on approvals, holds, drains and the order of a rollout, with no knowledge of hardware.
//! - [`attention`]: which events need a person.
//! - [`history`]: how records are stored and bounded, and which cards keep failing.
//! - [`cluster`], [`http`] and [`https`]: reaching an API server, serving metrics, and reaching other servers.
//! - [`socket`]: the messages between the `defib` command and a standalone agent.
//!
//! The crate is internal to defib: its Rust items are not an interface for other programs.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::wildcard_imports)]

pub mod attention;
mod backoff;
pub mod bf_cfg;
pub mod bootstrap;
pub mod clock;
pub mod cluster;
pub mod decompress;
mod digest;
pub mod document;
pub mod gate;
pub mod history;
pub mod hooks;
pub mod http;
pub mod https;
mod pci;
pub mod quantity;
pub mod resources;
pub mod socket;
pub mod text;
pub mod tolerations;

pub use backoff::backoff;
pub use digest::Sha256Digest;
pub use pci::{PciAddress, PciId};

/// Where a host keeps its plans, site rules and hooks.
pub const DEFAULT_CONFIG_DIR: &str = "/etc/defib";

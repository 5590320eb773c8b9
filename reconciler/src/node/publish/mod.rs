//! Reports to the rest of the cluster.

pub mod conditions;
mod events;

pub use self::events::{Announced, events};

//! Rollouts: work that goes through a fleet a few nodes at a time.
//!
//! Each kind reads its nodes' progress from their reports, has `schedule` give out the turns, and puts the result into
//! its status. What one node may do is read from that status, so a turn exists only once the status is stored.

pub mod dpu;
pub mod driver;
pub mod firmware;
mod overrides;
mod schedule;
mod status;
mod steering;
pub mod summary;
mod whole_node;

use jiff::SignedDuration;

pub use self::{
    overrides::{Overrides, Steered},
    steering::{Controls, Steering},
    whole_node::{event_of, report_of},
};
use crate::resources::NodeStatus;

/// A live agent answers an order at once, and its tool reads a card's versions in a few seconds.
const ANSWER_LIMIT: SignedDuration = SignedDuration::from_secs(120);

/// A node that a rollout selects.
pub struct Member<'a> {
    pub name: String,
    /// Absent if the node has no agent, or its agent has not reported.
    pub status: Option<&'a NodeStatus>,
    /// Why the node cannot take part now, such as that it is down.
    pub absence: Option<String>,
    /// Whether defib is keeping work off the node.
    pub is_fenced: bool,
    /// Whether the node is cordoned, by anyone.
    pub is_cordoned: bool,
}

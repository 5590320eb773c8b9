//! The work on one node: its decisions, its place in the budget, its fence and its drain.

pub mod budget;
mod consent;
pub mod context;
mod departure;
pub mod drain;
pub mod fence;
pub mod ledger;
pub mod other_controllers;
pub mod publish;
mod reconcile;
pub mod silence;
pub mod taints;

pub use self::reconcile::reconcile;

#[cfg(test)]
mod tests;

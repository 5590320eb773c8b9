//! The work on one node: its decisions, its place in the budget, its fence and its drain.

pub mod budget;
mod consent;
pub mod context;
pub mod drain;
pub mod fence;
pub mod ledger;
pub mod publish;
mod reconcile;
pub mod taints;

pub use self::reconcile::reconcile;

#[cfg(test)]
mod tests;

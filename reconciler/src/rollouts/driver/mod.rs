//! The controller of driver upgrades.

pub mod daemon_set;
pub mod pod;
mod status;

pub use self::status::reconcile;

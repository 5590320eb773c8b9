//! The controller of DPU sets, and of the resources that they name.

mod bootstrap;
mod cards;
pub mod cluster;
pub mod refs;
mod sets;

pub use self::sets::reconcile;

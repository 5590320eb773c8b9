//! What runs the passes: caches, watches, the work queue, reads that bypass the caches, and leader election.

pub mod cache;
pub mod context;
pub mod election;
pub mod fleet_index;
pub mod freshness;
pub mod indexes;
pub mod queue;
pub mod shared_read;
mod store;
pub mod task;
pub mod trim;
pub mod watches;

//! An API server in memory, behind a network that is slow, loses things and falls silent.

mod store;
mod wire;

pub(crate) use self::{
    store::{Object, Store},
    wire::{Weather, client, dpu_cluster_client},
};

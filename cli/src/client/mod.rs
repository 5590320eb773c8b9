//! The two places that a command can go to: a standalone agent's socket, or a cluster.

mod cluster;
mod components;
mod orders;
mod rollouts;
mod socket;

use std::path::Path;

use defib_common::{
    gate::rollout::summary::Rollout,
    socket::{Command, Component, DEFAULT_PATH, Receipt, Snapshot},
};
use jiff::Timestamp;

pub use self::{cluster::Cluster, socket::Socket};
use crate::{arguments::Target, failure::Result};

pub trait Client {
    fn snapshot(&self) -> Result<Snapshot>;

    /// The time that the gate goes by, which this machine's clock may not show.
    fn now(&self) -> Result<Timestamp>;

    /// The readiness of what the chart defib-stack has deployed. This is kept out of the snapshot, which `--wait` asks
    /// for many times a second.
    fn components(&self) -> Result<Vec<Component>> {
        Ok(Vec::new())
    }

    /// A snapshot now, and others as things change. For a cluster they may cover only `nodes`.
    fn watch(&self, nodes: &[String]) -> Result<Box<dyn Watch + '_>>;
    /// Returns once the command's effect shows in a snapshot.
    fn send(&self, command: Command) -> Result<Receipt>;

    /// The rollouts that have this name, of whatever kind.
    fn rollouts(&self, name: &str) -> Result<Vec<Rollout>> {
        Ok(self.snapshot()?.rollouts.into_iter().filter(|rollout| rollout.name == name).collect())
    }

    fn cluster(&self) -> Option<&Cluster> {
        None
    }
}

pub trait Watch {
    /// Returns the first snapshot at once, and waits for each later one.
    fn next(&mut self) -> Result<Snapshot>;
}

/// Uses the socket that `target` names. Otherwise uses the default socket, unless that is missing or the user asks for
/// a cluster.
pub fn connect(target: &Target) -> Result<Box<dyn Client>> {
    let asks_for_cluster =
        target.kubeconfig.is_some() || target.context.is_some() || target.namespace.is_some() || is_kubectl_plugin();
    let default_socket = Path::new(DEFAULT_PATH);
    // A socket that cannot be checked is tried all the same, and connecting then says what is wrong.
    let uses_default = !asks_for_cluster && !matches!(default_socket.try_exists(), Ok(false));
    match target.socket.as_deref().or(uses_default.then_some(default_socket)) {
        Some(path) => Ok(Box::new(Socket { path: path.into(), node: target.node.clone() })),
        None => Ok(Box::new(Cluster::connect(target)?)),
    }
}

fn is_kubectl_plugin() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|program| Path::new(&program).file_name().is_some_and(|name| name == "kubectl-defib"))
}

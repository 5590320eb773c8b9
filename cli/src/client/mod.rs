//! The two places that a command can go to: a standalone agent's socket, or a cluster.

mod cluster;
mod components;
mod drain_preview;
mod events;
mod fleet;
mod history;
mod orders;
mod rollouts;
mod socket;
mod stack_drift;

use std::path::Path;

use defib_common::{
    gate::rollout::summary::Rollout,
    resources::{HistoryRecord, MessageTemplate, RecoveryEvent},
    socket::{Command, DEFAULT_PATH, Receipt, Snapshot},
};
use jiff::Timestamp;

pub use self::{cluster::Cluster, orders::poll, socket::Socket};
use crate::{arguments::Target, failure::Result};

pub trait Client {
    fn snapshot(&self) -> Result<Snapshot>;

    /// The events of `snapshot`, oldest first.
    fn events(&self) -> Result<Vec<RecoveryEvent>> {
        Ok(self.snapshot()?.status.events)
    }
    /// Gives `take` a node's events whenever they may have changed. Returns only with an error.
    fn follow_events(&self, take: &mut dyn FnMut(Vec<RecoveryEvent>) -> Result) -> Result {
        let mut watch = self.watch(&[])?;
        loop {
            take(watch.next()?.status.events)?;
        }
    }
    /// Whether an agent reports for a node of this name.
    fn has_node(&self, name: &str) -> Result<bool> {
        Ok(self.snapshot()?.node_name.eq_ignore_ascii_case(name))
    }
    /// The time that the gate goes by, which this machine's clock may not show.
    fn now(&self) -> Result<Timestamp>;

    /// Adds the readiness of what the chart defib-stack has deployed, and where the cluster has moved on from what the
    /// chart was told. `snapshot` leaves these out, since `--wait` calls it many times a second.
    fn add_stack(&self, _: &mut Snapshot) -> Result {
        Ok(())
    }

    /// The templates of each node's unknown kernel messages.
    fn message_templates(&self) -> Result<Vec<Vec<MessageTemplate>>> {
        Ok(vec![self.snapshot()?.status.message_templates])
    }

    /// At least the records that `scope` names, in no particular order.
    fn history(&self, scope: HistoryScope) -> Result<Vec<HistoryRecord>>;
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

#[derive(Clone, Copy)]
pub enum HistoryScope {
    All,
    /// Those that have ended since then.
    Since(Timestamp),
    /// The whole histories of the cards and nodes that have had a fault since then.
    FaultsSince(Timestamp),
}

pub trait Watch {
    /// Returns the first snapshot at once, and waits for each later one.
    fn next(&mut self) -> Result<Snapshot>;
}

/// Uses the socket that `target` names. Otherwise uses the default socket, unless that is missing or the user asks for
/// a cluster.
pub fn connect(target: &Target) -> Result<Box<dyn Client>> {
    match socket_path(target) {
        Some(path) => Ok(Box::new(Socket { path: path.into(), node: target.node.clone() })),
        None => Ok(Box::new(Cluster::connect(target)?)),
    }
}

/// Whether this host has no standalone agent, and the user has asked for neither a cluster nor a node.
#[cfg(feature = "host")]
pub fn is_for_this_host_alone(target: &Target) -> bool {
    socket_path(target).is_none() && !asks_for_cluster(target) && target.node.is_none()
}

fn asks_for_cluster(target: &Target) -> bool {
    target.kubeconfig.is_some() || target.context.is_some() || target.namespace.is_some() || is_kubectl_plugin()
}

fn socket_path(target: &Target) -> Option<&Path> {
    let default_socket = Path::new(DEFAULT_PATH);
    // A socket that cannot be checked is tried all the same, and connecting then says what is wrong.
    let uses_default = !asks_for_cluster(target) && !matches!(default_socket.try_exists(), Ok(false));
    target.socket.as_deref().or(uses_default.then_some(default_socket))
}

fn is_kubectl_plugin() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|program| Path::new(&program).file_name().is_some_and(|name| name == "kubectl-defib"))
}

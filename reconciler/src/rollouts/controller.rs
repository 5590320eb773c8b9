//! What the reconciler's core asks of the controller of one kind of rollout.

use std::{sync::Arc, time::Duration};

use defib_common::{
    gate::{self, rollout::summary::Rollout},
    resources::{Assignment, NodeRecovery, RolloutKind, UpdateOrder},
};
use futures::future::{BoxFuture, FutureExt, LocalBoxFuture};
use k8s_openapi::api::core::v1::Node;

use crate::{node::context::NodeContext, runtime::context::Context};

/// The future of a request to the API server, or of a whole pass.
pub type Pending<'a, T> = LocalBoxFuture<'a, kube::Result<T>>;

pub trait RolloutController: Send + Sync {
    fn kind(&self) -> RolloutKind;

    /// The kinds whose CRDs the controller needs.
    fn crds(&self) -> &'static [&'static str];

    /// Whether the controller needs none of the kinds that are `absent`.
    fn has_crds(&self, absent: &[&str]) -> bool {
        !self.crds().iter().any(|kind| absent.contains(kind))
    }

    /// The cluster-wide rights that the controller needs, as verbs and a resource.
    fn rights(&self) -> &'static [(&'static str, &'static str)];

    /// Fills the controller's caches and keeps them current, for ever.
    fn watch<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, ()>;

    /// Returns once `watch` has filled the caches.
    fn filled(&self) -> BoxFuture<'_, ()>;

    /// The names of all passes that `reconcile` has to make.
    fn passes(&self) -> Vec<String>;

    /// The `passes` whose result a change of any node may alter.
    fn passes_over_nodes(&self) -> Vec<String> {
        self.passes()
    }

    /// Writes a rollout's status, which is where its nodes' turns are given out. Returns when to do so again.
    /// The write carries the version that was decided on, so two leaders cannot both give out the last turn.
    fn reconcile<'a>(&'a self, context: &'a Arc<Context>, name: &'a str) -> Pending<'a, Option<Duration>>;

    /// What the controller's rollouts ask of one node, going by the caches.
    fn assign(&self, node: &Assignee<'_>) -> NodeOrders;

    /// What one rollout asks of the node, going by a fresh read of the rollout.
    fn reread<'a>(&'a self, context: &'a Context, name: &'a str, node: &'a Assignee<'a>) -> Pending<'a, NodeOrders>;

    /// How many of the rollout's nodes may hold a slot of the ledger. By default only its turns limit that.
    fn max_slots(&self, _name: &str) -> usize {
        usize::MAX
    }

    /// Does the part of a node's granted work that its agent has no right to do.
    fn assist_agent<'a>(&'a self, _context: &'a Context, _node: &'a mut NodeContext) -> Pending<'a, ()> {
        async { Ok(()) }.boxed_local()
    }

    /// The rollouts, for the metrics.
    fn summaries(&self) -> Vec<Rollout>;

    /// For each of `crds`, the number of objects that cannot be read.
    fn unreadable(&self) -> Vec<usize>;
}

/// A node whose part in the rollouts is being worked out.
pub struct Assignee<'a> {
    pub recovery: &'a NodeRecovery,
    pub node: &'a Node,
    pub identity: &'a gate::Node,
}

/// What rollouts ask of one node. It goes into the node's `NodeSpec`.
#[derive(Default)]
pub struct NodeOrders {
    pub updates: Vec<UpdateOrder>,
    pub assignments: Vec<Assignment>,
}

impl NodeOrders {
    pub fn of_assignments(assignments: impl IntoIterator<Item = Assignment>) -> Self {
        Self { updates: Vec::new(), assignments: assignments.into_iter().collect() }
    }

    /// Replaces what the rollout with this id asks. The order of the rest is kept, since a change of it would be
    /// written.
    pub fn replace(&mut self, id: &str, fresh: Self) {
        self.updates.retain(|order| RolloutKind::GPUFirmwareUpdate.id(&order.name) != id);
        self.updates.extend(fresh.updates);
        self.updates.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(index) = self.assignments.iter().position(|assignment| assignment.id == id) {
            self.assignments.splice(index..=index, fresh.assignments);
        }
    }
}

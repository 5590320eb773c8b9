//! The controller of driver upgrades.

mod daemon_set;
mod pod;
mod status;

use std::{sync::Arc, time::Duration};

use defib_common::{
    cluster,
    gate::rollout::{Steered, driver::Upgrade, summary::Rollout},
    resources::{Assignment, DriverUpgrade, RolloutKind, SAFE_LOAD_SUFFIX},
};
use futures::future::{BoxFuture, FutureExt};
use kube::ResourceExt;

use self::daemon_set::DaemonSets;
use super::{
    controller::{Assignee, NodeOrders, Pending, RolloutController},
    fleet::{enqueue_differing, read_steered},
};
use crate::{
    node::context::NodeContext,
    runtime::{
        cache::{Cache, Change},
        context::Context,
        queue::Key,
        watches::{enqueue_all_nodes, is_edited},
    },
};

const KIND: RolloutKind = RolloutKind::DriverUpgrade;

/// Whether a Node annotation may be a driver pod's request for a safe load, and so must stay in the cache.
pub fn reads_annotation(key: &str) -> bool {
    key.ends_with(SAFE_LOAD_SUFFIX)
}

pub struct DriverUpgrades {
    upgrades: Cache<DriverUpgrade>,
    daemon_sets: DaemonSets,
}

impl Default for DriverUpgrades {
    fn default() -> Self {
        Self { upgrades: Cache::trimmed(Steered::apply_overrides), daemon_sets: DaemonSets::default() }
    }
}

impl RolloutController for DriverUpgrades {
    fn kind(&self) -> RolloutKind {
        KIND
    }

    fn crds(&self) -> &'static [&'static str] {
        &["DriverUpgrade"]
    }

    fn rights(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("get list watch", "driverupgrades.defib.dev"),
            ("patch", "driverupgrades.defib.dev/status"),
            ("list watch", "daemonsets.apps"),
            ("list", "controllerrevisions.apps"),
        ]
    }

    fn watch<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, ()> {
        self.upgrades.follow(context.api(), cluster::watch_config(), |change| upgrade_changed(context, change)).boxed()
    }

    fn filled(&self) -> BoxFuture<'_, ()> {
        self.upgrades.filled().boxed()
    }

    fn passes(&self) -> Vec<String> {
        self.upgrades.names()
    }

    fn reconcile<'a>(&'a self, context: &'a Arc<Context>, name: &'a str) -> Pending<'a, Option<Duration>> {
        self.write_status(context, name).boxed_local()
    }

    fn assign(&self, node: &Assignee<'_>) -> NodeOrders {
        NodeOrders::of_assignments(self.upgrades.all().iter().filter_map(|upgrade| self.assignment(upgrade, node)))
    }

    fn reread<'a>(&'a self, context: &'a Context, name: &'a str, node: &'a Assignee<'a>) -> Pending<'a, NodeOrders> {
        Box::pin(async move {
            let upgrade = read_steered(context, name).await?;
            Ok(NodeOrders::of_assignments(upgrade.and_then(|upgrade| self.assignment(&upgrade, node))))
        })
    }

    fn assist_agent<'a>(&'a self, context: &'a Context, node: &'a mut NodeContext) -> Pending<'a, ()> {
        pod::replace(context, node).boxed_local()
    }

    fn summaries(&self) -> Vec<Rollout> {
        self.upgrades
            .all()
            .iter()
            .map(|upgrade| Rollout::of_whole_nodes(KIND, &upgrade.metadata, upgrade.status.clone(), upgrade.spec.retry))
            .collect()
    }

    fn unreadable(&self) -> Vec<usize> {
        vec![self.upgrades.unreadable().len()]
    }
}

impl DriverUpgrades {
    fn assignment(&self, resource: &DriverUpgrade, node: &Assignee<'_>) -> Option<Assignment> {
        let observed =
            self.daemon_sets.with_state(resource, |state| (state.revision(), state.pod_on(node.node, resource)));
        let Some((revision, pod)) = observed else {
            // A new leader has yet to list the pods, and its silence must not pass for the end of the upgrade.
            let id = KIND.id(&resource.name_any());
            return node.recovery.spec.assignments.iter().find(|earlier| earlier.id == id).cloned();
        };
        Upgrade { resource, revision }.assignment(node.identity, node.recovery.status.as_ref(), pod)
    }
}

fn upgrade_changed(context: &Context, (name, before, after): Change<'_, DriverUpgrade>) {
    if is_edited(before, after) {
        enqueue_all_nodes(context);
    }
    let [turns_before, turns_after] = [before, after].map(|upgrade| Some(&upgrade?.status.as_ref()?.turns));
    enqueue_differing(context, turns_before, turns_after);
    context.queue.push(Key::Rollout(KIND, name.into()));
}

//! The controller of firmware updates.

use std::{sync::Arc, time::Duration};

use defib_common::{
    clock, cluster,
    gate::{
        rollout::{Steered, firmware, summary::Rollout},
        share,
    },
    resources::{GPUFirmwareUpdate, RolloutKind, UpdateState},
};
use futures::future::{BoxFuture, FutureExt};
use kube::ResourceExt;

use super::{
    controller::{Assignee, NodeOrders, Pending, RolloutController},
    fleet::{WHILE_ROLLING, log_state, member, read_steered},
};
use crate::{
    node::context::identity,
    runtime::{
        cache::{Cache, Change},
        context::Context,
        queue::Key,
    },
};

const KIND: RolloutKind = RolloutKind::GPUFirmwareUpdate;

pub struct FirmwareUpdates {
    updates: Cache<GPUFirmwareUpdate>,
}

impl Default for FirmwareUpdates {
    fn default() -> Self {
        Self { updates: Cache::trimmed(Steered::apply_overrides) }
    }
}

impl RolloutController for FirmwareUpdates {
    fn kind(&self) -> RolloutKind {
        KIND
    }

    fn crds(&self) -> &'static [&'static str] {
        &["GPUFirmwareUpdate"]
    }

    fn rights(&self) -> &'static [(&'static str, &'static str)] {
        &[("get list watch", "gpufirmwareupdates.defib.dev"), ("patch", "gpufirmwareupdates.defib.dev/status")]
    }

    fn watch<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, ()> {
        self.updates.follow(context.api(), cluster::watch_config(), |change| update_changed(context, change)).boxed()
    }

    fn filled(&self) -> BoxFuture<'_, ()> {
        self.updates.filled().boxed()
    }

    fn passes(&self) -> Vec<String> {
        self.updates.names()
    }

    fn passes_over_nodes(&self) -> Vec<String> {
        let mut updates = self.updates.all();
        updates
            .retain(|update| update.status.as_ref().is_none_or(|status| status.state != Some(UpdateState::Completed)));
        updates.iter().map(|update| update.name_any()).collect()
    }

    fn reconcile<'a>(&'a self, context: &'a Arc<Context>, name: &'a str) -> Pending<'a, Option<Duration>> {
        self.write_status(context, name).boxed_local()
    }

    fn assign(&self, node: &Assignee<'_>) -> NodeOrders {
        let updates = self.updates.all().iter().filter_map(|update| firmware::order(update, node.identity)).collect();
        NodeOrders { updates, ..NodeOrders::default() }
    }

    fn reread<'a>(&'a self, context: &'a Context, name: &'a str, node: &'a Assignee<'a>) -> Pending<'a, NodeOrders> {
        Box::pin(async move {
            let order = read_steered(context, name).await?.and_then(|update| firmware::order(&update, node.identity));
            Ok(NodeOrders { updates: order.into_iter().collect(), ..NodeOrders::default() })
        })
    }

    fn max_slots(&self, name: &str) -> usize {
        let Some(update) = self.updates.get(name) else { return 1 };
        let node_count = update.status.as_ref().map_or(0, |status| status.all_nodes.len());
        share(&update.spec.max_unavailable, node_count, 1)
    }

    fn summaries(&self) -> Vec<Rollout> {
        self.updates.all().iter().map(|update| Rollout::of_update(update)).collect()
    }

    fn unreadable(&self) -> Vec<usize> {
        vec![self.updates.unreadable().len()]
    }
}

impl FirmwareUpdates {
    async fn write_status(&self, context: &Context, name: &str) -> kube::Result<Option<Duration>> {
        let Some(update) = self.updates.get(name) else { return Ok(None) };
        let recoveries = context.recoveries.all();
        let mut members = Vec::new();
        for recovery in &recoveries {
            if let Some(node) = context.nodes.get(&recovery.name_any())
                && identity(recovery, Some(&node)).has_labels(&update.spec.node_selector)
            {
                members.push(member(Some(recovery), &node));
            }
        }
        let status = firmware::advance(&update, &members, clock::now());
        if update.status.as_ref() != Some(&status) {
            let earlier = update.status.as_ref().and_then(|earlier| earlier.state);
            log_state(KIND, name, earlier, status.state, &status.message);
            cluster::replace_status(&context.api(), &*update, &status).await?;
        }
        Ok(status.finished_at.is_none().then_some(WHILE_ROLLING))
    }
}

fn update_changed(context: &Context, (name, before, after): Change<'_, GPUFirmwareUpdate>) {
    for recovery in context.recoveries.all() {
        let node = identity(&recovery, context.nodes.get(&recovery.name_any()).as_deref());
        let order = |update: Option<&GPUFirmwareUpdate>| firmware::order(update?, &node);
        if order(before) != order(after) {
            context.queue.push(Key::Node(node.name));
        }
    }
    context.queue.push(Key::Rollout(KIND, name.into()));
}

//! A driver upgrade's status, which is also where its nodes' turns are given out.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use defib_common::{
    clock, cluster,
    gate::rollout::{
        driver::{DriverNode, Upgrade},
        event_of,
    },
    resources::RolloutKind,
};
use kube::ResourceExt;

use super::DriverUpgrades;
use crate::{
    rollouts::fleet::{WHILE_ROLLING, log_state, member},
    runtime::context::Context,
};

impl DriverUpgrades {
    pub(super) async fn write_status(&self, context: &Arc<Context>, name: &str) -> kube::Result<Option<Duration>> {
        let resource = self.upgrades.get(name);
        self.daemon_sets.set_watch(context, name, resource.as_ref().map(|resource| &resource.spec.daemon_set));
        let Some(resource) = resource else { return Ok(None) };
        let Some((revision, with_pods)) =
            self.daemon_sets.with_state(&resource, |state| (state.revision(), state.nodes()))
        else {
            return Ok(None);
        };
        let upgrade = Upgrade { resource: &resource, revision };
        // A node that is being upgraded has no pod for a moment, and must still be counted.
        let upgrading = context
            .with_open_events()
            .into_iter()
            .filter(|recovery| event_of(recovery.status.as_ref(), &upgrade.id()).is_some());
        let names: BTreeSet<_> = upgrading.map(|recovery| recovery.name_any()).chain(with_pods).collect();
        let found: Vec<_> =
            names.iter().filter_map(|name| Some((context.nodes.get(name)?, context.recoveries.get(name)))).collect();
        let nodes = found.iter().map(|(node, recovery)| DriverNode {
            member: member(recovery.as_deref(), node),
            labels: node.labels(),
            pod: self.daemon_sets.with_state(&resource, |state| state.pod_on(node, &resource)).flatten(),
        });
        let status = upgrade.advance(&nodes.collect::<Vec<_>>(), clock::now());
        if resource.status.as_ref() != Some(&status) {
            let earlier = resource.status.as_ref().and_then(|earlier| earlier.state);
            log_state(RolloutKind::DriverUpgrade, name, earlier, status.state, &status.message);
            cluster::replace_status(&context.api(), &*resource, &status).await?;
        }
        Ok((status.is_under_way() || !status.pending_nodes.is_empty()).then_some(WHILE_ROLLING))
    }
}

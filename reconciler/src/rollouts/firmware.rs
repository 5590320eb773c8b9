//! A firmware update's status, which is also where its nodes' turns are given out.

use std::time::Duration;

use defib_common::{clock, cluster, gate::rollout, resources::RolloutKind};
use kube::ResourceExt;

use crate::{node::context::identity, rollouts::member, runtime::context::Context};

/// The write carries the version that was decided on, so two leaders cannot both give out the last turn.
pub async fn reconcile(context: &Context, name: &str) -> kube::Result<Option<Duration>> {
    let Some(update) = context.updates.get(name) else { return Ok(None) };
    let recoveries = context.recoveries.all();
    let members = recoveries.iter().filter_map(|recovery| {
        let node = context.nodes.get(&recovery.name_any())?;
        identity(recovery, Some(&node)).has_labels(&update.spec.node_selector).then(|| member(Some(recovery), &node))
    });
    let status = rollout::firmware::advance(&update, &members.collect::<Vec<_>>(), clock::now());
    if update.status.as_ref() != Some(&status) {
        super::log_state(
            RolloutKind::GPUFirmwareUpdate,
            name,
            update.status.as_ref().and_then(|earlier| earlier.state),
            status.state,
            &status.message,
        );
        cluster::replace_status(&context.api(), &*update, &status).await?;
    }
    Ok(status.finished_at.is_none().then_some(super::WHILE_ROLLING))
}

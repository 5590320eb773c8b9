//! The one step of a driver upgrade that an agent has no right to: removing the old pod, and letting the new one load.

use defib_common::resources::{RecoveryEvent, Step};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde_json::json;

use super::daemon_set::TERMINATING;
use crate::{
    node::{context::NodeContext, drain},
    runtime::{context::Context, freshness, watches},
};

/// Acts only once the agent has claimed its grant, journalled what must come back, and found no holder.
pub async fn replace(context: &Context, node_context: &mut NodeContext) -> kube::Result<()> {
    let due_task = |event: &RecoveryEvent| {
        let assignment = node_context.rollout_orders.assignments.iter().find(|assignment| assignment.is_for(event))?;
        let is_granted = event.running_attempt()?.firmware_digest == Some(assignment.digest());
        if !is_granted || event.step != Some(Step::Reload) {
            return None;
        }
        assignment.driver.clone().filter(|task| task.is_due())
    };
    let Some(task) = node_context.status.open_events().find_map(due_task) else { return Ok(()) };
    let Some(pod) = task.pod.filter(|pod| pod.message.as_deref() != Some(TERMINATING)) else { return Ok(()) };
    freshness::check(context, &*node_context.recovery).await?;
    if pod.revision != task.revision {
        let metadata = ObjectMeta {
            name: Some(pod.name.clone()),
            namespace: Some(task.namespace),
            uid: Some(pod.uid),
            ..ObjectMeta::default()
        };
        if let Some(refusal) = drain::evict(&context.client, &Pod { metadata, ..Pod::default() }).await? {
            tracing::warn!("{}: the driver's pod {} was not evicted: {refusal}", node_context.name(), pod.name);
        }
    } else if let Some(key) = task.safe_load_annotation {
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { key: null } } }));
        let written = context.api::<Node>().patch(node_context.name(), &PatchParams::default(), &patch).await?;
        node_context.node = Some(watches::learn_node(context, written));
    }
    Ok(())
}

//! What `defib approve --dry-run` says of the pods in a cluster.

use defib_common::{cluster, resources::NodeRecovery, socket::Coverage, text::abridged};
use defib_reconciler::{BlockingBudget, DrainPreview, preview_drain};

use super::Cluster;
use crate::failure::Result;

const MAX_PODS_NAMED: usize = 30;

/// Sentences on what the drain for the first of `covered.options` would wait for and evict.
pub fn notes(cluster: &Cluster, recovery: &NodeRecovery, covered: &Coverage) -> Result<Vec<String>> {
    let event = recovery.status.as_ref().and_then(|status| status.event(&covered.event_id));
    let (Some(event), Some(option)) = (event, covered.options.first()) else { return Ok(Vec::new()) };
    if let Some(rollout) = event.ordered_by() {
        let assignment = recovery.spec.assignments.iter().find(|work| Some(&work.id) == event.rollout_id().as_ref());
        return Ok(vec![if assignment.is_some_and(|work| !work.drain.enable) {
            "evicts no pod".into()
        } else {
            format!("rollout {rollout} says which pods are evicted")
        }]);
    }
    let plan = recovery.spec.policies.iter().find(|named| Some(&named.plan) == event.plan.as_ref());
    let settings = plan.map(|named| named.policy.drain.clone()).unwrap_or_default();
    match cluster.wait(preview_drain(&cluster.client, &cluster.namespace, &covered.node_name, option, &settings)) {
        Err(error) if cluster::code(&error) == Some(403) => Ok(vec![format!(
            "to see what would be evicted, ask for the cluster role view too: {}",
            cluster::explain(&error)
        )]),
        preview => Ok(describe(preview?)),
    }
}

fn describe(DrainPreview { awaited, evicted, budgets }: DrainPreview) -> Vec<String> {
    let mut notes = Vec::new();
    if !awaited.is_empty() {
        notes.push(format!("waits for {}", abridged(awaited, MAX_PODS_NAMED)));
    }
    let evicted = if evicted.is_empty() { "no pod".into() } else { abridged(evicted, MAX_PODS_NAMED) };
    notes.push(format!("evicts {evicted}"));
    notes.extend(budgets.into_iter().map(|BlockingBudget { name, allowed, needed }| {
        format!("disruption budget {name} is in the way: it allows {allowed} of these {needed} evictions now")
    }));
    notes
}

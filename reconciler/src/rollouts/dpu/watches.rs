//! Which passes a change of a DPU set, or of a resource that it names, calls for.

use defib_common::{
    Sha256Digest, cluster,
    resources::{BFB, DPU, DPUSet},
};
use kube::{Resource, core::object::HasSpec};

use super::{DpuSets, PASS};
use crate::{
    rollouts::{STATUS_DELAY, fleet::enqueue_differing},
    runtime::{
        cache::Change,
        context::Context,
        queue::Key,
        watches::{enqueue_all_nodes, is_edited},
    },
};

/// Runs for ever.
pub async fn follow(controller: &DpuSets, context: &Context) {
    let all = cluster::watch_config;
    let learnt_checksum = |bfb: &BFB| bfb.status.as_ref()?.checksum.clone();
    tokio::join!(
        controller.sets.follow(context.api(), all(), |change| set_changed(context, change)),
        controller.dpus.follow(context.api(), all(), |change| dpu_changed(context, change)),
        controller.bfbs.follow(context.api(), all(), |change| ref_changed(
            controller,
            context,
            change,
            learnt_checksum
        )),
        controller.flavors.follow(context.api(), all(), |change| ref_changed(controller, context, change, |_| None)),
        controller.clusters.follow(context.api(), all(), |change| ref_changed(controller, context, change, |_| None)),
    );
}

fn set_changed(context: &Context, (_, before, after): Change<'_, DPUSet>) {
    if is_edited(before, after) {
        enqueue_all_nodes(context);
    }
    let [before, after] = [before, after].map(|set| set?.status.as_ref());
    enqueue_differing(context, before.map(|status| &status.rollout.turns), after.map(|status| &status.rollout.turns));
    enqueue_differing(context, before.map(|status| &status.joins), after.map(|status| &status.joins));
    context.queue.push(PASS);
}

fn dpu_changed(context: &Context, (_, before, after): Change<'_, DPU>) {
    if let Some(dpu) = after.or(before) {
        context.queue.push(Key::Node(dpu.spec.node_name.clone()));
    }
    context.queue.push_after(PASS, STATUS_DELAY);
}

/// Handles a change of a BFB, flavor or DPUCluster. Of its status, an assignment depends only on `checksum`.
fn ref_changed<K: Resource + HasSpec<Spec: PartialEq>>(
    controller: &DpuSets,
    context: &Context,
    (_, before, after): Change<'_, K>,
    checksum: fn(&K) -> Option<Sha256Digest>,
) {
    if controller.sets.count() > 0
        && (is_edited(before, after) || before.and_then(checksum) != after.and_then(checksum))
    {
        enqueue_all_nodes(context);
    }
    context.queue.push(PASS);
}

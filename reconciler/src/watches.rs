//! Which passes a change calls for. A change in one place never wakes the fleet unless it bears on the fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use defib_common::{Sha256Digest, cluster, gate::rollout, resources::*};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, Resource, ResourceExt};
use tokio::task::JoinSet;

use crate::{
    cache::Change,
    fence::Marks,
    ledger::Ledger,
    old_requests,
    queue::Key,
    situation::identity,
    world::{World, events, open_events},
};

/// Many nodes may change at once, and the status of a plan or an approval sums them all.
const STATUS_DELAY: Duration = Duration::from_millis(500);

/// So does an update's, but its nodes wait on it for their turns.
const UPDATE_STATUS_DELAY: Duration = Duration::from_millis(100);

const TIDY_DELAY: Duration = Duration::from_secs(2);

/// Returns once every cache is full. They are kept so until the set is dropped.
pub async fn start(world: &Arc<World>) -> JoinSet<()> {
    let mut watches = JoinSet::new();
    let following = world.clone();
    watches.spawn(async move {
        let (world, all) = (&*following, cluster::watch_config);
        let ledger = Api::namespaced(world.client.clone(), &world.options.namespace);
        tokio::join!(
            world.plans.follow(world.api(), all(), |change| plan_changed(world, change)),
            world.approvals.follow(world.api(), all(), |change| approval_changed(world, change)),
            world.requests.follow(world.api(), all(), |change| request_changed(world, change)),
            world.updates.follow(world.api(), all(), |change| update_changed(world, change)),
            world.upgrades.follow(world.api(), all(), |change| upgrade_changed(world, change)),
            world.dpu_sets.follow(world.api(), all(), |change| set_changed(world, change)),
            world.dpus.follow(world.api(), all(), |change| dpu_changed(world, change)),
            world.bfbs.follow(world.api(), all(), |change| kit_changed(world, change, |bfb| bfb
                .status
                .as_ref()?
                .checksum
                .clone())),
            world.flavors.follow(world.api(), all(), |change| kit_changed(world, change, |_| None)),
            world.dpu_clusters.follow(world.api(), all(), |change| kit_changed(world, change, |_| None)),
            world.recoveries.follow(world.api(), all(), |change| recovery_changed(world, change)),
            world.nodes.follow(world.api(), all(), |change| node_changed(world, change)),
            crate::taints::follow(world),
            world.ledgers.follow(ledger, all().fields(&format!("metadata.name={}", Ledger::NAME)), |change| {
                ledger_changed(world, change)
            }),
        );
    });
    tokio::join!(
        world.plans.filled(),
        world.approvals.filled(),
        world.requests.filled(),
        world.updates.filled(),
        world.upgrades.filled(),
        world.dpu_sets.filled(),
        world.dpus.filled(),
        world.bfbs.filled(),
        world.flavors.filled(),
        world.dpu_clusters.filled(),
        world.recoveries.filled(),
        world.nodes.filled(),
        world.slices.filled(),
        world.ledgers.filled()
    );
    watches
}

pub fn learn_recovery(world: &World, recovery: NodeRecovery) -> Arc<NodeRecovery> {
    world.recoveries.learn(recovery, |change| recovery_changed(world, change))
}

pub fn learn_node(world: &World, node: Node) -> Arc<Node> {
    world.nodes.learn(node, |change| node_changed(world, change))
}

pub fn learn_ledger(world: &World, map: ConfigMap) {
    world.ledgers.learn(map, |change| ledger_changed(world, change));
}

pub fn rewind_ledger(world: &World, read: &ConfigMap, known: &ConfigMap) {
    if world.ledgers.rewind(read, known, |change| ledger_changed(world, change)) {
        enqueue_everything(world);
    }
}

pub fn enqueue_everything(world: &World) {
    let ledger = world.ledger();
    let marked = world.nodes.all().into_iter().filter(|node| Marks::are_on(node)).map(|node| node.name_any());
    let nodes = world.recoveries.names().into_iter().chain(marked).chain(ledger.slots.keys().cloned()).map(Key::Node);
    let approvals = world.approvals.names().into_iter().map(Key::Approval);
    let requests = world.requests.names().into_iter().map(Key::Request);
    nodes.chain(approvals).chain(requests).chain([Key::Plans, Key::OldRequests]).for_each(|key| world.queue.push(key));
    world.updates.names().into_iter().for_each(|name| world.queue.push(Key::Update(name)));
    world.upgrades.names().into_iter().map(Key::Upgrade).chain([Key::DpuSets]).for_each(|key| world.queue.push(key));
}

pub fn enqueue_all_nodes(world: &World) {
    world.recoveries.names().into_iter().for_each(|name| world.queue.push(Key::Node(name)));
}

pub fn enqueue_rollouts(world: &World) {
    let sets = (world.dpu_sets.count() > 0).then_some(Key::DpuSets);
    world
        .upgrades
        .names()
        .into_iter()
        .map(Key::Upgrade)
        .chain(sets)
        .for_each(|key| world.queue.push_after(key, UPDATE_STATUS_DELAY));
    for update in world.updates.all() {
        if update.status.as_ref().is_none_or(|status| status.state != Some(UpdateState::Completed)) {
            world.queue.push_after(Key::Update(update.name_any()), UPDATE_STATUS_DELAY);
        }
    }
}

fn enqueue_nodes(world: &World, among: Vec<Arc<NodeRecovery>>, concerned: impl Fn(&NodeRecovery) -> bool) {
    let nodes = among.iter().filter(|recovery| concerned(recovery));
    nodes.for_each(|recovery| world.queue.push(Key::Node(recovery.name_any())));
}

/// The part of an approval's status that decisions depend on. Its audit trail changes with every repair.
fn binding(status: &ApprovalStatus) -> impl PartialEq + use<> {
    (status.first_seen_at, status.open_events.clone())
}

fn plan_changed(world: &World, (_, before, now): Change<'_, GPURecoveryPlan>) {
    let approvals = |plan: Option<&GPURecoveryPlan>| {
        Some(plan?.status.as_ref()?.approvals.values().map(binding).collect::<Vec<_>>())
    };
    let image = |plan: Option<&GPURecoveryPlan>| plan?.status.as_ref()?.resolved_image.clone();
    if before.map(|plan| &plan.spec) != now.map(|plan| &plan.spec) || image(before) != image(now) {
        enqueue_all_nodes(world);
    } else if approvals(before) != approvals(now) {
        enqueue_nodes(world, world.troubled(), |_| true);
    }
    world.queue.push_after(Key::Plans, if is_edited(before, now) { Duration::ZERO } else { STATUS_DELAY });
}

fn update_changed(world: &World, (name, before, now): Change<'_, GPUFirmwareUpdate>) {
    enqueue_nodes(world, world.recoveries.all(), |recovery| {
        let node = identity(recovery, world.nodes.get(&recovery.name_any()).as_deref());
        let order = |update: Option<&GPUFirmwareUpdate>| rollout::order(update?, &node);
        order(before) != order(now)
    });
    world.queue.push(Key::Update(name.into()));
}

/// The nodes for which two maps differ.
fn enqueue_differing<T: PartialEq>(
    world: &World,
    before: Option<&BTreeMap<String, T>>,
    now: Option<&BTreeMap<String, T>>,
) {
    let differs = |node: &&String| before.and_then(|map| map.get(*node)) != now.and_then(|map| map.get(*node));
    before
        .into_iter()
        .chain(now)
        .flat_map(BTreeMap::keys)
        .filter(differs)
        .for_each(|node| world.queue.push(Key::Node(node.clone())));
}

fn is_edited<K: Resource>(before: Option<&K>, now: Option<&K>) -> bool {
    let version = |object: &K| (object.meta().uid.clone(), object.meta().generation);
    before.map(version) != now.map(version)
}

fn upgrade_changed(world: &World, (name, before, now): Change<'_, DriverUpgrade>) {
    if is_edited(before, now) {
        enqueue_all_nodes(world);
    }
    let [before, now] = [before, now].map(|upgrade| Some(&upgrade?.status.as_ref()?.turns));
    enqueue_differing(world, before, now);
    world.queue.push(Key::Upgrade(name.into()));
}

fn set_changed(world: &World, (_, before, now): Change<'_, DPUSet>) {
    if is_edited(before, now) {
        enqueue_all_nodes(world);
    }
    let [before, now] = [before, now].map(|set| set?.status.as_ref());
    enqueue_differing(world, before.map(|status| &status.rollout.turns), now.map(|status| &status.rollout.turns));
    enqueue_differing(world, before.map(|status| &status.joins), now.map(|status| &status.joins));
    world.queue.push(Key::DpuSets);
}

fn dpu_changed(world: &World, (_, before, now): Change<'_, DPU>) {
    now.or(before).into_iter().for_each(|dpu| world.queue.push(Key::Node(dpu.spec.node_name.clone())));
    world.queue.push_after(Key::DpuSets, UPDATE_STATUS_DELAY);
}

fn kit_changed<K: Resource>(world: &World, (_, before, now): Change<'_, K>, checksum: fn(&K) -> Option<Sha256Digest>) {
    if world.dpu_sets.count() > 0 && (is_edited(before, now) || before.and_then(checksum) != now.and_then(checksum)) {
        enqueue_all_nodes(world);
    }
    world.queue.push(Key::DpuSets);
}

fn approval_changed(world: &World, (name, before, now): Change<'_, RecoveryApproval>) {
    let named = now.or(before).and_then(|approval| approval.spec.terms.event_id.as_ref());
    let essence = |approval: &RecoveryApproval| (approval.spec.clone(), approval.status.as_ref().map(binding));
    if before.map(essence) == now.map(essence) {
        return world.queue.push_after(Key::Approval(name.into()), STATUS_DELAY);
    }
    let is_named = |event: &RecoveryEvent| named.is_none_or(|id| *id == event.id);
    enqueue_nodes(world, world.troubled(), |recovery| open_events(recovery).any(is_named));
    world.queue.push(Key::Approval(name.into()));
}

fn request_changed(world: &World, (name, before, now): Change<'_, RecoveryRequest>) {
    world.queue.push_after(Key::OldRequests, TIDY_DELAY);
    let is_over = |request: &RecoveryRequest| old_requests::has_finished(request) && !request.spec.force;
    if before.is_some_and(is_over) && now.is_none_or(is_over) {
        return;
    }
    if let Some(request) = now.or(before).map(|request| &request.spec) {
        let nodes = match request.action {
            RequestAction::Hold => world.troubled(),
            _ => addressee(world, request).into_iter().collect(),
        };
        enqueue_nodes(world, nodes, |_| true);
    }
    world.queue.push(Key::Request(name.into()));
}

pub fn addressee(world: &World, request: &RequestSpec) -> Option<Arc<NodeRecovery>> {
    match &request.node_name {
        Some(name) => world.recoveries.get(name),
        None => world.recoveries.all().into_iter().find(|recovery| is_addressed(request, recovery)),
    }
}

/// Whether a request other than a hold is for this node.
pub fn is_addressed(request: &RequestSpec, recovery: &NodeRecovery) -> bool {
    match &request.node_name {
        Some(name) => recovery.metadata.name.as_ref() == Some(name),
        None => events(recovery).any(|event| request.event_id.as_ref() == Some(&event.id)),
    }
}

fn recovery_changed(world: &World, (name, before, now): Change<'_, NodeRecovery>) {
    world.census().replace(name, before, now);
    world.queue.push(Key::Node(name.into()));
    world.queue.push_after(Key::Plans, STATUS_DELAY);
    if before.map(|recovery| &recovery.status) == now.map(|recovery| &recovery.status) {
        return;
    }
    enqueue_rollouts(world);
    let Some(recovery) = now.or(before) else { return };
    if events(recovery).next().is_some() {
        let ids: BTreeSet<_> = events(recovery).map(|event| &event.id).collect();
        let used = events(recovery).flat_map(|event| &event.attempts).map(|attempt| attempt.approval_id.clone());
        let approvals = world.approvals.all();
        let waiting = approvals.iter().filter(|approval| {
            let seen = approval.status.iter().flat_map(|status| status.open_events.keys());
            approval.spec.terms.event_id.iter().chain(seen).any(|id| ids.contains(id))
        });
        for name in used.filter(|name| world.approvals.exists(name)).chain(waiting.map(|approval| approval.name_any()))
        {
            world.queue.push_after(Key::Approval(name), STATUS_DELAY);
        }
    }
    let requests = world.requests.all().into_iter().filter(|request| !request.is_answered() || request.spec.force);
    requests
        .filter(|request| is_addressed(&request.spec, recovery))
        .for_each(|request| world.queue.push(Key::Request(request.name_any())));
}

fn node_changed(world: &World, (name, before, now): Change<'_, Node>) {
    let essence = |node: &Node| {
        (
            node.uid(),
            node.metadata.labels.clone(),
            node.metadata.annotations.clone(),
            node.spec.clone(),
            node.status.clone(),
        )
    };
    if before.map(essence) != now.map(essence)
        && (world.recoveries.exists(name) || now.or(before).is_some_and(Marks::are_on))
    {
        world.queue.push(Key::Node(name.into()));
        enqueue_rollouts(world);
    }
}

fn ledger_changed(world: &World, (.., now): Change<'_, ConfigMap>) {
    let (before, now) = (world.replace_ledger(now.map(Ledger::of).unwrap_or_default()), world.ledger());
    if before.stopped != now.stopped {
        return enqueue_everything(world);
    }
    let freed = before.slots.keys().filter(|node| !now.slots.contains_key(*node));
    let taken = now.slots.keys().filter(|node| !before.slots.contains_key(*node));
    freed.clone().chain(taken).for_each(|node| world.queue.push(Key::Node(node.clone())));
    if freed.count() > 0 {
        enqueue_nodes(world, world.troubled(), |recovery| {
            recovery.spec.decisions.iter().any(|decision| decision.cause.reason == StateReason::BudgetFull)
        });
    }
}

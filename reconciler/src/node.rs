//! One pass over one node.
//!
//! Closing goes slot, decision, fence, drain, pause, grant; opening goes decision, fence, slot. Each step is a write
//! of its own, so a pass that is cut short anywhere leaves the node closed rather than open.

use std::{sync::Arc, time::Duration};

use defib_common::{
    cluster,
    gate::{Approval, DrainProgress},
    resources::*,
};
use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt, api::ListParams, core::DeserializeGuard};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    announce,
    budget::Limits,
    drain::{self, Standing},
    fence::{self, FINALIZER, Marks, Wanted, has_finalizer},
    freshness,
    ledger::{self, Entry},
    old_requests,
    rollouts::{Assignee, driver_pod},
    situation::{self, Situation},
    watches,
    world::World,
};

/// Deadlines, windows and disruption budgets send no event.
const WHILE_WORKING: Duration = Duration::from_secs(1);
const WHILE_WAITING: Duration = Duration::from_secs(2);
/// Device taints are not watched, so they are put back this often.
const REASSERT: Duration = Duration::from_secs(60);
/// A live agent creates its object again at once. One that is restarting needs a little longer.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);

pub async fn reconcile(world: &Arc<World>, name: &str) -> kube::Result<Option<Duration>> {
    if world.ledger().stopped {
        world.forget(name);
        return Ok(None);
    }
    let Some(cached) = world.recoveries.get(name) else {
        // One that cannot be read counts as fenced.
        return if world.recoveries.exists(name) { Ok(None) } else { clear_orphan(world, name).await };
    };
    world.remember(name, |memory| memory.orphaned_since = None);
    let mut situation = match world.remember(name, |memory| std::mem::take(&mut memory.is_behind)) {
        true => match freshness::read(world, name).await? {
            Some(situation) => situation,
            None => return Ok(Some(WHILE_WAITING)),
        },
        false => Situation::new(world, cached, world.nodes.get(name)),
    };
    let decided: Vec<_> = situation.recovery.spec.decisions.iter().map(|decision| decision.event_id.clone()).collect();
    let acted = if is_settled(world, &mut situation) { Ok(false) } else { act(world, &mut situation).await };
    world.remember(name, |memory| {
        memory.is_behind = acted.is_err();
        // A refusal is no outage: were it one, a write that is always refused would keep a drain from timing out.
        if acted.as_ref().err().is_none_or(|error| cluster::code(error).is_some()) {
            memory.working = Some((situation.working_since, Instant::now()));
        }
    });
    // After the fence, which matters more, and whether or not that went up.
    let (told, ()) =
        tokio::join!(announce::condition(world, &situation), announce::events(world, &situation, &decided));
    let is_working = told.and(acted)?;
    Ok(if is_working { Some(WHILE_WORKING) } else { situation.status.open_events().next().map(|_| WHILE_WAITING) })
}

/// Whether, going by the caches, there is nothing to write.
fn is_settled(world: &World, situation: &mut Situation) -> bool {
    let ledger = world.ledger();
    if let Some((event, ..)) = situation.candidate() {
        let limits = Limits::new(world, &event);
        let objection = limits.objection(&ledger, &world.census(), situation.name());
        situation.closed = situation.closed.take().or(objection);
    }
    let spec = situation.spec(situation.decide(&DrainProgress::Done));
    let marks =
        situation.marks.toward(&situation.wanted(&spec.decisions), situation.marks.device_taints.clone(), false);
    let is_due = !marks.device_taints.is_empty()
        && world.remember(situation.name(), |memory| memory.last_asserted.is_none_or(|time| time.elapsed() > REASSERT));
    spec == situation.recovery.spec
        && !spec.decisions.iter().any(Decision::is_active)
        && !ledger.slots.contains_key(situation.name())
        && !is_due
        && situation.node.as_ref().is_none_or(|node| marks.patch(node).is_none())
        && owners(situation).is_none()
        && has_finalizer(&situation.recovery)
            == (marks.is_fence() && situation.recovery.metadata.deletion_timestamp.is_none())
}

/// Returns whether the node is being drained or repaired.
async fn act(world: &Arc<World>, situation: &mut Situation) -> kube::Result<bool> {
    // Before the node is found idle, if it is.
    let stamp = world.ledger().slots.get(situation.name()).map(|slot| slot.stamp.clone());
    situation.is_confirmed &= stamp.is_none();
    let standing = advance(world, situation).await?;
    let mut decisions = situation.decide(&standing.progress);
    for decision in
        decisions.iter_mut().filter(|decision| matches!(decision.verdict, Verdict::Drain | Verdict::Abandon))
    {
        // An abandoned drain keeps the blockers that it ended on.
        if !situation.recovery.spec.decisions.contains(decision) || decision.verdict == Verdict::Drain {
            (decision.pods_blocking_drain, decision.claims_blocking_reset) =
                (standing.pods.clone(), standing.claims.clone());
        }
    }
    let mut wanted = situation.wanted(&decisions);
    if wanted.is_working {
        wanted.labels = standing.labels.into_iter().chain(wanted.labels).collect();
    }
    let is_fenced = wanted.is_working || !wanted.quarantined.is_empty();
    write_spec(world, situation, decisions, is_fenced).await?;
    // A new object, or one from a backup, says nothing of the node until its agent has written to it.
    if situation.recovery.status.is_none() {
        return drop_finalizer_unless(world, situation, true).await.map(|()| false);
    }
    let name = situation.name().to_owned();
    let running = situation.status.open_events().find(|event| event.running_attempt().is_some());
    if let Some(limits) =
        running.filter(|_| !world.ledger().slots.contains_key(&name)).map(|event| Limits::new(world, event))
    {
        freshness::confirm(world, situation).await?;
        ledger::enter(world, &name, Entry::Record(limits)).await?;
    }
    mark(world, situation, &wanted, standing.needs_cordon).await?;
    driver_pod::replace(world, situation).await?;
    if !wanted.is_working {
        drain::end(world, &name);
        if let Some(stamp) = stamp {
            freshness::confirm(world, situation).await?;
            ledger::enter(world, &name, Entry::Release { stamp }).await?;
        }
        // A deletion waits for a claimed repair. A quarantine outlasts it on the Node, for the agent's next object.
        drop_finalizer_unless(world, situation, is_fenced).await?;
    }
    Ok(wanted.is_working)
}

async fn mark(world: &World, situation: &mut Situation, wanted: &Wanted, needs_cordon: bool) -> kube::Result<()> {
    let Some(node) = situation.node.clone() else { return Ok(()) };
    let marks = situation.marks.toward(wanted, situation.marks.device_taints.clone(), needs_cordon);
    let was_asserted = world.remember(situation.name(), |memory| memory.last_asserted);
    if marks.patch(&node).is_none() && was_asserted.is_some_and(|time| time.elapsed() <= REASSERT) {
        return Ok(());
    }
    freshness::confirm(world, situation).await?;
    if let Some(written) = fence::apply(world, &node, wanted, needs_cordon).await? {
        situation.marks = Marks::of(&written);
        situation.node = Some(watches::learn_node(world, written));
    }
    world.remember(situation.name(), |memory| memory.last_asserted = Some(Instant::now()));
    Ok(())
}

/// Takes the approved event that is next in line one step towards its grant.
async fn advance(world: &Arc<World>, situation: &mut Situation) -> kube::Result<Standing> {
    let Some((event, decision, work)) = situation.candidate() else { return Ok(Standing::of(DrainProgress::Done)) };
    let limits = Limits::new(world, &event);
    let previous =
        situation.recovery.spec.decisions.iter().find(|old| old.is_active() && old.work.as_ref() == Some(&work));
    let previous = previous.map(|old| old.verdict);
    let name = situation.name().to_owned();
    if previous.is_none() || !world.ledger().slots.contains_key(&name) {
        situation.closed = ledger::enter(world, &name, Entry::Reserve(limits.clone())).await?;
    }
    let wanted = situation.wanted(&situation.decide(&DrainProgress::Done));
    let is_whole = situation.node.as_ref().is_some_and(|node| situation.marks.patch(node).is_none());
    let is_fenced = previous.is_some() && is_whole && situation.marks.attempt == wanted.attempt;
    let drained_at = world.remember(&name, |memory| memory.drained_at);
    // The agent is about to claim it, and the pass that the grant's own write brings about need not look again.
    if previous == Some(Verdict::Grant) && is_fenced && drained_at.is_some_and(|time| time.elapsed() < WHILE_WORKING) {
        return Ok(Standing::of(DrainProgress::Done));
    }
    let standing = drain::advance(world, situation, &event, &decision, &work, is_fenced).await?;
    if standing.progress == DrainProgress::Done && previous != Some(Verdict::Grant) {
        read_consent_afresh(world, situation, &event, &work).await?;
        // What was drained for is all that may be granted.
        if situation.candidate().is_some_and(|(_, _, now)| now != work) {
            return Ok(Standing::pending("the approval has changed"));
        }
        if situation.candidate().is_some() {
            // The write to the Node also shows that its fence stands, whatever the cache says.
            let reserve = ledger::enter(world, &name, Entry::Reserve(limits));
            situation.closed = tokio::try_join!(reserve, mark(world, situation, &wanted, false))?.0;
            world.remember(&name, |memory| memory.drained_at = Some(Instant::now()));
        }
    }
    Ok(standing)
}

/// A watch can freeze without a word, and a revocation or a hold must not be missed for that.
async fn read_consent_afresh(
    world: &World,
    situation: &mut Situation,
    event: &RecoveryEvent,
    work: &Work,
) -> kube::Result<()> {
    let named = |kind: RolloutKind| event.ordered_by().filter(|_| event.reason == kind.reason());
    let resource = Some(work.approval_id.as_str()).filter(|id| !id.contains([':', '/']));
    let all = world.api::<DeserializeGuard<RecoveryRequest>>();
    let unfinished = ListParams::default().labels(&format!("!{}", old_requests::FINISHED_LABEL));
    let (requests, plan, approval, update, upgrade, set) = tokio::try_join!(
        all.list(&unfinished),
        freshness::get::<GPURecoveryPlan>(world, event.plan.as_deref()),
        freshness::get::<RecoveryApproval>(world, resource),
        freshness::get::<GPUFirmwareUpdate>(world, named(RolloutKind::GPUFirmwareUpdate)),
        freshness::get::<DriverUpgrade>(world, named(RolloutKind::DriverUpgrade)),
        freshness::get::<DPUSet>(world, named(RolloutKind::DPUSet)),
    )?;
    // A hold that was copied from an old one has that one's label, until the reconciler takes it off.
    let cached = world.requests.all();
    let labelled = cached.iter().map(|request| &**request).filter(|request| old_requests::is_labelled(request));
    situation.holds = situation::holds(requests.iter().flat_map(|guard| &guard.0).chain(labelled));
    situation.closed =
        requests.iter().find(|guard| guard.0.is_err()).map(|guard| situation::unreadable(&guard.name_any()));
    situation.approvals.retain(|approval| approval.id != work.approval_id);
    if let Some(name) = &event.plan {
        situation
            .approvals
            .extend(plan.iter().flat_map(Approval::of_plan).filter(|approval| approval.id == work.approval_id));
        situation.plans.retain(|old| old.metadata.name.as_ref() != Some(name));
        situation.plans.extend(plan);
    }
    named(RolloutKind::GPUFirmwareUpdate).into_iter().for_each(|name| situation.learn_update(name, update.as_ref()));
    if let Some((id, node)) = event.rollout_id().zip(situation.node.clone()) {
        let assignee = Assignee::new(world, &situation.recovery, &node);
        let fresh = upgrade.and_then(|upgrade| assignee.of_upgrade(&upgrade)).or_else(|| assignee.of_set(&set?));
        situation.learn_assignment(&id, fresh);
    }
    situation.approvals.extend(approval.as_ref().map(Approval::of_resource));
    Ok(())
}

/// The owner references that it should have, if it does not. They make it go when its Node does.
fn owners(situation: &Situation) -> Option<serde_json::Value> {
    let owner = situation.node.as_ref()?.owner_ref(&())?;
    (!situation.recovery.owner_references().contains(&owner)).then(|| json!([owner]))
}

/// The write carries the version that was decided on, as does the agent's claim: only one of the two can land.
async fn write_spec(
    world: &World,
    situation: &mut Situation,
    decisions: Vec<Decision>,
    is_fenced: bool,
) -> kube::Result<()> {
    let (recovery, spec) = (&situation.recovery, situation.spec(decisions));
    let mut parts = Vec::new();
    parts.extend((spec != recovery.spec).then(|| ("/spec", json!(spec))));
    parts.extend(owners(situation).map(|owners| ("/metadata/ownerReferences", owners)));
    if is_fenced && !has_finalizer(recovery) && recovery.metadata.deletion_timestamp.is_none() {
        parts.push(("/metadata/finalizers", json!([recovery.finalizers(), &[FINALIZER.to_owned()]].concat())));
    }
    if !parts.is_empty() {
        let written = cluster::replace_parts(&world.api(), &**recovery, &parts).await?;
        (situation.recovery, situation.is_confirmed) = (watches::learn_recovery(world, written), true);
    }
    Ok(())
}

async fn drop_finalizer_unless(world: &World, situation: &Situation, is_kept: bool) -> kube::Result<()> {
    if !is_kept || situation.recovery.metadata.deletion_timestamp.is_some() {
        let written = fence::drop_finalizer(&world.client, &*situation.recovery).await?;
        written.into_iter().for_each(|recovery| drop(watches::learn_recovery(world, recovery)));
    }
    Ok(())
}

/// A node that has no `NodeRecovery` any more.
async fn clear_orphan(world: &World, name: &str) -> kube::Result<Option<Duration>> {
    let (node, slot) = (world.nodes.get(name), world.ledger().slots.get(name).cloned());
    if slot.is_none() && !node.as_deref().is_some_and(|node| Marks::are_on(node) || announce::has_condition(node)) {
        world.forget(name);
        return Ok(None);
    }
    let waited = world.remember(name, |memory| memory.orphaned_since.get_or_insert_with(Instant::now).elapsed());
    if waited < ORPHAN_GRACE {
        return Ok(Some(ORPHAN_GRACE - waited));
    }
    let node = world.api::<Node>().get_opt(name).await?;
    if world.api::<NodeRecovery>().get_opt(name).await?.is_some() {
        return Ok(None);
    }
    if let Some(node) = node {
        // Someone has forced the object out from under a grant, and the card may be half reset.
        if Marks::of(&node).granted {
            return Ok(None);
        }
        fence::apply(world, &node, &Wanted::default(), false).await?;
        announce::remove_condition(&world.client, &node).await?;
    }
    let Some(slot) = slot else { return Ok(None) };
    ledger::enter(world, name, Entry::Release { stamp: slot.stamp }).await.map(|_| None)
}

//! One pass over one node.
//!
//! Closing a node takes these steps in order: reserve a slot in the ledger, write the decision, fence, drain, pause
//! daemons, grant. Opening it takes these: write the decision, lift the fence, free the slot. Each step is a write of
//! its own, so a pass that is cut short anywhere leaves the node closed rather than open.

use std::{sync::Arc, time::Duration};

use defib_common::{
    cluster,
    gate::DrainProgress,
    resources::{Decision, NodeRecovery, Verdict},
};
use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    node::{
        budget::Limits,
        consent,
        context::NodeContext,
        departure,
        drain::{self, DrainStatus},
        fence::{self, FINALIZER, Marks, Wanted, has_finalizer},
        ledger::{self, Entry},
        publish::{self, conditions},
    },
    runtime::{context::Context, freshness, watches},
};

/// How often a node under repair has a pass. Deadlines, windows and disruption budgets send no watch event.
const WHILE_WORKING: Duration = Duration::from_secs(1);
const WHILE_WAITING: Duration = Duration::from_secs(2);
/// Device taints are not watched, so they are put back this often.
const REASSERT: Duration = Duration::from_secs(60);
/// How long marks outlast a `NodeRecovery`. A live agent creates the object again at once, and a restarting agent
/// needs a little longer.
const ORPHAN_GRACE: Duration = Duration::from_secs(30);

/// Makes one pass over the node. Returns how soon the next is due, if no change triggers it earlier.
pub async fn reconcile(context: &Arc<Context>, name: &str) -> kube::Result<Option<Duration>> {
    if context.ledger().stopped {
        context.forget(name);
        return Ok(None);
    }
    let Some(cached) = context.recoveries.get(name) else {
        // A node whose `NodeRecovery` cannot be read counts as fenced.
        return if context.recoveries.exists(name) { Ok(None) } else { clear_orphan(context, name).await };
    };
    context.remember(name, |memory| memory.orphaned_since = None);
    let is_behind = context.remember(name, |memory| std::mem::take(&mut memory.is_behind));
    let mut node_context = if is_behind {
        let Some(fresh) = freshness::read(context, name).await? else { return Ok(Some(WHILE_WAITING)) };
        fresh
    } else {
        NodeContext::new(context, cached, context.nodes.get(name))
    };
    if departure::delete_if_abandoned(context, &node_context).await? {
        return Ok(Some(WHILE_WORKING));
    }
    let decided: Vec<_> =
        node_context.recovery.spec.decisions.iter().map(|decision| decision.event_id.clone()).collect();
    drain::survey(context, &mut node_context).await;
    let acted = if is_settled(context, &mut node_context) { Ok(false) } else { act(context, &mut node_context).await };
    context.remember(name, |memory| {
        memory.is_behind = acted.is_err();
        // A refusal is no outage: were it one, a write that is always refused would keep a drain from timing out.
        if acted.as_ref().err().is_none_or(|error| cluster::code(error).is_some()) {
            memory.working = Some((node_context.working_since, Instant::now()));
        }
    });
    // Publishing comes after the fence, which matters more, and happens even if the fence failed.
    let (published, ()) = tokio::join!(
        conditions::device_fault(context, &node_context),
        publish::events(context, &node_context, &decided)
    );
    let is_working = published.and(acted)?;
    if is_working {
        Ok(Some(WHILE_WORKING))
    } else if node_context.status.open_events().next().is_some() {
        Ok(Some(WHILE_WAITING))
    } else {
        context.remember(name, |memory| memory.dra_devices.clear());
        Ok(node_context.liveness.recheck)
    }
}

/// Whether, going by the caches, there is nothing to write. Also closes `node_context` if the budget has no room.
fn is_settled(context: &Context, node_context: &mut NodeContext) -> bool {
    let ledger = context.ledger();
    if let Some((event, ..)) = node_context.candidate() {
        let limits = Limits::new(context, &event);
        let objection = limits.objection(context, &ledger, node_context.name());
        node_context.closed = node_context.closed.take().or(objection);
    }
    let spec = node_context.spec(node_context.decide(&DrainProgress::Done));
    let wanted = node_context.wanted(&spec.decisions);
    let marks = node_context.marks.toward(&wanted, node_context.marks.device_taints.clone(), false);
    let must_reassert = !marks.device_taints.is_empty()
        && context
            .remember(node_context.name(), |memory| memory.last_asserted.is_none_or(|time| time.elapsed() > REASSERT));
    let needs_finalizer = marks.is_fence() && !node_context.is_being_deleted();
    spec == node_context.recovery.spec
        && !spec.decisions.iter().any(Decision::is_active)
        && !ledger.slots.contains_key(node_context.name())
        && !must_reassert
        && node_context
            .node
            .as_ref()
            .is_none_or(|node| marks.patch(node).is_none() && conditions::unwanted_handovers(node, None).is_empty())
        && missing_owners(node_context).is_none()
        && has_finalizer(&node_context.recovery) == needs_finalizer
}

/// Makes the pass's writes. Returns whether the node is being drained or repaired.
async fn act(context: &Arc<Context>, node_context: &mut NodeContext) -> kube::Result<bool> {
    // The stamp is read before the node may be found idle, so that a slot reserved again since then is not freed.
    let stamp = context.ledger().slots.get(node_context.name()).map(|slot| slot.stamp.clone());
    if stamp.is_some() {
        node_context.is_confirmed = false;
    }
    let drain_status = advance(context, node_context).await?;
    let mut decisions = node_context.decide(&drain_status.progress);
    for decision in
        decisions.iter_mut().filter(|decision| matches!(decision.verdict, Verdict::Drain | Verdict::Abandon))
    {
        // An abandoned drain keeps the blockers that it ended on.
        if !node_context.recovery.spec.decisions.contains(decision) || decision.verdict == Verdict::Drain {
            decision.pods_blocking_drain = drain_status.pods.clone();
            decision.claims_blocking_reset = drain_status.claims.clone();
        }
    }
    let mut wanted = node_context.wanted(&decisions);
    if wanted.is_working {
        wanted.labels = drain_status.labels.into_iter().chain(wanted.labels).collect();
    }
    let is_fenced = wanted.is_fence();
    let handover = node_context.handover(&decisions);
    let needs_slot = wanted.is_working && !node_context.has_lost_node();
    write_spec(context, node_context, decisions, is_fenced).await?;
    // A `NodeRecovery` that is new or from a backup says nothing of the node until its agent has written to it.
    if node_context.recovery.status.is_none() {
        if node_context.is_being_deleted() {
            drop_finalizer(context, node_context).await?;
        }
        return Ok(false);
    }
    let name = node_context.name().to_owned();
    let running = node_context.status.open_events().find(|event| event.running_attempt().is_some());
    if let Some(event) = running
        && !node_context.has_lost_node()
        && !context.ledger().slots.contains_key(&name)
    {
        let limits = Limits::new(context, event);
        freshness::confirm(context, node_context).await?;
        ledger::enter(context, &name, Entry::Record(limits)).await?;
    }
    conditions::withdraw_handover(context, node_context, handover.as_ref()).await?;
    if !drain_status.is_barrier_unknown {
        write_marks(context, node_context, &wanted, drain_status.needs_cordon).await?;
    } else if !wanted.quarantined.is_empty() {
        // A quarantine must not wait. The marks name no attempt, so the next pass chooses the barrier again.
        write_marks(context, node_context, &Wanted { attempt: None, ..wanted.clone() }, false).await?;
    }
    if let Some(condition) = &handover {
        conditions::hand_over(context, node_context, condition).await?;
    }
    for controller in context.rollouts.running() {
        controller.assist_agent(context, node_context).await?;
    }
    if !needs_slot {
        drain::end(context, &name);
        if let Some(stamp) = stamp {
            freshness::confirm(context, node_context).await?;
            ledger::enter(context, &name, Entry::Release { stamp }).await?;
        }
    }
    // A deletion waits for a claimed repair. A quarantine outlasts it on the Node, for the agent's next object.
    if !wanted.is_working && (!is_fenced || node_context.is_being_deleted()) {
        drop_finalizer(context, node_context).await?;
    }
    Ok(needs_slot)
}

async fn write_marks(
    context: &Context,
    node_context: &mut NodeContext,
    wanted: &Wanted,
    needs_cordon: bool,
) -> kube::Result<()> {
    let Some(node) = node_context.node.clone() else { return Ok(()) };
    let marks = node_context.marks.toward(wanted, node_context.marks.device_taints.clone(), needs_cordon);
    let last_asserted = context.remember(node_context.name(), |memory| memory.last_asserted);
    if marks.patch(&node).is_none() && last_asserted.is_some_and(|time| time.elapsed() <= REASSERT) {
        return Ok(());
    }
    freshness::confirm(context, node_context).await?;
    // If what follows fails half way, the marks may record a DeviceTaintRule that does not exist.
    context.remember(node_context.name(), |memory| memory.last_asserted = None);
    if let Some(written) = fence::apply(context, &node, wanted, needs_cordon).await? {
        node_context.marks = Marks::of(&written);
        node_context.node = Some(watches::learn_node(context, written));
    }
    context.remember(node_context.name(), |memory| memory.last_asserted = Some(Instant::now()));
    Ok(())
}

/// Takes the approved event that is next in line one step towards its grant.
async fn advance(context: &Arc<Context>, node_context: &mut NodeContext) -> kube::Result<DrainStatus> {
    let Some((event, decision, work)) = node_context.candidate() else {
        return Ok(DrainStatus::of(DrainProgress::Done));
    };
    let limits = Limits::new(context, &event);
    let previous =
        node_context.recovery.spec.decisions.iter().find(|old| old.is_active() && old.work.as_ref() == Some(&work));
    let previous_verdict = previous.map(|old| old.verdict);
    let name = node_context.name().to_owned();
    if previous_verdict.is_none() || !context.ledger().slots.contains_key(&name) {
        node_context.closed = ledger::enter(context, &name, Entry::Reserve(limits.clone())).await?;
    }
    let wanted = node_context.wanted(&node_context.decide(&DrainProgress::Done));
    let are_marks_intact = node_context.node.as_ref().is_some_and(|node| node_context.marks.patch(node).is_none());
    let is_fenced = previous_verdict.is_some() && are_marks_intact && node_context.marks.attempt == wanted.attempt;
    let drained_at = context.remember(&name, |memory| memory.drained_at);
    // The agent is about to claim the grant, and the pass that the grant's write triggers need not list the pods again.
    if previous_verdict == Some(Verdict::Grant)
        && is_fenced
        && drained_at.is_some_and(|time| time.elapsed() < WHILE_WORKING)
    {
        return Ok(DrainStatus::of(DrainProgress::Done));
    }
    let drain_status = drain::advance(context, node_context, &event, &decision, &work, is_fenced).await?;
    if drain_status.progress == DrainProgress::Done && previous_verdict != Some(Verdict::Grant) {
        consent::reread(context, node_context, &event, &work).await?;
        // What was drained for is all that may be granted.
        if node_context.candidate().is_some_and(|(_, _, current)| current != work) {
            return Ok(DrainStatus::pending("the approval has changed"));
        }
        if node_context.candidate().is_some() {
            let reserve = ledger::enter(context, &name, Entry::Reserve(limits));
            let (objection, ()) = tokio::try_join!(reserve, confirm_fence(context, node_context, &wanted))?;
            node_context.closed = objection;
            context.remember(&name, |memory| memory.drained_at = Some(Instant::now()));
        }
    }
    Ok(drain_status)
}

/// Writes the marks of a grant. Fails with a conflict unless the fence stands, whatever the cache says.
async fn confirm_fence(context: &Context, node_context: &mut NodeContext, wanted: &Wanted) -> kube::Result<()> {
    let Some(cached) = node_context.node.clone() else { return Ok(()) };
    write_marks(context, node_context, wanted, false).await?;
    // A write carries the Node's version. No write is made if the cache shows the marks already, though a restore of
    // etcd may have undone them.
    if node_context.node.as_ref().is_some_and(|node| node.resource_version() == cached.resource_version()) {
        freshness::check(context, &*cached).await?;
    }
    Ok(())
}

/// The owner references that the `NodeRecovery` should have, if it lacks them. With them, it is deleted when its Node
/// is.
fn missing_owners(node_context: &NodeContext) -> Option<serde_json::Value> {
    if node_context.is_node_the_replacement() {
        return None;
    }
    let owner = node_context.node.as_ref()?.owner_ref(&())?;
    (!node_context.recovery.owner_references().contains(&owner)).then(|| json!([owner]))
}

/// The write carries the version that was decided on, as does the agent's claim: only one of the two can land.
async fn write_spec(
    context: &Context,
    node_context: &mut NodeContext,
    decisions: Vec<Decision>,
    is_fenced: bool,
) -> kube::Result<()> {
    let recovery = &node_context.recovery;
    let spec = node_context.spec(decisions);
    let mut parts = Vec::new();
    if spec != recovery.spec {
        parts.push(("/spec", json!(spec)));
    }
    if let Some(owners) = missing_owners(node_context) {
        parts.push(("/metadata/ownerReferences", owners));
    }
    if is_fenced && !has_finalizer(recovery) && !node_context.is_being_deleted() {
        parts.push(("/metadata/finalizers", json!([recovery.finalizers(), &[FINALIZER.to_owned()]].concat())));
    }
    if !parts.is_empty() {
        let written = cluster::replace_parts(&context.api(), &**recovery, &parts).await?;
        node_context.recovery = watches::learn_recovery(context, written);
        node_context.is_confirmed = true;
    }
    Ok(())
}

async fn drop_finalizer(context: &Context, node_context: &NodeContext) -> kube::Result<()> {
    if let Some(written) = fence::drop_finalizer(&context.client, &*node_context.recovery).await? {
        watches::learn_recovery(context, written);
    }
    Ok(())
}

/// Lifts the marks and frees the slot of a node that has no `NodeRecovery` any more.
async fn clear_orphan(context: &Context, name: &str) -> kube::Result<Option<Duration>> {
    let node = context.nodes.get(name);
    let slot = context.ledger().slots.get(name).cloned();
    if slot.is_none() && !node.as_deref().is_some_and(|node| Marks::are_on(node) || conditions::are_on(node)) {
        context.forget(name);
        return Ok(None);
    }
    let waited = context.remember(name, |memory| memory.orphaned_since.get_or_insert_with(Instant::now).elapsed());
    if waited < ORPHAN_GRACE {
        return Ok(Some(ORPHAN_GRACE - waited));
    }
    let node = context.api::<Node>().get_opt(name).await?;
    if context.api::<NodeRecovery>().get_opt(name).await?.is_some() {
        return Ok(None);
    }
    if let Some(node) = node {
        // Someone has forced the object out from under a grant, and the card may be half reset.
        if Marks::of(&node).granted {
            return Ok(None);
        }
        fence::apply(context, &node, &Wanted::default(), false).await?;
        conditions::remove_all(&context.client, &node).await?;
    }
    if let Some(slot) = slot {
        ledger::enter(context, name, Entry::Release { stamp: slot.stamp }).await?;
    }
    Ok(None)
}

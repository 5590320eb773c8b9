//! Each plan's status, summed over its nodes.

use std::time::Duration;

use defib_common::{
    clock, cluster,
    gate::Approval,
    resources::{Condition, Conditions, EventState, GPURecoveryPlan, PlanStatus, RecoveryEvent, RecoveryType},
    text::abridged,
};
use kube::ResourceExt;

use super::approval::update_status;
use crate::{
    node::budget,
    runtime::context::{Context, is_selected_by, open_events},
};

const MAX_EVENTS: usize = 50;
/// The uses that are listed for each approval. A plan can hold 64 approvals, and its status must stay writable.
const MAX_USES: usize = 50;
const MAX_NODES_NAMED: usize = 10;
const WHILE_SILENT: Duration = Duration::from_secs(30);

pub async fn plans(context: &Context) -> kube::Result<Option<Duration>> {
    // Whether a silent agent's host is still meant to be down changes with time alone.
    let mut again = if context.fleet_index().silent.is_empty() { Vec::new() } else { vec![WHILE_SILENT] };
    for plan in context.plans.all() {
        let mut status = summarise(context, &plan);
        for mut approval in Approval::of_plan(&plan) {
            again.extend(update_status(context, &mut approval, plan.metadata.generation).await?);
            approval.status.uses.drain(..approval.status.uses.len().saturating_sub(MAX_USES));
            status.approvals.insert(approval.id, approval.status);
        }
        if plan.status.as_ref() != Some(&status) {
            cluster::replace_status(&context.api(), &*plan, &status).await?;
        }
    }
    Ok(again.into_iter().min())
}

fn summarise(context: &Context, plan: &GPURecoveryPlan) -> PlanStatus {
    let name = plan.name_any();
    let recoveries = context.with_open_events();
    let tally = context.fleet_index().of_plan(&name);
    let mut events: Vec<_> = recoveries
        .iter()
        .filter(|recovery| is_selected_by(recovery, &name))
        .flat_map(|recovery| open_events(recovery))
        .filter(|event| event.plan.as_ref() == Some(&name))
        .collect();
    events.sort_by_key(|event| event.detected_at);
    let mut status = PlanStatus {
        matched_nodes: tally.nodes as u32,
        matched_devices: tally.devices as u32,
        events: events.iter().take(MAX_EVENTS).map(|&event| event.into()).collect(),
        resolved_image: resolved_image(plan, &events),
        ..PlanStatus::default()
    };
    for event in &events {
        *status.counts.entry(event.state.to_string()).or_default() += 1;
    }

    let earlier = plan.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let conditions = Conditions { earlier, generation: plan.metadata.generation, now: clock::now() };
    let matched = match (tally.devices, tally.selected > 0) {
        (0, false) => conditions.of("Matched", false, "NoNode", "it selects no node that has an agent"),
        (0, true) => conditions.of("Matched", false, "NoDevice", "it matches no device, or other plans win them all"),
        _ => conditions.of("Matched", true, "Matched", "it is the plan of at least one device"),
    };
    let excess = budget::excess_of_faults(context, plan);
    let within_limit = match excess {
        Some(faulty) => {
            let message = format!(
                "{faulty} nodes are faulty, more than maxFaulty: no more are quarantined, and persistent approvals cover nothing"
            );
            conditions.of("WithinMaxFaulty", false, "TooManyFaults", message)
        }
        None => {
            conditions.of("WithinMaxFaulty", true, "WithinMaxFaulty", "no more nodes are faulty than maxFaulty allows")
        }
    };
    status.conditions = vec![matched, within_limit];
    status.messages = status
        .conditions
        .iter()
        .filter(|condition| condition.status == "False")
        .map(|condition| condition.message.clone())
        .collect();
    status.conditions.extend([watched(context, plan, &conditions), slots_moving(context, &name, &conditions)]);
    if plan.spec.suspend {
        status.messages.push("it is suspended".into());
    }
    status.messages.extend(plan.spec.note_on_job_fields().map(String::from));
    let is_failing = excess.is_some() || events.iter().any(|event| event.state == EventState::Failed);
    status.state = if is_failing {
        "error"
    } else if events.is_empty() {
        "idle"
    } else {
        "active"
    }
    .into();
    status
}

/// Whether every GPU node that the plan selects has an agent that reports.
fn watched(context: &Context, plan: &GPURecoveryPlan, conditions: &Conditions<'_>) -> Condition {
    let fleet_index = context.fleet_index();
    let is_selected = |name: &&String| {
        let selector = &plan.spec.node_selector;
        context
            .nodes
            .get(name)
            .is_some_and(|node| selector.iter().all(|(key, value)| node.labels().get(key) == Some(value)))
    };
    let silent = abridged(fleet_index.silent.iter().filter(is_selected), MAX_NODES_NAMED);
    let without_agent = abridged(fleet_index.without_agent.iter().filter(is_selected), MAX_NODES_NAMED);
    let (holds, reason, message) = match (silent.is_empty(), without_agent.is_empty()) {
        (true, true) => (true, "Watched", "each of its GPU nodes has an agent that reports".into()),
        (false, true) => (false, "AgentSilent", format!("silent agents: {silent}")),
        (true, false) => (false, "NoAgent", format!("GPU nodes with no agent: {without_agent}")),
        (false, false) => {
            (false, "AgentSilent", format!("silent agents: {silent}; GPU nodes with no agent: {without_agent}"))
        }
    };
    conditions.of("Watched", holds, reason, message)
}

/// Whether all of the plan's running repairs can end.
fn slots_moving(context: &Context, plan: &str, conditions: &Conditions<'_>) -> Condition {
    let recoveries = budget::stuck_slots(context).into_iter().filter(|recovery| is_selected_by(recovery, plan));
    match abridged(recoveries.map(|recovery| recovery.name_any()), MAX_NODES_NAMED).as_str() {
        "" => conditions.of("SlotsMoving", true, "SlotsMoving", "no place in the budget is stuck"),
        nodes => conditions.of(
            "SlotsMoving",
            false,
            "SlotStuck",
            format!("a repair cannot end, and keeps its slot, on {nodes}"),
        ),
    }
}

/// The first digest that a node of the plan found for the plan's image. It stands until the plan names another image.
fn resolved_image(plan: &GPURecoveryPlan, events: &[&RecoveryEvent]) -> Option<String> {
    let image = plan.spec.policy.firmware.as_ref()?.source.container_source.as_ref()?;
    let found = events.iter().flat_map(|event| &event.options).filter(|option| option.r#type == RecoveryType::Reflash);
    let earlier = plan.status.iter().map(|status| &status.resolved_image);
    earlier
        .chain(found.map(|option| &option.firmware_image))
        .flatten()
        .find(|pinned| image.resolves_to(pinned))
        .cloned()
}

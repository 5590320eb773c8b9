//! How many nodes may be under repair, and how many may be faulty before defib suspects a common cause.

use std::sync::Arc;

use defib_common::{
    attention::NodeAttention,
    clock,
    gate::share,
    resources::{Cause, GPURecoveryPlan, NodeRecovery, RecoveryEvent, RolloutKind, StateReason, TopologyBudget},
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use crate::{node::ledger::Ledger, runtime::context::Context};

/// Parses the value of `--max-unavailable`.
pub fn parse(text: &str) -> Result<IntOrString, String> {
    match (text.strip_suffix('%').map(str::parse), text.parse()) {
        (Some(Ok(1..=100u8)), _) => Ok(IntOrString::String(text.into())),
        (None, Ok(count @ 1..)) => Ok(IntOrString::Int(count)),
        _ => Err("write a number from 1, or a percentage from 1% to 100%".into()),
    }
}

/// The rollout or plan whose limit an event counts against. A rollout's work leaves the plan's slots to repairs.
pub fn limit_name(event: &RecoveryEvent) -> String {
    event.rollout_id().or(event.plan.clone()).unwrap_or_default()
}

/// How many nodes may hold a slot at once: under one plan, in one rack or zone, and in the whole cluster.
#[derive(Clone)]
pub struct Limits {
    /// A plan, or a rollout's stand-in for one. Empty for devices that have no plan, which share the default limit.
    pub plan: String,
    of_plan: usize,
    topology: Vec<TopologyBudget>,
    overall: usize,
}

impl Limits {
    pub fn new(context: &Context, event: &RecoveryEvent) -> Self {
        let plan = limit_name(event);
        let overall = share(&context.options.max_unavailable, context.recoveries.count(), 1);
        let of_plan = match RolloutKind::parse_id(&plan) {
            Some((kind, name)) => context.rollouts.of_kind(kind).map(|controller| controller.max_slots(name)),
            None => {
                let matched = context.fleet_index().of_plan(&plan).nodes;
                context.plans.get(&plan).map(|found| share(&found.spec.max_unavailable, matched, 1))
            }
        };
        // A rollout's work has the plan of its devices, and keeps to that plan's topology.
        let device_plan = event.plan.as_ref().and_then(|name| context.plans.get(name));
        let topology = device_plan.map(|plan| plan.spec.topology_budgets.clone()).unwrap_or_default();
        Self { plan, of_plan: of_plan.unwrap_or(1), topology, overall }
    }

    /// Why `node` may not have a slot.
    pub fn objection(&self, context: &Context, ledger: &Ledger, node: &str) -> Option<Cause> {
        let fleet_index = context.fleet_index();
        // Someone may have deleted the ledger, and the running repairs are not all back in it yet.
        let unrecorded = || fleet_index.granted.iter().filter(|(other, _)| !ledger.slots.contains_key(*other));
        let recorded = || ledger.slots.iter().map(|(other, slot)| (other, &slot.plan));
        let others = || recorded().chain(unrecorded()).filter(|(other, _)| *other != node);
        // The message names no holders, or every waiting node's spec would change whenever a slot changed hands.
        let full = |whose: &str, limit| {
            StateReason::BudgetFull
                .because(format!("approved; waits its turn: {whose} allows {limit} under repair at once"))
        };
        let held_slot = ledger.slots.get(node).filter(|slot| !slot.overdrawn);
        if ledger.stopped {
            Some(StateReason::OnHold.because("defib is being uninstalled"))
        } else if held_slot.is_none_or(|slot| slot.plan != self.plan)
            && others().filter(|(_, plan)| **plan == self.plan).count() >= self.of_plan
        {
            let whose = match RolloutKind::parse_id(&self.plan) {
                Some((_, update)) => format!("update {update}'s"),
                None if self.plan.is_empty() => "the default".into(),
                None => format!("plan {}'s", self.plan),
            };
            Some(full(&format!("{whose} maxUnavailable"), self.of_plan))
        } else if held_slot.is_none() && others().count() >= self.overall {
            Some(full("the reconciler's --max-unavailable", self.overall))
        } else if held_slot.is_none_or(|slot| slot.plan != self.plan) {
            let is_full = |budget: &&TopologyBudget| {
                let holders = others().filter(|(other, _)| may_share_label(context, &budget.label, node, other));
                holders.count() >= budget.max_unavailable as usize
            };
            let budget = self.topology.iter().find(is_full)?;
            Some(full(&format!("the budget for each {}", budget.label), budget.max_unavailable as usize))
        } else {
            None
        }
    }
}

/// Whether two nodes have the same value of a label. A Node that is not known may have any.
fn may_share_label(context: &Context, label: &str, first: &str, second: &str) -> bool {
    let nodes = context.nodes.get(first).zip(context.nodes.get(second));
    nodes.is_none_or(|(first, second)| first.labels().get(label) == second.labels().get(label))
}

/// The nodes that hold a slot for a repair that cannot end.
pub fn stuck_slots(context: &Context) -> Vec<Arc<NodeRecovery>> {
    let now = clock::now();
    let is_stuck =
        |recovery: &Arc<NodeRecovery>| NodeAttention::of(recovery, now).is_some_and(|node| node.stuck_slot().is_some());
    context.ledger().slots.keys().filter_map(|name| context.recoveries.get(name)).filter(is_stuck).collect()
}

/// The number of the plan's nodes that have open faults, if that is more than its `maxFaulty`.
pub fn excess_of_faults(context: &Context, plan: &GPURecoveryPlan) -> Option<usize> {
    let tally = context.fleet_index().of_plan(plan.metadata.name.as_deref()?);
    (tally.faulty_nodes > share(&plan.spec.max_faulty, tally.nodes, 2)).then_some(tally.faulty_nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_rounds_down_to_its_floor_and_a_number_stands() {
        let limit = |text, total, floor| share(&parse(text).unwrap(), total, floor);
        assert_eq!([limit("10%", 5, 1), limit("10%", 5, 2), limit("10%", 39, 1), limit("1", 500, 2)], [1, 2, 3, 1]);
        assert!(["0", "0%", "101%", "-1", "ten", ""].into_iter().all(|text| parse(text).is_err()));
    }
}

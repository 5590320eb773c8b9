//! Sums over the fleet, kept up to date change by change, so that no pass has to visit every node.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::resources::{NodeRecovery, RecoveryEvent, StateReason, Verdict};

use crate::{
    node::budget,
    runtime::context::{events, open_events},
};

#[derive(Default)]
pub struct FleetIndex {
    plans: BTreeMap<String, Tally>,
    /// The nodes with an open event.
    pub with_open_events: BTreeSet<String>,
    /// The nodes that have a grant, or have claimed one, each with the limit that it counts against.
    pub granted: BTreeMap<String, String>,
    /// The nodes whose agent is silent, or whose Node has gone from under a repair.
    pub silent: BTreeSet<String>,
    /// The nodes that have GPUs and no `NodeRecovery`.
    pub without_agent: BTreeSet<String>,
    /// By approval, the nodes that list an attempt under it.
    users: BTreeMap<String, BTreeSet<String>>,
}

/// The counts of one plan.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// The nodes whose labels the plan selects.
    pub selected: usize,
    /// The nodes with a device that is under the plan.
    pub nodes: usize,
    pub devices: usize,
    pub faulty_nodes: usize,
}

fn tallies(recovery: &NodeRecovery) -> BTreeMap<&str, Tally> {
    let mut tallies = BTreeMap::<&str, Tally>::new();
    for named in &recovery.spec.policies {
        tallies.entry(&named.plan).or_default().selected = 1;
    }
    let devices = recovery.status.iter().flat_map(|status| &status.devices);
    for plan in devices.filter_map(|device| device.plan.as_deref()) {
        let tally = tallies.entry(plan).or_default();
        tally.nodes = 1;
        tally.devices += 1;
    }
    // A card that awaits its part has been looked at, and is no sign of a common cause.
    let faults = open_events(recovery).filter(|event| event.reason.is_fault() && event.ticket.is_none());
    for plan in faults.filter_map(|event| event.plan.as_deref()) {
        tallies.entry(plan).or_default().faulty_nodes = 1;
    }
    // An agent can name any plan in its status.
    tallies.retain(|_, tally| tally.selected > 0);
    tallies
}

fn approvals(recovery: &NodeRecovery) -> impl Iterator<Item = &String> {
    events(recovery).flat_map(|event| &event.attempts).map(|attempt| &attempt.approval_id)
}

impl FleetIndex {
    pub fn of_plan(&self, plan: &str) -> Tally {
        self.plans.get(plan).copied().unwrap_or_default()
    }

    /// The nodes that an approval may cover, or has been used on.
    pub fn concerned_by(&self, approval: &str) -> BTreeSet<String> {
        self.with_open_events.iter().chain(self.users.get(approval).into_iter().flatten()).cloned().collect()
    }

    pub fn replace(&mut self, name: &str, before: Option<&NodeRecovery>, after: Option<&NodeRecovery>) {
        self.with_open_events.remove(name);
        self.granted.remove(name);
        self.silent.remove(name);
        if let Some(before) = before {
            self.count(before, usize::saturating_sub);
            for id in approvals(before) {
                if self.users.get_mut(id).is_some_and(|nodes| nodes.remove(name) && nodes.is_empty()) {
                    self.users.remove(id);
                }
            }
        }
        let Some(after) = after else { return };
        self.count(after, usize::saturating_add);
        for id in approvals(after) {
            self.users.entry(id.clone()).or_default().insert(name.into());
        }
        if open_events(after).next().is_some() {
            self.with_open_events.insert(name.into());
        }
        if let Some(silence) = &after.spec.silence {
            self.silent.insert(name.into());
            if silence.reason == StateReason::NodeGone {
                return;
            }
        }
        // Go by the decision: an attempt that was dismissed by force runs on in a silent agent's status.
        let is_granted = |event: &&RecoveryEvent| {
            let decision = after.spec.decisions.iter().find(|decision| decision.event_id == event.id);
            decision.is_some_and(|decision| matches!(decision.verdict, Verdict::Grant | Verdict::Stop))
        };
        if let Some(event) = open_events(after).find(is_granted) {
            self.granted.insert(name.into(), budget::limit_name(event));
        }
    }

    fn count(&mut self, recovery: &NodeRecovery, combine: fn(usize, usize) -> usize) {
        for (plan, node_tally) in tallies(recovery) {
            let sum = self.of_plan(plan);
            let sum = Tally {
                selected: combine(sum.selected, node_tally.selected),
                nodes: combine(sum.nodes, node_tally.nodes),
                devices: combine(sum.devices, node_tally.devices),
                faulty_nodes: combine(sum.faulty_nodes, node_tally.faulty_nodes),
            };
            if sum == Tally::default() {
                self.plans.remove(plan);
            } else {
                self.plans.insert(plan.into(), sum);
            }
        }
    }
}

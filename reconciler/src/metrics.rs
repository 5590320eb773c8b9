//! The reconciler's answers to `/metrics` and `/healthz`. Only a node that has something wrong gets a series of its own.

use std::sync::Arc;

use defib_common::{
    attention::{self, NodeAttention},
    clock,
    gate::rollout::summary::Rollout,
    http::Observable,
    resources::{EventId, EventState, NodeRecovery, StateReason},
};
use kube::ResourceExt;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    node::{budget, fence::Marks},
    runtime::context::{Context, open_events},
};

#[derive(Default)]
pub struct Metrics {
    pub leader: Gauge,
    pub errors: Counter,
}

/// The events that need a person, and the nodes that are not watched or are stuck.
fn register_attention(context: &Context, registry: &mut Registry) {
    let now = clock::now();
    let mut register = |name: &str, help: &str, series: Vec<Vec<(&'static str, String)>>| {
        let family = Family::<_, Gauge>::default();
        for labels in &series {
            family.get_or_create(labels).set(1);
        }
        registry.register(name, help, family);
    };
    let mut pages = Vec::new();
    for recovery in context.with_open_events() {
        let Some(node) = NodeAttention::of(&recovery, now) else { continue };
        // An event that was dismissed by force stays open in a silent agent's status, and has no decision.
        let is_decided = |id: &EventId| recovery.spec.decisions.iter().any(|decision| decision.event_id == *id);
        let events = node.events_for_a_person().filter(|(event, _)| is_decided(&event.id));
        pages.extend(events.map(|(event, cause)| attention::labels(event, cause.reason)));
    }
    register(attention::METRIC, attention::METRIC_HELP, pages);

    let of_node = |name: String| vec![("node", name)];
    let silent = context.fleet_index().silent.clone();
    let is_unexplained = |recovery: &Arc<NodeRecovery>| {
        recovery.spec.silence.as_ref().is_some_and(|silence| silence.reason == StateReason::AgentSilent)
            && NodeAttention::of(recovery, now).is_none_or(|node| !node.is_host_expected_down())
    };
    let silent = silent.iter().filter_map(|name| context.recoveries.get(name)).filter(is_unexplained);
    let help = "1 for each node whose agent has stopped reporting, unless defib has taken the host down";
    register("agent_silent", help, silent.map(|recovery| of_node(recovery.name_any())).collect());
    let without_agent = context.fleet_index().without_agent.iter().cloned().map(of_node).collect();
    register("agent_missing", "1 for each GPU node that has no agent", without_agent);
    let stuck = budget::stuck_slots(context).iter().map(|recovery| of_node(recovery.name_any())).collect();
    register("slot_stuck", "1 for each node that holds a place in the budget for a repair that cannot end", stuck);
    registry.register(
        "webhook_notifications",
        "Notifications for the webhook, by result",
        context.webhook.results.clone(),
    );
}

impl Observable for Context {
    fn metrics(&self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("defib");
        registry.register("reconciler_leader", "1 while this reconciler leads", self.metrics.leader.clone());
        registry.register("reconciler_errors", "Passes that failed, and were tried again", self.metrics.errors.clone());

        let recoveries = self.with_open_events();
        let events = Family::<[(&str, String); 1], Gauge>::default();
        for state in EventState::KNOWN.iter().filter(|state| state.is_open()) {
            let open = recoveries.iter().flat_map(|recovery| open_events(recovery));
            let count = open.filter(|event| event.state == *state).count();
            events.get_or_create(&[("state", state.to_string())]).set(count as i64);
        }
        registry.register("fleet_open_events", "Open events on all nodes, by state", events);
        let plans_over_max_faulty = Family::<[(&str, String); 1], Gauge>::default();
        for plan in self.plans.all() {
            let is_exceeded = budget::excess_of_faults(self, &plan).is_some();
            plans_over_max_faulty.get_or_create(&[("plan", plan.name_any())]).set(is_exceeded.into());
        }
        registry.register(
            "plan_max_faulty_exceeded",
            "1 while more of a plan's nodes are faulty than its maxFaulty",
            plans_over_max_faulty,
        );
        let stopped = Family::<[(&str, String); 2], Gauge>::default();
        for Rollout { kind, name, status, .. } in self.rollouts.running().flat_map(|controller| controller.summaries())
        {
            stopped.get_or_create(&[("kind", kind.to_string()), ("rollout", name)]).set(status.is_stopped().into());
        }
        registry.register("rollout_stopped", "1 while a rollout has stopped at a failure", stopped);
        let unreadable = Family::<[(&str, &str); 1], Gauge>::default();
        for (kind, names) in [
            ("GPURecoveryPlan", self.plans.unreadable()),
            ("RecoveryApproval", self.approvals.unreadable()),
            ("RecoveryRequest", self.requests.unreadable()),
            ("NodeRecovery", self.recoveries.unreadable()),
        ] {
            unreadable.get_or_create(&[("kind", kind)]).set(names.len() as i64);
        }
        for controller in self.rollouts.running() {
            for (kind, count) in controller.crds().iter().zip(controller.unreadable()) {
                unreadable.get_or_create(&[("kind", kind)]).set(count as i64);
            }
        }
        registry.register(
            "unreadable_objects",
            "Objects that the reconciler cannot read, and leaves alone",
            unreadable,
        );
        register_attention(self, &mut registry);

        for (name, help, count) in [
            ("reconciler_stopped", "1 while `defib uninstall` has stopped all work", self.ledger().stopped.into()),
            ("fleet_nodes", "Nodes that have an agent", self.recoveries.count()),
            ("fleet_nodes_under_repair", "Nodes that hold a place in the budget", self.ledger().slots.len()),
            (
                "fleet_nodes_fenced",
                "Nodes with a mark of defib's",
                self.nodes.all().iter().filter(|node| Marks::are_on(node)).count(),
            ),
        ] {
            let gauge = Gauge::<i64>::default();
            gauge.set(count as i64);
            registry.register(name, help, gauge);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }

    /// This runs on the one thread that does the work, so any answer shows that the thread has not hung. An API server
    /// that is away is not reported, since a restart would not mend it.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }
}

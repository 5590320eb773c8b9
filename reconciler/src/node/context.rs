//! All that bears on one node, and what follows from it. Nothing here talks to the cluster.

use std::{collections::BTreeMap, sync::Arc};

use defib_common::{
    clock,
    gate::{self, Approval, Blockers, DrainProgress, FenceReason, Gate, Workloads},
    resources::{
        Assignment, Cause, Decision, Device, DrainScope, EventId, GPURecoveryPlan, HealthTaint, Labels, NodeRecovery,
        NodeSpec, NodeStatus, Order, RecoveryEvent, RecoveryType, ReplaceCondition, StateReason, Verdict, Work,
    },
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{
    node::{
        budget, departure,
        fence::{Marks, Wanted},
        other_controllers::{self, OptOuts},
        silence::{self, Liveness},
    },
    rollouts::{Assignee, NodeOrders},
    runtime::{context::Context, watches::is_addressed},
    status::close_if_forced,
};

pub struct NodeContext {
    pub recovery: Arc<NodeRecovery>,
    /// Whether the API server has shown `recovery` to be current, since `node` was read.
    pub is_confirmed: bool,
    pub node: Option<Arc<Node>>,
    /// The agent's status, with the events closed that were dismissed by force while the agent was silent, or
    /// that have ended with their Node.
    pub status: NodeStatus,
    pub marks: Marks,
    pub plans: Vec<GPURecoveryPlan>,
    pub approvals: Vec<Approval>,
    pub holds: Vec<Order>,
    pub rollout_orders: NodeOrders,
    /// Why no new work may start.
    pub closed: Option<Cause>,
    pub liveness: Liveness,
    /// What each event still waits for before its drain, once `drain::survey` has looked.
    pub blockers: BTreeMap<EventId, Blockers>,
    /// Since when passes over this node have reached the API server without a break.
    pub working_since: Timestamp,
    pub now: Timestamp,
    identity: gate::Node,
    orders: Vec<Order>,
    /// The plans that have more faulty nodes than their `maxFaulty`.
    plans_over_max_faulty: Vec<String>,
    taints: Vec<HealthTaint>,
}

pub fn identity(recovery: &NodeRecovery, node: Option<&Node>) -> gate::Node {
    let labels = node.map(|node| node.labels().clone()).unwrap_or_default();
    gate::Node { name: recovery.name_any(), labels, uid: recovery.uid().unwrap_or_default() }
}

/// Why no work may start while this request cannot be read.
pub fn unreadable(request: &str) -> Cause {
    StateReason::OnHold.because(format!("request {request} cannot be read, and may be a hold; delete it"))
}

impl NodeContext {
    pub fn new(context: &Context, recovery: Arc<NodeRecovery>, node: Option<Arc<Node>>) -> Self {
        let mut status = recovery.status.clone().unwrap_or_default();
        let mut orders = Vec::new();
        for request in context.requests.for_agents().iter().filter(|request| is_addressed(&request.spec, &recovery)) {
            let was_forced = close_if_forced(&mut status, request);
            if !request.is_answered() || was_forced {
                orders.push(request.order());
            }
        }
        let now = clock::now();
        // A NodeRecovery is deleted with its Node, and so knows when that went.
        let liveness = match (&node, &recovery.metadata.deletion_timestamp) {
            (None, Some(deleted)) => {
                Liveness { silence: departure::close_events(&mut status, deleted.0, now), recheck: None }
            }
            _ => silence::judge(context, &recovery, now),
        };
        let plans: Vec<_> = context.plans.all().iter().map(|plan| GPURecoveryPlan::clone(plan)).collect();
        let mut approvals = Vec::new();
        let mut plans_over_max_faulty = Vec::new();
        if status.open_events().next().is_some() {
            let mut relevant = context.approvals.of_events(status.open_events());
            relevant.extend(context.approvals.persistent().into_iter().map(|approval| (approval.name_any(), approval)));
            approvals.extend(relevant.values().map(|approval| Approval::of_resource(approval)));
            approvals.extend(plans.iter().flat_map(Approval::of_plan));
            let over_limit = plans.iter().filter(|plan| budget::excess_of_faults(context, plan).is_some());
            plans_over_max_faulty.extend(over_limit.map(ResourceExt::name_any));
        }
        let gone = |what| Some(StateReason::NodeGone.because(format!("approved, but {what}")));
        let closed = match (&node, &recovery.metadata.deletion_timestamp) {
            (None, _) => gone("the cluster has no Node of this name to drain"),
            (_, Some(_)) => gone("its NodeRecovery is being deleted"),
            (Some(node), None) => {
                let silent = |why: &Cause| why.reason.because(format!("approved, but {}", why.message));
                let unreadable = context.requests.unreadable().first().map(|name| unreadable(name));
                unreadable.or_else(|| other_controllers::objection(node)).or(liveness.silence.as_ref().map(silent))
            }
        };
        let identity = identity(&recovery, node.as_deref());
        let rollout_orders = match &node {
            Some(node) => context.rollouts.assign(&Assignee { recovery: &recovery, node, identity: &identity }),
            // Without the Node's labels, there is no telling which rollouts select the node.
            None => {
                NodeOrders { updates: recovery.spec.updates.clone(), assignments: recovery.spec.assignments.clone() }
            }
        };
        Self {
            liveness,
            blockers: BTreeMap::new(),
            working_since: context.remember(&identity.name, |memory| memory.working_since(now)),
            taints: context.taints.on(&identity.name),
            identity,
            rollout_orders,
            marks: node.as_deref().map(Marks::of).unwrap_or_default(),
            holds: context.requests.holds_in_force(now).iter().map(|hold| hold.order()).collect(),
            now,
            is_confirmed: false,
            recovery,
            node,
            status,
            plans,
            approvals,
            closed,
            orders,
            plans_over_max_faulty,
        }
    }

    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Returns `None` if the cluster has no Node of this name.
    pub fn assignee(&self) -> Option<Assignee<'_>> {
        Some(Assignee { recovery: &self.recovery, node: self.node.as_deref()?, identity: &self.identity })
    }

    pub fn is_being_deleted(&self) -> bool {
        self.recovery.metadata.deletion_timestamp.is_some()
    }

    /// Whether a repair has outlived its Node for so long that it no longer counts against the budget.
    pub fn has_lost_node(&self) -> bool {
        self.liveness.silence.as_ref().is_some_and(|silence| silence.reason == StateReason::NodeGone)
    }

    pub fn is_dry_run(&self) -> bool {
        self.status.summary.as_ref().is_some_and(|summary| summary.dry_run)
    }

    pub fn gate(&self) -> Gate<'_> {
        Gate {
            node: &self.identity,
            plans: &self.plans,
            approvals: &self.approvals,
            orders: &self.holds,
            updates: &self.rollout_orders.updates,
            assignments: &self.rollout_orders.assignments,
            undrainable: None,
            dry_run: self.is_dry_run(),
            closed: self.closed.clone(),
            plans_over_max_faulty: &self.plans_over_max_faulty,
            is_quarantined: self.marks.quarantined,
            workloads: Workloads::Surveyed(&self.blockers),
            working_since: Some(self.working_since),
            now: self.now,
        }
    }

    /// The gate's decisions, supposing that the drain has made this progress.
    pub fn decide(&self, progress: &DrainProgress) -> Vec<Decision> {
        self.gate().decide(&self.status, &self.recovery.spec.decisions, |_, _| progress.clone())
    }

    /// The event that would be granted if its drain were done.
    pub fn candidate(&self) -> Option<(RecoveryEvent, Decision, Work)> {
        let decision = self
            .decide(&DrainProgress::Done)
            .into_iter()
            .find(|decision| decision.verdict == Verdict::Grant && decision.work.is_some())?;
        Some((self.status.event(&decision.event_id)?.clone(), decision.clone(), decision.work?))
    }

    /// What the node's `NodeRecovery` must say under these decisions.
    pub fn spec(&self, decisions: Vec<Decision>) -> NodeSpec {
        let earlier = &self.recovery.spec;
        let mut spec = self.gate().spec(self.orders.clone(), decisions);
        if self.node.is_none() {
            // Without the Node's labels, there is no telling which plans select the node.
            spec.policies = earlier.policies.clone();
        }
        spec.health_taints = self.taints.clone();
        spec.silence = self.liveness.silence.clone();
        spec.allowed_attempts = earlier.allowed_attempts.clone();
        // The earlier decisions count too, for a grant that version 0.1 wrote.
        gate::note_allowed(&mut spec.allowed_attempts, earlier.decisions.iter().chain(&spec.decisions), self.now);
        spec
    }

    /// Whether the Node has taken the place and the name of the one that the `NodeRecovery` shows as being replaced.
    pub fn is_node_the_replacement(&self) -> bool {
        let mut attempts = self.status.open_events().filter_map(RecoveryEvent::running_attempt);
        let uid = self.node.as_ref().and_then(|node| node.metadata.uid.as_ref());
        attempts.any(|attempt| attempt.r#type == RecoveryType::ReplaceNode)
            && self.recovery.owner_references().iter().any(|owner| owner.kind == "Node" && Some(&owner.uid) != uid)
    }

    /// The condition that must ask for the node's replacement under these decisions, if one must.
    pub fn handover(&self, decisions: &[Decision]) -> Option<ReplaceCondition> {
        let event = self.status.open_events().find(|event| event.handover().is_some())?;
        let is_granted =
            decisions.iter().any(|decision| decision.event_id == event.id && decision.verdict == Verdict::Grant);
        // The agent's word is not enough. Nor is a grant from before this Node, which is the replacement itself. The
        // owner shows that whatever the clocks say, and the times show it for an object restored without its owner.
        let registered_at = self.node.as_ref()?.creation_timestamp()?.0;
        let was_allowed = self.recovery.spec.allowed_attempts.iter().any(|allowed| {
            (&allowed.event_id, allowed.attempt, allowed.r#type)
                == (&event.id, event.attempt_number(), RecoveryType::ReplaceNode)
                && allowed.time >= registered_at
        });
        if is_granted && was_allowed && !self.is_node_the_replacement() {
            self.gate().plan_of(event)?.policy.replace_condition.clone()
        } else {
            None
        }
    }

    /// What must be on the Node under these decisions.
    pub fn wanted(&self, decisions: &[Decision]) -> Wanted {
        let gate = self.gate();
        let mut wanted = Wanted::default();
        let mut effect_labels = Labels::new();
        let mut annotations = Labels::new();
        for FenceReason { event, work, idle_wait, is_quarantine } in gate.fence_reasons(&self.status, decisions) {
            annotations.extend(gate.plan_of(event).iter().flat_map(|plan| plan.node_annotations.clone()));
            if let Some(work) = idle_wait.and_then(|decision| decision.work.as_ref()) {
                if gate.drain_settings(event, work.r#type).scope == DrainScope::Device
                    && !work.affected_devices.is_empty()
                {
                    // A function that no DRA driver offers, such as a card's audio, gets no rule, and needs none.
                    let is_managed = |address: &_| self.status.devices.iter().any(|device| device.address == *address);
                    wanted.devices.extend(&work.affected_devices);
                    wanted.closed.extend(work.affected_devices.iter().copied().filter(is_managed).map(Some));
                } else {
                    wanted.closed.push(None);
                }
            }
            if let Some(decision) = work {
                let affected = decision.work.as_ref().map(|work| &work.affected_devices);
                let affected = affected.or(event.running_attempt().map(|attempt| &attempt.affected_devices));
                wanted.devices.extend(affected.into_iter().flatten());
                wanted.is_working = true;
                let attempt = decision.work.as_ref().map_or(event.attempt_number(), |work| work.attempt);
                wanted.attempt = Some(format!("{}/{attempt}", event.id));
                wanted.is_granted |= decision.verdict != Verdict::Drain;
                let pause = gate.plan_of(event).map(|plan| plan.policy.pause.clone()).unwrap_or_default();
                wanted.restart_pods = pause.restart_pods;
                // Until the grant, the drain says which labels are due.
                if wanted.is_granted {
                    wanted.labels = pause.node_labels;
                }
            }
            if let Some(effect) = gate.assignment_of(event).and_then(Assignment::node_effect)
                && (work.is_some() || event.unproven)
            {
                effect_labels.extend(effect.custom_label.clone().unwrap_or_default());
                if wanted.taint.is_none() {
                    wanted.taint = effect.taint.clone();
                }
            }
            if is_quarantine || event.unproven {
                let device = self.status.devices.iter().find(|device| Some(device.address) == event.device);
                wanted.devices.extend(event.device);
                wanted.devices.extend(device.iter().flat_map(|device| &device.virtual_functions));
                wanted.quarantined.push(if device.is_some_and(lists_every_vf) { event.device } else { None });
            }
        }
        wanted.labels.extend(effect_labels);
        if let Some(node) = &self.node
            && wanted.is_fence()
            && self.handover(decisions).is_none()
        {
            wanted.opt_outs = if wanted.is_working { OptOuts::all() } else { OptOuts::of_idle_controllers(node) };
            wanted.opt_outs.annotations.extend(annotations);
        }
        wanted
    }
}

/// A card that has left the PCI tree took its VFs along, though a DRA driver may go on offering them.
fn lists_every_vf(device: &Device) -> bool {
    device.sriov.is_none_or(|sriov| device.virtual_functions.len() >= sriov.enabled.into())
}

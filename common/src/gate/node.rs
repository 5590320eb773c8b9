//! What follows for a node from the gate's decisions: its `NodeSpec`, and what must be fenced. The reconciler and
//! the standalone gate both use this module.

use kube::ResourceExt;

use super::Gate;
use crate::resources::{
    Decision, EventReason, GPURecoveryPlan, Labels, NamedPolicy, NodeSpec, NodeStatus, Order, RecoveryEvent,
};

/// A node as plans, approvals and rollouts select it.
#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    /// The UID of the node's `NodeRecovery`.
    pub uid: String,
}

impl Node {
    pub fn has_labels(&self, wanted: &Labels) -> bool {
        wanted.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

/// The policies of the plans that select `node`. The most specific plan comes first, and so wins a device that several
/// plans match.
pub fn policies(plans: &[GPURecoveryPlan], node: &Node) -> Vec<NamedPolicy> {
    let mut plans: Vec<_> = plans.iter().filter(|plan| node.has_labels(&plan.spec.node_selector)).collect();
    plans.sort_by_key(|plan| {
        let policy = &plan.spec.policy;
        let no_sub_ids = policy.sub_vendor_id.is_none() && policy.sub_device_id.is_none();
        let no_selector = plan.spec.node_selector.is_empty();
        (no_sub_ids, policy.device_id.is_none(), no_selector, policy.vendor_id.is_none(), plan.name_any())
    });
    let named = |plan: &GPURecoveryPlan| {
        let mut policy = plan.spec.policy.clone();
        let resolved = plan.status.as_ref().and_then(|status| status.resolved_image.as_deref());
        if let Some(firmware) = &mut policy.firmware {
            firmware.source.pin(resolved);
        }
        NamedPolicy { plan: plan.name_any(), policy }
    };
    plans.into_iter().map(named).collect()
}

/// An open event for whose sake new work must stay off the node, or off one of its devices.
pub struct FenceReason<'a> {
    pub event: &'a RecoveryEvent,
    /// The event's decision, if the node is being drained or worked on for the event.
    pub work: Option<&'a Decision>,
    /// The event's decision, if the node or card is closed until its jobs have ended.
    pub idle_wait: Option<&'a Decision>,
    /// The event's fault is to be quarantined, whether or not a repair is approved.
    pub is_quarantine: bool,
}

impl Gate<'_> {
    /// What the node's agent is told. `orders` are the requests that it must carry out.
    pub fn spec(&self, orders: Vec<Order>, decisions: Vec<Decision>) -> NodeSpec {
        NodeSpec {
            uid: self.node.uid.clone(),
            policies: policies(self.plans, self.node),
            orders,
            updates: self.updates.to_vec(),
            assignments: self.assignments.to_vec(),
            decisions,
            ..NodeSpec::default()
        }
    }

    /// The events that keep the node fenced: those that are worked on, wait for jobs to end, are quarantined, or have
    /// left a device unproven.
    pub fn fence_reasons<'a>(&self, status: &'a NodeStatus, decisions: &'a [Decision]) -> Vec<FenceReason<'a>> {
        let mut reasons = Vec::new();
        if self.dry_run {
            return reasons;
        }
        for event in status.open_events() {
            let decision = decisions.iter().find(|decision| decision.event_id == event.id);
            let work = decision.filter(|decision| decision.is_active());
            let idle_wait = decision.filter(|decision| decision.idle_wait_started_at.is_some());
            let is_quarantine = self.quarantines(event);
            if work.is_some() || idle_wait.is_some() || is_quarantine || event.unproven {
                reasons.push(FenceReason { event, work, idle_wait, is_quarantine });
            }
        }
        reasons
    }

    /// A plan that has exceeded its `maxFaulty` quarantines no more nodes, but keeps those that it has quarantined.
    pub(super) fn quarantines(&self, event: &RecoveryEvent) -> bool {
        let is_overwhelmed = event.plan.as_ref().is_some_and(|plan| self.plans_over_max_faulty.contains(plan));
        // A person has condemned a card that awaits its part, so it is fenced whatever its plan says.
        event.ticket.is_some() || (self.calls_for_quarantine(event) && (self.is_quarantined || !is_overwhelmed))
    }

    pub(super) fn calls_for_quarantine(&self, event: &RecoveryEvent) -> bool {
        match event.reason {
            EventReason::JournalDamaged => true,
            reason => reason.is_fault() && self.plan_of(event).is_some_and(|plan| plan.quarantine),
        }
    }
}

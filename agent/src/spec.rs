//! The part of the gate's `NodeSpec` that the agent keeps between passes: policies and rollouts.

use defib_common::resources::{Assignment, NamedPolicy, NodeSpec, RecoveryEvent, UpdateOrder, UpdateStage};

use crate::pci::Function;

#[derive(Default)]
pub struct Spec {
    pub policies: Vec<NamedPolicy>,
    pub updates: Vec<UpdateOrder>,
    pub assignments: Vec<Assignment>,
    /// False until the link has given the node's rollouts. Till then, a rollout that is not listed may still exist.
    pub are_rollouts_known: bool,
    /// No reconciler has written this agent a spec yet, so a device with no policy may have a plan all the same.
    pub is_awaiting_first_spec: bool,
}

impl Spec {
    /// Returns whether the updates or the assignments have changed, or this is the gate's first spec.
    pub fn set_rollouts(&mut self, spec: &NodeSpec) -> bool {
        // Every spec that a gate writes has a UID.
        let is_awaiting_first_spec = spec.uid.is_empty();
        let is_same = self.updates == spec.updates
            && self.assignments == spec.assignments
            && self.is_awaiting_first_spec == is_awaiting_first_spec;
        if self.are_rollouts_known && is_same {
            return false;
        }
        self.is_awaiting_first_spec = is_awaiting_first_spec;
        self.updates = spec.updates.clone();
        self.assignments = spec.assignments.clone();
        self.are_rollouts_known = true;
        true
    }

    pub fn policy_covering(&self, function: &Function) -> Option<&NamedPolicy> {
        self.policies.iter().find(|named| function.is_covered_by(&named.policy))
    }

    /// The firmware updates that are not over.
    pub fn live_updates(&self) -> impl Iterator<Item = &UpdateOrder> {
        self.updates.iter().filter(|order| order.stage != UpdateStage::Over)
    }

    /// The live update that ordered `event`.
    pub fn update_for(&self, event: &RecoveryEvent) -> Option<&UpdateOrder> {
        self.live_updates().find(|order| Some(order.name.as_str()) == event.ordered_by())
    }

    pub fn assignment_for(&self, event: &RecoveryEvent) -> Option<&Assignment> {
        self.assignments.iter().find(|assignment| assignment.is_for(event))
    }
}

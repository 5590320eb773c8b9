//! A controller for each kind of rollout. This is the only file of the reconciler that lists the kinds.

mod controller;
mod dpu;
mod driver;
mod firmware;
mod fleet;

use std::time::Duration;

use defib_common::resources::RolloutKind;

pub use self::{
    controller::{Assignee, NodeOrders, RolloutController},
    dpu::release_finalizers,
    driver::reads_annotation,
};
use crate::runtime::queue::{Key, Queue};

/// Many nodes may change at once, and a rollout's status sums them all. Its nodes wait on it for their turns, though.
const STATUS_DELAY: Duration = Duration::from_millis(100);

pub struct Rollouts {
    controllers: Vec<Box<dyn RolloutController>>,
}

impl Rollouts {
    pub fn new() -> Self {
        Self {
            controllers: vec![
                Box::new(firmware::FirmwareUpdates::default()),
                Box::new(dpu::DpuSets::default()),
                Box::new(driver::DriverUpgrades::default()),
            ],
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &dyn RolloutController> {
        self.controllers.iter().map(|controller| &**controller)
    }

    /// Absent if that kind's controller is not running.
    pub fn of_kind(&self, kind: RolloutKind) -> Option<&dyn RolloutController> {
        self.running().find(|controller| controller.kind() == kind)
    }

    /// What all rollouts ask of one node, going by the caches.
    pub fn assign(&self, node: &Assignee<'_>) -> NodeOrders {
        let mut all = NodeOrders::default();
        for controller in self.running() {
            let orders = controller.assign(node);
            all.updates.extend(orders.updates);
            all.assignments.extend(orders.assignments);
        }
        all
    }

    pub fn enqueue_all(&self, queue: &Queue) {
        for controller in self.running() {
            for name in controller.passes() {
                queue.push(Key::Rollout(controller.kind(), name));
            }
        }
    }

    /// Queues the rollouts that a change of a node may move on.
    pub fn enqueue_for_node_change(&self, queue: &Queue) {
        for controller in self.running() {
            for name in controller.passes_over_nodes() {
                queue.push_after(Key::Rollout(controller.kind(), name), STATUS_DELAY);
            }
        }
    }
}

//! A controller for each kind of rollout. This is the only file of the reconciler that lists the kinds.

mod controller;
mod dpu;
mod driver;
mod firmware;
mod fleet;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use clap::ArgAction;
use defib_common::{cluster, resources::RolloutKind, text::listed};
use futures::future::join_all;

pub use self::{
    controller::{Assignee, NodeOrders, RolloutController},
    dpu::release_finalizers,
    driver::reads_annotation,
};
use crate::runtime::{
    context::Context,
    queue::{Key, Queue},
    watches::enqueue_everything,
};

/// Many nodes may change at once, and a rollout's status sums them all. Its nodes wait on it for their turns, though.
const STATUS_DELAY: Duration = Duration::from_millis(100);
/// How often the cluster is asked for the CRDs that a controller lacks.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct RolloutOptions {
    /// Run the controller of GPUFirmwareUpdates
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    firmware_updates: bool,
    /// Run the controller of DriverUpgrades
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    driver_upgrades: bool,
    /// Run the controller of DPUSets
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    dpu_sets: bool,
}

/// The controllers that are switched on. Each has a flag that is set once it runs, which needs its CRDs and full
/// caches.
pub struct Rollouts {
    controllers: Vec<(Box<dyn RolloutController>, AtomicBool)>,
}

impl Rollouts {
    pub fn new(options: &RolloutOptions) -> Self {
        let all: [(bool, Box<dyn RolloutController>); _] = [
            (options.firmware_updates, Box::new(firmware::FirmwareUpdates::default())),
            (options.dpu_sets, Box::new(dpu::DpuSets::default())),
            (options.driver_upgrades, Box::new(driver::DriverUpgrades::default())),
        ];
        let switched_on = all.into_iter().filter(|(is_on, _)| *is_on);
        Self { controllers: switched_on.map(|(_, controller)| (controller, AtomicBool::new(false))).collect() }
    }

    pub fn switched_on(&self) -> impl Iterator<Item = &dyn RolloutController> {
        self.controllers.iter().map(|(controller, _)| &**controller)
    }

    pub fn running(&self) -> impl Iterator<Item = &dyn RolloutController> {
        let running = self.controllers.iter().filter(|(_, is_running)| is_running.load(Ordering::SeqCst));
        running.map(|(controller, _)| &**controller)
    }

    /// Keeps the controllers' caches current for ever. `absent` are the kinds whose CRDs the cluster lacked at the
    /// start. A controller that needs one of those starts when its CRDs have been installed.
    pub async fn watch(&self, context: &Context, absent: &[&str]) {
        let watches = self.controllers.iter().map(|(controller, is_running)| async move {
            if !controller.has_crds(absent) {
                await_crds(context, &**controller).await;
            }
            let start = async {
                controller.filled().await;
                is_running.store(true, Ordering::SeqCst);
                enqueue_everything(context);
            };
            tokio::join!(controller.watch(context), start);
        });
        join_all(watches).await;
    }

    /// Returns once every controller that has its CRDs is running. A pass over a node before then would take the
    /// node's part in a rollout out of its spec.
    pub async fn started(&self, absent: &[&str]) {
        for (controller, is_running) in self.controllers.iter().filter(|(controller, _)| controller.has_crds(absent)) {
            controller.filled().await;
            is_running.store(true, Ordering::SeqCst);
        }
    }

    /// Returns `None` if that kind's controller is not running.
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

async fn await_crds(context: &Context, controller: &dyn RolloutController) {
    let kind = controller.kind();
    let crds = controller.crds();
    tracing::info!("the controller of {kind}s waits for the CRDs of {}", listed(crds));
    while !cluster::absent_kinds(&context.client, crds).await.is_ok_and(|absent| absent.is_empty()) {
        tokio::time::sleep(DISCOVERY_INTERVAL).await;
    }
    tracing::info!("the controller of {kind}s has its CRDs, and starts");
}

//! The controller of DPU sets, and of the resources that they name.

mod bootstrap;
mod card_nodes;
mod cards;
mod cluster;
mod finalizers;
mod heartbeats;
mod joins;
mod kamaji;
mod refs;
mod selection;
mod sets;
mod watches;

use defib_common::gate::rollout::Steered;
use std::{sync::Arc, time::Duration};

use defib_common::{
    gate::rollout::{report_of, summary::Rollout},
    resources::{Assignment, BFB, DPU, DPUCluster, DPUFlavor, DPUSet, DpuRecord, DpuReport, RolloutKind},
};
use futures::future::{BoxFuture, FutureExt};

pub use self::finalizers::release_finalizers;
use self::{cluster::Links, heartbeats::Heartbeats, refs::DpuSetRefs};
use super::{
    controller::{Assignee, NodeOrders, Pending, RolloutController},
    fleet::read_steered,
};
use crate::runtime::{cache::Cache, context::Context, queue::Key};

/// One pass covers all sets, since they share BFBs, flavors, clusters and cards. So its name is empty.
const PASS: Key = Key::Rollout(RolloutKind::DPUSet, String::new());

pub struct DpuSets {
    sets: Cache<DPUSet>,
    dpus: Cache<DPU>,
    bfbs: Cache<BFB>,
    flavors: Cache<DPUFlavor>,
    clusters: Cache<DPUCluster>,
    links: Links,
    heartbeats: Heartbeats,
}

impl Default for DpuSets {
    fn default() -> Self {
        Self {
            sets: Cache::trimmed(Steered::apply_overrides),
            dpus: Cache::default(),
            bfbs: Cache::default(),
            flavors: Cache::default(),
            clusters: Cache::default(),
            links: Links::default(),
            heartbeats: Heartbeats::default(),
        }
    }
}

impl RolloutController for DpuSets {
    fn kind(&self) -> RolloutKind {
        RolloutKind::DPUSet
    }

    fn crds(&self) -> &'static [&'static str] {
        &["DPUSet", "DPU", "BFB", "DPUFlavor", "DPUCluster"]
    }

    fn rights(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("get list watch", "dpusets.defib.dev"),
            ("list watch create patch delete", "dpus.defib.dev"),
            ("list watch patch", "bfbs.defib.dev"),
            ("list watch patch", "dpuflavors.defib.dev"),
            ("list watch patch", "dpuclusters.defib.dev"),
            ("patch", "dpusets.defib.dev/status"),
            ("patch", "dpus.defib.dev/status"),
            ("patch", "bfbs.defib.dev/status"),
            ("patch", "dpuflavors.defib.dev/status"),
            ("patch", "dpuclusters.defib.dev/status"),
        ]
    }

    fn watch<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, ()> {
        watches::follow(self, context).boxed()
    }

    fn filled(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            tokio::join!(
                self.sets.filled(),
                self.dpus.filled(),
                self.bfbs.filled(),
                self.flavors.filled(),
                self.clusters.filled()
            );
        })
    }

    fn passes(&self) -> Vec<String> {
        vec![String::new()]
    }

    fn passes_over_nodes(&self) -> Vec<String> {
        if self.sets.count() > 0 { self.passes() } else { Vec::new() }
    }

    fn reconcile<'a>(&'a self, context: &'a Arc<Context>, _: &'a str) -> Pending<'a, Option<Duration>> {
        sets::reconcile(self, context).boxed_local()
    }

    fn assign(&self, node: &Assignee<'_>) -> NodeOrders {
        NodeOrders::of_assignments(self.sets.all().iter().filter_map(|set| self.assignment(set, node)))
    }

    fn reread<'a>(&'a self, context: &'a Context, name: &'a str, node: &'a Assignee<'a>) -> Pending<'a, NodeOrders> {
        Box::pin(async move {
            let set = read_steered(context, name).await?;
            Ok(NodeOrders::of_assignments(set.and_then(|set| self.assignment(&set, node))))
        })
    }

    fn summaries(&self) -> Vec<Rollout> {
        self.sets.all().iter().map(|set| Rollout::of_set(set, Vec::new())).collect()
    }

    fn unreadable(&self) -> Vec<usize> {
        let names = [
            self.sets.unreadable(),
            self.dpus.unreadable(),
            self.bfbs.unreadable(),
            self.flavors.unreadable(),
            self.clusters.unreadable(),
        ];
        names.iter().map(Vec::len).collect()
    }
}

impl DpuSets {
    /// The assignment comes with the cluster's record of each card that the agent's journal does not know.
    fn assignment(&self, resource: &DPUSet, node: &Assignee<'_>) -> Option<Assignment> {
        let refs = DpuSetRefs::of(self, resource);
        let set = refs.with(resource);
        let cards = report_of(node.recovery.status.as_ref(), &set.id()).into_iter().flat_map(|report| &report.dpus);
        let record = |card: &DpuReport| {
            let status = self.dpus.get(&card.name)?.status.clone()?;
            Some(DpuRecord { address: card.record.address, serial: status.serial, installed: Some(status.installed?) })
        };
        set.assignment(node.identity, cards.filter(|card| !card.is_known).filter_map(record).collect())
    }
}

//! A controller for each kind of rollout, and what they share. The order of their nodes is the gate's to decide.

pub mod dpu;
pub mod driver;
pub mod firmware;

use std::sync::Arc;

use defib_common::{
    gate::{
        self,
        rollout::{Member, dpu::Set, driver::Upgrade, report_of},
    },
    resources::{
        Assignment, BFB, DPUFlavor, DPUSet, DpuRecord, DpuReport, DriverUpgrade, NodeRecovery, RolloutKind, UpdateState,
    },
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{
    node::{context::identity, fence::Marks},
    runtime::{context::Context, trim::READY},
};

/// Soaks and nodes' deadlines end with no event.
const WHILE_ROLLING: std::time::Duration = std::time::Duration::from_secs(1);

fn log_state(kind: RolloutKind, name: &str, earlier: Option<UpdateState>, now: Option<UpdateState>, message: &str) {
    if let Some(state) = now.filter(|_| now != earlier) {
        tracing::info!("{kind} {name} {}: {message}", state.as_predicate());
    }
}

/// Ends its task when it is dropped.
pub struct Owned(pub tokio::task::JoinHandle<()>);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == READY && condition.status == "True")
}

pub fn member<'a>(recovery: Option<&'a NodeRecovery>, node: &Node) -> Member<'a> {
    let status = recovery.and_then(|recovery| recovery.status.as_ref());
    let is_dry_run = status.and_then(|status| status.summary.as_ref()).is_some_and(|summary| summary.dry_run);
    let absences = [
        (recovery.is_none(), "it has no agent"),
        (!is_ready(node), "the node is not Ready"),
        (is_dry_run, "its agent runs with --dry-run"),
    ];
    Member {
        name: node.name_any(),
        status,
        absence: absences.into_iter().find(|(applies, _)| *applies).map(|(_, why)| why.into()),
        is_fenced: Marks::of(node).is_fence(),
        is_cordoned: node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or(false),
    }
}

/// The resources that a set names.
pub struct DpuSetRefs {
    bfb: Option<Arc<BFB>>,
    flavor: Option<Arc<DPUFlavor>>,
    pub cluster: Result<Option<String>, String>,
}

impl DpuSetRefs {
    pub fn of(context: &Context, set: &DPUSet) -> Self {
        let (template, known) = (&set.spec.dpu_template.spec, context.dpu_clusters.names());
        let cluster = match (&template.cluster.name, &known[..]) {
            _ if !template.cluster.join => Ok(None),
            (Some(name), _) if known.contains(name) => Ok(Some(name.clone())),
            (Some(name), _) => Err(format!("there is no DPUCluster named {name}; create it")),
            (None, [only]) => Ok(Some(only.clone())),
            (None, []) => Err("there is no DPUCluster; create one, or set cluster.join to false".into()),
            (None, _) => Err("there are several DPUClusters; name one in cluster.name".into()),
        };
        Self { bfb: context.bfbs.get(&template.bfb.name), flavor: context.flavors.get(&template.dpu_flavor), cluster }
    }

    pub fn with<'a>(&'a self, resource: &'a DPUSet) -> Set<'a> {
        Set { resource, bfb: self.bfb.as_deref(), flavor: self.flavor.as_deref(), cluster: self.cluster.clone() }
    }
}

/// One node, for working out its assignments.
pub struct Assignee<'a> {
    context: &'a Context,
    recovery: &'a NodeRecovery,
    node: &'a Node,
    identity: gate::Node,
}

impl<'a> Assignee<'a> {
    pub fn new(context: &'a Context, recovery: &'a NodeRecovery, node: &'a Node) -> Self {
        Self { context, recovery, node, identity: identity(recovery, Some(node)) }
    }

    pub fn all(&self) -> Vec<Assignment> {
        let (sets, upgrades) = (self.context.dpu_sets.all(), self.context.upgrades.all());
        sets.iter()
            .filter_map(|set| self.of_set(set))
            .chain(upgrades.iter().filter_map(|upgrade| self.of_upgrade(upgrade)))
            .collect()
    }

    pub fn of_upgrade(&self, resource: &DriverUpgrade) -> Option<Assignment> {
        let Some((revision, pod)) =
            self.context.daemon_sets.look(resource, |seen| (seen.revision(), seen.pod_on(self.node, resource)))
        else {
            // A new leader has yet to list the pods, and its silence must not pass for the end of the upgrade.
            let id = RolloutKind::DriverUpgrade.id(&resource.name_any());
            return self.recovery.spec.assignments.iter().find(|earlier| earlier.id == id).cloned();
        };
        Upgrade { resource, revision }.assignment(&self.identity, self.recovery.status.as_ref(), pod)
    }

    pub fn of_set(&self, resource: &DPUSet) -> Option<Assignment> {
        let refs = DpuSetRefs::of(self.context, resource);
        let set = refs.with(resource);
        let cards = report_of(self.recovery.status.as_ref(), &set.id()).into_iter().flat_map(|report| &report.dpus);
        let record = |card: &DpuReport| {
            let status = self.context.dpus.get(&card.name)?.status.clone()?;
            Some(DpuRecord { address: card.record.address, serial: status.serial, installed: Some(status.installed?) })
        };
        set.assignment(&self.identity, cards.filter(|card| !card.is_known).filter_map(record).collect())
    }
}

//! DPU sets on a host that stands alone. The cards of such a host join no cluster.

use std::{collections::BTreeMap, path::Path};

use defib_common::{
    document::{Documents, Problem},
    gate::rollout::{
        Controls,
        dpu::{Membership, Set},
        report_of,
        summary::{DpuSummary, Rollout},
    },
    resources::{Assignment, BfbStatus, DPUSet, DpuSetStatus, NodeStatus, RolloutKind},
    text::fingerprint,
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::StoredRollout;
use crate::link::standalone::LocalGate;

/// By `KIND/NAME`, a fingerprint of each BFB and DPUFlavor.
fn immutables(documents: &Documents) -> BTreeMap<String, String> {
    let mut fingerprints = BTreeMap::new();
    for bfb in &documents.bfbs {
        fingerprints.insert(format!("BFB/{}", bfb.name_any()), fingerprint(&json!(bfb.spec).to_string(), 8));
    }
    for flavor in &documents.flavors {
        fingerprints.insert(format!("DPUFlavor/{}", flavor.name_any()), flavor.spec.fingerprint());
    }
    fingerprints
}

impl LocalGate {
    /// Refuses a BFB or a DPUFlavor that has changed, as a cluster does, so that a slip of the editor erases no card.
    pub(super) fn check_immutables(&self, documents: &Documents) -> Result<(), Vec<Problem>> {
        let mut problems = Vec::new();
        for (key, new) in immutables(documents) {
            if self.ledger.rollouts.immutables.get(&key).is_some_and(|old| *old != new) {
                let (kind, name) = key.split_once('/').unwrap_or_default();
                problems.push(Problem::with_file(
                    Path::new(documents.origin(kind, name)),
                    format!("{kind} {name} cannot be changed; give the new one another name"),
                ));
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    /// Takes in the config folder's DPU sets, and forgets the sets and BFBs that are no longer there.
    pub(super) fn adopt_sets(&mut self, documents: &Documents) {
        let ledger = &mut self.ledger.rollouts;
        ledger.immutables = immutables(documents);
        ledger.bfb_checksums.retain(|name, _| documents.bfbs.iter().any(|bfb| bfb.name_any() == *name));
        ledger.dpu_sets.retain(|name, _| documents.dpu_sets.iter().any(|set| set.name_any() == *name));
        for set in &documents.dpu_sets {
            let template = &set.spec.dpu_template.spec;
            let content = format!("{} {}", template.bfb.name, template.dpu_flavor);
            ledger.dpu_sets.entry(set.name_any()).or_default().adopt_file(Controls::of(&set.spec), content);
        }
    }

    /// The config folder's DPU sets as an API server would list them: in the order of their names, each with a UID, a
    /// status and the controls that apply.
    fn sets(&self) -> Vec<DPUSet> {
        let complete = |(name, stored): (&String, &StoredRollout<DpuSetStatus>)| {
            let mut set = self.config.documents.dpu_sets.iter().find(|set| set.name_any() == *name)?.clone();
            set.spec.suspend = stored.effective.suspend;
            set.spec.retry = stored.effective.retry;
            set.spec.safeguards.hold_after_canary = stored.effective.hold_after_canary;
            set.metadata.uid = Some(stored.uid.clone());
            set.status = stored.status.clone();
            // With no Node to taint or label, the drain hook is the one way to keep work off the host.
            let template = &mut set.spec.dpu_template.spec;
            if template
                .node_effect
                .as_ref()
                .is_some_and(|effect| effect.taint.is_some() || effect.custom_label.is_some())
            {
                template.node_effect = None;
            }
            Some(set)
        };
        self.ledger.rollouts.dpu_sets.iter().filter_map(complete).collect()
    }

    /// Stores each set's next status, and returns the sets' assignments for this host.
    pub(super) fn advance_sets(&mut self, status: &NodeStatus, now: Timestamp) -> Vec<Assignment> {
        let known = status.assignments.iter().flat_map(|report| &report.dpus).filter(|card| card.is_known);
        self.ledger.rollouts.dpus.extend(known.map(|card| (card.record.address, card.record.clone())));
        let mut assignments = Vec::new();
        for mut resource in self.sets() {
            let documents = &self.config.documents;
            let template = resource.spec.dpu_template.spec.clone();
            let flavor = documents.flavors.iter().find(|flavor| flavor.name_any() == template.dpu_flavor);
            let mut bfb = documents.bfbs.iter().find(|bfb| bfb.name_any() == template.bfb.name).cloned();
            let set = Set { resource: &resource, bfb: bfb.as_ref(), flavor, cluster: Ok(None) };
            let reported_checksum = report_of(Some(status), &set.id())
                .filter(|report| report.run == set.current_run())
                .and_then(|report| report.checksum.clone());
            let member = set.resource.selects(&self.node.labels).then(|| self.member(status));
            resource.status = Some(set.advance(member.as_slice(), &Membership::default(), now));
            let checksums = &mut self.ledger.rollouts.bfb_checksums;
            if let Some(checksum) = reported_checksum {
                checksums.entry(template.bfb.name.clone()).or_insert(checksum);
            }
            if let Some(bfb) = &mut bfb {
                let checksum = checksums.get(&template.bfb.name).cloned();
                bfb.status = Some(BfbStatus { checksum, ..BfbStatus::default() });
            }
            if let Some(stored) = self.ledger.rollouts.dpu_sets.get_mut(&resource.name_any()) {
                stored.status = resource.status.clone();
            }
            // The assignment follows from the new status, and carries the checksum.
            let set = Set { resource: &resource, bfb: bfb.as_ref(), flavor, cluster: Ok(None) };
            let records = self.ledger.rollouts.dpus.values().cloned().collect();
            assignments.extend(set.assignment(&self.node, records));
        }
        assignments
    }

    pub(super) fn dpu_set_summaries(&self, status: &NodeStatus) -> Vec<Rollout> {
        let summarise = |set: &DPUSet| {
            let report = report_of(Some(status), &RolloutKind::DPUSet.id(&set.name_any()));
            let cards = report.into_iter().flat_map(|report| &report.dpus);
            let summaries = cards.map(|card| DpuSummary {
                name: card.name.clone(),
                phase: card.phase,
                firmware: card.firmware.clone(),
            });
            Rollout::of_set(set, summaries.collect())
        };
        self.sets().iter().map(summarise).collect()
    }

    /// Says which of the config folder's DPU sets do not select this host.
    pub(super) fn notes_on_sets(&self) -> impl Iterator<Item = String> {
        let documents = &self.config.documents;
        let for_other_nodes = documents.dpu_sets.iter().filter(|set| {
            !set.spec.node_selector.matches(&self.node.labels) || !set.spec.dpu_selector.match_labels.is_empty()
        });
        for_other_nodes.map(|set| {
            format!(
                "DPUSet {} does not select this host, which has only the labels kubernetes.io/hostname, os and arch",
                set.name_any()
            )
        })
    }
}

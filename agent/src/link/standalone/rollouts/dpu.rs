//! DPU sets on a host that stands alone. Its cards join no cluster.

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

use super::Kept;
use crate::link::standalone::LocalGate;

fn immutables(documents: &Documents) -> BTreeMap<String, String> {
    let bfbs = documents
        .bfbs
        .iter()
        .map(|bfb| (format!("BFB/{}", bfb.name_any()), fingerprint(&json!(bfb.spec).to_string(), 8)));
    bfbs.chain(
        documents.flavors.iter().map(|flavor| (format!("DPUFlavor/{}", flavor.name_any()), flavor.spec.fingerprint())),
    )
    .collect()
}

impl LocalGate {
    /// As in a cluster, so that a slip of the editor erases no card.
    pub(super) fn check_immutables(&self, documents: &Documents) -> Result<(), Vec<Problem>> {
        let changed = immutables(documents)
            .into_iter()
            .filter(|(key, new)| self.ledger.rollouts.immutables.get(key).is_some_and(|old| old != new));
        let error = |(key, _): (String, String)| {
            let (kind, name) = key.split_once('/').unwrap_or_default();
            Problem::with_file(
                Path::new(documents.origin(kind, name)),
                format!("{kind} {name} cannot be changed; give the new one another name"),
            )
        };
        Some(changed.map(error).collect::<Vec<_>>()).filter(|problems| !problems.is_empty()).map_or(Ok(()), Err)
    }

    pub(super) fn adopt_sets(&mut self, documents: &Documents) {
        let ledger = &mut self.ledger.rollouts;
        ledger.immutables = immutables(documents);
        ledger.bfb_checksums.retain(|name, _| documents.bfbs.iter().any(|bfb| bfb.name_any() == *name));
        ledger.dpu_sets.retain(|name, _| documents.dpu_sets.iter().any(|set| set.name_any() == *name));
        for set in &documents.dpu_sets {
            let template = &set.spec.dpu_template.spec;
            let content = format!("{} {}", template.bfb.name, template.dpu_flavor);
            ledger.dpu_sets.entry(set.name_any()).or_default().rewrite(Controls::of(&set.spec), content);
        }
    }

    /// As an API server would have them, in its order.
    fn sets(&self) -> Vec<DPUSet> {
        let complete = |(name, kept): (&String, &Kept<DpuSetStatus>)| {
            let mut set = self.config.documents.dpu_sets.iter().find(|set| set.name_any() == *name)?.clone();
            set.spec.suspend = kept.steered.suspend;
            set.spec.retry = kept.steered.retry;
            set.spec.safeguards.hold_after_canary = kept.steered.hold_after_canary;
            (set.metadata.uid, set.status) = (Some(kept.uid.clone()), kept.status.clone());
            // With no Node to taint or label, the drain hook is the one way to keep work off the host.
            set.spec
                .dpu_template
                .spec
                .node_effect
                .take_if(|effect| effect.taint.is_some() || effect.custom_label.is_some());
            Some(set)
        };
        self.ledger.rollouts.dpu_sets.iter().filter_map(complete).collect()
    }

    pub(super) fn advance_sets(&mut self, status: &NodeStatus, now: Timestamp) -> Vec<Assignment> {
        let known = status.assignments.iter().flat_map(|report| &report.dpus).filter(|card| card.is_known);
        self.ledger.rollouts.dpus.extend(known.map(|card| (card.record.address, card.record.clone())));
        let mut assignments = Vec::new();
        for mut resource in self.sets() {
            let (documents, template) = (&self.config.documents, resource.spec.dpu_template.spec.clone());
            let flavor = documents.flavors.iter().find(|flavor| flavor.name_any() == template.dpu_flavor);
            let mut bfb = documents.bfbs.iter().find(|bfb| bfb.name_any() == template.bfb.name).cloned();
            let set = Set { resource: &resource, bfb: bfb.as_ref(), flavor, cluster: Ok(None) };
            let found = report_of(Some(status), &set.id())
                .filter(|report| report.run == set.current_run())
                .and_then(|report| report.checksum.clone());
            let member = set.selects(&self.node.labels).then(|| self.member(status));
            resource.status = Some(set.advance(member.as_slice(), &Membership::default(), now));
            let checksums = &mut self.ledger.rollouts.bfb_checksums;
            found.into_iter().for_each(|checksum| _ = checksums.entry(template.bfb.name.clone()).or_insert(checksum));
            bfb.iter_mut().for_each(|bfb| {
                bfb.status =
                    Some(BfbStatus { checksum: checksums.get(&template.bfb.name).cloned(), ..BfbStatus::default() })
            });
            self.ledger
                .rollouts
                .dpu_sets
                .entry(resource.name_any())
                .and_modify(|kept| kept.status = resource.status.clone());
            assignments.extend(
                Set { resource: &resource, bfb: bfb.as_ref(), flavor, cluster: Ok(None) }
                    .assignment(&self.node, self.ledger.rollouts.dpus.values().cloned().collect()),
            );
        }
        assignments
    }

    pub(super) fn set_rollouts(&self, status: &NodeStatus) -> Vec<Rollout> {
        let rollout = |set: &DPUSet| {
            let cards = report_of(Some(status), &RolloutKind::DPUSet.id(&set.name_any()))
                .into_iter()
                .flat_map(|report| &report.dpus);
            Rollout::of_set(
                set,
                cards
                    .map(|card| DpuSummary {
                        name: card.name.clone(),
                        phase: card.phase,
                        firmware: card.firmware.clone(),
                    })
                    .collect(),
            )
        };
        self.sets().iter().map(rollout).collect()
    }

    pub(super) fn notes_on_sets(&self) -> impl Iterator<Item = String> {
        let documents = &self.config.documents;
        let strays = documents.dpu_sets.iter().filter(|set| !set.spec.node_selector.matches(&self.node.labels));
        strays.map(|set| {
            format!(
                "DPUSet {} does not select this host, which has only the labels kubernetes.io/hostname, os and arch",
                set.name_any()
            )
        })
    }
}

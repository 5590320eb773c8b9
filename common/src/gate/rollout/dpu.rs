//! A DPU set, as assignments for its nodes and a status that gives out their turns.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Member, event_of, report_of,
    whole_node::{Candidate, NodeRollout, share_rounded_up},
};
use crate::{
    gate::Node,
    resources::{
        Assignment, AssignmentStage, BFB, DPUFlavor, DPUSet, DpuPhase, DpuRecord, DpuReport, DpuSetStatus,
        DpuStrategyType, DpuTask, DpuTemplateSpec, Drain, Installed, Labels, RolloutKind,
    },
    text::fingerprint,
};

/// A set, with the resources that it names.
pub struct Set<'a> {
    pub resource: &'a DPUSet,
    pub bfb: Option<&'a BFB>,
    pub flavor: Option<&'a DPUFlavor>,
    /// The cluster that its cards join, if any, or why that cannot be told.
    pub cluster: Result<Option<String>, String>,
}

/// What only a cluster's gate knows.
#[derive(Default)]
pub struct Membership {
    /// Why no card could join now.
    pub problem: Option<String>,
    /// How many more cards may.
    pub room: Option<usize>,
    /// The cards that are installed, and whose Node is not Ready and labelled.
    pub absent: Vec<String>,
}

impl Membership {
    pub fn phase_of(&self, card: &DpuReport) -> DpuPhase {
        if card.phase == DpuPhase::Ready && self.absent.contains(&card.name) {
            DpuPhase::ClusterConfig
        } else {
            card.phase
        }
    }
}

impl Set<'_> {
    pub fn id(&self) -> String {
        RolloutKind::DPUSet.id(&self.resource.name_any())
    }

    pub fn template(&self) -> &DpuTemplateSpec {
        &self.resource.spec.dpu_template.spec
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.resource.spec.node_selector.matches(labels) && self.resource.metadata.deletion_timestamp.is_none()
    }

    fn wanted(&self) -> Result<Installed, String> {
        let missing = |kind, name: &str| format!("there is no {kind} named {name}; create it");
        let bfb = self.bfb.ok_or_else(|| missing("BFB", &self.template().bfb.name))?;
        let flavor = self.flavor.ok_or_else(|| missing("DPUFlavor", &self.template().dpu_flavor))?;
        Ok(Installed {
            url: bfb.spec.url.clone(),
            checksum: bfb.spec.checksum.clone().or_else(|| bfb.status.as_ref()?.checksum.clone()),
            flavor: flavor.spec.fingerprint(),
            cluster: self.cluster.clone()?,
        })
    }

    /// It leaves out a checksum that was only learnt, since learning it changes nothing that a person asked for.
    fn run(&self, wanted: Option<&Installed>) -> String {
        let stated = wanted
            .map(|wanted| Installed { checksum: self.bfb.and_then(|bfb| bfb.spec.checksum.clone()), ..wanted.clone() });
        fingerprint(&serde_json::json!((self.resource.uid(), stated, &self.resource.spec.dpu_selector)).to_string(), 6)
    }

    pub fn current_run(&self) -> String {
        self.run(self.wanted().ok().as_ref())
    }

    /// `records` are what the cluster knows of the node's cards.
    pub fn assignment(&self, node: &Node, records: Vec<DpuRecord>) -> Option<Assignment> {
        if !self.selects(&node.labels) {
            return None;
        }
        let (spec, template, wanted) = (&self.resource.spec, self.template(), self.wanted().ok());
        let status = self.resource.status.as_ref().filter(|status| status.rollout.turns.contains_key(&node.name));
        let has_turn = status.is_some() && !spec.suspend && wanted.is_some();
        let effect = template.node_effect.as_ref();
        let file_name = self.bfb.and_then(|bfb| bfb.spec.file_name.clone());
        Some(Assignment {
            id: self.id(),
            run: self.run(wanted.as_ref()),
            retry: spec.retry,
            stage: if has_turn { AssignmentStage::Act } else { AssignmentStage::Report },
            needs_approval: effect.is_some_and(|effect| effect.hold == Some(true)),
            drain: Drain { enable: effect.is_none_or(|effect| effect.drain == Some(true)), ..Drain::default() },
            evictions: Vec::new(),
            driver: None,
            dpus: Some(DpuTask {
                selector: spec.dpu_selector.clone(),
                host: template.host.clone(),
                node_effect: effect.cloned(),
                wanted,
                file_name: file_name
                    .unwrap_or_else(|| format!("{}.bfb", &template.bfb.name[..template.bfb.name.len().min(200)])),
                flavor: self.flavor.filter(|_| has_turn).map(|flavor| flavor.spec.clone()),
                join: status.and_then(|status| status.joins.get(&node.name).cloned()),
                records,
            }),
        })
    }

    /// `members` are the nodes that it selects. The result keeps the joins of the nodes that still have a turn.
    pub fn advance(&self, members: &[Member<'_>], membership: &Membership, now: Timestamp) -> DpuSetStatus {
        let (spec, id, run) = (&self.resource.spec, self.id(), self.current_run());
        let (mut status, mut room) = (self.resource.status.clone().unwrap_or_default(), membership.room);
        let mut members: Vec<_> = members.iter().collect();
        // Whoever has a turn has a place in the cluster.
        members.sort_by_key(|member| !status.rollout.turns.contains_key(&member.name));
        let mut candidates = Vec::new();
        status.dpu_statistics.clear();
        for member in members {
            let report = report_of(member.status, &id);
            let cards = report.map_or(&[][..], |report| &report.dpus);
            let is_current = report.is_some_and(|report| report.run == run);
            if is_current && cards.is_empty() && event_of(member.status, &id).is_none() {
                continue;
            }
            cards
                .iter()
                .for_each(|card| *status.dpu_statistics.entry(membership.phase_of(card).to_string()).or_default() += 1);
            let is_member = |card: &DpuReport| {
                card.record.installed.as_ref().is_some_and(|had| Ok(had.cluster.clone()) == self.cluster)
            };
            let newcomers = cards.iter().filter(|card| card.is_due && !is_member(card)).count();
            let is_full = room.is_some_and(|room| newcomers > room) && !status.rollout.turns.contains_key(&member.name);
            room = room.map(|room| if is_full { room } else { room.saturating_sub(newcomers) });
            let absent_card = cards.iter().find(|card| membership.absent.contains(&card.name));
            candidates.push(Candidate {
                member,
                is_due: is_current.then(|| cards.iter().any(|card| card.is_due)),
                exclusion: is_full.then(|| "its cards would exceed the DPUCluster's maxNodes".into()),
                weight: cards.len().max(1),
                is_unavailable: absent_card.is_some(),
                malfunction: absent_card
                    .map(|card| format!("the Node of card {} is not Ready in its cluster", card.name)),
                skips_canary: false,
            });
        }
        candidates.sort_by_key(|candidate| &candidate.member.name);
        let limit = match spec.strategy.r#type {
            DpuStrategyType::Recreate => usize::MAX,
            _ => share_rounded_up(
                &spec.strategy.rolling_update.max_unavailable,
                candidates.iter().map(|one| one.weight).sum(),
            ),
        };
        let rollout = NodeRollout {
            id,
            name: self.resource.name_any(),
            run,
            retry: spec.retry,
            suspend: spec.suspend,
            safeguards: &spec.safeguards,
            problem: self.wanted().err().or(membership.problem.clone()),
            max_parallel: limit,
            max_unavailable: limit,
            asks_first: false,
            earlier: &status.rollout,
            generation: self.resource.metadata.generation,
            now,
        };
        status.rollout = rollout.advance(&candidates);
        status.joins.retain(|node, _| status.rollout.turns.contains_key(node));
        status
    }
}

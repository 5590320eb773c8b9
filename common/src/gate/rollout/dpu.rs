//! A DPU set, as assignments for its nodes and a status that gives out their turns.

use crate::gate::rollout::Overrides;
use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Member, event_of, report_of,
    whole_node::{Candidate, NodeRollout, share_rounded_up},
};
use crate::{
    gate::Node,
    resources::{
        Assignment, AssignmentStage, BFB, DPUFlavor, DPUSet, DpuPhase, DpuRecord, DpuReport, DpuSelector, DpuSetStatus,
        DpuStrategyType, DpuTask, DpuTemplateSpec, Drain, Installed, Labels, RolloutKind, dashed_address,
    },
    text::fingerprint,
};

/// A `DPUSet`, with the resources that it names.
pub struct Set<'a> {
    pub resource: &'a DPUSet,
    pub bfb: Option<&'a BFB>,
    pub flavor: Option<&'a DPUFlavor>,
    /// The cluster that the set's cards join, if any. The error says why the cluster cannot be determined.
    pub cluster: Result<Option<String>, String>,
}

/// The state of the cluster that a set's cards join. Only the reconciler knows it; a standalone host uses the default.
#[derive(Default)]
pub struct Membership {
    /// Why no card could join now.
    pub problem: Option<String>,
    /// How many more cards may join. Absent if there is no limit.
    pub room: Option<usize>,
    /// The names of the cards that are installed, and whose Node is not Ready and labelled.
    pub absent: Vec<String>,
}

impl Membership {
    /// The phase that the card's agent reports, except that a card is not `Ready` until its Node is.
    pub fn phase_of(&self, card: &DpuReport) -> DpuPhase {
        if card.phase == DpuPhase::Ready && self.absent.contains(&card.name) {
            DpuPhase::ClusterConfig
        } else {
            card.phase
        }
    }
}

impl DPUSet {
    /// Whether the set applies to a node with these labels. A set that is being deleted applies to none.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.spec.node_selector.matches(labels)
            && self.spec.dpu_selector.labelled_cards(labels).is_none_or(|cards| !cards.is_empty())
            && self.metadata.deletion_timestamp.is_none()
    }
}

impl Set<'_> {
    pub fn id(&self) -> String {
        RolloutKind::DPUSet.id(&self.resource.name_any())
    }

    pub fn template(&self) -> &DpuTemplateSpec {
        &self.resource.spec.dpu_template.spec
    }

    /// What the set's cards should have installed, or which of the resources that it names is missing.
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

    /// A fingerprint of what the set rolls out. It leaves out a checksum that the BFB's spec does not state, since
    /// learning one from a download changes nothing that a person asked for.
    fn run(&self, wanted: Option<&Installed>) -> String {
        let stated = wanted
            .map(|wanted| Installed { checksum: self.bfb.and_then(|bfb| bfb.spec.checksum.clone()), ..wanted.clone() });
        fingerprint(&serde_json::json!((self.resource.uid(), stated, &self.resource.spec.dpu_selector)).to_string(), 6)
    }

    /// The fingerprint that the set's assignments now carry as their `run`.
    pub fn current_run(&self) -> String {
        self.run(self.wanted().ok().as_ref())
    }

    /// The node's assignment, if the set selects it. `records` are what the cluster knows of the node's cards.
    pub fn assignment(&self, node: &Node, records: Vec<DpuRecord>) -> Option<Assignment> {
        if !self.resource.selects(&node.labels) {
            return None;
        }
        let spec = &self.resource.spec;
        let template = self.template();
        let wanted = self.wanted().ok();
        let run = self.run(wanted.as_ref());
        let status_with_turn = self
            .resource
            .status
            .as_ref()
            .filter(|status| status.rollout.gives_turn(&node.name, &run, &spec.safeguards));
        let has_turn = status_with_turn.is_some() && !spec.suspend && wanted.is_some();
        let effect = template.node_effect.as_ref();
        let file_name = self.bfb.and_then(|bfb| bfb.spec.file_name.clone());
        let stage = if has_turn { AssignmentStage::Act } else { AssignmentStage::Report };
        let labelled = spec.dpu_selector.labelled_cards(&node.labels).unwrap_or_default();
        // An agent of version 0.1 knows no labels, and would otherwise erase every card of its node.
        let pci_address = labelled.first().map(|&card| dashed_address(card)).or(spec.dpu_selector.pci_address.clone());
        Some(Assignment {
            needs_approval: effect.is_some_and(|effect| effect.hold == Some(true)),
            drain: Drain { enable: spec.drains(), ..Drain::default() },
            dpus: Some(DpuTask {
                selector: DpuSelector { pci_address, ..spec.dpu_selector.clone() },
                labelled,
                host: template.host.clone(),
                node_effect: effect.cloned(),
                wanted,
                file_name: file_name
                    .unwrap_or_else(|| format!("{}.bfb", &template.bfb.name[..template.bfb.name.len().min(200)])),
                flavor: if has_turn { self.flavor.map(|flavor| flavor.spec.clone()) } else { None },
                join: status_with_turn.and_then(|status| status.joins.get(&node.name).cloned()),
                records,
            }),
            ..Assignment::new(self.id(), run, spec.retry, stage)
        })
    }

    /// The set's next status. `members` are the nodes that the set selects. The result keeps the joins of the nodes
    /// that still have a turn.
    pub fn advance(&self, members: &[Member<'_>], membership: &Membership, now: Timestamp) -> DpuSetStatus {
        let spec = &self.resource.spec;
        let id = self.id();
        let run = self.current_run();
        let mut status = self.resource.status.clone().unwrap_or_default();
        let mut room = membership.room;
        let mut members: Vec<_> = members.iter().collect();
        // The nodes that have a turn go first, so that their cards keep their places in the cluster.
        members.sort_by_key(|member| !status.rollout.turns.contains_key(&member.name));
        let mut candidates = Vec::new();
        status.dpu_statistics.clear();
        for member in members {
            let report = report_of(member.status, &id);
            let cards = report.map_or(&[][..], |report| &report.dpus);
            let is_current = report.is_some_and(|report| report.run == run);
            // A node that has none of the set's cards takes no part.
            if is_current && cards.is_empty() && event_of(member.status, &id).is_none() {
                continue;
            }
            for card in cards {
                *status.dpu_statistics.entry(membership.phase_of(card).to_string()).or_default() += 1;
            }
            let is_in_cluster = |card: &DpuReport| {
                card.record.installed.as_ref().is_some_and(|installed| Ok(installed.cluster.clone()) == self.cluster)
            };
            let newcomers = cards.iter().filter(|card| card.is_due && !is_in_cluster(card)).count();
            let exceeds_room =
                room.is_some_and(|room| newcomers > room) && !status.rollout.turns.contains_key(&member.name);
            if !exceeds_room {
                room = room.map(|room| room.saturating_sub(newcomers));
            }
            let absent_card = cards.iter().find(|card| membership.absent.contains(&card.name));
            candidates.push(Candidate {
                member,
                is_due: is_current.then(|| cards.iter().any(|card| card.is_due)),
                exclusion: exceeds_room.then(|| "its cards would exceed the DPUCluster's maxNodes".into()),
                weight: cards.len().max(1),
                is_unavailable: absent_card.is_some(),
                malfunction: absent_card
                    .map(|card| format!("the Node of card {} is not Ready in its cluster", card.name)),
                skips_canary: false,
            });
        }
        candidates.sort_by_key(|candidate| &candidate.member.name);
        let total_weight = candidates.iter().map(|candidate| candidate.weight).sum();
        let limit = match spec.strategy.r#type {
            DpuStrategyType::Recreate => usize::MAX,
            _ => share_rounded_up(&spec.strategy.rolling_update.max_unavailable, total_weight),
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
            overrides: Overrides::of(&self.resource.metadata),
            now,
        };
        status.rollout = rollout.advance(&candidates);
        status.joins.retain(|node, _| status.rollout.turns.contains_key(node));
        status
    }
}

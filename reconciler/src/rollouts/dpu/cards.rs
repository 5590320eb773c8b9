//! Keeps one DPU object for each card that a set has selected.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use defib_common::{
    PciAddress, clock, cluster,
    gate::rollout::{
        Member,
        dpu::{Membership, Set},
        event_of, report_of,
    },
    resources::{
        ClusterChoice, Conditions, DPU, DpuPhase, DpuSetStatus, DpuSpec, DpuStatus, Installed, Labels, UpdateState,
        dashed_address,
    },
    text::printable,
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};
use serde_json::json;

use super::{
    DpuSets, card_nodes,
    cluster::Connection,
    finalizers::{self, NODE},
    selection::Selection,
};
use crate::runtime::{cache::Cache, context::Context};

/// Writes are limited so that a new fleet's objects do not keep the sets' turns waiting.
const WRITES_PER_PASS: usize = 100;

struct Card {
    wanted: DPU,
    /// The object may be replaced by one for another BFB or flavor.
    may_replace: bool,
    /// The agent's journal has a record of the card.
    is_known: bool,
    /// The card needs an install.
    is_due: bool,
}

#[derive(Default)]
pub struct Cards {
    cards: BTreeMap<String, Card>,
    /// The nodes that a set selects, and whose agent has not said which of that set's cards it has.
    unreported: BTreeSet<String>,
}

fn owner(dpu: &DPU) -> Option<&String> {
    dpu.owner_references().first().map(|owner| &owner.uid)
}

/// The DPUCluster that the card was last installed for.
pub fn installed_cluster(dpu: &DPU) -> Option<&String> {
    dpu.status.as_ref()?.installed.as_ref()?.cluster.as_ref()
}

fn pci_device(member: &Member<'_>, address: PciAddress) -> Option<String> {
    let ids = member.status?.devices.iter().find(|device| device.address == address)?.ids;
    Some(format!("{address} [{:04x}:{:04x}]", ids.vendor_id.0, ids.device_id.0))
}

impl Cards {
    pub fn add(
        &mut self,
        set: &Set<'_>,
        status: &DpuSetStatus,
        members: &[Member<'_>],
        membership: &Membership,
        absences: &BTreeMap<String, String>,
    ) {
        let id = set.id();
        let run = set.current_run();
        let template = set.template();
        for member in members {
            let Some(report) = report_of(member.status, &id).filter(|report| report.run == run) else {
                self.unreported.insert(member.name.clone());
                continue;
            };
            let event = event_of(member.status, &id);
            for card in &report.dpus {
                let spec = DpuSpec {
                    node_name: member.name.clone(),
                    pci_address: dashed_address(card.record.address),
                    bfb: template.bfb.name.clone(),
                    dpu_flavor: template.dpu_flavor.clone(),
                    node_effect: template.node_effect.clone(),
                    automatic_node_reboot: template.host.automatic_node_reboot,
                    cluster: ClusterChoice { name: set.cluster.clone().ok().flatten(), ..template.cluster.clone() },
                };
                let activity = if card.is_due { event.map(|event| &event.state_message) } else { None };
                let waiting = (card.is_due || card.phase == DpuPhase::Initializing)
                    .then(|| format!("see `defib rollout status {}`", set.resource.name_any()));
                let message = activity.or(card.message.as_ref()).or(absences.get(&card.name)).cloned().or(waiting);
                let mut wanted = DPU::new(&card.name, spec);
                wanted.metadata.owner_references = set.resource.owner_ref(&()).map(|owner| vec![owner]);
                wanted.metadata.annotations = Some(set.resource.spec.dpu_template.annotations.clone());
                wanted.status = Some(DpuStatus {
                    phase: Some(membership.phase_of(card)),
                    message: printable(&message.unwrap_or_default(), 600),
                    serial: card.record.serial.clone(),
                    installed: card.record.installed.clone(),
                    firmware: card.firmware.clone(),
                    bfb_version: card.record.installed.as_ref().map(Installed::bfb_version),
                    pci_device: pci_device(member, card.record.address),
                    required_reset: card.required_reset,
                    conditions: Vec::new(),
                });
                let may_replace = status.rollout.turns.contains_key(&member.name)
                    || (!card.is_due && status.rollout.state != Some(UpdateState::Pending))
                    || (card.record.installed.is_none() && card.is_known);
                self.cards.entry(card.name.clone()).or_insert(Card {
                    wanted,
                    may_replace,
                    is_known: card.is_known,
                    is_due: card.is_due,
                });
            }
        }
    }

    /// Whether it cannot be told yet if a set selects the DPU's card. Such a DPU and its Node are left as they are.
    fn is_undecided(&self, dpu: &DPU, selection: &Selection<'_>, context: &Context) -> bool {
        let host = &dpu.spec.node_name;
        let Some(node) = context.nodes.get(host) else { return context.nodes.exists(host) };

        self.unreported.contains(host)
            || dpu.owner_references().iter().any(|owner| selection.unreadable_sets.contains(&owner.name))
            || (context.recoveries.get(host).is_none() && selection.any_set_selects(&node))
    }

    /// Deletes, creates and updates DPU objects. Returns false if `WRITES_PER_PASS` may have left some to do.
    pub async fn write(
        self,
        controller: &DpuSets,
        selection: &Selection<'_>,
        links: &HashMap<String, Connection>,
        context: &Context,
    ) -> kube::Result<bool> {
        let dpus = &controller.dpus;
        let api = context.api::<DPU>();
        let mut writes = 0;
        let is_undecided = |dpu: &DPU| self.is_undecided(dpu, selection, context);
        let is_obsolete = |dpu: &DPU| match self.cards.get(&dpu.name_any()) {
            Some(Card { wanted, may_replace, .. }) => {
                owner(wanted) != owner(dpu)
                    || (*may_replace
                        && (&wanted.spec.bfb, &wanted.spec.dpu_flavor) != (&dpu.spec.bfb, &dpu.spec.dpu_flavor))
            }
            None => !is_undecided(dpu),
        };
        let cached = dpus.all();
        let obsolete = cached.iter().filter(|dpu| is_obsolete(dpu) && dpu.metadata.deletion_timestamp.is_none());
        for dpu in obsolete.take(WRITES_PER_PASS) {
            let is_selected = self.cards.contains_key(&dpu.name_any());
            if !is_selected && !selection.is_current_for(&dpu.spec.node_name, context).await? {
                continue;
            }
            let same_uid = DeleteParams {
                preconditions: Some(Preconditions { uid: dpu.uid(), resource_version: None }),
                ..DeleteParams::default()
            };
            if let Err(error) = api.delete(&dpu.name_any(), &same_uid).await
                && cluster::code(&error) != Some(404)
            {
                return Err(error);
            }
            writes += 1;
        }
        let held =
            cached.iter().filter(|dpu| dpu.metadata.deletion_timestamp.is_some() && finalizers::has(&***dpu, NODE));
        for dpu in held.filter(|dpu| !is_undecided(dpu)).take(WRITES_PER_PASS) {
            // A card that is still selected only gets a new DPU, and its kubelet would not register again.
            let is_selected = self.cards.contains_key(&dpu.name_any());
            if is_selected || card_nodes::delete_if_deselected(dpu, selection, controller, links, context).await? {
                writes += usize::from(finalizers::set(&context.client, &**dpu, &[]).await?);
            }
        }
        for (name, card) in &self.cards {
            if writes >= WRITES_PER_PASS {
                return Ok(false);
            }
            writes += match dpus.get(name) {
                Some(found) if is_obsolete(&found) => 0,
                Some(found) => card.update(dpus, context, DPU::clone(&found)).await?,
                None if dpus.exists(name) => 0,
                None => {
                    let created =
                        api.create(&PostParams::default(), &DPU { status: None, ..card.wanted.clone() }).await?;
                    1 + card.update(dpus, context, created).await?
                }
            };
        }
        Ok(writes < WRITES_PER_PASS)
    }
}

impl Card {
    /// Returns the number of writes.
    async fn update(&self, dpus: &Cache<DPU>, context: &Context, mut found: DPU) -> kube::Result<usize> {
        let spec = DpuSpec {
            bfb: found.spec.bfb.clone(),
            dpu_flavor: found.spec.dpu_flavor.clone(),
            ..self.wanted.spec.clone()
        };
        let annotations: Labels =
            found.annotations().clone().into_iter().chain(self.wanted.annotations().clone()).collect();
        let is_edited = spec != found.spec || annotations != *found.annotations();
        if is_edited {
            let parts = [("/spec", json!(spec)), ("/metadata/annotations", json!(annotations))];
            found = cluster::replace_parts(&context.api(), &found, &parts).await?;
        }
        let wanted = if spec.cluster.delete_node { &[NODE][..] } else { &[] };
        // A write of the finalizer triggers another pass, which writes the status.
        if finalizers::set(&context.client, &found, wanted).await? {
            return Ok(1 + usize::from(is_edited));
        }
        let earlier = found.status.clone().unwrap_or_default();
        let mut status = self.wanted.status.clone().unwrap_or_default();
        if !self.is_known && earlier.serial == status.serial {
            status.installed = earlier.installed.clone();
            status.bfb_version = earlier.bfb_version.clone();
        }
        let is_deleted = found.metadata.deletion_timestamp.is_some();
        let phase = if is_deleted { DpuPhase::Deleting } else { status.phase.unwrap_or(DpuPhase::Unknown) };
        let conditions =
            Conditions { earlier: &earlier.conditions, generation: found.metadata.generation, now: clock::now() };
        status.phase = Some(phase);
        status.conditions = vec![
            conditions.of("Ready", phase == DpuPhase::Ready, &phase.to_string().replace(' ', ""), ""),
            conditions.of("UpToDate", !self.is_due, if self.is_due { "Outdated" } else { "UpToDate" }, ""),
        ];
        if status != earlier {
            dpus.learn(cluster::replace_status(&context.api(), &found, &status).await?, |_| ());
        }
        Ok(usize::from(is_edited) + usize::from(status != earlier))
    }
}

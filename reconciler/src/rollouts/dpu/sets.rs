//! The one pass over all DPU sets: each set's status and turns, its nodes' bootstrap tokens, and the DPU objects.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use defib_common::{
    clock, cluster,
    gate::rollout::{
        Member,
        dpu::{Membership, Set},
        event_of, report_of,
    },
    resources::{
        AssignmentReport, DPUCluster, DpuPhase, DpuReport, DpuSetStatus, EventState, Join, NodeRecovery, RolloutKind,
    },
};
use kube::ResourceExt;

use super::{
    DpuSets,
    cards::Cards,
    heartbeats::Heartbeats,
    joins::{note_erased_cards, note_former_boots, running_install},
    refs::{self, DpuSetRefs},
    selection::Selection,
};
use crate::{
    rollouts::{
        dpu::{
            bootstrap::Tokens,
            cluster::{Connection, Link},
        },
        fleet::{WHILE_ROLLING, log_state, member},
    },
    runtime::context::Context,
};

/// How often DPUClusters are checked while no set is rolling. A DPUCluster that goes away sends no event.
const AT_REST: Duration = Duration::from_secs(30);

pub async fn reconcile(controller: &DpuSets, context: &Arc<Context>) -> kube::Result<Option<Duration>> {
    if context.ledger().stopped {
        return Ok(None);
    }
    let sets = controller.sets.all();
    // Both lists are read at one moment. A set that is mended during the pass would otherwise be in neither, and would
    // pass for deleted.
    let unreadable_sets = controller.sets.unreadable();
    let links = controller.links.refresh(&controller.clusters, &controller.dpus, context).await;
    refs::report(controller, context, &links).await?;
    let recoveries = if sets.is_empty() { Vec::new() } else { context.recoveries.all() };
    let nodes: Vec<_> =
        recoveries.iter().filter_map(|recovery| Some((recovery, context.nodes.get(&recovery.name_any())?))).collect();
    let mut cards = Cards::default();
    let mut needs_polling = links.values().any(Result::is_err);
    for resource in &sets {
        let refs = DpuSetRefs::of(controller, resource);
        let set = refs.with(resource);
        let members: Vec<_> = nodes
            .iter()
            .filter(|(_, node)| resource.selects(node.labels()))
            .map(|(recovery, node)| member(Some(recovery), node))
            .collect();
        let cluster_name = refs.cluster.clone().ok().flatten();
        let cluster = cluster_name.and_then(|name| Some((controller.clusters.get(&name)?, links.get(&name)?)));
        let mut pass = SetPass {
            context,
            heartbeats: &controller.heartbeats,
            set: &set,
            members: &members,
            absences: BTreeMap::new(),
        };
        let (status, membership) = match cluster {
            Some((cluster, connection)) => pass.advance_with(&cluster, connection, &recoveries).await,
            None => (set.advance(&members, &Membership::default(), clock::now()), Membership::default()),
        };
        if resource.status.as_ref() != Some(&status) {
            let earlier = resource.status.as_ref().and_then(|earlier| earlier.rollout.state);
            log_state(
                RolloutKind::DPUSet,
                &resource.name_any(),
                earlier,
                status.rollout.state,
                &status.rollout.message,
            );
            cluster::replace_status(&context.api(), &**resource, &status).await?;
        }
        needs_polling |= status.rollout.is_under_way() || !status.rollout.pending_nodes.is_empty();
        cards.add(&set, &status, &members, &membership, &pass.absences);
    }
    let selection = Selection { sets: &sets, unreadable_sets: &unreadable_sets, hosts: &nodes };
    let is_all_written = cards.write(controller, &selection, &links, context).await?;
    if !is_all_written {
        Ok(Some(Duration::ZERO))
    } else if needs_polling {
        Ok(Some(WHILE_ROLLING))
    } else if !links.is_empty() {
        Ok(Some(AT_REST))
    } else {
        Ok(None)
    }
}

/// One set's share of the pass.
struct SetPass<'a> {
    context: &'a Context,
    heartbeats: &'a Heartbeats,
    set: &'a Set<'a>,
    members: &'a [Member<'a>],
    /// Why a card is not in service in its cluster, by the card's name.
    absences: BTreeMap<String, String>,
}

impl SetPass<'_> {
    /// Advances a set whose cards join a DPUCluster: issues and revokes tokens, and checks which cards have joined.
    async fn advance_with(
        &mut self,
        cluster: &DPUCluster,
        connection: &Connection,
        recoveries: &[Arc<NodeRecovery>],
    ) -> (DpuSetStatus, Membership) {
        let id = self.set.id();
        let name = cluster.name_any();
        let is_in_cluster = |card: &DpuReport| {
            card.record.installed.as_ref().is_some_and(|installed| installed.cluster.as_ref() == Some(&name))
        };
        let is_joining =
            |card: &DpuReport| !matches!(card.phase, DpuPhase::Initializing | DpuPhase::Pending | DpuPhase::Ready);
        let reports =
            recoveries.iter().filter_map(|recovery| recovery.status.as_ref()).flat_map(|status| &status.assignments);
        let taken = reports
            .flat_map(|report| {
                report.dpus.iter().filter(|card| is_in_cluster(card) || (report.id != id && is_joining(card)))
            })
            .count();
        let link = connection.as_deref().map_err(|(_, why)| format!("DPUCluster {name} cannot be used: {why}"));
        let earlier = self.set.resource.status.clone().unwrap_or_default();
        let mut problem = link.clone().err();
        let mut joins = earlier.joins.clone();
        for member in self.members {
            let Some(report) = report_of(member.status, &id) else { continue };
            let mut join =
                earlier.rollout.turns.contains_key(&member.name).then(|| joins.entry(member.name.clone()).or_default());
            if let Some(join) = &mut join {
                join.joined.clear();
            }
            if let (Ok(link), Some(join)) = (&link, &mut join) {
                note_former_boots(self.context, link, member, report, join).await;
                problem = problem.or(note_erased_cards(self.heartbeats, link, member, report).await.err());
                problem = problem.or(self.reconcile_tokens(link, member, report, join).await.err());
            }
            let is_expected =
                |card: &&DpuReport| is_in_cluster(card) || (card.is_due && card.phase == DpuPhase::ClusterConfig);
            for card in report.dpus.iter().filter(is_expected) {
                let is_new = card.phase == DpuPhase::ClusterConfig;
                let former_boot = match &join {
                    Some(join) if is_new => join.former_boots.get(&card.name),
                    _ => None,
                };
                let admitted = async {
                    let link = link.clone()?;
                    link.admit(&card.name, &self.set.template().cluster.node_labels, former_boot).await?;
                    if is_new {
                        let install = running_install(member, report).ok_or("its install has ended")?;
                        self.heartbeats.require_new(link, &card.name, &install).await?;
                    }
                    Ok(())
                };
                match (admitted.await, &mut join) {
                    (Err(why), _) => _ = self.absences.insert(card.name.clone(), why),
                    (Ok(()), Some(join)) if is_new => join.joined.push(card.name.clone()),
                    (Ok(()), _) => {}
                }
            }
        }
        let room = Some((cluster.spec.max_nodes as usize).saturating_sub(taken));
        // A token's problem is left out here: it would take a node's turn away, and with it the key that shows the
        // problem.
        let membership =
            Membership { problem: link.clone().err(), room, absent: self.absences.keys().cloned().collect() };
        let mut status = self.set.advance(self.members, &membership, clock::now());
        if link.is_ok()
            && let Some(problem) = problem
        {
            status.rollout.message = problem;
        }
        // A node may have claimed its grant just as its turn was taken away, and be writing the token to a card.
        let may_be_installing = |node: &String| {
            let member = self.members.iter().find(|member| member.name == *node);
            member
                .and_then(|member| event_of(member.status, &id))
                .is_some_and(|event| event.state != EventState::Failed)
        };
        let (kept, ended): (BTreeMap<_, _>, BTreeMap<_, _>) =
            joins.into_iter().partition(|(node, _)| status.rollout.turns.contains_key(node) || may_be_installing(node));
        if let Ok(link) = &link {
            for node in ended.keys() {
                if Tokens::of(link, &id, node).revoke().await.is_err() {
                    tracing::warn!("{node}: its bootstrap token could not be deleted, and is left to expire");
                }
            }
        }
        status.joins = kept;
        (status, membership)
    }

    /// Prolongs the node's bootstrap tokens unless it waits for a person, and issues one if its agent has a new key or
    /// none is left. No token is sent: each side derives it from the other's public key.
    async fn reconcile_tokens(
        &self,
        link: &Link,
        member: &Member<'_>,
        report: &AssignmentReport,
        join: &mut Join,
    ) -> Result<(), String> {
        let tokens = Tokens::of(link, &report.id, &member.name);
        // A node may wait for a person for weeks, and its card may be sent away with the token on it.
        let is_waiting = event_of(member.status, &report.id)
            .is_some_and(|event| matches!(event.state, EventState::Failed | EventState::WaitingApproval));
        if !join.gate_key.is_empty()
            && !is_waiting
            && !tokens.prolong().await.map_err(|_| "a bootstrap token could not be prolonged")?
        {
            join.agent_key.clear();
            join.gate_key.clear();
        }
        let Some(key) = report.join_key.as_ref().filter(|key| **key != join.agent_key) else { return Ok(()) };
        tokens.issue(key, join).await
    }
}

//! Every DPU set's status, with its turns and its nodes' tokens; then all else that the sets bear on.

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
    refs::{self, DpuSetRefs},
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

/// A DPUCluster that goes away sends no word.
const AT_REST: Duration = Duration::from_secs(30);

pub async fn reconcile(controller: &DpuSets, context: &Arc<Context>) -> kube::Result<Option<Duration>> {
    let (sets, links) = (controller.sets.all(), controller.links.refresh(&controller.clusters, context).await);
    if context.ledger().stopped {
        return Ok(None);
    }
    refs::report(controller, context, &links).await?;
    let recoveries = if sets.is_empty() { Vec::new() } else { context.recoveries.all() };
    let nodes: Vec<_> =
        recoveries.iter().filter_map(|recovery| Some((recovery, context.nodes.get(&recovery.name_any())?))).collect();
    let (mut cards, mut is_rolling) = (Cards::default(), links.values().any(Result::is_err));
    for resource in &sets {
        let refs = DpuSetRefs::of(controller, resource);
        let set = refs.with(resource);
        let members: Vec<_> = nodes
            .iter()
            .filter(|(_, node)| set.selects(node.labels()))
            .map(|(recovery, node)| member(Some(recovery), node))
            .collect();
        let cluster = refs
            .cluster
            .clone()
            .ok()
            .flatten()
            .and_then(|name| Some((controller.clusters.get(&name)?, links.get(&name)?)));
        let mut pass = Pass { set: &set, members: &members, absences: BTreeMap::new() };
        let (status, membership) = match cluster {
            Some((cluster, connection)) => pass.advance_with(&cluster, connection, &recoveries).await,
            None => (set.advance(&members, &Membership::default(), clock::now()), Membership::default()),
        };
        if resource.status.as_ref() != Some(&status) {
            let (earlier, now) = (resource.status.as_ref().and_then(|earlier| earlier.rollout.state), &status.rollout);
            log_state(RolloutKind::DPUSet, &resource.name_any(), earlier, now.state, &now.message);
            cluster::replace_status(&context.api(), &**resource, &status).await?;
        }
        is_rolling |= status.rollout.is_under_way() || !status.rollout.pending_nodes.is_empty();
        cards.add(&set, &status, &members, &membership, &pass.absences);
    }
    Ok(match cards.write(&controller.dpus, context).await? {
        false => Some(Duration::ZERO),
        true if is_rolling => Some(WHILE_ROLLING),
        true => (!links.is_empty()).then_some(AT_REST),
    })
}

struct Pass<'a> {
    set: &'a Set<'a>,
    members: &'a [Member<'a>],
    /// By card, why it is not in service in its cluster.
    absences: BTreeMap<String, String>,
}

impl Pass<'_> {
    async fn advance_with(
        &mut self,
        cluster: &DPUCluster,
        connection: &Connection,
        all: &[Arc<NodeRecovery>],
    ) -> (DpuSetStatus, Membership) {
        let (id, name) = (self.set.id(), cluster.name_any());
        let is_in =
            |card: &DpuReport| card.record.installed.as_ref().is_some_and(|had| had.cluster.as_ref() == Some(&name));
        let is_joining =
            |card: &DpuReport| !matches!(card.phase, DpuPhase::Initializing | DpuPhase::Pending | DpuPhase::Ready);
        let reports = all.iter().filter_map(|recovery| recovery.status.as_ref()).flat_map(|status| &status.assignments);
        let taken = reports
            .flat_map(|report| report.dpus.iter().filter(|card| is_in(card) || (report.id != id && is_joining(card))))
            .count();
        let link = connection.as_deref().map_err(|(_, why)| format!("DPUCluster {name} cannot be used: {why}"));
        let (earlier, mut problem) = (self.set.resource.status.clone().unwrap_or_default(), link.clone().err());
        let mut joins = earlier.joins.clone();
        for member in self.members {
            let Some(report) = report_of(member.status, &id) else { continue };
            let mut join =
                earlier.rollout.turns.contains_key(&member.name).then(|| joins.entry(member.name.clone()).or_default());
            if let (Ok(link), Some(join)) = (&link, &mut join) {
                problem = problem.or(self.reconcile_tokens(link, member, report, join).await.err());
                join.joined.clear();
            }
            for card in report.dpus.iter().filter(|card| {
                if card.is_due { card.phase == DpuPhase::ClusterConfig || is_in(card) } else { is_in(card) }
            }) {
                let is_new = card.phase == DpuPhase::ClusterConfig;
                let former = join.as_ref().filter(|_| is_new).and_then(|join| join.former_boots.get(&card.name));
                let admitted = match &link {
                    Ok(link) => link.admit(&card.name, &self.set.template().cluster.node_labels, former).await,
                    Err(why) => Err(why.clone()),
                };
                match (admitted, &mut join) {
                    (Err(why), _) => _ = self.absences.insert(card.name.clone(), why),
                    (Ok(()), Some(join)) if is_new => join.joined.push(card.name.clone()),
                    (Ok(()), _) => {}
                }
            }
        }
        let room = Some((cluster.spec.max_nodes as usize).saturating_sub(taken));
        // A problem would take a node's turn away, and with it the key that shows the problem.
        let membership =
            Membership { problem: link.clone().err(), room, absent: self.absences.keys().cloned().collect() };
        let mut status = self.set.advance(self.members, &membership, clock::now());
        if let Some(problem) = problem.filter(|_| link.is_ok()) {
            status.rollout.message = problem;
        }
        let (kept, ended): (BTreeMap<_, _>, BTreeMap<_, _>) =
            joins.into_iter().partition(|(node, _)| status.rollout.turns.contains_key(node));
        for (link, node) in link.iter().flat_map(|link| ended.keys().map(move |node| (link, node))) {
            if Tokens::of(link, &id, node).revoke().await.is_err() {
                tracing::warn!("{node}: its bootstrap token could not be deleted, and is left to expire");
            }
        }
        status.joins = kept;
        (status, membership)
    }

    async fn reconcile_tokens(
        &self,
        link: &Link,
        member: &Member<'_>,
        report: &AssignmentReport,
        join: &mut Join,
    ) -> Result<(), String> {
        let tokens = Tokens::of(link, &report.id, &member.name);
        // A node may wait for a person for weeks, and its card may be sent away with the token on it.
        let waits = event_of(member.status, &report.id)
            .is_some_and(|event| matches!(event.state, EventState::Failed | EventState::WaitingApproval));
        if !join.gate_key.is_empty()
            && !waits
            && !tokens.prolong().await.map_err(|_| "a bootstrap token could not be prolonged")?
        {
            (join.agent_key, join.gate_key) = Default::default();
        }
        let Some(key) = report.join_key.as_ref().filter(|key| **key != join.agent_key) else { return Ok(()) };
        if event_of(member.status, &report.id).is_none_or(|event| event.running_attempt().is_none()) {
            join.former_boots =
                report.dpus.iter().filter_map(|card| Some((card.name.clone(), link.boot_of(&card.name)?))).collect();
        }
        tokens.issue(key, join).await
    }
}

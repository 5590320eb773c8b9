//! Plans a DPU install, and checks for every problem that would otherwise come to light only with the node drained or a
//! card erased.

use defib_common::{
    PciAddress, bf_cfg,
    bootstrap::Token,
    resources::{Assignment, Cause, DpuTask, Join, StateReason, dpu_name},
};

use super::{
    DpuInstalls, bluefield, network,
    preflights::{CheckCapacity, FetchBfb, FindRshims},
};
use crate::{
    hooks::Hook,
    node_state::NodeState,
    state::{DeviceRecord, DpuCard, DpuWork, Target, TrackedEvent},
    vendor::tool::tool_for,
    work::{
        card_plan::BmcLogin,
        kind::{AttemptPlan, WorkKind, refused},
    },
};

impl DpuInstalls {
    pub(super) fn plan_install(
        &self,
        node: &NodeState,
        tracked: &TrackedEvent,
        assignment: &Assignment,
        task: &DpuTask,
    ) -> Result<AttemptPlan, Cause> {
        let waiting = |what: &str| StateReason::Preparing.because(what);
        let (Some(wanted), Some(flavor), Some(fetch)) = (&task.wanted, &task.flavor, FetchBfb::of(task)) else {
            return Err(waiting("its set is paused, or names something that is missing"));
        };
        let describe = |card: &DeviceRecord| DpuCard {
            name: dpu_name(&node.setup.node_name, card.info.address()),
            device: card.info.clone(),
            baseline: card.baseline.after(true),
        };
        let mut work = DpuWork {
            run: assignment.run.clone(),
            cards: self.records.due(node, assignment).into_iter().map(describe).collect(),
            wanted: wanted.clone(),
            file_name: task.file_name.clone(),
            image: Default::default(),
            flavor: flavor.clone(),
            host: task.host.clone(),
            has_custom_action: assignment.custom_action().is_some(),
        };
        let due = self.due_addresses(node, assignment);
        let is_left_out = |card: &&PciAddress| {
            !due.contains(card)
                && self.records.at(&node.devices, **card).is_none_or(|record| record.installed.is_none())
        };
        if let Some(card) = tracked.node_work.iter().flat_map(|state| &state.erased).find(is_left_out) {
            return Err(refused(format!(
                "{card} was erased, and this would not install it; select it again, or dismiss the event"
            )));
        }
        let token = self.join_token(assignment);
        check_host(node, &work, task.join.as_ref().zip(token)).map_err(refused)?;
        if let Some(check) = CheckCapacity::of(task, &due) {
            node.preflights.output(&check)?;
        }
        work.image = node.preflights.output(&fetch)?.files.first().map(|file| file.path.clone()).unwrap_or_default();
        if let Some(secret) = &task.host.bmc_credentials_secret {
            node.preflights.output(&BmcLogin(secret.clone()))?;
        }
        node.preflights.output(&FindRshims(due))?;
        if wanted.checksum.is_none() {
            return Err(waiting("the BFB's checksum is being recorded"));
        }
        if token.is_none() && self.needs_token(node, assignment) {
            let set = tracked.event.ordered_by().unwrap_or_default();
            return Err(waiting(&format!("waiting for a bootstrap token; see `defib rollout status {set}`")));
        }
        let affected = work.cards.iter().flat_map(|card| node.devices.tree().functions_of(&card.device.card)).collect();
        let last_step =
            if work.host.automatic_node_reboot { "restart the host" } else { "wait for the host to be power-cycled" };
        let workloads =
            if assignment.drain.enable { "" } else { ", with its workloads on it: nodeEffect is not drain" };
        let description = format!("erase the cards' systems, install {}, then {last_step}{workloads}", work.file_name);
        Ok(AttemptPlan::for_node(assignment, affected, Target::Dpus(work.into()), description))
    }
}

/// Fails if the install could not be finished and proven with this flavor, these cards and this host's tools.
fn check_host(node: &NodeState, work: &DpuWork, join: Option<(&Join, &Token)>) -> Result<(), String> {
    let host = &*node.setup.host;
    let first = work.cards.first().ok_or("no card is due; check the cards, then dismiss the event")?;
    for card in &work.cards {
        bf_cfg::render(&work.flavor, &card.name, join)?;
        if let Some(fault) = node.events.open_for(card.device.address()) {
            return Err(format!("{} has an open event, {}", card.device.address(), fault.event.id));
        }
    }
    host.check_tool(tool_for(&first.device.function.ids)?.program(), None)
        .map_err(|error| format!("the firmware could not be proven: {error}"))?;
    network::check(host, &work.host.host_network)?;
    if work.has_custom_action && !node.setup.hooks.has(Hook::NodeEffect) && !node.setup.dry_run {
        return Err("customAction needs the agent's node-effect hook; add it".into());
    }
    if work.host.automatic_node_reboot {
        if !work.wants_power_cycle() {
            bluefield::reset_tool(host)?;
        } else if work.host.bmc_credentials_secret.is_none() {
            return Err(
                "the flavor asks for a power cycle; set bmcCredentialsSecret, or automaticNodeReboot: false".into()
            );
        }
    }
    Ok(())
}

//! Reports the phase of each of a DPU set's cards, for the gate and for people.

use defib_common::{
    resources::{
        Assignment, AssignmentReport, DpuPhase, DpuRecord, DpuReport, DpuTask, EventState, RecoveryEvent, StateReason,
        Step, dpu_name,
    },
    text::printable,
};

use super::{
    DpuInstalls, joins_cluster,
    preflights::FetchBfb,
    records::{cards_in, erased_cards},
};
use crate::node_state::NodeState;

impl DpuInstalls {
    pub(super) fn report_cards(
        &self,
        node: &NodeState,
        assignment: &Assignment,
        task: &DpuTask,
        report: &mut AssignmentReport,
    ) {
        let tracked = node.events.open_under(assignment);
        let event = tracked.map(|tracked| &tracked.event);
        let due = self.due_addresses(node, assignment);
        // The records change only when an attempt ends.
        let erased: Vec<_> = node.repair.iter().flat_map(erased_cards).map(|card| card.address()).collect();
        for card in cards_in(node, assignment) {
            let address = card.info.address();
            let record = self.records.of(&node.devices, &card.info);
            let is_erased = erased.contains(&address);
            let is_due = is_erased || due.contains(&address);
            let installed = record.filter(|_| !is_erased).and_then(|record| record.installed.clone());
            let network_error = self
                .network_to_restore(node, task, &card.info)
                .and_then(|network| node.preflights.output(&network).err());
            let message = network_error
                .filter(|cause| cause.reason == StateReason::Refused)
                .map(|cause| printable(&cause.message, 400));
            let phase = match event {
                Some(event) if is_due => phase_of(event, task),
                _ if message.is_some() => DpuPhase::HostNetwork,
                _ if installed.is_some() => DpuPhase::Ready,
                _ if is_due => DpuPhase::Pending,
                _ => DpuPhase::Initializing,
            };
            let readout = &card.firmware.reading.readout;
            let awaits_restart = node
                .repair
                .as_ref()
                .is_some_and(|record| record.progress.installed.contains_key(&address) && !record.rebooted);
            let restart_has_failed = tracked.is_some_and(|tracked| {
                tracked.event.state_reason == StateReason::RebootFailed
                    && self.already_installed(node, tracked).contains_key(&address)
            });
            report.dpus.push(DpuReport {
                name: dpu_name(&node.setup.node_name, address),
                record: DpuRecord { address, serial: card.info.serial.clone(), installed },
                is_known: record.is_some(),
                is_due,
                phase,
                message,
                firmware: readout.running.clone(),
                required_reset: awaits_restart || restart_has_failed || !readout.staged.is_empty(),
            });
        }
        if event.is_some()
            && let Some(fetch) = FetchBfb::of(task)
        {
            match node.preflights.output(&fetch) {
                Ok(fetched) => report.checksum = fetched.files.first().map(|file| file.digest.clone()),
                Err(cause) => report.unfetched = Some(cause),
            }
        }
        report.join_key = self.handshakes.get(&assignment.id).map(|handshake| handshake.agent_key().clone());
    }
}

fn phase_of(event: &RecoveryEvent, task: &DpuTask) -> DpuPhase {
    let joins = joins_cluster(task);
    match (event.state, event.step) {
        (EventState::Failed, _) => DpuPhase::Error,
        (_, Some(Step::Flash)) => DpuPhase::OsInstalling,
        (_, Some(Step::Reboot)) => DpuPhase::Rebooting,
        (_, Some(Step::Join | Step::Validate | Step::Resume)) if joins => DpuPhase::ClusterConfig,
        (_, Some(Step::Network | Step::Verify | Step::Validate | Step::Resume)) => DpuPhase::HostNetwork,
        (EventState::Draining | EventState::InProgress, _) | (_, Some(_)) => DpuPhase::NodeEffect,
        (EventState::WaitingApproval, _) if event.state_reason != StateReason::AwaitingGate => DpuPhase::NodeEffect,
        _ => DpuPhase::Pending,
    }
}

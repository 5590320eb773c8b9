//! What the standalone gate has to tell the `defib` command.

use defib_common::{
    resources::{GPURecoveryPlan, NodeStatus, Order, RequestAction},
    socket::{ApprovalReport, Area, PlanSummary, Problem, Snapshot},
};
use jiff::Timestamp;

use super::{LocalGate, ledger};
use crate::hooks::Hook;

impl LocalGate {
    pub(super) fn snapshot(&self, status: NodeStatus, now: Timestamp) -> Snapshot {
        let report = |entry: &ledger::Entry| ApprovalReport {
            approval: entry.effective(),
            state: entry.state(&status, &self.node, now),
        };
        let requests = self.orders(now).into_iter().map(|order| order.request);
        let hooks = self.fence.errors().map(|message| Problem { area: Area::Hook, message });
        let journal = self.journal.recent_error().map(|error| Problem { area: Area::Journal, message: error.into() });
        Snapshot {
            node_name: self.node.name.clone(),
            notes: self.notes(&status, now),
            plans: self.config.documents.plans.iter().map(|plan| self.summarise(plan, &status)).collect(),
            rollouts: self.rollouts(&status),
            hooks: self.config.hooks.names(),
            approvals: self.ledger.approvals.iter().filter(|entry| !entry.is_past()).map(report).collect(),
            past_approvals: self.ledger.past_reports.clone(),
            ended_holds: self.ledger.holds.iter().filter(|hold| hold.has_ended(now)).cloned().collect(),
            holds: requests
                .filter(|request| request.action == RequestAction::Hold && request.applies(&self.node.name, now))
                .collect(),
            fenced_for: self.ledger.marks.keys().cloned().collect(),
            releasing: self.fence.is_releasing(),
            problems: hooks.chain(journal).collect(),
            status,
            ..Snapshot::default()
        }
    }

    fn summarise(&self, plan: &GPURecoveryPlan, status: &NodeStatus) -> PlanSummary {
        let (spec, name) = (&plan.spec, plan.metadata.name.clone().unwrap_or_default());
        let matched_devices = status.devices.iter().filter(|device| device.plan.as_ref() == Some(&name)).count();
        let selects_host = self.node.has_labels(&spec.node_selector);
        let pause = &spec.policy.pause;
        let notes = [
            (
                !selects_host,
                "its nodeSelector does not match: a standalone host has only the labels kubernetes.io/hostname, os and arch",
            ),
            (selects_host && matched_devices == 0, "it matches no device, or other plans win them all"),
            (spec.suspend, "it is suspended"),
            (
                !pause.node_labels.is_empty() || !pause.restart_pods.is_empty(),
                "pause.nodeLabels and pause.restartPods have no effect on a standalone host",
            ),
            (
                selects_host && spec.policy.drain.enable && !self.dry_run && !self.config.hooks.has(Hook::Drain),
                "there is no drain hook, so a repair waits only for processes that hold the card",
            ),
        ];
        let messages = notes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note)
            .chain(spec.note_on_job_fields())
            .map(String::from)
            .collect();
        PlanSummary { name, matched_devices, messages }
    }

    /// A hold that holds nothing, or a request that was turned down, must not pass in silence.
    fn notes(&self, status: &NodeStatus, now: Timestamp) -> Vec<String> {
        let requests = self.orders(now).into_iter().filter_map(|Order { name, request }| {
            let is_for_another = request.node_name.as_ref().filter(|_| !request.is_for(&self.node.name));
            let failure = status.order_results.iter().find(|result| result.name == name && !result.done);
            let why = is_for_another.map(|other| format!("it is for {other}, and this is {}", self.node.name));
            let name = name.split_once('#').filter(|(name, _)| *name != "socket")?.0;
            Some(format!("request {name} has no effect: {}", why.or(failure.map(|result| result.message.clone()))?))
        });
        self.config
            .documents
            .warnings
            .iter()
            .map(ToString::to_string)
            .chain(requests)
            .chain(self.notes_on_rollouts())
            .collect()
    }
}

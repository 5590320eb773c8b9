//! What the standalone gate has to tell the `defib` command.

use defib_common::{
    attention::NodeAttention,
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
        let hook_problems = self.fence.errors().map(|message| Problem { area: Area::Hook, message });
        let disk_error = self.journal.recent_error().or(self.history_error.as_deref());
        let journal_problem = disk_error.map(|error| Problem { area: Area::Journal, message: error.into() });
        let attention = NodeAttention { status: &status, policies: &[], silence: None, now };
        let needs_person =
            attention.events_for_a_person().map(|(event, cause)| (event.id.clone(), cause.reason)).collect();
        Snapshot {
            node_name: self.node.name.clone(),
            needs_person,
            notes: self.notes(&status, now),
            plans: self.config.documents.plans.iter().map(|plan| self.summarise_plan(plan, &status)).collect(),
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
            problems: hook_problems.chain(journal_problem).collect(),
            status,
            ..Snapshot::default()
        }
    }

    fn summarise_plan(&self, plan: &GPURecoveryPlan, status: &NodeStatus) -> PlanSummary {
        let spec = &plan.spec;
        let name = plan.metadata.name.clone().unwrap_or_default();
        let matched_devices = status.devices.iter().filter(|device| device.plan.as_ref() == Some(&name)).count();
        let selects_host = self.node.has_labels(&spec.node_selector);
        let pause = &spec.policy.pause;
        let mut notes = Vec::new();
        if !selects_host {
            notes.push(
                "its nodeSelector does not match: a standalone host has only the labels kubernetes.io/hostname, os and arch",
            );
        } else if matched_devices == 0 {
            notes.push("it matches no device, or other plans win them all");
        }
        if spec.suspend {
            notes.push("it is suspended");
        }
        if !pause.node_labels.is_empty() || !pause.restart_pods.is_empty() {
            notes.push("pause.nodeLabels and pause.restartPods have no effect on a standalone host");
        }
        if !spec.topology_budgets.is_empty()
            || !spec.node_annotations.is_empty()
            || spec.policy.replace_condition.is_some()
        {
            notes.push("topologyBudgets, nodeAnnotations and replaceCondition have no effect on a standalone host");
        }
        if selects_host && spec.policy.drain.enable && !self.dry_run && !self.config.hooks.has(Hook::Drain) {
            notes.push("there is no drain hook, so a repair waits only for processes that hold the card");
        }
        notes.extend(spec.note_on_job_fields());
        PlanSummary { name, matched_devices, messages: notes.into_iter().map(String::from).collect() }
    }

    /// Warnings about the config folder. A hold that holds nothing, or a request that was turned down, must not pass in
    /// silence.
    fn notes(&self, status: &NodeStatus, now: Timestamp) -> Vec<String> {
        let mut notes: Vec<_> = self.config.documents.warnings.iter().map(ToString::to_string).collect();
        notes.extend(self.orders(now).iter().filter_map(|order| self.note_on_request(order, status)));
        notes.extend(self.notes_on_rollouts());
        notes
    }

    /// Says why a request from the config folder has no effect, if it has none.
    fn note_on_request(&self, order: &Order, status: &NodeStatus) -> Option<String> {
        // A file's order is named `NAME#FINGERPRINT`. Those from the socket are named `socket#ID` or `hold`.
        let (name, _) = order.name.split_once('#')?;
        if name == "socket" {
            return None;
        }
        let why = match &order.request.node_name {
            Some(other) if !order.request.is_for(&self.node.name) => {
                format!("it is for {other}, and this is {}", self.node.name)
            }
            _ => {
                let failure = status.order_results.iter().find(|result| result.name == order.name && !result.done)?;
                failure.message.clone()
            }
        };
        Some(format!("request {name} has no effect: {why}"))
    }
}

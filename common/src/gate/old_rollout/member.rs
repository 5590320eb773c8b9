//! Where one node stands in a rollout.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{Member, run_of};
use crate::resources::{
    Activation, CardResult, CardState, EventState, GPUFirmwareUpdate, NodeStatus, RecoveryEvent, StateReason,
    UpdateReport, UpdateStatus,
};

/// A live agent answers an order at once, and its tool reads a card's versions in a few seconds.
pub(in crate::gate) const ANSWER_LIMIT: SignedDuration = SignedDuration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub enum NodePhase {
    NotReported,
    Pending,
    Done,
    Skipped(String),
    Failed(String),
}

pub struct NodeProgress<'a> {
    pub name: String,
    pub phase: NodePhase,
    pub absence: Option<String>,
    pub report: Option<&'a UpdateReport>,
    /// The open ones that this update has ordered.
    pub events: Vec<&'a RecoveryEvent>,
    /// It has had a turn, or has one.
    pub has_begun: bool,
    /// It has not reported, and lists no such card. It may have one all the same, that no plan has had it look at.
    pub may_lack_card: bool,
    has_other_events: bool,
    is_fenced: bool,
    is_cordoned: bool,
}

/// One for each member that has such a card, or may have, and for each node that has left in the middle.
pub fn nodes<'a>(
    update: &GPUFirmwareUpdate,
    status: &UpdateStatus,
    members: &[Member<'a>],
    now: Timestamp,
) -> Vec<NodeProgress<'a>> {
    let (name, run) = (update.name_any(), run_of(update));
    let is_overdue = status.first_seen_at.is_some_and(|since| now.duration_since(since) >= ANSWER_LIMIT);
    let was_flashed = |node: &String| status.turns.contains_key(node) || status.error_nodes.contains(node);
    let gone =
        status.all_nodes.iter().filter(|node| was_flashed(node) && members.iter().all(|member| member.name != **node));
    let gone: Vec<_> = gone
        .map(|node| Member {
            name: node.clone(),
            status: None,
            absence: Some("it has left the update's nodes".into()),
            is_fenced: false,
            is_cordoned: false,
        })
        .collect();
    let progress_of = |member: &Member<'a>| {
        let mut reports = member.status.iter().flat_map(|status| &status.updates);
        let report = reports.find(|report| report.run == run && report.name == name && report.retry == status.retry);
        let open = member.status.into_iter().flat_map(NodeStatus::open_events);
        // One that has failed is no longer work in hand, and may be left from an earlier run.
        let is_own = |event: &&RecoveryEvent| {
            event.rollout.as_ref() == Some(&name)
                && event.device.is_some()
                && (event.state != EventState::Failed || event.running_attempt().is_some())
        };
        let (events, others): (Vec<_>, Vec<_>) = open.partition(is_own);
        let has_turn = status.turns.contains_key(&member.name);
        let has_been_ordered = |card: &CardResult| card.versions.iter().any(|versions| versions.before.is_some());
        let has_begun = status.canary_node.as_ref() == Some(&member.name)
            || report.is_some_and(|report| report.cards.iter().any(has_been_ordered));
        let earlier_failure =
            status.error_nodes.contains(&member.name).then(|| status.reasons.get(&member.name).cloned());
        let reported = report.map(|report| phase(report, update.spec.activation));
        let phase = match (earlier_failure, reported, &member.absence) {
            (Some(why), ..) => NodePhase::Failed(why.unwrap_or_else(|| "see its NodeRecovery".into())),
            _ if report.is_some_and(|report| report.cards.is_empty()) && !has_turn => return None,
            (_, Some(settled @ (NodePhase::Failed(_) | NodePhase::Done)), _) => settled,
            (_, None, Some(why)) if has_turn && member.status.is_none() => NodePhase::Failed(why.clone()),
            // It may be rebooting, and if the firmware has killed it, that must count as a failure.
            (.., Some(_)) if has_turn => NodePhase::NotReported,
            (.., Some(why)) => NodePhase::Skipped(why.clone()),
            (_, None | Some(NodePhase::NotReported), _) if is_overdue && !has_turn && !has_begun => {
                NodePhase::Skipped("its agent has not reported its cards' versions".into())
            }
            (_, reported, _) => reported.unwrap_or(NodePhase::NotReported),
        };
        let mut devices = member.status.iter().flat_map(|status| &status.devices);
        let lists_card = devices.any(|device| {
            (device.ids.vendor_id, device.ids.device_id) == (update.spec.vendor_id, update.spec.device_id)
        });
        Some(NodeProgress {
            may_lack_card: phase == NodePhase::NotReported
                && report.is_none()
                && !has_turn
                && !has_begun
                && !lists_card,
            name: member.name.clone(),
            phase,
            absence: member.absence.clone(),
            report,
            events,
            has_begun,
            has_other_events: !others.is_empty(),
            is_fenced: member.is_fenced,
            is_cordoned: member.is_cordoned,
        })
    };
    members.iter().chain(&gone).filter_map(progress_of).collect()
}

fn phase(report: &UpdateReport, activation: Activation) -> NodePhase {
    let first = |state| report.cards.iter().find(|card| card.state == state);
    let why = |card: &CardResult| format!("{}: {}", card.address, card.message.as_deref().unwrap_or_default());
    let is_due = |card: &CardResult| match card.state {
        CardState::Staged => activation != Activation::None,
        state => matches!(state, CardState::Pending | CardState::Updating),
    };
    if let Some(card) = first(CardState::Failed).or(first(CardState::Unknown)) {
        NodePhase::Failed(why(card))
    } else if first(CardState::Reading).is_some() {
        NodePhase::NotReported
    } else if report.cards.iter().any(is_due) {
        NodePhase::Pending
    } else if let Some(card) = first(CardState::Skipped).filter(|_| !report.cards.iter().any(was_flashed)) {
        NodePhase::Skipped(why(card))
    } else {
        NodePhase::Done
    }
}

fn was_flashed(card: &CardResult) -> bool {
    matches!(card.state, CardState::Updated | CardState::Staged)
}

impl NodeProgress<'_> {
    pub fn has_failed(&self) -> bool {
        matches!(self.phase, NodePhase::Failed(_))
    }

    /// A turn ends only when the node is back in service.
    pub fn is_unfinished(&self) -> bool {
        match self.phase {
            NodePhase::NotReported | NodePhase::Pending => true,
            NodePhase::Done => self.absence.is_some() || (self.is_fenced && !self.has_other_events),
            NodePhase::Skipped(_) | NodePhase::Failed(_) => false,
        }
    }

    pub fn is_flashing(&self) -> bool {
        self.events.iter().any(|event| event.running_attempt().is_some())
    }

    /// Whether it is a person, or other nodes' work, that it waits for.
    pub fn is_held_up(&self) -> bool {
        let reasons = [StateReason::OnHold, StateReason::Suspended, StateReason::BudgetFull];
        !self.is_flashing() && self.events.iter().any(|event| reasons.contains(&event.state_reason))
    }

    pub fn was_flashed(&self) -> bool {
        self.report.is_some_and(|report| report.cards.iter().any(was_flashed))
    }

    /// Lowest for the best canary: one that will take work afterwards.
    pub fn unfitness(&self) -> (bool, bool) {
        (self.has_other_events, self.is_cordoned)
    }

    /// What it is doing, or waiting for.
    pub fn activity(&self) -> Option<String> {
        let foremost = self
            .events
            .iter()
            .max_by_key(|event| (event.running_attempt().is_some(), event.state == EventState::Draining));
        let unfetched = self.report.and_then(|report| report.unfetched.as_ref()).map(|cause| cause.message.clone());
        let unreadable = self.report.iter().flat_map(|report| &report.cards).find_map(|card| {
            let why = card.message.as_ref().filter(|_| card.state == CardState::Reading)?;
            Some(format!("the versions of {} cannot be read: {why}", card.address))
        });
        self.absence.clone().or(unfetched).or(foremost.map(|event| event.state_message.clone())).or(unreadable)
    }
}

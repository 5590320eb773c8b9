//! Where each node stands in a firmware update, by its agent's report on its cards.

use jiff::Timestamp;
use kube::ResourceExt;

use super::run_of;
use crate::{
    gate::rollout::{
        ANSWER_LIMIT, Member,
        schedule::{NodePhase, NodeProgress, canary_rank},
    },
    resources::{
        Activation, CardResult, CardState, EventState, GPUFirmwareUpdate, NodeStatus, RecoveryEvent, StateReason,
        UpdateReport, UpdateStatus,
    },
};

/// The members that have such a card, or may have, and the nodes that have left the update in the middle of it.
#[derive(Default)]
pub struct Fleet<'a> {
    pub nodes: Vec<NodeProgress>,
    /// The report of each of `nodes`, if it has answered this run of the update.
    pub reports: Vec<Option<&'a UpdateReport>>,
    /// Whether each of `nodes` belongs in the status. A node that has not reported, and lists no such card, does not.
    /// It is waited for all the same, since it may have a card that no plan has had its agent look at.
    pub is_listed: Vec<bool>,
}

impl<'a> Fleet<'a> {
    pub fn read(update: &GPUFirmwareUpdate, status: &UpdateStatus, members: &[Member<'a>], now: Timestamp) -> Self {
        let is_overdue = status.first_seen_at.is_some_and(|since| now.duration_since(since) >= ANSWER_LIMIT);
        let reader = Reader { update, status, name: update.name_any(), run: run_of(update), is_overdue };
        let mut fleet = Self::default();
        for member in members.iter().chain(&departed(status, members)) {
            let report = reader.report_of(member);
            let Some(node) = reader.progress_of(member, report) else { continue };
            let is_unheard = node.phase == NodePhase::NotReported && report.is_none();
            let has_taken_part = node.has_had_turn || status.turns.contains_key(&node.name);
            fleet.is_listed.push(!is_unheard || has_taken_part || reader.lists_card(member));
            fleet.reports.push(report);
            fleet.nodes.push(node);
        }
        fleet
    }

    pub fn iter(&self) -> impl Iterator<Item = (&NodeProgress, Option<&'a UpdateReport>)> {
        self.nodes.iter().zip(self.reports.iter().copied())
    }
}

/// The nodes that had a turn, were soaking or had failed, and that the update no longer selects. They must not be
/// forgotten.
fn departed<'a>(status: &UpdateStatus, members: &[Member<'a>]) -> Vec<Member<'a>> {
    let is_soaking = status.soak_started_at.is_some() && !status.canary_passed;
    let soaking = status.canary_node.as_ref().filter(|_| is_soaking);
    let has_departed = |node: &&String| {
        (status.turns.contains_key(*node) || status.error_nodes.contains(node) || soaking == Some(node))
            && members.iter().all(|member| member.name != **node)
    };
    let absent_member = |node: &String| Member {
        name: node.clone(),
        status: None,
        absence: Some("it has left the update's nodes".into()),
        is_fenced: false,
        is_cordoned: false,
    };
    status.all_nodes.iter().filter(has_departed).map(absent_member).collect()
}

/// Reads one update's part of the nodes' statuses.
struct Reader<'u> {
    update: &'u GPUFirmwareUpdate,
    status: &'u UpdateStatus,
    name: String,
    run: String,
    /// Every live agent has had time to report.
    is_overdue: bool,
}

impl Reader<'_> {
    fn report_of<'a>(&self, member: &Member<'a>) -> Option<&'a UpdateReport> {
        let mut reports = member.status?.updates.iter();
        reports.find(|report| report.run == self.run && report.name == self.name && report.retry == self.status.retry)
    }

    fn lists_card(&self, member: &Member<'_>) -> bool {
        let spec = &self.update.spec;
        let mut devices = member.status.iter().flat_map(|status| &status.devices);
        devices.any(|device| device.ids.vendor_id == spec.vendor_id && device.ids.device_id == spec.device_id)
    }

    /// Absent for a node that has reported that it has no such card.
    fn progress_of(&self, member: &Member<'_>, report: Option<&UpdateReport>) -> Option<NodeProgress> {
        // A failed event is no longer work in hand, and may be left from an earlier run.
        let is_updates = |event: &&RecoveryEvent| {
            event.rollout.as_ref() == Some(&self.name)
                && event.device.is_some()
                && (event.state != EventState::Failed || event.running_attempt().is_some())
        };
        let open = member.status.into_iter().flat_map(NodeStatus::open_events);
        let (events, other_events): (Vec<_>, Vec<_>) = open.partition(is_updates);
        let cards = report.map_or(&[][..], |report| &report.cards);
        let has_had_turn = self.status.canary_node.as_ref() == Some(&member.name)
            || cards.iter().flat_map(|card| &card.versions).any(|versions| versions.before.is_some());
        let is_working = events.iter().any(|event| event.running_attempt().is_some());
        let waits_for_others = |event: &&RecoveryEvent| {
            matches!(
                event.state_reason,
                StateReason::OnHold
                    | StateReason::Suspended
                    | StateReason::BudgetFull
                    | StateReason::AwaitingIdle
                    | StateReason::OtherController
            )
        };
        Some(NodeProgress {
            name: member.name.clone(),
            phase: self.phase_of(member, report, has_had_turn)?,
            activity: member.absence.clone().or_else(|| activity(report, &events)),
            weight: 1,
            is_working,
            is_returning: member.absence.is_some() || (member.is_fenced && other_events.is_empty()),
            is_held_up: !is_working && events.iter().any(waits_for_others),
            has_had_turn,
            was_changed: cards.iter().any(was_flashed),
            soak_failure: member.absence.clone(),
            canary_rank: canary_rank(!other_events.is_empty(), member.is_cordoned),
            ..NodeProgress::default()
        })
    }

    fn phase_of(&self, member: &Member<'_>, report: Option<&UpdateReport>, has_had_turn: bool) -> Option<NodePhase> {
        // A failure stands until a retry.
        if self.status.error_nodes.contains(&member.name) {
            let why = self.status.reasons.get(&member.name).map_or("see its NodeRecovery", String::as_str);
            return Some(NodePhase::Failed(why.into()));
        }
        let has_turn = self.status.turns.contains_key(&member.name);
        if !has_turn && report.is_some_and(|report| report.cards.is_empty()) {
            return None;
        }
        let reported =
            report.map_or(NodePhase::NotReported, |report| phase_by_cards(report, self.update.spec.activation));
        Some(match (reported, &member.absence) {
            (settled @ (NodePhase::Failed(_) | NodePhase::Done), _) => settled,
            (_, Some(why)) if has_turn && member.status.is_none() => NodePhase::Failed(why.clone()),
            // The node may be rebooting, and if the firmware has killed it, that must count as a failure.
            (_, Some(_)) if has_turn => NodePhase::NotReported,
            (_, Some(why)) => NodePhase::Skipped(why.clone()),
            (NodePhase::NotReported, None) if self.is_overdue && !has_turn && !has_had_turn => {
                NodePhase::Skipped("its agent has not reported its cards' versions".into())
            }
            (reported, None) => reported,
        })
    }
}

fn phase_by_cards(report: &UpdateReport, activation: Activation) -> NodePhase {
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
        NodePhase::Due
    } else if let Some(card) = first(CardState::Skipped)
        && !report.cards.iter().any(was_flashed)
    {
        NodePhase::Skipped(why(card))
    } else {
        NodePhase::Done
    }
}

fn was_flashed(card: &CardResult) -> bool {
    matches!(card.state, CardState::Updated | CardState::Staged)
}

/// What a node is doing or waiting for. `events` are the open ones that the update has ordered there.
fn activity(report: Option<&UpdateReport>, events: &[&RecoveryEvent]) -> Option<String> {
    if let Some(cause) = report.and_then(|report| report.unfetched.as_ref()) {
        return Some(cause.message.clone());
    }
    let furthest =
        events.iter().max_by_key(|event| (event.running_attempt().is_some(), event.state == EventState::Draining));
    if let Some(event) = furthest {
        return Some(event.state_message.clone());
    }
    let mut unread = report?.cards.iter().filter(|card| card.state == CardState::Reading);
    unread.find_map(|card| Some(format!("the versions of {} cannot be read: {}", card.address, card.message.as_ref()?)))
}

//! Puts a rollout into words and lists.

use jiff::Timestamp;

use super::{Position, Rollout, Seat};
use crate::{resources::*, text::printable};

const MAX_CARDS: usize = 256;
pub(in crate::gate) const MAX_REASONS: usize = 500;

impl Rollout<'_> {
    fn names(&self, wanted: impl Fn(&Seat<'_>) -> bool) -> Vec<String> {
        self.seats.iter().filter(|seat| !seat.may_lack_card && wanted(seat)).map(|seat| seat.name.clone()).collect()
    }

    fn is_awaited(&self, seat: &Seat<'_>) -> bool {
        let has_given_up = |report: &UpdateReport| {
            report.unfetched.as_ref().is_some_and(|cause| cause.reason != StateReason::Preparing)
        };
        let is_fetching = self.status.resolving_nodes.contains(&seat.name) && !seat.report.is_some_and(has_given_up);
        is_fetching || (seat.position == Position::Unheard && seat.report.is_none())
    }

    fn state(&self) -> (UpdateState, String) {
        let (status, name) = (&self.status, self.update.metadata.name.as_deref().unwrap_or_default());
        let first = |wanted: fn(&Seat<'_>) -> bool| self.seats.iter().find(|seat| wanted(seat));
        let tell = |seat: &Seat<'_>| match &seat.position {
            Position::Failed(why) | Position::Skipped(why) => format!("{}: {why}", seat.name),
            _ => format!("{}: {}", seat.name, seat.activity().unwrap_or_else(|| "waiting for its agent".into())),
        };
        let at_work = self.seats.iter().filter(|seat| status.turns.contains_key(&seat.name));
        let foremost = at_work.max_by_key(|seat| seat.is_flashing());
        let remains = first(|seat| matches!(seat.position, Position::Pending | Position::Unheard));
        let unfetched = first(|seat| seat.report.is_some_and(|report| report.unfetched.is_some()));

        if self.has_failed() {
            let canary = self.canary().filter(|canary| canary.has_failed());
            let what = if canary.is_some() { "the canary failed" } else { "more nodes failed than maxFailures" };
            let example = canary.or(first(|seat| seat.has_failed())).map(tell).unwrap_or_default();
            let state =
                if self.seats.iter().any(Seat::is_flashing) { UpdateState::ErrorCleanup } else { UpdateState::Error };
            (state, format!("stopped, since {what}: {example}"))
        } else if self.spec.suspend {
            let trouble = unfetched.map(|seat| format!("; {}", tell(seat))).unwrap_or_default();
            (UpdateState::Suspended, format!("to go ahead, run `defib rollout resume {name}`{trouble}"))
        } else if let Some(seat) = foremost {
            let has_begun = seat.is_flashing() || seat.was_flashed();
            (if has_begun { UpdateState::Updating } else { UpdateState::Draining }, tell(seat))
        } else if let Some(since) = status.soak_started_at.filter(|_| self.awaits_canary() && !self.has_soaked()) {
            let end =
                since.checked_add(jiff::SignedDuration::from_secs(self.spec.soak_seconds.into())).unwrap_or(since);
            (UpdateState::CanaryDone, format!("the canary is back in service, and is watched until {end:.0}"))
        } else if status.soak_started_at.is_some() && self.awaits_canary() && remains.is_some() {
            (UpdateState::CanaryDone, format!("the canary is well; to go on, run `defib rollout promote {name}`"))
        } else if let Some(seat) = remains {
            (UpdateState::Pending, tell(unfetched.unwrap_or(seat)))
        } else if first(|seat| seat.position == Position::Done).is_some() {
            let cards = self.seats.iter().filter_map(|seat| seat.report).flat_map(|report| &report.cards);
            let skipped = cards.filter(|card| card.state == CardState::Skipped).count();
            let left = self.seats.iter().filter(|seat| seat.position != Position::Done).count();
            let message = match (left, skipped) {
                (0, 0) => "every card has the firmware".into(),
                _ => format!("left out: {left} nodes, {skipped} cards; to try them, run `defib rollout retry {name}`"),
            };
            (UpdateState::Completed, message)
        } else if let Some(seat) = self.seats.first() {
            (UpdateState::Pending, format!("no node can be updated; {}", tell(seat)))
        } else {
            (UpdateState::Pending, "no selected node has such a card".into())
        }
    }

    pub(super) fn into_status(self) -> UpdateStatus {
        let (state, message) = self.state();
        let has_turn = |seat: &Seat<'_>| self.status.turns.contains_key(&seat.name);
        let has_begun = |seat: &Seat<'_>| seat.is_flashing() || seat.was_flashed();
        let mut cards: Vec<_> = self
            .seats
            .iter()
            .filter_map(|seat| Some((seat, seat.report?)))
            .flat_map(|(seat, report)| report.cards.iter().map(move |card| (seat, card)))
            .collect();
        cards.sort_by_key(|(_, card)| {
            ![CardState::Failed, CardState::Skipped, CardState::Updating].contains(&card.state)
        });
        let mut reasons: Vec<_> = self
            .seats
            .iter()
            .filter_map(|seat| match &seat.position {
                Position::Failed(why) | Position::Skipped(why) => Some((!seat.has_failed(), &seat.name, why)),
                _ => None,
            })
            .collect();
        reasons.sort();
        let all_nodes = self.names(|_| true);
        let completed_nodes = self.names(|seat| seat.position == Position::Done && !has_turn(seat));
        let is_over = matches!(state, UpdateState::Completed | UpdateState::Error);
        let mut status = UpdateStatus {
            state: Some(state),
            held: state == UpdateState::CanaryDone && self.has_soaked(),
            message: printable(&message, 1200),
            progress: format!("{}/{}", completed_nodes.len(), all_nodes.len()),
            finished_at: self.status.finished_at.or(Some(self.now)).filter(|_| is_over),
            awaited_nodes: self.seats.iter().filter(|seat| self.is_awaited(seat)).count() as u32,
            all_nodes,
            pending_nodes: self
                .names(|seat| matches!(seat.position, Position::Pending | Position::Unheard) && !has_turn(seat)),
            draining_nodes: self.names(|seat| has_turn(seat) && !has_begun(seat)),
            updating_nodes: self.names(|seat| has_turn(seat) && has_begun(seat)),
            completed_nodes,
            error_nodes: self.names(|seat| seat.has_failed()),
            skipped_nodes: self.names(|seat| matches!(seat.position, Position::Skipped(_))),
            reasons: reasons
                .into_iter()
                .take(MAX_REASONS)
                .map(|(_, node, why)| (node.clone(), printable(why, 400)))
                .collect(),
            counts: Default::default(),
            cards: cards
                .iter()
                .take(MAX_CARDS)
                .map(|&(seat, card)| CardResult { node_name: Some(seat.name.clone()), ..card.clone() })
                .collect(),
            ..self.status.clone()
        };
        cards.iter().for_each(|(_, card)| *status.counts.entry(card.state.to_string()).or_default() += 1);
        restate(self.update, status, self.now)
    }
}

/// Brings the conditions up to the update's generation.
pub fn restate(update: &GPUFirmwareUpdate, mut status: UpdateStatus, now: Timestamp) -> UpdateStatus {
    let conditions = Conditions { earlier: &status.conditions, generation: update.metadata.generation, now };
    status.conditions = conditions_of(&conditions, status.state, &status.message, update.spec.suspend);
    status
}

pub(in crate::gate) fn conditions_of(
    conditions: &Conditions<'_>,
    state: Option<UpdateState>,
    message: &str,
    is_suspended: bool,
) -> Vec<Condition> {
    let is_complete = state == Some(UpdateState::Completed);
    let has_failed = matches!(state, Some(UpdateState::Error | UpdateState::ErrorCleanup));
    let reason = [(is_complete, "Completed"), (has_failed, "Stopped"), (is_suspended, "Suspended")];
    let reason = reason.into_iter().find_map(|(applies, reason)| applies.then_some(reason)).unwrap_or("Progressing");
    let message = |applies: bool| if applies { message } else { "" };
    vec![
        conditions.of("Complete", is_complete, reason, message(is_complete)),
        conditions.of("Failed", has_failed, reason, message(has_failed)),
    ]
}

//! This node's part in firmware updates: an event for each card that needs one, when its turn comes.

use std::collections::BTreeMap;

use defib_common::{PciAddress, resources::*};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Engine, parts::content_of, preflights::Preflight, state::DeviceRecord};
use crate::events::TrackedEvent;

/// What has happened under one run of an update, since its last retry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UpdateProgress {
    run: String,
    retry: u32,
    since: Timestamp,
    pub cards: BTreeMap<PciAddress, CardProgress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CardProgress {
    pub event_id: Option<EventId>,
    /// Set when its first event is raised.
    pub before: Option<Versions>,
    /// When it was first written to in this run, perhaps before a retry.
    pub touched_at: Option<Timestamp>,
    /// It has had a flash of its own, which it gets once for each retry.
    pub had_flash: bool,
    pub had_activation: bool,
    /// `Failed` or `Skipped`, which stands until a retry.
    pub verdict: Option<(CardState, String)>,
}

impl Engine {
    /// Returns whether they have changed.
    pub fn set_updates(&mut self, orders: &[UpdateOrder], now: Timestamp) -> bool {
        if self.updates.as_deref() == Some(orders) {
            return false;
        }
        self.updates = Some(orders.into());
        self.state.update_progress.retain(|name, _| orders.iter().any(|order| order.name == *name));
        for order in orders {
            let progress = self.state.update_progress.entry(order.name.clone()).or_default();
            if (&progress.run, progress.retry) == (&order.run, order.retry) {
                continue;
            }
            let kept = std::mem::take(&mut progress.cards).into_iter().filter(|_| progress.run == order.run);
            let afresh = |(address, CardProgress { before, touched_at, .. })| {
                (address, CardProgress { before, touched_at, ..CardProgress::default() })
            };
            *progress = UpdateProgress {
                run: order.run.clone(),
                retry: order.retry,
                since: now,
                cards: kept.map(afresh).collect(),
            };
            self.unread(|function| order.matches(&function.ids));
            self.repeat_preflights(false);
        }
        self.survey(now);
        true
    }

    pub(super) fn live_orders(&self) -> impl Iterator<Item = &UpdateOrder> {
        self.updates.iter().flatten().filter(|order| order.stage != UpdateStage::Over)
    }

    /// The ports of one network card share its firmware, and the first stands for them all.
    pub(super) fn cards_of(&self, order: &UpdateOrder) -> impl Iterator<Item = &DeviceRecord> {
        let matching = || self.state.devices.values().filter(|device| order.matches(&device.info.function.ids));
        let is_behind = |own: PciAddress, other: PciAddress| other < own && other.device() == own.device();
        matching().filter(move |device| !matching().any(|other| is_behind(device.info.address(), other.info.address())))
    }

    pub(super) fn preflights_of_updates(&self) -> impl Iterator<Item = Preflight> {
        self.live_orders()
            .filter(|order| is_fetching(order) && self.cards_of(order).next().is_some())
            .map(|order| content_of(order).preflight)
    }

    fn card_progress_mut(&mut self, update: &str, address: PciAddress) -> Option<&mut CardProgress> {
        Some(self.state.update_progress.get_mut(update)?.cards.entry(address).or_default())
    }

    /// Called when an attempt that an update ordered has ended. `touched` are the cards that it wrote to or restarted.
    pub(super) fn record_update_attempt(&mut self, event: &RecoveryEvent, touched: &[PciAddress], has_flashed: bool) {
        let (Some(update), Some(address), Some(attempt)) = (&event.rollout, event.device, event.attempts.last()) else {
            return;
        };
        for &card in touched {
            self.card_progress_mut(update, card).into_iter().for_each(|card_progress| {
                card_progress.touched_at.get_or_insert(event.detected_at);
                card_progress.had_flash |= has_flashed && card == address;
                card_progress.had_activation |= !has_flashed;
            });
        }
        if let Some(card_progress) =
            self.card_progress_mut(update, address).filter(|_| attempt.result == Some(AttemptResult::Failed))
        {
            card_progress.verdict = Some((CardState::Failed, attempt.message.clone().unwrap_or_default()));
        }
    }

    pub(super) fn reconcile_updates(&mut self, now: Timestamp) {
        let Some(orders) = self.updates.clone() else { return };
        for order in orders.iter().filter(|order| order.stage != UpdateStage::Over) {
            self.suspect_firmware(order);
            self.pass_verdicts(order);
        }
        self.withdraw_unwanted(&orders, now);
        for order in
            orders.iter().filter(|order| order.stage == UpdateStage::Flash && !self.is_stopping).collect::<Vec<_>>()
        {
            self.raise_due(order, now);
        }
    }

    /// A reset would put a card that failed after its update back to work on the firmware that may be to blame.
    fn suspect_firmware(&mut self, order: &UpdateOrder) {
        let Some(progress) = self.state.update_progress.get(&order.name) else { return };
        for tracked in
            self.state.events.iter_mut().filter(|tracked| tracked.is_open() && tracked.manual_reason.is_none())
        {
            let touched_at = tracked.event.device.and_then(|address| progress.cards.get(&address)?.touched_at);
            if tracked.event.reason.is_fault() && touched_at.is_some_and(|time| tracked.event.detected_at >= time) {
                tracked.manual_reason =
                    Some(format!("it failed after update {}, whose firmware may be to blame", order.name));
                self.options_are_stale = true;
            }
        }
    }

    /// A failure must outlast its event, which may be repaired or dismissed before the gate hears of it.
    fn pass_verdicts(&mut self, order: &UpdateOrder) {
        let mut verdicts = Vec::new();
        for (&address, card_progress) in
            self.state.update_progress.get(&order.name).iter().flat_map(|progress| &progress.cards)
        {
            let own = card_progress
                .event_id
                .as_ref()
                .and_then(|id| self.state.events.iter().find(|tracked| tracked.event.id == *id));
            let own = own.map(|tracked| &tracked.event);
            let fault =
                self.state.open_event(address).map(|tracked| &tracked.event).filter(|event| event.reason.is_fault());
            let idle = own.filter(|event| {
                event.state.is_open() && event.ordered_by().is_some() && event.running_attempt().is_none()
            });
            let objection = idle.and_then(|event| event.objection_to(event.wanted_type()?));
            let objection = objection
                .filter(|cause| cause.reason == StateReason::Refused)
                .or(idle.and_then(|event| event.needs_event_approval.clone()));
            let verdict = match (own, fault, objection) {
                (Some(event), ..) if event.state_reason == StateReason::Overdue => {
                    (CardState::Failed, event.state_message.clone())
                }
                (Some(event), ..) if event.running_attempt().is_some() => continue,
                (_, Some(event), _) if card_progress.touched_at.is_some_and(|time| event.detected_at >= time) => {
                    (CardState::Failed, format!("{} after its update; see {}", event.reason, event.id))
                }
                (.., Some(cause)) => (
                    if card_progress.touched_at.is_some() { CardState::Failed } else { CardState::Skipped },
                    cause.message,
                ),
                (Some(event), ..) if event.state_reason == StateReason::Dismissed => {
                    (CardState::Skipped, event.state_message.clone())
                }
                _ => continue,
            };
            verdicts.push((address, verdict));
        }
        for (address, verdict) in verdicts {
            self.card_progress_mut(&order.name, address)
                .into_iter()
                .for_each(|card_progress| _ = card_progress.verdict.get_or_insert(verdict.clone()));
        }
    }

    /// A card that was written to and not proven keeps its event, and so its fence, whatever becomes of the update.
    fn withdraw_unwanted(&mut self, orders: &[UpdateOrder], now: Timestamp) {
        let idle = self.state.events.iter().filter(|tracked| {
            tracked.is_open() && tracked.event.running_attempt().is_none() && !tracked.event.unproven
        });
        let why_not = |tracked: &TrackedEvent| {
            let (name, address) = (tracked.event.ordered_by()?, tracked.event.device?);
            let Some(order) = orders.iter().find(|order| order.name == name) else {
                return Some(format!("update {name} has gone"));
            };
            let cards = self.results(order);
            let own =
                cards.iter().find(|card| card.address == address && card.event_id.as_ref() == Some(&tracked.event.id));
            match own.map(|card| (card.state, card.message.clone())) {
                Some((CardState::Failed | CardState::Skipped, why)) => why,
                _ if order.stage != UpdateStage::Flash => Some(format!("update {name} is paused, or has stopped")),
                _ if cards.iter().any(|card| card.state == CardState::Failed) => {
                    Some("another card of this node has failed".into())
                }
                Some((CardState::Updated | CardState::UpToDate, _)) => Some("the card has the firmware already".into()),
                Some((CardState::Staged, _))
                    if order.activation != Activation::Reset && tracked.requested != Some(RecoveryType::Reboot) =>
                {
                    Some("the card was flashed along with another".into())
                }
                Some(_) => None,
                None => Some(format!("update {name} has begun afresh")),
            }
        };
        for (id, why) in
            idle.filter_map(|tracked| Some((tracked.event.id.clone(), why_not(tracked)?))).collect::<Vec<_>>()
        {
            self.state
                .event_mut(&id)
                .into_iter()
                .for_each(|tracked| tracked.cancel(StateReason::Withdrawn.because(&why), now));
        }
    }

    /// All at once, so that they share one drain.
    fn raise_due(&mut self, order: &UpdateOrder, now: Timestamp) {
        let cards = self.results(order);
        let any = |states: &[CardState]| cards.iter().any(|card| states.contains(&card.state));
        if self.usable(&content_of(order)).is_err() || any(&[CardState::Failed, CardState::Reading]) {
            return;
        }
        let is_due = |card: &&CardResult| {
            card.state == CardState::Pending
                || (card.state == CardState::Staged && order.activation == Activation::Reset)
        };
        let mut due: Vec<_> =
            cards.iter().filter(is_due).map(|card| (card.address, RecoveryType::FirmwareUpdate)).collect();
        let is_rebooting = self.state.events.iter().any(|tracked| {
            tracked.is_open() && tracked.event.ordered_by() == Some(&order.name) && self.is_current(order, tracked)
        });
        if order.activation == Activation::Reboot && !any(&[CardState::Pending, CardState::Updating]) && !is_rebooting {
            due.extend(
                cards
                    .iter()
                    .find(|card| card.state == CardState::Staged)
                    .map(|card| (card.address, RecoveryType::Reboot)),
            );
        }
        due.into_iter().for_each(|(address, kind)| self.raise(order, address, kind, now));
    }

    fn is_current(&self, order: &UpdateOrder, tracked: &TrackedEvent) -> bool {
        let card_progress =
            tracked.event.device.and_then(|address| self.state.update_progress.get(&order.name)?.cards.get(&address));
        card_progress.is_some_and(|card_progress| card_progress.event_id.as_ref() == Some(&tracked.event.id))
    }

    /// An event that an update has failed waits for a person's word: a retry, or an update that comes after it.
    pub(super) fn may_adopt(&self, order: &UpdateOrder, tracked: &TrackedEvent) -> bool {
        let failed_at = tracked.event.final_failure().and_then(|attempt| attempt.finished_at);
        let since = self.state.update_progress.get(&order.name).map(|progress| progress.since);
        tracked.event.ordered_by().is_some()
            && tracked.event.running_attempt().is_none()
            && failed_at.is_some()
            && failed_at < since
    }

    fn raise(&mut self, order: &UpdateOrder, address: PciAddress, kind: RecoveryType, now: Timestamp) {
        let mut tracked = match self.state.open_event(address).map(|tracked| self.may_adopt(order, tracked)) {
            None => TrackedEvent::open(&self.setup.node_name, Some(address), EventReason::FirmwareUpdate, now),
            Some(false) => return,
            Some(true) => match self.state.open_event_mut(address) {
                Some(failed) => TrackedEvent {
                    manual_reason: None,
                    ..failed.supersede(kind, &format!("update {} tries again", order.name), now)
                },
                None => return,
            },
        };
        (tracked.requested, tracked.event.rollout) = (Some(kind), Some(order.name.clone()));
        tracked.add_evidence("agent", &format!("ordered by update {}", order.name), now);
        let (id, running) = (tracked.event.id.clone(), self.describe_firmware(address).0);
        self.state.events.push(tracked);
        self.state.devices.entry(address).and_modify(|device| device.recheck = false);
        self.card_progress_mut(&order.name, address).into_iter().for_each(|card_progress| {
            card_progress.event_id = Some(id.clone());
            card_progress.before.get_or_insert(running.clone());
        });
        self.options_are_stale = true;
    }
}

pub(super) fn is_fetching(order: &UpdateOrder) -> bool {
    matches!(order.stage, UpdateStage::Fetch | UpdateStage::Flash)
}

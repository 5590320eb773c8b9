//! Raises and withdraws the events of firmware updates, and notes the cards that fail under one.

use defib_common::{
    PciAddress,
    resources::{
        Activation, CardState, EventReason, RecoveryEvent, RecoveryType, StateReason, UpdateOrder, UpdateStage,
    },
};
use jiff::Timestamp;

use super::{FirmwareUpdates, files_of};
use crate::{
    events::EventChange,
    node_state::NodeState,
    state::{CardProgress, TrackedEvent},
};

impl FirmwareUpdates {
    pub(super) fn sync_events(&mut self, node: &mut NodeState, now: Timestamp) {
        let live: Vec<_> = node.spec.live_updates().cloned().collect();
        for order in &live {
            self.require_approval_after_update(node, order, now);
            self.record_verdicts(node, order);
            self.forget_replaced_cards(node, order);
        }
        // A card that was written to and not proven keeps its event, and so its fence, whatever becomes of the update.
        let withdrawable = node.events.iter().filter(|tracked| tracked.is_idle() && !tracked.event.unproven);
        let unwanted: Vec<_> = withdrawable
            .filter_map(|tracked| Some((tracked.event.id.clone(), self.reason_to_withdraw(node, tracked)?)))
            .collect();
        for (id, why) in unwanted {
            node.events.apply(&id, EventChange::Cancel(StateReason::Withdrawn.because(why)), now);
        }
        for order in &live {
            if order.stage == UpdateStage::Flash && !node.is_stopping {
                self.raise_due(node, order, now);
            }
        }
    }

    /// Makes the repair of a card that failed after its update wait for an approval by name. A reset would put the card
    /// back to work on the firmware that may be to blame.
    fn require_approval_after_update(&self, node: &mut NodeState, order: &UpdateOrder, now: Timestamp) {
        let Some(progress) = self.progress.get(&order.name) else { return };
        for (&address, card) in &progress.cards {
            let is_new_suspect =
                |tracked: &TrackedEvent| tracked.manual_reason.is_none() && is_fault_after_update(&tracked.event, card);
            if node.events.open_for(address).is_some_and(is_new_suspect) {
                let why = format!("it failed after update {}, whose firmware may be to blame", order.name);
                node.events.apply(address, EventChange::RequireManualApproval(why), now);
            }
        }
    }

    /// Records which cards have failed or are skipped. A failure must outlast its event, which may be repaired or
    /// dismissed before the gate learns of the failure.
    fn record_verdicts(&mut self, node: &NodeState, order: &UpdateOrder) {
        let Some(progress) = self.progress.get_mut(&order.name) else { return };
        for (&address, card) in &mut progress.cards {
            match (&card.verdict, verdict(node, address, card)) {
                // A card whose event was dismissed may have been written to before, and may still fail of that.
                (None, new) | (Some((CardState::Skipped, _)), new @ Some((CardState::Failed, _))) => card.verdict = new,
                _ => {}
            }
        }
    }

    /// A card that has taken an unproven card's place owes the update no proof.
    fn forget_replaced_cards(&mut self, node: &NodeState, order: &UpdateOrder) {
        let Some(progress) = self.progress.get_mut(&order.name) else { return };
        for (&address, card) in &mut progress.cards {
            let serial = node.devices.get(address).and_then(|device| device.info.serial.as_ref());
            card.unproven.take_if(|old| old.serial.as_ref().zip(serial).is_some_and(|(old, new)| old != new));
        }
    }

    fn reason_to_withdraw(&self, node: &NodeState, tracked: &TrackedEvent) -> Option<String> {
        let name = tracked.event.ordered_by()?;
        let address = tracked.event.device?;
        let Some(order) = node.spec.updates.iter().find(|order| order.name == name) else {
            return Some(format!("update {name} has gone"));
        };
        let cards = self.card_results(node, order);
        let event_card =
            cards.iter().find(|card| card.address == address && card.event_id.as_ref() == Some(&tracked.event.id));
        match event_card.map(|card| (card.state, card.message.clone())) {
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
    }

    /// Raises an event for every card that is due, all at once, so that the events share one drain.
    fn raise_due(&mut self, node: &mut NodeState, order: &UpdateOrder, now: Timestamp) {
        let cards = self.card_results(node, order);
        let any_card_is = |states: &[CardState]| cards.iter().any(|card| states.contains(&card.state));
        if files_of(order).usable(node).is_err() || any_card_is(&[CardState::Failed, CardState::Reading]) {
            return;
        }
        let has_open_event = node.events.open().any(|tracked| self.is_current_event(order, &tracked.event));
        for card in &cards {
            if card.state == CardState::Pending
                || (card.state == CardState::Staged && order.activation == Activation::Reset)
            {
                self.raise(node, order, card.address, RecoveryType::FirmwareUpdate, now);
            }
        }
        // Once every card is flashed, one reboot activates them all.
        if order.activation == Activation::Reboot
            && !any_card_is(&[CardState::Pending, CardState::Updating])
            && !has_open_event
            && let Some(card) = cards.iter().find(|card| card.state == CardState::Staged)
        {
            self.raise(node, order, card.address, RecoveryType::Reboot, now);
        }
    }

    /// Whether the update has raised the event since its last retry.
    fn is_current_event(&self, order: &UpdateOrder, event: &RecoveryEvent) -> bool {
        let card = event.device.and_then(|address| self.card(&order.name, address));
        event.ordered_by() == Some(&order.name) && card.is_some_and(|card| card.event_id.as_ref() == Some(&event.id))
    }

    /// Raises the update's event for one card, unless the card has an open event that the update may not take over.
    fn raise(
        &mut self,
        node: &mut NodeState,
        order: &UpdateOrder,
        address: PciAddress,
        r#type: RecoveryType,
        now: Timestamp,
    ) {
        if node.events.open_for(address).is_some_and(|open| !self.may_take_over(order, open)) {
            return;
        }
        let successor = node.events.supersede(address, r#type, &format!("update {} tries again", order.name), now);
        let mut tracked = successor.unwrap_or_else(|| {
            TrackedEvent::open(&node.setup.node_name, Some(address), EventReason::FirmwareUpdate, now)
        });
        tracked.manual_reason = None;
        tracked.requested = Some(r#type);
        tracked.event.rollout = Some(order.name.clone());
        tracked.add_evidence("agent", &format!("ordered by update {}", order.name), now);
        if let Some(card) = self.card_mut(&order.name, address) {
            card.event_id = Some(tracked.event.id.clone());
            card.before.get_or_insert_with(|| node.devices.describe_firmware(address).0);
        }
        node.events.add(tracked);
        node.devices.clear_recheck(address);
    }
}

fn is_fault_after_update(event: &RecoveryEvent, card: &CardProgress) -> bool {
    event.reason.is_fault() && card.touched_at.is_some_and(|time| event.detected_at >= time)
}

/// Why the card has failed, or is to be skipped, if its events show that.
fn verdict(node: &NodeState, address: PciAddress, card: &CardProgress) -> Option<(CardState, String)> {
    let update_event = card.event_id.as_ref().and_then(|id| node.events.get(id)).map(|tracked| &tracked.event);
    if let Some(event) = update_event {
        if event.state_reason == StateReason::Overdue {
            return Some((CardState::Failed, event.state_message.clone()));
        }
        if event.running_attempt().is_some() {
            return None;
        }
    }
    if let Some(TrackedEvent { event, .. }) = node.events.open_for(address)
        && is_fault_after_update(event, card)
    {
        return Some((CardState::Failed, format!("{} after its update; see {}", event.reason, event.id)));
    }
    let event = update_event?;
    if event.state.is_open() && event.ordered_by().is_some() {
        let refusal = event
            .wanted_type()
            .and_then(|r#type| event.refusal_of(r#type))
            .filter(|cause| cause.reason == StateReason::Refused);
        if let Some(cause) = refusal.or(event.needs_event_approval.clone()) {
            let state = if card.touched_at.is_some() { CardState::Failed } else { CardState::Skipped };
            return Some((state, cause.message));
        }
    }
    if event.state_reason == StateReason::Dismissed {
        return Some((CardState::Skipped, event.state_message.clone()));
    }
    None
}

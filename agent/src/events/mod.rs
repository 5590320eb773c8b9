//! The node's events, and the only code that changes them. Nothing here touches the host.

mod change;
mod choice;
mod history;
mod projection;
#[cfg(test)]
mod tests;
mod tracked;

use defib_common::{
    PciAddress,
    resources::{Assignment, EventId, EventReason, RecoveryEvent, RecoveryType, StateReason},
};
use jiff::Timestamp;

pub use self::{
    change::{ApprovalNeed, EventChange},
    choice::RESTART_IS_SHARED,
    tracked::Outcome,
};
use crate::{
    event_log,
    state::{History, Record, Saved, State, TrackedEvent},
};

const FINISHED_EVENTS_KEPT: usize = 20;

#[derive(Default)]
pub struct Events {
    /// Oldest first. A device has at most one that is open.
    events: Vec<TrackedEvent>,
    repairs: History,
    /// The events as they were last logged.
    logged: Vec<RecoveryEvent>,
    has_changed: bool,
}

/// Identifies an event: by its id, or as the open event of the device at an address.
pub trait EventKey {
    fn matches(&self, tracked: &TrackedEvent) -> bool;
}

impl EventKey for &EventId {
    fn matches(&self, tracked: &TrackedEvent) -> bool {
        tracked.event.id == **self
    }
}

impl EventKey for PciAddress {
    fn matches(&self, tracked: &TrackedEvent) -> bool {
        tracked.is_open() && tracked.event.device == Some(*self)
    }
}

impl Events {
    pub fn load(state: &State) -> Self {
        let mut events = Self { events: state.events.clone(), repairs: state.history.clone(), ..Self::default() };
        events.logged = events.published();
        events
    }

    pub fn store(&self, state: &mut State) {
        state.events = self.events.clone();
        state.history = self.repairs.clone();
    }

    pub fn iter(&self) -> impl Iterator<Item = &TrackedEvent> {
        self.events.iter()
    }

    pub fn open(&self) -> impl Iterator<Item = &TrackedEvent> {
        self.iter().filter(|tracked| tracked.is_open())
    }

    pub fn get(&self, id: &EventId) -> Option<&TrackedEvent> {
        self.iter().find(|tracked| id.matches(tracked))
    }

    pub fn open_for(&self, address: PciAddress) -> Option<&TrackedEvent> {
        self.iter().find(|tracked| address.matches(tracked))
    }

    /// The open event of a part of the host, such as a port or a fan.
    pub fn open_for_part(&self, name: &str) -> Option<&TrackedEvent> {
        self.open().find(|tracked| tracked.event.part.as_deref() == Some(name))
    }

    /// Whether the device has an open event for a fault, as against one for a request or an update.
    pub fn has_fault(&self, address: PciAddress) -> bool {
        self.open_for(address).is_some_and(|tracked| tracked.remedy.is_some())
    }

    /// The open event that was raised for the assignment.
    pub fn open_under(&self, assignment: &Assignment) -> Option<&TrackedEvent> {
        self.open().find(|tracked| assignment.is_for(&tracked.event))
    }

    /// The events as a status lists them.
    pub fn published(&self) -> Vec<RecoveryEvent> {
        self.iter().map(|tracked| tracked.event.clone()).collect()
    }

    /// Whether an event's options or its need for approval may have changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    fn find_mut(&mut self, key: impl EventKey) -> Option<&mut TrackedEvent> {
        self.events.iter_mut().find(|tracked| key.matches(tracked))
    }

    pub fn add(&mut self, tracked: TrackedEvent) {
        self.events.push(tracked);
        self.has_changed = true;
    }

    /// Returns whether there is such an event, and the change is worth publishing at once.
    pub fn apply(&mut self, key: impl EventKey, change: EventChange<'_>, now: Timestamp) -> bool {
        let affects_options = matches!(
            change,
            EventChange::Worsen(_) | EventChange::AddFinding { .. } | EventChange::RequireManualApproval(_)
        );
        let should_publish = self.find_mut(key).is_some_and(|tracked| change.apply_to(tracked, now));
        self.has_changed |= should_publish && affects_options;
        should_publish
    }

    /// Cancels an event and returns a copy under a new id, so that no approval carries over. The caller adds the copy.
    #[must_use]
    pub fn supersede(
        &mut self,
        key: impl EventKey,
        kind: RecoveryType,
        why: &str,
        now: Timestamp,
    ) -> Option<TrackedEvent> {
        Some(self.find_mut(key)?.supersede(kind, why, now))
    }

    /// Adds the event that `supersede` returned. Unlike `add`, this asks for no new options, so use it only where the
    /// inherited ones still hold.
    pub fn add_successor(&mut self, successor: TrackedEvent) {
        self.events.push(successor);
    }

    /// Drops an event without a trace.
    pub fn discard(&mut self, id: &EventId) {
        self.events.retain(|tracked| !id.matches(tracked));
    }

    /// Puts an event back as it was before an attempt that could not be claimed.
    pub fn restore(&mut self, earlier: TrackedEvent) {
        if let Some(tracked) = self.find_mut(&earlier.event.id) {
            *tracked = earlier;
        }
    }

    /// Ends the attempt of `record`. It counts against the retry limit of `card`, if one is given.
    pub fn end_repair(&mut self, record: &Record, outcome: &Outcome, card: Option<&str>, now: Timestamp) {
        let Some(tracked) = self.events.iter_mut().find(|tracked| tracked.event.id == record.event_id) else { return };
        tracked.persistence_off = record.progress.persistence_off.clone();
        if outcome.touched_hardware {
            if let Some(card) = card
                && !tracked.is_in_history()
            {
                self.repairs.record(card, now);
            }
            // No approval from before this attempt outlives it, so a heavier suggestion needs no new id.
            let suggested = tracked.event.recovery_type.suggested_type.max(Some(tracked.suggestion(&record.policy)));
            tracked.event.recovery_type.suggested_type = suggested;
            tracked.to_restore = Saved::merge(std::mem::take(&mut tracked.to_restore), record.progress.saved.clone());
        }
        tracked.end_attempt(outcome, &record.policy, now);
    }

    /// How many repairs count against the retry limit of `card`, which is a `Devices::identity`.
    pub fn recent_repairs(&self, card: &str, window_seconds: u32, now: Timestamp) -> u32 {
        self.repairs.count(card, window_seconds, now)
    }

    pub fn forget_repairs(&mut self, card: &str) {
        self.repairs.forget(card);
    }

    /// Gives the events of a dry run new ids, so that no approval that was given for the dry run carries over.
    pub fn end_dry_run(&mut self, was_dry_run: bool, now: Timestamp) {
        let why = "the dry run has ended, and its approvals with it";
        let mut successors = Vec::new();
        for tracked in self.events.iter_mut().filter(|tracked| tracked.is_open()) {
            // Version 0.1 did not record the mode, and only the event shows it.
            if !was_dry_run && tracked.event.state_reason != StateReason::DryRun {
                continue;
            }
            let Some(kind) = tracked.event.recovery_type.suggested_type else { continue };
            if tracked.event.ordered_by().is_none() {
                successors.push(tracked.supersede(kind, why, now));
            } else if tracked.event.attempts.is_empty() && !tracked.event.unproven {
                // The event's rollout raises another in its place.
                tracked.cancel(StateReason::Withdrawn.because(why), now);
            }
        }
        self.events.extend(successors);
    }

    /// Supersedes or cancels the other events that would restart the host, now that it has been told to restart under
    /// the event `cause`. No approval from before may bring about a second restart.
    pub fn supersede_other_restarts(&mut self, cause: &EventId, now: Timestamp) {
        let why = format!("the host was told to restart under {cause}");
        let mut successors = Vec::new();
        for tracked in self.events.iter_mut().filter(|tracked| tracked.is_open() && tracked.event.id != *cause) {
            let Some(kind) = tracked.event.recovery_type.r#type else { continue };
            if !kind.restarts_host() || tracked.event.ordered_by().is_some() || tracked.event.ticket.is_some() {
                continue;
            }
            if tracked.needs_proof() {
                let successor = tracked.supersede(kind, &why, now);
                successors.push(TrackedEvent { manual_reason: Some(why.clone()), ..successor });
            } else {
                tracked.cancel(StateReason::Superseded.because(&why), now);
            }
        }
        self.events.extend(successors);
    }

    /// Raises an event for a damaged journal. Some of the state is lost, so the node is fenced and nothing is repaired
    /// unasked until a person has looked.
    pub fn report_damage(&mut self, node_name: &str, damage: &str, now: Timestamp) {
        if self.damage().is_none() {
            self.events.push(TrackedEvent::open(node_name, None, EventReason::JournalDamaged, now));
        }
        if let Some(id) = self.damage().map(|tracked| tracked.event.id.clone()) {
            self.apply(&id, EventChange::AddEvidence { source: "agent", message: damage }, now);
        }
    }

    /// The open event that says that the journal was damaged.
    pub fn damage(&self) -> Option<&TrackedEvent> {
        self.open().find(|tracked| tracked.event.reason == EventReason::JournalDamaged)
    }

    pub fn was_logged(&self, id: &EventId) -> bool {
        self.logged.iter().any(|logged| logged.id == *id)
    }

    /// Whether any event is new, or has changed its state, since `log_changes` last ran.
    pub fn has_unlogged_state(&self) -> bool {
        let is_logged = |event: &RecoveryEvent| {
            self.logged.iter().any(|logged| logged.id == event.id && logged.state == event.state)
        };
        !self.iter().all(|tracked| is_logged(&tracked.event))
    }

    /// Stamps and logs the events that have changed, and gives each to `on_change` with what it was before. Returns the
    /// events that have a new state or have concluded an attempt.
    ///
    /// Also forgets the oldest finished events, except `repairing`, whose attempt is still running.
    pub fn log_changes(
        &mut self,
        repairing: Option<&EventId>,
        now: Timestamp,
        mut on_change: impl FnMut(Option<&RecoveryEvent>, &RecoveryEvent),
    ) -> Vec<RecoveryEvent> {
        let concluded = |event: &RecoveryEvent| event.last_concluded_attempt().map(|attempt| attempt.number);
        let mut transitions = Vec::new();
        for TrackedEvent { event, .. } in &mut self.events {
            let before = self.logged.iter().find(|logged| logged.id == event.id);
            if before != Some(event) {
                event.last_updated = now;
                event_log::log_changes(before, event);
                on_change(before, event);
                if before.is_none_or(|before| before.state != event.state || concluded(before) != concluded(event)) {
                    transitions.push(event.clone());
                }
            }
        }
        self.forget_oldest_finished(repairing);
        self.logged = self.published();
        transitions
    }

    fn forget_oldest_finished(&mut self, repairing: Option<&EventId>) {
        let others = self.iter().filter(|tracked| Some(&tracked.event.id) != repairing);
        let mut finished: Vec<_> =
            others.filter_map(|tracked| Some((tracked.event.finished_at?, tracked.event.id.clone()))).collect();
        finished.sort();
        finished.truncate(finished.len().saturating_sub(FINISHED_EVENTS_KEPT));
        for (_, id) in finished {
            self.discard(&id);
        }
    }
}

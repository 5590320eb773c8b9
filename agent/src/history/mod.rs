//! Makes a history record of each thing that has ended, and keeps it in the journal until the link has stored it.

mod event_record;

use std::collections::BTreeMap;

use defib_common::{
    PciAddress,
    resources::{CardIdentity, EventId, HistoryRecord, RecordKind, RequestSpec, TestOutcome, TestResult},
    text::{printable, random_name},
};
use jiff::Timestamp;

use crate::{
    devices::Devices,
    events::Events,
    spec::Spec,
    state::{RecorderState, State, TrackedEvent},
};

/// The most records that wait while the history cannot be written, as in a cluster that lacks its CRD.
const MAX_UNSENT: usize = 256;

pub struct Recorder {
    node_name: String,
    state: RecorderState,
    /// The event and attempt whose hand-over was last recorded. A record that is repeated replaces the first.
    handover: Option<(EventId, u32)>,
}

/// `names`, with what they lack from an earlier reading of the same card.
fn completed(names: CardIdentity, earlier: &CardIdentity) -> CardIdentity {
    CardIdentity {
        serial: names.serial.or(earlier.serial.clone()),
        board_serial: names.board_serial.or(earlier.board_serial.clone()),
        uuid: names.uuid.or(earlier.uuid.clone()),
        ..names
    }
}

impl Recorder {
    pub fn load(node_name: &str, state: &State) -> Self {
        Self { node_name: node_name.into(), state: state.recorder.clone(), handover: None }
    }

    pub fn store(&self, state: &mut State) {
        state.recorder = self.state.clone();
    }

    pub fn unsent(&self) -> &[HistoryRecord] {
        &self.state.unsent
    }

    pub fn mark_sent(&mut self, ids: &[String]) {
        self.state.unsent.retain(|record| !ids.contains(&record.id));
    }

    /// A record with a new id that begins with `prefix`.
    pub fn new_record(&self, prefix: &str, kind: RecordKind, outcome: &str, now: Timestamp) -> HistoryRecord {
        HistoryRecord::new(random_name(prefix, fastrand::u64(..)), kind, &self.node_name, outcome, now)
    }

    pub fn add(&mut self, record: HistoryRecord) {
        let unsent = &mut self.state.unsent;
        unsent.push(record);
        if unsent.len() > MAX_UNSENT {
            let has_passed =
                |record: &HistoryRecord| record.test.as_ref().is_some_and(|test| test.outcome != TestOutcome::Failed);
            let dropped = unsent.remove(unsent.iter().position(has_passed).unwrap_or(0));
            tracing::warn!("{MAX_UNSENT} records wait for the history, so {} is dropped", dropped.id);
        }
    }

    pub fn add_test(&mut self, device: PciAddress, card: Option<CardIdentity>, test: TestResult, users: Vec<String>) {
        let record = self.new_record("tst", RecordKind::Test, test.outcome.into(), test.finished_at);
        self.add(HistoryRecord {
            device: Some(device),
            card,
            users,
            started_at: test.started_at,
            test: Some(test),
            ..record
        });
    }

    /// The card that the open event was raised for.
    pub fn card_of(&self, tracked: &TrackedEvent) -> Option<&CardIdentity> {
        self.state.event_cards.get(&tracked.event.id)
    }

    /// Records the swaps and the finished events that have no record yet.
    pub fn update(&mut self, devices: &Devices, events: &Events, spec: &Spec, now: Timestamp) {
        self.note_cards(devices, now);
        for tracked in events.iter() {
            let id = &tracked.event.id;
            if self.state.recorded.contains(id) {
                continue;
            }
            self.note_card_of(tracked, devices);
            let handover = tracked.event.handover().map(|attempt| (id.clone(), attempt.number));
            let card = if !tracked.is_open() {
                self.state.recorded.insert(id.clone());
                self.state.event_cards.remove(id)
            } else if handover.is_some() && handover != self.handover {
                self.handover = handover;
                self.state.event_cards.get(id).cloned()
            } else {
                continue;
            };
            if let Some(record) = event_record::of(tracked, card, devices, spec) {
                self.add(HistoryRecord { node_name: self.node_name.clone(), ..record });
            }
        }
        self.state.recorded.retain(|id| events.get(id).is_some());
        self.state.event_cards.retain(|id, _| events.get(id).is_some());
    }

    fn note_cards(&mut self, devices: &Devices, now: Timestamp) {
        let present = devices.present().map(|device| device.info.address());
        let found: BTreeMap<_, _> = present.filter_map(|address| Some((address, devices.names(address)?))).collect();
        let before = self.state.cards.clone();
        for (&address, card) in &found {
            let Some(old) = before.get(&address) else {
                self.state.cards.insert(address, card.clone());
                continue;
            };
            if !card.differs_from(old) {
                self.state.cards.insert(address, completed(card.clone(), old));
                continue;
            }
            self.state.cards.insert(address, card.clone());
            // A boot may give the same cards other addresses.
            if found.values().all(|other| other.key() != old.key()) {
                self.add_swap(address, old, "removed", card, now);
            }
            if before.values().all(|other| other.key() != card.key()) {
                self.add_swap(address, card, "installed", old, now);
            }
        }
    }

    fn add_swap(
        &mut self,
        device: PciAddress,
        card: &CardIdentity,
        outcome: &str,
        other: &CardIdentity,
        now: Timestamp,
    ) {
        let detail = other.key().map(|serial| format!("swapped with {serial}"));
        let record = self.new_record("swp", RecordKind::Swap, outcome, now);
        self.add(HistoryRecord { device: Some(device), card: Some(card.clone()), detail, ..record });
    }

    /// Notes which card the event is about, as more of that card's names are read.
    fn note_card_of(&mut self, tracked: &TrackedEvent, devices: &Devices) {
        let Some(address) = tracked.event.device else { return };
        let is_same_card = devices.get(address).is_some_and(|device| tracked.is_about(&device.info));
        let current = if is_same_card { self.state.cards.get(&address) } else { None };
        let known = self.state.event_cards.entry(tracked.event.id.clone()).or_insert_with(|| {
            current
                .cloned()
                .unwrap_or_else(|| CardIdentity { serial: tracked.event.serial.clone(), ..Default::default() })
        });
        if let Some(current) = current.filter(|current| !current.differs_from(known)) {
            *known = completed(current.clone(), known);
        }
    }

    /// Records each hold that was in force and no longer is. `ended` says who has released one.
    pub fn note_holds(&mut self, in_force: &[RequestSpec], ended: &[RequestSpec], now: Timestamp) {
        let over: Vec<_> = self.state.holds.extract_if(.., |(hold, _)| !in_force.contains(hold)).collect();
        for (hold, started_at) in over {
            let has_expired = hold.has_ended(now);
            let release =
                ended.iter().rfind(|other| other.expires_at >= Some(started_at) && other.comment == hold.comment);
            let released_by = if has_expired { None } else { release.and_then(|other| other.released_by.clone()) };
            let mut users: Vec<_> = hold.requested_by.into_iter().chain(released_by).collect();
            users.dedup();
            let (outcome, end) =
                if has_expired { ("expired", hold.expires_at.unwrap_or(now)) } else { ("released", now) };
            let detail = hold.comment.map(|comment| printable(&comment, 200));
            self.add(HistoryRecord {
                users,
                detail,
                started_at,
                ..self.new_record("hld", RecordKind::Hold, outcome, end)
            });
        }
        for hold in in_force {
            if self.state.holds.iter().all(|(known, _)| known != hold) {
                self.state.holds.push((hold.clone(), now));
            }
        }
    }
}

//! Carries out `rma` requests: marks a card as awaiting its part, and puts its evidence into the history, from which the
//! `defib` command makes the vendor's bundle.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress,
    resources::{EventReason, HistoryRecord, Order, RecordKind, RecoveryEvent},
    socket::Refusal,
    text::printable,
};
use jiff::Timestamp;

use crate::{
    attempt::OrderAnswer,
    background::{Job, Report},
    detect::{Fault, Remedy},
    events::EventChange,
    evidence::{Capture, without_processes},
    node_state::NodeState,
    state::TrackedEvent,
};

/// A driver may never answer for a faulty card. The return then goes ahead with the evidence that there is.
const CAPTURE_LIMIT: Duration = Duration::from_secs(90);

/// The returns whose card is being read.
#[derive(Default)]
pub struct Returns(Vec<PendingReturn>);

struct PendingReturn {
    order: Order,
    record: HistoryRecord,
    job: Job<Capture>,
    /// On the host's steady clock.
    deadline: Duration,
}

impl Returns {
    /// Marks the card at once. The order is answered when the card has been read.
    pub fn start(
        &mut self,
        node: &mut NodeState,
        address: PciAddress,
        order: &Order,
        now: Timestamp,
    ) -> Result<(), String> {
        if self.0.iter().any(|pending| pending.order.name == order.name) {
            return Ok(());
        }
        let device =
            node.devices.get(address).ok_or_else(|| Refusal::no_such_device(address).to_string())?.info.clone();
        let ticket = printable(order.request.ticket.as_deref().unwrap_or_default(), 128);
        if ticket.is_empty() {
            return Err("name the vendor's ticket, with --ticket".into());
        }
        // The vendor's tool would be in the repair's way.
        if let Some(record) = &node.repair {
            return Err(format!("the repair of {} is running on this host; wait for it to end", record.event_id));
        }
        if node.events.open_for(address).is_some_and(|tracked| !tracked.is_about(&device)) {
            return Err(format!("another card has taken the place of the one that failed at {address}"));
        }
        let tracked = mark(node, address, &ticket, order, now).ok_or("no event could be raised")?;
        let card = node.recorder.card_of(&tracked).cloned().or(node.devices.names(address)).unwrap_or_default();

        let mut evidence = BTreeMap::from([("event.log".into(), signs_of(&tracked.event))]);
        if let Some(capture) = Capture::load(&node.setup.evidence_folder, address, &card) {
            add_capture(&mut evidence, "before-reset", capture);
        }
        let record = HistoryRecord {
            device: Some(address),
            card: Some(card.clone()),
            detail: Some(ticket),
            users: order.request.requested_by.iter().map(|name| printable(name, 100)).collect(),
            evidence,
            ..node.recorder.new_record("rma", RecordKind::Return, "awaiting-part", now)
        };
        let host = node.setup.host.clone();
        let job =
            node.setup.background.start("evidence", move |_| Capture::take(&*host, &device, card, tracked.event.id));
        let job = job.map_err(|error| format!("cannot start a thread: {error}"))?;
        self.0.push(PendingReturn { order: order.clone(), record, job, deadline: node.clock() + CAPTURE_LIMIT });
        Ok(())
    }

    pub fn receive(&mut self, node: &mut NodeState, report: &mut Report) -> Option<OrderAnswer> {
        let (index, capture) =
            self.0.iter().enumerate().find_map(|(index, pending)| Some((index, pending.job.open(report)?)))?;
        let mut pending = self.0.remove(index);
        add_capture(&mut pending.record.evidence, "at-return", capture);
        Some(finish(node, pending))
    }

    /// Ends the returns whose card has not answered in time.
    pub fn tick(&mut self, node: &mut NodeState) -> Vec<OrderAnswer> {
        let clock = node.clock();
        self.0.extract_if(.., |pending| clock >= pending.deadline).map(|pending| finish(node, pending)).collect()
    }
}

/// Gives the card's event the ticket, and raises an event if the card has none.
fn mark(
    node: &mut NodeState,
    address: PciAddress,
    ticket: &str,
    order: &Order,
    now: Timestamp,
) -> Option<TrackedEvent> {
    if node.events.open_for(address).is_none() {
        node.events.add(TrackedEvent::open(&node.setup.node_name, Some(address), EventReason::Reported, now));
    }
    // As a fault, the event no longer ends when its findings clear or its rollout stops.
    let fault = Fault { reason: EventReason::Reported, remedy: Remedy::Reset, text: "it is being returned".into() };
    let message = &format!("marked for return under ticket {ticket}{}", order.request.attribution());
    for change in [
        EventChange::Worsen(&fault),
        EventChange::AwaitPart(ticket),
        EventChange::AddEvidence { source: "request", message },
        EventChange::NoteRequester(order.request.requested_by.as_deref()),
    ] {
        node.events.apply(address, change, now);
    }
    node.events.open_for(address).cloned()
}

/// What the agent has seen and tried under the event. A request's words and the agent's notes may name people.
fn signs_of(event: &RecoveryEvent) -> String {
    let mut text = format!("{:.0} {} was raised: {}\n", event.detected_at, event.id, event.reason);
    for sign in event.evidence.iter().filter(|sign| !["request", "agent"].contains(&sign.source.as_str())) {
        text += &format!("{:.0} {}: {} ({} times)\n", sign.time, sign.source, sign.message, sign.count);
    }
    for attempt in event.attempts.iter().filter(|attempt| attempt.touched_hardware) {
        let result = attempt.result.map(|result| result.describe(attempt.reason)).unwrap_or_default();
        text += &format!("{:.0} {} was tried, and {result}\n", attempt.started_at, attempt.r#type);
    }
    without_processes(&text)
}

fn add_capture(evidence: &mut BTreeMap<String, String>, folder: &str, capture: Capture) {
    evidence.insert(format!("{folder}/captured.txt"), format!("at {:.0}, under {}\n", capture.time, capture.event_id));
    evidence.extend(capture.files.into_iter().map(|(name, text)| (format!("{folder}/{name}"), text)));
}

fn finish(node: &mut NodeState, PendingReturn { order, record, .. }: PendingReturn) -> OrderAnswer {
    let event = record.device.and_then(|address| node.events.open_for(address)).map(|tracked| tracked.event.id.clone());
    // The command finds the record by the id in this message.
    let message = format!("the card stays fenced until a new one is verified; its evidence is in record {}", record.id);
    node.recorder.add(record);
    (order, Ok((message, event)))
}

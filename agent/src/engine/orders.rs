//! Carries out `repair`, `dismiss` and `replaced` requests, each once.

use defib_common::{PciAddress, resources::*};
use jiff::Timestamp;

use super::Engine;
use crate::{detect::Depth, events::TrackedEvent};

/// Absent while the order is still being carried out.
type Answer = Option<Result<(String, Option<EventId>), String>>;

impl Engine {
    /// An order is carried out once, so its result is kept for as long as the order stands.
    pub fn forget_past_orders(&mut self, orders: &[Order]) {
        self.state.order_results.retain(|result| orders.iter().any(|order| order.name == result.name));
    }

    /// Returns whether any order was dealt with.
    pub(super) fn handle_orders(&mut self, orders: &[Order], now: Timestamp) -> bool {
        let mut has_handled = false;
        for order in orders {
            if self.state.order_results.iter().any(|result| result.name == order.name) {
                continue;
            }
            let request = &order.request;
            let answer = match (request.action, request.device, &request.event_id) {
                // It is the gate that holds.
                (RequestAction::Hold, ..) => None,
                _ if !request.applies(&self.setup.node_name, now) => {
                    Some(Err("it has expired, or is for another node".into()))
                }
                (RequestAction::Repair, Some(address), _) => Some(self.raise_requested(address, request, now)),
                (RequestAction::Dismiss, _, Some(id)) => self.dismiss_requested(id, request, now),
                (RequestAction::Replaced, Some(address), _) => self.check_replacement(address, order).err().map(Err),
                (RequestAction::Inject, Some(address), _) => Some(self.inject(address, request, now)),
                _ => Some(Err("this version of the agent does not understand it".into())),
            };
            if let Some(answer) = answer {
                self.answer(order, answer);
                has_handled = true;
            }
        }
        has_handled
    }

    pub(super) fn answer(&mut self, order: &Order, answer: Result<(String, Option<EventId>), String>) {
        let done = answer.is_ok();
        let (message, event_id) = answer.unwrap_or_else(|why| (why, None));
        tracing::info!("{} request{}: {message}", order.request.action, attribution(&order.request));
        self.state.order_results.push(OrderResult { name: order.name.clone(), done, message, event_id });
    }

    fn raise_requested(
        &mut self,
        address: PciAddress,
        request: &RequestSpec,
        now: Timestamp,
    ) -> Result<(String, Option<EventId>), String> {
        if !self.state.devices.contains_key(&address) {
            return Err(unmanaged(address));
        }
        if let Some(TrackedEvent { event, .. }) = self.state.open_event(address) {
            return Ok((format!("{address} has an open event already, {}", event.id), Some(event.id.clone())));
        }
        let mut tracked = TrackedEvent::open(&self.setup.node_name, Some(address), EventReason::Requested, now);
        tracked.requested = request.recovery_type;
        tracked.add_evidence("request", &format!("repair requested{}", attribution(request)), now);
        let id = tracked.event.id.clone();
        self.state.events.push(tracked);
        // A fault that was dismissed is what the repair must now cure.
        self.state.devices.entry(address).and_modify(|device| (device.dismissed, device.recheck) = (None, false));
        self.monitors.entry(address).and_modify(|monitor| monitor.fault = None);
        self.probe(address, Depth::Thorough, now);
        self.options_are_stale = true;
        Ok((format!("raised {id} for {address}"), Some(id)))
    }

    fn inject(
        &mut self,
        address: PciAddress,
        request: &RequestSpec,
        now: Timestamp,
    ) -> Result<(String, Option<EventId>), String> {
        let real = "this agent looks after real hardware; faults can be injected only into a simulated host";
        let fault = request.fault.as_deref().unwrap_or_default();
        self.setup.simulator.as_ref().ok_or(real)?.inject(address, clap::ValueEnum::from_str(fault, true)?)?;
        // So that the caller's next command sees what came of it.
        self.catch_up(now);
        Ok((format!("injected {fault} into {address}"), None))
    }

    fn dismiss_requested(&mut self, id: &EventId, request: &RequestSpec, now: Timestamp) -> Answer {
        let cause = StateReason::Dismissed.because(format!("dismissed{}", attribution(request)));
        let dismissed = Some(Ok((format!("dismissed {id}"), Some(id.clone()))));
        let Some(tracked) = self.state.events.iter().find(|tracked| tracked.event.id == *id) else {
            return Some(Err(format!("there is no event {id}")));
        };
        if tracked.event.state_reason == StateReason::Dismissed {
            return dismissed;
        }
        if !tracked.is_open() {
            return Some(Err(format!("{id} is over already: it {}", tracked.event.state.as_predicate())));
        }
        let record = self.state.repair.as_ref().filter(|record| record.event_id == *id);
        // The journal still has an earlier step, from which a restarted agent would reset a card that is back in use.
        if record.is_some() && self.unsaved_outcome.is_some() && !request.force {
            return Some(Err(format!("the result of {id} cannot be saved; mend the state folder's disk first")));
        }
        if let (Some(record), Some(worker)) = (record, &mut self.worker) {
            match (worker.is_overdue, record.progress.committed) {
                (true, _) if request.force => {}
                (true, _) => {
                    return Some(Err(format!(
                        "the repair of {id} is overdue; wait for a flash to end, reboot if the kernel is stuck, or dismiss it with --force"
                    )));
                }
                (false, true) => {
                    return Some(Err(format!(
                        "{id} is being reset or flashed, which cannot be stopped half way; wait for it to end"
                    )));
                }
                (false, false) => {
                    worker.dismissal = Some(cause);
                    return None;
                }
            }
        }
        self.dismiss(id, cause, now);
        dismissed
    }

    pub(super) fn dismiss(&mut self, id: &EventId, cause: Cause, now: Timestamp) {
        let Some(tracked) = self.state.event_mut(id) else { return };
        if let Some((id, node_work)) = tracked.event.rollout_id().zip(tracked.node_work.clone()) {
            let (run, retry, declined) = (node_work.run, node_work.retry, Some(cause.message.clone()));
            self.state.declined.push(AssignmentReport { id, run, retry, declined, ..AssignmentReport::default() });
        }
        let Some(tracked) = self.state.event_mut(id) else { return };
        tracked.cancel(cause, now);
        let (Some(address), reason) = (tracked.event.device, tracked.event.reason) else { return };
        let seen = self.monitors.get(&address).and_then(|monitor| monitor.fault.as_ref()).map(|fault| fault.reason);
        match self.state.devices.get_mut(&address) {
            Some(device) if device.info.present => {
                device.dismissed = Some(seen.unwrap_or(reason));
                self.probe(address, Depth::Thorough, now);
            }
            _ => _ = self.state.devices.remove(&address),
        }
        self.survey(now);
    }

    fn check_replacement(&mut self, address: PciAddress, order: &Order) -> Result<(), String> {
        // The order is offered again until it is answered, so it may wait here for a check that is running.
        if self.is_being_checked(address) {
            return Ok(());
        }
        let device = self.state.devices.get(&address).ok_or_else(|| unmanaged(address))?;
        if self.state.repair.as_ref().is_some_and(|record| record.scope.affected.contains(&address)) {
            return Err(format!("{address} is under repair; wait for that to end"));
        }
        if !device.info.present {
            return Err(format!("there is no card at {address}; if it is gone for good, dismiss its event"));
        }
        // Where the cards share a serial number, the identity is the address, and this does not match.
        let tracked =
            self.state.open_event(address).filter(|tracked| tracked.event.serial == Some(self.state.identity(address)));
        if let Some(TrackedEvent { event, .. }) = tracked {
            return Err(format!(
                "the card at {address} has the serial number of the one that failed; repair it, or dismiss {}",
                event.id
            ));
        }
        self.start_check(address, Some(order.clone()))
    }
}

fn unmanaged(address: PciAddress) -> String {
    defib_common::socket::Refusal::no_such_device(address).to_string()
}

pub(super) fn attribution(request: &RequestSpec) -> String {
    let by = request.requested_by.as_ref().map(|who| format!(" by {who}")).unwrap_or_default();
    let why = request.comment.as_ref().map(|comment| format!(" ({comment})")).unwrap_or_default();
    defib_common::text::printable(&format!(".{by}{why}"), 400)[1..].to_owned()
}

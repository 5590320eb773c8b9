//! Carries out `repair`, `fault`, `dismiss`, `replaced`, `test`, `rma` and `inject` requests, each once.

use defib_common::{
    PciAddress,
    resources::{Cause, EventId, EventReason, Order, OrderResult, RequestAction, RequestSpec, StateReason},
    socket::Refusal,
    text::printable,
};
use jiff::Timestamp;

use crate::{
    attempt::{Attempts, BackgroundTests, Checks, Dismissal, OrderAnswer},
    detect::{Depth, FaultDetector},
    events::EventChange,
    node_state::NodeState,
    returns::Returns,
    state::{State, TrackedEvent},
    work::Kinds,
};

/// A message, with the event that it is about; or why the order was refused.
type Answer = Result<(String, Option<EventId>), String>;

/// The answers to the orders that the gate still lists. An order that has an answer is not carried out again.
pub struct OrderResults(Vec<OrderResult>);

impl OrderResults {
    pub fn load(state: &State) -> Self {
        Self(state.order_results.clone())
    }

    pub fn all(&self) -> Vec<OrderResult> {
        self.0.clone()
    }

    pub fn has_answered(&self, order: &Order) -> bool {
        self.0.iter().any(|result| result.name == order.name)
    }

    pub fn keep_only(&mut self, orders: &[Order]) {
        self.0.retain(|result| orders.iter().any(|order| order.name == result.name));
    }

    pub fn add(&mut self, answers: impl IntoIterator<Item = OrderAnswer>) {
        for (order, answer) in answers {
            let done = answer.is_ok();
            let (message, event_id) = answer.unwrap_or_else(|why| (why, None));
            tracing::info!("{} request{}: {message}", order.request.action, order.request.attribution());
            self.0.push(OrderResult { name: order.name, done, message, event_id });
        }
    }
}

/// Borrows the parts of the engine that an order can change.
pub struct OrderHandler<'a> {
    pub node: &'a mut NodeState,
    pub detector: &'a mut FaultDetector,
    pub attempts: &'a mut Attempts,
    pub checks: &'a mut Checks,
    pub tests: &'a mut BackgroundTests,
    pub returns: &'a mut Returns,
    pub kinds: &'a mut Kinds,
    pub now: Timestamp,
}

impl OrderHandler<'_> {
    /// Returns `None` while the order is still being carried out. The gate lists the order until it is answered.
    pub fn handle(&mut self, order: &Order) -> Option<Answer> {
        let request = &order.request;
        match (request.action, request.device, &request.event_id) {
            // The gate enforces holds, so the agent has nothing to do or answer.
            (RequestAction::Hold, ..) => None,
            _ if !request.applies(&self.node.setup.node_name, self.now) => {
                Some(Err("it has expired, or is for another node".into()))
            }
            (RequestAction::Repair, Some(address), _) => Some(self.raise_event(address, request)),
            (RequestAction::Fault, Some(address), _) => Some(self.report_fault(address, request)),
            (RequestAction::Dismiss, _, Some(id)) => self.request_dismissal(id, request),
            (RequestAction::Replaced, Some(address), _) => match self.check_replacement(address, order) {
                // The check answers the order when it ends.
                Ok(()) => None,
                Err(why) => Some(Err(why)),
            },
            (RequestAction::Test, Some(address), _) => {
                let answer = self.tests.request(self.node, self.detector, self.checks, address, request)?;
                Some(answer.map(|message| (message, None)))
            }
            (RequestAction::Rma, Some(address), _) => match self.returns.start(self.node, address, order, self.now) {
                // A check that began before the card had its ticket would release it.
                Ok(()) => {
                    self.checks.abandon(self.node, self.detector, address);
                    None
                }
                Err(why) => Some(Err(why)),
            },
            (RequestAction::Inject, Some(address), _) => Some(self.inject(address, request)),
            _ => Some(Err("this version of the agent does not understand it".into())),
        }
    }

    fn raise_event(&mut self, address: PciAddress, request: &RequestSpec) -> Answer {
        if !self.node.devices.contains(address) {
            return Err(Refusal::no_such_device(address).to_string());
        }
        if let Some(TrackedEvent { event, .. }) = self.node.events.open_for(address) {
            return Ok((format!("{address} has an open event already, {}", event.id), Some(event.id.clone())));
        }
        let mut tracked =
            TrackedEvent::open(&self.node.setup.node_name, Some(address), EventReason::Requested, self.now);
        tracked.requested = request.recovery_type;
        tracked.add_evidence("request", &format!("repair requested{}", request.attribution()), self.now);
        let id = tracked.event.id.clone();
        self.node.events.add(tracked);
        self.note_requester(&id, request);
        self.node.devices.clear_recheck(address);
        // A fault that was dismissed is what the repair must now cure.
        self.node.devices.set_dismissed(address, None);
        self.detector.probe_afresh(self.node, address, self.now);
        Ok((format!("raised {id} for {address}"), Some(id)))
    }

    fn report_fault(&mut self, address: PciAddress, request: &RequestSpec) -> Answer {
        if !self.node.devices.contains(address) {
            return Err(Refusal::no_such_device(address).to_string());
        }
        let reason = printable(request.reason.as_deref().unwrap_or_default(), 300);
        let text = format!("reported{}: {reason}", request.attribution());
        let id = FaultDetector::report_fault(self.node, address, text, self.now)?;
        self.note_requester(&id, request);
        Ok((format!("recorded the fault of {address} in {id}"), Some(id)))
    }

    fn note_requester(&mut self, id: &EventId, request: &RequestSpec) {
        self.node.events.apply(id, EventChange::NoteRequester(request.requested_by.as_deref()), self.now);
    }

    fn inject(&mut self, address: PciAddress, request: &RequestSpec) -> Answer {
        let refusal = "this agent looks after real hardware; faults can be injected only into a simulated host";
        let inject = self.node.setup.fault_injector.as_ref().ok_or(refusal)?;
        let fault = request.fault.as_deref().unwrap_or_default();
        inject(address, fault)?;
        // Read the fault's kernel messages now, so that the caller's next command sees their effect.
        self.detector.catch_up(self.node, self.now);
        Ok((format!("injected {fault} into {address}"), None))
    }

    fn request_dismissal(&mut self, id: &EventId, request: &RequestSpec) -> Option<Answer> {
        let Some(tracked) = self.node.events.get(id) else { return Some(Err(format!("there is no event {id}"))) };
        if tracked.event.state_reason != StateReason::Dismissed {
            if !tracked.is_open() {
                return Some(Err(format!("{id} is over already: it {}", tracked.event.state.as_predicate())));
            }
            let cause = StateReason::Dismissed.because(format!("dismissed{}", request.attribution()));
            let dismissal = self.attempts.request_dismissal(self.node, id, &cause, request.force);
            if !matches!(dismissal, Dismissal::Refused(_)) {
                self.note_requester(id, request);
            }
            match dismissal {
                Dismissal::Now => self.dismiss(id, cause),
                Dismissal::OnceStopped => return None,
                Dismissal::Refused(why) => return Some(Err(why)),
            }
        }
        Some(Ok((format!("dismissed {id}"), Some(id.clone()))))
    }

    /// Cancels the event. A card that is present keeps its fault, as dismissed. A card that has gone is forgotten.
    pub fn dismiss(&mut self, id: &EventId, cause: Cause) {
        let Some(tracked) = self.node.events.get(id) else { return };
        self.kinds.note_dismissal(tracked, &cause);
        self.detector.dismiss_findings(self.node, tracked);
        let (device, reason) = (tracked.event.device, tracked.event.reason);
        self.node.events.apply(id, EventChange::Cancel(cause), self.now);
        let Some(address) = device else { return };
        if self.node.devices.get(address).is_some_and(|device| device.info.present) {
            let reason = self.detector.probed_fault(address).map_or(reason, |fault| fault.reason);
            self.node.devices.set_dismissed(address, Some(reason));
            self.detector.probe(self.node, address, Depth::Thorough, self.now);
        } else {
            self.node.devices.remove(address);
            // The faults that would fail its check are forgotten with the card.
            self.checks.abandon(self.node, self.detector, address);
        }
        self.detector.survey(self.node, self.now);
    }

    /// Starts the check that will answer a `replaced` order, once no other check of the card is running.
    fn check_replacement(&mut self, address: PciAddress, order: &Order) -> Result<(), String> {
        let device = self.node.devices.get(address).ok_or_else(|| Refusal::no_such_device(address).to_string())?;
        if self.checks.is_running(address) {
            return Ok(());
        }
        if self.node.is_under_repair(address) {
            return Err(format!("{address} is under repair; wait for that to end"));
        }
        if !device.info.present {
            return Err(format!("there is no card at {address}; if it is gone for good, dismiss its event"));
        }
        // Where cards share a serial number, a card's identity is its address, which never equals the event's serial.
        if let Some(TrackedEvent { event, .. }) = self.node.events.open_for(address)
            && event.serial == Some(self.node.devices.identity(address))
        {
            let id = &event.id;
            return Err(format!(
                "the card at {address} has the serial number of the one that failed; repair it, or dismiss {id}"
            ));
        }
        self.checks.start(self.node, self.detector, address, Some(order.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        simulator::{Injection, Platform},
        test_node::TestNode,
        work,
    };

    #[test]
    fn a_check_does_not_outlive_the_dismissal_of_a_card_that_has_gone() {
        let mut test = TestNode::new(Platform::Intel);
        let card = test.gpu(0);
        let now = Timestamp::now();
        let attempts = &mut Attempts::new(work::run_attempt);
        let checks = &mut Checks::new(false);
        checks.start(&mut test.node, &mut test.detector, card, None).unwrap();
        test.inject(card, Injection::Vanished);
        let id = test.only_open_event().event.id.clone();
        let TestNode { node, detector, kinds, .. } = &mut test;
        let (tests, returns) = (&mut Default::default(), &mut Default::default());
        OrderHandler { node, detector, attempts, checks, tests, returns, kinds, now }
            .dismiss(&id, StateReason::Dismissed.because(""));
        assert!(!checks.is_running(card));
    }
}

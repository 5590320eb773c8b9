//! Starts and supervises the checks of cards that something other than defib may have cured, so that defib neither
//! resets a working card nor keeps it out of service. `check.rs` has the check itself.

use std::{collections::BTreeMap, time::Duration};

use defib_common::{
    PciAddress,
    resources::{EventId, Order, StateReason},
};
use jiff::Timestamp;

use super::check::{Check, CheckResult};
use crate::{
    background::{Job, Report},
    detect::FaultDetector,
    events::EventChange,
    load_test::{KernelLog, TestRun, judge_release},
    node_state::NodeState,
    pci::Baseline,
    state::TrackedEvent,
    vendor::DRIVER_START_LIMIT,
};

/// The running checks, at most one for each card. A vendor's runtime opens every card of the host, so one load would take
/// another for work, and would be in a repair's way. A check with tests therefore runs beside neither.
pub struct Checks {
    running: BTreeMap<PciAddress, RunningCheck>,
    /// Whether this agent is the first since the host booted.
    is_first_of_boot: bool,
}

struct RunningCheck {
    job: Job<CheckResult>,
    /// When the check is overdue, on the host's steady clock.
    deadline: Duration,
    /// `Listener::overruns` when the check began.
    overruns: Result<u64, String>,
    /// Whether a test that could not run keeps the card from being released.
    are_tests_required: bool,
    has_tests: bool,
    /// The `replaced` order that asked for the check, if any did.
    order: Option<Order>,
}

/// A `replaced` order and its answer: a message and the event that was closed, or why the card does not work.
pub type OrderAnswer = (Order, Result<(String, Option<EventId>), String>);

impl Checks {
    pub fn new(is_first_of_boot: bool) -> Self {
        Self { running: BTreeMap::new(), is_first_of_boot }
    }

    pub fn is_running(&self, address: PciAddress) -> bool {
        self.running.contains_key(&address)
    }

    /// Whether a check of the card is running, or is due.
    pub fn is_pending(&self, node: &NodeState, address: PciAddress) -> bool {
        self.is_running(address) || is_due(node, address)
    }

    /// The card whose running check puts it under load.
    pub fn card_under_test(&self) -> Option<PciAddress> {
        self.running.iter().find(|(_, check)| check.has_tests).map(|(address, _)| *address)
    }

    /// Drops the card's check, whose result would be out of date. Another starts if one is still called for, unless
    /// the card has had a fault during this one.
    pub fn abandon(&mut self, node: &mut NodeState, detector: &mut FaultDetector, address: PciAddress) {
        if self.running.remove(&address).is_some() && detector.take_first_fault(address).is_none() {
            node.devices.request_recheck(address);
        }
        if let Some(tests) = node.devices.tests_mut(address) {
            tests.is_under_check = false;
        }
    }

    /// Stops the check that has tests, for a repair that is about to begin. It starts again after the repair.
    pub fn postpone_tests(&mut self, node: &mut NodeState, detector: &mut FaultDetector) {
        if let Some(address) = self.card_under_test() {
            self.abandon(node, detector, address);
        }
    }

    /// Starts the checks that are due, and fails those that are overdue.
    pub fn tick(&mut self, node: &mut NodeState, detector: &mut FaultDetector, now: Timestamp) -> Vec<OrderAnswer> {
        self.running.retain(|address, _| node.devices.contains(*address));
        let mut answers = Vec::new();
        // The card's plan says which tests it must pass.
        let may_start = !node.spec.is_awaiting_first_spec;
        for address in node.devices.addresses() {
            if let Some(check) = self.running.get(&address) {
                if node.clock() >= check.deadline {
                    let timed_out = CheckResult {
                        at_rest: Err("the check did not finish in time".into()),
                        tests: TestRun::default(),
                    };
                    if let Some(answer) = self.end(node, detector, address, timed_out, now) {
                        answers.push(answer);
                    }
                }
            } else if may_start
                && !node.is_under_repair(address)
                && !detector.is_recovering(address)
                && is_due(node, address)
                && let Err(why) = self.start(node, detector, address, None)
            {
                tracing::warn!(device = %address, "{why}");
            }
        }
        answers
    }

    /// Starts a check of the card on a thread of its own, unless it must wait for another's tests or for a repair.
    pub fn start(
        &mut self,
        node: &mut NodeState,
        detector: &mut FaultDetector,
        address: PciAddress,
        order: Option<Order>,
    ) -> Result<(), String> {
        let Some(device) = node.devices.get(address) else { return Ok(()) };
        // A new card need not be like the old one, but the slot's lanes are the same.
        let causes = node.events.open_for(address).map(TrackedEvent::causes).unwrap_or_default();
        let baseline = match order {
            Some(_) => Baseline { nodes: Vec::new(), largest_bar: None, ..device.baseline_after(true, causes) },
            None => device.baseline_after(true, causes),
        };
        let tracked = node.events.open_for(address);
        let mut policy = node.policy_or_default(address);
        if node.setup.dry_run {
            policy.tests = None;
        } else if let Some(tracked) = tracked {
            policy = tracked.with_failed_tests(policy);
        }
        let are_tests_required = policy.tests.as_ref().is_some_and(|tests| tests.required);
        let returned = tracked.filter(|tracked| tracked.event.ticket.is_some());
        let check = Check {
            device: device.info.clone(),
            baseline,
            // Partitions are for whoever restarted or replaced the card to set up.
            gpu_states: node
                .devices
                .gpu_states()
                .iter()
                .map(|(gpu, state)| (*gpu, state.without_partitions()))
                .collect(),
            after_boot: self.is_first_of_boot && node.clock() < DRIVER_START_LIMIT,
            policy,
            event: tracked.map(|tracked| tracked.event.clone()),
            returned: returned.and_then(|tracked| node.recorder.card_of(tracked)).cloned(),
        };
        let has_tests = !check.test_kinds().is_empty();
        if has_tests && (self.card_under_test().is_some() || node.repair.is_some()) {
            return Ok(());
        }
        node.devices.clear_recheck(address);
        if let Some(tests) = node.devices.tests_mut(address) {
            tests.is_under_check = has_tests;
            tests.must_not_repeat_check = false;
        }
        let deadline = node.clock() + check.limit();
        let host = node.setup.host.clone();
        let hooks = node.setup.hooks.clone();
        let job = node.setup.background.start("check", move |outbox| check.run(&*host, &hooks, outbox.cancel_flag()));
        let job = job.map_err(|error| format!("cannot start a thread: {error}"))?;
        // Only a fault from here on counts against the card.
        detector.take_first_fault(address);
        self.running.insert(
            address,
            RunningCheck {
                job,
                deadline,
                overruns: detector.listener().overruns(),
                are_tests_required,
                has_tests,
                order,
            },
        );
        Ok(())
    }

    /// Ends the check that sent `report`, if a running check did. Returns an answer if an order asked for that check.
    pub fn receive(
        &mut self,
        node: &mut NodeState,
        detector: &mut FaultDetector,
        report: &mut Report,
        now: Timestamp,
    ) -> Option<OrderAnswer> {
        self.running.retain(|address, _| node.devices.contains(*address));
        let (address, result) =
            self.running.iter().find_map(|(address, check)| Some((*address, check.job.open(report)?)))?;
        self.end(node, detector, address, result, now)
    }

    /// Closes the card's event if the check has passed, and otherwise adds the error to the event's evidence.
    fn end(
        &mut self,
        node: &mut NodeState,
        detector: &mut FaultDetector,
        address: PciAddress,
        CheckResult { at_rest, mut tests }: CheckResult,
        now: Timestamp,
    ) -> Option<OrderAnswer> {
        let RunningCheck { order, overruns, are_tests_required, has_tests, deadline, .. } =
            self.running.remove(&address)?;
        if let Some(state) = node.devices.tests_mut(address) {
            state.is_under_check = false;
            // The slot's earlier figures may be of another card, which had no serial number to show it.
            if order.is_some() {
                state.latest_figures = None;
                state.earlier_figures.clear();
            }
        }
        let fault = detector.take_first_fault(address);
        let overruns_now = detector.listener().overruns();
        let is_recovering = detector.is_recovering(address);
        // The absence of a fault proves nothing if kernel messages may have been missed, or a recovery has yet to end.
        let is_inconclusive = fault.is_none() && (is_recovering || (overruns.is_ok() && overruns_now != overruns));
        // A load test may be what caused the recovery or the flood, and would cause it again at each check.
        let may_have_loaded_card = tests.has_loaded_card || (has_tests && node.clock() >= deadline);
        if is_inconclusive && !may_have_loaded_card {
            node.devices.request_recheck(address);
        }
        let at_rest = if is_recovering {
            Err("the driver or the kernel is recovering the card".into())
        } else if order.is_none() && node.events.open_for(address).is_some() && !can_close_event(node, address) {
            Err("its event has changed meanwhile, and no check can close it now".into())
        } else {
            at_rest
        };
        let kernel_log = KernelLog::judge(fault, &overruns, &overruns_now);
        kernel_log.apply_to(&mut tests);
        let tests: Vec<_> = tests.results.into_iter().map(|result| (address, result)).collect();
        let result = match (kernel_log, at_rest) {
            (KernelLog::Fault(error), _) | (_, Err(error)) | (KernelLog::Inconclusive(error), _) => Err(error),
            (KernelLog::Quiet, Ok(evidence)) => {
                judge_release(evidence, &tests, are_tests_required).map_err(|cause| cause.message)
            }
        };
        detector.record_tests(node, &tests, &[], now);
        let id = node.events.open_for(address).map(|tracked| tracked.event.id.clone());
        match &result {
            Ok(evidence) => {
                close_event(node, address, evidence, order.as_ref(), now);
                detector.forget_findings(address);
            }
            Err(error) => {
                let message = &format!("checked again, and still not well: {error}");
                node.events.apply(address, EventChange::AddEvidence { source: "agent", message }, now);
            }
        }
        if order.is_some() && result.is_ok() {
            node.events.forget_repairs(&address.to_string());
            node.events.forget_repairs(&node.devices.identity(address));
            node.devices.set_widest_link(address, None);
            detector.forget_card(address);
        }
        detector.survey(node, now);
        let answer = match result {
            Ok(evidence) => Ok((format!("the card at {address} works: {evidence}"), id)),
            Err(error) => Err(format!("the card at {address} does not work: {error}")),
        };
        Some((order?, answer))
    }
}

/// Whether the card should be checked now.
fn is_due(node: &NodeState, address: PciAddress) -> bool {
    let is_asked_for = node.devices.get(address).is_some_and(|device| device.recheck && device.info.present);
    is_asked_for && can_close_event(node, address) && !node.is_taken_down(address)
}

/// Whether the card has an event that a passed check would end. An event without a fault is not such: someone who asked
/// for a repair of a working card still wants it.
fn can_close_event(node: &NodeState, address: PciAddress) -> bool {
    let (Some(device), Some(tracked)) = (node.devices.get(address), node.events.open_for(address)) else {
        return false;
    };
    // A card that works is no proof that its firmware update succeeded.
    let can_clear = tracked.event.ordered_by().is_none()
        && tracked.event.ticket.is_none()
        && FaultDetector::can_check_clear(node, tracked);
    tracked.needs_proof() && (can_clear || !tracked.is_about(&device.info))
}

/// Ends the event of a card that has passed its check.
fn close_event(node: &mut NodeState, address: PciAddress, evidence: &str, order: Option<&Order>, now: Timestamp) {
    let (Some(tracked), Some(device)) = (node.events.open_for(address), node.devices.get(address)) else { return };
    let is_swapped = !tracked.is_about(&device.info);
    let swap = if is_swapped { format!(" ({})", tracked.describe_swap(&device.info)) } else { String::new() };
    let cause = match order {
        Some(order) => {
            StateReason::Replaced.because(format!("replaced{}{swap}: {evidence}", order.request.attribution()))
        }
        None if is_swapped => {
            StateReason::Replaced.because(format!("another card has taken its place{swap}: {evidence}"))
        }
        None => StateReason::Recovered.because(format!("it works again without a repair by defib: {evidence}")),
    };
    let requester = order.and_then(|order| order.request.requested_by.as_deref());
    node.events.apply(address, EventChange::NoteRequester(requester), now);
    node.events.apply(address, EventChange::Cancel(cause), now);
}

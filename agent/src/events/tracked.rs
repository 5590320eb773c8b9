//! The rules for one event. Only `Events` calls the methods that change an event which it holds.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::{
    PciAddress,
    resources::{
        Attempt, AttemptResult, Cause, EventId, EventReason, EventState, Evidence, HealthCause, Policy, RecoveryEvent,
        RecoveryType, StateReason, TestKind, TypeChoice, Work,
    },
    text::printable,
};
use defib_signatures::{
    Fault, Remedy,
    health::{self, Finding, Part},
};
use jiff::Timestamp;

use super::choice;
use crate::{pci::DeviceInfo, state::TrackedEvent};

const MAX_EVIDENCE: usize = 24;
/// The first signs of a fault say the most, so this many are kept for good and only the rest give way to newer ones.
const LASTING_EVIDENCE: usize = 16;
const MAX_ATTEMPTS: usize = 16;

/// How an attempt has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub result: AttemptResult,
    pub cause: Cause,
    pub touched_hardware: bool,
    /// The cause of the failure lies outside the card, so the plan's escalation does not follow.
    pub is_futile: bool,
}

impl Outcome {
    /// The outcome of an attempt that ended before its first step.
    pub fn untouched(result: AttemptResult, cause: Cause) -> Self {
        Self { result, cause, touched_hardware: false, is_futile: false }
    }
}

impl TrackedEvent {
    /// Makes a new event with a random id.
    pub fn open(node_name: &str, device: Option<PciAddress>, reason: EventReason, now: Timestamp) -> Self {
        let event = RecoveryEvent {
            id: EventId::from_random(fastrand::u64(..)),
            node_name: node_name.into(),
            device,
            part: None,
            serial: None,
            plan: None,
            rollout: None,
            custom_action: None,
            ticket: None,
            reason,
            xid: None,
            recovery_type: TypeChoice::default(),
            state: EventState::WaitingApproval,
            state_reason: StateReason::NeedsApproval,
            state_message: String::new(),
            step: None,
            attempts: Vec::new(),
            evidence: Vec::new(),
            options: Vec::new(),
            holders: Vec::new(),
            unproven: false,
            needs_event_approval: None,
            clears_by_itself: false,
            not_ready: None,
            approval_id: None,
            approved_by: None,
            pods_blocking_drain: Vec::new(),
            claims_blocking_reset: Vec::new(),
            detected_at: now,
            drain_started_at: None,
            finished_at: None,
            last_updated: now,
        };
        Self {
            event,
            ids: None,
            remedy: None,
            requested: None,
            manual_reason: None,
            unconfirmed: None,
            to_restore: Vec::new(),
            persistence_off: BTreeSet::new(),
            is_secondary: false,
            findings: Vec::new(),
            only_findings: false,
            first_sign: None,
            failed_tests: BTreeMap::new(),
            requesters: Vec::new(),
            node_work: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.event.state.is_open()
    }

    /// Whether the event has a fault, or its hardware was written to and has not been proven since.
    pub fn needs_proof(&self) -> bool {
        self.remedy.is_some() || self.event.unproven
    }

    /// Whether findings are all that keeps the event open, so that it ends with them.
    pub fn rests_on_findings(&self) -> bool {
        self.only_findings && !self.event.unproven
    }

    /// The causes of the event's findings, which a repair must cure.
    pub fn causes(&self) -> Vec<HealthCause> {
        self.findings.iter().map(|finding| finding.key.cause).collect()
    }

    /// `policy`, with each test that the card has failed required of it, even if the plan asks for none.
    pub fn with_failed_tests(&self, mut policy: Policy) -> Policy {
        for (&kind, &seconds) in &self.failed_tests {
            let tests = policy.tests.get_or_insert_default();
            tests.required = true;
            if kind == TestKind::Long {
                tests.long_seconds = tests.long_seconds.max(seconds);
            }
            if !tests.after_repair.contains(&kind) {
                tests.after_repair.push(kind);
            }
        }
        policy
    }

    /// Whether the event is open, and no attempt is running.
    pub fn is_idle(&self) -> bool {
        self.is_open() && self.event.running_attempt().is_none()
    }

    /// Whether `device` is still the card that the event was raised for, and so the one that an approval meant.
    pub fn is_about(&self, device: &DeviceInfo) -> bool {
        let serials = self.event.serial.as_ref().zip(device.serial.as_ref());
        self.ids.is_none_or(|ids| ids == device.function.ids) && serials.is_none_or(|(raised, found)| raised == found)
    }

    /// Names the card that the event was raised for and the one that is there now, for the record.
    pub fn describe_swap(&self, device: &DeviceInfo) -> String {
        let serial = |serial: &Option<String>| serial.clone().unwrap_or("unknown".into());
        format!("old serial {}, new serial {}", serial(&self.event.serial), serial(&device.serial))
    }

    /// Adds or counts the message. Returns whether that is worth publishing at once, which a repeat or a storm is not.
    pub fn add_evidence(&mut self, source: &str, message: &str, now: Timestamp) -> bool {
        let evidence = &mut self.event.evidence;
        let message = printable(message, 400);
        if let Some(known) = evidence.iter_mut().find(|known| known.message == message) {
            known.count = known.count.saturating_add(1);
            return false;
        }
        evidence.push(Evidence { time: now, source: source.into(), message, count: 1 });
        let overflows = evidence.len() > MAX_EVIDENCE;
        if overflows {
            evidence.remove(LASTING_EVIDENCE);
        }
        !overflows
    }

    /// Raises the event's remedy and reason to the fault's, and never lowers them. Returns whether either rose.
    pub(super) fn worsen(&mut self, fault: &Fault) -> bool {
        let before = (self.remedy, self.event.reason);
        // An event that a rollout ordered becomes a repair, whatever the rollout had in mind.
        if self.event.ordered_by().is_some() {
            self.requested = None;
            self.event.recovery_type = TypeChoice::default();
            if self.event.attempts.is_empty() {
                self.event.rollout = None;
            }
        }
        if self.first_sign.is_none() || fault.reason > self.event.reason {
            self.first_sign = Some(printable(&fault.text, 200));
            self.event.xid = xid_in(&fault.text);
        }
        self.remedy = self.remedy.max(Some(fault.remedy));
        self.event.reason = self.event.reason.max(fault.reason);
        before != (self.remedy, self.event.reason)
    }

    /// Adds the finding, or gives it its new words. A card's event calls for a reset even if no reset cures the
    /// finding, so that a person can still approve one.
    pub(super) fn add_finding(&mut self, source: &str, finding: &Finding, now: Timestamp) {
        self.findings.retain(|known| known.key != finding.key);
        self.findings.push(finding.clone());
        self.add_evidence(source, &finding.text, now);
        if self.event.device.is_some() {
            let cause = finding.key.cause;
            let remedy = health::remedy(cause).unwrap_or(Remedy::Reset);
            self.worsen(&Fault { reason: health::event_reason(cause), remedy, text: finding.text.clone() });
        }
    }

    /// The heavier of the type that the fault calls for and the type that was requested. With neither, a reset.
    pub fn suggestion(&self, policy: &Policy) -> RecoveryType {
        let choose = |remedy| choice::choose(remedy, self.ids, policy, &self.event.options);
        let for_fault = self.remedy.map(choose).map(|first| self.substitute_for(first, policy).unwrap_or(first));
        for_fault.max(self.requested).unwrap_or_else(|| choose(Remedy::Reset))
    }

    /// The type that the fault calls for, before any escalation. Absent if there is no fault.
    pub fn first_step(&self, policy: &Policy) -> Option<RecoveryType> {
        Some(choice::choose(self.remedy?, self.ids, policy, &self.event.options))
    }

    /// The reset that the fault calls for, if it is refused and a later step of the plan is suggested in its place.
    pub fn refused_first_step(&self, policy: &Policy) -> Option<RecoveryType> {
        let first = self.first_step(policy)?;
        self.substitute_for(first, policy).map(|_| first)
    }

    /// Whether the retry limit has already counted the current repair. The steps of one escalation are one repair,
    /// which is counted at the first of them that touches the hardware.
    pub fn is_in_history(&self) -> bool {
        let concluded = self.event.attempts.iter().rev().filter(|attempt| attempt.is_concluded());
        concluded.take_while(|attempt| attempt.escalates_to.is_some()).any(|attempt| attempt.touched_hardware)
    }

    /// The plan's step to suggest in place of `first`, if `first` is refused. There is none once an attempt has
    /// concluded, since that attempt's own escalation says what follows.
    fn substitute_for(&self, first: RecoveryType, policy: &Policy) -> Option<RecoveryType> {
        if self.remedy == Some(Remedy::Replace) || self.event.last_concluded_attempt().is_some() {
            return None;
        }
        choice::step_after_refusal(policy, first, &self.event.options)
    }

    /// Ends this event and returns the one that takes its place, so that no approval carries over.
    pub(super) fn supersede(&mut self, kind: RecoveryType, why: &str, now: Timestamp) -> Self {
        let successor = self.successor(kind, now);
        self.cancel(StateReason::Superseded.because(format!("{why}: see {}", successor.event.id)), now);
        successor
    }

    /// The event for a card that has taken this one's place and has failed its check. It has none of the old card's signs.
    pub fn successor_for(&self, new_card: &DeviceInfo, kind: RecoveryType, now: Timestamp) -> Self {
        let mut successor = self.successor(kind, now);
        let failed_check = self.event.evidence.iter().rfind(|evidence| evidence.source == "agent");
        successor.event.evidence =
            failed_check.map(|check| Evidence { time: now, ..check.clone() }).into_iter().collect();
        successor.first_sign = Some("it took a faulty card's place, and failed its check".into());
        successor.event.serial = new_card.serial.clone();
        successor.ids = Some(new_card.function.ids);
        successor.event.ticket = None;
        successor.event.xid = None;
        successor.to_restore.clear();
        successor.requesters.clear();
        // A report is about the old card, and no check could close an event that has one.
        successor.findings.retain(|finding| finding.key.cause != HealthCause::Reported);
        successor.only_findings &= !successor.findings.is_empty();
        successor
    }

    /// Makes this event, which is not yet published, that of the same card at another address.
    pub fn move_to(&mut self, address: PciAddress) {
        self.event.device = Some(address);
        self.to_restore.clear();
        for finding in &mut self.findings {
            finding.key.part = Part::Card(address);
        }
    }

    /// A copy of this event under a new id, with no attempts.
    fn successor(&self, kind: RecoveryType, now: Timestamp) -> Self {
        let fresh = Self::open(&self.event.node_name, self.event.device, self.event.reason, now).event;
        let event = RecoveryEvent {
            serial: self.event.serial.clone(),
            plan: self.event.plan.clone(),
            ticket: self.event.ticket.clone(),
            xid: self.event.xid,
            recovery_type: TypeChoice { r#type: Some(kind), suggested_type: Some(kind), ..self.event.recovery_type },
            evidence: self.event.evidence.clone(),
            options: self.event.options.clone(),
            unproven: self.event.unproven,
            ..fresh
        };
        let failed = self.event.last_concluded_attempt().map(|_| format!("an attempt under {} failed", self.event.id));
        Self { event, manual_reason: self.manual_reason.clone().or(failed), ..self.clone() }
    }

    pub(super) fn begin_attempt(&mut self, work: &Work, now: Timestamp) {
        let attempts = &mut self.event.attempts;
        attempts.push(Attempt {
            number: work.attempt,
            r#type: work.r#type,
            affected_devices: work.affected_devices.clone(),
            firmware_digest: work.firmware_digest.clone(),
            approval_id: work.approval_id.clone(),
            approved_by: work.approved_by.clone(),
            started_at: now,
            finished_at: None,
            touched_hardware: false,
            result: None,
            reason: None,
            message: None,
            escalates_to: None,
            will_retry: false,
        });
        if attempts.len() > MAX_ATTEMPTS {
            // The last concluded attempt is what keeps its approval spent, so one that was not concluded goes first.
            let oldest = attempts.iter().position(|attempt| attempt.result.is_some() && !attempt.is_concluded());
            attempts.remove(oldest.unwrap_or(0));
        }
    }

    /// Records the running attempt's outcome. A success closes the event, and a failure may name the next step.
    pub(super) fn end_attempt(&mut self, outcome: &Outcome, policy: &Policy, now: Timestamp) {
        // A rollout counts a drain that has timed out as a failure, and has its own way to try again.
        let will_retry = outcome.cause.reason == StateReason::DrainTimeout && self.event.ordered_by().is_none();
        let Some(attempt) = self.event.attempts.last_mut().filter(|attempt| attempt.result.is_none()) else { return };
        attempt.finished_at = Some(now);
        attempt.touched_hardware = outcome.touched_hardware;
        attempt.result = Some(outcome.result);
        attempt.will_retry = will_retry;
        attempt.reason = Some(outcome.cause.reason);
        attempt.message = Some(printable(&outcome.cause.message, 1000));

        let did_not_cure = matches!(outcome.cause.reason, StateReason::VerificationFailed | StateReason::ResetFailed);
        // Some refusals show only after the drain, such as that of a GPU which nvidia-smi cannot let go of.
        let was_refused = outcome.cause.reason == StateReason::Refused && self.remedy.is_some();
        let calls_for_escalation = (did_not_cure && outcome.touched_hardware && !outcome.is_futile) || was_refused;
        if calls_for_escalation && self.event.rollout.is_none() {
            // No reset mends firmware, but restarting the host may load what a reflash has written.
            let has_reflashed =
                self.event.attempts.iter().any(|tried| tried.r#type == RecoveryType::Reflash && tried.touched_hardware);
            let may_help = |kind: RecoveryType| match self.remedy {
                _ if kind == RecoveryType::ReplaceNode => true,
                Some(Remedy::Reflash) => has_reflashed && kind.restarts_host(),
                Some(Remedy::Replace) => false,
                _ => true,
            };
            let options: Vec<_> = self.event.options.iter().filter(|option| may_help(option.r#type)).cloned().collect();
            let next = choice::escalation(policy, &self.event.attempts, &options);
            if let Some(attempt) = self.event.attempts.last_mut() {
                attempt.escalates_to = next;
            }
        }
        self.event.unproven |= outcome.touched_hardware && self.is_open();
        self.event.step = None;
        self.event.holders.clear();
        if outcome.result == AttemptResult::Succeeded && self.is_open() {
            self.close(EventState::Succeeded, outcome.cause.clone(), now);
        }
    }

    pub(super) fn cancel(&mut self, cause: Cause, now: Timestamp) {
        self.close(EventState::Cancelled, cause, now);
    }

    fn close(&mut self, state: EventState, cause: Cause, now: Timestamp) {
        self.show(state, cause);
        self.to_restore.clear();
        let event = &mut self.event;
        event.finished_at = Some(now);
        event.unproven = false;
        event.step = None;
        event.needs_event_approval = None;
        event.clears_by_itself = false;
        event.not_ready = None;
        event.holders.clear();
    }

    pub(super) fn show(&mut self, state: EventState, cause: Cause) {
        self.event.state = state;
        self.event.state_reason = cause.reason;
        self.event.state_message = printable(&cause.message, 1200);
    }
}

/// The number in a message such as `NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen off the bus`.
fn xid_in(message: &str) -> Option<u32> {
    let (_, rest) = message.split_once("Xid (")?.1.split_once("): ")?;
    rest.split(|sign: char| !sign.is_ascii_digit()).next()?.parse().ok()
}

//! The ways in which an event can change.

use defib_common::{
    resources::{
        Cause, Decision, EventState, Holder, Policy, RecoveryType, RepairOption, StateReason, Step, TestResult, Tests,
        Work,
    },
    text::printable,
};
use defib_signatures::{
    Fault,
    health::{Finding, FindingKey},
};
use jiff::Timestamp;

use super::Outcome;
use crate::{
    pci::DeviceInfo,
    state::{NodeWorkState, TrackedEvent},
};

const MAX_REQUESTERS: usize = 8;

/// Why only an approval that names an event covers it.
#[derive(Debug)]
pub enum ApprovalNeed {
    /// A person must decide.
    Lasting(Cause),
    /// The need will lift by itself, or the event will close by itself.
    Temporary(Cause),
}

impl ApprovalNeed {
    pub fn into_cause(self) -> Cause {
        let (Self::Lasting(cause) | Self::Temporary(cause)) = self;
        cause
    }
}

pub enum EventChange<'a> {
    AddEvidence {
        source: &'a str,
        message: &'a str,
    },
    /// Raises the event's reason and remedy to the fault's, where those are graver.
    Worsen(&'a Fault),
    /// Adds a health check's finding, with its words as evidence from `source`.
    AddFinding {
        source: &'a str,
        finding: &'a Finding,
    },
    RemoveFinding(&'a FindingKey),
    /// Takes over the remedy and the evidence of an event that was only a secondary fault of this one.
    Absorb(&'a TrackedEvent),
    /// Notes that every sign of the fault is one that another card's fault can cause.
    MarkSecondary,
    /// Notes that the card has shown a fault of its own.
    MarkPrimary,
    /// Says why the fault may not be real.
    MarkUnconfirmed(&'a str),
    /// Undoes `MarkUnconfirmed`: the agent has seen the fault for itself.
    Confirm,
    /// Says why only an approval that names the event will do. An earlier reason stands.
    RequireManualApproval(String),
    NoteFailedTest(&'a TestResult),
    /// Notes who has made a request about the event, if they gave their name.
    NoteRequester(Option<&'a str>),
    /// Marks the card for return under this ticket.
    AwaitPart(&'a str),
    /// Sets what each recovery type would do to the event's card, and notes that card's serial number and model if the
    /// event lacks them.
    SetCardOptions {
        options: Vec<RepairOption>,
        card: &'a DeviceInfo,
        manual_reason: Option<String>,
    },
    /// Sets the one option of work on the whole node.
    SetNodeOption {
        option: RepairOption,
        plan: Option<String>,
        custom_action: Option<String>,
    },
    /// Sets the card's plan, and the reset that the plan's first step names if that is refused.
    SetPlan {
        plan: Option<String>,
        refused_type: Option<RecoveryType>,
    },
    Suggest(RecoveryType),
    /// Sets why a selector cannot approve the event, and why the agent would not start even with an approval.
    SetReadiness {
        needs_event_approval: Option<ApprovalNeed>,
        not_ready: Option<Cause>,
    },
    SetNodeWork(NodeWorkState),
    /// Shows the state that follows from the gate's decision, or from its silence.
    Project(Option<&'a Decision>),
    BeginAttempt(&'a Work),
    /// Shows the running attempt's step, as blocked if processes hold the card. A closed event ignores this change.
    ShowStep {
        step: Step,
        message: String,
        holders: Vec<Holder>,
    },
    /// Sets the event's state and its cause. A closed event ignores this change.
    Show(EventState, Cause),
    EndAttempt(&'a Outcome, &'a Policy),
    Cancel(Cause),
}

impl EventChange<'_> {
    /// Makes the change, and returns whether it is worth a write. A repeated fault or message is not, nor is evidence
    /// in a storm.
    pub(super) fn apply_to(self, tracked: &mut TrackedEvent, now: Timestamp) -> bool {
        match self {
            Self::AddEvidence { source, message } => return tracked.add_evidence(source, message, now),
            Self::Worsen(fault) => {
                let had_only_findings = std::mem::take(&mut tracked.only_findings);
                return tracked.worsen(fault) || had_only_findings;
            }
            Self::AddFinding { source, finding } => tracked.add_finding(source, finding, now),
            Self::RemoveFinding(key) => tracked.findings.retain(|finding| finding.key != *key),
            Self::Absorb(secondary) => {
                tracked.remedy = tracked.remedy.max(secondary.remedy);
                for evidence in &secondary.event.evidence {
                    tracked.add_evidence(&evidence.source, &evidence.message, now);
                }
            }
            Self::MarkSecondary => tracked.is_secondary = true,
            Self::MarkPrimary => tracked.is_secondary = false,
            Self::MarkUnconfirmed(why) => tracked.unconfirmed = Some(why.into()),
            Self::Confirm => tracked.unconfirmed = None,
            Self::RequireManualApproval(why) => tracked.manual_reason = tracked.manual_reason.take().or(Some(why)),
            Self::NoteFailedTest(result) => {
                let ran = result.finished_at.duration_since(result.started_at).as_secs();
                let seconds = tracked.failed_tests.entry(result.kind).or_default();
                *seconds = (*seconds).max(ran.clamp(0, Tests::LONGEST_SECONDS.into()) as u32);
            }
            Self::NoteRequester(name) => {
                let name = name.map(|name| printable(name, 100)).filter(|name| !tracked.requesters.contains(name));
                tracked.requesters.extend(name);
                tracked.requesters.drain(..tracked.requesters.len().saturating_sub(MAX_REQUESTERS));
            }
            Self::AwaitPart(ticket) => tracked.event.ticket = Some(ticket.into()),
            Self::SetCardOptions { options, card, manual_reason } => {
                tracked.event.options = options;
                // A replacement card keeps its predecessor's event, and the old serial number tells the two apart.
                tracked.event.serial = tracked.event.serial.take().or(card.serial.clone());
                tracked.ids = tracked.ids.or(Some(card.function.ids));
                tracked.manual_reason = tracked.manual_reason.take().or(manual_reason);
            }
            Self::SetNodeOption { option, plan, custom_action } => {
                tracked.event.options = vec![option];
                tracked.event.plan = plan;
                tracked.event.custom_action = custom_action;
            }
            Self::SetPlan { plan, refused_type } => {
                tracked.event.plan = plan;
                tracked.event.recovery_type.refused_type = refused_type;
            }
            Self::Suggest(kind) => tracked.event.recovery_type.suggested_type = Some(kind),
            Self::SetReadiness { needs_event_approval, not_ready } => {
                tracked.event.clears_by_itself = matches!(needs_event_approval, Some(ApprovalNeed::Temporary(_)));
                tracked.event.needs_event_approval = needs_event_approval.map(ApprovalNeed::into_cause);
                tracked.event.not_ready = not_ready;
            }
            Self::SetNodeWork(node_work) => tracked.node_work = Some(node_work),
            Self::Project(decision) => tracked.project(decision),
            Self::BeginAttempt(work) => tracked.begin_attempt(work, now),
            Self::ShowStep { .. } | Self::Show(..) if !tracked.is_open() => {}
            Self::ShowStep { step, message, holders } => {
                if holders.is_empty() {
                    tracked.show(EventState::InProgress, StateReason::Repairing.because(message));
                } else {
                    tracked.show(EventState::Blocked, StateReason::DeviceHeld.because(message));
                }
                tracked.event.step = Some(step);
                tracked.event.holders = holders;
            }
            Self::Show(state, cause) => tracked.show(state, cause),
            Self::EndAttempt(outcome, policy) => tracked.end_attempt(outcome, policy, now),
            Self::Cancel(cause) => tracked.cancel(cause, now),
        }
        true
    }
}

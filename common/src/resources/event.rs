//! `RecoveryEvent`: one fault or order, from detection to release.

use std::{borrow::Cow, fmt, str::FromStr};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};

use super::{
    AttemptResult, EventReason, EventState, Holder, RecoveryType, RepairOption, RolloutKind, StateReason, Step,
    is_false,
};
use crate::{PciAddress, Sha256Digest, text::listed};

/// An event's id. An id in the form of Intel's operator is well formed too, so that plans written for that operator
/// apply; such an id just names no event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct EventId(String);

impl EventId {
    /// Forty random bits keep ids apart across a fleet and across lost state folders, where a counter would start
    /// again and an old approval would name a new event.
    pub fn from_random(bits: u64) -> Self {
        Self(crate::text::random_name("evt", bits))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an event id; ids look like evt-4k7m2q9x, and `defib events` lists them")]
pub struct BadEventId(String);

impl FromStr for EventId {
    type Err = BadEventId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.to_ascii_lowercase();
        let is_valid = |rest: &str| {
            (1..=120).contains(&rest.len()) && rest.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
        };
        if id.strip_prefix("evt-").is_some_and(is_valid) { Ok(Self(id)) } else { Err(BadEventId(text.to_owned())) }
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl JsonSchema for EventId {
    fn schema_name() -> Cow<'static, str> {
        "EventId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$", "example": "evt-4k7m2q9x" })
    }
}

/// A reason for programs, with its explanation for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// The cause as one PascalCase word, for programs.
    pub reason: StateReason,
    /// The cause in a sentence, for people.
    pub message: String,
}

impl StateReason {
    pub fn because(self, message: impl Into<String>) -> Cause {
        Cause { reason: self, message: message.into() }
    }
}

/// One fault or piece of ordered work, from its detection to the release of the node.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryEvent {
    /// The event's id, by which an approval or a dismissal names it.
    pub id: EventId,
    /// The node that the event is on.
    pub node_name: String,
    /// The device's PCI address. Absent when the event concerns the whole node.
    #[serde(rename = "gpuBDF")]
    pub device: Option<PciAddress>,
    /// The part of the host that is at fault, such as a port or a fan. Absent for a card's event, and for a rollout's.
    pub part: Option<String>,
    /// The serial number of the card that the event was raised for, if known.
    pub serial: Option<String>,
    /// The GPURecoveryPlan that applies to the event. Absent if none does.
    pub plan: Option<String>,
    /// The name of the GPUFirmwareUpdate, DriverUpgrade or DPUSet that ordered the event. Absent if none did.
    pub rollout: Option<String>,
    /// The DPUSet's `customAction`, for the `node-effect` hook. Absent for other events.
    pub custom_action: Option<String>,
    /// The vendor's ticket for the card's return. Absent unless `defib rma` has marked the card.
    pub ticket: Option<String>,
    /// Why the event was raised, such as `gpu-wedged`, `gpu-lost`, `requested` or `firmware-update`.
    pub reason: EventReason,
    /// The Xid with which NVIDIA's driver announced the fault, if it did.
    pub xid: Option<u32>,
    /// The type of repair that was suggested for the event, and the type in use.
    pub recovery_type: TypeChoice,
    /// `waiting-approval`, `missing-firmware`, `blocked`, `draining`, `in-progress`, `failed` or `awaiting-part` while
    /// the event is open; then `succeeded` or `cancelled`.
    pub state: EventState,
    /// Why the event is in its state, as one PascalCase word for programs.
    pub state_reason: StateReason,
    /// Why the event is in its state, for people.
    pub state_message: String,
    /// The step of the repair that is running, such as `reset` or `verify`. Absent while no repair runs.
    pub step: Option<Step>,
    /// The event's latest attempts, oldest first.
    #[serde(default)]
    pub attempts: Vec<Attempt>,
    /// Up to 24 different messages that bear on the event.
    #[serde(default)]
    pub evidence: Vec<Evidence>,
    /// For each type of repair, what it would do or why it is refused.
    #[serde(default)]
    pub options: Vec<RepairOption>,
    /// The processes that keep the repair waiting because they hold an affected device.
    #[serde(default)]
    pub holders: Vec<Holder>,
    /// True if hardware was written to and has not been verified since.
    /// The node is then not released, whatever the plan says of quarantine.
    #[serde(default, skip_serializing_if = "is_false")]
    pub unproven: bool,
    /// Why only an approval that names this event covers it. Absent if a selector may cover it too.
    pub needs_event_approval: Option<Cause>,
    /// True if `needsEventApproval` will lift by itself, or the event will close by itself, so nobody has to act.
    #[serde(default, skip_serializing_if = "is_false")]
    pub clears_by_itself: bool,
    /// Why the agent would not start a repair now, even an approved one. Absent if it would.
    pub not_ready: Option<Cause>,
    /// The approval that covers the event, or under which its last attempt was made. Absent if there is none.
    pub approval_id: Option<String>,
    /// Who gave the event's approval, if the approval says.
    pub approved_by: Option<String>,
    /// Up to 20 pods that the drain is waiting for, as `NAMESPACE/NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_blocking_drain: Vec<String>,
    /// Up to 20 ResourceClaims that must be released before the reset, as `NAMESPACE/NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims_blocking_reset: Vec<String>,
    /// When the event was raised.
    pub detected_at: Timestamp,
    /// When the drain for the event began. Absent before then.
    pub drain_started_at: Option<Timestamp>,
    /// When the event succeeded or was cancelled. Absent while it is open.
    pub finished_at: Option<Timestamp>,
    /// When the event last changed.
    pub last_updated: Timestamp,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TypeChoice {
    /// The type of repair in use or up next, after overrides and escalation. Absent when no repair applies.
    pub r#type: Option<RecoveryType>,
    /// The type of repair that the plan or the agent chose for the fault. Absent when no repair applies.
    pub suggested_type: Option<RecoveryType>,
    /// The reset that would have come first, if it is refused and a step of the plan's escalation is suggested in its
    /// place. Absent otherwise.
    pub refused_type: Option<RecoveryType>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The attempt's number. It counts from 1, and is never reused within an event.
    pub number: u32,
    /// The type of repair or rollout work that was attempted.
    pub r#type: RecoveryType,
    /// The PCI addresses of the devices that the attempt takes down.
    pub affected_devices: Vec<PciAddress>,
    /// The SHA-256 digest that identifies the firmware or the rollout's content. Absent if the work has none.
    pub firmware_digest: Option<Sha256Digest>,
    /// The approval's name, `PLAN/ID` for one in a plan, or the id of the rollout that stands in for it.
    pub approval_id: String,
    /// Who gave the attempt's approval, if the approval says.
    pub approved_by: Option<String>,
    /// When the agent began the attempt.
    pub started_at: Timestamp,
    /// When the attempt ended. Absent while it runs.
    pub finished_at: Option<Timestamp>,
    /// True once the attempt has ended, if it wrote to hardware.
    #[serde(default, skip_serializing_if = "is_false")]
    pub touched_hardware: bool,
    /// `succeeded`, `failed`, or `withdrawn` before any hardware write. Absent while the attempt runs.
    pub result: Option<AttemptResult>,
    /// Why the attempt ended, as one PascalCase word for programs. Absent while it runs.
    pub reason: Option<StateReason>,
    /// Why the attempt ended, for people. Absent while it runs, or if it was cut to keep the status small.
    pub message: Option<String>,
    /// The next step of the plan's escalation. Absent unless the attempt failed and there is such a step.
    pub escalates_to: Option<RecoveryType>,
    /// True if a repair's drain timed out. The attempt has not spent its approval, and is made again once the drain's
    /// blockers are gone.
    #[serde(default, skip_serializing_if = "is_false")]
    pub will_retry: bool,
}

impl AttemptResult {
    /// The result in words, for people. An attempt that failed in its drain says nothing of the card, and must not
    /// read as if it did.
    pub fn describe(self, reason: Option<StateReason>) -> String {
        match reason {
            Some(StateReason::DrainTimeout) => "not tried (the drain timed out)".into(),
            Some(StateReason::DrainFailed) => "not tried (the drain failed)".into(),
            _ => self.to_string(),
        }
    }
}

impl Attempt {
    /// Whether the attempt has succeeded or failed, and so spent its approval.
    pub fn is_concluded(&self) -> bool {
        self.result.is_some_and(|result| result != AttemptResult::Withdrawn) && !self.will_retry
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// When the agent first saw the message.
    pub time: Timestamp,
    /// Where the message came from: `kmsg`, `uevent`, `probe`, `health`, `test`, `taint`, `request` or `agent`.
    pub source: String,
    /// The text of the message.
    pub message: String,
    /// How many times the message was seen.
    pub count: u32,
}

impl RecoveryEvent {
    /// The event's device, or else its part of the host. Absent if it concerns the whole node.
    pub fn place(&self) -> Option<String> {
        self.device.map(|address| address.to_string()).or(self.part.clone())
    }

    /// The name of the rollout whose work this event is. Once its card has a fault, an event is a repair, whatever
    /// ordered it.
    pub fn ordered_by(&self) -> Option<&str> {
        if RolloutKind::for_reason(self.reason).is_some() { self.rollout.as_deref() } else { None }
    }

    /// The id, such as `driver:NAME`, of the rollout whose work this event is.
    pub fn rollout_id(&self) -> Option<String> {
        Some(RolloutKind::for_reason(self.reason)?.id(self.rollout.as_ref()?))
    }

    /// The attempt that failed with no escalation to follow, if that is where the event stands.
    pub fn final_failure(&self) -> Option<&Attempt> {
        self.last_concluded_attempt()
            .filter(|last| last.result == Some(AttemptResult::Failed) && last.escalates_to.is_none())
    }

    pub fn running_attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.result.is_none())
    }

    /// The last attempt, if its drain timed out and it is to be made again.
    pub fn attempt_to_retry(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.will_retry)
    }

    /// The running attempt, if it has handed the node over for replacement.
    pub fn handover(&self) -> Option<&Attempt> {
        if self.step == Some(Step::HandOver) { self.running_attempt() } else { None }
    }

    pub fn last_concluded_attempt(&self) -> Option<&Attempt> {
        self.attempts.iter().rfind(|attempt| attempt.is_concluded())
    }

    /// The number of the running attempt, or else of the next one.
    pub fn attempt_number(&self) -> u32 {
        match self.attempts.last() {
            None => 1,
            Some(running) if running.result.is_none() => running.number,
            Some(ended) => ended.number.saturating_add(1),
        }
    }

    /// The step of the plan's escalation that is up next, after a failed attempt.
    pub fn pending_escalation(&self) -> Option<RecoveryType> {
        self.last_concluded_attempt()?.escalates_to
    }

    /// What an approval without an override would start.
    pub fn wanted_type(&self) -> Option<RecoveryType> {
        self.pending_escalation().or(self.recovery_type.suggested_type)
    }

    /// Why `kind` cannot start, if it cannot.
    pub fn refusal_of(&self, kind: RecoveryType) -> Option<Cause> {
        let refusal = self.option(kind).err()?;
        let option = self.options.iter().find(|option| option.r#type == kind);
        let reason = option.and_then(|option| option.refusal_reason).unwrap_or(StateReason::Refused);
        Some(reason.because(refusal))
    }

    /// The option for `kind`, or a refusal that names the alternatives.
    pub fn option(&self, kind: RecoveryType) -> Result<&RepairOption, String> {
        // `Unknown` matches no option, since two types from a newer release would look alike.
        let option = self.options.iter().find(|option| option.r#type == kind && kind != RecoveryType::Unknown);
        let why = match option {
            Some(RepairOption { refusal: Some(refusal), .. }) => refusal,
            Some(option) => return Ok(option),
            None => "this version of defib cannot do it",
        };
        if !kind.is_reset() {
            return Err(format!("no {kind}: {why}"));
        }
        let possible = self
            .options
            .iter()
            .filter(|option| option.refusal.is_none() && option.r#type.is_reset())
            .map(|option| option.r#type);
        let mut possible: Vec<_> = possible.rev().collect();
        // The suggested type goes first.
        possible.sort_by_key(|&other| Some(other) != self.recovery_type.suggested_type);
        let remedy = match possible[..] {
            [] if self.option(RecoveryType::Reboot).is_ok() => {
                "no reset is possible here; approve with --as reboot".to_owned()
            }
            [] => "no reset is possible here".to_owned(),
            [only] => format!("approve with --as {only}"),
            [best, ref others @ ..] => format!("approve with --as {best} (or {})", listed(others)),
        };
        let noun = if kind == RecoveryType::Rebind { "" } else { " reset" };
        Err(format!("{kind}{noun} refused: {why}; {remedy}"))
    }
}

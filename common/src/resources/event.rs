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

/// An event's name. Any id of Intel's form is well formed too, so that its plans apply; it just names no event.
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
    pub reason: StateReason,
    pub message: String,
}

impl StateReason {
    pub fn because(self, message: impl Into<String>) -> Cause {
        Cause { reason: self, message: message.into() }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryEvent {
    pub id: EventId,
    pub node_name: String,
    /// Absent when the event concerns the whole node.
    #[serde(rename = "gpuBDF")]
    pub device: Option<PciAddress>,
    pub serial: Option<String>,
    pub plan: Option<String>,
    /// The `GPUFirmwareUpdate`, `DriverUpgrade` or `DPUSet` that ordered it.
    pub rollout: Option<String>,
    /// A `DPUSet`'s, for the `node-effect` hook.
    pub custom_action: Option<String>,
    pub reason: EventReason,
    pub recovery_type: TypeChoice,
    pub state: EventState,
    pub state_reason: StateReason,
    pub state_message: String,
    pub step: Option<Step>,
    #[serde(default)]
    pub attempts: Vec<Attempt>,
    #[serde(default)]
    pub evidence: Vec<Evidence>,
    #[serde(default)]
    pub options: Vec<RepairOption>,
    #[serde(default)]
    pub holders: Vec<Holder>,
    /// The card was reset and has not been proven since. It is not handed back, whatever the plan says of quarantine.
    #[serde(default, skip_serializing_if = "is_false")]
    pub unproven: bool,
    /// Set when selector approvals do not cover this event: only an approval that names it does.
    pub needs_event_approval: Option<Cause>,
    /// Set while the agent would not start a repair, approved or not.
    pub not_ready: Option<Cause>,
    pub approval_id: Option<String>,
    pub approved_by: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_blocking_drain: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims_blocking_reset: Vec<String>,
    pub detected_at: Timestamp,
    pub drain_started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub last_updated: Timestamp,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TypeChoice {
    /// The type in use or up next, after overrides and escalation. Absent when no repair applies.
    pub r#type: Option<RecoveryType>,
    /// What the plan or the agent chose for this fault.
    pub suggested_type: Option<RecoveryType>,
    /// The reset that would have come first, if it is refused and the plan's next step is suggested in its place.
    pub refused_type: Option<RecoveryType>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// Counts from 1, and is never reused within an event.
    pub number: u32,
    pub r#type: RecoveryType,
    pub affected_devices: Vec<PciAddress>,
    pub firmware_digest: Option<Sha256Digest>,
    pub approval_id: String,
    pub approved_by: Option<String>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub touched_hardware: bool,
    /// Absent while the attempt runs.
    pub result: Option<AttemptResult>,
    pub reason: Option<StateReason>,
    pub message: Option<String>,
    /// The next step of the plan's escalation, when this attempt failed and there is one.
    pub escalates_to: Option<RecoveryType>,
}

impl AttemptResult {
    /// For people. An attempt that failed in its drain says nothing of the card, and must not read as if it did.
    pub fn describe(self, reason: Option<StateReason>) -> String {
        match reason {
            Some(StateReason::DrainTimeout) => "not tried (the drain timed out)".into(),
            Some(StateReason::DrainFailed) => "not tried (the drain failed)".into(),
            _ => self.to_string(),
        }
    }
}

impl Attempt {
    /// Whether it has run its course, and so spent its approval.
    pub fn is_concluded(&self) -> bool {
        self.result.is_some_and(|result| result != AttemptResult::Withdrawn)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// When the agent first saw it.
    pub time: Timestamp,
    /// `kmsg`, `uevent`, `probe`, `taint`, `request` or `agent`.
    pub source: String,
    pub message: String,
    pub count: u32,
}

impl RecoveryEvent {
    /// The rollout whose work it is. Once its card has a fault, an event is a repair, whatever ordered it.
    pub fn ordered_by(&self) -> Option<&str> {
        self.rollout.as_deref().filter(|_| RolloutKind::behind(self.reason).is_some())
    }

    pub fn rollout_id(&self) -> Option<String> {
        Some(RolloutKind::behind(self.reason)?.id(self.rollout.as_ref()?))
    }

    /// The attempt that failed with no escalation to follow, if that is where the event stands.
    pub fn final_failure(&self) -> Option<&Attempt> {
        self.last_concluded_attempt()
            .filter(|last| last.result == Some(AttemptResult::Failed) && last.escalates_to.is_none())
    }

    pub fn running_attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|attempt| attempt.result.is_none())
    }

    pub fn last_concluded_attempt(&self) -> Option<&Attempt> {
        self.attempts.iter().rfind(|attempt| attempt.is_concluded())
    }

    /// The number of the running attempt, or else of the next one.
    pub fn attempt_number(&self) -> u32 {
        self.attempts.last().map_or(1, |last| last.number.saturating_add(u32::from(last.result.is_some())))
    }

    pub fn pending_escalation(&self) -> Option<RecoveryType> {
        self.last_concluded_attempt()?.escalates_to
    }

    /// What an approval without an override would start.
    pub fn wanted_type(&self) -> Option<RecoveryType> {
        self.pending_escalation().or(self.recovery_type.suggested_type)
    }

    /// Why `kind` cannot start, if it cannot.
    pub fn objection_to(&self, kind: RecoveryType) -> Option<Cause> {
        let stated = self.options.iter().find(|option| option.r#type == kind).and_then(|option| option.refusal_reason);
        Some(stated.unwrap_or(StateReason::Refused).because(self.option(kind).err()?))
    }

    /// The option for `kind`, or a refusal that names the alternatives.
    pub fn option(&self, kind: RecoveryType) -> Result<&RepairOption, String> {
        // Two types from a newer release would look alike here.
        let option = self.options.iter().find(|option| option.r#type == kind && kind != RecoveryType::Unknown);
        let why = match option.map(|option| (option, &option.refusal)) {
            Some((option, None)) => return Ok(option),
            Some((_, Some(refusal))) => refusal,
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

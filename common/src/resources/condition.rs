//! Conditions, as Kubernetes' conventions have them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The condition's name, in PascalCase.
    pub r#type: String,
    /// Whether the condition holds: `True` or `False`.
    pub status: String,
    /// Why the condition has its status, as one PascalCase word for programs.
    pub reason: String,
    /// Why the condition has its status, for people. It may be empty.
    pub message: String,
    /// The object's `metadata.generation` when the condition was worked out.
    pub observed_generation: Option<i64>,
    /// When the condition's status last changed.
    pub last_transition_time: Timestamp,
}

/// Makes one object's conditions.
pub struct Conditions<'a> {
    /// The conditions that the object has so far.
    pub earlier: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// A condition of type `kind`. It keeps its earlier transition time if its status has not changed.
    pub fn of(&self, kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Condition {
        let status = if holds { "True" } else { "False" };
        let unchanged = self.earlier.iter().find(|earlier| earlier.r#type == kind && earlier.status == status);
        Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: self.generation,
            last_transition_time: unchanged.map_or(self.now, |earlier| earlier.last_transition_time),
        }
    }
}

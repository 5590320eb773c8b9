//! `RecoveryApproval`: someone's consent to a repair, and the record of how it was used.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Condition, EventId, Labels, TIME_PATTERN, Window,
    vocabulary::{AttemptResult, RecoveryType, StateReason, any_type, selectable_type},
};
use crate::{PciAddress, Sha256Digest};

const ONE_TARGET: (&str, &str) = ("has(self.eventId) != has(self.selector)", "set exactly one of eventId and selector");
const PERSISTENT_SELECTS: (&str, &str) =
    ("!self.persistent || has(self.selector)", "persistent needs a selector: an eventId covers one attempt");

/// Consent to repair one event, or the events that a selector matches.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "RecoveryApproval", category = "defib")]
#[kube(status = "ApprovalStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "Event", type_ = "string", json_path = ".spec.eventId"))]
#[kube(printcolumn(name = "Persistent", type_ = "boolean", json_path = ".spec.persistent"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "By", type_ = "string", json_path = ".spec.approvedBy"))]
#[kube(printcolumn(name = "Expires", type_ = "string", json_path = ".spec.expiresAt", priority = "1"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ONE_TARGET, validation = PERSISTENT_SELECTS)]
#[x_kube(validation = ("self.revoked || !has(self.revokedBy)", "set revokedBy only together with revoked"))]
pub struct ApprovalSpec {
    #[serde(flatten)]
    pub terms: ApprovalTerms,
    #[schemars(length(max = 512))]
    pub approved_by: Option<String>,
    /// Who set `revoked`.
    #[schemars(length(max = 512))]
    pub revoked_by: Option<String>,
}

/// An approval written in a plan. It covers that plan's devices only.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ONE_TARGET, validation = PERSISTENT_SELECTS)]
pub struct PlanApproval {
    /// Unset, it is derived from the approval's content.
    #[schemars(length(min = 1, max = 63), pattern("^[a-zA-Z0-9._-]+$"))]
    pub id: Option<String>,
    #[serde(flatten)]
    pub terms: ApprovalTerms,
    /// Counts as spent.
    #[serde(default)]
    pub consumed: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalTerms {
    pub event_id: Option<EventId>,
    pub selector: Option<ApprovalSelector>,
    pub r#override: Option<Override>,
    /// Also covers the steps of the plan's escalation that are no heavier than this type.
    #[schemars(schema_with = "any_type")]
    pub escalate_to: Option<RecoveryType>,
    /// A selector covers later events too. Otherwise it covers only those that were open when it was first seen.
    pub persistent: bool,
    #[schemars(length(max = 1024))]
    pub comment: Option<String>,
    #[schemars(pattern(TIME_PATTERN), extend("example" = "2030-01-31T18:00:00Z"))]
    pub expires_at: Option<Timestamp>,
    pub window: Option<Window>,
    pub revoked: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalSelector {
    /// Unset, the selector covers resets only.
    #[schemars(schema_with = "selectable_type")]
    pub recovery_type: Option<RecoveryType>,
    #[schemars(length(min = 1, max = 253))]
    pub node_name: Option<String>,
    #[schemars(extend("maxProperties" = 64))]
    pub node_selector: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The type to use in place of the suggested one.
    #[schemars(schema_with = "any_type")]
    pub recovery_type: RecoveryType,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalStatus {
    /// `active`, `spent`, `expired`, `revoked` or `unmatched`.
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub first_seen_at: Option<Timestamp>,
    /// The events that were open when the approval was first seen, each with the attempt that it had come to.
    /// They bound a one-shot approval, with no clocks to compare.
    #[schemars(with = "BTreeMap<String, u32>")]
    pub open_events: BTreeMap<EventId, u32>,
    /// The audit trail, oldest first.
    pub uses: Vec<ApprovalUse>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalUse {
    pub event_id: EventId,
    pub attempt: u32,
    pub node_name: String,
    pub device: Option<PciAddress>,
    pub serial: Option<String>,
    pub recovery_type: RecoveryType,
    pub firmware_digest: Option<Sha256Digest>,
    /// Absent while the attempt runs.
    pub result: Option<AttemptResult>,
    /// Why the attempt ended. With `DrainTimeout` or `DrainFailed`, the repair itself was never tried.
    pub reason: Option<StateReason>,
    pub time: Timestamp,
}

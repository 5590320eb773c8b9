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
    /// Who gave the approval, for the audit trail. In a cluster it must be the caller's user name, or unset.
    #[schemars(length(max = 512))]
    pub approved_by: Option<String>,
    /// Who revoked the approval. In a cluster it must be the caller's user name, or unset.
    #[schemars(length(max = 512))]
    pub revoked_by: Option<String>,
}

/// An approval written in a plan. It covers that plan's devices only.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ONE_TARGET, validation = PERSISTENT_SELECTS)]
pub struct PlanApproval {
    /// A name for the approval that is unique in the plan. Unset, it is derived from the approval's content.
    #[schemars(length(min = 1, max = 63), pattern("^[a-zA-Z0-9._-]+$"))]
    pub id: Option<String>,
    #[serde(flatten)]
    pub terms: ApprovalTerms,
    /// When true, the approval counts as spent and starts nothing. Defaults to false.
    #[serde(default)]
    pub consumed: bool,
}

/// What an approval covers, and when.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalTerms {
    /// The event to approve, for one attempt. Set exactly one of `eventId` and `selector`.
    pub event_id: Option<EventId>,
    /// Approves the events that match. Set exactly one of `eventId` and `selector`.
    pub selector: Option<ApprovalSelector>,
    /// Approves another type of repair than the suggested one. Unset, the suggested type is used.
    pub r#override: Option<Override>,
    /// Also covers the steps of the plan's escalation that are no heavier than this type.
    /// Unset, only a persistent selector that matches a step covers it. `replace-node` is the heaviest step.
    #[schemars(schema_with = "any_type")]
    pub escalate_to: Option<RecoveryType>,
    /// When true, the selector covers later events too.
    /// By default it covers only the events that were open when the approval was first seen.
    pub persistent: bool,
    /// Free text for people, such as the reason for the approval.
    #[schemars(length(max = 1024))]
    pub comment: Option<String>,
    /// The RFC 3339 time from which the approval starts nothing. Unset, it does not expire.
    #[schemars(pattern(TIME_PATTERN), extend("example" = "2030-01-31T18:00:00Z"))]
    pub expires_at: Option<Timestamp>,
    /// The hours in which a repair may start under this approval. Unset, it may start at any time.
    pub window: Option<Window>,
    /// Set to true to withdraw the approval. A repair that has already written to hardware is still finished.
    pub revoked: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalSelector {
    /// The type of repair or rollout work to cover. Unset, the selector covers every type of reset, and nothing else.
    #[schemars(schema_with = "selectable_type")]
    pub recovery_type: Option<RecoveryType>,
    /// Covers only the events of this node. Unset, the node's name does not matter.
    #[schemars(length(min = 1, max = 253))]
    pub node_name: Option<String>,
    /// Covers only the events of nodes that have all of these labels. Unset, labels do not matter.
    #[schemars(extend("maxProperties" = 64))]
    pub node_selector: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The type of repair to use in place of the suggested one.
    /// Under a selector, it can only swap one reset for another.
    #[schemars(schema_with = "any_type")]
    pub recovery_type: RecoveryType,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApprovalStatus {
    /// `active`, `spent`, `expired`, `revoked`, or `unmatched` if the approval was never used and covers no open event.
    pub state: Option<String>,
    /// The condition `Active` says whether the approval can start a repair, and if not, why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// When defib first saw the approval.
    pub first_seen_at: Option<Timestamp>,
    /// The events that were open when the approval was first seen, each with the number of its running or next attempt.
    /// An approval that is not persistent covers only these, so no clocks have to be compared.
    #[schemars(with = "BTreeMap<String, u32>")]
    pub open_events: BTreeMap<EventId, u32>,
    /// The audit trail of attempts made under the approval, oldest first.
    /// The last 200 are kept, or 50 for an approval in a plan.
    pub uses: Vec<ApprovalUse>,
}

/// One attempt that was made under an approval.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalUse {
    /// The event that the attempt belongs to.
    pub event_id: EventId,
    /// The attempt's number within its event, from 1.
    pub attempt: u32,
    /// The node on which the attempt was made.
    pub node_name: String,
    /// The device's PCI address. Absent for work on a whole node.
    pub device: Option<PciAddress>,
    /// The card's serial number, if known.
    pub serial: Option<String>,
    /// The type of repair or rollout work that was attempted.
    pub recovery_type: RecoveryType,
    /// The SHA-256 digest that identifies the firmware or the rollout's content. Absent if the work has none.
    pub firmware_digest: Option<Sha256Digest>,
    /// `succeeded`, `failed`, or `withdrawn` before any hardware write. Absent while the attempt runs.
    pub result: Option<AttemptResult>,
    /// Why the attempt ended. With `DrainTimeout` or `DrainFailed`, the repair itself was never tried.
    pub reason: Option<StateReason>,
    /// When the reconciler allowed the attempt.
    pub time: Timestamp,
}

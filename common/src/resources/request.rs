//! `RecoveryRequest`: an operator's order that is not an approval.

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Condition, EventId, RequestedTest, TIME_PATTERN,
    vocabulary::{RecoveryType, RequestAction, any_type},
};
use crate::PciAddress;

/// Raises an event (`repair`, `fault`), closes one (`dismiss`), verifies a new card (`replaced`), tests a card (`test`),
/// marks one for return (`rma`) or stops new work (`hold`).
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "RecoveryRequest", category = "defib", derive = "PartialEq")]
#[kube(status = "RequestStatus")]
#[kube(printcolumn(name = "Action", type_ = "string", json_path = ".spec.action"))]
#[kube(printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = ("(self.action == 'inject') == has(self.fault)", "set fault for inject, and for no other action"))]
#[x_kube(validation = ("(self.action in ['repair', 'fault', 'replaced', 'inject', 'test', 'rma']) == has(self.device)", "set device for repair, fault, replaced, inject, test and rma, and for no other action"))]
#[x_kube(validation = ("(self.action == 'fault') == has(self.reason)", "set reason for fault, and for no other action"))]
#[x_kube(validation = ("(self.action == 'rma') == has(self.ticket)", "set ticket for rma, and for no other action"))]
#[x_kube(validation = ("self.action == 'test' || !has(self.test)", "only the action test takes the field test"))]
#[x_kube(validation = ("!has(self.device) || has(self.nodeName)", "a device needs its nodeName"))]
#[x_kube(validation = ("(self.action == 'dismiss') == has(self.eventId)", "set eventId for dismiss, and for no other action"))]
#[x_kube(validation = ("self.action == 'repair' || !has(self.recoveryType)", "only repair takes a recoveryType"))]
#[x_kube(validation = ("self.action == 'hold' || !has(self.releasedBy)", "only a hold can be released"))]
pub struct RequestSpec {
    /// `repair` raises an event, which still needs an approval; `fault` also marks the card as faulty; `dismiss` closes
    /// an event; `replaced` verifies a new card; `test` starts a test under load; `rma` marks a card for return;
    /// `hold` stops new work; and `inject` gives a simulated card a fault.
    #[schemars(extend("enum" = RequestAction::KNOWN))]
    pub action: RequestAction,
    /// The node that the request is for. Required with `device`; a hold without it applies to every node.
    #[schemars(length(min = 1, max = 253))]
    pub node_name: Option<String>,
    /// The device's PCI address. Refused for `dismiss` and `hold`, and required for the other actions.
    pub device: Option<PciAddress>,
    /// The event to close. Required for `dismiss`, and refused for other actions.
    pub event_id: Option<EventId>,
    /// The type of repair that a `repair` request asks for. Unset, the plan or the agent chooses.
    #[serde(default)]
    #[schemars(schema_with = "any_type")]
    pub recovery_type: Option<RecoveryType>,
    /// What is wrong with the card, which becomes the event's evidence. Required for `fault`, and refused for others.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: Option<String>,
    /// The test that `test` starts. Unset, it is the quick one. The result is the device's `lastTest`.
    pub test: Option<RequestedTest>,
    /// The vendor's ticket for the card's return. Required for `rma`, and refused for others.
    #[schemars(length(min = 1, max = 128))]
    pub ticket: Option<String>,
    /// The fault that `inject` gives a simulated card, as `defib inject --help` lists them.
    /// A real host does not obey it.
    #[schemars(length(min = 1, max = 63))]
    pub fault: Option<String>,
    /// The RFC 3339 time at which a hold ends, or another request lapses if it has not been carried out.
    /// Unset, the request does not expire.
    #[schemars(pattern(TIME_PATTERN), extend("example" = "2030-01-31T18:00:00Z"))]
    pub expires_at: Option<Timestamp>,
    /// When true, `dismiss` closes the event even if its repair is stuck in the kernel, or its agent is silent.
    /// Defaults to false.
    #[serde(default)]
    pub force: bool,
    /// Free text for people, such as the reason for the request.
    #[schemars(length(max = 1024))]
    pub comment: Option<String>,
    /// Who made the request. In a cluster it must be the caller's user name, or unset.
    #[schemars(length(max = 512))]
    pub requested_by: Option<String>,
    /// Who ended a hold early. Setting it ends the hold, which stays on record.
    #[schemars(length(max = 512))]
    pub released_by: Option<String>,
}

impl RequestSpec {
    /// Who asked and why, to follow a verb: ` by NAME (COMMENT)`. The text is safe to print.
    pub fn attribution(&self) -> String {
        let by = self.requested_by.as_ref().map(|who| format!(" by {who}")).unwrap_or_default();
        let why = self.comment.as_ref().map(|comment| format!(" ({comment})")).unwrap_or_default();
        // The dot keeps `printable` from trimming the first space.
        crate::text::printable(&format!(".{by}{why}"), 400)[1..].to_owned()
    }

    pub fn new(action: RequestAction) -> Self {
        Self {
            action,
            node_name: None,
            device: None,
            event_id: None,
            recovery_type: None,
            reason: None,
            test: None,
            ticket: None,
            fault: None,
            expires_at: None,
            force: false,
            comment: None,
            requested_by: None,
            released_by: None,
        }
    }

    /// Whether the request is for this node. A hold also matches the node's name with or without its domain, since
    /// holding too much is the safe mistake.
    pub fn is_for(&self, node_name: &str) -> bool {
        let is_short_for =
            |short: &str, long: &str| long.split_once('.').is_some_and(|(host, _)| host.eq_ignore_ascii_case(short));
        self.node_name.as_ref().is_none_or(|name| {
            name.eq_ignore_ascii_case(node_name)
                || (self.action == RequestAction::Hold
                    && (is_short_for(name, node_name) || is_short_for(node_name, name)))
        })
    }

    pub fn applies(&self, node_name: &str, now: Timestamp) -> bool {
        self.is_for(node_name) && !self.has_ended(now)
    }

    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.released_by.is_some() || self.expires_at.is_some_and(|expiry| now >= expiry)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestStatus {
    /// `pending`, then `done` or `failed`. A hold is `active`, then `expired` or `released`.
    pub state: String,
    /// What became of the request, or what it is waiting for.
    pub message: String,
    /// The event that the request raised or concerns, if any.
    pub event_id: Option<EventId>,
    /// `Accepted` says whether the request has taken effect.
    /// Except for a hold, `Delivered` says whether it has reached the node's NodeRecovery.
    pub conditions: Vec<Condition>,
}

impl RecoveryRequest {
    /// The request as an order for an agent. With the UID in the order's name, a request
    /// that is deleted and applied again is a new one.
    pub fn order(&self) -> Order {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        let uid = self.metadata.uid.as_deref().unwrap_or_default();
        Order { name: format!("{name}#{uid}"), request: self.spec.clone() }
    }

    pub fn is_answered(&self) -> bool {
        self.status.as_ref().is_some_and(|status| matches!(status.state.as_str(), "done" | "failed"))
    }
}

/// A request as it is passed to an agent, with a name that no other request has had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    /// The RecoveryRequest's name and UID, as `NAME#UID`.
    pub name: String,
    /// A copy of the RecoveryRequest's spec.
    pub request: RequestSpec,
}

/// What the agent made of an order.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OrderResult {
    /// The name of the order in `spec.orders`.
    pub name: String,
    /// True if the agent carried the order out, and false if it refused.
    pub done: bool,
    /// What the agent did, or why it refused.
    pub message: String,
    /// The event that the order raised or concerns, if any.
    pub event_id: Option<EventId>,
}

//! The messages on a standalone agent's socket: one line of JSON from the client, then lines of JSON back.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    gate::{
        Approval, ApprovalState,
        rollout::{Steering, summary::Rollout},
    },
    resources::{
        ApprovalTerms, Cause, EventId, HistoryRecord, NodeStatus, RecoveryEvent, RepairOption, RepeatOffender,
        RequestSpec, RolloutKind, StateReason,
    },
};

pub const DEFAULT_PATH: &str = "/run/defib/agent.sock";

/// The one line that a client sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    /// Answered with a snapshot now, and another after each change. Only the first has the past approvals.
    Watch,
    /// Asks for the time that the agent goes by.
    Time,
    /// Asks for every record of the host's history.
    History,
    Command(Box<Command>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Command {
    Approve { terms: ApprovalTerms, dry_run: bool },
    Revoke { approval_id: String },
    Request(RequestSpec),
    ReleaseHolds,
    Steer { kind: RolloutKind, name: String, steering: Steering },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Snapshot(Box<Snapshot>),
    Time(jiff::Timestamp),
    History(Vec<HistoryRecord>),
    Done(Receipt),
    Refused(Refusal),
}

/// The reply to a command that was carried out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Receipt {
    pub message: String,
    pub approval_id: Option<String>,
    /// The events that the command concerns.
    pub events: Vec<Coverage>,
}

/// What a command means for one event.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    pub event_id: EventId,
    pub node_name: String,
    /// The first attempt that the command may lead to.
    pub attempt: u32,
    /// What an approval allows: its first type, then any escalation.
    pub options: Vec<RepairOption>,
    /// What else the person approving should know.
    pub notes: Vec<String>,
}

impl Coverage {
    pub fn of(event: &RecoveryEvent) -> Self {
        Self {
            event_id: event.id.clone(),
            node_name: event.node_name.clone(),
            attempt: event.attempt_number(),
            options: Vec::new(),
            notes: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Refusal {
    /// The command names something that does not exist, or makes no sense.
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    Failed(String),
}

impl Refusal {
    pub fn no_such_event(id: &EventId) -> Self {
        Self::BadInput(format!("there is no event {id}; `defib events` lists them"))
    }

    pub fn no_such_rollout(name: &str) -> Self {
        Self::BadInput(format!("there is no rollout named {name:?}; `defib status` lists them"))
    }

    pub fn no_such_device(address: crate::PciAddress) -> Self {
        Self::BadInput(format!("{address} is not a device that defib looks after; `defib devices` lists them"))
    }
}

/// All that a standalone agent has to tell. The `defib` command sums up a cluster in the same shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    /// Empty for a cluster.
    pub node_name: String,
    /// For a cluster, the nodes that have an agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Those of `nodes` whose status may be out of date, each with the reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub silent_nodes: BTreeMap<String, Cause>,
    /// The cluster's GPU nodes that have no agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes_without_agent: Vec<String>,
    /// The events that will go no further until a person acts, each with the reason.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub needs_person: BTreeMap<EventId, StateReason>,
    pub version: String,
    pub simulated: bool,
    pub dry_run: bool,
    #[serde(flatten)]
    pub status: NodeStatus,
    pub plans: Vec<PlanSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rollouts: Vec<Rollout>,
    /// What the chart defib-stack has deployed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<Component>,
    /// The cards and nodes that keep having faults, the worst first. Only `defib status` fills it in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeat_offenders: Vec<RepeatOffender>,
    pub hooks: Vec<String>,
    pub approvals: Vec<ApprovalReport>,
    /// The approvals that can never change again. An agent shares them between its snapshots, and adds them to
    /// `approvals` only in the first snapshot that a client is sent.
    #[serde(skip)]
    pub past_approvals: Arc<[ApprovalReport]>,
    pub holds: Vec<RequestSpec>,
    /// The holds that have expired or were released. `expiresAt` is when each ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ended_holds: Vec<RequestSpec>,
    /// The events for which a `quarantine` or `drain` has not been released.
    pub fenced_for: Vec<EventId>,
    /// Whether the `release` hook is being given its first try.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub releasing: bool,
    /// What needs an operator, other than events.
    pub problems: Vec<Problem>,
    /// Warnings about settings and requests that are valid, but may not do what was meant.
    pub notes: Vec<String>,
}

/// An object that the chart defib-stack has deployed, with how many of its parts are ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Component {
    pub kind: String,
    pub name: String,
    pub ready: u64,
    pub desired: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanSummary {
    pub name: String,
    pub matched_devices: usize,
    pub messages: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalReport {
    #[serde(flatten)]
    pub approval: Approval,
    pub state: ApprovalState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub area: Area,
    pub message: String,
}

/// The part of defib that a problem is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Area {
    Config,
    Journal,
    Detector,
    Hook,
    Cluster,
}

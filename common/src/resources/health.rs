//! The `health` of a plan, and what the agent's health checks report.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{BaselineSource, HealthAction, HealthCause};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HealthChecks {
    /// The core temperature, in degrees Celsius, from which a card is degraded.
    /// Unset, it is the sensor's own critical temperature.
    #[schemars(range(min = 1, max = 130))]
    pub core_temperature_threshold: Option<u32>,
    /// The memory temperature, in degrees Celsius, from which a card is degraded.
    /// Unset, it is the sensor's own critical temperature.
    #[schemars(range(min = 1, max = 130))]
    pub memory_temperature_threshold: Option<u32>,
    /// Seconds between the checks of an awake card for faults that the kernel does not announce. Defaults to 5.
    #[schemars(range(min = 1, max = 3600))]
    pub check_interval_seconds: u32,
    /// The number of corrected errors in an hour from which a card's link, its memory or the host's is degraded.
    /// Defaults to 100.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub corrected_errors_per_hour: u32,
    /// The number of hangs in an hour, each cured by the driver itself, from which a card is degraded. Defaults to 10.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub engine_resets_per_hour: u32,
    /// A file from `defib learn` that lists the kernel messages of healthy hosts, so that they are not reported as new.
    /// Unset, each agent goes by what it has seen itself.
    pub baseline: Option<BaselineSource>,
    /// What a good host has, as `defib scan` prints it. A shortfall raises an event.
    pub expect: Option<Expected>,
    /// What a finding of each cause leads to: `watch` only reports it, `quarantine` raises an event that waits for a
    /// person, and `repair` raises one that selector approvals may cover.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "actions_by_cause")]
    pub actions: BTreeMap<HealthCause, HealthAction>,
}

impl Default for HealthChecks {
    fn default() -> Self {
        Self {
            core_temperature_threshold: None,
            memory_temperature_threshold: None,
            check_interval_seconds: 5,
            corrected_errors_per_hour: 100,
            engine_resets_per_hour: 10,
            baseline: None,
            expect: None,
            actions: BTreeMap::new(),
        }
    }
}

impl HealthChecks {
    pub fn action_for(&self, cause: HealthCause) -> HealthAction {
        self.actions.get(&cause).copied().unwrap_or(cause.default_action())
    }
}

/// The schema of `health.actions`. It has one field for each cause, so that a misspelt cause is refused.
fn actions_by_cause(_: &mut SchemaGenerator) -> Schema {
    let field = |cause: &HealthCause| {
        let description = format!("{} Defaults to `{}`.", cause.description(), cause.default_action());
        (cause.to_string(), json_schema!({ "type": "string", "enum": HealthAction::KNOWN, "description": description }))
    };
    let fields: BTreeMap<_, _> = HealthCause::KNOWN.iter().map(field).collect();
    json_schema!({ "type": "object", "properties": fields })
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expected {
    /// The least number of accelerators that match this plan, NVSwitches aside. Unset, they are not counted.
    #[schemars(range(max = 1024))]
    pub accelerators: Option<u32>,
    /// The least number of NVSwitches. Unset, they are not counted.
    #[schemars(range(max = 1024))]
    pub nvswitches: Option<u32>,
    /// The least number of active InfiniBand, RoCE and EFA ports, VFs aside. Unset, they are not counted.
    #[schemars(range(max = 1024))]
    pub active_ports: Option<u32>,
    /// The least width of each card's PCIe link, in lanes, such as 16. Unset, any will do.
    #[schemars(range(min = 1, max = 32))]
    pub link_width: Option<u8>,
    /// The least speed of each card's PCIe link, in GT/s: 16 for Gen4, 32 for Gen5. Unset, any will do.
    #[schemars(extend("enum" = [5, 8, 16, 32, 64, 128]))]
    pub link_speed: Option<u8>,
}

/// Something that a health check finds wrong now.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthFinding {
    /// The finding's node. Only the `defib` command fills it in, when it lists a cluster's findings.
    pub node_name: Option<String>,
    /// A card's PCI address, or the name of another part, such as `port 0000:19:00.0/1`.
    pub part: String,
    /// The finding's cause, as `health.actions` names it.
    pub cause: HealthCause,
    /// What the plan does about the cause: `watch`, `quarantine` or `repair`.
    pub action: HealthAction,
    /// What is wrong, for people.
    pub message: String,
}

/// A health source that cannot be read. That is no sign of a fault, nor of health.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Unwatched {
    /// The source's node. Only the `defib` command fills it in, when it lists a cluster's sources.
    pub node_name: Option<String>,
    /// The source, such as `nvidia-smi`, `ports` or `bmc`.
    pub source: String,
    /// What is not being watched, and why.
    pub message: String,
}

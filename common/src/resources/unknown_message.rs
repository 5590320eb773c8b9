//! Kernel messages that no signature knows, as an agent reports them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::PciAddress;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnknownMessage {
    /// The kernel message, with placeholders for the parts that vary.
    pub template: String,
    /// One real message that fits the template.
    pub example: String,
    /// The PCI address of the device that the message is listed under.
    pub device: PciAddress,
    /// Why the message is reported: it is `new`, or suddenly `frequent`.
    pub reason: String,
    /// When the agent found the message to be new or frequent.
    pub noticed_at: Timestamp,
    /// The kernel's severity, from 0 for an emergency to 7 for debugging. Absent from an agent of version 0.1.
    pub severity: Option<u8>,
    /// How many of a cluster's nodes have logged the template. Only the `defib` command fills this in.
    pub nodes: Option<u32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MessageTemplate {
    /// The kernel message, with placeholders for the parts that vary.
    pub template: String,
    /// The gravest message that fits the template.
    pub example: String,
    /// That message's severity, from 0 for an emergency to 7 for debugging. Absent if it is not known.
    pub severity: Option<u8>,
    /// The most messages in ten minutes, rounded up to a power of two.
    pub count: u32,
    /// How many times a device had a fault within ten minutes of logging the message.
    pub faults: u32,
}

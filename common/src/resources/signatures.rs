//! `FaultSignatures`: a site's own rules for kernel messages. It is read from files alone, and has no CRD installed.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::NAME_PATTERN;

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "FaultSignatures", plural = "faultsignatures")]
pub struct SignaturesSpec {
    /// The rules. Those with a pattern are tried in order, before the built-in signatures.
    #[schemars(length(max = 256))]
    pub rules: Vec<SignatureRule>,
}

/// A rule with a pattern adds a signature. A rule without one overrides the built-in signature of the same name.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignatureRule {
    /// The name of the new signature, or without a pattern, of the built-in signature to override.
    #[schemars(length(max = 63), pattern(NAME_PATTERN), extend("example" = "nvidia-xid-31"))]
    pub name: String,
    /// What a matching message leads to: `none`, `watch` to keep it as evidence, or an event that calls for `reset`,
    /// `reflash`, `reboot` or `replace`.
    pub action: RuleAction,
    /// The driver that logs the message. Required with a pattern, and refused without one.
    #[schemars(length(max = 63), pattern("^[a-zA-Z0-9_-]+$"), extend("example" = "amdgpu"))]
    pub driver: Option<String>,
    /// A regular expression for the message. Unset, the rule overrides a built-in signature.
    #[schemars(length(min = 1, max = 512))]
    pub pattern: Option<String>,
    /// How many matching messages of one device it takes, within `windowSeconds`, for the action to follow.
    /// Fewer are only watched; unset, one is enough.
    #[schemars(range(min = 1, max = 1000))]
    pub count: Option<u32>,
    /// The seconds within which `count` messages must come. Required with `count`, and refused without it.
    #[schemars(range(min = 1, max = 31_622_400))]
    pub window_seconds: Option<u32>,
    /// One line that says what the message means. Unset, an overridden signature keeps its own.
    #[schemars(length(min = 1, max = 200))]
    pub explanation: Option<String>,
    /// Log lines that this rule must be the first to match, or the rule is refused.
    #[serde(default)]
    #[schemars(length(max = 16), inner(length(min = 1, max = 2048)))]
    pub examples: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RuleAction {
    None,
    Watch,
    Reset,
    Reflash,
    Reboot,
    Replace,
}

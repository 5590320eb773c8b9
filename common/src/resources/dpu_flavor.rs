//! `DPUFlavor`: how a BlueField's system is set up.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Condition;

/// The installer reads no more of bf.cfg than this.
pub const MAX_BF_CFG_BYTES: usize = 131_072;
const ONE_LINE: &str = r"^[^\x00\r\n]+$";

/// The settings that an install gives a BlueField card.
/// They become the card's bf.cfg, and all text reaches the card exactly as it is written.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(group = "defib.dev", version = "v1alpha1", kind = "DPUFlavor", plural = "dpuflavors", category = "defib")]
#[kube(status = "FlavorStatus", derive = "PartialEq")]
#[kube(printcolumn(name = "In use", type_ = "string", json_path = ".status.conditions[0].status"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
// The shipped CRD has this rule in a cheaper form, from the reconciler's crds.rs. Change both together.
#[x_kube(validation = (
    "!has(self.systemReservedResources) || (has(self.dpuResources) && self.systemReservedResources.all(name, name in self.dpuResources \
     && quantity(string(self.systemReservedResources[name])).compareTo(quantity(string(self.dpuResources[name]))) <= 0))",
    "each of systemReservedResources must be in dpuResources, and no larger there"
))]
pub struct FlavorSpec {
    /// The installer's variables, as `NAME=VALUE` with no shell quotes.
    /// `ubuntu_PASSWORD` is the password hash of the user ubuntu; without it, that password is locked.
    #[schemars(length(max = 256), inner(length(max = 4096), pattern(r"^[A-Za-z_][A-Za-z0-9_]*=[^\x00]*$")))]
    #[serde(default)]
    pub bfcfg_parameters: Vec<String>,
    /// Settings for the card's boot loader.
    #[serde(default)]
    pub grub: Grub,
    /// Settings for the card's running kernel.
    #[serde(default)]
    pub sysctl: Sysctl,
    /// Settings for the card's NIC firmware, as at most one entry. Unset, none are changed.
    #[schemars(length(max = 1))]
    #[serde(default)]
    pub nvconfig: Vec<NvConfig>,
    /// Settings for Open vSwitch on the card.
    #[serde(default)]
    pub ovs: Ovs,
    /// Files to write on the card at its first boot.
    #[schemars(length(max = 256))]
    #[serde(default)]
    pub config_files: Vec<ConfigFile>,
    /// Settings for containerd on the card.
    #[serde(default)]
    pub containerd_config: ContainerdConfig,
    /// The least that a card must have, as quantities by name. A card with less `cpu` or `memory` is refused. Other
    /// names are only validated.
    #[serde(default)]
    #[schemars(schema_with = "quantities")]
    pub dpu_resources: Option<BTreeMap<String, IntOrString>>,
    /// The part of `dpuResources` that is reserved for the card's system, as quantities by name. defib validates them
    /// and never sends them to the card.
    #[serde(default)]
    #[schemars(schema_with = "quantities")]
    pub system_reserved_resources: Option<BTreeMap<String, IntOrString>>,
}

fn quantities(_: &mut SchemaGenerator) -> Schema {
    let pattern = r"^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$";
    let quantity =
        json_schema!({ "x-kubernetes-int-or-string": true, "maxLength": 32, "pattern": pattern, "example": "16Gi" });
    json_schema!({ "type": "object", "maxProperties": 8, "additionalProperties": quantity })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Grub {
    /// The parameters for `GRUB_CMDLINE_LINUX` on the card. Unset, the BFB's own are kept.
    #[schemars(length(max = 256), inner(length(max = 1024), pattern(ONE_LINE)))]
    pub kernel_parameters: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sysctl {
    /// Lines for a sysctl.d file on the card, each as `NAME=VALUE`.
    #[schemars(length(max = 256), inner(length(max = 1024), pattern(ONE_LINE)))]
    pub parameters: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NvConfig {
    /// The devices on the card to configure. Only `*` is accepted, and unset means the same: all of them.
    #[schemars(pattern(r"^\*$"), extend("example" = "*"))]
    pub device: Option<String>,
    /// Settings for mlxconfig, as `NAME=VALUE`. `PF_TOTAL_SF` also creates that many scalable functions.
    #[schemars(length(max = 256), inner(length(max = 256), pattern(r"^[A-Za-z][^=\s\x00]*=[^\x00\r\n]*$")))]
    pub parameters: Vec<String>,
    /// When true, the host is power-cycled after the install, in place of a warm reboot. Defaults to false.
    pub host_power_cycle_required: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Ovs {
    /// A script that bash runs once as root on the card, stopping at the first error. Unset, none is run.
    #[schemars(length(max = 131_072))]
    pub raw_config_script: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigFile {
    /// The file's absolute path on the card.
    #[schemars(length(max = 4096), pattern(r"^/[^\x00\r\n]+$"), extend("example" = "/etc/mellanox/mlnx-bf.conf"))]
    pub path: String,
    /// The text to write to the file. Defaults to empty.
    #[serde(default)]
    #[schemars(length(max = 131_072))]
    pub raw: String,
    /// The file's mode, in octal. Defaults to `0644`.
    #[schemars(pattern("^0?[0-7]{3,4}$"), extend("example" = "0644"))]
    pub permissions: Option<String>,
    /// `override` replaces the file's content, and `append` adds to it. Defaults to `override`.
    #[serde(default)]
    pub operation: FileOperation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileOperation {
    #[default]
    Override,
    Append,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerdConfig {
    /// A registry mirror for nvcr.io, whose certificate is verified. Unset, no mirror is set up.
    #[schemars(length(max = 2048), pattern("^[!-~]+$"), extend("example" = "https://mirror.example.com"))]
    pub registry_endpoint: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FlavorStatus {
    /// The condition `InUse` is true while a DPUSet or a DPU uses this object, whose deletion then waits.
    pub conditions: Vec<Condition>,
}

impl FlavorSpec {
    /// The quantity of a resource in `dpuResources`.
    pub fn needed(&self, resource: &str) -> Option<String> {
        match self.dpu_resources.as_ref()?.get(resource)? {
            IntOrString::Int(number) => Some(number.to_string()),
            IntOrString::String(text) => Some(text.clone()),
        }
    }

    /// A fingerprint of the settings that reach the card. It is stored, so it leaves out defaults: a field that a
    /// later release adds must not change it.
    pub fn fingerprint(&self) -> String {
        fn without_defaults(value: serde_json::Value) -> Option<serde_json::Value> {
            use serde_json::Value::*;
            match value {
                Null | Bool(false) => None,
                Array(items) if items.is_empty() => None,
                Array(items) => Some(items.into_iter().map(without_defaults).collect()),
                Object(fields) => {
                    let kept: BTreeMap<_, _> =
                        fields.into_iter().filter_map(|(name, value)| Some((name, without_defaults(value)?))).collect();
                    if kept.is_empty() { None } else { Some(serde_json::json!(kept)) }
                }
                other => Some(other),
            }
        }
        let settings = Self { dpu_resources: None, system_reserved_resources: None, ..self.clone() };
        crate::text::fingerprint(&without_defaults(serde_json::json!(settings)).unwrap_or_default().to_string(), 8)
    }
}

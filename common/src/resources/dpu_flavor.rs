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

/// The settings that an install gives a BlueField. They become its bf.cfg, and all text arrives as it is written.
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
    /// The installer's variables, as NAME=VALUE with no shell quotes. ubuntu_PASSWORD is that user's password hash.
    #[schemars(length(max = 256), inner(length(max = 4096), pattern(r"^[A-Za-z_][A-Za-z0-9_]*=[^\x00]*$")))]
    #[serde(default)]
    pub bfcfg_parameters: Vec<String>,
    #[serde(default)]
    pub grub: Grub,
    #[serde(default)]
    pub sysctl: Sysctl,
    #[schemars(length(max = 1))]
    #[serde(default)]
    pub nvconfig: Vec<NvConfig>,
    #[serde(default)]
    pub ovs: Ovs,
    #[schemars(length(max = 256))]
    #[serde(default)]
    pub config_files: Vec<ConfigFile>,
    #[serde(default)]
    pub containerd_config: ContainerdConfig,
    /// For whatever places services on the card. It changes nothing there.
    #[serde(default)]
    #[schemars(schema_with = "quantities")]
    pub dpu_resources: Option<BTreeMap<String, IntOrString>>,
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
    #[schemars(length(max = 256), inner(length(max = 1024), pattern(ONE_LINE)))]
    pub kernel_parameters: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sysctl {
    #[schemars(length(max = 256), inner(length(max = 1024), pattern(ONE_LINE)))]
    pub parameters: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NvConfig {
    #[schemars(pattern(r"^\*$"), extend("example" = "*"))]
    pub device: Option<String>,
    /// For mlxconfig, as NAME=VALUE.
    #[schemars(length(max = 256), inner(length(max = 256), pattern(r"^[A-Za-z][^=\s\x00]*=[^\x00\r\n]*$")))]
    pub parameters: Vec<String>,
    /// Power-cycle the host after the install, in place of a warm reboot.
    pub host_power_cycle_required: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Ovs {
    /// Run once by bash on the card, stopping at the first error.
    #[schemars(length(max = 131_072))]
    pub raw_config_script: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigFile {
    #[schemars(length(max = 4096), pattern(r"^/[^\x00\r\n]+$"), extend("example" = "/etc/mellanox/mlnx-bf.conf"))]
    pub path: String,
    #[serde(default)]
    #[schemars(length(max = 131_072))]
    pub raw: String,
    #[schemars(pattern("^0?[0-7]{3,4}$"), extend("example" = "0644"))]
    pub permissions: Option<String>,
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
    /// A mirror for nvcr.io. Its certificate is verified.
    #[schemars(length(max = 2048), pattern("^[!-~]+$"), extend("example" = "https://mirror.example.com"))]
    pub registry_endpoint: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FlavorStatus {
    pub conditions: Vec<Condition>,
}

impl FlavorSpec {
    /// Of what reaches the card. It is stored, so it leaves out defaults: a later release's new field must not change it.
    pub fn fingerprint(&self) -> String {
        fn essence(value: serde_json::Value) -> Option<serde_json::Value> {
            use serde_json::Value::*;
            match value {
                Null | Bool(false) => None,
                Array(items) => {
                    Some(items).filter(|items| !items.is_empty()).map(|items| items.into_iter().map(essence).collect())
                }
                Object(fields) => {
                    let kept: BTreeMap<_, _> =
                        fields.into_iter().filter_map(|(name, value)| Some((name, essence(value)?))).collect();
                    (!kept.is_empty()).then(|| serde_json::json!(kept))
                }
                other => Some(other),
            }
        }
        let settings = Self { dpu_resources: None, system_reserved_resources: None, ..self.clone() };
        crate::text::fingerprint(&essence(serde_json::json!(settings)).unwrap_or_default().to_string(), 8)
    }
}

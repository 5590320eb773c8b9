//! The CustomResourceDefinitions of the kinds in this folder.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    BFB, DPU, DPUCluster, DPUFlavor, DPUSet, DeviceHistory, DriverUpgrade, FROZEN_ADVICE, FROZEN_FIELDS,
    GPUFirmwareUpdate, GPURecoveryPlan, NodeRecovery, RecoveryApproval, RecoveryRequest,
};
use crate::cluster::CORE_KINDS;

/// The label on the CRDs that only rollouts and the history need, so that `kubectl apply --selector` can leave them out.
const OPTIONAL_LABEL: &str = "defib.dev/optional";
/// The JSON pointer from a CRD to the schema of its kind's `spec`.
const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
const CANNOT_CHANGE: &str = "cannot be changed; create another";

/// The CRDs, with the CEL rules that only an API server can apply: those that compare with the old object, or that need
/// the server's time zone tables.
pub fn all() -> Vec<Value> {
    let mut definitions = vec![
        plan_crd(),
        approval_crd(),
        request_crd(),
        firmware_update_crd(),
        json!(DriverUpgrade::crd()),
        with_immutable_fields(BFB::crd(), &["url", "fileName", "checksum"]),
        flavor_crd(),
        json!(DPUSet::crd()),
        with_immutable_fields(DPU::crd(), &["nodeName", "pciAddress", "bfb", "dpuFlavor"]),
        dpu_cluster_crd(),
        json!(DeviceHistory::crd()),
        json!(NodeRecovery::crd()),
    ];
    definitions.iter_mut().for_each(bound_integers);
    definitions
}

fn plan_crd() -> Value {
    let mut crd = json!(GPURecoveryPlan::crd());
    add_rule(&mut crd, "/properties/approvals/items/properties/window/properties/timeZone", time_zone_rule());
    let unique_ids = rule(
        "self.all(a, !has(a.id) || self.exists_one(b, has(b.id) && b.id == a.id))",
        "an id is used twice in this plan",
    );
    add_rule(&mut crd, "/properties/approvals", unique_ids);
    // Every field of a plan is optional.
    default_to_empty_spec(&mut crd);
    crd
}

/// An approval can be revoked, and cannot be changed in any other way.
fn approval_crd() -> Value {
    let mut crd = json!(RecoveryApproval::crd());
    for name in spec_field_names(&crd) {
        if name != "revoked" && name != "revokedBy" {
            add_rule(&mut crd, "", rule(&unchanged(&name), &format!("{name} {CANNOT_CHANGE} approval")));
        }
    }
    add_rule(
        &mut crd,
        "",
        rule("self.revoked || !oldSelf.revoked", "a revoked approval stays revoked; create another"),
    );
    let keeps_revoker = format!("!oldSelf.revoked || ({})", unchanged("revokedBy"));
    add_rule(&mut crd, "", rule(&keeps_revoker, "revokedBy cannot be changed once the approval is revoked"));
    add_rule(&mut crd, "/properties/window/properties/timeZone", time_zone_rule());
    crd
}

/// A request cannot be changed, except that `releasedBy` can be added once.
fn request_crd() -> Value {
    let mut crd = json!(RecoveryRequest::crd());
    for name in spec_field_names(&crd) {
        let may_be_added = if name == "releasedBy" { "!has(oldSelf.releasedBy) || " } else { "" };
        let expression = format!("{may_be_added}({})", unchanged(&name));
        add_rule(&mut crd, "", rule(&expression, &format!("a request {CANNOT_CHANGE}")));
    }
    crd
}

/// The `FROZEN_FIELDS` of an update cannot be changed while it runs.
fn firmware_update_crd() -> Value {
    let mut crd = json!(GPUFirmwareUpdate::crd());
    let is_idle =
        "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error']";
    let freeze = |name: &&str| {
        let is_unchanged = unchanged(&format!("spec.{name}"));
        rule(&format!("{is_idle} || ({is_unchanged})"), &format!("spec.{name} {FROZEN_ADVICE}"))
    };
    // These rules are on the whole object, since a rule on the spec could not see the status.
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] =
        FROZEN_FIELDS.iter().map(freeze).collect();
    crd
}

/// A vendor's controller sets `kubeconfig` once it has created the cluster.
fn dpu_cluster_crd() -> Value {
    let mut crd = json!(DPUCluster::crd());
    let expression = format!("(!has(oldSelf.kubeconfig) && oldSelf.type != 'kamaji') || ({})", unchanged("kubeconfig"));
    add_rule(&mut crd, "", rule(&expression, &format!("kubeconfig {CANNOT_CHANGE} DPUCluster")));
    crd
}

fn flavor_crd() -> Value {
    let mut crd = json!(DPUFlavor::crd());
    add_rule(&mut crd, "", rule("self == oldSelf", &format!("a DPUFlavor {CANNOT_CHANGE}")));
    default_to_empty_spec(&mut crd);
    crd
}

fn with_immutable_fields(crd: CustomResourceDefinition, names: &[&str]) -> Value {
    let advice = format!("{CANNOT_CHANGE} {}", crd.spec.names.kind);
    let mut crd = json!(crd);
    for name in names {
        add_rule(&mut crd, "", rule(&unchanged(name), &format!("{name} {advice}")));
    }
    crd
}

/// One entry of `x-kubernetes-validations`.
fn rule(expression: &str, message: &str) -> Value {
    json!({ "rule": expression, "message": message })
}

fn time_zone_rule() -> Value {
    rule(
        "timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0",
        "is not a time zone; use an IANA name such as Europe/Berlin",
    )
}

/// A CEL expression that holds if an update leaves the field as it was, whether set or unset. It avoids `self.?field`,
/// since an API server cannot estimate the cost of comparing optional values.
fn unchanged(name: &str) -> String {
    format!("has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name} : !has(oldSelf.{name})")
}

/// Appends a rule to the schema at `pointer`, which is relative to the spec's schema. `""` is the spec itself.
fn add_rule(crd: &mut Value, pointer: &str, rule: Value) {
    let Some(schema) = crd.pointer_mut(&format!("{SPEC}{pointer}")) else { return };
    let mut rules = schema["x-kubernetes-validations"].as_array().cloned().unwrap_or_default();
    rules.push(rule);
    schema["x-kubernetes-validations"] = rules.into();
}

/// Lets an object leave out its `spec`.
fn default_to_empty_spec(crd: &mut Value) {
    if let Some(spec) = crd.pointer_mut(SPEC) {
        spec["default"] = json!({});
    }
}

fn spec_field_names(crd: &Value) -> Vec<String> {
    let fields = crd.pointer(&format!("{SPEC}/properties")).and_then(Value::as_object);
    fields.map(|fields| fields.keys().cloned().collect()).unwrap_or_default()
}

/// Gives every `uint32` in `schema` a maximum. An API server does not know that format, and would store a number that
/// defib cannot read back.
fn bound_integers(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            if fields.get("format").is_some_and(|format| format == "uint32") {
                fields.entry("maximum").or_insert(u32::MAX.into());
            }
            fields.values_mut().for_each(bound_integers);
        }
        Value::Array(items) => items.iter_mut().for_each(bound_integers),
        _ => {}
    }
}

/// The CRDs as they are shipped.
///
/// Before 1.34 an API server ignores the `maxLength` of an int-or-string when it estimates a CEL rule's cost, and
/// refuses a CRD with DPUFlavor's rule on reserved resources as the Rust type states it.
pub fn shipped() -> Result<Vec<Value>, String> {
    let mut definitions = all();
    *part_of_spec(&mut definitions, "DPUFlavor", "/x-kubernetes-validations/0/rule")? =
        reserved_resources_rule().into();
    // An assignment's flavor needs no rule: it is a copy of a DPUFlavor that has passed the rule, and the rule's cost
    // would count once for each assignment.
    let copy = "/properties/assignments/items/properties/dpus/properties/flavor";
    if let Value::Object(schema) = part_of_spec(&mut definitions, "NodeRecovery", copy)? {
        schema.remove("x-kubernetes-validations");
    }
    for definition in &mut definitions {
        if !CORE_KINDS.iter().any(|kind| definition["spec"]["names"]["kind"] == *kind) {
            definition["metadata"]["labels"] = json!({ OPTIONAL_LABEL: "true" });
        }
    }
    Ok(definitions)
}

/// A rule that means the same as the rule on `FlavorSpec` at half the estimated cost, since it avoids `string()`. It
/// cannot replace that rule, because the CEL library that checks files has no `type()`.
fn reserved_resources_rule() -> String {
    let [reserved, total] = ["systemReservedResources", "dpuResources"].map(|field| {
        let amount = format!("self.{field}[name]");
        format!("(type({amount}) == int ? quantity('0').add(int({amount})) : quantity({amount}))")
    });
    format!(
        "!has(self.systemReservedResources) || (has(self.dpuResources) && self.systemReservedResources.all(name, \
         name in self.dpuResources && {reserved}.compareTo({total}) <= 0))"
    )
}

/// The part of `kind`'s CRD at `pointer`, which is relative to the spec's schema.
fn part_of_spec<'a>(definitions: &'a mut [Value], kind: &str, pointer: &str) -> Result<&'a mut Value, String> {
    let definition = definitions.iter_mut().find(|definition| definition["spec"]["names"]["kind"] == kind);
    definition
        .and_then(|definition| definition.pointer_mut(&format!("{SPEC}{pointer}")))
        .ok_or_else(|| format!("the schema of {kind}'s spec has no {pointer}"))
}

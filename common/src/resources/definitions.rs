//! The CustomResourceDefinitions of the kinds in this folder.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    BFB, DPU, DPUCluster, DPUFlavor, DPUSet, DriverUpgrade, FROZEN_ADVICE, FROZEN_FIELDS, GPUFirmwareUpdate,
    GPURecoveryPlan, NodeRecovery, RecoveryApproval, RecoveryRequest,
};
use crate::cluster::CORE_KINDS;

/// On the CRDs that only rollouts need, so that `kubectl apply --selector` can leave them out.
const OPTIONAL_LABEL: &str = "defib.dev/optional";
const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";

/// The CRDs, with the rules that only an API server can apply: they compare with the old object, or need its tables.
pub fn all() -> Vec<Value> {
    let rule = |rule: &str, message: &str| json!({ "rule": rule, "message": message });
    let zone = rule(
        "timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0",
        "is not a time zone; use an IANA name such as Europe/Berlin",
    );
    let frozen = "cannot be changed; create another";
    let add = |crd: CustomResourceDefinition, rules: Vec<(&str, Value)>| {
        let mut crd = json!(crd);
        for (path, rule) in rules {
            let Some(schema) = crd.pointer_mut(&format!("{SPEC}{path}")) else { continue };
            let earlier = schema["x-kubernetes-validations"].as_array().cloned().unwrap_or_default();
            schema["x-kubernetes-validations"] = earlier.into_iter().chain([rule]).collect();
        }
        crd
    };

    let unique = rule(
        "self.all(a, !has(a.id) || self.exists_one(b, has(b.id) && b.id == a.id))",
        "an id is used twice in this plan",
    );
    let plan_zone = "/properties/approvals/items/properties/window/properties/timeZone";
    let mut plan = add(GPURecoveryPlan::crd(), vec![(plan_zone, zone.clone()), ("/properties/approvals", unique)]);
    // Every field of a plan is optional.
    plan.pointer_mut(SPEC).into_iter().for_each(|spec| spec["default"] = json!({}));

    let fields_of = |crd: CustomResourceDefinition| {
        json!(crd).pointer(&format!("{SPEC}/properties")).and_then(Value::as_object).cloned().unwrap_or_default()
    };
    // The server cannot put a price on comparing optional values, so `self.?field` will not do.
    let unchanged = |name: &str| {
        format!("has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name} : !has(oldSelf.{name})")
    };
    let fixed =
        fields_of(RecoveryApproval::crd()).into_iter().filter(|(name, _)| name != "revoked" && name != "revokedBy");
    let fixed = fixed.map(|(name, _)| ("", rule(&unchanged(&name), &format!("{name} {frozen} approval"))));
    let stays_revoked =
        ("", rule("self.revoked || !oldSelf.revoked", "a revoked approval stays revoked; create another"));
    let revoker = format!("!oldSelf.revoked || ({})", unchanged("revokedBy"));
    let keeps_revoker = ("", rule(&revoker, "revokedBy cannot be changed once the approval is revoked"));
    let approval = add(
        RecoveryApproval::crd(),
        fixed.chain([stays_revoked, keeps_revoker, ("/properties/window/properties/timeZone", zone)]).collect(),
    );

    let fixed = fields_of(RecoveryRequest::crd()).into_iter().map(|(name, _)| {
        let may_be_added = if name == "releasedBy" { "!has(oldSelf.releasedBy) || " } else { "" };
        ("", rule(&format!("{may_be_added}({})", unchanged(&name)), &format!("a request {frozen}")))
    });
    let request = add(RecoveryRequest::crd(), fixed.collect());

    // A rule on the spec could not see the status.
    let mut update = json!(GPUFirmwareUpdate::crd());
    let is_idle =
        "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error']";
    let freeze = |name: &&str| {
        let same = unchanged(&format!("spec.{name}"));
        rule(&format!("{is_idle} || ({same})"), &format!("spec.{name} {FROZEN_ADVICE}"))
    };
    update["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] =
        FROZEN_FIELDS.iter().map(freeze).collect();
    let fix = |crd: CustomResourceDefinition, names: &[&str]| {
        let advice = format!("{frozen} {}", crd.spec.names.kind);
        add(crd, names.iter().map(|name| ("", rule(&unchanged(name), &format!("{name} {advice}")))).collect())
    };
    let mut flavor = add(DPUFlavor::crd(), vec![("", rule("self == oldSelf", &format!("a DPUFlavor {frozen}")))]);
    flavor.pointer_mut(SPEC).into_iter().for_each(|spec| spec["default"] = json!({}));
    let mut definitions = vec![
        plan,
        approval,
        request,
        update,
        json!(DriverUpgrade::crd()),
        fix(BFB::crd(), &["url", "fileName", "checksum"]),
        flavor,
        json!(DPUSet::crd()),
        fix(DPU::crd(), &["nodeName", "pciAddress", "bfb", "dpuFlavor"]),
        fix(DPUCluster::crd(), &["kubeconfig"]),
        json!(NodeRecovery::crd()),
    ];
    definitions.iter_mut().for_each(bound_integers);
    definitions
}

/// An API server does not know the format `uint32`, and would store a number that defib cannot read back.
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
    // This is a copy of a DPUFlavor that has passed the rule, and its cost would count once for each assignment.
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

/// Means the same as the rule on `FlavorSpec` at half the estimated cost, since it avoids `string()`. It cannot replace
/// that rule, because the CEL library that checks files has no `type()`.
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

fn part_of_spec<'a>(definitions: &'a mut [Value], kind: &str, pointer: &str) -> Result<&'a mut Value, String> {
    let definition = definitions.iter_mut().find(|definition| definition["spec"]["names"]["kind"] == kind);
    definition
        .and_then(|definition| definition.pointer_mut(&format!("{SPEC}{pointer}")))
        .ok_or_else(|| format!("the schema of {kind}'s spec has no {pointer}"))
}

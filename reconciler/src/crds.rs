//! The CRDs as they are shipped.
//!
//! Before 1.34 an API server ignores the `maxLength` of an int-or-string when it estimates a CEL rule's cost, and
//! refuses a CRD with DPUFlavor's rule on reserved resources as the Rust type states it.

use anyhow::Context;
use serde_json::Value;

const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";

pub fn definitions() -> anyhow::Result<Vec<Value>> {
    let mut definitions = defib_common::cluster::definitions();
    *part_of_spec(&mut definitions, "DPUFlavor", "/x-kubernetes-validations/0/rule")? =
        reserved_resources_rule().into();
    // This is a copy of a DPUFlavor that has passed the rule, and its cost would count once for each assignment.
    let copy = "/properties/assignments/items/properties/dpus/properties/flavor";
    if let Value::Object(schema) = part_of_spec(&mut definitions, "NodeRecovery", copy)? {
        schema.remove("x-kubernetes-validations");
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

fn part_of_spec<'a>(definitions: &'a mut [Value], kind: &str, pointer: &str) -> anyhow::Result<&'a mut Value> {
    let definition = definitions.iter_mut().find(|definition| definition["spec"]["names"]["kind"] == kind);
    definition
        .and_then(|definition| definition.pointer_mut(&format!("{SPEC}{pointer}")))
        .with_context(|| format!("the schema of {kind}'s spec has no {pointer}"))
}

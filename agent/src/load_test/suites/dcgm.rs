//! NVIDIA's `dcgmi diag`, of DCGM 3 and 4. It needs a running host engine.

use defib_common::PciAddress;
use serde_json::Value;

use super::{Results, Suite, ask, first_json, items, text};
use crate::host::Host;

pub struct Dcgm;

const PROGRAM: &str = "dcgmi";
/// The category whose tests look at the software and at stored state, and put no load on the GPU.
const DEPLOYMENT: &str = "Deployment";
// Values of `dcgmErrorSeverity_t`.
const ISOLATE: u64 = 2;
const CONFIGURATION: u64 = 5;
const RESET: u64 = 6;

impl Suite for Dcgm {
    fn program(&self) -> &'static str {
        PROGRAM
    }

    fn arguments(&self, host: &dyn Host, card: PciAddress, level: u8) -> Result<Vec<String>, String> {
        let exit = ask(host, PROGRAM, &["discovery", "-l"])?;
        let id =
            gpu_id(&exit.output, card).ok_or_else(|| format!("dcgmi discovery does not list {card}: it {exit}"))?;
        Ok(["diag", "-r", &level.to_string(), "-i", &id.to_string(), "-j"].map(String::from).into())
    }

    fn read(&self, output: &str, level: u8) -> Result<Results, String> {
        let json = first_json(output)?;
        let report = json.get("DCGM Diagnostic").or(json.get("DCGM GPU Diagnostic")).ok_or("printed no report")?;
        let mut results = Results::default();
        results.errors.extend(report["runtime_error"].as_str().map(String::from));
        for category in items(&report["test_categories"]) {
            let is_deployment = category["category"] == DEPLOYMENT;
            for test in items(&category["tests"]) {
                // A failure that belongs to no one GPU is only in the summary.
                let has_own_failure = items(&test["results"]).any(|result| result["status"] == "Fail");
                let summary =
                    test.get("test_summary").filter(|summary| summary["status"] == "Fail" && !has_own_failure);
                let name = text(&test["name"]);
                results.errors.extend(summary.map(|summary| describe(name, summary)));
                for result in items(&test["results"]) {
                    add_result(&mut results, name, result, is_deployment, level);
                }
            }
        }
        Ok(results)
    }
}

fn add_result(results: &mut Results, name: &str, result: &Value, is_deployment: bool, level: u8) {
    let severities: Vec<_> =
        items(&result["warnings"]).filter_map(|warning| warning["error_severity"].as_u64()).collect();
    let is_grave = severities.iter().any(|severity| [ISOLATE, RESET].contains(severity));
    let is_configuration = !severities.is_empty() && severities.iter().all(|severity| *severity == CONFIGURATION);
    match text(&result["status"]) {
        "Fail" if is_grave || !(is_deployment || is_configuration) => results.failed.push(describe(name, result)),
        "Fail" => results.errors.push(describe(name, result)),
        // DCGM passes a memory test that could not allocate its memory, with a warning.
        "Pass" if result.get("warnings").is_some() => results.inconclusive.push(name.into()),
        // Above level 1, a GPU on which every test with a load was skipped has not been tested.
        "Pass" if is_deployment && level > 1 => {}
        "Pass" => results.passed.push(name.into()),
        _ => results.inconclusive.push(name.into()),
    }
}

fn describe(name: &str, result: &Value) -> String {
    let warnings = &result["warnings"];
    format!("{name}: {}", warnings[0]["warning"].as_str().or(warnings.as_str()).unwrap_or("failed"))
}

/// DCGM's own number for the GPU, from the table of `dcgmi discovery -l`, where it is on the first of the GPU's rows.
fn gpu_id(table: &str, card: PciAddress) -> Option<u32> {
    let mut id = None;
    for line in table.lines() {
        let [_, number, information, ..] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else { continue };
        id = number.parse().ok().or(id);
        if information.strip_prefix("PCI Bus ID: ").is_some_and(|address| address.parse().ok() == Some(card)) {
            return id;
        }
    }
    None
}

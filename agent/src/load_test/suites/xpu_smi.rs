//! Intel's `xpu-smi diag`, which only releases 1.x have.

use defib_common::PciAddress;

use super::{Results, Suite, first_json, items, text};
use crate::{
    host::Host,
    vendor::{tool::Tool, xpu_smi},
};

pub struct XpuSmi;

impl Suite for XpuSmi {
    fn program(&self) -> &'static str {
        xpu_smi::XpuSmi.program()
    }

    fn arguments(&self, host: &dyn Host, card: PciAddress, level: u8) -> Result<Vec<String>, String> {
        if !xpu_smi::is_version_1(&xpu_smi::XpuSmi.identify(host)?) {
            return Err("xpu-smi has no diag since 2.0; use the quick or the long test".into());
        }
        Ok(["diag", "-d", &card.to_string(), "-l", &level.to_string(), "-j"].map(String::from).into())
    }

    fn read(&self, output: &str, _: u8) -> Result<Results, String> {
        let report = first_json(output)?;
        let mut results = Results::default();
        results.errors.extend(report["error"].as_str().map(String::from));
        for component in items(&report["component_list"]) {
            let name = text(&component["component_type"]).trim_start_matches("XPUM_DIAG_").to_lowercase();
            let message = text(&component["message"]);
            let is_software = name.starts_with("software");
            // The codec tests need programs and sample files of their own, and many models have no thresholds.
            let is_optional = name.contains("codec") || message.contains("Unconfigured or invalid threshold");
            match text(&component["result"]) {
                "Pass" if is_software => {}
                "Pass" => results.passed.push(name),
                "Fail" if is_software => results.errors.push(message.into()),
                "Fail" if !is_optional => results.failed.push(message.into()),
                _ => results.inconclusive.push(name),
            }
        }
        Ok(results)
    }
}

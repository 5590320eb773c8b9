//! Stands in for `dcgmi diag` of DCGM 4, for `rvs`, and for `xpu-smi diag` of 1.3, with the output that their sources
//! write.

use defib_common::PciAddress;
use serde_json::json;

use super::{
    amdgpu,
    load::LoadFault,
    machine::Machine,
    nvidia,
    nvidia_smi::bus_id,
    tools::{ToolOutput, flag_value},
};

impl Machine {
    fn gpus_of(&self, driver: &str) -> Vec<PciAddress> {
        self.listed().filter(|address| self.functions[address].driver.as_deref() == Some(driver)).collect()
    }

    fn computes_rightly(&self, gpu: PciAddress) -> bool {
        self.get(gpu).is_some_and(|gpu| gpu.slow_faults.under_load != Some(LoadFault::WrongAnswers))
    }

    pub fn dcgmi(&self, arguments: &[&str]) -> ToolOutput {
        let gpus = self.gpus_of(nvidia::DRIVER);
        if !self.services.get("nvidia-dcgm").is_some_and(|engine| engine.running) {
            return (255, "Error: unable to establish a connection to the specified host: localhost".into());
        }
        if arguments == ["discovery", "-l"] {
            let rows = gpus.iter().enumerate().map(|(id, gpu)| {
                format!(
                    "| {id:<6} | Name: NVIDIA H100 80GB HBM3 |\n|        | PCI Bus ID: {} |\n+--------+---+\n",
                    bus_id(*gpu)
                )
            });
            return (
                0,
                format!("{} GPUs found.\n| GPU ID | Device Information |\n{}", gpus.len(), rows.collect::<String>()),
            );
        }
        let id = flag_value(arguments, "-i").and_then(|id| id.parse::<usize>().ok()).unwrap_or_default();
        let is_right = gpus.get(id).is_some_and(|gpu| self.computes_rightly(*gpu));
        let passed = json!({ "entity_group": "GPU", "entity_group_id": 1, "entity_id": id, "status": "Pass" });
        let mut memory = passed.clone();
        if !is_right {
            memory["status"] = "Fail".into();
            memory["warnings"] =
                json!([{ "warning": format!("A memory mismatch was detected on GPU {id}"), "error_severity": 2 }]);
        }
        let category =
            |category, name, result| json!({ "category": category, "tests": [{ "name": name, "results": [result] }] });
        let categories = [category("Deployment", "software", passed), category("Hardware", "memory", memory)];
        (
            if is_right { 0 } else { 205 },
            format!("{:#}\n", json!({ "DCGM Diagnostic": { "test_categories": categories } })),
        )
    }

    /// An action that misses its target has still run, so the summary says PASS and the exit code is 0.
    pub fn rvs(&self, arguments: &[&str]) -> ToolOutput {
        let gpus = self.gpus_of(amdgpu::DRIVER).into_iter().zip(28851..);
        if arguments == ["-g"] {
            let lines = gpus.map(|(gpu, id)| format!("{gpu} - GPU[ 2 - {id:5}] AMD Instinct MI300X (Device 29857)\n"));
            return (0, format!("Supported GPUs available:\n{}", lines.collect::<String>()));
        }
        let mut chosen = gpus.filter(|(_, id)| flag_value(arguments, "-i") == Some(&id.to_string()));
        let is_right = chosen.next().is_some_and(|(gpu, _)| self.computes_rightly(gpu));
        let results = format!(
            "{{\n\"version\":\"1.0\",\n\"babel\":{{\n\n  \"hbm_basic\":[\n{{\n    \"pass\" : \"{is_right}\"\n  }}  ]"
        );
        (
            0,
            format!(
                "{results}\n| ROCm Validation Suite (RVS) Summary |\n| hbm_basic | BABEL | \x1b[32mPASS\x1b[0m |\n"
            ),
        )
    }

    pub fn xpu_smi_diag(&self, arguments: &[&str]) -> ToolOutput {
        let is_right =
            flag_value(arguments, "-d").and_then(|gpu| gpu.parse().ok()).is_some_and(|gpu| self.computes_rightly(gpu));
        let result = if is_right { "Pass" } else { "Fail" };
        let components = json!([
            { "component_type": "XPUM_DIAG_SOFTWARE_LIBRARY", "message": "Pass to check libraries.", "result": "Pass" },
            { "component_type": "XPUM_DIAG_LIGHT_COMPUTATION", "message": format!("{result} to check computation."), "result": result },
        ]);
        (if is_right { 0 } else { 45 }, format!("{:#}\n", json!({ "component_list": components, "result": result })))
    }
}

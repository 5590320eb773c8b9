//! A stand-in for `nvidia-smi -q` and `nvidia-smi nvlink`, with the headings of releases 550 and 570.

use defib_common::PciAddress;

use super::{
    machine::Machine,
    nvidia::{FABRIC_MANAGER, HOST_ENGINE, LastingFault, NVLINKS, PERSISTENCED},
    nvidia_smi::bus_id,
};

impl Machine {
    fn gpu_uuid(&self, address: PciAddress) -> String {
        format!(
            "GPU-5e000000-0000-4000-8000-{:012x}",
            self.functions[&address].serial.unwrap_or_default() & 0xffff_ffff_ffff
        )
    }

    /// The GPU's section of `nvidia-smi -q`. Each line is a depth, a name, and a value unless it is only a heading.
    pub fn nvidia_report(&self, address: PciAddress) -> String {
        let function = &self.functions[&address];
        let gpu = &function.nvidia;
        let field = |name| {
            let value = self.field(address, name).unwrap_or_default();
            value.trim_matches(['[', ']']).trim_start_matches("state ").trim_start_matches("status ").trim().to_owned()
        };
        let yes_or_no = |name| field(name).replace('0', "No").replace('1', "Yes");
        let degrees = if function.slow_faults.is_hot { 94 } else { 31 };
        let edge_width = function.link_width;
        let mut lines = vec![
            (1, "Persistence Mode", field("persistence_mode")),
            (1, "MIG Mode", String::new()),
            (2, "Current", field("mig.mode.current")),
            (1, "Serial Number", format!("165{:010}", function.serial.unwrap_or_default() % 10_000_000_000)),
            (1, "GPU UUID", self.gpu_uuid(address)),
            (1, "VBIOS Version", "96.00.74.00.0D".into()),
            (1, "GPU Reset Status", String::new()),
            (2, "Reset Required", field("reset_status.reset_required")),
            (1, "GPU Recovery Action", field("gpu_recovery_action")),
            (1, "PCI", String::new()),
            (2, "GPU Link Info", String::new()),
            (3, "PCIe Generation", String::new()),
            (4, "Current", "4".into()),
            (3, "Link Width", String::new()),
            (4, "Current", format!("{edge_width}x")),
            (2, "Replays Since Reset", "0".into()),
            (1, "Performance State", field("pstate")),
            (1, "Clocks Event Reasons", String::new()),
            (2, "HW Slowdown", field("clocks_throttle_reasons.hw_slowdown")),
            (3, "HW Power Brake Slowdown", field("clocks_throttle_reasons.hw_power_brake_slowdown")),
            (2, "SW Thermal Slowdown", if function.slow_faults.is_throttled { "Active" } else { "Not Active" }.into()),
            (1, "Utilization", String::new()),
            (2, "Gpu", "0 %".into()),
            (1, "ECC Errors", String::new()),
            (2, "Volatile", String::new()),
            (3, "DRAM Correctable", function.slow_faults.memory_corrected.to_string()),
            (3, "DRAM Uncorrectable", gpu.uncorrected_errors.to_string()),
            (1, "Remapped Rows", String::new()),
            (2, "Pending", yes_or_no("remapped_rows.pending")),
            (2, "Remapping Failure Occurred", yes_or_no("remapped_rows.failure")),
            (1, "Temperature", String::new()),
            (2, "GPU Current Temp", format!("{degrees} C")),
            (2, "GPU T.Limit Temp", format!("{} C", 87 - degrees)),
            (1, "Fabric", String::new()),
            (2, "State", field("fabric.state")),
            (2, "Status", field("fabric.status")),
        ];
        // The daemons have the GPU open, and no context on it.
        let daemons = [PERSISTENCED, FABRIC_MANAGER, HOST_ENGINE];
        let mut jobs = self.processes.iter().filter(|holder| holder.node == function.nvidia_path());
        match jobs.find(|holder| !daemons.contains(&holder.command.as_str())) {
            Some(job) => lines.extend([(1, "Processes", String::new()), (2, "Process ID", job.pid.to_string())]),
            None => lines.push((1, "Processes", "None".into())),
        }
        let mut report = format!("GPU {}\n", bus_id(address));
        for (depth, name, value) in lines {
            let heading = format!("{}{name}", "    ".repeat(depth));
            report += &if value.is_empty() { format!("{heading}\n") } else { format!("{heading:42}: {value}\n") };
        }
        report + "\n"
    }

    /// The GPU's part of `nvidia-smi nvlink` with this flag.
    pub fn nvlink_listing(&self, address: PciAddress, flag: &str) -> String {
        let function = &self.functions[&address];
        let gpu = &function.nvidia;
        let mut listing =
            format!("GPU {}: NVIDIA H100 80GB HBM3 (UUID: {})\n", function.drm_minor, self.gpu_uuid(address));
        if gpu.mig_enabled {
            return listing + "NVML: Unable to retrieve NVLink information as all links are inActive\n";
        }
        for link in 0..NVLINKS {
            let is_down = link == 3 && (gpu.has(LastingFault::NvlinkDown) || gpu.has_lost_link);
            let text = match flag {
                "--errorcounters" => "Replay Errors: 0",
                _ if is_down => "<inactive>",
                _ => "26.562 GB/s",
            };
            listing += &format!("\t Link {link}: {text}\n");
        }
        listing
    }
}

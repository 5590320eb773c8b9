//! A stand-in for nvidia-smi. Its words and exit codes are those of release 550, and of 570 for the fields that differ.

use defib_common::{PciAddress, resources::Holder};

use super::{
    machine::{Depth, Machine, Symptom},
    nvidia::{DRIVER, FABRIC_MANAGER, FIRST_AMPERE, FIRST_HOPPER, Fabric, LastingFault, MigInstance, PERSISTENCED},
    tools::{Quirk, ToolOutput, flag_value},
};

/// An address as nvidia-smi prints it: in capitals, with a domain of eight digits.
pub fn bus_id(address: PciAddress) -> String {
    format!("0000{address}").to_uppercase()
}

impl Machine {
    pub fn nvidia_smi(&mut self, arguments: &[&str]) -> ToolOutput {
        let mut all_gpus = self.bound_to(DRIVER);
        if all_gpus.is_empty() {
            return (9, "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.".into());
        }
        all_gpus.retain(|gpu| !self.functions[gpu].has_symptom(Symptom::DoesNotStart));
        let find = |name: &str| name.parse().ok().filter(|address| all_gpus.contains(address));
        let named: Option<Vec<PciAddress>> = match flag_value(arguments, "-i") {
            Some(names) => names.split(',').map(find).collect(),
            None => Some(all_gpus.clone()),
        };
        let Some(gpus) = named.filter(|gpus| !gpus.is_empty()) else {
            return (6, "No devices were found".into());
        };
        if let Some(lost) = gpus.iter().find(|&&gpu| !self.is_reachable(gpu)) {
            return (15, format!("Unable to determine the device handle for GPU {lost}: GPU is lost."));
        }
        if let Some(index) = gpus.iter().position(|gpu| self.functions[gpu].nvidia.has_no_handle) {
            return (255, format!("Unable to determine the device handle for GPU{index}: Unknown Error"));
        }
        #[cfg(test)]
        if let Some(text) = self.replayed.get(if arguments[0] == "-i" { "summary" } else { arguments[0] }) {
            return (0, text.clone());
        }
        let is_query = |word: &str| word.starts_with("--query-gpu=") || word.starts_with("--query-remapped-rows=");
        match arguments {
            [query, ..] if is_query(query) => self.query_gpus(&gpus, query.split_once('=').unwrap_or_default().1),
            ["--gpu-reset" | "-r", ..] => self.reset_gpus(&gpus, &all_gpus),
            ["-pm", mode, ..] => self.set_persistence(gpus[0], *mode == "1"),
            ["-mig", mode, ..] => {
                self.update(gpus[0], |gpu| gpu.nvidia.mig_enabled = *mode == "1");
                (0, "All done.".into())
            }
            ["mig", command @ ..] => self.mig(gpus[0], command),
            ["-q", ..] => (0, gpus.iter().map(|&gpu| self.nvidia_report(gpu)).collect()),
            ["nvlink", flag, ..] => (0, gpus.iter().map(|&gpu| self.nvlink_listing(gpu, flag)).collect()),
            ["-i", _] if self.functions[&gpus[0]].nvidia.has(LastingFault::CorruptInforom) => {
                (14, format!("WARNING: infoROM is corrupted at gpu {}", gpus[0]))
            }
            ["-i", _] => (0, "|  No running processes found  |".into()),
            _ => (2, "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.".into()),
        }
    }

    /// Answers a query of fields. nvidia-smi exits with 0 whatever a field says, and with 2 if it knows no such field.
    fn query_gpus(&self, gpus: &[PciAddress], fields: &str) -> ToolOutput {
        let mut rows = String::new();
        for &gpu in gpus {
            let values: Option<Vec<_>> = fields.split(',').map(|field| self.field(gpu, field)).collect();
            let Some(values) = values else {
                return (2, format!("Field \"{fields}\" is not a valid field to query."));
            };
            rows += &values.join(", ");
            rows.push('\n');
        }
        (0, rows)
    }

    /// The value of one field of a query, or `None` if this release has no such field.
    pub fn field(&self, address: PciAddress, field: &str) -> Option<String> {
        #[cfg(test)]
        if let Some(text) = self.replayed.get(field) {
            return Some(text.clone());
        }
        let function = &self.functions[&address];
        let is_550 = self.tools.has_nvidia_550;
        let gpu = &function.nvidia;
        let is_wedged = function.is_wedged();
        let needs_reset = is_wedged || gpu.has(LastingFault::ResetRequired);
        let fabric = if function.ids.device_id.0 >= FIRST_HOPPER { Some(gpu.fabric) } else { None };
        let either = |condition, if_true, if_false| if condition { if_true } else { if_false };
        let text = match field {
            "pci.bus_id" | "gpu_bus_id" => return Some(bus_id(address)),
            "gpu_recovery_action" if is_550 => return None,
            _ if gpu.has(LastingFault::Timeouts) => "[Timeout]",
            "gpu_recovery_action" if self.driver_wants_reboot => "Reboot",
            "gpu_recovery_action" => either(needs_reset, "Reset", "None"),
            _ if field.starts_with("reset_status.") && !is_550 => "[Requested functionality has been deprecated]",
            "reset_status.reset_required" => either(needs_reset, "Yes", "No"),
            "reset_status.drain_and_reset_recommended" => "No",
            "name" => "NVIDIA H100 80GB HBM3",
            "pstate" => either(is_wedged, "[GPU requires reset]", "P0"),
            "temperature.gpu" => either(is_wedged, "[GPU requires reset]", "31"),
            "memory.total" => "81559",
            "persistence_mode" => either(self.is_persistent(address), "Enabled", "Disabled"),
            "mig.mode.current" => either(gpu.mig_enabled, "Enabled", "Disabled"),
            "fabric.state" => match fabric {
                None => "state  N/A",
                Some(Fabric::InProgress) => "state  In Progress",
                Some(Fabric::Completed) => "state  Completed",
            },
            "fabric.status" => either(fabric == Some(Fabric::Completed), "status Success", "status N/A"),
            _ if field.starts_with("remapped_rows.") && !gpu.mig_instances.is_empty() => "[N/A]",
            "remapped_rows.pending" => either(function.slow_faults.has_pending_page, "1", "0"),
            "remapped_rows.failure" => either(gpu.has(LastingFault::RemapFailure), "1", "0"),
            "retired_pages.pending" => "[N/A]",
            "clocks_throttle_reasons.hw_slowdown" | "clocks_throttle_reasons.hw_power_brake_slowdown" => {
                either(gpu.has(LastingFault::PowerBrake), "Active", "Not Active")
            }
            "clocks_throttle_reasons.hw_thermal_slowdown" => "Not Active",
            _ => return None,
        };
        Some(text.to_owned())
    }

    /// A GPU is in persistence mode while nvidia-persistenced has it open.
    fn is_persistent(&self, gpu: PciAddress) -> bool {
        self.processes
            .iter()
            .any(|holder| holder.command == PERSISTENCED && holder.node == self.functions[&gpu].nvidia_path())
    }

    fn set_persistence(&mut self, gpu: PciAddress, on: bool) -> ToolOutput {
        if self.functions[&gpu].nvidia.has(LastingFault::Timeouts) {
            let error = format!("Unable to determine current persistence mode for GPU {}: Timeout", bus_id(gpu));
            return (255, format!("{error}\nTerminating early due to previous errors."));
        }
        let node = self.functions[&gpu].nvidia_path();
        self.processes.retain(|holder| holder.command != PERSISTENCED || holder.node != node);
        if on && let Some(daemon) = self.processes.iter().find(|holder| holder.command == PERSISTENCED).cloned() {
            self.processes.push(Holder { node, ..daemon });
        }
        (0, "All done.".into())
    }

    /// The `mig` subcommand. An instance's ID is its first slice plus 1.
    fn mig(&mut self, address: PciAddress, command: &[&str]) -> ToolOutput {
        let mut gpu = self.functions[&address].nvidia.clone();
        let number = |word: &str| word.parse::<u32>().unwrap_or_default();
        match command {
            _ if !gpu.mig_enabled => return (0, "No MIG-enabled devices found.".into()),
            ["-lgi" | "-lci", ..] if gpu.mig_instances.is_empty() => {
                return (6, "No GPU instances found: Not Found".into());
            }
            ["-lgi", ..] => {
                let row = |instance: &MigInstance| {
                    format!(
                        "|   0  MIG 3g.40gb  {}  {}  {}:4  |\n",
                        instance.profile,
                        instance.start + 1,
                        instance.start
                    )
                };
                return (0, gpu.mig_instances.iter().map(row).collect());
            }
            ["-lci", ..] => {
                let row = |instance: &MigInstance| {
                    Some(format!(
                        "|   0  {}  MIG 3g.40gb  {}  0  0:3  |\n",
                        instance.start + 1,
                        instance.compute_profile?
                    ))
                };
                return (0, gpu.mig_instances.iter().filter_map(row).collect());
            }
            ["-cgi", ..] if gpu.has(LastingFault::RefusesMig) => {
                return (23, "Failed to create GPU instances: Insufficient Resources".into());
            }
            ["-cgi", placement, ..] => {
                let (profile, start) = placement.split_once(':').unwrap_or_default();
                gpu.mig_instances.push(MigInstance {
                    profile: number(profile),
                    start: number(start),
                    compute_profile: None,
                });
            }
            ["-cci", profile, "-gi", id, ..] => {
                let instance = gpu.mig_instances.iter_mut().find(|instance| instance.start + 1 == number(id));
                if let Some(instance) = instance {
                    instance.compute_profile = Some(number(profile));
                }
            }
            _ => return (2, "Invalid combination of input arguments.".into()),
        }
        self.update(address, |function| function.nvidia = gpu);
        (0, "Successfully created".into())
    }

    fn reset_gpus(&mut self, gpus: &[PciAddress], all_gpus: &[PciAddress]) -> ToolOutput {
        let has_fabric_manager = self.processes.iter().any(|process| process.command == FABRIC_MANAGER);
        for gpu in gpus {
            let name = bus_id(*gpu);
            let function = &self.functions[gpu];
            let model = function.ids.device_id.0;
            // Before Ampere, and on Ampere without Fabric Manager, GPUs that share NVLinks are only reset together.
            let needs_peers = model < FIRST_AMPERE || (model < FIRST_HOPPER && !has_fabric_manager);
            if needs_peers && gpus.len() < all_gpus.len() {
                return (255, format!("GPU {name} must be reset together with its NVLink peers."));
            }
            let is_client = |holder: &Holder| holder.node == function.nvidia_path() && holder.command != FABRIC_MANAGER;
            if self.has_modeset || self.processes.iter().any(is_client) {
                return (
                    255,
                    format!("The following GPUs could not be reset:\n  GPU {name}: In use by another client"),
                );
            }
        }
        let reset = match self.tools.quirk {
            Some(Quirk::DropsOperation) => &[],
            Some(Quirk::ResetsWrongCard) => &all_gpus[..1],
            Some(Quirk::SkipsPeers) => &gpus[..1],
            _ => gpus,
        };
        if !self.has_quirk(Quirk::Pretends) {
            for &gpu in reset {
                self.apply_remedy(gpu, Depth::Function);
            }
        }
        let lines = reset.iter().map(|&gpu| format!("GPU {} was successfully reset.\n", bus_id(gpu)));
        (0, lines.chain(["All done.\n".into()]).collect())
    }
}

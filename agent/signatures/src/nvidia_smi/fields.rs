//! The fields of one GPU's report that defib reads.

use defib_common::{PciAddress, text::printable};

/// The most values kept of one GPU. A report has about 50, and one more for each process.
const MOST_VALUES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    Uuid,
    Serial,
    Vbios,
    Persistence,
    Mig,
    RecoveryAction,
    ResetRequired,
    LinkGeneration,
    LinkWidth,
    Replays,
    PerformanceState,
    Slowdown,
    ThermalSlowdown,
    PowerBrake,
    Throttling,
    Utilization,
    Corrected,
    Uncorrected,
    SramThreshold,
    RepairPending,
    Unrepairable,
    RetiredPages,
    RemapPending,
    RemappedUncorrected,
    RemapFailure,
    Temperature,
    TemperatureMargin,
    TemperatureLimit,
    MemoryTemperature,
    MemoryTemperatureLimit,
    Power,
    Clock,
    FabricState,
    FabricStatus,
    FabricHealth,
    Processes,
    ProcessId,
}

impl Field {
    /// The field at a path of headings (`-q`) or of elements (`-q -x`). Some fields have several values.
    fn at(path: &str) -> Option<Self> {
        // Release 535 renamed the throttle reasons.
        Some(match path.to_lowercase().replace("throttle", "event").as_str() {
            "gpu uuid" | "uuid" => Self::Uuid,
            "serial number" | "serial" => Self::Serial,
            "vbios version" | "vbios_version" => Self::Vbios,
            "persistence mode" | "persistence_mode" => Self::Persistence,
            "mig mode/current" | "mig_mode/current_mig" => Self::Mig,
            "gpu recovery action" | "gpu_recovery_action" => Self::RecoveryAction,
            "gpu reset status/reset required"
            | "gpu reset status/drain and reset recommended"
            | "gpu_reset_status/reset_required"
            | "gpu_reset_status/drain_and_reset_recommended" => Self::ResetRequired,
            "pci/gpu link info/pcie generation/current" | "pci/pci_gpu_link_info/pcie_gen/current_link_gen" => {
                Self::LinkGeneration
            }
            "pci/gpu link info/link width/current" | "pci/pci_gpu_link_info/link_widths/current_link_width" => {
                Self::LinkWidth
            }
            "pci/replays since reset" | "pci/replay_counter" => Self::Replays,
            "performance state" | "performance_state" => Self::PerformanceState,
            "clocks event reasons/hw slowdown" | "clocks_event_reasons/clocks_event_reason_hw_slowdown" => {
                Self::Slowdown
            }
            "clocks event reasons/hw slowdown/hw thermal slowdown"
            | "clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown" => Self::ThermalSlowdown,
            "clocks event reasons/hw slowdown/hw power brake slowdown"
            | "clocks_event_reasons/clocks_event_reason_hw_power_brake_slowdown" => Self::PowerBrake,
            "clocks event reasons/sw thermal slowdown"
            | "clocks_event_reasons/clocks_event_reason_sw_thermal_slowdown" => Self::Throttling,
            "utilization/gpu" | "utilization/gpu_util" => Self::Utilization,
            "ecc errors/volatile/sram correctable"
            | "ecc errors/volatile/dram correctable"
            | "ecc errors/volatile/single bit/total"
            | "ecc_errors/volatile/sram_correctable"
            | "ecc_errors/volatile/dram_correctable"
            | "ecc_errors/volatile/single_bit/total" => Self::Corrected,
            "ecc errors/volatile/sram uncorrectable"
            | "ecc errors/volatile/sram uncorrectable parity"
            | "ecc errors/volatile/sram uncorrectable sec-ded"
            | "ecc errors/volatile/dram uncorrectable"
            | "ecc errors/volatile/double bit/total"
            | "ecc_errors/volatile/sram_uncorrectable"
            | "ecc_errors/volatile/sram_uncorrectable_parity"
            | "ecc_errors/volatile/sram_uncorrectable_secded"
            | "ecc_errors/volatile/dram_uncorrectable"
            | "ecc_errors/volatile/double_bit/total" => Self::Uncorrected,
            "ecc errors/aggregate/sram threshold exceeded" | "ecc_errors/aggregate/sram_threshold_exceeded" => {
                Self::SramThreshold
            }
            "ecc errors/channel repair pending"
            | "ecc errors/tpc repair pending"
            | "ecc_errors/channel_repair_pending"
            | "ecc_errors/tpc_repair_pending" => Self::RepairPending,
            "ecc errors/unrepairable memory" | "ecc_errors/unrepairable_memory" => Self::Unrepairable,
            "retired pages/single bit ecc"
            | "retired pages/double bit ecc"
            | "retired_pages/multiple_single_bit_retirement/retired_count"
            | "retired_pages/double_bit_retirement/retired_count" => Self::RetiredPages,
            "retired pages/pending page blacklist"
            | "remapped rows/pending"
            | "retired_pages/pending_blacklist"
            | "retired_pages/pending_retirement"
            | "remapped_rows/remapped_row_pending" => Self::RemapPending,
            "remapped rows/uncorrectable error" | "remapped_rows/remapped_row_unc" => Self::RemappedUncorrected,
            "remapped rows/remapping failure occurred" | "remapped_rows/remapped_row_failure" => Self::RemapFailure,
            "temperature/gpu current temp" | "temperature/gpu_temp" => Self::Temperature,
            "temperature/gpu t.limit temp" | "temperature/gpu_temp_tlimit" => Self::TemperatureMargin,
            "temperature/gpu slowdown temp" | "temperature/gpu_temp_slow_threshold" => Self::TemperatureLimit,
            "temperature/memory current temp" | "temperature/memory_temp" => Self::MemoryTemperature,
            "temperature/memory max operating temp" | "temperature/gpu_temp_max_mem_threshold" => {
                Self::MemoryTemperatureLimit
            }
            "power readings/power draw"
            | "gpu power readings/power draw"
            | "gpu power readings/average power draw"
            | "power_readings/power_draw"
            | "gpu_power_readings/power_draw"
            | "gpu_power_readings/average_power_draw" => Self::Power,
            "clocks/sm" | "clocks/sm_clock" => Self::Clock,
            "fabric/state" => Self::FabricState,
            "fabric/status" => Self::FabricStatus,
            "fabric/health/summary" => Self::FabricHealth,
            "processes" => Self::Processes,
            "processes/process id" | "processes/process_info/pid" => Self::ProcessId,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Value {
    pub field: Field,
    pub text: String,
    pub line: u64,
    /// The value's own heading or element.
    pub label: String,
}

/// What a report says of one GPU. A field that is missing, `N/A` or an error is unknown.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuReport {
    pub address: PciAddress,
    /// The line at which the GPU's section begins.
    pub line: u64,
    /// Whether the section was read up to its processes, which come after all that is judged.
    pub is_whole: bool,
    values: Vec<Value>,
}

impl GpuReport {
    pub(super) fn new(address: PciAddress, line: u64) -> Self {
        Self { address, line, is_whole: false, values: Vec::new() }
    }

    /// Keeps the value, if it is of a field that matters. `path` is its headings or elements, from the outermost.
    pub(super) fn add(&mut self, path: &[String], text: &str, line: u64) {
        let Some(field) = Field::at(&path.join("/")) else { return };
        self.is_whole |= field == Field::Processes;
        if self.values.len() < MOST_VALUES {
            let label = path.last().cloned().unwrap_or_default();
            self.values.push(Value { field, text: printable(text, 100), line, label });
        }
    }

    pub(super) fn values(&self, field: Field) -> impl Iterator<Item = &Value> {
        self.values.iter().filter(move |value| value.field == field)
    }

    pub(super) fn text(&self, field: Field) -> Option<&str> {
        self.values(field).next().map(|value| value.text.as_str())
    }

    /// The whole numbers that the field's values begin with, as in `31 C`, `16x` and `67.74 W`.
    fn numbers(&self, field: Field) -> impl Iterator<Item = i64> {
        self.values(field).filter_map(|value| value.text.split([' ', '.', 'x']).next()?.parse().ok())
    }

    pub(super) fn number(&self, field: Field) -> Option<i64> {
        self.numbers(field).next()
    }

    /// The sum of the field's counters. Absent if none could be read.
    pub(super) fn total(&self, field: Field) -> Option<u64> {
        self.numbers(field).filter_map(|number| u64::try_from(number).ok()).reduce(u64::saturating_add)
    }

    /// Whether any of the field's flags is set. Absent if none is a yes or a no.
    pub(super) fn flag(&self, field: Field) -> Option<bool> {
        let flag = |value: &Value| match value.text.as_str() {
            "Yes" | "Active" | "Enabled" => Some(true),
            "No" | "Not Active" | "Disabled" => Some(false),
            _ => None,
        };
        self.values(field).filter_map(flag).max()
    }

    /// An identifier or a version. Errors, `N/A` and the 0 of a board without a serial number are none.
    fn identifier(&self, field: Field) -> Option<String> {
        let is_real = |text: &&str| text.contains(|sign| matches!(sign, '1'..='9')) && !text.contains(' ');
        self.text(field).filter(is_real).map(String::from)
    }

    pub fn uuid(&self) -> Option<String> {
        self.text(Field::Uuid).filter(|uuid| uuid.starts_with("GPU-")).map(String::from)
    }

    pub fn board_serial(&self) -> Option<String> {
        self.identifier(Field::Serial)
    }

    pub fn vbios(&self) -> Option<String> {
        self.identifier(Field::Vbios)
    }

    /// Whether the report says that no process uses the GPU.
    pub fn is_idle(&self) -> bool {
        self.text(Field::Processes) == Some("None")
    }

    /// Whether the GPU ran before nvidia-smi opened it. If it did not, its links are still training.
    pub fn was_running(&self) -> bool {
        self.flag(Field::Persistence) == Some(true) || self.text(Field::ProcessId).is_some()
    }

    /// Whether the GPU's NVLinks can be judged. MIG takes them all down.
    pub fn has_settled_links(&self) -> bool {
        self.was_running() && self.flag(Field::Mig) != Some(true)
    }
}

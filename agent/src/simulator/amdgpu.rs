//! The simulated amdgpu: its hives, its compute driver's files and its messages.

use std::io;

use defib_common::PciAddress;

use super::{
    machine::{Depth, Function, Machine, Symptom},
    tools::ToolOutput,
};

pub const DRIVER: &str = "amdgpu";
pub const KFD_NODE: &str = "/dev/kfd";
const MI300X_VF: u16 = 0x74b5;
const KFD: &str = "/sys/class/kfd/kfd";

/// How the reset ends that amdgpu makes by itself after a ring has hung.
#[derive(Clone, Copy)]
pub enum Recovery {
    Succeeds,
    Fails,
    NeverEnds,
}

impl Function {
    /// The files in which amdgpu gives an Instinct's identity, errors and metrics.
    pub fn amdgpu_files(&self) -> [(&'static str, String); 7] {
        let faults = &self.slow_faults;
        let serial = self.serial.unwrap_or_default();
        let pages = [(true, 'R'), (faults.has_pending_page, 'P'), (faults.has_failed_page, 'F')];
        let pages = pages
            .iter()
            .filter(|(is_listed, _)| *is_listed)
            .map(|(_, flag)| format!("0x00012a40 : 0x00001000 : {flag}\n"));
        // A table of revision 1.3, whose byte 116 has the flag for the GPU's temperature.
        let mut metrics = [&[120, 0, 1, 3][..], &[0; 116]].concat();
        metrics[116] = faults.is_throttled.into();
        [
            ("ras/umc_err_count", format!("ue: {}\nce: {}", faults.uncorrected, faults.memory_corrected)),
            ("ras/gpu_vram_bad_pages", pages.collect()),
            ("gpu_metrics", String::from_utf8_lossy(&metrics).into()),
            ("gpu_busy_percent", "0".into()),
            ("unique_id", format!("{serial:016x}")),
            ("serial_number", format!("69{:010}", serial % 10_000_000_000)),
            ("vbios_version", "113-D67301-063".into()),
        ]
    }
}

impl Machine {
    /// For each compute partition: its GPU, its number within that GPU, and its `gpu_id` in KFD.
    fn partitions(&self) -> Vec<(PciAddress, u32, u32)> {
        let partitions_of = |gpu: PciAddress| {
            let function = &self.functions[&gpu];
            (0..=function.extra_partitions).map(move |number| (gpu, number, 1000 + 8 * function.drm_minor + number))
        };
        self.bound_to(DRIVER).into_iter().flat_map(partitions_of).collect()
    }

    /// The files of KFD, the compute driver, and amdgpu's recovery files in debugfs, each as its path and its text.
    pub fn kfd_files(&self) -> Vec<(String, String)> {
        let mut files = vec![(format!("{KFD}/uevent"), "MAJOR=235\nMINOR=0\nDEVNAME=kfd".to_owned())];
        // A guest has no say over the hive that its VF is in.
        let physical = self.bound_to(DRIVER).into_iter().filter(|gpu| self.functions[gpu].ids.device_id.0 != MI300X_VF);
        files.extend(physical.map(|gpu| (self.recovery_file(gpu), String::new())));
        if self.hides_kfd_topology {
            return files;
        }
        let mut file = |name: String, text: String| files.push((format!("{KFD}/{name}"), text));
        let partitions = self.partitions();
        file("topology/nodes/0/gpu_id".into(), "0".into());
        for (&(gpu, number, id), index) in partitions.iter().zip(1..) {
            let function = &self.functions[&gpu];
            let bus = function.parent.and_then(|port| self.functions.get(&port)?.secondary_bus).unwrap_or_default();
            let minor = if number == 0 { 128 + function.drm_minor } else { 192 + 8 * function.drm_minor + number };
            let location = u32::from(bus) << 8 | number;
            file(format!("topology/nodes/{index}/gpu_id"), id.to_string());
            let properties = format!("location_id {location}\ndomain 0\ndrm_render_minor {minor}");
            file(format!("topology/nodes/{index}/properties"), properties);
        }
        for pid in self.processes.iter().filter(|holder| holder.node == KFD_NODE).map(|holder| holder.pid) {
            let used_gpu = self.kfd_users.get(&pid).and_then(|gpu| self.functions.get(gpu));
            for &(_, _, id) in &partitions {
                file(format!("proc/{pid}/vram_{id}"), "0".into());
            }
            // The process has its memory on the GPU's last partition.
            // The file outlives the GPU's place in the topology.
            if let Some(function) = used_gpu {
                let id = 1000 + 8 * function.drm_minor + function.extra_partitions;
                file(format!("proc/{pid}/vram_{id}"), "1073741824".into());
            }
        }
        files
    }

    fn hive_members(&self, address: PciAddress) -> Vec<PciAddress> {
        let hive = self.functions.get(&address).and_then(|function| function.hive);
        self.functions.iter().filter(|(_, other)| hive.is_some() && other.hive == hive).map(|(gpu, _)| *gpu).collect()
    }

    /// A GPU that is reset alone comes back without its links, and takes any running peer with it.
    pub fn disturb_hive(&mut self, address: PciAddress) {
        for gpu in self.hive_members(address) {
            self.update(gpu, |gpu| gpu.is_unlinked = true);
            if gpu != address && self.bound_to(DRIVER).contains(&gpu) {
                self.run_amdgpu_recovery(gpu, Recovery::Fails);
            }
        }
    }

    fn recovery_file(&self, gpu: PciAddress) -> String {
        format!("/sys/kernel/debug/dri/{}/amdgpu_gpu_recover", self.functions[&gpu].drm_minor)
    }

    /// Stands in for `cat` on `amdgpu_gpu_recover`, whose read resets the GPU's whole hive.
    /// The read never ends if an earlier recovery hangs.
    pub fn read_recovery_file(&mut self, path: &str) -> io::Result<ToolOutput> {
        let Some(address) = self.bound_to(DRIVER).into_iter().find(|&gpu| self.recovery_file(gpu) == path) else {
            return Ok((1, format!("cat: {path}: No such file or directory")));
        };
        let mut hive = self.hive_members(address);
        // amdgpu takes a GPU that has left the PCI tree off its hive's list.
        hive.retain(|gpu| self.functions[gpu].listed);
        if hive.iter().any(|gpu| self.functions[gpu].has_symptom(Symptom::Stuck)) {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "was still running at its deadline"));
        }
        self.dev_err(address, "amdgpu: GPU reset begin!");
        for &gpu in &hive {
            self.apply_remedy(gpu, Depth::Function);
        }
        let is_cured = hive.iter().all(|gpu| self.functions[gpu].fault.is_none());
        for gpu in hive {
            self.dev_err(gpu, if is_cured { "amdgpu: GPU reset(2) succeeded!" } else { "amdgpu: GPU reset(2) failed" });
        }
        Ok((0, if is_cured { "0" } else { "-62" }.into()))
    }

    pub fn start_amdgpu(&mut self, address: PciAddress) {
        let Some(function) = self.get(address).cloned() else { return };
        if function.is_wedged() {
            self.dev_err(address, "amdgpu: Fatal error during GPU init");
            self.dev_err(address, "probe with driver amdgpu failed with error -22");
            return self.update(address, |function| function.driver = None);
        }
        // A GPU that has had no work since its reset has narrowed its link.
        self.update(address, |gpu| {
            if gpu.resets > 0 {
                gpu.link_width = 1;
            }
        });
        self.drm_uevent("add", address, &[]);
        self.printk(0, &format!("[drm] Initialized amdgpu 3.61.0 for {address} on minor {}", function.drm_minor), None);
        self.pci_uevent("bind", address, &[]);
    }

    /// Logs a ring's timeout and amdgpu's own reset, and leaves the GPU with a fault unless that reset succeeds.
    pub fn run_amdgpu_recovery(&mut self, address: PciAddress, recovery: Recovery) {
        let ending: &[&str] = match recovery {
            Recovery::Succeeds => &["GPU reset succeeded, trying to resume", "GPU reset(1) succeeded!"],
            Recovery::Fails => &[
                &format!("ASIC reset failed with error, -62 for drm dev, {address}"),
                "GPU reset(1) failed",
                "GPU reset end with ret = -62",
                "GPU Recovery Failed: -62",
            ],
            Recovery::NeverEnds => &[],
        };
        match recovery {
            Recovery::Succeeds => {}
            Recovery::Fails => self.set_fault(address, Symptom::Wedged, Depth::Function),
            Recovery::NeverEnds => self.set_fault(address, Symptom::Stuck, Depth::Power),
        }
        for text in ["ring sdma0 timeout, signaled seq=7140, emitted seq=7142", "GPU reset begin!"].iter().chain(ending)
        {
            self.dev_err(address, &format!("amdgpu: {text}"));
        }
    }
}

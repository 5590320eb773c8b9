//! What `defib inject` can do to a simulated card.

use defib_common::{PciAddress, resources::Injection};

use super::{
    amdgpu::{self, Recovery},
    load::{LoadFault, OpenCl},
    machine::{Depth, Fault, GPU_DRIVER, Machine, Symptom},
    nvidia::{self, LastingFault},
};

/// The drivers of which the device must have one for the injection. Empty if any device will do.
fn required_drivers(injection: Injection) -> &'static [&'static str] {
    use Injection::*;
    match injection {
        Wedged | WedgedSoft | WedgedHard | Dead | Stuck | BadLanes | Survivability | Hang | Forged | HeldByService => {
            &[GPU_DRIVER]
        }
        XidReset | XidFallenOff | InitFails | EccUncorrected | PowerBrake | SmiHangs | SmiUnknownError => {
            &[nvidia::DRIVER]
        }
        SxidFatal => &[nvidia::SWITCH_DRIVER],
        AmdgpuRecovers | AmdgpuResetFails | AmdgpuResetHangs | RasError => &[amdgpu::DRIVER],
        EccCorrected | RemapPending | RemapFails | FabricLinkDown => &[nvidia::DRIVER, amdgpu::DRIVER],
        InstallFails | InstallWorks | FlashRecovery => &["mlx5_core"],
        _ => &[],
    }
}

impl Machine {
    pub fn inject(&mut self, address: PciAddress, injection: Injection) -> Result<(), String> {
        let native_driver = self
            .functions
            .get(&address)
            .filter(|function| function.physical.is_none())
            .and_then(|function| function.native_driver.as_deref());
        let is_known = native_driver.is_some_and(|driver| {
            [GPU_DRIVER, nvidia::DRIVER, nvidia::SWITCH_DRIVER, amdgpu::DRIVER].contains(&driver)
        }) || self.dpus.iter().any(|dpu| dpu.card == Some(address));
        let driver_name = native_driver.unwrap_or_default().to_owned();
        let bridges: Vec<_> = self.above(address).collect();
        // An Intel or AMD card has a switch of its own: a downstream port, an upstream port, then the host's.
        let has_switch = matches!(native_driver, Some(GPU_DRIVER | amdgpu::DRIVER));
        // `upstream` is the card's end of the link to the host: for a card without a switch, the device itself.
        let (downstream, upstream, port) = match &bridges[..] {
            [downstream, upstream, port, ..] if has_switch => (downstream, upstream, port),
            [port, ..] if is_known => (port, &address, port),
            _ => return Err(format!("{address} is not a simulated GPU; `defib devices` lists them")),
        };
        let drivers = required_drivers(injection);
        if !drivers.is_empty() && !drivers.contains(&driver_name.as_str()) {
            let drivers = drivers.join(" or ");
            return Err(format!(
                "that is a fault of {drivers}, which does not drive {address}; see the agent's --simulate"
            ));
        }
        let is_amd = driver_name == amdgpu::DRIVER;
        self.wake(address);
        match injection {
            Injection::Wedged => self.wedge(address, Symptom::Wedged, Depth::Function),
            Injection::WedgedSoft => self.wedge(address, Symptom::Wedged, Depth::Rebind),
            Injection::WedgedHard => self.wedge(address, Symptom::Wedged, Depth::Power),
            Injection::Dead => self.wedge(address, Symptom::Wedged, Depth::Never),
            Injection::Stuck => self.wedge(address, Symptom::Stuck, Depth::Never),
            Injection::BadLanes => self.wedge(address, Symptom::BadLanes, Depth::Function),
            Injection::AllOnes => self.set_fault(address, Symptom::AllOnes, Depth::Power),
            Injection::Vanished => {
                self.remove(*upstream);
                self.set_fault(address, Symptom::AllOnes, Depth::Bus);
            }
            Injection::AerFatal => {
                let source = format!("AER: Uncorrectable (Fatal) error message received from {address}");
                self.dev_err(*bridges.last().unwrap_or(port), &source);
                self.dev_err(address, "AER: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible");
                self.dev_err(address, "AER: can't recover (no error_detected callback)");
                // The kernel resets the link, and leaves the restoring to a handler that the driver does not have.
                self.update(address, |gpu| gpu.unconfigured = true);
                self.pci_uevent("change", address, &[("ERROR_EVENT", "FAILED_RECOVERY"), ("DEVICE_ONLINE", "0")]);
                self.dev_err(*downstream, "AER: device recovery failed");
            }
            Injection::Survivability => {
                self.set_fault(address, Symptom::Survivability, Depth::Never);
                self.dev_err(address, "Runtime Survivability mode enabled");
                self.declare_wedged(address, "vendor-specific");
                self.dev_err(address, "Firmware flash required, Please refer to the userspace documentation");
            }
            Injection::Hang => {
                for text in ["Engine reset: engine_class=ccs, logical_mask: 0x1", "reset started", "reset done"] {
                    self.dev_err(address, &format!("[drm] Tile0: GT0: {text}"));
                }
            }
            Injection::Forged => self.printk(1, &format!("xe {address}: [drm] device wedged, needs recovery"), None),
            Injection::Held => self.hold(address, "train.py"),
            Injection::HeldByService => {
                for service in self.services.values_mut() {
                    service.holds = Some(address);
                }
                self.systemctl("start", "xpumd");
            }
            Injection::Released => self.close_everywhere(address),
            Injection::Noisy => self.update(*upstream, |function| function.slow_faults.corrected += 150),
            Injection::Narrow => {
                self.update(*upstream, |function| function.link_width = function.link_width.div_ceil(2))
            }
            Injection::Hot => self.update(address, |gpu| gpu.slow_faults.is_hot = true),
            Injection::Puzzling => {
                self.dev_err(address, &format!("mailbox {} is out of step with its doorbell", fastrand::u8(..)))
            }
            Injection::RasError => self.update(address, |gpu| gpu.slow_faults.uncorrected += 1),
            Injection::EccUncorrected => self.update(address, |gpu| gpu.nvidia.uncorrected_errors += 1),
            Injection::EccCorrected => self.update(address, |gpu| gpu.slow_faults.memory_corrected += 150),
            Injection::RemapPending => self.update(address, |gpu| gpu.slow_faults.has_pending_page = true),
            Injection::RemapFails if is_amd => self.update(address, |gpu| gpu.slow_faults.has_failed_page = true),
            Injection::RemapFails => self.update(address, |gpu| gpu.nvidia.lasting = Some(LastingFault::RemapFailure)),
            Injection::PowerBrake => self.update(address, |gpu| gpu.nvidia.lasting = Some(LastingFault::PowerBrake)),
            Injection::FabricLinkDown if is_amd => self.update(address, |gpu| gpu.is_unlinked = true),
            Injection::FabricLinkDown => self.update(address, |gpu| gpu.nvidia.has_lost_link = true),
            Injection::SmiHangs => self.tools.nvidia_smi_hangs = true,
            Injection::SmiUnknownError => self.update(address, |gpu| gpu.nvidia.has_no_handle = true),
            Injection::Throttled => self.update(address, |gpu| gpu.slow_faults.is_throttled = true),
            Injection::WrongAnswers => self.set_load_fault(address, LoadFault::WrongAnswers),
            Injection::SlowUnderLoad => self.set_load_fault(address, LoadFault::Slow),
            Injection::HangsUnderLoad => self.set_load_fault(address, LoadFault::Hangs),
            Injection::FaultsUnderLoad => self.set_load_fault(address, LoadFault::Faults),
            Injection::NoOpencl => self.tools.opencl = OpenCl::Missing,
            Injection::PortDown
            | Injection::PortFlaps
            | Injection::PortSlow
            | Injection::PortNoisy
            | Injection::PortLosesGid
            | Injection::AdapterNarrow
            | Injection::AdapterLost
            | Injection::DiskWorn
            | Injection::DimmFails
            | Injection::MachineCheck
            | Injection::FanSlow
            | Injection::FanRedundancyLost
            | Injection::PsuFails
            | Injection::PsuRedundancyLost
            | Injection::BatteryLow
            | Injection::CpuMisconfigured => self.inject_into_part(address, injection)?,
            Injection::HostMended => {
                self.update(address, |gpu| {
                    gpu.slow_faults.is_hot = false;
                    gpu.slow_faults.is_throttled = false;
                    gpu.nvidia.lasting.take_if(|fault| *fault == LastingFault::PowerBrake);
                });
                self.inject_into_part(address, injection)?;
            }
            Injection::XidReset => self.time_out_gsp(address),
            Injection::XidFallenOff => self.fall_off_the_bus(address),
            Injection::InitFails => self.fail_to_start(address),
            Injection::SxidFatal => self.fail_switch(address),
            Injection::AmdgpuRecovers => self.run_amdgpu_recovery(address, Recovery::Succeeds),
            Injection::AmdgpuResetFails => self.run_amdgpu_recovery(address, Recovery::Fails),
            Injection::AmdgpuResetHangs => self.run_amdgpu_recovery(address, Recovery::NeverEnds),
            Injection::DriverReplaced => {
                for device in self.replace_module(&driver_name) {
                    self.probe(device);
                }
            }
            Injection::DriverBroken => {
                self.replace_module(&driver_name);
            }
            Injection::InstallFails => self.set_install_failure(address, Some(super::InstallFailure::Fails)),
            Injection::InstallWorks => self.set_install_failure(address, None),
            Injection::FlashRecovery => self.enter_flash_recovery(address),
            Injection::FlashHangs => self.tools.hangs = true,
            Injection::FlashEnds => self.finish_job(),
            Injection::Rebooted => self.is_going_down = true,
            Injection::Swapped => {
                self.remove(*upstream);
                self.update(address, |gpu| {
                    gpu.fault = None;
                    gpu.serial = gpu.serial.map(|old| old + (1 << 32));
                    gpu.chip.restore_factory_firmware();
                    gpu.slow_faults = Default::default();
                    gpu.nvidia = Default::default();
                    gpu.link_width = 8;
                });
                for &bridge in &bridges {
                    self.update(bridge, |bridge| bridge.link_width = 8);
                }
                self.rescan(*port);
            }
        }
        Ok(())
    }

    fn set_load_fault(&mut self, address: PciAddress, fault: LoadFault) {
        self.update(address, |gpu| gpu.slow_faults.under_load = Some(fault));
    }

    fn set_install_failure(&mut self, card: PciAddress, failure: Option<super::InstallFailure>) {
        if let Some(dpu) = self.dpu(card) {
            dpu.injected_failure = failure;
        }
    }

    pub fn set_fault(&mut self, address: PciAddress, symptom: Symptom, cure: Depth) {
        self.update(address, |gpu| gpu.fault = Some(Fault { symptom, cure }));
    }

    /// Gives an Intel GPU a fault, with the messages of an xe whose own reset has failed.
    fn wedge(&mut self, address: PciAddress, symptom: Symptom, cure: Depth) {
        self.set_fault(address, symptom, cure);
        self.dev_err(address, "[drm] Tile0: GT0: reset started");
        self.dev_err(address, "[drm] *ERROR* Tile0: GT0: reset failed (-ETIMEDOUT)");
        self.declare_wedged(address, "rebind,bus-reset");
    }
}

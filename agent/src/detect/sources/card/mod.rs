//! One card's files in sysfs: its PCIe link, and the counters and sensors that its driver publishes.

mod aer;
mod amdgpu;
mod hwmon;
mod ras;
mod xe;

use std::sync::atomic::AtomicBool;

use defib_common::{PciAddress, resources::HealthCause};
use defib_signatures::health::{CardReading, LoadedLink, Part};

use super::{Context, HealthSource, Sample};
use crate::{
    host::Host,
    pci::{self, DeviceInfo, Function},
    state::Board,
    vendor,
};

/// From this load on, a card that saves power on its link has the link at its best.
const BUSY_PERCENT: u64 = 50;

pub struct CardFiles {
    address: PciAddress,
    amdgpu: amdgpu::Throttling,
    xe: xe::Load,
}

impl CardFiles {
    pub fn new(address: PciAddress) -> Self {
        Self { address, amdgpu: amdgpu::Throttling::default(), xe: xe::Load::default() }
    }
}

impl HealthSource for CardFiles {
    fn sample(&mut self, host: &dyn Host, context: &Context, _: &AtomicBool) -> Sample {
        let mut sample = Sample::default();
        let address = self.address;
        let Some(card) = context.card(address) else { return sample };
        let device = &card.info;
        sample.verdicts.push(Part::Card(address).verdict(HealthCause::SlowUnderLoad, card.slowness.clone()));
        let driver = device.function.driver.as_deref();
        let mut reading = CardReading { pcie_corrected: aer::corrected_errors(host, device), ..CardReading::default() };
        let mut board =
            Board { driver_version: driver.and_then(|name| driver_version(host, name)), ..Board::default() };
        // An NVIDIA GPU's sensors come from nvidia-smi.
        if !vendor::nvidia::has_nvidia_driver(&device.function) {
            reading.sensors = Some(Vec::new());
        }
        // The files from here on reach the card, which must be left alone while it sleeps or a guest owns it.
        reading.is_asleep = !Function::is_awake(host, address);
        if !reading.is_asleep && !device.function.is_passed_through() {
            match driver {
                Some("nvidia") => {}
                Some("amdgpu") => {
                    reading.sensors = Some(hwmon::sensors(host, address));
                    ras::read(host, address, context, &mut reading, &mut sample);
                    amdgpu::read(host, address, &mut reading, &mut board);
                    sample.verdicts.extend(self.amdgpu.judge(host, address));
                    sample.verdicts.extend(amdgpu::judge_links(host, address, context.gpu_states.get(&address)));
                }
                Some("xe" | "i915") => {
                    reading.sensors = Some(xe::with_limits(hwmon::sensors(host, address), device.function.ids));
                    reading.workload = self.xe.read(host, address);
                    sample.verdicts.extend(xe::judge_throttling(host, address));
                }
                _ => reading.sensors = Some(hwmon::sensors(host, address)),
            }
            read_link(host, device, &mut reading);
        }
        sample.readings.push((address, reading));
        sample.boards.push((address, board));
        sample
    }
}

/// A driver that comes with the kernel may have no version but the kernel's.
fn driver_version(host: &dyn Host, driver: &str) -> Option<String> {
    // The NVSwitches' driver is part of the GPUs' module.
    let module = if driver == "nvidia-nvswitch" { "nvidia".into() } else { driver.replace('-', "_") };
    host.read(&format!("/sys/module/{module}/version")).or_else(|_| host.read("/proc/sys/kernel/osrelease")).ok()
}

fn read_link(host: &dyn Host, device: &DeviceInfo, reading: &mut CardReading) {
    let Some(link) = pci::link(host, device.card.edge) else { return };
    reading.link_width = Some(link.width);
    let is_busy = reading.workload.is_some_and(|workload| workload.busy_percent >= BUSY_PERCENT);
    let narrows_when_idle = vendor::of(&device.function.ids).is_some_and(|vendor| vendor.narrows_link_when_idle());
    // An NVSwitch has a narrow link by design, and `expect` is about the accelerators.
    if (narrows_when_idle && !is_busy) || !device.function.is_accelerator() || device.function.is_fabric_switch() {
        return;
    }
    // An idle NVIDIA GPU lowers its link's speed, and only nvidia-smi says whether the GPU is idle.
    let speed = if vendor::nvidia::has_nvidia_driver(&device.function) { None } else { link.speed };
    let speed = speed.and_then(|speed| speed.split(['.', ' ']).next()?.parse().ok());
    reading.loaded_link = Some(LoadedLink { width: link.width, speed });
}

/// The number after `key`, in a sysfs file that has one counter on each line.
fn counter(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

/// The sum of the counters that could be read. Absent if none could.
fn total(counters: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    counters.flatten().reduce(u64::saturating_add)
}

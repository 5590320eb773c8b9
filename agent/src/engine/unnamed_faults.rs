//! Finds the GPU behind a fault that NVIDIA's driver has reported without an address, by asking nvidia-smi.

use defib_common::{PciAddress, PciId};
use jiff::Timestamp;

use super::{Engine, Report};
use crate::{
    detect::Fault,
    pci::Function,
    vendor::{
        VerifyError, {self},
    },
};

const NVIDIA: PciId = PciId(0x10de);

impl Engine {
    /// The driver repeats such a line for as long as the fault lasts, so only the first is kept until it is asked about.
    pub(super) fn on_unnamed_gpu_fault(&mut self, fault: &Fault, is_secondary: bool) {
        let is_explained = |(address, device): (&PciAddress, &super::state::DeviceRecord)| {
            device.info.function.ids.vendor_id == NVIDIA
                && self
                    .state
                    .open_event(*address)
                    .is_some_and(|tracked| tracked.remedy.is_some() || tracked.event.unproven)
        };
        // A reset takes links down too.
        if is_secondary && (self.state.repair.is_some() || self.state.devices.iter().any(is_explained)) {
            return;
        }
        self.state_reader.unnamed_fault.get_or_insert_with(|| fault.clone());
    }

    /// The work of asking about each GPU that has no fault yet, if a fault is waiting for that.
    pub(super) fn search_for_unnamed_fault(&mut self) -> Option<impl FnOnce() -> Report + use<>> {
        let fault = self.state_reader.unnamed_fault.take()?;
        let is_candidate = |gpu: &&Function| {
            gpu.ids.vendor_id == NVIDIA
                && self.state.open_event(gpu.address).is_none_or(|tracked| tracked.remedy.is_none())
        };
        let present = self.state.devices.values().filter(|device| device.info.present);
        let gpus: Vec<_> = present.map(|device| &device.info.function).filter(is_candidate).cloned().collect();
        let (host, states) = (self.setup.host.clone(), self.state.gpu_states.clone());
        Some(move || {
            let ask = |gpu: &Function| Some((gpu.address, vendor::of(&gpu.ids)?.needs_reset(&*host, gpu, &states)?));
            Report::Culprits(fault, gpus.iter().filter_map(ask).collect())
        })
    }

    pub(super) fn take_culprits(&mut self, fault: Fault, culprits: Vec<(PciAddress, VerifyError)>, now: Timestamp) {
        if !self.state_reader.finish() {
            return;
        }
        if culprits.is_empty() {
            tracing::warn!("nvidia-smi finds no GPU at fault, though the driver said: {}", fault.text);
        }
        for (address, finding) in culprits {
            self.record_fault(address, "kmsg", &fault, now);
            self.record_fault(address, "probe", &Fault { text: finding.into_text(), ..fault.clone() }, now);
        }
    }
}

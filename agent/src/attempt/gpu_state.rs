//! Saves the state that a GPU loses in a reset, such as its MIG instances, and puts it back. Also switches persistence
//! mode off before a repair, and on again afterwards.

use defib_common::{
    PciAddress,
    resources::{StateReason, Step},
};

use super::{Halt, Repair};
use crate::{
    pci::Function,
    vendor::{self, Persistence, Vendor, VerifyError},
};

impl Repair<'_> {
    /// The card's vendor, if the device is an accelerator.
    pub(super) fn vendor(&self) -> Option<&'static dyn Vendor> {
        let function = &self.work.device.function;
        if function.is_accelerator() { vendor::of(&function.ids) } else { None }
    }

    /// The card and its peers. Until the scope is confirmed, the peers are those of the grant.
    pub(super) fn gpus(&self) -> Vec<PciAddress> {
        let is_confirmed = self.record.progress.method.is_some();
        let peers = if is_confirmed { &self.record.progress.peers } else { &self.record.scope.peers };
        [&[self.work.device.address()], &peers[..]].concat()
    }

    /// Updates the engine's last reading of the GPUs' links and partitions, as far as the GPUs still answer.
    pub(super) fn save_gpu_states(&mut self) -> Result<(), Halt> {
        let Some(vendor) = self.vendor().filter(|vendor| vendor.state_fingerprint(self.host).is_some()) else {
            return Ok(());
        };
        self.report(Step::Pause, "reading the GPUs' links and partitions");
        self.stop_if_asked()?;
        // After an earlier attempt that was never proven, the GPUs' present state is not the one to restore.
        if self.acknowledgement.event.as_ref().is_some_and(|event| event.unproven) {
            return Ok(());
        }
        let gpus = if self.record.restarts_host() { self.partitioned_gpus() } else { self.gpus() };
        for function in gpus.into_iter().filter_map(|gpu| Function::at(self.host, gpu)) {
            // A driver that hangs for one GPU hangs for all, and each would cost a deadline.
            let Ok(Some(state)) = vendor.read_state(self.host, &function) else { break };
            let states = &mut self.record.progress.gpu_states;
            states.insert(function.address, state.keeping_links_of(states.get(&function.address)));
            // The checkpoint renews the deadline, so that each GPU has a whole step's time.
            self.report(Step::Pause, &format!("read the links and partitions of {}", function.address));
        }
        Ok(())
    }

    /// The host's GPUs that have partitions. The card under repair comes last, since it is the least likely to answer.
    fn partitioned_gpus(&self) -> Vec<PciAddress> {
        let states = self.record.progress.gpu_states.iter();
        let mut gpus: Vec<_> = states.filter(|(_, state)| state.has_partitions()).map(|(gpu, _)| *gpu).collect();
        gpus.sort_by_key(|&gpu| gpu == self.work.device.address());
        gpus
    }

    /// Notes every GPU that is in persistence mode, if the plan pauses the persistence daemon. Stopping the daemon
    /// switches the mode off on every GPU, and with `--no-persistence-mode` starting it does not switch the mode on.
    pub(super) fn note_persistence_of_all(&mut self) {
        let Some(vendor) = self.vendor() else { return };
        if self.record.policy.pause.services.iter().any(|unit| vendor.is_persistence_unit(unit)) {
            self.record.progress.persistence_off.extend(vendor.held_by_persistence_daemon(self.host));
        }
    }

    pub(super) fn switch_persistence_off(&mut self) -> Result<(), Halt> {
        let Some(vendor) = self.vendor() else { return Ok(()) };
        for gpu in self.gpus() {
            if !vendor.is_persistent(self.host, gpu) {
                continue;
            }
            let is_new = self.record.progress.persistence_off.insert(gpu);
            self.report(Step::Pause, &format!("switching off the persistence mode of {gpu}"));
            self.stop_if_asked()?;
            if let Err(why) = vendor.set_persistence(self.host, self.grant, gpu, Persistence::Off) {
                if is_new && vendor.is_persistent(self.host, gpu) {
                    self.record.progress.persistence_off.remove(&gpu);
                }
                return Err(Halt::Failed(
                    StateReason::Refused.because(format!("persistence mode holds the GPU: {why}")),
                ));
            }
        }
        Ok(())
    }

    /// Switches persistence mode on again where it was on. Tries every GPU, and returns the first error. A GPU that
    /// refuses stays in the journal, for the next attempt.
    pub(super) fn restore_persistence(&mut self) -> Result<(), String> {
        let Some(vendor) = self.vendor() else { return Ok(()) };
        // The daemon starts first: without it, nvidia-smi would set the driver's own, deprecated mode.
        let mut result = self.start_services(|unit| vendor.is_persistence_unit(unit));
        // After a reboot, the host's own configuration has decided which GPUs are persistent.
        if self.record.rebooted {
            self.record.progress.persistence_off.clear();
        }
        if !self.record.progress.persistence_off.is_empty() {
            let held = vendor.held_by_persistence_daemon(self.host);
            self.record.progress.persistence_off.retain(|gpu| !held.contains(gpu));
        }
        for gpu in self.record.progress.persistence_off.clone() {
            self.report(Step::Resume, &format!("switching on the persistence mode of {gpu}"));
            match vendor.set_persistence(self.host, self.grant, gpu, Persistence::On) {
                Ok(()) => {
                    self.record.progress.persistence_off.remove(&gpu);
                }
                Err(why) => {
                    tracing::warn!(event = %self.record.event_id, "{why}");
                    result = result.and(Err(why));
                }
            }
        }
        result
    }

    /// Sets up the GPUs' partitions again, and returns the first error. The verification judges the result, since a MIG
    /// manager may be doing the same work.
    pub(super) fn restore_gpu_states(&mut self) -> Result<(), VerifyError> {
        let Some(vendor) = self.vendor() else { return Ok(()) };
        // A restart of the host takes the partitions from every GPU. A reset takes them only from the card and its
        // peers.
        let mut states = self.record.progress.gpu_states.clone();
        states.retain(|gpu, _| self.record.restarts_host() || self.gpus().contains(gpu));
        if states.is_empty() {
            return Ok(());
        }
        self.report(Step::Verify, "setting up the GPUs' partitions");
        self.await_proof(|repair| {
            super::verify::require_driver_loaded(repair.host, &repair.work.device)?;
            let mut result = Ok(());
            for (&gpu, state) in &states {
                if Function::driver_of(repair.host, gpu).is_some() {
                    result = result.and(vendor.restore_state(repair.host, repair.grant, gpu, state));
                }
            }
            result
        })
    }
}

//! The order of an attempt on one card: flash, reset, restore, verify.

use std::io;

use defib_common::{
    resources::{StateReason, Step},
    text::listed,
};

use super::{
    Halt, Repair, Task, VerifyError, interrupted, quiesce,
    restart::{BmcPowerCycle, Reboot},
};
use crate::{
    evidence::Capture,
    host::OpenNode,
    pci::{Function, Method},
    state::{CardWork, Record, Saved},
    vendor::Holders,
};

impl Task for CardWork {
    fn carry_out(repair: &mut Repair<'_>) -> Result<String, Halt> {
        let mut result = repair.flash_and_reset();
        if let Err(Halt::Failed(cause)) = &result {
            repair.record.progress.failure = Some(cause.clone());
        }
        if repair.record.progress.committed && !repair.record.rebooted && !repair.record.restarts_host() {
            // Whatever went wrong, no slot stays off and no driver unbound.
            result = result.and(repair.restore());
        }
        // The fabric cannot be proven without the units that set it up.
        let fabric = match repair.vendor() {
            Some(vendor) => repair.start_services(|unit| vendor.is_fabric_unit(unit)),
            None => Ok(()),
        };
        let persistence = repair.restore_persistence();
        let evidence = result
            .and(fabric.map_err(Halt::failed(StateReason::ResumeFailed)))
            .and_then(|()| repair.restore_and_verify())
            .and_then(|evidence| repair.prove_firmware(evidence))?;
        // This error is reported last, since a GPU that is still faulty refuses persistence mode too, and its fault is
        // the better reason.
        persistence
            .map_err(|why| Halt::Failed(StateReason::ResumeFailed.because(format!("the card works, but {why}"))))?;
        Ok(listed(repair.record.progress.restart_note.iter().chain([&evidence])))
    }

    fn inspect(repair: &Repair<'_>) -> Result<String, VerifyError> {
        repair.inspect_card()
    }

    fn holders(repair: &Repair<'_>) -> io::Result<Holders> {
        repair.card_holders()
    }

    fn keep_running(repair: &Repair<'_>) -> Result<Vec<OpenNode>, VerifyError> {
        let Some(vendor) = repair.vendor() else { return Ok(Vec::new()) };
        let gpus = repair.gpus().into_iter().filter_map(|gpu| Function::at(repair.host, gpu));
        gpus.filter_map(|gpu| vendor.keep_running(repair.host, &gpu).transpose()).collect()
    }

    fn cards_to_test(&self) -> Vec<Function> {
        let also_flashed = self.flash.iter().flat_map(|plan| &plan.others).map(|other| &other.device);
        [&self.device].into_iter().chain(also_flashed).map(|device| device.function.clone()).collect()
    }

    /// The vendor's tool can report an AMC reset that never happened, so this checks that the card left the bus.
    fn confirm_job(repair: &mut Repair<'_>, step: Step) -> Result<(), String> {
        if step == Step::Reset && matches!(repair.method(), Method::Amc { .. }) {
            repair.confirm_amc_reset()
        } else {
            Ok(())
        }
    }
}

impl Repair<'_> {
    /// Prepares, flashes and resets, skipping the steps that an earlier agent has done.
    fn flash_and_reset(&mut self) -> Result<(), Halt> {
        let Record { restarts, rebooted, .. } = self.record;
        self.require_resumable()?;
        if rebooted {
            if self.record.restarts_host() {
                return Ok(());
            }
            return Err(Halt::Failed(interrupted("the host rebooted")));
        }
        self.await_pending()?;
        if self.record.progress.reset_done {
            return Ok(());
        }
        // The reset itself may be what brings the agent down.
        if restarts >= 2 && !self.record.restarts_host() {
            return Err(Halt::Failed(interrupted("the agent restarted twice")));
        }
        if !self.record.progress.committed {
            self.prepare()?;
        }
        // An earlier agent may have begun to listen. The faults that a reset causes must not count against the card.
        if !self.record.restarts_host() {
            self.record.progress.listening = false;
        }
        self.flash()?;
        if (restarts > 0 || self.work.flash.is_some()) && self.method().reset_type().is_some() {
            // The engine must know that a flash has ended, or that the card's faults no longer count as a relapse.
            self.report(Step::Unbind, "about to take the card down");
        }
        match self.method() {
            Method::Restart { by_bmc } => {
                // Every fault that the next boot logs for the card counts as a relapse, from the log's first line.
                self.record.progress.listening = true;
                if by_bmc {
                    let secret = self.record.policy.bmc_credentials_secret.clone();
                    Err(self.restart_host(&mut BmcPowerCycle::new(secret)))
                } else {
                    Err(self.restart_host(&mut Reboot))
                }
            }
            Method::Amc { .. } => self.reset_by_amc(),
            Method::Tool { program } => self.reset_by_tool(&program),
            Method::Driver { file } => self.reset_by_driver(&file),
            Method::Keep => Ok(()),
            _ => self.unbind_all().and_then(|()| self.reset()),
        }
    }

    /// Sets up the GPUs' partitions again, then verifies the card and returns the evidence.
    fn restore_and_verify(&mut self) -> Result<String, Halt> {
        let restore_error = match self.restore_gpu_states() {
            // The verification would wait for the driver as long again.
            Err(error @ VerifyError::NoDriver(_)) => return Err(error.into()),
            result => result.err(),
        };
        match (self.verify("the card"), restore_error) {
            (Err(Halt::Failed(cause)), Some(error)) if cause.message != error.text() => {
                Err(Halt::Failed(cause.reason.because(format!("{}; before that, {}", cause.message, error.text()))))
            }
            // The card's proof says nothing of the other GPUs, which lost their partitions to the same boot.
            (Ok(evidence), Some(_)) if self.record.restarts_host() => {
                let still_missing = |error: VerifyError| format!("the card works, but {}", error.text());
                self.restore_gpu_states().map_err(still_missing).map_err(Halt::failed(StateReason::ResumeFailed))?;
                Ok(evidence)
            }
            (result, _) => result,
        }
    }

    /// Keeps what a vendor would ask for, which the reset clears. The repair goes on if that cannot be read or saved.
    fn save_evidence(&self) {
        let Some(card) = self.work.capture_before_reset.clone() else { return };
        let capture = Capture::take(self.host, &self.work.device, card, self.record.event_id.clone());
        if let Err(error) = capture.save(self.evidence_folder, self.work.device.address()) {
            tracing::warn!(event = %self.record.event_id, "the card's evidence was not saved: {error}");
        }
    }

    /// Does all that comes before the first write to the card. When the card is to be flashed or reset, the last step
    /// journals everything that must be restored afterwards.
    fn prepare(&mut self) -> Result<(), Halt> {
        self.require_no_running_job()?;
        self.confirm_firmware()?;
        if matches!(self.method(), Method::Amc { .. }) {
            self.amc_invocation()?;
        }
        self.save_evidence();
        self.save_gpu_states()?;
        if self.record.restarts_host() {
            return self.pause();
        }
        self.note_persistence_of_all();
        self.pause()?;
        self.switch_persistence_off()?;
        self.await_no_holders()?;
        let granted = self.method();
        self.confirm_scope()?;
        // Fabric Manager does not count as a holder for a reset by nvidia-smi, but does for a reset by the kernel.
        if granted.is_vendors_own() && !self.method().is_vendors_own() {
            self.await_no_holders()?;
        }
        self.record.progress.saved =
            Saved::gather(self.host, &self.record).map_err(Halt::failed(StateReason::ResetFailed))?;
        self.record.progress.nodes = self.affected_nodes().map_err(quiesce::holders_unknown)?;
        match self.work.flash {
            Some(_) => self.pass_point_of_no_return(Step::Flash, "about to take the card in hand"),
            None => self.pass_point_of_no_return(Step::Unbind, "about to take the card down"),
        }
    }
}

//! Flashes a card, and reads back what it runs.

use defib_common::resources::{FirmwareType, StateReason, Step};

use super::{Halt, Repair, verify::inspect};
use crate::{
    firmware::{FlashPlan, Part, Reading, source},
    pci::{DeviceInfo, Method},
    redfish::PostError,
    state::Handle,
    vendor::{
        GpuStates, VerifyError,
        tool::{FlashRequest, path_argument, tool_for},
    },
};

impl Repair<'_> {
    fn read_firmware(&self, device: &DeviceInfo, plan: &FlashPlan) -> Result<Reading, String> {
        let tool = tool_for(&device.function.ids)?;
        let cards = [device.address()];
        Ok(self.access.read(self.host, tool, &cards, plan.amc_secret.as_deref()).next().unwrap_or_default())
    }

    /// Checks the files' digests, the tool's release and the card's versions again. The drain may have taken hours, and
    /// any of them may have changed since the flash was planned.
    pub(super) fn confirm_firmware(&mut self) -> Result<(), Halt> {
        let Some(plan) = self.work.flash.clone().filter(|plan| plan.due().next().is_some()) else { return Ok(()) };
        self.report(Step::Flash, "checking the firmware and the card again");
        self.stop_if_asked()?;
        let failed = Halt::failed(StateReason::FlashFailed);
        for part in plan.due() {
            source::verify(&part.path, &part.digest).map_err(&failed)?;
        }
        let found = self.read_firmware(&self.work.device, &plan).map_err(&failed)?;
        let versions = |reading: &Reading| (reading.readout.running.clone(), reading.readout.staged.clone());
        if found.release != plan.before.release || (!plan.is_rescue && versions(&found) != versions(&plan.before)) {
            let why = found.error.unwrap_or("the card's firmware or its tool has changed since they were read".into());
            return Err(Halt::Withdrawn(StateReason::Withdrawn.because(why)));
        }
        Ok(())
    }

    /// Flashes each file that is still due. The first failure stops the rest, and no reset follows it: a card with half
    /// an image keeps running only until it is reset.
    pub(super) fn flash(&mut self) -> Result<(), Halt> {
        let Some(plan) = self.work.flash.clone() else { return Ok(()) };
        let failed = Halt::failed(StateReason::FlashFailed);
        while let Some(part) = plan.due().nth(self.record.progress.flashed) {
            source::verify(&part.path, &part.digest).map_err(&failed)?;
            self.await_no_holders()?;
            let doing = format!("flashing {} from {}", part.kind, part.name);
            if part.by_redfish
                && let Some(secret) = &plan.amc_secret
            {
                self.flash_by_bmc(part, secret, doing)?;
            } else {
                self.flash_by_tool(&plan, part, doing)?;
            }
        }
        Ok(())
    }

    fn flash_by_tool(&mut self, plan: &FlashPlan, part: &Part, doing: String) -> Result<(), Halt> {
        let prepare = || {
            let tool = tool_for(&self.work.device.function.ids)?;
            let file = path_argument(&part.path)?;
            let secret = if part.kind == FirmwareType::Amc { plan.amc_secret.as_ref() } else { None };
            let request = FlashRequest {
                address: self.work.device.address(),
                part: part.kind,
                file,
                is_rescue: plan.is_rescue,
                allows_downgrade: part.allows_downgrade,
                login: secret.map(|name| self.access.secrets.open(name)?.login()).transpose()?,
            };
            let release = plan.before.release.as_ref().ok_or("the tool's release is not known")?;
            Ok((tool, tool.flash_command(self.host, release, request)))
        };
        let (tool, invocation) = prepare().map_err(Halt::failed(StateReason::FlashFailed))?;
        self.run_job(Step::Flash, doing, tool, invocation)
    }

    fn flash_by_bmc(&mut self, part: &Part, secret: &str, doing: String) -> Result<(), Halt> {
        let bmc = self.bmc(secret).map_err(Halt::failed(StateReason::FlashFailed))?;
        let handle = |path| Handle::Task { secret: secret.into(), path };
        self.record_job_start(Step::Flash, format!("{doing} through the BMC"), handle(None))?;
        let answer = bmc.push_amc(self.grant, &part.path, &part.name);
        let progress = &mut self.record.progress;
        match answer {
            Ok(Some(path)) => {
                if let Some(pending) = &mut progress.pending {
                    pending.handle = handle(Some(path));
                }
            }
            // The BMC has finished at once, so there is no task to wait for.
            Ok(None) => {
                progress.pending = None;
                progress.flashed += 1;
            }
            Err(PostError::Refused(why)) => return Err(self.pending_failure(&why)),
            Err(PostError::Unknown(why)) => tracing::warn!(event = %self.record.event_id, "{why}"),
        }
        self.await_pending()
    }

    /// Reads back the firmware versions of the card and of the other cards that the flash reached, and adds the card's
    /// to the evidence.
    pub(super) fn prove_firmware(&mut self, evidence: String) -> Result<String, Halt> {
        let Some(plan) = self.work.flash.clone() else { return Ok(evidence) };
        let failed = Halt::failed(StateReason::VerificationFailed);
        self.report(Step::Verify, "reading the firmware's versions");
        let is_staging = self.method() == Method::Keep;
        // An outer `Err` is retried. The inner verdict is final.
        let judged = self.retry(|repair| {
            let after = repair.read_firmware(&repair.work.device, &plan)?;
            match plan.judge(&plan.before, &after) {
                Err(_) if is_staging => {
                    judge_staged(&plan, &after).map(|firmware_evidence| (Ok(firmware_evidence), after))
                }
                // A version is missing, and the card's management engine may need a moment more to report it.
                Err(why) if plan.parts.iter().any(|part| after.version(part.kind).is_none()) => Err(why),
                verdict => Ok((verdict, after)),
            }
        });
        let (verdict, after) = judged.map_err(&failed)?;
        let firmware_evidence = verdict.map_err(&failed)?;
        for other in &plan.others {
            let address = other.device.address();
            self.report(Step::Verify, &format!("checking {address}"));
            let proven = self.retry(|repair| {
                inspect(repair.host, &other.device, &other.baseline, &[], &GpuStates::new())
                    .map_err(VerifyError::into_text)?;
                repair.read_firmware(&other.device, &plan)
            });
            proven
                .and_then(|after| plan.judge(&other.before, &after))
                .map_err(|why| failed(format!("{address}: {why}")))?;
        }
        self.record.progress.after = Some(after);
        self.report(Step::Verify, &firmware_evidence);
        Ok(format!("{firmware_evidence}, {evidence}"))
    }
}

/// Judges a flash that no reset has followed. All that can be asked then is that the card answers, and shows the new
/// version as staged if its tool can show that.
fn judge_staged(plan: &FlashPlan, after: &Reading) -> Result<String, String> {
    for part in plan.due().filter(|part| part.kind.version_source().is_some()) {
        let kind = part.kind;
        let error = after.error.as_deref().unwrap_or_default();
        let running = after.version(kind).ok_or_else(|| format!("the card reports no {kind} version: {error}"))?;
        if after.readout.shows_staged && !part.is_version(after.staged(kind).unwrap_or(running)) {
            return Err(format!("{} is not on the card's flash", part.name));
        }
    }
    Ok("flashed, but not running until the card is restarted".into())
}

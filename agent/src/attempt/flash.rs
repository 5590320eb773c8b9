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
        let (tool, cards) = (tool_for(&device.function.ids)?, [device.address()]);
        Ok(self.access.read(self.host, tool, &cards, plan.amc_secret.as_deref()).next().unwrap_or_default())
    }

    /// The drain may have taken hours, and the card, the tool and the files may have changed since they were judged.
    pub(super) fn confirm_firmware(&mut self) -> Result<(), Halt> {
        let Some(plan) = self.work.flash.clone().filter(|plan| plan.due().next().is_some()) else { return Ok(()) };
        self.report(Step::Flash, "checking the firmware and the card again");
        self.may_go_on()?;
        let failed = Halt::failed(StateReason::FlashFailed);
        plan.due().try_for_each(|part| source::verify(&part.path, &part.digest)).map_err(&failed)?;
        let found = self.read_firmware(&self.work.device, &plan).map_err(&failed)?;
        let versions = |reading: &Reading| (reading.readout.running.clone(), reading.readout.staged.clone());
        if found.release != plan.before.release || (!plan.is_rescue && versions(&found) != versions(&plan.before)) {
            let why = found.error.unwrap_or("the card's firmware or its tool has changed since they were read".into());
            return Err(Halt::Withdrawn(StateReason::Withdrawn.because(why)));
        }
        Ok(())
    }

    /// The first failure stops the rest, and no reset follows it: a card with half an image runs until it is reset.
    pub(super) fn flash(&mut self) -> Result<(), Halt> {
        let Some(plan) = self.work.flash.clone() else { return Ok(()) };
        let failed = Halt::failed(StateReason::FlashFailed);
        while let Some(part) = plan.due().nth(self.record.progress.flashed) {
            source::verify(&part.path, &part.digest).map_err(&failed)?;
            self.await_no_holders()?;
            let doing = format!("flashing {} from {}", part.kind, part.name);
            match plan.amc_secret.as_deref().filter(|_| part.by_redfish) {
                Some(secret) => self.push(part, secret, doing)?,
                None => self.burn(&plan, part, doing)?,
            }
        }
        Ok(())
    }

    fn burn(&mut self, plan: &FlashPlan, part: &Part, doing: String) -> Result<(), Halt> {
        let prepare = || {
            let (tool, file) = (tool_for(&self.work.device.function.ids)?, path_argument(&part.path)?);
            let secret = plan.amc_secret.as_ref().filter(|_| part.kind == FirmwareType::Amc);
            let burn = FlashRequest {
                address: self.work.device.address(),
                part: part.kind,
                file,
                is_rescue: plan.is_rescue,
                allows_downgrade: part.allows_downgrade,
                login: secret.map(|name| self.access.secrets.open(name)?.login()).transpose()?,
            };
            let release = plan.before.release.as_ref().ok_or("the tool's release is not known")?;
            Ok((tool, tool.flash(self.host, release, burn)))
        };
        let (tool, invocation) = prepare().map_err(Halt::failed(StateReason::FlashFailed))?;
        self.run_job(Step::Flash, doing, tool, invocation)
    }

    fn push(&mut self, part: &Part, secret: &str, doing: String) -> Result<(), Halt> {
        let bmc = self.bmc(secret).map_err(Halt::failed(StateReason::FlashFailed))?;
        let handle = |path| Handle::Task { secret: secret.into(), path };
        self.record_job_start(Step::Flash, format!("{doing} through the BMC"), handle(None))?;
        let answer = bmc.push_amc(self.grant, &part.path, &part.name);
        let progress = &mut self.record.progress;
        match answer {
            Ok(Some(path)) => {
                progress.pending.iter_mut().for_each(|pending| pending.handle = handle(Some(path.clone())))
            }
            Ok(None) => (progress.pending, progress.flashed) = (None, progress.flashed + 1),
            Err(PostError::Refused(why)) => return Err(self.pending_failure(&why)),
            Err(PostError::Unknown(why)) => tracing::warn!(event = %self.record.event_id, "{why}"),
        }
        self.await_pending()
    }

    /// Adds what the cards say of their firmware to the evidence.
    pub(super) fn prove_firmware(&mut self, evidence: String) -> Result<String, Halt> {
        let Some(plan) = self.work.flash.clone() else { return Ok(evidence) };
        let failed = Halt::failed(StateReason::VerificationFailed);
        self.report(Step::Verify, "reading the firmware's versions");
        let is_staging = self.method() == Method::Keep;
        let own = self.eventually(|repair| {
            let after = repair.read_firmware(&repair.work.device, &plan)?;
            match plan.judge(&plan.before, &after) {
                Err(_) if is_staging => judge_staged(&plan, &after).map(|words| (Ok(words), after)),
                // Its management engine may need a moment more.
                Err(why) if plan.parts.iter().any(|part| after.version(part.kind).is_none()) => Err(why),
                verdict => Ok((verdict, after)),
            }
        });
        let (verdict, after) = own.map_err(&failed)?;
        let words = verdict.map_err(&failed)?;
        for other in &plan.others {
            let address = other.device.address();
            self.report(Step::Verify, &format!("checking {address}"));
            let proven = self.eventually(|repair| {
                inspect(repair.host, &other.device, &other.baseline, &[], &GpuStates::new())
                    .map_err(VerifyError::into_text)?;
                repair.read_firmware(&other.device, &plan)
            });
            proven
                .and_then(|after| plan.judge(&other.before, &after))
                .map_err(|why| failed(format!("{address}: {why}")))?;
        }
        self.record.progress.after = Some(after);
        self.report(Step::Verify, &words);
        Ok(format!("{words}, {evidence}"))
    }
}

/// Short of a reset, all that can be asked is that the card answers, and shows the new version if its tool can.
fn judge_staged(plan: &FlashPlan, after: &Reading) -> Result<String, String> {
    for part in plan.due().filter(|part| part.kind.version_source().is_some()) {
        let (kind, error) = (part.kind, after.error.as_deref().unwrap_or_default());
        let running = after.version(kind).ok_or_else(|| format!("the card reports no {kind} version: {error}"))?;
        if after.readout.shows_staged && !part.is_version(after.staged(kind).unwrap_or(running)) {
            return Err(format!("{} is not on the card's flash", part.name));
        }
    }
    Ok("flashed, but not running until the card is restarted".into())
}

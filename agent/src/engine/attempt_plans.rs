//! What each type would do for an event, with the firmware and the tools that are at hand, or why it cannot be done.

use std::collections::BTreeSet;

use defib_common::{resources::*, text::listed};

use super::{
    Engine,
    parts::{content_of, rescue_content},
    preflights::Preflight,
    state::DeviceRecord,
};
use crate::{
    attempt,
    events::TrackedEvent,
    firmware::{FlashPlan, Subject, VersionStatus},
    hooks::Hook,
    pci::{
        Conditions, Method, Scope, Waking, {self},
    },
    vendor::{
        tool::{Release, Tool, tool_for},
        {self},
    },
};

pub struct AttemptPlan {
    pub scope: Scope,
    pub flash: Option<FlashPlan>,
    image: Option<String>,
    /// Where the method does less than its name says.
    note: Option<&'static str>,
}

pub(super) fn refused(why: impl Into<String>) -> Cause {
    StateReason::Refused.because(why)
}

impl AttemptPlan {
    fn plain(scope: Scope) -> Self {
        Self { scope, flash: None, image: None, note: None }
    }

    pub fn digest(&self) -> Option<defib_common::Sha256Digest> {
        self.flash.as_ref().map(FlashPlan::digest)
    }

    fn into_option(self, kind: RecoveryType) -> RepairOption {
        let files = listed(self.flash.iter().flat_map(FlashPlan::due).map(|part| &part.name));
        let warning = self.flash.as_ref().and_then(|plan| plan.before.readout.warning.as_ref());
        let method = match warning.map(|warning| format!(" (but {warning})")).unwrap_or_default() {
            _ if files.is_empty() => self.scope.method.to_string(),
            warning => format!("flash {files}{warning}, then {}", self.scope.method),
        };
        let method = self.note.map_or(method.clone(), |note| format!("{method} (but {note})"));
        let firmware_digest = self.digest();
        RepairOption {
            firmware_digest,
            firmware_image: self.image,
            ..RepairOption::possible(kind, method, self.scope.affected)
        }
    }
}

impl Engine {
    pub(super) fn options(&self, tracked: &TrackedEvent, device: &DeviceRecord) -> Vec<RepairOption> {
        let ordered = tracked.requested.filter(|&kind| kind == RecoveryType::FirmwareUpdate);
        let option = |kind| {
            self.plan_attempt(tracked, device, kind)
                .map_or_else(|why| RepairOption::refused(kind, why), |attempt| attempt.into_option(kind))
        };
        RecoveryType::repairs().into_iter().chain(ordered).map(option).collect()
    }

    pub(super) fn plan_attempt(
        &self,
        tracked: &TrackedEvent,
        device: &DeviceRecord,
        kind: RecoveryType,
    ) -> Result<AttemptPlan, Cause> {
        let policy = self.policy_for(&tracked.event);
        let order = self.live_orders().find(|order| Some(order.name.as_str()) == tracked.event.ordered_by());
        match (kind, order) {
            (RecoveryType::Reflash, _) => self.reflash(device, &policy),
            (RecoveryType::FirmwareUpdate, Some(order)) => self.update(device, order, &policy),
            (RecoveryType::FirmwareUpdate, None) => Err(refused("its update has gone")),
            (RecoveryType::Reboot | RecoveryType::Powercycle, _) => {
                let restart = self.restart(tracked, kind, &policy)?;
                let flash =
                    order.filter(|_| tracked.requested == Some(kind)).map(|order| self.activation_plan(device, order));
                Ok(AttemptPlan { flash: flash.transpose()?, ..restart })
            }
            _ => self.reset(device, kind).map(AttemptPlan::plain),
        }
    }

    /// What the open events' plans call for, whether or not it comes to that: there is time now, and none later.
    pub(super) fn preflights_of_events(&self) -> impl Iterator<Item = Preflight> {
        let devices =
            self.state.events.iter().filter(|tracked| tracked.is_open() && tracked.event.ordered_by().is_none());
        devices.filter_map(|tracked| self.state.devices.get(&tracked.event.device?)).flat_map(|device| {
            let policy = self.policy_or_default(Some(device.info.address()));
            let fetch = rescue_content(device, &policy).ok().map(|content| content.preflight);
            fetch.into_iter().chain(policy.bmc_credentials_secret.map(Preflight::BmcLogin))
        })
    }

    pub(super) fn tool(&self, device: &DeviceRecord) -> Result<(&'static dyn Tool, Release), Cause> {
        let (tool, reading) = (tool_for(&device.info.function.ids).map_err(refused)?, &device.firmware.reading);
        match (reading.release.clone(), &reading.error) {
            (Some(release), _) => Ok((tool, release)),
            (None, Some(why)) => Err(refused(why)),
            (None, None) if !device.info.present => Err(refused("the device is not on the bus")),
            (None, None) => Err(StateReason::Preparing.because(format!("asking {} about the card", tool.program()))),
        }
    }

    fn reset(&self, device: &DeviceRecord, kind: RecoveryType) -> Result<Scope, Cause> {
        let paused = self.policy_or_default(Some(device.info.address())).pause.services;
        let allow_virtual_slots = self.setup.allow_virtual_slots;
        let conditions = Conditions { paused: &paused, allow_virtual_slots, ..Conditions::new(Waking::Allowed) };
        let scope = pci::scope(&*self.setup.host, &self.tree, &device.info, kind, conditions).map_err(|why| {
            match self.is_driver_away(device) {
                // The plan's next step may be a reboot, and this refusal may lift within minutes.
                true => StateReason::Preparing.because(format!("{why}; waiting for the driver to come back")),
                false => refused(why),
            }
        })?;
        if kind == RecoveryType::Amc {
            let (tool, release) = self.tool(device)?;
            tool.amc_reset(&release, device.info.address()).map_err(refused)?;
        }
        Ok(scope)
    }

    /// Whether the driver, or the tool that came with it, was there and is gone, as while its pod restarts.
    fn is_driver_away(&self, device: &DeviceRecord) -> bool {
        let (host, device) = (&*self.setup.host, &device.info);
        let has_no_tool = || vendor::of(&device.function.ids).is_some_and(|own| own.state_fingerprint(host).is_none());
        self.state.gpu_states.contains_key(&device.address())
            && (attempt::require_driver_loaded(host, device).is_err() || has_no_tool())
    }

    fn restart(&self, tracked: &TrackedEvent, kind: RecoveryType, policy: &Policy) -> Result<AttemptPlan, Cause> {
        if let Some(other) = self.restarting_event().filter(|other| other.id != tracked.event.id) {
            // An update can wait its turn. A card that is faulty is checked again after the boot.
            let reason =
                if tracked.event.ordered_by().is_some() { StateReason::NodeBusy } else { StateReason::Refused };
            return Err(reason.because(format!("{} is to restart the host, which serves this card too", other.id)));
        }
        let by_bmc = kind == RecoveryType::Powercycle;
        let note = if by_bmc {
            let secret =
                policy.bmc_credentials_secret.clone().ok_or_else(|| refused("the plan has no bmcCredentialsSecret"))?;
            crate::redfish::restart_note(&self.preflight_output(&Preflight::BmcLogin(secret))?.evidence)
        } else {
            self.can_reboot()?;
            None
        };
        Ok(AttemptPlan { note, ..AttemptPlan::plain(Scope::new(Method::Restart { by_bmc }, self.addresses())) })
    }

    fn can_reboot(&self) -> Result<(), Cause> {
        if self.setup.hooks.has(Hook::Reboot) {
            return Ok(());
        }
        let missing = |error| refused(format!("{error}; on a host without systemd, give the agent a reboot hook"));
        self.setup.host.check_tool("systemctl", None).map_err(missing)
    }

    /// The one event that may restart the host: whichever is doing so, or was approved to, or has lost its card,
    /// or is the oldest to want to. A lost GPU makes its driver ask for a reboot on every other GPU too.
    fn restarting_event(&self) -> Option<&RecoveryEvent> {
        let is_next = |tracked: &&TrackedEvent| {
            tracked.event.final_failure().is_none() || tracked.event.state != EventState::Failed
        };
        let open =
            self.state.events.iter().filter(|tracked| tracked.is_open()).filter(is_next).map(|tracked| &tracked.event);
        let restarting = open.filter(|event| {
            event.recovery_type.r#type.or(event.wanted_type()).is_some_and(RecoveryType::restarts_host)
        });
        restarting.min_by_key(|event| {
            let is_lost = event.reason == EventReason::GpuLost;
            (event.running_attempt().is_none(), event.drain_started_at.is_none(), event.approval_id.is_none(), !is_lost)
        })
    }

    fn reflash(&self, device: &DeviceRecord, policy: &Policy) -> Result<AttemptPlan, Cause> {
        if crate::dpu::is_in_flash_recovery(&device.info.function.ids) {
            return Err(refused(
                "a card in flash-recovery mode takes only a burn that is not fail-safe; do that with mstflint, then power-cycle the host",
            ));
        }
        let content = rescue_content(device, policy)?;
        // Firmware for one model may kill another.
        let covered = self
            .state
            .devices
            .values()
            .filter(|other| self.policy_of(other.info.address()).is_some_and(|named| named.policy == *policy));
        let models: BTreeSet<_> = covered.map(|other| other.info.function.ids.device_id.to_string()).collect();
        if models.len() > 1 {
            return Err(refused(format!(
                "the plan's one firmware would serve the models {}; give each a plan with its deviceId",
                listed(models)
            )));
        }
        let (parts, image) = self.parts(device, &content, None, |_| Ok(true))?;
        let plan = FlashPlan {
            parts,
            before: device.firmware.reading.clone(),
            is_rescue: true,
            amc_secret: None,
            others: Vec::new(),
        };
        self.flash_then(self.activation(device, policy)?, plan, image)
    }

    fn update(&self, device: &DeviceRecord, order: &UpdateOrder, policy: &Policy) -> Result<AttemptPlan, Cause> {
        let (plan, image) = self.update_plan(device, order)?;
        if order.activation == Activation::Reboot {
            self.can_reboot()?;
        }
        let scope = match order.activation {
            Activation::Reset => self.activation(device, policy)?,
            Activation::Reboot | Activation::None => {
                Scope::new(Method::Keep, self.tree.functions_of(&device.info.card).collect())
            }
            Activation::Unknown => return Err(refused("this version of defib does not know its activation")),
        };
        self.flash_then(scope, plan, image)
    }

    fn update_plan(&self, device: &DeviceRecord, order: &UpdateOrder) -> Result<(FlashPlan, Option<String>), Cause> {
        let is_due = |file: &UpdateFile| match device.firmware.version_status(file) {
            VersionStatus::Barred(why) => Err(refused(why)),
            version_status => Ok(version_status == VersionStatus::Due),
        };
        let (parts, image) = self.parts(device, &content_of(order), order.amc_secret(), is_due)?;
        let files = self.known_files(&content_of(order));
        for (file, address) in files
            .iter()
            .zip(&parts)
            .flat_map(|(file, part)| part.shared_with.iter().map(move |address| (file, *address)))
        {
            let fault = self.state.open_event(address).filter(|tracked| tracked.event.ordered_by().is_none());
            let objection = match self.state.devices.get(&address).map(|other| other.firmware.version_status(file)) {
                Some(VersionStatus::Barred(why)) => Some(why),
                _ => fault.map(|tracked| format!("it has an open event, {}", tracked.event.id)),
            };
            objection.map_or(Ok(()), |why| {
                Err(refused(format!("{} would also be written to {address}: {why}", file.r#type)))
            })?;
        }
        let (before, amc_secret) = (device.firmware.reading.clone(), order.amc_secret().map(String::from));
        Ok((FlashPlan { parts, before, is_rescue: false, amc_secret, others: Vec::new() }, image))
    }

    /// For the one reboot that loads what all the update's cards were given.
    fn activation_plan(&self, device: &DeviceRecord, order: &UpdateOrder) -> Result<FlashPlan, Cause> {
        let (mut plan, _) = self.update_plan(device, order)?;
        plan.parts.iter_mut().for_each(|part| part.is_due = false);
        let files = self.known_files(&content_of(order));
        let is_staged = |other: &&DeviceRecord| {
            files.iter().any(|file| other.firmware.version_status(file) == VersionStatus::Staged)
        };
        let others =
            self.cards_of(order).filter(|other| other.info.address() != device.info.address()).filter(is_staged);
        let subject = |other: &DeviceRecord| Subject {
            device: other.info.clone(),
            baseline: other.baseline.clone(),
            before: other.firmware.reading.clone(),
        };
        Ok(FlashPlan { others: others.map(subject).collect(), ..plan })
    }

    fn activation(&self, device: &DeviceRecord, policy: &Policy) -> Result<Scope, Cause> {
        let kinds = tool_for(&device.info.function.ids).map_err(refused)?.activations();
        let preferred = policy.default_reset_type.iter().filter(|kind| kinds.contains(kind));
        let mut objections = Vec::new();
        for &kind in preferred.chain(kinds.iter().filter(|kind| Some(**kind) != policy.default_reset_type)) {
            match self.reset(device, kind) {
                Ok(scope) => return Ok(scope),
                Err(why) => objections.push(format!("{kind}: {}", why.message)),
            }
        }
        Err(refused(format!("no reset could activate the firmware ({})", objections.join("; "))))
    }

    fn flash_then(&self, mut scope: Scope, plan: FlashPlan, image: Option<String>) -> Result<AttemptPlan, Cause> {
        let shared =
            plan.due().flat_map(|part| &part.shared_with).filter_map(|address| self.state.devices.get(address));
        let shared = shared.flat_map(|other| self.tree.functions_of(&other.info.card));
        scope.affected = shared.chain(scope.affected).collect::<BTreeSet<_>>().into_iter().collect();
        Ok(AttemptPlan { scope, flash: Some(plan), image, note: None })
    }
}

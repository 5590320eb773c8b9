//! What each type would do for an event, with the firmware and the tools that are at hand, or why it cannot be done.

use std::collections::BTreeSet;

use defib_common::{resources::*, text::listed};

use super::{
    Engine,
    errands::Errand,
    parts::{content_of, rescue_content},
    state::Tracked,
};
use crate::{
    events::Case,
    firmware::{FlashPlan, Standing, Subject},
    hooks::Hook,
    pci::{self, Conditions, Method, Scope, Waking},
    repair,
    vendor::{
        self,
        tool::{Release, Tool, tool_for},
    },
};

pub struct Offer {
    pub scope: Scope,
    pub flash: Option<FlashPlan>,
    image: Option<String>,
    /// Where the method does less than its name says.
    note: Option<&'static str>,
}

pub(super) fn refused(why: impl Into<String>) -> Cause {
    StateReason::Refused.because(why)
}

impl Offer {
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
    pub(super) fn options(&self, case: &Case, tracked: &Tracked) -> Vec<RepairOption> {
        let ordered = case.requested.filter(|&kind| kind == RecoveryType::FirmwareUpdate);
        let option = |kind| {
            self.offer(case, tracked, kind)
                .map_or_else(|why| RepairOption::refused(kind, why), |offer| offer.into_option(kind))
        };
        RecoveryType::repairs().into_iter().chain(ordered).map(option).collect()
    }

    pub(super) fn offer(&self, case: &Case, tracked: &Tracked, kind: RecoveryType) -> Result<Offer, Cause> {
        let policy = self.policy_for(&case.event);
        let order = self.live_orders().find(|order| Some(order.name.as_str()) == case.event.ordered_by());
        match (kind, order) {
            (RecoveryType::Reflash, _) => self.reflash(tracked, &policy),
            (RecoveryType::FirmwareUpdate, Some(order)) => self.update(tracked, order, &policy),
            (RecoveryType::FirmwareUpdate, None) => Err(refused("its update has gone")),
            (RecoveryType::Reboot | RecoveryType::Powercycle, _) => {
                let restart = self.restart(case, kind, &policy)?;
                let flash =
                    order.filter(|_| case.requested == Some(kind)).map(|order| self.activation_plan(tracked, order));
                Ok(Offer { flash: flash.transpose()?, ..restart })
            }
            _ => self.reset(tracked, kind).map(Offer::plain),
        }
    }

    /// What the open events' plans call for, whether or not it comes to that: there is time now, and none later.
    pub(super) fn errands_of_events(&self) -> impl Iterator<Item = Errand> {
        let devices = self.state.cases.iter().filter(|case| case.is_open() && case.event.ordered_by().is_none());
        devices.filter_map(|case| self.state.devices.get(&case.event.device?)).flat_map(|tracked| {
            let policy = self.policy_or_default(Some(tracked.profile.address()));
            let fetch = rescue_content(tracked, &policy).ok().map(|content| content.errand);
            fetch.into_iter().chain(policy.bmc_credentials_secret.map(Errand::Greet))
        })
    }

    pub(super) fn tool(&self, tracked: &Tracked) -> Result<(&'static dyn Tool, Release), Cause> {
        let (tool, reading) = (tool_for(&tracked.profile.function.ids).map_err(refused)?, &tracked.firmware.reading);
        match (reading.release.clone(), &reading.complaint) {
            (Some(release), _) => Ok((tool, release)),
            (None, Some(why)) => Err(refused(why)),
            (None, None) if !tracked.profile.present => Err(refused("the device is not on the bus")),
            (None, None) => Err(StateReason::Preparing.because(format!("asking {} about the card", tool.program()))),
        }
    }

    fn reset(&self, tracked: &Tracked, kind: RecoveryType) -> Result<Scope, Cause> {
        let paused = self.policy_or_default(Some(tracked.profile.address())).pause.services;
        let allow_virtual_slots = self.setup.allow_virtual_slots;
        let conditions = Conditions { paused: &paused, allow_virtual_slots, ..Conditions::new(Waking::Allowed) };
        let scope = pci::scope(&*self.setup.host, &self.tree, &tracked.profile, kind, conditions).map_err(|why| {
            match self.is_driver_away(tracked) {
                // The plan's next step may be a reboot, and this refusal may lift within minutes.
                true => StateReason::Preparing.because(format!("{why}; waiting for the driver to come back")),
                false => refused(why),
            }
        })?;
        if kind == RecoveryType::Amc {
            let (tool, release) = self.tool(tracked)?;
            tool.amc_reset(&release, tracked.profile.address()).map_err(refused)?;
        }
        Ok(scope)
    }

    /// Whether the driver, or the tool that came with it, was there and is gone, as while its pod restarts.
    fn is_driver_away(&self, tracked: &Tracked) -> bool {
        let (host, device) = (&*self.setup.host, &tracked.profile);
        let has_no_tool = || vendor::of(&device.function.ids).is_some_and(|own| own.state_fingerprint(host).is_none());
        self.state.gpu_states.contains_key(&device.address())
            && (repair::require_driver_loaded(host, device).is_err() || has_no_tool())
    }

    fn restart(&self, case: &Case, kind: RecoveryType, policy: &Policy) -> Result<Offer, Cause> {
        if let Some(other) = self.restarting_event().filter(|other| other.id != case.event.id) {
            // An update can wait its turn. A card that is faulty is checked again after the boot.
            let reason = if case.event.ordered_by().is_some() { StateReason::NodeBusy } else { StateReason::Refused };
            return Err(reason.because(format!("{} is to restart the host, which serves this card too", other.id)));
        }
        let by_bmc = kind == RecoveryType::Powercycle;
        let note = if by_bmc {
            let secret =
                policy.bmc_credentials_secret.clone().ok_or_else(|| refused("the plan has no bmcCredentialsSecret"))?;
            crate::redfish::restart_note(&self.stock(&Errand::Greet(secret))?.evidence)
        } else {
            self.can_reboot()?;
            None
        };
        Ok(Offer { note, ..Offer::plain(Scope::new(Method::Restart { by_bmc }, self.addresses())) })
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
        let is_next = |case: &&Case| case.event.final_failure().is_none() || case.event.state != EventState::Failed;
        let open = self.state.cases.iter().filter(|case| case.is_open()).filter(is_next).map(|case| &case.event);
        let restarting = open.filter(|event| {
            event.recovery_type.r#type.or(event.wanted_type()).is_some_and(RecoveryType::restarts_host)
        });
        restarting.min_by_key(|event| {
            let is_lost = event.reason == EventReason::GpuLost;
            (event.running_attempt().is_none(), event.drain_started_at.is_none(), event.approval_id.is_none(), !is_lost)
        })
    }

    fn reflash(&self, tracked: &Tracked, policy: &Policy) -> Result<Offer, Cause> {
        if crate::dpu::is_in_flash_recovery(&tracked.profile.function.ids) {
            return Err(refused(
                "a card in flash-recovery mode takes only a burn that is not fail-safe; do that with mstflint, then power-cycle the host",
            ));
        }
        let content = rescue_content(tracked, policy)?;
        // Firmware for one model may kill another.
        let covered = self
            .state
            .devices
            .values()
            .filter(|other| self.policy_of(other.profile.address()).is_some_and(|named| named.policy == *policy));
        let models: BTreeSet<_> = covered.map(|other| other.profile.function.ids.device_id.to_string()).collect();
        if models.len() > 1 {
            return Err(refused(format!(
                "the plan's one firmware would serve the models {}; give each a plan with its deviceId",
                listed(models)
            )));
        }
        let (parts, image) = self.parts(tracked, &content, None, |_| Ok(true))?;
        let plan = FlashPlan {
            parts,
            before: tracked.firmware.reading.clone(),
            is_rescue: true,
            amc_secret: None,
            others: Vec::new(),
        };
        self.flash_then(self.activation(tracked, policy)?, plan, image)
    }

    fn update(&self, tracked: &Tracked, order: &UpdateOrder, policy: &Policy) -> Result<Offer, Cause> {
        let (plan, image) = self.update_plan(tracked, order)?;
        if order.activation == Activation::Reboot {
            self.can_reboot()?;
        }
        let scope = match order.activation {
            Activation::Reset => self.activation(tracked, policy)?,
            Activation::Reboot | Activation::None => {
                Scope::new(Method::Keep, self.tree.functions_of(&tracked.profile.card).collect())
            }
            Activation::Unknown => return Err(refused("this version of defib does not know its activation")),
        };
        self.flash_then(scope, plan, image)
    }

    fn update_plan(&self, tracked: &Tracked, order: &UpdateOrder) -> Result<(FlashPlan, Option<String>), Cause> {
        let is_due = |file: &UpdateFile| match tracked.firmware.standing(file) {
            Standing::Barred(why) => Err(refused(why)),
            standing => Ok(standing == Standing::Due),
        };
        let (parts, image) = self.parts(tracked, &content_of(order), order.amc_secret(), is_due)?;
        let files = self.known_files(&content_of(order));
        for (file, address) in files
            .iter()
            .zip(&parts)
            .flat_map(|(file, part)| part.shared_with.iter().map(move |address| (file, *address)))
        {
            let fault = self.state.open_case(address).filter(|case| case.event.ordered_by().is_none());
            let objection = match self.state.devices.get(&address).map(|other| other.firmware.standing(file)) {
                Some(Standing::Barred(why)) => Some(why),
                _ => fault.map(|case| format!("it has an open event, {}", case.event.id)),
            };
            objection.map_or(Ok(()), |why| {
                Err(refused(format!("{} would also be written to {address}: {why}", file.r#type)))
            })?;
        }
        let (before, amc_secret) = (tracked.firmware.reading.clone(), order.amc_secret().map(String::from));
        Ok((FlashPlan { parts, before, is_rescue: false, amc_secret, others: Vec::new() }, image))
    }

    /// For the one reboot that loads what all the update's cards were given.
    fn activation_plan(&self, tracked: &Tracked, order: &UpdateOrder) -> Result<FlashPlan, Cause> {
        let (mut plan, _) = self.update_plan(tracked, order)?;
        plan.parts.iter_mut().for_each(|part| part.is_due = false);
        let files = self.known_files(&content_of(order));
        let is_staged = |other: &&Tracked| files.iter().any(|file| other.firmware.standing(file) == Standing::Staged);
        let others =
            self.cards_of(order).filter(|other| other.profile.address() != tracked.profile.address()).filter(is_staged);
        let subject = |other: &Tracked| Subject {
            device: other.profile.clone(),
            baseline: other.baseline.clone(),
            before: other.firmware.reading.clone(),
        };
        Ok(FlashPlan { others: others.map(subject).collect(), ..plan })
    }

    fn activation(&self, tracked: &Tracked, policy: &Policy) -> Result<Scope, Cause> {
        let kinds = tool_for(&tracked.profile.function.ids).map_err(refused)?.activations();
        let preferred = policy.default_reset_type.iter().filter(|kind| kinds.contains(kind));
        let mut objections = Vec::new();
        for &kind in preferred.chain(kinds.iter().filter(|kind| Some(**kind) != policy.default_reset_type)) {
            match self.reset(tracked, kind) {
                Ok(scope) => return Ok(scope),
                Err(why) => objections.push(format!("{kind}: {}", why.message)),
            }
        }
        Err(refused(format!("no reset could activate the firmware ({})", objections.join("; "))))
    }

    fn flash_then(&self, mut scope: Scope, plan: FlashPlan, image: Option<String>) -> Result<Offer, Cause> {
        let shared =
            plan.due().flat_map(|part| &part.shared_with).filter_map(|address| self.state.devices.get(address));
        let shared = shared.flat_map(|other| self.tree.functions_of(&other.profile.card));
        scope.affected = shared.chain(scope.affected).collect::<BTreeSet<_>>().into_iter().collect();
        Ok(Offer { scope, flash: Some(plan), image, note: None })
    }
}

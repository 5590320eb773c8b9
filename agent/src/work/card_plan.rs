//! Plans how one card can be reset, flashed, or restarted with its host, using the tools that the host has.

use std::{collections::BTreeSet, sync::atomic::AtomicBool, time::Duration};

use defib_common::{
    resources::{Cause, EventReason, EventState, RecoveryEvent, RecoveryType, StateReason, UpdateOrder},
    text::listed,
};

use super::kind::{AttemptPlan, refused};
use crate::{
    attempt,
    background::Retry,
    firmware::FlashPlan,
    hooks::Hook,
    node_state::NodeState,
    pci::{self, Conditions, Method, Scope, Waking},
    preflight::Preflight,
    redfish,
    setup::Setup,
    state::{CardWork, DeviceRecord, Target, TrackedEvent},
    vendor::{
        self,
        tool::{Release, Tool, tool_for},
    },
};

/// Logs in to the BMC with the secret of this name, and checks that the BMC can power-cycle this host.
#[derive(PartialEq)]
pub struct BmcLogin(pub String);

impl Preflight for BmcLogin {
    /// The ResetType that the BMC would be sent.
    type Output = String;
    const WAITING_MESSAGE: &str = "logging in to the BMC";
    const LONGEST_PAUSE: Duration = Retry::LONGEST_LOGIN_PAUSE;

    fn run(&self, setup: &Setup, _: &dyn Fn(String), _: &AtomicBool) -> Result<String, String> {
        setup.access.bmc(&*setup.host, &self.0)?.reset_type()
    }
}

/// How an attempt on one card would reset it, and what it would flash first.
pub struct CardPlan {
    scope: Scope,
    flash: Option<FlashPlan>,
    /// The container image that the firmware came from.
    image: Option<String>,
    /// A caveat for the description, if the method does less than its name says.
    note: Option<&'static str>,
}

impl CardPlan {
    pub fn of(scope: Scope) -> Self {
        Self { scope, flash: None, image: None, note: None }
    }

    /// Puts a flash before the reset. The scope grows to include the other cards that the flash writes to.
    pub fn after_flash(self, node: &NodeState, flash: FlashPlan, image: Option<String>) -> Self {
        let other_cards =
            flash.due().flat_map(|part| &part.shared_with).filter_map(|address| node.devices.get(*address));
        let other_functions = other_cards.flat_map(|other| node.devices.tree().functions_of(&other.info.card));
        let affected: BTreeSet<_> = other_functions.chain(self.scope.affected).collect();
        let scope = Scope { affected: affected.into_iter().collect(), ..self.scope };
        Self { scope, flash: Some(flash), image, note: self.note }
    }

    /// Makes the attempt prove afterwards that the cards of `flash` run its firmware. The caller leaves no part of
    /// `flash` due, so nothing is flashed.
    pub fn activating(self, flash: FlashPlan) -> Self {
        Self { flash: Some(flash), ..self }
    }

    fn describe(&self) -> String {
        let caveat_suffix = |caveat: Option<&str>| caveat.map(|caveat| format!(" (but {caveat})")).unwrap_or_default();
        let files = listed(self.flash.iter().flat_map(FlashPlan::due).map(|part| &part.name));
        let method = format!("{}{}", self.scope.method, caveat_suffix(self.note));
        if files.is_empty() {
            return method;
        }
        let warning = self.flash.as_ref().and_then(|plan| plan.before.readout.warning.as_deref());
        format!("flash {files}{}, then {method}", caveat_suffix(warning))
    }

    pub fn into_attempt(self, node: &NodeState, tracked: &TrackedEvent, device: &DeviceRecord) -> AttemptPlan {
        let description = self.describe();
        let digest = self.flash.as_ref().map(FlashPlan::digest);
        let had_fault = tracked.remedy.is_some();
        let mut baseline = device.baseline_after(had_fault, tracked.causes());
        // The card may have lost its driver before the agent first ran, or in a repair whose journal was lost.
        baseline.needs_driver |= device.info.function.lacks_its_driver(&*node.setup.host);
        let capture_before_reset = (had_fault && !tracked.event.unproven).then(|| device.names());
        let target = Target::Card(
            CardWork { device: device.info.clone(), baseline, flash: self.flash, capture_before_reset }.into(),
        );
        AttemptPlan { scope: self.scope, target, description, digest, image: self.image }
    }
}

/// The update for which an attempt of that type would flash the event's card, or restart its host.
pub fn ordering_update<'a>(
    node: &'a NodeState,
    tracked: &TrackedEvent,
    r#type: RecoveryType,
) -> Option<&'a UpdateOrder> {
    let is_ordered =
        r#type == RecoveryType::FirmwareUpdate || (r#type.restarts_host() && tracked.requested == Some(r#type));
    if is_ordered { node.spec.update_for(&tracked.event) } else { None }
}

/// The vendor's tool for the card, and which release of it the host has.
pub fn tool(device: &DeviceRecord) -> Result<(&'static dyn Tool, Release), Cause> {
    let tool = tool_for(&device.info.function.ids).map_err(refused)?;
    let reading = &device.firmware.reading;
    match (reading.release.clone(), &reading.error) {
        (Some(release), _) => Ok((tool, release)),
        (None, Some(why)) => Err(refused(why)),
        (None, None) if !device.info.present => Err(refused("the device is not on the bus")),
        (None, None) => Err(StateReason::Preparing.because(format!("asking {} about the card", tool.program()))),
    }
}

/// Plans a reset of this type, or says why the card cannot have one.
pub fn reset(node: &NodeState, device: &DeviceRecord, r#type: RecoveryType) -> Result<CardPlan, Cause> {
    let paused = node.policy_or_default(device.info.address()).pause.services;
    let allow_virtual_slots = node.setup.allow_virtual_slots;
    let conditions = Conditions { paused: &paused, allow_virtual_slots, ..Conditions::new(Waking::Allowed) };
    let scope = match pci::scope(&*node.setup.host, node.devices.tree(), &device.info, r#type, conditions) {
        Ok(scope) => scope,
        // A refusal could send the plan on to a reboot, and the driver may be back within minutes, so wait.
        Err(why) if is_driver_away(node, device) => {
            return Err(StateReason::Preparing.because(format!("{why}; waiting for the driver to come back")));
        }
        Err(why) => return Err(refused(why)),
    };
    if r#type == RecoveryType::Amc {
        let (tool, release) = tool(device)?;
        tool.amc_reset_command(&release, device.info.address()).map_err(refused)?;
    }
    Ok(CardPlan::of(scope))
}

/// Whether the card's driver, or the tool that came with it, was there earlier and is gone now, as happens while the
/// driver's pod restarts.
fn is_driver_away(node: &NodeState, device: &DeviceRecord) -> bool {
    let host = &*node.setup.host;
    let info = &device.info;
    let has_no_tool = || vendor::of(&info.function.ids).is_some_and(|vendor| vendor.state_fingerprint(host).is_none());
    node.devices.gpu_states().contains_key(&info.address())
        && (attempt::require_driver_loaded(host, info).is_err() || has_no_tool())
}

/// Plans the first possible reset among those that make the card load new firmware. The plan's default type is tried
/// first.
pub fn activation(node: &NodeState, device: &DeviceRecord) -> Result<CardPlan, Cause> {
    let types = tool_for(&device.info.function.ids).map_err(refused)?.activations();
    let planned = node.policy_or_default(device.info.address()).default_reset_type;
    let preferred = planned.iter().filter(|r#type| types.contains(r#type));
    let others = types.iter().filter(|r#type| Some(**r#type) != planned);
    let mut refusals = Vec::new();
    for &candidate in preferred.chain(others) {
        match reset(node, device, candidate) {
            Ok(plan) => return Ok(plan),
            Err(why) => refusals.push(format!("{candidate}: {}", why.message)),
        }
    }
    Err(refused(format!("no reset could activate the firmware ({})", refusals.join("; "))))
}

/// Plans a restart of the host, for the types `reboot` and `powercycle`.
pub fn restart(node: &NodeState, tracked: &TrackedEvent, r#type: RecoveryType) -> Result<CardPlan, Cause> {
    if let Some(other) = restarting_event(node).filter(|other| other.id != tracked.event.id) {
        // An update can wait its turn. A card that is faulty is checked again after the boot.
        let reason = if tracked.event.ordered_by().is_some() { StateReason::NodeBusy } else { StateReason::Refused };
        return Err(reason.because(format!("{} {}", other.id, crate::events::RESTART_IS_SHARED)));
    }
    let by_bmc = r#type == RecoveryType::Powercycle;
    let note = if by_bmc {
        let secret = node.policy_for(&tracked.event).bmc_credentials_secret;
        let login = BmcLogin(secret.ok_or_else(|| refused("the plan has no bmcCredentialsSecret"))?);
        redfish::restart_note(node.preflights.output(&login)?)
    } else {
        require_reboot(&node.setup)?;
        None
    };
    Ok(CardPlan { note, ..CardPlan::of(Scope::new(Method::Restart { by_bmc }, node.devices.addresses())) })
}

/// Fails if the agent has no way to reboot the host.
pub fn require_reboot(setup: &Setup) -> Result<(), Cause> {
    if setup.hooks.has(Hook::Reboot) {
        return Ok(());
    }
    let missing = |error| refused(format!("{error}; on a host without systemd, give the agent a reboot hook"));
    setup.host.check_tool("systemctl", None).map_err(missing)
}

/// The one event that may restart the host. Of those that want to, this prefers one that is running, then one that is
/// draining, then one that is approved, then one whose GPU is lost, then the oldest. The lost GPU is preferred because
/// its driver asks for a reboot on every other GPU too.
fn restarting_event(node: &NodeState) -> Option<&RecoveryEvent> {
    let has_failed = |event: &RecoveryEvent| event.final_failure().is_some() && event.state == EventState::Failed;
    let wants_restart = |event: &RecoveryEvent| {
        event.recovery_type.r#type.or(event.wanted_type()).is_some_and(RecoveryType::restarts_host)
    };
    let open = node.events.open().map(|tracked| &tracked.event);
    open.filter(|event| wants_restart(event) && !has_failed(event) && event.ticket.is_none()).min_by_key(|event| {
        let is_lost = event.reason == EventReason::GpuLost;
        // `false` sorts first.
        (event.running_attempt().is_none(), event.drain_started_at.is_none(), event.approval_id.is_none(), !is_lost)
    })
}

//! Plans what an update would write to a card, and how the card would be made to run the new firmware.

use defib_common::resources::{Activation, Cause, RecoveryType, UpdateFile, UpdateOrder};

use super::{cards_of, files_of};
use crate::{
    firmware::{FlashPlan, Subject, VersionStatus},
    node_state::NodeState,
    pci::{Method, Scope},
    state::{DeviceRecord, TrackedEvent},
    work::{
        card_plan::{self, CardPlan},
        kind::{AttemptPlan, refused},
    },
};

pub fn plan(node: &NodeState, tracked: &TrackedEvent, r#type: RecoveryType) -> Option<Result<AttemptPlan, Cause>> {
    let device = node.devices.get(tracked.event.device?)?;
    let plan = match (r#type, card_plan::ordering_update(node, tracked, r#type)) {
        (RecoveryType::FirmwareUpdate, Some(order)) => flash_and_activate(node, device, order),
        (RecoveryType::FirmwareUpdate, None) => Err(refused("its update has gone")),
        (_, Some(order)) => restart_to_activate(node, tracked, r#type, device, order),
        (_, None) => return None,
    };
    Some(plan.map(|plan| plan.into_attempt(node, tracked, device)))
}

fn restart_to_activate(
    node: &NodeState,
    tracked: &TrackedEvent,
    r#type: RecoveryType,
    device: &DeviceRecord,
    order: &UpdateOrder,
) -> Result<CardPlan, Cause> {
    let restart = card_plan::restart(node, tracked, r#type)?;
    Ok(restart.activating(staged_firmware(node, device, order)?))
}

fn flash_and_activate(node: &NodeState, device: &DeviceRecord, order: &UpdateOrder) -> Result<CardPlan, Cause> {
    let (flash, image) = flash_plan(node, device, order)?;
    if order.activation == Activation::Reboot {
        card_plan::require_reboot(&node.setup)?;
    }
    let activation = match order.activation {
        Activation::Reset => card_plan::activation(node, device)?,
        Activation::Reboot | Activation::None => {
            CardPlan::of(Scope::new(Method::Keep, node.devices.tree().functions_of(&device.info.card).collect()))
        }
        Activation::Unknown => return Err(refused("this version of defib does not know its activation")),
    };
    Ok(activation.after_flash(node, flash, image))
}

/// The flash that the update would give the card, and the container image that the files came from.
fn flash_plan(
    node: &NodeState,
    device: &DeviceRecord,
    order: &UpdateOrder,
) -> Result<(FlashPlan, Option<String>), Cause> {
    let is_due = |file: &UpdateFile| match device.firmware.version_status(file) {
        VersionStatus::Refused(why) => Err(refused(why)),
        status => Ok(status == VersionStatus::Due),
    };
    let files = files_of(order);
    let (parts, image) = files.parts(node, device, order.amc_secret(), is_due)?;
    for (file, part) in files.resolved(node).iter().zip(&parts) {
        for &address in &part.shared_with {
            let fault = node.events.open_for(address).filter(|tracked| tracked.event.ordered_by().is_none());
            let refusal = match node.devices.get(address).map(|other| other.firmware.version_status(file)) {
                Some(VersionStatus::Refused(why)) => Some(why),
                _ => fault.map(|tracked| format!("it has an open event, {}", tracked.event.id)),
            };
            if let Some(why) = refusal {
                return Err(refused(format!("{} would also be written to {address}: {why}", file.r#type)));
            }
        }
    }
    let before = device.firmware.reading.clone();
    let amc_secret = order.amc_secret().map(String::from);
    Ok((FlashPlan { parts, before, is_rescue: false, amc_secret, others: Vec::new() }, image))
}

/// The flash plan for the one reboot that activates the firmware on all the update's cards. No part of it is due: it
/// only says what each card must run afterwards.
fn staged_firmware(node: &NodeState, device: &DeviceRecord, order: &UpdateOrder) -> Result<FlashPlan, Cause> {
    let (mut plan, _) = flash_plan(node, device, order)?;
    for part in &mut plan.parts {
        part.is_due = false;
    }
    let files = files_of(order).resolved(node);
    for other in cards_of(node, order).filter(|other| other.info.address() != device.info.address()) {
        if files.iter().any(|file| other.firmware.version_status(file) == VersionStatus::Staged) {
            let before = other.firmware.reading.clone();
            plan.others.push(Subject { device: other.info.clone(), baseline: other.baseline.clone(), before });
        }
    }
    Ok(plan)
}

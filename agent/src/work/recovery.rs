//! Recovery repairs a faulty card by a reset, a reflash or a restart of its host. Fault detection and `repair` requests
//! raise its events.

use std::collections::BTreeSet;

use defib_common::{
    resources::{AttemptResult, Cause, Firmware, Policy, RecoveryEvent, RecoveryType, StateReason, UpdateFile},
    text::listed,
};

use super::{
    card_plan::{self, BmcLogin, CardPlan},
    firmware_files::FirmwareFiles,
    kind::{AttemptPlan, WorkKind, refused},
};
use crate::{
    detect::FaultDetector,
    firmware::FlashPlan,
    node_state::NodeState,
    preflight::Wanted,
    state::{DeviceRecord, TrackedEvent},
    vendor::tool::tool_for,
};

pub struct Recovery;

impl WorkKind for Recovery {
    /// Fetches the firmware and tries the BMC login that the plan of each faulty or failed card names, even if its
    /// repair may never need them: there is time now, and none after the drain.
    fn preflights(&self, node: &NodeState, _: &FaultDetector, wanted: &mut Wanted) {
        let repairs = node.events.open().filter(|tracked| may_need_repair(&tracked.event));
        for device in repairs.filter_map(|tracked| node.devices.get(tracked.event.device?)) {
            let policy = node.policy_or_default(device.info.address());
            if let Ok(files) = firmware_of_plan(device, &policy) {
                wanted.add(files.fetch);
            }
            if let Some(secret) = policy.bmc_credentials_secret {
                wanted.add(BmcLogin(secret));
            }
        }
    }

    fn plan(
        &self,
        node: &NodeState,
        tracked: &TrackedEvent,
        r#type: RecoveryType,
    ) -> Option<Result<AttemptPlan, Cause>> {
        let device = node.devices.get(tracked.event.device?)?;
        if matches!(r#type, RecoveryType::FirmwareUpdate | RecoveryType::ReplaceNode)
            || card_plan::ordering_update(node, tracked, r#type).is_some()
        {
            return None;
        }
        let plan = match r#type {
            // These two would wait for ever for a preflight that is not run.
            RecoveryType::Reflash | RecoveryType::Powercycle if !may_need_repair(&tracked.event) => {
                Err(refused("the card has no fault, and its update has not failed"))
            }
            RecoveryType::Reflash => reflash(node, device),
            RecoveryType::Reboot | RecoveryType::Powercycle => card_plan::restart(node, tracked, r#type),
            _ => card_plan::reset(node, device, r#type),
        };
        Some(plan.map(|plan| plan.into_attempt(node, tracked, device)))
    }
}

/// Whether the event is a fault's, or that of an update which has gone wrong. An update that goes well needs neither the
/// plan's firmware nor its BMC, and a wrong password would be tried on every BMC of the fleet.
fn may_need_repair(event: &RecoveryEvent) -> bool {
    event.ordered_by().is_none()
        || event.unproven
        || event.attempts.iter().any(|attempt| attempt.result == Some(AttemptResult::Failed))
}

/// The firmware with which the card's plan would have it reflashed.
fn firmware_of_plan(device: &DeviceRecord, policy: &Policy) -> Result<FirmwareFiles, Cause> {
    let ids = device.info.function.ids;
    let tool = tool_for(&ids).map_err(refused)?;
    let Some(Firmware { file, checksum, version, source }) = policy.firmware.clone() else {
        return Err(StateReason::NoFirmware.because("no plan names firmware for this card; add `firmware` to its plan"));
    };
    let file = UpdateFile { r#type: tool.main_part(), filename: file, checksum, version, allow_downgrade: true };
    Ok(FirmwareFiles::new(&source, vec![file], ids))
}

fn reflash(node: &NodeState, device: &DeviceRecord) -> Result<CardPlan, Cause> {
    if device.info.function.is_in_flash_recovery() {
        return Err(refused(
            "a card in flash-recovery mode takes only a burn that is not fail-safe; do that with mstflint, then \
             power-cycle the host",
        ));
    }
    let policy = node.policy_or_default(device.info.address());
    let files = firmware_of_plan(device, &policy)?;
    // Firmware for one model may kill another, so the plan must cover only one model.
    let covered = node
        .devices
        .iter()
        .filter(|other| node.policy_of(other.info.address()).is_some_and(|named| named.policy == policy));
    let models: BTreeSet<_> = covered.map(|other| other.info.function.ids.device_id.to_string()).collect();
    if models.len() > 1 {
        let models = listed(models);
        return Err(refused(format!(
            "the plan's one firmware would serve the models {models}; give each a plan with its deviceId"
        )));
    }
    let (parts, image) = files.parts(node, device, None, |_| Ok(true))?;
    let before = device.firmware.reading.clone();
    let flash = FlashPlan { parts, before, is_rescue: true, amc_secret: None, others: Vec::new() };
    Ok(card_plan::activation(node, device)?.after_flash(node, flash, image))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        simulator::{Injection, Platform},
        test_node::{TestNode, grant_for},
    };

    fn with_fault(injection: Injection) -> TestNode {
        let mut test = TestNode::new(Platform::Intel);
        test.inject(test.gpu(0), injection);
        test.review();
        test
    }

    #[test]
    fn a_grant_that_names_other_devices_than_the_reset_would_take_down_starts_nothing() {
        let test = with_fault(Injection::Wedged);
        let event = &test.only_open_event().event;
        assert_eq!(event.recovery_type.suggested_type, Some(RecoveryType::Sbr));
        let mut work = grant_for(event, RecoveryType::Sbr);
        assert!(test.kinds.record_for(&test.node, &event.id, &work).is_some());
        work.affected_devices.pop();
        assert!(test.kinds.record_for(&test.node, &event.id, &work).is_none());
    }

    #[test]
    fn a_reflash_is_refused_until_a_plan_names_firmware() {
        let test = with_fault(Injection::Survivability);
        let event = &test.only_open_event().event;
        assert_eq!(event.recovery_type.suggested_type, Some(RecoveryType::Reflash));
        assert_eq!(event.refusal_of(RecoveryType::Reflash).unwrap().reason, StateReason::NoFirmware);
    }
}

//! Records the result of an attempt that has ended, on its cards and on the events.

use defib_common::{
    PciAddress,
    resources::{AttemptResult, Decision, RecoveryEvent, RecoveryType, StateReason, Step, Work},
};
use jiff::Timestamp;

use crate::{
    events::{EventChange, Outcome},
    firmware::FlashPlan,
    node_state::NodeState,
    state::Record,
};

/// Notes what the attempt has done to the cards, ends it on its event, and counts it against the retry limit.
pub fn record_outcome(node: &mut NodeState, record: &Record, outcome: &Outcome, now: Timestamp) {
    record_firmware(node, record, outcome);
    node.devices.update_gpu_states(record.progress.gpu_states.clone());
    // A firmware update does not count as a repair of the card, but a rescue flash does.
    let repaired = record.card().filter(|work| work.flash.as_ref().is_none_or(|plan| plan.is_rescue));
    let card = repaired.map(|work| node.devices.identity(work.device.address()));
    node.events.end_repair(record, outcome, card.as_deref(), now);
    if record.progress.committed && record.progress.restart_asked_at.is_some() {
        node.events.supersede_other_restarts(&record.event_id, now);
    }
}

/// Records an attempt that the gate gave up before the agent began it, as when the drain timed out.
pub fn record_abandonment(
    node: &mut NodeState,
    event: &RecoveryEvent,
    decision: &Decision,
    work: &Work,
    now: Timestamp,
) -> Outcome {
    let is_late = decision.cause.reason == StateReason::AgentLate;
    let result = if is_late { AttemptResult::Withdrawn } else { AttemptResult::Failed };
    let outcome = Outcome::untouched(result, decision.cause.clone());
    let policy = node.policy_for(event);
    node.events.apply(&event.id, EventChange::BeginAttempt(work), decision.drain_started_at.unwrap_or(now));
    node.events.apply(&event.id, EventChange::EndAttempt(&outcome, &policy), now);
    outcome
}

/// Updates what is known of the affected cards' firmware.
fn record_firmware(node: &mut NodeState, record: &Record, outcome: &Outcome) {
    if outcome.touched_hardware || record.card().is_some_and(|work| work.flash.is_some()) {
        node.devices.invalidate_versions(|function| record.scope.affected.contains(&function.address));
    }
    let Some(work) = record.card() else { return };
    let card = work.device.address();
    if record.progress.reset_done
        && record.scope.method.reset_type() >= Some(RecoveryType::Sbr)
        && let Some(firmware) = node.devices.firmware_mut(card)
    {
        firmware.partly_flashed.clear();
    }
    if let Some(plan) = &work.flash {
        record_flash(node, record, card, plan, outcome);
    }
}

fn record_flash(node: &mut NodeState, record: &Record, card: PciAddress, plan: &FlashPlan, outcome: &Outcome) {
    let has_succeeded = outcome.result == AttemptResult::Succeeded;
    if !has_succeeded {
        node.preflights.repeat_all();
    }
    let is_restarted = record.progress.reset_done || record.rebooted;
    let may_have_begun = record.progress.has_lost_save && record.progress.committed;
    let is_flashing = may_have_begun || record.progress.pending.as_ref().is_some_and(|job| job.step == Step::Flash);
    for part in plan.due().take(record.progress.flashed + usize::from(is_flashing)) {
        for &address in part.shared_with.iter().chain([&card]) {
            let Some(firmware) = node.devices.firmware_mut(address) else { continue };
            if has_succeeded {
                firmware.note_flash(part);
                continue;
            }
            firmware.forget(part.kind);
            let has_loaded_image = record.rebooted || (is_restarted && address == card);
            if !has_loaded_image {
                firmware.partly_flashed.insert(part.kind);
            }
        }
    }
    if is_restarted {
        for address in plan.others.iter().map(|other| other.device.address()).chain([card]) {
            let Some(firmware) = node.devices.firmware_mut(address) else { continue };
            // A version that did not pass must not be learnt as the file's.
            if !has_succeeded {
                for part in &plan.parts {
                    firmware.forget(part.kind);
                }
            }
            firmware.note_restart();
        }
    }
    if let Some(reading) = &record.progress.after
        && has_succeeded
    {
        node.devices.store_reading(card, reading.clone(), node.clock());
    }
}

//! What an attempt that has ended means for its card, for the other cards, and for their events.

use defib_common::resources::*;
use jiff::Timestamp;

use super::{Engine, state::DeviceRecord};
use crate::{
    attempt::{Outcome, Record},
    detect::Depth,
    events::TrackedEvent,
};

impl Engine {
    /// Takes stock of the card that a repair has had in hand. What is wrong with it now belongs to that repair's event.
    pub(super) fn take_back(&mut self, record: &Record, result: AttemptResult, now: Timestamp) {
        let target = record.address();
        for &address in &record.scope.affected {
            self.state.devices.entry(address).and_modify(|device| device.recovery = None);
            self.monitors.entry(address).and_modify(|monitor| {
                (monitor.fault, monitor.recovering_until, monitor.is_suspect) =
                    (None, None, result != AttemptResult::Succeeded);
                monitor.recent.clear();
            });
        }
        self.survey(now);
        if let Some(device) = target.and_then(|target| self.state.devices.get_mut(&target)) {
            (device.recheck, device.dismissed) = (record.rebooted, None);
        }
        for &address in record
            .scope
            .affected
            .iter()
            .filter(|&&address| Some(address) != target || result != AttemptResult::Succeeded)
        {
            self.probe(address, Depth::Thorough, now);
        }
        target.into_iter().for_each(|target| self.refresh_options(target));
    }

    pub(super) fn account_for_firmware(&mut self, record: &Record, outcome: &Outcome) {
        if outcome.touched_hardware || record.card().is_some_and(|work| work.flash.is_some()) {
            self.unread(|function| record.scope.affected.contains(&function.address));
        }
        let Some(work) = record.card() else { return };
        let (target, has_succeeded) = (work.device.address(), outcome.result == AttemptResult::Succeeded);
        if record.progress.reset_done && record.scope.method.reset_type() >= Some(RecoveryType::Sbr) {
            self.state.devices.entry(target).and_modify(|device| device.firmware.partly_flashed.clear());
        }
        let Some(plan) = &work.flash else { return };
        if !has_succeeded {
            self.repeat_preflights(true);
        }
        let is_restarted = record.progress.reset_done || record.rebooted;
        let begun = record.progress.flashed
            + usize::from(record.progress.pending.as_ref().is_some_and(|job| job.step == Step::Flash));
        for (part, address) in plan
            .due()
            .take(begun)
            .flat_map(|part| part.shared_with.iter().chain([&target]).map(move |address| (part, address)))
        {
            let Some(DeviceRecord { firmware, .. }) = self.state.devices.get_mut(address) else { continue };
            if has_succeeded {
                firmware.note_flash(part);
            } else {
                firmware.forget(part.kind);
                firmware
                    .partly_flashed
                    .extend((!record.rebooted && (!is_restarted || *address != target)).then_some(part.kind));
            }
        }
        for address in plan.others.iter().map(|other| other.device.address()).chain([target]).filter(|_| is_restarted) {
            self.state.devices.entry(address).and_modify(|device| {
                // A version that did not pass must not be learnt as the file's.
                plan.parts.iter().filter(|_| !has_succeeded).for_each(|part| device.firmware.forget(part.kind));
                device.firmware.note_restart();
            });
        }
        if let Some(after) = record.progress.after.clone().filter(|_| has_succeeded) {
            self.take_reading(target, after);
        }
    }

    /// `event` is as the attempt has left it.
    pub(super) fn follow_up(&mut self, record: &Record, event: &RecoveryEvent, now: Timestamp) {
        let has_touched = record.progress.committed;
        if let Some(plan) = record.card().and_then(|work| work.flash.as_ref()).filter(|plan| !plan.is_rescue) {
            let shared = plan.due().flat_map(|part| part.shared_with.clone());
            let others = plan.others.iter().map(|other| other.device.address());
            let touched: Vec<_> = shared.chain(others).chain(event.device).filter(|_| has_touched).collect();
            self.record_update_attempt(event, &touched, plan.due().next().is_some());
        }
        if has_touched && record.progress.restart_asked_at.is_some() {
            self.void_other_restarts(event, now);
        }
    }

    /// No approval from before a restart brings about a second one.
    fn void_other_restarts(&mut self, done: &RecoveryEvent, now: Timestamp) {
        let why = format!("the host was told to restart under {}", done.id);
        let mut successors = Vec::new();
        for tracked in self.state.events.iter_mut().filter(|tracked| tracked.is_open() && tracked.event.id != done.id) {
            let kind = tracked
                .event
                .recovery_type
                .r#type
                .filter(|kind| kind.restarts_host() && tracked.event.ordered_by().is_none());
            match kind {
                Some(kind) if tracked.remedy.is_some() || tracked.event.unproven => successors
                    .push(TrackedEvent { manual_reason: Some(why.clone()), ..tracked.supersede(kind, &why, now) }),
                Some(_) => tracked.cancel(StateReason::Superseded.because(&why), now),
                None => {}
            }
        }
        self.state.events.extend(successors);
    }
}

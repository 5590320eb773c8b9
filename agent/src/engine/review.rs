//! Brings each open event up to date with its device, its plan and its history, for the gate to decide on.

use std::time::Duration;

use defib_common::{PciAddress, resources::*};
use jiff::{SignedDuration, Timestamp};

use super::Engine;
use crate::{
    detect::Remedy,
    events::TrackedEvent,
    pci::{Function, Slot},
};

/// The signals of one fault arrive within milliseconds, and not always the gravest first. An event that is replaced
/// this young was only a first impression, and is dropped rather than shown as cancelled.
const FIRST_IMPRESSION: SignedDuration = SignedDuration::from_secs(1);
/// A vendor's tool keeps a card off the bus for about 50 s while it resets it.
const RETURN_LIMIT: Duration = Duration::from_secs(90);

impl Engine {
    pub fn review(&mut self, now: Timestamp) {
        self.reconcile_assignments(now);
        let preflights =
            self.preflights_of_events().chain(self.preflights_of_updates()).chain(self.preflights_of_plans());
        self.run_preflights(preflights.chain(self.preflights_of_dpus()).chain(self.preflights_of_drivers()).collect());
        self.review_events(now);
        // An update goes by what its events can do, and raises others, which the gate must not see half made.
        self.reconcile_updates(now);
        if self.options_are_stale {
            self.review_events(now);
        }
        self.read_versions();
        self.read_gpu_states();
        self.sample_due();
    }

    fn review_events(&mut self, now: Timestamp) {
        let refresh_options = std::mem::take(&mut self.options_are_stale);
        if refresh_options {
            self.refresh_node_options();
        }
        let has_new = self.state.events.iter().any(|tracked| {
            tracked.is_open() && tracked.event.device.is_some() && tracked.event.recovery_type.suggested_type.is_none()
        });
        self.review_choices(refresh_options, now);
        // Which event may restart the host depends on what each wants, and a new one has only now said.
        if has_new {
            self.review_choices(true, now);
        }
        let unsaved = self.journal.error.as_ref().map(|error| StateReason::JournalUnwritable.because(error));
        let cautions =
            |tracked: &TrackedEvent| (self.caution(tracked, now), self.hindrance(tracked).or(unsaved.clone()));
        let cautions: Vec<_> = self.state.events.iter().filter(|tracked| tracked.is_open()).map(cautions).collect();
        for (tracked, caution) in self.state.events.iter_mut().filter(|tracked| tracked.is_open()).zip(cautions) {
            (tracked.event.needs_event_approval, tracked.event.not_ready) = caution;
        }
    }

    fn review_choices(&mut self, refresh_options: bool, now: Timestamp) {
        for address in self.addresses() {
            if self.state.open_event(address).is_some_and(|tracked| tracked.event.running_attempt().is_none()) {
                self.review_choice(address, refresh_options, now);
            }
        }
    }

    pub(super) fn refresh_options(&mut self, address: PciAddress) {
        let Some(device) = self.state.devices.get(&address).filter(|_| !self.state.is_in_hand(address)) else {
            return;
        };
        let host = &*self.setup.host;
        let Some(options) = self.state.open_event(address).map(|tracked| self.options(tracked, device)) else { return };
        let (serial, ids) = (device.info.serial.clone(), device.info.function.ids);
        let is_off = |slot: &String| host.read(&Slot::file(slot, "power")).is_ok_and(|power| power == "0");
        let is_lost =
            self.state.open_event(address).is_some_and(|tracked| tracked.event.reason == EventReason::GpuLost);
        let dark_slot = device.info.slot.clone().filter(|slot| is_lost && is_off(slot));
        if let Some(tracked) = self.state.open_event_mut(address) {
            // A replacement card keeps its predecessor's event, and the old serial number tells the two apart.
            (tracked.event.options, tracked.event.serial) = (options, tracked.event.serial.take().or(serial));
            tracked.ids = tracked.ids.or(Some(ids));
            let by_hand = dark_slot
                .filter(|_| !tracked.event.unproven)
                .map(|slot| format!("slot {slot} is off, and someone may be working on the card"));
            tracked.manual_reason = tracked.manual_reason.take().or(by_hand);
        }
    }

    fn review_choice(&mut self, address: PciAddress, refresh_options: bool, now: Timestamp) {
        if refresh_options {
            self.refresh_options(address);
        }
        self.notice_new_card(address, now);
        let plan = self.policy_of(address).map(|named| named.plan.clone());
        let policy = self.policy_or_default(Some(address));
        let Some(tracked) = self.state.open_event_mut(address) else { return };
        tracked.event.plan = plan;
        let suggestion = tracked.suggestion(&policy);
        tracked.event.recovery_type.refused_type = tracked.refused_first_step(&policy);
        let stands = |earlier: Option<RecoveryType>| earlier.is_none_or(|earlier| suggestion <= earlier);
        if stands(tracked.event.recovery_type.suggested_type) || stands(tracked.event.wanted_type()) {
            tracked.event.recovery_type.suggested_type = Some(suggestion);
            return;
        }
        let successor = tracked.supersede(suggestion, &format!("it now needs {suggestion}"), now);
        if now.duration_since(tracked.event.detected_at) < FIRST_IMPRESSION && tracked.event.attempts.is_empty() {
            let id = tracked.event.id.clone();
            self.state.events.retain(|tracked| tracked.event.id != id);
        }
        self.state.events.push(successor);
    }

    /// A new card that works ends the event through its check. One that does not gets an event of its own.
    fn notice_new_card(&mut self, address: PciAddress, now: Timestamp) {
        let Some(info) = self.state.devices.get(&address).map(|device| device.info.clone()) else { return };
        let is_in_question = self.is_being_checked(address) || self.awaits_recheck(address);
        let Some(tracked) =
            self.state.open_event_mut(address).filter(|tracked| !is_in_question && !tracked.is_about(&info))
        else {
            return;
        };
        let swap = format!("another card has taken its place ({})", tracked.describe_swap(&info));
        let Some(kind) =
            tracked.event.recovery_type.suggested_type.filter(|_| tracked.remedy.is_some() || tracked.event.unproven)
        else {
            return tracked.cancel(StateReason::Replaced.because(swap), now);
        };
        let mut successor = tracked.supersede(kind, &format!("{swap}, and does not work either"), now);
        (successor.event.serial, successor.ids, successor.to_restore) =
            (info.serial, Some(info.function.ids), Vec::new());
        self.state.events.push(successor);
    }

    /// Why only an approval that names the event will do.
    fn caution(&self, tracked: &TrackedEvent, now: Timestamp) -> Option<Cause> {
        let by_name = |message: String| Some(StateReason::NeedsEventApproval.because(message));
        let is_damaged = self
            .state
            .events
            .iter()
            .any(|tracked| tracked.is_open() && tracked.event.reason == EventReason::JournalDamaged);
        let damage = || by_name("the journal was damaged, so earlier repairs may be forgotten".into());
        if tracked.event.final_failure().is_some() {
            return by_name("the last attempt failed".into());
        }
        let Some(address) = tracked.event.device else {
            return damage().filter(|_| is_damaged && tracked.node_work.is_some());
        };
        let policy = self.policy_or_default(Some(address));
        let repairs = self.state.history.count(&self.state.identity(address), policy.retry_window_seconds, now);
        let repairs = repairs.saturating_sub(tracked.is_in_history().into());
        let passed_through = self.passed_through(tracked, address);
        let partly_flashed = self.state.devices.get(&address).and_then(|device| device.firmware.partly_flashed.first());
        let absent_since = self.monitors.get(&address).and_then(|monitor| monitor.absent_since);

        if tracked.remedy == Some(Remedy::Replace) {
            Some(
                StateReason::NeedsReplacement
                    .because("its driver says that the card must be replaced, which no reset will change"),
            )
        } else if repairs >= policy.max_retries && tracked.event.ordered_by().is_none() {
            let window = match policy.retry_window_seconds {
                seconds if seconds % 86_400 == 0 => format!("{} d", seconds / 86_400),
                seconds => format!("{seconds} s"),
            };
            let message =
                format!("the card has had {repairs} repairs in {window}, the plan's limit, and may need replacing");
            Some(StateReason::NeedsReplacement.because(message))
        } else if is_damaged {
            damage()
        } else if let Some(function) = passed_through {
            by_name(format!("{} is bound to vfio, so a virtual machine may own it", function.address))
        } else if let Some(part) = partly_flashed.filter(|_| tracked.event.ordered_by().is_none()) {
            by_name(format!("a flash of its {part} firmware failed, so it may not survive a reset"))
        } else if let Some(manual_reason) = tracked.manual_reason.as_ref().or(tracked.unconfirmed.as_ref()) {
            by_name(manual_reason.clone())
        } else if !tracked.event.unproven
            && absent_since.is_some_and(|since| self.setup.host.elapsed() < since + RETURN_LIMIT)
        {
            by_name(format!("another tool may be resetting the card, so selectors wait {} s", RETURN_LIMIT.as_secs()))
        } else {
            None
        }
    }

    /// A function that a virtual machine may own, among those that the event's repair concerns.
    fn passed_through(&self, tracked: &TrackedEvent, address: PciAddress) -> Option<&Function> {
        // A reboot that the fault itself calls for is not held back by what another card is bound to. One that stands
        // in for a refused reset is, since that card may be the peer that the reset was refused for.
        let stands_in = tracked.event.recovery_type.refused_type.is_some();
        let options = tracked.event.options.iter().filter(|option| stands_in || !option.r#type.restarts_host());
        let affected = options.flat_map(|option| option.affected_devices.iter().copied());
        let own = self.state.devices.get(&address).map(|device| self.tree.functions_of(&device.info.card));
        let mut functions = affected.chain(own.into_iter().flatten()).filter_map(|address| self.tree.get(address));
        functions.find(|function| function.is_passed_through())
    }

    /// Why the agent would not start now, even with an approval.
    fn hindrance(&self, tracked: &TrackedEvent) -> Option<Cause> {
        if tracked.event.reason == EventReason::JournalDamaged {
            let advice = format!("check the cards, holds and approvals, then run `defib dismiss {}`", tracked.event.id);
            return Some(StateReason::JournalDamaged.because(format!("the journal was damaged; {advice}")));
        }
        let address = tracked.event.device;
        if address
            .and_then(|address| self.monitors.get(&address))
            .is_some_and(|monitor| monitor.recovering_until.is_some())
        {
            let message = "the driver or the kernel is recovering the card, and is left to finish";
            Some(StateReason::DriverRecovering.because(message))
        } else if address.is_some_and(|address| self.is_being_checked(address) || self.awaits_recheck(address)) {
            Some(StateReason::Rechecking.because("the card has been restarted or replaced; checking whether it works"))
        } else if let (Err(deafness), None) = (self.listener.overruns(), tracked.event.running_attempt()) {
            Some(StateReason::DetectorDown.because(format!("a repair could not be proven: {deafness}")))
        } else if self.is_stopping && tracked.event.running_attempt().is_none() {
            Some(StateReason::NodeBusy.because("the agent is stopping"))
        } else {
            None
        }
    }
}

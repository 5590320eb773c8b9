//! Brings each open event up to date with its device, its plan and its history, for the gate to decide on.

use std::time::Duration;

use defib_common::{
    PciAddress,
    resources::{Assignment, Cause, EventReason, Policy, RecoveryType, RepairOption, StateReason},
};
use jiff::{SignedDuration, Timestamp};

use super::Kinds;
use crate::{
    attempt::Checks,
    detect::{FaultDetector, Remedy},
    events::{ApprovalNeed, EventChange},
    node_state::NodeState,
    pci::{Function, Slot},
    state::TrackedEvent,
};

/// The signals of one fault arrive within milliseconds, and the gravest is not always first. An event that is
/// superseded within this time is discarded rather than shown as cancelled.
const SIGNAL_BURST_WINDOW: SignedDuration = SignedDuration::from_secs(1);
/// How long selectors wait for a card that has left the bus. A vendor's tool keeps a card off the bus for about 50 s
/// while it resets the card.
const RETURN_LIMIT: Duration = Duration::from_secs(90);

/// One pass over the node's open events.
pub struct Review<'a> {
    pub node: &'a mut NodeState,
    pub kinds: &'a Kinds,
    pub detector: &'a FaultDetector,
    pub checks: &'a Checks,
    /// Why the journal cannot be saved, if it cannot.
    pub journal_error: Option<&'a str>,
    pub now: Timestamp,
}

impl Review<'_> {
    /// Works out each event's options afresh, then its suggested type and readiness. This reads the host, so call it
    /// only after a change.
    pub fn refresh_all(&mut self) {
        self.refresh_node_options();
        self.run(Self::refresh_and_suggest);
    }

    /// Updates each event's suggested type and readiness from the options that the event already has.
    pub fn update_all(&mut self) {
        self.run(Self::suggest);
    }

    fn run(&mut self, review_card: fn(&mut Self, PciAddress)) {
        let has_new_event = self
            .node
            .events
            .open()
            .any(|tracked| tracked.event.device.is_some() && tracked.event.recovery_type.suggested_type.is_none());
        self.for_each_idle_card(review_card);
        // Which event may restart the host depends on the type that each wants, and a new event has only just been
        // given its type.
        if has_new_event {
            self.for_each_idle_card(Self::refresh_and_suggest);
        }
        self.update_readiness();
    }

    fn update_readiness(&mut self) {
        let journal_unwritable = self.journal_error.map(|error| StateReason::JournalUnwritable.because(error));
        let mut changes = Vec::new();
        for tracked in self.node.events.open() {
            let needs_event_approval = self.needs_event_approval(tracked);
            let not_ready = self.not_ready(tracked).or(journal_unwritable.clone());
            changes.push((tracked.event.id.clone(), EventChange::SetReadiness { needs_event_approval, not_ready }));
        }
        for (id, change) in changes {
            self.node.events.apply(&id, change, self.now);
        }
    }

    fn for_each_idle_card(&mut self, review_card: fn(&mut Self, PciAddress)) {
        for address in self.node.devices.addresses() {
            if self.node.events.open_for(address).is_some_and(TrackedEvent::is_idle) {
                review_card(self, address);
            }
        }
    }

    fn option(&self, tracked: &TrackedEvent, r#type: RecoveryType) -> RepairOption {
        match self.kinds.plan(self.node, tracked, r#type) {
            Ok(plan) => plan.into_option(r#type),
            Err(cause) => RepairOption::refused(r#type, cause),
        }
    }

    /// Works out the one option of each event that is about the whole node.
    fn refresh_node_options(&mut self) {
        // The devices of a running attempt cannot be read.
        if self.node.repair.is_some() || !self.node.spec.are_rollouts_known {
            return;
        }
        let mut changes = Vec::new();
        for tracked in self.node.events.open().filter(|tracked| tracked.node_work.is_some()) {
            let Some(requested) = tracked.requested else { continue };
            let option = self.option(tracked, requested);
            // The event takes the plan of its devices, which says what to pause and can suspend the work.
            let policy = option.affected_devices.iter().find_map(|&address| self.node.policy_of(address));
            // A refused option names no devices, as while a restarted agent checks its files. To lose the plan then
            // would end a drain that has begun.
            let plan = if option.refusal.is_some() {
                tracked.event.plan.clone()
            } else {
                policy.map(|named| named.plan.clone())
            };
            let custom_action =
                self.node.spec.assignment_for(&tracked.event).and_then(Assignment::custom_action).cloned();
            changes.push((tracked.event.id.clone(), EventChange::SetNodeOption { option, plan, custom_action }));
        }
        for (id, change) in changes {
            self.node.events.apply(&id, change, self.now);
        }
    }

    /// Works out what each type of repair would do for the card's open event.
    pub fn refresh_card_options(&mut self, address: PciAddress) {
        let (Some(device), Some(tracked)) = (self.node.devices.get(address), self.node.events.open_for(address)) else {
            return;
        };
        if self.node.is_taken_down(address) {
            return;
        }
        let ordered_update = tracked.requested.filter(|&r#type| r#type == RecoveryType::FirmwareUpdate);
        let options = RecoveryType::repairs()
            .into_iter()
            .chain(ordered_update)
            .map(|r#type| self.option(tracked, r#type))
            .collect();
        let is_off = |slot: &str| self.node.setup.host.read(&Slot::file(slot, "power")).is_ok_and(|power| power == "0");
        let manual_reason = match &device.info.slot {
            Some(slot) if tracked.event.reason == EventReason::GpuLost && !tracked.event.unproven && is_off(slot) => {
                Some(format!("slot {slot} is off, and someone may be working on the card"))
            }
            _ => None,
        };
        self.node.events.apply(
            address,
            EventChange::SetCardOptions { options, card: &device.info, manual_reason },
            self.now,
        );
    }

    fn refresh_and_suggest(&mut self, address: PciAddress) {
        self.refresh_card_options(address);
        self.suggest(address);
    }

    /// Sets the suggested type of the card's event. An event that comes to need a heavier type is superseded, so that
    /// no approval of the lighter type covers the heavier.
    fn suggest(&mut self, address: PciAddress) {
        self.handle_swapped_card(address);
        let Some(tracked) = self.node.events.open_for(address) else { return };
        let policy = self.node.policy_or_default(address);
        let event = &tracked.event;
        let (suggestion, refused_type) = if self.calls_for_new_node(tracked, address, &policy) {
            (RecoveryType::ReplaceNode, tracked.first_step(&policy))
        } else {
            (tracked.suggestion(&policy), tracked.refused_first_step(&policy))
        };
        // `RecoveryType` is ordered from the lightest to the heaviest.
        let covers = |earlier: Option<RecoveryType>| earlier.is_none_or(|earlier| suggestion <= earlier);
        // No approval can start work on a card that awaits its part, so its event keeps its id.
        let is_heavier =
            !covers(event.recovery_type.suggested_type) && !covers(event.wanted_type()) && event.ticket.is_none();
        let is_within_burst =
            self.now.duration_since(event.detected_at) < SIGNAL_BURST_WINDOW && event.attempts.is_empty();
        let id = event.id.clone();
        let plan = self.node.policy_of(address).map(|named| named.plan.clone());

        let events = &mut self.node.events;
        events.apply(&id, EventChange::SetPlan { plan, refused_type }, self.now);
        if !is_heavier {
            events.apply(&id, EventChange::Suggest(suggestion), self.now);
        } else if let Some(successor) =
            events.supersede(&id, suggestion, &format!("it now needs {suggestion}"), self.now)
        {
            if is_within_burst {
                events.discard(&id);
            }
            events.add_successor(successor);
        }
    }

    /// Whether the faulty card should be replaced, and its plan's escalation ends in replacing the node.
    fn calls_for_new_node(&self, tracked: &TrackedEvent, address: PciAddress, policy: &Policy) -> bool {
        // Under a `maxRetries` of 0 a card is past its limit before anything has been tried.
        let has_had_its_chance = policy.max_retries > 0 || tracked.remedy == Some(Remedy::Replace);
        tracked.remedy.is_some()
            && has_had_its_chance
            && policy.escalation.contains(&RecoveryType::ReplaceNode)
            && tracked.event.option(RecoveryType::ReplaceNode).is_ok()
            && self.reason_to_replace(tracked, address).is_some()
    }

    /// Handles an event whose card has been swapped for another. A new card that works ends the event through its
    /// check. A new card that does not work gets an event of its own.
    fn handle_swapped_card(&mut self, address: PciAddress) {
        let (Some(device), Some(tracked)) = (self.node.devices.get(address), self.node.events.open_for(address)) else {
            return;
        };
        if tracked.is_about(&device.info) || self.checks.is_pending(self.node, address) {
            return;
        }
        let swap = format!("another card has taken its place ({})", tracked.describe_swap(&device.info));
        let still_needed = if tracked.needs_proof() { tracked.event.recovery_type.suggested_type } else { None };
        let Some(r#type) = still_needed else {
            self.node.events.apply(address, EventChange::Cancel(StateReason::Replaced.because(swap)), self.now);
            return;
        };
        let successor = tracked.successor_for(&device.info, r#type, self.now);
        let why = format!("{swap}, and does not work either: see {}", successor.event.id);
        self.node.events.apply(address, EventChange::Cancel(StateReason::Replaced.because(why)), self.now);
        self.node.events.add_successor(successor);
    }

    /// Why the event needs an approval that names it, if an approval by selector is not enough.
    fn needs_event_approval(&self, tracked: &TrackedEvent) -> Option<ApprovalNeed> {
        let by_name = |message: String| Some(ApprovalNeed::Lasting(StateReason::NeedsEventApproval.because(message)));
        let is_journal_damaged = self.node.events.damage().is_some();
        let journal_damaged = || by_name("the journal was damaged, so earlier repairs may be forgotten".into());
        if tracked.event.final_failure().is_some() {
            return by_name("the last attempt failed".into());
        }
        if tracked.event.part.is_some() {
            return self.detector.finding_needs_approval(self.node, tracked);
        }
        let Some(address) = tracked.event.device else {
            return if is_journal_damaged && tracked.node_work.is_some() { journal_damaged() } else { None };
        };
        let is_repair = tracked.event.ordered_by().is_none();
        let partly_flashed = self.node.devices.get(address).and_then(|device| device.firmware.partly_flashed.first());
        let has_just_left =
            self.detector.absent_since(address).is_some_and(|since| self.node.clock() < since + RETURN_LIMIT);

        // A card that must be replaced needs no person if its plan replaces the whole node.
        let replaces_node = tracked.event.wanted_type() == Some(RecoveryType::ReplaceNode)
            && self.node.policy_or_default(address).max_retries > 0;
        if !replaces_node && let Some(why) = self.reason_to_replace(tracked, address) {
            Some(ApprovalNeed::Lasting(StateReason::NeedsReplacement.because(why)))
        } else if let Some(need) = self.detector.finding_needs_approval(self.node, tracked) {
            Some(need)
        } else if is_journal_damaged {
            journal_damaged()
        } else if let Some(function) = self.passed_through(tracked, address) {
            by_name(format!("{} is bound to vfio, so a virtual machine may own it", function.address))
        } else if let Some(part) = partly_flashed
            && is_repair
        {
            by_name(format!("a flash of its {part} firmware failed, so it may not survive a reset"))
        } else if let Some(why) = tracked.manual_reason.as_ref().or(tracked.unconfirmed.as_ref()) {
            by_name(why.clone())
        } else if has_just_left && !tracked.event.unproven {
            let message =
                format!("another tool may be resetting the card, so selectors wait {} s", RETURN_LIMIT.as_secs());
            Some(ApprovalNeed::Temporary(StateReason::NeedsEventApproval.because(message)))
        } else {
            None
        }
    }

    /// Why the card should be replaced: its driver says so, or it has had as many repairs as its plan allows.
    fn reason_to_replace(&self, tracked: &TrackedEvent, address: PciAddress) -> Option<String> {
        if tracked.remedy == Some(Remedy::Replace) {
            return Some("its driver says that the card must be replaced, which no reset will change".into());
        }
        let policy = self.node.policy_or_default(address);
        let card = self.node.devices.identity(address);
        let repairs = self.node.events.recent_repairs(&card, policy.retry_window_seconds, self.now);
        let earlier_repairs = repairs.saturating_sub(tracked.is_in_history().into());
        if earlier_repairs < policy.max_retries || tracked.event.ordered_by().is_some() {
            return None;
        }
        let window = match policy.retry_window_seconds {
            seconds if seconds % 86_400 == 0 => format!("{} d", seconds / 86_400),
            seconds => format!("{seconds} s"),
        };
        Some(format!(
            "the card has had {earlier_repairs} repairs in {window}, the plan's limit, and may need replacing"
        ))
    }

    /// A PCI function that a virtual machine may own, among those that the event's repair would affect.
    fn passed_through(&self, tracked: &TrackedEvent, address: PciAddress) -> Option<&Function> {
        // A reboot that the fault itself calls for is not held back by what another card is bound to. A reboot that
        // stands in for a refused reset is held back, since that other card may be the peer that the reset was refused
        // for.
        let has_refused_reset = tracked.event.recovery_type.refused_type.is_some();
        let replaces_node = tracked.event.wanted_type() == Some(RecoveryType::ReplaceNode);
        let options = tracked.event.options.iter().filter(|option| match option.r#type {
            RecoveryType::ReplaceNode => replaces_node,
            kind => has_refused_reset || !kind.restarts_host(),
        });
        let affected = options.flat_map(|option| option.affected_devices.iter().copied());
        let tree = self.node.devices.tree();
        let card_functions = self.node.devices.get(address).map(|device| tree.functions_of(&device.info.card));
        let mut functions =
            affected.chain(card_functions.into_iter().flatten()).filter_map(|address| tree.get(address));
        functions.find(|function| function.is_passed_through())
    }

    /// Why the agent would not start now, even with an approval.
    fn not_ready(&self, tracked: &TrackedEvent) -> Option<Cause> {
        let event = &tracked.event;
        if event.reason == EventReason::JournalDamaged {
            let advice = format!("check the cards, holds and approvals, then run `defib dismiss {}`", event.id);
            Some(StateReason::JournalDamaged.because(format!("the journal was damaged; {advice}")))
        } else if let (Some(ticket), Some(address)) = (&event.ticket, event.device) {
            let advice = format!("fit a new card and run `defib replaced {address}`");
            Some(
                StateReason::AwaitingPart
                    .because(format!("the card is being returned under ticket {ticket}; {advice}")),
            )
        } else if event.part.is_some() {
            self.detector.finding_needs_approval(self.node, tracked).map(ApprovalNeed::into_cause)
        } else if event.device.is_some_and(|address| self.detector.is_recovering(address)) {
            let message = "the driver or the kernel is recovering the card, and is left to finish";
            Some(StateReason::DriverRecovering.because(message))
        } else if event.device.is_some_and(|address| self.checks.is_pending(self.node, address)) {
            Some(StateReason::Rechecking.because("the card has been restarted or replaced; checking whether it works"))
        } else if event.running_attempt().is_some() {
            None
        } else if self.node.spec.is_awaiting_first_spec {
            // Without its plan, the event would be drained for by the defaults.
            Some(StateReason::AwaitingGate.because("waiting for the reconciler to say which plan applies"))
        } else if let Err(error) = self.detector.listener().overruns() {
            Some(StateReason::DetectorDown.because(format!("a repair could not be proven: {error}")))
        } else if self.node.is_stopping {
            Some(StateReason::NodeBusy.because("the agent is stopping"))
        } else {
            None
        }
    }
}

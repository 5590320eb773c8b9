//! Verifies a card that something else may have cured, so that defib neither resets nor holds back a working one.

use defib_common::{PciAddress, resources::*};
use jiff::Timestamp;

use super::{Engine, orders::attribution, worker::Checker};
use crate::{
    attempt::{Baseline, Check},
    events::TrackedEvent,
    vendor::DRIVER_START_LIMIT,
};

impl Engine {
    pub(super) fn is_being_checked(&self, address: PciAddress) -> bool {
        self.monitors.get(&address).is_some_and(|monitor| monitor.checker.is_some())
    }

    /// Someone who asked for a repair of a working card still wants it after a reboot.
    pub(super) fn awaits_recheck(&self, address: PciAddress) -> bool {
        let Some(device) = self.state.devices.get(&address) else { return false };
        // A card that works is no proof that its update did.
        let is_curable =
            |tracked: &TrackedEvent| tracked.event.ordered_by().is_none() || !tracked.is_about(&device.info);
        device.recheck
            && device.info.present
            && self
                .state
                .open_event(address)
                .is_some_and(|tracked| (tracked.remedy.is_some() || tracked.event.unproven) && is_curable(tracked))
            && !self.state.is_in_hand(address)
    }

    pub(super) fn reconcile_checks(&mut self, now: Timestamp) {
        let clock = self.setup.host.elapsed();
        for address in self.addresses() {
            let checker = self.monitors.get(&address).and_then(|monitor| monitor.checker.as_ref());
            let is_repairing =
                self.state.repair.as_ref().is_some_and(|record| record.scope.affected.contains(&address));
            if checker.is_some_and(|checker| clock >= checker.deadline) {
                self.end_check(address, Err("the check did not finish in time".into()), now);
            } else if checker.is_none() && !is_repairing && self.awaits_recheck(address) {
                let started = self.start_check(address, None);
                started.err().into_iter().for_each(|why| tracing::warn!(device = %address, "{why}"));
            }
        }
    }

    pub(super) fn start_check(&mut self, address: PciAddress, order: Option<Order>) -> Result<(), String> {
        let timeouts = self.policy_or_default(Some(address)).timeouts;
        let event = self.state.open_event(address).map(|tracked| tracked.event.clone());
        let Some(device) = self.state.devices.get_mut(&address) else { return Ok(()) };
        device.recheck = false;
        // A new card need not be like the old one, but the slot's lanes are the same.
        let baseline = match order {
            Some(_) => Baseline { nodes: Vec::new(), largest_bar: None, ..device.baseline.after(true) },
            None => device.baseline.after(true),
        };
        // Partitions are for whoever restarted or replaced the card to set up.
        let gpu_states = self.state.gpu_states.iter().map(|(gpu, state)| (*gpu, state.without_partitions())).collect();
        let after_boot = self.is_first_of_boot && self.setup.host.elapsed() < DRIVER_START_LIMIT;
        let check = Check { device: device.info.clone(), baseline, gpu_states, after_boot, timeouts, event };
        let checker = Checker::spawn(&self.setup, check, order, self.listener.overruns())
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        self.monitors.entry(address).or_default().checker = Some(checker);
        Ok(())
    }

    pub(super) fn conclude_check(
        &mut self,
        address: PciAddress,
        started: std::time::Duration,
        result: Result<String, String>,
        now: Timestamp,
    ) {
        // A check that was given up on may answer long after, when another has taken its place.
        if self
            .monitors
            .get(&address)
            .and_then(|monitor| monitor.checker.as_ref())
            .is_some_and(|checker| checker.started == started)
        {
            self.end_check(address, result, now);
        }
    }

    fn end_check(&mut self, address: PciAddress, result: Result<String, String>, now: Timestamp) {
        let Some(Checker { relapse, order, overruns, .. }) =
            self.monitors.get_mut(&address).and_then(|monitor| monitor.checker.take())
        else {
            return;
        };
        let missed = self
            .listener
            .overruns()
            .and_then(|now| if Ok(now) == overruns { Ok(()) } else { Err("kernel messages were lost".into()) });
        self.state.devices.entry(address).and_modify(|device| device.recheck |= missed.is_err() && overruns.is_ok());
        let result = relapse.map_or(result, Err).and_then(|evidence| missed.map(|()| evidence));
        let info = self.state.devices.get(&address).map(|device| device.info.clone());
        let tracked = self.state.open_event_mut(address);
        let swap = tracked.as_ref().zip(info).filter(|(tracked, info)| !tracked.is_about(info));
        let swap = swap.map(|(tracked, info)| format!(" ({})", tracked.describe_swap(&info)));
        let id = tracked.as_ref().map(|tracked| tracked.event.id.clone());
        match (&result, tracked, &order) {
            (Err(problem), Some(tracked), _) => {
                _ = tracked.add_evidence("agent", &format!("checked again, and still not well: {problem}"), now)
            }
            (Ok(evidence), Some(tracked), Some(order)) => {
                let (who, swap) = (attribution(&order.request), swap.unwrap_or_default());
                tracked.cancel(StateReason::Replaced.because(format!("replaced{who}{swap}: {evidence}")), now);
            }
            (Ok(evidence), Some(tracked), None) => {
                let cause = match swap {
                    Some(swap) => {
                        StateReason::Replaced.because(format!("another card has taken its place{swap}: {evidence}"))
                    }
                    None => {
                        StateReason::Recovered.because(format!("it works again without a repair by defib: {evidence}"))
                    }
                };
                tracked.cancel(cause, now);
            }
            (_, None, _) => {}
        }
        if let Some(order) = order {
            if result.is_ok() {
                self.state.history.forget(&address.to_string());
                self.state.devices.entry(address).and_modify(|device| device.widest_link = None);
                self.monitors.entry(address).and_modify(|monitor| monitor.degradation = Default::default());
                self.state.history.forget(&self.state.identity(address));
            }
            let answer = result.map(|evidence| (format!("the card at {address} works: {evidence}"), id));
            self.answer(&order, answer.map_err(|problem| format!("the card at {address} does not work: {problem}")));
        }
        self.survey(now);
    }
}

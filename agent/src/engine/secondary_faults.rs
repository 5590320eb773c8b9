//! One card's fault makes the others complain. Their words go to that card's event, so that no bystander is blamed.

use std::time::Duration;

use defib_common::{PciAddress, PciId, resources::*};
use jiff::Timestamp;

use super::Engine;
use crate::{
    attempt::Record,
    detect::{Fault, Remedy},
};

/// Peers notice a dead link by their timeouts, some seconds apart.
const SECONDARY_FAULT_WINDOW: Duration = Duration::from_secs(60);

impl Engine {
    fn vendor_of(&self, address: PciAddress) -> Option<PciId> {
        self.state.devices.get(&address).map(|device| device.info.function.ids.vendor_id)
    }

    /// The vendor's other devices that have had a fault just now, each with whether that was only an echo.
    fn recently_faulted_peers(&self, address: PciAddress) -> Vec<(PciAddress, bool)> {
        let clock = self.setup.host.elapsed();
        let is_recent = |other: &PciAddress| {
            self.monitors
                .get(other)
                .and_then(|monitor| monitor.last_fault)
                .is_some_and(|time| clock - time < SECONDARY_FAULT_WINDOW)
        };
        let others = self.state.devices.keys().filter(|other| {
            **other != address && self.vendor_of(**other) == self.vendor_of(address) && is_recent(other)
        });
        others.filter_map(|&other| Some((other, self.state.open_event(other)?.is_secondary))).collect()
    }

    /// Returns whether that is news.
    pub(super) fn record_secondary_fault(
        &mut self,
        address: PciAddress,
        source: &str,
        fault: &Fault,
        now: Timestamp,
    ) -> bool {
        let is_own = self.state.open_event(address).is_some_and(|tracked| tracked.remedy.is_some());
        // A reset takes down the card's links, which its peers report. It gives none of them cause to ask for a reboot.
        let is_cause = |record: &&Record| {
            let is_peer = record.card().is_some_and(|work| {
                work.device.address() != address && Some(work.device.function.ids.vendor_id) == self.vendor_of(address)
            });
            record.progress.committed && is_peer && !is_own && fault.remedy <= Remedy::Reset
        };
        if let Some(id) = self.state.repair.as_ref().filter(is_cause).map(|record| record.event_id.clone()) {
            return self.state.event_mut(&id).is_some_and(|tracked| tracked.add_evidence(source, &fault.text, now));
        }
        let culprit = self
            .recently_faulted_peers(address)
            .into_iter()
            .min_by_key(|(_, is_secondary)| *is_secondary)
            .filter(|_| !is_own);
        if let Some((culprit, _)) = culprit {
            // An echo may still say that the host needs a reboot, but it does not prolong the window.
            self.options_are_stale = true;
            let Some(tracked) = self.state.open_event_mut(culprit) else { return false };
            return tracked.worsen(&Fault { reason: tracked.event.reason, ..fault.clone() })
                | tracked.add_evidence(source, &fault.text, now);
        }
        let is_news = self.open_or_update(address, source, fault, now);
        self.state.open_event_mut(address).into_iter().for_each(|tracked| tracked.is_secondary |= !is_own);
        is_news
    }

    /// The card has a fault of its own, so an event that was raised on an echo alone was about this card.
    pub(super) fn absorb_secondary_events(&mut self, address: PciAddress, now: Timestamp) {
        let Some(own) = self.state.open_event_mut(address) else { return };
        own.is_secondary = false;
        let why = format!("it only echoed the fault of {address}");
        for (other, _) in self.recently_faulted_peers(address).into_iter().filter(|(_, is_secondary)| *is_secondary) {
            let Some(secondary) = self.state.open_event_mut(other).filter(|tracked| tracked.event.attempts.is_empty())
            else {
                continue;
            };
            secondary.cancel(StateReason::Superseded.because(&why), now);
            let secondary = secondary.clone();
            // One that nobody has seen leaves no trace.
            self.state.events.retain(|tracked| {
                tracked.event.id != secondary.event.id
                    || self.logged.iter().any(|logged| logged.id == secondary.event.id)
            });
            if let Some(own) = self.state.open_event_mut(address) {
                own.remedy = own.remedy.max(secondary.remedy);
                secondary.event.evidence.iter().for_each(|seen| _ = own.add_evidence(&seen.source, &seen.message, now));
            }
        }
    }
}

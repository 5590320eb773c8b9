//! Takes in the results of tests under load. A test that has failed is a fault of its card.

use defib_common::{
    PciAddress,
    resources::{EventReason, TestOutcome, TestResult},
};
use jiff::Timestamp;

use super::{Fault, FaultDetector, Remedy, faults::Source, sources::SourceId};
use crate::{event_log, events::EventChange, node_state::NodeState};

impl FaultDetector {
    /// `users` are those who asked for the tests.
    pub fn record_tests(
        &mut self,
        node: &mut NodeState,
        results: &[(PciAddress, TestResult)],
        users: &[String],
        now: Timestamp,
    ) {
        for (address, result) in results {
            self.record_test(node, *address, result.clone(), users, now);
        }
    }

    fn record_test(
        &mut self,
        node: &mut NodeState,
        address: PciAddress,
        result: TestResult,
        users: &[String],
        now: Timestamp,
    ) {
        let result = node.devices.record_test(address, result);
        event_log::log_test(address, &result);
        // New figures can make the card's siblings slow too.
        if result.figures.is_some() {
            for card in node.devices.addresses() {
                self.samplers.repeat(SourceId::Card(card));
            }
        }
        if result.outcome == TestOutcome::Failed && node.devices.contains(address) {
            let text = format!("it failed the {} test: {}", result.kind, result.message);
            let fault = Fault { reason: EventReason::TestFailed, remedy: Remedy::Reset, text };
            self.record_fault(node, address, Source::first_hand("test"), &fault, now);
            node.events.apply(address, EventChange::NoteFailedTest(&result), now);
        }
        node.recorder.add_test(address, node.devices.names(address), result, users.into());
    }
}

//! Runs the plan's tests on the cards of an attempt that has passed its checks at rest.

use std::time::Duration;

use defib_common::resources::{RecoveryEvent, RunningTest, StateReason, Step, TestOutcome, TestTrigger};

use super::{Halt, Repair, Task, verify::relapse};
use crate::{
    detect::SeenFault,
    load_test::{self, KernelLog, LoadTests, judge_release},
    pci::Function,
};

/// How often the engine is asked whether the kernel has reported a fault.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// The load may itself be what brings the host down.
const MOST_STARTS: u32 = 3;

impl<T: Task> Repair<'_, T> {
    /// Returns `evidence` with the tests' results. A restarted agent tests only the cards that have no result yet.
    pub(super) fn test_under_load(&mut self, evidence: String) -> Result<String, Halt> {
        let Some(settings) = self.record.policy.tests.clone() else { return Ok(evidence) };
        let is_update = self.acknowledgement.event.as_ref().and_then(RecoveryEvent::ordered_by).is_some();
        let trigger = if is_update { TestTrigger::AfterUpdate } else { TestTrigger::AfterRepair };
        if settings.kinds_for(trigger).is_empty() {
            return Ok(evidence);
        }
        self.record.progress.test_starts += 1;
        if self.record.progress.test_starts > MOST_STARTS {
            let why = format!("the agent or the host went down {MOST_STARTS} times during the tests");
            return Err(Halt::Futile(StateReason::NotTested.because(why)));
        }
        for card in self.work.cards_to_test().iter().filter(|card| card.is_testable()) {
            let results = &self.record.progress.tests;
            if results.iter().all(|(tested, result)| *tested != card.address && result.outcome != TestOutcome::Failed) {
                self.test_card(card, trigger)?;
            }
            if self.is_dismissed() {
                return Err(Halt::Futile(StateReason::NotTested.because("it was dismissed during its tests")));
            }
        }
        match judge_release(evidence, &self.record.progress.tests, settings.required) {
            // The load may have knocked a card off the bus.
            Ok(evidence) => Ok(T::inspect(self).map(|_| evidence)?),
            // A heavier reset would not install a runtime.
            Err(cause) if cause.reason == StateReason::NotTested => Err(Halt::Futile(cause)),
            Err(cause) => Err(Halt::Failed(cause)),
        }
    }

    fn is_dismissed(&self) -> bool {
        let stop = self.acknowledgement.stop.as_ref();
        self.acknowledgement.is_abandoned || stop.is_some_and(|cause| cause.reason == StateReason::Dismissed)
    }

    fn test_card(&mut self, card: &Function, trigger: TestTrigger) -> Result<(), Halt> {
        let host = self.host;
        let policy = self.record.policy.clone();
        let settings = policy.tests.clone().unwrap_or_default();
        let kinds = settings.kinds_for(trigger);
        let address = card.address;
        let limit = load_test::time_limit(kinds, &settings);
        self.report_wait(Step::Test, &format!("testing {address} under load"), limit);
        let overruns = self.acknowledgement.overruns.clone();
        let mut observer = |RunningTest { kind, percent }| {
            if host.elapsed() - self.acknowledged_at >= CHECKPOINT_INTERVAL {
                self.report_wait(Step::Test, &format!("the {kind} test of {address}: {percent}%"), limit);
            }
            let dismissal = self.is_dismissed().then(|| "its event was dismissed".into());
            self.acknowledgement.relapse.clone().or(dismissal)
        };
        let mut run = LoadTests { card, kinds, trigger, policy: &policy }.run(host, &mut observer);

        self.record.progress.can_be_left = false;
        self.report(Step::Test, &format!("the tests of {address} have ended"));
        let fault = self.acknowledgement.relapse.take();
        let unanswered = || Err("the agent was too busy to read the kernel's log".into());
        let before = overruns.unwrap_or_else(unanswered);
        let after = self.acknowledgement.overruns.clone().unwrap_or_else(unanswered);
        let is_own = self.acknowledgement.relapsed_card == Some(address);
        KernelLog::judge(fault.clone().map(|text| SeenFault { text, is_own }), &before, &after).apply_to(&mut run);
        self.record.progress.tests.extend(run.results.into_iter().map(|result| (address, result)));
        self.report(Step::Test, &format!("the tests of {address} have ended"));
        fault.map_or(Ok(()), |fault| Err(Halt::Failed(relapse(&fault))))
    }
}

//! Puts one card under load, with defib's own test or with its vendor's suite, and says whether it computes rightly.
//!
//! Every test is a child process, since a driver's library may hang or crash. `opencl` is that child for defib's own
//! test, and `own` reads what it prints. `suites` runs the vendors' programs. `supervisor` watches either for its
//! deadline and for work that arrives. `slowness` compares the figures, and `release` says what the results mean.

pub mod opencl;
pub mod own;
mod release;
mod slowness;
pub(crate) mod suites;
mod supervisor;
mod workloads;

use std::time::Duration;

use defib_common::{
    clock,
    resources::{Policy, RunningTest, TestFigures, TestKind, TestOutcome, TestResult, TestTrigger, Tests},
    text::printable,
};
use serde::{Deserialize, Serialize};

use self::supervisor::{Stop, Supervisor};
pub(crate) use self::{
    release::{KernelLog, judge_release},
    slowness::slowness,
};
use crate::{host::Host, pci::Function};

/// What a test says of a card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Passed(String, Option<TestFigures>),
    Failed(String),
    CouldNotTest(String),
}

/// The tests of one card, which run in this order.
pub(crate) struct LoadTests<'a> {
    pub card: &'a Function,
    pub kinds: &'a [TestKind],
    pub trigger: TestTrigger,
    pub policy: &'a Policy,
}

#[derive(Clone, Default)]
pub(crate) struct TestRun {
    pub results: Vec<TestResult>,
    /// The last test did not run, or not to its end, because work had arrived or the observer had said so.
    pub has_given_way: bool,
    /// Some test has put work on the card, which one that has no runtime never does.
    pub has_loaded_card: bool,
}

impl LoadTests<'_> {
    /// Blocks until each test has ended, or one has failed or given way. `observer` is called several times a second,
    /// and returns why the tests must stop, if they must.
    pub fn run(&self, host: &dyn Host, observer: &mut dyn FnMut(RunningTest) -> Option<String>) -> TestRun {
        let mut run = TestRun::default();
        for &kind in self.kinds {
            let started_at = clock::now();
            let mut observer = |percent: u8| observer(RunningTest { kind, percent: percent / 10 * 10 });
            let verdict = Supervisor::new(host, self.card, self.policy, &mut observer).and_then(|mut supervisor| {
                let verdict = self.run_one(&mut supervisor, kind);
                run.has_loaded_card |= supervisor.has_loaded_card;
                verdict
            });
            run.has_given_way = matches!(verdict, Err(Stop::GaveWay(_)));
            let (outcome, message, figures) = match verdict {
                Ok(Verdict::Passed(message, figures)) => (TestOutcome::Passed, message, figures),
                Ok(Verdict::Failed(why)) => (TestOutcome::Failed, why, None),
                Ok(Verdict::CouldNotTest(why)) | Err(Stop::GaveWay(why) | Stop::Unable(why)) => {
                    (TestOutcome::CouldNotTest, why, None)
                }
            };
            run.results.push(TestResult {
                kind,
                trigger: self.trigger,
                outcome,
                message: printable(&message, 400),
                figures,
                slow: None,
                started_at,
                finished_at: clock::now(),
            });
            if run.has_given_way || outcome == TestOutcome::Failed {
                break;
            }
        }
        run
    }

    fn run_one(&self, supervisor: &mut Supervisor<'_, '_>, kind: TestKind) -> Result<Verdict, Stop> {
        let settings = self.policy.tests.clone().unwrap_or_default();

        match kind {
            TestKind::Quick => own::run(supervisor, Tests::QUICK_SECONDS),
            TestKind::Long => own::run(supervisor, settings.long_seconds),
            TestKind::Vendor => suites::run(supervisor, settings.vendor_level),
            TestKind::Unknown => Err(Stop::Unable("this version of defib does not know that test".into())),
        }
    }
}

/// The longest that these tests of one card can take, short of hanging in the kernel.
pub(crate) fn time_limit(kinds: &[TestKind], settings: &Tests) -> Duration {
    let limit = |kind: &TestKind| match kind {
        TestKind::Vendor => suites::time_limit(settings.vendor_level) + suites::ANSWER_LIMIT * 3,
        TestKind::Long => own::time_limit(settings.long_seconds),
        TestKind::Quick | TestKind::Unknown => own::time_limit(Tests::QUICK_SECONDS),
    };
    kinds.iter().map(limit).sum()
}

#[cfg(test)]
mod tests;

//! What a card's test results mean, together with the kernel's log, for the card's release.

use defib_common::{
    PciAddress,
    resources::{Cause, StateReason, TestOutcome, TestResult},
    text::{listed, printable},
};

use super::TestRun;
use crate::detect::SeenFault;

/// What the kernel's log, and the probes, had to say of the card while its tests ran.
pub enum KernelLog {
    Quiet,
    Fault(String),
    /// Why the log neither condemns the card nor clears it.
    Inconclusive(String),
}

impl KernelLog {
    /// `before` and `after` are the listener's counts of overruns, or why it cannot read the log.
    pub fn judge(fault: Option<SeenFault>, before: &Result<u64, String>, after: &Result<u64, String>) -> Self {
        match (fault, before, after) {
            (Some(SeenFault { text, is_own: true }), ..) => Self::Fault(text),
            (Some(SeenFault { text, is_own: false }), ..) => Self::Inconclusive(text),
            (None, Err(error), _) | (None, _, Err(error)) => Self::Inconclusive(error.clone()),
            (None, Ok(before), Ok(after)) if before != after => Self::Inconclusive("kernel messages were lost".into()),
            (None, Ok(_), Ok(_)) => Self::Quiet,
        }
    }

    /// A fault fails the last test, whatever its program has said. A pass needs a log that was read whole.
    pub fn apply_to(&self, TestRun { results, has_loaded_card, .. }: &mut TestRun) {
        let overrule = |result: &mut TestResult, outcome, message: String| {
            result.outcome = outcome;
            result.message = printable(&message, 400);
            result.figures = None;
        };
        match self {
            Self::Quiet => {}
            // A card must pass a test that it has failed, and a host with no runtime could never run that test.
            Self::Fault(_) if !*has_loaded_card => {}
            Self::Fault(fault) => {
                if let Some(last) = results.last_mut().filter(|last| last.outcome != TestOutcome::Failed) {
                    overrule(last, TestOutcome::Failed, format!("it had a fault during the test: {fault}"));
                }
            }
            Self::Inconclusive(why) => {
                for passed in results.iter_mut().filter(|result| result.outcome == TestOutcome::Passed) {
                    let message = format!("its answers were right, but the kernel's log does not clear it: {why}");
                    overrule(passed, TestOutcome::CouldNotTest, message);
                }
            }
        }
    }
}

/// Adds the results to the `evidence` that the cards work, or says why they must not be released.
pub fn judge_release(
    evidence: String,
    results: &[(PciAddress, TestResult)],
    is_required: bool,
) -> Result<String, Cause> {
    let first = |outcome| results.iter().find(|(_, result)| result.outcome == outcome);
    if let Some((card, TestResult { kind, message, .. })) = first(TestOutcome::Failed) {
        return Err(StateReason::VerificationFailed.because(format!("{card} failed the {kind} test: {message}")));
    }
    if let Some((card, TestResult { kind, message, .. })) = first(TestOutcome::CouldNotTest) {
        let untested = format!("the {kind} test could not test {card}: {message}");
        return if is_required {
            Err(StateReason::NotTested.because(format!("the checks at rest have passed, but {untested}")))
        } else {
            Ok(format!("{evidence}; not proven under load, since {untested}"))
        };
    }
    let mut kinds: Vec<_> = results.iter().map(|(_, result)| result.kind).collect();
    kinds.sort();
    kinds.dedup();
    Ok(listed([evidence].into_iter().chain(kinds.iter().map(|kind| format!("passed the {kind} test")))))
}

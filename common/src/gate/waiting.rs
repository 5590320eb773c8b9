//! The waits that come before a drain, and take no place in the budget: for the jobs under `drain.when: idle`, and for
//! the blockers of a drain that has timed out.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};

use super::Gate;
use crate::{
    backoff,
    resources::{Attempt, Cause, Decision, Drain, DrainWhen, EventId, RecoveryEvent, StateReason, Verdict, Work},
};

/// The least pause after a drain has timed out, which doubles each time. Some blockers cannot be seen to stay, such as
/// a pod that is made again after each eviction, and the node must not be drained without a break for those.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(3600);

/// What the gate knows of the work on its node.
#[derive(Clone, Copy)]
pub enum Workloads<'a> {
    /// Only the site's `drain` hook can tell whether the host is idle, so the wait for that is part of the drain.
    KnownToDrainHook,
    /// What is left of all that `Gate::awaited` has named, by event. An event with no entry has not been looked into.
    Surveyed(&'a BTreeMap<EventId, Blockers>),
}

/// What an event waits for before its drain.
#[derive(Clone, Debug, PartialEq)]
pub enum Awaited {
    /// The end of every pod that these settings would evict or wait for.
    Idle(Drain),
    /// The pods and claims that the last decision names, if they were there when the drain was given up.
    Blockers { pods: Vec<String>, claims: Vec<String>, given_up_at: Timestamp },
}

/// The pods and claims that an event still waits for, each as `NAMESPACE/NAME`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blockers {
    pub pods: Vec<String>,
    pub claims: Vec<String>,
    /// Says what is waited for. Absent if nothing is.
    pub message: Option<String>,
    /// One of the pods will not end without a restart of the host.
    pub has_stuck_pod: bool,
}

impl Gate<'_> {
    /// When the node or card was closed to wait for its jobs, if it must be closed for that. An obstacle does not
    /// begin the wait, and ends it only if a person has asked for no work.
    pub(super) fn idle_wait_start(
        &self,
        event: &RecoveryEvent,
        work: &Work,
        last: Option<&Decision>,
        obstacle: Option<&Cause>,
    ) -> Option<Timestamp> {
        let settings = self.drain_settings(event, work.r#type);
        if !settings.enable || settings.when != DrainWhen::Idle || matches!(self.workloads, Workloads::KnownToDrainHook)
        {
            return None;
        }
        let started = last.and_then(|decision| decision.idle_wait_started_at);
        match obstacle.map(|cause| cause.reason) {
            None => started.or(Some(self.now)),
            Some(StateReason::OnHold | StateReason::Suspended | StateReason::DryRun | StateReason::Refused) => None,
            Some(_) => started,
        }
    }

    /// The drain's settings as they were written, if an idle wait that began at `started` has not reached its deadline.
    /// The scope is not widened for a restart of the host: the pods outside it are no jobs, and may never end.
    pub fn idle_wait(&self, event: &RecoveryEvent, started: Option<Timestamp>) -> Option<Drain> {
        let settings = self.configured_drain(event);
        let waited = self.now.duration_since(started?);
        let is_over =
            settings.idle_timeout_seconds.is_some_and(|limit| waited >= SignedDuration::from_secs(limit.into()));
        if is_over { None } else { Some(settings) }
    }

    /// What must be surveyed for `event`, given the decision on it that was made with no survey.
    pub fn awaited(&self, event: &RecoveryEvent, unsurveyed: &Decision) -> Option<Awaited> {
        match (unsurveyed.verdict, unsurveyed.cause.reason) {
            (Verdict::Block, StateReason::DrainTimeout) => Some(Awaited::Blockers {
                pods: unsurveyed.pods_blocking_drain.clone(),
                claims: unsurveyed.claims_blocking_reset.clone(),
                given_up_at: event.attempts.last()?.finished_at?,
            }),
            (Verdict::Block, StateReason::AwaitingIdle) => {
                self.idle_wait(event, unsurveyed.idle_wait_started_at).map(Awaited::Idle)
            }
            _ => None,
        }
    }

    /// The decision to wait, if the drain for `work` may not begin yet.
    pub(super) fn wait_before_drain(
        &self,
        event: &RecoveryEvent,
        work: &Work,
        last: Option<&Decision>,
        idle_wait_started_at: Option<Timestamp>,
    ) -> Option<Decision> {
        let surveyed = match self.workloads {
            Workloads::Surveyed(all) => all.get(&event.id).cloned(),
            Workloads::KnownToDrainHook => Some(Blockers::default()),
        };
        let (cause, blockers) = if let Some(attempt) = timed_out_attempt(event, work, last) {
            let blockers = surveyed.unwrap_or_else(|| Blockers {
                pods: last.map(|last| last.pods_blocking_drain.clone()).unwrap_or_default(),
                claims: last.map(|last| last.claims_blocking_reset.clone()).unwrap_or_default(),
                message: Some(String::new()),
                has_stuck_pod: false,
            });
            if blockers.message.is_none() && self.is_retry_due(event, attempt) {
                return None;
            }
            let failure = attempt.message.as_deref().unwrap_or("the drain timed out");
            (
                StateReason::DrainTimeout.because(format!("{failure}; it is tried again once its blockers are gone")),
                blockers,
            )
        } else {
            let settings = self.idle_wait(event, idle_wait_started_at)?;
            let closing = || Blockers { message: Some("closing the node to new work".into()), ..Blockers::default() };
            let blockers = surveyed.unwrap_or_else(closing);
            let deadline = idle_deadline(&settings, idle_wait_started_at);
            (StateReason::AwaitingIdle.because(format!("approved; {}{deadline}", blockers.message.as_ref()?)), blockers)
        };
        let reason = if blockers.has_stuck_pod { StateReason::PodStuck } else { cause.reason };
        Some(Decision {
            pods_blocking_drain: blockers.pods,
            claims_blocking_reset: blockers.claims,
            ..Decision::new(&event.id, Verdict::Block, Cause { reason, ..cause }, Some(work.clone()))
        })
    }

    fn is_retry_due(&self, event: &RecoveryEvent, attempt: &Attempt) -> bool {
        let timeouts = event.attempts.iter().rev().take_while(|attempt| has_timed_out(attempt)).count();
        let pause = backoff(FIRST_RETRY_PAUSE, timeouts.saturating_sub(1) as u32, LONGEST_RETRY_PAUSE);
        attempt.finished_at.is_none_or(|end| self.now.duration_since(end).as_secs_f64() >= pause.as_secs_f64())
    }
}

fn has_timed_out(attempt: &Attempt) -> bool {
    attempt.reason == Some(StateReason::DrainTimeout)
}

/// The attempt whose drain timed out, if `work` would repeat it and has not been let through yet. A new approval is a
/// person's word to try now.
fn timed_out_attempt<'a>(event: &'a RecoveryEvent, work: &Work, last: Option<&Decision>) -> Option<&'a Attempt> {
    let has_begun = last.is_some_and(|last| last.is_active() && last.work.as_ref() == Some(work));
    if has_begun || event.ordered_by().is_some() {
        return None;
    }
    event.attempts.last().filter(|attempt| has_timed_out(attempt) && attempt.approval_id == work.approval_id)
}

/// A clause that says when the wait ends, or nothing if it has no deadline.
pub(super) fn idle_deadline(settings: &Drain, started: Option<Timestamp>) -> String {
    let limit = settings.idle_timeout_seconds.map(|seconds| SignedDuration::from_secs(seconds.into()));
    let end = started.zip(limit).and_then(|(started, limit)| started.checked_add(limit).ok());
    end.map(|end| format!("; eviction begins at {end:.0}")).unwrap_or_default()
}

//! Closes the host to new work and opens it again, through the `quarantine`, `drain` and `release` hooks.
//!
//! `release` runs only once no event needs the host closed. A hook as simple as "resume the node" is then safe with
//! two faulty cards.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use defib_common::{
    backoff,
    gate::DrainProgress,
    resources::{EventId, RecoveryEvent, Work},
};

use crate::{
    hooks::{self, ASK_AGAIN, Answer, Hook, Hooks},
    threads,
};

/// The time limit of the `quarantine` and `release` hooks. They only tell a scheduler something, which takes seconds.
const HOOK_LIMIT: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Hands a hook's answer to the agent's thread.
pub type AnswerSender = Arc<dyn Fn(Hook, Answer) + Send + Sync>;

/// The events for which each hook should have run by now.
#[derive(Default)]
pub struct Wanted<'a> {
    pub quarantined: Vec<&'a RecoveryEvent>,
    /// The event to drain for, the work that needs the drain, and the time that the drain has left.
    pub drained: Option<(&'a RecoveryEvent, &'a Work, Duration)>,
    pub released: Vec<&'a RecoveryEvent>,
}

/// One hook that is wanted for one event, with its time limit.
struct WantedHook<'a> {
    hook: Hook,
    event: &'a RecoveryEvent,
    work: Option<&'a Work>,
    limit: Duration,
}

/// The progress of one hook for one event, over all its runs.
struct Job {
    /// For a drain, the work that needs it.
    work: Option<Work>,
    /// The answer of the last run.
    answer: Option<Answer>,
    /// When to run the hook next. `Duration::MAX` means never.
    due: Duration,
    failures: u32,
}

pub struct Fence {
    answer_sender: AnswerSender,
    jobs: BTreeMap<(Hook, EventId), Job>,
    /// At most one run of each hook, with the flag that cancels it.
    running: BTreeMap<Hook, (EventId, Arc<AtomicBool>)>,
}

impl Fence {
    pub fn new(answer_sender: AnswerSender) -> Self {
        Self { answer_sender, jobs: BTreeMap::new(), running: BTreeMap::new() }
    }

    /// Starts the hooks that are due, and ends a drain that is no longer wanted.
    pub fn run_due_hooks(&mut self, hooks: &Hooks, wanted: &Wanted<'_>, clock: Duration) {
        let mut wanted_hooks = Vec::new();
        for &event in &wanted.quarantined {
            wanted_hooks.push(WantedHook { hook: Hook::Quarantine, event, work: None, limit: HOOK_LIMIT });
        }
        if let Some((event, work, limit)) = wanted.drained {
            wanted_hooks.push(WantedHook { hook: Hook::Drain, event, work: Some(work), limit });
        }
        for &event in &wanted.released {
            wanted_hooks.push(WantedHook { hook: Hook::Release, event, work: None, limit: HOOK_LIMIT });
        }
        wanted_hooks.retain(|wanted| hooks.has(wanted.hook));

        self.jobs.retain(|(hook, id), job| {
            wanted_hooks
                .iter()
                .any(|wanted| wanted.hook == *hook && wanted.event.id == *id && wanted.work == job.work.as_ref())
        });
        for (hook, (id, cancel)) in &self.running {
            if *hook == Hook::Drain && !self.jobs.contains_key(&(*hook, id.clone())) {
                cancel.store(true, Ordering::SeqCst);
            }
        }
        for WantedHook { hook, event, work, limit } in wanted_hooks {
            let new_job = || Job { work: work.cloned(), answer: None, due: clock, failures: 0 };
            let may_start = self.may_start(hook, &event.id);
            let job = self.jobs.entry((hook, event.id.clone())).or_insert_with(new_job);
            if may_start && clock >= job.due {
                self.start(hooks, hook, event, limit);
            }
        }
    }

    /// A release runs alone, so that it neither overtakes the hooks that it undoes nor undoes a later one. A drain and
    /// a quarantine may overlap if they are for different events, so that a long drain delays no quarantine.
    fn may_start(&self, hook: Hook, id: &EventId) -> bool {
        self.running.iter().all(|(other, (other_id, _))| {
            *other != hook && *other != Hook::Release && hook != Hook::Release && other_id != id
        })
    }

    fn start(&mut self, hooks: &Hooks, hook: Hook, event: &RecoveryEvent, limit: Duration) {
        let cancel = Arc::new(AtomicBool::new(false));
        self.running.insert(hook, (event.id.clone(), cancel.clone()));
        let hooks = hooks.clone();
        let event = event.clone();
        let answer_sender = self.answer_sender.clone();
        let run = move || answer_sender(hook, hooks::ask(&hooks, hook, &event, limit, &cancel));
        if let Err(error) = threads::spawn(&hook.to_string(), run) {
            (self.answer_sender)(hook, Answer::Failed(format!("the {hook} hook could not be run: {error}")));
        }
    }

    /// Records the answer of a hook's run, and decides when the hook is to run again.
    pub fn receive(&mut self, hook: Hook, answer: Answer, clock: Duration) {
        let Some((id, cancel)) = self.running.remove(&hook) else { return };
        // The answer of a drain that was called off must not pass for that of a later one.
        if cancel.load(Ordering::SeqCst) {
            return;
        }
        let Some(job) = self.jobs.get_mut(&(hook, id)) else { return };
        job.due = match answer {
            Answer::Later(_) => clock + ASK_AGAIN,
            // Repeat the quarantine: someone else may open the host again, as when they end a drain of their own.
            Answer::Done if hook == Hook::Quarantine => clock + LONGEST_BACKOFF,
            Answer::Done => Duration::MAX,
            Answer::TimedOut(_) if hook == Hook::Drain => clock + ASK_AGAIN,
            Answer::Failed(_) if hook == Hook::Drain => Duration::MAX,
            Answer::TimedOut(_) | Answer::Failed(_) => {
                job.failures += 1;
                clock + backoff(ASK_AGAIN, job.failures, LONGEST_BACKOFF)
            }
        };
        job.answer = Some(answer);
    }

    pub fn drain_progress(&self, hooks: &Hooks, id: &EventId, work: &Work) -> DrainProgress {
        if self.running.contains_key(&Hook::Release) {
            return DrainProgress::Pending("the release hook is running".into());
        }
        let job = self.jobs.get(&(Hook::Drain, id.clone())).filter(|job| job.work.as_ref() == Some(work));
        let quarantine = self.jobs.get(&(Hook::Quarantine, id.clone()));
        match job.and_then(|job| job.answer.clone()) {
            None if !hooks.has(Hook::Drain) && quarantine.is_some_and(|job| job.answer.is_none()) => {
                DrainProgress::Pending("the quarantine hook is running".into())
            }
            None if !hooks.has(Hook::Drain) => DrainProgress::Done,
            None => DrainProgress::Pending("the drain hook is running".into()),
            Some(Answer::Done) => DrainProgress::Done,
            Some(Answer::Later(why) | Answer::TimedOut(why)) => DrainProgress::Pending(why),
            Some(Answer::Failed(why)) => DrainProgress::Failed(why),
        }
    }

    pub fn is_released(&self, hooks: &Hooks, id: &EventId) -> bool {
        !hooks.has(Hook::Release)
            || self.jobs.get(&(Hook::Release, id.clone())).is_some_and(|job| job.answer == Some(Answer::Done))
    }

    /// Whether a release has yet to give its first answer.
    pub fn is_releasing(&self) -> bool {
        self.jobs.iter().any(|((hook, _), job)| *hook == Hook::Release && job.answer.is_none())
    }

    /// A message for each quarantine or release that has not succeeded and will be tried again.
    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.jobs.iter().filter(|((hook, _), _)| *hook != Hook::Drain).filter_map(|((_, id), job)| match &job.answer {
            Some(Answer::Later(why) | Answer::TimedOut(why) | Answer::Failed(why)) => {
                Some(format!("{id}: {why}; it will be asked again"))
            }
            _ => None,
        })
    }

    /// When the next hook is to be asked again. A hook that is due already is left out: it waits for a running hook to
    /// answer.
    pub fn next_due(&self, clock: Duration) -> Option<Duration> {
        self.jobs.values().map(|job| job.due).filter(|&due| due > clock && due != Duration::MAX).min()
    }

    /// Ends the hooks that are running. Returns whether none is left.
    pub fn cancel_running_hooks(&self) -> bool {
        for (_, cancel) in self.running.values() {
            cancel.store(true, Ordering::SeqCst);
        }
        self.running.is_empty()
    }
}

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

/// These two only tell a scheduler something, which takes seconds.
const HOOK_LIMIT: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Hands a hook's answer to the agent's thread.
pub type AnswerSender = Arc<dyn Fn(Hook, Answer) + Send + Sync>;

/// What the hooks should have done, by now.
#[derive(Default)]
pub struct Wanted<'a> {
    pub quarantined: Vec<&'a RecoveryEvent>,
    /// With the work that it is for, and the time that it has left.
    pub drained: Option<(&'a RecoveryEvent, &'a Work, Duration)>,
    pub released: Vec<&'a RecoveryEvent>,
}

struct Job {
    work: Option<Work>,
    answer: Option<Answer>,
    due: Duration,
    failures: u32,
}

pub struct Fence {
    answer_sender: AnswerSender,
    jobs: BTreeMap<(Hook, EventId), Job>,
    /// At most one run of each hook, with the means to end it.
    running: BTreeMap<Hook, (EventId, Arc<AtomicBool>)>,
}

impl Fence {
    pub fn new(answer_sender: AnswerSender) -> Self {
        Self { answer_sender, jobs: BTreeMap::new(), running: BTreeMap::new() }
    }

    /// Starts the hooks that are due, and ends a drain that is no longer wanted.
    pub fn pursue(&mut self, hooks: &Hooks, wanted: &Wanted<'_>, clock: Duration) {
        let quarantines = wanted.quarantined.iter().map(|&event| (Hook::Quarantine, event, None, HOOK_LIMIT));
        let drain = wanted.drained.map(|(event, work, limit)| (Hook::Drain, event, Some(work), limit));
        let releases = wanted.released.iter().map(|&event| (Hook::Release, event, None, HOOK_LIMIT));
        let wanted: Vec<_> = quarantines.chain(drain).chain(releases).filter(|(hook, ..)| hooks.has(*hook)).collect();

        self.jobs.retain(|(hook, id), job| {
            wanted.iter().any(|want| (want.0, &want.1.id, want.2) == (*hook, id, job.work.as_ref()))
        });
        for (hook, (id, cancel)) in &self.running {
            if *hook == Hook::Drain && !self.jobs.contains_key(&(*hook, id.clone())) {
                cancel.store(true, Ordering::SeqCst);
            }
        }
        for (hook, event, work, limit) in wanted {
            let fresh = || Job { work: work.cloned(), answer: None, due: clock, failures: 0 };
            let may_start = self.may_start(hook, &event.id);
            let job = self.jobs.entry((hook, event.id.clone())).or_insert_with(fresh);
            if may_start && clock >= job.due {
                self.start(hooks, hook, event, limit);
            }
        }
    }

    /// A release must neither overtake what it undoes nor undo what comes after it. A long drain delays no quarantine.
    fn may_start(&self, hook: Hook, id: &EventId) -> bool {
        self.running.iter().all(|(other, (other_id, _))| {
            *other != hook && *other != Hook::Release && hook != Hook::Release && other_id != id
        })
    }

    fn start(&mut self, hooks: &Hooks, hook: Hook, event: &RecoveryEvent, limit: Duration) {
        let cancel = Arc::new(AtomicBool::new(false));
        self.running.insert(hook, (event.id.clone(), cancel.clone()));
        let (hooks, event, answer_sender) = (hooks.clone(), event.clone(), self.answer_sender.clone());
        let run = move || answer_sender(hook, hooks::ask(&hooks, hook, &event, limit, &cancel));
        if let Err(error) = threads::spawn(&hook.to_string(), run) {
            (self.answer_sender)(hook, Answer::Failed(format!("the {hook} hook could not be run: {error}")));
        }
    }

    pub fn receive(&mut self, hook: Hook, answer: Answer, clock: Duration) {
        // The answer of a drain that was called off must not pass for that of a later one.
        let Some((id, _)) = self.running.remove(&hook).filter(|(_, cancel)| !cancel.load(Ordering::SeqCst)) else {
            return;
        };
        let Some(job) = self.jobs.get_mut(&(hook, id)) else { return };
        job.due = match answer {
            Answer::Later(_) => clock + ASK_AGAIN,
            // Someone else may open the host again, as when they end a drain of their own.
            Answer::Done if hook == Hook::Quarantine => clock + LONGEST_BACKOFF,
            Answer::Done => Duration::MAX,
            Answer::Late(_) | Answer::Failed(_) if hook == Hook::Drain => Duration::MAX,
            Answer::Late(_) | Answer::Failed(_) => {
                job.failures += 1;
                clock + backoff(ASK_AGAIN, job.failures, LONGEST_BACKOFF)
            }
        };
        job.answer = Some(answer);
    }

    pub fn drain_progress(&self, hooks: &Hooks, id: &EventId, work: &Work) -> DrainProgress {
        let job = self.jobs.get(&(Hook::Drain, id.clone())).filter(|job| job.work.as_ref() == Some(work));
        let quarantine = self.jobs.get(&(Hook::Quarantine, id.clone()));
        match job.and_then(|job| job.answer.clone()) {
            _ if self.running.contains_key(&Hook::Release) => {
                DrainProgress::Pending("the release hook is running".into())
            }
            None if !hooks.has(Hook::Drain) && quarantine.is_some_and(|job| job.answer.is_none()) => {
                DrainProgress::Pending("the quarantine hook is running".into())
            }
            None if !hooks.has(Hook::Drain) => DrainProgress::Done,
            None => DrainProgress::Pending("the drain hook is running".into()),
            Some(Answer::Done) => DrainProgress::Done,
            Some(Answer::Later(why) | Answer::Late(why)) => DrainProgress::Pending(why),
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

    /// The hooks that will be tried again.
    pub fn errors(&self) -> impl Iterator<Item = String> {
        self.jobs.iter().filter(|((hook, _), _)| *hook != Hook::Drain).filter_map(|((_, id), job)| match &job.answer {
            Some(Answer::Later(why) | Answer::Late(why) | Answer::Failed(why)) => {
                Some(format!("{id}: {why}; it will be asked again"))
            }
            _ => None,
        })
    }

    /// When the next hook is to be asked again. One that is due already waits for a running one to answer.
    pub fn next_due(&self, clock: Duration) -> Option<Duration> {
        self.jobs.values().map(|job| job.due).filter(|&due| due > clock && due != Duration::MAX).min()
    }

    /// Ends the hooks that are running. Returns whether none is left.
    pub fn wind_down(&self) -> bool {
        self.running.values().for_each(|(_, cancel)| cancel.store(true, Ordering::SeqCst));
        self.running.is_empty()
    }
}

//! Work that may block runs on a thread of its own, and reports to the thread that owns the agent's state.

use std::{
    any::Any,
    io,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use defib_common::backoff;

use crate::threads;

/// Starts jobs. It holds the function that puts their reports in the agent's inbox.
#[derive(Clone)]
pub struct Background(Arc<dyn Fn(Report) + Send + Sync>);

/// A message from a job. Only that job's [`Job`] can open it, so a report from a dropped job is ignored.
pub struct Report {
    /// The sender's cancel flag, whose address identifies the job.
    job: Arc<AtomicBool>,
    message: Option<Box<dyn Any + Send>>,
}

/// The owner's end of a thread that sends messages of type `M`. Dropping it cancels the job.
pub struct Job<M> {
    is_cancelled: Arc<AtomicBool>,
    message: PhantomData<fn() -> M>,
}

/// The thread's end of a job.
pub struct Outbox<M> {
    background: Background,
    is_cancelled: Arc<AtomicBool>,
    message: PhantomData<fn(M)>,
}

impl Background {
    pub fn new(deliver: impl Fn(Report) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    /// Runs `work` on a new thread. What `work` returns is the job's last message.
    pub fn start<M: Send + 'static>(
        &self,
        thread_name: &str,
        work: impl FnOnce(&Outbox<M>) -> M + Send + 'static,
    ) -> io::Result<Job<M>> {
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let outbox = Outbox { background: self.clone(), is_cancelled: is_cancelled.clone(), message: PhantomData };
        threads::spawn(thread_name, move || outbox.send(work(&outbox)))?;
        Ok(Job { is_cancelled, message: PhantomData })
    }
}

impl<M: Send + 'static> Outbox<M> {
    pub fn send(&self, message: M) {
        (self.background.0)(Report { job: self.is_cancelled.clone(), message: Some(Box::new(message)) });
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::SeqCst)
    }

    /// The flag behind `is_cancelled`, for functions that take a cancel flag.
    pub fn cancel_flag(&self) -> &AtomicBool {
        &self.is_cancelled
    }
}

impl<M> Job<M> {
    /// Takes the message out of `report`, if this job sent it.
    pub fn open(&self, report: &mut Report) -> Option<M>
    where
        M: 'static,
    {
        if !Arc::ptr_eq(&self.is_cancelled, &report.job) {
            return None;
        }
        report.message.take()?.downcast().ok().map(|message| *message)
    }

    /// Asks the thread to end. Its last message still comes, and tells the owner that the thread has ended.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::SeqCst)
    }
}

impl<M> Drop for Job<M> {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// When to try again what has failed, on the host's steady clock.
#[derive(Default)]
pub struct Retry {
    failures: u32,
    /// When the pause after the last failure ends.
    pub until: Option<Duration>,
}

impl Retry {
    /// The longest pause for what may involve a password: a BMC locks an account that keeps giving a wrong one.
    pub const LONGEST_LOGIN_PAUSE: Duration = Duration::from_secs(300);

    /// Counts a failure and starts a pause, which grows with each failure up to `longest`.
    pub fn fail(&mut self, clock: Duration, longest: Duration) {
        self.until = Some(clock + backoff(Duration::from_secs(1), self.failures, longest));
        self.failures = self.failures.saturating_add(1);
    }

    /// Whether the pause has ended, or there has been none.
    pub fn is_over(&self, clock: Duration) -> bool {
        self.until.is_none_or(|until| clock >= until)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn only_the_job_that_sent_a_report_can_open_it() {
        let (sender, inbox) = mpsc::channel();
        let background = Background::new(move |report| drop(sender.send(report)));
        let first = background.start("first", |_| 1).unwrap();
        let mut report = inbox.recv().unwrap();
        let second = background.start("second", |_| 2).unwrap();
        assert_eq!((second.open(&mut report), first.open(&mut report)), (None, Some(1)));
    }

    #[test]
    fn dropping_a_job_cancels_its_thread() {
        let (sender, inbox) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let background = Background::new(move |report| drop(sender.send(report)));
        let job = background.start("waits", move |outbox| released.recv().map(|()| outbox.is_cancelled()));
        drop(job.unwrap());
        release.send(()).unwrap();
        let message = inbox.recv().unwrap().message.unwrap();
        assert_eq!(message.downcast_ref::<Result<bool, mpsc::RecvError>>(), Some(&Ok(true)));
    }
}

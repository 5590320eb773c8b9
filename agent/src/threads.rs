//! Where the agent's threads start, wait and change something that outlasts them.
//!
//! A simulation installs a [`Scheduler`] on each thread. It then runs one thread at a time, on its own clock, and can
//! kill the agent between any two steps. Without a scheduler, the functions here call the standard library's.

use std::{
    cell::OnceCell,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, LazyLock,
        mpsc::{Receiver, RecvTimeoutError, TryRecvError},
    },
    time::{Duration, Instant},
};

pub trait Scheduler: Send + Sync {
    fn spawn(&self, work: Box<dyn FnOnce() + Send>);
    fn elapsed(&self) -> Duration;
    fn pause(&self, pause: Pause);
    /// Called before each write. An error makes the write fail without being carried out.
    fn before(&self, write: Write<'_>) -> io::Result<()>;
    /// Called after each write that `before` allowed.
    fn after(&self);
}

/// What a thread waits for when it hands control to the scheduler.
#[derive(Clone, Copy)]
pub enum Pause {
    Sleep(Duration),
    /// Waits until another thread may have sent something. `is_idle` means that the waiting thread has done nothing
    /// since its last pause.
    Listen {
        limit: Duration,
        is_idle: bool,
    },
}

/// A change that outlasts the agent's process.
#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    Journal,
    /// A file, a register or a program, with what it is given.
    Host(&'a str, &'a str),
}

thread_local! {
    static SCHEDULER: OnceCell<Arc<dyn Scheduler>> = const { OnceCell::new() };
}

/// Sets the calling thread's scheduler. Later calls on that thread change nothing.
pub fn install(scheduler: Arc<dyn Scheduler>) {
    SCHEDULER.with(|cell| _ = cell.set(scheduler));
}

fn scheduler() -> Option<Arc<dyn Scheduler>> {
    SCHEDULER.with(|cell| cell.get().cloned())
}

/// Starts a thread whose panic ends the process: only a restart, from the journal, is sure to put back what a broken
/// repair took down.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if let Some(scheduler) = scheduler() {
        scheduler.spawn(Box::new(work));
        return Ok(());
    }
    let run = move || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort());
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop)
}

/// A clock that never jumps.
pub(crate) fn elapsed() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    match scheduler() {
        Some(scheduler) => scheduler.elapsed(),
        None => START.elapsed(),
    }
}

pub(crate) fn sleep(time: Duration) {
    match scheduler() {
        Some(scheduler) => scheduler.pause(Pause::Sleep(time)),
        None => std::thread::sleep(time),
    }
}

pub(crate) fn receive<T>(receiver: &Receiver<T>, limit: Duration) -> Result<T, RecvTimeoutError> {
    let Some(scheduler) = scheduler() else { return receiver.recv_timeout(limit) };
    let deadline = scheduler.elapsed() + limit;
    let mut is_idle = false;
    loop {
        let limit = deadline.saturating_sub(scheduler.elapsed());
        match receiver.try_recv() {
            Ok(message) => return Ok(message),
            Err(TryRecvError::Disconnected) => return Err(RecvTimeoutError::Disconnected),
            Err(TryRecvError::Empty) if limit.is_zero() && is_idle => return Err(RecvTimeoutError::Timeout),
            Err(TryRecvError::Empty) => scheduler.pause(Pause::Listen { limit, is_idle }),
        }
        is_idle = true;
    }
}

/// Carries out a write, and tells the scheduler before and after, if there is one.
pub(crate) fn write<T>(what: Write<'_>, carry_out: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let Some(scheduler) = scheduler() else { return carry_out() };
    scheduler.before(what)?;
    let result = carry_out();
    scheduler.after();
    result
}

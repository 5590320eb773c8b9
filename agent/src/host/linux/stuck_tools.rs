//! Keeps a program from being run beside an earlier run that is stuck in a driver. Each such run would be one more
//! process that nothing but a reboot can end.

use std::{
    collections::BTreeSet,
    io,
    sync::{Mutex, MutexGuard, PoisonError},
};

use nix::sys::signal::Signal;
use procfs::process::Process;

#[derive(Default)]
pub struct StuckTools {
    /// The programs that have been seen to have no stuck run, and have not run out of time since. A search of all
    /// processes is too costly to make before every run.
    cleared: Mutex<BTreeSet<String>>,
}

impl StuckTools {
    /// Calls `run`, unless a run of the program is stuck. That may be one which an earlier agent has left.
    pub fn unless_stuck<T>(&self, program: &str, run: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if !self.cleared().contains(program) {
            if let Some(pid) = find_stuck(program) {
                let message = format!("an earlier {program}, process {pid}, is stuck in the kernel");
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            self.cleared().insert(program.into());
        }
        let result = run();
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
            self.cleared().remove(program);
        }
        result
    }

    fn cleared(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.cleared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A process of that name which has been killed, and has a thread that cannot die.
fn find_stuck(program: &str) -> Option<i32> {
    const KILL: u64 = 1 << (Signal::SIGKILL as u32 - 1);

    let is_stuck = |process: &Process| {
        let mut threads = process.tasks().into_iter().flatten().flatten().filter_map(|thread| thread.status().ok());
        threads.any(|thread| thread.state.starts_with('D') && (thread.sigpnd | thread.shdpnd) & KILL != 0)
    };
    let mut processes = procfs::process::all_processes().ok()?.flatten();
    processes
        .find(|process| process.stat().is_ok_and(|stat| stat.comm == program) && is_stuck(process))
        .map(|process| process.pid)
}

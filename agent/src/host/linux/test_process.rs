//! The process of a load test, whose output is read as it comes.

use std::{
    io::{self, PipeReader, Read},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::{prctl::set_pdeathsig, signal::Signal},
    unistd::{Pid, getpgid},
};

use crate::{
    host::{Exit, RunningProgram},
    process,
};

pub struct TestProcess {
    name: String,
    group: Pid,
    /// Absent once the program has ended.
    child: Option<Child>,
    output: PipeReader,
}

impl TestProcess {
    #[expect(unsafe_code, reason = "pre_exec has no safe form")]
    pub fn start(name: &str, mut command: Command) -> io::Result<Self> {
        // A vendor's suite would outlive a `defib test` that is interrupted, since it has a process group of its own.
        // SAFETY: prctl is async-signal-safe, and the closure neither allocates nor takes a lock.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGTERM)?)) };
        let (child, output) = process::spawn(command.stdin(Stdio::null()))?;
        Ok(Self { name: name.into(), group: Pid::from_raw(child.id() as i32), child: Some(child), output })
    }
}

impl RunningProgram for TestProcess {
    fn name(&self) -> &str {
        &self.name
    }

    fn includes(&self, pid: i32) -> bool {
        getpgid(Some(Pid::from_raw(pid))) == Ok(self.group)
    }

    fn poll(&mut self) -> io::Result<(String, Option<Exit>)> {
        let status = self.child.as_mut().ok_or(io::ErrorKind::NotFound)?.try_wait()?;
        if status.is_some() {
            self.child = None;
        }
        let mut output = Vec::new();
        // WouldBlock is the usual end, and leaves what was read in the buffer.
        let _ = (&self.output).take(process::KEPT_OUTPUT as u64).read_to_end(&mut output);
        Ok((String::from_utf8_lossy(&output).into_owned(), status.map(|status| Exit::new(status.code(), &[]))))
    }
}

impl Drop for TestProcess {
    fn drop(&mut self) {
        if let Some(child) = self.child.take() {
            process::end_group(child);
        }
    }
}

//! Runs a program under a deadline.

use std::{
    io::{self, Read, Seek, Write},
    os::unix::process::CommandExt,
    process::{Child, Command},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use defib_common::text::printable;
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::{Signal, killpg},
    },
    unistd::Pid,
};

/// The time between SIGTERM and SIGKILL, in which a shell's trap can give back a lock.
const GRACE: Duration = Duration::from_secs(2);
/// How many bytes are kept from the end of a program's output. `nvidia-smi -q` prints 10 kB for each GPU.
pub const KEPT_OUTPUT: usize = 1 << 20;

/// How a program ended, and what it printed.
#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    /// Absent if a signal ended the program.
    pub code: Option<i32>,
    /// The last line that the program printed, on either stream.
    pub last_line: String,
    /// The end of all that the program printed.
    pub output: String,
}

impl Exit {
    pub fn new(code: Option<i32>, output: &[u8]) -> Self {
        let output = String::from_utf8_lossy(output).into_owned();
        // A progress bar ends its lines with a carriage return.
        let last_line = printable(output.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default(), 300);
        Self { code, last_line, output }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.code {
            Some(code) => write!(f, "exited with {code}")?,
            None => f.write_str("was ended by a signal")?,
        }
        if self.last_line.is_empty() { Ok(()) } else { write!(f, ": {}", self.last_line) }
    }
}

/// Starts `command` in a process group of its own. Both of its streams go to the pipe, whose reads do not block.
pub fn spawn(command: &mut Command) -> io::Result<(Child, io::PipeReader)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // With the socket's name, a child could speak to systemd as the agent.
    command.env_remove("NOTIFY_SOCKET").process_group(0);
    Ok((command.stdout(writer.try_clone()?).stderr(writer).spawn()?, reader))
}

/// Runs `command` with `input` on its standard input. Past `limit`, or once `cancel` is set, ends the program's whole
/// process group, and fails with `TimedOut` or `Interrupted`.
pub fn run(command: &mut Command, input: &[u8], limit: Duration, cancel: &AtomicBool) -> io::Result<Exit> {
    // A file in memory, unlike a pipe, cannot block on a program that does not read, and needs no disk space.
    let mut stdin = std::fs::File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC)?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    let (mut child, mut reader) = spawn(command.stdin(stdin))?;

    let started = Instant::now();
    let mut output = Vec::new();
    loop {
        // The end of the program counts, not the end of its output, which a daemon that it started may hold open.
        let status = child.try_wait()?;
        read_available(&mut reader, &mut output);
        if let Some(status) = status {
            return Ok(Exit::new(status.code(), &output));
        }
        if cancel.load(Ordering::SeqCst) {
            end_group(child);
            return Err(io::ErrorKind::Interrupted.into());
        }
        if started.elapsed() >= limit {
            end_group(child);
            let message = match Exit::new(None, &output).last_line.as_str() {
                "" => "was still running at its deadline".to_owned(),
                last_line => format!("was still running at its deadline: {last_line}"),
            };
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        let mut readable = [PollFd::new(std::os::fd::AsFd::as_fd(&reader), PollFlags::POLLIN)];
        match poll(&mut readable, PollTimeout::from(10u8)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => {
                end_group(child);
                return Err(error.into());
            }
        }
    }
}

/// Reads at most one pipe's worth, so that endless output cannot put off the deadline.
fn read_available(reader: &mut io::PipeReader, output: &mut Vec<u8>) {
    // WouldBlock is the usual end, and leaves what was read in the buffer.
    let _ = reader.take(1 << 16).read_to_end(output);
    output.drain(..output.len().saturating_sub(KEPT_OUTPUT));
}

/// Sends the group SIGTERM, and SIGKILL once its leader has ended or `GRACE` has passed.
pub fn end_group(mut child: Child) {
    let group = Pid::from_raw(child.id() as i32);
    // Errors mean that the group has gone already.
    let _ = killpg(group, Signal::SIGTERM);
    let signalled_at = Instant::now();
    while matches!(child.try_wait(), Ok(None)) && signalled_at.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(10));
    }
    let _ = killpg(group, Signal::SIGKILL);
    // A process that is stuck in a dead driver outlives SIGKILL, and must not take this thread with it.
    let _ = std::thread::Builder::new().spawn(move || child.wait());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, input: &[u8], limit: Duration) -> io::Result<Exit> {
        run(Command::new("sh").args(["-c", script]), input, limit, &AtomicBool::new(false))
    }

    #[test]
    fn the_code_and_the_last_line_come_back_however_much_goes_in_or_out() {
        let exit = shell("yes | head -c 1000000; wc -c >&2; exit 75", &[0; 1 << 20], Duration::from_secs(60));
        assert_eq!(exit.map(|exit| (exit.code, exit.last_line)).unwrap(), (Some(75), "1048576".into()));
    }

    #[test]
    fn a_program_that_ignores_sigterm_and_never_stops_talking_meets_its_deadline() {
        let error = shell("trap '' TERM; yes", b"", Duration::from_millis(100)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}

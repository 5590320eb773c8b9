//! Keeps a shutdown of the host from ending a flash.
//!
//! An inhibitor makes `systemctl reboot` refuse, or at least name the flash. Root can override that, so the flash also
//! runs in a scope that systemd waits for without a limit. Only the shutdown's own limit of 30 minutes remains.

use std::{
    io::{Read, Write},
    process::{Child, Command, Stdio},
    sync::atomic::AtomicBool,
    time::Duration,
};

use nix::sys::signal::Signal;

use super::tools::ToolRoots;

const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// The properties of a flash's scope, for `systemd-run`. Stopping the scope must send no SIGTERM: blocking that is not
/// enough, since a tool may unblock it.
pub const SCOPE_PROPERTIES: [&str; 2] = ["--property=TimeoutStopSec=infinity", "--property=KillSignal=SIGCONT"];

/// Asks the host's systemd, from a pod, to move a process into a new scope. Returns whether it has agreed.
pub fn request_scope(roots: &ToolRoots, unit: &str, process: u32) -> bool {
    let Ok(busctl) = roots.locate("busctl").map(|found| found.command_line()) else { return false };
    let call = format!(
        "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager StartTransientUnit \
         ssa(sv)a(sa(sv)) {unit} fail 4 PIDs au 1 {process} TimeoutStopUSec t {} KillSignal i {} \
         CollectMode s inactive-or-failed 0",
        u64::MAX,
        Signal::SIGCONT as i32
    );
    let Some((program, arguments)) = busctl.split_first() else { return false };
    let mut command = Command::new(program);
    command.args(arguments).args(call.split(' '));
    crate::process::run(&mut command, &[], ANSWER_LIMIT, &AtomicBool::new(false)).is_ok_and(|exit| exit.code == Some(0))
}

/// The command that holds an inhibitor for as long as its input is open. Empty on a host without systemd.
pub fn inhibit_command(roots: &ToolRoots, job: &str) -> Vec<String> {
    let Ok(program) = roots.locate("systemd-inhibit") else { return Vec::new() };
    let why = format!("--why=firmware is being written to a card ({job})");
    [
        program.command_line(),
        ["--what=shutdown:sleep", "--mode=block", "--who=defib", &why, "cat"].map(String::from).into(),
    ]
    .concat()
}

/// A shutdown inhibitor, which is held until this value is dropped.
pub struct Inhibitor(Child);

impl Inhibitor {
    /// Returns once the inhibitor is held, or with `None` if it cannot be. A flash is not refused for want of logind.
    pub fn take(command_line: &[String]) -> Option<Self> {
        let (program, arguments) = command_line.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut inhibitor = Self(command.spawn().ok()?);
        // `cat` runs, and so echoes, only under the inhibitor.
        inhibitor.0.stdin.as_mut()?.write_all(b"\n").ok()?;
        inhibitor.0.stdout.as_mut()?.read_exact(&mut [0]).ok()?;
        Some(inhibitor)
    }
}

impl Drop for Inhibitor {
    fn drop(&mut self) {
        // `wait` closes the child's input first, which ends `cat` and so the inhibitor.
        drop(self.0.wait());
    }
}

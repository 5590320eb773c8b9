//! Restarts that a program on the host carries out.

use std::io;

use super::{HostRestart, RestartContext};
use crate::{attempt::run_hook_until_done, hooks::Hook};

/// A plain reboot: by the site's `reboot` hook if there is one, and else by systemd.
pub struct Reboot;

/// A warm reboot by a vendor's tool, which restarts its cards with the host so that they run their new firmware.
pub struct RebootByTool {
    pub program: &'static str,
    pub arguments: Vec<String>,
}

impl HostRestart for Reboot {
    fn request(&self, context: &RestartContext<'_>) -> Result<(), String> {
        if !context.hooks.has(Hook::Reboot) {
            return run(context, "systemctl", &["reboot"]);
        }
        let event = context.event.ok_or("the reboot hook was not run: its event is gone")?;
        run_hook_until_done(context.host, context.hooks, Hook::Reboot, event, context.time_limit)
    }
}

impl HostRestart for RebootByTool {
    fn request(&self, context: &RestartContext<'_>) -> Result<(), String> {
        let arguments: Vec<_> = self.arguments.iter().map(String::as_str).collect();
        run(context, self.program, &arguments)
    }
}

/// Runs a program that restarts the host. Fails only if the program cannot be run, or exits with an error code.
fn run(context: &RestartContext<'_>, program: &str, arguments: &[&str]) -> Result<(), String> {
    let command = format!("{program} {}", arguments.join(" "));
    match context.host.run_tool(context.grant, program, arguments, context.time_limit) {
        Ok(exit) if exit.code.is_some_and(|code| code != 0) => Err(format!("{command} {exit}")),
        Err(error) if error.kind() != io::ErrorKind::TimedOut => Err(format!("{command}: {error}")),
        // The shutdown itself may have ended the program.
        _ => Ok(()),
    }
}

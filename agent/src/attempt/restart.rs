//! Reboots the host, or has its BMC power-cycle it. The agent of the next boot finishes the attempt.

use std::time::Duration;

use defib_common::{
    clock,
    resources::{StateReason, Step},
};
use jiff::Timestamp;

use super::{Halt, POLL, Repair, Task, insist};
use crate::{
    hooks::Hook,
    redfish::{PostError, restart_note},
};

/// A file system on a dead server must not put off the power cycle.
const SYNC_LIMIT: Duration = Duration::from_secs(30);

/// Time for someone to come in the next morning.
const MANUAL_LIMIT_SECONDS: u32 = 24 * 3600;

pub enum Restart {
    Systemd,
    Bmc,
    /// A program and its arguments.
    Tool(&'static str, Vec<String>),
    /// With what a person must do to the host.
    Person(&'static str),
}

impl<T: Task> Repair<'_, T> {
    /// It returns only if the host has not gone down.
    pub fn restart_host(&mut self, how: Restart) -> Halt {
        let failed = Halt::failed(StateReason::RebootFailed);
        let asked_at = match self.record.progress.restart_asked_at.map_or_else(|| self.ask_for_restart(&how), Ok) {
            Ok(time) => time,
            Err(halt) => return halt,
        };
        let (allowed, doing) = match how {
            Restart::Person(deed) => (MANUAL_LIMIT_SECONDS, format!("waiting for a person to {deed} the host")),
            _ => (
                self.record.policy.timeouts.reboot_seconds,
                "waiting for the host to go down, and for its agent to be back".into(),
            ),
        };
        let deadline = self.deadline_from(asked_at, allowed);
        self.report_wait(Step::Reboot, &doing, deadline.saturating_sub(self.host.elapsed()));
        while self.host.elapsed() < deadline {
            self.host.sleep(POLL * 5);
        }
        self.record.progress.can_be_left = false;
        failed(format!("the host was still up {allowed} s after it was told to restart; it is not told again"))
    }

    fn ask_for_restart(&mut self, how: &Restart) -> Result<Timestamp, Halt> {
        let by_bmc = matches!(how, Restart::Bmc);
        let failed = Halt::failed(StateReason::RebootFailed);
        let secret = self.record.policy.bmc_credentials_secret.clone().filter(|_| by_bmc);
        let bmc = secret.map(|secret| self.bmc(&secret)).transpose().map_err(&failed)?;
        let reset_type = bmc.as_ref().map(|bmc| bmc.reset_type()).transpose().map_err(&failed)?;
        self.record.progress.restart_note = reset_type.as_deref().and_then(restart_note).map(String::from);
        let now = clock::now();
        self.record.progress.restart_asked_at = Some(now);
        let was_committed = self.record.progress.committed;
        let passed =
            self.pass_point_of_no_return(Step::Reboot, &format!("about to {}", crate::pci::Method::Restart { by_bmc }));
        self.record.progress.committed |= was_committed;
        // Once a card has been written to, only a journal that would not know of this restart stands in its way.
        match passed {
            Err(Halt::Withdrawn(cause))
                if was_committed && (self.acknowledgement.is_unsaved || self.acknowledgement.is_abandoned) =>
            {
                return Err(Halt::Failed(cause));
            }
            Err(halt) if !was_committed => return Err(halt),
            _ => {}
        }
        if let Some(bmc) = bmc {
            drop(self.host.run_tool(self.grant, "sync", &[], SYNC_LIMIT));
            // An answer may be lost because the power has gone.
            return if let Err(PostError::Refused(why)) = bmc.power_cycle() { Err(failed(why)) } else { Ok(now) };
        }
        if matches!(how, Restart::Systemd) && self.hooks.has(Hook::Reboot) {
            let event = self
                .acknowledgement
                .event
                .as_ref()
                .ok_or_else(|| failed("the reboot hook was not run: its event is gone".into()))?;
            return insist(self.host, self.hooks, Hook::Reboot, event, self.step_limit()).map(|()| now).map_err(failed);
        }
        let (program, arguments) = match how {
            Restart::Person(_) => return Ok(now),
            Restart::Tool(program, arguments) => (*program, arguments.iter().map(String::as_str).collect()),
            Restart::Systemd | Restart::Bmc => ("systemctl", vec!["reboot"]),
        };
        let command = format!("{program} {}", arguments.join(" "));
        match self.host.run_tool(self.grant, program, &arguments, self.step_limit()) {
            Ok(exit) if exit.code.is_some_and(|code| code != 0) => Err(failed(format!("{command} {exit}"))),
            Err(error) if error.kind() != std::io::ErrorKind::TimedOut => Err(failed(format!("{command}: {error}"))),
            // The shutdown itself may have ended it.
            _ => Ok(now),
        }
    }
}

//! Restarts the host in the middle of an attempt. The agent of the next boot finishes the attempt.

mod bmc;
mod manual;
mod program;

use std::time::Duration;

use defib_common::{
    clock,
    resources::{RecoveryEvent, StateReason, Step},
};
use jiff::Timestamp;

pub use self::{
    bmc::BmcPowerCycle,
    manual::ManualPowerCycle,
    program::{Reboot, RebootByTool},
};
use super::{Halt, POLL, Repair, Task};
use crate::{firmware::Access, grant::Grant, hooks::Hooks, host::Host, pci::Method};

/// One way to restart the host.
pub trait HostRestart {
    /// Does all that can fail without touching the host. Returns a note for the event, if the restart will be less
    /// than was asked for.
    fn check(&mut self, _host: &dyn Host, _access: &Access) -> Result<Option<&'static str>, String> {
        Ok(None)
    }

    /// Asks for the restart, once. An error means that the host certainly stays up.
    fn request(&self, context: &RestartContext<'_>) -> Result<(), String>;

    /// The method that the event's log names.
    fn method(&self) -> Method {
        Method::Restart { by_bmc: false }
    }

    /// How many seconds the host may take to go down, given the plan's limit, and what the event says meanwhile.
    fn wait(&self, planned_seconds: u32) -> (u32, &'static str) {
        (planned_seconds, "waiting for the host to go down, and for its agent to be back")
    }
}

/// What a `HostRestart` may use to make its request.
pub struct RestartContext<'a> {
    host: &'a dyn Host,
    grant: &'a Grant,
    hooks: &'a Hooks,
    /// The attempt's event, which a hook is given.
    event: Option<&'a RecoveryEvent>,
    /// How long a program or a hook may run.
    time_limit: Duration,
}

impl<T: Task> Repair<'_, T> {
    /// Asks for the restart, unless an earlier agent has, and waits for it. Returns only if the host has not gone down.
    pub fn restart_host(&mut self, restart: &mut dyn HostRestart) -> Halt {
        let asked_at = match self.record.progress.restart_asked_at {
            Some(time) => time,
            None => match self.ask_for_restart(restart) {
                Ok(time) => time,
                Err(halt) => return halt,
            },
        };
        let (allowed_seconds, activity) = restart.wait(self.record.policy.timeouts.reboot_seconds);
        let deadline = self.deadline_from(asked_at, allowed_seconds);
        self.report_wait(Step::Reboot, activity, deadline.saturating_sub(self.host.elapsed()));
        while self.host.elapsed() < deadline {
            self.host.sleep(POLL * 5);
        }
        self.record.progress.can_be_left = false;
        let why =
            format!("the host was still up {allowed_seconds} s after it was told to restart; it is not told again");
        Halt::failed(StateReason::RebootFailed)(why)
    }

    /// Journals the restart, then asks for it. Returns the time that it has journalled.
    fn ask_for_restart(&mut self, restart: &mut dyn HostRestart) -> Result<Timestamp, Halt> {
        let failed = Halt::failed(StateReason::RebootFailed);
        let note = restart.check(self.host, self.access).map_err(&failed)?;
        self.record.progress.restart_note = note.map(String::from);
        let now = clock::now();
        self.record.progress.restart_asked_at = Some(now);
        let was_committed = self.record.progress.committed;
        let passed = self.pass_point_of_no_return(Step::Reboot, &format!("about to {}", restart.method()));
        self.record.progress.committed |= was_committed;
        // Once a card has been written to, a stop no longer prevents the restart. Only a journal that would not know of
        // the restart does, or an event that was dismissed.
        match passed {
            Err(Halt::Withdrawn(cause))
                if was_committed && (self.acknowledgement.is_unsaved || self.acknowledgement.is_abandoned) =>
            {
                return Err(Halt::Failed(cause));
            }
            Err(halt) if !was_committed => return Err(halt),
            _ => {}
        }
        let context = RestartContext {
            host: self.host,
            grant: self.grant,
            hooks: self.hooks,
            event: self.acknowledgement.event.as_ref(),
            time_limit: self.step_limit(),
        };
        restart.request(&context).map_err(failed)?;
        Ok(now)
    }
}

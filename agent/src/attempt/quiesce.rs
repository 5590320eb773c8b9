//! Gets everything off the card before a repair, and brings back afterwards what was only paused.

use std::time::Duration;

use defib_common::{
    resources::{HolderPolicy, StateReason, Step},
    text::listed,
};

use super::{Halt, PATIENCE, Repair, Task};
use crate::{
    hooks::Hook,
    host::{Exit, Process},
    vendor::Holders,
};

/// The pause between searches for holders. Each search reads all of /proc.
const HOLDER_POLL: Duration = Duration::from_millis(250);
/// The time between SIGTERM and SIGKILL. Half of the wait for holders is used if that is shorter.
const TERMINATION_GRACE: Duration = Duration::from_secs(10);
const MAX_HOLDERS_SHOWN: usize = 16;

impl<T: Task> Repair<'_, T> {
    /// Runs the `pause` hook and stops the plan's services. Each is journalled first, so that a restarted agent undoes
    /// it.
    pub fn pause(&mut self) -> Result<(), Halt> {
        let failed = Halt::failed(StateReason::PauseFailed);
        if self.hooks.has(Hook::Pause) || self.hooks.has(Hook::Resume) {
            self.record.progress.owes_resume_hook = true;
            self.report(Step::Pause, "pausing what uses the card");
            if let Err(halt) = self.stop_if_asked() {
                self.record.progress.owes_resume_hook = false;
                return Err(halt);
            }
            self.run_hook(Hook::Pause, Step::Pause).map_err(&failed)?;
        }
        // A host without systemd, such as Talos, has no unit to stop. Whatever holds the card there shows as a holder.
        let has_systemctl = self.host.check_tool("systemctl", None).is_ok();
        let units = if has_systemctl { self.record.policy.pause.services.clone() } else { Vec::new() };
        for unit in units {
            // Only what was running is started again, so a plan cannot be used to start a unit.
            let state = self.systemctl("is-active", &unit).map_err(&failed)?;
            match state.last_line.as_str() {
                "inactive" | "failed" | "unknown" => continue,
                "active" | "activating" | "deactivating" | "reloading" | "refreshing" => {}
                _ if state.output.contains("not been booted with systemd") => break,
                _ => return Err(failed(format!("systemctl is-active {unit} {state}"))),
            }
            self.record.progress.stopped_services.push(unit.clone());
            self.report(Step::Pause, &format!("stopping {unit}"));
            self.stop_if_asked()?;
            self.systemctl_checked("stop", &unit).map_err(&failed)?;
        }
        Ok(())
    }

    /// Starts the stopped units that `is_wanted` selects, in reverse order. Tries them all, and returns the first
    /// error.
    pub(super) fn start_services(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<(), String> {
        let mut result = Ok(());
        for unit in self.record.progress.stopped_services.clone().into_iter().rev().filter(|unit| is_wanted(unit)) {
            self.report(Step::Resume, &format!("starting {unit}"));
            // After a reboot, the host's own configuration has decided which units run.
            if !self.record.rebooted {
                result = result.and(self.systemctl_checked("start", &unit));
            }
            self.record.progress.stopped_services.retain(|stopped| *stopped != unit);
        }
        result
    }

    pub(super) fn run_resume_hook(&mut self) -> Result<(), String> {
        if self.record.progress.owes_resume_hook { self.run_hook(Hook::Resume, Step::Resume) } else { Ok(()) }
    }

    fn systemctl(&self, verb: &str, unit: &str) -> Result<Exit, String> {
        let exit = self.host.run_tool(self.grant, "systemctl", &[verb, "--", unit], self.step_limit());
        exit.map_err(|error| format!("systemctl {verb} {unit}: {error}"))
    }

    /// Runs systemctl, and fails unless it exits with 0.
    fn systemctl_checked(&self, verb: &str, unit: &str) -> Result<(), String> {
        let exit = self.systemctl(verb, unit)?;
        if exit.code == Some(0) { Ok(()) } else { Err(format!("systemctl {verb} {unit} {exit}")) }
    }

    /// Waits until no process has the card open, and terminates the holders if the plan says so. On success, the last
    /// thing done was a search that found no holder, so nothing comes between that search and the caller's write.
    pub fn await_no_holders(&mut self) -> Result<(), Halt> {
        let limit = Duration::from_secs(self.record.policy.drain.timeout_seconds.into());
        // A card that is half taken down is restored, rather than left in that state for as long as a drain may take.
        let limit = if self.record.progress.committed { limit.min(PATIENCE) } else { limit };
        let terminates = self.record.policy.holders == HolderPolicy::Terminate;
        let started = self.host.elapsed();
        let mut sigterm_sent: Vec<(Process, Duration)> = Vec::new();
        loop {
            let Holders { certain, possible } = T::holders(self).map_err(holders_unknown)?;
            if certain.is_empty() && possible.is_empty() {
                return Ok(());
            }
            let holders: Vec<_> =
                certain.iter().chain(&possible).take(MAX_HOLDERS_SHOWN).map(|found| found.holder.clone()).collect();
            let names = listed(&holders);
            let doing = if terminates && !certain.is_empty() {
                "terminating holders".into()
            } else {
                format!("waiting up to {} s", limit.as_secs())
            };
            self.report_holders(Step::CheckHolders, &format!("{doing}: {names}"), holders);
            self.stop_if_asked()?;
            let now = self.host.elapsed();
            if now - started >= limit {
                return Err(Halt::Failed(
                    StateReason::DeviceHeld.because(format!("after {} s, {names}", limit.as_secs())),
                ));
            }
            if terminates {
                self.terminate(certain, &mut sigterm_sent, TERMINATION_GRACE.min(limit / 2))?;
            }
            self.host.sleep(HOLDER_POLL);
        }
    }

    /// Sends SIGTERM to each process, and SIGKILL once `grace` has passed. `sigterm_sent` keeps the time of each
    /// SIGTERM from one call to the next.
    fn terminate(
        &self,
        processes: Vec<Process>,
        sigterm_sent: &mut Vec<(Process, Duration)>,
        grace: Duration,
    ) -> Result<(), Halt> {
        let now = self.host.elapsed();
        // init may keep a card open on a session's behalf, and the agent keeps one open while it checks it.
        let is_spared = |process: &Process| [1, std::process::id() as i32].contains(&process.holder.pid);
        for process in processes.into_iter().filter(|process| !is_spared(process)) {
            let force = match sigterm_sent.iter().find(|(earlier, _)| *earlier == process) {
                Some((_, sent_at)) if now - *sent_at < grace => continue,
                Some(_) => true,
                None => false,
            };
            let refused = |error| format!("{}, and cannot be ended: {error}", process.holder);
            self.host
                .terminate(self.grant, &process, force)
                .map_err(refused)
                .map_err(Halt::failed(StateReason::DeviceHeld))?;
            if !force {
                sigterm_sent.push((process, now));
            }
        }
        Ok(())
    }
}

pub(super) fn holders_unknown(error: std::io::Error) -> Halt {
    Halt::Failed(StateReason::DeviceHeld.because(format!("cannot tell whether a process holds the card: {error}")))
}

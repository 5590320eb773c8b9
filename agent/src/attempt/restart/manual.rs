//! A power cycle that is left to a person.

use super::{HostRestart, RestartContext};

/// The wait is long enough for someone to come in the next morning.
const LIMIT_SECONDS: u32 = 24 * 3600;

pub struct ManualPowerCycle;

impl HostRestart for ManualPowerCycle {
    /// Does nothing: the person is asked by the event's message, which `wait` gives.
    fn request(&self, _: &RestartContext<'_>) -> Result<(), String> {
        Ok(())
    }

    fn wait(&self, _: u32) -> (u32, &'static str) {
        (LIMIT_SECONDS, "waiting for a person to power-cycle the host")
    }
}

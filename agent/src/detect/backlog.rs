//! Picks out, from the messages logged before the agent began to listen, those that still apply to a device.

use super::{Observation, Phase, Relevance, Signal};
use crate::pci::DeviceInfo;

/// The signals about `device` since its driver last started cleanly, that start included.
pub fn signals_since_driver_start<'a>(backlog: &'a [Observation], device: &DeviceInfo) -> Vec<&'a Signal> {
    let mut signals = Vec::new();
    let mut started_broken = false;
    for observation in backlog {
        let Observation::Signal(signal) = observation else { continue };
        if Relevance::of(signal, device) != Some(Relevance::Direct) {
            continue;
        }
        match signal.phase {
            Some(Phase::DriverStarting) => started_broken = true,
            Some(Phase::DriverStarted) if !std::mem::take(&mut started_broken) => signals.clear(),
            _ => {}
        }
        signals.push(signal);
    }
    signals
}

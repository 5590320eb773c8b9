//! Counts the host's accelerators and NVSwitches against the plan's `health.expect`.

use std::sync::atomic::AtomicBool;

use defib_common::resources::HealthCause;
use defib_signatures::health::Part;

use super::{Context, HealthSource, Sample};
use crate::host::Host;

pub struct Inventory;

impl Context {
    /// Counts the accelerators of the host's plan, and the NVSwitches. A card that has left the bus counts for as long as
    /// it has an event of its own.
    pub fn count_accelerators_and_switches(&self) -> (u32, u32) {
        let functions = || self.cards.iter().map(|card| &card.info.function);
        let accelerators = functions()
            .filter(|function| function.is_accelerator() && !function.is_fabric_switch())
            .filter(|function| function.is_covered_by(&self.host_policy));
        (accelerators.count() as u32, functions().filter(|function| function.is_fabric_switch()).count() as u32)
    }
}

impl HealthSource for Inventory {
    fn sample(&mut self, _: &dyn Host, context: &Context, _: &AtomicBool) -> Sample {
        let expected = context.host_policy.health.expect.unwrap_or_default();
        let (accelerators, switches) = context.count_accelerators_and_switches();
        let verdict = |part: &str, found: u32, least: Option<u32>| {
            let shortfall = least.filter(|least| found < *least).map(|least| {
                format!("the host has {found} of the {least} {part} that the plan expects; power-cycle it, or reseat the missing ones")
            });
            Part::host(part).verdict(HealthCause::MissingDevices, shortfall)
        };
        let verdicts = vec![
            verdict("accelerators", accelerators, expected.accelerators),
            verdict("NVSwitches", switches, expected.nvswitches),
        ];
        Sample { verdicts, ..Sample::default() }
    }
}

//! Verifies a card that defib did not repair: one that was replaced, or cured by a reboot or by hand.
//! A check writes nothing to the hardware. `checks.rs` decides when to run one.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use defib_common::resources::{CardIdentity, Policy, RecoveryEvent, TestKind, TestTrigger};

use super::{PATIENCE, POLL, run_hook_until_done, verify::inspect};
use crate::{
    detect::{confirm_cured, read_names},
    hooks::{Hook, Hooks},
    host::Host,
    load_test::{self, LoadTests, TestRun},
    pci::{Baseline, DeviceInfo, Function},
    vendor::{self, DRIVER_START_LIMIT, GpuStates, Patience, VerifyError},
};

/// All that a check's thread needs to know of one card.
pub struct Check {
    pub device: DeviceInfo,
    pub baseline: Baseline,
    pub gpu_states: GpuStates,
    /// The host has only just booted, so the card's driver may be still to come.
    pub after_boot: bool,
    pub policy: Policy,
    /// The card's open event. Without an event there is nothing to give the `validate` hook, so the hook is not run.
    pub event: Option<RecoveryEvent>,
    /// A card that is being returned, which this one must not be.
    pub returned: Option<CardIdentity>,
}

pub struct CheckResult {
    /// The evidence that the card works at rest, or what is wrong with it.
    pub at_rest: Result<String, String>,
    pub tests: TestRun,
}

impl Check {
    /// The caller watches the kernel's messages meanwhile.
    pub fn run(self, host: &dyn Host, hooks: &Hooks, cancel: &AtomicBool) -> CheckResult {
        let at_rest = self.check_at_rest(host, hooks);
        let kinds = if at_rest.is_ok() { self.test_kinds() } else { &[] };
        let tests =
            LoadTests { card: &self.device.function, kinds, trigger: TestTrigger::AfterRepair, policy: &self.policy };
        let run = tests.run(host, &mut |_| cancel.load(Ordering::SeqCst).then(|| "the check was given up".into()));
        CheckResult { at_rest, tests: run }
    }

    pub fn test_kinds(&self) -> &[TestKind] {
        match &self.policy.tests {
            Some(tests) if self.device.function.is_testable() => &tests.after_repair,
            _ => &[],
        }
    }

    fn check_at_rest(&self, host: &dyn Host, hooks: &Hooks) -> Result<String, String> {
        let inspect_card = || {
            let evidence = inspect(host, &self.device, &self.baseline, &[], &self.gpu_states)?;
            confirm_cured(host, &self.device, &self.baseline.causes, &self.policy, &self.gpu_states).map(|()| evidence)
        };
        let mut patience = Patience::new(false, self.step_limit());
        let mut awaits_driver = self.after_boot;
        let boot_deadline = host.elapsed() + DRIVER_START_LIMIT;
        let keep_running = || {
            let function = Function::at(host, self.device.address());
            function.and_then(|function| Some(vendor::of(&function.ids)?.keep_running(host, &function))).transpose()
        };
        let mut held_open = None;
        while let Err(error) = inspect_card() {
            // A GPU that stops between two inspections begins to join its fabric anew at each, so it is held open.
            if matches!(error, VerifyError::NoFabric(_)) && held_open.is_none() {
                held_open = keep_running().ok().flatten();
            }
            // Only the driver is given longer after a boot. A card that is still faulty must not keep its event waiting.
            awaits_driver &= host.elapsed() < boot_deadline;
            let is_driver_still_to_come = awaits_driver && matches!(error, VerifyError::NoDriver(_));
            if !is_driver_still_to_come && patience.left(&error, host.elapsed()).is_zero() {
                return Err(error.into_text());
            }
            host.sleep(POLL * 5);
        }
        if let Some(returned) = &self.returned
            && let Some(name) = read_names(host, &self.device).key().filter(|name| returned.is_called(name))
        {
            return Err(format!("it is {name}, the very card that is being returned"));
        }
        let _running = keep_running().map_err(VerifyError::into_text)?;
        host.sleep(Duration::from_secs(self.policy.timeouts.settle_seconds.into()));
        if let Some(event) = &self.event {
            run_hook_until_done(host, hooks, Hook::Validate, event, self.step_limit())?;
        }
        inspect_card().map_err(VerifyError::into_text)
    }

    /// The longest that the check can take, short of hanging in the kernel.
    pub fn limit(&self) -> Duration {
        let driver = if self.after_boot { DRIVER_START_LIMIT } else { Duration::ZERO };
        let tests = load_test::time_limit(self.test_kinds(), &self.policy.tests.clone().unwrap_or_default());
        // The fabric and the hook have a step's time each.
        driver
            + tests
            + PATIENCE * 2
            + self.step_limit() * 2
            + Duration::from_secs(self.policy.timeouts.settle_seconds.into())
    }

    fn step_limit(&self) -> Duration {
        Duration::from_secs(self.policy.timeouts.reset_seconds.into())
    }
}

//! Gathers the evidence that a card works.

use std::time::Duration;

use defib_common::{
    backoff,
    resources::{StateReason, Step},
    text::listed,
};

use super::{Halt, LONGEST_POLL, POLL, Repair, Task};
use crate::{
    detect::{self, Depth},
    hooks::Hook,
    host::Host,
    pci::{self, Baseline, DeviceInfo, Function, Tree, device_nodes},
    state::Saved,
    vendor::{self, GpuStates, Patience, VerifyError},
};

/// How often, during the settling period, the repair asks the engine whether the kernel has reported a fault.
const SETTLE_POLL: Duration = Duration::from_millis(250);

impl From<VerifyError> for Halt {
    fn from(error: VerifyError) -> Self {
        match error {
            VerifyError::Defect(text) => Self::Futile(StateReason::NeedsReplacement.because(text)),
            VerifyError::Throttled(text) => Self::Futile(StateReason::VerificationFailed.because(text)),
            error => Self::Failed(StateReason::VerificationFailed.because(error.into_text())),
        }
    }
}

/// Fails while the device's driver is not in the kernel at all, as after a boot until the driver's pod has built it.
pub fn require_driver_loaded(host: &dyn Host, device: &DeviceInfo) -> Result<(), VerifyError> {
    match &device.last_driver {
        Some(driver) if !Function::is_driver_loaded(host, driver) => {
            Err(VerifyError::NoDriver(format!("the {driver} driver is not loaded")))
        }
        _ => Ok(()),
    }
}

/// Checks once that the device works, and has all that `baseline`, `saved` and `gpu_states` say that it had. Returns
/// the evidence as text.
pub fn inspect(
    host: &dyn Host,
    device: &DeviceInfo,
    baseline: &Baseline,
    saved: &[Saved],
    gpu_states: &GpuStates,
) -> Result<String, VerifyError> {
    let address = device.address();
    let missing = |error| VerifyError::Missing(format!("cannot read {address}: {error}"));
    let tree = Tree::read(host).map_err(missing)?;
    let function = find_same_device(&tree, &device.function)?;
    // This also wakes the device, so that the probe below has something to ask.
    if !pci::answers(host, address).map_err(missing)? {
        return Err(VerifyError::Missing(format!("config space of {address} reads all ones")));
    }
    if !pci::is_configured(host, address).map_err(missing)? {
        return Err(VerifyError::Missing(format!("the base address registers of {address} are empty")));
    }
    if let Some(fault) = detect::probe(host, function, Depth::Thorough).map_err(missing)? {
        return Err(VerifyError::Fault(fault.text));
    }
    let mut evidence = vec!["config space answers".to_owned()];
    match &function.driver {
        Some(driver) => evidence.push(format!("{driver} is bound")),
        None if baseline.needs_driver => {
            require_driver_loaded(host, device)?;
            return Err(VerifyError::Missing(format!("no driver is bound to {address}")));
        }
        None => {}
    }
    let baseline_paths: Vec<_> = baseline.nodes.iter().map(|node| node.path.clone()).collect();
    let nodes = require_nodes(host, function, &baseline_paths)?;
    if !nodes.is_empty() {
        evidence.push(format!("{} device nodes are back", nodes.len()));
    }
    for saved in saved {
        let function = find_same_device(&tree, &saved.function)?;
        if let Some(driver) = &saved.function.driver {
            if function.driver.as_ref() != Some(driver) {
                return Err(VerifyError::Missing(format!("{driver} is not bound to {}", function.address)));
            }
            require_nodes(host, function, &saved.nodes)?;
        }
    }
    // Level Zero does not start on an Arc whose BAR is smaller than its memory.
    let bar = pci::largest_bar(host, address).unwrap_or_default();
    if let Some(before) = baseline.largest_bar
        && bar < before
    {
        let now_mib = bar >> 20;
        let before_mib = before >> 20;
        return Err(VerifyError::Missing(format!(
            "the largest BAR of {address} is {now_mib} MiB, and was {before_mib} MiB"
        )));
    }
    let vendor = vendor::of(&function.ids);
    if let Some(vendor) = vendor
        && let Some(vendor_evidence) = vendor.prove(host, function, gpu_states)?
    {
        evidence.push(vendor_evidence);
    }
    if let Some(before) = baseline.link_width
        && !vendor.is_some_and(|vendor| vendor.narrows_link_when_idle())
    {
        match pci::link(host, device.card.edge).map(|link| link.width) {
            Some(width) if width >= before => evidence.push(format!("link x{width}")),
            Some(width) => return Err(VerifyError::Missing(format!("the link is x{width}, and was x{before}"))),
            None => return Err(VerifyError::Missing(format!("the link's width cannot be read, and was x{before}"))),
        }
    }
    Ok(listed(evidence))
}

/// The function that is now at the address of `expected`, provided that its PCI IDs are the same.
fn find_same_device<'a>(tree: &'a Tree, expected: &Function) -> Result<&'a Function, VerifyError> {
    let found = tree
        .get(expected.address)
        .ok_or_else(|| VerifyError::Missing(format!("{} is not on the bus", expected.address)))?;
    if found.ids == expected.ids {
        Ok(found)
    } else {
        Err(VerifyError::Fault(format!("{} came back as another device: {}", found.address, found.model())))
    }
}

/// The function's device nodes, provided that there is one of each kind in `before`. Their numbers may have changed.
fn require_nodes(host: &dyn Host, function: &Function, before: &[String]) -> Result<Vec<String>, VerifyError> {
    if vendor::of(&function.ids).is_some_and(|vendor| !vendor.brings_nodes_back(function)) {
        return Ok(Vec::new());
    }
    let kind = |path: &str| path.replace(|character: char| character.is_ascii_digit(), "");
    let nodes: Vec<_> = device_nodes(host, function).unwrap_or_default().into_iter().map(|node| node.path).collect();
    // A frame buffer comes and goes with a monitor.
    let mut expected = before.iter().filter(|path| kind(path) != "/dev/fb");
    if let Some(gone) = expected.find(|old| !nodes.iter().any(|new| kind(new) == kind(old))) {
        return Err(VerifyError::Missing(format!("{} has nothing in place of {gone}", function.address)));
    }
    let is_drm = |driver: &String| vendor::of(&function.ids).is_some_and(|vendor| vendor.is_drm_driver(driver));
    if function.driver.as_ref().is_some_and(is_drm) && !nodes.iter().any(|path| path.starts_with("/dev/dri/")) {
        return Err(VerifyError::Missing(format!("{} has a driver but no DRM node", function.address)));
    }
    Ok(nodes)
}

impl<T: Task> Repair<'_, T> {
    /// Waits until the hardware passes inspection, watches for faults over the settling period, and inspects it once
    /// more. Returns the evidence. `subject` names the hardware in messages.
    pub fn verify(&mut self, subject: &str) -> Result<String, Halt> {
        let settle_seconds = self.record.policy.timeouts.settle_seconds;
        self.check_for_relapse(&format!("checking {subject}"))?;
        // A GPU that stops between two inspections begins to join its fabric anew at each, so it is held open.
        let mut held_open = Vec::new();
        self.await_proof(|repair| {
            T::inspect(repair).inspect_err(|error| {
                if matches!(error, VerifyError::NoFabric(_)) && held_open.is_empty() {
                    held_open = T::keep_running(repair).unwrap_or_default();
                }
            })
        })?;
        let _running = self.await_proof(T::keep_running)?;

        let began = self.host.elapsed();
        let period = Duration::from_secs(settle_seconds.into());
        let mut settled_at = began + period;
        let mut overruns = self.acknowledgement.overruns.clone();
        loop {
            self.check_for_relapse(&format!("{subject} is back; watching it for {settle_seconds} s"))?;
            // The absence of faults is evidence only if no kernel message was missed.
            let unproven = |why: &str| {
                Halt::Failed(StateReason::Interrupted.because(format!("{subject} cannot be proven: {why}")))
            };
            if let Some(Err(log_error)) = &self.acknowledgement.overruns {
                return Err(unproven(log_error));
            }
            if self.acknowledgement.overruns != overruns {
                // Messages were dropped, so the settling period starts again.
                overruns = self.acknowledgement.overruns.clone();
                settled_at = self.host.elapsed() + period;
                if settled_at > began + period + self.step_limit() {
                    return Err(unproven("the kernel log keeps overflowing"));
                }
            }
            let left = settled_at.saturating_sub(self.host.elapsed());
            if left.is_zero() {
                break;
            }
            self.host.sleep(left.min(SETTLE_POLL));
        }
        self.await_recoveries()?;
        let evidence = T::inspect(self)?;
        Ok(format!("{evidence}, no fault for {settle_seconds} s"))
    }

    /// Waits while the latest acknowledgement shows a recovery by the driver or the kernel. A recovery either ends, or
    /// runs out of time and counts as a relapse.
    pub(super) fn await_recoveries(&mut self) -> Result<(), Halt> {
        if self.acknowledgement.recovering.is_none() {
            return Ok(());
        }
        while let (Some(address), None) = (self.acknowledgement.recovering, &self.acknowledgement.relapse) {
            self.host.sleep(SETTLE_POLL);
            self.report_wait(
                Step::Verify,
                &format!("waiting for the driver's recovery of {address}"),
                self.step_limit(),
            );
        }
        self.record.progress.can_be_left = false;
        self.check_for_relapse("the driver's recovery is over")
    }

    /// Repeats `check` until it passes, or until its error has lasted longer than `Patience` allows for that kind of
    /// error.
    pub fn await_proof<R>(&mut self, mut check: impl FnMut(&Self) -> Result<R, VerifyError>) -> Result<R, VerifyError> {
        let mut patience = Patience::new(self.record.rebooted, self.step_limit());
        let mut pauses = 0;
        let mut has_reported = false;
        let result = loop {
            let error = match check(self) {
                Err(error) => error,
                passed => break passed,
            };
            let left = patience.left(&error, self.host.elapsed());
            if left.is_zero() {
                break Err(error);
            }
            // A wait of minutes needs a visible reason, and each check may itself take a step's time.
            if has_reported || matches!(error, VerifyError::NoDriver(_) | VerifyError::NoFabric(_)) {
                self.report_wait(Step::Verify, &format!("waiting: {}", error.text()), left + self.step_limit());
                has_reported = true;
                if let Some(fault) = &self.acknowledgement.relapse {
                    break Err(VerifyError::Fault(relapse(fault).message));
                }
            }
            self.host.sleep(backoff(POLL / 4, pauses, LONGEST_POLL));
            pauses += 1;
        };
        if has_reported {
            self.record.progress.can_be_left = false;
        }
        result
    }

    /// Runs the `validate` hook, if there is one, and then inspects the hardware again.
    pub(super) fn validate(&mut self) -> Result<(), Halt> {
        if !self.hooks.has(Hook::Validate) {
            return Ok(());
        }
        let failed = Halt::failed(StateReason::VerificationFailed);
        self.run_hook(Hook::Validate, Step::Validate).map_err(&failed)?;
        // The hook's load may itself knock the card off the bus.
        T::inspect(self).map_err(|error| failed(error.into_text()))?;
        Ok(())
    }

    /// Makes a checkpoint, and fails if the kernel has reported a fault since `Progress::listening` was set.
    fn check_for_relapse(&mut self, message: &str) -> Result<(), Halt> {
        self.report(Step::Verify, message);
        match self.acknowledgement.relapse.take() {
            Some(fault) => Err(Halt::Failed(relapse(&fault))),
            None => Ok(()),
        }
    }
}

impl Repair<'_> {
    /// Inspects the card, and the peers that were reset with it.
    pub(super) fn inspect_card(&self) -> Result<String, VerifyError> {
        let progress = &self.record.progress;
        let evidence =
            inspect(self.host, &self.work.device, &self.work.baseline, &progress.saved, &progress.gpu_states)?;
        let causes = &self.work.baseline.causes;
        detect::confirm_cured(self.host, &self.work.device, causes, &self.record.policy, &progress.gpu_states)?;
        if progress.peers.is_empty() {
            return Ok(evidence);
        }
        // The peers' drivers and device nodes are in `progress.saved`, and so have been checked above.
        let tree = self.tree().map_err(VerifyError::Missing)?;
        for saved in progress.saved.iter().filter(|saved| progress.peers.contains(&saved.function.address)) {
            let peer = DeviceInfo::survey(self.host, &tree, find_same_device(&tree, &saved.function)?, None);
            inspect(self.host, &peer, &Baseline::default(), &[], &progress.gpu_states)?;
        }
        Ok(format!("{evidence}, {} peers are back", progress.peers.len()))
    }
}

/// The cause of an attempt that failed because a fault came back.
pub fn relapse(fault: &str) -> defib_common::resources::Cause {
    StateReason::VerificationFailed.because(format!("the fault is back: {fault}"))
}

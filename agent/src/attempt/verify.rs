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

/// How often a settling card's repair asks whether the kernel has complained.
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

/// Fails while the device's driver is not in the kernel at all, as until its pod has built it after a boot.
pub fn require_driver_loaded(host: &dyn Host, device: &DeviceInfo) -> Result<(), VerifyError> {
    match &device.last_driver {
        Some(driver) if !host.exists(&format!("/sys/bus/pci/drivers/{driver}")) => {
            Err(VerifyError::NoDriver(format!("the {driver} driver is not loaded")))
        }
        _ => Ok(()),
    }
}

/// Returns the evidence in words.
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
    let function = present(&tree, &device.function)?;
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
    let nodes = nodes_like(host, function, &baseline.nodes.iter().map(|node| node.path.clone()).collect::<Vec<_>>())?;
    if !nodes.is_empty() {
        evidence.push(format!("{} device nodes are back", nodes.len()));
    }
    for saved in saved {
        let function = present(&tree, &saved.function)?;
        if let Some(driver) = saved.function.driver.as_ref().filter(|_| function.driver != saved.function.driver) {
            return Err(VerifyError::Missing(format!("{driver} is not bound to {}", function.address)));
        }
        if saved.function.driver.is_some() {
            nodes_like(host, function, &saved.nodes)?;
        }
    }
    // Level Zero does not start on an Arc whose BAR is smaller than its memory.
    let bar = pci::largest_bar(host, address).unwrap_or_default();
    if let Some(before) = baseline.largest_bar.filter(|&before| bar < before) {
        let (now, then) = (bar >> 20, before >> 20);
        return Err(VerifyError::Missing(format!("the largest BAR of {address} is {now} MiB, and was {then} MiB")));
    }
    let vendor = vendor::of(&function.ids);
    evidence.extend(vendor.map_or(Ok(None), |vendor| vendor.prove(host, function, gpu_states))?);
    if let Some(before) = baseline.link_width.filter(|_| !vendor.is_some_and(|vendor| vendor.narrows_link_when_idle()))
    {
        match pci::link(host, device.card.edge).map(|link| link.width) {
            Some(width) if width >= before => evidence.push(format!("link x{width}")),
            Some(width) => return Err(VerifyError::Missing(format!("the link is x{width}, and was x{before}"))),
            None => return Err(VerifyError::Missing(format!("the link's width cannot be read, and was x{before}"))),
        }
    }
    Ok(listed(evidence))
}

fn present<'a>(tree: &'a Tree, expected: &Function) -> Result<&'a Function, VerifyError> {
    let found = tree
        .get(expected.address)
        .ok_or_else(|| VerifyError::Missing(format!("{} is not on the bus", expected.address)))?;
    if found.ids == expected.ids {
        Ok(found)
    } else {
        Err(VerifyError::Fault(format!("{} came back as another device: {}", found.address, found.model())))
    }
}

/// The function's nodes, provided that there is one of each kind that it had. Their numbers may have changed.
fn nodes_like(host: &dyn Host, function: &Function, before: &[String]) -> Result<Vec<String>, VerifyError> {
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
    pub fn verify(&mut self, subject: &str) -> Result<String, Halt> {
        let settle = self.record.policy.timeouts.settle_seconds;
        self.listen(&format!("checking {subject}"))?;
        // A GPU that stops between two looks begins to join its fabric anew at each.
        let mut joining = Vec::new();
        self.await_proof(|repair| {
            T::inspect(repair).inspect_err(|error| {
                if matches!(error, VerifyError::NoFabric(_)) && joining.is_empty() {
                    joining = T::keep_running(repair).unwrap_or_default();
                }
            })
        })?;
        let _running = self.await_proof(T::keep_running)?;

        let (began, period) = (self.host.elapsed(), Duration::from_secs(settle.into()));
        let (mut settled, mut overruns) = (began + period, self.acknowledgement.overruns.clone());
        loop {
            self.listen(&format!("{subject} is back; watching it for {settle} s"))?;
            // Silence is evidence only if nothing was missed.
            let unproven = |why: &str| {
                Halt::Failed(StateReason::Interrupted.because(format!("{subject} cannot be proven: {why}")))
            };
            if let Some(Err(deafness)) = &self.acknowledgement.overruns {
                return Err(unproven(deafness));
            }
            if std::mem::replace(&mut overruns, self.acknowledgement.overruns.clone()) != overruns {
                settled = self.host.elapsed() + period;
                if settled > began + period + self.step_limit() {
                    return Err(unproven("the kernel log keeps overflowing"));
                }
            }
            let left = settled.saturating_sub(self.host.elapsed());
            if left.is_zero() {
                break;
            }
            self.host.sleep(left.min(SETTLE_POLL));
        }
        let evidence = T::inspect(self)?;
        Ok(format!("{evidence}, no fault for {settle} s"))
    }

    /// Looks until `look` passes, or until its error has lasted longer than such an error may.
    pub fn await_proof<R>(&mut self, mut look: impl FnMut(&Self) -> Result<R, VerifyError>) -> Result<R, VerifyError> {
        let mut patience = Patience::new(self.record.rebooted, self.step_limit());
        let (mut pauses, mut has_reported) = (0, false);
        let result = loop {
            let error = match look(self) {
                Err(error) => error,
                passed => break passed,
            };
            let left = patience.left(&error, self.host.elapsed());
            if left.is_zero() {
                break Err(error);
            }
            // A wait of minutes needs a visible reason, and each look may itself take a step's time.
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

    pub(super) fn validate(&mut self) -> Result<(), Halt> {
        if !self.hooks.has(Hook::Validate) {
            return Ok(());
        }
        // The hook's load may itself knock the card off the bus.
        let validated = self.run_hook(Hook::Validate, Step::Validate);
        validated
            .and_then(|()| T::inspect(self).map(drop).map_err(VerifyError::into_text))
            .map_err(Halt::failed(StateReason::VerificationFailed))
    }

    fn listen(&mut self, message: &str) -> Result<(), Halt> {
        self.report(Step::Verify, message);
        self.acknowledgement.relapse.take().map_or(Ok(()), |fault| Err(Halt::Failed(relapse(&fault))))
    }
}

impl Repair<'_> {
    pub(super) fn inspect_card(&self) -> Result<String, VerifyError> {
        let progress = &self.record.progress;
        let evidence =
            inspect(self.host, &self.work.device, &self.work.baseline, &progress.saved, &progress.gpu_states)?;
        if progress.peers.is_empty() {
            return Ok(evidence);
        }
        // Their drivers and nodes are among what was saved.
        let tree = self.tree().map_err(VerifyError::Missing)?;
        for saved in progress.saved.iter().filter(|saved| progress.peers.contains(&saved.function.address)) {
            let peer = DeviceInfo::survey(self.host, &tree, present(&tree, &saved.function)?, None);
            inspect(self.host, &peer, &Baseline::default(), &[], &progress.gpu_states)?;
        }
        Ok(format!("{evidence}, {} peers are back", progress.peers.len()))
    }
}

pub fn relapse(fault: &str) -> defib_common::resources::Cause {
    StateReason::VerificationFailed.because(format!("the fault is back: {fault}"))
}

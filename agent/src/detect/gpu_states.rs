//! Queries the vendors' tools about GPUs, one query at a time, so that none is started beside one that is stuck.
//!
//! The agent keeps a reading of each healthy GPU's links and partitions, since a faulty GPU may not answer, or may have
//! lost them. The tools also find the GPU behind a fault that NVIDIA's driver has reported without an address.

use std::time::Duration;

use defib_common::{PciAddress, PciId, backoff};
use jiff::Timestamp;

use super::{Fault, FaultDetector, faults::Source, sources::SourceId};
use crate::{
    background::{Job, Outbox, Report},
    node_state::NodeState,
    pci::Function,
    vendor::{self, GpuStates, VerifyError, nvidia::VENDOR_ID as NVIDIA},
};

/// How often the vendors' fingerprints are compared. A fingerprint changes when a GPU's state may have changed.
const FINGERPRINT_INTERVAL: Duration = Duration::from_secs(5);
/// After a change the GPUs are read at once, and then at pauses that double, since links train late after a boot.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How long a repair waits for a reading to end. A tool that is stuck for longer shows as a holder.
const REPAIR_WAIT_LIMIT: Duration = Duration::from_secs(120);

enum Answer {
    States(GpuStates),
    /// A fault that named no GPU, and the GPUs that turn out to have one.
    Culprits(Fault, Vec<(PciAddress, VerifyError)>),
}

/// Schedules and runs the queries. Times are on the host's steady clock.
#[derive(Default)]
pub struct StateReader {
    /// The answer of a cancelled job is thrown away.
    job: Option<Job<Answer>>,
    started: Duration,
    fingerprint: Vec<(PciAddress, Vec<String>)>,
    next_check: Duration,
    next_reading: Duration,
    /// How many readings have been started since the fingerprint last changed.
    readings: u32,
    /// A fault that named no GPU, and whose GPU has yet to be searched for.
    unnamed_fault: Option<Fault>,
}

impl StateReader {
    pub fn is_running(&self) -> bool {
        self.job.is_some()
    }

    fn start(&mut self, node: &NodeState, query: impl FnOnce(&Outbox<Answer>) -> Answer + Send + 'static) {
        self.started = node.clock();
        self.job = node.setup.background.start("gpu-states", query).ok();
    }

    /// Starts to ask which of the NVIDIA GPUs that have no fault yet need a reset.
    fn find_culprits(&mut self, node: &NodeState, fault: Fault) {
        let is_candidate = |gpu: &&Function| gpu.ids.vendor_id == NVIDIA && !node.events.has_fault(gpu.address);
        let gpus: Vec<_> =
            node.devices.present().map(|device| &device.info.function).filter(is_candidate).cloned().collect();
        let host = node.setup.host.clone();
        let states = node.devices.gpu_states().clone();
        self.start(node, move |_| {
            let mut culprits = Vec::new();
            for gpu in &gpus {
                if let Some(vendor) = vendor::of(&gpu.ids)
                    && let Some(finding) = vendor.needs_reset(&*host, gpu, &states)
                {
                    culprits.push((gpu.address, finding));
                }
            }
            Answer::Culprits(fault, culprits)
        });
    }

    fn read_if_due(&mut self, node: &NodeState) {
        let host = node.setup.host.clone();
        let clock = node.clock();
        let mut gpus = Vec::new();
        let mut fingerprint = Vec::new();
        for gpu in node.devices.present().map(|device| &device.info.function).filter(|gpu| is_fit_to_read(node, gpu)) {
            let Some(vendor) = vendor::of(&gpu.ids) else { continue };
            // A vendor's fingerprint covers all its GPUs, so it is listed only with the first of them.
            let has_vendor = gpus.iter().any(|(_, other): &(_, Function)| other.ids.vendor_id == gpu.ids.vendor_id);
            let vendor_fingerprint = if has_vendor { Some(Vec::new()) } else { vendor.state_fingerprint(&*host) };
            let Some(vendor_fingerprint) = vendor_fingerprint else { continue };
            fingerprint.push((gpu.address, vendor_fingerprint));
            gpus.push((vendor, gpu.clone()));
        }
        // Until the GPUs or their partitions change, a link that has gone down is still one that the GPU should have.
        let mut earlier = GpuStates::new();
        if fingerprint != self.fingerprint {
            self.fingerprint = fingerprint;
            self.readings = 0;
        } else if gpus.is_empty() || clock < self.next_reading {
            return;
        } else {
            earlier.clone_from(node.devices.gpu_states());
        }
        self.next_reading = clock + backoff(FIRST_PAUSE, self.readings, LONGEST_PAUSE);
        self.readings += 1;
        self.start(node, move |outbox| {
            let mut states = GpuStates::new();
            for (vendor, gpu) in &gpus {
                if outbox.is_cancelled() {
                    break;
                }
                if Function::is_awake(&*host, gpu.address)
                    && let Ok(Some(state)) = vendor.read_state(&*host, gpu)
                {
                    states.insert(gpu.address, state.keeping_links_of(earlier.get(&gpu.address)));
                }
            }
            Answer::States(states)
        });
    }
}

fn has_faulty_device(node: &NodeState, vendor: PciId) -> bool {
    node.devices
        .iter()
        .any(|device| device.info.function.ids.vendor_id == vendor && node.is_faulty(device.info.address()))
}

/// One device's fault can take links from the vendor's other GPUs, so none of them is read while that fault lasts.
fn is_fit_to_read(node: &NodeState, gpu: &Function) -> bool {
    gpu.is_accelerator() && gpu.driver.is_some() && !has_faulty_device(node, gpu.ids.vendor_id)
}

impl FaultDetector {
    /// Queues a search for the GPU behind a fault that names none. The driver repeats such a line for as long as the
    /// fault lasts, so only the first is kept until the search starts.
    pub(super) fn on_unnamed_gpu_fault(&mut self, node: &NodeState, fault: &Fault, is_secondary: bool) {
        // Another GPU's fault explains a secondary fault, and so does a repair, since a reset takes links down too.
        if is_secondary && (node.repair.is_some() || has_faulty_device(node, NVIDIA)) {
            return;
        }
        self.state_reader.unnamed_fault.get_or_insert_with(|| fault.clone());
    }

    /// Starts the next query that is due. The caller makes sure that no repair is running or about to start.
    pub fn read_gpu_states(&mut self, node: &mut NodeState) {
        let reader = &mut self.state_reader;
        let is_tool_running = reader.is_running() || self.samplers.running_since(SourceId::NvidiaSmi).is_some();
        if is_tool_running || node.clock() < reader.next_check {
            return;
        }
        reader.next_check = node.clock() + FINGERPRINT_INTERVAL;
        if let Some(fault) = reader.unnamed_fault.take() {
            reader.find_culprits(node, fault);
        } else {
            node.devices.forget_states_of_removed_gpus();
            reader.read_if_due(node);
        }
    }

    pub(super) fn receive_gpu_states(&mut self, node: &mut NodeState, report: &mut Report, now: Timestamp) {
        let Some(answer) = self.state_reader.job.as_ref().and_then(|job| job.open(report)) else { return };
        if self.state_reader.job.take().is_some_and(|job| job.is_cancelled()) {
            // The driver may not say it again, so the search is made anew after the repair that cancelled it.
            if let Answer::Culprits(fault, _) = answer {
                self.state_reader.unnamed_fault.get_or_insert(fault);
            }
            return;
        }
        match answer {
            Answer::States(mut states) => {
                // A fault may have come while the states were read.
                states.retain(|gpu, _| {
                    node.devices.get(*gpu).is_some_and(|device| is_fit_to_read(node, &device.info.function))
                });
                node.devices.update_gpu_states(states);
            }
            Answer::Culprits(fault, culprits) => {
                if culprits.is_empty() {
                    tracing::warn!("nvidia-smi finds no GPU at fault, though the driver said: {}", fault.text);
                }
                for (address, finding) in culprits {
                    self.record_fault(node, address, Source::first_hand("kmsg"), &fault, now);
                    self.record_fault(
                        node,
                        address,
                        Source::PROBE,
                        &Fault { text: finding.into_text(), ..fault.clone() },
                        now,
                    );
                }
            }
        }
    }

    /// Cancels a query that is under way, and returns whether a repair must wait for it: the tool has the GPUs open.
    pub fn cancel_gpu_reading(&mut self, clock: Duration) -> bool {
        if let Some(started) = self.samplers.running_since(SourceId::NvidiaSmi) {
            self.samplers.repeat(SourceId::NvidiaSmi);
            return clock < started + REPAIR_WAIT_LIMIT;
        }
        let Some(job) = &self.state_reader.job else { return false };
        job.cancel();
        self.state_reader.fingerprint.clear();
        clock < self.state_reader.started + REPAIR_WAIT_LIMIT
    }
}

#[cfg(test)]
mod tests {
    use defib_common::clock;

    use super::*;
    use crate::{
        simulator::{Injection, Platform},
        test_node::TestNode,
    };

    #[test]
    fn a_fault_that_names_no_gpu_is_searched_for_again_if_a_repair_cancels_the_search() {
        let mut test = TestNode::new(Platform::Nvidia);
        let broken = test.gpu(2);
        // The detector never reads this injection's own messages, which name the GPU.
        test.host.inject(broken, Injection::XidReset).unwrap();
        test.detector.on_unnamed_gpu_fault(&test.node, &Fault::wedged("RmInitAdapter failed"), false);
        for is_cancelled in [true, false] {
            test.pass_time(FINGERPRINT_INTERVAL);
            test.detector.read_gpu_states(&mut test.node);
            if is_cancelled {
                test.detector.cancel_gpu_reading(test.node.clock());
            }
            let mut report = test.next_report();
            test.detector.receive(&mut test.node, &mut report, clock::now());
            assert_eq!(test.node.events.has_fault(broken), !is_cancelled);
        }
    }
}

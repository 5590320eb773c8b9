//! Asks the vendors' tools about GPUs, one question at a time, so that none is started beside one that is stuck.
//!
//! It keeps a reading of each healthy GPU's links and partitions, since a faulty GPU may not answer, or may have lost
//! them. And it finds the GPU behind a fault that NVIDIA's driver has reported without an address.

use std::time::Duration;

use defib_common::{PciAddress, PciId, backoff};
use jiff::Timestamp;

use super::{Fault, FaultDetector, faults::Source};
use crate::{
    background::{Job, Outbox, Report},
    node_state::NodeState,
    pci::Function,
    vendor::{self, GpuStates, VerifyError},
};

const NVIDIA: PciId = PciId(0x10de);
/// How often the vendors' fingerprints are compared.
const LOOK_PAUSE: Duration = Duration::from_secs(5);
/// After a change the GPUs are read at once, and then at pauses that double, since links train late after a boot.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How long a repair waits for a reading to end. A tool that is stuck for longer shows as a holder.
const YIELD_LIMIT: Duration = Duration::from_secs(120);

enum Answer {
    States(GpuStates),
    /// A fault that named no GPU, and the GPUs that turn out to have one.
    Culprits(Fault, Vec<(PciAddress, VerifyError)>),
}

/// Times are on the host's steady clock.
#[derive(Default)]
pub struct StateReader {
    /// The answer of a cancelled job is thrown away.
    job: Option<Job<Answer>>,
    started: Duration,
    fingerprint: Vec<(PciAddress, Vec<String>)>,
    next_look: Duration,
    next_reading: Duration,
    /// Since the fingerprint last changed.
    readings: u32,
    unnamed_fault: Option<Fault>,
}

impl StateReader {
    fn start(&mut self, node: &NodeState, ask: impl FnOnce(&Outbox<Answer>) -> Answer + Send + 'static) {
        self.started = node.clock();
        self.job = node.setup.background.start("gpu-states", ask).ok();
    }

    /// Asks about each NVIDIA GPU that has no fault yet.
    fn search(&mut self, node: &NodeState, fault: Fault) {
        let is_candidate = |gpu: &&Function| gpu.ids.vendor_id == NVIDIA && !node.events.has_fault(gpu.address);
        let gpus: Vec<_> =
            node.devices.present().map(|device| &device.info.function).filter(is_candidate).cloned().collect();
        let (host, states) = (node.setup.host.clone(), node.devices.gpu_states().clone());
        self.start(node, move |_| {
            let ask = |gpu: &Function| Some((gpu.address, vendor::of(&gpu.ids)?.needs_reset(&*host, gpu, &states)?));
            Answer::Culprits(fault, gpus.iter().filter_map(ask).collect())
        });
    }

    fn read_if_due(&mut self, node: &NodeState) {
        let (host, clock) = (node.setup.host.clone(), node.clock());
        let (mut gpus, mut fingerprint) = (Vec::new(), Vec::new());
        for gpu in node.devices.present().map(|device| &device.info.function).filter(|gpu| is_fit_to_read(node, gpu)) {
            let Some(vendor) = vendor::of(&gpu.ids) else { continue };
            // A vendor's fingerprint is of all its GPUs.
            let is_known = gpus.iter().any(|(_, other): &(_, Function)| other.ids.vendor_id == gpu.ids.vendor_id);
            let Some(own) = (if is_known { Some(Vec::new()) } else { vendor.state_fingerprint(&*host) }) else {
                continue;
            };
            fingerprint.push((gpu.address, own));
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
            let wanted = gpus.iter().take_while(|_| !outbox.is_cancelled());
            let awake = wanted.filter(|(_, gpu)| Function::is_awake(&*host, gpu.address));
            let states = awake.filter_map(|(vendor, gpu)| Some((gpu.address, vendor.read_state(&*host, gpu).ok()??)));
            Answer::States(states.map(|(gpu, state)| (gpu, state.keeping_links_of(earlier.get(&gpu)))).collect())
        });
    }
}

fn has_faulty_device(node: &NodeState, vendor: PciId) -> bool {
    node.devices
        .iter()
        .any(|device| device.info.function.ids.vendor_id == vendor && node.is_faulty(device.info.address()))
}

/// One device's fault can take links from the vendor's other GPUs, so none of those is read beside it.
fn is_fit_to_read(node: &NodeState, gpu: &Function) -> bool {
    gpu.is_accelerator() && gpu.driver.is_some() && !has_faulty_device(node, gpu.ids.vendor_id)
}

impl FaultDetector {
    /// The driver repeats such a line for as long as the fault lasts, so only the first is kept until it is asked about.
    pub(super) fn on_unnamed_gpu_fault(&mut self, node: &NodeState, fault: &Fault, is_secondary: bool) {
        // A reset takes links down too.
        if is_secondary && (node.repair.is_some() || has_faulty_device(node, NVIDIA)) {
            return;
        }
        self.state_reader.unnamed_fault.get_or_insert_with(|| fault.clone());
    }

    /// Starts the next question that is due. The caller sees to it that no repair runs or is about to.
    pub fn read_gpu_states(&mut self, node: &mut NodeState) {
        let reader = &mut self.state_reader;
        if reader.job.is_some() || node.clock() < reader.next_look {
            return;
        }
        reader.next_look = node.clock() + LOOK_PAUSE;
        if let Some(fault) = reader.unnamed_fault.take() {
            reader.search(node, fault);
        } else {
            node.devices.forget_states_of_removed_gpus();
            reader.read_if_due(node);
        }
    }

    pub(super) fn receive_gpu_states(&mut self, node: &mut NodeState, report: &mut Report, now: Timestamp) {
        let Some(answer) = self.state_reader.job.as_ref().and_then(|job| job.open(report)) else { return };
        if self.state_reader.job.take().is_some_and(|job| job.is_cancelled()) {
            return;
        }
        match answer {
            Answer::States(mut states) => {
                // A fault may have come while they were read.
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
                    self.record_fault(node, address, Source::seen("kmsg"), &fault, now);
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

    /// Cancels a question that is under way, and returns whether a repair must wait for it: the tool has the GPUs open.
    pub fn cancel_gpu_reading(&mut self, clock: Duration) -> bool {
        let Some(job) = &self.state_reader.job else { return false };
        job.cancel();
        self.state_reader.fingerprint.clear();
        clock < self.state_reader.started + YIELD_LIMIT
    }
}

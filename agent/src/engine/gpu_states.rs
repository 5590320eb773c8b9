//! Keeps a reading of each healthy GPU's links and partitions. A faulty GPU may not answer, or may have lost them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use defib_common::PciAddress;

use super::{Engine, Report};
use crate::{
    detect::Fault,
    pci::Function,
    threads,
    vendor::{
        GpuStates, {self},
    },
};

/// How often the vendors' fingerprints are compared.
const LOOK_PAUSE: Duration = Duration::from_secs(5);
/// After a change the GPUs are read at once, and then at pauses that double, since links train late after a boot.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How long a repair waits for a reading to end. A tool that is stuck for longer shows as a holder.
const YIELD_LIMIT: Duration = Duration::from_secs(120);

/// Times are on the host's steady clock.
#[derive(Default)]
pub struct StateReader {
    /// The thread's start, and the flag that ends it and voids what it has read.
    running: Option<(Duration, Arc<AtomicBool>)>,
    fingerprint: Vec<(PciAddress, Vec<String>)>,
    next_look: Duration,
    next_reading: Duration,
    pause: Duration,
    /// It shares the thread, so that no second nvidia-smi is started beside one that is stuck.
    pub unnamed_fault: Option<Fault>,
}

impl StateReader {
    /// Notes that the thread has ended. Returns whether what it has read still counts.
    pub fn finish(&mut self) -> bool {
        self.running.take().is_some_and(|(_, cancel)| !cancel.load(Ordering::SeqCst))
    }
}

impl Engine {
    /// One device's fault can take links from the vendor's other GPUs, so none of those is read beside it.
    fn is_fit_to_read(&self, gpu: &Function) -> bool {
        let is_faulty = |address: &PciAddress| {
            self.state.open_event(*address).is_some_and(|tracked| tracked.remedy.is_some() || tracked.event.unproven)
        };
        let faulty = self.state.devices.iter().filter(|(address, _)| is_faulty(address));
        let mut faulty_vendors = faulty.map(|(_, device)| device.info.function.ids.vendor_id);
        gpu.is_accelerator() && gpu.driver.is_some() && !faulty_vendors.any(|id| id == gpu.ids.vendor_id)
    }

    pub(super) fn read_gpu_states(&mut self) {
        let (host, clock) = (self.setup.host.clone(), self.setup.host.elapsed());
        let is_busy = self.state.repair.is_some() || self.is_reader_barred || self.state_reader.running.is_some();
        if is_busy || self.is_stopping || clock < self.state_reader.next_look {
            return;
        }
        self.state_reader.next_look = clock + LOOK_PAUSE;
        if let Some(search) = self.search_for_unnamed_fault() {
            let reporter = self.setup.reporter.clone();
            let started = threads::spawn("gpu-search", move || reporter(search()));
            self.state_reader.running = started.ok().map(|()| (clock, Arc::default()));
            return;
        }
        self.state.gpu_states.retain(|address, _| self.state.devices.contains_key(address));
        let present = self.state.devices.values().filter(|device| device.info.present);
        let (mut gpus, mut fingerprint) = (Vec::new(), Vec::new());
        for gpu in present.map(|device| &device.info.function).filter(|gpu| self.is_fit_to_read(gpu)) {
            let Some(vendor) = vendor::of(&gpu.ids) else { continue };
            // A vendor's fingerprint is of all its GPUs.
            let is_known = gpus.iter().any(|(_, other): &(_, Function)| other.ids.vendor_id == gpu.ids.vendor_id);
            let Some(own) = (if is_known { Some(Vec::new()) } else { vendor.state_fingerprint(&*host) }) else {
                continue;
            };
            fingerprint.push((gpu.address, own));
            gpus.push((vendor, gpu.clone()));
        }
        let reader = &mut self.state_reader;
        // Until the GPUs or their partitions change, a link that has gone down is still one that the GPU should have.
        let mut earlier = GpuStates::new();
        if fingerprint != reader.fingerprint {
            (reader.fingerprint, reader.pause) = (fingerprint, FIRST_PAUSE);
        } else if gpus.is_empty() || clock < reader.next_reading {
            return;
        } else {
            earlier.clone_from(&self.state.gpu_states);
        }
        reader.next_reading = clock + reader.pause;
        reader.pause = LONGEST_PAUSE.min(reader.pause * 2);

        let (cancel, reporter) = (Arc::new(AtomicBool::new(false)), self.setup.reporter.clone());
        let flag = cancel.clone();
        let read = move || {
            let wanted = gpus.iter().take_while(|_| !cancel.load(Ordering::SeqCst));
            let awake = wanted.filter(|(_, gpu)| Function::is_awake(&*host, gpu.address));
            let states = awake.filter_map(|(vendor, gpu)| Some((gpu.address, vendor.read_state(&*host, gpu).ok()??)));
            let states = states.map(|(gpu, state)| (gpu, state.keeping_links_of(earlier.get(&gpu))));
            reporter(Report::GpuStates(states.collect()));
        };
        reader.running = threads::spawn("gpu-states", read).ok().map(|()| (clock, flag));
    }

    pub(super) fn take_gpu_states(&mut self, mut states: GpuStates) {
        let was_cancelled = !self.state_reader.finish();
        // A fault may have come while they were read.
        states.retain(|address, _| {
            let device = self.state.devices.get(address);
            !was_cancelled && device.is_some_and(|device| self.is_fit_to_read(&device.info.function))
        });
        self.state.gpu_states.extend(states);
    }

    /// Ends a reading that is under way, and returns whether a repair must wait for it: the tool has the GPUs open.
    pub(super) fn yield_to_state_reader(&mut self) -> bool {
        let Some((started, cancel)) = &self.state_reader.running else { return false };
        cancel.store(true, Ordering::SeqCst);
        self.state_reader.fingerprint.clear();
        self.setup.host.elapsed() < *started + YIELD_LIMIT
    }
}

//! Reads the kernel log and uevents, and keeps reading through overruns and errors.

use std::{io, sync::Arc, time::Duration};

use defib_common::resources::Detector;

use super::{Correlator, Observation, Record, Signatures, uevent};
use crate::host::{Host, Reading, Source, Uevent, Wake};

/// So that a flood cannot keep the caller from its other work. It takes a few milliseconds to read.
const BATCH: usize = 4096;
/// A backlog is held in memory whole, so of its unknown messages only the newest are kept.
const UNKNOWN_KEPT: usize = BATCH;
/// How long a failed start waits for its probe's error code, which the kernel prints once the driver has cleaned up.
const LONGEST_HOLD: Duration = Duration::from_secs(3);

pub struct Listener {
    host: Arc<dyn Host>,
    wake: Option<Wake>,
    signatures: Arc<Signatures>,
    correlator: Correlator<Record>,
    /// Since when the correlator has held a message back, on the host's steady clock.
    holding_since: Option<Duration>,
    log: Feed<Vec<u8>>,
    uevents: Feed<Uevent>,
    /// The sequence number of the last record read. The log always opens at its oldest.
    pub cursor: Option<u64>,
}

struct Feed<T> {
    source: io::Result<Box<dyn Source<T>>>,
    overruns: u64,
}

impl<T> Feed<T> {
    /// Returns whether there may be more.
    fn read(&mut self, found: &mut Vec<Observation>, mut interpret: impl FnMut(T, &mut Vec<Observation>)) -> bool {
        for _ in 0..BATCH {
            let Ok(source) = &mut self.source else { return false };
            match source.next() {
                Ok(Reading::Message(message)) => interpret(message, found),
                Ok(Reading::Overrun) => {
                    self.overruns += 1;
                    found.push(Observation::Gap);
                }
                Ok(Reading::Empty) => return false,
                Err(error) => self.source = Err(error),
            }
        }
        true
    }

    /// Returns whether it has just come back.
    fn mend(&mut self, open: impl FnOnce() -> io::Result<Box<dyn Source<T>>>) -> bool {
        let was_broken = self.source.is_err();
        if was_broken {
            self.source = open();
        }
        was_broken && self.source.is_ok()
    }

    fn health(&self, name: &str) -> Detector {
        Detector {
            name: name.into(),
            error: self.source.as_ref().err().map(ToString::to_string),
            overruns: self.overruns,
        }
    }
}

fn drop_oldest_unknown(found: &mut Vec<Observation>) {
    let is_unknown = |observation: &Observation| matches!(observation, Observation::Unknown { .. });
    let mut left = found.iter().filter(|observation| is_unknown(observation)).count();
    found.retain(|observation| {
        left -= usize::from(is_unknown(observation));
        !is_unknown(observation) || left < UNKNOWN_KEPT
    });
}

impl Listener {
    /// Without `signatures`, it uses the built-in ones.
    pub fn open(
        host: Arc<dyn Host>,
        cursor: Option<u64>,
        wake: Option<Wake>,
        signatures: Option<Arc<Signatures>>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            signatures: signatures.map_or_else(|| Signatures::built_in().map(Arc::new), Ok)?,
            correlator: Correlator::default(),
            holding_since: None,
            log: Feed { source: host.kernel_log(wake.clone()), overruns: 0 },
            uevents: Feed { source: host.uevents(wake.clone()), overruns: 0 },
            host,
            wake,
            cursor,
        })
    }

    /// For the messages from now on.
    pub fn set_signatures(&mut self, signatures: Arc<Signatures>) {
        self.signatures = signatures;
    }

    /// One batch. If there may be more, `wake` is called again.
    pub fn read(&mut self) -> Vec<Observation> {
        let mut found = Vec::new();
        if self.read_batch(&mut found) {
            self.wake.iter().for_each(|wake| wake());
        }
        let clock = self.host.elapsed();
        if !self.correlator.is_holding() || clock - *self.holding_since.get_or_insert(clock) >= LONGEST_HOLD {
            self.release_held(&mut found);
        }
        found
    }

    /// All that the kernel has said so far. It gives up only if the kernel writes faster than this reads, for longer
    /// than the largest log buffer would last.
    pub fn catch_up(&mut self) -> Vec<Observation> {
        let mut found = Vec::new();
        let read = |_| {
            let has_more = self.read_batch(&mut found);
            drop_oldest_unknown(&mut found);
            has_more
        };
        if (0..256).all(read) {
            found.push(Observation::Gap);
        }
        self.release_held(&mut found);
        found
    }

    fn release_held(&mut self, found: &mut Vec<Observation>) {
        self.holding_since = None;
        self.correlator.flush(|meaning, record| found.extend(Observation::of_record(meaning, &record)));
    }

    fn read_batch(&mut self, found: &mut Vec<Observation>) -> bool {
        let more_log = self.log.read(found, |raw, found| {
            if let Some(record) = Record::parse(&raw).filter(|record| Some(record.sequence) > self.cursor) {
                self.cursor = Some(record.sequence);
                self.signatures.observe(record, &mut self.correlator, found);
            }
        });
        self.uevents.read(found, |uevent, found| found.extend(uevent::interpret(&uevent))) || more_log
    }

    /// To be called every few seconds. Reopens a source that has failed, and returns whether one came back.
    pub fn mend(&mut self) -> bool {
        // A silent kernel wakes nobody, and only `read` ends a hold.
        if let Some(wake) = &self.wake
            && self.correlator.is_holding()
        {
            wake();
        }
        self.log.mend(|| self.host.kernel_log(self.wake.clone()))
            | self.uevents.mend(|| self.host.uevents(self.wake.clone()))
    }

    /// How often messages have been dropped, or why they cannot be read.
    pub fn overruns(&self) -> Result<u64, String> {
        let health = self.health();
        health.iter().find_map(Detector::error).map_or(Ok(health.iter().map(|detector| detector.overruns).sum()), Err)
    }

    pub fn health(&self) -> [Detector; 2] {
        [self.log.health("kmsg"), self.uevents.health("uevent")]
    }
}

#[cfg(test)]
mod tests {
    use defib_common::PciAddress;

    use super::*;
    use crate::{detect::Signal, simulator::Simulator};

    const GPU: PciAddress = PciAddress::new(0, 7, 0, 0);

    /// The driver has reported a failed start, and the kernel has not yet printed the probe's error code.
    fn listen_to_a_failed_start() -> (Simulator, Listener) {
        let simulator = Simulator::default();
        let mut listener = Listener::open(Arc::new(simulator.clone()), None, None, None).unwrap();
        listener.catch_up();
        simulator.change(|machine| {
            machine.skipped_time = Some(Duration::ZERO);
            machine.printk(0, &format!("amdgpu {GPU}: amdgpu: Fatal error during GPU init"), Some(GPU));
        });
        assert_eq!(listener.read(), []);
        (simulator, listener)
    }

    fn faults(found: &[Observation]) -> usize {
        found.iter().filter(|found| matches!(found, Observation::Signal(Signal { fault: Some(_), .. }))).count()
    }

    #[test]
    fn a_failed_start_waits_for_the_probes_error_code() {
        for (error, expected) in [(-12, 0), (-110, 1)] {
            let (simulator, mut listener) = listen_to_a_failed_start();
            let text = format!("amdgpu: probe of {GPU} failed with error {error}");
            simulator.change(|machine| machine.printk(0, &text, None));
            let found = listener.read();
            assert_eq!((found.len(), faults(&found)), (2, expected), "{error}");
        }
    }

    #[test]
    fn a_failed_start_is_a_fault_if_no_error_code_follows() {
        let (simulator, mut listener) = listen_to_a_failed_start();
        let (woken, wakes) = std::sync::mpsc::channel();
        listener.wake = Some(Arc::new(move || woken.send(()).unwrap()));
        simulator.sleep(LONGEST_HOLD);
        listener.mend();
        assert_eq!(wakes.try_iter().count(), 1);
        assert_eq!(faults(&listener.read()), 1);
    }
}

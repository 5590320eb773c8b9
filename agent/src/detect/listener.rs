//! Reads the kernel log and uevents, and keeps reading through overruns and errors.

use std::{io, sync::Arc, time::Duration};

use defib_common::resources::Detector;

use super::{Correlator, Observation, Record, Signatures, uevent};
use crate::host::{Host, Reading, Source, Uevent, Wake};

/// The most messages read from a source at once, so that a flood cannot keep the caller from its other work. A batch
/// takes a few milliseconds to read.
const BATCH: usize = 4096;
/// A backlog is held in memory whole, so of its unknown messages only the newest are kept.
const UNKNOWN_KEPT: usize = BATCH;
/// The most batches that one call of `Listener::catch_up` reads.
const MAX_CATCH_UP_BATCHES: usize = 256;
/// How long a failed start waits for its probe's error code, which the kernel prints once the driver has cleaned up.
const LONGEST_HOLD: Duration = Duration::from_secs(3);

/// Reads the kernel log and uevents without blocking, and turns them into observations.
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
    /// The last record that this listener has seen, which is behind `cursor` while it passes an earlier agent's.
    last_seen: Option<u64>,
}

/// A source of messages, or the error that closed it, and how often it has dropped messages.
struct Feed<T> {
    source: io::Result<Box<dyn Source<T>>>,
    overruns: u64,
}

impl<T> Feed<T> {
    /// Reads one batch into `found`. Returns whether there may be more.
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

    /// Opens the source again if it has failed. Returns whether it has just come back.
    fn reopen_if_failed(&mut self, open: impl FnOnce() -> io::Result<Box<dyn Source<T>>>) -> bool {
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

/// Drops all but the newest `UNKNOWN_KEPT` unknown messages.
fn drop_oldest_unknown(found: &mut Vec<Observation>) {
    let is_unknown = |observation: &Observation| matches!(observation, Observation::Unknown { .. });
    let mut newer_unknown = found.iter().filter(|observation| is_unknown(observation)).count();
    found.retain(|observation| {
        newer_unknown -= usize::from(is_unknown(observation));
        !is_unknown(observation) || newer_unknown < UNKNOWN_KEPT
    });
}

impl Listener {
    /// Starts to listen after the log record `cursor`. Without `signatures`, the built-in ones are used.
    pub fn open(
        host: Arc<dyn Host>,
        cursor: Option<u64>,
        wake: Option<Wake>,
        signatures: Option<Arc<Signatures>>,
    ) -> anyhow::Result<Self> {
        let signatures = match signatures {
            Some(signatures) => signatures,
            None => Arc::new(Signatures::built_in()?),
        };
        Ok(Self {
            signatures,
            correlator: Correlator::default(),
            holding_since: None,
            log: Feed { source: host.kernel_log(wake.clone()), overruns: 0 },
            uevents: Feed { source: host.uevents(wake.clone()), overruns: 0 },
            host,
            wake,
            cursor,
            last_seen: None,
        })
    }

    /// The new signatures apply to the messages that are read from now on.
    pub fn set_signatures(&mut self, signatures: Arc<Signatures>) {
        self.signatures = signatures;
    }

    /// Reads one batch. If there may be more, `wake` is called again.
    pub fn read(&mut self) -> Vec<Observation> {
        let mut found = Vec::new();
        let has_more = self.read_batch(&mut found);
        if has_more && let Some(wake) = &self.wake {
            wake();
        }
        let clock = self.host.elapsed();
        if self.correlator.is_holding() {
            let holding_since = *self.holding_since.get_or_insert(clock);
            if clock - holding_since < LONGEST_HOLD {
                return found;
            }
        }
        self.release_held(&mut found);
        found
    }

    /// Reads all that the kernel has said so far. Gives up, and reports a gap, only if the kernel writes faster than
    /// the agent reads for longer than the largest log buffer would last.
    pub fn catch_up(&mut self) -> Vec<Observation> {
        let mut found = Vec::new();
        let mut has_more = true;
        for _ in 0..MAX_CATCH_UP_BATCHES {
            has_more = self.read_batch(&mut found);
            drop_oldest_unknown(&mut found);
            if !has_more {
                break;
            }
        }
        if has_more {
            found.push(Observation::Gap);
        }
        self.release_held(&mut found);
        found
    }

    /// Stops waiting for probes' error codes, and adds the messages that the correlator held back to `found`.
    fn release_held(&mut self, found: &mut Vec<Observation>) {
        self.holding_since = None;
        self.correlator.flush(|meaning, record| found.extend(Observation::of_record(meaning, &record)));
    }

    /// Reads one batch from each source. Returns whether either may have more.
    fn read_batch(&mut self, found: &mut Vec<Observation>) -> bool {
        let more_log = self.log.read(found, |raw, found| {
            let Some(record) = Record::parse(&raw).filter(|record| Some(record.sequence) > self.last_seen) else {
                return;
            };
            self.last_seen = Some(record.sequence);
            if self.last_seen > self.cursor {
                self.cursor = self.last_seen;
                self.signatures.observe(record, &mut self.correlator, found);
            } else if self.signatures.has_thresholds() {
                // An earlier agent has acted on the record, but a rule that counts messages must not start from zero.
                self.signatures.observe(record, &mut self.correlator, &mut Vec::new());
                self.correlator.flush(|_, _| {});
            }
        });
        let more_uevents = self.uevents.read(found, |uevent, found| found.extend(uevent::interpret(&uevent)));
        more_log || more_uevents
    }

    /// Reopens each source that has failed, and returns whether one came back. Call this every few seconds, since it
    /// also wakes the agent to release a message that the correlator holds.
    pub fn reopen_failed_sources(&mut self) -> bool {
        // A silent kernel wakes nobody, and only `read` ends a hold.
        if let Some(wake) = &self.wake
            && self.correlator.is_holding()
        {
            wake();
        }
        let is_log_back = self.log.reopen_if_failed(|| self.host.kernel_log(self.wake.clone()));
        let are_uevents_back = self.uevents.reopen_if_failed(|| self.host.uevents(self.wake.clone()));
        is_log_back || are_uevents_back
    }

    /// How often messages have been dropped, or why they cannot be read.
    pub fn overruns(&self) -> Result<u64, String> {
        let health = self.health();
        match health.iter().find_map(Detector::error) {
            Some(error) => Err(error),
            None => Ok(health.iter().map(|detector| detector.overruns).sum()),
        }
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
        listener.reopen_failed_sources();
        assert_eq!(wakes.try_iter().count(), 1);
        assert_eq!(faults(&listener.read()), 1);
    }
}

//! `/dev/kmsg`, read without blocking.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::notifier::Notifier;
use crate::host::{Reading, Source, Wake};

/// The kernel's log. The kernel's buffer holds only some thousand records, so the thread that waits for them also
/// takes them out, while the agent's own thread may be matching earlier ones or syncing its journal.
pub struct KernelLog {
    backlog: Arc<Mutex<Backlog>>,
    _notifier: Option<Notifier>,
}

/// The log, and what has been read from it and not yet asked for.
struct Backlog {
    file: File,
    readings: VecDeque<io::Result<Reading<Vec<u8>>>>,
    bytes: usize,
}

impl KernelLog {
    pub fn open(wake: Option<Wake>) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open("/dev/kmsg")?;
        let backlog = Arc::new(Mutex::new(Backlog { file, readings: VecDeque::new(), bytes: 0 }));
        let attach = |wake: Wake| {
            let shared = backlog.clone();
            let read_ahead = move || {
                // The first call gets a single record handled at once, and the second covers the end of a flood.
                wake();
                while lock(&shared).read_ahead() {}
                wake();
            };
            Notifier::attach(&lock(&backlog).file, Arc::new(read_ahead))
        };
        Ok(Self { _notifier: wake.map(attach).transpose()?, backlog })
    }
}

fn lock(backlog: &Mutex<Backlog>) -> MutexGuard<'_, Backlog> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Source<Vec<u8>> for KernelLog {
    fn next(&mut self) -> io::Result<Reading<Vec<u8>>> {
        let mut backlog = lock(&self.backlog);
        let Some(reading) = backlog.readings.pop_front() else {
            backlog.readings.shrink_to(0);
            return backlog.read();
        };
        backlog.bytes -= Backlog::size_of(&reading);
        reading
    }
}

impl Backlog {
    /// Beyond this, records stay in the kernel's buffer, and the kernel reports those that it drops.
    const MOST_BYTES: usize = 32 << 20;

    fn size_of(reading: &io::Result<Reading<Vec<u8>>>) -> usize {
        size_of_val(reading) + if let Ok(Reading::Message(record)) = reading { record.len() } else { 0 }
    }

    /// Moves one record from the kernel's buffer to this one. Returns whether another may follow.
    fn read_ahead(&mut self) -> bool {
        if self.bytes >= Self::MOST_BYTES {
            return false;
        }
        let reading = self.read();
        if matches!(reading, Ok(Reading::Empty)) {
            return false;
        }
        let has_failed = reading.is_err();
        self.bytes += Self::size_of(&reading);
        self.readings.push_back(reading);
        !has_failed
    }

    fn read(&mut self) -> io::Result<Reading<Vec<u8>>> {
        // One read returns one record, and no kernel's records are longer than this.
        let mut record = [0; 8192];
        loop {
            return match self.file.read(&mut record) {
                Ok(0) => Err(io::Error::other("/dev/kmsg is not the kernel's log device")),
                Ok(length) => Ok(Reading::Message(record[..length].to_vec())),
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => Ok(Reading::Empty),
                    io::ErrorKind::BrokenPipe => Ok(Reading::Overrun),
                    io::ErrorKind::Interrupted => continue,
                    _ => Err(error),
                },
            };
        }
    }
}

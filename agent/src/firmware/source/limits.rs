//! What a fetch may cost in disk and in time.

use std::time::Duration;

pub const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub struct Limits {
    /// The largest size of one file, and of one layer as it is stored.
    pub file_bytes: u64,
    /// The largest size of the cache, counting the downloads in progress.
    pub cache_bytes: u64,
    /// What stays free on the cache's disk, since the journal is on it too.
    pub spare_bytes: u64,
    /// What one layer may unpack to, with the files that are passed over.
    pub unpacked_bytes: u64,
    /// How many tries in a row may fail. A try that resumes and gains anything starts the count again.
    pub attempts: u32,
    /// The pause before the second try. It doubles for each later try.
    pub retry_pause: Duration,
    /// The longest pause that a server can ask for with `Retry-After`.
    pub longest_retry_after: Duration,
    /// How long a server may be silent.
    pub stall: Duration,
    /// A download must gain `pace_bytes` in each `pace_window`.
    pub pace_bytes: u64,
    pub pace_window: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file_bytes: 4 * GIB,
            cache_bytes: 8 * GIB,
            spare_bytes: 64 * MIB,
            unpacked_bytes: 16 * GIB,
            attempts: 4,
            retry_pause: Duration::from_secs(1),
            longest_retry_after: Duration::from_secs(3600),
            // A pull-through mirror sends nothing until it has heard from its own upstream.
            stall: Duration::from_secs(30),
            // This pace is slower than any working link, and its window is longer than all the tries of a stalled
            // download.
            pace_bytes: 10 * MIB,
            pace_window: Duration::from_secs(300),
        }
    }
}

/// A size as text, such as `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    for (unit, name) in [(GIB, "GiB"), (MIB, "MiB"), (1024, "KiB")] {
        if bytes >= unit {
            return format!("{:.1} {name}", bytes as f64 / unit as f64);
        }
    }
    format!("{bytes} bytes")
}

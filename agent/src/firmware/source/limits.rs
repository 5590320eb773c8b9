//! What a fetch may cost in disk and in time.

use std::time::Duration;

pub const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub struct Limits {
    /// For one file, and for one layer as it is stored.
    pub file_bytes: u64,
    /// For the cache, with the downloads in progress.
    pub cache_bytes: u64,
    /// What stays free on the cache's disk, since the journal is on it too.
    pub spare_bytes: u64,
    /// What one layer may unpack to, with the files that are passed over.
    pub unpacked_bytes: u64,
    /// How many tries in a row may fail. One that resumes and gains anything starts the count again.
    pub attempts: u32,
    /// Before the second try. It doubles for each after.
    pub retry_pause: Duration,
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
            // A pull-through mirror sends nothing until it has heard from its own upstream.
            stall: Duration::from_secs(30),
            // Slower than any working link, and longer than all the tries of a stalled download.
            pace_bytes: 10 * MIB,
            pace_window: Duration::from_secs(300),
        }
    }
}

/// Such as `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let unit = [(GIB, "GiB"), (MIB, "MiB"), (1024, "KiB")].into_iter().find(|(unit, _)| bytes >= *unit);
    unit.map_or_else(|| format!("{bytes} bytes"), |(unit, name)| format!("{:.1} {name}", bytes as f64 / unit as f64))
}

//! The real reconciler and API server, with real agents on simulated hosts, many to a process.

pub mod commands;
mod fleet;
pub mod health;
pub mod history;
mod latency;
mod meters;
mod scale;

use defib_tests::Cluster;

use self::fleet::Fleet;
pub use self::meters::cpu_seconds;
use crate::table::Row;

/// `DEFIB_BENCH_NODES` makes a shorter run, for tuning.
fn size() -> usize {
    std::env::var("DEFIB_BENCH_NODES").map_or(5000, |count| count.parse().unwrap())
}

pub fn measure() -> Vec<Row> {
    with_fleet(async |fleet| {
        let mut rows = latency::measure(fleet, size() / 50).await;
        rows.extend(scale::measure(fleet, size()).await);
        rows
    })
}

/// The first rows of `measure` alone, since they vary most between runs.
pub fn measure_latency() -> Vec<Row> {
    with_fleet(async |fleet| latency::measure(fleet, size() / 50).await)
}

fn with_fleet(measure: impl AsyncFnOnce(&mut Fleet<'_>) -> Vec<Row> + Send + 'static) -> Vec<Row> {
    // A thread of its own, since it moves to the cluster's network.
    let run = || {
        let cluster = Cluster::bare();
        cluster.enter_network();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { measure(&mut Fleet::new(&cluster).await).await })
    };
    std::thread::spawn(run).join().unwrap()
}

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
    // A thread of its own, since it moves to the cluster's network.
    let run = || {
        let cluster = Cluster::bare();
        cluster.enter_network();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let mut fleet = Fleet::new(&cluster).await;
            let mut rows = latency::measure(&mut fleet, size() / 50).await;
            rows.extend(scale::measure(&mut fleet, size()).await);
            rows
        })
    };
    std::thread::spawn(run).join().unwrap()
}

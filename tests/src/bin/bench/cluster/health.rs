//! One agent on an HGX server, with every health source at its default rate.

use std::time::Duration;

use defib_tests::{Cluster, Machine, plan};

use super::meters::{Audit, await_quiet, cpu};
use crate::table::Row;

/// The BMC, which is read least often, is read once in this time.
const REST: Duration = Duration::from_secs(300);
/// Longer than the time between two runs of nvidia-smi.
const ONE_SAMPLE: Duration = Duration::from_secs(70);
const NODE: &str = "hgx";
const GPU: &str = "0000:9a:00.0";

#[tokio::main(flavor = "current_thread")]
pub async fn measure() -> Vec<Row> {
    let cluster = Cluster::bare();
    cluster.apply(&plan("health: {expect: {accelerators: 8, nvswitches: 4, activePorts: 8, linkWidth: 8}}"));
    cluster.start_reconciler("reconciler", "");
    cluster.add_node(NODE);
    cluster.start_agent_with(NODE, &format!("--simulate=nvidia {}", super::fleet::AS_IN_A_POD));
    cluster.await_success("[ $(defib firmware | grep -c '^hgx.*VBIOS') = 8 ]");
    await_quiet(&cluster).await;

    let (audit, used) = (Audit::from_now(&cluster), cpu(&cluster, NODE));
    tokio::time::sleep(REST).await;
    let share = (cpu(&cluster, NODE) - used) / REST.as_secs_f64() * 100.0;
    let writes_at_rest = count_writes(&audit);

    // The first errors make two findings. The second only raise the counts behind them.
    let add_errors =
        format!("defib inject {GPU} port-noisy --node {NODE}; defib inject {GPU} ecc-corrected --node {NODE}");
    cluster.run(&add_errors);
    cluster.await_success("defib status | grep port-errors && defib status | grep memory-errors");
    cluster.run(&add_errors);
    // The reconciler labels each request a moment after it has finished.
    cluster.await_success("[ $(kubectl get recoveryrequests -l defib.dev/finished -o name | wc -l) = 4 ]");
    await_quiet(&cluster).await;
    let audit = Audit::from_now(&cluster);
    tokio::time::sleep(ONE_SAMPLE).await;
    vec![
        Row::at_most("agent at rest, all health sources: CPU", share, "% of a core", 0.1),
        Row::at_most("the same: API writes", writes_at_rest, "writes", 0.0),
        Row::at_most("the same, as counts rise and no verdict changes", count_writes(&audit), "writes", 0.0),
    ]
}

fn count_writes(audit: &Audit) -> f64 {
    let writes = audit.writes();
    if !writes.is_empty() {
        eprintln!("writes where none was expected: {writes:?}");
    }
    writes.values().sum::<usize>() as f64
}

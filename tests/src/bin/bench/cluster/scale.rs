//! A large fleet at rest, and with a tenth of its nodes failing at once.

use std::time::{Duration, Instant};

use defib_agent::simulator::Injection;
use defib_common::PciAddress;
use futures::{StreamExt, stream};

use super::{
    fleet::{AT_ONCE, Fleet, bare_patch, events, is_at_rest, name},
    meters::{Audit, await_quiet, cpu, memory},
};
use crate::table::{Row, Target};

/// The kernel counts CPU time in steps of 10 ms, and the agent may use 60 ms of this.
const REST: Duration = Duration::from_secs(120);
const RECONCILER: &str = "reconciler";
const AGENT: &str = "lone";

struct Storm {
    seconds: f64,
    writes: usize,
    reconciler_cpu: f64,
}

pub async fn measure(fleet: &mut Fleet<'_>, size: usize) -> Vec<Row> {
    let (cluster, active) = (fleet.cluster, size / 10);
    fleet.grow_to(active, false).await;
    let healthy = fleet.recoveries.until(&name(active - 1), is_at_rest).await.1.status.clone().unwrap();
    let few = active / 5;
    let small = storm(fleet, few..2 * few).await;

    eprintln!("adding {} nodes", size - active);
    fleet.add_bystanders(active..size - 1, &healthy).await;
    cluster.add_node(AGENT);
    cluster.start_agent_with(AGENT, super::fleet::AS_IN_A_POD);
    fleet.recoveries.until(AGENT, is_at_rest).await;
    await_quiet(cluster).await;
    let mut rows = rest(fleet, size).await;

    let large = storm(fleet, 2 * few..3 * few).await;
    let all = storm(fleet, 0..active).await;
    let peak = memory(cluster, RECONCILER, "VmHWM");
    eprintln!("adding {size} old requests and approvals");
    fleet.add_old_objects(size).await;
    let cluttered = storm(fleet, 3 * few..4 * few).await;
    cluster.kill(RECONCILER);
    fleet.watchers.abort_all();
    let per_repair = |storm: &Storm| storm.reconciler_cpu * 1000.0 / few as f64;
    rows.extend([
        Row {
            name: format!("{active} nodes fail at once, until all are repaired"),
            unit: "s",
            figure: all.seconds,
            baseline_name: "as many bare writes",
            baseline: bare_writes(fleet, active..2 * active, all.writes).await,
            target: Target::Times(2.0),
        },
        Row::at_most("API writes a repair", all.writes as f64 / active as f64, "writes", 14.0),
        Row::at_most("reconciler's memory at its highest", peak, "MiB", 150.0),
        Row {
            name: format!("reconciler's CPU for one repair, {size} nodes"),
            unit: "ms",
            figure: per_repair(&large),
            baseline_name: "with a tenth of the nodes",
            baseline: per_repair(&small),
            target: Target::Times(1.5),
        },
        Row {
            name: format!("the same, beside {size} old requests and approvals"),
            unit: "ms",
            figure: per_repair(&cluttered),
            baseline_name: "without them",
            baseline: per_repair(&large),
            target: Target::Times(1.5),
        },
    ]);
    rows
}

async fn rest(fleet: &Fleet<'_>, size: usize) -> Vec<Row> {
    let (cluster, audit, used) = (fleet.cluster, Audit::from_now(fleet.cluster), cpu(fleet.cluster, AGENT));
    tokio::time::sleep(REST).await;
    let writes = |account: &str| {
        audit.writes().iter().filter(|(what, _)| what.starts_with(account)).map(|(_, count)| count).sum::<usize>()
            as f64
    };
    let share = (cpu(cluster, AGENT) - used) / REST.as_secs_f64() * 100.0;
    vec![
        Row::at_most("agent at rest, 8 GPUs: resident", memory(cluster, AGENT, "VmRSS"), "MiB", 15.0),
        Row::at_most("agent at rest: CPU", share, "% of a core", 0.05),
        Row::at_most("agents at rest: API writes", writes("agent"), "writes", 0.0),
        Row::at_most(
            &format!("reconciler at rest, {size} nodes: resident"),
            memory(cluster, RECONCILER, "VmRSS"),
            "MiB",
            75.0,
        ),
        Row::at_most("reconciler at rest: API writes but its lease's", writes(RECONCILER), "writes", 0.0),
    ]
}

/// Until every one of the nodes has been repaired and handed back.
async fn storm(fleet: &Fleet<'_>, numbers: std::ops::Range<usize>) -> Storm {
    let cluster = fleet.cluster;
    await_quiet(cluster).await;
    let mut earlier = Vec::new();
    for number in numbers.clone() {
        earlier.push(events(&fleet.recoveries.until(&name(number), is_at_rest).await.1).len());
    }
    let (audit, used, began) = (Audit::from_now(cluster), cpu(cluster, RECONCILER), Instant::now());
    fleet.hosts[numbers.clone()]
        .iter()
        .for_each(|host| host.inject(PciAddress::new(0, 0xb, 0, 0), Injection::Wedged).unwrap());
    for (number, earlier) in numbers.clone().zip(earlier) {
        fleet.recoveries.until(&name(number), |found| events(found).len() > earlier && is_at_rest(found)).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    await_quiet(cluster).await;
    let writes = audit.writes();
    eprintln!("{} repairs took {seconds:.1} s, with these writes: {writes:?}", numbers.len());
    Storm { seconds, writes: writes.values().sum(), reconciler_cpu: cpu(cluster, RECONCILER) - used }
}

/// In seconds, to idle nodes' objects, with nobody watching them.
async fn bare_writes(fleet: &Fleet<'_>, numbers: std::ops::Range<usize>, count: usize) -> f64 {
    let connect = async |number| (name(number), fleet.client_of(&name(number)).await);
    let writers: Vec<_> = stream::iter(numbers).map(connect).buffered(AT_ONCE).collect().await;
    let write = async |index: usize| {
        let (name, client) = &writers[index % writers.len()];
        bare_patch(client, name, &index.to_string()).await;
    };
    // So that every connection is open.
    stream::iter(count..count + writers.len()).for_each_concurrent(AT_ONCE, write).await;
    let began = Instant::now();
    stream::iter(0..count).for_each_concurrent(AT_ONCE, write).await;
    began.elapsed().as_secs_f64()
}

//! The agent's size, and what a repair costs a standalone agent once its audit trail is full.

use defib_tests::{Machine, Rehearsal, binaries};

use crate::{
    cluster::cpu_seconds,
    table::{Row, Target},
};

const REPAIRS: usize = 40;
const PAST_APPROVALS: usize = 500;

pub fn measure() -> Vec<Row> {
    let host = Rehearsal::with("maxRetries: 1000", &[]);
    let repair = |count: usize| {
        let before = cpu_seconds(host.pid());
        for _ in 0..count {
            host.run(&format!("defib approve {} --wait", host.inject("0000:07:00.0", "wedged").id));
        }
        (cpu_seconds(host.pid()) - before) * 1000.0 / count as f64
    };
    // Both figures are then taken with as many finished events as the agent keeps.
    repair(20);
    let baseline = repair(REPAIRS);
    repair(PAST_APPROVALS);
    let size = binaries().join("defib-agent").metadata().unwrap().len() as f64 / f64::from(1 << 20);
    vec![
        Row::at_most("defib-agent on disk", size, "MiB", 14.0),
        Row {
            name: format!("standalone agent's CPU for one repair, {PAST_APPROVALS} past approvals"),
            unit: "ms",
            figure: repair(REPAIRS),
            baseline_name: "with about 40",
            baseline,
            target: Target::Times(2.0),
        },
    ]
}

//! What `defib explain` costs on 1 GiB of kernel log, beside the `grep` that it replaces.

mod log;

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    time::Instant,
};

use defib_tests::binaries;
use serde_json::Value;

use self::log::Form;
use crate::table::{Row, Target, median};

const ROUNDS: usize = 3;
const KEYWORDS: &str = "NVRM|nvidia|amdgpu|i915|xe 0|mlx5|pcieport|AER|drm";

struct Cost {
    seconds: f64,
    processor_seconds: f64,
    mebibytes: f64,
}

pub fn measure() -> Vec<Row> {
    // Beside the program, since /tmp may be memory.
    let folder = tempfile::tempdir_in(binaries()).unwrap();
    let (file, answer, socket) = ["log", "answer", "no.sock"].map(|name| folder.path().join(name)).into();
    let (mut rows, mut peak) = (Vec::new(), 0.0);
    for (form, name) in [(Form::Dmesg, "dmesg"), (Form::Syslog, "64 hosts' syslog")] {
        let faults = log::write(&file, form, 1 << 30);
        let mut explain = Command::new(binaries().join("defib"));
        explain.arg("--socket").arg(&socket).args(["explain", "-o", "json"]).arg(&file);
        let mut grep = Command::new("grep");
        grep.args(["-E", KEYWORDS]).arg(&file);
        // In turns, so that a busy spell on the host slows both.
        let round = |_| {
            let ours = cost(&explain, 1, &answer);
            assert_eq!(lines_of_faults(&answer), faults);
            (ours, cost(&grep, 0, &answer))
        };
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
        let medians = |of: fn(&Cost) -> f64| [&ours, &theirs].map(|costs| median(costs.iter().map(of).collect()));
        eprintln!("explain and grep on {name}, processor seconds: {:.2?}", medians(|cost| cost.processor_seconds));
        let [figure, baseline] = medians(|cost| cost.seconds);
        let name = format!("explain 1 GiB of {name}, median of {ROUNDS}");
        rows.push(Row { name, unit: "s", figure, baseline_name: "grep -E", baseline, target: Target::Times(4.0) });
        peak = ours.iter().map(|cost| cost.mebibytes).fold(peak, f64::max);
    }
    let (name, target) = ("peak memory, explaining 1 GiB".into(), Target::Above(50.0));
    rows.push(Row { name, unit: "MiB", figure: peak, baseline_name: "nothing", baseline: 0.0, target });
    rows
}

/// Through GNU time, because a child of this process would inherit its peak. The output goes to a file, since grep
/// stops at the first match if it finds /dev/null there.
fn cost(command: &Command, code: i32, output: &Path) -> Cost {
    let report = output.with_extension("cost");
    let mut timed = Command::new("time");
    timed.args(["--quiet", "--format=%U %S %M", "--output"]).arg(&report);
    timed.arg(command.get_program()).args(command.get_args()).env("LC_ALL", "C").stdout(File::create(output).unwrap());
    let started = Instant::now();
    let status = timed.status().expect("GNU time is not installed; run `make bench`");
    let seconds = started.elapsed().as_secs_f64();
    assert_eq!(status.code(), Some(code), "{command:?}");
    let report = fs::read_to_string(report).unwrap();
    let figures: Vec<f64> = report.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    Cost { seconds, processor_seconds: figures[0] + figures[1], mebibytes: figures[2] / 1024.0 }
}

fn lines_of_faults(answer: &Path) -> Vec<u64> {
    let findings: Vec<Value> = serde_json::from_slice(&fs::read(answer).unwrap()).unwrap();
    let faults = findings.iter().filter(|finding| finding["action"] != "watch");
    let mut lines: Vec<_> = faults.map(|fault| fault["lines"][0].as_u64().unwrap()).collect();
    lines.sort_unstable();
    lines
}

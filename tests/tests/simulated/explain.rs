use defib_common::Sha256Digest;
use defib_tests::{Machine, Rehearsal};
use serde_json::{Value, json};

use crate::*;

const WEDGED: &str = "xe 0000:03:00.0: [drm] *ERROR* GT0: reset failed (-EIO)";
const HANG: &str = "i915 0000:07:00.0: [drm] GPU HANG: ecode 12:1:0020fffe, in python [1676]";
const CHATTER: &str = "xe 0000:03:00.0: [drm] lamp 3 is lit at 0x1f";

fn explain(host: &Rehearsal, log: &str) -> (i32, Vec<Value>) {
    host.write("log", log);
    let output = host.try_run("defib explain -o json <log");
    (output.code, serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{log}: {output:?}")))
}

fn summary(findings: &[Value]) -> Value {
    findings.iter().map(|found| json!([found["host"], found["device"], found["action"], found["lines"]])).collect()
}

/// The action, the device and the line of each row. They are from the field, and labelled by a model.
pub fn field_lines() -> Vec<[String; 3]> {
    let table = std::fs::read_to_string(std::env::var("DEFIB_SHARED").unwrap() + "/data/kernel-lines.tsv").unwrap();
    let cells = |row: &str| row.splitn(4, '\t').skip(1).map(String::from).collect::<Vec<_>>().try_into().unwrap();
    table.lines().skip(1).map(cells).collect()
}

#[test]
fn findings_are_per_host_and_device_with_the_gravest_first() {
    let host = Rehearsal::default();
    let log = format!("a: [1.000] {HANG}\na: [2.000] {WEDGED}\nb: [2.000] {WEDGED}\na: [3.000] {WEDGED}\n{CHATTER}\n");
    let (code, findings) = explain(&host, &log);
    let expected = json!([["a", FIRST, "reset", [2, 4]], ["b", FIRST, "reset", [3]], ["a", GPU, "watch", [1]]]);
    assert_eq!((code, summary(&findings)), (1, expected));
    for words in
        ["reset: 0000:03:00.0 on b", "defib repair 0000:03:00.0", "xe: lamp <N> is lit at <N>", "2, 4 of log.gz"]
    {
        host.refuses("gzip <log >log.gz; defib explain log.gz", 1, words);
    }
    assert_eq!(explain(&host, HANG).0, 0);
}

#[test]
fn joining_loses_no_message() {
    let (_, findings) = explain(&Rehearsal::default(), &format!("{HANG}\n   {WEDGED}\n   and more\n"));
    assert_eq!(summary(&findings), json!([[null, FIRST, "reset", [2, 3]], [null, GPU, "watch", [1]]]));
}

#[test]
fn a_ports_finding_points_below_it() {
    let (_, findings) = explain(&Rehearsal::default(), "pcieport 0000:00:02.0: AER: device recovery failed");
    assert!(findings[0]["notes"][0].as_str().unwrap().contains("devices below it"), "{findings:?}");
}

#[test]
fn input_that_is_no_kernel_log_is_named_as_such() {
    let host = Rehearsal::default();
    host.refuses("defib explain </dev/null", 0, "standard input is empty");
    host.refuses("echo hello | defib explain", 0, "no line that looks like the kernel's");
    host.refuses("defib explain missing", 2, "cannot read missing");
    host.refuses("defib explain config", 0, "config is empty");
    host.refuses("echo LPKSHHRH | defib explain", 2, "journalctl --file");
    host.refuses("echo hello >base; defib explain --baseline base </dev/null", 2, "defib learn");
}

#[test]
fn a_learnt_baseline_hides_what_is_usual() {
    let host = Rehearsal::default();
    host.write("healthy", &format!("Mar  4 10:00:00 gpu-1 kernel: {CHATTER}\n").repeat(3));
    let output = host.try_run("defib learn healthy");
    assert_eq!(output.stdout, "defib-baseline 1\n4\txe: lamp <N> is lit at <N>\n");
    assert!(output.stderr.contains(&Sha256Digest::of(output.stdout.as_bytes()).to_string()), "{output:?}");
    host.write("later", &format!("{}\nxe 0000:03:00.0: smoke\n", CHATTER.replace("1f", "2a")));
    let text = host.run("defib learn healthy --write base; defib explain --baseline base later");
    assert!(text.contains("xe: smoke") && !text.contains("lamp"), "{text}");
    host.write("faulty", WEDGED);
    host.refuses("defib learn healthy faulty --write base", 0, "faulty holds a fault");
    host.refuses("defib learn --write healthy later", 2, "healthy exists and is not a baseline");
    host.refuses("defib learn faulty", 2, "nothing to learn");
}

#[test]
#[ignore = "needs DEFIB_SHARED; `make test` runs it when that is set"]
fn each_field_line_alone_gets_its_action_and_device() {
    let (host, rows) = (Rehearsal::default(), field_lines());
    let is_wrong = |[action, device, line]: &&[String; 3]| {
        let (code, findings) = explain(&host, line);
        let device = Some(device).filter(|&device| device != "-");
        let expected: Vec<_> = (action != "none").then(|| json!([action, device])).into_iter().collect();
        let found: Vec<_> = findings.iter().map(|found| json!([found["action"], found["device"]])).collect();
        found != expected || code != i32::from(!matches!(action.as_str(), "none" | "watch"))
    };
    let wrong: Vec<_> = rows.iter().filter(is_wrong).collect();
    assert!(!rows.is_empty() && wrong.is_empty(), "{wrong:#?}");
}

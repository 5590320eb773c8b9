//! defib's own load test, run for real on PoCL by an agent on a simulated host.

use defib_common::resources::{EventState::*, *};
use defib_tests::{Machine, Rehearsal, eventually};

use crate::{GPU, OTHER};

fn result_of(host: &Rehearsal, settings: &str) -> TestResult {
    host.set_opencl(settings);
    let output = host.try_run(&format!("defib test {GPU} --for 1s -o json"));
    let result = serde_json::from_str::<Vec<TestResult>>(&output.stdout).expect(&output.stderr).remove(0);
    assert_eq!(output.code == 0, result.outcome == TestOutcome::Passed);
    result
}

#[test]
fn each_fault_of_a_card_or_its_runtime_gives_the_right_outcome() {
    let host = Rehearsal::with_pocl("", &[], "");
    for (settings, words) in [
        ("07 none", "passed: "),
        ("07 nvidias-address", "passed: "),
        ("07 no-address", "could not test: no OpenCL device gives 0000:07:00.0"),
        ("0b none", "could not test: no OpenCL device gives 0000:07:00.0"),
        ("07 crash", "could not test: the test's process was ended by a signal"),
        ("07 refusal", "could not test: OpenCL gave CL_OUT_OF_RESOURCES"),
    ] {
        let result = result_of(&host, settings);
        assert!(result.describe().starts_with(words), "{settings}: {result:?}");
        assert_eq!(
            result
                .figures
                .is_some_and(|rates| rates.compute_mflops > 0 && rates.memory_mbps > 0 && rates.host_mbps > 0),
            words == "passed: "
        );
        // Of the 128 MiB that the device claims.
        assert_eq!(result.message.contains("over 112 MiB"), words == "passed: ", "{result:?}");
    }
    assert_eq!(host.events(), []);

    for (settings, words) in [
        ("07 flipped-bit", "failed: its memory gave back wrong words: 1 in"),
        ("07 wrong-integer", "failed: an integer product was wrong in 1 of"),
        ("07 wrong-float", "failed: a floating-point product was wrong in 1 of"),
        ("07 skipped-product", "failed: an integer product was wrong"),
    ] {
        let result = result_of(&host, settings);
        assert!(result.describe().starts_with(words), "{settings}: {result:?}");
    }
    assert_eq!(host.await_state(GPU, WaitingApproval).reason, EventReason::TestFailed);
}

#[test]
fn a_card_that_hangs_under_load_fails_and_leaves_no_process() {
    let host = Rehearsal::with_pocl("", &[], "");
    assert!(result_of(&host, "07 hang").describe().starts_with("failed: it stopped answering under load"));
    assert_eq!(host.run(&format!("cat /proc/{}/task/*/children", host.pid())), "");
}

#[test]
fn a_repair_runs_the_quick_test_and_a_periodic_one_is_killed_when_work_arrives() {
    let host = Rehearsal::with_pocl("tests: {afterRepair: [quick], required: true}", &[], "");
    host.run(&format!("defib approve {} --wait", host.inject(GPU, "wedged").id));
    assert!(host.await_state(GPU, Succeeded).state_message.ends_with("passed the quick test"));

    host.set_opencl("0b none");
    host.write("config/plan.yaml", &defib_tests::plan("tests: {periodic: [long], longSeconds: 3600}"));
    host.reload();
    let children = format!("cat /proc/{}/task/*/children", host.pid());
    let child = eventually(|| {
        let pid = host.try_run(&children).stdout.trim().to_owned();
        let command = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        if command.contains(OTHER) { Ok(pid) } else { Err(command) }
    });
    host.run(&format!("defib inject {OTHER} held"));
    host.await_success(&format!("test ! -e /proc/{child}"));
    assert_eq!((host.device(OTHER).last_test, host.events().len()), (None, 1));
}

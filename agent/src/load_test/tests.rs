use std::time::Duration;

use defib_common::{PciAddress, resources::*};
use proptest::prelude::*;
use serde_json::json;

use super::{
    Verdict,
    suites::{Suite, dcgm::Dcgm, rvs::Rvs, xpu_smi::XpuSmi},
    *,
};
use crate::{
    detect::SeenFault,
    simulator::{Injection, Platform},
    test_node::TestNode,
};
use TestOutcome::{CouldNotTest, Failed, Passed};

fn run(
    test: &TestNode,
    kind: TestKind,
    policy: &Policy,
    observer: &mut dyn FnMut(RunningTest) -> Option<String>,
) -> TestRun {
    let card = &test.node.devices.get(test.gpu(1)).unwrap().info.function;
    LoadTests { card, kinds: &[kind], trigger: TestTrigger::Periodic, policy }.run(&test.host, observer)
}

#[test]
fn each_vendors_card_passes_both_tests_until_it_computes_wrongly() {
    for platform in [Platform::Intel, Platform::Nvidia, Platform::Amd] {
        let mut test = TestNode::new(platform);
        test.host.change(|machine| machine.tools.xpu_smi = Some("1.3.7".into()));
        for outcome in [Passed, Failed] {
            for kind in [TestKind::Quick, TestKind::Vendor] {
                let result = run(&test, kind, &Policy::default(), &mut |_| None).results.remove(0);
                assert_eq!(result.outcome, outcome, "{result:?}");
            }
            test.inject(test.gpu(1), Injection::WrongAnswers);
        }
    }
}

#[test]
fn a_hang_under_load_fails_and_a_missing_runtime_or_suite_says_nothing() {
    for (injection, kind, outcome, words) in [
        (Injection::HangsUnderLoad, TestKind::Quick, Failed, "stopped answering"),
        (Injection::NoOpencl, TestKind::Quick, CouldNotTest, "libOpenCL"),
        (Injection::WrongAnswers, TestKind::Vendor, CouldNotTest, "no diag since 2.0"),
    ] {
        let mut test = TestNode::new(Platform::Intel);
        test.inject(test.gpu(1), injection);
        let result = run(&test, kind, &Policy::default(), &mut |_| None).results.remove(0);
        assert!(result.outcome == outcome && result.message.contains(words), "{result:?}");
    }
}

#[test]
fn a_test_makes_way_within_a_second_for_work_on_its_own_card_and_for_no_other() {
    for platform in [Platform::Intel, Platform::Nvidia, Platform::Amd] {
        let test = TestNode::new(platform);
        test.host.inject(test.gpu(2), Injection::Held).unwrap();
        let mut arrival = None;
        let ended = run(&test, TestKind::Long, &Policy::default(), &mut |progress| {
            if progress.percent >= 30 && arrival.is_none() {
                test.host.inject(test.gpu(1), Injection::Held).unwrap();
                arrival = test.host.inspect(|machine| machine.skipped_time);
            }
            None
        });
        assert!(ended.has_given_way && ended.results[0].message.contains("train.py"), "{:?}", ended.results);
        assert!(test.host.inspect(|machine| machine.skipped_time).unwrap() - arrival.unwrap() < Duration::from_secs(1));
        assert!(run(&test, TestKind::Quick, &Policy::default(), &mut |_| panic!("it began")).has_given_way);
    }
}

#[test]
fn a_plan_can_name_a_monitor_that_defib_does_not_know() {
    let test = TestNode::new(Platform::Intel);
    test.host.change(|machine| machine.hold(test.gpu(1), "site-gpu-monito"));
    assert!(run(&test, TestKind::Quick, &Policy::default(), &mut |_| None).has_given_way);
    let tests = Some(Tests { ignore_processes: vec!["site-gpu-monitor".into()], ..Tests::default() });
    assert_eq!(
        run(&test, TestKind::Quick, &Policy { tests, ..Policy::default() }, &mut |_| None).results[0].outcome,
        Passed
    );
}

fn outcome(suite: &dyn Suite, output: &str, level: u8) -> TestOutcome {
    match suite.read(output, level).map(|results| results.verdict("suite")) {
        Ok(Verdict::Passed(..)) => Passed,
        Ok(Verdict::Failed(_)) => Failed,
        Ok(Verdict::CouldNotTest(_)) | Err(_) => CouldNotTest,
    }
}

fn dcgm_report(top: &str, software: serde_json::Value, memory: serde_json::Value) -> String {
    let category = |name, result| json!({ "category": name, "tests": [{ "name": "test", "results": [result] }] });
    format!(
        "a warning {{\n{:#}",
        json!({ top: { "test_categories": [category("Deployment", software), category("Hardware", memory)] } })
    )
}

#[test]
fn dcgm_is_read_result_by_result() {
    let status = |status| json!({ "status": status });
    let warned =
        |status, severity| json!({ "status": status, "warnings": [{ "warning": "why", "error_severity": severity }] });
    for (software, memory, level, expected) in [
        (status("Pass"), status("Pass"), 2, Passed),
        (status("Pass"), status("Skip"), 2, CouldNotTest),
        (status("Pass"), status("Skip"), 1, Passed),
        (status("Pass"), warned("Pass", 1), 2, CouldNotTest),
        (status("Pass"), json!({ "status": "Fail", "warnings": "as DCGM 2 and early 3 have it" }), 2, Failed),
        (status("Pass"), warned("Fail", 4), 2, Failed),
        (status("Pass"), warned("Fail", 5), 2, CouldNotTest),
        (warned("Fail", 5), status("Pass"), 2, CouldNotTest),
        (warned("Fail", 6), status("Skip"), 2, Failed),
    ] {
        for top in ["DCGM Diagnostic", "DCGM GPU Diagnostic"] {
            let report = dcgm_report(top, software.clone(), memory.clone());
            assert_eq!(outcome(&Dcgm, &report, level), expected, "{report}");
        }
    }
    assert_eq!(outcome(&Dcgm, r#"{"DCGM Diagnostic": {"runtime_error": "already running"}}"#, 2), CouldNotTest);
}

fn rvs_output(pass: &str, summary: &str) -> String {
    format!(
        "  \"gst\":[\n{{\n  \"gpu_id\" : \"7\",\n  \"pass\" : \"{pass}\"\n}}]\n| ROCm Validation Suite (RVS) Summary |\n| gst | GST | {summary} |\n"
    )
}

#[test]
fn rvs_and_xpu_smi_blame_the_card_only_for_what_the_card_did() {
    assert_eq!(outcome(&Rvs, &rvs_output("true", "PASS"), 2), Passed);
    assert_eq!(outcome(&Rvs, &rvs_output("false", "PASS"), 2), Failed);
    assert_eq!(outcome(&Rvs, &rvs_output("true", "FAIL"), 2), CouldNotTest);
    assert_eq!(outcome(&Rvs, "| ROCm Validation Suite (RVS) Summary |\n| gst | GST | PASS |", 2), CouldNotTest);

    for (name, message, expected) in [
        ("MEMORY_ERROR", "Fail to check memory error. 2 errors were found.", Failed),
        ("SOFTWARE_LIBRARY", "Fail to check libraries.", CouldNotTest),
        ("PERFORMANCE_POWER", "Fail to check stress power.  Unconfigured or invalid threshold.", Passed),
    ] {
        let failed = json!({ "component_type": format!("XPUM_DIAG_{name}"), "message": message, "result": "Fail" });
        let passed = json!({ "component_type": "XPUM_DIAG_LIGHT_COMPUTATION", "result": "Pass" });
        assert_eq!(outcome(&XpuSmi, &json!({ "component_list": [passed, failed] }).to_string(), 2), expected);
    }
}

#[test]
fn a_figure_is_slow_only_far_below_two_or_more_others() {
    let rate = |compute_mflops| TestFigures { compute_mflops, memory_mbps: 10, host_mbps: 10 };
    assert_eq!(slowness(&rate(10), &[rate(100)], &[rate(100)]), None);
    assert_eq!(slowness(&rate(70), &[rate(100); 2], &[rate(75), rate(100), rate(900)]), None);
    assert!(slowness(&rate(69), &[rate(100); 2], &[]).unwrap().contains("earlier"));
    assert!(slowness(&rate(69), &[], &[rate(100); 2]).unwrap().contains("siblings"));

    let mut test = TestNode::new(Platform::Intel);
    let card = test.gpu(1);
    let passed = run(&test, TestKind::Quick, &Policy::default(), &mut |_| None).results.remove(0);
    let mut record =
        |figure| test.node.devices.record_test(card, TestResult { figures: Some(rate(figure)), ..passed.clone() }).slow;
    assert_eq!([record(100), record(100)], [None, None]);
    assert!((0..20).all(|_| record(50).is_some()));
    assert_eq!(record(99), None);
}

#[test]
fn a_pass_needs_the_whole_kernel_log_and_what_could_not_be_tested_is_never_called_a_pass() {
    let test = TestNode::new(Platform::Intel);
    let card: PciAddress = test.gpu(1);
    let passed = run(&test, TestKind::Quick, &Policy::default(), &mut |_| None);
    let release = |is_own_fault: Option<bool>, overruns, is_required| {
        let mut judged = passed.clone();
        KernelLog::judge(is_own_fault.map(|is_own| SeenFault { text: "Xid 79".into(), is_own }), &Ok(0), &Ok(overruns))
            .apply_to(&mut judged);
        judge_release("at rest".into(), &[(card, judged.results.remove(0))], is_required).map_err(|cause| cause.reason)
    };
    assert_eq!(release(None, 0, true).unwrap(), "at rest, passed the quick test");
    assert_eq!(release(Some(true), 0, false), Err(StateReason::VerificationFailed));
    assert_eq!(release(Some(false), 0, true), Err(StateReason::NotTested));
    assert_eq!(release(None, 1, true), Err(StateReason::NotTested));
    assert!(release(None, 1, false).unwrap().starts_with("at rest; not proven under load"));
}

#[test]
fn a_fault_does_not_fail_a_test_that_never_reached_the_card() {
    let test = TestNode::new(Platform::Intel);
    test.host.inject(test.gpu(1), Injection::NoOpencl).unwrap();
    let mut ended = run(&test, TestKind::Quick, &Policy::default(), &mut |_| None);
    KernelLog::Fault("Xid 119".into()).apply_to(&mut ended);
    assert_eq!(ended.results[0].outcome, CouldNotTest);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_failing_report_that_is_cut_short_or_has_noise_never_passes(cut in 0..700usize, noise in "[ -~\n]{0,40}") {
        let dcgm = dcgm_report("DCGM Diagnostic", json!({ "status": "Pass" }), json!({ "status": "Fail" }));
        let components = json!([{ "component_type": "A", "result": "Pass" }, { "component_type": "B", "result": "Fail" }]);
        let outputs: [(&dyn Suite, String); 3] = [
            (&Dcgm, dcgm),
            (&Rvs, rvs_output("true", "PASS").replacen("}]", "},{\n\"pass\" : \"false\"\n}]", 1)),
            (&XpuSmi, format!("{:#}", json!({ "component_list": components }))),
        ];
        for (suite, output) in outputs {
            prop_assert_ne!(outcome(suite, &format!("{}{noise}", &output[..cut.min(output.len())]), 1), Passed);
        }
    }
}

//! The health sources, as an operator meets them. The agent's own tests have each cause, on a clock that skips ahead.

use defib_common::resources::{EventState::*, *};
use defib_tests::{Machine, Rehearsal, eventually, plan, resource};
use serde_json::Value;

use crate::{ALWAYS, GPU, NONE, commands::get};

const H100: &str = "0000:9a:00.0";

pub fn server(fields: &str, health: &str) -> Rehearsal {
    let host = Rehearsal::default();
    host.write("config/plan.yaml", &plan(&format!("{fields}, health: {{checkIntervalSeconds: 1, {health}}}")));
    for hook in ["quarantine", "release"] {
        host.hook(hook, "");
    }
    host.start("--simulate=nvidia");
    host.await_success("defib devices | grep GPU-; grep 'port 0000' state/journal.json");
    host
}

#[test]
fn an_uncorrected_error_that_no_message_announces_is_repaired_under_a_selector() {
    let host = server(&format!("{ALWAYS}, pause: {{services: [nvidia-persistenced, nvidia-dcgm]}}"), "");
    host.run(&format!("defib inject {H100} ecc-uncorrected"));
    let event = host.await_state(H100, Succeeded);
    assert_eq!((event.reason, event.evidence[0].source.as_str()), (EventReason::MemoryError, "health"));
    assert_eq!((host.resets(), host.snapshot().status.findings), (vec![H100.into()], vec![]));
}

#[test]
fn a_flapping_port_fences_the_host_across_a_restart_and_nothing_resets_it() {
    let host = server(ALWAYS, "actions: {port-flaps: repair}");
    host.run(&format!("defib inject {H100} port-flaps"));
    let event = eventually(|| host.events().into_iter().find(|event| event.state == Blocked).ok_or("no event".into()));
    let words = "port mlx5_4/1 went down 5 times in an hour; check its cable";
    assert_eq!((event.part.as_deref(), event.state_message.as_str()), (Some("port 0000:9b:00.0/1"), words));
    host.await_success("grep quarantine hooks.log");
    host.refuses("defib status", 0, "port-flaps  repair");
    assert!(
        get(&host, "/metrics").contains(r#"defib_host_part_degraded{part="port 0000:9b:00.0/1",cause="port-flaps"} 1"#)
    );
    host.refuses(&format!("defib approve {} --as reboot", event.id), 1, &event.id.to_string());

    host.crash();
    host.start("--simulate=nvidia");
    host.refuses(&format!("defib describe {}", event.id), 0, "fix the part");
    assert_eq!(host.hooks_run(), "quarantine");
    host.run(&format!("defib dismiss {}", event.id));
    host.await_success("grep release hooks.log");
    assert_eq!(host.resets(), NONE);
}

#[test]
fn a_port_that_went_down_while_no_agent_ran_is_missed() {
    let host = server("quarantine: true", "actions: {port-down: quarantine}");
    host.stop();
    host.alter_hardware(|hardware| hardware["parts"]["ports"]["0000:9b:00.0"]["is_down"] = true.into());
    host.start("--simulate=nvidia");
    host.await_success("defib events | grep 'port-fault.*mlx5_4/1 is DOWN, and was active'");
}

#[test]
fn a_job_reports_a_card_by_its_uuid_and_a_technician_names_it_by_its_serial() {
    let host = server("pause: {services: [nvidia-persistenced, nvidia-dcgm]}", "");
    let Device { uuid, board_serial, firmware, driver_version, .. } = host.device(H100);
    assert_eq!((firmware[Device::VBIOS].as_str(), driver_version.is_some()), ("96.00.74.00.0D", true));
    let (uuid, serial) = (uuid.unwrap(), board_serial.unwrap());
    host.refuses("defib fault GPU-00000000 --reason x", 2, "no device has the UUID");
    host.refuses(&format!("defib fault {uuid} --reason ' '"), 2, "say what is wrong");

    host.run(&format!("defib fault {} --reason \"$(printf -- '-1 != 1\\n\\033[31m in matmul')\"", uuid.to_uppercase()));
    let event = host.await_state(H100, WaitingApproval);
    let evidence = &event.evidence[0].message;
    assert!(
        event.reason == EventReason::Reported && evidence.contains("-1 != 1") && !evidence.contains(char::is_control)
    );
    assert_eq!(host.device(H100).health, Health::Faulty);
    host.await_success("grep quarantine hooks.log");
    host.refuses(&format!("defib repair {serial}"), 0, "has an open event already");
    host.run(&format!("defib approve {} --wait", event.id));
}

#[test]
fn the_block_that_scan_prints_is_a_valid_plan_that_its_own_host_meets() {
    let host = Rehearsal::default();
    let output = host.run("defib scan --simulate=nvidia");
    let block = output.split_once("its plan:\n").unwrap().1;
    assert_eq!(
        block.split_whitespace().collect::<Vec<_>>().join(" "),
        "health: expect: accelerators: 8 nvswitches: 4 activePorts: 8 linkWidth: 8 linkSpeed: 16"
    );
    host.write("plan.yaml", &plan("").replace("{timeouts: {settleSeconds: 0}, }", &format!("\n{block}")));
    host.run("grep activePorts plan.yaml; defib check plan.yaml");
    assert_eq!(host.run("defib scan --simulate=nvidia --findings -o json"), "[]");

    host.write("plan.yaml", &plan("health: {actions: {port-flap: quarantine}}"));
    host.refuses("defib check plan.yaml", 2, "port-flaps");
    // A PCIe generation in place of a speed would let every link pass.
    host.write("plan.yaml", &plan("health: {expect: {linkSpeed: 4}}"));
    host.refuses("defib check plan.yaml", 2, "linkSpeed: 4 is not one of 5, 8, 16");
}

#[test]
fn a_rule_with_a_count_raises_its_fault_at_that_many_messages_though_the_agent_restarts_between_them() {
    let host = Rehearsal::default();
    let rule = "{name: mailbox, driver: xe, pattern: 'mailbox \\d+ is out of step', action: reset, count: 3, windowSeconds: 3600}";
    host.write("config/rules.yaml", &resource("FaultSignatures", &format!("rules: [{rule}]")));
    host.start("");
    // The other card's event makes the agent save how far it has read the log.
    host.run(&format!("defib inject {GPU} puzzling; defib inject {GPU} puzzling; defib repair 0b:00.0"));
    host.stop();
    host.start("");
    assert_eq!(host.events().len(), 1);
    assert!(host.inject(GPU, "puzzling").reason.is_fault());
}

const REPORT: &str = "\
==============NVSMI LOG==============

Attached GPUs                             : 2
GPU 00000000:18:00.0
    Remapped Rows
        Pending                           : No
        Remapping Failure Occurred        : Yes
    Processes                             : None

GPU 00000000:2A:00.0
    Clocks Event Reasons
        HW Slowdown                       : N/A
    Remapped Rows
        Pending                           : Unknown Error
    Processes                             : None
";

/// Each finding's device, action and signature, and the exit code.
fn explain(shell: &Rehearsal, file: &str) -> (Vec<String>, i32) {
    let output = shell.try_run(&format!("defib explain {file} -o json"));
    let findings: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
    let words =
        |finding: &Value| ["device", "action", "signature"].map(|key| finding[key].as_str().unwrap_or("-")).join(" ");
    (findings.iter().map(words).collect(), output.code)
}

#[test]
fn explain_reads_a_saved_report_alone_or_twice_among_a_bug_reports_other_parts() {
    let shell = Rehearsal::default();
    let worn = "0000:18:00.0 replace nvidia-smi-memory-worn".to_owned();
    shell.write("q.txt", REPORT);
    assert_eq!(explain(&shell, "q.txt"), (vec![worn.clone()], 1));
    let xid = "[ 9.1] NVRM: Xid (PCI:0000:2a:00): 79, GPU has fallen off the bus.";
    shell.write(
        "bug.log",
        &format!("dmesg:\n{xid}\n____\n/usr/bin/nvidia-smi --query\n{REPORT}____\n{REPORT}").replace('\n', "\r\n"),
    );
    shell.run("gzip bug.log");
    let (findings, code) = explain(&shell, "bug.log.gz");
    assert!(findings.len() == 2 && findings.contains(&worn) && code == 1, "{findings:?}");

    shell.write("q.txt", &REPORT.replace("Yes", "No"));
    shell.refuses("defib explain q.txt", 0, "No known fault in 2 GPU reports");
    shell.refuses("head -n 6 q.txt | defib explain", 0, "cut short");
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn explain_finds_nothing_in_a_real_healthy_report_and_the_fault_in_a_faulty_one() {
    let shell = Rehearsal::default();
    let real = |file: &str| explain(&shell, &format!("$DEFIB_SHARED/data/machines/nvidia-smi/{file}"));
    for file in ["a100.q-x.xml", "h100.q-x.xml", "gb200.q-x.xml", "rtx4090-unknown-error.q.txt", "h100-cut-short.q.txt"]
    {
        assert_eq!(real(file), (vec![], 0), "{file}");
    }
    for (file, count, ending) in [
        ("h100-power-brake.q.txt", 8, "inspect nvidia-smi-slowdown"),
        ("inforom-warning.txt", 1, "reset nvidia-smi-inforom"),
    ] {
        let (findings, code) = real(file);
        assert!(
            code == 1 && findings.len() == count && findings.iter().all(|finding| finding.ends_with(ending)),
            "{findings:?}"
        );
    }
}

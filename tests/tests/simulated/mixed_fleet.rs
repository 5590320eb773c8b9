//! NVIDIA and AMD hosts, under the example plans.

use defib_common::resources::*;
use defib_tests::{Machine, Rehearsal};
use serde_json::json;

use crate::NONE;

const H100: &str = "0000:2a:00.0";
const OTHER_H100: &str = "0000:3a:00.0";
const SWITCH: &str = "0000:06:00.0";
const HIVE: [&str; 4] = ["0000:05:00.0", "0000:26:00.0", "0000:46:00.0", "0000:65:00.0"];
const OTHER_HIVE: &str = "0000:85:00.0";
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/examples");

fn server(vendor: &str, plan: &str) -> Rehearsal {
    let host = Rehearsal::default();
    host.run(&format!("sed 's/settleSeconds: .*/settleSeconds: 0/' {EXAMPLES}/{plan}.yaml >config/plan.yaml"));
    host.start(&format!("--simulate={vendor}"));
    host
}

fn hgx() -> Rehearsal {
    server("nvidia", "nvidia-hgx")
}

fn stricken(host: &Rehearsal, address: &str, fault: &str) -> RecoveryEvent {
    host.run(&format!("defib inject {address} {fault}"));
    host.await_event(address, |event| event.state.is_open() && !event.options.is_empty())
}

fn services_are_running(host: &Rehearsal) -> bool {
    host.hardware()["services"].as_object().unwrap().values().all(|service| service["running"] == true)
}

#[test]
fn the_example_plans_are_valid_together() {
    let report = Rehearsal::default().run(&format!("defib check {EXAMPLES}"));
    assert!(["intel-arc-pro", "nvidia-hgx", "amd-instinct"].iter().all(|plan| report.contains(plan)), "{report}");
}

#[test]
fn nvidia_smi_resets_the_named_gpu_once_it_is_free_while_the_others_work() {
    let host = hgx();
    host.run(&format!("defib inject {H100} held; defib inject {OTHER_H100} held"));
    host.run(&format!("defib approve {}", stricken(&host, H100, "xid-reset").id));
    let holders = host.await_reason(H100, StateReason::DeviceHeld).holders;
    assert!(matches!(&holders[..], [only] if only.command == "train.py" && only.node == "/dev/nvidia3"), "{holders:?}");
    assert_eq!(host.resets(), NONE);

    host.run(&format!("defib inject {H100} released"));
    assert!(host.await_state(H100, EventState::Succeeded).state_message.contains("nvidia-smi reads it"));
    assert_eq!(host.hardware()["tools"]["job"]["command_line"], json!(["nvidia-smi", "--gpu-reset", "-i", H100]));
    assert_eq!((host.resets(), services_are_running(&host)), (vec![H100.into()], true));
}

#[test]
fn nvidia_smi_exiting_with_0_is_no_success() {
    for (quirk, words) in [
        ("pretends", "GPU requires reset"),
        ("drops-operation", "did not report success"),
        ("resets-wrong-card", "did not report success"),
    ] {
        let host = hgx();
        host.equip(json!({ "quirk": quirk }));
        host.refuses(&format!("defib approve {} --wait", stricken(&host, H100, "xid-reset").id), 1, words);
        assert!(services_are_running(&host), "{quirk}");
    }
}

#[test]
fn without_nvidia_smi_the_kernel_resets_the_gpu_and_its_node_is_the_proof() {
    let host = hgx();
    // An agent that has seen nvidia-smi would wait for it to come back.
    host.stop();
    host.alter_hardware(|hardware| hardware["tools"]["has_nvidia_smi"] = json!(false));
    host.run("rm state/journal.* state/gate.*");
    host.start("");
    let report = host.run(&format!("defib approve {} --wait", stricken(&host, H100, "xid-reset").id));
    assert!(report.contains("/dev/nvidia3 opens"), "{report}");
    assert_eq!(host.resets(), [H100]);
}

#[test]
fn a_gpu_that_fell_off_the_bus_is_not_given_to_nvidia_smi() {
    let host = hgx();
    let event = stricken(&host, H100, "xid-fallen-off");
    host.refuses(&format!("defib approve {} --as flr", event.id), 1, "does not answer");
    assert!(host.hardware()["tools"]["job"].is_null());
}

#[test]
fn an_nvswitch_is_covered_by_a_plan_without_ids_and_only_a_reboot_repairs_it() {
    let host = server("nvidia", "plan");
    ["drain", "release"].iter().for_each(|name| host.hook(name, ""));
    host.reload();
    let switch = host.device(SWITCH);
    assert_eq!((switch.plan.as_deref(), switch.device_nodes), (Some("gpus"), vec!["/dev/nvidia-nvswitch1".into()]));
    let event = stricken(&host, SWITCH, "sxid-fatal");
    assert_eq!(event.recovery_type.r#type, Some(RecoveryType::Reboot));
    let possible = event.options.iter().filter(|option| option.refusal.is_none()).map(|option| option.r#type);
    assert_eq!(possible.collect::<Vec<_>>(), [RecoveryType::Reboot]);
    assert!(host.events().iter().all(|other| other.device == event.device));
    host.run(&format!("defib approve {}", event.id));
    host.await_state(SWITCH, EventState::Succeeded);
}

#[test]
fn an_instincts_hive_is_reset_whole_while_the_other_hive_works() {
    let host = server("amd", "amd-instinct");
    assert_eq!(host.device(HIVE[1]).link.unwrap().width, 8);
    host.run(&format!("defib inject {} held; defib inject {OTHER_HIVE} held", HIVE[2]));
    let event = stricken(&host, HIVE[1], "amdgpu-reset-fails");
    let affected = &event.option(RecoveryType::Flr).unwrap().affected_devices;
    assert_eq!(affected.iter().map(ToString::to_string).collect::<Vec<_>>(), HIVE);
    host.refuses(&format!("defib approve {} --as sbr", event.id), 1, "the whole hive");
    host.run(&format!("defib approve {}", event.id));
    let holders = host.await_reason(HIVE[1], StateReason::DeviceHeld).holders;
    assert!(matches!(&holders[..], [only] if only.node == "/dev/kfd"), "{holders:?}");

    host.run(&format!("defib inject {} released", HIVE[2]));
    let evidence = host.await_state(HIVE[1], EventState::Succeeded).state_message;
    assert!(evidence.contains("3 XGMI links, 3 peers are back"), "{evidence}");
    assert_eq!((host.resets(), services_are_running(&host)), (HIVE.map(String::from).into(), true));
    assert!(HIVE.iter().all(|gpu| host.device(gpu).health == Health::Healthy));
    assert!(!host.hardware()["log"].to_string().contains(&format!("{OTHER_HIVE}: amdgpu")));
}

/// With the hooks that a reboot needs, and these persistent approvals.
fn approved(vendor: &str, plan: &str, approvals: &str) -> Rehearsal {
    let host = server(vendor, plan);
    ["drain", "release"].iter().for_each(|name| host.hook(name, ""));
    host.run(&format!("echo '  approvals: [{approvals}]' >>config/plan.yaml"));
    host.reload();
    host
}

fn attempts(event: &RecoveryEvent) -> Vec<RecoveryType> {
    event.attempts.iter().map(|attempt| attempt.r#type).collect()
}

const RESETS: &str = "{id: resets, selector: {}, persistent: true}";
const REBOOTS: &str = "{id: reboots, selector: {recoveryType: reboot}, persistent: true}";
const ESCALATING: &str = "{id: all, selector: {}, escalateTo: reboot, persistent: true}";

#[test]
fn a_refused_first_step_goes_on_to_the_plans_next_as_far_as_that_is_approved() {
    for (vendor, plan, gpu) in [("nvidia", "nvidia-hgx", H100), ("amd", "amd-instinct", HIVE[1])] {
        for approvals in [REBOOTS, ESCALATING] {
            let host = approved(vendor, plan, approvals);
            host.run(&format!("defib inject {gpu} all-ones"));
            assert_eq!(attempts(&host.await_state(gpu, EventState::Succeeded)), [RecoveryType::Reboot]);
        }
    }
    let host = approved("nvidia", "nvidia-hgx", RESETS);
    let event = stricken(&host, H100, "vanished");
    assert_eq!(
        (event.wanted_type(), event.recovery_type.refused_type),
        (Some(RecoveryType::Reboot), Some(RecoveryType::Flr))
    );
    assert_eq!((event.state, attempts(&event)), (EventState::WaitingApproval, vec![]));
    host.run(&format!("defib approve {}", event.id));
    host.await_state(H100, EventState::Succeeded);
}

#[test]
fn a_hive_whose_recovery_hangs_is_rebooted_when_its_reset_has_failed() {
    let host = approved("amd", "amd-instinct", ESCALATING);
    host.run("sed -i 's/settleSeconds: 0/&\\n    recoverySeconds: 1/' config/plan.yaml");
    host.reload();
    host.run(&format!("defib inject {} amdgpu-reset-hangs", HIVE[1]));
    assert_eq!(attempts(&host.await_state(HIVE[1], EventState::Succeeded)), [RecoveryType::Flr, RecoveryType::Reboot]);
}

#[test]
fn the_reboot_goes_to_the_gpu_that_was_lost_and_cures_one_that_hung_before_it() {
    let host = approved("nvidia", "nvidia-hgx", REBOOTS);
    stricken(&host, H100, "xid-reset");
    host.try_run(&format!("defib inject {OTHER_H100} xid-fallen-off"));
    assert_eq!(attempts(&host.await_state(OTHER_H100, EventState::Succeeded)), [RecoveryType::Reboot]);
    assert_eq!(attempts(&host.await_reason(H100, StateReason::Recovered)), []);
}

#[test]
fn a_reset_that_is_refused_while_the_drivers_tool_is_away_does_not_go_on_to_a_reboot() {
    let host = approved("nvidia", "nvidia-hgx", REBOOTS);
    host.await_success("grep -q nvlinks state/journal.json");
    host.stop();
    host.alter_hardware(|hardware| {
        hardware["tools"]["has_nvidia_smi"] = json!(false);
        // With NVLink peers that only nvidia-smi can reset.
        let gpus = hardware["functions"].as_object_mut().unwrap().values_mut();
        gpus.filter(|gpu| gpu["ids"]["deviceId"] == "0x2330").for_each(|gpu| gpu["ids"]["deviceId"] = json!("0x1db5"));
    });
    host.start("");
    let event = stricken(&host, H100, "xid-reset");
    assert_eq!(event.wanted_type(), Some(RecoveryType::Flr));
    assert!(event.option(RecoveryType::Flr).unwrap_err().contains("waiting for the driver"), "{event:#?}");
}

#[test]
fn a_reboot_after_a_refused_attempt_counts_against_the_plans_limit() {
    let host = approved("nvidia", "nvidia-hgx", RESETS);
    let set_trouble = |trouble| {
        host.stop();
        host.alter_hardware(|hardware| hardware["functions"][H100]["nvidia"]["lasting"] = trouble);
        host.start("");
    };
    // Persistence mode cannot be switched off, under a daemon that no unit stops.
    host.run("sed -i '/nvidia-persistenced/d' config/plan.yaml; echo '  maxRetries: 1' >>config/plan.yaml");
    set_trouble(json!("timeouts"));
    stricken(&host, H100, "xid-reset");
    let event = host.await_reason(H100, StateReason::EscalationNeedsApproval);
    set_trouble(json!(null));
    host.try_run(&format!("defib approve {}", event.id));
    assert_eq!(attempts(&host.await_state(H100, EventState::Succeeded)), [RecoveryType::Flr, RecoveryType::Reboot]);
    stricken(&host, H100, "xid-reset");
    host.await_reason(H100, StateReason::NeedsReplacement);
}

#[test]
fn a_selector_does_not_reboot_for_a_hive_that_has_a_guests_gpu() {
    let host = approved("amd", "amd-instinct", REBOOTS);
    host.stop();
    host.alter_hardware(|hardware| hardware["functions"][HIVE[2]]["driver"] = json!("vfio-pci"));
    host.start("");
    host.run(&format!("defib inject {} amdgpu-reset-fails", HIVE[1]));
    let event = host.await_reason(HIVE[1], StateReason::NeedsEventApproval);
    assert!(event.state_message.contains("bound to vfio") && event.attempts.is_empty(), "{event:#?}");
}

#[test]
fn a_fault_that_names_no_gpu_goes_to_the_one_that_nvidia_smi_names() {
    let host = hgx();
    host.stop();
    host.alter_hardware(|hardware| {
        hardware["functions"][H100]["nvidia"]["lasting"] = json!("reset-required");
        let log = &mut hardware["log"];
        let sequence = log["first"].as_u64().unwrap() + log["items"].as_array().unwrap().len() as u64;
        let text = "NVRM: nvAssertFailedNoLog: Assertion failed: GPU marked for reset @ kernel_gsp.c:2607";
        log["items"].as_array_mut().unwrap().push(json!(format!("3,{sequence},1,-;{text}\n")));
    });
    host.start("--simulate=nvidia");
    let event = host.await_state(H100, EventState::WaitingApproval);
    assert!(event.evidence.iter().any(|seen| seen.message.ends_with("is Reset")), "{event:#?}");
    assert_eq!(host.events().len(), 1);
}

#[test]
fn scan_shows_each_vendors_host_and_whole_words_on_a_terminal_of_no_size() {
    let host = Rehearsal::default();
    for (vendor, words) in [("intel", "card's switch"), ("nvidia", "GPU switch"), ("amd", "card's switch")] {
        host.refuses(&format!("defib scan --simulate={vendor}"), 0, words);
    }
    host.refuses("script -qec 'stty rows 0 cols 0; defib scan --simulate' /dev/null", 0, "reset the bus below port");
}

#[test]
fn a_reset_that_amdgpu_finishes_by_itself_raises_nothing() {
    let host = server("amd", "amd-instinct");
    host.run(&format!("defib inject {OTHER_HIVE} amdgpu-recovers"));
    assert_eq!((host.events(), host.device(OTHER_HIVE).health), (Vec::new(), Health::Healthy));
}

#[test]
fn a_fault_of_another_vendors_driver_is_not_injected() {
    hgx().refuses(&format!("defib inject {H100} wedged"), 1, "a fault of xe");
}

//! `GPUFirmwareUpdate` on a host that stands alone.

use defib_common::resources::*;
use defib_tests::{
    Machine, Rehearsal,
    bmc::{Outcome, OwnBmc, PASSWORD, write_key},
    resource,
};
use serde_json::json;

use crate::{FIRST, GPU, NONE, OTHER, reflashes::IMAGE, vendor_tools::last_command};

const GFX: &str = "{type: GFX, filename: gfx.bin}";
const STATED: &str = "{type: GFX, filename: gfx.bin, version: BMG__21.1182}";
const AMC: &str = "{type: AMC, filename: amc.bin}";

fn host() -> Rehearsal {
    let host = Rehearsal::with("", &[("drain", ""), ("release", "")]);
    for (name, content) in
        [("gfx.bin", IMAGE), ("amc.bin", "6.9.0.0\n"), ("nic.bin", "28.41.1000\n"), ("code.bin", "23.1066.0.0\n")]
    {
        host.write(&format!("firmware/new/{name}"), content);
    }
    host
}

fn order(host: &Rehearsal, files: &str, fields: &str) {
    let device = if fields.contains("pciDeviceID") { "" } else { "pciDeviceID: '0xe20b', " };
    let soak = if fields.contains("soakSeconds") { "" } else { "soakSeconds: 0, " };
    let spec =
        format!("{device}{soak}content: {{source: {{volumeSource: {{name: new}}}}, files: [{files}]}}, {fields}");
    host.write("config/update.yaml", &resource("GPUFirmwareUpdate", &spec));
    host.reload();
}

fn remove(host: &Rehearsal) {
    host.run("rm config/update.yaml");
    host.reload();
}

fn counts(status: &UpdateStatus) -> String {
    defib_common::text::listed(status.counts.iter().map(|(state, count)| format!("{count} {state}")))
}

#[test]
fn a_suspended_update_previews_then_flashes_each_card_once_under_one_drain_and_a_second_time_nothing() {
    let host = host();
    let files = format!("{GFX}, {{type: OPROM_CODE, filename: code.bin, version: 23.1066.0.0}}");
    order(&host, &files, "suspend: true");
    let preview = host.run("defib rollout status test --wait");
    assert_eq!(preview.matches("GFX BMG__21.1137 -> ?, OPROM_CODE 23.1051.0.0 -> 23.1066.0.0").count(), 8, "{preview}");
    assert_eq!((host.hooks_run().as_str(), host.flashes()), ("", vec![]));

    let told = host.run("defib rollout resume test --wait");
    assert_eq!(told.matches("GFX BMG__21.1182 (was BMG__21.1137)").count(), 8, "{told}");
    assert_eq!((host.hooks_run().as_str(), host.flashes().len()), ("drain release", 16));
    // Its slot also powers a disk.
    assert_eq!(last_command(&host), "xpu-smi amc --gpureset -y -d 0000:21:00.0");
    assert_eq!(host.device(FIRST).sriov.unwrap().enabled, 2);

    remove(&host);
    host.stop();
    host.start("");
    order(&host, &files, "");
    assert_eq!(counts(&host.await_rollout_state(UpdateState::Completed)), "8 up-to-date");
    assert_eq!((host.hooks_run().as_str(), host.flashes().len()), ("drain release", 16));
}

#[test]
fn a_downgrade_is_skipped_undrained_until_it_is_allowed_and_one_that_could_not_be_foreseen_stops_at_the_first_card() {
    let host = host();
    host.write("firmware/new/gfx.bin", "BMG__21.1000\n");
    order(&host, "{type: GFX, filename: gfx.bin, version: BMG__21.1000}", "");
    assert!(host.await_rollout(|status| counts(status) == "8 skipped").message.contains("set allowDowngrade"));
    assert_eq!(host.hooks_run(), "");

    order(&host, GFX, "");
    assert!(host.await_rollout_state(UpdateState::Error).message.contains("was a downgrade"));
    assert_eq!(host.flashes(), [FIRST]);

    order(&host, "{type: GFX, filename: gfx.bin, version: BMG__21.1000, allowDowngrade: true}", "");
    host.await_rollout_state(UpdateState::Completed);
    assert_eq!((host.flashes().len(), host.snapshot().status.open_events().count()), (8, 0));
}

#[test]
fn a_bad_image_costs_one_card_which_stays_fenced_even_when_the_update_is_deleted() {
    let host = host();
    host.write("firmware/new/gfx.bin", "BMG__21.1182\nbrick\n");
    order(&host, GFX, "");
    host.refuses("defib rollout status test --wait", 1, "the canary failed");
    host.refuses("defib rollout promote test", 1, "has failed");
    remove(&host);
    let event = host.await_event(FIRST, |event| event.reason == EventReason::SurvivabilityMode);
    assert_eq!((event.state, event.recovery_type.suggested_type), (EventState::Failed, Some(RecoveryType::Reflash)));
    assert_eq!((host.flashes(), host.hooks_run().as_str()), (vec![FIRST.into()], "drain"));
}

#[test]
fn a_failed_flash_is_followed_by_no_reset_and_is_tried_again_only_on_retry() {
    let host = host();
    host.equip(json!({ "xpu_smi": "1.3.7", "quirk": "ignores-yes" }));
    order(&host, STATED, "");
    assert!(host.await_rollout_state(UpdateState::Error).message.contains("update aborted"));
    host.equip(json!({ "quirk": null }));
    let failed = host.await_reason(FIRST, StateReason::FlashFailed);
    host.refuses(&format!("defib approve {}", failed.id), 1, "is for its rollout to start");
    assert_eq!((host.resets(), host.hooks_run().as_str()), (vec![], "drain"));

    host.run("defib rollout retry test --wait");
    assert_eq!((host.flashes().len(), host.hooks_run().as_str()), (8, "drain release"));
}

#[test]
fn its_content_is_frozen_while_it_runs_and_neither_a_pause_nor_its_deletion_interrupts_a_flash() {
    let host = host();
    host.run(&format!("defib inject {GPU} flash-hangs"));
    order(&host, GFX, "");
    host.await_rollout(|status| status.message.ends_with("40%"));
    order(&host, AMC, "");
    assert!(host.log().contains("cannot be changed while the update runs"));
    host.run("defib rollout pause test");
    remove(&host);
    host.run(&format!("defib inject {GPU} flash-ends"));
    host.await_state(FIRST, EventState::Succeeded);
    host.await_success("grep release hooks.log");
    assert_eq!(host.flashes(), [FIRST]);
}

#[test]
fn a_faulty_card_is_left_out_a_hold_stops_the_rest_and_a_fault_during_the_soak_is_a_failure() {
    let host = host();
    host.inject(GPU, "wedged");
    host.run("defib hold --for 1h");
    order(&host, GFX, "soakSeconds: 3600");
    host.await_rollout(|status| status.message.contains("on hold"));
    assert_eq!(host.flashes(), NONE);
    host.run("defib hold --release");
    assert_eq!(counts(&host.await_rollout_state(UpdateState::CanaryDone)), "1 skipped, 7 updated");
    host.run("defib rollout retry test");
    host.inject(OTHER, "wedged");
    assert!(host.await_rollout_state(UpdateState::Error).message.contains("gpu-wedged after its update"));
}

#[test]
fn a_card_that_fails_in_the_soak_stays_fenced_under_a_persistent_approval() {
    let host = host();
    host.hook("quarantine", "");
    order(&host, GFX, "soakSeconds: 3600");
    host.await_rollout_state(UpdateState::CanaryDone);
    host.run("defib approve --all --persistent");
    let resets = host.resets();
    host.run(&format!("defib inject {OTHER} wedged"));
    host.await_rollout_state(UpdateState::Error);
    remove(&host);
    let event = host.await_reason(OTHER, StateReason::NeedsEventApproval);
    assert!(event.state_message.contains("firmware may be to blame"), "{event:?}");
    host.await_success("grep quarantine hooks.log");
    assert_eq!((host.resets(), host.hooks_run().as_str()), (resets, "drain release quarantine"));
}

#[test]
fn one_reboot_activates_all_cards_and_with_no_activation_they_are_left_staged() {
    let host = host();
    order(&host, GFX, "activation: none");
    assert_eq!(counts(&host.await_rollout_state(UpdateState::Completed)), "8 staged");
    assert_eq!((host.resets(), host.device(GPU).firmware["GFX"].as_str()), (vec![], "BMG__21.1137"));

    order(&host, &format!("{GFX}, {AMC}"), "activation: reboot");
    assert_eq!(counts(&host.await_rollout_state(UpdateState::Completed)), "8 updated");
    assert_eq!((host.flashes().len(), host.hardware()["tools"]["boots"].as_u64()), (16, Some(1)));
    assert_eq!(host.hooks_run(), "drain release drain release");
}

#[test]
fn where_the_tool_can_only_flash_every_amc_all_cards_are_affected_and_the_password_stays_out_of_the_record() {
    let host = host();
    host.equip(json!({ "xpu_smi": "1.3.7" }));
    order(&host, AMC, "amcCredentialsSecret: amc");
    host.await_rollout(|status| status.message.contains("there is no secret amc"));
    let secret = host.path("config/secrets/amc");
    std::fs::create_dir_all(&secret).unwrap();
    [("username", "admin\r\n"), ("password", "hunter2\n")]
        .iter()
        .for_each(|(key, value)| write_key(&secret, key, value));
    host.reload();
    host.await_rollout_state(UpdateState::Completed);
    assert_eq!(
        (last_command(&host).as_str(), host.flashes().len()),
        ("xpu-smi updatefw -y -t AMC -f FILE -u admin -p hunter2", 8)
    );
    let affected = host.await_state(FIRST, EventState::Succeeded).attempts.remove(0).affected_devices;
    assert!(host.snapshot().status.devices.iter().all(|device| affected.contains(&device.address)));
    host.refuses("defib status -o json | grep hunter2 - agent.log state/journal.json state/gate.json", 1, "");
}

#[test]
fn an_amc_flash_that_finds_no_amc_is_no_success() {
    let host = host();
    host.equip(json!({ "quirk": "misses-amc" }));
    order(&host, AMC, "");
    host.refuses("defib rollout status test --wait", 1, "AMC is still 6.8.0.0");
}

#[test]
fn amc_firmware_goes_once_through_the_bmc_whose_task_a_restarted_agent_adopts() {
    let (bmc, host) = (OwnBmc::start(), host());
    let secret = host.path("config/secrets/bmc");
    bmc.write_secret(&secret);
    write_key(&secret, "password", "wrong");
    order(&host, AMC, "amcCredentialsSecret: bmc");
    host.await_rollout(|status| status.message.contains("secret bmc"));
    assert_eq!(host.hooks_run(), "");

    write_key(&secret, "password", PASSWORD);
    bmc.hold_tasks();
    host.reload();
    host.await_success("grep canBeLeft.:true state/journal.json");
    host.crash();
    host.start("");
    bmc.release_tasks();
    host.await_rollout_state(UpdateState::Completed);
    assert_eq!((bmc.pushes().len(), bmc.amc_versions(), host.flashes()), (1, vec!["6.9.0.0".into(); 2], vec![]));

    bmc.set_outcome(Outcome::Unchanged);
    host.write("firmware/new/amc.bin", "6.10.0.0\n");
    order(&host, "{type: AMC, filename: amc.bin, version: 6.10.0.0}", "amcCredentialsSecret: bmc");
    host.refuses("defib rollout status test --wait", 1, "AMC is 6.9.0.0, and should be 6.10.0.0");
}

#[test]
fn a_network_card_is_burnt_once_for_its_two_ports_by_mstflint_which_is_never_left_to_downgrade() {
    let (host, fields) = (host(), "pciVendorID: '0x15b3', pciDeviceID: '0x1021'");
    order(&host, "{type: NIC, filename: nic.bin}", fields);
    assert!(host.run("defib rollout status test --wait").contains("NIC 28.41.1000 (was 28.39.1002)"));
    assert_eq!((last_command(&host).as_str(), host.events().len()), ("mstflint -d 0000:30:00.0 -i FILE -y burn", 1));

    host.write("firmware/new/old.bin", "28.39.1002\n");
    order(&host, "{type: NIC, filename: old.bin}", fields);
    host.await_rollout(|status| status.message.contains("28.39.1002 is older than 28.41.1000"));
    assert_eq!(host.events().len(), 1);
}

#[test]
fn a_card_whose_flash_failed_is_reset_only_by_an_update_that_writes_that_part_again() {
    let host = host();
    host.write("firmware/new/gfx.bin", "BMG__21.1182\nreject\n");
    order(&host, GFX, "");
    host.await_rollout_state(UpdateState::Error);
    order(&host, AMC, "");
    assert!(
        host.await_rollout_state(UpdateState::Completed).cards[0].message.as_ref().unwrap().contains("would not mend")
    );
    assert!(!host.resets().contains(&FIRST.into()));

    host.write("firmware/new/old.bin", "BMG__21.1137\n");
    order(&host, "{type: GFX, filename: old.bin, version: BMG__21.1137}", "");
    assert_eq!(counts(&host.await_rollout_state(UpdateState::Completed)), "7 up-to-date, 1 updated");
    assert_eq!(host.flashes().iter().filter(|card| *card == FIRST).count(), 2);
}

#[test]
fn nothing_is_flashed_for_a_reboot_that_cannot_be_had_and_a_node_that_boots_the_wrong_version_stays_fenced() {
    let host = host();
    host.run("rm config/hooks/drain");
    order(&host, &STATED.replace("1182", "1199"), "activation: reboot");
    host.await_rollout(|status| status.message.contains("no drain hook"));
    assert_eq!(host.flashes(), NONE);

    host.hook("drain", "");
    host.reload();
    assert!(host.await_rollout_state(UpdateState::Error).message.contains("should be BMG__21.1199"));
    assert_eq!(host.await_reason(FIRST, StateReason::VerificationFailed).not_ready, None);
    assert_eq!(host.hooks_run(), "drain");
}

#[test]
fn a_flash_that_reaches_every_card_downgrades_none_without_leave() {
    let host = host();
    host.stop();
    host.alter_hardware(|hardware| {
        hardware["tools"]["xpu_smi"] = "1.3.7".into();
        hardware["functions"][GPU]["chip"]["running"]["AMC"] = "7.0.0.0".into();
    });
    host.start("");
    order(&host, "{type: AMC, filename: amc.bin, version: 6.9.0.0}", "");
    assert!(host.await_rollout(|status| counts(status) == "8 skipped").message.contains("would also be written to"));
    assert_eq!((host.flashes(), host.hooks_run().as_str()), (vec![], ""));
}

#[test]
fn a_push_whose_answer_is_lost_keeps_the_host_until_its_deadline_and_is_not_sent_again() {
    let (bmc, host) = (OwnBmc::start(), host());
    host.write("config/plan.yaml", &defib_tests::plan("timeouts: {reflashSeconds: 3}"));
    bmc.write_secret(&host.path("config/secrets/bmc"));
    bmc.lose_post_replies();
    order(&host, AMC, "amcCredentialsSecret: bmc");
    let attempt = host.await_reason(FIRST, StateReason::FlashFailed).attempts.remove(0);
    assert!(attempt.finished_at.unwrap().duration_since(attempt.started_at).as_secs() >= 3, "{attempt:?}");
    assert_eq!((bmc.pushes().len(), host.resets()), (1, vec![]));
}

#[test]
fn a_retry_that_would_need_leave_to_downgrade_stops_the_update_and_says_so() {
    let host = host();
    host.write("firmware/new/gfx.bin", "BMG__99.1\n");
    order(&host, STATED, "");
    host.await_rollout_state(UpdateState::Error);
    host.write("firmware/new/gfx.bin", IMAGE);
    host.run("defib rollout retry test");
    host.await_rollout(|status| status.state == Some(UpdateState::Error) && status.message.contains("allowDowngrade"));
}

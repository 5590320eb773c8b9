//! When cards are tested, and what follows from each outcome. `opencl.rs` runs the test itself.

use defib_common::resources::{EventState::*, *};
use defib_tests::{Machine, Rehearsal, eventually, plan, resource};

use crate::{ALWAYS, FIRST, GPU, NONE, OTHER, history::records, reflashes::IMAGE};

const HOOKS: [(&str, &str); 2] = [("quarantine", ""), ("release", "")];

#[test]
fn a_card_that_passes_every_check_at_rest_and_computes_wrongly_is_not_released_until_it_is_replaced() {
    let host = Rehearsal::with("escalation: [slot], tests: {afterRepair: [quick]}", &HOOKS);
    host.run(&format!("defib inject {GPU} wrong-answers"));
    let id = host.inject(GPU, "wedged").id;
    host.refuses(&format!("defib approve {id} --escalate-to slot --wait"), 1, "failed the quick test");
    assert_eq!(host.await_state(GPU, Failed).attempts.len(), 2);

    // Neither a plan that no longer asks for tests, nor a reboot that seems to cure the card, lets it out.
    host.write("config/plan.yaml", &plan(""));
    host.run(&format!("defib inject {GPU} rebooted || true"));
    host.await_success(&format!("defib describe {id} | grep 'still not well.*failed the quick test'"));
    assert_eq!((host.device(GPU).health, host.hooks_run().as_str()), (Health::Faulty, "quarantine"));

    host.run(&format!("defib inject {GPU} swapped"));
    assert!(host.await_reason(GPU, StateReason::Replaced).state_message.ends_with("passed the quick test"));
    host.await_success("grep release hooks.log");
}

#[test]
fn no_test_runs_in_a_plan_that_asks_for_none() {
    let host = Rehearsal::with(ALWAYS, &[]);
    host.run(&format!("defib inject {GPU} wrong-answers; defib inject {GPU} wedged"));
    host.await_state(GPU, Succeeded);
    assert!(host.snapshot().status.devices.iter().all(|device| device.last_test.is_none()));
}

#[test]
fn a_card_that_could_not_be_tested_is_not_condemned_and_the_plan_says_whether_it_is_released() {
    let host = Rehearsal::with("escalation: [slot], tests: {afterRepair: [quick]}", &[]);
    host.run(&format!("defib inject {GPU} no-opencl"));
    host.refuses(&format!("defib test {GPU}"), 1, "could not test");
    assert_eq!((host.events(), host.device(GPU).health), (vec![], Health::Healthy));
    host.refuses(&format!("defib approve {} --wait", host.inject(GPU, "wedged").id), 0, "not proven under load");

    host.write("config/plan.yaml", &plan("escalation: [slot], tests: {afterRepair: [quick], required: true}"));
    host.reload();
    host.refuses(
        &format!("defib approve {} --escalate-to slot --wait", host.inject(OTHER, "wedged").id),
        1,
        "could not test",
    );
    let event = host.await_state(OTHER, Failed);
    assert_eq!((event.state_reason, event.attempts.len(), event.unproven), (StateReason::NotTested, 1, true));
}

#[test]
fn a_kernel_fault_during_a_test_fails_it() {
    let host = Rehearsal::with("tests: {afterRepair: [quick]}", &[]);
    host.run(&format!("defib inject {GPU} faults-under-load"));
    host.refuses(&format!("defib test {GPU}"), 1, "failed: it had a fault during the test");
    let event = host.await_state(GPU, WaitingApproval);
    assert_eq!(event.reason, EventReason::GpuWedged);
    host.refuses(&format!("defib approve {} --wait", event.id), 1, "the fault is back");
    assert_eq!(host.device(GPU).last_test.unwrap().outcome, TestOutcome::Failed);
}

#[test]
fn new_cards_are_tested_once_when_idle_and_a_slow_one_is_degraded() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib inject {FIRST} slow-under-load; defib inject {GPU} held"));
    host.write("config/plan.yaml", &plan("tests: {firstStart: [quick], periodSeconds: 60}"));
    host.reload();
    let tested = || host.snapshot().status.devices.iter().filter(|device| device.last_test.is_some()).count();
    eventually(|| if tested() == 7 { Ok(()) } else { Err("not all are tested".into()) });
    host.await_success(&format!(
        "defib devices | grep \"{FIRST}.*degraded.*compute rate is below 70% of its siblings'\""
    ));
    host.refuses(&format!("defib test {GPU}"), 1, "the card is in use: train.py");
    host.run(&format!("defib inject {GPU} released"));
    host.await_success("[ $(defib history --by record | grep -c first-start) = 8 ]");

    host.stop();
    host.start("");
    host.run(&format!("defib test {OTHER}"));
    assert_eq!(
        (records(&host, "--by record").len(), host.events(), host.resets()),
        (10, vec![], NONE.map(String::from).into())
    );
}

#[test]
fn a_periodic_test_that_fails_raises_a_fault_and_one_that_is_running_makes_way_for_a_repair() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib inject {FIRST} wrong-answers"));
    host.write("config/plan.yaml", &plan("tests: {periodic: [quick, long], longSeconds: 86400}"));
    host.reload();
    assert_eq!(host.await_state(FIRST, WaitingApproval).reason, EventReason::TestFailed);
    // The next card's long test began as the first ended, and would take an hour.
    host.run(&format!("defib repair {GPU}"));
    host.run(&format!("defib approve {} --wait", host.await_state(GPU, WaitingApproval).id));
    host.refuses(&format!("defib test {GPU}"), 0, "passed");
}

#[test]
fn a_restarted_agent_tests_the_card_again_before_it_releases_it() {
    let host = Rehearsal::with("tests: {afterRepair: [long], longSeconds: 100}", &[]);
    host.run(&format!("defib approve {}", host.inject(GPU, "wedged").id));
    host.await_event(GPU, |event| event.step == Some(Step::Test));
    host.stop();
    host.alter_hardware(|hardware| hardware["functions"][GPU]["wear"]["under_load"] = "WrongAnswers".into());
    host.start("");
    assert!(host.await_state(GPU, Failed).state_message.contains("failed the long test"));
    assert_eq!(host.resets().len(), 2);
}

#[test]
fn the_tests_after_a_repair_end_when_its_event_is_dismissed() {
    let host = Rehearsal::with("tests: {afterRepair: [long], longSeconds: 86400}", &[]);
    let id = host.inject(GPU, "wedged").id;
    host.run(&format!("defib approve {id}"));
    host.await_event(GPU, |event| event.step == Some(Step::Test));
    host.run(&format!("defib dismiss {id}"));
    assert_eq!(host.await_reason(GPU, StateReason::Dismissed).attempts[0].reason, Some(StateReason::NotTested));
}

#[test]
fn cards_are_loaded_one_at_a_time_and_a_check_makes_way_for_a_repair() {
    let host = Rehearsal::with("tests: {afterRepair: [long], longSeconds: 50}", &[]);
    for card in [FIRST, GPU, OTHER] {
        host.inject(card, "wedged");
    }
    host.run(&format!("defib inject {FIRST} swapped; defib inject {GPU} swapped"));
    host.run(&format!("defib approve {} --wait", host.await_state(OTHER, WaitingApproval).id));
    for card in [FIRST, GPU] {
        assert!(host.await_reason(card, StateReason::Replaced).state_message.ends_with("passed the long test"));
    }
    let mut tests = [FIRST, GPU, OTHER].map(|card| host.device(card).last_test.unwrap());
    tests.sort_by_key(|test| test.started_at);
    assert!(tests.is_sorted_by(|first, second| first.finished_at <= second.started_at), "{tests:?}");
}

#[test]
fn a_test_during_which_the_agent_went_down_is_on_record_and_condemns_nobody() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("command defib --socket agent.sock test {GPU} --for 24h >test.log 2>&1 &"));
    host.await_success("defib status -o json | grep runningTest");
    host.stop();
    host.start("");
    host.await_success(&format!("defib history {GPU} | grep 'went down during the test'"));
    host.await_success("grep 'went down during the test\\|agent' test.log");
    assert_eq!(host.events(), vec![]);
}

#[test]
fn a_replacement_that_fails_gets_an_event_of_its_own_and_the_old_card_keeps_its_fault() {
    let host = Rehearsal::with("tests: {afterRepair: [quick], required: true}", &[]);
    let old = host.inject(GPU, "wedged");
    host.run(&format!("defib inject {GPU} no-opencl; defib inject {GPU} swapped"));
    let new = host.await_event(GPU, |event| event.id != old.id);
    assert!(new.evidence.iter().all(|sign| sign.message.contains("could not test")), "{:?}", new.evidence);
    host.await_success(&format!("defib history {} | grep 'gpu-wedged.*replaced'", old.serial.unwrap()));
}

#[test]
fn a_firmware_update_stops_at_a_card_that_computes_wrongly_afterwards() {
    let host = Rehearsal::with("tests: {afterUpdate: [quick]}", &[("drain", "")]);
    host.run(&format!("defib inject {GPU} wrong-answers"));
    host.write("firmware/new/gfx.bin", IMAGE);
    let content = "content: {source: {volumeSource: {name: new}}, files: [{type: GFX, filename: gfx.bin}]}";
    host.write(
        "config/update.yaml",
        &resource("GPUFirmwareUpdate", &format!("pciDeviceID: '0xe20b', soakSeconds: 0, {content}")),
    );
    host.reload();
    host.await_rollout_state(UpdateState::Error);
    assert_eq!((host.flashes(), host.device(GPU).health), (vec![FIRST.into(), GPU.into()], Health::Faulty));
    host.refuses(&format!("defib history {FIRST}"), 0, "firmware-update succeeded");
    assert_eq!(host.device(FIRST).last_test.unwrap().trigger, TestTrigger::AfterUpdate);
}

#[test]
fn the_command_needs_no_agent_and_a_plan_cannot_ask_for_what_would_not_stop() {
    let shell = Rehearsal::default();
    assert_eq!(shell.run("command defib test --simulate").matches("passed: ").count(), 8);
    shell.refuses("command defib test --simulate=amd 05:00.1", 2, "not a device");
    shell.refuses(&format!("command defib test --simulate {GPU} --vendor"), 1, "could not test: xpu-smi has no diag");
    shell.refuses(&format!("command defib test --simulate {GPU} --for 50s"), 0, "%");
    shell.write("plan.yaml", &plan("tests: {periodic: [vendor]}"));
    shell.refuses("defib check plan.yaml", 2, "quick, long");
}

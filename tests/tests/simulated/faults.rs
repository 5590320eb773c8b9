use defib_common::resources::{EventReason::*, EventState::*, *};
use defib_tests::{Machine, Rehearsal};

use crate::*;

#[test]
fn each_fault_makes_one_event_with_a_fitting_type() {
    let host = Rehearsal::with("health: {checkIntervalSeconds: 1}", &[]);
    host.run(&format!("defib inject {FIRST} hang; defib inject {FIRST} forged"));
    let cases = [
        (GPU, "wedged", GpuWedged, RecoveryType::Sbr),
        (OTHER, "all-ones", GpuLost, RecoveryType::Slot),
        ("0000:0f:00.0", "vanished", GpuLost, RecoveryType::Slot),
        ("0000:13:00.0", "aer-fatal", PciError, RecoveryType::Sbr),
        ("0000:17:00.0", "survivability", SurvivabilityMode, RecoveryType::Reflash),
        // Its slot cannot cut power.
        ("0000:1b:00.0", "vanished", GpuLost, RecoveryType::Sbr),
    ];
    for (address, fault, reason, kind) in cases {
        let event = host.inject(address, fault);
        assert_eq!((event.reason, event.recovery_type.r#type), (reason, Some(kind)), "{fault}");
        assert_eq!(host.device(address).health, Health::Faulty);
        if kind.is_reset() {
            host.run(&format!("defib approve {} --wait", event.id));
        }
    }
    assert_eq!(host.events().len(), cases.len());
    assert!(host.events()[0].evidence[0].message.ends_with("reset started"), "the lead-up is kept");
}

#[test]
fn a_fault_that_worsens_gets_a_new_id_and_loses_its_approval() {
    let host = Rehearsal::with("", &[]);
    let lighter = host.inject(GPU, "wedged");
    host.run(&format!("defib inject {GPU} held; defib approve {}", lighter.id));
    host.await_reason(GPU, StateReason::DeviceHeld);
    host.run(&format!("defib inject {GPU} survivability; defib inject {GPU} released"));
    let heavier = host.await_state(GPU, MissingFirmware);
    assert!(heavier.id != lighter.id && heavier.evidence.len() > lighter.evidence.len());
    assert_eq!((host.events()[0].state_reason, host.resets()), (StateReason::Superseded, vec![]));
}

#[test]
fn a_card_that_comes_back_with_fewer_lanes_is_no_success() {
    let host = Rehearsal::with("timeouts: {resetSeconds: 4, settleSeconds: 0}", &[]);
    let event = host.inject(GPU, "bad-lanes");
    for _ in 0..2 {
        host.refuses(&format!("defib approve {} --wait", event.id), 1, "the link is x4, and was x8");
    }
}

#[test]
fn a_fault_that_returns_while_the_card_settles_fails_the_repair() {
    let host = Rehearsal::with(&format!("timeouts: {{settleSeconds: 600}}, {ALWAYS}"), &[]);
    host.run(&format!("defib inject {GPU} wedged"));
    host.await_event(GPU, |event| event.state_message.contains("watching it"));
    host.run(&format!("defib inject {GPU} aer-fatal"));
    assert!(host.await_state(GPU, Failed).state_message.starts_with("the fault is back"));
    assert_eq!(host.events().len(), 1);
}

#[test]
fn a_dismissed_fault_stays_closed_until_there_is_new_evidence() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib dismiss {}", host.inject(GPU, "survivability").id));
    host.stop();
    host.start("");
    assert_eq!((host.events().len(), host.device(GPU).health), (1, Health::Faulty));
    host.inject(GPU, "survivability");
    assert_eq!(host.events().len(), 2);

    host.run(&format!("defib dismiss {}", host.inject(OTHER, "vanished").id));
    assert_eq!(host.snapshot().status.devices.len(), 7);
}

#[test]
fn a_selector_does_not_pounce_on_a_card_that_another_tool_took_off_the_bus() {
    let host = Rehearsal::with(ALWAYS, &[("quarantine", ""), ("release", "")]);
    assert_eq!(host.inject(GPU, "vanished").state_reason, StateReason::NeedsEventApproval);
    host.await_success("grep quarantine hooks.log");
    host.run(&format!("defib inject {GPU} swapped"));
    host.await_reason(GPU, StateReason::Replaced);
    host.await_success("grep release hooks.log");
    assert_eq!(host.resets(), NONE);
}

#[test]
fn holders_are_waited_for_paused_or_terminated_as_the_plan_says() {
    let attempt = |plan: &str, holder: &str| {
        let host = Rehearsal::with(&format!("drain: {{timeoutSeconds: 1}}, {plan}"), &[]);
        host.run(&format!("defib inject {GPU} {holder}; defib inject {OTHER} held"));
        host.try_run(&format!("defib approve {} --wait", host.inject(GPU, "wedged").id));
        let survivors = host.hardware()["processes"].as_array().unwrap().len();
        (host.events()[0].state_reason, host.resets().len(), survivors)
    };
    assert_eq!(attempt("", "held"), (StateReason::DeviceHeld, 0, 2));
    assert_eq!(attempt("holders: terminate", "held"), (StateReason::Verified, 2, 1));
    assert_eq!(attempt("pause: {services: [xpumd.service, absent]}", "held-by-service"), (StateReason::Verified, 2, 2));
}

#[test]
fn a_write_that_never_returns_is_reported_and_blocks_other_repairs() {
    let host = Rehearsal::with("timeouts: {resetSeconds: 4}", &[("release", "")]);
    let stuck = host.inject(GPU, "stuck");
    host.refuses(
        &format!("defib approve {} --wait", stuck.id),
        1,
        "has not returned after 4 s from this step: unbinding xe",
    );
    host.refuses(
        &format!("defib approve {}", host.inject(OTHER, "wedged").id),
        0,
        &format!("waits for the repair of {}", stuck.id),
    );
    host.refuses(&format!("defib dismiss {}", stuck.id), 1, "--force");
    host.run(&format!("defib dismiss {} --force", stuck.id));
    assert_eq!(host.await_state(OTHER, Blocked).state_reason, StateReason::NodeBusy);
    host.stop();
}

#[test]
fn a_sleeping_card_is_not_woken() {
    let host = Rehearsal::with("health: {checkIntervalSeconds: 1}", &[]);
    // An event on a card whose tool is not known yet would have the tool asked, and that wakes every card.
    host.await_success("defib firmware | grep -E 'GFX .* 8$'");
    host.stop();
    let card = [GPU, "0000:06:01.0", "0000:05:00.0", "0000:00:02.0"];
    host.alter_hardware(|hardware| {
        card.iter().for_each(|&address| hardware["functions"][address]["asleep"] = true.into())
    });
    host.start("");
    // Finding this takes a round of checks; the injection after it saves the hardware's state.
    host.inject(OTHER, "all-ones");
    host.run(&format!("defib inject {FIRST} hang"));
    assert!(card.iter().all(|&address| host.hardware()["functions"][address]["asleep"] == true));
    let device = host.device(GPU);
    assert!(device.health == Health::Healthy && device.serial.is_some());
}

#[test]
fn an_escalation_to_a_wider_reset_restores_the_functions_that_it_adds() {
    let host = Rehearsal::with("defaultResetType: rebind, escalation: [sbr]", &[]);
    host.run(&format!("defib approve {} --escalate-to sbr --wait", host.inject(GPU, "wedged").id));
    assert_eq!(host.hardware()["functions"][AUDIO]["driver"], "snd_hda_intel");
}

#[test]
fn a_stuck_repair_that_was_dismissed_by_force_resets_nothing_when_it_returns() {
    let host = Rehearsal::with("timeouts: {resetSeconds: 4}", &[]);
    let id = host.inject(GPU, "stuck").id;
    host.refuses(&format!("defib approve {id} --wait"), 1, "Overdue");
    host.run(&format!("defib dismiss {id} --force; defib inject {GPU} wedged-soft"));
    host.await_success(&format!("defib describe {id} | grep 'went no further'"));
    assert_eq!((host.resets(), &host.hardware()["functions"][AUDIO]["driver"]), (vec![], &"snd_hda_intel".into()));
}

#[test]
fn an_approval_for_one_card_does_not_reset_its_replacement() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib hold --for 1h; defib repair {GPU}"));
    host.run(&format!("defib approve {}; defib inject {GPU} swapped; defib hold --release", host.events()[0].id));
    host.await_state(GPU, Cancelled);
    assert_eq!(host.resets(), NONE);
}

#[test]
fn a_card_that_has_left_the_bus_is_not_reset_while_a_process_still_holds_it() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib inject {GPU} held"));
    host.run(&format!("defib approve {}", host.inject(GPU, "vanished").id));
    host.await_reason(GPU, StateReason::DeviceHeld);
    assert_eq!(host.resets(), NONE);
}

#[test]
fn a_card_whose_config_space_was_wiped_is_not_called_healthy() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib dismiss {}", host.inject(GPU, "aer-fatal").id));
    assert_eq!(host.device(GPU).health, Health::Faulty);
}

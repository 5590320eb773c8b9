//! The check of a card that a boot may have cured, which must not release a card that is still faulty.

use std::time::Duration;

use defib_agent::simulator::{Injection, Platform, Simulator};
use defib_common::{PciAddress, resources::StateReason};
use defib_simulation::{CARDS, Fleet, Settings, play};
use serde_json::json;
use tokio::time::sleep;

const NODE: &str = "node0";

/// Plays `script` on an AMD GPU, whose hangs no probe finds. Its event must still be open long afterwards.
fn stays_open(script: impl AsyncFnOnce(&Fleet, PciAddress)) {
    let outcome = play(Settings::default(), async |world| {
        let plan = json!({
            "timeouts": { "settleSeconds": 30 },
            "health": { "checkIntervalSeconds": 10, "actions": { "remap-pending": "repair" } },
        });
        let fleet = Fleet::of_hosts(world, vec![Simulator::small(Platform::Amd)], 1, plan);
        sleep(Duration::from_secs(1)).await;
        script(&fleet, fleet.cards(NODE)[0]).await;
        sleep(Duration::from_mins(20)).await;
        let event = fleet.events(NODE).remove(0);
        assert!(event.state.is_open(), "{}", event.state_message);
    });
    assert_eq!(outcome.violation, None);
}

async fn boot(fleet: &Fleet) {
    sleep(Duration::from_secs(2)).await;
    fleet.cut_power(NODE);
    sleep(Duration::from_secs(10)).await;
}

fn report_fault(fleet: &Fleet, card: PciAddress) {
    let report = json!({ "action": "fault", "nodeName": NODE, "device": card, "reason": "wrong sums" });
    fleet.apply("RecoveryRequest", "report", report);
}

fn test_after_repairs(fleet: &Fleet) {
    fleet.edit("gpurecoveryplans", "plan", |plan| plan["spec"]["tests"] = json!({ "afterRepair": ["quick"] }));
}

/// Returns while the card's check is running.
async fn fail_and_boot(fleet: &Fleet, card: PciAddress) {
    fleet.inject(NODE, card, Injection::AmdgpuResetFails);
    boot(fleet).await;
    assert_eq!(fleet.events(NODE)[0].state_reason, StateReason::Rechecking);
}

#[test]
fn a_boot_from_before_the_fault_is_no_reason_for_a_check() {
    stays_open(async |fleet, card| {
        fleet.protect_pod(NODE, true);
        fleet.apply("RecoveryRequest", "repair", json!({ "action": "repair", "nodeName": NODE, "device": card }));
        boot(fleet).await;
        fleet.inject(NODE, card, Injection::AmdgpuResetHangs);
    });
}

#[test]
fn a_card_does_not_pass_while_its_driver_is_recovering_it() {
    stays_open(async |fleet, card| {
        fail_and_boot(fleet, card).await;
        fleet.inject(NODE, card, Injection::AmdgpuResetHangs);
    });
}

#[test]
fn a_recovery_whose_end_may_have_been_missed_leads_to_no_second_check() {
    stays_open(async |fleet, card| {
        fail_and_boot(fleet, card).await;
        fleet.inject(NODE, card, Injection::AmdgpuResetHangs);
        sleep(Duration::from_secs(60)).await;
        fleet.simulator(NODE).change(|machine| (0..1000).for_each(|_| machine.printk(0, "chatter", None)));
    });
}

#[test]
fn a_check_that_has_seen_a_fault_is_not_repeated_for_lost_messages() {
    stays_open(async |fleet, card| {
        fail_and_boot(fleet, card).await;
        fleet.inject(NODE, card, Injection::AmdgpuResetFails);
        sleep(Duration::from_secs(1)).await;
        fleet.simulator(NODE).change(|machine| (0..1000).for_each(|_| machine.printk(0, "chatter", None)));
    });
}

#[test]
fn a_fault_that_is_reported_during_a_check_outlasts_it() {
    stays_open(async |fleet, card| {
        fleet.inject(NODE, card, Injection::RemapPending);
        sleep(Duration::from_secs(300)).await;
        boot(fleet).await;
        assert_eq!(fleet.events(NODE)[0].state_reason, StateReason::Rechecking);
        report_fault(fleet, card);
    });
}

#[test]
fn a_reported_fault_outlasts_a_boot_that_cures_another_fault() {
    stays_open(async |fleet, card| {
        fail_and_boot(fleet, card).await;
        report_fault(fleet, card);
    });
    stays_open(async |fleet, card| {
        report_fault(fleet, card);
        sleep(Duration::from_secs(2)).await;
        fleet.inject(NODE, card, Injection::AmdgpuResetFails);
        boot(fleet).await;
    });
}

#[test]
fn a_recovery_that_hangs_outlasts_the_finding_that_its_event_began_with() {
    stays_open(async |fleet, card| {
        fleet.inject(NODE, card, Injection::RemapPending);
        sleep(Duration::from_secs(300)).await;
        fleet.inject(NODE, card, Injection::AmdgpuResetHangs);
        sleep(Duration::from_mins(11)).await;
        fleet.edit("gpurecoveryplans", "plan", |plan| {
            plan["spec"]["health"]["actions"]["remap-pending"] = "watch".into();
        });
    });
}

#[test]
fn a_fault_during_a_check_with_tests_outlasts_a_restart_of_the_agent() {
    stays_open(async |fleet, card| {
        test_after_repairs(fleet);
        fail_and_boot(fleet, card).await;
        fleet.simulator(NODE).change(|machine| machine.dev_err(card, "amdgpu: GPU Recovery Failed: -62"));
        sleep(Duration::from_secs(11)).await;
        fleet.kill(NODE);
    });
}

#[test]
fn a_check_is_not_repeated_for_a_recovery_that_its_load_may_have_caused() {
    stays_open(async |fleet, card| {
        test_after_repairs(fleet);
        fail_and_boot(fleet, card).await;
        fleet.simulator(NODE).change(|machine| machine.dev_err(card, "amdgpu: GPU reset begin!"));
        sleep(Duration::from_secs(60)).await;
        fleet.simulator(NODE).change(|machine| machine.dev_err(card, "amdgpu: GPU reset(1) succeeded!"));
    });
}

#[test]
fn a_new_card_does_not_inherit_the_report_on_the_old_one() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        sleep(Duration::from_secs(1)).await;
        fleet.inject(NODE, CARDS[0], Injection::Wedged);
        sleep(Duration::from_secs(2)).await;
        report_fault(&fleet, CARDS[0]);
        sleep(Duration::from_secs(2)).await;
        fleet.inject(NODE, CARDS[0], Injection::Swapped);
        fleet.inject(NODE, CARDS[0], Injection::Wedged);
        sleep(Duration::from_secs(120)).await;
        let reasons = || fleet.events(NODE).into_iter().map(|event| event.state_reason).collect::<Vec<_>>();
        assert!(reasons().len() == 2 && reasons()[0] == StateReason::Replaced, "{:?}", reasons());
        boot(&fleet).await;
        sleep(Duration::from_secs(120)).await;
        assert_eq!(reasons(), [StateReason::Replaced, StateReason::Recovered]);
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_fault_in_the_boot_that_cut_a_reset_short_counts_against_the_card() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        sleep(Duration::from_secs(1)).await;
        fleet.inject(NODE, CARDS[0], Injection::Wedged);
        sleep(Duration::from_secs(2)).await;
        fleet.apply("RecoveryApproval", "once", json!({ "eventId": fleet.events(NODE)[0].id }));
        let simulator = fleet.simulator(NODE);
        while simulator.inspect(|machine| machine.get(CARDS[0]).unwrap().driver.is_some()) {
            assert!(world.elapsed() < Duration::from_secs(60), "the card was never unbound");
            sleep(Duration::from_millis(1)).await;
        }
        fleet.kill(NODE);
        simulator.change(|machine| {
            machine.boot();
            machine.dev_err(CARDS[0], "[drm] *ERROR* GT0: reset failed (-EIO)");
        });
        sleep(Duration::from_mins(5)).await;
        let event = fleet.events(NODE).remove(0);
        assert!(event.state.is_open(), "{}", event.state_message);
    });
    assert_eq!(outcome.violation, None);
}

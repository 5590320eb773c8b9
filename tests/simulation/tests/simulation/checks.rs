//! The check of a card that a boot may have cured, which must not release a card that is still faulty.

use std::time::Duration;

use defib_agent::simulator::{Injection, Platform, Simulator};
use defib_common::{PciAddress, resources::StateReason};
use defib_simulation::{Fleet, Settings, play};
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
        let report = json!({ "action": "fault", "nodeName": NODE, "device": card, "reason": "wrong sums" });
        fleet.apply("RecoveryRequest", "report", report);
    });
}

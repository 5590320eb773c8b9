//! A firmware update must not go on to a second node after a canary that is not known to work.

use std::{sync::Arc, time::Duration};

use defib_agent::simulator::Injection;
use defib_common::resources::{AttemptResult, RecoveryEvent, RecoveryType, StateReason, Step};
use defib_simulation::{CARDS, Fleet, Settings, World, play};
use serde_json::{Value, json};
use tokio::time::sleep;

const CANARY: &str = "node0";

fn status(fleet: &Fleet) -> Value {
    fleet.object("gpufirmwareupdates", "update")["status"].take()
}

async fn until(world: &World, fleet: &Fleet, is_so: impl Fn() -> bool) {
    while !is_so() {
        assert!(world.elapsed() < Duration::from_secs(900), "{} {:?}", status(fleet), fleet.events(CANARY));
        sleep(Duration::from_millis(1)).await;
    }
}

fn retry(fleet: &Fleet) {
    fleet.edit("gpufirmwareupdates", "update", |update| update["spec"]["retry"] = 1.into());
}

fn dismiss(fleet: &Fleet, event: &RecoveryEvent) {
    fleet.apply("RecoveryRequest", "dismiss", json!({ "action": "dismiss", "eventId": event.id }));
}

/// Plays `script` under an update of two nodes, whose firmware is activated by a reboot.
fn scene(script: impl AsyncFnOnce(&World, &Fleet)) {
    let outcome = play(Settings::default(), async |world: &Arc<World>| {
        let fleet = Fleet::start(world, 2, 1, json!({ "timeouts": { "settleSeconds": 1, "resetSeconds": 10 } }));
        let files = json!([{ "type": "GFX", "filename": "gfx.bin", "version": "BMG__21.1182" }]);
        let content = json!({ "source": { "volumeSource": { "name": "new" } }, "files": files });
        let spec = json!({ "pciDeviceID": "0xe20b", "content": content, "activation": "reboot", "soakSeconds": 60 });
        fleet.apply("GPUFirmwareUpdate", "update", spec);
        until(world, &fleet, || status(&fleet)["canaryNode"] == CANARY).await;
        script(world, &fleet).await;
    });
    assert_eq!(outcome.violation, None);
}

async fn assert_stops(fleet: &Fleet) {
    sleep(Duration::from_secs(300)).await;
    let messages: Vec<_> = fleet.events(CANARY).into_iter().map(|event| event.state_message).collect();
    assert_eq!((&status(fleet)["state"], fleet.events("node1").len()), (&json!("error"), 0), "{messages:#?}");
}

/// Has the card at `index` come back from the reboot with too few lanes, which fails the update.
async fn narrow_after_reboot(world: &World, fleet: &Fleet, index: usize) {
    let boot_id = || fleet.simulator(CANARY).inspect(|machine| machine.boot_id.clone());
    let first = boot_id();
    until(world, fleet, || boot_id() != first).await;
    fleet.inject(CANARY, CARDS[index], Injection::Narrow);
    until(world, fleet, || status(fleet)["state"] == "error").await;
}

#[test]
fn a_retry_checks_the_other_card_that_failed_after_the_reboot() {
    scene(async |world, fleet| {
        narrow_after_reboot(world, fleet, 1).await;
        retry(fleet);
        assert_stops(fleet).await;
    });
}

#[test]
fn a_retry_checks_a_card_whose_failure_was_dismissed() {
    scene(async |world, fleet| {
        narrow_after_reboot(world, fleet, 0).await;
        dismiss(fleet, &fleet.events(CANARY).pop().unwrap());
        sleep(Duration::from_secs(10)).await;
        let known: Vec<_> = fleet.events(CANARY).into_iter().map(|event| event.id).collect();
        retry(fleet);
        sleep(Duration::from_secs(30)).await;
        let is_new_attempt = |event: &RecoveryEvent| {
            event.device == Some(CARDS[0]) && !known.contains(&event.id) && !event.attempts.is_empty()
        };
        assert!(fleet.events(CANARY).iter().any(is_new_attempt), "{}", status(fleet));
    });
}

#[test]
fn a_flashed_card_that_fails_in_the_soak_counts_though_its_reboot_was_dismissed() {
    scene(async |world, fleet| {
        let is_flashing_last =
            |event: &RecoveryEvent| event.device == Some(CARDS[1]) && event.step == Some(Step::Flash);
        until(world, fleet, || fleet.events(CANARY).iter().any(is_flashing_last)).await;
        fleet.protect_pod(CANARY, true);
        let reboot =
            || fleet.events(CANARY).into_iter().find(|event| event.wanted_type() == Some(RecoveryType::Reboot));
        until(world, fleet, || reboot().is_some()).await;
        dismiss(fleet, &reboot().unwrap());
        sleep(Duration::from_secs(5)).await;
        fleet.protect_pod(CANARY, false);
        until(world, fleet, || status(fleet)["soakStartedAt"].is_string()).await;
        fleet.inject(CANARY, CARDS[0], Injection::Wedged);
        assert_stops(fleet).await;
    });
}

#[test]
fn a_canary_that_is_deleted_in_its_soak_has_failed_until_a_retry() {
    scene(async |world, fleet| {
        until(world, fleet, || status(fleet)["soakStartedAt"].is_string()).await;
        fleet.delete_node(CANARY);
        assert_stops(fleet).await;
        retry(fleet);
        until(world, fleet, || status(fleet)["state"] == "completed").await;
    });
}

#[test]
fn a_retry_leaves_alone_the_card_that_has_taken_an_unproven_ones_place() {
    scene(async |world, fleet| {
        narrow_after_reboot(world, fleet, 1).await;
        fleet.simulator(CANARY).change(|machine| {
            machine.update(CARDS[1], |card| card.serial = card.serial.map(|old| old + (1 << 32)));
        });
        fleet.cut_power(CANARY);
        sleep(Duration::from_secs(10)).await;
        let count = || fleet.events(CANARY).iter().filter(|event| event.device == Some(CARDS[1])).count();
        let before = count();
        retry(fleet);
        until(world, fleet, || status(fleet)["state"] == "completed").await;
        assert_eq!(count(), before);
    });
}

#[test]
fn a_retry_takes_over_a_failed_card_though_a_fault_was_reported_on_it() {
    scene(async |world, fleet| {
        narrow_after_reboot(world, fleet, 0).await;
        let failed = fleet.events(CANARY).pop().unwrap().id;
        let report = json!({ "action": "fault", "nodeName": CANARY, "device": CARDS[0], "reason": "wrong sums" });
        fleet.apply("RecoveryRequest", "report", report);
        sleep(Duration::from_secs(5)).await;
        retry(fleet);
        sleep(Duration::from_secs(30)).await;
        let events = fleet.events(CANARY);
        let is_superseded = |event: &RecoveryEvent| event.id == failed && event.state_reason == StateReason::Superseded;
        assert!(events.iter().any(is_superseded), "{}", status(fleet));
    });
}

#[test]
fn a_card_that_has_failed_its_update_can_be_reflashed_with_its_plans_firmware() {
    scene(async |world, fleet| {
        let firmware = json!({ "file": "gfx.bin", "source": { "volumeSource": { "name": "new" } } });
        fleet.edit("gpurecoveryplans", "plan", |plan| plan["spec"]["firmware"] = firmware);
        let healthy = fleet.simulator(CANARY).inspect(|machine| machine.functions.clone());
        narrow_after_reboot(world, fleet, 0).await;
        fleet.simulator(CANARY).change(|machine| {
            for (&address, before) in &healthy {
                machine.update(address, |function| function.link_width = before.link_width);
            }
        });
        let failed = fleet.events(CANARY).pop().unwrap();
        assert_eq!(failed.ordered_by(), Some("update"));
        // The update names the same file, and would keep it on the node.
        fleet.delete("gpufirmwareupdates", "update");
        sleep(Duration::from_secs(5)).await;
        let terms = json!({ "eventId": failed.id, "override": { "recoveryType": "reflash" } });
        fleet.apply("RecoveryApproval", "rescue", terms);
        let attempts = || fleet.events(CANARY).into_iter().flat_map(|event| event.attempts);
        let reflash = || attempts().find(|attempt| attempt.r#type == RecoveryType::Reflash && attempt.result.is_some());
        until(world, fleet, || reflash().is_some()).await;
        assert_eq!(reflash().unwrap().result, Some(AttemptResult::Succeeded), "{:?}", reflash());
    });
}

#[test]
fn a_flash_that_a_full_disk_withdraws_is_made_later() {
    scene(async |world, fleet| {
        let journal = || std::fs::read_to_string(world.path("node0/journal.json")).unwrap();
        until(world, fleet, || journal().contains(r#""repair":{"#)).await;
        fleet.fill_disk(CANARY, true);
        sleep(Duration::from_secs(10)).await;
        fleet.fill_disk(CANARY, false);
        until(world, fleet, || status(fleet)["state"] == "completed").await;
        let mut attempts = fleet.events(CANARY).into_iter().flat_map(|event| event.attempts);
        assert!(attempts.any(|attempt| attempt.result == Some(AttemptResult::Withdrawn)));
    });
}

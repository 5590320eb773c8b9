//! A journal that fails at the worst moment of a repair.

use std::{sync::Arc, time::Duration};

use defib_agent::simulator::Injection;
use defib_common::resources::{EventState, RecoveryEvent, StateReason, Step};
use defib_simulation::{CARDS, Fleet, Settings, World, play, settle};
use serde_json::json;
use tokio::time::sleep;

const NODE: &str = "node0";

/// Returns as soon as the repair has switched the card's slot off.
async fn begin_power_cycle(world: &Arc<World>) -> Fleet {
    let fleet = Fleet::start(world, 1, 1, json!({}));
    sleep(Duration::from_secs(1)).await;
    fleet.inject(NODE, CARDS[0], Injection::Vanished);
    sleep(Duration::from_secs(5)).await;
    fleet.apply("RecoveryApproval", "once", json!({ "eventId": fleet.events(NODE)[0].id }));
    for _ in 0..10_000 {
        if fleet.simulator(NODE).inspect(|machine| machine.slots.iter().any(|slot| !slot.enabled)) {
            return fleet;
        }
        sleep(Duration::from_millis(1)).await;
    }
    panic!("no slot was switched off");
}

#[test]
fn a_slot_gets_its_power_back_though_the_last_save_is_lost() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = begin_power_cycle(world).await;
        fleet.lose_last_save(NODE);
        settle(&fleet).await;
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn an_event_whose_result_waits_for_a_full_disk_cannot_be_dismissed() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = begin_power_cycle(world).await;
        fleet.fill_disk(NODE, true);
        sleep(Duration::from_secs(60)).await;
        let event = fleet.events(NODE).remove(0);
        assert_eq!(event.state_reason, StateReason::JournalUnwritable);
        fleet.apply("RecoveryRequest", "dismiss", json!({ "action": "dismiss", "eventId": event.id }));
        sleep(Duration::from_secs(10)).await;
        fleet.fill_disk(NODE, false);
        settle(&fleet).await;
        assert_eq!(fleet.events(NODE)[0].state, EventState::Succeeded);
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_failure_waits_for_a_disk_that_filled_after_the_last_checkpoint() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({ "timeouts": { "resetSeconds": 30 } }));
        sleep(Duration::from_secs(1)).await;
        fleet.inject(NODE, CARDS[1], Injection::AllOnes);
        sleep(Duration::from_secs(20)).await;
        let event = || fleet.events(NODE).remove(0);
        fleet.apply(
            "RecoveryApproval",
            "once",
            json!({ "eventId": event().id, "override": { "recoveryType": "sbr" } }),
        );
        sleep(Duration::from_secs(15)).await;
        assert_eq!(event().state_message, "waiting for the card to answer");
        fleet.fill_disk(NODE, true);
        sleep(Duration::from_secs(60)).await;
        assert!(event().running_attempt().is_some(), "{:?}", event());
        fleet.kill(NODE);
        fleet.fill_disk(NODE, false);
        settle(&fleet).await;
        assert!(event().final_failure().is_some(), "{:?}", event());
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_reboot_that_failed_and_stopped_its_update_can_be_approved_again() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        let files = json!([{ "type": "GFX", "filename": "gfx.bin" }]);
        let content = json!({ "source": { "volumeSource": { "name": "new" } }, "files": files });
        let spec =
            json!({ "pciDeviceID": "0xe20b", "updateMethod": "direct", "content": content, "activation": "reboot" });
        fleet.apply("GPUFirmwareUpdate", "update", spec);
        let is_rebooting = |event: &RecoveryEvent| event.step == Some(Step::Reboot);
        let id = loop {
            assert!(world.elapsed() < Duration::from_secs(600), "no reboot began: {:?}", fleet.events(NODE));
            if let Some(event) = fleet.events(NODE).into_iter().find(is_rebooting) {
                break event.id;
            }
            sleep(Duration::from_millis(1)).await;
        };
        fleet.truncate_journal(NODE);
        sleep(Duration::from_secs(120)).await;
        let event = || fleet.events(NODE).into_iter().find(|event| event.id == id).unwrap();
        assert_eq!(event().state, EventState::Failed);
        assert_eq!(fleet.object("gpufirmwareupdates", "update")["status"]["state"], "error");

        fleet.apply("RecoveryApproval", "again", json!({ "eventId": id }));
        settle(&fleet).await;
        assert_eq!(event().attempts.last().unwrap().approval_id, "again");
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_repair_that_has_ended_is_not_taken_up_again_when_the_last_save_is_lost() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = begin_power_cycle(world).await;
        while fleet.events(NODE)[0].state != EventState::Succeeded {
            assert!(world.elapsed() < Duration::from_secs(600), "the repair did not succeed");
            sleep(Duration::from_millis(1)).await;
        }
        fleet.lose_last_save(NODE);
        settle(&fleet).await;
        assert_eq!(fleet.events(NODE)[0].state, EventState::Succeeded);
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_card_that_dies_in_silence_while_its_result_waits_for_a_full_disk_has_not_succeeded() {
    for fault in [Injection::AllOnes, Injection::Vanished] {
        let outcome = play(Settings::default(), async |world| {
            let fleet = begin_power_cycle(world).await;
            fleet.fill_disk(NODE, true);
            sleep(Duration::from_secs(60)).await;
            fleet.inject(NODE, CARDS[0], fault);
            sleep(Duration::from_secs(10)).await;
            fleet.fill_disk(NODE, false);
            settle(&fleet).await;
            assert_ne!(fleet.events(NODE)[0].state, EventState::Succeeded);
        });
        assert_eq!(outcome.violation, None);
    }
}

#[test]
fn a_requested_repair_binds_the_driver_of_a_card_that_no_journal_remembers_with_one() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.simulator(NODE).change(|machine| machine.unbind(CARDS[1]));
        sleep(Duration::from_secs(1)).await;
        fleet.apply("RecoveryRequest", "revive", json!({ "action": "repair", "nodeName": NODE, "device": CARDS[1] }));
        sleep(Duration::from_secs(1)).await;
        fleet.apply("RecoveryApproval", "once", json!({ "eventId": fleet.events(NODE)[0].id }));
        settle(&fleet).await;
        assert_eq!(fleet.events(NODE)[0].state, EventState::Succeeded);
        assert!(fleet.simulator(NODE).inspect(|machine| machine.functions[&CARDS[1]].driver.is_some()));
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn firmware_counts_as_partly_flashed_if_the_save_that_began_its_flash_is_lost() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.simulator(NODE).change(|machine| machine.tools.hangs = true);
        let files = json!([{ "type": "GFX", "filename": "gfx.bin" }]);
        let content = json!({ "source": { "volumeSource": { "name": "new" } }, "files": files });
        fleet.apply("GPUFirmwareUpdate", "update", json!({ "pciDeviceID": "0xe20b", "content": content }));
        while !fleet.events(NODE).iter().any(|event| event.state_message.starts_with("flashing")) {
            assert!(world.elapsed() < Duration::from_secs(600), "no flash began: {:?}", fleet.events(NODE));
            sleep(Duration::from_millis(1)).await;
        }
        fleet.lose_last_save(NODE);
        fleet.simulator(NODE).change(|machine| machine.finish_job());
        sleep(Duration::from_secs(60)).await;
        let journal = std::fs::read_to_string(world.path("node0/journal.json")).unwrap();
        assert!(journal.replace([' ', '\n'], "").contains(r#""torn":["GFX"]"#), "{:?}", fleet.events(NODE));
    });
    assert_eq!(outcome.violation, None);
}

//! Driver upgrades that meet other trouble at the worst moment.

use std::time::Duration;

use defib_agent::simulator::Injection;
use defib_common::resources::{EventState, RecoveryEvent, StateReason};
use defib_simulation::{CARDS, Fleet, Settings, play, settle};
use serde_json::json;
use tokio::time::sleep;

const NODE: &str = "node0";

fn last_upgrade(fleet: &Fleet) -> RecoveryEvent {
    fleet.events(NODE).into_iter().rfind(|event| event.device.is_none()).unwrap()
}

#[track_caller]
fn assert_upgrade_has_failed(fleet: &Fleet) {
    let upgrade = last_upgrade(fleet);
    assert_eq!(upgrade.state, EventState::Failed, "{}", upgrade.state_message);
}

#[track_caller]
fn assert_both_cards_have_proven_the_driver(fleet: &Fleet) {
    let message = last_upgrade(fleet).state_message;
    assert!(message.contains("2 devices are bound"), "{message}");
}

#[test]
fn a_node_that_has_failed_without_a_turn_asks_for_a_retry_when_it_is_approved() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.run_driver();
        fleet.order_upgrade();
        settle(&fleet).await;
        fleet.protect_pod(NODE, true);
        fleet.release_driver("second");
        settle(&fleet).await;
        let event = || fleet.events(NODE).pop().unwrap();
        assert!(event().final_failure().is_some() && !event().unproven, "{:?}", event());
        // So it is when the rollout stops just as the node begins, and the node fails before it is seen at work.
        fleet.edit("driverupgrades", "upgrade", |upgrade| upgrade["status"]["turns"] = json!({}));
        fleet.protect_pod(NODE, false);
        sleep(Duration::from_secs(5)).await;
        fleet.apply("RecoveryApproval", "again", json!({ "eventId": event().id }));
        settle(&fleet).await;
        assert!(event().state_message.contains("`defib rollout retry upgrade`"), "{:?}", event());
        fleet.edit("driverupgrades", "upgrade", |upgrade| upgrade["spec"]["retry"] = 1.into());
        settle(&fleet).await;
        assert_eq!(event().state, EventState::Succeeded, "{:?}", event());
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn an_upgrade_follows_a_daemon_set_whose_generation_repeats_after_a_restore_of_etcd() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.run_driver();
        fleet.order_upgrade();
        settle(&fleet).await;
        let restore = fleet.back_up();
        fleet.protect_pod(NODE, true);
        fleet.release_driver("forgotten");
        sleep(Duration::from_secs(5)).await;
        let status = || fleet.object("driverupgrades", "upgrade")["status"].take();
        let forgotten = status();
        restore();
        fleet.release_driver("newest");
        settle(&fleet).await;
        assert_ne!(status()["revision"], forgotten["revision"]);
        assert_eq!(status()["state"], "completed");
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_failed_upgrade_does_not_heal_while_a_driver_is_recovering_a_card() {
    let outcome = play(Settings::default(), async |world| {
        let plan = json!({ "timeouts": { "settleSeconds": 1, "recoverySeconds": 1200 } });
        let fleet = Fleet::start(world, 1, 1, plan);
        fleet.run_driver();
        fleet.order_upgrade();
        settle(&fleet).await;
        fleet.release_driver("bad");
        settle(&fleet).await;
        assert_upgrade_has_failed(&fleet);
        fleet.simulator(NODE).change(|machine| {
            CARDS.into_iter().for_each(|card| machine.probe(card));
            machine.set_vfs(CARDS[0], 2).unwrap();
            machine.dev_err(CARDS[0], "[drm] GT0: reset started");
        });
        sleep(Duration::from_secs(600)).await;
        assert_upgrade_has_failed(&fleet);
        fleet.simulator(NODE).change(|machine| machine.dev_err(CARDS[0], "[drm] GT0: reset done"));
        sleep(Duration::from_secs(60)).await;
        assert_eq!(last_upgrade(&fleet).state_reason, StateReason::Recovered, "{}", last_upgrade(&fleet).state_message);
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_bad_driver_does_not_pass_on_a_node_whose_cards_had_lost_their_driver_before() {
    for has_agent_seen_them_bound in [true, false] {
        let outcome = play(Settings::default(), async |world| {
            let fleet = Fleet::start(world, 1, 1, json!({}));
            fleet.run_driver();
            if has_agent_seen_them_bound {
                sleep(Duration::from_secs(10)).await;
            }
            fleet.inject(NODE, CARDS[0], Injection::DriverBroken);
            sleep(Duration::from_secs(10)).await;
            fleet.release_driver("bad");
            fleet.order_upgrade();
            sleep(Duration::from_mins(10)).await;
            assert_upgrade_has_failed(&fleet);

            fleet.release_driver("good");
            settle(&fleet).await;
            assert_both_cards_have_proven_the_driver(&fleet);
        });
        assert_eq!(outcome.violation, None);
    }
}

/// Runs the script once a bad driver has failed on a node with a wedged card, and that card has been repaired.
fn with_card_repaired_after_a_failed_upgrade(script: impl AsyncFnOnce(&Fleet)) {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.run_driver();
        fleet.order_upgrade();
        settle(&fleet).await;
        fleet.inject(NODE, CARDS[1], Injection::Wedged);
        sleep(Duration::from_secs(10)).await;
        fleet.release_driver("bad");
        sleep(Duration::from_mins(5)).await;
        assert_upgrade_has_failed(&fleet);

        let fault = || fleet.events(NODE).into_iter().find(|event| event.device == Some(CARDS[1])).unwrap();
        fleet.apply("RecoveryApproval", "once", json!({ "eventId": fault().id }));
        sleep(Duration::from_mins(5)).await;
        assert_eq!(fault().state, EventState::Succeeded, "{}", fault().state_message);
        script(&fleet).await;
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_card_that_is_repaired_between_two_attempts_must_prove_the_driver_too() {
    with_card_repaired_after_a_failed_upgrade(async |fleet| {
        fleet.release_driver("good");
        settle(fleet).await;
        assert_both_cards_have_proven_the_driver(fleet);
    });
}

#[test]
fn a_failed_upgrade_does_not_heal_by_itself_once_one_of_its_cards_has_been_repaired() {
    with_card_repaired_after_a_failed_upgrade(async |fleet| {
        fleet.simulator(NODE).change(|machine| {
            CARDS.into_iter().for_each(|card| machine.probe(card));
            machine.set_vfs(CARDS[0], 2).unwrap();
        });
        sleep(Duration::from_mins(10)).await;
        assert_upgrade_has_failed(fleet);
        fleet.edit("driverupgrades", "upgrade", |upgrade| upgrade["spec"]["retry"] = 1.into());
        settle(fleet).await;
        assert_both_cards_have_proven_the_driver(fleet);
    });
}

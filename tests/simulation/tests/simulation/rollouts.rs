//! Firmware updates and DPU sets that meet other trouble at the worst moment.

use std::time::Duration;

use defib_agent::simulator::Injection;
use defib_common::resources::{EventState, RecoveryEvent, Step};
use defib_simulation::{CARDS, Fleet, Settings, World, play, settle};
use serde_json::json;
use tokio::time::sleep;

const NODE: &str = "node0";

#[test]
fn an_update_fails_a_node_whose_cards_cannot_be_read_after_their_flash() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        let files = json!([{ "type": "GFX", "filename": "gfx.bin" }]);
        let content = json!({ "source": { "volumeSource": { "name": "new" } }, "files": files });
        fleet.apply("GPUFirmwareUpdate", "update", json!({ "pciDeviceID": "0xe20b", "content": content }));
        let status = || fleet.object("gpufirmwareupdates", "update")["status"].take();
        while status()["soakStartedAt"].is_null() {
            assert!(world.elapsed() < Duration::from_secs(600), "no soak began: {}", status());
            sleep(Duration::from_secs(1)).await;
        }
        fleet.inject(NODE, CARDS[0], Injection::DriverBroken);
        fleet.cut_power(NODE);
        fleet.simulator(NODE).change(|machine| machine.tools.xpu_smi = None);
        sleep(Duration::from_mins(32)).await;
        assert_eq!(status()["state"], "error", "{}", status());
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_set_that_stops_just_as_a_node_begins_leaves_that_nodes_cards_their_token() {
    let mut installs = 0;
    for seed in 0..5 {
        let outcome = play(Settings { seed, ..Settings::default() }, async |world| {
            let fleet = Fleet::start(world, 1, 1, json!({}));
            fleet.plug_dpus();
            fleet.run_dpu_cluster();
            fleet.order_dpus("first");
            while fleet.object("noderecoveries", NODE)["spec"]["decisions"][0]["verdict"] != "grant" {
                assert!(world.elapsed() < Duration::from_secs(600), "nothing was granted");
                sleep(Duration::from_millis(1)).await;
            }
            fleet.edit("dpusets", "set", |set| set["spec"]["suspend"] = true.into());
            sleep(Duration::from_secs(30)).await;
            installs += fleet.count_of("attempts by dpu-install");
            fleet.edit("dpusets", "set", |set| set["spec"]["suspend"] = false.into());
            settle(&fleet).await;
            let event = fleet.events(NODE).pop().unwrap();
            assert_eq!(event.state, EventState::Succeeded, "seed {seed}: {}", event.state_message);
        });
        assert_eq!(outcome.violation, None);
    }
    assert!(installs > 0, "no claim came before the withdrawal");
}

#[test]
fn a_system_that_joins_just_before_it_is_erased_does_not_stand_for_the_next_one() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.plug_dpus();
        fleet.run_dpu_cluster();
        fleet.order_dpus("first");
        settle(&fleet).await;
        fleet.protect_pod(NODE, true);
        fleet.order_dpus("second");
        sleep(Duration::from_secs(3)).await;
        assert_eq!(fleet.events(NODE).pop().unwrap().state, EventState::Draining);
        for card in ["node0-0000-40-00", "node0-0000-50-00"] {
            fleet.edit("dpu-cluster/nodes", card, |node| node["status"]["nodeInfo"]["bootID"] = "rebooted".into());
        }
        fleet.protect_pod(NODE, false);
        settle(&fleet).await;
        assert_eq!(fleet.events(NODE).pop().unwrap().state, EventState::Succeeded);
    });
    assert_eq!(outcome.violation, None);
}

async fn until_step(world: &World, fleet: &Fleet, steps: &[Step]) {
    let event = || fleet.events(NODE).pop();
    while !event().and_then(|event| event.step).is_some_and(|step| steps.contains(&step)) {
        assert!(world.elapsed() < Duration::from_secs(900), "{:?}", event());
        sleep(Duration::from_millis(1)).await;
    }
}

/// Installs the cards twice. The reconciler is away from the start of the second install until `script` has run, and the
/// old systems reboot just before they are erased.
fn install_unwatched(script: impl AsyncFnOnce(&World, &Fleet)) {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.plug_dpus();
        fleet.run_dpu_cluster();
        fleet.order_dpus("first");
        settle(&fleet).await;
        fleet.simulator(NODE).change(|machine| machine.tools.hangs = true);
        fleet.order_dpus("second");
        fleet.edit("dpusets", "set", |set| set["spec"]["dpuTemplate"]["spec"]["timeoutSeconds"] = 1800.into());
        until_step(world, &fleet, &[Step::Flash]).await;
        sleep(Duration::from_secs(5)).await;
        fleet.cut_off(&["leader0"]);
        for card in ["node0-0000-40-00", "node0-0000-50-00"] {
            fleet.edit("dpu-cluster/nodes", card, |node| node["status"]["nodeInfo"]["bootID"] = "rebooted".into());
        }
        fleet.simulator(NODE).change(|machine| machine.finish_job());
        script(world, &fleet).await;
        settle(&fleet).await;
        let event = fleet.events(NODE).pop().unwrap();
        assert_eq!((event.state, event.attempts.len()), (EventState::Succeeded, 1), "{}", event.state_message);
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn an_erased_systems_node_does_not_count_though_no_reconciler_saw_its_last_boot() {
    install_unwatched(async |world, fleet| {
        let set_route = |is_bridged| {
            fleet.simulator(NODE).change(|machine| machine.dpus.iter_mut().for_each(|dpu| dpu.is_bridged = is_bridged));
        };
        until_step(world, fleet, &[Step::Verify, Step::Join]).await;
        set_route(false);
        until_step(world, fleet, &[Step::Join]).await;
        fleet.cut_off(&[]);
        sleep(Duration::from_secs(120)).await;
        assert_eq!(fleet.events(NODE).pop().unwrap().step, Some(Step::Join));
        set_route(true);
    });
}

#[test]
fn a_card_that_joined_while_no_reconciler_ran_counts_from_its_next_heartbeat() {
    install_unwatched(async |world, fleet| {
        until_step(world, fleet, &[Step::Join]).await;
        sleep(Duration::from_secs(30)).await;
        assert_eq!(fleet.count_of("DPUs joined"), 4);
        fleet.cut_off(&[]);
    });
}

#[test]
fn a_join_counts_at_once_though_the_cards_cluster_was_out_of_reach_meanwhile() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({ "timeouts": { "settleSeconds": 90 } }));
        fleet.plug_dpus();
        fleet.run_dpu_cluster();
        fleet.order_dpus("first");
        until_step(world, &fleet, &[Step::Verify]).await;
        sleep(Duration::from_secs(10)).await;
        assert_eq!(fleet.count_of("DPUs joined"), 2);
        fleet.edit("dpuclusters", "dpus", |cluster| cluster["spec"]["kubeconfig"] = "absent".into());
        sleep(Duration::from_secs(40)).await;
        assert_ne!(fleet.object("dpuclusters", "dpus")["status"]["phase"], "Ready");
        fleet.edit("dpuclusters", "dpus", |cluster| cluster["spec"]["kubeconfig"] = "dpus".into());
        sleep(Duration::from_secs(60)).await;
        let event = fleet.events(NODE).pop().unwrap();
        assert_eq!(event.state, EventState::Succeeded, "{}", event.state_message);
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_card_whose_install_a_damaged_journal_cut_short_does_not_count_as_having_its_old_system() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.plug_dpus();
        fleet.order_dpus("first");
        settle(&fleet).await;
        fleet.order_dpus("second");
        let is_installing = |event: &RecoveryEvent| event.state_message.starts_with("installing");
        while !fleet.events(NODE).iter().any(is_installing) {
            assert!(world.elapsed() < Duration::from_secs(600), "no install began: {:?}", fleet.events(NODE));
            sleep(Duration::from_millis(1)).await;
        }
        let cards = || fleet.object("noderecoveries", NODE)["status"]["assignments"][0]["dpus"].take();
        assert!(cards()[0]["installed"].is_null(), "a card that is being erased has no system: {}", cards());
        fleet.lose_last_save(NODE);
        sleep(Duration::from_secs(10)).await;
        fleet.order_dpus("first");
        settle(&fleet).await;
        let cards = cards();
        assert_eq!([&cards[0]["due"], &cards[1]["due"]], [true, false], "{cards}");
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_card_that_another_set_has_overwritten_is_installed_again_by_the_event_that_had_installed_it() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.plug_dpus();
        let last_card = "0000:50:00.0".parse().unwrap();
        fleet.simulator(NODE).inject(last_card, Injection::InstallFails).unwrap();
        fleet.order_dpus("first");
        settle(&fleet).await;
        let failed = fleet.events(NODE).pop().unwrap();
        assert_eq!(failed.state, EventState::Failed);

        fleet.simulator(NODE).inject(last_card, Injection::InstallWorks).unwrap();
        let mut other = fleet.object("dpusets", "set")["spec"].take();
        other["dpuTemplate"]["spec"]["dpuFlavor"] = "other".into();
        fleet.apply("DPUFlavor", "other", json!({ "bfcfgParameters": ["NAME=other"] }));
        fleet.apply("DPUSet", "other", other);
        sleep(Duration::from_secs(300)).await;
        assert_eq!(fleet.object("dpusets", "other")["status"]["state"], "completed");
        fleet.delete("dpusets", "other");
        sleep(Duration::from_secs(10)).await;

        fleet.apply("RecoveryApproval", "again", json!({ "eventId": failed.id }));
        let first_push = loop {
            assert!(world.elapsed() < Duration::from_secs(900), "no install began: {:?}", fleet.events(NODE));
            let running = fleet.events(NODE).into_iter().filter(|event| event.state == EventState::InProgress);
            let mut messages = running.map(|event| event.state_message);
            if let Some(message) = messages.find(|message| message.starts_with("installing")) {
                break message;
            }
            sleep(Duration::from_millis(1)).await;
        };
        assert!(first_push.contains("0000:40:00.0"), "{first_push}");
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn two_leaders_that_undo_each_others_turns_install_each_node_once_and_then_agree() {
    let outcome = play(Settings::default(), async |world| {
        let mut fleet = Fleet::start(world, 2, 1, json!({}));
        fleet.plug_dpus();
        fleet.run_dpu_cluster();
        fleet.lead("leader1");
        sleep(Duration::from_secs(1)).await;
        fleet.silence_watch("leader1", "dpusets");
        // The silence lasts 123 s. The set comes near its end, because each second of disagreement is 500 writes.
        sleep(Duration::from_secs(122)).await;
        fleet.order_dpus("first");
        let writes_in = async |seconds| {
            let before = fleet.count_of("API writes");
            sleep(Duration::from_secs(seconds)).await;
            fleet.count_of("API writes") - before
        };
        assert!(writes_in(2).await > 500, "the leaders never disagreed");
        settle(&fleet).await;
        assert_eq!(writes_in(60).await, 0);
        assert_eq!(fleet.count_of("attempts by dpu-install"), 2);
        for node in &fleet.nodes {
            assert_eq!(fleet.events(node).pop().unwrap().state, EventState::Succeeded);
        }
    });
    assert_eq!(outcome.violation, None);
}

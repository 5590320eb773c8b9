//! Time in which defib itself could not act fails no attempt.

use std::time::Duration;

use defib_agent::simulator::Injection;
use defib_common::resources::{AttemptResult, EventState};
use defib_simulation::{CARDS, Fleet, Settings, play, settle};
use serde_json::json;
use tokio::time::sleep;

const NODE: &str = "node0";

#[test]
fn an_outage_in_the_middle_of_a_drain_costs_no_approval_however_long_it_is() {
    for away in [&["leader0", NODE][..], &["leader0"], &[NODE]] {
        for seconds in [35, 90, 600] {
            let outcome = play(Settings::default(), async |world| {
                let fleet = Fleet::start(world, 1, 1, json!({ "drain": { "timeoutSeconds": 40 } }));
                fleet.protect_pod(NODE, true);
                sleep(Duration::from_secs(1)).await;
                fleet.inject(NODE, CARDS[0], Injection::Wedged);
                sleep(Duration::from_secs(5)).await;
                fleet.apply("RecoveryApproval", "once", json!({ "eventId": fleet.events(NODE)[0].id }));
                sleep(Duration::from_secs(10)).await;
                assert_eq!(fleet.events(NODE)[0].state, EventState::Draining);

                fleet.cut_off(away);
                fleet.protect_pod(NODE, false);
                sleep(Duration::from_secs(seconds)).await;
                fleet.cut_off(&[]);
                settle(&fleet).await;
                let event = fleet.events(NODE).remove(0);
                let has_failed = event.attempts.iter().any(|attempt| attempt.result == Some(AttemptResult::Failed));
                assert!(event.state == EventState::Succeeded && !has_failed, "{away:?} for {seconds} s: {event:#?}");
            });
            assert_eq!(outcome.violation, None, "{away:?} for {seconds} s");
        }
    }
}

#[test]
fn a_device_taint_rule_whose_creation_lands_after_the_repair_is_deleted() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.run_dra_driver("v1");
        sleep(Duration::from_secs(1)).await;
        let node = fleet.object("nodes", "node0");
        let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": "node0", "uid": node["metadata"]["uid"] });
        let selector = json!({ "pool": "node0", "device": CARDS[0] });
        fleet.apply("DeviceTaintRule", "defib-late", json!({ "deviceSelector": selector }));
        fleet.edit("devicetaintrules", "defib-late", |rule| {
            rule["metadata"]["labels"] = json!({ "app.kubernetes.io/managed-by": "defib" });
            rule["metadata"]["ownerReferences"] = json!([owner]);
        });
        assert!(!fleet.object("devicetaintrules", "defib-late").is_null());
        settle(&fleet).await;
        assert!(fleet.object("devicetaintrules", "defib-late").is_null());
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_node_recovery_that_is_deleted_between_its_agents_read_and_list_is_made_again_at_once() {
    // The agent reads the object when its watch breaks, and again just before it lists.
    for reads in [1, 2] {
        let outcome = play(Settings::default(), async |world| {
            let fleet = Fleet::start(world, 1, 1, json!({}));
            sleep(Duration::from_secs(10)).await;
            let count = || fleet.count_of("agents' reads of their own object");
            let before = count();
            let restore = fleet.back_up();
            restore();
            while count() < before + reads {
                assert!(world.elapsed() < Duration::from_secs(60), "read {reads} was never made");
                sleep(Duration::from_millis(1)).await;
            }
            fleet.delete("noderecoveries", NODE);
            sleep(Duration::from_secs(10)).await;
            assert!(fleet.object("noderecoveries", NODE)["status"].is_object(), "deleted after read {reads}");
        });
        assert_eq!(outcome.violation, None);
    }
}

#[test]
fn the_budget_holds_though_the_ledger_is_deleted_while_a_grant_is_on_its_way() {
    for seed in 0..20 {
        let outcome = play(Settings { seed, ..Settings::default() }, async |world| {
            let fleet = Fleet::start(world, 3, 1, json!({ "maxUnavailable": "100%", "maxFaulty": "100%" }));
            sleep(Duration::from_secs(1)).await;
            fleet.nodes.iter().for_each(|node| fleet.inject(node, CARDS[0], Injection::Wedged));
            sleep(Duration::from_secs(5)).await;
            fleet.slow_down("leader0", Duration::from_millis(500));
            fleet.apply("RecoveryApproval", "always", json!({ "selector": {}, "persistent": true }));
            // The first write is for a drain, and the second for its grant.
            let ledger = || fleet.object("configmaps", "defib-ledger");
            for _ in 0..2 {
                let before = ledger();
                while ledger() == before {
                    assert!(world.elapsed() < Duration::from_secs(60), "the ledger was never written");
                    sleep(Duration::from_millis(1)).await;
                }
            }
            fleet.delete("configmaps", "defib-ledger");
            settle(&fleet).await;
            assert!(fleet.nodes.iter().all(|node| fleet.events(node)[0].state == EventState::Succeeded));
        });
        assert_eq!(outcome.violation, None, "seed {seed}");
    }
}

#[test]
fn no_grant_rests_on_a_cached_fence_that_a_restore_of_etcd_has_undone() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({ "quarantine": false }));
        sleep(Duration::from_secs(1)).await;
        fleet.inject(NODE, CARDS[0], Injection::Wedged);
        sleep(Duration::from_secs(5)).await;
        fleet.cut_off(&[NODE]);
        fleet.slow_down("leader0", Duration::from_millis(50));
        fleet.apply("RecoveryApproval", "once", json!({ "eventId": fleet.events(NODE)[0].id }));
        let verdict = || fleet.object("noderecoveries", NODE)["spec"]["decisions"][0]["verdict"].take();
        let is_tainted = || fleet.object("nodes", NODE)["spec"]["taints"].to_string().contains("defib.dev/recovery");
        let await_verdict = async |wanted: &str| {
            while verdict() != wanted {
                assert!(world.elapsed() < Duration::from_secs(60), "the verdict is {}", verdict());
                sleep(Duration::from_millis(1)).await;
            }
        };
        await_verdict("drain").await;
        assert!(!is_tainted());
        let restore = fleet.back_up();
        await_verdict("grant").await;
        fleet.silence_watch("leader0", "nodes");
        sleep(Duration::from_secs(1)).await;
        restore();
        while !is_tainted() {
            assert_eq!(verdict(), "drain");
            assert!(world.elapsed() < Duration::from_secs(60), "the fence was not put back");
            sleep(Duration::from_millis(1)).await;
        }
        fleet.cut_off(&[]);
        settle(&fleet).await;
        assert_eq!(fleet.events(NODE)[0].state, EventState::Succeeded);
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_quarantine_that_a_late_answer_hides_after_a_restore_of_etcd_is_back_at_the_next_heartbeat() {
    let mut hidden = 0;
    for seed in 0..20 {
        let outcome = play(Settings { seed, ..Settings::default() }, async |world| {
            let fleet = Fleet::start(world, 1, 1, json!({}));
            sleep(Duration::from_secs(1)).await;
            let restore = fleet.back_up();
            fleet.slow_down("leader0", Duration::from_secs(8));
            fleet.inject(NODE, CARDS[0], Injection::Wedged);
            // The condition is the last write to the Node, so no later one finds that the cache is wrong.
            while !fleet.object("nodes", NODE)["status"].to_string().contains("DeviceFaulty") {
                assert!(world.elapsed() < Duration::from_secs(120), "the fault was never published");
                sleep(Duration::from_millis(1)).await;
            }
            restore();
            fleet.slow_down("leader0", Duration::ZERO);
            sleep(Duration::from_secs(60)).await;
            let is_tainted = || fleet.object("nodes", NODE)["spec"]["taints"].to_string().contains("defib.dev/");
            if !is_tainted() {
                hidden += 1;
            }
            fleet.send_heartbeat(NODE);
            sleep(Duration::from_secs(1)).await;
            assert!(is_tainted(), "seed {seed}");
        });
        assert_eq!(outcome.violation, None, "seed {seed}");
    }
    assert!(hidden > 0, "no answer came late enough, or safety.md's limit no longer holds");
}

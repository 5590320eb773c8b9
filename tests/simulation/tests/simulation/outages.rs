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
fn a_node_recovery_that_is_deleted_while_its_agent_starts_is_made_again_at_once() {
    // The deletion has to land between the agent's first read and its first list, which are milliseconds apart.
    for (seed, delay) in (0..3).flat_map(|seed| (0..24).map(move |delay| (seed, delay))) {
        let outcome = play(Settings { seed, ..Settings::default() }, async |world| {
            let fleet = Fleet::start(world, 1, 1, json!({}));
            sleep(Duration::from_secs(10)).await;
            fleet.restart_agent(NODE);
            sleep(Duration::from_millis(delay)).await;
            fleet.delete("noderecoveries", NODE);
            sleep(Duration::from_secs(10)).await;
            let status = fleet.object("noderecoveries", NODE)["status"].take();
            assert!(status.is_object(), "seed {seed}, deleted after {delay} ms");
        });
        assert_eq!(outcome.violation, None);
    }
}

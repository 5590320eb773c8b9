//! A driver's own recovery that never ends, on a GPU that another's repair takes down with it.

use std::{sync::Arc, time::Duration};

use defib_agent::simulator::{Injection, Platform, Simulator};
use defib_common::resources::{EventState, Step};
use defib_simulation::{Fleet, Settings, World, play, settle};
use serde_json::json;
use tokio::time::sleep;

const NODE: &str = "node0";

/// Two GPUs in one hive, whose resets are approved.
async fn start(world: &Arc<World>) -> Fleet {
    let plan = json!({
        "approvals": [{ "selector": {}, "persistent": true }], "timeouts": { "settleSeconds": 10 },
        "pause": { "services": ["amd-metrics-exporter"] },
    });
    let fleet = Fleet::of_hosts(world, vec![Simulator::small(Platform::Amd)], 1, plan);
    sleep(Duration::from_secs(1)).await;
    fleet
}

#[test]
fn a_recovery_that_hangs_while_the_repair_is_being_proven_fails_the_repair() {
    for hanging in [0, 1] {
        let outcome = play(Settings::default(), async |world| {
            let fleet = start(world).await;
            let cards = fleet.cards(NODE);
            fleet.inject(NODE, cards[0], Injection::AmdgpuResetFails);
            while !fleet.events(NODE).iter().any(|event| event.step == Some(Step::Verify)) {
                assert!(world.elapsed() < Duration::from_secs(60), "no verification began");
                sleep(Duration::from_millis(100)).await;
            }
            fleet.inject(NODE, cards[hanging], Injection::AmdgpuResetHangs);
            settle(&fleet).await;
            assert_ne!(fleet.events(NODE)[0].state, EventState::Succeeded);
        });
        assert_eq!(outcome.violation, None);
    }
}

#[test]
fn a_peers_recovery_that_hangs_gets_its_event_though_a_repair_has_failed_meanwhile() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = start(world).await;
        let cards = fleet.cards(NODE);
        fleet.inject(NODE, cards[1], Injection::AmdgpuResetHangs);
        sleep(Duration::from_secs(5)).await;
        fleet.inject(NODE, cards[0], Injection::AmdgpuResetFails);
        settle(&fleet).await;
        assert!(fleet.events(NODE).iter().any(|event| event.device == Some(cards[1])));
    });
    assert_eq!(outcome.violation, None);
}

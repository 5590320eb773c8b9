//! A driver's own recovery that fails or never ends, on a GPU that a repair has taken down.

use std::{sync::Arc, time::Duration};

use defib_agent::simulator::{Injection, Platform, Simulator};
use defib_common::resources::{AttemptResult, StateReason, Step};
use defib_simulation::{Fleet, Settings, World, play, settle};
use serde_json::json;
use tokio::time::sleep;

const NODE: &str = "node0";

/// Two GPUs in one hive, whose repairs of this type are approved.
async fn start(world: &Arc<World>, repair: &str) -> Fleet {
    let plan = json!({
        "approvals": [{ "selector": {}, "persistent": true, "override": { "recoveryType": repair } }],
        "timeouts": { "settleSeconds": 10 }, "pause": { "services": ["amd-metrics-exporter"] },
        "tests": { "afterRepair": ["long"] },
    });
    let fleet = Fleet::of_hosts(world, vec![Simulator::small(Platform::Amd)], 1, plan);
    sleep(Duration::from_secs(1)).await;
    fleet
}

/// Repairs the first GPU, and during `step` has the driver begin a recovery of the GPU at `index`.
fn hang_during(repair: &str, step: Step, index: usize) {
    let outcome = play(Settings::default(), async |world| {
        let fleet = start(world, repair).await;
        let cards = fleet.cards(NODE);
        fleet.inject(NODE, cards[0], Injection::AmdgpuResetFails);
        while !fleet.events(NODE).iter().any(|event| event.step == Some(step)) {
            assert!(world.elapsed() < Duration::from_secs(60), "{step:?} never began: {:?}", fleet.events(NODE));
            sleep(Duration::from_millis(100)).await;
        }
        fleet.inject(NODE, cards[index], Injection::AmdgpuResetHangs);
        settle(&fleet).await;
        let attempt = fleet.events(NODE).remove(0).attempts.remove(0);
        assert_eq!(attempt.result, Some(AttemptResult::Failed), "{repair}, {step:?}, {index}");
    });
    assert_eq!(outcome.violation, None, "{repair}, {step:?}, {index}");
}

#[test]
fn a_recovery_that_hangs_while_the_repair_is_being_proven_fails_the_repair() {
    hang_during("flr", Step::Verify, 0);
    hang_during("flr", Step::Verify, 1);
    hang_during("flr", Step::Test, 1);
    hang_during("reboot", Step::Verify, 0);
}

#[test]
fn a_fault_that_follows_the_drivers_reset_at_once_fails_the_repair() {
    for (index, fault) in
        [(0, Injection::AmdgpuResetHangs), (1, Injection::AmdgpuResetHangs), (1, Injection::AmdgpuResetFails)]
    {
        let outcome = play(Settings::default(), async |world| {
            let fleet = start(world, "flr").await;
            let cards = fleet.cards(NODE);
            fleet.inject(NODE, cards[0], Injection::AmdgpuResetFails);
            while fleet.simulator(NODE).inspect(|machine| machine.get(cards[0]).unwrap().fault.is_some()) {
                assert!(world.elapsed() < Duration::from_secs(60), "the card was never reset");
                sleep(Duration::from_millis(1)).await;
            }
            fleet.inject(NODE, cards[index], fault);
            settle(&fleet).await;
            let attempt = fleet.events(NODE).remove(0).attempts.remove(0);
            assert_eq!(attempt.result, Some(AttemptResult::Failed), "{fault:?} on GPU {index}");
        });
        assert_eq!(outcome.violation, None, "{fault:?} on GPU {index}");
    }
}

#[test]
fn a_peers_recovery_that_hangs_gets_its_event_though_a_repair_has_failed_meanwhile() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = start(world, "flr").await;
        let cards = fleet.cards(NODE);
        fleet.inject(NODE, cards[1], Injection::AmdgpuResetHangs);
        sleep(Duration::from_secs(5)).await;
        fleet.inject(NODE, cards[0], Injection::AmdgpuResetFails);
        settle(&fleet).await;
        assert!(fleet.events(NODE).iter().any(|event| event.device == Some(cards[1])));
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_card_that_fails_again_after_its_reboot_is_not_taken_to_have_recovered() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = start(world, "reboot").await;
        let card = fleet.cards(NODE)[0];
        fleet.inject(NODE, card, Injection::AmdgpuResetFails);
        while !fleet.events(NODE).iter().any(|event| event.step == Some(Step::Verify)) {
            assert!(world.elapsed() < Duration::from_secs(60), "the card was never verified");
            sleep(Duration::from_millis(100)).await;
        }
        fleet.edit("gpurecoveryplans", "plan", |plan| plan["spec"]["tests"] = json!({}));
        sleep(Duration::from_secs(2)).await;
        fleet.inject(NODE, card, Injection::AmdgpuResetFails);
        settle(&fleet).await;
        assert_ne!(fleet.events(NODE)[0].state_reason, StateReason::Recovered);
    });
    assert_eq!(outcome.violation, None);
}

//! Waiting for jobs, budgets by zone, and the replacement of a node.

use std::{sync::Arc, time::Duration};

use defib_agent::simulator::Injection;
use defib_common::resources::{EventState, RecoveryEvent, StateReason};
use defib_simulation::{CARDS, Fleet, Settings, Successor, World, ZONE, play, settle};
use serde_json::{Value, json};
use tokio::time::sleep;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Under a standing approval of everything, and the rules that every schedule is held to.
fn scene(size: usize, budget: usize, plan: Value, script: impl AsyncFnOnce(&Fleet)) {
    let outcome = play(Settings::default(), async |world: &Arc<World>| {
        let fleet = Fleet::start(world, size, budget, plan);
        fleet.apply(
            "RecoveryApproval",
            "always",
            json!({ "selector": {}, "persistent": true, "escalateTo": "replace-node" }),
        );
        sleep(seconds(2)).await;
        script(&fleet).await;
        settle(&fleet).await;
    });
    assert_eq!(outcome.violation, None);
}

fn latest(fleet: &Fleet, node: &str) -> RecoveryEvent {
    fleet.events(node).pop().unwrap()
}

fn slots(fleet: &Fleet) -> Vec<String> {
    fleet.object("configmaps", "defib-ledger")["data"]
        .as_object()
        .into_iter()
        .flat_map(|slots| slots.keys().cloned())
        .collect()
}

#[test]
fn a_node_that_waits_for_its_job_is_closed_and_costs_the_others_nothing() {
    let plan =
        json!({ "quarantine": false, "drain": { "when": "idle" }, "pause": { "nodeLabels": { "monitor": "off" } } });
    scene(2, 1, plan, async |fleet| {
        assert!(fleet.start_job("node0", "training", seconds(1200)));
        fleet.inject("node0", CARDS[0], Injection::Wedged);
        sleep(seconds(10)).await;
        fleet.inject("node1", CARDS[0], Injection::Wedged);
        sleep(seconds(1100)).await;
        let waiting = latest(fleet, "node0");
        assert_eq!(
            (waiting.state_reason, waiting.pods_blocking_drain),
            (StateReason::AwaitingIdle, vec!["default/training".into()])
        );
        assert_eq!((latest(fleet, "node1").state, slots(fleet)), (EventState::Succeeded, vec![]));
        assert_eq!(fleet.object("nodes", "node0")["metadata"]["labels"]["monitor"], "on");
        assert!(!fleet.start_job("node0", "another", seconds(1)));
        sleep(seconds(200)).await;
        assert_eq!(latest(fleet, "node0").state, EventState::Succeeded);
    });
}

#[test]
fn a_job_is_evicted_at_the_deadline_though_the_agent_has_restarted_meanwhile() {
    scene(1, 1, json!({ "drain": { "when": "idle", "idleTimeoutSeconds": 300 } }), async |fleet| {
        fleet.start_job("node0", "training", seconds(100_000));
        fleet.inject("node0", CARDS[0], Injection::Wedged);
        sleep(seconds(150)).await;
        fleet.light_fuse("node0", 0);
        fleet.inject("node0", CARDS[1], Injection::Wedged);
        sleep(seconds(145)).await;
        assert!(fleet.object("pods", "training").is_object());
        sleep(seconds(15)).await;
        assert!(fleet.object("pods", "training").is_null());
    });
}

#[test]
fn a_drain_that_timed_out_takes_no_slot_and_is_tried_again_once_its_blocker_lets_go() {
    scene(1, 1, json!({ "drain": { "timeoutSeconds": 20 } }), async |fleet| {
        fleet.protect_pod("node0", true);
        fleet.inject("node0", CARDS[0], Injection::Wedged);
        sleep(seconds(600)).await;
        let event = latest(fleet, "node0");
        assert_eq!(
            (event.state, event.state_reason, event.attempts.len()),
            (EventState::Failed, StateReason::DrainTimeout, 1)
        );
        assert!(slots(fleet).is_empty() && !fleet.metrics().contains("defib_event_needs_person{"));
        fleet.protect_pod("node0", false);
        sleep(seconds(90)).await;
        assert_eq!(latest(fleet, "node0").state, EventState::Succeeded);
    });
}

#[test]
fn each_zone_repairs_one_node_at_a_time_beside_the_other() {
    let plan =
        json!({ "maxUnavailable": 6, "maxFaulty": 6, "topologyBudgets": [{ "label": ZONE, "maxUnavailable": 1 }] });
    scene(6, 6, plan, async |fleet| {
        fleet.nodes.iter().for_each(|node| fleet.inject(node, CARDS[0], Injection::Wedged));
        sleep(seconds(3)).await;
        let zones: Vec<_> =
            slots(fleet).iter().map(|node| fleet.object("nodes", node)["metadata"]["labels"][ZONE].clone()).collect();
        assert!(zones.len() == 2 && zones[0] != zones[1], "{zones:?}");
    });
}

fn replacing() -> Value {
    let condition = json!({ "type": "NeedsReplacement", "status": "True" });
    json!({ "escalation": ["replace-node"], "replaceCondition": condition, "maxFaulty": 9, "timeouts": { "replaceSeconds": 600 } })
}

fn handed_over(fleet: &Fleet) -> usize {
    fleet.nodes.iter().filter(|node| fleet.object("nodes", node).to_string().contains("DefibReplaceNode")).count()
}

#[test]
fn nodes_go_one_at_a_time_and_their_history_stays() {
    scene(3, 1, replacing(), async |fleet| {
        fleet.nodes.iter().for_each(|node| fleet.inject(node, CARDS[0], Injection::Dead));
        sleep(seconds(400)).await;
        assert_eq!(handed_over(fleet), 1);
        fleet.replace_nodes(seconds(30), Successor::Elsewhere);
        sleep(seconds(600)).await;
        for node in &fleet.nodes {
            assert!(fleet.object("nodes", node).is_null() && fleet.object("noderecoveries", node).is_null());
            assert_eq!(fleet.history(node).last().unwrap().outcome, "handed-over");
        }
    });
}

#[test]
fn a_handover_is_called_off_by_a_hold_and_fails_if_nothing_takes_the_node() {
    scene(1, 1, replacing(), async |fleet| {
        fleet.inject("node0", CARDS[0], Injection::Dead);
        sleep(seconds(120)).await;
        assert_eq!(handed_over(fleet), 1);
        let end = fleet.now() + seconds(60);
        fleet.apply("RecoveryRequest", "pause", json!({ "action": "hold", "expiresAt": end }));
        sleep(seconds(10)).await;
        assert_eq!((handed_over(fleet), slots(fleet)), (0, vec![]));
        sleep(seconds(100)).await;
        assert_eq!(handed_over(fleet), 1);
        sleep(seconds(600)).await;
        assert_eq!((latest(fleet, "node0").state_reason, handed_over(fleet)), (StateReason::ReplaceFailed, 0));
        assert!(fleet.metrics().contains("reason=\"ReplaceFailed\"} 1"));
    });
}

#[test]
fn a_new_machine_of_the_same_name_is_not_handed_over_in_its_turn() {
    scene(1, 1, replacing(), async |fleet| {
        fleet.replace_nodes(seconds(30), Successor::SameName);
        let first = fleet.object("nodes", "node0")["metadata"]["uid"].clone();
        fleet.inject("node0", CARDS[0], Injection::Dead);
        sleep(seconds(300)).await;
        assert_ne!(fleet.object("nodes", "node0")["metadata"]["uid"], first);
        assert_eq!((fleet.events("node0").len(), handed_over(fleet), fleet.count_of("nodes replaced")), (0, 0, 1));
    });
}

#[test]
fn nor_is_it_handed_over_when_a_step_of_the_clock_makes_it_look_older_than_the_grant() {
    scene(1, 1, replacing(), async |fleet| {
        fleet.replace_nodes(seconds(1), Successor::SameName);
        fleet.step_clock(-300);
        fleet.inject("node0", CARDS[0], Injection::Dead);
        for _ in 0..500 {
            if handed_over(fleet) > 0 {
                break;
            }
            sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(handed_over(fleet), 1);
        // The new machine's agent is slow to report.
        fleet.cut_off(&["node0"]);
        sleep(seconds(30)).await;
        fleet.cut_off(&[]);
        sleep(seconds(60)).await;
        assert_eq!((handed_over(fleet), fleet.count_of("nodes replaced")), (0, 1));
    });
}

#[test]
fn an_agent_that_outlives_its_replaced_node_leaves_no_object_and_no_slot() {
    scene(1, 1, replacing(), async |fleet| {
        fleet.inject("node0", CARDS[0], Injection::Dead);
        sleep(seconds(120)).await;
        assert_eq!(handed_over(fleet), 1);
        fleet.unregister_node("node0");
        sleep(seconds(60)).await;
        assert!(fleet.object("noderecoveries", "node0").is_object());
        fleet.stop_agent("node0");
        sleep(seconds(600)).await;
        assert_eq!((fleet.object("noderecoveries", "node0"), slots(fleet)), (Value::Null, vec![]));
    });
}

#[test]
fn an_agent_that_has_yet_to_learn_its_plan_gets_no_drain_without_it() {
    scene(1, 1, json!({ "drain": { "when": "idle" } }), async |fleet| {
        fleet.start_job("node0", "training", seconds(600));
        fleet.lose_state("node0");
        fleet.cut_off(&["leader0"]);
        fleet.delete("noderecoveries", "node0");
        fleet.inject("node0", CARDS[0], Injection::Wedged);
        sleep(seconds(10)).await;
        let event = latest(fleet, "node0");
        assert_eq!(event.plan, None);
        fleet.apply("RecoveryApproval", "once", json!({ "eventId": event.id }));
        fleet.cut_off(&["node0"]);
        sleep(seconds(60)).await;
        fleet.cut_off(&[]);
        sleep(seconds(100)).await;
        assert_eq!(latest(fleet, "node0").state_reason, StateReason::AwaitingIdle);
        sleep(seconds(600)).await;
        assert_eq!(latest(fleet, "node0").state, EventState::Succeeded);
    });
}

#[test]
fn a_reboot_waits_for_a_job_on_a_device_that_the_agent_does_not_know() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({ "drain": { "when": "idle", "scope": "device" } }));
        fleet.run_dra_driver("v1alpha3");
        let unknown = "0000:99:00.0";
        fleet.edit("resourceslices", "node0", |slice| {
            let device = json!({ "name": unknown, "attributes": { "pciAddress": { "string": unknown } } });
            slice["spec"]["devices"].as_array_mut().unwrap().push(device);
        });
        fleet.start_job_with_claim("node0", unknown.parse().unwrap(), "training", seconds(300));
        sleep(seconds(2)).await;
        fleet.inject("node0", CARDS[0], Injection::Wedged);
        sleep(seconds(2)).await;
        let terms = json!({ "eventId": latest(&fleet, "node0").id, "override": { "recoveryType": "reboot" } });
        fleet.apply("RecoveryApproval", "once", terms);
        sleep(seconds(60)).await;
        assert_eq!(latest(&fleet, "node0").pods_blocking_drain, ["default/training"]);
        sleep(seconds(300)).await;
        assert_eq!(latest(&fleet, "node0").state, EventState::Succeeded);
    });
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_job_that_is_waited_for_outlives_the_plan_that_said_to_wait() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({ "drain": { "when": "idle" } }));
        fleet.start_job("node0", "training", seconds(100_000));
        sleep(seconds(2)).await;
        fleet.inject("node0", CARDS[0], Injection::Wedged);
        sleep(seconds(2)).await;
        fleet.apply("RecoveryApproval", "once", json!({ "eventId": latest(&fleet, "node0").id }));
        sleep(seconds(60)).await;
        assert_eq!(latest(&fleet, "node0").state_reason, StateReason::AwaitingIdle);
        fleet.delete("gpurecoveryplans", "plan");
        sleep(seconds(600)).await;
        assert!(fleet.object("pods", "training").is_object());
        assert_eq!(latest(&fleet, "node0").state_reason, StateReason::DrainFailed);
    });
    assert_eq!(outcome.violation, None);
}

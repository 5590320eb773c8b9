//! What the reconciler deletes and keeps when DPUSets and DPUClusters change.

use std::time::Duration;

use defib_simulation::{Fleet, Settings, play, settle};
use serde_json::{Value, json};
use tokio::time::sleep;

const CARD: &str = "node0-0000-40-00";
const CARDS_NODES: &str = "dpu-cluster/nodes";
/// Longer than the reconciler waits between two looks at a DPUCluster.
const A_FEW_PASSES: Duration = Duration::from_secs(100);

/// Runs the script once a host's cards have joined the cluster `dpus`, under a set that has `deleteNode`.
fn with_joined_cards(script: impl AsyncFnOnce(&Fleet)) {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.plug_dpus();
        fleet.run_dpu_cluster();
        fleet.order_dpus("first");
        edit_set(&fleet, json!({ "dpuTemplate": { "spec": { "cluster": { "deleteNode": true } } } }));
        settle(&fleet).await;
        assert_eq!(fleet.object("dpus", CARD)["status"]["installed"]["cluster"], "dpus");
        assert!(exists(&fleet, CARDS_NODES, CARD));
        script(&fleet).await;
    });
    assert_eq!(outcome.violation, None);
}

fn edit_set(fleet: &Fleet, patch: Value) {
    fleet.edit("dpusets", "set", |set| json_patch::merge(&mut set["spec"], &patch));
}

fn exists(fleet: &Fleet, plural: &str, name: &str) -> bool {
    !fleet.object(plural, name).is_null()
}

#[test]
fn a_set_that_cannot_be_read_keeps_its_cards_nodes_until_it_is_deleted() {
    with_joined_cards(async |fleet| {
        edit_set(fleet, json!({ "soakSeconds": "5m" }));
        sleep(A_FEW_PASSES).await;
        assert!(exists(fleet, "dpus", CARD) && exists(fleet, CARDS_NODES, CARD));
        assert!(fleet.object("dpus", CARD)["metadata"]["deletionTimestamp"].is_null());

        fleet.delete("dpusets", "set");
        sleep(A_FEW_PASSES).await;
        assert!(!exists(fleet, "dpus", CARD) && !exists(fleet, CARDS_NODES, CARD));
    });
}

#[test]
fn a_dpu_waits_for_a_cluster_that_cannot_be_reached_until_that_cluster_is_deleted() {
    with_joined_cards(async |fleet| {
        fleet.edit("dpuclusters", "dpus", |cluster| cluster["spec"]["kubeconfig"] = "absent".into());
        sleep(A_FEW_PASSES).await;
        fleet.delete("dpusets", "set");
        sleep(A_FEW_PASSES).await;
        assert!(exists(fleet, "dpus", CARD));

        fleet.delete("dpuclusters", "dpus");
        sleep(A_FEW_PASSES).await;
        assert!(!exists(fleet, "dpus", CARD) && !exists(fleet, "dpuclusters", "dpus"));
    });
}

#[test]
fn a_deleted_cluster_stays_while_cards_that_are_meant_for_another_still_run_in_it() {
    with_joined_cards(async |fleet| {
        fleet.apply("DPUCluster", "next", json!({ "type": "static", "kubeconfig": "dpus" }));
        edit_set(fleet, json!({ "suspend": true, "dpuTemplate": { "spec": { "cluster": { "name": "next" } } } }));
        sleep(A_FEW_PASSES).await;
        assert_eq!(fleet.object("dpus", CARD)["spec"]["cluster"]["name"], "next");
        fleet.delete("dpuclusters", "dpus");
        sleep(A_FEW_PASSES).await;
        assert!(exists(fleet, "dpuclusters", "dpus"));
    });
}

/// Moves the host and its set to another pool, while the reconciler's cache of `stale_kind` does not follow.
async fn move_pool_behind_stale_cache(fleet: &Fleet, stale_kind: &'static str) {
    let label_host = |pool: &str| fleet.edit("nodes", "node0", |node| node["metadata"]["labels"]["pool"] = pool.into());
    let select = |pool: &str| edit_set(fleet, json!({ "nodeSelector": { "matchLabels": { "pool": pool } } }));
    label_host("old");
    sleep(A_FEW_PASSES).await;
    select("old");
    sleep(A_FEW_PASSES).await;
    fleet.silence_watch("leader0", stale_kind);
    sleep(Duration::from_secs(1)).await;
    label_host("new");
    select("new");
}

fn uid(fleet: &Fleet, plural: &str) -> Value {
    fleet.object(plural, CARD)["metadata"]["uid"].take()
}

#[test]
fn a_card_keeps_its_dpu_and_its_node_while_a_stale_cache_makes_it_look_unselected() {
    for stale_kind in ["dpusets", "nodes"] {
        with_joined_cards(async |fleet| {
            let uids = || [uid(fleet, "dpus"), uid(fleet, CARDS_NODES)];
            let before = uids();
            move_pool_behind_stale_cache(fleet, stale_kind).await;
            sleep(A_FEW_PASSES * 2).await;
            assert_eq!(uids(), before, "{stale_kind}");
            assert_eq!(fleet.object("dpus", CARD)["status"]["phase"], "Ready", "{stale_kind}");
        });
    }
}

#[test]
fn a_card_keeps_its_node_if_its_dpu_is_deleted_while_a_stale_cache_makes_it_look_unselected() {
    for stale_kind in ["dpusets", "nodes"] {
        with_joined_cards(async |fleet| {
            let (dpu, node) = (uid(fleet, "dpus"), uid(fleet, CARDS_NODES));
            move_pool_behind_stale_cache(fleet, stale_kind).await;
            fleet.delete("dpus", CARD);
            sleep(A_FEW_PASSES * 2).await;
            assert_ne!(uid(fleet, "dpus"), dpu, "{stale_kind}");
            assert_eq!(uid(fleet, CARDS_NODES), node, "{stale_kind}");
            assert_eq!(fleet.object("dpus", CARD)["status"]["phase"], "Ready", "{stale_kind}");
        });
    }
}

#[test]
fn a_set_that_a_command_has_paused_still_deletes_the_node_of_a_card_that_it_no_longer_selects() {
    with_joined_cards(async |fleet| {
        fleet.edit("dpusets", "set", |set| set["metadata"]["annotations"]["defib.dev/paused"] = "true".into());
        edit_set(fleet, json!({ "dpuSelector": { "pciAddress": "0000-50-00" } }));
        sleep(A_FEW_PASSES).await;
        assert!(!exists(fleet, "dpus", CARD) && !exists(fleet, CARDS_NODES, CARD));
        assert!(exists(fleet, CARDS_NODES, "node0-0000-50-00"));
    });
}

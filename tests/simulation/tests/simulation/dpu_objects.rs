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

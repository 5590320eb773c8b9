//! How a node is fenced while the API server refuses some of a pass's requests.

use defib_common::resources::Verdict;
use hyper::Method;
use serde_json::json;

use super::Scene;
use crate::node::fence::{Barrier, Marks};

/// The barrier of each version of the Node, from a drain's fence to the quarantine that follows a revocation.
async fn barriers_after_revocation(scene: &Scene) -> Vec<Option<Barrier>> {
    scene.server().serves_taint_rules = true;
    scene.publish_devices();
    scene.approve(json!({ "eventId": "evt-a" }));
    scene.fill_caches();
    scene.pass().await;
    assert!(scene.marks().working);
    scene.server().node_versions.clear();
    scene.approve(json!({ "eventId": "evt-a", "revoked": true }));
    scene.fill_caches();
    scene.pass().await;
    assert!(scene.marks().quarantined && !scene.marks().working);
    let versions = scene.server().node_versions.clone();
    versions.into_iter().map(|node| Marks::of(&serde_json::from_value(node).unwrap()).barrier).collect()
}

#[tokio::test]
async fn a_node_is_opened_for_a_device_taint_rule_only_if_the_rule_exists() {
    let scene = Scene::new(json!({}));
    assert_eq!(barriers_after_revocation(&scene).await.last(), Some(&None));
    assert_eq!(scene.server().list("devicetaintrules").len(), 1);

    let scene = Scene::new(json!({}));
    scene.server().refused.push((Method::POST, "devicetaintrules", 403));
    let barriers = barriers_after_revocation(&scene).await;
    assert!(barriers.iter().all(|barrier| *barrier == Some(Barrier::Taint)), "{barriers:?}");
}

#[tokio::test]
async fn the_fence_in_place_of_a_refused_rule_is_a_cordon_if_a_daemon_needs_one() {
    let scene = Scene::new(json!({}));
    scene.server().serves_taint_rules = true;
    scene.server().refused.push((Method::POST, "devicetaintrules", 403));
    scene.publish_devices();
    scene.add_daemon();
    scene.pass().await;
    assert_eq!(scene.marks().barrier, Some(Barrier::Cordon));
}

#[tokio::test]
async fn the_barrier_is_chosen_again_after_the_list_of_pods_was_refused() {
    for (is_quarantined, meanwhile) in [(true, Some(Barrier::Taint)), (false, None)] {
        let scene = Scene::new(json!({ "quarantine": is_quarantined }));
        scene.add_daemon();
        scene.approve(json!({ "eventId": "evt-a" }));
        scene.fill_caches();
        scene.server().refused.push((Method::GET, "pods", 503));
        scene.pass().await;
        assert_eq!((scene.decision().0, scene.marks().barrier), (Verdict::Drain, meanwhile));
        scene.server().refused.clear();
        scene.pass().await;
        assert_eq!(scene.marks().barrier, Some(Barrier::Cordon));
    }
}

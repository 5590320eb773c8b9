//! The canary, its soak and the failure limit, over a made-up fleet.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::*;
use crate::resources::{AssignmentReport, UpdateState};

struct Host {
    pod: DriverPod,
    events: Vec<Value>,
    is_gone: bool,
}

struct Fleet {
    resource: DriverUpgrade,
    /// Empty while the DaemonSet is missing.
    revision: &'static str,
    hosts: Vec<Host>,
    now: Timestamp,
}

impl Fleet {
    /// Three nodes whose pods are outdated.
    fn new(fields: Value) -> Self {
        let mut spec = json!({
            "daemonSet": { "namespace": "n", "name": "d" }, "modules": [{ "name": "xe" }], "autoUpgrade": true,
            "maxParallelUpgrades": 0, "maxUnavailable": "100%", "soakSeconds": 60,
        });
        json_patch::merge(&mut spec, &fields);
        let pod = DriverPod {
            name: "pod".into(),
            uid: String::new(),
            revision: "old".into(),
            state: DriverPodState::Ready,
            message: None,
        };
        Self {
            resource: DriverUpgrade::new("test", serde_json::from_value(spec).unwrap()),
            revision: "new",
            hosts: (0..3).map(|_| Host { pod: pod.clone(), events: Vec::new(), is_gone: false }).collect(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// The state, and the numbers of the nodes that have a turn.
    fn advance(&mut self, seconds: i64) -> (UpdateState, String) {
        self.now += SignedDuration::from_secs(seconds);
        let revision = if self.revision.is_empty() { Err("no DaemonSet".into()) } else { Ok(self.revision.into()) };
        let upgrade = Upgrade { resource: &self.resource, revision };
        let report = AssignmentReport {
            id: upgrade.id(),
            run: upgrade.run(),
            retry: self.resource.spec.retry,
            ..Default::default()
        };
        let status_of = |host: &Host| NodeStatus {
            assignments: vec![report.clone()],
            events: serde_json::from_value(json!(host.events)).unwrap(),
            ..NodeStatus::default()
        };
        let (statuses, labels) = (self.hosts.iter().map(status_of).collect::<Vec<_>>(), Labels::new());
        let node = |index: usize| DriverNode {
            member: Member {
                name: index.to_string(),
                status: Some(&statuses[index]),
                absence: None,
                is_fenced: false,
                is_cordoned: false,
            },
            labels: &labels,
            pod: Some(self.hosts[index].pod.clone()),
        };
        let status = upgrade
            .advance(&(0..3).filter(|&index| !self.hosts[index].is_gone).map(node).collect::<Vec<_>>(), self.now);
        let result = (status.state.unwrap(), status.turns.keys().cloned().collect());
        self.resource.status = Some(status);
        result
    }

    fn finish(&mut self, index: usize) {
        self.end_event(index, json!({ "state": "succeeded" }));
    }

    fn end_event(&mut self, index: usize, mut fields: Value) {
        self.hosts[index].pod.revision = self.revision.into();
        json_patch::merge(
            &mut fields,
            &json!({ "reason": "driver-upgrade", "rollout": "test", "finishedAt": self.now }),
        );
        self.hosts[index].events.clear();
        self.raise(index, fields);
    }

    fn raise(&mut self, index: usize, fields: Value) {
        let mut event = json!({
            "id": "evt-a", "nodeName": "", "reason": "gpu-wedged", "recoveryType": {}, "state": "waiting-approval",
            "stateReason": "NeedsApproval", "stateMessage": "", "detectedAt": self.now, "lastUpdated": self.now,
        });
        json_patch::merge(&mut event, &fields);
        let events = &mut self.hosts[index].events;
        events.retain(|earlier| !earlier["finishedAt"].is_null());
        events.push(event);
    }

    fn fail(&mut self, index: usize) {
        let attempt = json!({ "number": 1, "type": "driver-upgrade", "affectedDevices": [], "approvalId": "", "startedAt": self.now, "result": "failed" });
        self.raise(index, json!({ "reason": "driver-upgrade", "rollout": "test", "state": "failed", "unproven": true, "attempts": [attempt] }));
    }

    /// With node 0 upgraded as the canary, at the start of its soak.
    fn soaking(fields: Value) -> Self {
        let mut fleet = Self::new(fields);
        assert_eq!(fleet.advance(0), (UpdateState::Draining, "0".into()));
        fleet.finish(0);
        assert_eq!(fleet.advance(1), (UpdateState::CanaryDone, String::new()));
        fleet
    }
}

fn canary() -> Value {
    json!({ "updateMethod": "canary" })
}

#[test]
fn by_default_there_is_no_canary_and_the_status_has_no_field_of_one() {
    let mut fleet = Fleet::new(json!({}));
    assert_eq!(fleet.advance(0).1, "012");
    let status = json!(fleet.resource.status);
    assert!(["canaryNode", "canaryPassed", "soakStartedAt", "retry"].iter().all(|field| status.get(field).is_none()));
}

#[test]
fn the_other_nodes_wait_for_the_soak_and_the_promotion_and_each_new_template_needs_a_new_canary() {
    let mut fleet = Fleet::soaking(json!({ "updateMethod": "canary", "holdAfterCanary": true }));
    for (seconds, is_held) in [(59, false), (1, true)] {
        assert_eq!(fleet.advance(seconds), (UpdateState::CanaryDone, String::new()));
        assert_eq!(fleet.resource.status.as_ref().unwrap().held, is_held);
    }
    fleet.resource.spec.safeguards.hold_after_canary = false;
    assert_eq!(fleet.advance(0).1, "12");
    fleet.revision = "newer";
    assert_eq!(fleet.advance(0).1, "0");
}

#[test]
fn a_fault_or_an_unready_pod_during_the_soak_stops_the_upgrade_until_a_retry_has_soaked_again() {
    let troubles: [fn(&mut Fleet); 3] = [
        |fleet| fleet.raise(0, json!({})),
        |fleet| fleet.raise(0, json!({ "state": "succeeded" })),
        |fleet| fleet.hosts[0].pod.state = DriverPodState::Starting,
    ];
    for trouble in troubles {
        let mut fleet = Fleet::soaking(json!({ "updateMethod": "canary", "maxFailures": 5 }));
        trouble(&mut fleet);
        assert_eq!(fleet.advance(1), (UpdateState::Error, String::new()));
        fleet.hosts[0].pod.state = DriverPodState::Ready;
        fleet.hosts[0].events.iter_mut().for_each(|event| event["state"] = "succeeded".into());
        assert_eq!(fleet.advance(100), (UpdateState::Error, String::new()));
        fleet.resource.spec.retry += 1;
        assert_eq!([fleet.advance(1).1, fleet.advance(59).1, fleet.advance(1).1], ["", "", "12"]);
    }
}

#[test]
fn a_node_that_waits_for_a_safe_load_of_the_new_driver_does_not_wait_for_the_canary() {
    let mut fleet = Fleet::soaking(canary());
    fleet.hosts[2].pod.revision = "new".into();
    fleet.hosts[2].pod.state = DriverPodState::AwaitingSafeLoad;
    assert_eq!([fleet.advance(1).1, fleet.advance(1).1], ["2", "2"]);
}

#[test]
fn a_canary_whose_approval_is_revoked_makes_way_for_an_approved_node() {
    let mut fleet = Fleet::new(json!({ "updateMethod": "canary", "autoUpgrade": false }));
    let upgrade =
        |approval: Option<&str>| json!({ "reason": "driver-upgrade", "rollout": "test", "approvalId": approval });
    fleet.raise(1, upgrade(Some("a")));
    fleet.raise(2, upgrade(Some("b")));
    assert_eq!(fleet.advance(0).1, "1");
    fleet.raise(1, upgrade(None));
    assert_eq!(fleet.advance(1).1, "2");
}

#[test]
fn it_goes_on_past_as_many_failures_as_are_allowed_and_as_max_unavailable_has_room_for() {
    for (max_unavailable, after_first) in [(3, (UpdateState::Draining, "01")), (1, (UpdateState::Error, "0"))] {
        let mut fleet =
            Fleet::new(json!({ "maxFailures": 1, "maxParallelUpgrades": 1, "maxUnavailable": max_unavailable }));
        fleet.advance(0);
        fleet.fail(0);
        assert_eq!(fleet.advance(1), (after_first.0, after_first.1.into()));
        fleet.fail(1);
        assert_eq!(fleet.advance(1), (UpdateState::Error, "01".into()));
    }
}

#[test]
fn a_canary_whose_failure_was_dismissed_proves_nothing() {
    let mut fleet = Fleet::new(canary());
    fleet.advance(0);
    fleet.fail(0);
    assert_eq!(fleet.advance(1).0, UpdateState::Error);
    fleet.end_event(0, json!({ "state": "cancelled", "stateReason": "Dismissed" }));
    assert_eq!([fleet.advance(1).1, fleet.advance(100).1], ["1", "1"]);
}

#[test]
fn the_node_that_a_bad_template_broke_is_the_canary_of_the_mended_one() {
    let mut fleet = Fleet::new(canary());
    fleet.advance(0);
    fleet.fail(0);
    fleet.advance(1);
    fleet.revision = "mended";
    fleet.raise(0, json!({ "reason": "driver-upgrade", "rollout": "test", "unproven": true }));
    assert_eq!(fleet.advance(1).1, "0");
    fleet.finish(0);
    assert_eq!([fleet.advance(1).1, fleet.advance(59).1, fleet.advance(1).1], ["", "", "12"]);
}

#[test]
fn a_failed_soak_outlasts_the_loss_of_the_canary_and_of_the_daemon_set() {
    let mut fleet = Fleet::soaking(canary());
    for (is_gone, revision) in [(true, "new"), (false, "new"), (false, ""), (false, "new"), (true, "new")] {
        (fleet.hosts[0].is_gone, fleet.revision) = (is_gone, revision);
        assert_eq!(fleet.advance(200), (UpdateState::Error, String::new()), "{is_gone} {revision}");
    }
    fleet.resource.spec.retry += 1;
    assert_eq!(fleet.advance(1).1, "1");
}

#[test]
fn a_held_canary_that_was_the_only_outdated_node_is_not_blamed_for_a_later_fault() {
    let mut fleet = Fleet::soaking(json!({ "updateMethod": "canary", "holdAfterCanary": true }));
    [1, 2].into_iter().for_each(|index| fleet.finish(index));
    assert_eq!(fleet.advance(60).0, UpdateState::Completed);
    fleet.raise(0, json!({}));
    assert_eq!(fleet.advance(1).0, UpdateState::Completed);
    fleet.raise(0, json!({ "state": "succeeded" }));
    fleet.hosts[2].pod.revision = "old".into();
    assert_eq!([fleet.advance(1), fleet.advance(1)], [0, 1].map(|_| (UpdateState::CanaryDone, String::new())));
}

#[test]
fn an_upgrade_that_has_failed_on_every_node_is_an_error_whatever_max_failures_allows() {
    let mut fleet = Fleet::new(json!({ "maxFailures": 9 }));
    (0..3).for_each(|index| fleet.fail(index));
    assert_eq!(fleet.advance(0).0, UpdateState::Error);
}

#[test]
fn a_turn_is_void_for_a_new_template_until_the_status_has_named_its_canary() {
    let mut fleet = Fleet::soaking(canary());
    assert_eq!(fleet.advance(60).1, "12");
    let node = Node { name: "2".into(), labels: Labels::new(), uid: String::new() };
    let stage = |revision: &str| {
        let upgrade = Upgrade { resource: &fleet.resource, revision: Ok(revision.into()) };
        upgrade.assignment(&node, None, Some(fleet.hosts[2].pod.clone())).unwrap().stage
    };
    assert_eq!([stage("new"), stage("newer")], [AssignmentStage::Act, AssignmentStage::Report]);
}

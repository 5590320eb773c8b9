//! The one scheduler gives the statuses that the two before it gave, for any nodes and any history.

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    old_rollout, old_turns,
    rollout::{self, Member, whole_node},
};
use crate::resources::*;

struct Dice(u64);

impl Dice {
    fn below(&mut self, sides: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % sides
    }

    fn one_in(&mut self, sides: usize) -> bool {
        self.below(sides) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn event(&mut self, reason: &str, now: Timestamp) -> Value {
        let then = now - SignedDuration::from_secs(self.pick(&[0, 0, 700, 4000]));
        let attempt = json!({ "number": 1, "type": "sbr", "affectedDevices": [], "approvalId": "", "startedAt": then });
        let mut failed = attempt.clone();
        json_patch::merge(&mut failed, &json!({ "finishedAt": then, "result": "failed", "message": "no" }));
        let state = self.pick(&[
            "waiting-approval",
            "blocked",
            "draining",
            "in-progress",
            "in-progress",
            "failed",
            "succeeded",
        ]);
        json!({
            "id": "evt-a", "nodeName": "", "rollout": "test", "recoveryType": {}, "state": state,
            "reason": if self.one_in(6) { "gpu-wedged" } else { reason }, "gpuBDF": (reason == "firmware-update").then_some("03:00.0"),
            "stateReason": self.pick(&["Repairing", "Repairing", "Overdue", "Refused", "OnHold", "NeedsApproval", "AwaitingGate"]),
            "stateMessage": state, "detectedAt": then, "lastUpdated": then, "unproven": self.one_in(8),
            "finishedAt": (state == "succeeded").then_some(then), "approvalId": self.one_in(2).then_some("a"),
            "attempts": match state { "in-progress" => vec![attempt], "failed" => vec![failed], _ => vec![] },
        })
    }

    fn events(&mut self, reason: &str, now: Timestamp) -> Vec<RecoveryEvent> {
        let count = self.pick(&[0, 0, 0, 1, 1, 2]);
        (0..count).map(|_| serde_json::from_value(self.event(reason, now)).unwrap()).collect()
    }

    fn members<'a>(&mut self, statuses: &'a [NodeStatus]) -> Vec<Member<'a>> {
        let mut members = Vec::new();
        for (index, status) in statuses.iter().enumerate() {
            let member = Member {
                name: format!("n{index}"),
                status: (!self.one_in(40)).then_some(status),
                absence: self.one_in(15).then(|| "down".into()),
                is_fenced: self.one_in(5),
                is_cordoned: self.one_in(5),
            };
            if !self.one_in(40) {
                members.push(member);
            }
        }
        members
    }
}

fn compare_firmware(dice: &mut Dice, states: &mut Vec<UpdateState>) {
    let spec = json!({
        "pciDeviceID": "0xe20b", "soakSeconds": 60, "updateMethod": dice.pick(&["canary", "direct"]), "nodeTimeoutSeconds": 900,
        "maxUnavailable": dice.pick(&[json!(1), json!(2), json!("50%")]), "maxFailures": dice.below(3),
        "content": { "containerImage": "fw:1", "files": [{ "type": "GFX", "filename": "a" }] },
    });
    let mut update = GPUFirmwareUpdate::new("test", serde_json::from_value(spec).unwrap());
    let (mut statuses, mut now) =
        (vec![NodeStatus::default(); 1 + dice.below(5)], Timestamp::from_second(100_000).unwrap());
    for _ in 0..40 {
        now += SignedDuration::from_secs(dice.pick(&[1, 1, 30, 70, 70, 1000]));
        update.spec.suspend = dice.one_in(8);
        update.spec.hold_after_canary ^= dice.one_in(10);
        update.spec.retry += u32::from(dice.one_in(12));
        for status in &mut statuses {
            if dice.one_in(3) {
                let mut card = || {
                    json!({
                        "address": "03:00.0", "message": dice.one_in(2).then_some("why"),
                        "versions": [{ "type": "GFX", "before": dice.one_in(3).then_some("1") }],
                        "state": if dice.one_in(3) { dice.pick(CardState::KNOWN) } else { dice.pick(&[CardState::Pending, CardState::Updated]) },
                    })
                };
                let mut cards = vec![card(), card()];
                cards.truncate(dice.pick(&[0, 1, 1, 1, 1, 1, 2]));
                let file = json!({ "filename": "a", "checksum": crate::Sha256Digest::of(&[dice.below(2) as u8]), "version": dice.pick(&[None, Some("1"), Some("2")]) });
                let report = json!({
                    "name": "test", "run": format!("/{}", update.spec.revision()), "retry": update.spec.retry, "cards": cards,
                    "resolved": dice.one_in(2).then(|| json!({ "files": [file] })),
                    "unfetched": dice.one_in(8).then(|| json!({ "reason": dice.pick(&["Preparing", "NoFirmware"]), "message": "fetch" })),
                });
                status.updates = vec![serde_json::from_value(report).unwrap()];
                status.events = dice.events("firmware-update", now);
            }
        }
        let members = dice.members(&statuses);
        let new = rollout::firmware::advance(&update, &members, now);
        assert_eq!(new, old_rollout::advance(&update, &members, now));
        states.extend(new.state);
        update.status = Some(new);
    }
}

fn compare_whole_nodes(dice: &mut Dice, states: &mut Vec<UpdateState>) {
    let (mut statuses, mut now) =
        (vec![NodeStatus::default(); 1 + dice.below(5)], Timestamp::from_second(100_000).unwrap());
    let (mut earlier, mut run, mut retry) = (RolloutStatus::default(), 0, 0);
    let (max_parallel, max_unavailable, asks_first) = (1 + dice.below(4), 1 + dice.below(4), dice.one_in(3));
    for _ in 0..40 {
        now += SignedDuration::from_secs(dice.pick(&[1, 1, 30, 70, 70, 1000]));
        (run, retry) = (run + u32::from(dice.one_in(20)), retry + u32::from(dice.one_in(20)));
        for status in &mut statuses {
            if dice.one_in(3) {
                let declined = dice.one_in(12).then(|| "dismissed".into());
                status.assignments = vec![AssignmentReport {
                    id: "driver:test".into(),
                    run: run.to_string(),
                    retry,
                    declined,
                    ..Default::default()
                }];
                status.events = dice.events("driver-upgrade", now);
            }
        }
        let members = dice.members(&statuses);
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for member in &members {
            let (is_due, weight, is_unavailable) = (
                dice.pick(&[None, Some(true), Some(true), Some(false), Some(false)]),
                1 + dice.below(2),
                dice.one_in(6),
            );
            let exclusion = dice.one_in(12).then(|| "label".to_owned());
            old.push(old_turns::Candidate { member, is_due, exclusion: exclusion.clone(), weight, is_unavailable });
            new.push(whole_node::Candidate { member, is_due, exclusion, weight, is_unavailable });
        }
        let (suspend, problem) = (dice.one_in(8), dice.one_in(12).then(|| "problem".to_owned()));
        macro_rules! build {
            ($module:ident::$name:ident) => {
                $module::$name {
                    id: "driver:test".into(),
                    name: "test".into(),
                    run: run.to_string(),
                    retry,
                    suspend,
                    problem: problem.clone(),
                    max_parallel,
                    max_unavailable,
                    asks_first,
                    earlier: &earlier,
                    generation: None,
                    now,
                }
            };
        }
        let status = build!(whole_node::NodeRollout).advance(&new);
        assert_eq!(status, build!(old_turns::Rollout).advance(&old));
        states.extend(status.state);
        earlier = status;
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, max_shrink_iters: 0, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn statuses_are_equal_in_every_state(seed: u64) {
        let (mut dice, mut of_firmware, mut of_nodes) = (Dice(seed), Vec::new(), Vec::new());
        for _ in 0..100 {
            compare_firmware(&mut dice, &mut of_firmware);
            compare_whole_nodes(&mut dice, &mut of_nodes);
        }
        for state in UpdateState::KNOWN {
            prop_assert!(of_firmware.contains(state), "{state}");
            prop_assert!(of_nodes.contains(state) || *state == UpdateState::CanaryDone, "{state}");
        }
    }
}

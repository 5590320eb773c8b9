//! Rollouts over made-up fleets, whose agents obey their orders a step at a time.

use jiff::SignedDuration;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    Sha256Digest,
    gate::rollout::{Controls, Steering},
    resources::*,
};

struct Agent {
    node: Node,
    card: CardState,
    /// What its flash leads to.
    outcome: CardState,
    is_down: bool,
    flashes: u32,
    status: NodeStatus,
}

struct Fleet {
    update: GPUFirmwareUpdate,
    agents: Vec<Agent>,
    now: Timestamp,
}

impl Fleet {
    /// A letter for each node: `g`ood, `b`ad, `u`p to date, or `d`own.
    fn new(nodes: &str, fields: Value) -> Self {
        let content = json!({ "containerImage": "fw:1", "files": [{ "type": "GFX", "filename": "a" }] });
        let mut spec = json!({ "pciDeviceID": "0xe20b", "soakSeconds": 60, "content": content });
        fields.as_object().unwrap().iter().for_each(|(name, value)| spec[name] = value.clone());
        let agent = |(index, kind)| Agent {
            node: Node { name: format!("n{index}"), labels: Labels::new(), uid: String::new() },
            card: if kind == 'u' { CardState::UpToDate } else { CardState::Pending },
            outcome: if kind == 'b' { CardState::Failed } else { CardState::Updated },
            is_down: kind == 'd',
            flashes: 0,
            status: NodeStatus::default(),
        };
        let update = GPUFirmwareUpdate::new("test", serde_json::from_value(spec).unwrap());
        Self { update, agents: nodes.chars().enumerate().map(agent).collect(), now: Timestamp::UNIX_EPOCH }
    }

    fn status(&self) -> UpdateStatus {
        self.update.status.clone().unwrap_or_default()
    }

    fn gate(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        let members = self.agents.iter().map(|agent| Member {
            name: agent.node.name.clone(),
            status: Some(&agent.status),
            absence: agent.is_down.then(|| "down".into()),
            is_fenced: agent.card == CardState::Updating,
            is_cordoned: false,
        });
        self.update.status = Some(advance(&self.update, &members.collect::<Vec<_>>(), self.now));
    }

    fn step(&mut self, index: usize) {
        let Some(agent) = self.agents.get_mut(index).filter(|agent| !agent.is_down) else { return };
        let order = order(&self.update, &agent.node).unwrap();
        let is_retry = agent.status.updates.first().is_some_and(|report| report.retry != order.retry);
        agent.card = match (agent.card, order.stage) {
            (CardState::Failed, _) if is_retry => CardState::Pending,
            (CardState::Pending, UpdateStage::Flash) => {
                agent.flashes += 1;
                CardState::Updating
            }
            (CardState::Updating, _) => agent.outcome,
            (state, _) => state,
        };
        // Each node would find another digest for the tag.
        let file = ResolvedFile {
            filename: "a".into(),
            checksum: Sha256Digest::of(agent.node.name.as_bytes()),
            version: None,
        };
        let resolved = (order.stage == UpdateStage::Fetch)
            .then(|| Resolved { image: Some(format!("fw:1@{}", file.checksum)), files: vec![file] });
        assert!(
            order.stage != UpdateStage::Flash
                || order.files[0].checksum
                    == self
                        .update
                        .status
                        .as_ref()
                        .unwrap()
                        .resolved
                        .as_ref()
                        .map(|found| found.files[0].checksum.clone())
        );
        let card = json!({ "address": "03:00.0", "state": agent.card, "versions": [] });
        let cards = vec![serde_json::from_value(card).unwrap()];
        agent.status.updates = vec![UpdateReport {
            name: order.name,
            run: order.run,
            retry: order.retry,
            resolved,
            unfetched: None,
            cards,
        }];
        let attempt = json!({ "number": 1, "type": "firmware-update", "affectedDevices": [], "approvalId": "", "startedAt": self.now });
        let event = json!({
            "id": "evt-a", "nodeName": "", "rollout": "test", "gpuBDF": "03:00.0", "reason": "firmware-update", "recoveryType": {}, "attempts": [attempt],
            "state": "in-progress", "stateReason": "Repairing", "stateMessage": "", "detectedAt": self.now, "lastUpdated": self.now,
        });
        agent.status.events =
            (agent.card == CardState::Updating).then(|| serde_json::from_value(event).unwrap()).into_iter().collect();
    }

    fn run(&mut self, rounds: usize) -> (UpdateState, String) {
        for _ in 0..rounds {
            self.gate(10);
            (0..self.agents.len()).for_each(|index| self.step(index));
        }
        self.gate(0);
        (self.status().state.unwrap(), self.agents.iter().map(|agent| agent.flashes.to_string()).collect())
    }

    fn try_steer(&mut self, steering: Steering) -> bool {
        let mut controls = Controls::of(&self.update.spec);
        let is_taken =
            steering.apply(&crate::gate::rollout::summary::Rollout::of_update(&self.update), &mut controls).is_ok();
        let spec = &mut self.update.spec;
        (spec.suspend, spec.hold_after_canary, spec.retry) =
            (controls.suspend, controls.hold_after_canary, controls.retry);
        is_taken
    }

    fn steer(&mut self, steering: Steering) {
        assert!(self.try_steer(steering));
    }
}

#[test]
fn the_canary_is_a_node_that_is_up_and_needs_the_firmware_and_the_rest_wait_for_its_soak_and_promotion() {
    let mut fleet = Fleet::new("duggg", json!({ "holdAfterCanary": true, "maxUnavailable": "100%" }));
    assert!(!fleet.try_steer(Steering::Promote));
    assert_eq!((fleet.run(7), fleet.status().held), ((UpdateState::CanaryDone, "00100".into()), false));
    assert_eq!((fleet.run(30), fleet.status().held), ((UpdateState::CanaryDone, "00100".into()), true));
    fleet.steer(Steering::Promote);
    assert_eq!(fleet.run(4), (UpdateState::Completed, "00111".into()));
    assert_eq!(fleet.status().skipped_nodes, ["n0"]);
}

#[test]
fn a_bad_canary_stops_it_whatever_max_failures_says_and_a_retry_begins_with_that_node() {
    let mut fleet = Fleet::new("bgg", json!({ "maxFailures": 5 }));
    assert_eq!(fleet.run(30), (UpdateState::Error, "100".into()));
    fleet.steer(Steering::Retry);
    assert_eq!(fleet.run(30), (UpdateState::Error, "200".into()));
}

#[test]
fn direct_goes_on_past_as_many_failures_as_are_allowed() {
    let direct = |nodes| Fleet::new(nodes, json!({ "updateMethod": "direct", "maxFailures": 1 })).run(30);
    assert_eq!(
        [direct("bggg"), direct("bgbg")],
        [(UpdateState::Completed, "1111".into()), (UpdateState::Error, "1110".into())]
    );
}

#[test]
fn a_canary_that_goes_down_in_its_flash_or_in_its_soak_has_failed() {
    for rounds in [3, 6] {
        let mut fleet = Fleet::new("ggg", json!({ "nodeTimeoutSeconds": 100 }));
        assert_eq!(fleet.run(rounds).1, "100");
        fleet.agents[0].is_down = true;
        assert_eq!((fleet.run(30).1.as_str(), fleet.status().is_stopped()), ("100", true), "{rounds}");
    }
}

#[test]
fn a_long_pause_is_no_nodes_fault() {
    let mut fleet = Fleet::new("gg", json!({ "nodeTimeoutSeconds": 100 }));
    assert_eq!((fleet.run(2).1.as_str(), fleet.status().turns.len()), ("00", 1));
    fleet.steer(Steering::Pause);
    assert_eq!(fleet.run(100), (UpdateState::Suspended, "00".into()));
    fleet.steer(Steering::Resume);
    assert_eq!(fleet.run(30), (UpdateState::Completed, "11".into()));
}

#[test]
fn a_canary_that_cannot_read_its_cards_stays_the_canary_and_fails_if_that_lasts() {
    let mut fleet = Fleet::new("gg", json!({ "holdAfterCanary": true }));
    fleet.run(30);
    for (card, rounds, state) in [
        (CardState::Reading, 5, UpdateState::CanaryDone),
        (CardState::Updated, 200, UpdateState::CanaryDone),
        (CardState::Reading, 200, UpdateState::Error),
    ] {
        fleet.agents[0].card = card;
        assert_eq!(fleet.run(rounds), (state, "10".into()), "{card}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn under_any_schedule_it_keeps_its_budget_and_its_canary_flashes_no_node_twice_and_comes_to_an_end(
        nodes in "g[ggggbud]{1,7}",
        is_direct: bool,
        (budget, failures) in (1..4usize, 0..3usize),
        schedule in prop::collection::vec((0..16usize, 0..8usize), 0..200),
    ) {
        let method = if is_direct { "direct" } else { "canary" };
        let mut fleet = Fleet::new(&nodes, json!({ "updateMethod": method, "maxUnavailable": budget, "maxFailures": failures }));
        for (action, index) in schedule {
            let (before, flashes) = (fleet.status(), fleet.agents.iter().map(|agent| agent.flashes).sum::<u32>());
            match action {
                0 => fleet.update.spec.suspend ^= index < 3,
                1 => fleet.agents.get_mut(index).into_iter().for_each(|agent| agent.is_down ^= true),
                2..7 => fleet.gate(index as i64 * 10),
                _ => fleet.step(index),
            }
            let (status, count) = (fleet.status(), |state| fleet.agents.iter().filter(|agent| agent.card == state).count());
            let flashed = fleet.agents.iter().map(|agent| agent.flashes).sum::<u32>();
            prop_assert!(count(CardState::Updating) <= budget && count(CardState::Failed) <= failures + budget);
            prop_assert!(is_direct || status.canary_passed || flashed <= 1);
            prop_assert!(flashed == flashes || !(before.is_stopped() || fleet.update.spec.suspend));
            let is_new = |agent: &&Agent| status.turns.contains_key(&agent.node.name) && !before.turns.contains_key(&agent.node.name);
            prop_assert!(fleet.agents.iter().filter(is_new).all(|agent| !agent.is_down));
        }
        fleet.update.spec.suspend = false;
        fleet.agents.iter_mut().for_each(|agent| agent.is_down = false);
        let (state, flashes) = fleet.run(60);
        prop_assert!(matches!(state, UpdateState::Completed | UpdateState::Error) && !flashes.contains('2'), "{state} {flashes}");
    }
}

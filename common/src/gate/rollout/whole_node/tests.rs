//! Turns over made-up fleets, whose nodes move a step at a time in any order.

use jiff::SignedDuration;
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    progress::{SILENCE_LIMIT, STALL_LIMIT},
    *,
};

const ID: &str = "driver:test";

#[derive(Clone, Debug)]
struct Host {
    weight: usize,
    is_cordoned: bool,
    is_skipped: bool,
    is_done: bool,
}

fn advance(
    hosts: &[Host],
    limits: (usize, usize),
    suspend: bool,
    earlier: &RolloutStatus,
    seconds: i64,
) -> RolloutStatus {
    let report = AssignmentReport { id: ID.into(), run: "run".into(), ..AssignmentReport::default() };
    let status = NodeStatus { assignments: vec![report], ..NodeStatus::default() };
    let member = |index| Member {
        name: format!("n{index}"),
        status: Some(&status),
        absence: None,
        is_fenced: false,
        is_cordoned: false,
    };
    let members: Vec<_> = (0..hosts.len()).map(member).collect();
    let candidates = hosts.iter().zip(&members).map(|(host, member)| Candidate {
        member,
        is_due: Some(!host.is_done),
        exclusion: host.is_skipped.then(|| "it has the label".into()),
        weight: host.weight,
        is_unavailable: host.is_cordoned,
        malfunction: None,
        skips_canary: false,
    });
    let rollout = NodeRollout {
        id: ID.into(),
        name: "test".into(),
        run: "run".into(),
        retry: 0,
        suspend,
        safeguards: &Safeguards::default(),
        problem: None,
        max_parallel: limits.0,
        max_unavailable: limits.1,
        asks_first: false,
        earlier,
        generation: None,
        overrides: Default::default(),
        now: Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds),
    };
    rollout.advance(&candidates.collect::<Vec<_>>())
}

fn host() -> impl Strategy<Value = Host> {
    (1..3usize, prop::bool::weighted(0.15), prop::bool::weighted(0.15))
        .prop_map(|(weight, is_cordoned, is_skipped)| Host { weight, is_cordoned, is_skipped, is_done: false })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn turns_keep_both_limits_and_end_only_when_all_is_done_or_too_much_is_out_of_service(
        mut hosts in prop::collection::vec(host(), 1..9), limits in (1..5usize, 1..6usize), choices: [prop::sample::Index; 9],
    ) {
        let mut status = RolloutStatus::default();
        for choice in choices {
            prop_assert!(advance(&hosts, limits, true, &status, 0).turns.is_empty());
            status = advance(&hosts, limits, false, &status, 0);
            prop_assert_eq!(&advance(&hosts, limits, false, &status, 1), &status);
            let holders: Vec<usize> = status.turns.keys().map(|name| name[1..].parse().unwrap()).collect();
            prop_assert!(holders.iter().all(|&index| !hosts[index].is_skipped && !hosts[index].is_done));
            let weigh = |counts: &dyn Fn(usize) -> bool| (0..hosts.len()).filter(|&index| counts(index)).map(|index| hosts[index].weight).sum::<usize>();
            let cordoned = weigh(&|index| hosts[index].is_cordoned);
            let taken_out = weigh(&|index| holders.contains(&index) && !hosts[index].is_cordoned);
            prop_assert!(holders.len() <= 1 || weigh(&|index| holders.contains(&index)) <= limits.0);
            prop_assert!(taken_out == 0 || cordoned + taken_out <= limits.1 || (cordoned == 0 && holders.len() == 1));
            if holders.is_empty() {
                prop_assert!(cordoned > 0 || hosts.iter().all(|host| host.is_done || host.is_skipped));
                break;
            }
            hosts[*choice.get(&holders)].is_done = true;
        }
    }
}

#[test]
fn a_node_that_never_takes_its_turn_stops_the_rollout() {
    let hosts = vec![Host { weight: 1, is_cordoned: false, is_skipped: false, is_done: false }; 3];
    let first = advance(&hosts, (1, 1), false, &RolloutStatus::default(), 0);
    let late = advance(&hosts, (2, 2), false, &first, STALL_LIMIT.as_secs());
    assert_eq!((late.state, late.turns, late.error_nodes), (Some(UpdateState::Error), first.turns, vec!["n0".into()]));
}

/// Two nodes that are due, with room for both. The first has an event with these fields, and may be down.
fn advance_with_event(fields: serde_json::Value, is_down: bool, seconds: i64) -> RolloutStatus {
    let mut event = serde_json::json!({
        "id": "evt-a", "nodeName": "n0", "rollout": "test", "reason": "driver-upgrade", "recoveryType": {},
        "state": "blocked", "stateReason": "BudgetFull", "stateMessage": "waiting",
        "detectedAt": Timestamp::UNIX_EPOCH, "lastUpdated": Timestamp::UNIX_EPOCH,
    });
    json_patch::merge(&mut event, &fields);
    let report = AssignmentReport { id: ID.into(), run: "run".into(), ..AssignmentReport::default() };
    let idle = NodeStatus { assignments: vec![report], ..NodeStatus::default() };
    let busy = NodeStatus { events: vec![serde_json::from_value(event).unwrap()], ..idle.clone() };
    let members = [("n0", &busy, is_down), ("n1", &idle, false)].map(|(name, status, is_down)| Member {
        name: name.into(),
        status: Some(status),
        absence: is_down.then(|| "it is not Ready".into()),
        is_fenced: false,
        is_cordoned: false,
    });
    let candidate = |member| Candidate {
        member,
        is_due: Some(true),
        exclusion: None,
        weight: 1,
        is_unavailable: false,
        malfunction: None,
        skips_canary: false,
    };
    let rollout = NodeRollout {
        id: ID.into(),
        name: "test".into(),
        run: "run".into(),
        retry: 0,
        suspend: false,
        safeguards: &Safeguards::default(),
        problem: None,
        max_parallel: 2,
        max_unavailable: 2,
        asks_first: false,
        earlier: &RolloutStatus::default(),
        generation: None,
        overrides: Default::default(),
        now: Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds),
    };
    rollout.advance(&members.each_ref().map(candidate))
}

#[test]
fn a_node_that_is_not_proven_keeps_the_only_turn_through_a_retry() {
    let turns = |fields| advance_with_event(fields, false, 0).turns.into_keys().collect::<Vec<_>>();
    assert_eq!(turns(serde_json::json!({})), ["n0", "n1"]);
    assert_eq!(turns(serde_json::json!({ "unproven": true })), ["n0"]);
}

#[test]
fn a_node_that_stays_down_in_mid_work_or_refuses_its_work_fails_in_the_end() {
    let attempt = serde_json::json!({
        "number": 1, "type": "driver-upgrade", "affectedDevices": [], "approvalId": ID, "startedAt": Timestamp::UNIX_EPOCH,
    });
    for (fields, is_down, limit) in [
        (serde_json::json!({ "attempts": [attempt] }), true, SILENCE_LIMIT),
        (serde_json::json!({ "stateReason": "Refused" }), false, STALL_LIMIT),
    ] {
        let failed = |seconds| advance_with_event(fields.clone(), is_down, seconds).error_nodes;
        assert_eq!((failed(limit.as_secs() - 1), failed(limit.as_secs())), (vec![], vec!["n0".into()]));
    }
}

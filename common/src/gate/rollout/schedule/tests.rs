//! The scheduler's promises, for every pacing that a kind can ask for.

use proptest::prelude::*;

use super::*;

fn pacing() -> impl Strategy<Value = Pacing> {
    (1..4usize, 1..6usize, 0..3usize, any::<[bool; 3]>()).prop_map(
        |(max_parallel, max_unavailable, max_failures, flags)| Pacing {
            max_parallel,
            max_unavailable,
            max_failures,
            canary: flags[0].then_some(Canary { soak_seconds: 60, is_held: false }),
            keeps_turn_until_proven: flags[1],
            revokes_unused_turns: flags[2],
            ..Pacing::default()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_turn_is_given_beyond_a_budget_after_too_many_failures_or_before_the_soak_has_ended(
        mut pacing in pacing(),
        is_bad in prop::collection::vec(prop::bool::weighted(0.2), 1..8),
        steps in prop::collection::vec((any::<prop::sample::Index>(), 0..40i64, prop::bool::weighted(0.1)), 0..80),
    ) {
        let due = |index| NodeProgress { name: format!("n{index}"), phase: NodePhase::Due, weight: 1, ..Default::default() };
        let mut nodes: Vec<_> = (0..is_bad.len()).map(due).collect();
        let (mut current, mut now, mut first_done) = (Schedule::default(), Timestamp::UNIX_EPOCH, None::<Timestamp>);
        for (choice, seconds, is_suspended) in steps {
            now += SignedDuration::from_secs(seconds);
            pacing.is_suspended = is_suspended;
            let next = schedule(&pacing, current.clone(), &mut nodes, now);
            let failed = nodes.iter().filter(|node| node.has_failed()).count();
            let busy = nodes.iter().filter(|node| next.has_turn(node) && !node.has_failed()).count();
            prop_assert!(busy <= pacing.max_parallel && next.turns.len() <= pacing.max_unavailable);
            prop_assert!(nodes.iter().all(|node| !node.is_working || next.has_turn(node)));
            for node in nodes.iter().filter(|node| next.has_turn(node) && !current.has_turn(node)) {
                prop_assert!(!is_suspended && failed <= pacing.max_failures && node.phase == NodePhase::Due);
                let has_soaked = first_done.is_some_and(|since| has_lasted(since, 60, now));
                prop_assert!(pacing.canary.is_none() || has_soaked || (node.name == "n0" && failed == 0));
            }
            current = next;

            let index = choice.index(nodes.len());
            let node = &mut nodes[index];
            if node.is_working {
                node.is_working = false;
                node.was_changed = true;
                node.phase = if is_bad[index] { NodePhase::Failed("bad".into()) } else { NodePhase::Done };
                if !is_bad[index] {
                    first_done.get_or_insert(now);
                }
            } else if node.phase == NodePhase::Due && current.has_turn(node) {
                node.is_working = true;
            }
        }
    }
}

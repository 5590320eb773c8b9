use RecoveryType::*;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::resources::*;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

struct Scene {
    node: Node,
    plans: Vec<GPURecoveryPlan>,
    approvals: Vec<Approval>,
    orders: Vec<Order>,
    status: NodeStatus,
    decisions: Vec<Decision>,
    drain: DrainProgress,
    working_since: Option<Timestamp>,
    now: Timestamp,
}

fn plan(name: &str, spec: Value) -> GPURecoveryPlan {
    GPURecoveryPlan::new(name, serde_json::from_value(spec).unwrap())
}

impl Scene {
    fn new() -> Self {
        let mut scene = Self {
            node: Node { name: "n1".into(), labels: [("rack".into(), "a".into())].into(), uid: "uid".into() },
            plans: vec![plan("p", json!({}))],
            approvals: Vec::new(),
            orders: Vec::new(),
            status: NodeStatus::default(),
            decisions: Vec::new(),
            drain: DrainProgress::Done,
            working_since: None,
            now: START,
        };
        scene.raise();
        scene
    }

    fn raise(&mut self) {
        let option = |kind| json!({ "type": kind, "affectedDevices": ["0000:03:00.0"] });
        let event = json!({
            "id": format!("evt-{}", self.status.events.len()), "nodeName": "n1", "plan": "p", "reason": "gpu-wedged",
            "recoveryType": { "suggestedType": "sbr" }, "state": "waiting-approval", "stateReason": "NeedsApproval",
            "stateMessage": "", "detectedAt": START, "lastUpdated": START,
            "options": [option(Flr), option(Sbr), option(Slot), option(Reflash), { "type": "amc", "refusal": "no AMC" }],
        });
        self.status.events.push(serde_json::from_value(event).unwrap());
    }

    fn approve(&mut self, spec: Value) {
        let mut approval = Approval::new(format!("a{}", self.approvals.len()), serde_json::from_value(spec).unwrap());
        self.now += SignedDuration::from_secs(1);
        record_first_seen(&mut approval, self.status.open_events(), self.now);
        self.approvals.push(approval);
    }

    fn decide(&mut self) -> &[Decision] {
        let (node, plans, approvals, orders) = (&self.node, &self.plans[..], &self.approvals[..], &self.orders[..]);
        let gate = Gate {
            node,
            plans,
            approvals,
            orders,
            updates: &[],
            assignments: &[],
            undrainable: None,
            dry_run: false,
            closed: None,
            plans_over_max_faulty: &[],
            is_quarantined: false,
            workloads: Workloads::KnownToDrainHook,
            working_since: self.working_since,
            now: self.now,
        };
        self.decisions = gate.decide(&self.status, &self.decisions, |_, _| self.drain.clone());
        &self.decisions
    }

    fn granted(&mut self) -> Option<RecoveryType> {
        self.decide().iter().find(|decision| decision.verdict == Verdict::Grant)?.work.as_ref().map(|work| work.r#type)
    }

    fn reason(&mut self) -> StateReason {
        self.decide()[0].cause.reason
    }

    /// Does the agent's part for the granted event, if there is one.
    fn attempt(&mut self, result: Option<AttemptResult>, escalates_to: Option<RecoveryType>) {
        let Some(decision) = self.decide().iter().find(|decision| decision.verdict == Verdict::Grant).cloned() else {
            return;
        };
        let work = decision.work.unwrap();
        let attempt = json!({
            "number": work.attempt, "type": work.r#type, "affectedDevices": [], "approvalId": work.approval_id,
            "startedAt": self.now, "result": result, "escalatesTo": escalates_to,
        });
        let event = self.status.events.iter_mut().find(|event| event.id == decision.event_id).unwrap();
        event.attempts.push(serde_json::from_value(attempt).unwrap());
        if result == Some(AttemptResult::Failed) && escalates_to.is_none() {
            event.needs_event_approval = Some(StateReason::NeedsEventApproval.because("it failed"));
        }
    }

    fn fail(&mut self, escalates_to: Option<RecoveryType>) {
        self.attempt(Some(AttemptResult::Failed), escalates_to);
    }

    fn hold(&mut self, seconds: i64) {
        let expires_at = Some(self.now + SignedDuration::from_secs(seconds));
        self.orders.push(Order {
            name: "h".into(),
            request: RequestSpec { expires_at, ..RequestSpec::new(RequestAction::Hold) },
        });
    }
}

#[test]
fn a_drain_gets_its_whole_time_again_after_the_gate_was_away() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0" }));
    scene.drain = DrainProgress::Pending("a pod".into());
    assert_eq!(scene.reason(), StateReason::Draining);
    scene.now += SignedDuration::from_hours(1);
    scene.working_since = Some(scene.now);
    scene.now += SignedDuration::from_secs(i64::from(Drain::default().timeout_seconds) - 1);
    assert_eq!(scene.reason(), StateReason::Draining);
    scene.now += SignedDuration::from_secs(1);
    assert_eq!(scene.reason(), StateReason::DrainTimeout);
}

#[test]
fn an_agent_that_is_late_for_its_grant_keeps_its_approval_twice_and_then_fails() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0" }));
    for number in 1..=3 {
        assert_eq!(scene.granted(), Some(Sbr));
        scene.now += SignedDuration::from_hours(1);
        assert_eq!(scene.reason(), if number < 3 { StateReason::AgentLate } else { StateReason::DrainFailed });
        let attempt = json!({
            "number": number, "type": "sbr", "affectedDevices": [], "approvalId": "a0", "startedAt": scene.now,
            "result": "withdrawn", "reason": "AgentLate",
        });
        scene.status.events[0].attempts.push(serde_json::from_value(attempt).unwrap());
    }
}

#[test]
fn a_node_gets_nothing_under_a_plan_that_does_not_select_it() {
    let mut scene = Scene::new();
    scene.plans = vec![plan("p", json!({ "nodeSelector": { "rack": "b" } }))];
    scene.approve(json!({ "selector": {}, "persistent": true }));
    assert_eq!((scene.granted(), scene.reason()), (None, StateReason::AwaitingGate));
}

#[test]
fn an_approval_given_in_a_dry_run_allows_nothing_real_on_those_nodes() {
    for (names, granted) in [("n1", None), ("*", None), ("n2", Some(Sbr))] {
        let mut scene = Scene::new();
        scene.approve(json!({ "selector": {}, "persistent": true }));
        scene.approvals[0].dry_run_nodes = vec![names.into()];
        assert_eq!(scene.granted(), granted, "{names}");
    }
}

#[test]
fn the_audit_trail_takes_only_attempts_that_were_allowed_and_only_from_their_own_node() {
    let mut scene = Scene::new();
    scene.approve(json!({ "selector": {}, "persistent": true }));
    scene.attempt(None, None);
    let (mut allowed, approval) = (Vec::new(), &mut scene.approvals[0]);
    record_uses(approval, "n1", &scene.status, Trust::Only(&allowed));
    assert_eq!(approval.status.uses, []);

    note_allowed(&mut allowed, scene.decisions.iter().chain(&scene.decisions), START);
    record_uses(approval, "n1", &scene.status, Trust::Only(&allowed));
    scene.status.events[0].attempts[0].result = Some(AttemptResult::Succeeded);
    record_uses(approval, "n2", &scene.status, Trust::Only(&[]));
    let uses: Vec<_> = approval.status.uses.iter().map(|used| (&*used.node_name, used.result, used.time)).collect();
    assert_eq!((allowed.len(), uses), (1, vec![("n1", None, START)]));
}

#[test]
fn the_most_specific_plan_wins() {
    let plans = [
        plan("b", json!({})),
        plan("a", json!({})),
        plan("vendor", json!({ "vendorId": "0x8086" })),
        plan("node", json!({ "nodeSelector": { "rack": "a" } })),
        plan("elsewhere", json!({ "nodeSelector": { "rack": "b" }, "subDeviceId": "0x0001" })),
        plan("device", json!({ "deviceId": "0xe20b" })),
        plan("sub", json!({ "subVendorId": "0x0001" })),
    ];
    let order: Vec<_> = policies(&plans, &Scene::new().node).into_iter().map(|policy| policy.plan).collect();
    assert_eq!(order, ["sub", "device", "node", "vendor", "a", "b"]);
}

#[test]
fn an_event_approval_covers_one_attempt_even_when_given_twice() {
    let mut scene = Scene::new();
    assert_eq!(scene.reason(), StateReason::NeedsApproval);
    scene.approve(json!({ "eventId": "evt-0" }));
    scene.approve(json!({ "eventId": "evt-0" }));
    assert_eq!(scene.granted(), Some(Sbr));
    scene.fail(Some(Slot));
    assert_eq!(scene.reason(), StateReason::EscalationNeedsApproval);
    scene.approve(json!({ "eventId": "evt-0" }));
    assert_eq!(scene.granted(), Some(Slot));
}

#[test]
fn a_selector_goes_on_from_a_refused_reset_only_as_far_as_it_may_escalate() {
    for (terms, granted) in [
        (json!({ "selector": {} }), None),
        (json!({ "selector": {}, "escalateTo": "slot" }), None),
        (json!({ "selector": {}, "escalateTo": "reboot" }), Some(Reboot)),
        (json!({ "selector": {}, "override": { "recoveryType": "flr" } }), Some(Flr)),
    ] {
        let mut scene = Scene::new();
        let event = &mut scene.status.events[0];
        (event.recovery_type.suggested_type, event.recovery_type.refused_type) = (Some(Reboot), Some(Amc));
        event.options.push(RepairOption::possible(Reboot, String::new(), Vec::new()));
        scene.approve(terms.clone());
        assert_eq!(scene.granted(), granted, "{terms}");
    }
}

#[test]
fn escalation_is_covered_up_to_its_limit_and_no_further() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0", "override": { "recoveryType": "flr" }, "escalateTo": "sbr" }));
    assert_eq!(scene.granted(), Some(Flr));
    scene.fail(Some(Sbr));
    assert_eq!(scene.granted(), Some(Sbr));
    scene.fail(Some(Slot));
    assert_eq!(scene.granted(), None);
}

#[test]
fn a_withdrawn_attempt_does_not_spend_its_approval() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0" }));
    scene.attempt(Some(AttemptResult::Withdrawn), None);
    assert_eq!(scene.decide()[0].work.as_ref().unwrap().attempt, 2);
}

#[test]
fn a_one_shot_selector_arms_nothing_for_later() {
    let mut scene = Scene::new();
    scene.approve(json!({ "selector": {} }));
    scene.status.events[0].state = EventState::Succeeded;
    scene.raise();
    assert_eq!(scene.granted(), None);
    scene.approve(json!({ "selector": {}, "persistent": true }));
    scene.status.events[1].state = EventState::Succeeded;
    scene.raise();
    assert_eq!(scene.granted(), Some(Sbr));
}

#[test]
fn a_selector_covers_only_what_it_selects() {
    let covers = |selector: Value, change: fn(&mut RecoveryEvent)| {
        let mut scene = Scene::new();
        change(&mut scene.status.events[0]);
        scene.approve(json!({ "selector": selector, "persistent": true }));
        scene.granted().is_some()
    };
    assert!(covers(json!({ "nodeName": "n1", "nodeSelector": { "rack": "a" }, "recoveryType": "sbr" }), |_| ()));
    assert!(!covers(json!({ "nodeName": "n2" }), |_| ()));
    assert!(!covers(json!({ "nodeSelector": { "rack": "b" } }), |_| ()));
    assert!(!covers(json!({ "recoveryType": "slot" }), |_| ()));
    assert!(!covers(json!({}), |event| event.recovery_type.suggested_type = Some(Reflash)));
    assert!(!covers(json!({}), |event| event.plan = None));
    assert!(!covers(json!({}), |event| event.needs_event_approval = Some(StateReason::NeedsReplacement.because(""))));
}

#[test]
fn a_plans_approval_covers_no_other_plans_device() {
    let mut scene = Scene::new();
    let approvals = json!({ "approvals": [{ "selector": {}, "persistent": true }] });
    scene.approvals = Approval::of_plan(&plan("other", approvals.clone())).collect();
    assert_eq!(scene.granted(), None);
    scene.approvals = Approval::of_plan(&plan("p", approvals)).collect();
    assert_eq!(scene.granted(), Some(Sbr));
    scene.approvals[0].consumed = true;
    assert_eq!(scene.granted(), None);
}

#[test]
fn an_approval_that_lapses_during_the_drain_grants_nothing() {
    for lapse in [
        (|scene| scene.approvals[0].spec.terms.revoked = true) as fn(&mut Scene),
        |scene| scene.approvals[0].spec.terms.expires_at = Some(scene.now),
        |scene| scene.now += SignedDuration::from_mins(2),
        |scene| scene.plans[0].spec.suspend = true,
        |scene| scene.hold(60),
    ] {
        let mut scene = Scene::new();
        scene.approve(json!({ "eventId": "evt-0", "window": { "start": "08:00", "end": "08:01" } }));
        scene.drain = DrainProgress::Pending("a job".into());
        assert_eq!(scene.decide()[0].verdict, Verdict::Drain);
        scene.drain = DrainProgress::Done;
        lapse(&mut scene);
        assert_eq!(scene.granted(), None);
    }
}

#[test]
fn a_claimed_attempt_is_told_to_stop_when_its_approval_is_revoked() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0" }));
    scene.attempt(None, None);
    assert_eq!(scene.decide()[0].verdict, Verdict::Grant);
    scene.approvals[0].spec.terms.revoked = true;
    assert_eq!(scene.decide()[0].verdict, Verdict::Stop);
}

#[test]
fn a_drain_that_runs_out_of_time_names_its_blocker() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0" }));
    scene.drain = DrainProgress::Pending("job 7".into());
    scene.decide();
    scene.now += SignedDuration::from_secs(300);
    let decision = &scene.decide()[0];
    assert_eq!((decision.verdict, decision.cause.reason), (Verdict::Abandon, StateReason::DrainTimeout));
    assert!(decision.cause.message.contains("job 7"));
}

#[test]
fn a_refused_type_is_blocked_and_names_the_alternatives() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0", "override": { "recoveryType": "amc" } }));
    let decision = &scene.decide()[0];
    assert_eq!(decision.verdict, Verdict::Block);
    assert!(decision.cause.message.starts_with("amc reset refused: no AMC; approve with --as"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_sequence_of_moves_gets_more_than_was_approved(moves in prop::collection::vec((0..9, 0..4usize), 1..40)) {
        let mut scene = Scene::new();
        for (kind, pick) in moves {
            match kind {
                0 => scene.raise(),
                1 => scene.approve(json!({ "eventId": format!("evt-{pick}") })),
                2 => scene.approve(json!({ "selector": {} })),
                3 => scene.approvals.iter_mut().skip(pick).for_each(|approval| approval.spec.terms.revoked = true),
                4 => scene.hold(5),
                5 => scene.now += SignedDuration::from_secs(5),
                6 => scene.drain = if pick == 0 { DrainProgress::Pending(String::new()) } else { DrainProgress::Done },
                _ => scene.fail((pick > 1).then_some(Slot)),
            }
            let decisions = scene.decide().to_vec();
            let active: Vec<_> = decisions.iter().filter(|one| matches!(one.verdict, Verdict::Drain | Verdict::Grant)).collect();
            prop_assert!(active.len() <= 1);
            for decision in active {
                let work = decision.work.as_ref().unwrap();
                let approval = scene.approvals.iter().find(|approval| approval.id == work.approval_id).unwrap();
                let event = scene.status.event(&decision.event_id).unwrap();
                prop_assert!(!approval.spec.terms.revoked);
                prop_assert!(approval.status.open_events.contains_key(&event.id));
                prop_assert!(event.attempts.iter().all(|attempt| attempt.approval_id != approval.id));
                prop_assert!(scene.orders.iter().all(|hold| hold.request.expires_at.unwrap() <= scene.now));
            }
        }
    }
}

#[test]
fn a_drain_whose_plan_is_deleted_is_given_up_and_not_widened() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0" }));
    scene.drain = DrainProgress::Pending("a job".into());
    scene.decide();
    scene.plans.clear();
    assert_eq!(scene.decide()[0].verdict, Verdict::Abandon);
    (scene.status.events[0].plan, scene.drain) = (None, DrainProgress::Done);
    assert_eq!(scene.decide()[0].verdict, Verdict::Abandon);
}

#[test]
fn an_unclaimed_grant_is_renewed_while_the_gate_lives_and_given_up_in_the_end() {
    let mut scene = Scene::new();
    scene.approve(json!({ "eventId": "evt-0" }));
    let mut limits = Vec::new();
    while let Some(limit) = scene.decide()[0].claim_by {
        assert!((60..=120).contains(&limit.duration_since(scene.now).as_secs()));
        limits.push(limit);
        scene.now += SignedDuration::from_secs(10);
    }
    limits.dedup();
    assert_eq!((limits.len(), scene.decisions[0].verdict), (6, Verdict::Abandon));
    assert_eq!(scene.decisions[0].cause.reason, StateReason::AgentLate);
}

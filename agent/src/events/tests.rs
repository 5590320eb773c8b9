use defib_common::resources::*;
use defib_signatures::{Fault, Remedy};
use jiff::SignedDuration;

use super::*;

const CARD: PciAddress = PciAddress::new(0, 3, 0, 0);
const OTHER_CARD: PciAddress = PciAddress::new(0, 4, 0, 0);
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn raise(events: &mut Events, card: PciAddress, fault: &Fault) -> EventId {
    events.add(TrackedEvent::open("node", Some(card), fault.reason, NOW));
    events.apply(card, EventChange::Worsen(fault), NOW);
    events.open_for(card).unwrap().event.id.clone()
}

#[test]
fn severity_only_rises_and_a_repeat_asks_for_no_new_options() {
    let mut events = Events::default();
    raise(&mut events, CARD, &Fault::lost("gone"));
    assert!(events.take_changed());
    assert!(!events.apply(CARD, EventChange::Worsen(&Fault::wedged("wedged")), NOW));
    assert!(!events.take_changed());
    assert_eq!(events.open_for(CARD).unwrap().remedy, Some(Remedy::PowerCycle));
}

#[test]
fn a_closed_event_is_not_opened_again_by_a_late_step() {
    let mut events = Events::default();
    let id = raise(&mut events, CARD, &Fault::wedged("wedged"));
    events.apply(&id, EventChange::Cancel(StateReason::Dismissed.because("dismissed")), NOW);
    events.apply(
        &id,
        EventChange::ShowStep { step: Step::Reset, message: "resetting".into(), holders: Vec::new() },
        NOW,
    );
    events.apply(&id, EventChange::Show(EventState::Failed, StateReason::Overdue.because("overdue")), NOW);
    assert_eq!(events.get(&id).unwrap().event.state, EventState::Cancelled);
    assert!(events.open_for(CARD).is_none());
}

#[test]
fn the_end_of_a_dry_run_gives_an_open_event_a_new_id_and_keeps_its_evidence() {
    let mut events = Events::default();
    let id = raise(&mut events, CARD, &Fault::wedged("wedged"));
    events.apply(CARD, EventChange::AddEvidence { source: "kmsg", message: "wedged" }, NOW);
    events.apply(CARD, EventChange::Suggest(RecoveryType::Sbr), NOW);
    events.end_dry_run(false, NOW);
    assert_eq!(events.open_for(CARD).unwrap().event.id, id);
    events.end_dry_run(true, NOW);
    let successor = &events.open_for(CARD).unwrap().event;
    assert_ne!(successor.id, id);
    assert_eq!(successor.evidence[0].message, "wedged");
}

#[test]
fn after_a_restart_another_event_that_wants_one_needs_an_approval_by_name() {
    let mut events = Events::default();
    let cause = raise(&mut events, CARD, &Fault::lost("gone"));
    let other = raise(&mut events, OTHER_CARD, &Fault::lost("gone"));
    events.apply(OTHER_CARD, EventChange::Suggest(RecoveryType::Reboot), NOW);
    events.apply(OTHER_CARD, EventChange::Project(None), NOW);
    events.supersede_other_restarts(&cause, NOW);
    let successor = events.open_for(OTHER_CARD).unwrap();
    assert_ne!(successor.event.id, other);
    assert!(successor.manual_reason.is_some());
    assert!(events.get(&cause).unwrap().is_open());
}

#[test]
fn damage_that_is_reported_twice_makes_one_event() {
    let mut events = Events::default();
    events.report_damage("node", "journal.json is empty", NOW);
    events.report_damage("node", "gate.json is missing", NOW);
    assert_eq!((events.iter().count(), events.damage().unwrap().event.evidence.len()), (1, 2));
}

#[test]
fn only_a_new_state_is_for_the_notify_hook() {
    let mut events = Events::default();
    raise(&mut events, CARD, &Fault::wedged("wedged"));
    assert_eq!(events.log_changes(None, NOW, |_, _| {}).len(), 1);
    events.apply(CARD, EventChange::AddEvidence { source: "kmsg", message: "more" }, NOW);
    let mut changes = 0;
    assert!(events.log_changes(None, NOW, |_, _| changes += 1).is_empty());
    assert_eq!(changes, 1);
}

#[test]
fn the_oldest_finished_events_are_forgotten_but_not_one_whose_attempt_still_runs() {
    let mut events = Events::default();
    let mut ids = Vec::new();
    for second in 0..FINISHED_EVENTS_KEPT as i64 + 2 {
        ids.push(raise(&mut events, CARD, &Fault::wedged("wedged")));
        let dismissal = EventChange::Cancel(StateReason::Dismissed.because("by force"));
        events.apply(CARD, dismissal, NOW + SignedDuration::from_secs(second));
    }
    events.log_changes(Some(&ids[0]), NOW, |_, _| {});
    let forgotten: Vec<_> = ids.iter().filter(|id| events.get(id).is_none()).collect();
    assert_eq!(forgotten, [&ids[1]]);
}

#[test]
fn a_card_must_pass_every_test_that_it_has_failed_for_as_long_as_it_lasted() {
    let mut events = Events::default();
    raise(&mut events, CARD, &Fault::wedged("wedged"));
    for (kind, seconds) in [("long", 5000), ("quick", 3), ("long", 20)] {
        let result = serde_json::from_value(serde_json::json!({
            "kind": kind, "trigger": "requested", "outcome": "failed", "message": "",
            "startedAt": NOW, "finishedAt": NOW + SignedDuration::from_secs(seconds),
        }));
        events.apply(CARD, EventChange::NoteFailedTest(&result.unwrap()), NOW);
    }
    let tests = events.open_for(CARD).unwrap().with_failed_tests(Policy::default()).tests.unwrap();
    assert_eq!((tests.after_repair, tests.long_seconds), (vec![TestKind::Quick, TestKind::Long], 5000));
}

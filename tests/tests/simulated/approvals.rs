use defib_common::{
    gate::ApprovalState,
    resources::{EventState::*, *},
};
use defib_tests::{Machine, Rehearsal, plan, resource};

use crate::*;

#[test]
fn an_approval_in_a_file_covers_one_attempt_across_reloads_and_restarts() {
    let host = Rehearsal::with("", &[]);
    let event = host.inject(GPU, "dead");
    host.write(
        "config/approval.yaml",
        &resource("RecoveryApproval", &format!("eventId: {}, approvedBy: ops", event.id)),
    );
    host.reload();
    assert_eq!(host.await_state(GPU, Failed).approved_by.as_deref(), Some("ops"));

    host.write(
        "config/approval.yaml",
        &resource("RecoveryApproval", &format!("eventId: {}, comment: reworded", event.id)),
    );
    host.reload();
    host.crash();
    host.start("");
    assert_eq!((host.await_state(GPU, Failed).attempts.len(), host.resets()), (1, vec![GPU.into(), AUDIO.into()]));
    let report = host.snapshot().approvals.remove(0);
    assert_eq!(
        (report.state, report.approval.status.uses[0].result),
        (ApprovalState::Spent, Some(AttemptResult::Failed))
    );
}

#[test]
fn a_one_shot_selector_covers_what_is_open_and_nothing_later() {
    let host = Rehearsal::with("approvals: [{selector: {}}]", &[]);
    host.refuses("defib approve --all", 1, "no open event");
    assert_eq!([GPU, OTHER].map(|address| host.inject(address, "wedged").state), [WaitingApproval; 2]);
    host.run("defib approve --all --wait");
    let [first, second] = [GPU, OTHER].map(|address| host.await_state(address, Succeeded).attempts.remove(0));
    assert!(first.finished_at.unwrap() <= second.started_at, "one repair at a time");
    assert_eq!(host.inject(GPU, "wedged").state, WaitingApproval);
}

#[test]
fn a_card_that_keeps_failing_needs_replacement_and_its_count_survives_a_restart() {
    let host = Rehearsal::with(&format!("maxRetries: 2, escalation: [slot], {ALWAYS}"), &[]);
    for (count, fault) in [(1, "wedged-hard"), (2, "wedged")] {
        host.run(&format!("defib inject {GPU} {fault}"));
        host.await_success(&format!("[ $(defib events | grep -c succeeded) = {count} ]"));
    }
    host.crash();
    host.start("");
    assert_eq!(host.inject(GPU, "wedged").state_reason, StateReason::NeedsReplacement);
    host.refuses(&format!("defib replaced {GPU}"), 1, "the serial number of the one that failed");

    host.run(&format!("defib inject {GPU} swapped; defib replaced {GPU}"));
    host.await_state(GPU, Cancelled);
    host.run(&format!("defib inject {GPU} wedged"));
    host.await_state(GPU, Succeeded);
}

#[test]
fn a_failed_event_is_beyond_any_selector() {
    let host = Rehearsal::with(ALWAYS, &[]);
    host.run(&format!("defib inject {GPU} wedged-hard"));
    let event = host.await_state(GPU, Failed);
    host.refuses("defib approve --all", 1, "no open event");
    host.run(&format!("defib approve {} --as slot --wait", event.id));
    assert_eq!(host.await_state(GPU, Succeeded).attempts.len(), 2);
}

#[test]
fn a_device_without_a_plan_is_reported_never_quarantined_and_repaired_only_by_name() {
    let host = Rehearsal::with("deviceId: '0x1234'", &[("quarantine", "")]);
    host.run("defib approve --all --persistent");
    let event = host.inject(GPU, "wedged");
    assert_eq!(event.state_reason, StateReason::NoPlan);
    host.run(&format!("defib approve {} --wait", event.id));
    assert_eq!(host.hooks_run(), "");
    host.refuses("defib status", 0, "it matches no device");
}

#[test]
fn a_hold_outranks_every_approval_and_survives_a_restart() {
    let host = Rehearsal::with(ALWAYS, &[]);
    host.run("defib hold --for 4h --comment 'big run'");
    host.crash();
    host.start("");
    let event = host.inject(GPU, "wedged");
    assert!(event.state_reason == StateReason::OnHold && event.state_message.ends_with("big run"));

    host.write("config/hold.yaml", &resource("RecoveryRequest", "action: hold"));
    host.reload();
    host.refuses("defib hold --release", 1, "still on hold");
    assert_eq!(host.resets(), NONE);
    host.run("rm config/hold.yaml");
    host.reload();
    host.await_state(GPU, Succeeded);
}

#[test]
fn saying_stop_while_a_repair_waits_for_holders_stops_it() {
    for (stop, reason) in [
        ("revoke APPROVAL", StateReason::NeedsApproval),
        ("hold --for 1h", StateReason::OnHold),
        ("dismiss EVENT", StateReason::Dismissed),
    ] {
        let host = Rehearsal::with("pause: {services: [xpumd]}", &[]);
        host.run(&format!("defib inject {GPU} held; defib approve {}", host.inject(GPU, "wedged").id));
        let event = host.await_reason(GPU, StateReason::DeviceHeld);
        assert_eq!(host.hardware()["services"]["xpumd"]["running"], false);
        let stop = stop.replace("APPROVAL", &event.approval_id.unwrap()).replace("EVENT", event.id.as_str());
        host.run(&format!("defib {stop}; defib inject {GPU} released"));
        assert_eq!(host.await_reason(GPU, reason).attempts[0].result, Some(AttemptResult::Withdrawn));
        assert_eq!((host.resets(), &host.hardware()["services"]["xpumd"]["running"]), (vec![], &true.into()));
    }
}

#[test]
fn a_request_in_a_file_is_carried_out_once() {
    let host = Rehearsal::with(ALWAYS, &[]);
    host.write(
        "config/request.yaml",
        &resource("RecoveryRequest", "action: repair, nodeName: node1, device: '0B:00.0', recoveryType: flr"),
    );
    host.reload();
    host.await_state(OTHER, Succeeded);
    host.reload();
    host.stop();
    host.start("");
    assert_eq!((host.events().len(), host.resets()), (1, vec![OTHER.into()]));
}

#[test]
fn a_dry_run_touches_nothing_and_its_approvals_do_not_come_alive_later() {
    let host = Rehearsal::default();
    host.write("config/plan.yaml", &plan(""));
    ["quarantine", "drain", "notify"].iter().for_each(|hook| host.hook(hook, ""));
    host.start("--dry-run");
    let event = host.inject(GPU, "wedged");
    host.refuses(
        &format!("defib approve {} --wait", event.id),
        1,
        "would drain, then reset the bus below port 0000:00:02.0",
    );
    host.write("config/approval.yaml", &resource("RecoveryApproval", &format!("eventId: {}", event.id)));
    host.reload();
    host.run("defib approve --all --persistent");
    host.stop();
    assert_eq!(host.hooks_run(), "");

    host.start("");
    let event = host.await_state(GPU, WaitingApproval);
    host.refuses(&format!("defib approve {} --dry-run", event.id), 0, &format!("takes down {GPU}, {AUDIO}"));
    assert_eq!(host.resets(), NONE);
}

#[test]
fn a_bad_file_leaves_the_last_good_configuration_in_force() {
    let host = Rehearsal::with(ALWAYS, &[]);
    host.write("config/plan.yaml", &plan("suspend: true"));
    host.write("config/typo.yaml", &resource("RecoveryApproval", "eventID: evt-a"));
    host.reload();
    host.refuses("defib status", 0, "config/typo.yaml:4: spec.eventID: is not a field; did you mean eventId?");
    host.run(&format!("defib inject {GPU} wedged"));
    host.await_state(GPU, Succeeded);

    host.stop();
    host.refuses(Rehearsal::AGENT, 2, "config/typo.yaml:4: spec.eventID");
    host.run("rm config/typo.yaml");
    host.start("");
    assert_eq!(host.inject(GPU, "wedged").state_reason, StateReason::NeedsApproval);
    assert_eq!(host.snapshot().approvals[0].state, ApprovalState::Removed);
}

#[test]
fn a_revoked_approval_is_not_armed_again_by_editing_its_file() {
    let host = Rehearsal::with("", &[]);
    for revoked in [true, false] {
        host.write(
            "config/auto.yaml",
            &resource("RecoveryApproval", &format!("selector: {{}}, persistent: true, revoked: {revoked}")),
        );
        host.reload();
    }
    assert_eq!(host.inject(GPU, "wedged").state, WaitingApproval);
}

#[test]
fn the_record_says_who_revoked_and_released_and_which_card_took_whose_place() {
    let host = Rehearsal::with(ALWAYS, &[]);
    let user = host.run("id -un");
    host.run("defib revoke test/always; defib hold --for 1h --comment 'big\u{9b}run\u{202e}'; defib hold --release");
    host.crash();
    host.start("");
    let snapshot = host.snapshot();
    assert!(snapshot.approvals[0].approval.spec.revoked_by.as_ref().unwrap().contains(&user));
    assert!(snapshot.holds.is_empty() && snapshot.ended_holds[0].released_by.as_ref().unwrap().contains(&user));
    host.refuses("defib approvals", 0, "RELEASED BY");
    host.refuses("defib status -o json", 0, r"big\u009brun\u202e");

    let old = host.inject(GPU, "wedged").serial.unwrap();
    host.run(&format!("defib inject {GPU} swapped"));
    let (event, new) = (host.await_reason(GPU, StateReason::Replaced), host.device(GPU).serial.unwrap());
    assert!(event.state_message.contains(&format!("old serial {old}, new serial {new}")), "{event:?}");
}

#[test]
fn what_is_valid_but_probably_not_meant_is_pointed_out() {
    let host = Rehearsal::with("", &[]);
    host.write("config/blank.yaml", &resource("RecoveryApproval", "selector: {nodeName: }, persistent: true"));
    host.write("config/hold.yaml", &resource("RecoveryRequest", "action: hold, nodeName: node2"));
    host.write("config/plans/unread.yaml", "");
    host.reload();
    for note in ["blank.yaml:4: nodeName: is blank", "it is for node2, and this is node1", "config/plans: is not read"]
    {
        host.refuses("defib status", 0, note);
    }
    host.write("config/hold.yaml", &resource("RecoveryRequest", "action: hold, nodeName: node1.example.com"));
    host.reload();
    assert_eq!(host.inject(GPU, "wedged").state_reason, StateReason::OnHold);
}

use defib_common::resources::{EventState::*, *};
use defib_tests::{Machine, Rehearsal, project};

use crate::*;

/// Holds a repair at its last step for as long as the file `wait` exists.
const LINGER: (&str, &str) = ("validate", "if test -e wait; then exit 75; fi");

fn reboot(host: &Rehearsal, change: impl FnOnce(&mut serde_json::Value)) {
    host.crash();
    host.alter_hardware(|hardware| {
        hardware["boot_id"] = "another".into();
        hardware["log"] = serde_json::json!({ "first": 0, "items": [] });
        change(hardware);
    });
    host.start("");
}

fn linger_in_a_repair() -> Rehearsal {
    let host = Rehearsal::with(ALWAYS, &[LINGER, ("resume", "")]);
    host.run(&format!("touch wait; defib inject {GPU} wedged"));
    host.await_success("grep validate hooks.log");
    host
}

#[test]
fn a_repair_ends_after_a_crash_without_a_second_reset_even_if_the_agent_cannot_start() {
    let host = linger_in_a_repair();
    host.crash();
    host.refuses(&format!("{} --dry-run", Rehearsal::AGENT), 1, "is unfinished");
    host.refuses(
        &format!("rm wait; echo nonsense >config/bad.yaml; {}", Rehearsal::AGENT),
        2,
        "succeeded: config space answers",
    );
    host.run("rm config/bad.yaml");
    host.start("");
    assert_eq!(
        (host.events()[0].state, host.resets().len(), host.hooks_run().as_str()),
        (Succeeded, 2, "validate resume")
    );
}

#[test]
fn a_fault_that_returns_while_the_agent_is_down_fails_the_repair() {
    let host = linger_in_a_repair();
    host.crash();
    host.alter_hardware(|hardware| {
        let log = hardware["log"]["items"].as_array_mut().unwrap();
        log.push(format!("3,{},1,-;xe {GPU}: [drm] device wedged, needs recovery\n", log.len()).into());
    });
    host.run("rm wait");
    host.start("");
    assert!(host.await_state(GPU, Failed).state_message.starts_with("the fault is back"));
}

#[test]
fn a_reboot_voids_a_running_repair_and_a_card_that_it_cured_is_checked_and_handed_back() {
    let host = linger_in_a_repair();
    host.run("defib hold --for 1h");
    reboot(&host, |_| ());
    host.run("rm wait");
    let event = host.await_reason(GPU, StateReason::Recovered);
    assert_eq!((event.attempts[0].reason, host.resets().len()), (Some(StateReason::Interrupted), 2));
}

#[test]
fn a_card_that_is_missing_after_a_reboot_waits_for_a_person() {
    let host = Rehearsal::with(ALWAYS, &[]);
    reboot(&host, |hardware| hardware["functions"][GPU]["listed"] = false.into());
    let event = host.await_reason(GPU, StateReason::NeedsEventApproval);
    assert!(event.reason == EventReason::GpuLost && event.state_message.contains("on purpose"), "{event:?}");
}

#[test]
fn old_lines_raise_nothing_again_with_or_without_the_state_folder() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib approve {} --wait", host.inject(GPU, "wedged").id));
    let live = host.inject(OTHER, "wedged");
    host.crash();
    host.start("");
    assert_eq!(host.events().iter().map(|event| event.state).collect::<Vec<_>>(), [Succeeded, WaitingApproval]);

    host.crash();
    host.run("rm state/journal.* state/gate.*");
    host.start("");
    let events = host.events();
    assert!(events.len() == 1 && events[0].device == live.device && events[0].id != live.id, "{events:?}");
}

#[test]
fn a_damaged_journal_fences_the_host_and_suspends_selectors_until_it_is_dismissed() {
    for file in ["journal", "gate"] {
        let host = Rehearsal::with(ALWAYS, &[("quarantine", "")]);
        host.stop();
        host.run(&format!("truncate -s 30 state/{file}.json"));
        host.start("");
        host.await_success("grep quarantine hooks.log");
        let damage = host.events().remove(0);
        assert_eq!((damage.reason, damage.state), (EventReason::JournalDamaged, Blocked));
        assert_eq!(host.inject(GPU, "wedged").state_reason, StateReason::NeedsEventApproval);
        host.run(&format!("defib dismiss {}", damage.id));
        host.await_state(GPU, Succeeded);
    }
}

#[test]
fn a_state_file_that_is_missing_beside_the_others_is_damage_and_arms_nothing() {
    for files in ["gate.json", "gate.*", "journal.json", "journal.*"] {
        let host = Rehearsal::with(ALWAYS, &[]);
        host.run("defib revoke test/always; defib hold --for 1h");
        let by_name = format!("eventId: {}", host.inject(GPU, "wedged").id);
        host.write("config/approval.yaml", &defib_tests::resource("RecoveryApproval", &by_name));
        host.reload();
        host.stop();
        host.run(&format!("rm state/{files}"));
        host.start("");
        let events = host.events();
        let damage = events.iter().find(|event| event.reason == EventReason::JournalDamaged).expect(files);
        assert!(damage.evidence[0].message.contains("is missing"), "{damage:?}");
        assert!(events.iter().all(|event| event.attempts.is_empty()), "{files}: {events:#?}");
    }
}

#[test]
fn nothing_starts_while_the_journal_cannot_be_written() {
    let host = Rehearsal::with(ALWAYS, &[]);
    host.run("ln -s /dev/full full; mv -f full state/journal.previous");
    host.inject(GPU, "wedged");
    host.await_reason(GPU, StateReason::JournalUnwritable);
    assert_eq!(host.resets(), NONE);
    assert!(crate::commands::get(&host, "/healthz").starts_with("HTTP/1.0 503"));
    host.run("rm state/journal.previous");
    host.await_state(GPU, Succeeded);
    defib_tests::eventually(|| {
        let answer = crate::commands::get(&host, "/healthz");
        if answer.starts_with("HTTP/1.0 200") { Ok(()) } else { Err(answer) }
    });
}

#[test]
fn a_state_folder_that_is_in_use_or_from_a_newer_version_is_refused() {
    let host = Rehearsal::with("", &[]);
    host.refuses(Rehearsal::AGENT, 1, "another agent has this state folder");
    host.refuses(&Rehearsal::AGENT.replace("-dir state", "-dir other"), 1, "another agent is listening");
    host.stop();
    host.run("sed -i 's/\"format\":1/\"format\":2/' state/journal.json");
    host.refuses(Rehearsal::AGENT, 1, "has format 2");
}

#[test]
fn stopping_withdraws_a_repair_that_has_touched_nothing_and_its_approval_still_stands() {
    let host = Rehearsal::with("", &[]);
    host.run(&format!("defib inject {GPU} held; defib approve {}", host.inject(GPU, "wedged").id));
    host.await_reason(GPU, StateReason::DeviceHeld);
    host.stop();
    host.start("");
    host.run(&format!("defib inject {GPU} released"));
    let results: Vec<_> =
        host.await_state(GPU, Succeeded).attempts.iter().map(|attempt| attempt.result.unwrap()).collect();
    assert_eq!(results, [AttemptResult::Withdrawn, AttemptResult::Succeeded]);
}

/// The fixture was saved with one repair done, one failed, and one at its last step. Its dates were then moved on by a
/// century, so that nothing in it expires.
#[test]
fn a_state_folder_of_format_1_opens_whole() {
    let host = Rehearsal::default();
    host.run(&format!("cp -r {} state", project().join("tests/fixtures/state-1").display()));
    host.start("");
    host.await_state(FIRST, Succeeded);
    let snapshot = host.snapshot();
    assert_eq!(
        snapshot.status.events.iter().map(|event| event.state).collect::<Vec<_>>(),
        [Succeeded, Failed, Succeeded]
    );
    assert_eq!(
        snapshot.approvals.iter().map(|report| report.approval.status.uses.len()).collect::<Vec<_>>(),
        [1, 1, 1]
    );
    assert_eq!(snapshot.holds.len(), 1);
}

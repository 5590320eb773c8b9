use defib_common::resources::{EventState::*, *};
use defib_tests::{Machine, Rehearsal};

use crate::*;

const ALL: [(&str, &str); 6] =
    [("quarantine", ""), ("drain", ""), ("pause", ""), ("validate", ""), ("resume", ""), ("release", "")];
/// Records a process that the hook started, then waits for ever.
const HANG: &str = "sleep 1000 & echo $! >child; wait";

fn with_hook(plan: &str, name: &str, script: &str) -> Rehearsal {
    Rehearsal::with(plan, &[&ALL[..], &[(name, script)]].concat())
}

fn await_child_gone(host: &Rehearsal) {
    // Where nothing reaps orphans, it stays as a zombie.
    host.await_success("test -s child && ! grep -qs '^State:.[^Z]' /proc/$(cat child)/status");
}

#[test]
fn the_hooks_run_in_order_and_get_the_event() {
    let host = with_hook("", "drain", "cat >event.json; echo \"$DEFIB_EVENT $DEFIB_DEVICE $DEFIB_NODE\" >variables");
    host.write("config/hooks/notify", "#!/bin/sh\necho $DEFIB_STATE >>states\n");
    host.run("chmod +x config/hooks/notify");
    host.reload();
    let event = host.inject(GPU, "wedged");
    host.run(&format!("defib approve {} --wait", event.id));
    assert_eq!(host.hooks_run(), "quarantine drain pause validate resume release");
    let given: RecoveryEvent = serde_json::from_str(&host.run("cat event.json")).unwrap();
    assert_eq!((given.state, given.recovery_type.r#type), (Draining, Some(RecoveryType::Sbr)));
    assert_eq!(host.run("cat variables"), format!("{} {GPU} node1", event.id));
    host.await_success("[ \"$(paste -sd ' ' states)\" = 'waiting-approval draining in-progress succeeded' ]");
}

#[test]
fn a_drain_is_asked_again_until_it_is_done() {
    let host = with_hook(ALWAYS, "drain", "test -e idle || { echo 'job 42 is running'; exit 75; }");
    host.run(&format!("defib inject {GPU} wedged"));
    host.await_success("[ $(grep -c drain hooks.log) -ge 2 ]");
    assert!(host.await_state(GPU, Draining).state_message.ends_with("job 42 is running"));
    assert_eq!(host.resets(), NONE);
    host.run("touch idle");
    host.await_state(GPU, Succeeded);
}

#[test]
fn a_drain_that_fails_or_hangs_fails_the_attempt_with_the_card_untouched() {
    for (script, reason, words) in [
        ("echo 'no lock' >&2; exit 3", StateReason::DrainFailed, "exited with 3: no lock"),
        ("echo 'job 42'; exit 75", StateReason::DrainTimeout, "job 42"),
        (HANG, StateReason::DrainTimeout, "within 3 s"),
    ] {
        let host = with_hook(&format!("drain: {{timeoutSeconds: 3}}, quarantine: false, {ALWAYS}"), "drain", script);
        host.run(&format!("defib inject {GPU} wedged"));
        let event = host.await_state(GPU, Failed);
        assert!(event.state_reason == reason && event.state_message.contains(words), "{event:?}");
        host.await_success("grep release hooks.log");
        assert_eq!((host.hooks_run().as_str(), host.resets()), ("drain release", vec![]));
        if script == HANG {
            await_child_gone(&host);
        }
    }
}

#[test]
fn revoking_during_a_drain_ends_the_hook_and_releases_the_host() {
    let host = with_hook("quarantine: false", "drain", HANG);
    host.run(&format!("defib approve {}", host.inject(GPU, "wedged").id));
    host.await_success("test -s child");
    host.run(&format!("defib revoke {}", host.events()[0].approval_id.as_ref().unwrap()));
    await_child_gone(&host);
    host.await_success("grep release hooks.log");
    assert_eq!((host.events()[0].state, host.resets()), (WaitingApproval, vec![]));
}

#[test]
fn a_card_that_a_hook_does_not_pass_is_not_handed_back() {
    for (hook, script, reason, hooks) in [
        ("validate", "exit 1", StateReason::VerificationFailed, "drain pause validate resume"),
        ("validate", HANG, StateReason::VerificationFailed, "drain pause validate resume"),
        ("resume", "exit 1", StateReason::ResumeFailed, "drain pause validate resume"),
    ] {
        let host = with_hook("quarantine: false, timeouts: {resetSeconds: 3, settleSeconds: 0}", hook, script);
        let event = host.inject(GPU, "wedged");
        host.refuses(&format!("defib approve {} --wait", event.id), 1, &reason.to_string());
        assert_eq!((host.hooks_run().as_str(), host.snapshot().fenced_for), (hooks, vec![event.id.clone()]));
        host.run(&format!("defib dismiss {}", event.id));
        host.await_success("grep release hooks.log");
    }
}

#[test]
fn a_failed_pause_is_resumed_and_resets_nothing() {
    let host = with_hook("", "pause", "exit 1");
    host.refuses(&format!("defib approve {} --wait", host.inject(GPU, "wedged").id), 1, "PauseFailed");
    assert_eq!((host.hooks_run().as_str(), host.resets()), ("quarantine drain pause resume", vec![]));
}

#[test]
fn the_host_is_released_only_when_its_last_fault_is_over_even_across_a_crash() {
    let host = with_hook("", "release", "test -e reachable");
    let (first, second) = (host.inject(GPU, "wedged"), host.inject(OTHER, "wedged"));
    host.run(&format!("defib approve {} --wait", first.id));
    assert!(!host.hooks_run().contains("release"));
    host.refuses(&format!("defib approve {} --wait", second.id), 0, "the release hook exited with 1");

    host.crash();
    host.run("touch reachable");
    host.start("");
    host.await_absence("defib status", "Fenced");
}

#[test]
fn a_hook_that_would_not_run_is_refused() {
    for (mistake, words) in [
        ("chmod -x drain", "chmod +x"),
        ("mv drain Drain.sh", "rename it to drain"),
        ("mkdir slurm; mv drain slurm", "move it up a level"),
        ("sed -i 1d drain", "does not name its interpreter"),
        ("chmod o+w drain", "can be changed by another user"),
        ("sed -i 's/$/\\r/' drain", "Windows line endings"),
    ] {
        let host = Rehearsal::default();
        host.hook("drain", "");
        host.run(&format!("cd config/hooks; {mistake}"));
        host.refuses("defib check config", 2, words);
        host.refuses(Rehearsal::AGENT, 2, words);
    }
}

#[test]
fn under_when_idle_the_drain_hook_has_no_timeout_until_it_is_told_to_evict() {
    let plan = format!("drain: {{when: idle, idleTimeoutSeconds: 4, timeoutSeconds: 3}}, {ALWAYS}");
    let host = with_hook(&plan, "drain", "echo $DEFIB_DRAIN_WHEN >>asked; test $DEFIB_DRAIN_WHEN = now || exit 75");
    host.run(&format!("defib inject {GPU} wedged"));
    assert_eq!(host.await_state(GPU, Succeeded).attempts.len(), 1);
    assert_eq!(host.run("uniq asked | paste -sd ' '"), "idle now");
}

#[test]
fn a_host_is_handed_over_once_after_its_drain_and_only_under_an_approval_that_names_that() {
    let host = with_hook(&format!("escalation: [replace-node], {ALWAYS}"), "replace-node", "");
    host.run(&format!("defib inject {GPU} dead"));
    let event = host.await_reason(GPU, StateReason::EscalationNeedsApproval);
    assert!(
        event.state_message.ends_with("persistent approval test/always covers resets, and this needs replace-node")
    );
    let page = format!(r#"defib_event_needs_person{{event="{}",node="node1",device="{GPU}""#, event.id);
    assert!(crate::commands::get(&host, "/metrics").contains(&page));
    host.refuses(&format!("defib approve {}", event.id), 1, "--as replace-node");

    host.run(&format!("defib approve {} --as replace-node --wait", event.id));
    assert!(host.hooks_run().ends_with("drain replace-node"), "{}", host.hooks_run());
    host.await_success(&format!("defib history {GPU} | grep handed-over"));
    host.crash();
    host.start("");
    host.await_event(GPU, |event| event.handover().is_some());
    assert!(!crate::commands::get(&host, "/metrics").contains("defib_event_needs_person{"));

    host.run(&format!("defib dismiss {}", event.id));
    host.await_success(&format!("defib history {GPU} | grep dismissed"));
    host.assert_absence(&format!("defib history {GPU}"), "handed-over");
    assert_eq!(host.hooks_run().matches("replace-node").count(), 1);
}

#[test]
fn a_host_is_not_replaced_in_place_of_a_reboot_that_another_event_has() {
    let host = with_hook("escalation: [reboot, replace-node]", "replace-node", "");
    host.run(&format!("defib repair {OTHER} --as reboot; defib inject {GPU} dead"));
    host.run(&format!("defib approve {}", host.await_reason(GPU, StateReason::NeedsApproval).id));
    let event = host.await_event(GPU, |event| event.attempts.iter().any(|attempt| attempt.result.is_some()));
    assert_eq!(event.attempts[0].escalates_to, Some(RecoveryType::Reboot));
}

#[test]
fn no_selector_replaces_a_host_whose_plan_allows_selectors_no_repair() {
    let always = "approvals: [{id: always, selector: {}, persistent: true, escalateTo: replace-node}]";
    let host = with_hook(&format!("escalation: [replace-node], maxRetries: 0, {always}"), "replace-node", "");
    host.run(&format!("defib inject {GPU} wedged"));
    let event = host.await_reason(GPU, StateReason::NeedsReplacement);
    assert_eq!(event.recovery_type.suggested_type, Some(RecoveryType::Sbr));
}

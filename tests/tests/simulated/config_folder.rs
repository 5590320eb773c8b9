//! The config folder after a failed save, and under a storm of reloads.

use defib_common::resources::{EventState::*, StateReason, UpdateState};
use defib_tests::{Machine, Rehearsal, resource};
use nix::sys::signal::Signal;

use crate::*;

#[test]
fn a_plan_that_is_cut_to_nothing_releases_nothing_at_a_reload_or_a_start() {
    let host = Rehearsal::with("", &[("quarantine", ""), ("release", "")]);
    let event = host.inject(GPU, "wedged");
    host.await_success("grep quarantine hooks.log");
    host.run("cp config/plan.yaml saved; : >config/plan.yaml");
    host.refuses("defib check config", 2, "config/plan.yaml: is empty");
    host.refuses("defib check config/plan.yaml", 2, "config/plan.yaml: is empty");
    host.reload();
    host.refuses("defib status", 0, "the last reload was refused: config/plan.yaml: is empty");

    host.stop();
    host.start("");
    host.refuses("defib status", 0, "config/plan.yaml: is empty");
    assert_eq!(host.inject(OTHER, "wedged").plan.as_deref(), Some("test"));
    host.refuses(&format!("defib approve {}", event.id), 0, "nothing starts while config/plan.yaml: is empty");
    host.run(&format!("defib dismiss {}", host.await_state(OTHER, WaitingApproval).id));
    assert_eq!((host.hooks_run().as_str(), host.resets()), ("quarantine", vec![]));

    host.run("cp saved config/plan.yaml; echo '# nothing yet' >config/later.yaml; defib check config");
    host.reload();
    host.await_state(GPU, Succeeded);
    host.await_success("grep release hooks.log");
}

#[test]
fn a_file_that_is_empty_at_the_start_costs_no_rollout_its_pause_and_repeats_no_request() {
    let host = Rehearsal::with("", &[]);
    let content = "content: {source: {volumeSource: {name: new}}, files: [{type: GFX, filename: gfx.bin}]}";
    let update = resource("GPUFirmwareUpdate", &format!("pciDeviceID: '0xe20b', {content}"));
    let request = resource("RecoveryRequest", &format!("action: repair, nodeName: node1, device: '{GPU}'"));
    host.write("config/work.yaml", &format!("{update}---\n{request}"));
    host.reload();
    host.run(&format!("defib rollout pause test; defib dismiss {}", host.await_state(GPU, WaitingApproval).id));
    host.stop();
    host.run("mv config/work.yaml saved; touch config/work.yaml");
    host.start("");
    host.run("mv saved config/work.yaml");
    host.reload();
    host.await_rollout_state(UpdateState::Suspended);
    assert_eq!(host.events().iter().map(|event| event.state_reason).collect::<Vec<_>>(), [StateReason::Dismissed]);
}

#[test]
fn a_command_waits_for_no_backlog_of_reloads() {
    let host = Rehearsal::with("", &[]);
    let reloads = || host.log().matches("reloaded config").count();
    for _ in 0..500 {
        host.signal(Signal::SIGHUP);
        // Signals that arrive together are merged by the kernel, which would prove nothing.
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let before = reloads();
    host.run("defib hold --for 1h");
    // The one that was running, the one that was queued, and one for a signal still on its way.
    assert!(reloads() <= before + 3, "{before} reloads, then {}", reloads());
}

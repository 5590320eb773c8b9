//! What a message means depends on what comes around it.

use defib_common::resources::{EventState::*, *};
use defib_tests::{Machine, Rehearsal, plan};

use crate::{ALWAYS, NONE};

const H100: &str = "0000:9a:00.0";
const INSTINCT: [&str; 3] = ["0000:05:00.0", "0000:85:00.0", "0000:a6:00.0"];

fn server(vendor: &str, fields: &str) -> Rehearsal {
    let host = Rehearsal::default();
    host.write("config/plan.yaml", &plan(fields));
    host.start(&format!("--simulate={vendor}"));
    host
}

fn blamed(host: &Rehearsal) -> Vec<String> {
    host.snapshot().status.open_events().map(|event| event.device.unwrap().to_string()).collect()
}

#[test]
fn a_gpu_that_falls_off_the_bus_gets_one_event_and_the_seven_that_echo_it_get_none() {
    let host = server("nvidia", ALWAYS);
    let event = host.inject(H100, "xid-fallen-off");
    assert_eq!((event.reason, event.recovery_type.r#type), (EventReason::GpuLost, Some(RecoveryType::Reboot)));
    assert_eq!(event.evidence.iter().filter(|seen| seen.message.contains("Node Reboot Required")).count(), 8);
    assert_eq!((blamed(&host), host.resets()), (vec![H100.into()], vec![]));

    // From the log alone, the cards are taken in the order of their addresses, so the first echo comes before the fault.
    host.crash();
    host.run("rm state/journal.* state/gate.*");
    host.start("--simulate=nvidia");
    assert_eq!((blamed(&host), host.events().len()), (vec![H100.into()], 1));
}

#[test]
fn an_xid_is_repaired_unasked_under_a_selector_and_a_fatal_sxid_blames_only_its_switch() {
    let host = server(
        "nvidia",
        &format!("{ALWAYS}, pause: {{services: [nvidia-persistenced, nvidia-dcgm, nvidia-fabricmanager]}}"),
    );
    host.run(&format!("defib inject {H100} xid-reset"));
    assert!(matches!(&host.await_state(H100, Succeeded).attempts[..], [only] if only.r#type == RecoveryType::Flr));
    assert_eq!(host.inject("0000:06:00.0", "sxid-fatal").recovery_type.r#type, Some(RecoveryType::Reboot));
    assert_eq!((blamed(&host), host.resets()), (vec!["0000:06:00.0".into()], vec![H100.into()]));
}

#[test]
fn a_drivers_own_recovery_is_a_fault_only_if_it_fails_or_never_ends() {
    let host = server("amd", "timeouts: {recoverySeconds: 2}");
    let [recovers, fails, hangs] = INSTINCT;
    host.run(&format!("defib inject {recovers} amdgpu-recovers; defib inject {fails} amdgpu-reset-fails"));
    assert_eq!(blamed(&host), [fails]);
    host.run(&format!("defib inject {hangs} amdgpu-reset-hangs"));
    let event = host.await_state(hangs, WaitingApproval);
    assert!(event.evidence.last().unwrap().message.contains("has not ended in time"), "{:?}", event.evidence);
    assert_eq!(blamed(&host), [fails, hangs]);
    assert_eq!(host.resets(), NONE);
}

#[test]
fn a_recovery_that_never_ends_is_found_across_a_restart_of_the_agent() {
    let (host, card) = (server("amd", &format!("{ALWAYS}, timeouts: {{recoverySeconds: 5}}")), INSTINCT[0]);
    host.run(&format!("defib hold --for 1h; defib inject {card} amdgpu-reset-hangs"));
    host.crash();
    host.start("--simulate=amd");
    let event = host.await_event(card, |event| event.reason == EventReason::GpuWedged);
    assert!(event.evidence.last().unwrap().message.contains("has not ended in time"), "{:?}", event.evidence);
}

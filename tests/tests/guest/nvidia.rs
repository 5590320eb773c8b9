//! NVIDIA's real nvidia-smi, in a driver container's files, under the hardened unit and the example plan.

use defib_common::resources::{Attempt, AttemptResult, EventState, RecoveryType, StateReason};
use defib_tests::{Guest, Machine, pci::NVIDIA, project};

const NVML: &str = "/run/nvidia/driver/run/nvml";
const MODULE: &str = "/sys/module/nvidia/parameters";

fn use_example_plan(guest: &Guest, settle_seconds: u32) {
    let example = std::fs::read_to_string(project().join("manifests/examples/nvidia-hgx.yaml")).unwrap();
    let timeouts = format!("settleSeconds: {settle_seconds}\n    resetSeconds: 30");
    guest.write("/etc/defib/plan.yaml", &example.replace("settleSeconds: 30", &timeouts));
    guest.run("systemctl restart defib-agent");
}

/// Makes one more `flr` for the GPU's open event, after which NVML has these settings.
fn reset(guest: &Guest, settings: &[&str]) -> Attempt {
    let writes: String =
        settings.iter().map(|setting| format!("echo {}.after_reset; ", setting.replace(" to ", " >"))).collect();
    guest.run(&format!("cd {NVML}; rm -f was_reset *.after_reset; {writes}"));
    let event = guest.await_event(NVIDIA, |event| event.state.is_open() && event.option(RecoveryType::Flr).is_ok());
    guest.run(&format!("defib approve {} --as flr", event.id));
    let number = event.attempt_number();
    let ended =
        guest.await_event(NVIDIA, |event| event.last_concluded_attempt().is_some_and(|last| last.number == number));
    ended.attempts.last().unwrap().clone()
}

#[track_caller]
fn assert_ends(attempt: Attempt, reason: StateReason, words: &str) {
    let result = if reason == StateReason::Verified { AttemptResult::Succeeded } else { AttemptResult::Failed };
    let is_right = attempt.message.as_ref().is_some_and(|message| message.contains(words));
    assert!(is_right && (attempt.result, attempt.reason) == (Some(result), Some(reason)), "{attempt:#?}");
}

#[test]
fn a_gpu_that_persistenced_holds_is_repaired_and_only_a_healthy_one_passes() {
    use StateReason::*;
    let guest = Guest::with_nvidia_gpu();
    guest.start_nvidia_driver_container();
    use_example_plan(&guest, 0);
    let persistence = || guest.nvidia_smi("--query-gpu=persistence_mode --format=csv,noheader");
    guest.await_success("grep nvlinks /var/lib/defib/journal.json");

    guest.run(&format!("echo hang >{MODULE}/command"));
    for (setting, reason, words) in [
        ("2 to fabric_state", VerificationFailed, "is In Progress"),
        ("1 to remap_failed", NeedsReplacement, "failed to remap a row"),
        ("1 to reset_required", VerificationFailed, "says Yes to reset_status.reset_required"),
        ("10 to error", VerificationFailed, "pstate is [Timeout]"),
        ("0x88 to clock_events", VerificationFailed, "power brake"),
        ("0x20 to links_down", VerificationFailed, "that were up are down: 5"),
        ("14 to inforom_error", VerificationFailed, "infoROM"),
    ] {
        assert_ends(reset(&guest, &[setting]), reason, words);
    }
    assert_ends(reset(&guest, &[]), Verified, "the fabric has taken it in, 18 NVLinks are up");
    assert_eq!(persistence(), "Enabled");

    guest.nvidia_smi("-mig 1");
    for arguments in ["-cgi 9:4", "-cgi 19:0", "-cci 2 -gi 5", "-cci 0 -gi 1"] {
        guest.nvidia_smi(&format!("mig {arguments}"));
    }
    let instances = guest.nvidia_smi("mig -lci");
    guest.run(&format!("echo hang >{MODULE}/command"));
    assert_ends(reset(&guest, &["1 to mig_refused"]), VerificationFailed, "has 0 of the 2 MIG instances");
    assert_ends(reset(&guest, &[]), Verified, "2 MIG instances");
    assert_eq!(guest.nvidia_smi("mig -lci"), instances);

    // nvidia-smi does not find this GPU, so the kernel resets it. The node is missing, as after a boot.
    guest.nvidia_smi("-pm 0");
    guest.run(&format!("echo refuse-to-start >{MODULE}/command"));
    guest.refuses("chroot /run/nvidia/driver nvidia-smi -i 0000:0c:00.0", 6, "No devices were found");
    guest.run("rm /run/nvidia/driver/dev/nvidia0");
    let attempt = reset(&guest, &[]);
    assert_ends(attempt.clone(), Verified, "nvidia-smi reads it");
    assert_ends(attempt, Verified, "not proven under load");
    assert_eq!(persistence(), "Disabled");

    // With no daemon, only the agent keeps the GPU running for long enough to hang.
    use_example_plan(&guest, 600);
    guest.run(&format!("echo hang >{MODULE}/command"));
    guest.run(&format!("defib approve {}", guest.await_state(NVIDIA, EventState::WaitingApproval).id));
    guest.await_event(NVIDIA, |event| event.state_message.contains("watching it"));
    guest.run("ls -l /proc/$(systemctl show defib-agent --value -p MainPID)/fd | grep dev/nvidia0");
    guest.run(&format!("echo hang >{MODULE}/command"));
    guest.await_event(NVIDIA, |event| event.pending_escalation() == Some(RecoveryType::Reboot));
}

//! What real hosts do that gets in a repair's way, or makes a broken card look repaired.

use defib_common::{
    PciAddress,
    resources::{RecoveryType, RecoveryType::*},
};
use serde_json::{Value, json};

use super::bench::Bench;
use crate::{
    attempt::*,
    host::Host,
    pci::{self, Baseline, Conditions, DeviceInfo, Method, Tree, Waking},
    simulator::{Injection::*, Machine, Platform, Simulator},
};

const ARC: PciAddress = PciAddress::new(0, 0x03, 0, 0);
const H100: PciAddress = PciAddress::new(0, 0x2a, 0, 0);
const OTHER_H100: PciAddress = PciAddress::new(0, 0x3a, 0, 0);
const NVSWITCH: PciAddress = PciAddress::new(0, 0x06, 0, 0);
const INSTINCT: PciAddress = PciAddress::new(0, 0x26, 0, 0);

fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn host(platform: Platform, change: impl FnOnce(&mut Machine)) -> Simulator {
    let host = Simulator::new(platform);
    host.change(change);
    host
}

/// An HGX board whose driver and daemons are in the GPU Operator's container, with two MIG instances on each of `mig`.
fn gpu_operator_host(mig: &[PciAddress]) -> Simulator {
    host(Platform::Nvidia, |machine| {
        machine.services.clear();
        machine.processes.clear();
        machine.driver_container_seconds = Some(20 * 60);
        machine.tools.has_nvidia_550 = true;
        machine.start_daemons();
        let instances = [0, 4].map(|start| json!({ "profile": 9, "start": start, "compute_profile": 2 }));
        for &gpu in mig {
            machine.update(gpu, |gpu| gpu.nvidia = parse(json!({ "mig_enabled": true, "mig_instances": instances })));
        }
    })
}

fn scope(host: &Simulator, device: PciAddress, kind: RecoveryType) -> Result<pci::Scope, String> {
    let tree = Tree::read(host).unwrap();
    let device = DeviceInfo::survey(host, &tree, tree.get(device).unwrap(), None);
    pci::scope(host, &tree, &device, kind, Conditions::new(Waking::Allowed))
}

fn is_persistent(bench: &Bench) -> bool {
    bench.host.inspect(|machine| {
        machine.processes.iter().any(|held| held.command == "nvidia-persiste" && held.node == "/dev/nvidia3")
    })
}

/// Reboots the simulated host, and makes the journal say that the reboot was the repair of `device`.
fn reboot(bench: &Bench, device: PciAddress) {
    let tree = Tree::read(&bench.host).unwrap();
    bench.work().device = DeviceInfo::survey(&bench.host, &tree, tree.get(device).unwrap(), None);
    bench.work().baseline = Baseline { needs_driver: true, ..Baseline::default() };
    let mut record = bench.journal.borrow_mut();
    record.scope = pci::Scope::new(Method::Restart { by_bmc: false }, Vec::new());
    record.rebooted = true;
    record.progress.committed = true;
    bench.host.change(Machine::boot);
}

#[track_caller]
fn assert_ends(bench: &Bench, reason: StateReason, words: &str) {
    let Outcome { cause, .. } = bench.run().unwrap();
    assert!(cause.reason == reason && cause.message.contains(words), "{cause:?}, not {reason} with {words:?}");
}

#[test]
fn what_only_nvidia_smi_shows_fails_a_repair_with_either_release() {
    use StateReason::*;
    for (problem, reason, words) in [
        ("no-fabric", VerificationFailed, "In Progress"),
        ("remap-failure", NeedsReplacement, "must be replaced"),
        ("reset-required", VerificationFailed, "eset"),
        ("timeouts", VerificationFailed, "[Timeout]"),
        ("power-brake", VerificationFailed, "power brake"),
        ("nvlink-down", VerificationFailed, "are down: 3"),
        ("corrupt-inforom", VerificationFailed, "infoROM"),
        ("slow-fabric", Verified, "the fabric has taken it in"),
    ] {
        for is_550 in [true, false] {
            let bench = Bench::granted(gpu_operator_host(&[]), H100, Flr, XidReset, &[]);
            bench.host.change(|machine| {
                machine.tools.has_nvidia_550 = is_550;
                machine.update(H100, |gpu| gpu.nvidia.after_reset = parse(json!(problem)));
            });
            assert_ends(&bench, reason, words);
            assert_eq!(is_persistent(&bench), bench.journal.borrow().progress.persistence_off.is_empty(), "{problem}");
        }
    }
}

#[test]
fn persistence_mode_and_mig_instances_are_back_wherever_the_agent_dies() {
    for step in 0.. {
        let bench = Bench::granted(gpu_operator_host(&[H100]), H100, Flr, XidReset, &[]);
        bench.journal.borrow_mut().policy.timeouts.settle_seconds = 0;
        bench.dies_at.set(Some(step));
        let (outcome, died) = bench.run_with_restart();
        bench.assert_left_whole(&outcome, &format!("dying at {step}"));
        assert!(is_persistent(&bench), "dying at {step}");
        if !died {
            return assert!(outcome.cause.message.contains("2 MIG instances"), "{outcome:?}");
        }
    }
}

#[test]
fn fewer_mig_instances_than_before_do_not_pass() {
    let bench = Bench::granted(gpu_operator_host(&[H100]), H100, Flr, XidReset, &[]);
    bench.host.change(|machine| machine.update(H100, |gpu| gpu.nvidia.after_reset = parse(json!("refuses-mig"))));
    assert_ends(
        &bench,
        StateReason::VerificationFailed,
        "has 0 of the 2 MIG instances that it had; before that, nvidia-smi mig -cgi",
    );
}

#[test]
fn mig_instances_do_not_hide_a_failed_row_remap_and_neither_that_nor_a_power_brake_escalates() {
    for (problem, words) in [("remap-failure", "must be replaced"), ("power-brake", "power brake")] {
        let bench = Bench::granted(gpu_operator_host(&[H100]), H100, Flr, XidReset, &[]);
        bench.host.change(|machine| machine.update(H100, |gpu| gpu.nvidia.after_reset = parse(json!(problem))));
        let outcome = bench.run().unwrap();
        assert!(outcome.is_futile && outcome.cause.message.contains(words), "{outcome:?}");
    }
}

#[test]
fn every_gpu_is_persistent_again_though_the_daemon_starts_without_the_mode() {
    let bench =
        Bench::granted(Simulator::new(Platform::Nvidia), H100, Flr, XidReset, &["nvidia-persistenced", "nvidia-dcgm"]);
    let held = || {
        bench.host.inspect(|machine| machine.processes.iter().filter(|held| held.command == "nvidia-persiste").count())
    };
    let before = held();
    bench.host.change(|machine| machine.starts_without_persistence = true);
    assert_ends(&bench, StateReason::Verified, "");
    assert!(before > 8 && held() == before, "{} of {before}", held());
}

#[test]
fn a_reboot_is_no_success_while_another_gpu_lacks_its_mig_instances() {
    let bench = Bench::granted(gpu_operator_host(&[OTHER_H100]), H100, Flr, XidReset, &[]);
    reboot(&bench, H100);
    bench.host.change(|machine| machine.update(OTHER_H100, |gpu| gpu.nvidia.lasting = parse(json!("refuses-mig"))));
    assert_ends(&bench, StateReason::ResumeFailed, "the card works, but nvidia-smi mig -cgi");
}

#[test]
fn a_gpu_whose_persistence_mode_cannot_be_switched_off_is_refused_at_once() {
    let bench = Bench::granted(gpu_operator_host(&[]), H100, Flr, XidReset, &[]);
    bench.host.change(|machine| machine.update(H100, |gpu| gpu.nvidia.lasting = parse(json!("timeouts"))));
    assert_ends(&bench, StateReason::Refused, "persistence mode holds the GPU");
    assert_eq!(bench.resets(), []);
}

#[test]
fn after_a_boot_the_drivers_pod_has_21_minutes_and_every_gpu_gets_its_mig_instances_back() {
    for (seconds, reason, words) in [
        (20 * 60, StateReason::Verified, "NVLinks are up"),
        (22 * 60, StateReason::VerificationFailed, "is not loaded"),
    ] {
        let bench = Bench::granted(gpu_operator_host(&[OTHER_H100]), H100, Flr, XidReset, &[]);
        bench.host.change(|machine| machine.driver_container_seconds = Some(seconds));
        reboot(&bench, H100);
        assert_ends(&bench, reason, words);
        let instances = bench.host.inspect(|machine| machine.functions[&OTHER_H100].nvidia.mig_instances.len());
        assert_eq!(instances, if reason == StateReason::Verified { 2 } else { 0 });
    }
}

#[test]
fn an_nvswitch_is_proven_by_the_fabric_of_every_gpu() {
    for (problem, reason, words) in [
        (None, StateReason::Verified, "the fabric of 8 GPUs is up"),
        (Some("nvlink-down"), StateReason::VerificationFailed, "0000:3a:00.0 that were up"),
    ] {
        let bench = Bench::granted(Simulator::new(Platform::Nvidia), H100, Flr, XidReset, &[]);
        bench.host.change(|machine| machine.update(OTHER_H100, |gpu| gpu.nvidia.after_reset = parse(json!(problem))));
        reboot(&bench, NVSWITCH);
        assert_ends(&bench, reason, words);
    }
}

#[test]
fn the_settling_watches_a_gpu_that_is_running() {
    let host =
        host(Platform::Nvidia, |machine| machine.processes.retain(|process| process.command == "nv-fabricmanage"));
    let bench = Bench::granted(host, H100, Flr, XidReset, &[]);
    bench
        .host
        .change(|machine| machine.update(H100, |gpu| gpu.nvidia.after_reset = parse(json!("hangs-when-running"))));
    assert_ends(&bench, StateReason::VerificationFailed, "GPU requires reset");
}

#[test]
fn no_reset_is_offered_of_a_gpu_that_nvidia_drm_holds() {
    let host = host(Platform::Nvidia, |machine| machine.has_modeset = true);
    for kind in [Rebind, Flr, Sbr] {
        assert!(scope(&host, H100, kind).unwrap_err().contains("load it with modeset=0"), "{kind}");
    }
}

#[test]
fn a_hive_is_reset_whole_by_its_driver_or_not_at_all() {
    let host = Simulator::new(Platform::Amd);
    for kind in [Rebind, Sbr, Slot] {
        assert!(scope(&host, INSTINCT, kind).unwrap_err().contains("the whole hive"), "{kind}");
    }
    let bench = Bench::granted(host, INSTINCT, Flr, AmdgpuResetFails, &["amd-metrics-exporter"]);
    assert_ends(&bench, StateReason::Verified, "3 XGMI links");
    assert_eq!(bench.resets().len(), 4);

    let bench =
        Bench::granted(Simulator::new(Platform::Amd), INSTINCT, Flr, AmdgpuResetHangs, &["amd-metrics-exporter"]);
    assert_ends(&bench, StateReason::ResetFailed, "still running at its deadline");
}

#[test]
fn a_gpu_that_kfd_offers_without_its_xgmi_links_does_not_pass() {
    let bench =
        Bench::granted(Simulator::new(Platform::Amd), INSTINCT, Flr, AmdgpuResetFails, &["amd-metrics-exporter"]);
    bench.host.change(|machine| machine.disturb_hive(INSTINCT));
    assert_ends(&bench, StateReason::VerificationFailed, "has 0 of the 3 XGMI links");
}

#[test]
fn partitions_that_a_boot_has_undone_are_set_up_again_and_counted() {
    for (partitions, reason, words) in
        [(1, StateReason::Verified, "2 partitions"), (2, StateReason::VerificationFailed, "2 of the 3 partitions")]
    {
        let host = host(Platform::Amd, |machine| {
            machine.update(INSTINCT, |gpu| {
                gpu.has_partition_modes = true;
                gpu.extra_partitions = partitions;
            })
        });
        let bench = Bench::granted(host, INSTINCT, Flr, AmdgpuResetFails, &[]);
        reboot(&bench, INSTINCT);
        assert_ends(&bench, reason, words);
    }
}

#[test]
fn an_instincts_own_switch_is_part_of_its_card_and_a_chipsets_is_not() {
    let root = PciAddress::new(0, 0, 2, 0);
    let inner = PciAddress::new(0, 0x25, 0, 0);
    let host = host(Platform::Amd, |machine| machine.functions.values_mut().for_each(|gpu| gpu.hive = None));
    assert_eq!(scope(&host, INSTINCT, Sbr).unwrap().method, Method::Subordinate { port: root });
    host.change(|machine| {
        let mut usb = machine.functions[&inner].clone();
        usb.class = 0x0c_03_30;
        usb.secondary_bus = None;
        machine.functions.insert(PciAddress::new(0, 0x25, 1, 0), usb);
    });
    assert_eq!(scope(&host, INSTINCT, Sbr).unwrap().method, Method::Subordinate { port: inner });
}

#[test]
fn a_card_that_comes_back_with_a_small_bar_does_not_pass() {
    let host = host(Platform::Intel, |machine| machine.update(ARC, |gpu| gpu.loses_large_bar = true));
    assert_ends(
        &Bench::granted(host, ARC, Slot, Wedged, &[]),
        StateReason::VerificationFailed,
        "is 256 MiB, and was 16384 MiB",
    );
}

#[test]
fn a_bluefields_management_function_is_part_of_its_card() {
    let host = Simulator::new(Platform::Bluefield);
    for kind in [Sbr, Slot] {
        assert_eq!(scope(&host, PciAddress::new(0, 0x40, 0, 0), kind).unwrap().affected.len(), 3, "{kind}");
    }
}

#[test]
fn a_hypervisors_slot_is_refused() {
    let host = host(Platform::Intel, |machine| machine.is_virtual = true);
    assert!(scope(&host, ARC, Slot).unwrap_err().contains("--allow-virtual-slots"));
    assert!(scope(&host, ARC, Sbr).is_ok());
}

#[test]
fn a_bus_reset_is_judged_by_the_card_unless_the_kernel_has_refused_it() {
    for (quirk, reason) in [
        ("LinkIsNotReported", StateReason::Verified),
        ("PciehpReplugs", StateReason::Verified),
        ("IsRefused", StateReason::ResetFailed),
    ] {
        let bench = Bench::granted(
            host(Platform::Intel, |machine| machine.after_bus_reset = parse(json!(quirk))),
            ARC,
            Sbr,
            Wedged,
            &[],
        );
        let outcome = bench.run().unwrap();
        assert_eq!(outcome.cause.reason, reason, "{quirk}: {outcome:?}");
        bench.assert_left_whole(&outcome, quirk);
    }
}

#[test]
fn a_host_without_systemctl_has_no_unit_to_pause() {
    let host = host(Platform::Intel, |machine| machine.tools.has_systemd = false);
    assert!(host.check_tool("systemctl", None).is_err());
    assert_ends(&Bench::granted(host, ARC, Sbr, Wedged, &["xpum.service"]), StateReason::Verified, "xe is bound");
}

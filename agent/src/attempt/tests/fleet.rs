//! NVIDIA's and AMD's repairs: their tools, peers and shared nodes.

use defib_common::{
    PciAddress,
    resources::{Holder, HolderPolicy, RecoveryType, RecoveryType::*},
};

use super::bench::Bench;
use crate::{
    attempt::*,
    pci::{self, Conditions, DeviceInfo, Method, Tree, Waking},
    simulator::{InjectedFailure, Injection, Injection::*, Platform, Simulator},
};

const fn at(bus: u8) -> PciAddress {
    PciAddress::new(0, bus, 0, 0)
}

const NVIDIA: PciAddress = at(0x2a);
const OTHER_NVIDIA: PciAddress = at(0x3a);
const AMD: PciAddress = at(0x26);
const HIVE_PEER: PciAddress = at(0x46);
const OTHER_HIVE: PciAddress = at(0x85);
const H100: u16 = 0x2330;
const A100: u16 = 0x20b2;
const V100: u16 = 0x1db5;
const T4: u16 = 0x1eb8;
const MONITORS: [&str; 3] = ["nvidia-dcgm", "nvidia-persistenced", "amd-metrics-exporter"];
const ALL_SERVICES: [&str; 3] = ["nvidia-dcgm", "nvidia-persistenced", "nvidia-fabricmanager.service"];

/// An HGX board whose GPUs have the PCI device ID `model`. `has_tool` says whether nvidia-smi is installed.
fn hgx(model: u16, has_tool: bool) -> Simulator {
    let host = Simulator::new(Platform::Nvidia);
    host.change(|machine| {
        for gpu in machine.functions.values_mut().filter(|gpu| gpu.class >> 16 == 3) {
            gpu.ids.device_id.0 = model;
        }
        machine.tools.has_nvidia_smi = has_tool;
        // The slots can be switched off, as on a server with PCIe cards.
        for slot in &mut machine.slots {
            slot.has_power_controller = true;
        }
        machine.start_daemons();
    });
    host
}

fn nvidia(model: u16, has_tool: bool, kind: RecoveryType, fault: Injection) -> Bench {
    Bench::granted(hgx(model, has_tool), NVIDIA, kind, fault, &MONITORS)
}

fn amd(kind: RecoveryType, fault: Injection) -> Bench {
    let host = Simulator::new(Platform::Amd);
    host.change(|machine| {
        for gpu in machine.functions.values_mut().filter(|gpu| gpu.hive.is_some()) {
            gpu.has_partition_modes = true;
            gpu.extra_partitions = 1;
        }
    });
    Bench::granted(host, AMD, kind, fault, &MONITORS)
}

/// How many functions a reset of this kind would take down, or why it is refused.
fn affected(host: &Simulator, gpu: PciAddress, kind: RecoveryType) -> Result<usize, String> {
    let tree = Tree::read(host).unwrap();
    let device = DeviceInfo::survey(host, &tree, tree.get(gpu).unwrap(), None);
    pci::scope(host, &tree, &device, kind, Conditions::new(Waking::Allowed)).map(|scope| scope.affected.len())
}

/// Runs the attempt with this policy for holders, and gives up on them after a second.
fn run_impatiently(bench: &Bench, holders: HolderPolicy) -> Outcome {
    bench.journal.borrow_mut().policy.drain.timeout_seconds = 1;
    bench.journal.borrow_mut().policy.holders = holders;
    bench.run().unwrap()
}

fn is_running(bench: &Bench, command: &str) -> bool {
    bench.host.change(|machine| machine.processes.iter().any(|process| process.command == command))
}

#[test]
fn an_agent_that_dies_anywhere_in_a_vendors_reset_leaves_every_gpu_as_it_was() {
    type Setting = (&'static str, usize, fn() -> Bench);
    const UNSEEN: &str = "a GPU that nvidia-smi does not find, and the kernel resets";
    let settings: [Setting; 7] = [
        ("nvidia-smi", 1, || nvidia(H100, true, Flr, XidReset)),
        ("with Fabric Manager", 1, || nvidia(A100, true, Flr, XidReset)),
        ("with NVLink peers", 8, || Bench::granted(hgx(A100, true), NVIDIA, Flr, XidReset, &ALL_SERVICES)),
        ("no nvidia-smi", 1, || nvidia(H100, false, Flr, XidReset)),
        ("a silent GPU", 1, || nvidia(H100, true, Slot, AllOnes)),
        ("a hive", 4, || amd(Flr, AmdgpuResetFails)),
        (UNSEEN, 1, || nvidia(H100, true, Flr, InitFails)),
    ];
    for ((name, gpus, setting), at_write) in
        settings.into_iter().flat_map(|setting| [(setting, false), (setting, true)])
    {
        for step in 0.. {
            let bench = setting();
            let context = format!("{name}, dying at {step}, at a write: {at_write}");
            // Settling is the same for every vendor, and would add forty steps to each setting.
            bench.journal.borrow_mut().policy.timeouts.settle_seconds = 0;
            if at_write {
                bench.host.change(|machine| machine.injected_failure = Some((step, InjectedFailure::AgentDies)));
            } else {
                bench.dies_at.set(Some(step));
            }
            let (outcome, died) = bench.run_with_restart();
            bench.assert_left_whole(&outcome, &context);
            // Only a job that was journalled and then never started is given up.
            let is_given_up = outcome.cause.message.contains("no record") && bench.resets().is_empty();
            let has_succeeded = outcome.result == AttemptResult::Succeeded;
            assert!(has_succeeded || is_given_up || (died && !outcome.touched_hardware), "{context}: {outcome:?}");
            // Unlike the tool's, the kernel's reset is made again if the agent dies before it has recorded it.
            let is_by_tool = matches!(bench.journal.borrow().scope.method, Method::Tool { .. });
            if has_succeeded && is_by_tool && name != UNSEEN {
                assert_eq!(bench.resets().len(), gpus, "{context}");
            }
            if !died {
                assert!(step > 0, "{context}");
                break;
            }
        }
    }
}

#[test]
fn nvlink_peers_are_affected_only_where_they_must_be_reset_together_and_then_only_by_the_tool() {
    for (model, flr, is_native_safe) in [(H100, 1, true), (T4, 1, true), (A100, 1, false), (V100, 8, false)] {
        let host = hgx(model, true);
        assert_eq!(affected(&host, NVIDIA, Flr), Ok(flr), "{model:x}");
        assert_eq!(affected(&host, NVIDIA, Sbr).is_ok(), is_native_safe, "{model:x}");
        assert_eq!(affected(&hgx(model, false), NVIDIA, Flr).is_ok(), is_native_safe, "{model:x}");
    }
    let host = hgx(A100, true);
    host.change(|machine| machine.systemctl("stop", "nvidia-fabricmanager"));
    assert_eq!(affected(&host, NVIDIA, Flr), Ok(8));
    host.inject(OTHER_NVIDIA, AllOnes).unwrap();
    assert!(affected(&host, NVIDIA, Flr).unwrap_err().contains("NVLink peer 0000:3a:00.0"));
    host.change(|machine| (0x05..=0x08).for_each(|bus| machine.remove(at(bus))));
    assert_eq!(affected(&host, NVIDIA, Sbr), Ok(1));
}

#[test]
fn a_reset_is_withdrawn_if_fabric_manager_stops_after_the_grant() {
    let bench = nvidia(A100, true, Flr, XidReset);
    bench.host.change(|machine| machine.systemctl("stop", "nvidia-fabricmanager"));
    assert_eq!((bench.run().unwrap().result, bench.writes()), (AttemptResult::Withdrawn, 0));
}

#[test]
fn a_reset_that_leaves_out_a_peer_or_leaves_one_broken_is_no_success() {
    let bench = nvidia(V100, true, Flr, XidReset);
    bench.host.change(|machine| machine.tools.quirk = serde_json::from_str("\"skips-peers\"").unwrap());
    assert!(bench.run().unwrap().cause.message.contains("did not report success"));

    let bench = nvidia(V100, true, Flr, XidReset);
    let incurable = r#"{"symptom": "Wedged", "cure": "Never"}"#;
    bench
        .host
        .change(|machine| machine.update(OTHER_NVIDIA, |peer| peer.fault = serde_json::from_str(incurable).unwrap()));
    assert!(bench.run().unwrap().cause.message.starts_with("nvidia-smi says of 0000:3a:00.0"));
}

#[test]
fn a_bound_driver_proves_nothing_with_or_without_nvidia_smi() {
    for (has_tool, words) in [(true, "GPU requires reset"), (false, "does not start: opening /dev/nvidia3")] {
        let outcome = nvidia(H100, has_tool, Rebind, XidReset).run().unwrap();
        assert!(outcome.result == AttemptResult::Failed && outcome.cause.message.contains(words), "{outcome:?}");
    }
    let outcome = nvidia(H100, true, Slot, XidFallenOff).run().unwrap();
    assert!(outcome.cause.message.ends_with("is Reboot"), "{outcome:?}");
}

#[test]
fn a_lost_gpu_is_held_by_its_own_node_even_if_its_number_was_never_seen_and_by_no_other() {
    for (held, is_blocked) in [(NVIDIA, true), (OTHER_NVIDIA, false)] {
        let bench = nvidia(H100, true, Slot, AllOnes);
        bench.work().baseline.nodes.clear();
        bench.host.inject(held, Held).unwrap();
        let outcome = run_impatiently(&bench, HolderPolicy::Terminate);
        assert_eq!(outcome.cause.message.ends_with("holds /dev/nvidia3"), is_blocked, "{outcome:?}");
        assert_eq!((outcome.result == AttemptResult::Succeeded, is_running(&bench, "train.py")), (!is_blocked, true));
    }
}

#[test]
fn a_remembered_node_that_is_now_another_gpus_holds_nothing() {
    let bench = nvidia(H100, true, Flr, XidReset);
    bench.host.change(|machine| {
        machine.update(NVIDIA, |gpu| gpu.drm_minor = 0);
        machine.update(OTHER_NVIDIA, |gpu| gpu.drm_minor = 3);
    });
    bench.host.inject(OTHER_NVIDIA, Held).unwrap();
    let outcome = run_impatiently(&bench, HolderPolicy::Terminate);
    assert_eq!((outcome.result, is_running(&bench, "train.py")), (AttemptResult::Succeeded, true));
}

#[test]
fn only_kfd_users_of_the_hive_are_holders() {
    for (used, is_holder) in [(AMD, true), (HIVE_PEER, true), (OTHER_HIVE, false)] {
        let bench = amd(Flr, AmdgpuResetFails);
        bench.host.inject(used, Held).unwrap();
        let outcome = run_impatiently(&bench, HolderPolicy::Terminate);
        assert_eq!((outcome.result, is_running(&bench, "train.py")), (AttemptResult::Succeeded, !is_holder), "{used}");
    }
}

#[test]
fn without_the_kfd_topology_all_its_holders_are_waited_for_and_none_is_ended() {
    let bench = amd(Flr, AmdgpuResetFails);
    bench.host.inject(OTHER_HIVE, Held).unwrap();
    bench.host.change(|machine| machine.hides_kfd_topology = true);
    let outcome = run_impatiently(&bench, HolderPolicy::Terminate);
    assert_eq!(
        (outcome.cause.reason, is_running(&bench, "train.py"), bench.writes()),
        (StateReason::DeviceHeld, true, 0)
    );
}

#[test]
fn a_partitions_render_node_holds_its_gpu() {
    let bench = amd(Flr, AmdgpuResetFails);
    let holder = Holder { pid: 7, command: "serve".into(), node: "/dev/dri/renderD209".into(), owner: None };
    bench.host.change(|machine| machine.processes.push(holder));
    assert_eq!(run_impatiently(&bench, HolderPolicy::Wait).cause.reason, StateReason::DeviceHeld);
}

#[test]
fn a_hive_is_remembered_or_else_taken_at_its_widest_and_a_guests_gpu_in_it_bars_the_reset() {
    let bench = amd(Flr, AmdgpuResetFails);
    bench.host.inject(AMD, Vanished).unwrap();
    let tree = Tree::read(&bench.host).unwrap();
    let device = bench.work().device.clone();
    let amd = crate::vendor::of(&device.function.ids).unwrap();
    let peers = |device: &DeviceInfo| amd.peers(&bench.host, &tree, device, &[]).unwrap().gpus;
    assert_eq!(peers(&device), [at(0x05), HIVE_PEER, at(0x65)]);
    assert_eq!(peers(&DeviceInfo { fabric: None, ..device }).len(), 7);

    let host = Simulator::new(Platform::Amd);
    host.change(|machine| machine.update(HIVE_PEER, |peer| peer.driver = Some("vfio-pci".into())));
    assert!(affected(&host, AMD, Flr).unwrap_err().ends_with("passed through to a guest"));
}

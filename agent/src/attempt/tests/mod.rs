//! Interrupts the procedure at every step, and makes every write fail, on every way to reset.

mod bench;
mod fleet;
mod platforms;

use defib_common::{
    PciAddress, Sha256Digest,
    resources::{FirmwareType, RecoveryType},
};

use self::bench::{Bench, access};
use super::*;
use crate::{
    firmware::{FlashPlan, Part},
    simulator::{InjectedFailure, Injection, Simulator},
    vendor::tool::tool_for,
};

/// The card with VFs.
const GPU: PciAddress = PciAddress::new(0, 3, 0, 0);

#[derive(Clone, Copy, Debug)]
struct Scenario {
    kind: RecoveryType,
    fault: Injection,
    has_reset_subordinate: bool,
}

fn scenarios() -> impl Iterator<Item = Scenario> {
    use Injection::*;
    use RecoveryType::*;
    [
        (Rebind, WedgedSoft, true),
        (Flr, Wedged, true),
        (Sbr, Wedged, true),
        (Sbr, Wedged, false),
        (Slot, WedgedHard, true),
        (Slot, AllOnes, true),
    ]
    .into_iter()
    .map(|(kind, fault, has_reset_subordinate)| Scenario { kind, fault, has_reset_subordinate })
}

impl Bench {
    fn new(scenario: Scenario) -> Self {
        let host = Simulator::default();
        host.change(|machine| {
            machine.lacks_reset_subordinate = !scenario.has_reset_subordinate;
            let vf = PciAddress::new(0, 3, 0, 2);
            machine.unbind(vf);
            machine.update(vf, |vf| vf.driver_override = Some("vfio-pci".into()));
            machine.probe(vf);
        });
        host.inject(GPU, Injection::HeldByService).unwrap();
        Self::granted(host, GPU, scenario.kind, scenario.fault, &["xpumd"])
    }
}

#[test]
fn an_agent_that_dies_at_any_checkpoint_or_write_finishes_and_leaves_the_host_as_it_was() {
    for scenario in scenarios() {
        for at_write in [false, true] {
            for step in 0.. {
                let bench = Bench::new(scenario);
                if at_write {
                    bench.host.change(|machine| machine.injected_failure = Some((step, InjectedFailure::AgentDies)));
                } else {
                    bench.dies_at.set(Some(step));
                }
                let context =
                    format!("{scenario:?}, dying at {} {step}", if at_write { "write" } else { "checkpoint" });
                let (outcome, died) = bench.run_with_restart();
                bench.assert_left_whole(&outcome, &context);
                let expected =
                    if outcome.touched_hardware { AttemptResult::Succeeded } else { AttemptResult::Withdrawn };
                assert_eq!(outcome.result, expected, "{context}: {outcome:?}");
                if !died {
                    assert!(step > 4, "{context}");
                    break;
                }
            }
        }
    }
}

#[test]
fn a_write_that_fails_before_the_reset_is_no_success_and_leaves_the_host_as_it_was() {
    for scenario in scenarios().filter(|scenario| scenario.fault != Injection::AllOnes) {
        for step in 0.. {
            let bench = Bench::new(scenario);
            bench.host.change(|machine| machine.injected_failure = Some((step, InjectedFailure::Fails)));
            let outcome = bench.run().unwrap();
            if bench.journal.borrow().progress.reset_done {
                assert!(step > 1, "{scenario:?}");
                break;
            }
            assert_eq!(outcome.cause.reason, StateReason::ResetFailed, "{scenario:?}, failing write {step}");
            bench.assert_left_whole(&outcome, &format!("{scenario:?}, failing write {step}"));
        }
    }
}

#[test]
fn a_reset_that_keeps_killing_the_agent_is_not_tried_a_third_time() {
    let bench = Bench::new(scenarios().nth(2).unwrap());
    // The first run's writes are the VFs, two unbinds and then the reset. On the second run only the reset is left.
    for step in [3, 0] {
        bench.host.change(|machine| machine.injected_failure = Some((step, InjectedFailure::AgentDies)));
        assert_eq!(bench.run(), None);
    }
    let outcome = bench.run().unwrap();
    assert_eq!(
        (outcome.result, outcome.cause.reason, bench.host.change(|machine| machine.functions[&GPU].resets)),
        (AttemptResult::Failed, StateReason::Interrupted, 2)
    );
    bench.assert_left_whole(&outcome, "after two deaths");
}

#[test]
fn a_disk_that_appears_after_the_grant_stops_the_reset() {
    let bench = Bench::new(scenarios().nth(2).unwrap());
    bench.host.change(|machine| machine.update(PciAddress::new(0, 4, 0, 0), |audio| audio.class = 0x01_08_02));
    bench.host.change(|machine| machine.update(PciAddress::new(0, 4, 0, 0), |disk| disk.ids.vendor_id.0 = 0x144d));
    let outcome = bench.run().unwrap();
    assert!(outcome.cause.message.ends_with("0000:04:00.0 (NVMe disk)") && bench.writes() == 0, "{outcome:?}");
}

#[test]
fn a_reset_by_hand_is_refused_under_lockdown() {
    let bench = Bench::new(scenarios().nth(3).unwrap());
    bench.host.change(|machine| machine.locked_down = true);
    let outcome = bench.run().unwrap();
    assert!(outcome.cause.message.contains("lockdown") && bench.writes() == 0, "{outcome:?}");
}

#[test]
fn a_restarted_repair_still_sees_a_holder_of_a_node_that_has_gone() {
    let bench = Bench::new(scenarios().nth(2).unwrap());
    // The agent dies just after the GPU's unbind, and a process opened the GPU's node just before that unbind.
    bench.host.change(|machine| machine.injected_failure = Some((2, InjectedFailure::AgentDies)));
    assert_eq!(bench.run(), None);
    let holder = defib_common::resources::Holder {
        pid: 7,
        command: "late".into(),
        node: "/dev/dri/renderD128".into(),
        owner: None,
    };
    bench.host.change(|machine| machine.processes.push(holder));
    let outcome = bench.run().unwrap();
    assert_eq!(
        (outcome.cause.reason, bench.host.change(|machine| machine.functions[&GPU].resets)),
        (StateReason::DeviceHeld, 0)
    );
    bench.assert_left_whole(&outcome, "held after the unbind");
}

/// A reflash of two files, with the reset that activates them.
fn reflash(kind: RecoveryType, folder: &std::path::Path) -> Bench {
    let bench = Bench::new(Scenario { kind, fault: Injection::Hang, has_reset_subordinate: true });
    let part = |(kind, version): (FirmwareType, &str)| {
        let path = folder.join(version);
        let digest = Sha256Digest::of(version.as_bytes());
        std::fs::write(&path, version).unwrap();
        let name = version.into();
        let version = Some(version.into());
        Part {
            kind,
            name,
            digest,
            path,
            version,
            allows_downgrade: false,
            is_due: true,
            by_redfish: false,
            shared_with: Vec::new(),
        }
    };
    let parts = [(FirmwareType::Gfx, "BMG__22.1"), (FirmwareType::GfxData, "0xff")].map(part).into();
    let tool = tool_for(&bench.work().device.function.ids).unwrap();
    let before = access().read(&bench.host, tool, &[GPU], None).next().unwrap();
    bench.work().flash = Some(FlashPlan { parts, before, is_rescue: false, amc_secret: None, others: Vec::new() });
    bench
}

#[test]
fn an_agent_that_dies_anywhere_in_a_flash_writes_no_file_twice_and_claims_no_success_that_it_has_not_had() {
    let folder = tempfile::tempdir().unwrap();
    for (kind, at_write) in
        [RecoveryType::Slot, RecoveryType::Amc].into_iter().flat_map(|kind| [(kind, false), (kind, true)])
    {
        let mut successes = 0;
        for step in 0.. {
            let bench = reflash(kind, folder.path());
            if at_write {
                bench.host.change(|machine| machine.injected_failure = Some((step, InjectedFailure::AgentDies)));
            } else {
                bench.dies_at.set(Some(step));
            }
            let context = format!("{kind}, dying at {} {step}", if at_write { "write" } else { "checkpoint" });
            let (outcome, died) = bench.run_with_restart();
            bench.assert_left_whole(&outcome, &context);
            let chip = bench.host.change(|machine| machine.functions[&GPU].chip.clone());
            let is_new = (chip.version("GFX"), chip.version("GFX_DATA")) == ("BMG__22.1", "0xff");
            assert!(
                chip.flashes <= 2 && is_new == (outcome.result == AttemptResult::Succeeded),
                "{context}: {outcome:?}"
            );
            // Only a job that was journalled and then never started is given up.
            assert!(
                outcome.result != AttemptResult::Failed || outcome.cause.message.contains("no record"),
                "{context}: {outcome:?}"
            );
            successes += usize::from(is_new);
            if !died {
                break;
            }
        }
        assert!(successes > 4, "{kind}");
    }
}

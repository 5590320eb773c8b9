//! The health sources on the real kernel, with the real ipmitool and nvidia-smi, under the hardened unit.

use defib_common::resources::{EventReason, EventState, HealthCause, HealthFinding, RecoveryEvent};
use defib_tests::{Guest, IpmiBmc, Machine, eventually, pci::NVIDIA, plan};

const NVML: &str = "/run/nvidia/driver/run/nvml";
const PLAN: &str = "vendorId: '0x10de', health: {checkIntervalSeconds: 1, actions: \
                    {port-flaps: quarantine, disk: quarantine, machine-check: quarantine, fan: quarantine, power-supply: quarantine}}";

/// The findings of `defib scan`, and its exit code.
fn scan(guest: &Guest) -> (Vec<HealthFinding>, i32) {
    let output = guest.try_run("defib scan --findings -o json");
    (serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")), output.code)
}

#[track_caller]
fn await_evidence(guest: &Guest, reason: EventReason, words: &str) -> RecoveryEvent {
    eventually(|| {
        let says_so = |event: &RecoveryEvent| event.evidence.iter().any(|evidence| evidence.message.contains(words));
        let found = guest.events().into_iter().find(|event| event.reason == reason && says_so(event));
        found.ok_or_else(|| guest.run("defib status"))
    })
}

#[test]
fn a_port_a_disk_a_processor_a_bmc_and_a_gpu_each_raise_their_event() {
    let mut bmc = IpmiBmc::start();
    let guest = Guest::with_bmc(&bmc);
    guest.start_nvidia_driver_container();
    guest.run("ip link add roce0 type dummy; ip address add 192.0.2.1/24 dev roce0; ip link set roce0 up");
    guest.run("rdma link add rxe0 type rxe netdev roce0");
    guest.write("/etc/defib/plan.yaml", &plan(PLAN));

    let healthy = guest.run("defib scan");
    let unwatched: Vec<_> = healthy.lines().filter(|line| line.starts_with("Not watched")).collect();
    assert!(healthy.contains("No findings.") && healthy.contains("activePorts: 1"), "{healthy}");
    assert_eq!(unwatched, ["Not watched: the errors of DIMMs are not counted: no EDAC driver is loaded"]);

    bmc.break_fan_and_power_supply();
    guest.await_success("ipmitool sdr elist | grep 'Failure detected'");
    guest.run("systemctl restart defib-agent");
    await_evidence(&guest, EventReason::HostFault, "FAN1 (0x1): Lower Critical");
    await_evidence(&guest, EventReason::HostFault, "PS1 Status (0x2): Failure detected");

    guest.await_success("grep 'port rxe0/1' /var/lib/defib/journal.json; defib devices | grep '1650000000001.*96.00.74.00.0D.*GPU-0000defb'");
    guest.run("for _ in 1 2 3 4 5; do ip link set roce0 carrier off; ip link set roce0 carrier on; done");
    guest.monitor("qom-set /machine/peripheral/nvme smart_critical_warning 4");
    // An error that a memory scrub has found, at an address beyond the guest's memory, so that no process is hit.
    guest.monitor("mce 0 1 0xbd000000000000c0 0x5 0x70000000 0x8c");
    guest.run(&format!("echo 1 >{NVML}/dram_uncorrected; echo 0 >{NVML}/dram_uncorrected.after_reset"));
    let flaps = await_evidence(&guest, EventReason::PortFault, "port rxe0/1 went down 5 times in an hour");
    assert_eq!(flaps.state, EventState::Blocked);
    await_evidence(&guest, EventReason::HostFault, "is no longer reliable; replace it");
    await_evidence(&guest, EventReason::HostFault, "CPU 0 has had an uncorrected machine check in bank 1");
    let ecc = await_evidence(&guest, EventReason::MemoryError, "uncorrected ECC error");
    guest.nvidia_smi("-pm 0");
    guest.run(&format!("defib approve {} --wait", ecc.id));
    assert_eq!(guest.events().len(), 6);

    guest.run("systemctl stop defib-agent");
    guest.nvidia_smi("-pm 1");
    let gpu_causes = || {
        let (findings, code) = scan(&guest);
        assert_eq!(code, 1);
        findings.iter().filter(|finding| finding.part == NVIDIA).map(|finding| finding.cause).collect::<Vec<_>>()
    };
    for (settings, causes) in [
        (
            "reset_required=1 remap_failed=1 inforom_error=14 clock_events=0x88 fabric_state=2 margin=0",
            &[
                HealthCause::CoreTemperature,
                HealthCause::ResetRequired,
                HealthCause::MemoryWorn,
                HealthCause::Inforom,
                HealthCause::FabricState,
                HealthCause::Slowdown,
            ][..],
        ),
        ("sram_threshold=1", &[HealthCause::MemoryWorn]),
        ("error=10", &[]),
        ("handle_error=999", &[HealthCause::NotListed]),
    ] {
        guest.run(&format!("cd {NVML}; for setting in {settings}; do echo ${{setting#*=}} >${{setting%=*}}; done"));
        assert_eq!(gpu_causes(), causes, "{settings}");
        guest.run(&format!("cd {NVML}; for setting in {settings}; do rm ${{setting%=*}}; done"));
    }

    // An earlier run is stuck in the driver, and no other may join it.
    guest.run("echo block >/sys/module/nvidia/parameters/command");
    guest.run("chroot /run/nvidia/driver nvidia-smi -q >/dev/null 2>&1 & echo $! >/run/stuck.pid");
    guest.await_success("grep msleep /proc/$(cat /run/stuck.pid)/wchan");
    guest.run("kill -9 $(cat /run/stuck.pid)");
    assert_eq!(gpu_causes(), [HealthCause::ToolHangs]);
    assert_eq!(guest.run("cat /proc/[0-9]*/comm 2>/dev/null | grep -c nvidia-smi"), "1");
}

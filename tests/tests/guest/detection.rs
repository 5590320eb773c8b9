use defib_common::resources::{EventReason::*, EventState::*, *};
use defib_tests::{Guest, Machine, Seen, pci::*};

fn sources(event: &RecoveryEvent) -> Vec<&str> {
    let mut sources: Vec<_> = event.evidence.iter().map(|evidence| evidence.source.as_str()).collect();
    sources.sort();
    sources.dedup();
    sources
}

#[test]
fn the_inventory_knows_each_card_and_only_root_may_ask() {
    let guest = Guest::with_agent("");
    let device = guest.device(SWITCHED);
    assert!(device.model.contains("Arc B580"), "{device:?}");
    assert_eq!((device.driver.as_deref(), device.slot.as_deref()), (Some("xe"), Some("2")));
    assert_eq!(device.serial.as_deref(), Some("00-00-00-00-ca-4d-00-04"));
    assert_eq!(
        (device.companions, device.upstream.len(), device.device_nodes.len()),
        (vec![SWITCHED_AUDIO.parse().unwrap()], 3, 2)
    );
    assert!(device.link.is_some());
    assert_eq!(guest.snapshot().status.devices.len(), 5);
    println!("{}", guest.run("defib scan"));

    guest.refuses(
        "defib-agent run --standalone --state-dir /tmp/other --socket /tmp/other.sock",
        1,
        "another agent has this host",
    );
    guest.refuses(&format!("defib inject {PLAIN} wedged"), 1, "real hardware");
    let as_nobody = |command: &str| format!("su nobody -c '/usr/local/bin/{command}'");
    guest.refuses(&as_nobody("defib status"), 1, "sudo");
    guest.refuses(&format!("chmod 666 /run/defib/agent.sock; {}", as_nobody("defib hold --for 1h")), 1, "only root");
    guest.refuses(&as_nobody("defib-agent run --standalone"), 1, "needs root");
    guest.refuses(&as_nobody("defib scan"), 0, "slot 2 is a hypervisor's");
    assert_eq!(guest.seen(), Seen::default());
}

#[test]
fn a_line_from_user_space_raises_nothing_and_each_real_signal_raises_one_event() {
    let guest = Guest::with_agent("");
    for level in ["<0>", "<3>", ""] {
        let line = format!("xe {PLAIN}: [drm] *ERROR* CRITICAL: Xe has declared device {PLAIN} as wedged.");
        guest.run(&format!("echo '{level}{line}' >/dev/kmsg"));
    }
    // The log is read in order, so once this later line has been seen, so have those.
    guest.tell_module(&format!("wedge-by-log {SHARING}"));
    assert_eq!(sources(&guest.await_state(SHARING, WaitingApproval)), ["kmsg"]);
    assert_eq!((guest.events().len(), guest.run("dmesg | grep -c 'device 0000:01:00.0 as wedged'").as_str()), (1, "3"));
    guest.refuses("defib scan | grep ': faulty' | cut -c 1-12 | paste -s", 0, &format!("{SHARING}\n"));

    guest.tell_module(&format!("wedge-by-uevent {ALWAYS_ON}"));
    assert_eq!(sources(&guest.await_state(ALWAYS_ON, WaitingApproval)), ["uevent"]);
    guest.wedge(SWITCHED);
    let event = guest.await_event(SWITCHED, |event| sources(event) == ["kmsg", "uevent"]);
    assert!(
        event
            .evidence
            .iter()
            .any(|evidence| evidence.message.ends_with("as wedged. IOCTLs and executions are blocked."))
    );
    assert_eq!(
        (event.reason, event.recovery_type.r#type, guest.events().len()),
        (GpuWedged, Some(RecoveryType::Sbr), 3)
    );
    assert_eq!(guest.seen(), Seen::default());
}

#[test]
fn faults_from_while_the_agent_was_away_are_found_and_repaired_ones_are_not() {
    let guest = Guest::with_agent("");
    guest.run(&format!("defib approve {} --wait", guest.wedge(PLAIN).id));
    guest.crash_agent();
    guest.tell_module(&format!("wedge {SWITCHED}"));
    guest.start_agent();
    let open = || {
        guest
            .events()
            .iter()
            .filter(|event| event.state.is_open())
            .map(|event| event.device.unwrap().to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(open(), [SWITCHED]);

    guest.crash_agent();
    guest.run("rm -r /var/lib/defib");
    guest.start_agent();
    assert_eq!(open(), [SWITCHED]);

    // The message is pushed out of the log before the agent can read it.
    guest.run("kill -STOP $(cat /run/agent.pid)");
    guest.tell_module(&format!("wedge-by-log {SHARING}"));
    guest.tell_module(&format!("flood {PLAIN} 10000"));
    guest.run("kill -CONT $(cat /run/agent.pid)");
    assert_eq!(sources(&guest.await_state(SHARING, WaitingApproval)), ["probe"]);
    assert!(guest.snapshot().status.detectors[0].overruns > 0);
}

#[test]
fn a_non_fatal_pci_error_degrades_its_card_and_a_fatal_one_raises_one_event() {
    let guest = Guest::with_agent("");
    guest.run(&format!("guest-tool report-errors {SWITCHED}"));
    guest.monitor("pcie_aer_inject_error switched POISON_TLP");
    guest.await_success("dmesg | grep 'device recovery failed'");
    guest.await_success(&format!("defib devices | grep '{SWITCHED}.*degraded (a non-fatal PCIe error'"));
    assert_eq!(guest.events(), []);

    guest.monitor("pcie_aer_inject_error switched MALF_TLP");
    let event =
        guest.await_event(SWITCHED, |event| event.state == WaitingApproval && sources(event) == ["kmsg", "uevent"]);
    assert_eq!((event.reason, guest.events().len()), (PciError, 1));

    // The kernel's own reset, at the GPU's parent, has left it without addresses. Only re-enumeration mends that.
    guest.refuses(&format!("defib approve {} --as flr", event.id), 1, "wiped the device's config space");
    guest.run(&format!("defib approve {} --wait", event.id));
    let seen = guest.seen();
    assert_eq!(
        (seen.reset, seen.bus_resets),
        (vec![SWITCHED, SWITCHED_AUDIO], vec!["0000:03:01.0".into(), SWITCHED_PORT.into()])
    );
    // This writes to each device's memory, and checks from outside that it arrived.
    guest.watch();
}

#[test]
fn a_card_that_reads_all_ones_or_vanishes_is_found_and_brought_back() {
    let guest = Guest::with_agent("health: {checkIntervalSeconds: 1}");
    guest.run(&format!("guest-tool cut-power {PLAIN_PORT}"));
    let event = guest.await_state(PLAIN, WaitingApproval);
    assert_eq!((event.reason, event.recovery_type.r#type), (GpuLost, Some(RecoveryType::Slot)));
    guest.run(&format!("defib approve {} --wait", event.id));

    let remove = format!("echo 1 >/sys/bus/pci/devices/{SWITCHED_EDGE}/remove");
    guest.run(&remove);
    assert_eq!(guest.await_state(SWITCHED, WaitingApproval).reason, GpuLost);
    guest.run("echo 1 >/sys/bus/pci/rescan");
    guest.await_reason(SWITCHED, StateReason::Recovered);

    for kind in ["sbr", "slot"] {
        guest.watch();
        guest.run(&remove);
        guest.run(&format!("defib approve {} --as {kind} --wait", guest.await_state(SWITCHED, WaitingApproval).id));
        assert_eq!(guest.seen().reset, [SWITCHED, SWITCHED_AUDIO]);
    }
}

#[test]
fn a_bound_driver_in_survivability_mode_is_no_success() {
    let guest = Guest::with_agent("");
    guest.tell_module(&format!("survivability {PLAIN} 1"));
    guest.run(&format!("cd /sys/bus/pci/drivers/xe; echo {PLAIN} >unbind; echo {PLAIN} >bind"));
    let event = guest.await_state(PLAIN, MissingFirmware);
    assert_eq!((event.reason, event.recovery_type.r#type), (SurvivabilityMode, Some(RecoveryType::Reflash)));
    guest.refuses(&format!("defib approve {} --as sbr --wait", event.id), 1, "xe is in survivability mode");
    guest.await_state(PLAIN, Failed);

    // As if it had been flashed with the vendor's tool.
    guest.tell_module(&format!("survivability {PLAIN} 0"));
    guest.run(&format!("defib approve {} --as slot --wait", event.id));
}

#[test]
fn corrected_errors_degrade_a_card_without_a_repair_and_a_fault_in_a_flood_of_100000_lines_is_read_with_none_lost() {
    let always = "approvals: [{selector: {}, persistent: true}]";
    let health = "health: {checkIntervalSeconds: 1, correctedErrorsPerHour: 5}";
    let guest = Guest::with_agent_and_a_servers_log_buffer(&format!("{always}, {health}"));
    guest.run("ip link set lo up");
    guest.await_success("wget -qO - 127.0.0.1:9474/metrics | grep defib_device_degraded");
    guest.watch();
    for count in 1..=5 {
        guest.run(&format!("guest-tool bad-tlp {SWITCHED}"));
        guest.await_success(&format!(
            "grep 'TOTAL_ERR_COR {count}' /sys/bus/pci/devices/{SWITCHED}/aer_dev_correctable"
        ));
    }
    guest.await_success(&format!("defib devices | grep '{SWITCHED}.*degraded (5 or more corrected PCIe errors'"));
    assert_eq!((guest.events(), guest.seen().reset, guest.device(PLAIN).health), (vec![], vec![], Health::Healthy));

    let command = "/sys/module/testbed/parameters/command";
    let flood = format!("for _ in $(seq 100); do echo flood {PLAIN} 500 >{command}; done");
    guest.run(&format!("defib hold --for 1h; {flood}; echo wedge-by-log {SHARING} >{command}; {flood}"));
    guest.await_reason(SHARING, StateReason::OnHold);
    // The probe may see the wedge while the agent is still matching the lines before it.
    guest.await_event(SHARING, |event| sources(event).contains(&"kmsg"));
    let status = guest.snapshot().status;
    assert_eq!(status.detectors[0].overruns, 0);
    let reasons: Vec<_> = status
        .unknown_messages
        .iter()
        .filter(|notice| notice.template.contains("filler"))
        .map(|notice| &notice.reason)
        .collect();
    assert_eq!((status.events.len(), &status.detectors[0].error), (1, &None));
    assert_eq!(reasons, ["new", "frequent"]);
}

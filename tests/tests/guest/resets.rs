use defib_common::resources::{EventState::*, *};
use defib_tests::{Guest, Machine, Seen, pci::*};

fn sysfs(address: &str, file: &str) -> String {
    format!("/sys/bus/pci/devices/{address}/{file}")
}

#[track_caller]
fn repair(guest: &Guest, address: &str, kind: &str) -> Seen {
    guest.watch();
    let event = guest.wedge(address);
    assert_eq!((event.state, guest.seen()), (WaitingApproval, Seen::default()));
    guest.run(&format!("defib approve {} --as {kind} --wait", event.id));
    assert_eq!(guest.await_state(address, Succeeded).id, event.id);
    assert_eq!(guest.device(address).health, Health::Healthy);
    guest.seen()
}

#[test]
fn each_reset_waits_for_approval_then_reaches_its_card_and_no_neighbour() {
    let guest = Guest::with_agent("");
    let card = [SWITCHED, SWITCHED_AUDIO];
    assert_eq!(repair(&guest, PLAIN, "sbr"), Seen::bus_reset(PLAIN_PORT, &[PLAIN]));
    assert_eq!(repair(&guest, PLAIN, "slot"), Seen::power_cut(PLAIN_PORT, &[PLAIN]));
    assert_eq!(repair(&guest, SWITCHED, "sbr"), Seen::bus_reset(SWITCHED_PORT, &card));
    assert_eq!(repair(&guest, SWITCHED, "slot"), Seen::power_cut(SWITCHED_PORT, &card));

    let methods = || guest.run(&format!("cat {}", sysfs(SWITCHED, "reset_method")));
    let before = methods();
    assert_eq!(
        repair(&guest, SWITCHED, "flr"),
        Seen { reset: vec![SWITCHED], written: vec![SWITCHED], ..Seen::default() }
    );
    assert_eq!(methods(), before);
    guest.run(&format!("test -d {}", sysfs(SWITCHED_AUDIO, "driver")));
    // What the resets themselves made the kernel say has raised nothing.
    assert_eq!(guest.events().len(), 5);
}

#[test]
fn a_reset_that_would_hit_a_bystander_or_only_pretend_is_refused() {
    let guest = Guest::with_agent("defaultResetType: slot, approvals: [{selector: {}, persistent: true}]");
    for (address, kind, why) in [
        (SHARING, "slot", "slot 3 also powers 0000:09:00.0 (disk controller)"),
        (INTEGRATED, "sbr", "on a root bus"),
        (ALWAYS_ON, "slot", "slot 4 has no power controller"),
    ] {
        let event = guest.wedge(address);
        assert_eq!((event.state, event.state_reason), (Blocked, StateReason::Refused));
        guest.refuses(&format!("defib approve {} --as {kind}", event.id), 1, why);
        // Unlike this agent, `scan` has not been told that the guest's slots are safe.
        guest.refuses("defib scan", 1, if address == ALWAYS_ON { "slot 4 is a hypervisor's" } else { why });
    }
    assert_eq!(guest.seen(), Seen::default());

    guest.run(&format!("defib approve {} --as sbr --wait", guest.await_state(SHARING, Blocked).id));
    assert_eq!(guest.seen(), Seen::bus_reset(SHARING_PORT, &[SHARING]));
}

#[test]
fn nothing_is_touched_while_a_process_holds_the_card() {
    let guest = Guest::with_agent("");
    let node = guest.device(SWITCHED).device_nodes.pop().unwrap();
    // One opens it under another name, as in a container. The other has only a mapping left.
    let minor = node.trim_start_matches("/dev/dri/renderD");
    let opener = guest.run(&format!("mknod /dev/alias c 226 {minor}; exec 3</dev/alias; sleep 1000 & echo $!"));
    let mapper = guest.run(&format!("guest-tool map {node} >/run/mapped & echo $!"));
    guest.await_success("grep mapped /run/mapped");

    guest.run(&format!("defib approve {}", guest.wedge(SWITCHED).id));
    let holders = |event: &RecoveryEvent| event.holders.iter().map(|holder| holder.pid.to_string()).collect::<Vec<_>>();
    let event = guest.await_event(SWITCHED, |event| holders(event) == [opener.as_str(), &mapper]);
    assert_eq!((event.state, event.state_reason, guest.seen()), (Blocked, StateReason::DeviceHeld, Seen::default()));
    guest.run(&format!("kill {opener}"));
    guest.await_event(SWITCHED, |event| holders(event) == [mapper.as_str()]);
    assert_eq!(guest.seen(), Seen::default());

    guest.run(&format!("kill {mapper}"));
    guest.await_state(SWITCHED, Succeeded);
    assert_eq!(guest.seen(), Seen::bus_reset(SWITCHED_PORT, &[SWITCHED, SWITCHED_AUDIO]));
}

#[test]
fn a_reset_that_does_not_cure_fails_or_escalates() {
    let guest = Guest::with_agent("escalation: [sbr, slot]");
    // A rebind leaves the wedge in the device, and this one then outlasts one real reset.
    let event = guest.wedge(PLAIN);
    guest.refuses(&format!("defib approve {} --as rebind --wait", event.id), 1, "EscalationNeedsApproval");
    assert_eq!(guest.seen(), Seen { written: vec![PLAIN], ..Seen::default() });
    guest.tell_module(&format!("wedge {PLAIN} 1"));
    guest.run(&format!("defib approve {} --escalate-to slot --wait", event.id));
    let attempts = guest.await_state(PLAIN, Succeeded).attempts;
    assert_eq!(
        attempts.iter().map(|attempt| attempt.r#type.to_string()).collect::<Vec<_>>(),
        ["rebind", "sbr", "slot"]
    );

    guest.watch();
    guest.tell_module(&format!("wedge {SWITCHED} 9"));
    let event = guest.await_state(SWITCHED, WaitingApproval);
    guest.refuses(&format!("defib approve {} --escalate-to slot --wait", event.id), 1, "the fault is back");
    let failed = guest.await_state(SWITCHED, Failed);
    assert_eq!((failed.id, failed.attempts.len(), guest.device(SWITCHED).health), (event.id, 2, Health::Faulty));
    let seen = guest.seen();
    assert_eq!((seen.bus_resets, seen.power_cuts), (vec![SWITCHED_PORT.to_owned()], vec![SWITCHED_PORT.to_owned()]));
}

#[test]
fn sbr_works_on_a_kernel_without_reset_subordinate() {
    let guest = Guest::with_agent("");
    for port in [PLAIN_PORT, SWITCHED_PORT] {
        guest.tell_module(&format!("hide-reset-subordinate {port}"));
        guest.run(&format!("! test -e {}", sysfs(port, "reset_subordinate")));
    }
    assert_eq!(repair(&guest, PLAIN, "sbr"), Seen::bus_reset(PLAIN_PORT, &[PLAIN]));
    assert_eq!(repair(&guest, SWITCHED, "sbr"), Seen::bus_reset(SWITCHED_PORT, &[SWITCHED, SWITCHED_AUDIO]));
    assert_eq!(guest.events().len(), 2);
}

#[test]
fn vfs_and_overrides_come_back_after_a_reset() {
    let guest = Guest::with_agent("vendorId: '0x1b36', deviceId: '0x0010'");
    let files = ["sriov_drivers_autoprobe", "sriov_numvfs", "driver_override", "virtfn1/driver_override"];
    for (file, value) in files.iter().zip(["0", "2", "nvme", "nobody"]) {
        guest.run(&format!("echo {value} >{}", sysfs(SRIOV, file)));
    }
    for kind in ["sbr", "slot"] {
        guest.run(&format!("defib repair {SRIOV} --as {kind}"));
        let event = guest.await_state(SRIOV, WaitingApproval);
        guest.run(&format!("defib approve {} --wait", event.id));
        assert_eq!(guest.await_state(SRIOV, Succeeded).attempts[0].affected_devices.len(), 3);
        assert_eq!(guest.run(&format!("cd {}; cat {}", sysfs(SRIOV, ""), files.join(" "))), "0\n2\nnvme\nnobody");
    }
    let seen = guest.seen();
    assert_eq!((seen.reset.len(), seen.bus_resets.len(), seen.power_cuts.len()), (0, 1, 1));
}

#[test]
fn an_agent_killed_while_the_slot_is_off_powers_it_on_when_it_returns() {
    let guest = Guest::with_agent("");
    let event = guest.wedge(SWITCHED);
    // pciehp keeps the write waiting for a second after it has cut the power.
    let power = "/sys/bus/pci/slots/2/power";
    let watcher =
        format!("(until read -r on <{power} && [ $on = 0 ]; do usleep 10000; done; kill -9 $(cat /run/agent.pid)) &");
    guest.run(&format!("{watcher} defib approve {} --as slot", event.id));
    guest.await_success("! test -d /proc/$(cat /run/agent.pid)");
    assert_eq!(guest.run(&format!("cat {power}")), "0");

    guest.start_agent();
    let event = guest.await_state(SWITCHED, Succeeded);
    assert_eq!((event.attempts.len(), guest.events().len()), (1, 1));
    assert_eq!(guest.seen(), Seen::power_cut(SWITCHED_PORT, &[SWITCHED, SWITCHED_AUDIO]));
}

#[test]
fn a_card_bound_to_vfio_needs_its_own_approval_and_goes_back_to_vfio() {
    let guest = Guest::with_agent_and_iommu("approvals: [{selector: {}, persistent: true}]");
    guest.run(&format!("cd {}; echo vfio-pci >driver_override; echo {PLAIN} >driver/unbind", sysfs(PLAIN, "")));
    guest.run(&format!("echo {PLAIN} >/sys/bus/pci/drivers_probe"));
    guest.await_success("defib devices | grep 'unknown (bound to vfio-pci'");
    let machine = guest.run("exec 3<\"$(echo /dev/vfio/[0-9]*)\"; sleep 1000 & echo $!");

    guest.run(&format!("defib repair {PLAIN} --as slot"));
    let event = guest.await_reason(PLAIN, StateReason::NeedsEventApproval);
    guest.run(&format!("defib approve {}", event.id));
    assert!(guest.await_reason(PLAIN, StateReason::DeviceHeld).holders[0].node.starts_with("/dev/vfio/"));
    assert_eq!(guest.seen().power_cuts.len(), 0);
    guest.run(&format!("kill {machine}"));
    guest.await_state(PLAIN, Succeeded);
    assert_eq!((guest.device(PLAIN).driver.unwrap().as_str(), guest.seen().power_cuts.len()), ("vfio-pci", 1));
}

#[test]
fn under_acpi_hot_plug_a_bus_reset_counts_though_the_kernel_says_enotty_and_a_slot_is_refused() {
    let guest = Guest::with_acpi_hot_plug();
    guest.refuses(&format!("echo 1 >/sys/bus/pci/devices/{PLAIN_PORT}/reset_subordinate"), 1, "Inappropriate ioctl");
    guest.write("/etc/defib/plan.yaml", &defib_tests::plan("escalation: [slot]"));
    guest.run("defib-agent run --standalone >>/run/agent.log 2>&1 &");
    guest.await_success("defib status");
    guest.watch();
    let event = guest.wedge(PLAIN);
    guest.refuses(&format!("defib approve {} --as slot", event.id), 1, "--allow-virtual-slots");
    guest.run(&format!("defib approve {} --wait", event.id));
    assert_eq!(guest.seen(), Seen::bus_reset(PLAIN_PORT, &[PLAIN]));
}

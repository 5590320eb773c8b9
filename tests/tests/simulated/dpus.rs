//! BlueField installs on a host that has no cluster.

use defib_common::resources::{EventState::*, RecoveryEvent, StateReason, Step, UpdateState};
use defib_tests::{Machine, Rehearsal, dpus::*, eventually, registry::FileServer};
use serde_json::{Value, json};

const BLUEFIELD: &str = "--simulate=bluefield";

fn host() -> Rehearsal {
    let host = Rehearsal::default();

    host.start(BLUEFIELD);
    host
}

fn order(host: &Rehearsal, server: &FileServer, flavor: &str, template: &str) {
    // A flavor cannot change, so each has its own name.
    let name = defib_common::text::fingerprint(flavor, 4);
    let text = documents(server, flavor, template).replace("dpuFlavor: test", &format!("dpuFlavor: f{name}"));
    let text = text.replace("DPUFlavor\nmetadata: {name: test", &format!("DPUFlavor\nmetadata: {{name: f{name}"));
    std::fs::write(host.path("config/dpus.yaml"), text).unwrap();
    host.reload();
}

fn cards(host: &Rehearsal, field: &str) -> Vec<Value> {
    host.hardware()["dpus"].as_array().unwrap().iter().rev().map(|dpu| dpu[field].clone()).collect()
}

fn befall_first_card(host: &Rehearsal, mishap: Value) {
    host.stop();
    host.alter_hardware(|hardware| hardware["dpus"][1]["mishap"] = mishap);
    host.start(BLUEFIELD);
}

#[track_caller]
fn await_install(host: &Rehearsal, wanted: impl Fn(&RecoveryEvent) -> bool) -> RecoveryEvent {
    // An event for the whole node has no address.
    host.await_event("", wanted)
}

#[test]
fn a_set_installs_each_card_once_with_one_reboot_and_its_network_comes_back_after_each_boot() {
    let (host, server) = (host(), bundle_server());
    ["drain", "release"].into_iter().for_each(|hook| host.hook(hook, ""));
    order(&host, &server, "sysctl: {parameters: [vm.swappiness=1]}", "");
    host.await_rollout_state(UpdateState::Completed);
    let event = await_install(&host, |event| event.state == Succeeded);
    assert!(event.state_message.contains("NIC firmware is 32.43.1014"), "{}", event.state_message);
    assert_eq!((cards(&host, "installs"), cards(&host, "is_bridged")), (vec![json!(1); 2], vec![json!(true); 2]));
    assert!(
        files(cards(&host, "config")[0].as_str().unwrap())["/etc/sysctl.d/99-defib.conf"].ends_with("swappiness=1\n")
    );
    eventually(|| (host.hooks_run() == "drain release").then_some(()).ok_or(host.hooks_run()));
    host.refuses("defib rollout status test", 0, "node1-0000-50-00");

    // Neither the same set again, nor a field that never reaches a card, nor a boot installs anything.
    order(&host, &server, "sysctl: {parameters: [vm.swappiness=1]}, dpuResources: {cpu: 8}", "");
    host.stop();
    host.alter_hardware(|hardware| hardware["is_going_down"] = true.into());
    host.start(BLUEFIELD);
    eventually(|| {
        let is_back = host.hardware()["tools"]["boots"] == 2 && cards(&host, "is_bridged") == [true, true];
        is_back.then_some(()).ok_or("the VFs are not bridged".into())
    });
    host.await_rollout_state(UpdateState::Completed);
    assert_eq!((cards(&host, "installs"), host.events().len()), (vec![json!(1); 2], 1));

    // Nor does a lost journal.
    host.stop();
    host.run("rm state/journal.*");
    host.start(BLUEFIELD);
    host.await_success("grep os.bfb state/journal.json");
    let [damage] = &host.events()[..] else { panic!("{:#?}", host.events()) };
    host.run(&format!("defib dismiss {}", damage.id));
    assert_eq!(cards(&host, "installs"), [1, 1]);

    order(&host, &server, "sysctl: {parameters: [vm.swappiness=2]}", "nodeEffect: {hold: true}");
    let event = await_install(&host, |event| event.state_reason == StateReason::NeedsApproval);
    assert_eq!(cards(&host, "installs"), [1, 1]);
    host.run(&format!("defib approve {}", event.id));
    await_install(&host, |event| event.state == Succeeded);
    assert_eq!(cards(&host, "installs"), [2, 2]);
}

#[test]
fn a_host_that_is_its_sets_canary_fails_at_a_fault_in_its_soak_and_completes_after_a_quiet_one() {
    let (host, server) = (host(), bundle_server());
    host.hook("drain", "");
    let order = |seconds: u32| {
        let fields = format!("updateMethod: canary, soakSeconds: {seconds}, dpuTemplate:");
        std::fs::write(host.path("config/dpus.yaml"), documents(&server, "", "").replace("dpuTemplate:", &fields))
            .unwrap();
        host.reload();
    };
    order(3600);
    host.await_rollout_state(UpdateState::CanaryDone);
    host.run(&format!("defib inject {} flash-recovery", DPUS[0]));
    assert!(host.await_rollout_state(UpdateState::Error).message.contains("the canary failed"));

    host.run(&format!("defib dismiss {}", host.await_event(DPUS[0], |event| event.state.is_open()).id));
    order(1);
    host.run("defib rollout retry test");
    host.await_rollout_state(UpdateState::Completed);
    assert_eq!(cards(&host, "installs"), [1, 1]);
}

#[test]
fn only_a_clean_finish_is_believed_and_a_failed_install_stays_fenced_until_a_retry() {
    let server = bundle_server();
    for (mishap, words) in [
        ("fails", "Installation failed"),
        ("invalid-config", "Invalid bf.cfg"),
        ("firmware-fails", "NIC firmware update failed"),
        ("critical-error", "CRITICAL ERROR"),
        ("panics", "PANIC"),
        ("stalls", "did not end within 1800 s"),
        ("boots-old-system", "booted without finishing"),
        ("first-boot-fails", "first boot failed at: ovs"),
        ("keeps-old-firmware", "should run 32.43.1014"),
        ("busy", "another push is under way"),
        ("push-times-out", "the push broke off"),
        ("never-clears", "cannot be emptied"),
    ] {
        let host = host();

        ["drain", "release"].into_iter().for_each(|hook| host.hook(hook, ""));
        befall_first_card(&host, mishap.into());
        order(&host, &server, "", "");
        let event = await_install(&host, |event| matches!(event.state, Failed | Succeeded));
        assert!(event.state == Failed && event.state_message.contains(words), "{mishap}: {}", event.state_message);
        host.await_rollout_state(UpdateState::Error);
        assert_eq!(host.hooks_run(), "drain", "{mishap}");
        if mishap == "fails" {
            assert_eq!(cards(&host, "installs"), [1, 0]);
            host.run(&format!("defib inject {} install-works; defib rollout retry test", DPUS[0]));
            await_install(&host, |event| event.state == Succeeded);
            assert_eq!(cards(&host, "installs"), [2, 1]);
        }
    }
}

#[test]
fn whatever_would_spoil_an_install_is_refused_before_the_drain() {
    let whole = bundle();
    let long = format!("configFiles: [{{path: /etc/long, raw: {}}}]", "x".repeat(100_000));
    for (bytes, flavor, template, mishap, words) in [
        (&whole[..3000], "", "", None, "at byte 40, image 63 has 5000 bytes, and the file is cut short at byte 3000"),
        (b"<html>Sign in</html>", "", "", None, "is a web page"),
        (b"some other file altogether", "", "", None, "at byte 0, there is no BFB image"),
        (&whole, &*long, "", None, "the installer reads 131072"),
        (&whole, "nvconfig: [{hostPowerCycleRequired: true}]", "", None, "set bmcCredentialsSecret"),
        (&whole, "", "hostNetwork: {bridge: br-none}", None, "br-none"),
        (&whole, "", "nodeEffect: {customAction: mine}", None, "node-effect hook"),
        (&whole, "", "", Some("nic-mode"), "NIC mode"),
        (&whole, "", "", Some("drop-mode"), "drop mode"),
    ] {
        let (host, server) = (host(), FileServer::start(&[("os.bfb", bytes)]));
        host.hook("drain", "");
        befall_first_card(&host, json!(mishap));
        order(&host, &server, flavor, template);
        await_install(&host, |event| event.state_message.contains(words));
        assert_eq!((host.hooks_run().as_str(), cards(&host, "installs")), ("", vec![json!(0); 2]), "{words}");
    }
}

#[test]
fn a_custom_action_runs_as_a_hook_and_a_card_that_needs_a_power_cycle_waits_for_a_person() {
    let (host, server) = (host(), bundle_server());
    host.hook("node-effect", "cat >effect.json");
    befall_first_card(&host, "needs-power-cycle".into());
    order(&host, &server, "", "nodeEffect: {customAction: empty-the-rack}");
    await_install(&host, |event| event.step == Some(Step::Reboot) && event.state_message.contains("a person"));
    host.run("grep empty-the-rack effect.json");
    assert_eq!(host.hardware()["tools"]["boots"], 0);
    host.crash();
    host.alter_hardware(|hardware| hardware["is_going_down"] = true.into());
    host.start(BLUEFIELD);
    await_install(&host, |event| event.state == Succeeded);
    assert_eq!(cards(&host, "installs"), [1, 1]);
}

#[test]
fn a_card_in_flash_recovery_raises_an_event() {
    let (host, server) = (host(), bundle_server());
    order(&host, &server, "", "nodeEffect: {hold: true}");
    let event = host.inject(DPUS[0], "flash-recovery");
    assert!(json!(event).to_string().contains("flash-recovery"), "{event:#?}");
}

#[test]
fn a_dismissal_outlasts_a_moment_in_which_the_sets_flavor_is_missing() {
    let (host, server) = (host(), bundle_server());
    host.hook("drain", "");
    order(&host, &server, "", "nodeEffect: {hold: true}");
    let event = await_install(&host, |event| event.state_reason == StateReason::NeedsApproval);
    host.run(&format!("defib dismiss {}", event.id));
    host.run("cp config/dpus.yaml whole; sed -i 's/dpuFlavor: f/dpuFlavor: missing/' config/dpus.yaml");
    host.reload();
    host.await_rollout(|status| status.message.contains("there is no DPUFlavor"));
    host.run("cp whole config/dpus.yaml");
    host.reload();
    host.await_rollout(|status| status.skipped_nodes == ["node1"]);
    assert_eq!(host.events().len(), 1);
}

#[test]
fn a_card_that_is_moved_to_another_slot_is_not_installed_again() {
    let (host, server) = (host(), bundle_server());
    host.hook("drain", "");
    order(&host, &server, "", "");
    host.await_rollout_state(UpdateState::Completed);
    host.stop();
    host.alter_hardware(|hardware| {
        let functions = &mut hardware["functions"];
        for port in 0..2 {
            let [one, other] = ["40", "50"].map(|bus| format!("0000:{bus}:00.{port}"));
            let serial = functions[&one]["serial"].take();
            functions[&one]["serial"] = std::mem::replace(&mut functions[&other]["serial"], serial);
        }
    });
    host.start(BLUEFIELD);
    host.await_rollout_state(UpdateState::Completed);
    assert_eq!((cards(&host, "installs"), host.events().len()), (vec![json!(1); 2], 1));
}

#[test]
fn another_attempt_leaves_out_neither_a_swapped_card_nor_an_erased_one() {
    let (host, server) = (host(), bundle_server());
    host.hook("drain", "");
    befall_first_card(&host, "keeps-old-firmware".into());
    order(&host, &server, "", "");
    let event = await_install(&host, |event| event.state == Failed);
    host.stop();
    host.alter_hardware(|hardware| {
        hardware["dpus"][1]["mishap"] = "fails".into();
        ["0000:40:00.0", "0000:40:00.1"]
            .into_iter()
            .for_each(|port| hardware["functions"][port]["serial"] = 0x1234_5678_9abc_u64.into());
    });
    host.start(BLUEFIELD);
    host.await_success(&format!("defib approve {}", event.id));
    await_install(&host, |event| event.state == Failed && event.attempts.len() == 2);
    assert_eq!(cards(&host, "installs"), [2, 1]);

    host.run("sed -i 's/dpuTemplate:/dpuSelector: {pciAddress: 0000-50-00}, &/' config/dpus.yaml");
    host.reload();
    await_install(&host, |event| event.state_message.contains("0000:40:00.0 was erased"));
}

#[test]
fn a_card_that_is_too_small_for_its_flavor_is_refused_before_the_drain() {
    let (host, server) = (host(), bundle_server());
    host.hook("drain", "");
    order(&host, &server, "dpuResources: {cpu: 16, memory: 48Gi}", "");
    let event = await_install(&host, |event| event.state_reason == StateReason::Refused);
    assert!(event.state_message.contains("has 32 GiB of memory, and the flavor's dpuResources.memory is 48Gi"));
    assert_eq!((cards(&host, "installs"), host.hooks_run().as_str()), (vec![json!(0); 2], ""));
}

#[test]
fn a_set_that_does_not_drain_says_so_before_it_is_applied_and_while_it_is_suspended() {
    let (host, server) = (host(), bundle_server());
    let text = documents(&server, "", "nodeEffect: {noEffect: true}");
    host.write("config/dpus.yaml", &text.replace("dpuTemplate:", "suspend: true, dpuTemplate:"));
    host.refuses("defib check config", 0, "each host restarts with its pods on it");
    host.reload();
    host.refuses("defib rollout status test", 0, "each host restarts with its pods on it");
}
